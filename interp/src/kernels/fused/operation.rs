//! What a fused program can do to lanes. A lane holds an `f32`, an integer with its sign extended,
//! a bool as 0 or 1, or the bits of an f16 or a bf16.
#![deny(unsafe_code)]

use super::reducer::Reducer;
use crate::kernels::simd::{Arithmetic, ByteLimits};

#[derive(Clone, Copy, Debug, PartialEq)]
// A plain tag is quicker to dispatch on than one that shares a byte with a field.
#[repr(u8)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    /// The second operand less the first.
    SubFrom,
    Join(Reducer),
    /// Keeps NaN.
    Clamp(f32, f32),
    Equal,
    Greater,
    GreaterEqual,
    Ceil,
    Floor,
    Reciprocal,
    Rsqrt,
    Exp,
    Log,
    Sigmoid,
    Tanh,
    Erf,
    Sin,
    Cos,
    Pow,
    IntAdd,
    IntSub,
    IntMul,
    /// Truncates. Dividing by zero gives 0.
    IntDiv,
    IntAbs,
    IntClamp(i32, i32),
    IntEqual,
    IntGreater,
    IntGreaterEqual,
    And,
    Or,
    Xor,
    Clz,
    /// An amount outside 0 to 31 shifts every bit out, here and in the next two.
    ShiftLeft,
    ShiftRight,
    ShiftRightLogical,
    /// Extends the sign of this many low bits.
    Wrap(u32),
    /// Takes a value, a multiplier and a shift.
    Rescale(Scaling),
    Select,
    ToFloat,
    ToInt,
    FromF16,
    ToF16,
    ToBf16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    pub double_round: bool,
    /// Whether no multiplier is negative, and every shift is 32 or more.
    pub has_long_shifts: bool,
    /// The bounds apply before the zero point is added.
    pub min: i32,
    pub max: i32,
    pub zero_point: i32,
}

impl Scaling {
    /// Whether `Vector::short_cut_fixed_point` is exact. After a ReLU no negative result is seen.
    #[inline(always)]
    pub(super) fn allows_short_cut(self) -> bool {
        !self.double_round || self.min >= 0
    }

    /// What [`Scaling::bounded`] does, if its results are bytes.
    pub(super) fn byte_limits(self) -> Option<ByteLimits> {
        let byte = |bound: i32| i8::try_from(bound.checked_add(self.zero_point)?).ok();
        Some(ByteLimits { zero_point: byte(0)?, min: byte(self.min)?, max: byte(self.max)? })
    }

    #[inline(always)]
    pub(super) fn bounded<V: Arithmetic>(self, scaled: V) -> V {
        scaled.int_max(V::int(self.min)).int_min(V::int(self.max)).int_add(V::int(self.zero_point))
    }
}

impl Operation {
    /// The operation that does the same with its two operands exchanged, if there is one.
    pub(super) fn swapped(self) -> Option<Operation> {
        use Operation::*;
        match self {
            Add | Mul | Equal | IntAdd | IntMul | IntEqual | And | Or | Xor => Some(self),
            Sub => Some(SubFrom),
            _ => None,
        }
    }
}
