//! Rewrites that never change a result. Each removes an operator or makes an operand smaller.
//!
//! This is also where empty tensors and broadcasting are dealt with: no operator is left with an
//! empty operand, and an elementwise one has operands of equal rank.

use tosalize_dialects::nn::{Func, Nn, permuted};
use tosalize_dialects::{DType, Dim, Few, Scalar, Type, problem};

use super::{Builder, Val};

pub fn simplify<'b>(b: &'b Builder, op: &Nn, operands: &[Val<'b>], ty: &Type) -> Option<Val<'b>> {
    if ty.is_empty() {
        let is_placeholder = matches!(op, Nn::Tile { .. }) && operands[0].is_constant();
        return (!is_placeholder).then(|| b.full(ty.dtype, &ty.shape, 0));
    }
    if operands.iter().any(|operand| operand.is_empty()) {
        return Some(without_empty_operands(b, op, operands, ty));
    }
    let &x = operands.first()?;
    let is_view = matches!(
        op,
        Nn::Reshape { .. } | Nn::Transpose { .. } | Nn::Slice { .. } | Nn::Reverse { .. }
    );
    if let Some(parts) = is_view.then(|| x.dequantized_constant()).flatten() {
        let [q, scale, zero_point] =
            parts.map(|part| part.broadcast_to(&x.shape()).then(op.clone()));
        return Some(q.dequantize(scale, zero_point));
    }
    match op {
        &Nn::Map(func) => elementwise(b, func, operands, ty),
        Nn::Reshape { .. }
        | Nn::Slice { .. }
        | Nn::Pad { .. }
        | Nn::Tile { .. }
        | Nn::Concat { .. }
            if x.has_shape(&ty.shape) =>
        {
            Some(x)
        }
        Nn::Reshape { shape } => {
            let (_, inner) = x.produced_by(|op| matches!(op, Nn::Reshape { .. }))?;
            Some(inner[0].reshape(shape))
        }
        Nn::Transpose { perm } if perm.is_sorted() => Some(x),
        Nn::Transpose { perm } if b.optimizes() => {
            if perm.iter().filter(|&&axis| x.dim(axis) != 1).is_sorted() {
                return Some(x.reshape(&ty.shape));
            }
            let (Nn::Transpose { perm: first }, inner) =
                x.produced_by(|op| matches!(op, Nn::Transpose { .. }))?
            else {
                return None;
            };
            Some(inner[0].transpose(&permuted(&first, perm)))
        }
        Nn::Slice { start, size, step } => {
            slice_of_slice(x, start, size, step).or_else(|| slice_of_part(x, start, size, step))
        }
        Nn::Rescale { .. } if x.dtype() == DType::I48 => rescale_before_moving(op, operands),
        &Nn::Reverse { axis } if x.dim(axis) == 1 => Some(x),
        Nn::Reduce { axes, .. } if axes.is_empty() => Some(x),
        Nn::Reduce { kind, axes } if axes.iter().any(|&axis| x.dim(axis) == 1) => {
            Some(x.reduce(*kind, axes.iter().copied().filter(|&axis| x.dim(axis) != 1)))
        }
        _ => None,
    }
}

/// TOSA cannot even move an i48 tensor, so it is rescaled where it is made, and the result is moved.
fn rescale_before_moving<'b>(rescale: &Nn, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let &[x, multipliers, shifts] = operands else { return None };
    let (movement, parts) = x.produced_by(|op| {
        matches!(
            op,
            Nn::Reshape { .. } | Nn::Transpose { .. } | Nn::Slice { .. } | Nn::Concat { .. }
        )
    })?;
    let last = x.rank().saturating_sub(1);
    let keeps_channels = match &movement {
        Nn::Transpose { perm } => perm[last] == last,
        Nn::Concat { .. } => true,
        _ => parts[0].shape().last() == x.shape().last(),
    };
    // The last axis may have held several pixels.
    let pixels = parts[0].dim(parts[0].rank().saturating_sub(1)) / multipliers.len();
    if matches!(movement, Nn::Reshape { .. })
        && multipliers.len() != 1
        && Dim::ONE.below(pixels)
        && parts[0].shape().last() == Some(&(pixels * multipliers.len()))
    {
        let [multipliers, shifts] = [multipliers, shifts].map(|all| all.tile(&[pixels]));
        return Some(
            x.builder.apply(rescale.clone(), &[parts[0], multipliers, shifts]).then(movement),
        );
    }
    let is_per_channel = multipliers.len() != 1;
    if is_per_channel && !keeps_channels {
        return None;
    }
    let divides_channels = is_per_channel && movement == Nn::Concat { axis: last };
    let mut start = Dim::ZERO;
    let rescaled = |part: Val<'b>| {
        let mut factors = [multipliers, shifts];
        if divides_channels {
            factors = factors.map(|all| all.section(0, start, part.dim(last)));
            start = start + part.dim(last);
        }
        x.builder.apply(rescale.clone(), &[part, factors[0], factors[1]])
    };
    let parts: Vec<_> = parts.into_iter().map(rescaled).collect();
    Some(x.builder.apply(movement, &parts))
}

