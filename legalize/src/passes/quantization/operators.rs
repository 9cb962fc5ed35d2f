//! What each operator makes of the integer forms of its operands.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction, Span, inverse};

use super::fixed::{SUM_STEPS, TOTAL_STEPS};
use super::{Curve, Fixed, Followed, Form, Quantization, arithmetic, products};
use crate::Val;
use crate::formulas::integer::{self, Shares};

/// `None` if the result has to stay in float.
pub fn form_of<'b>(op: &Nn, operands: &[Followed<'b>], result: Val<'b>) -> Option<Form<'b>> {
    let is_source = *op == Nn::Map(Func::Dequantize);
    if !is_source && operands.iter().all(|operand| operand.form.is_none()) {
        return None;
    }
    let curve = curve_of(op, operands).filter(|curve| curve.argument.shape() == result.shape());
    match op {
        _ if curve.is_some() => curve.map(Form::Curve),
        _ if !result.dtype().is_float() => None,
        &Nn::Concat { axis } => {
            // Parts of parts would be visited once for each path to them.
            let flat = |part: &Followed<'b>| match part.form {
                Some(Form::Parts(..)) => {
                    Followed { value: part.value, form: part.fixed().map(Form::Fixed) }
                }
                _ => part.clone(),
            };
            Some(Form::Parts(operands.iter().map(flat).collect(), axis))
        }
        _ => fixed_of(op, operands)
            .map(|fixed| Form::Fixed(fixed.with(fixed.q.broadcast_to(&result.shape())))),
    }
}

/// Whether the result's elements are some of those of the first operand.
fn only_picks(op: &Nn) -> bool {
    matches!(
        op,
        Nn::Reshape { .. }
            | Nn::Transpose { .. }
            | Nn::Slice { .. }
            | Nn::Reverse { .. }
            | Nn::Tile { .. }
    ) || matches!(op, Nn::Gather { .. } | Nn::Resize { bilinear: false, .. })
}

fn picks_by_order(op: &Nn) -> bool {
    matches!(
        op,
        Nn::Pool { kind: Pooling::Max, .. }
            | Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. }
    )
}

fn on_first<'b>(op: &Nn, first: Val<'b>, operands: &[Followed<'b>]) -> Val<'b> {
    first.builder.apply(
        op.clone(),
        &[first]
            .into_iter()
            .chain(operands[1..].iter().map(|operand| operand.value))
            .collect::<Vec<_>>(),
    )
}

fn curve_of<'b>(op: &Nn, operands: &[Followed<'b>]) -> Option<Curve<'b>> {
    if let &Nn::Map(func) = op {
        let curve = Curve::mapped(
            func,
            &operands.iter().map(|operand| (operand.curve(), operand.folded())).collect::<Vec<_>>(),
        )?;
        return Some(Curve {
            linear: (func == Func::Dequantize).then(|| of_argument(operands)).flatten(),
            ..curve
        });
    }
    let curve = operands.first()?.curve()?;
    let argument = match op {
        _ if only_picks(op) || picks_by_order(op) && curve.numbers().is_sorted() => {
            on_first(op, curve.argument, operands)
        }
        Nn::Pad { pads, value } => curve.argument.pad(pads, curve.argument_of(*value)?),
        &Nn::Concat { axis } => {
            let part = |part: &Followed<'b>| {
                part.curve().filter(|own| own.numbers() == curve.numbers()).map(|own| own.argument)
            };
            curve
                .argument
                .builder
                .concat(&operands.iter().map(part).collect::<Option<Vec<_>>>()?, axis)
        }
        _ => return None,
    };
    Some(Curve { argument, ..curve })
}

/// What a Dequantize makes of the i8 argument of its integers, if they are that plus an offset.
fn of_argument(operands: &[Followed]) -> Option<Quantization> {
    let (integers, own) =
        (operands[0].curve()?.numbers(), Quantization::of(operands[1].value, operands[2].value)?);
    let zero_point = own.zero_point - (integers[0] as i32 + 128);
    (integers.windows(2).all(|pair| pair[1] == pair[0] + 1.0) && DType::I8.holds(zero_point.into()))
        .then_some(Quantization { zero_point, ..own })
}

fn fixed_of<'b>(op: &Nn, operands: &[Followed<'b>]) -> Option<Fixed<'b>> {
    let x = || operands[0].fixed();
    match op {
        &Nn::Map(func) => arithmetic::elementwise(func, operands),
        Nn::Conv { .. } | Nn::ConvTranspose { .. } | Nn::MatMul { .. } => {
            products::product(op, operands)
        }
        Nn::Pool { kind: Pooling::Average, window, .. } => {
            // Vela takes minutes over a depthwise kernel as large as an image.
            let x = x()?;
            let is_whole = |(span, axis): (&Span, usize)| {
                x.q.dim(axis) == span.size as i64
                    && *span == Span { size: span.size, stride: span.stride, ..Span::default() }
            };
            match window.iter().zip(1..).all(is_whole) {
                true => total(&x, &(1..=window.len()).collect::<Vec<_>>(), true),
                false => products::average(&x, window),
            }
        }
        Nn::Resize { bilinear: true, .. } => products::interpolation(&x()?, op),
        Nn::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), axes } => {
            total(&x()?, axes, *kind == Reduction::Mean)
        }
        &Nn::Softmax { axis } => softmax(&x()?, axis),
        Nn::Pad { pads, value } => {
            let (x, fill) = (x()?, Fixed::of_constant(operands[0].value.like(*value))?);
            Fixed::joined(&[x, fill], f64::max, |parts| parts[0].pad_with(pads, parts[1]))
        }
        _ if only_picks(op) || picks_by_order(op) => moved(op, x()?, operands),
        _ => None,
    }
}

/// Scales by channel survive only where the channels do.
fn moved<'b>(op: &Nn, x: Fixed<'b>, operands: &[Followed<'b>]) -> Option<Fixed<'b>> {
    let last = x.q.rank().saturating_sub(1);
    let axis = match op {
        _ if x.channels.len() == 1 => Some(0),
        Nn::Transpose { perm } => Some(inverse(perm)[x.axis]),
        Nn::Reshape { shape } if x.axis == last && shape.last() == Some(&x.q.dim(last)) => {
            Some(shape.len() - 1)
        }
        Nn::Pool { .. } | Nn::Resize { .. } if x.axis == last => Some(last),
        _ => None,
    };
    let x = if axis.is_some() { x } else { x.within(SUM_STEPS)? };
    // TOSA resizes nothing wider.
    let has_type = x.q.dtype() == DType::I8 || !matches!(op, Nn::Resize { .. });
    has_type.then(|| Fixed { q: on_first(op, x.q, operands), axis: axis.unwrap_or(0), ..x })
}

fn total<'b>(x: &Fixed<'b>, axes: &[usize], is_mean: bool) -> Option<Fixed<'b>> {
    let count = x.q.count(axes.iter().copied()).int()? as f64;
    let terms = x.within(TOTAL_STEPS / count).filter(|_| count < SUM_STEPS)?;
    let sum = Fixed::wide(
        terms.q.sum(axes.iter().copied()),
        terms.channels[0].scale,
        terms.most() * count,
        terms.error * count,
    );
    Some(if is_mean { sum.scaled(1.0 / count) } else { sum })
}

fn softmax<'b>(x: &Fixed<'b>, axis: usize) -> Option<Fixed<'b>> {
    let Shares { q, scale, error } = integer::softmax(x.q, x.plain()?.scale, axis)?;
    Some(Fixed::wide(q, scale, 1.0 + error, error))
}
