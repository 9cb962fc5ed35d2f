//! Integer arithmetic on quantized tensors, at any width and rounding.
//!
//! Each formula says exactly what it computes, and chooses nothing. The pass that fuses quantized
//! graphs decides where to use them, and a front end whose arithmetic is fixed may call them itself.

mod functions;
mod norm;
mod rescale;
mod resize;
mod softmax;
mod table;

pub use functions::{Floating, inverse_root, reciprocal};
pub use norm::{Norm, centred_exactly};
pub use rescale::{Factor, MultiplierWidth, Reader, Rescaling};
pub use resize::bilinear_by_convolutions;
pub use softmax::Powers;
pub use table::{interpolate, interpolated_entry, look_up, look_up_wide};
use tosalize_dialects::nn::Func;
use tosalize_dialects::{DType, Scalar};

use crate::{IntoVal, Val};

/// Integers that stand for multiples of `q − zero_point`.
#[derive(Clone, Copy)]
pub struct Quantized<'b> {
    pub q: Val<'b>,
    pub zero_point: i32,
}

/// `q · scale`, with `q` in i32, is off by at most `error` plus `relative_error` of the true value.
#[derive(Clone, Copy)]
pub struct Approximation<'b> {
    pub q: Val<'b>,
    pub scale: f64,
    pub error: f64,
    pub relative_error: f64,
}

impl<'b> From<Val<'b>> for Quantized<'b> {
    fn from(q: Val<'b>) -> Quantized<'b> {
        Quantized { q, zero_point: 0 }
    }
}

impl<'b> Val<'b> {
    /// The whole product of two i32, shifted right and rounded. The result must fit i32.
    pub fn mul_shift(self, other: impl IntoVal<'b>, shift: i32) -> Val<'b> {
        match shift {
            0 => self * other,
            _ => self.zip(Func::MulShift { shift: shift as u8 }, other),
        }
    }

    /// Shifted right, with ties going up.
    pub fn shift_rounded(self, amount: impl IntoVal<'b>) -> Val<'b> {
        self.zip(Func::ShiftRightRounded, amount)
    }
}

impl<'b> Quantized<'b> {
    /// The same differences in a signed type of at least 8 bits.
    pub fn signed(self) -> Quantized<'b> {
        match self.q.dtype() {
            dtype if dtype.bits() < 8 => Quantized { q: self.q.cast(DType::I8), ..self },
            dtype if dtype.is_unsigned() => {
                let half = 1 << (dtype.bits() - 1);
                Quantized {
                    q: (self.q ^ half).cast(dtype.signed()),
                    zero_point: self.zero_point - half,
                }
            }
            _ => self,
        }
    }

    /// The differences themselves, in a type that holds them.
    pub fn without_zero_point(self, dtype: DType) -> Quantized<'b> {
        Quantized { q: self.q.cast(dtype) - self.zero_point, zero_point: 0 }
    }
}

/// Undoes [`Quantized::signed`] for a tensor that was of the unsigned type `to`.
pub fn to_unsigned(x: Val, to: DType) -> Val {
    (x ^ Scalar::lowest(x.dtype())).cast(to)
}
