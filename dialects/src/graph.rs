//! Graphs of operators.
//!
//! A graph is append-only, so node order is a topological order and ids stay valid. Passes build a
//! new graph instead of editing one. A region is a graph that sees nothing of the one around it.

use std::collections::HashMap;

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use smallvec::SmallVec;

use crate::nn::Nn;
use crate::tosa::TosaOp;
use crate::{Constant, DType, Dim, Guard, Note, Origin, Result, Type, ensure};

pub type NodeId = NodeIndex<u32>;

/// One result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub node: NodeId,
    pub index: u32,
}

impl Value {
    pub fn new(node: NodeId, index: usize) -> Value {
        Value { node, index: index as u32 }
    }
}

/// What a node computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Input,
    Const(Constant),
    /// Integers that are known in terms of the graph's sizes: a TOSA shape, or a small tensor.
    Dims(Vec<Dim>),
    Nn(Nn),
    Tosa(TosaOp),
    /// Stops a run if `op`, computed on the operands at the `wide` types that they were narrowed
    /// from, has a result that does not fit 32 bits. It has no result, and is never written out.
    OverflowCheck {
        op: Box<Nn>,
        wide: Vec<DType>,
    },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: SmallVec<[Value; 4]>,
    pub results: SmallVec<[Type; 1]>,
    pub regions: Vec<Graph>,
    pub origin: Origin,
}

impl Node {
    #[inline]
    pub fn new(op: Op, operands: &[Value], results: impl IntoIterator<Item = Type>) -> Node {
        let (operands, results) = (operands.into(), results.into_iter().collect());
        Node { op, operands, results, regions: vec![], origin: Origin::default() }
    }

    /// The sizes that are not numbers, in its results, its attributes and its regions.
    pub fn open_sizes(&self) -> Vec<Dim> {
        let mut sizes: Vec<Dim> = match &self.op {
            Op::Dims(dims)
            | Op::Nn(Nn::Slice { start: dims, .. } | Nn::Tile { multiples: dims }) => dims.clone(),
            Op::Nn(Nn::Pad { pads, .. }) => pads.concat(),
            &Op::Nn(Nn::DefineSize { size }) => vec![size],
            Op::Nn(
                Nn::Conv { window, .. }
                | Nn::ConvTranspose { window, .. }
                | Nn::Pool { window, .. },
            ) => window.iter().flat_map(|span| [span.before, span.after]).collect(),
            _ => vec![],
        };
        sizes.extend(self.results.iter().flat_map(|ty| &ty.shape));
        sizes.extend(
            self.regions.iter().flat_map(Graph::nodes).flat_map(|(_, node)| node.open_sizes()),
        );
        sizes.retain(|size| size.int().is_none());
        sizes
    }

    #[inline]
    pub fn constant(&self) -> Option<&Constant> {
        if let Op::Const(constant) = &self.op { Some(constant) } else { None }
    }

    /// Whether the node matters even if nothing reads its results.
    pub fn has_effect(&self) -> bool {
        match &self.op {
            Op::OverflowCheck { .. } | Op::Nn(Nn::DefineSize { .. }) => true,
            Op::Tosa(op) if op.code.has_effect() => true,
            _ => self.regions.iter().any(|region| region.nodes().any(|(_, n)| n.has_effect())),
        }
    }
}

/// A named input or output.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub value: Value,
}

