//! Elementwise operators in fixed point.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Tensor};

use super::fixed::{Channel, MOST_STEPS, SUM_STEPS, reals};
use super::forms::operands_of;
use super::{
    Fixed, Form, Forms, Operand, Quantization, Storage, order, products, quotients, tabulate,
};
use crate::Val;
use crate::formulas::integer::{Quantized, Reader};

/// A constant is added in the steps that a tensor has if that loses no more of its range than this.
const NEGLIGIBLE: f64 = 1e-6;
/// The greatest whole factor that a device applies to an operand of a sum, and that RESCALE can
/// apply to all of i16.
const MOST_WHOLE_FACTOR: f64 = 16383.0;

/// The result `is_unary` if it is a function of one tensor, and so may yet become a table whole.
pub fn elementwise<'b>(
    forms: &Forms<'b>,
    func: Func,
    operands: &[Operand<'b>],
    is_unary: bool,
) -> Option<Fixed<'b>> {
    let fixed = |index: usize| {
        let x = &operands[index];
        x.fixed().or_else(|| (!is_unary).then(|| tabulate::whole_range(forms, x))?)
    };
    let extreme = || Fixed::one_of(&[fixed(0)?, fixed(1)?], |parts| parts[0].zip(func, parts[1]));
    // For the functions that commute: the operand that is not the constant, and the one that may be.
    let side = usize::from(operands[0].value.is_weight());
    let (x, constant) = (|| fixed(side), || reals(operands[1 - side].value));
    let number = || operands[1 - side].number();
    // Two quantized tensors of one type are multiplied in one operation as they are.
    let is_quantized_alike = || {
        let dtype =
            |index: usize| fixed(index).filter(|x| x.plain().is_some()).map(|x| x.q.dtype());
        dtype(0).is_some() && dtype(0) == dtype(1)
    };
    match func {
        Func::Dequantize => dequantized(forms, operands),
        Func::Cast { to } if to.bits() >= operands[0].value.dtype().bits() => fixed(0),
        Func::Clamp { min, max } => fixed(0)?.clamped(min.float(), max.float()),
        Func::Neg | Func::Abs => {
            fixed(0)?.within(SUM_STEPS, Reader::FirstOperand).map(|x| x.with(x.q.map(func)))
        }
        Func::Max => number().map_or_else(extreme, |low| x()?.clamped(low, f64::INFINITY)),
        Func::Min => number().map_or_else(extreme, |high| x()?.clamped(f64::NEG_INFINITY, high)),
        Func::Add => constant()
            .filter(|_| !x().is_some_and(|x| x.is_narrow()))
            .and_then(|bias| plus_vector(&x()?, &bias, NEGLIGIBLE))
            .or_else(|| fixed(0)?.plus(func, &fixed(1)?)),
        Func::Sub => fixed(0)?.plus(func, &fixed(1)?),
        Func::Mul => match number().filter(|factor| *factor > 0.0 && factor.is_finite()) {
            Some(factor) => Some(x()?.scaled(factor)),
            None => constant()
                .filter(|_| !is_quantized_alike())
                .and_then(|factors| times_vector(&x()?, &factors))
                .or_else(|| fixed(0)?.times(&fixed(1)?)),
        },
        Func::Pow if operands[1].number() == Some(2.0) => fixed(0)?.times(&fixed(0)?),
        Func::Div if operands[1].value.is_weight() => {
            let divisor = operands[1].value.builder.constant(reals(operands[1].value)?);
            let factor = divisor.cast(DType::F64).reciprocal().into();
            elementwise(forms, Func::Mul, &[operands[0].clone(), factor], is_unary)
        }
        Func::Div | Func::Sqrt => quotients::bounded(forms, func, operands),
        Func::Select => select(forms, operands),
        _ => None,
    }
}

fn dequantized<'b>(forms: &Forms<'b>, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let [q, scale, zero_point] = [0, 1, 2].map(|index| operands[index].value);
    let signed = |q: Val<'b>| match q.dtype().bits() {
        4 => q.cast(DType::I8),
        _ => Quantized::from(q).signed().q,
    };
    let steps = match (q.dtype(), &operands[0].form) {
        (DType::I16 | DType::U16, Some(Form::Fixed(integers))) => {
            return Fixed::dequantized(integers.q, scale, signed(zero_point));
        }
        (DType::I16 | DType::U16, _) if !forms.means.has_16_bits => 65536.0,
        (dtype, _) if dtype.bits() <= 16 => {
            return Fixed::dequantized(signed(q), scale, signed(zero_point));
        }
        // The values of a constant give a closer bound.
        (DType::I32, _) if !q.is_constant() && zero_point.uniform()?.int() == 0 => MOST_STEPS + 1.0,
        _ => return None,
    };
    let Quantization { scale, zero_point } = Quantization::of(scale, zero_point)?;
    Some(Fixed::wide(q.cast(DType::I32) - zero_point, scale, steps * scale, 0.0))
}

