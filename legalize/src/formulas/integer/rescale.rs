//! Multiplying integers by real numbers, in fixed point.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Nn, RescaleRounding};

use super::Quantized;
use crate::Val;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MultiplierWidth {
    /// The only one for an i48 sum.
    Bits16,
    Bits32,
}

impl MultiplierWidth {
    fn dtype(self) -> DType {
        match self {
            MultiplierWidth::Bits16 => DType::I16,
            MultiplierWidth::Bits32 => DType::I32,
        }
    }
}

/// The number `multiplier / 2^shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    pub multiplier: i32,
    pub shift: i32,
}

impl Factor {
    /// The nearest one to a ratio that is not negative, or `None` if that is too large for RESCALE.
    pub fn nearest(ratio: f64, width: MultiplierWidth) -> Option<Factor> {
        let dtype = width.dtype();
        let shift = (dtype.bits() as i32 - 1 - libm::frexp(ratio).1).min(62);
        let multiplier = (ratio * 2f64.powi(shift)).round().min(dtype.range().1 as f64) as i32;
        (ratio.is_finite() && shift >= 2).then_some(Factor { multiplier, shift })
    }

    /// Whether RESCALE, with 32-bit multipliers, is defined on values of up to this size.
    pub fn takes(self, magnitude: f64) -> bool {
        magnitude < 2f64.powi(self.shift - 1)
    }
}

/// From one quantization to another.
pub struct Rescaling<'r> {
    /// One for the whole tensor, or one for each index of `axis`.
    pub factors: &'r [Factor],
    pub axis: usize,
    pub width: MultiplierWidth,
    pub rounding: RescaleRounding,
    /// The type that the result is saturated to.
    pub to: DType,
    pub zero_point: i32,
}

impl Rescaling<'_> {
    pub fn apply<'b>(&self, Quantized { q, zero_point }: Quantized<'b>) -> Val<'b> {
        let (b, factors) = (q.builder, self.factors.iter());
        let along_last_axis = |x: Val<'b>| {
            x.in_low_rank(|x| {
                let multipliers =
                    b.vector(self.width.dtype(), factors.clone().map(|f| f.multiplier));
                let shifts = b.vector(DType::I8, factors.map(|f| f.shift));
                let zero_points = [zero_point, self.zero_point];
                let op = Nn::Rescale { zero_points, to: self.to, rounding: self.rounding };
                b.apply(op, &[x, multipliers, shifts])
            })
        };
        let last = q.rank().saturating_sub(1);
        match self.factors.len() {
            1 => along_last_axis(q),
            _ => along_last_axis(q.move_axis(self.axis, last)).move_axis(last, self.axis),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_factor_uses_all_the_bits_of_its_multiplier() {
        let nearest = |ratio, width| Factor::nearest(ratio, width).map(|f| (f.multiplier, f.shift));
        assert_eq!(nearest(0.75, MultiplierWidth::Bits32), Some((3 << 29, 31)));
        assert_eq!(nearest(0.1, MultiplierWidth::Bits16), Some((26_214, 18)));
        assert_eq!(nearest(0.999_999, MultiplierWidth::Bits16), Some((32_767, 15)));
        assert_eq!(nearest(2f64.powi(-50), MultiplierWidth::Bits32), Some((1 << 12, 62)));
        assert_eq!(nearest(1e5, MultiplierWidth::Bits16), None);
    }
}
