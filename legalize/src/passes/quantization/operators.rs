//! What each operator makes of the integer forms of its operands.

use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction, Span, inverse};
use tosalize_dialects::{DType, Scalar};

use super::fixed::{Channel, SUM_STEPS, reals};
use super::{Curve, Fixed, Followed, Form, Quantization, products};
use crate::Val;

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
        &Nn::Concat { axis } => Some(Form::Parts(operands.to_vec(), axis)),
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
        let first = operands[0].curve();
        let curve = Curve::mapped(
            func,
            &operands.iter().map(|operand| (operand.curve(), operand.value)).collect::<Vec<_>>(),
        )?;
        let is_plain = |first: &Curve| {
            func == Func::Dequantize
                && first.numbers().windows(2).all(|pair| pair[1] == pair[0] + 1.0)
        };
        let linear = first.filter(is_plain).and_then(|first| {
            let own = Quantization::of(operands[1].value, operands[2].value)?;
            Some(Quantization { zero_point: own.zero_point - first.numbers()[128] as i32, ..own })
        });
        return Some(Curve {
            linear: linear.filter(|own| DType::I8.holds(own.zero_point.into())),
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

fn fixed_of<'b>(op: &Nn, operands: &[Followed<'b>]) -> Option<Fixed<'b>> {
    let x = || operands[0].fixed();
    match op {
        &Nn::Map(func) => elementwise(func, operands),
        Nn::Conv { .. } | Nn::ConvTranspose { .. } | Nn::MatMul { .. } => {
            products::product(op, operands)
        }
        Nn::Pool { kind: Pooling::Average, window, .. } => products::average(&x()?, window),
        Nn::Resize { bilinear: true, .. } => products::interpolation(&x()?, op),
        Nn::Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), axes } => {
            total(&x()?, axes, *kind == Reduction::Mean)
        }
        &Nn::Softmax { axis } => softmax(operands[0].curve()?, axis),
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

fn elementwise<'b>(func: Func, operands: &[Followed<'b>]) -> Option<Fixed<'b>> {
    let fixed = |index: usize| operands[index].fixed();
    let known = |index: usize| operands[index].value.uniform().map(Scalar::float);
    let both = |bound: fn(f64, f64) -> f64| {
        Fixed::joined(&[fixed(0)?, fixed(1)?], bound, |parts| parts[0].zip(func, parts[1]))
    };
    // The operand that is not the constant, for the functions that commute.
    let side = usize::from(operands[0].value.is_weight());
    match func {
        Func::Dequantize => {
            Fixed::dequantized(operands[0].value, operands[1].value, operands[2].value)
        }
        Func::Cast { to } if to.bits() >= operands[0].value.dtype().bits() => fixed(0),
        Func::Clamp { min, max } => fixed(0)?.clamped(min.float(), max.float()),
        Func::Neg | Func::Abs => fixed(0)?.within(SUM_STEPS).map(|x| x.with(x.q.map(func))),
        Func::Max => known(1 - side)
            .map_or_else(|| both(f64::max), |low| fixed(side)?.clamped(low, f64::INFINITY)),
        Func::Min => known(1 - side)
            .map_or_else(|| both(f64::max), |high| fixed(side)?.clamped(f64::NEG_INFINITY, high)),
        Func::Add => reals(operands[1 - side].value)
            .and_then(|bias| products::with_bias(fixed(side)?, &bias))
            .or_else(|| both(|a, b| a + b)),
        Func::Sub => both(|a, b| a + b),
        Func::Mul => match known(1 - side).filter(|factor| *factor > 0.0 && factor.is_finite()) {
            Some(factor) => Some(fixed(side)?.scaled(factor)),
            None => fixed(0)?.times(&fixed(1)?),
        },
        Func::Div => {
            let divisor = operands[1]
                .value
                .builder
                .constant(reals(operands[1].value)?)
                .broadcast_to(&operands[1].value.shape());
            elementwise(
                Func::Mul,
                &[operands[0].clone(), divisor.cast(DType::F64).reciprocal().into()],
            )
        }
        Func::Select => {
            let condition =
                operands[0].curve().map_or(Some(operands[0].value), Curve::condition)?;
            Fixed::joined(&[fixed(1)?, fixed(2)?], f64::max, |parts| {
                condition.select(parts[0], parts[1])
            })
        }
        _ => None,
    }
}

fn total<'b>(x: &Fixed<'b>, axes: &[usize], is_mean: bool) -> Option<Fixed<'b>> {
    let count = x.q.count(axes.iter().copied()).int()? as f64;
    // An NPU sums a small image in place, but widens and transposes it for a reduction.
    let span = |axis: usize| {
        Some(Span { size: x.q.dim(axis).size().filter(|&size| size <= 16)?, ..Span::default() })
    };
    let window = (axes == [1, 2] && x.q.rank() == 4).then(|| Some([span(1)?, span(2)?])).flatten();
    if let Some(mean) = window.and_then(|window| products::average(x, &window)) {
        return Some(if is_mean { mean } else { mean.scaled(count) });
    }
    let terms = x.within(4.0 * SUM_STEPS / count).filter(|_| count < SUM_STEPS)?;
    let sum = Fixed::wide(
        terms.q.sum(axes.iter().copied()),
        terms.channels[0].scale,
        terms.most() * count,
        terms.error * count,
    );
    Some(if is_mean { sum.scaled(1.0 / count) } else { sum })
}

/// The powers come from tables, by each element's distance from the greatest. The sum is shifted
/// up to the top bit, so that the division has 15 bits whatever its size.
fn softmax(x: Curve, axis: usize) -> Option<Fixed> {
    const ONE: i32 = 1 << 15;
    let (step, count) = (
        x.linear.map(|own| own.scale).or_else(|| slope(&x.numbers()))?,
        x.argument.dim(axis).int()? as f64,
    );
    let unit = (4.0 * SUM_STEPS / count).min(8e6).floor();
    let wide = x.argument.cast(DType::I32);
    let distance =
        (wide - x.argument.reduce(Reduction::Max, [axis]).cast(DType::I32) + 127).cast(DType::I8);
    let table =
        (0..256).map(|index| (libm::exp(f64::from(index - 255) * step) * unit).round() as i32);
    let powers = Curve { argument: distance, ..x }.look_up_wide(table, 3);
    let sum = powers.sum([axis]);
    let spare = sum.map(Func::Clz) - 1;
    let shares = (powers << spare) / ((sum << spare) >> 15);
    let channel = Channel { scale: 1.0 / f64::from(ONE), zero: 0, most: 1.001 };
    (unit >= 1.0).then(|| {
        Fixed::new(shares, vec![channel], 0, (count + 1.0) / 2.0 / unit + 2.0 * channel.scale)
    })
}

/// The step of values that rise evenly, as after a scaling.
fn slope(values: &[f64]) -> Option<f64> {
    let step = (values[255] - values[0]) / 255.0;
    let is_even = values
        .iter()
        .zip(0..)
        .all(|(value, index)| (value - values[0] - step * f64::from(index)).abs() <= 1e-5);
    (step > 0.0 && is_even).then_some(step)
}