fn slice_of_slice<'b>(x: Val<'b>, start: &[Dim], size: &[Dim], step: &[usize]) -> Option<Val<'b>> {
    let (Nn::Slice { start: from, step: by, .. }, inner) =
        x.produced_by(|op| matches!(op, Nn::Slice { .. }))?
    else {
        return None;
    };
    let start = (0..by.len()).map(|axis| from[axis] + start[axis] * by[axis]).collect();
    let step =
        (0..by.len()).map(|axis| if size[axis] == 1 { 1 } else { by[axis] * step[axis] }).collect();
    Some(inner[0].then(Nn::Slice { start, size: size.to_vec(), step }))
}

/// A slice that lies within one part of a short concatenation. It is how a known index comes out
/// of a list that has unknown ones too.
fn slice_of_part<'b>(x: Val<'b>, start: &[Dim], size: &[Dim], step: &[usize]) -> Option<Val<'b>> {
    const MOST_LENGTH: usize = 64;
    let is_concat = |op: &Nn| matches!(op, Nn::Concat { .. });
    let (Nn::Concat { axis }, parts) =
        x.len().at_most(MOST_LENGTH).then(|| x.produced_by(is_concat))??
    else {
        return None;
    };
    let mut start = start.to_vec();
    for part in parts {
        if Dim::ZERO.at_most(start[axis])
            && (start[axis] + (size[axis] - 1) * step[axis]).below(part.dim(axis))
        {
            return Some(part.then(Nn::Slice { start, size: size.to_vec(), step: step.to_vec() }));
        }
        start[axis] = start[axis] - part.dim(axis);
    }
    None
}

