//! Softmax without floats: the power of each element's distance from the greatest, and then its
//! share of their sum.

use tosalize_dialects::DType;
use tosalize_dialects::nn::Reduction;

use super::functions::{decay, logarithm};
use super::{Approximation, Quantized, Reader, interpolate, look_up_wide, reciprocal};
use crate::Val;

/// The most that the powers may add up to is 2 to this power: half of i32.
const SUM_BITS: i32 = 30;
const MOST_LENGTH: i64 = 1 << 20;

/// `exp(x − max x)` along an axis.
pub struct Powers<'b> {
    /// In i32, where 1 is about `unit`.
    q: Val<'b>,
    unit: f64,
    axis: usize,
    length: f64,
    /// Of one power, and of all along the axis together. Both come on top of the relative error.
    error: f64,
    total_error: f64,
    relative_error: f64,
}

fn length_of(x: Val, axis: usize) -> Option<f64> {
    x.dim(axis).int().filter(|&length| length <= MOST_LENGTH).map(|length| length as f64)
}

fn bits_of(count: f64) -> i32 {
    libm::log2(count).ceil() as i32
}

/// `x − max x`, in i32.
fn below_greatest(x: Val, axis: usize) -> Val {
    let greatest = Quantized::from(x.reduce(Reduction::Max, [axis]));
    Quantized::from(x).widened(Reader::FirstOperand) - greatest.widened(Reader::SecondOperand)
}

/// Each of these takes integers that are `step` apart, along an axis that has a fixed size.
impl<'b> Powers<'b> {
    /// For i8, in the fewest operators. It needs the int16 extension. The table holds the roots of
    /// the powers, whose squares then have twice its bits.
    pub fn by_squares(x: Val<'b>, step: f64, axis: usize) -> Option<Powers<'b>> {
        const TOP: f64 = i16::MAX as f64;
        let length = length_of(x, axis)?;
        // Every argument falls on an entry.
        let argument = Quantized::from(below_greatest(x, axis)).times(128.0, DType::I16, 0);
        let entry =
            |index: i32| (libm::exp(f64::from(index.min(0)) * step / 2.0) * TOP).round() as i32;
        let roots =
            Quantized::from(interpolate(argument, &(-256..=256).map(entry).collect::<Vec<_>>()));
        let shift = bits_of(length);
        let q = roots
            .widened(Reader::FirstOperand)
            .mul_shift(roots.widened(Reader::SecondOperand), shift);
        let unit = TOP * TOP * 2f64.powi(-shift);
        // A square is off by twice its root times the root's error, and the roots add up to at
        // most √length times the sum.
        let rounding = 0.5 / unit + 0.25 / (TOP * TOP);
        let (error, total_error) = (1.0 / TOP + rounding, length.sqrt() / TOP + length * rounding);
        Some(Powers { q, unit, axis, length, error, total_error, relative_error: 0.0 })
    }

    /// For i8, with a table for each of three bytes.
    pub fn by_tables(x: Val<'b>, step: f64, axis: usize) -> Option<Powers<'b>> {
        let (length, unit) = (length_of(x, axis)?, 8e6);
        let entries =
            (-255..=0).map(|below| (libm::exp(f64::from(below) * step) * unit).round() as i32);
        let q = look_up_wide((below_greatest(x, axis) + 127).cast(DType::I8), entries, 3);
        let error = 0.5 / unit;
        Some(Powers {
            q,
            unit,
            axis,
            length,
            error,
            total_error: length * error,
            relative_error: 0.0,
        })
    }

    /// For any integers whose differences fit i32, to about this relative error.
    pub fn by_series(x: Val<'b>, step: f64, axis: usize, tolerance: f64) -> Option<Powers<'b>> {
        let length = length_of(x, axis)?;
        // With more bits than the first choice has, the sum takes two parts.
        let bits = match length * length * 2f64.powi(-SUM_BITS) <= tolerance / 2.0 {
            true => SUM_BITS - bits_of(length),
            false => 2 * SUM_BITS - bits_of(length * length),
        };
        let greatest = Quantized::from(x.reduce(Reduction::Max, [axis]));
        let distance = greatest.widened(Reader::FirstOperand)
            - Quantized::from(x).widened(Reader::SecondOperand);
        let Approximation { q, scale, error, relative_error } =
            decay(distance, step, bits.min(29), tolerance / 4.0);
        let (unit, total_error) = (1.0 / scale, length * error);
        Some(Powers { q, unit, axis, length, error, total_error, relative_error })
    }

    /// The sum, and the value that 1 has in it.
    fn sum(&self) -> Approximation<'b> {
        // Where the sum would overflow, the low bits are added up on their own.
        let low_bits = (bits_of(self.length * self.unit) - SUM_BITS).max(0);
        let high = self.q >> low_bits;
        let mut q = high.sum([self.axis]);
        if low_bits > 0 {
            q = q + (self.q - high * (1 << low_bits)).sum([self.axis]).shift_rounded(low_bits);
        }
        let scale = 2f64.powi(low_bits) / self.unit;
        let relative_error = self.relative_error + self.total_error + scale / 2.0;
        Approximation { q, scale, error: 0.0, relative_error }
    }

    pub fn shares(&self, tolerance: f64) -> Approximation<'b> {
        let sum = self.sum();
        let inverse = reciprocal(sum.q, tolerance / 4.0);
        // The sum is at least 1, so its inverse has room for this many bits.
        let bits = 29 + libm::log2(0.99 / sum.scale).floor() as i32;
        let shift = bits + bits_of(self.unit * sum.scale * 0.99) - 29;
        let q = self.q.mul_shift(inverse.with_fraction_bits(bits), shift);
        let rounding = self.length * 2f64.powi(-27);
        let relative = sum.relative_error + self.relative_error + inverse.relative_error + rounding;
        let scale = 2f64.powi(-29);
        Approximation {
            q,
            scale,
            error: self.error + scale,
            relative_error: relative * (1.0 + relative),
        }
    }

    pub fn logarithm_of_sum(&self, tolerance: f64) -> Approximation<'b> {
        let sum = self.sum();
        let result = logarithm(sum.q, 1.0 / sum.scale, tolerance);
        Approximation { error: result.error + 2.0 * sum.relative_error, ..result }
    }
}
