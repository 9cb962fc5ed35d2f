//! What all passes share: copying a graph in order through a builder, changing some nodes.
//!
//! A pass needs a graph that a builder has made, and [`normalize`] gives any other that form.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Few, Graph, Node, NodeId, Op, Origin, Port, Uses, Value};

use crate::{Builder, Building, Outcome, Settings, Val};

/// A node of the old graph, with its operands in the new one.
pub struct Site<'s, 'b> {
    pub builder: &'b Builder,
    pub graph: &'s Graph,
    pub uses: &'s Uses,
    pub id: NodeId,
    pub node: &'s Node,
    pub operands: &'s [Val<'b>],
}

impl<'s, 'b> Site<'s, 'b> {
    pub fn op(&self) -> Option<&'s Nn> {
        if let Op::Nn(op) = &self.node.op { Some(op) } else { None }
    }

    /// The element type that an operand had in the old graph.
    pub fn old_dtype(&self, operand: usize) -> DType {
        self.graph.ty(self.node.operands[operand]).dtype
    }

    pub fn is_only_reader(&self, operand: usize) -> bool {
        self.uses.is_single(self.node.operands[operand])
    }
}

/// Gives the new value of a node that has one result, or `None` to keep the node.
pub type Rewrite<'r> = &'r dyn for<'s, 'b> Fn(&Site<'s, 'b>) -> Option<Val<'b>>;

pub type Retype<'r> = &'r dyn Fn(DType) -> DType;

pub fn builder_for(graph: &Graph, settings: &Settings) -> Builder {
    let mode = if settings.optimize { Building::Optimizing } else { Building::Literal };
    let builder = Builder::new(mode, settings.target);
    builder.reserve(graph.node_count());
    builder.assuming(|guards| guards.0.clone_from(&graph.guards));
    builder
}

pub fn has_op(graph: &Graph, test: impl Fn(&Nn) -> bool) -> bool {
    graph.any_node(&|node| matches!(&node.op, Op::Nn(op) if test(op)))
}

pub fn has_dtype(graph: &Graph, test: impl Fn(DType) -> bool) -> bool {
    graph.any_node(&|node| node.results.iter().any(|ty| test(ty.dtype)))
}

/// Puts every node through the builder, which simplifies it and records its guards.
pub fn normalize(graph: &Graph, settings: &Settings) -> Outcome<Graph> {
    let builder = builder_for(graph, settings);
    let input = |port: &Port| builder.input(&port.name, graph.ty(port.value).clone());
    let outputs = walk(
        &builder,
        graph,
        &graph.uses(),
        graph.inputs.iter().map(input),
        |_, node, operands| copy(&builder, node, operands, &|region| normalize(region, settings)),
    )?;
    graph.outputs.iter().zip(outputs).for_each(|(port, value)| builder.output(&port.name, value));
    builder.finish()
}

/// Applies `rewrite` to each node that the outputs need, in regions too.
pub fn rebuild(graph: &Graph, settings: &Settings, rewrite: Rewrite) -> Outcome<Graph> {
    rebuild_retyped(graph, settings, &|dtype| dtype, rewrite)
}

/// As [`rebuild`], with the element type of each input changed by `retype`.
pub fn rebuild_retyped(
    graph: &Graph,
    settings: &Settings,
    retype: Retype,
    rewrite: Rewrite,
) -> Outcome<Graph> {
    rebuild_with(graph, settings, retype, rewrite, &|region| {
        rebuild_retyped(region, settings, retype, rewrite)
    })
}

