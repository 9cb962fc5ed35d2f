//! Two vectors that act as one.
//!
//! A polynomial is one long chain, in which each step waits for the last. Taking two vectors
//! through it in step keeps the processor busy, and loads each coefficient once for both.

use super::arithmetic::Arithmetic;
use super::methods::methods;

#[derive(Clone, Copy)]
pub struct Pair<V>(pub V, pub V);

/// Declares methods that do the same to each half.
macro_rules! by_halves {
    ($($name:ident($($other:ident),*) -> $result:ty;)+) => {$(
        #[inline(always)]
        fn $name(self, $($other: Self),*) -> $result {
            Pair(self.0.$name($($other.0),*), self.1.$name($($other.1),*))
        }
    )+};
}

impl<V: Arithmetic> Arithmetic for Pair<V> {
    type Mask = Pair<V::Mask>;

    methods! {
        int(value: i32) -> Self = Pair(V::int(value), V::int(value));
        select(mask: Self::Mask, yes: Self, no: Self) -> Self =
            Pair(V::select(mask.0, yes.0, no.0), V::select(mask.1, yes.1, no.1));
        high_product(self, multiplier: Self, rounds: bool) -> Self =
            Pair(self.0.high_product(multiplier.0, rounds), self.1.high_product(multiplier.1, rounds));
        fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self = Pair(
            self.0.fixed_point(multiplier.0, shift.0, double_round),
            self.1.fixed_point(multiplier.1, shift.1, double_round),
        );
    }

    by_halves! {
        add(other) -> Self;
        sub(other) -> Self;
        mul(other) -> Self;
        div(other) -> Self;
        mul_add(factor, term) -> Self;
        sqrt() -> Self;
        floor() -> Self;
        ceil() -> Self;
        scale(exponent) -> Self;
        if_greater(other) -> Self;
        if_less(other) -> Self;
        less(other) -> Self::Mask;
        less_equal(other) -> Self::Mask;
        equal(other) -> Self::Mask;
        int_add(other) -> Self;
        int_sub(other) -> Self;
        int_mul(other) -> Self;
        int_max(other) -> Self;
        int_min(other) -> Self;
        int_less(other) -> Self::Mask;
        int_equal(other) -> Self::Mask;
        and(other) -> Self;
        or(other) -> Self;
        xor(other) -> Self;
        shift_left(amounts) -> Self;
        shift_right(amounts) -> Self;
        int_to_float() -> Self;
        round_to_int() -> Self;
    }
}
