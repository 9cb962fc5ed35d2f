//! Quotients and roots. The inverse of a divisor spans too many bits for one scale, so each of its
//! elements has a binary exponent, and a quotient is saturated where its target would be.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn};

use super::fixed::{SUM_STEPS, TOTAL_STEPS};
use super::forms::operands_of;
use super::{Curve, Fixed, Form, Forms, Operand, Storage};
use crate::Val;
use crate::formulas::integer::{self, Floating, Reader, look_up, look_up_wide};

const TOLERANCE: f64 = 1.0 / (1 << 20) as f64;
/// How much larger than any finite factor an infinite one is, in bits.
const INFINITE_BITS: i32 = 64;

/// The numbers `floating · scale`.
struct Factors<'b> {
    floating: Floating<'b>,
    scale: f64,
    /// The size of the largest that is finite.
    most: f64,
    has_infinity: bool,
}

/// What zero times an infinite factor gives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ZeroByZero {
    Zero,
    /// onnxruntime quantizes NaN to the least integer.
    Least,
}

impl<'b> Factors<'b> {
    /// A value that is not a number counts as zero.
    fn of_curve(curve: Curve<'b>, function: fn(f64) -> f64) -> Option<Factors<'b>> {
        const MANTISSA_BITS: i32 = 22;
        let numbers: Vec<_> = curve.numbers().into_iter().map(function).collect();
        let most =
            numbers.iter().filter(|x| x.is_finite()).fold(0.0, |most: f64, x| most.max(x.abs()));
        let top = libm::frexp(most).1;
        // The mantissa, and how many bits the number lies below the largest.
        let parts = |&number: &f64| match libm::frexp(number) {
            _ if number.is_infinite() => (number.signum() / 2.0, -INFINITE_BITS),
            (fraction, exponent) if fraction.abs() > 0.0 && top - exponent < 128 => {
                (fraction, top - exponent)
            }
            _ => (0.0, 0),
        };
        let mantissas =
            numbers.iter().map(|x| (parts(x).0 * 2f64.powi(MANTISSA_BITS)).round() as i32);
        let below = curve.values.builder.vector(DType::I8, numbers.iter().map(|x| parts(x).1));
        let floating = Floating {
            mantissa: look_up_wide(curve.argument, mantissas, 3) * (1 << (30 - MANTISSA_BITS)),
            shift: look_up(curve.argument, below).cast(DType::I32),
            relative_error: 2f64.powi(-MANTISSA_BITS),
        };
        let has_infinity = numbers.iter().any(|number| number.is_infinite());
        (most > 0.0).then_some(Factors { floating, scale: 2f64.powi(top - 30), most, has_infinity })
    }

    /// `1 / x`, or `1 / √x`, of integers that are the very values.
    fn inverse(x: &Fixed<'b>, of_root: bool) -> Option<Factors<'b>> {
        let x = x.within(TOTAL_STEPS, Reader::FirstOperand)?;
        let step = x.exact()?.scale;
        let size = x.q.abs();
        let (mut floating, scale) = match of_root {
            true => (integer::inverse_root(size.max(1), TOLERANCE), step.sqrt().recip()),
            false => (integer::reciprocal(size.max(1), TOLERANCE), step.recip()),
        };
        floating.shift = floating.shift + (size.min(1) - 1) * INFINITE_BITS;
        if !of_root {
            floating.mantissa = floating.mantissa * (x.q.clamp(-1, 0) * 2 + 1);
        }
        Some(Factors { floating, scale, most: scale, has_infinity: true })
    }

    fn of_divisor(forms: &Forms<'b>, divisor: &Operand<'b>) -> Option<Factors<'b>> {
        match (&divisor.form, operands_of(divisor.value, Func::Sqrt)) {
            (Some(Form::Curve(curve)), _) => Factors::of_curve(*curve, f64::recip),
            (_, Some(square)) => Factors::inverse(&forms.fixed(square[0])?, true),
            (Some(_), None) => Factors::inverse(&divisor.fixed()?, false),
            (None, None) => None,
        }
    }

    /// Of a factor for which fixed point will not do.
    fn of_factor(forms: &Forms<'b>, factor: Val<'b>) -> Option<Factors<'b>> {
        match (forms.operand(factor).form, factor.produced_by(|_| true)?) {
            (Some(Form::Curve(curve)), _) => {
                curve.fixed().is_none().then(|| Factors::of_curve(curve, |x| x))?
            }
            (_, (Nn::Map(Func::Reciprocal), x)) => Factors::of_divisor(forms, &forms.operand(x[0])),
            (_, (Nn::Map(Func::Rsqrt), x)) => Factors::inverse(&forms.fixed(x[0])?, true),
            _ => None,
        }
    }

