//! What each operator makes of the integer forms of its operands.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction, Span, inverse};

use super::fixed::{SUM_STEPS, TOTAL_STEPS};
use super::picking::only_picks;
use super::{Curve, Fixed, Form, Forms, Operand, Quantization};
use super::{arithmetic, norms, products, softmax};
use crate::Val;
use crate::formulas::integer::Reader;

/// `None` if the result has to stay in float. It `is_unary` if it is a function of one tensor.
pub fn form_of<'b>(
    forms: &Forms<'b>,
    op: &Nn,
    operands: &[Operand<'b>],
    result: Val<'b>,
    is_unary: bool,
) -> Option<Form<'b>> {
    // The rows of a table of floats are as good as quantized ones.
    let is_source = *op == Nn::Map(Func::Dequantize)
        || forms.means.wants_integers
            && matches!(op, Nn::Gather { .. })
            && operands[0].value.is_constant();
    let looks_back = matches!(op, Nn::Softmax { .. } | Nn::Map(_));
    if !is_source && !looks_back && operands.iter().all(|operand| operand.form.is_none()) {
        return None;
    }
    let has_form = is_source || operands.iter().any(|operand| operand.form.is_some());
    let curve = has_form.then(|| curve_of(op, operands)).flatten();
    match (op, curve.filter(|curve| curve.argument.shape() == result.shape())) {
        (_, Some(curve)) => Some(Form::Curve(curve)),
        _ if !result.dtype().is_float() => None,
        (&Nn::Concat { axis }, _) => {
            // Parts of parts would be visited once for each path to them.
            Some(Form::Parts(operands.iter().map(Operand::joined).collect(), axis))
        }
        _ => {
            let fixed = match op {
                &Nn::Softmax { axis } => softmax::shares(forms, operands[0].value, axis),
                Nn::Map(Func::Log) => softmax::logarithm_of_sum(forms, operands[0].value),
                &Nn::Map(func) => norms::form_of(forms, func, operands).or_else(|| {
                    // A function that only a table computes has no form until something reads it.
                    let has_table = |x: &Operand<'b>| !is_unary && forms.has_form(x.argument.0);
                    (has_form || operands.iter().any(has_table))
                        .then(|| arithmetic::elementwise(forms, func, operands, is_unary))?
                }),
                _ => fixed_of(forms, op, operands),
            }?;
            let is_stretched = fixed.q.shape() != result.shape();
            let fixed = if is_stretched { fixed.in_32_bits() } else { fixed };
            Some(Form::Fixed(fixed.with(fixed.q.broadcast_to(&result.shape()))))
        }
    }
}

fn on_first<'b>(op: &Nn, first: Val<'b>, operands: &[Operand<'b>]) -> Val<'b> {
    first.builder.apply(
        op.without_blending(),
        &[first]
            .into_iter()
            .chain(operands[1..].iter().map(|operand| operand.value))
            .collect::<Vec<_>>(),
    )
}

fn curve_of<'b>(op: &Nn, operands: &[Operand<'b>]) -> Option<Curve<'b>> {
    if let (Nn::Map(Func::Select | Func::Max | Func::Min), [.., a, b]) = (op, operands)
        && let Some((a, b)) = a.curve().zip(b.curve())
        && !a.argument.is_same(b.argument)
        && a.numbers() == b.numbers()
        && (operands.len() == 3 || a.numbers().is_sorted())
    {
        let condition = operands[..operands.len() - 2].iter().map(|condition| condition.value);
        let operands: Vec<_> = condition.chain([a.argument, b.argument]).collect();
        return Some(Curve { argument: a.argument.builder.apply(op.clone(), &operands), ..a });
    }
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
        _ if only_picks(op, curve.argument)
            || op.picks_by_order() && curve.numbers().is_sorted() =>
        {
            on_first(op, curve.argument, operands)
        }
        // The function falls, as the one does by which the least elements are found.
        Nn::Reduce { kind: kind @ (Reduction::Max | Reduction::Min), axes }
            if curve.numbers().is_sorted_by(|a, b| a >= b) =>
        {
            let opposite = if *kind == Reduction::Max { Reduction::Min } else { Reduction::Max };
            curve.argument.reduce(opposite, axes.iter().copied())
        }
        Nn::Pad { pads, value } => curve.argument.pad(pads, curve.argument_of(*value)?),
        &Nn::Concat { axis } => {
            let part = |part: &Operand<'b>| {
                part.curve()
                    .filter(|other| other.numbers() == curve.numbers())
                    .map(|other| other.argument)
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
fn of_argument(operands: &[Operand]) -> Option<Quantization> {
    let (integers, quantization) =
        (operands[0].curve()?.numbers(), Quantization::of(operands[1].value, operands[2].value)?);
    let zero_point = quantization.zero_point - (integers[0] as i32 + 128);
    (integers.windows(2).all(|pair| pair[1] == pair[0] + 1.0) && DType::I8.holds(zero_point.into()))
        .then_some(Quantization { zero_point, ..quantization })
}

fn fixed_of<'b>(forms: &Forms<'b>, op: &Nn, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let x = || operands[0].fixed();
    match op {
        Nn::Conv { .. } | Nn::ConvTranspose { .. } | Nn::MatMul { .. } => {
            products::product(forms, op, operands)
        }
        Nn::Pool { kind: Pooling::Average, window, .. } => {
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
        _ if only_picks(op, operands[0].value) || op.picks_by_order() => moved(op, x()?, operands),
        &Nn::Resize { axes, .. } => products::interpolation(&x()?, axes),
        Nn::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), axes } => {
            total(&x()?, axes, *kind == Reduction::Mean)
        }
        Nn::Scatter => Fixed::one_of(&[x()?, operands[2].fixed()?], |parts| {
            parts[0].builder.apply(Nn::Scatter, &[parts[0], operands[1].value, parts[1]])
        }),
        Nn::Pad { pads, value } => {
            let x = x()?;
            if let Some(channel) = x.plain().filter(|_| value.float() == 0.0) {
                return Some(x.with(x.q.pad(pads, channel.zero)));
            }
            let fill = Fixed::of_constant(operands[0].value.like(*value))?;
            Fixed::one_of(&[x, fill], |parts| parts[0].pad_with(pads, parts[1]))
        }
        _ => None,
    }
}

/// Scales by channel survive only where the channels do.
fn moved<'b>(op: &Nn, x: Fixed<'b>, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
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
    let x = match op {
        _ if axis.is_none() => x.within(SUM_STEPS, Reader::FirstOperand)?,
        // The builder puts the RESCALE of an i48 sum in front of these.
        Nn::Reshape { .. } => x,
        Nn::Transpose { perm } if perm[last] == last => x,
        _ => x.in_32_bits(),
    };
    // TOSA resizes nothing wider.
    let has_type = x.is_narrow() || !matches!(op, Nn::Resize { .. });
    has_type.then(|| Fixed { q: on_first(op, x.q, operands), axis: axis.unwrap_or(0), ..x })
}

fn total<'b>(x: &Fixed<'b>, axes: &[usize], is_mean: bool) -> Option<Fixed<'b>> {
    let count = x.q.count(axes.iter().copied()).int()? as f64;
    let terms = x.within(TOTAL_STEPS / count, Reader::Reduction).filter(|_| count < SUM_STEPS)?;
    let (q, scale) = (terms.q.sum(axes.iter().copied()), terms.channels[0].scale);
    let sum = Fixed::wide(q, scale, terms.most() * count, terms.whole_error() * count);
    Some(if is_mean { sum.scaled(1.0 / count) } else { sum })
}
