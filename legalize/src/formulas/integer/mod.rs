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
use tosalize_dialects::nn::{Func, Nn, RescaleRounding};
use tosalize_dialects::{DType, Scalar};

use crate::{IntoVal, Val};

/// How many tensors are looked at to find the signed form of an unsigned one.
const MOST_VISITS: usize = 128;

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

    /// Any i32 plus a zero point, in a narrower type. An i48 must fit i32.
    pub fn saturated(self, to: DType, zero_point: i32) -> Val<'b> {
        // With a multiplier of 16 bits, RESCALE is defined on all of i32.
        let (factors, width) =
            (&[Factor { multiplier: 1 << 14, shift: 14 }], MultiplierWidth::Bits16);
        Rescaling { factors, axis: 0, width, rounding: RescaleRounding::Single, to, zero_point }
            .apply(self.into())
    }

    /// An i32 shifted right, with ties going away from zero.
    pub fn shift_away(self, amount: impl IntoVal<'b>) -> Val<'b> {
        let (amount, sign) = (amount.beside(self), self >> 31);
        match amount.uniform().map(Scalar::int) {
            Some(0) => self,
            Some(_) => (self + sign).shift_rounded(amount),
            None => (self + sign.max(-amount)).shift_rounded(amount),
        }
    }
}

impl<'b> Quantized<'b> {
    /// The same differences in a signed type of at least 8 bits.
    pub fn signed(self) -> Quantized<'b> {
        match self.q.dtype() {
            dtype if dtype.bits() < 8 => Quantized { q: self.q.cast(DType::I8), ..self },
            dtype if dtype.is_unsigned() => {
                let half = 1 << (dtype.bits() - 1);
                let q = before_to_unsigned(self.q, 0, &mut { MOST_VISITS });
                let q = q.unwrap_or_else(|| (self.q ^ half).cast(dtype.signed()));
                Quantized { q, zero_point: self.zero_point - half }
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

/// The signed integers that an unsigned tensor was made from, moved as it has been since. A chain of
/// unsigned operators is thus converted only at its ends.
fn before_to_unsigned<'b>(x: Val<'b>, depth: usize, visits: &mut usize) -> Option<Val<'b>> {
    const MOST_DEPTH: usize = 5;
    *visits = visits.checked_sub(1)?;
    let (signed, half) = (x.dtype().signed(), 1 << (x.dtype().bits() - 1));
    if x.is_constant() {
        return (depth > 0).then(|| (x ^ half).cast(signed));
    }
    let (mut op, mut operands) = x.produced_by(|_| depth < MOST_DEPTH)?;
    let data = match &mut op {
        Nn::Map(Func::Cast { .. }) => {
            let (_, sides) = operands[0].produced_by(|op| *op == Nn::Map(Func::Xor))?;
            let flips = sides[1].uniform()?.int() == -half && sides[0].has_shape(&x.shape());
            return (flips && sides[0].dtype() == signed).then_some(sides[0]);
        }
        Nn::Pad { value, .. } => {
            *value = Scalar::Int(value.int() - half);
            1
        }
        Nn::Concat { .. } => operands.len(),
        Nn::Reshape { .. } | Nn::Transpose { .. } | Nn::Slice { .. } | Nn::Tile { .. } => 1,
        Nn::Reverse { .. } | Nn::Gather { .. } | Nn::Resize { bilinear: false, .. } => 1,
        _ => return None,
    };
    for operand in &mut operands[..data] {
        *operand = before_to_unsigned(*operand, depth + 1, visits)?;
    }
    Some(x.builder.apply(op, &operands))
}
