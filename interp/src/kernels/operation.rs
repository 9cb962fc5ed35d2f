//! What a fused program can do to lanes. A lane holds an `f32`, an integer with its sign extended,
//! a bool as 0 or 1, or the bits of an f16 or a bf16.

use super::math;
use super::rows::{Rows, Target};
use super::simd::Vector;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Add,
    Sub,
    Mul,
    /// `a·b + c`, rounded twice as the two operators are.
    MulAdd,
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
    /// `x·sigmoid(x)`.
    Silu,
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

/// A way to join two values that can also join many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    Sum,
    Product,
    Max,
    Min,
    MaxIgnoringNan,
    MinIgnoringNan,
    IntSum,
    IntMax,
    IntMin,
}

/// Evaluates `$body` with `$known` as a constant that equals `$reducer`.
macro_rules! with_constant_reducer {
    ($reducer:expr, $known:ident => $body:expr) => {
        with_constant_reducer!($reducer, $known => $body;
            Sum Product Max Min MaxIgnoringNan MinIgnoringNan IntSum IntMax IntMin)
    };
    ($reducer:expr, $known:ident => $body:expr; $($name:ident)+) => {
        match $reducer {$(
            Reducer::$name => {
                const $known: Reducer = Reducer::$name;
                $body
            }
        )+}
    };
}

impl Reducer {
    pub(super) fn identity(self) -> i32 {
        let float = |value: f32| value.to_bits() as i32;
        match self {
            Reducer::Sum => float(-0.0),
            Reducer::Product => float(1.0),
            Reducer::Max => float(f32::NEG_INFINITY),
            Reducer::Min => float(f32::INFINITY),
            Reducer::MaxIgnoringNan | Reducer::MinIgnoringNan => float(f32::NAN),
            Reducer::IntSum => 0,
            Reducer::IntMax => i32::MIN,
            Reducer::IntMin => i32::MAX,
        }
    }

    #[inline(always)]
    pub(super) fn join<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Reducer::Sum => a.add(b),
            Reducer::Product => a.mul(b),
            Reducer::Max => V::select(b.equal(b), b.if_greater(a), b),
            Reducer::Min => V::select(a.equal(a), a.if_less(b), a),
            Reducer::MaxIgnoringNan => V::select(a.equal(a), b.if_greater(a), b),
            Reducer::MinIgnoringNan => V::select(b.equal(b), a.if_less(b), a),
            Reducer::IntSum => a.int_add(b),
            Reducer::IntMax => a.int_max(b),
            Reducer::IntMin => a.int_min(b),
        }
    }

    pub(super) unsafe fn reduce<V: Vector>(self, target: Target, from: Rows, length: usize) {
        with_constant_reducer!(self, KNOWN => unsafe {
            target.reduce(from, length, KNOWN.identity(), #[inline(always)] |a: V, b| KNOWN.join(a, b))
        });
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
fn by_lane<V: Vector>(a: V, b: V, each: impl Fn(i32, i32) -> i32) -> V {
    let (a, b) = (a.lanes(), b.lanes());
    V::from_fn(|lane| each(a[lane], b[lane]))
}

#[inline(always)]
fn by_float<V: Vector>(a: V, b: V, each: impl Fn(f32, f32) -> f32) -> V {
    by_lane(a, b, |a, b| each(f32::from_bits(a as u32), f32::from_bits(b as u32)).to_bits() as i32)
}

impl Operation {
    pub(super) unsafe fn apply<V: Vector>(self, target: Target, operands: &[Rows]) {
        macro_rules! map {
            (|$($x:ident),+| $result:expr) => {
                unsafe { target.map::<V, _>(operands, #[inline(always)] move |[$($x),+]| $result) }
            };
        }
        use Operation::*;
        match self {
            Add => map!(|a, b| a.add(b)),
            Sub => map!(|a, b| a.sub(b)),
            Mul => map!(|a, b| a.mul(b)),
            MulAdd => map!(|a, b, c| a.mul(b).add(c)),
            Join(reducer) => {
                with_constant_reducer!(reducer, KNOWN => map!(|a, b| KNOWN.join(a, b)))
            }
            Clamp(min, max) => map!(|x| clamp(x, min, max)),
            Equal => map!(|a, b| truth(a.equal(b))),
            Greater => map!(|a, b| truth(b.less(a))),
            GreaterEqual => map!(|a, b| truth(b.less_equal(a))),
            Ceil => map!(|x| x.ceil()),
            Floor => map!(|x| x.floor()),
            Reciprocal => map!(|x| V::float(1.0).div(x)),
            Rsqrt => map!(|x| V::float(1.0).div(x.sqrt())),
            Exp => map!(|x| math::exp(x)),
            Log => map!(|x| math::log(x)),
            Sigmoid => map!(|x| math::sigmoid(x)),
            Silu => map!(|x| x.mul(math::sigmoid(x))),
            Tanh => map!(|x| math::tanh(x)),
            Erf => map!(|x| math::erf(x)),
            Sin => map!(|x| by_float(x, x, |x, _| libm::sinf(x))),
            Cos => map!(|x| by_float(x, x, |x, _| libm::cosf(x))),
            Pow => map!(|a, b| by_float(a, b, libm::powf)),
            IntAdd => map!(|a, b| a.int_add(b)),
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
            Clz => map!(|x| by_lane(x, x, |x, _| x.leading_zeros() as i32)),
            ShiftLeft => map!(|a, b| by_lane(a, b, |a, b| a.unbounded_shl(b as u32))),
            ShiftRight => map!(|a, b| by_lane(a, b, |a, b| a.unbounded_shr(b as u32))),
            ShiftRightLogical => {
                map!(|a, b| by_lane(a, b, |a, b| (a as u32).unbounded_shr(b as u32) as i32));
            }
            Wrap(bits) => {
                let spare = 32 - bits as i32;
                map!(|x| x.shift_left(V::int(spare)).shift_right(V::int(spare)));
            }
            Rescale { double_round, min, max, zero_point } => map!(|x, multiplier, shift| {
                // The lanes past the end of a row are zero, which is no shift.
                let scaled = x.fixed_point(multiplier, shift.int_max(V::int(1)), double_round);
                scaled.int_max(V::int(min)).int_min(V::int(max)).int_add(V::int(zero_point))
            }),
            Select => map!(|condition, a, b| V::select(condition.int_equal(V::int(0)), b, a)),
            ToFloat => map!(|x| x.int_to_float()),
            ToInt => map!(|x| math::to_int(x)),
            FromF16 => map!(|x| math::from_f16(x)),
            ToF16 => map!(|x| math::to_f16(x)),
            ToBf16 => map!(|x| math::to_bf16(x)),
        }
    }
}
