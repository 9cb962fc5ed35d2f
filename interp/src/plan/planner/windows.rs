//! Depthwise convolutions, pools, and reductions along an outer axis.

use tosalize_dialects::tosa::TosaOp;
use tosalize_dialects::{DType, Dim, Node};

use super::operator::{drop_idle_taps, slides};
use super::state::{OperandForm, Planner};
use crate::kernels::fused::Operation;
use crate::kernels::window::Combine;
use crate::plan::schedule::{Head, SymbolicSlide};
use crate::plan::symbolic_place::{SymbolicPlace, count};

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
        let mut window = slides(op, &weights.shape[..2], result);
        let weights = drop_idle_taps(&mut window, &input.shape[1..3], weights, 0);
        if let Some(quads) = self.weights_in_quads(&input, &window, &weights, zero_points[1]) {
            return self.window(&input, window, zero_points[0], Combine::WeightedQuads(quads));
        }
        let lanes = self
            .fresh(if input.dtype.is_float() { DType::F32 } else { DType::I32 }, &weights.shape);
        let mut program = self.centred(&weights, zero_points[1]);
        if !input.dtype.is_float() {
            program.with_constant(Operation::And, program.instructions.len() - 1, 0xffff);
        }
        self.map(program, &lanes);
        self.window(&input, window, zero_points[0], Combine::Weighted(lanes))
    }

    /// Those of [`Combine::WeightedQuads`], where that applies and is faster.
    fn weights_in_quads(
        &mut self,
        input: &SymbolicPlace,
        [down, across]: &[SymbolicSlide; 2],
        weights: &SymbolicPlace,
        zero_point: i32,
    ) -> Option<SymbolicPlace> {
        let are_bytes = [input.dtype, weights.dtype] == [DType::I8; 2] && zero_point == 0;
        // The other kernel skips the taps in the padding, which are most of them on a tiny image.
        let is_tiny = input.shape[2].at_most(across.taps);
        let suits = are_bytes && across.has_no_gaps() && !down.taps.below(2) && !is_tiny;
        self.isa.byte_offset().filter(|_| suits)?;
        let (groups, length) = (down.taps.div_ceil(4), count(&weights.shape[1..]));
        let lines = self.reshaped(weights, &[down.taps, length]);
        let pads = vec![[Dim::ZERO, groups * 4 - down.taps], [Dim::ZERO; 2]];
        let lines = self.in_form(&lines, OperandForm { dtype: DType::I8, zero_point: 0, pads });
        let quads = self.reshaped(&lines, &[groups, 4.into(), length]).transposed(&[0, 2, 1]);
        Some(self.in_lanes(quads).dense_as(&[groups, across.taps, input.shape[3]], Dim::ONE))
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
