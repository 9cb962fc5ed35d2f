//! What a fused program can do to lanes. A lane holds an `f32`, an integer with its sign extended,
//! a bool as 0 or 1, or the bits of an f16 or a bf16.
#![deny(unsafe_code)]

use super::reducer::Reducer;

#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// Takes a value, a multiplier and a shift. The bounds apply before the zero point is added.
    Rescale {
        double_round: bool,
        min: i32,
        max: i32,
        zero_point: i32,
    },
    Select,
    ToFloat,
    ToInt,
    FromF16,
    ToF16,
    ToBf16,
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
