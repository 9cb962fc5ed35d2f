//! One vector of 32-bit lanes for each instruction set, so that every kernel is written once.
//!
//! The vector types are private. Code gets at one only through [`Isa::dispatch`], and an [`Isa`]
//! comes only from detection, so their instructions never run on a processor that lacks them.

#[cfg(target_arch = "aarch64")]
mod neon;
mod pair;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;

pub(crate) use pair::Pair;

/// The lanes of the widest vector.
pub const MOST_LANES: usize = 16;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// Work that can be done with any vector type.
pub(crate) trait Vectorized {
    type Output;
    fn run<V: Vector>(self) -> Self::Output;
}

impl Isa {
    /// All that this processor has, the fastest first.
    pub fn available() -> Vec<Isa> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, x86::has_avx512()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, x86::has_avx2()),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, std::arch::is_aarch64_feature_detected!("neon")),
            (Level::Portable, true),
        ];
        levels.into_iter().filter(|level| level.1).map(|level| Isa(level.0)).collect()
    }

    pub fn best() -> Isa {
        Isa::available()[0]
    }

    pub(crate) fn dispatch<W: Vectorized>(self, work: W) -> W::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => work.run::<x86::Avx512>(),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => work.run::<x86::Avx2>(),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => work.run::<neon::Neon>(),
            Level::Portable => work.run::<portable::Portable>(),
        }
    }

    /// [`Vector::LANES`] and [`Vector::PANEL`].
    pub(crate) fn widths(self) -> (usize, usize) {
        struct Widths;
        impl Vectorized for Widths {
            type Output = (usize, usize);
            fn run<V: Vector>(self) -> (usize, usize) {
                (V::LANES, V::PANEL)
            }
        }
        self.dispatch(Widths)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{:?}", self.0).to_lowercase())
    }
}

/// Lanes of 32 bits, which each operation reads as `f32` or, if its name says so, as `i32`.
///
/// The unsafe functions need the elements that they name to be valid. None needs more alignment
/// than its element has.
pub(crate) trait Vector: Copy {
    const LANES: usize;
    /// How many vectors wide a block of six rows can be, and still fit the registers.
    const PANEL: usize;
    type Mask: Copy;

    /// Compiles `work` for this instruction set. It, and all that it calls, must be inlined.
    fn enter<R>(work: impl FnOnce() -> R) -> R;

    fn int(value: i32) -> Self;
    unsafe fn load(from: *const i32) -> Self;
    unsafe fn store(self, to: *mut i32);
    unsafe fn load_i8(from: *const i8) -> Self;
    unsafe fn load_i16(from: *const i16) -> Self;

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
    /// Adds the two `i16` in each lane apart.
    fn add_pairs(self, other: Self) -> Self;
    fn sub_pairs(self, other: Self) -> Self;
    /// `total` plus the dot product of the two `i16` in each lane.
    fn dot_pairs(self, other: Self, total: Self) -> Self;
    /// Lane `i` of the result is lane `i ^ distance`, for a power of two.
    fn exchange(self, distance: usize) -> Self;

    #[inline(always)]
    fn float(value: f32) -> Self {
        Self::int(value.to_bits() as i32)
    }

    /// The first `count` lanes, and zeros.
    #[inline(always)]
    unsafe fn load_first(from: *const i32, count: usize) -> Self {
        unsafe { if count == Self::LANES { Self::load(from) } else { gather(from, count) } }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut i32, count: usize) {
        unsafe { if count == Self::LANES { self.store(to) } else { scatter(self, to, count) } }
    }

    #[inline(always)]
    unsafe fn load_first_i8(from: *const i8, count: usize) -> Self {
        unsafe { if count == Self::LANES { Self::load_i8(from) } else { gather(from, count) } }
    }

    #[inline(always)]
    unsafe fn load_first_i16(from: *const i16, count: usize) -> Self {
        unsafe { if count == Self::LANES { Self::load_i16(from) } else { gather(from, count) } }
    }

    /// Keeps the low bits of each lane.
    #[inline(always)]
    unsafe fn store_first_i8(self, to: *mut i8, count: usize) {
        unsafe { scatter(self, to, count) }
    }

    #[inline(always)]
    unsafe fn store_first_i16(self, to: *mut i16, count: usize) {
        unsafe { scatter(self, to, count) }
    }

    /// Asks for a cache line that is needed soon, but not at once. Any address will do.
    #[inline(always)]
    fn prefetch(_address: *const u8) {}

