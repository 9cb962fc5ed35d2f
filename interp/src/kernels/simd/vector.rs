//! What every vector type has beyond its arithmetic: memory, products and moves between lanes.

use super::arithmetic::Arithmetic;

/// The lanes of the widest vector.
pub const MOST_LANES: usize = 16;

/// A lane becomes a byte by adding the zero point without wrapping, and then clamping.
#[derive(Clone, Copy)]
pub(crate) struct ByteLimits {
    pub zero_point: i8,
    pub min: i8,
    pub max: i8,
}

/// A register of an instruction set.
///
/// No load or store needs more alignment than its element has.
pub(crate) trait Vector: Arithmetic {
    const LANES: usize;
    /// How many vectors wide a block of six rows can be, and still fit the registers.
    const PANEL: usize;
    /// Whether [`Vector::lookup`] is a single instruction.
    const HAS_FAST_LOOKUP: bool = false;
    /// What [`Vector::dot_quads`] needs added to the signed bytes on its left: 128 if it takes them
    /// as unsigned, and otherwise 0.
    const BYTE_OFFSET: u8 = 128;
    /// Whether [`Vector::add_byte_matrices`] does anything.
    const HAS_BYTE_MATRICES: bool = false;
    /// Whether this is AVX-512, for which fused programs are compiled to machine code.
    const IS_AVX512: bool = false;

    /// Compiles `work` for this instruction set. It, and all that it calls, must be inlined.
    fn enter<R>(work: impl FnOnce() -> R) -> R;

    /// As [`Vector::enter`], for work that uses the dot products too.
    ///
    /// # Safety
    ///
    /// The instruction set must [have those](super::Isa::byte_offset).
    #[inline(always)]
    unsafe fn enter_with_dots<R>(work: impl FnOnce() -> R) -> R {
        Self::enter(work)
    }

    /// # Safety
    ///
    /// `from` must be valid for reading `LANES` elements.
    unsafe fn load(from: *const i32) -> Self;
    /// # Safety
    ///
    /// `to` must be valid for writing `LANES` elements.
    unsafe fn store(self, to: *mut i32);
    /// # Safety
    ///
    /// `from` must be valid for reading `LANES` elements.
    unsafe fn load_i8(from: *const i8) -> Self;
    /// # Safety
    ///
    /// `from` must be valid for reading `LANES` elements.
    unsafe fn load_i16(from: *const i16) -> Self;

    /// Adds the two `i16` in each lane apart.
    fn add_pairs(self, other: Self) -> Self;
    fn sub_pairs(self, other: Self) -> Self;
    /// `total` plus the dot product of the two `i16` in each lane.
    fn dot_pairs(self, other: Self, total: Self) -> Self;
    /// Lane `i` of the result is lane `i ^ distance`, for a power of two.
    fn exchange(self, distance: usize) -> Self;

    /// `total` plus the dot product of the four bytes in each lane. Those of `other` are signed.
    ///
    /// # Safety
    ///
    /// It must be called within [`Vector::enter_with_dots`].
    #[inline(always)]
    unsafe fn dot_quads(self, other: Self, total: Self) -> Self {
        let (left, right) = (self.lanes(), other.lanes());
        total.int_add(Self::from_fn(|lane| {
            let pairs = left[lane].to_le_bytes().into_iter().zip(right[lane].to_le_bytes());
            pairs.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum()
        }))
    }

    /// Adds to each sum the [dot products](Vector::dot_quads) of its row's lanes in `left` with its
    /// vectors in `right`, which has `C` for each lane. It may leave some of the last lanes of the
    /// `depth`, and gives the number that it has done.
    ///
    /// # Safety
    ///
    /// The instruction set must [allow it](super::Isa::multiplies_byte_matrices), and those lanes and
    /// vectors must be readable.
    #[inline(always)]
    unsafe fn add_byte_matrices<const R: usize, const C: usize>(
        _sums: &mut [[Self; C]; R],
        _left: [*const i32; R],
        _right: *const i32,
        _depth: usize,
    ) -> usize {
        0
    }

    /// [`Vector::dot_pairs`], in one instruction where there is one.
    ///
    /// # Safety
    ///
    /// As for [`Vector::dot_quads`].
    #[inline(always)]
    unsafe fn fused_dot_pairs(self, other: Self, total: Self) -> Self {
        self.dot_pairs(other, total)
    }

