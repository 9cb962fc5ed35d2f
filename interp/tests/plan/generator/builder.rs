//! A graph under construction, with what the reference kernels give for each of its values.

use std::collections::HashMap;

use tosalize_dialects::tosa::{Attr, Opcode, Operand, Target, TosaOp};
use tosalize_dialects::verify::verify_tosa;
use tosalize_dialects::{DType, Dim, Graph, Guard, Guards, Node, Op, Tensor, Type, Value};
use tosalize_interp::{Context, reference};

use super::choices::{Choices, Noise};
use crate::comparison::Expected;

pub const SYMBOL: &str = "n";
/// Enough for every kernel to cut a tensor into several tasks.
pub const MOST_ELEMENTS: usize = 80_000;
/// The work of one graph, in multiplications. Winograd's algorithm on int8 starts at 900,000.
const MOST_WORK: usize = 6_000_000;
/// What making one element costs the reference kernels, in the same unit.
const WORK_PER_ELEMENT: usize = 16;

pub struct Generated {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    pub expected: Vec<Expected>,
}

pub struct Builder<'b> {
    pub choices: Choices<'b>,
    pub symbol_value: usize,
    /// How many regions lie around the operators that are being added.
    pub depth: usize,
    current: PartialGraph,
    inputs: Vec<Tensor>,
    /// The outputs that are not exact, with their tolerances.
    approximations: Vec<(Value, f64)>,
    work_left: usize,
}

/// The whole graph, or a region of it.
#[derive(Default)]
struct PartialGraph {
    graph: Graph,
    /// In a loop's body, these are the values of the first turn.
    tensors: HashMap<Value, Tensor>,
    /// The values that later operators may read.
    offered: Vec<Value>,
}

