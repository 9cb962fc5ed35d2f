//! Exact 64-bit integer arithmetic on pairs of 32-bit words.

use std::ops::{Add, BitOr, Mul, Neg, Sub};

use tosalize_dialects::nn::{Func, Reduction};
use tosalize_dialects::{DType, Dim};

use crate::Val;

const WORD_RANGE: f64 = 4_294_967_296.0;

/// The bits of an i64 or a u64, as two tensors of u32. Arithmetic wraps at 64 bits.
#[derive(Clone, Copy)]
pub struct DoubleWord<'b> {
    pub low: Val<'b>,
    pub high: Val<'b>,
    pub is_signed: bool,
}

/// The least and the greatest absolute value that an operand can have.
#[derive(Clone, Copy)]
pub struct Magnitude {
    pub least: u64,
    pub greatest: u64,
}

fn bit_length(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// All ones where the top bit of a word is set, and zeros elsewhere.
fn sign_fill(word: Val) -> Val {
    (word.cast(DType::I32) >> 31).cast(DType::U32)
}

impl<'b> DoubleWord<'b> {
    /// From a constant, or from integers whose values fit 32 bits.
    pub fn from_integer(x: Val<'b>) -> DoubleWord<'b> {
        let (low, is_signed) = (x.cast(DType::U32), x.dtype().is_signed());
        let high = match (x.is_constant() && x.dtype().bits() == 64, is_signed) {
            (true, _) => (x >> 32).cast(DType::U32),
            (false, true) => sign_fill(low),
            (false, false) => low.like(0),
        };
        DoubleWord { low, high, is_signed }
    }

    /// Truncates. Each step is exact, since scaling by a power of two drops no digits.
    pub fn from_float(x: Val<'b>, is_signed: bool) -> DoubleWord<'b> {
        let whole = x.widened().abs().floor();
        let high = (whole * WORD_RANGE.recip()).floor();
        let low = (whole - high * WORD_RANGE).cast(DType::U32);
        DoubleWord { low, high: high.cast(DType::U32), is_signed }.negated_if(x.widened().less(0))
    }

    /// In f32, to within one unit in the last place.
    pub fn to_float(self) -> Val<'b> {
        let DoubleWord { low, high, .. } = self.abs();
        let size = high.cast(DType::F32) * WORD_RANGE + low.cast(DType::F32);
        size.except(self.is_negative(), -size)
    }

    /// The low word as an i32 or a u32, which is the value wherever that [`Self::fits_32_bits`].
    pub fn truncated(self) -> Val<'b> {
        if self.is_signed { self.low.cast(DType::I32) } else { self.low }
    }

    pub fn fits_32_bits(self) -> Val<'b> {
        self.high.equal(DoubleWord::from_integer(self.truncated()).high)
    }

    /// Applies to both words what treats all bits alike.
    pub fn map(self, change: impl Fn(Val<'b>) -> Val<'b>) -> DoubleWord<'b> {
        DoubleWord { low: change(self.low), high: change(self.high), ..self }
    }

    /// For `And`, `Or` and `Xor`.
    pub fn bitwise(self, func: Func, other: DoubleWord<'b>) -> DoubleWord<'b> {
        let (low, high) = (self.low.zip(func, other.low), self.high.zip(func, other.high));
        DoubleWord { low, high, ..self }
    }

    /// `replacement` where `condition` is true, and this elsewhere.
    pub fn except(self, condition: Val<'b>, replacement: DoubleWord<'b>) -> DoubleWord<'b> {
        let low = condition.select(replacement.low, self.low);
        DoubleWord { low, high: condition.select(replacement.high, self.high), ..self }
    }

    pub fn equal(self, other: DoubleWord<'b>) -> Val<'b> {
        self.low.equal(other.low) & self.high.equal(other.high)
    }

    pub fn greater(self, other: DoubleWord<'b>) -> Val<'b> {
        self.ordered_high().greater(other.ordered_high())
            | self.high.equal(other.high) & self.low.greater(other.low)
    }

    pub fn max(self, other: DoubleWord<'b>) -> DoubleWord<'b> {
        self.except(other.greater(self), other)
    }

    pub fn min(self, other: DoubleWord<'b>) -> DoubleWord<'b> {
        self.except(self.greater(other), other)
    }

    pub fn abs(self) -> DoubleWord<'b> {
        self.negated_if(self.is_negative())
    }

    /// The high word in the type that orders it.
    fn ordered_high(self) -> Val<'b> {
        if self.is_signed { self.high.cast(DType::I32) } else { self.high }
    }

    fn is_negative(self) -> Val<'b> {
        match self.is_signed {
            true => self.ordered_high().less(0),
            false => self.low.builder.scalar(DType::Bool, false),
        }
    }

    fn negated_if(self, condition: Val<'b>) -> DoubleWord<'b> {
        self.except(condition, -self)
    }

    fn zero(self) -> DoubleWord<'b> {
        self.map(|word| word.like(0))
    }

    /// The amount is in i32, from 0 to 64. A word that is shifted by a negative amount, or by 32
    /// or more, is zero, so each term counts only where it should.
    pub fn shifted_left(self, amount: Val<'b>) -> DoubleWord<'b> {
        let [by, rest, excess] = shift_amounts(amount);
        let high = self.high << by | self.low >> rest | self.low << excess;
        DoubleWord { low: self.low << by, high, ..self }
    }

    /// As [`Self::shifted_left`], bringing in zeros.
    pub fn shifted_right_logical(self, amount: Val<'b>) -> DoubleWord<'b> {
        let [by, rest, excess] = shift_amounts(amount);
        let low = self.low >> by | self.high << rest | self.high >> excess;
        DoubleWord { low, high: self.high >> by, ..self }
    }

    /// As [`Self::shifted_left`], bringing in the sign of a signed value.
    pub fn shifted_right(self, amount: Val<'b>) -> DoubleWord<'b> {
        let sign = if self.is_signed { sign_fill(self.high) } else { self.high.like(0) };
        self.map(|word| word ^ sign).shifted_right_logical(amount).map(|word| word ^ sign)
    }

    fn amount(self, bits: u32) -> Val<'b> {
        self.low.builder.scalar(DType::I32, i64::from(bits))
    }

    /// The `count` bits from position `first` up, as one word.
    fn bits(self, first: u32, count: u32) -> Val<'b> {
        self.shifted_right_logical(self.amount(first)).low & ((1i64 << count) - 1)
    }

    /// One word, with its lowest bit moved up to `position`.
    fn placed(word: Val<'b>, position: u32) -> DoubleWord<'b> {
        let value = DoubleWord::from_integer(word.cast(DType::U32));
        value.shifted_left(value.amount(position))
    }

    /// The quotient, which is truncated, and the remainder, which has the sign of the dividend.
    /// The narrower the magnitudes are known to be, the fewer steps it takes.
    pub fn divided(
        self,
        divisor: DoubleWord<'b>,
        [dividends, divisors]: [Magnitude; 2],
    ) -> [DoubleWord<'b>; 2] {
        let [top, bottom] = [self, divisor].map(|x| DoubleWord { is_signed: false, ..x.abs() });
        let length = bit_length(dividends.greatest);
        let results = match divisors {
            Magnitude { least, greatest } if least == greatest && least.is_power_of_two() => {
                let quotient = top.shifted_right_logical(top.amount(least.ilog2()));
                let mask = self.low.builder.scalar(DType::U64, i128::from(least - 1));
                [quotient, top.bitwise(Func::And, DoubleWord::from_integer(mask))]
            }
            Magnitude { greatest: greatest @ ..=0x8000_0000, .. } => {
                top.divided_by_word(length, bottom.low, bit_length(greatest.saturating_sub(1)))
            }
            Magnitude { least, .. } => top
                .divided_bit_by_bit((length + 1).saturating_sub(bit_length(least.max(1))), bottom),
        };
        let [quotient, remainder] = results.map(|x| DoubleWord { is_signed: self.is_signed, ..x });
        let differ = self.is_negative() ^ divisor.is_negative();
        [quotient.negated_if(differ), remainder.negated_if(self.is_negative())]
    }

    /// Long division of `length` bits. Each step brings down as many as fit into one word beside
    /// a remainder of `remainder_bits`.
    fn divided_by_word(
        self,
        length: u32,
        divisor: Val<'b>,
        remainder_bits: u32,
    ) -> [DoubleWord<'b>; 2] {
        let mut position = length.saturating_sub(32);
        let (mut quotient, mut partial) = (self.zero(), self.bits(position, 32));
        loop {
            quotient = quotient | DoubleWord::placed(partial / divisor, position);
            let remainder = partial % divisor;
            if position == 0 {
                return [quotient, DoubleWord::from_integer(remainder)];
            }
            let count = position.min(32 - remainder_bits);
            position -= count;
            partial = remainder << i64::from(count) | self.bits(position, count);
        }
    }

    /// Long division, where the quotient is known to have at most `quotient_bits`.
    fn divided_bit_by_bit(
        self,
        quotient_bits: u32,
        divisor: DoubleWord<'b>,
    ) -> [DoubleWord<'b>; 2] {
        let mut quotient = self.zero();
        let mut remainder = self.shifted_right_logical(self.amount(quotient_bits));
        for position in (0..quotient_bits).rev() {
            let next = DoubleWord::from_integer(self.bits(position, 1));
            let partial = remainder.shifted_left(self.amount(1)) | next;
            let goes_into = !divisor.greater(partial);
            remainder = partial.except(goes_into, partial - divisor);
            quotient = quotient | DoubleWord::placed(goes_into, position);
        }
        [quotient, remainder]
    }

    /// Adds up slices of the bits apart, each so narrow that its sum fits an i32.
    pub fn sum(self, axes: &[usize]) -> DoubleWord<'b> {
        const MOST_OPEN_TERMS: usize = 1 << 23;
        let (b, count) = (self.low.builder, self.low.count(axes.iter().copied()));
        let most_terms = count.size().unwrap_or_else(|| {
            b.assuming(|guards| guards.at_most(count, Dim::from(MOST_OPEN_TERMS)));
            MOST_OPEN_TERMS
        });
        let width = 31u32.saturating_sub(most_terms.next_power_of_two().ilog2()).clamp(1, 16);
        (0..64).step_by(width as usize).fold(self.zero(), |total, position| {
            let slice = self.bits(position, width).broadcast_to(&self.low.shape());
            total + DoubleWord::placed(slice.cast(DType::I32).sum(axes.iter().copied()), position)
        })
    }

    /// For `Max` and `Min`: the high words decide, and the low ones settle ties.
    pub fn extreme(self, kind: Reduction, axes: &[usize]) -> DoubleWord<'b> {
        let high = self.ordered_high().reduce(kind, axes.iter().copied()).cast(DType::U32);
        let contenders = self.high.equal(high).select(self.low, kind.identity(DType::U32));
        DoubleWord { low: contenders.reduce(kind, axes.iter().copied()), high, ..self }
    }
}

/// `n`, `32 − n` and `n − 32`, as words.
fn shift_amounts(amount: Val) -> [Val; 3] {
    [amount, amount.like(32) - amount, amount - 32].map(|amount| amount.cast(DType::U32))
}

/// The upper half of the product of two words, from products of their halves.
fn high_product<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let [[a_low, a_high], [b_low, b_high]] = [a, b].map(|word| [word & 0xffff, word >> 16]);
    let first_cross = a_high * b_low + ((a_low * b_low) >> 16);
    let second_cross = a_low * b_high + (first_cross & 0xffff);
    a_high * b_high + (first_cross >> 16) + (second_cross >> 16)
}

