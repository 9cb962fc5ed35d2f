//! Dividing each row by its length, as all the norms do.
//!
//! A row may be nearly flat or may span the whole range, so each gets a binary exponent of its own.

use tosalize_dialects::DType;
use tosalize_dialects::nn::Func;

use super::{Approximation, Quantized, Reader, inverse_root};
use crate::Val;

/// No row is scaled again for a relative error that is below this.
const ENOUGH: f64 = 1.0 / (1 << 18) as f64;
const MOST_ROUNDS: usize = 5;
const I32_HALF: f64 = (1 << 30) as f64;

/// `d / √max(Σd² + epsilon, floor)`, with the sum over the axes. A row of zeros gives zeros.
pub struct Norm<'n> {
    pub axes: &'n [usize],
    /// The number of elements in a row.
    pub length: f64,
    pub epsilon: f64,
    pub floor: f64,
}

/// `x − mean x`, times the length of a row, which leaves no fraction. The result must fit i32.
pub fn centred_exactly<'b>(x: Val<'b>, axes: &[usize], length: f64) -> Val<'b> {
    let [terms, summed] =
        [Reader::FirstOperand, Reader::Reduction].map(|reader| Quantized::from(x).widened(reader));
    terms * length - summed.sum(axes.iter().copied())
}

/// A constant times a tensor of powers of two. The result must fit i32.
fn constant_times(constant: f64, powers: Val) -> Val {
    let shift = (30 - libm::frexp(constant).1).clamp(0, 62);
    powers.mul_shift((constant * 2f64.powi(shift)).round(), shift)
}

impl Norm<'_> {
    fn sum<'b>(&self, x: Val<'b>) -> Val<'b> {
        x.sum(self.axes.iter().copied())
    }

    /// For i8, of which `d` is the distance from the zero point or, if it `is_centred`, from the
    /// mean. The squares add up exactly, so one pass over them is enough.
    pub fn of_bytes<'b>(&self, x: Quantized<'b>, is_centred: bool) -> Option<Approximation<'b>> {
        const BITS: i32 = 28;
        let (length, added) = (self.length, self.epsilon.max(self.floor).ceil());
        let most_square = if is_centred { 129.0 * 129.0 } else { 255.0 * 255.0 };
        (length * most_square + added < I32_HALF).then_some(())?;

        // Distances are taken from the whole number that is nearest to the mean, and `excess`,
        // their sum, makes up for the rest: Σd² = Σdistance² − excess² / length.
        let (distances, excess) = match is_centred {
            true => {
                let raw = Quantized::from(x.q);
                let total = self.sum(raw.widened(Reader::Reduction));
                let mean =
                    Quantized::from(Quantized::from(total).times(1.0 / length, DType::I8, 0));
                let distances =
                    raw.widened(Reader::FirstOperand) - mean.widened(Reader::SecondOperand);
                (distances, Some(total - mean.widened(Reader::Reduction) * length))
            }
            false => (x.widened(Reader::FirstOperand), None),
        };
        let mean_distance = excess.map(|excess| constant_times(I32_HALF / length, excess));
        let squares = self.sum(distances * distances);
        let half = (((squares + added.max(1.0)).map(Func::Clz) - 2) >> 1).clamp(0, 14);
        let power = squares.like(1) << (half + half);
        let mut total = squares * power;
        if let Some((excess, mean_distance)) = excess.zip(mean_distance) {
            // No more than half cancels, since each distance is at most its square.
            total = total - (excess * power).mul_shift(mean_distance, 30);
        }
        if self.epsilon > 0.0 {
            total = total + constant_times(self.epsilon, power);
        }
        if self.floor > 0.0 {
            total = total.max(constant_times(self.floor, power));
        }
        let mut inverse = inverse_root(total.max(1), ENOUGH);
        inverse.shift = inverse.shift - half;
        let factor = inverse.with_fraction_bits(BITS);
        let mut q = distances * factor;
        if let Some(mean_distance) = mean_distance {
            q = q - factor.mul_shift(mean_distance, 30);
        }
        let scale = 2f64.powi(-BITS);
        let rounding = (length * most_square + added).sqrt() * scale + 2f64.powi(-24);
        Some(Approximation {
            q,
            scale,
            error: 2.0 * scale,
            relative_error: inverse.relative_error + rounding,
        })
    }

    /// For i32 whose squares add up to at most `most_total`, and in a row that is not all zeros to
    /// at least `least_total`.
    ///
    /// Each round scales a row up as far as the sum of the round before allows, so that less of
    /// its squares is rounded away.
    pub fn of_words<'b>(
        &self,
        d: Val<'b>,
        [least_total, most_total]: [f64; 2],
    ) -> Option<Approximation<'b>> {
        let most_length = (most_total + self.epsilon).max(self.floor).sqrt();
        // A scaled row is `d · 2^(exponent − down)`, and its length is at most 2^30.
        let spare = libm::log2(I32_HALF / most_length).floor() as i32;
        let (down, first) = ((-spare).max(0), spare.clamp(0, 15));
        (down <= 16).then_some(())?;
        // The most by which rounding moves a sum.
        let slack = (self.length / 2.0 + self.length.sqrt() + 2.0).ceil();
        let least_total = (least_total + self.epsilon).max(self.floor);
        let least_at = |exponent: i32| least_total * 4f64.powi(exponent - down) / I32_HALF;

        let sum_at = |squares: Val<'b>, power: Val<'b>| {
            let square = |constant: f64| {
                let root = constant_times(constant.sqrt() * 2f64.powi(-down), power);
                root.mul_shift(root, 30)
            };
            let total = self.sum(squares);
            let total = if self.epsilon > 0.0 { total + square(self.epsilon) } else { total };
            if self.floor > 0.0 { total.max(square(self.floor)) } else { total }
        };
        let (mut exponent, mut least) = (d.like(first), least_at(first));
        let mut total = sum_at(d.mul_shift(d, 30 + 2 * (down - first)), d.like(1 << first));
        let mut scaled = d;
        for _ in 0..MOST_ROUNDS {
            let more = (((total + slack).map(Func::Clz) - 2) >> 1).max(0);
            exponent = (exponent + more).clamp(0, 30);
            let power = d.like(1) << exponent;
            scaled = d.mul_shift(power, down);
            total = sum_at(scaled.mul_shift(scaled, 30), power);
            least = (I32_HALF / 4.0 * least / (least + 2.0 * slack)).min(least_at(30));
            if slack / least <= ENOUGH || least >= I32_HALF / 8.0 {
                break;
            }
        }
        (least >= 16.0 * slack).then_some(())?;
        let inverse = inverse_root(total.max(1), ENOUGH);
        let bits = 28 + (libm::log2(least - slack) / 2.0).floor() as i32;
        // The squares have lost 30 bits, and so their root 15.
        let q = scaled.mul_shift(inverse.with_fraction_bits(bits), bits + 15 - 29);
        let rounding = 0.6 * slack / least + 2f64.powi(15 - bits);
        Some(Approximation {
            q,
            scale: 2f64.powi(-29),
            error: 2f64.powi(-29) + 1.0 / (least * I32_HALF).sqrt(),
            relative_error: inverse.relative_error + rounding,
        })
    }
}
