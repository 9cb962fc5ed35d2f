//! Spells symbolic shapes and guards out as the shape operators of the 1.1 draft.

use std::collections::{BTreeSet, HashMap};

use crate::tosa::{Attr, Opcode, TosaOp};
use crate::{
    Assignment, DType, Dim, DimForm, Graph, Guard, Node, NodeId, Op, Origin, Result, Type, Value,
    remedy,
};
use crate::{bail, problem};

/// The same graph with only numbers in its constant shapes, and assertions in place of guards.
pub fn with_shape_operators(graph: &Graph) -> Result<Graph> {
    let mut program = Program::with_inputs_of(graph);
    // A file cannot say that two inputs share a size, except by asserting it.
    for input in program.graph.inputs.clone() {
        program.origin = Origin::new(input.name, "");
        for (axis, dim) in program.graph.ty(input.value).shape.clone().into_iter().enumerate() {
            if dim.int().is_none() && program.sources.get(&dim) != Some(&(input.value, axis)) {
                let sides = [program.axis(input.value, axis), program.size(dim)?];
                program.assert_equal(sides);
            }
        }
    }
    program.finish(graph)
}

/// The symbols that a region's shapes and guards need, and that its own inputs do not give.
fn lacking_symbols(region: &Graph) -> BTreeSet<&'static str> {
    fn collect(dim: Dim, given: &[Dim], lacking: &mut BTreeSet<&'static str>) {
        use DimForm::*;
        match dim.form() {
            _ if given.contains(&dim) => {}
            Symbol(name) => _ = lacking.insert(name),
            Add(a, b) | Sub(a, b) | Mul(a, b) | Div(a, b) | Min(a, b) | Max(a, b) => {
                collect(a, given, lacking);
                collect(b, given, lacking);
            }
            Int(_) | Undefined => {}
        }
    }
    let given: Vec<_> = region.types(&region.inputs).into_iter().flat_map(|ty| ty.shape).collect();
    let mut needed: Vec<_> = region.guards.iter().flat_map(|g| [g.left, g.right]).collect();
    for (_, node) in region.nodes() {
        if let Op::Dims(dims) = &node.op {
            needed.extend(dims);
        }
        needed.extend(node.regions.iter().flat_map(lacking_symbols).map(Dim::symbol));
    }
    let mut lacking = BTreeSet::new();
    needed.into_iter().for_each(|dim| collect(dim, &given, &mut lacking));
    lacking
}

#[derive(Default)]
struct Program {
    graph: Graph,
    /// The first input and axis that has each size.
    sources: HashMap<Dim, (Value, usize)>,
    computed: HashMap<Vec<Dim>, Value>,
    origin: Origin,
}

impl Program {
    fn with_inputs_of(old: &Graph) -> Program {
        let mut program = Program::default();
        for port in &old.inputs {
            let ty = old.ty(port.value);
            let value = program.graph.add_input(&port.name, ty.clone());
            for (axis, &dim) in ty.shape.iter().enumerate() {
                program.sources.entry(dim).or_insert((value, axis));
            }
        }
        program
    }

    fn finish(mut self, old: &Graph) -> Result<Graph> {
        let mut moved = vec![NodeId::end(); old.node_count()];
        for (before, after) in old.inputs.iter().zip(&self.graph.inputs) {
            moved[before.value.node.index()] = after.value.node;
        }
        old.guards.iter().try_for_each(|guard| self.guard(guard))?;
        let now =
            |moved: &[NodeId], value: Value| Value { node: moved[value.node.index()], ..value };
        for (id, node) in old.nodes().filter(|(_, node)| node.op != Op::Input) {
            self.origin = node.origin.clone();
            moved[id.index()] = match &node.op {
                Op::Dims(dims) if dims.iter().any(|dim| dim.int().is_none()) => {
                    self.shape(dims)?.node
                }
                _ => {
                    let operands = node.operands.iter().map(|&value| now(&moved, value)).collect();
                    let mut node = Node { operands, ..node.clone() };
                    self.pass_sizes_in(&mut node);
                    for region in &mut node.regions {
                        *region = Program::with_inputs_of(region).finish(region)?;
                    }
                    self.graph.push(node)
                }
            };
        }
        for port in &old.outputs {
            self.graph.add_output(&port.name, now(&moved, port.value));
        }
        Ok(self.graph)
    }

