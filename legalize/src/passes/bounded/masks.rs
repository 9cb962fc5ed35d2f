//! Each operator on padded tensors. One that would read the padding finds there what changes nothing.

use tosalize_dialects::nn::{Func, Layout, Nn, Pooling, Reduction, Span};
use tosalize_dialects::{DType, Dim, Few, Node, Op, Remedy, Scalar, problem};

use super::Padded;
use super::sizes::Sizes;
use crate::{Builder, Val};

/// The result of a node without regions.
pub fn padded<'b>(sizes: &Sizes<'_, 'b>, node: &Node, operands: &[Padded<'b>]) -> Val<'b> {
    let (b, ty) = (sizes.builder(), &node.results[0]);
    let op = match &node.op {
        Op::Dims(dims) => return values_of(sizes, dims).cast(ty.dtype).reshape(&ty.shape),
        &Op::Nn(Nn::Iota { length }) => return b.iota(sizes.bound(length)),
        Op::Nn(op) => op,
        _ => return unsupported(b),
    };
    let (x, shape) = (&operands[0], &ty.shape);
    match op {
        Nn::Reshape { .. } => sizes.reshape(x, shape),
        Nn::Slice { start, step, .. } => sizes.slice(x, start, shape, step),
        &Nn::Pad { ref pads, value } => sizes.pad(x, pads, value),
        Nn::Tile { multiples } => sizes.tile(x, multiples),
        &Nn::Concat { axis } => sizes.concat(operands, axis, shape[axis]),
        &Nn::Reverse { axis } => sizes.reverse(x, axis),
        &Nn::Gather { axis, batch } => sizes.gather(x, axis, batch, &operands[1]),
        Nn::Scatter => sizes.scatter(x, &operands[1], operands[2].value),
        Nn::Reduce { kind: Reduction::Mean, axes } => {
            let count = sizes.value(axes.iter().map(|&axis| x.shape[axis]).product());
            let terms = sizes.filled(x, axes.iter().copied(), Scalar::Int(0));
            let count = if ty.dtype.is_float() { count } else { count.max(1) };
            terms.in_f32(|terms| terms.sum(axes.iter().copied()) / count.cast(terms.dtype()))
        }
        Nn::Reduce { kind: kind @ (Reduction::Max | Reduction::Min), axes }
            if ty.dtype.is_float() =>
        {
            let extreme = sizes.repeating_first(x, axes).then(op.clone());
            let count = sizes.value(axes.iter().map(|&axis| x.shape[axis]).product());
            match sizes.is_for_integers {
                true => extreme,
                false => count.greater(0).select(extreme, kind.identity(ty.dtype)),
            }
        }
        &Nn::ArgMax { axis } => sizes.repeating_first(x, &[axis]).then(op.clone()),
        _ => match (op, masked(sizes, op, operands).as_deref()) {
            (Nn::MatMul { .. }, Some(&[left, right])) if ty.dtype.is_float() => {
                left.matmul_in_place(right)
            }
            (_, Some(values)) => b.apply(op.clone(), values),
            (_, None) => unsupported(b),
        },
    }
}

/// The positions of a step's tokens are many, and are one size plus constants.
fn values_of<'b>(sizes: &Sizes<'_, 'b>, dims: &[Dim]) -> Val<'b> {
    let offset = |&dim: &Dim| i32::try_from((dim - dims[0]).int()?).ok();
    match dims.iter().map(offset).collect::<Option<Vec<_>>>() {
        Some(offsets) => sizes.builder().vector(DType::I32, offsets) + sizes.value(dims[0]),
        None => {
            sizes.builder().stack(&dims.iter().map(|&dim| sizes.value(dim)).collect::<Vec<_>>(), 0)
        }
    }
}

