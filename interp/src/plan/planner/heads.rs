//! Starts a fused program with its head: a convolution, a product, a pool or a reduction.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Dim, NodeId, Op};

use super::elementwise::SymbolicProgram;
use super::operator::{reducer, slides, zero_points};
use super::state::Planner;
use crate::kernels::fused::{Id, InstructionKind};
use crate::kernels::window::Combine;
use crate::plan::schedule::{Head, StepKind, SymbolicSlide};
use crate::plan::symbolic_place::count;

/// A head, and the value in which the program has its operator's result.
pub struct HeadResult {
    pub kind: StepKind,
    pub head: Head,
    pub columns: Dim,
    pub result: Id,
}

impl Planner<'_> {
    /// Starts the program with a node whose role is that of a head.
    pub(super) fn head(&mut self, id: NodeId, program: &mut SymbolicProgram) -> HeadResult {
        let node = self.graph.node(id);
        let Op::Tosa(op) = &node.op else { unreachable!("a head is a TOSA operator") };
        let ((input, widened_zp), ty) =
            (self.place_with_zero_point(node.operands[0]), &node.results[0]);
        let [input_zp, second_zp] = zero_points(self.graph, node).unwrap_or_default();
        let (mut columns, mut result) =
            (ty.shape[ty.rank() - 1], program.push(InstructionKind::Tile, &[]));
        let pool = || {
            slides(
                op,
                &op.ints("kernel").iter().map(|&size| size.into()).collect::<Vec<_>>(),
                &ty.shape,
            )
        };
        let (kind, head) = match (op.code, reducer(op, self.graph.ty(node.operands[0]).dtype)) {
            (Opcode::MatMul, _) => {
                (StepKind::MatMul, self.matrix_product(id, &input, [input_zp, second_zp]))
            }
            (Opcode::Conv2d, _) => {
                (StepKind::Conv2d, self.convolution(node, op, &input, [input_zp, second_zp]))
            }
            (Opcode::Conv3d, _) => {
                (StepKind::Conv3d, self.convolution(node, op, &input, [input_zp, second_zp]))
            }
            (Opcode::DepthwiseConv2d, _) => {
                (StepKind::Depthwise, self.depthwise(node, op, input, [input_zp, second_zp]))
            }
            (Opcode::MaxPool2d, Some(max)) => {
                (StepKind::Pool, self.window(&input, pool(), 0, Combine::Reduce(max)))
            }
            (_, Some(reducer)) => {
                let (outer, length) = (count(&input.shape[..op.axis()]), input.shape[op.axis()]);
                let terms = length.int().unwrap_or_default() as i32;
                result = program.plus(result, widened_zp.wrapping_mul(terms).wrapping_neg());
                columns = count(&input.shape[op.axis() + 1..]);
                let input = self.reshaped(&input, &[Dim::ONE, outer, length, columns]);
                let window = [
                    SymbolicSlide::pointwise(outer),
                    SymbolicSlide { taps: length, ..SymbolicSlide::pointwise(Dim::ONE) },
                ];
                (StepKind::Reduce, self.window(&input, window, 0, Combine::Reduce(reducer)))
            }
            (_, None) => {
                if ty.dtype.is_integer() {
                    result = program.plus(result, second_zp);
                    result = program.saturate(ty.dtype, result);
                }
                (StepKind::Pool, self.window(&input, pool(), input_zp, Combine::Average))
            }
        };
        if matches!(op.code, Opcode::Conv2d | Opcode::Conv3d | Opcode::DepthwiseConv2d) {
            result = self.add_bias(node, &ty.shape, program, result);
        }
        HeadResult { kind, head, columns, result: program.encode(ty.dtype, result) }
    }
}
