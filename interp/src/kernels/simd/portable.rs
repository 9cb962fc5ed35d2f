//! Plain arrays, which the compiler vectorizes as well as the target allows.

use std::array::from_fn;

use super::arithmetic::Arithmetic;
use super::methods::methods;
use super::vector::{Vector, fixed_point_by_lane};

#[derive(Clone, Copy)]
pub struct Portable([f32; 4]);

impl Portable {
    methods! {
        lane(self, index: usize) -> i32 = self.0[index].to_bits() as i32;
        of(lane: impl Fn(usize) -> i32) -> Self = Self(from_fn(|i| f32::from_bits(lane(i) as u32)));
        floats(self, other: Self, each: impl Fn(f32, f32) -> f32) -> Self =
            Self(from_fn(|i| each(self.0[i], other.0[i])));
        ints(self, other: Self, each: impl Fn(i32, i32) -> i32) -> Self =
            Self::of(|i| each(self.lane(i), other.lane(i)));
        compare(self, other: Self, holds: impl Fn(f32, f32) -> bool) -> Self =
            Self::of(|i| -i32::from(holds(self.0[i], other.0[i])));
    }
}

impl Arithmetic for Portable {
    type Mask = Self;

    methods! {
        int(value: i32) -> Self = Self::of(|_| value);
        add(self, other: Self) -> Self = self.floats(other, |a, b| a + b);
        sub(self, other: Self) -> Self = self.floats(other, |a, b| a - b);
        mul(self, other: Self) -> Self = self.floats(other, |a, b| a * b);
        div(self, other: Self) -> Self = self.floats(other, |a, b| a / b);
        mul_add(self, factor: Self, term: Self) -> Self = self.mul(factor).add(term);
        sqrt(self) -> Self = Self(self.0.map(f32::sqrt));
        floor(self) -> Self = Self(self.0.map(f32::floor));
        ceil(self) -> Self = Self(self.0.map(f32::ceil));
        if_greater(self, other: Self) -> Self = self.floats(other, |a, b| if a > b { a } else { b });
        if_less(self, other: Self) -> Self = self.floats(other, |a, b| if a < b { a } else { b });
        less(self, other: Self) -> Self = self.compare(other, |a, b| a < b);
        less_equal(self, other: Self) -> Self = self.compare(other, |a, b| a <= b);
        equal(self, other: Self) -> Self = self.compare(other, |a, b| a == b);
        select(mask: Self, yes: Self, no: Self) -> Self = yes.xor(no).and(mask).xor(no);

        int_add(self, other: Self) -> Self = self.ints(other, i32::wrapping_add);
        int_sub(self, other: Self) -> Self = self.ints(other, i32::wrapping_sub);
        int_mul(self, other: Self) -> Self = self.ints(other, i32::wrapping_mul);
        int_max(self, other: Self) -> Self = self.ints(other, i32::max);
        int_min(self, other: Self) -> Self = self.ints(other, i32::min);
        int_less(self, other: Self) -> Self = self.ints(other, |a, b| -i32::from(a < b));
        int_equal(self, other: Self) -> Self = self.ints(other, |a, b| -i32::from(a == b));
        and(self, other: Self) -> Self = self.ints(other, |a, b| a & b);
        or(self, other: Self) -> Self = self.ints(other, |a, b| a | b);
        xor(self, other: Self) -> Self = self.ints(other, |a, b| a ^ b);
        shift_left(self, amounts: Self) -> Self = self.ints(amounts, |a, b| a.wrapping_shl(b as u32));
        shift_right(self, amounts: Self) -> Self = self.ints(amounts, |a, b| a.wrapping_shr(b as u32));
        int_to_float(self) -> Self = Self(from_fn(|i| self.lane(i) as f32));
        round_to_int(self) -> Self = Self::of(|i| self.0[i].round_ties_even() as i32);
        high_product(self, multiplier: Self, rounds: bool) -> Self =
            self.ints(multiplier, |a, b| ((i64::from(a) * i64::from(b) + (i64::from(rounds) << 30)) >> 31) as i32);
        fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self =
            fixed_point_by_lane(self, multiplier, shift, double_round);
    }
}

impl Vector for Portable {
    const LANES: usize = 4;
    const PANEL: usize = 2;

    #[inline(never)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        @unsafe load(from: *const i32) -> Self = Self(from.cast::<[f32; 4]>().read());
        @unsafe store(self, to: *mut i32) = to.cast::<[f32; 4]>().write(self.0);
        @unsafe load_i8(from: *const i8) -> Self = Self::of(|i| from.add(i).read().into());
        @unsafe load_i16(from: *const i16) -> Self = Self::of(|i| from.add(i).read().into());

        add_pairs(self, other: Self) -> Self =
            self.ints(other, |a, b| ((a >> 16) + (b >> 16)) << 16 | a.wrapping_add(b) & 0xffff);
        sub_pairs(self, other: Self) -> Self =
            self.ints(other, |a, b| ((a >> 16) - (b >> 16)) << 16 | a.wrapping_sub(b) & 0xffff);
        dot_pairs(self, other: Self, total: Self) -> Self = total.int_add(self.ints(other, |a, b| {
            (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
        }));
        exchange(self, distance: usize) -> Self = Self(from_fn(|i| self.0[(i ^ distance) % 4]));
    }
}