/// The operands with which the same operator gives the padded result, if there are any.
fn masked<'b>(sizes: &Sizes<'_, 'b>, op: &Nn, operands: &[Padded<'b>]) -> Option<Few<Val<'b>>> {
    let (x, dtype) = (&operands[0], operands[0].value.dtype());
    let mut values: Few<_> = operands.iter().map(|operand| operand.value).collect();
    let everywhere = |x: &Padded<'b>, value| sizes.filled(x, 0..x.shape.len(), Scalar::Int(value));
    let identity = |kind: Reduction| kind.identity(sizes.builder().target().held_in(dtype));
    let spatial = |layout: Layout| layout.spatial_axes(x.shape.len());
    let has_fixed_image = x.shape.iter().skip(1).all(|size| size.int().is_some());
    let has_fixed_pads = |window: &[Span]| {
        window.iter().all(|span| span.before.int().and(span.after.int()).is_some())
    };
    match op {
        Nn::MatMul { accumulation } => {
            let (right, last) = (&operands[1], x.shape.len() - 1);
            // A batch of a bounded size may turn out to be one that is stretched.
            let is_uneven = |(&a, &b)| {
                a != b && a != 1 && b != 1 && [a, b].iter().any(|size: &Dim| size.is_bounded())
            };
            if x.shape[..last - 1].iter().zip(&right.shape).any(is_uneven) {
                return None;
            }
            let [left_zero, right_zero] = accumulation.zero_points.map(Scalar::from);
            values[0] = sizes.filled(x, [last], left_zero);
            // Zero times a finite number is zero, so a cache is read as it is.
            if !right.has_finite_padding {
                values[1] = sizes.filled(right, [last - 1], right_zero);
            }
        }
        // The sums of the padding must not overflow either.
        Nn::Reduce { kind: Reduction::Sum, .. } if dtype.is_integer() => {
            values[0] = everywhere(x, 0)
        }
        Nn::Reduce { kind, axes } => {
            values[0] = sizes.filled(x, axes.iter().copied(), identity(*kind))
        }
        &Nn::Softmax { axis } => {
            values[0] = sizes.filled(x, [axis], identity(Reduction::Max));
        }
        Nn::Conv { layout, window, accumulation, .. }
        | Nn::ConvTranspose { layout, window, accumulation, .. }
            if has_fixed_pads(window) && !operands[1..].iter().any(Padded::is_padded) =>
        {
            values[0] = sizes.filled(x, spatial(*layout), accumulation.zero_points[0].into());
        }
        Nn::Pool { kind: Pooling::Max, layout, window, .. } if has_fixed_pads(window) => {
            values[0] = sizes.filled(x, spatial(*layout), identity(Reduction::Max));
        }
        Nn::Pool { .. } | Nn::Resize { .. } if has_fixed_image && x.is_padded() => {}
        // What the padding holds must not stop a run, nor leave its result open in TOSA.
        Nn::Map(Func::Div | Func::Rem) if dtype.is_integer() => {
            values = [everywhere(x, 0), everywhere(&operands[1], 1)].into_iter().collect();
        }
        Nn::Map(func) if is_partial(*func, dtype) => {
            values = operands.iter().map(|x| everywhere(x, 1)).collect()
        }
        Nn::Rescale { zero_points, .. } => values[0] = everywhere(x, zero_points[0].into()),
        Nn::Map(_)
        | Nn::Transpose { .. }
        | Nn::BatchNorm { .. }
        | Nn::Table
        | Nn::Unpack { .. } => {}
        _ => return None,
    }
    Some(values)
}

/// Whether TOSA leaves the function undefined for some operands.
fn is_partial(func: Func, dtype: DType) -> bool {
    match func {
        Func::Cast { to } | Func::Saturate { to } | Func::Quantize { to, .. } => {
            dtype.is_float() && to.is_integer()
        }
        Func::Add | Func::Sub | Func::Mul | Func::Neg | Func::Abs | Func::MulShift { .. } => {
            dtype.is_integer()
        }
        Func::Pow | Func::ShiftRightRounded => true,
        _ => false,
    }
}

fn unsupported(b: &Builder) -> Val<'_> {
    let problem =
        problem!(Unsupported, "it cannot work on a tensor whose length is known only at run time");
    b.fail(problem.remedy(Remedy::cut_graph()))
}
