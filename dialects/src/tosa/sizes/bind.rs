//! Fixes every size of a graph from the shapes of its inputs.

use std::collections::{BTreeSet, HashMap};

use crate::tosa::{Opcode, Operand, Target, TosaOp};
use crate::verify::verify_tosa;
use crate::{Diagnostic, ErrorKind, bail, ensure};
use crate::{Dim, DimForm, Graph, Guard, Guards, Listed, Node, NodeId, Op, Result, Type, Value};

/// The static graph that a verified dynamic one is for these input shapes, if it takes them.
pub fn with_input_shapes(graph: &Graph, shapes: &[Vec<usize>]) -> Result<Graph> {
    let declared = graph.types(&graph.inputs);
    let sizes = Sizes::of(&declared, shapes);
    let mut inputs = vec![];
    for ((port, ty), shape) in graph.inputs.iter().zip(&declared).zip(shapes) {
        let (name, given) = (&port.name, Type::fixed(ty.dtype, shape));
        if sizes.ty(ty) != given {
            let (values, shape) = (sizes.values_in(&ty.shape), Listed(shape));
            let with = if values.is_empty() { "" } else { " with " };
            bail!(Argument, "input {name:?} is {ty}{with}{values}, and cannot take {shape}");
        }
        if given.is_empty() {
            bail!(Argument, "input {name:?} is {given}, and TOSA has no empty tensors");
        }
        inputs.push(given);
    }
    let bound = sizes.graph(graph, inputs).and_then(|bound| {
        let bound = bound.pruned();
        verify_tosa(&bound, Target::ANY).violations.into_iter().next().map_or(Ok(bound), Err)
    });
    bound.map_err(|problem| Diagnostic { kind: ErrorKind::Argument, ..problem })
}

/// The values of the inputs' symbols.
struct Sizes(HashMap<&'static str, Dim>);

impl Sizes {
    fn of(inputs: &[Type], shapes: &[Vec<usize>]) -> Sizes {
        let mut values = HashMap::new();
        let axes = inputs.iter().zip(shapes).flat_map(|(ty, shape)| ty.shape.iter().zip(shape));
        for (dim, &size) in axes {
            if let DimForm::Symbol(name) = dim.form() {
                values.entry(name).or_insert(size.into());
            }
        }
        Sizes(values)
    }

    fn dim(&self, dim: Dim) -> Dim {
        dim.substitute(&|name| self.0.get(name).copied())
    }

    fn ty(&self, ty: &Type) -> Type {
        Type::new(ty.dtype, ty.shape.iter().map(|&dim| self.dim(dim)))
    }

    /// As in `batch = 2, length = 7`.
    fn values_in(&self, dims: &[Dim]) -> String {
        let symbols: BTreeSet<_> = dims.iter().flat_map(|dim| dim.symbols()).collect();
        let show = |symbol: Dim| format!("{symbol} = {}", self.dim(symbol));
        symbols.into_iter().map(Dim::symbol).map(show).collect::<Vec<_>>().join(", ")
    }

    fn check(&self, guard: &Guard) -> Result<()> {
        let (left, right) = (self.dim(guard.left).int(), self.dim(guard.right).int());
        let holds = left.zip(right).is_some_and(|(a, b)| a == b || guard.or_less && a < b);
        let values = || self.values_in(&[guard.left, guard.right]);
        ensure!(holds, "the sizes must satisfy {guard}, but {}", values());
        Ok(())
    }

    fn graph(&self, old: &Graph, inputs: Vec<Type>) -> Result<Graph> {
        for guard in &old.guards {
            self.check(guard).map_err(|problem| problem.at(&guard.origin))?;
        }
        let (mut new, mut moved) = (Graph::default(), vec![NodeId::end(); old.node_count()]);
        for (port, ty) in old.inputs.iter().zip(inputs) {
            moved[port.value.node.index()] = new.add_input(&port.name, ty).node;
        }
        let now =
            |moved: &[NodeId], value: Value| Value { node: moved[value.node.index()], ..value };
        for (id, node) in old.nodes().filter(|(_, node)| node.op != Op::Input) {
            let operands: Vec<_> = node.operands.iter().map(|&value| now(&moved, value)).collect();
            let bound = match &node.op {
                Op::Tosa(op) => self.operator(op, node, &operands, &new).map_err(|problem| {
                    if problem.origin.name().is_some() { problem } else { problem.about(op.code) }
                }),
                Op::Dims(dims) => {
                    let dims = dims.iter().map(|&dim| self.dim(dim)).collect();
                    Ok(Some(Node::new(Op::Dims(dims), &[], node.results.clone())))
                }
                other => Ok(Some(Node::new(other.clone(), &operands, node.results.clone()))),
            };
            if let Some(bound) = bound.map_err(|problem| problem.at(&node.origin))? {
                moved[id.index()] = new.push(Node { origin: node.origin.clone(), ..bound });
            }
        }
        old.outputs.iter().for_each(|port| new.add_output(&port.name, now(&moved, port.value)));
        Ok(new)
    }

    /// An assertion that holds leaves no node.
    fn operator(
        &self,
        op: &TosaOp,
        old: &Node,
        values: &[Value],
        new: &Graph,
    ) -> Result<Option<Node>> {
        let operands: Vec<_> = values.iter().map(|&value| Operand::of(new, value)).collect();
        let guards = &mut Guards::default();
        if op.code.computes_shapes() {
            let dims = op.shape_value(&operands, guards)?;
            return Ok(dims.map(|dims| Node::new(Op::Dims(dims), &[], old.results.clone())));
        }
        let arguments = operands.iter().skip(usize::from(op.code == Opcode::CondIf));
        let region = |region| self.graph(region, arguments.clone().map(|x| x.ty.clone()).collect());
        let regions = old.regions.iter().map(region).collect::<Result<Vec<_>>>()?;
        let mut results: Vec<_> = old.results.iter().map(|ty| self.ty(ty)).collect();
        let inferred = op.result_shapes(&operands, &regions, guards)?;
        for (ty, shape) in results.iter_mut().zip(inferred.unwrap_or_default()) {
            let agrees =
                |(declared, found): (&Dim, &Dim)| declared.int().is_none() || declared == found;
            let found = Listed(&shape);
            ensure!(ty.shape.iter().zip(&shape).all(agrees), "the output is {ty}, not {found}");
            ty.shape = shape;
        }
        if let Some(open) = results.iter().find(|ty| ty.shape.iter().any(|d| d.int().is_none())) {
            bail!(NotStatic, "the inputs' shapes do not determine the output {open}");
        }
        Ok(Some(Node { regions, ..Node::new(Op::Tosa(op.clone()), values, results) }))
    }
}
