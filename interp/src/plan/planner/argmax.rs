//! ARGMAX, as one loop that finds the maximum of each row, and then the first place that has it.

use tosalize_dialects::tosa::TosaOp;
use tosalize_dialects::{DType, Node, Tensor};

use super::elementwise::SymbolicProgram;
use super::operator::{is_lane, reducers};
use super::state::Planner;
use crate::kernels::fused::Operation::{Equal, IntEqual, Select};
use crate::kernels::fused::{InstructionKind, Reducer};
use crate::plan::schedule::{Loop, StepKind};
use crate::plan::symbolic_place::SymbolicPlace;

/// The loop keeps several copies of a row, where the reference kernel keeps none.
const LONGEST_ROW: usize = 1 << 20;

impl Planner<'_> {
    pub(super) fn argmax(&mut self, node: &Node, op: &TosaOp) -> Option<SymbolicPlace> {
        let (ty, axis) = (self.graph.ty(node.operands[0]), op.axis());
        let length =
            ty.shape[axis].size().filter(|&length| length <= LONGEST_ROW && is_lane(ty.dtype))?;
        let axis_last: Vec<_> =
            (0..ty.rank()).filter(|&other| other != axis).chain([axis]).collect();
        let rows = self.place(node.operands[0]).transposed(&axis_last);
        let positions = self.constant(Tensor::collect(DType::I32, &[length], 0..length));

        let mut program = SymbolicProgram::default();
        let [x, position] = [rows.clone(), positions.broadcast(&rows.shape)]
            .map(|place| self.load(&mut program, place));
        let x = program.decode(ty.dtype, x);
        let [_, max, _] = reducers(op, ty.dtype);
        let maximum = program.push(InstructionKind::Reduce(max), &[x]);
        let equal = if ty.dtype.is_float() { Equal } else { IntEqual };
        let (is_maximum, nowhere) =
            (program.apply(equal, &[x, maximum]), program.constant(i32::MAX));
        let mut candidate = program.apply(Select, &[is_maximum, position, nowhere]);
        if ty.dtype.is_float() && !op.ignores_nan() {
            let is_number = program.apply(Equal, &[x, x]);
            candidate = program.apply(Select, &[is_number, candidate, position]);
        }
        let first = program.push(InstructionKind::Reduce(Reducer::IntMin), &[candidate]);
        if op.ignores_nan() {
            // A row of nothing but NaN has no maximum.
            let (has_none, zero) =
                (program.apply(IntEqual, &[first, nowhere]), program.constant(0));
            program.apply(Select, &[has_none, zero, first]);
        }

        let result = self.fresh(DType::I32, &node.results[0].shape);
        let each_row = result.collapsed();
        let output = each_row.clone().repeated(each_row.rank(), length.into());
        self.fused(StepKind::ArgMax, Loop { head: None, program, output, by_rows: true });
        Some(result)
    }
}
