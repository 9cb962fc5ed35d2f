//! Elementwise operators in fixed point.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Scalar, Tensor};

use super::fixed::{Channel, SUM_STEPS, reals};
use super::{Curve, Fixed, Operand, products};

/// A constant is added in the steps that a tensor has if that loses no more of its range than this.
const NEGLIGIBLE: f64 = 1e-6;

pub fn elementwise<'b>(func: Func, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let fixed = |index: usize| operands[index].fixed();
    let both = |bound: fn(f64, f64) -> f64| {
        Fixed::joined(&[fixed(0)?, fixed(1)?], bound, |parts| parts[0].zip(func, parts[1]))
    };
    // For the functions that commute: the operand that is not the constant, and the one that may be.
    let side = usize::from(operands[0].value.is_weight());
    let (x, constant) = (|| fixed(side), || reals(operands[1 - side].value));
    let single = || operands[1 - side].folded().uniform().map(Scalar::float);
    match func {
        Func::Dequantize => {
            Fixed::dequantized(operands[0].value, operands[1].value, operands[2].value)
        }
        Func::Cast { to } if to.bits() >= operands[0].value.dtype().bits() => fixed(0),
        Func::Clamp { min, max } => fixed(0)?.clamped(min.float(), max.float()),
        Func::Neg | Func::Abs => fixed(0)?.within(SUM_STEPS).map(|x| x.with(x.q.map(func))),
        Func::Max => {
            single().map_or_else(|| both(f64::max), |low| x()?.clamped(low, f64::INFINITY))
        }
        Func::Min => {
            single().map_or_else(|| both(f64::max), |high| x()?.clamped(f64::NEG_INFINITY, high))
        }
        Func::Add => {
            constant().and_then(|bias| plus_vector(x()?, &bias)).or_else(|| both(|a, b| a + b))
        }
        Func::Sub => both(|a, b| a + b),
        Func::Mul => match single().filter(|factor| *factor > 0.0 && factor.is_finite()) {
            Some(factor) => Some(x()?.scaled(factor)),
            None => constant()
                .and_then(|factors| times_vector(&x()?, &factors))
                .or_else(|| fixed(0)?.times(&fixed(1)?)),
        },
        Func::Div => {
            let divisor = operands[1].value.builder.constant(reals(operands[1].value)?);
            elementwise(
                Func::Mul,
                &[operands[0].clone(), divisor.cast(DType::F64).reciprocal().into()],
            )
        }
        Func::Select => select(operands),
        _ => None,
    }
}

/// Whether a constant has one value, or one for each of the channels, which are on the last axis.
fn is_per_channel(x: &Fixed, constant: &Tensor) -> bool {
    let (last, length) = (x.q.rank().saturating_sub(1), constant.len());
    let fits =
        length == 1 || constant.shape().last() == Some(&length) && x.q.dim(last) == length as i64;
    fits && !x.is_clamped()
        && x.q.dtype() == DType::I32
        && (x.channels.len() == 1 || x.axis == last)
}

fn plus_vector<'b>(x: Fixed<'b>, bias: &Tensor) -> Option<Fixed<'b>> {
    is_per_channel(&x, bias).then_some(())?;
    let (channels, steps, error) = products::biased(&x.channels, &bias.floats())?;
    let q = products::with_bias(x.q, x.q.builder.vector(DType::I32, steps));
    (error <= NEGLIGIBLE * x.most()).then(|| Fixed::new(q, channels, x.axis, x.error + error))
}

/// Exactly: the sizes of the factors go into the scales, and only their signs are multiplied.
fn times_vector<'b>(x: &Fixed<'b>, factors: &Tensor) -> Option<Fixed<'b>> {
    let factors = is_per_channel(x, factors)
        .then(|| factors.floats())
        .filter(|factors| factors.iter().all(|factor| factor.is_finite()))?;
    let scaled = |(channel, &factor): (&Channel, &f64)| {
        let size = if factor == 0.0 { 1.0 } else { factor.abs() };
        Channel { scale: channel.scale * size, zero: 0, most: channel.most * size }
    };
    let channels = x
        .channels
        .iter()
        .cycle()
        .zip(factors.iter().cycle())
        .take(x.channels.len().max(factors.len()))
        .map(scaled)
        .collect();
    let signs = x.q.builder.vector(
        DType::I32,
        factors.iter().map(|&factor| i32::from(factor > 0.0) - i32::from(factor < 0.0)),
    );
    let q = if factors.iter().all(|&factor| factor > 0.0) { x.q } else { x.q * signs };
    Some(Fixed::new(
        q,
        channels,
        x.q.rank().saturating_sub(1),
        x.error * factors.iter().fold(0.0, |most: f64, factor| most.max(factor.abs())),
    ))
}

fn select<'b>(operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let [condition, then, otherwise] = operands else { return None };
    let branches = [then.fixed()?, otherwise.fixed()?];
    if condition.form.is_none() && is_leaky_relu(operands) {
        // The two branches meet at zero, so an error in the sign is an error of their own size.
        let chosen = Fixed::joined(&branches, f64::max, |parts| {
            parts[1].less(0).select(parts[0], parts[1])
        })?;
        let slope = branches[0].most() / branches[1].most();
        return Some(Fixed { error: chosen.error * (2.0 + slope), ..chosen });
    }
    let condition = condition.curve().map_or(Some(condition.value), Curve::condition)?;
    Fixed::joined(&branches, f64::max, |parts| condition.select(parts[0], parts[1]))
}

/// Whether the operands of a Select are `0 > x`, `x · slope` and `x`, with one constant slope or several.
fn is_leaky_relu(operands: &[Operand]) -> bool {
    let of = |index: usize, func: Func| {
        operands[index].value.produced_by(|op| *op == Nn::Map(func)).map(|(_, inner)| inner)
    };
    let x = operands[2].value;
    of(0, Func::Greater).zip(of(1, Func::Mul)).is_some_and(|(order, product)| {
        order[0].is_known(|zero| zero.float() == 0.0)
            && order[1].is_same(x)
            && product[0].is_same(x)
            && product[1].is_weight()
    })
}
