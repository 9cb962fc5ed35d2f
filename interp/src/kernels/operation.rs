//! What a fused program can do to lanes. A lane holds an `f32`, an integer with its sign extended,
//! a bool as 0 or 1, or the bits of an f16 or a bf16.

use super::machine::{BLOCK, HalfBlock, Operand, Operands, block, load};
use super::math;
use super::reduce::Reducer;
use super::simd::Vector;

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

#[inline(always)]
pub(super) fn clamp<V: Vector>(x: V, min: f32, max: f32) -> V {
    V::float(max).if_less(V::float(min).if_greater(x))
}

#[inline(always)]
fn truth<V: Vector>(mask: V::Mask) -> V {
    V::select(mask, V::int(1), V::int(0))
}

#[inline(always)]
fn is_shift<V: Vector>(amount: V) -> V::Mask {
    amount.and(V::int(!31)).int_equal(V::int(0))
}

fn on_floats(each: fn(f32, f32) -> f32) -> impl Fn(i32, i32) -> i32 {
    move |a, b| each(f32::from_bits(a as u32), f32::from_bits(b as u32)).to_bits() as i32
}

/// The first operand is `block`.
#[inline(always)]
pub(super) unsafe fn apply<V: Vector>(
    operation: &Operation,
    block: [V; BLOCK],
    operands: &Operands,
) -> [V; BLOCK] {
    macro_rules! map {
        (|$a:ident| $result:expr) => {
            block!(|index| {
                let $a = block[index];
                $result
            })
        };
        (|$a:ident, $b:ident| $result:expr) => {
            match operands.others[0] {
                Operand::Constant(lane) => {
                    let $b = V::int(lane);
                    map!(|$a| $result)
                }
                Operand::Slot(slot) => {
                    let second: [V; BLOCK] = unsafe { load(operands.address(slot)) };
                    block!(|index| {
                        let ($a, $b) = (block[index], second[index]);
                        $result
                    })
                }
            }
        };
        (|$a:ident, $b:ident, $c:ident| $result:expr) => {{
            let [second, third]: [[V; BLOCK]; 2] =
                unsafe { [operands.read(operands.others[0]), operands.read(operands.others[1])] };
            block!(|index| {
                let ($a, $b, $c) = (block[index], second[index], third[index]);
                $result
            })
        }};
    }
    macro_rules! long {
        (|$x:ident, $index:pat_param| $result:expr) => {
            unsafe {
                operands.by_half(
                    block,
                    #[cfg_attr(not(debug_assertions), inline(always))]
                    |$x: HalfBlock<V>, $index| $result,
                )
            }
        };
    }
    use Operation::*;
    match *operation {
        Add | Join(Reducer::Sum) => map!(|a, b| a.add(b)),
        Sub => map!(|a, b| a.sub(b)),
        SubFrom => map!(|a, b| b.sub(a)),
        Mul | Join(Reducer::Product) => map!(|a, b| a.mul(b)),
        Join(Reducer::Max) => map!(|a, b| Reducer::Max.join(a, b)),
        Join(Reducer::Min) => map!(|a, b| Reducer::Min.join(a, b)),
        Join(Reducer::MaxIgnoringNan) => map!(|a, b| Reducer::MaxIgnoringNan.join(a, b)),
        Join(Reducer::MinIgnoringNan) => map!(|a, b| Reducer::MinIgnoringNan.join(a, b)),
        Join(Reducer::IntMax) => map!(|a, b| a.int_max(b)),
        Join(Reducer::IntMin) => map!(|a, b| a.int_min(b)),
        Clamp(min, max) => map!(|x| clamp(x, min, max)),
        Equal => map!(|a, b| truth(a.equal(b))),
        Greater => map!(|a, b| truth(b.less(a))),
        GreaterEqual => map!(|a, b| truth(b.less_equal(a))),
        Ceil => map!(|x| x.ceil()),
        Floor => map!(|x| x.floor()),
        Reciprocal => map!(|x| V::float(1.0).div(x)),
        Rsqrt => map!(|x| V::float(1.0).div(x.sqrt())),
        Exp => long!(|x, _| math::exp(x)),
        Log => long!(|x, _| math::log(x)),
        Sigmoid => long!(|x, _| math::sigmoid(x)),
        Tanh => long!(|x, _| math::tanh(x)),
        Erf => long!(|x, _| math::erf(x)),
        Sin => unsafe { operands.by_lane(block, on_floats(|x, _| libm::sinf(x))) },
        Cos => unsafe { operands.by_lane(block, on_floats(|x, _| libm::cosf(x))) },
        Pow => unsafe { operands.by_lane(block, on_floats(libm::powf)) },
        IntAdd | Join(Reducer::IntSum) => map!(|a, b| a.int_add(b)),
        IntSub => map!(|a, b| a.int_sub(b)),
        IntMul => map!(|a, b| a.int_mul(b)),
        IntAbs => map!(|x| x.int_max(V::int(0).int_sub(x))),
        IntClamp(min, max) => map!(|x| x.int_max(V::int(min)).int_min(V::int(max))),
        IntEqual => map!(|a, b| truth(a.int_equal(b))),
        IntGreater => map!(|a, b| truth(b.int_less(a))),
        IntGreaterEqual => map!(|a, b| V::select(a.int_less(b), V::int(0), V::int(1))),
        And => map!(|a, b| a.and(b)),
        Or => map!(|a, b| a.or(b)),
        Xor => map!(|a, b| a.xor(b)),
        Clz => unsafe { operands.by_lane(block, |x, _| x.leading_zeros() as i32) },
        ShiftLeft => {
            map!(|a, b| V::select(is_shift(b), a.shift_left(b.and(V::int(31))), V::int(0)))
        }
        ShiftRight => map!(|a, b| a.shift_right(V::select(is_shift(b), b, V::int(31)))),
        ShiftRightLogical => unsafe {
            operands.by_lane(block, |a, b| (a as u32).unbounded_shr(b as u32) as i32)
        },
        Wrap(bits) => {
            let spare = V::int(32 - bits as i32);
            map!(|x| x.shift_left(spare).shift_right(spare))
        }
        Rescale { double_round, min, max, zero_point } => long!(|x, index| {
            let multiplier = operands.vector(operands.others[0], index);
            let shift: HalfBlock<V> = operands.vector(operands.others[1], index);
            let int = HalfBlock::<V>::int;
            // The lanes past the end of a row are zero, which is no shift.
            let scaled = x.fixed_point(multiplier, shift.int_max(int(1)), double_round);
            scaled.int_max(int(min)).int_min(int(max)).int_add(int(zero_point))
        }),
        Select => map!(|condition, a, b| V::select(condition.int_equal(V::int(0)), b, a)),
        ToFloat => map!(|x| x.int_to_float()),
        ToInt => map!(|x| math::to_int(x)),
        FromF16 => long!(|x, _| math::from_f16(x)),
        ToF16 => long!(|x, _| math::to_f16(x)),
        ToBf16 => long!(|x, _| math::to_bf16(x)),
    }
}
