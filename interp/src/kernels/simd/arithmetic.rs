//! The operations that treat each lane alike and apart, of which fused programs are made.

/// Lanes of 32 bits, which each operation reads as `f32` or, if its name says so, as `i32`.
pub(crate) trait Arithmetic: Copy {
    type Mask: Copy;

    fn int(value: i32) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self·factor + term`, rounded once where the processor can.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    /// `self` if it is greater, and otherwise `other`, NaN or not.
    fn if_greater(self, other: Self) -> Self;
    /// `self` if it is less, and otherwise `other`, NaN or not.
    fn if_less(self, other: Self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn less_equal(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    fn int_add(self, other: Self) -> Self;
    fn int_sub(self, other: Self) -> Self;
    fn int_mul(self, other: Self) -> Self;
    fn int_max(self, other: Self) -> Self;
    fn int_min(self, other: Self) -> Self;
    fn int_less(self, other: Self) -> Self::Mask;
    fn int_equal(self, other: Self) -> Self::Mask;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// Each amount must be from 0 to 31.
    fn shift_left(self, amounts: Self) -> Self;
    /// Arithmetic. Each amount must be from 0 to 31.
    fn shift_right(self, amounts: Self) -> Self;
    fn int_to_float(self) -> Self;
    /// Rounds half to even. A lane that does not fit gets any value.
    fn round_to_int(self) -> Self;
    /// The product over 2³¹, rounded down or else to the nearest. A multiplier is not negative.
    fn high_product(self, multiplier: Self, rounds: bool) -> Self;
    /// RESCALE's `self·multiplier / 2^shift`, rounded and saturated. A multiplier is not negative,
    /// and a shift is from 1 to 63.
    fn fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self;

    #[inline(always)]
    fn float(value: f32) -> Self {
        Self::int(value.to_bits() as i32)
    }

    /// [`Arithmetic::fixed_point`] for shifts from 32 on, whose results always fit.
    #[inline(always)]
    fn long_fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self {
        let (mut high, one) = (self.high_product(multiplier, double_round), Self::int(1));
        if double_round {
            high = high.int_add(self.shift_right(Self::int(31)));
        }
        high.shift_right(shift.and(Self::int(31))).int_add(one).shift_right(one)
    }

    /// `self·2^exponent`, for a whole `exponent` from -252 to 254.
    #[inline(always)]
    fn scale(self, exponent: Self) -> Self {
        let biased = exponent.round_to_int().int_add(Self::int(254));
        let half = biased.shift_right(Self::int(1));
        self.mul(half.shift_left(Self::int(23))).mul(biased.int_sub(half).shift_left(Self::int(23)))
    }
}
