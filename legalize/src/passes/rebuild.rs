//! What all passes share: copying a graph in order through a builder, changing some nodes.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Graph, Node, NodeId, Op, Origin, Uses, Value};

use crate::{Builder, Mode, Outcome, Settings, Val};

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
pub type Rule<'r> = &'r dyn for<'s, 'b> Fn(&Site<'s, 'b>) -> Option<Val<'b>>;

pub fn builder_for(graph: &Graph, settings: &Settings) -> Builder {
    let builder = Builder::new(if settings.optimize { Mode::Optimizing } else { Mode::Literal });
    builder.reserve(graph.node_count() + graph.node_count() / 4);
    builder.assuming(|guards| guards.0.clone_from(&graph.guards));
    builder
}

pub fn has_op(graph: &Graph, test: impl Fn(&Nn) -> bool) -> bool {
    graph.any_node(&|node| matches!(&node.op, Op::Nn(op) if test(op)))
}

pub fn has_dtype(graph: &Graph, test: impl Fn(DType) -> bool) -> bool {
    graph.any_node(&|node| node.results.iter().any(|ty| test(ty.dtype)))
}

/// Applies `rule` to each node that the outputs need, in regions too.
pub fn rebuild(graph: &Graph, settings: &Settings, rule: Rule) -> Outcome<Graph> {
    rebuild_retyped(graph, settings, |dtype| dtype, rule)
}

/// As [`rebuild`], with the element type of each input changed by `retype`.
pub fn rebuild_retyped(
    graph: &Graph,
    settings: &Settings,
    retype: fn(DType) -> DType,
    rule: Rule,
) -> Outcome<Graph> {
    rebuild_with(graph, settings, retype, rule, &|region| {
        rebuild_retyped(region, settings, retype, rule)
    })
}

/// As [`rebuild_retyped`], with regions left to `region`.
pub fn rebuild_with(
    graph: &Graph,
    settings: &Settings,
    retype: fn(DType) -> DType,
    rule: Rule,
    region: &dyn Fn(&Graph) -> Outcome<Graph>,
) -> Outcome<Graph> {
    let (builder, uses) = (builder_for(graph, settings), graph.uses());
    let mut values = Values::new(graph);
    for port in &graph.inputs {
        let ty = graph.ty(port.value);
        values.set(port.value.node, [builder.input(&port.name, ty.with_dtype(retype(ty.dtype)))]);
    }
    for (id, node) in graph.nodes().filter(|&(id, node)| uses.is_live(id) && node.op != Op::Input) {
        builder.set_origin(&node.origin);
        let operands: Vec<Val> = node.operands.iter().map(|&operand| values.get(operand)).collect();
        if operands.iter().any(|operand| operand.is_poison()) {
            values.set(id, node.results.iter().map(|_| builder.poison()));
            continue;
        }
        match rule(&Site { builder: &builder, graph, uses: &uses, id, node, operands: &operands }) {
            Some(value) => values.set(id, node.results.iter().map(|_| value)),
            None => values.set(id, copy(&builder, node, &operands, region)?),
        }
    }
    builder.set_origin(&Origin::default());
    graph.outputs.iter().for_each(|port| builder.output(&port.name, values.get(port.value)));
    builder.finish()
}

/// Inserts a node again, on new operands and with its regions changed by `region`.
pub fn copy<'b>(
    builder: &'b Builder,
    node: &Node,
    operands: &[Val<'b>],
    region: &dyn Fn(&Graph) -> Outcome<Graph>,
) -> Outcome<Vec<Val<'b>>> {
    let regions = node.regions.iter().map(region).collect::<Outcome<Vec<_>>>()?;
    Ok(match &node.op {
        Op::Nn(op) if regions.is_empty() => vec![builder.apply(op.clone(), operands)],
        Op::Nn(op) => {
            let mut results = builder.apply_with_regions(op.clone(), operands, regions);
            results.resize(node.results.len(), builder.poison());
            results
        }
        op => builder
            .push(Node { regions, ..Node::new(op.clone(), &[], node.results.clone()) }, operands),
    })
}

/// What each value of the old graph has become.
pub struct Values<T> {
    starts: Vec<usize>,
    items: Vec<T>,
}

impl<T: Clone> Values<T> {
    pub fn new(graph: &Graph) -> Values<T> {
        Values {
            starts: vec![0; graph.node_count()],
            items: Vec::with_capacity(graph.node_count()),
        }
    }

    pub fn set(&mut self, node: NodeId, results: impl IntoIterator<Item = T>) {
        self.starts[node.index()] = self.items.len();
        self.items.extend(results);
    }

    pub fn get(&self, value: Value) -> T {
        self.items[self.starts[value.node.index()] + value.index as usize].clone()
    }
}
