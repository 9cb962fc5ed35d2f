//! Depthwise convolutions, pools, and reductions along an outer axis.

use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Dim, Node, Op};

use super::Planner;
use super::elementwise::Program;
use super::loops::Start;
use super::products::{Staging, zero_points};
use crate::kernels::operation::Operation;
use crate::kernels::program::Source;
use crate::kernels::reduce::Reducer;
use crate::kernels::window::Combine;
use crate::plan::layout::{Layout, count};
use crate::plan::schedule::{Head, Sweep};

/// The sum, the maximum and the minimum, with the operator's treatment of NaN.
pub fn reducers(op: &TosaOp, dtype: DType) -> [Reducer; 3] {
    match (dtype.is_float(), op.ignores_nan()) {
        (true, false) => [Reducer::Sum, Reducer::Max, Reducer::Min],
        (true, true) => [Reducer::Sum, Reducer::MaxIgnoringNan, Reducer::MinIgnoringNan],
        (false, _) => [Reducer::IntSum, Reducer::IntMax, Reducer::IntMin],
    }
}

/// How a reduction, a maximum or a minimum joins two values.
pub fn reducer(op: &TosaOp, dtype: DType) -> Option<Reducer> {
    use Opcode::*;
    let [sum, max, min] = reducers(op, dtype);
    match op.code {
        ReduceSum => Some(sum),
        ReduceProduct => Some(Reducer::Product),
        Maximum | MaxPool2d | ReduceMax | ReduceAny => Some(max),
        Minimum | ReduceMin | ReduceAll => Some(min),
        _ => None,
    }
}

/// The window of a convolution or a pool, with leading axes added to make `N`.
pub fn sweeps<const N: usize>(op: &TosaOp, taps: &[Dim], result: &[Dim]) -> [Sweep; N] {
    let mut window = [Sweep::pointwise(Dim::ONE); N];
    for (axis, sweep) in window[N - taps.len()..].iter_mut().enumerate() {
        *sweep = Sweep {
            taps: taps[axis],
            stride: op.sizes("stride")[axis],
            dilation: op.attr("dilation").map_or(1, |_| op.sizes("dilation")[axis]),
            before: op.ints("pad")[2 * axis].into(),
            outputs: result[axis + 1],
        };
    }
    window
}

impl Planner<'_> {
    /// Starts the program with a node whose role is that of a head.
    pub(super) fn head(&mut self, node: &Node, program: &mut Program) -> Start {
        let Op::Tosa(op) = &node.op else { unreachable!("a head is a TOSA operator") };
        let (input, ty) = (self.layout(node.operands[0]), &node.results[0]);
        let [input_zp, second_zp] = zero_points(self.graph, node).unwrap_or_default();
        let (mut columns, mut result) = (ty.shape[ty.rank() - 1], program.push(Source::Tile, &[]));
        let pool = || {
            sweeps(
                op,
                &op.ints("kernel").iter().map(|&size| size.into()).collect::<Vec<_>>(),
                &ty.shape,
            )
        };
        let (kind, head) = match (op.code, reducer(op, input.dtype)) {
            (Opcode::MatMul, _) => ("matmul", self.matmul(node, &input, [input_zp, second_zp])),
            (Opcode::Conv2d, _) => {
                ("conv2d", self.convolution(node, op, &input, [input_zp, second_zp]))
            }
            (Opcode::Conv3d, _) => {
                ("conv3d", self.convolution(node, op, &input, [input_zp, second_zp]))
            }
            (Opcode::DepthwiseConv2d, _) => {
                ("depthwise", self.depthwise(node, op, input, [input_zp, second_zp]))
            }
            (Opcode::MaxPool2d, Some(max)) => {
                ("pool", self.window(&input, pool(), 0, Combine::Reduce(max)))
            }
            (_, Some(reducer)) => {
                let (outer, length) = (count(&input.shape[..op.axis()]), input.shape[op.axis()]);
                columns = count(&input.shape[op.axis() + 1..]);
                let input = self.reshaped(&input, &[Dim::ONE, outer, length, columns]);
                let window =
                    [Sweep::pointwise(outer), Sweep { taps: length, ..Sweep::pointwise(Dim::ONE) }];
                ("reduce", self.window(&input, window, 0, Combine::Reduce(reducer)))
            }
            (_, None) => {
                if ty.dtype.is_integer() {
                    result = program.plus(result, second_zp);
                    result = program.saturate(ty.dtype, result);
                }
                ("pool", self.window(&input, pool(), input_zp, Combine::Average))
            }
        };
        if matches!(op.code, Opcode::Conv2d | Opcode::Conv3d | Opcode::DepthwiseConv2d) {
            result = self.add_bias(node, &ty.shape, program, result);
        }
        Start { kind, head, columns, result: program.encode(ty.dtype, result) }
    }

    fn depthwise(
        &mut self,
        node: &Node,
        op: &TosaOp,
        input: Layout,
        zero_points: [i32; 2],
    ) -> Head {
        let (weights, result) = (self.layout(node.operands[1]), &node.results[0].shape);
        let shape = [&input.shape[..3], &result[3..]].concat();
        let input = self.reshaped(&input.repeated(4, weights.shape[3]), &shape);
        let lanes = self
            .fresh(if input.dtype.is_float() { DType::F32 } else { DType::I32 }, &weights.shape);
        let mut program = self.centred(&weights, zero_points[1]);
        if !input.dtype.is_float() {
            program.with_constant(Operation::And, program.instructions.len() - 1, 0xffff);
        }
        self.map(program, &lanes);
        let window = sweeps(op, &weights.shape[..2], result);
        self.window(&input, window, zero_points[0], Combine::Weighted(lanes))
    }

    fn window(
        &mut self,
        input: &Layout,
        window: [Sweep; 2],
        zero_point: i32,
        combine: Combine<Layout>,
    ) -> Head {
        let dtype = match input.dtype {
            DType::I16 => DType::I32,
            dtype if dtype.is_float() => DType::F32,
            dtype => dtype,
        };
        let input = self.stage(input, Staging { dtype, zero_point: 0, pads: vec![] });
        Head::Window { input, window, zero_point, combine }
    }
}
