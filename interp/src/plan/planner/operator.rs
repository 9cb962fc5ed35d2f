//! What the planner reads from an operator's attributes and constant operands.

use tosalize_dialects::tosa::{Opcode, Role, TosaOp};
use tosalize_dialects::{DType, Dim, Graph, Node, Op, Scalar};

use crate::kernels::fused::Reducer;
use crate::plan::schedule::SymbolicSlide;
use crate::plan::symbolic_place::SymbolicPlace;

/// Whether loops can compute on the type.
pub fn is_lane(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, Bool | I8 | I16 | I32 | F16 | BF16 | F32)
}

/// The first element of an operand that is a constant.
pub fn setting(graph: &Graph, node: &Node, position: usize) -> Option<Scalar> {
    graph.constant(node.operands[position])?.first()
}

/// An operator's two zero points, if it has them and they are constants.
pub fn zero_points(graph: &Graph, node: &Node) -> Option<[i32; 2]> {
    let Op::Tosa(op) = &node.op else { return None };
    let mut roles = op.code.spec().operands.iter().map(|operand| operand.role);
    let first = roles.position(|role| matches!(role, Role::ZeroPoint { .. }))?;
    let zero_point = |position| setting(graph, node, position).map(|value| value.float() as i32);
    Some([zero_point(first)?, zero_point(first + 1)?])
}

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
pub fn slides<const N: usize>(op: &TosaOp, taps: &[Dim], result: &[Dim]) -> [SymbolicSlide; N] {
    let mut window = [SymbolicSlide::pointwise(Dim::ONE); N];
    for (axis, slide) in window[N - taps.len()..].iter_mut().enumerate() {
        *slide = SymbolicSlide {
            taps: taps[axis],
            stride: op.sizes("stride")[axis],
            dilation: op.attr("dilation").map_or(1, |_| op.sizes("dilation")[axis]),
            before: op.ints("pad")[2 * axis].into(),
            outputs: result[axis + 1],
        };
    }
    window
}

/// Drops the outer taps that meet only padding, as most of a wide dilation's do on a small image.
/// `image` has the input's size for each of the last slides, and `weights` their taps from `axis` on.
pub fn drop_idle_taps(
    window: &mut [SymbolicSlide],
    image: &[Dim],
    mut weights: SymbolicPlace,
    axis: usize,
) -> SymbolicPlace {
    let unused = window.len() - image.len();
    for (axis, (slide, inputs)) in (axis..).zip(window[unused..].iter_mut().zip(image)) {
        let sizes = [slide.taps, slide.before, slide.outputs, *inputs].map(|size| size.int());
        let [Some(taps), Some(before), Some(outputs), Some(inputs)] = sizes else { continue };
        let dilation = slide.dilation as i64;
        let reaching = |distance: i64| (distance.max(0) as u64).div_ceil(dilation as u64) as i64;
        let first =
            reaching(before.saturating_sub((outputs - 1).saturating_mul(slide.stride as i64)));
        let end = reaching(before.saturating_add(inputs)).min(taps);
        if (1..taps).contains(&(end - first)) {
            (slide.taps, slide.before) = ((end - first).into(), (before - first * dilation).into());
            weights = weights.sliced(axis, first.into(), slide.taps, 1);
        }
    }
    weights
}
