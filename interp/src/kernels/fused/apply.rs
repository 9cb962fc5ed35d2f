//! Computes each operation on a block of vectors.

use super::block::{Arguments, BLOCK, HalfBlock, block};
use super::operation::Operation;
use super::reducer::Reducer;
use crate::kernels::simd::{Vector, math};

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
///
/// # Safety
///
/// The arguments must be valid for blocks of `V`.
#[inline(always)]
pub(super) unsafe fn apply<V: Vector>(
    operation: &Operation,
    block: [V; BLOCK],
    arguments: &Arguments,
) -> [V; BLOCK] {
    macro_rules! map {
        (|$a:ident| $result:expr) => {
            block!(|index| {
                let $a = block[index];
                $result
            })
        };
        (|$a:ident, $b:ident| $result:expr) => {{
            // SAFETY: the arguments are valid.
            let second: [V; BLOCK] = unsafe { arguments.read(0) };
            block!(|index| {
                let ($a, $b) = (block[index], second[index]);
                $result
            })
        }};
        (|$a:ident, $b:ident, $c:ident| $result:expr) => {{
            // SAFETY: the slot of a valid argument holds a block.
            let [second, third] = unsafe { [arguments.read::<V>(0), arguments.read::<V>(1)] };
            block!(|index| {
                let ($a, $b, $c) = (block[index], second[index], third[index]);
                $result
            })
        }};
    }
    macro_rules! long {
        (|$x:ident, $index:pat_param| $result:expr) => {
            // SAFETY: the arguments are valid, and `$result` reads them only at the index of a
            // half.
            unsafe {
                arguments.by_half(
                    block,
                    #[cfg_attr(not(debug_assertions), inline(always))]
                    |$x: HalfBlock<V>, $index| $result,
                )
            }
        };
    }
    macro_rules! scalar {
        ($operands:literal, $each:expr) => {{
            let each = $each;
            // SAFETY: the arguments are valid.
            unsafe { arguments.by_lane(block, $operands == 2, each) }
        }};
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
        Sin => scalar!(1, on_floats(|x, _| libm::sinf(x))),
        Cos => scalar!(1, on_floats(|x, _| libm::cosf(x))),
        Pow => scalar!(2, on_floats(libm::powf)),
        IntAdd | Join(Reducer::IntSum) => map!(|a, b| a.int_add(b)),
        IntSub => map!(|a, b| a.int_sub(b)),
        IntMul => map!(|a, b| a.int_mul(b)),
        IntDiv => scalar!(2, |a: i32, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        IntAbs => map!(|x| x.int_max(V::int(0).int_sub(x))),
        IntClamp(min, max) => map!(|x| x.int_max(V::int(min)).int_min(V::int(max))),
        IntEqual => map!(|a, b| truth(a.int_equal(b))),
        IntGreater => map!(|a, b| truth(b.int_less(a))),
        IntGreaterEqual => map!(|a, b| V::select(a.int_less(b), V::int(0), V::int(1))),
        And => map!(|a, b| a.and(b)),
        Or => map!(|a, b| a.or(b)),
        Xor => map!(|a, b| a.xor(b)),
        Clz => scalar!(1, |x: i32, _| x.leading_zeros() as i32),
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
        Rescale(scaling) => long!(|x, index| {
            let multiplier = arguments.read_half::<V>(0, index);
            let shift = arguments.read_half::<V>(1, index);
            // The lanes past the end of a row are zero, which is no shift.
            let shift = shift.int_max(HalfBlock::<V>::int(1));
            scaling.bounded(x.fixed_point(multiplier, shift, scaling.double_round))
        }),
        Select => map!(|condition, a, b| V::select(condition.int_equal(V::int(0)), b, a)),
        ToFloat => map!(|x| x.int_to_float()),
        ToInt => map!(|x| math::to_int(x)),
        FromF16 => long!(|x, _| math::from_f16(x)),
        ToF16 => long!(|x, _| math::to_f16(x)),
        ToBf16 => long!(|x, _| math::to_bf16(x)),
    }
}