/// The sums of `x` and the axis of their channels, if a constant varies along no other.
fn by_channel<'b>(x: &Fixed<'b>, constant: &Tensor) -> Option<(Fixed<'b>, usize)> {
    let rank = x.q.rank();
    let varying = constant.shape().iter().rev().position(|&size| size > 1);
    let axis = match varying {
        Some(from_the_end) => rank.checked_sub(from_the_end + 1)?,
        None if x.channels.len() > 1 => x.axis,
        None => rank.saturating_sub(1),
    };
    let fits = varying.is_none()
        || x.q.dim(axis) == constant.len() as i64 && constant.shape().contains(&constant.len());
    (fits && !x.is_clamped() && (x.channels.len() == 1 || x.axis == axis)).then_some(())?;
    let sums = if x.is_narrow() { products::as_sums(x, axis)? } else { x.clone() };
    sums.channels.iter().all(|channel| channel.zero == 0).then_some((sums, axis))
}

/// In the steps that `x` has, if rounding to them costs at most this share of its range.
fn plus_vector<'b>(x: &Fixed<'b>, bias: &Tensor, share: f64) -> Option<Fixed<'b>> {
    let ((x, axis), bias) = (by_channel(x, bias)?, bias.floats());
    let (channels, steps, rounding) = products::biased(&x.channels, &bias, x.q.dtype())?;
    let Some(q) = products::with_bias(x.q, x.q.builder.vector(x.q.dtype(), steps), axis) else {
        let bias = Tensor::collect(DType::F64, &[bias.len()], bias);
        let shape: Vec<_> =
            (axis..x.q.rank()).map(|at| if at == axis { bias.len() } else { 1 }).collect();
        return plus_vector(&x.in_32_bits(), &bias.reshaped(&shape), share);
    };
    // The value before the sum is at most the bias larger than the one after it.
    let carried = x.relative_error * bias.iter().fold(0.0, |most: f64, bias| most.max(bias.abs()));
    let error = x.error + carried + rounding;
    (rounding <= share * x.most()).then_some(Fixed { q, channels, axis, error, ..x })
}

/// Exactly: the sizes of the factors go into the scales, and only their signs are multiplied.
fn times_vector<'b>(x: &Fixed<'b>, factors: &Tensor) -> Option<Fixed<'b>> {
    let ((x, axis), factors) = (by_channel(x, factors)?, factors.floats());
    factors.iter().all(|factor| factor.is_finite()).then_some(())?;
    let largest = factors.iter().fold(0.0, |most: f64, factor| most.max(factor.abs()));
    let x = match factors.iter().all(|&factor| factor > 0.0) {
        true => x,
        false => {
            let sign = |&factor: &f64| i32::from(factor > 0.0) - i32::from(factor < 0.0);
            products::with_signs(&x, &factors.iter().map(sign).collect::<Vec<_>>(), axis)
        }
    };
    let scaled = |(channel, &factor): (&Channel, &f64)| {
        let size = if factor != 0.0 {
            factor.abs()
        } else if largest > 0.0 {
            largest
        } else {
            1.0
        };
        Channel { scale: channel.scale * size, zero: 0, most: channel.most * size }
    };
    let count = x.channels.len().max(factors.len());
    let channels = x.channels.iter().cycle().zip(factors.iter().cycle()).take(count).map(scaled);
    Some(Fixed { channels: channels.collect(), axis, error: x.error * largest, ..x })
}

/// A sum in the form that a device computes as one operation, at some cost in precision: each
/// operand times a small whole number, or a depthwise convolution with a bias.
pub fn by_whole_factors<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<Fixed<'b>> {
    let is_sum = |op: &Nn| matches!(op, Nn::Map(Func::Add | Func::Sub));
    let (Nn::Map(func), operands) = value.produced_by(is_sum)? else { return None };
    value.builder.target().device.fuses_rescales.then_some(())?;
    let side = usize::from(func == Func::Add && operands[0].is_weight());
    if operands[1 - side].is_constant() {
        let bias = value.builder.constant(reals(operands[1 - side])?);
        let bias = if func == Func::Add { bias } else { -bias }.constant()?.tensor();
        if let Some(sum) = plus_vector(&forms.fixed(operands[side])?, &bias, 1e-4) {
            return Some(sum);
        }
    }
    let terms = [forms.fixed(operands[0])?, forms.fixed(operands[1])?];
    let channels = [terms[0].plain()?, terms[1].plain()?];
    let coarser = usize::from(channels[1].scale > channels[0].scale);
    let (finer, whole) = nearest_fraction(channels[1 - coarser].scale / channels[coarser].scale);
    let scale = channels[coarser].scale / whole;
    let term = |side: usize| {
        let x = Quantized { q: terms[side].q, zero_point: channels[side].zero };
        x.times(if side == coarser { whole } else { finer }, DType::I32, 0)
    };
    let error = (channels[1 - coarser].scale - finer * scale).abs() * channels[1 - coarser].steps();
    let most = channels[0].most + channels[1].most + error;
    let sum = Fixed::wide(term(0).zip(func, term(1)), scale, most, error);
    (most / scale < MOST_STEPS && error <= channels[coarser].scale / 8.0).then_some(sum)
}

