//! Products of int8 on a processor with dot products of bytes. Neither side is widened.

use tosalize_dialects::{DType, Dim, Tensor};

use super::state::{OperandForm, Planner};
use crate::kernels::fused::{InstructionKind, Operation, Reducer};
use crate::kernels::product::ByteTerms;
use crate::kernels::simd::MOST_LANES;
use crate::plan::schedule::{Head, Loop, StepKind, SymbolicSlide};
use crate::plan::symbolic_place::{SymbolicPlace, count};

fn bytes(padding: Dim) -> OperandForm {
    OperandForm { dtype: DType::I8, zero_point: 0, pads: vec![[Dim::ZERO, padding]] }
}

impl Planner<'_> {
    /// As [`Planner::product`], if the types and the processor allow it.
    pub(super) fn byte_product(
        &mut self,
        input: &SymbolicPlace,
        window: [SymbolicSlide; 3],
        filters: &SymbolicPlace,
        zero_points: [i32; 2],
    ) -> Option<Head> {
        let offset =
            self.isa.byte_offset().filter(|_| [input.dtype, filters.dtype] == [DType::I8; 2])?;
        let depth = count(&filters.shape[2..]);
        let filters = self.reshaped(filters, &[filters.shape[0], filters.shape[1], depth]);
        let column_terms =
            self.column_terms(&filters, zero_points[1], zero_points[0] + i32::from(offset));
        let joins_taps = window[2].has_no_gaps();
        let (lines, channels) = (window[0].taps * window[1].taps, input.shape[4]);
        let [segments, length] = if joins_taps {
            [lines, window[2].taps * channels]
        } else {
            [lines * window[2].taps, channels]
        };
        let filters =
            self.reshaped(&filters, &[filters.shape[0], filters.shape[1], segments, length]);
        let in_lanes = self.in_form(&filters, bytes(length.div_ceil(4) * 4 - length));
        Some(Head::Product {
            input: self.in_form(input, bytes(Dim::ZERO)),
            window,
            weights: self.pack(&in_lanes),
            winograd: None,
            bytes: Some(ByteTerms {
                zero_points: zero_points.map(|zero| zero as i8),
                column_terms,
                joins_taps,
            }),
        })
    }

    fn column_terms(
        &mut self,
        filters: &SymbolicPlace,
        own_zero: i32,
        input_zero: i32,
    ) -> SymbolicPlace {
        let (batch, columns) = (filters.shape[0], filters.shape[1]);
        let room = columns.div_ceil(MOST_LANES) * MOST_LANES;
        let (whole, zero) =
            (self.fresh(DType::I32, &[batch, room]), self.constant(Tensor::scalar(DType::I32, 0)));
        let pads = [[Dim::ZERO; 2], [Dim::ZERO, room - columns]];
        let terms = self.fill_border(&whole, &pads, &[batch, columns], &zero);
        let mut program = self.centred(filters, own_zero);
        let sum = program
            .push(InstructionKind::Reduce(Reducer::IntSum), &[program.instructions.len() - 1]);
        program.with_constant(Operation::IntMul, sum, -input_zero);
        let output = terms.repeated(2, filters.shape[2]);
        self.fused(StepKind::Loop, Loop { head: None, program, output, by_rows: true });
        whole
    }
}