    /// The product, in which a size past `reach` may come out as any other such size.
    fn times(&self, x: &Fixed<'b>, reach: f64, zero_by_zero: ZeroByZero) -> Option<Fixed<'b>> {
        const RESULT_BITS: i32 = 26;
        let x = x.within(SUM_STEPS / 2.0, Reader::SecondOperand)?;
        // An infinite factor would make any error as large.
        (x.error == 0.0 || !self.has_infinity).then_some(())?;
        let spare = libm::log2(TOTAL_STEPS / x.channels[0].steps()).floor().min(30.0) as i32;
        let mut product = (x.q * 2f64.powi(spare)).mul_shift(self.floating.mantissa, 30);
        if self.has_infinity && zero_by_zero == ZeroByZero::Least {
            // Only an infinite factor has a negative shift, and any other product is at least 2.
            product = product + self.floating.shift.clamp(-1, 0);
        }
        let unit = x.channels[0].scale * self.scale * 2f64.powi(30 - spare);
        // The steps of the result are those of the product at this shift.
        let level = libm::log2(unit * 2f64.powi(RESULT_BITS) / reach).floor() as i32;
        let (scale, excess) = (unit * 2f64.powi(-level), self.floating.shift - level);
        let left = (-excess).clamp(0, RESULT_BITS + 1);
        let most_before = product.like(2 << RESULT_BITS) >> left;
        let shifted = product.shift_rounded(excess.clamp(0, 31));
        let q = shifted.min(most_before).max(-most_before) << left;

        let most = 2f64.powi(RESULT_BITS + 1) * scale;
        let mut result = Fixed::wide(q, scale, most, scale + x.error * self.most);
        result.relative_error = x.relative_error + self.floating.relative_error;
        // Rounding the product costs a share of the least one, or of the largest factor.
        let (relative, absolute) =
            (2f64.powi(1 - spare), 2.0 * x.channels[0].scale * self.most * 2f64.powi(-spare));
        match relative * reach < absolute {
            true => result.relative_error += relative,
            false => result.error += absolute,
        }
        Some(result)
    }
}

/// A quotient or a root whose size has a bound.
pub fn bounded<'b>(forms: &Forms<'b>, func: Func, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let x = operands[0].fixed()?;
    if func == Func::Sqrt {
        // The infinite factor meets only zero.
        return Factors::inverse(&x, true)?.times(&x, x.most().sqrt(), ZeroByZero::Zero);
    }
    let factors =
        Factors::of_divisor(forms, &operands[1]).filter(|factors| !factors.has_infinity)?;
    factors.times(&x, x.most() * factors.most, ZeroByZero::Zero)
}

/// A quotient that is about to be quantized.
pub fn for_target<'b>(forms: &Forms<'b>, value: Val<'b>, target: Storage) -> Option<Fixed<'b>> {
    let (op, operands) = value.produced_by(|op| matches!(op, Nn::Map(_)))?;
    let product = |x: Val<'b>, factors: Option<Factors<'b>>| {
        let exact = |number: f64| {
            Fixed::wide(
                x.builder.scalar(DType::I32, number.signum()),
                number.abs(),
                number.abs(),
                0.0,
            )
        };
        let x = forms.operand(x);
        let number = x.number().filter(|number| number.is_normal());
        factors?.times(&number.map(exact).or_else(|| x.fixed())?, target.reach(), ZeroByZero::Least)
    };
    match (op, &operands[..]) {
        (Nn::Map(Func::Div), &[x, divisor]) if !divisor.is_weight() => {
            product(x, Factors::of_divisor(forms, &forms.operand(divisor)))
        }
        (Nn::Map(Func::Mul), &[a, b]) => product(a, Factors::of_factor(forms, b))
            .or_else(|| product(b, Factors::of_factor(forms, a))),
        _ => product(value.like(1), Factors::of_factor(forms, value)),
    }
}