    /// A region can read a size only off a tensor, so it is handed an input that has each of the
    /// sizes that it lacks.
    fn pass_sizes_in(&self, node: &mut Node) {
        let lacking: BTreeSet<_> = node.regions.iter().flat_map(lacking_symbols).collect();
        let is_loop = matches!(&node.op, Op::Tosa(op) if op.code == Opcode::WhileLoop);
        let mut passed = vec![];
        for symbol in lacking {
            let Some(&(input, _)) = self.sources.get(&Dim::symbol(symbol)) else { continue };
            if passed.contains(&input) {
                continue;
            }
            passed.push(input);
            node.operands.push(input);
            let ty = self.graph.ty(input);
            let arguments = [0, 1].map(|side| node.regions[side].add_input("", ty.clone()));
            if is_loop {
                node.regions[1].add_output("", arguments[1]);
                node.results.push(ty.clone());
            }
        }
    }

    fn guard(&mut self, guard: &Guard) -> Result<()> {
        self.origin = guard.origin.clone();
        let (left, mut right) = (self.size(guard.left)?, self.size(guard.right)?);
        if guard.or_less {
            right = self.combine(Opcode::MinShape, left, right);
        }
        self.assert_equal([left, right]);
        Ok(())
    }

    fn assert_equal(&mut self, sides: [Value; 2]) {
        // Arm's reference model frees a shape once its other readers have run, so each side is a copy.
        let zero = self.push(Op::Dims(vec![Dim::ZERO]), &[], Some(1));
        let sides = sides.map(|side| self.combine(Opcode::AddShape, side, zero));
        self.push(Op::Tosa(Opcode::AssertEqualShape.into()), &sides, None);
    }

    fn combine(&mut self, code: Opcode, a: Value, b: Value) -> Value {
        self.push(Op::Tosa(code.into()), &[a, b], Some(1))
    }

    /// DIV_FLOOR_SHAPE takes no negative dividend, and Arm's tools truncate one. So whole multiples
    /// of the divisor are added first, and taken off the quotient.
    fn floor_div_of_any_sign(&mut self, a: Dim, b: Dim) -> Result<Value> {
        let multiples = (-a).max(0);
        let [raised, divisor, multiples] =
            [self.size(a + b * multiples)?, self.size(b)?, self.size(multiples)?];
        let quotient = self.combine(Opcode::DivFloorShape, raised, divisor);
        Ok(self.combine(Opcode::SubShape, quotient, multiples))
    }

    fn size(&mut self, dim: Dim) -> Result<Value> {
        self.shape(&[dim])
    }

    fn shape(&mut self, dims: &[Dim]) -> Result<Value> {
        if let Some(&value) = self.computed.get(dims) {
            return Ok(value);
        }
        let value = match dims {
            _ if dims.iter().all(|dim| dim.int().is_some()) => {
                self.push(Op::Dims(dims.into()), &[], Some(dims.len()))
            }
            &[dim] => self.expression(dim).map_err(|problem| problem.at(&self.origin))?,
            _ => {
                let parts = dims.iter().map(|&dim| self.size(dim)).collect::<Result<Vec<_>>>()?;
                self.push(Op::Tosa(Opcode::ConcatShape.into()), &parts, Some(dims.len()))
            }
        };
        self.computed.insert(dims.into(), value);
        Ok(value)
    }

    fn expression(&mut self, dim: Dim) -> Result<Value> {
        if let Some(&(input, axis)) = self.sources.get(&dim) {
            return Ok(self.axis(input, axis));
        }
        let (code, a, b) = match dim.form() {
            DimForm::Add(a, b) => (Opcode::AddShape, a, b),
            DimForm::Sub(a, b) => (Opcode::SubShape, a, b),
            DimForm::Mul(a, b) => (Opcode::MulShape, a, b),
            DimForm::Div(a, b) if !Dim::ZERO.at_most(a) => return self.floor_div_of_any_sign(a, b),
            DimForm::Div(a, b) => (Opcode::DivFloorShape, a, b),
            DimForm::Min(a, b) => (Opcode::MinShape, a, b),
            DimForm::Max(a, b) => (Opcode::MaxShape, a, b),
            DimForm::Symbol(name) => {
                let problem =
                    problem!(NotStatic, "it needs {dim}, which no input of its region has");
                return Err(problem.remedy(remedy!["add ", Assignment::Dim(name.to_string())]));
            }
            DimForm::Int(_) | DimForm::Undefined => bail!(Limit, "a size overflows"),
        };
        let (a, b) = (self.size(a)?, self.size(b)?);
        Ok(self.combine(code, a, b))
    }

    fn axis(&mut self, tensor: Value, axis: usize) -> Value {
        let op = TosaOp::new(Opcode::Dim, &[("axis", Attr::Int(axis as i32))]);
        self.push(Op::Tosa(op), &[tensor], Some(1))
    }

    /// `entries` is the length of the shape that results, if one does.
    fn push(&mut self, op: Op, operands: &[Value], entries: Option<usize>) -> Value {
        let node =
            Node::new(op, operands, entries.map(|count| Type::fixed(DType::Shape, &[count])));
        Value::new(self.graph.push(Node { origin: self.origin.clone(), ..node }), 0)
    }
}
