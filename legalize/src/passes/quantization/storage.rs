//! How real numbers are stored as integers.

use tosalize_dialects::nn::{Func, Nn, Ties};
use tosalize_dialects::{DType, Tensor};

use crate::Val;

/// What the integers of a quantized tensor stand for: `(q − zero_point) · scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    pub scale: f64,
    pub zero_point: i32,
}

impl Quantization {
    /// The integers of `dtype` that stand for these numbers. It divides in f32, as the frameworks do.
    pub fn quantized(self, reals: &Tensor, dtype: DType) -> Tensor {
        let (least, greatest) = dtype.range();
        let stored = |real: f64| {
            let steps = (real as f32 / self.scale as f32).round_ties_even() as i128;
            steps.saturating_add(self.zero_point.into()).clamp(least, greatest)
        };
        Tensor::collect(dtype, reals.shape(), reals.scalars().map(|real| stored(real.float())))
    }

    /// What these integers stand for, in `dtype`.
    pub fn dequantized(self, stored: &Tensor, dtype: DType) -> Tensor {
        let reals =
            stored.scalars().map(|code| (code.float() - f64::from(self.zero_point)) * self.scale);
        Tensor::collect(dtype, stored.shape(), reals)
    }

    /// If there is one known, positive scale and one known zero point.
    pub(super) fn of(scale: Val, zero_point: Val) -> Option<Quantization> {
        let scale = scale.uniform()?.float();
        (scale > 0.0 && scale.is_finite()).then_some(Quantization {
            scale,
            zero_point: zero_point.uniform()?.int().try_into().ok()?,
        })
    }
}

/// What a Quantize asks for. Everything is computed in signed types, and an unsigned tensor is
/// that plus half its range.
#[derive(Clone, Copy)]
pub struct Storage {
    /// i8 or i16.
    pub dtype: DType,
    pub scale: f64,
    pub zero_point: i32,
    pub ties: Ties,
    /// A factor of the tolerance.
    pub slack: f64,
}

impl Storage {
    pub fn new(declared: DType, quantization: Quantization, ties: Ties) -> Storage {
        let offset = if declared.is_unsigned() { 1 << (declared.bits() - 1) } else { 0 };
        let Quantization { scale, zero_point } = quantization;
        Storage {
            dtype: declared.signed(),
            scale,
            zero_point: zero_point - offset,
            ties,
            slack: 1.0,
        }
    }

    pub fn quantization(self) -> Quantization {
        Quantization { scale: self.scale, zero_point: self.zero_point }
    }

    /// The least and the greatest number that it holds.
    pub fn range(self) -> [f64; 2] {
        let (least, greatest) = self.dtype.range();
        [least, greatest].map(|end| (end as f64 - f64::from(self.zero_point)) * self.scale)
    }

    /// The size from which on every number saturates.
    pub fn reach(self) -> f64 {
        let [least, greatest] = self.range();
        greatest.max(-least) + self.scale
    }

    /// The most error that a result may have before it is rounded. TOSA's own multipliers and
    /// tables for 16 bits are off by a step or more.
    pub fn tolerance(self) -> f64 {
        self.slack * self.scale * if self.dtype == DType::I8 { 0.5 } else { 4.0 }
    }

    /// The integer for a number, as the float operator gives it.
    pub fn stored(self, real: f64) -> f64 {
        let (least, greatest) = self.dtype.range();
        let steps = self.ties.round(f64::from(real as f32 / self.scale as f32));
        (steps + f64::from(self.zero_point)).clamp(least as f64, greatest as f64)
    }

    /// The float operator. It folds on constants.
    pub fn in_float(self, x: Val) -> Val {
        let op = Nn::Map(Func::Quantize { to: self.dtype, ties: self.ties });
        x.builder.apply(op, &[x, x.like(self.scale), x.builder.scalar(self.dtype, self.zero_point)])
    }
}
