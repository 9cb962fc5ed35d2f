//! RESIZE, as gathers along the width and then along the height.

use tosalize_dialects::tosa::{TosaOp, choice};
use tosalize_dialects::{DType, Dim, Node, Tensor};

use super::elementwise::SymbolicProgram;
use super::operator::is_lane;
use super::state::Planner;
use crate::kernels::fused::Operation;
use crate::plan::schedule::{StepKind, Work};
use crate::plan::symbolic_place::{SymbolicPlace, count};
use crate::reference::resample::Sample;

impl Planner<'_> {
    pub(super) fn resize(&mut self, node: &Node, op: &TosaOp) -> Option<SymbolicPlace> {
        let (graph, ty) = (self.graph, &node.results[0]);
        let numbers = |dims: &[Dim]| dims.iter().map(|dim| dim.int()).collect::<Option<Vec<_>>>();
        let (scale, offset) =
            (numbers(graph.dims(node.operands[1])?)?, numbers(graph.dims(node.operands[2])?)?);
        let image = |shape: &[Dim]| Some([1, shape[1].size()?, shape[2].size()?]);
        let (from, to) = (image(&graph.ty(node.operands[0]).shape)?, image(&ty.shape)?);
        if !is_lane(graph.ty(node.operands[0]).dtype) {
            return None;
        }
        let [rows, columns] = Sample::grid(&scale, &offset, &from, &to);
        let input = self.place(node.operands[0]);
        Some(if op.choice("mode") == choice::RESIZE_NEAREST {
            let wide = self.pick(&input, 2, &columns, Sample::nearest);
            self.pick(&wide, 1, &rows, Sample::nearest)
        } else {
            let wide = self.blend(
                &input,
                2,
                &columns,
                if ty.dtype.is_float() { DType::F32 } else { DType::I32 },
            );
            match ty.dtype {
                DType::I48 => {
                    // A numerator has at most 12 bits, so the sums of each half fit a lane.
                    let halves = [0..16, 16..32].map(|bits| {
                        let half = self.digit(&wide, bits, 32, DType::I32);
                        self.blend(&half, 1, &rows, DType::I32)
                    });
                    self.join_digits(halves.into(), 16)
                }
                dtype => self.blend(&wide, 1, &rows, dtype),
            }
        })
    }

    fn pick(
        &mut self,
        input: &SymbolicPlace,
        axis: usize,
        samples: &[Sample],
        index: fn(Sample) -> usize,
    ) -> SymbolicPlace {
        let (outer, inner) = (count(&input.shape[..axis]), count(&input.shape[axis + 1..]));
        let values = self.reshaped(input, &[outer, input.shape[axis], inner]);
        let indices = Tensor::collect(
            DType::I32,
            &[samples.len()],
            samples.iter().map(|&sample| index(sample)),
        );
        let indices = self.constant(indices).repeated(0, outer);
        let mut shape = input.shape.clone();
        shape[axis] = samples.len().into();
        let picked = self.fresh(input.dtype, &shape);
        let output = picked.dense_as(&[outer, shape[axis], inner], Dim::ONE);
        self.step(StepKind::Gather, Work::Gather { values, indices, output });
        picked
    }

    /// Integer results stay multiplied by the scale's numerator.
    fn blend(
        &mut self,
        input: &SymbolicPlace,
        axis: usize,
        samples: &[Sample],
        dtype: DType,
    ) -> SymbolicPlace {
        let (lanes, multiply, add) = match dtype.is_float() {
            true => (DType::F32, Operation::Mul, Operation::Add),
            false => (DType::I32, Operation::IntMul, Operation::IntAdd),
        };
        let mut program = SymbolicProgram::default();
        let mut term = |index: fn(Sample) -> usize, share: fn(&Sample) -> i64| {
            let weight = |sample: &Sample| {
                share(sample) as f64 / if dtype.is_float() { sample.unit as f64 } else { 1.0 }
            };
            let shape = &[samples.len(), 1, 1][..input.rank() - axis];
            let values = self.pick(input, axis, samples, index);
            let weights = self.constant(Tensor::collect(lanes, shape, samples.iter().map(weight)));
            let [x, weight] =
                [values.clone(), weights.broadcast(&values.shape)].map(|each| program.load(each));
            let x = program.decode(input.dtype, x);
            (program.apply(multiply, &[x, weight]), values.shape)
        };
        let (low, shape) = term(|sample| sample.low, |sample| sample.unit - sample.remainder);
        let (high, _) = term(|sample| sample.high, |sample| sample.remainder);
        let sum = program.apply(add, &[low, high]);
        program.encode(dtype, sum);
        let output = self.fresh(dtype, &shape);
        self.map(program, &output);
        output
    }
}