/// As [`rebuild_retyped`], with regions left to `region`.
pub fn rebuild_with(
    graph: &Graph,
    settings: &Settings,
    retype: Retype,
    rewrite: Rewrite,
    region: &dyn Fn(&Graph) -> Outcome<Graph>,
) -> Outcome<Graph> {
    let (builder, uses) = (builder_for(graph, settings), graph.uses());
    // By old node: whether its new value has the same operator and type.
    let mut is_as_before = vec![false; graph.node_count()];
    for port in &graph.inputs {
        let dtype = graph.ty(port.value).dtype;
        is_as_before[port.value.node.index()] = retype(dtype) == dtype;
    }
    let inputs = graph.inputs.iter().map(|port| {
        let ty = graph.ty(port.value);
        builder.input(&port.name, ty.with_dtype(retype(ty.dtype)))
    });
    let outputs = walk(&builder, graph, &uses, inputs, |id, node, operands| {
        let everywhere = |value| Ok(Few::from_elem(value, node.results.len()));
        if operands.iter().any(|operand| operand.is_poison()) {
            return everywhere(builder.poison());
        }
        let changed = rewrite(&Site { builder: &builder, graph, uses: &uses, id, node, operands });
        let is_plain = node.results.len() == 1 && node.regions.is_empty();
        let is_settled = is_plain && node.operands.iter().all(|x| is_as_before[x.node.index()]);
        let results = match changed {
            Some(value) => everywhere(value)?,
            // The builder has inferred and simplified it on such operands before.
            None if is_settled => {
                is_as_before[id.index()] = true;
                let (op, ty) = (node.op.clone(), node.results[0].clone());
                return everywhere(builder.push_single(op, operands, ty));
            }
            None => copy(&builder, node, operands, region)?,
        };
        is_as_before[id.index()] = is_plain && results[0].is_like(node);
        Ok(results)
    })?;
    graph.outputs.iter().zip(outputs).for_each(|(port, value)| builder.output(&port.name, value));
    builder.finish()
}

/// Carries a `T` for each value from the graph's inputs to its outputs. `step` gets each live node
/// with its operands, while the builder has that node's origin, and gives its results.
pub fn walk<T: Clone>(
    builder: &Builder,
    graph: &Graph,
    uses: &Uses,
    inputs: impl IntoIterator<Item = T>,
    mut step: impl FnMut(NodeId, &Node, &[T]) -> Outcome<Few<T>>,
) -> Outcome<Vec<T>> {
    let mut values = Values::new(graph);
    graph.inputs.iter().zip(inputs).for_each(|(port, input)| values.set(port.value.node, [input]));
    let (outer, mut operands) = (builder.set_origin(&Origin::default()), vec![]);
    for (id, node) in graph.nodes() {
        if uses.is_live(id) && !matches!(node.op, Op::Input) {
            builder.set_origin(&node.origin);
            operands.clear();
            operands.extend(node.operands.iter().map(|&operand| values.get(operand)));
            values.set(id, step(id, node, &operands)?);
        }
    }
    builder.set_origin(&outer);
    Ok(graph.outputs.iter().map(|port| values.get(port.value)).collect())
}

/// Inserts a node again, on new operands and with its regions changed by `region`.
pub fn copy<'b>(
    builder: &'b Builder,
    node: &Node,
    operands: &[Val<'b>],
    region: &dyn Fn(&Graph) -> Outcome<Graph>,
) -> Outcome<Few<Val<'b>>> {
    if let (Op::Nn(op), []) = (&node.op, &node.regions[..]) {
        return Ok(Few::from_slice(&[builder.apply(op.clone(), operands)]));
    }
    let regions = node.regions.iter().map(region).collect::<Outcome<Vec<_>>>()?;
    Ok(match &node.op {
        Op::Nn(op) => {
            let mut results = builder.apply_with_regions(op.clone(), operands, regions);
            results.resize(node.results.len(), builder.poison());
            results.into()
        }
        op => builder
            .push(Node { regions, ..Node::new(op.clone(), &[], node.results.clone()) }, operands),
    })
}

/// What each value of the old graph has become.
struct Values<T> {
    starts: Vec<usize>,
    items: Vec<T>,
}

impl<T: Clone> Values<T> {
    fn new(graph: &Graph) -> Values<T> {
        Values {
            starts: vec![0; graph.node_count()],
            items: Vec::with_capacity(graph.node_count()),
        }
    }

    fn set(&mut self, node: NodeId, results: impl IntoIterator<Item = T>) {
        self.starts[node.index()] = self.items.len();
        self.items.extend(results);
    }

    fn get(&self, value: Value) -> T {
        self.items[self.starts[value.node.index()] + value.index as usize].clone()
    }
}