    /// The first `count` lanes, and zeros.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reading `count` elements. `count` must be at most `LANES`.
    #[inline(always)]
    unsafe fn load_first(from: *const i32, count: usize) -> Self {
        // SAFETY: either way reads just `count` elements.
        unsafe { if count == Self::LANES { Self::load(from) } else { load_by_lane(from, count) } }
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `count` elements. `count` must be at most `LANES`.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut i32, count: usize) {
        // SAFETY: either way writes just `count` elements.
        unsafe {
            if count == Self::LANES { self.store(to) } else { store_by_lane(self, to, count) }
        }
    }

    /// # Safety
    ///
    /// `from` must be valid for reading `count` elements. `count` must be at most `LANES`.
    #[inline(always)]
    unsafe fn load_first_i8(from: *const i8, count: usize) -> Self {
        // SAFETY: either way reads just `count` elements.
        unsafe {
            if count == Self::LANES { Self::load_i8(from) } else { load_by_lane(from, count) }
        }
    }

    /// # Safety
    ///
    /// `from` must be valid for reading `count` elements. `count` must be at most `LANES`.
    #[inline(always)]
    unsafe fn load_first_i16(from: *const i16, count: usize) -> Self {
        // SAFETY: either way reads just `count` elements.
        unsafe {
            if count == Self::LANES { Self::load_i16(from) } else { load_by_lane(from, count) }
        }
    }

    /// Keeps the low bits of each lane.
    ///
    /// # Safety
    ///
    /// `to` must be valid for writing `count` elements. `count` must be at most `LANES`.
    #[inline(always)]
    unsafe fn store_first_i8(self, to: *mut i8, count: usize) {
        // SAFETY: it writes just `count` elements.
        unsafe { store_by_lane(self, to, count) }
    }

    /// # Safety
    ///
    /// `to` must be valid for writing `count` elements. `count` must be at most `LANES`.
    #[inline(always)]
    unsafe fn store_first_i16(self, to: *mut i16, count: usize) {
        // SAFETY: it writes just `count` elements.
        unsafe { store_by_lane(self, to, count) }
    }

    /// Lanes that each have one byte of each line, in order.
    ///
    /// # Safety
    ///
    /// Each line must be valid for reading `4 * LANES` bytes.
    #[inline(always)]
    unsafe fn load_interleaved(lines: [*const u8; 4]) -> [Self; 4] {
        // SAFETY: `at` is below `4 * LANES`.
        let lane = |at: usize| i32::from_le_bytes(lines.map(|line| unsafe { line.add(at).read() }));
        std::array::from_fn(|vector| Self::from_fn(|index| lane(vector * Self::LANES + index)))
    }

    /// The lanes of each vector in turn, as bytes.
    #[inline(always)]
    fn packed_bytes(vectors: [Self; 4], ByteLimits { zero_point, min, max }: ByteLimits) -> Self {
        let lanes = vectors.map(Self::lanes);
        let byte = |at: usize| {
            lanes[at / Self::LANES][at % Self::LANES]
                .saturating_add(zero_point.into())
                .max(min.into())
                .min(max.into()) as u8
        };
        Self::from_fn(|lane| {
            i32::from_le_bytes(std::array::from_fn(|index| byte(4 * lane + index)))
        })
    }

    /// Replaces each of the four bytes in each lane by its entry in the table.
    #[inline(always)]
    fn lookup_packed_bytes(self, table: &[i8; 256]) -> Self {
        let lanes = self.lanes();
        Self::from_fn(|lane| {
            i32::from_le_bytes(lanes[lane].to_le_bytes().map(|byte| table[usize::from(byte)] as u8))
        })
    }

    /// Stores the first `count` bytes.
    ///
    /// # Safety
    ///
    /// `to` must be valid for writing them, and `count` must be at most `4 * LANES`.
    #[inline(always)]
    unsafe fn store_packed_bytes(self, to: *mut i8, count: usize) {
        let lanes = self.lanes();
        // SAFETY: both sides have `count` bytes. A copy of a known length needs no call.
        let copy =
            |count: usize| unsafe { lanes.as_ptr().cast::<i8>().copy_to_nonoverlapping(to, count) };
        if count == Self::PANEL * Self::LANES {
            copy(Self::PANEL * Self::LANES)
        } else {
            copy(count)
        }
    }

    /// Stores each quarter of the bytes at its address.
    ///
    /// # Safety
    ///
    /// Each address must be valid for writing `LANES` bytes.
    #[inline(always)]
    unsafe fn store_quarters(self, to: [*mut i8; 4]) {
        let lanes = self.lanes();
        for (quarter, to) in to.into_iter().enumerate() {
            // SAFETY: the lanes have four times `LANES` bytes.
            unsafe {
                lanes
                    .as_ptr()
                    .cast::<i8>()
                    .add(quarter * Self::LANES)
                    .copy_to_nonoverlapping(to, Self::LANES)
            };
        }
    }

