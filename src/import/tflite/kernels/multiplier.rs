//! How LiteRT multiplies an integer by a real number.

use tosalize_dialects::nn::RescaleRounding;
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, MultiplierWidth, Quantized, Rescaling};

use super::note_one_step;

/// The number `mantissa · 2^(exponent − 31)`. A product with it is rounded twice: to a multiple of
/// `2^exponent` with ties going up, and then to an integer with ties going away from zero.
#[derive(Clone, Copy, PartialEq)]
pub struct Multiplier {
    pub mantissa: i32,
    pub exponent: i32,
}

impl Multiplier {
    pub const ONE: Multiplier = Multiplier { mantissa: 1 << 30, exponent: 1 };

    /// What is less than 2^−32 becomes zero.
    pub fn of(ratio: impl Into<f64>) -> Multiplier {
        let (fraction, exponent) = libm::frexp(ratio.into().clamp(-1e30, 1e30));
        match (fraction * 2f64.powi(31)).round() as i64 {
            0x8000_0000 if exponent >= -32 => {
                Multiplier { mantissa: 1 << 30, exponent: exponent + 1 }
            }
            mantissa if mantissa == 0 || exponent < -31 => {
                Multiplier { mantissa: 0, exponent: -31 }
            }
            mantissa => Multiplier { mantissa: mantissa as i32, exponent },
        }
    }

    pub fn times_power_of_two(self, power: i32) -> Multiplier {
        Multiplier { exponent: self.exponent + power, ..self }
    }

    /// RESCALE with DOUBLE_ROUND rounds as this does.
    pub fn factor(self) -> Factor {
        match self.exponent {
            ..-31 => Factor { multiplier: 0, shift: 62 },
            exponent => Factor { multiplier: self.mantissa, shift: 31 - exponent },
        }
    }

    /// With 16 bits, which is what LiteRT scales a sum of 64 bits by.
    pub fn short_factor(self) -> Factor {
        let Factor { multiplier, shift } = self.factor();
        Factor { multiplier: multiplier.saturating_add(1 << 15) >> 16, shift: shift - 16 }
    }

    pub fn real(self) -> f64 {
        let Factor { multiplier, shift } = self.factor();
        libm::ldexp(multiplier.into(), -shift)
    }

    /// The product, for one number.
    pub fn times(self, x: i32) -> i64 {
        let Factor { multiplier, shift } = self.factor();
        let (product, shift) = (i64::from(x) * i64::from(multiplier), shift.max(1));
        let second = if shift <= 31 { 0 } else { product.signum() << 30 };
        (product + second + (1 << (shift - 1))) >> shift
    }

    /// The product in i32, which must hold it. The multiplier may be negative.
    pub fn scale(self, x: Val) -> Val {
        match self.factor() {
            Factor { multiplier, shift: shift @ 1..=31 } => x.mul_shift(multiplier, shift),
            Factor { multiplier, shift: shift @ 32.. } => {
                x.mul_shift(multiplier, 31).shift_away(shift - 31)
            }
            _ => too_large(x),
        }
    }
}

/// As [`Multiplier::scale`], for a mantissa and an exponent that are computed at run time.
pub fn scaled_at_run_time<'b>(x: Val<'b>, mantissa: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let product = (x * (x.like(1) << exponent.clamp(0, 30))).mul_shift(mantissa, 31);
    product.shift_away((-exponent).clamp(0, 31))
}

fn too_large(x: Val) -> Val {
    let problem = problem!(Unsupported, "the scale of its result is far finer than its operands'");
    x.builder.fail(problem.remedy("quantize the model again, with samples that reach this node"))
}

/// Times one multiplier, or one for each last index, and saturated.
pub fn requantized<'b>(
    x: Quantized<'b>,
    multipliers: &[Multiplier],
    to: DType,
    zero_point: i32,
) -> Val<'b> {
    let factor =
        if x.q.dtype() == DType::I48 { Multiplier::short_factor } else { Multiplier::factor };
    let factors: Vec<_> = multipliers.iter().copied().map(factor).collect();
    rescaled(x, &factors, RescaleRounding::Double, to, zero_point)
}

/// As [`requantized`]. The factors of an i48 sum have 16 bits, and round once.
pub fn rescaled<'b>(
    mut x: Quantized<'b>,
    factors: &[Factor],
    rounding: RescaleRounding,
    to: DType,
    zero_point: i32,
) -> Val<'b> {
    let (b, from) = (x.q.builder, x.q.dtype());
    let (width, shifts) = (MultiplierWidth::for_input(from), factors.iter().map(|each| each.shift));
    if factors == [Multiplier::ONE.factor()] && from == to && x.zero_point == zero_point {
        return x.q;
    }
    let least_shift = shifts.clone().min().unwrap_or(31);
    if least_shift < 2 || factors.iter().any(|factor| factor.multiplier < 0) {
        return too_large(x.q);
    }
    // RESCALE is defined only for what fits the bits of its shift. More than that saturates.
    let bits = from.bits() as i32 + i32::from(x.zero_point != 0);
    if from != DType::I48 && least_shift < bits.min(31) {
        let steps = x.without_zero_point(DType::I32).q;
        if let (DType::I32, &[Factor { multiplier, shift }]) = (to, factors) {
            return steps.mul_shift(multiplier, shift) + zero_point;
        }
        let most =
            b.vector(DType::I32, shifts.clone().map(|shift| i32::MAX >> (32 - shift).max(0)));
        x = steps.min(most).max(-most).reshape(&steps.shape()).into();
    }
    let rounds_twice = rounding == RescaleRounding::Double
        && width == MultiplierWidth::Bits32
        && shifts.max() > Some(31);
    let can_round_twice = b.target().has(Feature::DoubleRound);
    if rounds_twice && !can_round_twice {
        note_one_step(x.q, "the target lacks the extension doubleround");
    }
    let rounding = if rounds_twice && can_round_twice {
        RescaleRounding::Double
    } else {
        RescaleRounding::Single
    };
    let axis = x.q.rank().saturating_sub(1);
    Rescaling { factors, axis, width, rounding, to, zero_point }.apply(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_rounded_twice() {
        // 1.375 goes to 1.5 and then to 2, and −1.5 away from zero.
        let eighth = Multiplier::of(0.125);
        assert_eq!([11, -12, -11, 10].map(|x| eighth.times(x)), [2, -2, -1, 1]);
        // With no second step, ties go up.
        assert_eq!([3, -3].map(|x| Multiplier::of(0.5).times(x)), [2, -1]);
        assert_eq!(Multiplier::of(2f64.powi(-33)).times(i32::MAX), 0);
        assert!(Multiplier::of(1.0 - 2f64.powi(-40)) == Multiplier::ONE);
    }
}
