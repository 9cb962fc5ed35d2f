//! Reciprocals, roots, logarithms and powers of i32, from shifts, products and small tables.

use std::f64::consts::{LN_2, LOG2_E};

use tosalize_dialects::DType;
use tosalize_dialects::nn::Func;

use super::{Approximation, Factor, MultiplierWidth, Quantized, look_up};
use crate::Val;

/// The error of a result after its last step, from the rounding of the products.
const ROUNDING: f64 = 1.0 / (1 << 26) as f64;

/// The numbers `mantissa / 2^shift`. A mantissa that is not zero has a size from 2^28 to 2^30 + 2.
#[derive(Clone, Copy)]
pub struct Floating<'b> {
    pub mantissa: Val<'b>,
    pub shift: Val<'b>,
    pub relative_error: f64,
}

impl<'b> Floating<'b> {
    /// The numbers times `2^bits`, in i32. One that this would shift left comes out too small.
    pub fn with_fraction_bits(self, bits: i32) -> Val<'b> {
        self.mantissa.shift_rounded((self.shift - bits).clamp(0, 31))
    }
}

/// How far a positive i32 can be shifted left.
fn spare_bits(x: Val) -> Val {
    (x.map(Func::Clz) - 1).max(0)
}

/// A first guess at `function(m)`, which must lie between 2^28 and 2^30, by the top bits of `m`.
fn first_guess<'b>(m: Val<'b>, function: impl Fn(f64) -> f64) -> Val<'b> {
    const CELL: f64 = (1 << 23) as f64;
    // With 2^22, RESCALE would not take all 256 values.
    const STEP: f64 = ((1 << 22) - 1) as f64;
    let cell = Quantized::from(m).times(1.0 / CELL, DType::I8, -128);
    let entry = |cell: i32| (function(f64::from(cell) * CELL) / STEP).round().min(255.0) - 128.0;
    let q = look_up(cell, m.builder.vector(DType::I8, (0..256).map(entry)));
    Quantized { q, zero_point: -128 }.times(STEP, DType::I32, 0)
}

/// `1 / x` for positive i32, by Newton's method, to within `tolerance` if 26 bits allow.
pub fn reciprocal(x: Val, tolerance: f64) -> Floating {
    let spare = spare_bits(x);
    let m = x << spare;
    let (mut y, mut error) = (first_guess(m, |m| 2f64.powi(60) / m), 0.0085);
    while error > tolerance.max(2.0 * ROUNDING) {
        // y · (2 − m · y)
        y = y.mul_shift(m.like(i32::MAX) - m.mul_shift(y, 30), 30);
        error = error * error + ROUNDING;
    }
    Floating { mantissa: y, shift: 60.0 - spare, relative_error: error }
}

/// `1 / √x`, as [`reciprocal`].
pub fn inverse_root(x: Val, tolerance: f64) -> Floating {
    let half = spare_bits(x) >> 1;
    let m = x << (half + half).clamp(0, 30);
    let (mut y, mut error) = (first_guess(m, |m| 2f64.powi(44) / m.sqrt()), 0.01);
    while error > tolerance.max(2.0 * ROUNDING) {
        // y · (3 − m · y²) / 2
        y = y.mul_shift(m.like(3 << 28) - m.mul_shift(y.mul_shift(y, 29), 31), 29);
        error = 1.6 * error * error + ROUNDING;
    }
    Floating { mantissa: y, shift: 44.0 - half, relative_error: error }
}

/// By Horner's rule. The argument has `bits` bits of fraction, and the result has 29.
fn polynomial<'b>(x: Val<'b>, bits: i32, coefficients: &[f64]) -> Val<'b> {
    let mut highest_first = coefficients.iter().rev().map(|c| x.like((c * 2f64.powi(29)).round()));
    let highest = highest_first.next().unwrap_or(x.like(0));
    highest_first.fold(highest, |total, coefficient| x.mul_shift(total, bits) + coefficient)
}

/// `ln(x / unit)` for positive i32, and a unit of at most 2^31.
pub fn logarithm(x: Val, unit: f64, tolerance: f64) -> Approximation {
    const BITS: i32 = 24;
    // The series is about 1.5, from which no mantissa is further than a third of that.
    let remainder = |degree: i32| 1.5 * 3f64.powi(-degree - 1) / f64::from(degree + 1);
    let degree = (2..13).find(|&degree| remainder(degree) <= tolerance).unwrap_or(13);
    let term = |power: i32| match power {
        0 => 0.0,
        _ => -(-1.0f64 / 1.5).powi(power) / f64::from(power),
    };
    let spare = spare_bits(x);
    let series =
        polynomial((x << spare) - (3 << 29), 30, &(0..=degree).map(term).collect::<Vec<_>>());
    let fixed = |value: f64| (value * 2f64.powi(BITS)).round() as i32;
    let rest = x.like(fixed(libm::log(f64::from(3 << 29) / unit))) - spare * fixed(LN_2);
    let (q, scale) = (series.shift_rounded(29 - BITS) + rest, 2f64.powi(-BITS));
    Approximation { q, scale, error: remainder(degree) + 18.0 * scale, relative_error: 0.0 }
}

/// `exp(−x · step)` for i32 that are not negative, with `bits` bits of fraction, at most 29.
pub fn decay(x: Val, step: f64, bits: i32, tolerance: f64) -> Approximation {
    const FRACTION: i32 = 24;
    /// From this many halvings on, every result rounds to zero.
    const MOST_HALVINGS: f64 = 31.0;
    let halvings_per_step = (step * LOG2_E).min(MOST_HALVINGS);
    let most = (MOST_HALVINGS / halvings_per_step).ceil().min(i32::MAX.into());
    let factor = Factor::nearest(halvings_per_step * 2f64.powi(FRACTION), MultiplierWidth::Bits32);
    let factor = factor.expect("the ratio is less than 2^29");
    let halvings = x.min(most).mul_shift(factor.multiplier, factor.shift);

    // 2^−h = 2^(whole − h) / 2^whole, and the first exponent is at most a half in size.
    let whole = halvings.shift_rounded(FRACTION);
    let term = |power: i32| (1..=power).map(|n| LN_2 / f64::from(n)).product::<f64>();
    let remainder = |degree: i32| 1.5 * term(degree + 1) * 0.5f64.powi(degree + 1);
    let degree = (2..7).find(|&degree| remainder(degree) <= tolerance).unwrap_or(7);
    let coefficients: Vec<_> = (0..=degree).map(term).collect();
    let fraction = polynomial(whole * (1 << FRACTION) - halvings, FRACTION, &coefficients);
    let q = fraction.shift_rounded((whole + (29 - bits)).clamp(0, 31));
    let scale = 2f64.powi(-bits);
    Approximation {
        q,
        scale,
        error: scale / 2.0,
        relative_error: remainder(degree) + 8.0 * ROUNDING,
    }
}
