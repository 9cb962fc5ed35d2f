//! Integer arithmetic on quantized tensors, at any width and rounding.
//!
//! Each formula says exactly what it computes, and chooses nothing. The pass that fuses quantized
//! graphs decides where to use them, and a front end whose arithmetic is fixed may call them itself.

mod rescale;
mod softmax;
mod table;

pub use rescale::{Factor, MultiplierWidth, Rescaling};
pub use softmax::{Shares, softmax};
pub use table::{look_up, look_up_wide};
use tosalize_dialects::{DType, Scalar};

use crate::Val;

/// Integers that stand for multiples of `q − zero_point`.
#[derive(Clone, Copy)]
pub struct Quantized<'b> {
    pub q: Val<'b>,
    pub zero_point: i32,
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