fn without_empty_operands<'b>(b: &'b Builder, op: &Nn, operands: &[Val<'b>], ty: &Type) -> Val<'b> {
    let full = |value: Scalar| b.full(ty.dtype, &ty.shape, value);
    match op {
        &Nn::Concat { axis } => b.concat(
            &operands.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>(),
            axis,
        ),
        Nn::Reduce { kind, .. } => full(kind.identity(ty.dtype)),
        Nn::Pad { value, .. } => full(*value),
        Nn::Scatter => operands[0],
        Nn::MatMul { .. } => full(Scalar::Int(0)),
        Nn::Conv { layout, .. } | Nn::ConvTranspose { layout, .. } => match operands.get(2) {
            Some(bias) => {
                bias.placed(layout.channel_axis(ty.rank()), ty.rank()).broadcast_to(&ty.shape)
            }
            None => full(Scalar::Int(0)),
        },
        _ => b.fail(problem!(Invalid, "it has no result on an empty tensor")),
    }
}

fn elementwise<'b>(b: &'b Builder, func: Func, operands: &[Val<'b>], ty: &Type) -> Option<Val<'b>> {
    let compact: Few<_> = operands.iter().map(|x| unbroadcast(*x).with_rank(ty.rank())).collect();
    let result = match compact.iter().zip(operands).all(|(new, old)| new.is_same(*old)) {
        true => identity(func, operands)?,
        false => b.apply(Nn::Map(func), &compact),
    };
    Some(result.broadcast_to(&ty.shape))
}

fn unbroadcast(x: Val) -> Val {
    if x.len() == 1 {
        return x;
    }
    if let Some(constant) = x.constant() {
        let compact = constant.unbroadcast();
        return if compact.len() < constant.len() { x.builder.constant(compact) } else { x };
    }
    match x.produced_by(|op| matches!(op, Nn::Tile { .. })) {
        Some((_, inner))
            if (0..x.rank()).all(|a| [Dim::ONE, x.dim(a)].contains(&inner[0].dim(a))) =>
        {
            inner[0]
        }
        _ => x,
    }
}

/// The operand that the result equals, or a simpler way to the same result.
fn identity<'b>(func: Func, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let (x, last) = (operands[0], operands[operands.len() - 1]);
    let dtype = x.dtype();
    let is = |operand: Val, value: Scalar| {
        operand.len() == 1 && operand.uniform().is_some_and(|element| element == value.cast(dtype))
    };
    let unless =
        |neutral: Scalar| is(last, neutral).then_some(x).or_else(|| is(x, neutral).then_some(last));
    let absorbing = |value: Scalar| operands.iter().copied().find(|&operand| is(operand, value));
    match func {
        // Only −0 leaves both zeros as they are.
        Func::Add => unless(Scalar::Float(-0.0)),
        Func::Mul => unless(Scalar::Int(1)),
        Func::Sub | Func::ShiftLeft | Func::ShiftRight | Func::ShiftRightRounded => {
            is(last, Scalar::Int(0)).then_some(x)
        }
        Func::Div | Func::Pow => is(last, Scalar::Int(1)).then_some(x),
        Func::And => unless(Scalar::Int(-1)).or_else(|| absorbing(Scalar::Int(0))),
        Func::Or => unless(Scalar::Int(0)).or_else(|| absorbing(Scalar::Int(-1))),
        Func::Xor => unless(Scalar::Int(0)),
        Func::Max if dtype == DType::Bool => Some(x | last),
        Func::Min if dtype == DType::Bool => Some(x & last),
        Func::Max => unless(Scalar::lowest(dtype)),
        Func::Min => unless(Scalar::highest(dtype)),
        Func::Clamp { min, max }
            if (min, max) == (Scalar::lowest(dtype), Scalar::highest(dtype)) =>
        {
            Some(x)
        }
        Func::Clamp { min, max }
            if min.float() > max.float() || min.float().is_nan() || max.float().is_nan() =>
        {
            Some(x.max(min).min(max))
        }
        Func::Not => x.produced_by(|op| *op == Nn::Map(Func::Not)).map(|(_, inner)| inner[0]),
        Func::Select => {
            x.uniform().map(|condition| operands[if condition.int() != 0 { 1 } else { 2 }])
        }
        Func::Cast { to } if to == dtype => Some(x),
        Func::Cast { to } => {
            let (_, inner) = x.produced_by(|op| matches!(op, Nn::Map(Func::Cast { .. })))?;
            cast_of_cast(inner[0], dtype, to)
        }
        _ => None,
    }
}

fn cast_of_cast(x: Val, through: DType, to: DType) -> Option<Val> {
    if through == DType::I64 && x.dtype().is_float() && to.is_float() {
        // This idiom truncates, also beyond the 32 bits that i64 becomes. An integer has no −0.
        return Some((x.widened().truncate() + 0.0).cast(to));
    }
    is_lossless(x.dtype(), through).then(|| x.cast(to))
}

fn is_lossless(from: DType, to: DType) -> bool {
    match (from.is_float(), to.is_float()) {
        (false, false) => to.holds(from.range().0) && to.holds(from.range().1),
        (true, true) => to.bits() > from.bits(),
        (false, true) => from == DType::Bool || to == DType::F64 && from.bits() <= 32,
        (true, false) => false,
    }
}