impl Port {
    /// Checks that no name stands for two values.
    pub fn check_names<'p>(ports: impl IntoIterator<Item = &'p Port>) -> Result<()> {
        let mut owners = HashMap::new();
        for Port { name, value } in ports {
            let owner = *owners.entry(name).or_insert(value);
            ensure!(owner == value, "two different tensors are named {name:?}");
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// An edge runs from a producer to a consumer for each operand.
    nodes: DiGraph<Node, ()>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub guards: Vec<Guard>,
    pub notes: Vec<Note>,
}

impl Graph {
    /// Makes room for this many more nodes.
    pub fn reserve(&mut self, nodes: usize) {
        self.nodes.reserve_nodes(nodes);
        self.nodes.reserve_edges(2 * nodes);
    }

    pub fn push(&mut self, node: Node) -> NodeId {
        let operands = node.operands.clone();
        let id = self.nodes.add_node(node);
        for operand in operands {
            self.nodes.add_edge(operand.node, id, ());
        }
        id
    }

    pub fn add_input(&mut self, name: impl Into<String>, ty: Type) -> Value {
        let value = Value::new(self.push(Node::new(Op::Input, &[], [ty])), 0);
        self.inputs.push(Port { name: name.into(), value });
        value
    }

    pub fn add_output(&mut self, name: impl Into<String>, value: Value) {
        self.outputs.push(Port { name: name.into(), value });
    }

    #[inline]
    pub fn node_count(&self) -> usize {
        self.nodes.node_count()
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    /// The nodes, each after those it reads.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.node_indices().map(|id| (id, &self.nodes[id]))
    }

    /// Whether any node, here or in a region, passes the test.
    pub fn any_node(&self, test: &impl Fn(&Node) -> bool) -> bool {
        self.nodes().any(|(_, node)| test(node) || node.regions.iter().any(|r| r.any_node(test)))
    }

    /// The nodes that read a result of this one, once for each operand.
    pub fn consumers(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes.neighbors_directed(id, Direction::Outgoing)
    }

    #[inline]
    pub fn producer(&self, value: Value) -> &Node {
        &self.nodes[value.node]
    }

    #[inline]
    pub fn ty(&self, value: Value) -> &Type {
        &self.producer(value).results[value.index as usize]
    }

    pub fn types(&self, ports: &[Port]) -> Vec<Type> {
        ports.iter().map(|port| self.ty(port.value).clone()).collect()
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<&Constant> {
        self.producer(value).constant()
    }

    #[inline]
    pub fn dims(&self, value: Value) -> Option<&[Dim]> {
        match &self.producer(value).op {
            Op::Dims(dims) => Some(dims),
            _ => None,
        }
    }

    pub fn uses(&self) -> Uses {
        self.uses_given(Node::has_effect)
    }

    fn uses_given(&self, matters: impl Fn(&Node) -> bool) -> Uses {
        let mut counts = vec![0u32; self.node_count()];
        for output in &self.outputs {
            counts[output.value.node.index()] += 1;
        }
        for (id, node) in self.nodes().rev() {
            counts[id.index()] += u32::from(matters(node));
            if counts[id.index()] > 0 {
                node.operands.iter().for_each(|operand| counts[operand.node.index()] += 1);
            }
        }
        Uses(counts)
    }

    /// Swaps operators for ones with the same operands, results and regions.
    pub fn replace_ops(&mut self, replacement: impl Fn(&Op) -> Option<Op>) {
        for node in self.nodes.node_weights_mut() {
            if let Some(op) = replacement(&node.op) {
                node.op = op;
            }
        }
    }

    /// Removes the notes of the graph and of its regions.
    pub fn take_notes(&mut self) -> Vec<Note> {
        let regions = self.nodes.node_weights_mut().flat_map(|node| &mut node.regions);
        self.notes.drain(..).chain(regions.flat_map(Graph::take_notes)).collect()
    }

    /// Drops the nodes that nothing needs. Inputs stay.
    #[must_use]
    pub fn pruned(self) -> Graph {
        self.retain(&Node::has_effect)
    }

    /// Drops the overflow checks, which leaves plain TOSA.
    #[must_use]
    pub fn without_checks(self) -> Graph {
        fn effect_in_tosa(node: &Node) -> bool {
            matches!(&node.op, Op::Tosa(op) if op.code.has_effect())
        }
        self.retain(&|node| {
            effect_in_tosa(node) || node.regions.iter().any(|r| r.any_node(&effect_in_tosa))
        })
    }

    fn retain(self, matters: &dyn Fn(&Node) -> bool) -> Graph {
        let mut uses = self.uses_given(matters);
        self.inputs.iter().for_each(|port| uses.0[port.value.node.index()] += 1);
        if self.nodes().all(|(id, node)| uses.is_live(id) && node.regions.is_empty()) {
            return self;
        }
        let Graph { nodes, inputs, outputs, guards, notes } = self;
        let mut kept = Graph { nodes: DiGraph::new(), inputs, outputs, guards, notes };
        kept.reserve(nodes.node_count());
        let mut moved = vec![NodeId::end(); nodes.node_count()];
        for (index, entry) in nodes.into_nodes_edges().0.into_iter().enumerate() {
            let mut node = entry.weight;
            if uses.is_live(NodeId::new(index)) {
                node.operands.iter_mut().for_each(|each| each.node = moved[each.node.index()]);
                node.regions = node.regions.into_iter().map(|r| r.retain(matters)).collect();
                moved[index] = kept.push(node);
            }
        }
        for port in kept.inputs.iter_mut().chain(&mut kept.outputs) {
            port.value.node = moved[port.value.node.index()];
        }
        kept
    }
}

/// How often each node is read by outputs and by nodes that matter to them.
pub struct Uses(Vec<u32>);

impl Uses {
    #[inline]
    pub fn is_live(&self, id: NodeId) -> bool {
        self.0[id.index()] > 0
    }

    pub fn is_single(&self, value: Value) -> bool {
        self.0[value.node.index()] == 1
    }
}