/// The numerator and the denominator, for a ratio of at most one. It is the last convergent of the
/// continued fraction that is not too large.
fn nearest_fraction(ratio: f64) -> (f64, f64) {
    let (mut previous, mut current, mut rest) = ((1.0, 0.0), (ratio.floor(), 1.0), ratio.fract());
    while rest > 0.0 {
        let term = rest.recip().floor();
        let next = (term * current.0 + previous.0, term * current.1 + previous.1);
        if next.1 > MOST_WHOLE_FACTOR {
            break;
        }
        (previous, current, rest) = (current, next, rest.recip().fract());
    }
    // A multiple of it changes nothing, and leaves the result's factor small enough for RESCALE.
    let multiple = (MOST_WHOLE_FACTOR / current.1).floor();
    (current.0 * multiple, current.1 * multiple)
}

fn select<'b>(forms: &Forms<'b>, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let [condition, then, otherwise] = operands else { return None };
    let values = [condition.value, then.value, otherwise.value];
    if let Some((_, slopes)) = leaky_relu(&Nn::Map(Func::Select), &values) {
        let x = otherwise.fixed()?;
        let (above, below) =
            (x.clone().clamped(0.0, f64::INFINITY)?, x.clamped(f64::NEG_INFINITY, 0.0)?);
        return above.plus(Func::Add, &below.times(&Fixed::of_constant(slopes)?)?);
    }
    let branches = [then.fixed()?, otherwise.fixed()?];
    let condition = match condition.curve() {
        Some(curve) => curve.condition()?,
        None => order::with_threshold(forms, condition.value).unwrap_or(condition.value),
    };
    Fixed::one_of(&branches, |parts| condition.select(parts[0], parts[1]))
}

/// `x` and its slopes, if this selects `x · slopes` where `x` is negative and `x` elsewhere.
pub fn leaky_relu<'b>(op: &Nn, operands: &[Val<'b>]) -> Option<(Val<'b>, Val<'b>)> {
    let (Nn::Map(Func::Select), &[condition, then, x]) = (op, operands) else { return None };
    let product = operands_of(then, Func::Mul)?;
    let is_negative = match operands_of(condition, Func::Greater) {
        Some(order) => order[0].is_known(|zero| zero.float() == 0.0) && order[1].is_same(x),
        None => false,
    };
    (is_negative && product[0].is_same(x) && product[1].is_weight()).then(|| (x, product[1]))
}

/// One of its two halves is always zero, so each can be quantized on its own.
pub fn quantized_leaky_relu<'b>(
    x: Val<'b>,
    slopes: Val<'b>,
    target: Storage,
    quantized: impl Fn(Val<'b>) -> Option<Val<'b>>,
) -> Option<Val<'b>> {
    x.builder.target().device.fuses_rescales.then_some(())?;
    let half = |x| Some(Quantized { q: quantized(x)?, zero_point: target.zero_point });
    let widened = |[a, b]: [Quantized<'b>; 2]| {
        [a.widened(Reader::FirstOperand), b.widened(Reader::SecondOperand)]
    };
    let steps = if reals(slopes)?.floats().iter().all(|&slope| slope <= 1.0) {
        let [a, b] = widened([half(x)?, half(x * slopes)?]);
        a.max(b)
    } else {
        let [a, b] = widened([half(x.relu())?, half(x.clamp(f64::NEG_INFINITY, 0.0) * slopes)?]);
        a + b
    };
    Some(Quantized::from(steps).times(1.0, target.dtype, target.zero_point))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_is_far_nearer_than_its_denominator_suggests() {
        for ratio in [1.0, 0.5, 0.447, 0.999_99, 1e-6, std::f64::consts::FRAC_1_PI] {
            let (numerator, denominator) = nearest_fraction(ratio);
            assert!((MOST_WHOLE_FACTOR / 2.0..=MOST_WHOLE_FACTOR).contains(&denominator));
            assert!((numerator / denominator - ratio).abs() <= 1.1e-5, "{ratio}");
        }
        assert_eq!(nearest_fraction(0.447), (7152.0, 16000.0));
    }
}
