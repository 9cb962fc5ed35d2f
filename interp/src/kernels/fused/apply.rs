//! Defines each operation in terms of a vector's arithmetic, for the interpreter and the compiler.
#![deny(unsafe_code)]

use super::operation::Operation;
use super::reducer::Reducer;
use crate::kernels::simd::{Arithmetic, math};

/// The operands of one operation. Each method gives the first `N` of them to its definition.
pub(super) trait Operands {
    type Lanes: Arithmetic;
    /// What a long definition works on.
    type LongLanes: Arithmetic;
    type Result;

    fn map<const N: usize>(self, each: impl Fn([Self::Lanes; N]) -> Self::Lanes) -> Self::Result;
    fn map_long<const N: usize>(
        self,
        each: impl Fn([Self::LongLanes; N]) -> Self::LongLanes,
    ) -> Self::Result;
    fn map_scalars<const N: usize>(self, each: impl Fn([i32; N]) -> i32) -> Self::Result;
}

#[inline(always)]
pub(super) fn clamp<V: Arithmetic>(x: V, min: f32, max: f32) -> V {
    V::float(max).if_less(V::float(min).if_greater(x))
}

#[inline(always)]
fn truth<V: Arithmetic>(mask: V::Mask) -> V {
    V::select(mask, V::int(1), V::int(0))
}

#[inline(always)]
fn is_shift<V: Arithmetic>(amount: V) -> V::Mask {
    amount.and(V::int(!31)).int_equal(V::int(0))
}

fn on_floats<const N: usize>(each: fn([f32; N]) -> f32) -> impl Fn([i32; N]) -> i32 {
    move |lanes| each(lanes.map(|lane| f32::from_bits(lane as u32))).to_bits() as i32
}

#[inline(always)]
pub(super) fn apply<V: Arithmetic, O: Operands<Lanes = V>>(
    operation: &Operation,
    operands: O,
) -> O::Result {
    // Inlining all of these without optimizing would exhaust the stack.
    macro_rules! map {
        (|$($x:ident),+| $result:expr) => {
            operands.map(#[cfg_attr(not(debug_assertions), inline(always))] |[$($x),+]| $result)
        };
    }
    macro_rules! long {
        (|$($x:ident),+| $result:expr) => {
            operands.map_long(#[cfg_attr(not(debug_assertions), inline(always))] |[$($x),+]| $result)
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
        Exp => long!(|x| math::exp(x)),
        Log => long!(|x| math::log(x)),
        Sigmoid => long!(|x| math::sigmoid(x)),
        Tanh => long!(|x| math::tanh(x)),
        Erf => long!(|x| math::erf(x)),
        Sin => operands.map_scalars(on_floats(|[x]| libm::sinf(x))),
        Cos => operands.map_scalars(on_floats(|[x]| libm::cosf(x))),
        Pow => operands.map_scalars(on_floats(|[x, y]| libm::powf(x, y))),
        IntAdd | Join(Reducer::IntSum) => map!(|a, b| a.int_add(b)),
        IntSub => map!(|a, b| a.int_sub(b)),
        IntMul => map!(|a, b| a.int_mul(b)),
        IntDiv => operands.map_scalars(|[a, b]| if b == 0 { 0 } else { a.wrapping_div(b) }),
        IntAbs => map!(|x| x.int_max(V::int(0).int_sub(x))),
        IntClamp(min, max) => map!(|x| x.int_max(V::int(min)).int_min(V::int(max))),
        IntEqual => map!(|a, b| truth(a.int_equal(b))),
        IntGreater => map!(|a, b| truth(b.int_less(a))),
        IntGreaterEqual => map!(|a, b| V::select(a.int_less(b), V::int(0), V::int(1))),
        And => map!(|a, b| a.and(b)),
        Or => map!(|a, b| a.or(b)),
        Xor => map!(|a, b| a.xor(b)),
        Clz => operands.map_scalars(|[x]| x.leading_zeros() as i32),
        ShiftLeft => {
            map!(|a, b| V::select(is_shift(b), a.shift_left(b.and(V::int(31))), V::int(0)))
        }
        ShiftRight => map!(|a, b| a.shift_right(V::select(is_shift(b), b, V::int(31)))),
        ShiftRightLogical => map!(|a, b| {
            let amount = b.and(V::int(31));
            let copies_of_sign = a.and(V::int(i32::MIN)).shift_right(amount).shift_left(V::int(1));
            V::select(is_shift(b), a.shift_right(amount).xor(copies_of_sign), V::int(0))
        }),
        Wrap(bits) => {
            let spare = V::int(32 - bits as i32);
            map!(|x| x.shift_left(spare).shift_right(spare))
        }
        Rescale(scaling) if scaling.has_long_shifts => match scaling.double_round {
            true => map!(|x, by, shift| scaling.bounded(x.long_fixed_point(by, shift, true))),
            false => map!(|x, by, shift| scaling.bounded(x.long_fixed_point(by, shift, false))),
        },
        Rescale(scaling) => long!(|x, multiplier, shift| {
            // The lanes past the end of a row are zero, which is no shift.
            let shift = shift.int_max(O::LongLanes::int(1));
            scaling.bounded(x.fixed_point(multiplier, shift, scaling.double_round))
        }),
        Select => map!(|condition, a, b| V::select(condition.int_equal(V::int(0)), b, a)),
        ToFloat => map!(|x| x.int_to_float()),
        ToInt => map!(|x| math::to_int(x)),
        FromF16 => long!(|x| math::from_f16(x)),
        ToF16 => long!(|x| math::to_f16(x)),
        ToBf16 => long!(|x| math::to_bf16(x)),
    }
}
