//! The fixed-point functions that LiteRT's kernels share, rounded as they are at every step.
//!
//! Numbers are held in i32. "Qn" has n integer bits beside the sign, and the rest of the word is
//! its fraction. On constants all of this folds, which is how the tables are made.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use tosalize_dialects::nn::Func;
use tosalize_legalize::{IntoVal, Val};

/// The number of bits that the arithmetic has.
#[derive(Clone, Copy)]
pub struct Word(i32);

pub const SHORT: Word = Word(16);
pub const LONG: Word = Word(32);

impl Word {
    /// The greatest number, which stands for 1 in Q0.
    fn most(self) -> i32 {
        i32::MAX >> (32 - self.0)
    }

    fn number(self, value: f64, integer_bits: i32) -> i32 {
        (value * 2f64.powi(self.0 - 1 - integer_bits)).round() as i32
    }

    /// The integer bits of the two add up.
    pub fn product<'b>(self, a: Val<'b>, b: impl IntoVal<'b>) -> Val<'b> {
        a.mul_shift(b, self.0 - 1)
    }

    /// Times a power of two, saturated.
    pub fn saturating_shift(self, x: Val, power: i32) -> Val {
        let (most, factor) = (self.most() >> power, 1 << power);
        let kept = x.clamp(-most - 1, most);
        kept * factor + (x - kept).clamp(0, 1) * (factor - 1)
    }

    /// `exp(x)` in Q0, for an `x` that is not positive.
    pub fn exp(self, x: Val, integer_bits: i32) -> Val {
        let fraction_bits = self.0 - 1 - integer_bits;
        let quarter = 1 << (fraction_bits - 2);
        let rest = (x & (quarter - 1)) - quarter;
        let mut result = self.exp_of_last_quarter(rest * (1 << integer_bits));
        for power in -2..integer_bits.min(5) {
            let is_clear = ((rest - x) & (1 << (fraction_bits + power))).equal(0);
            let factor = self.number(libm::exp(-2f64.powi(power)), 0);
            result = is_clear.select(result, self.product(result, factor));
        }
        if integer_bits > 5 {
            result = result.except(x.less(self.number(-32.0, integer_bits)), 0);
        }
        result.except(x.equal(0), self.most())
    }

    /// Four terms of the series about −1/8, for Q0 from −1/4 to 0.
    fn exp_of_last_quarter(self, x: Val) -> Val {
        let (middle, x) = (self.number(libm::exp(-0.125), 0), x + self.number(0.125, 0));
        let square = self.product(x, x);
        let higher = self.product(square, square).shift_away(2) + self.product(square, x);
        let series = x + (self.product(higher, self.number(1.0 / 3.0, 0)) + square).shift_away(1);
        self.product(series, middle).min(self.most() - middle) + middle
    }

    /// `1 / x` in Q2 by three steps of Newton's method, for Q0 from 1/2 to 1.
    fn inverse(self, x: Val) -> Val {
        let guess = self.product(x, self.number(-32.0 / 17.0, 2)) + self.number(48.0 / 17.0, 2);
        (0..3).fold(guess, |y, _| {
            y + self.product(y, x.like(self.number(1.0, 2)) - self.product(x, y)) * 4
        })
    }

    /// `2 / (1 + x)` in Q2, for Q0 that is not negative.
    fn inverse_of_half_sum(self, x: Val) -> Val {
        self.inverse((x >> 1) + self.number(0.5, 0))
    }

    /// In Q0.
    pub fn logistic(self, x: Val, integer_bits: i32) -> Val {
        let upper =
            self.saturating_shift(self.inverse_of_half_sum(self.exp(-x.abs(), integer_bits)), 1);
        let result = x.greater(0).select(upper, x.like(self.most()) - upper);
        result.except(x.equal(0), self.number(0.5, 0))
    }

    /// In Q0.
    pub fn tanh(self, x: Val, integer_bits: i32) -> Val {
        // With one more integer bit, the same word is twice the number.
        let inverse = self.inverse_of_half_sum(self.exp(-x.abs(), integer_bits + 1));
        self.saturating_shift(inverse - self.number(1.0, 2), 2) * x.clamp(-1, 1)
    }
}

/// For a positive i32 with so many leading zeros, `2^(31 − zeros) / x` in Q0, and those zeros.
pub fn reciprocal(x: Val) -> [Val; 2] {
    let zeros = x.map(Func::Clz);
    let inverse = LONG.inverse(x << (zeros - 1).max(0));
    [inverse + inverse.min(x.like(i32::MAX) - inverse), zeros]
}

/// The mantissa and the exponent of the multiplier `1 / √x`, for an i32. Zero counts as one.
pub fn inverse_root(x: Val) -> [Val; 2] {
    // By powers of 4, the argument comes to lie from 2^27 to 2^29.
    let pairs = ((x.max(2).map(Func::Clz) - 1) >> 1) - 1;
    let scaled = (x.max(2) << (pairs + pairs).clamp(0, 30)) >> (-pairs - pairs).clamp(0, 2);
    let half = (scaled >> 1).shift_rounded(1);
    let root = (0..5).fold(x.like(LONG.number(1.0, 3)), |y, _| {
        let cube = LONG.saturating_shift(LONG.product(LONG.product(y, y), y), 6);
        (LONG.product(y, LONG.number(1.5, 3)) - LONG.product(half, cube)) * 8
    });
    let (root, exponent) = (LONG.product(root, LONG.number(FRAC_1_SQRT_2, 0)), pairs - 11);
    let root = root << exponent.clamp(0, 3);
    let is_one = x.like(2) - x.clamp(1, 2);
    [root.max(is_one * i32::MAX), exponent.min(0)]
}

/// `ln x` in Q5, for Q12 that is at least 1.
pub fn logarithm(x: Val) -> Val {
    let (fraction, fourth_root) = (|value| LONG.number(value, 0), 2f64.powf(0.25));
    let halved = |x| LONG.product(x, fraction(FRAC_1_SQRT_2));
    // The argument is `mantissa · 2^power`, in whichever of two ways, half a power apart, has the
    // smaller mantissa. The power is in Q6.
    let [spare, other_spare] = [x, halved(x)].map(|x| (x.map(Func::Clz) - 1).clamp(0, 30));
    let most = x.like(i32::MAX) >> other_spare;
    let other = (x.min(most) << other_spare).max((x - most).clamp(0, 1) * i32::MAX);
    let mantissa = LONG.saturating_shift(halved(x << spare), 1).min(other);
    let power = ((x.like(45) - spare * 4).max(x.like(47) - other_spare * 4)) * (1 << 23);

    // A ratio of two cubics about 2^−1/4.
    let centre = fraction(1.0 / fourth_root);
    let mean = (mantissa >> 1) + (centre + 1) / 2;
    let distance = (mantissa - centre) * 2;
    let square = LONG.product(distance, distance);
    let cubic = LONG.product(LONG.product(distance, square), fraction(11.0 / 240.0 * fourth_root));
    let numerator = LONG.product(distance, mantissa) + cubic;
    let inner = distance + LONG.product(square, fraction(fourth_root / 20.0));
    let denominator = LONG.product(mean, inner + fraction(2.0 / fourth_root - fourth_root))
        + LONG.product(distance, fraction(fourth_root / 4.0));
    let inverse = LONG.saturating_shift(LONG.inverse_of_half_sum(denominator), 1);
    (LONG.product(power, fraction(LN_2)) + LONG.product(numerator.shift_away(6), inverse)) * 2
}