impl<'b> Add for DoubleWord<'b> {
    type Output = DoubleWord<'b>;
    fn add(self, other: DoubleWord<'b>) -> DoubleWord<'b> {
        let low = self.low + other.low;
        let carry = low.less(self.low).cast(DType::U32);
        DoubleWord { low, high: self.high + other.high + carry, ..self }
    }
}

impl<'b> Sub for DoubleWord<'b> {
    type Output = DoubleWord<'b>;
    fn sub(self, other: DoubleWord<'b>) -> DoubleWord<'b> {
        let borrow = self.low.less(other.low).cast(DType::U32);
        DoubleWord { low: self.low - other.low, high: self.high - other.high - borrow, ..self }
    }
}

impl<'b> Mul for DoubleWord<'b> {
    type Output = DoubleWord<'b>;
    fn mul(self, other: DoubleWord<'b>) -> DoubleWord<'b> {
        let high =
            high_product(self.low, other.low) + self.low * other.high + self.high * other.low;
        DoubleWord { low: self.low * other.low, high, ..self }
    }
}

impl<'b> Neg for DoubleWord<'b> {
    type Output = DoubleWord<'b>;
    fn neg(self) -> DoubleWord<'b> {
        let high = self.low.equal(0).select(-self.high, !self.high);
        DoubleWord { low: -self.low, high, ..self }
    }
}

impl<'b> BitOr for DoubleWord<'b> {
    type Output = DoubleWord<'b>;
    fn bitor(self, other: DoubleWord<'b>) -> DoubleWord<'b> {
        self.bitwise(Func::Or, other)
    }
}
