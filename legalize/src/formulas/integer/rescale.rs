//! Multiplying integers by real numbers, in fixed point.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn, RescaleRounding};

use super::Quantized;
use crate::Val;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MultiplierWidth {
    /// The only one for an i48 sum.
    Bits16,
    Bits32,
}

impl MultiplierWidth {
    /// The widest that RESCALE has for this input.
    pub fn for_input(dtype: DType) -> MultiplierWidth {
        if dtype == DType::I48 { MultiplierWidth::Bits16 } else { MultiplierWidth::Bits32 }
    }

    /// Of the nearest factor to a ratio.
    pub fn relative_error(self) -> f64 {
        2f64.powi(1 - self.dtype().bits() as i32)
    }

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
        let shift = (width.dtype().bits() as i32 - 1 - libm::frexp(ratio).1).min(62);
        (ratio.is_finite() && shift >= 2).then(|| Factor::with_shift(ratio, shift, width))
    }

    /// For a shift at which the multiplier fits.
    pub fn with_shift(ratio: f64, shift: i32, width: MultiplierWidth) -> Factor {
        let most = width.dtype().range().1 as f64;
        Factor { multiplier: (ratio * 2f64.powi(shift)).round().min(most) as i32, shift }
    }

    pub fn ratio(self) -> f64 {
        f64::from(self.multiplier) * 2f64.powi(-self.shift)
    }

    /// Whether RESCALE is defined on values of up to this size.
    pub fn takes(self, magnitude: f64, width: MultiplierWidth) -> bool {
        match width {
            MultiplierWidth::Bits16 => magnitude * self.ratio() < f64::from(i32::MAX - (1 << 16)),
            MultiplierWidth::Bits32 => magnitude < 2f64.powi(self.shift - 1),
        }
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

/// Who reads a tensor that has been widened to i32.
#[derive(Clone, Copy)]
pub enum Reader {
    FirstOperand,
    SecondOperand,
    Reduction,
}

impl<'b> Quantized<'b> {
    /// Times a ratio that RESCALE can hold, rounded once, and saturated to `to`.
    pub fn times(self, ratio: f64, to: DType, zero_point: i32) -> Val<'b> {
        let factor = Factor::nearest(ratio, MultiplierWidth::Bits32);
        self.rescaled(factor.expect("the ratio is less than 2^29"), to, zero_point)
    }

    /// `q − zero_point`, in i32.
    pub fn widened(self, reader: Reader) -> Val<'b> {
        let is_rescalable = match self.q.dtype() {
            DType::I8 => true,
            DType::I16 => self.zero_point == 0,
            _ => false,
        };
        if !is_rescalable || !self.q.builder.target().device.fuses_rescales {
            return self.without_zero_point(DType::I32).q;
        }
        // A device fuses this only into readers of one kind. Each kind gets its own spelling of 1,
        // so that the nodes do not merge.
        let shift = 30 - reader as i32;
        self.rescaled(Factor { multiplier: 1 << shift, shift }, DType::I32, 0)
    }

    /// An elementwise operator on the differences of two tensors, in i32.
    pub fn zip(self, func: Func, other: impl Into<Quantized<'b>>) -> Val<'b> {
        self.widened(Reader::FirstOperand).zip(func, other.into().widened(Reader::SecondOperand))
    }

    fn rescaled(self, factor: Factor, to: DType, zero_point: i32) -> Val<'b> {
        let (width, rounding) = (MultiplierWidth::Bits32, RescaleRounding::Single);
        Rescaling { factors: &[factor], axis: 0, width, rounding, to, zero_point }.apply(self)
    }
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