    #[inline(always)]
    fn lanes(self) -> [i32; MOST_LANES] {
        const { assert!(Self::LANES <= MOST_LANES) };
        let mut lanes = [0; MOST_LANES];
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> i32) -> Self {
        const { assert!(Self::LANES <= MOST_LANES) };
        let mut lanes = [0; MOST_LANES];
        for (index, value) in lanes.iter_mut().enumerate().take(Self::LANES) {
            *value = lane(index);
        }
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// `self·2^exponent`, for a whole `exponent` from -252 to 254.
    #[inline(always)]
    fn scale(self, exponent: Self) -> Self {
        let biased = exponent.round_to_int().int_add(Self::int(254));
        let half = biased.shift_right(Self::int(1));
        self.mul(half.shift_left(Self::int(23))).mul(biased.int_sub(half).shift_left(Self::int(23)))
    }

    /// RESCALE's `self·multiplier / 2^shift`, rounded and saturated. A multiplier is not negative,
    /// and a shift is from 1 to 63.
    #[inline(always)]
    fn fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self {
        let (values, multipliers, shifts) = (self.lanes(), multiplier.lanes(), shift.lanes());
        Self::from_fn(
            #[inline(always)]
            |lane| {
                let (value, shift) = (i64::from(values[lane]), shifts[lane]);
                let second = if double_round && shift > 31 { 1 << 30 } else { 0 };
                let product =
                    value * i64::from(multipliers[lane]) + if value < 0 { -second } else { second };
                (((product >> (shift - 1)) + 1) >> 1).clamp(i32::MIN.into(), i32::MAX.into()) as i32
            },
        )
    }
}

/// What a lane is kept as in memory. Loading extends the sign, and storing drops high bits.
pub(crate) trait Element: Copy + Into<i32> {
    fn from_lane(lane: i32) -> Self;
    unsafe fn load<V: Vector>(from: *const Self, count: usize) -> V;
    unsafe fn store<V: Vector>(vector: V, to: *mut Self, count: usize);
}

macro_rules! elements {
    ($($element:ty: $load:ident, $store:ident;)+) => {$(
        impl Element for $element {
            #[inline(always)]
            fn from_lane(lane: i32) -> Self {
                lane as $element
            }

            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self, count: usize) -> V {
                unsafe { V::$load(from, count) }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>(vector: V, to: *mut Self, count: usize) {
                unsafe { vector.$store(to, count) }
            }
        }
    )+};
}

elements! {
    i8: load_first_i8, store_first_i8;
    i16: load_first_i16, store_first_i16;
    i32: load_first, store_first;
}

#[inline(always)]
unsafe fn gather<V: Vector, E: Element>(from: *const E, count: usize) -> V {
    V::from_fn(|lane| if lane < count { unsafe { from.add(lane).read().into() } } else { 0 })
}

#[inline(always)]
unsafe fn scatter<V: Vector, E: Element>(vector: V, to: *mut E, count: usize) {
    for (index, &lane) in vector.lanes().iter().enumerate().take(count.min(V::LANES)) {
        unsafe { to.add(index).write(E::from_lane(lane)) };
    }
}

/// Declares methods that are one expression of intrinsics each.
macro_rules! methods {
    ($($(@$safety:tt)? $name:ident($($parameters:tt)*) $(-> $result:ty)? = $body:expr;)+) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($safety)? fn $name($($parameters)*) $(-> $result)? {
            unsafe { $body }
        }
    )+};
}
use methods;

#[cfg(test)]
mod tests {
    use super::*;

    /// The values, the multiplier, two shifts that the lanes take in turn, and `double_round`.
    struct FixedPoint<'v>(&'v [i32; MOST_LANES], i32, [i32; 2], bool);

    impl Vectorized for FixedPoint<'_> {
        type Output = Vec<i32>;

        fn run<V: Vector>(self) -> Vec<i32> {
            let FixedPoint(values, multiplier, shifts, double_round) = self;
            let scale = |part: &[i32]| {
                let (x, shift) =
                    (V::from_fn(|lane| part[lane]), V::from_fn(|lane| shifts[lane % 2]));
                x.fixed_point(V::int(multiplier), shift, double_round).lanes()[..V::LANES].to_vec()
            };
            values.chunks(V::LANES).flat_map(scale).collect()
        }
    }

    #[test]
    fn every_instruction_set_rounds_and_saturates_as_wide_integers_do() {
        let sizes = [0, 1, 3, 1 << 15, 65_537, 1 << 30, 0x5555_5555, i32::MAX];
        let values = std::array::from_fn(|lane| match lane {
            8 => i32::MIN,
            _ => sizes[lane % 8] * if lane < 8 { 1 } else { -1 },
        });
        let pairs = (1..64).flat_map(|shift| [[shift, shift], [shift, 64 - shift]]);
        for (shifts, double_round) in pairs.flat_map(|pair| [(pair, false), (pair, true)]) {
            for multiplier in sizes.into_iter().chain([2, 65_535, 1_518_500_250]) {
                let exact = |(&value, &shift): (&i32, &i32)| {
                    let nudge = i128::from(double_round && shift > 31) << 30;
                    let round = (1 << (shift - 1)) + if value < 0 { -nudge } else { nudge };
                    let scaled = (i128::from(value) * i128::from(multiplier) + round) >> shift;
                    scaled.clamp(i32::MIN.into(), i32::MAX.into()) as i32
                };
                let expected: Vec<_> =
                    values.iter().zip(shifts.iter().cycle()).map(exact).collect();
                for isa in Isa::available() {
                    let found = isa.dispatch(FixedPoint(&values, multiplier, shifts, double_round));
                    assert_eq!(found, expected, "{isa}: {multiplier} >> {shifts:?}");
                }
            }
        }
    }
}
