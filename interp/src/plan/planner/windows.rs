//! Depthwise convolutions, pools, and reductions along an outer axis.

use tosalize_dialects::tosa::TosaOp;
use tosalize_dialects::{DType, Node};

use super::operator::slides;
use super::state::{OperandForm, Planner};
use crate::kernels::fused::Operation;
use crate::kernels::window::Combine;
use crate::plan::schedule::{Head, SymbolicSlide};
use crate::plan::symbolic_place::SymbolicPlace;

impl Planner<'_> {
    pub(super) fn depthwise(
        &mut self,
        node: &Node,
        op: &TosaOp,
        input: SymbolicPlace,
        zero_points: [i32; 2],
    ) -> Head {
        let (weights, result) = (self.place(node.operands[1]), &node.results[0].shape);
        let shape = [&input.shape[..3], &result[3..]].concat();
        let input = self.reshaped(&input.repeated(4, weights.shape[3]), &shape);
        let lanes = self
            .fresh(if input.dtype.is_float() { DType::F32 } else { DType::I32 }, &weights.shape);
        let mut program = self.centred(&weights, zero_points[1]);
        if !input.dtype.is_float() {
            program.with_constant(Operation::And, program.instructions.len() - 1, 0xffff);
        }
        self.map(program, &lanes);
        let window = slides(op, &weights.shape[..2], result);
        self.window(&input, window, zero_points[0], Combine::Weighted(lanes))
    }

    pub(super) fn window(
        &mut self,
        input: &SymbolicPlace,
        window: [SymbolicSlide; 2],
        zero_point: i32,
        combine: Combine<SymbolicPlace>,
    ) -> Head {
        let dtype = match input.dtype {
            DType::I16 => DType::I32,
            dtype if dtype.is_float() => DType::F32,
            dtype => dtype,
        };
        let input = self.in_form(input, OperandForm { dtype, zero_point: 0, pads: vec![] });
        Head::Window { input, window, zero_point, combine }
    }
}
