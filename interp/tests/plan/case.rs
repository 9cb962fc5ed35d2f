//! Builds a graph with seeded inputs, and compares the plan's results with the reference's.

use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::tosa::{Attr, Opcode, Operand, TosaOp};
use tosalize_dialects::{DType, Dim, Graph, Guards, Node, Op, Scalar, Tensor, Type, Value};
use tosalize_interp::plan::Plan;
use tosalize_interp::{Context, reference};

use crate::comparison::{Expected, compare};

pub struct Case {
    pub graph: Graph,
    inputs: Vec<Tensor>,
    state: u64,
    /// What the printed plan must contain when it is fused.
    expected_in_plan: Vec<&'static str>,
}

pub fn ints(values: &[usize]) -> Attr {
    Attr::Ints(values.iter().map(|&value| value as i32).collect())
}

pub fn axis(axis: usize) -> (&'static str, Attr) {
    ("axis", Attr::Int(axis as i32))
}

/// Those of the attributes that the operator has, for a test that serves several operators.
pub fn taken_by<'n>(code: Opcode, attrs: &[(&'n str, Attr)]) -> Vec<(&'n str, Attr)> {
    attrs.iter().filter(|(name, _)| code.has_attribute(name)).cloned().collect()
}

impl Case {
    pub fn new(seed: usize) -> Case {
        let state = seed as u64;
        Case { graph: Graph::default(), inputs: vec![], state, expected_in_plan: vec![] }
    }

    /// Without this, the test of a special path would pass on the plain one if a threshold moved.
    pub fn expect_in_plan(&mut self, text: &'static str) {
        self.expected_in_plan.push(text);
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        let mixed = (self.state ^ self.state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> 32) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Narrow integers take any value. The rest are small and whole, so that their sums are exact.
    pub fn random(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let (low, high) =
            if dtype.is_float() || dtype == DType::I32 { (-3, 3) } else { dtype.range() };
        let values = (0..shape.iter().product())
            .map(|_| low + self.below((high - low + 1) as usize) as i128);
        Tensor::collect(dtype, shape, values.collect::<Vec<_>>())
    }

    /// Floats from 1 to 2 that use every bit of their type. No sum of them cancels.
    pub fn fractions(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let values = (0..shape.iter().product())
            .map(|_| 1.0 + self.below(1 << 23) as f64 / f64::from(1 << 23));
        Tensor::collect(dtype, shape, values.collect::<Vec<_>>())
    }

    pub fn given(&mut self, tensor: Tensor) -> Value {
        let value = self.graph.add_input(format!("x{}", self.inputs.len()), tensor.ty());
        self.inputs.push(tensor);
        value
    }

    pub fn fixed(&mut self, tensor: Tensor) -> Value {
        let ty = tensor.ty();
        Value::new(self.graph.push(Node::new(Op::Const(tensor.into()), &[], [ty])), 0)
    }

    /// A random input or a random constant.
    pub fn operand(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = self.random(dtype, shape);
        if self.below(3) == 0 { self.fixed(tensor) } else { self.given(tensor) }
    }

    pub fn single(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.fixed(Tensor::collect(dtype, &[1], [value]))
    }

    pub fn zero_point(&mut self, dtype: DType) -> Value {
        let value = if dtype == DType::I8 { self.pick(&[0, -128, 127, 5]) } else { 0 };
        self.single(dtype, value)
    }

    pub fn dims<D: Into<Dim> + Copy>(&mut self, sizes: &[D]) -> Value {
        let (dims, ty) = (
            sizes.iter().map(|&size| size.into()).collect(),
            Type::fixed(DType::Shape, &[sizes.len()]),
        );
        Value::new(self.graph.push(Node::new(Op::Dims(dims), &[], [ty])), 0)
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.graph.ty(value).sizes().unwrap()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.graph.ty(value).dtype
    }

    pub fn typed(
        &mut self,
        dtype: DType,
        code: Opcode,
        attrs: &[(&str, Attr)],
        operands: &[Value],
    ) -> Value {
        let op = TosaOp::new(code, attrs);
        let known: Vec<_> = operands.iter().map(|&value| Operand::of(&self.graph, value)).collect();
        let shape =
            op.result_shapes(&known, &[], &mut Guards::default()).unwrap().unwrap().remove(0);
        Value::new(self.graph.push(Node::new(Op::Tosa(op), operands, [Type::new(dtype, shape)])), 0)
    }

    /// An operator whose result has the element type of its first operand.
    pub fn op(&mut self, code: Opcode, attrs: &[(&str, Attr)], operands: &[Value]) -> Value {
        self.typed(self.dtype(operands[0]), code, attrs, operands)
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        let shift = self.single(DType::I8, 0);
        self.op(Opcode::Mul, &[], &[a, b, shift])
    }

    pub fn clamp(&mut self, x: Value, min: i32, max: i32) -> Value {
        let [min, max] =
            [min, max].map(|bound| Attr::Element(Scalar::from(bound).cast(self.dtype(x))));
        self.op(Opcode::Clamp, &[("min_val", min), ("max_val", max)], &[x])
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        let shape = self.dims(shape);
        self.op(Opcode::Reshape, &[], &[x, shape])
    }

    /// What the default plan gives.
    pub fn results(mut self, outputs: &[Value]) -> Vec<Tensor> {
        self.add_outputs(outputs);
        Plan::new(&self.graph).unwrap().run(&self.inputs, &mut Context::default()).unwrap()
    }

    fn add_outputs(&mut self, outputs: &[Value]) {
        for (index, &output) in outputs.iter().enumerate() {
            self.graph.add_output(format!("y{index}"), output);
        }
    }

    /// The results must be the reference's, and no step may fall back to the reference.
    pub fn check(self, outputs: &[Value]) {
        self.check_within(outputs, 0.0);
    }

    /// As [`Case::check`], with the tolerance of [`Expected`].
    pub fn check_within(mut self, outputs: &[Value], tolerance: f64) {
        self.add_outputs(outputs);
        let text = Text(&self.graph, Constants::Digests);
        let results = reference::run(&self.graph, &self.inputs, &mut Context::default())
            .unwrap_or_else(|problem| panic!("{problem} in\n{text}"));
        let expected: Vec<_> =
            results.into_iter().map(|tensor| Expected { tensor, tolerance }).collect();
        let [fused, unfused] = compare(&self.graph, &self.inputs, &expected);
        for plan in [&fused, &unfused] {
            assert!(!plan.contains("reference"), "{text}\n{plan}");
        }
        for wanted in &self.expected_in_plan {
            assert!(fused.contains(wanted), "no {wanted:?} in the plan of\n{text}\n{fused}");
        }
    }
}