    /// Asks for a cache line that is needed soon, but not at once. Any address will do.
    #[inline(always)]
    fn prefetch(_address: *const u8) {}

    #[inline(always)]
    fn lanes(self) -> [i32; MOST_LANES] {
        const { assert!(Self::LANES <= MOST_LANES) };
        let mut lanes = [0; MOST_LANES];
        // SAFETY: the array has at least `LANES` elements.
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
        // SAFETY: the array has at least `LANES` elements.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// The entry that the low four bits of each lane name.
    #[inline(always)]
    fn lookup(self, table: &[f32; 16]) -> Self {
        let indices = self.lanes();
        Self::from_fn(|lane| table[indices[lane] as usize % 16].to_bits() as i32)
    }

    /// The signed byte of the table that each lane's low byte names.
    #[inline(always)]
    fn lookup_byte(self, table: &[i8; 256]) -> Self {
        let indices = self.lanes();
        Self::from_fn(|lane| table[indices[lane] as u8 as usize].into())
    }

    /// The entry that each lane's low byte names.
    #[inline(always)]
    fn lookup_lane(self, table: &[i32; 256]) -> Self {
        let indices = self.lanes();
        Self::from_fn(|lane| table[indices[lane] as u8 as usize])
    }

    /// What [`Vector::short_cut_fixed_point`] needs of the factors, which may serve many vectors.
    #[inline(always)]
    fn prepared_factors(multiplier: Self, shift: Self, _double_round: bool) -> [Self; 5] {
        [multiplier, shift, shift, shift, shift]
    }

    /// [`Arithmetic::long_fixed_point`], but that with `double_round` a negative result may be one too great.
    #[inline(always)]
    fn short_cut_fixed_point(self, factors: &[Self; 5], double_round: bool) -> Self {
        self.long_fixed_point(factors[0], factors[1], double_round)
    }
}

/// [`Arithmetic::fixed_point`] for an instruction set that has nothing better.
#[inline(always)]
pub(super) fn fixed_point_by_lane<V: Vector>(
    x: V,
    multiplier: V,
    shift: V,
    double_round: bool,
) -> V {
    let (values, multipliers, shifts) = (x.lanes(), multiplier.lanes(), shift.lanes());
    V::from_fn(
        #[inline(always)]
        |lane| fixed_point(values[lane], multipliers[lane], shifts[lane], double_round),
    )
}

/// [`Arithmetic::fixed_point`] of one lane.
#[inline(always)]
pub(crate) fn fixed_point(value: i32, multiplier: i32, shift: i32, double_round: bool) -> i32 {
    let second = if double_round && shift > 31 { 1 << 30 } else { 0 };
    let product =
        i64::from(value) * i64::from(multiplier) + if value < 0 { -second } else { second };
    (((product >> (shift - 1)) + 1) >> 1).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// What a lane is kept as in memory. Loading extends the sign, and storing drops high bits.
pub(crate) trait Element: Copy + Into<i32> {
    fn from_lane(lane: i32) -> Self;
    /// # Safety
    ///
    /// As for [`Vector::load_first`].
    unsafe fn load<V: Vector>(from: *const Self, count: usize) -> V;
    /// # Safety
    ///
    /// As for [`Vector::store_first`].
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
                // SAFETY: the contracts are the same.
                unsafe { V::$load(from, count) }
            }

            #[inline(always)]
            unsafe fn store<V: Vector>(vector: V, to: *mut Self, count: usize) {
                // SAFETY: the contracts are the same.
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

/// # Safety
///
/// `from` must be valid for reading `count` elements.
#[inline(always)]
unsafe fn load_by_lane<V: Vector, E: Element>(from: *const E, count: usize) -> V {
    // SAFETY: only lanes below `count` are read.
    V::from_fn(|lane| if lane < count { unsafe { from.add(lane).read().into() } } else { 0 })
}

/// # Safety
///
/// `to` must be valid for writing `count` elements.
#[inline(always)]
pub(super) unsafe fn store_by_lane<V: Vector, E: Element>(vector: V, to: *mut E, count: usize) {
    for (index, &lane) in vector.lanes().iter().enumerate().take(count.min(V::LANES)) {
        // SAFETY: `index` is below `count`.
        unsafe { to.add(index).write(E::from_lane(lane)) };
    }
}