impl Builder<'_> {
    pub fn new(bytes: &[u8]) -> Builder<'_> {
        Builder {
            choices: Choices(bytes),
            symbol_value: 1,
            depth: 0,
            current: PartialGraph::default(),
            inputs: vec![],
            approximations: vec![],
            work_left: MOST_WORK,
        }
    }

    /// The outputs are the last value, those that nothing reads, and a few others.
    pub fn finish(mut self) -> Generated {
        let mut noise = Noise(self.current.graph.node_count() as u64);
        let uses_of = |value: Value| self.current.graph.consumers(value.node).count();
        let kept = self.offered().iter().filter(|&&each| uses_of(each) == 0 || noise.below(8) == 0);
        let outputs: Vec<_> = kept.map(|&value| (value, 0.0)).collect();
        let last = self.offered().last().map(|&value| (value, 0.0));
        let mut expected = vec![];
        for (value, tolerance) in outputs.into_iter().chain(last).chain(self.approximations) {
            self.current.graph.add_output(format!("y{}", expected.len()), value);
            expected.push(Expected { tensor: self.current.tensors[&value].clone(), tolerance });
        }
        Generated { graph: self.current.graph, inputs: self.inputs, expected }
    }

    pub fn offer(&mut self, value: Value) {
        self.current.offered.push(value);
    }

    pub fn offered(&self) -> &[Value] {
        &self.current.offered
    }

    pub fn add_approximate_output(&mut self, value: Value, tolerance: f64) {
        self.approximations.push((value, tolerance));
    }

    pub fn tensor(&self, value: Value) -> &Tensor {
        &self.current.tensors[&value]
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.current.graph.ty(value).dtype
    }

    pub fn shape(&self, value: Value) -> Vec<Dim> {
        self.current.graph.ty(value).shape.to_vec()
    }

    fn bound(&self, dim: Dim) -> Dim {
        dim.substitute(&|_| Some(self.symbol_value.into()))
    }

    /// Zero for a negative size.
    pub fn size_of(&self, dim: Dim) -> usize {
        self.bound(dim).size().unwrap_or(0)
    }

    pub fn sizes_of(&self, shape: &[Dim]) -> Vec<usize> {
        shape.iter().map(|&dim| self.size_of(dim)).collect()
    }

    /// Gives `None` if the graph has no room for that much more.
    pub fn spend(&mut self, work: usize) -> Option<()> {
        self.work_left = self.work_left.checked_sub(work)?;
        Some(())
    }

    pub fn spend_on_tensor(&mut self, shape: &[Dim]) -> Option<()> {
        let count = self.sizes_of(shape).into_iter().try_fold(1, usize::checked_mul)?;
        let count = Some(count).filter(|count| (1..=MOST_ELEMENTS).contains(count))?;
        self.spend(count * WORK_PER_ELEMENT)
    }

    pub fn input(&mut self, tensor: Tensor, shape: &[Dim]) -> Value {
        let ty = Type::new(tensor.dtype(), shape.iter().copied());
        let value = self.current.graph.add_input(format!("x{}", self.inputs.len()), ty);
        self.current.tensors.insert(value, tensor.clone());
        self.inputs.push(tensor);
        value
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let node = Node::new(Op::Const(tensor.clone().into()), &[], [tensor.ty()]);
        let value = Value::new(self.current.graph.push(node), 0);
        self.current.tensors.insert(value, tensor);
        value
    }

    pub fn dims<D: Into<Dim> + Copy>(&mut self, dims: &[D]) -> Value {
        let ty = Type::fixed(DType::Shape, &[dims.len()]);
        let op = Op::Dims(dims.iter().map(|&dim| dim.into()).collect());
        Value::new(self.current.graph.push(Node::new(op, &[], [ty])), 0)
    }

    /// An operator whose result has the element type of its first operand.
    pub fn op(
        &mut self,
        code: Opcode,
        attrs: &[(&str, Attr)],
        operands: &[Value],
    ) -> Option<Value> {
        self.typed(self.dtype(operands[0]), code, attrs, operands)
    }

    /// The operator's last result. It takes those of the attributes that it has.
    pub fn typed(
        &mut self,
        dtype: DType,
        code: Opcode,
        attrs: &[(&str, Attr)],
        operands: &[Value],
    ) -> Option<Value> {
        let attrs: Vec<_> =
            attrs.iter().filter(|attr| code.has_attribute(attr.0)).cloned().collect();
        self.with_regions(TosaOp::new(code, &attrs), operands, vec![], |_| dtype)?.pop()
    }

    /// Adds an operator, unless it is invalid, undefined on these values, or too large.
    pub fn with_regions(
        &mut self,
        op: TosaOp,
        operands: &[Value],
        regions: Vec<Graph>,
        dtype_of_result: impl Fn(usize) -> DType,
    ) -> Option<Vec<Value>> {
        let (graph, mut guards) = (&self.current.graph, Guards::default());
        let known: Vec<_> = operands.iter().map(|&value| Operand::of(graph, value)).collect();
        let shapes = op.result_shapes(&known, &regions, &mut guards).ok()??;
        if !guards.0.iter().all(|guard| self.holds(guard)) {
            return None;
        }
        shapes.iter().try_for_each(|shape| self.spend_on_tensor(shape))?;
        let types = shapes.into_iter().zip(0..);
        let types = types.map(|(shape, index)| Type::new(dtype_of_result(index), shape));
        let node = Node { regions, ..Node::new(Op::Tosa(op), operands, types) };
        let results = self.evaluate(&node)?;

        self.current.graph.guards.extend(guards.0);
        let id = self.current.graph.push(node);
        let values: Vec<_> = (0..results.len()).map(|index| Value::new(id, index)).collect();
        self.current.tensors.extend(values.iter().copied().zip(results));
        Some(values)
    }

    /// A region that takes tensors like `arguments`, and returns what `build` makes of them.
    pub fn region(
        &mut self,
        arguments: &[Value],
        build: impl FnOnce(&mut Builder, &[Value]) -> Option<Vec<Value>>,
    ) -> Option<Graph> {
        let outer = std::mem::take(&mut self.current);
        let mut parameters = vec![];
        for argument in arguments {
            let parameter = self.current.graph.add_input("", outer.graph.ty(*argument).clone());
            self.current.tensors.insert(parameter, outer.tensors[argument].clone());
            parameters.push(parameter);
        }
        self.depth += 1;
        let results = build(self, &parameters);
        self.depth -= 1;
        let mut region = std::mem::replace(&mut self.current, outer).graph;
        results?.into_iter().for_each(|result| region.add_output("", result));
        Some(region)
    }

    fn holds(&self, guard: &Guard) -> bool {
        let (left, right) = (self.bound(guard.left), self.bound(guard.right));
        left == right || guard.or_less && left.below(right)
    }

    /// Verifies and runs a graph of this node alone.
    fn evaluate(&self, node: &Node) -> Option<Vec<Tensor>> {
        let (mut alone, mut node, mut inputs) = (Graph::default(), node.clone(), vec![]);
        for operand in &mut node.operands {
            let producer = self.current.graph.producer(*operand);
            *operand = match producer.op {
                Op::Const(_) | Op::Dims(_) => Value::new(alone.push(producer.clone()), 0),
                _ => {
                    inputs.push(self.tensor(*operand).clone());
                    alone.add_input("", self.current.graph.ty(*operand).clone())
                }
            };
        }
        let (count, id) = (node.results.len(), alone.push(node));
        (0..count).for_each(|index| alone.add_output("", Value::new(id, index)));
        let bound = self.bound_graph(&alone);
        let is_valid = |graph| verify_tosa(graph, Target::ANY).violations.is_empty();
        if !is_valid(&alone) || !is_valid(&bound) {
            return None;
        }
        reference::run(&bound, &inputs, &mut Context::default()).ok()
    }

    /// The graph with a number in place of the symbol, as the reference kernels need it.
    fn bound_graph(&self, graph: &Graph) -> Graph {
        let mut bound = Graph::default();
        for (_, node) in graph.nodes() {
            let mut node = node.clone();
            let sizes = node.results.iter_mut().flat_map(|ty| &mut ty.shape);
            let values = if let Op::Dims(dims) = &mut node.op { &mut dims[..] } else { &mut [] };
            sizes.chain(values).for_each(|dim| *dim = self.bound(*dim));
            node.regions.iter_mut().for_each(|region| *region = self.bound_graph(region));
            bound.push(node);
        }
        (bound.inputs, bound.outputs) = (graph.inputs.clone(), graph.outputs.clone());
        bound
    }
}
