//! Products whose sums are i48. The input is cut into digits so short that each digit's sums fit the
//! lanes, and those are put together afterwards.

use std::ops::Range;

use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Dim, Node, Op};

use super::elementwise::SymbolicProgram;
use super::operator::{slides, zero_points};
use super::products::with_rank;
use super::state::Planner;
use crate::kernels::fused::{InstructionKind, Operation};
use crate::plan::schedule::{Call, Callee, Loop, StepKind, Work};
use crate::plan::symbolic_place::{SymbolicPlace, count};

impl Planner<'_> {
    /// Whether a RESCALE reads i48, gives a signed result, and has shifts that are sure to be legal.
    pub(super) fn rescales_wide_sums(&self, node: &Node) -> bool {
        let is_signed = matches!(&node.op, Op::Tosa(op) if !op.flag("output_unsigned"));
        let shifts = self.graph.constant(node.operands[2]);
        self.graph.ty(node.operands[0]).dtype == DType::I48
            && is_signed
            && !node.results[0].is_empty()
            && shifts.is_some_and(|shifts| shifts.all(|shift| (2..=62).contains(&shift.int())))
    }

    pub(super) fn wide_product(&mut self, node: &Node, op: &TosaOp) -> Option<SymbolicPlace> {
        let (result, weights) = (&node.results[0], self.graph.ty(*node.operands.get(1)?));
        let zero_points = zero_points(self.graph, node).filter(|_| !result.is_empty())?;
        let (kind, terms, digit_type) = match op.code {
            Opcode::MatMul => (StepKind::MatMul, weights.shape[1], DType::I16),
            Opcode::Conv2d => (StepKind::Conv2d, count(&weights.shape[1..]), DType::I16),
            Opcode::TransposeConv2d => {
                (StepKind::TransposeConv2d, count(&weights.shape[1..]), DType::I16)
            }
            Opcode::Conv3d => (StepKind::Conv3d, count(&weights.shape[1..]), DType::I16),
            Opcode::DepthwiseConv2d => (StepKind::Depthwise, count(&weights.shape[..2]), DType::I8),
            _ => return None,
        };
        let largest_weight = if weights.dtype == DType::I16 { 1 << 15 } else { 255 };
        let room = i64::from(i32::MAX).checked_div(terms.int()?.checked_mul(largest_weight)?)?;
        let bits = match room.checked_ilog2()? {
            0 => return None,
            15.. if digit_type == DType::I16 => 16,
            bits => bits.min(digit_type.bits() - 1),
        };
        let (input, mut operands) = (self.place(node.operands[0]), vec![]);
        for shift in (0..16).step_by(bits as usize) {
            let digit = self.digit(&input, shift..(shift + bits).min(16), 16, digit_type);
            let head = match kind {
                StepKind::TransposeConv2d => {
                    operands.push(self.in_phases(node, op, &digit, DType::I32)?);
                    continue;
                }
                StepKind::MatMul => self.matmul(node, &digit, zero_points),
                StepKind::Depthwise => self.depthwise(node, op, digit, zero_points),
                _ => {
                    let window = slides(op, &weights.shape[1..weights.rank() - 1], &result.shape);
                    let filters = self.place(node.operands[1]).repeated(0, Dim::ONE);
                    self.product(&with_rank(&digit, 5), window, &filters, zero_points)
                }
            };
            let (mut program, output) =
                (SymbolicProgram::default(), self.fresh(DType::I32, &result.shape));
            program.push(InstructionKind::Tile, &[]);
            self.fused(
                kind,
                Loop { head: Some(head), program, output: output.clone(), by_rows: true },
            );
            operands.push(output);
        }
        operands.extend((op.code != Opcode::MatMul).then(|| self.place(node.operands[2])));
        Some(self.join_digits(operands, bits))
    }

    /// Some bits of integers that have `width` of them. Only the top digit has a sign.
    pub(super) fn digit(
        &mut self,
        input: &SymbolicPlace,
        bits: Range<u32>,
        width: u32,
        dtype: DType,
    ) -> SymbolicPlace {
        let mut program = SymbolicProgram::default();
        let whole = program.load(input.clone());
        let shifted = program.with_constant(Operation::ShiftRight, whole, bits.start as i32);
        if bits.end < width {
            program.with_constant(Operation::And, shifted, (1 << bits.len()) - 1);
        }
        let digit = self.fresh(dtype, &input.shape);
        self.map(program, &digit);
        digit
    }

    /// From the sums of each digit, the lowest first, and perhaps a bias.
    pub(super) fn join_digits(&mut self, operands: Vec<SymbolicPlace>, bits: u32) -> SymbolicPlace {
        let sums = self.fresh(DType::I48, &operands[0].shape);
        let call = Call { callee: Callee::JoinDigits(bits), operands, results: vec![sums.clone()] };
        self.step(StepKind::Loop, Work::Call(Box::new(call)));
        sums
    }
}
