//! AVX-512, and AVX2 with FMA.

use std::arch::x86_64::*;

use super::arithmetic::Arithmetic;
use super::methods::methods;
use super::vector::{ByteLimits, Vector, store_by_lane};

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

pub fn has_avx2_vnni() -> bool {
    has_avx2() && is_x86_feature_detected!("avxvnni")
}

pub fn has_avx512_vnni() -> bool {
    has_avx512() && is_x86_feature_detected!("avx512vnni")
}

const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
const UP: i32 = _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC;

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

impl Avx512 {
    methods! {
        of(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
        bits(self) -> __m512i = _mm512_castps_si512(self.0);
        first(count: usize) -> __mmask16 = ((1u32 << count) - 1) as u16;
        odd_lanes(self) -> Self = Self::of(_mm512_srli_epi64::<32>(self.bits()));
        // Packing and unpacking work within each quarter. This transposes the lanes as 4×4.
        across_quarters(bits: __m512i) -> __m512i =
            _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bits);
        // Makes the low byte of each word its entry in the table, which is read as 128 words.
        lookup_in_words(words: __m512i, table: &[i8; 256]) -> __m512i = {
            let (parts, index) = (table.as_ptr().cast::<__m512i>(), _mm512_srli_epi16::<1>(words));
            let low = _mm512_permutex2var_epi16(parts.read_unaligned(), index, parts.add(1).read_unaligned());
            let high = _mm512_permutex2var_epi16(parts.add(2).read_unaligned(), index, parts.add(3).read_unaligned());
            let pairs = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(words, _mm512_set1_epi16(128)), low, high);
            _mm512_mask_srli_epi16::<8>(pairs, _mm512_test_epi16_mask(words, _mm512_set1_epi16(1)), pairs)
        };
    }

    /// [`Arithmetic::fixed_point`] of the even lanes, with `nudge` added to each product.
    #[inline(always)]
    fn even_fixed_point(self, multiplier: Self, shift_less_one: Self, nudge: Option<Self>) -> Self {
        // SAFETY: a value of this type shows that the processor has these instructions, which touch
        // no memory.
        unsafe {
            let mut product = _mm512_mul_epi32(self.bits(), multiplier.bits());
            if let Some(nudge) = nudge {
                let nudge = _mm512_mul_epi32(nudge.bits(), _mm512_set1_epi64(1));
                product = _mm512_add_epi64(product, nudge);
            }
            let amount = _mm512_and_si512(shift_less_one.bits(), _mm512_set1_epi64(63));
            let doubled = _mm512_srav_epi64(product, amount);
            let rounded = _mm512_srai_epi64::<1>(_mm512_add_epi64(doubled, _mm512_set1_epi64(1)));
            let capped = _mm512_min_epi64(rounded, _mm512_set1_epi64(i32::MAX.into()));
            Self::of(_mm512_max_epi64(capped, _mm512_set1_epi64(i32::MIN.into())))
        }
    }
}

// `fused/jit/traced.rs` has the same instructions, for compiled loops.
impl Arithmetic for Avx512 {
    type Mask = __mmask16;

    methods! {
        int(value: i32) -> Self = Self::of(_mm512_set1_epi32(value));
        add(self, other: Self) -> Self = Self(_mm512_add_ps(self.0, other.0));
        sub(self, other: Self) -> Self = Self(_mm512_sub_ps(self.0, other.0));
        mul(self, other: Self) -> Self = Self(_mm512_mul_ps(self.0, other.0));
        div(self, other: Self) -> Self = Self(_mm512_div_ps(self.0, other.0));
        mul_add(self, factor: Self, term: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, term.0));
        sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        floor(self) -> Self = Self(_mm512_roundscale_ps::<DOWN>(self.0));
        ceil(self) -> Self = Self(_mm512_roundscale_ps::<UP>(self.0));
        scale(self, exponent: Self) -> Self = Self(_mm512_scalef_ps(self.0, exponent.0));
        if_greater(self, other: Self) -> Self = Self(_mm512_max_ps(self.0, other.0));
        if_less(self, other: Self) -> Self = Self(_mm512_min_ps(self.0, other.0));
        less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        less_equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0);
        equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        select(mask: __mmask16, yes: Self, no: Self) -> Self = Self(_mm512_mask_blend_ps(mask, no.0, yes.0));

        int_add(self, other: Self) -> Self = Self::of(_mm512_add_epi32(self.bits(), other.bits()));
        int_sub(self, other: Self) -> Self = Self::of(_mm512_sub_epi32(self.bits(), other.bits()));
        int_mul(self, other: Self) -> Self = Self::of(_mm512_mullo_epi32(self.bits(), other.bits()));
        int_max(self, other: Self) -> Self = Self::of(_mm512_max_epi32(self.bits(), other.bits()));
        int_min(self, other: Self) -> Self = Self::of(_mm512_min_epi32(self.bits(), other.bits()));
        int_less(self, other: Self) -> __mmask16 = _mm512_cmplt_epi32_mask(self.bits(), other.bits());
        int_equal(self, other: Self) -> __mmask16 = _mm512_cmpeq_epi32_mask(self.bits(), other.bits());
        and(self, other: Self) -> Self = Self(_mm512_and_ps(self.0, other.0));
        or(self, other: Self) -> Self = Self(_mm512_or_ps(self.0, other.0));
        xor(self, other: Self) -> Self = Self(_mm512_xor_ps(self.0, other.0));
        shift_left(self, amounts: Self) -> Self = Self::of(_mm512_sllv_epi32(self.bits(), amounts.bits()));
        shift_right(self, amounts: Self) -> Self = Self::of(_mm512_srav_epi32(self.bits(), amounts.bits()));
        int_to_float(self) -> Self = Self(_mm512_cvtepi32_ps(self.bits()));
        round_to_int(self) -> Self = Self::of(_mm512_cvtps_epi32(self.0));
        high_product(self, multiplier: Self, rounds: bool) -> Self = {
            let half = _mm512_set1_epi64(i64::from(rounds) << 30);
            let even = _mm512_add_epi64(_mm512_mul_epi32(self.bits(), multiplier.bits()), half);
            let odd = _mm512_add_epi64(_mm512_mul_epi32(self.odd_lanes().bits(), multiplier.odd_lanes().bits()), half);
            Self::select(0x5555, Self::of(_mm512_srli_epi64::<31>(even)), Self::of(_mm512_add_epi64(odd, odd)))
        };
    }

    #[inline(always)]
    fn fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self {
        let less_one = shift.int_sub(Self::int(1));
        let nudge = self.and(Self::int(i32::MIN)).or(Self::int(1 << 30));
        let nudge = Self::select(Self::int(31).int_less(shift), nudge, Self::int(0));
        let even = self.even_fixed_point(multiplier, less_one, double_round.then_some(nudge));
        let odd = self.odd_lanes().even_fixed_point(
            multiplier.odd_lanes(),
            less_one.odd_lanes(),
            double_round.then_some(nudge.odd_lanes()),
        );
        Self::select(0x5555, even, odd.exchange(1))
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const PANEL: usize = 4;
    const HAS_FAST_LOOKUP: bool = true;
    const IS_AVX512: bool = true;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        /// # Safety
        ///
        /// The processor must have these features.
        #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: this type is dispatched to only if `has_avx512`, which tests these features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    unsafe fn enter_with_dots<R>(work: impl FnOnce() -> R) -> R {
        /// # Safety
        ///
        /// The processor must have these features.
        #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: an instruction set has the dot products only if these features were detected.
        unsafe { enabled(work) }
    }

    methods! {
        @unsafe load(from: *const i32) -> Self = Self(_mm512_loadu_ps(from.cast()));
        @unsafe store(self, to: *mut i32) = _mm512_storeu_ps(to.cast(), self.0);
        @unsafe load_i8(from: *const i8) -> Self = Self::load_first_i8(from, 16);
        @unsafe load_i16(from: *const i16) -> Self = Self::load_first_i16(from, 16);
        @unsafe load_first(from: *const i32, count: usize) -> Self =
            Self(_mm512_maskz_loadu_ps(Self::first(count), from.cast()));
        @unsafe store_first(self, to: *mut i32, count: usize) =
            _mm512_mask_storeu_ps(to.cast(), Self::first(count), self.0);
        @unsafe load_first_i8(from: *const i8, count: usize) -> Self =
            Self::of(_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8(Self::first(count), from)));
        @unsafe load_first_i16(from: *const i16, count: usize) -> Self =
            Self::of(_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16(Self::first(count), from)));
        @unsafe store_first_i8(self, to: *mut i8, count: usize) =
            _mm_mask_storeu_epi8(to, Self::first(count), _mm512_cvtepi32_epi8(self.bits()));
        @unsafe store_first_i16(self, to: *mut i16, count: usize) =
            _mm256_mask_storeu_epi16(to, Self::first(count), _mm512_cvtepi32_epi16(self.bits()));
        @unsafe load_interleaved(lines: [*const u8; 4]) -> [Self; 4] = {
            let a = Self::across_quarters(_mm512_loadu_si512(lines[0].cast()));
            let b = Self::across_quarters(_mm512_loadu_si512(lines[1].cast()));
            let c = Self::across_quarters(_mm512_loadu_si512(lines[2].cast()));
            let d = Self::across_quarters(_mm512_loadu_si512(lines[3].cast()));
            let (ab, cd) = (_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, d));
            let (first, second) = (_mm512_unpacklo_epi16(ab, cd), _mm512_unpackhi_epi16(ab, cd));
            let (ab, cd) = (_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, d));
            let (third, fourth) = (_mm512_unpacklo_epi16(ab, cd), _mm512_unpackhi_epi16(ab, cd));
            [Self::of(first), Self::of(second), Self::of(third), Self::of(fourth)]
        };
        packed_bytes(vectors: [Self; 4], limits: ByteLimits) -> Self = {
            let zero_point = _mm512_set1_epi16(limits.zero_point.into());
            let low = _mm512_adds_epi16(_mm512_packs_epi32(vectors[0].bits(), vectors[1].bits()), zero_point);
            let high = _mm512_adds_epi16(_mm512_packs_epi32(vectors[2].bits(), vectors[3].bits()), zero_point);
            let bytes = _mm512_max_epi8(_mm512_packs_epi16(low, high), _mm512_set1_epi8(limits.min));
            Self::of(Self::across_quarters(_mm512_min_epi8(bytes, _mm512_set1_epi8(limits.max))))
        };
        lookup_packed_bytes(self, table: &[i8; 256]) -> Self = {
            let even = Self::lookup_in_words(self.bits(), table);
            let odd = Self::lookup_in_words(_mm512_srli_epi16::<8>(self.bits()), table);
            Self::of(_mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, even, _mm512_slli_epi16::<8>(odd)))
        };
        @unsafe store_packed_bytes(self, to: *mut i8, count: usize) =
            _mm512_mask_storeu_epi8(to, u64::MAX.unbounded_shr(64 - count as u32), self.bits());
        @unsafe store_quarters(self, to: [*mut i8; 4]) = {
            _mm_storeu_si128(to[0].cast(), _mm512_castsi512_si128(self.bits()));
            _mm_storeu_si128(to[1].cast(), _mm512_extracti32x4_epi32::<1>(self.bits()));
            _mm_storeu_si128(to[2].cast(), _mm512_extracti32x4_epi32::<2>(self.bits()));
            _mm_storeu_si128(to[3].cast(), _mm512_extracti32x4_epi32::<3>(self.bits()));
        };
        prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T1>(address.cast());

        add_pairs(self, other: Self) -> Self = Self::of(_mm512_add_epi16(self.bits(), other.bits()));
        sub_pairs(self, other: Self) -> Self = Self::of(_mm512_sub_epi16(self.bits(), other.bits()));
        lookup(self, table: &[f32; 16]) -> Self = Self(_mm512_permutexvar_ps(self.bits(), _mm512_loadu_ps(table.as_ptr())));
        dot_pairs(self, other: Self, total: Self) -> Self =
            total.int_add(Self::of(_mm512_madd_epi16(self.bits(), other.bits())));
        @unsafe fused_dot_pairs(self, other: Self, total: Self) -> Self =
            Self::of(_mm512_dpwssd_epi32(total.bits(), self.bits(), other.bits()));
        @unsafe dot_quads(self, other: Self, total: Self) -> Self =
            Self::of(_mm512_dpbusd_epi32(total.bits(), self.bits(), other.bits()));
        prepared_factors(multiplier: Self, shift: Self, double_round: bool) -> [Self; 5] = {
            let (less_one, first) = (shift.int_sub(Self::int(1)), _mm512_set1_epi64(i64::from(double_round) << 30));
            let [even, odd] = [less_one.and(Self::of(_mm512_set1_epi64(63))), less_one.odd_lanes()];
            let even = Self::of(_mm512_add_epi64(_mm512_sllv_epi64(_mm512_set1_epi64(1), even.bits()), first));
            let odd = Self::of(_mm512_add_epi64(_mm512_sllv_epi64(_mm512_set1_epi64(1), odd.bits()), first));
            [multiplier, multiplier.odd_lanes(), even, odd, shift.and(Self::int(31))]
        };
        short_cut_fixed_point(self, factors: &[Self; 5], _double_round: bool) -> Self = {
            let even = _mm512_add_epi64(_mm512_mul_epi32(self.bits(), factors[0].bits()), factors[2].bits());
            let odd = _mm512_add_epi64(_mm512_mul_epi32(self.exchange(1).bits(), factors[1].bits()), factors[3].bits());
            Self::of(_mm512_mask_shuffle_epi32::<0b10_11_00_01>(odd, 0x5555, even)).shift_right(factors[4])
        };
        lookup_byte(self, table: &[i8; 256]) -> Self = {
            let (words, index) = (table.as_ptr().cast::<__m512i>(), _mm512_srli_epi32::<2>(self.bits()));
            let low = _mm512_permutex2var_epi32(words.read_unaligned(), index, words.add(1).read_unaligned());
            let high = _mm512_permutex2var_epi32(words.add(2).read_unaligned(), index, words.add(3).read_unaligned());
            let word = Self::select(_mm512_test_epi32_mask(self.bits(), _mm512_set1_epi32(128)), Self::of(high), Self::of(low));
            let above = self.shift_left(Self::int(3)).xor(Self::int(24)).and(Self::int(24));
            word.shift_left(above).shift_right(Self::int(24))
        };
        lookup_lane(self, table: &[i32; 256]) -> Self =
            Self::of(_mm512_i32gather_epi32::<4>(self.and(Self::int(255)).bits(), table.as_ptr()));
        exchange(self, distance: usize) -> Self = Self(match distance {
            1 => _mm512_permute_ps::<0b10_11_00_01>(self.0),
            2 => _mm512_permute_ps::<0b01_00_11_10>(self.0),
            4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(self.0, self.0),
            _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0),
        });
    }
}

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

impl Avx2 {
    methods! {
        of(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
        bits(self) -> __m256i = _mm256_castps_si256(self.0);
        first(count: usize) -> __m256i =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        odd_lanes(self) -> __m256i = _mm256_srli_epi64::<32>(self.bits());
        shift_right_logical(self, amounts: Self) -> Self = Self::of(_mm256_srlv_epi32(self.bits(), amounts.bits()));
        is_all(self) -> bool = _mm256_movemask_ps(self.0) == 0xff;
        low_halves(self) -> __m128i = {
            let halves = self.and(Self::int(0xffff)).bits();
            _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves))
        };
        low_bytes(self) -> __m128i = {
            let halves = _mm_and_si128(self.low_halves(), _mm_set1_epi16(0xff));
            _mm_packus_epi16(halves, halves)
        };
    }

    /// The low and the high half of each 64-bit product.
    #[inline(always)]
    fn wide_mul(self, other: Self) -> [Self; 2] {
        const ODD: i32 = 0b1010_1010;
        // SAFETY: a value of this type shows that the processor has these instructions, which touch
        // no memory.
        unsafe {
            let even = _mm256_mul_epi32(self.bits(), other.bits());
            let odd = _mm256_mul_epi32(self.odd_lanes(), other.odd_lanes());
            [
                Self::of(_mm256_blend_epi32::<ODD>(even, _mm256_slli_epi64::<32>(odd))),
                Self::of(_mm256_blend_epi32::<ODD>(_mm256_srli_epi64::<32>(even), odd)),
            ]
        }
    }
}

impl Arithmetic for Avx2 {
    type Mask = Self;

    methods! {
        int(value: i32) -> Self = Self::of(_mm256_set1_epi32(value));
        add(self, other: Self) -> Self = Self(_mm256_add_ps(self.0, other.0));
        sub(self, other: Self) -> Self = Self(_mm256_sub_ps(self.0, other.0));
        mul(self, other: Self) -> Self = Self(_mm256_mul_ps(self.0, other.0));
        div(self, other: Self) -> Self = Self(_mm256_div_ps(self.0, other.0));
        mul_add(self, factor: Self, term: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, term.0));
        sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        floor(self) -> Self = Self(_mm256_round_ps::<DOWN>(self.0));
        ceil(self) -> Self = Self(_mm256_round_ps::<UP>(self.0));
        if_greater(self, other: Self) -> Self = Self(_mm256_max_ps(self.0, other.0));
        if_less(self, other: Self) -> Self = Self(_mm256_min_ps(self.0, other.0));
        less(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0));
        less_equal(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0));
        equal(self, other: Self) -> Self = Self(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0));
        select(mask: Self, yes: Self, no: Self) -> Self = Self(_mm256_blendv_ps(no.0, yes.0, mask.0));

        int_add(self, other: Self) -> Self = Self::of(_mm256_add_epi32(self.bits(), other.bits()));
        int_sub(self, other: Self) -> Self = Self::of(_mm256_sub_epi32(self.bits(), other.bits()));
        int_mul(self, other: Self) -> Self = Self::of(_mm256_mullo_epi32(self.bits(), other.bits()));
        int_max(self, other: Self) -> Self = Self::of(_mm256_max_epi32(self.bits(), other.bits()));
        int_min(self, other: Self) -> Self = Self::of(_mm256_min_epi32(self.bits(), other.bits()));
        int_less(self, other: Self) -> Self = Self::of(_mm256_cmpgt_epi32(other.bits(), self.bits()));
        int_equal(self, other: Self) -> Self = Self::of(_mm256_cmpeq_epi32(self.bits(), other.bits()));
        and(self, other: Self) -> Self = Self(_mm256_and_ps(self.0, other.0));
        or(self, other: Self) -> Self = Self(_mm256_or_ps(self.0, other.0));
        xor(self, other: Self) -> Self = Self(_mm256_xor_ps(self.0, other.0));
        shift_left(self, amounts: Self) -> Self = Self::of(_mm256_sllv_epi32(self.bits(), amounts.bits()));
        shift_right(self, amounts: Self) -> Self = Self::of(_mm256_srav_epi32(self.bits(), amounts.bits()));
        int_to_float(self) -> Self = Self(_mm256_cvtepi32_ps(self.bits()));
        round_to_int(self) -> Self = Self::of(_mm256_cvtps_epi32(self.0));
        high_product(self, multiplier: Self, rounds: bool) -> Self = {
            let half = _mm256_set1_epi64x(i64::from(rounds) << 30);
            let even = _mm256_add_epi64(_mm256_mul_epi32(self.bits(), multiplier.bits()), half);
            let odd = _mm256_add_epi64(_mm256_mul_epi32(self.odd_lanes(), multiplier.odd_lanes()), half);
            Self::of(_mm256_blend_epi32::<0b1010_1010>(_mm256_srli_epi64::<31>(even), _mm256_add_epi64(odd, odd)))
        };
    }

    /// AVX2 has no arithmetic shift of 64 bits, so this works on the halves of the product.
    #[inline(always)]
    fn fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self {
        let ([low, high], int) = (self.wide_mul(multiplier), Self::int);
        let (one, is_long) = (int(1), int(31).int_less(shift));
        // A long shift needs the bits from 31 on, and bit 30 for the first of two roundings.
        let nudge = if double_round { self.shift_right(int(31)).or(one) } else { int(0) };
        let carry = low.shift_right_logical(int(30)).int_add(nudge).shift_right(one);
        let doubled = high.int_add(high).int_add(carry).shift_right(shift.and(int(31)));
        // The largest product leaves `doubled` just room for this.
        let long = doubled.int_add(one).shift_right(one);
        if is_long.is_all() {
            return long;
        }
        // A short shift adds the last bit that it drops, and saturates unless the rest is all sign.
        let less_one = shift.int_sub(one).and(int(31));
        let floor = low.shift_right_logical(shift).or(high.shift_left(int(31).int_sub(less_one)));
        let half = low.shift_right(less_one).and(one);
        let rounded = floor.int_min(int(i32::MAX).int_sub(half)).int_add(half);
        let fits = high.shift_right(less_one).int_equal(floor.shift_right(int(31)));
        let saturated = high.shift_right(int(31)).xor(int(i32::MAX));
        Self::select(is_long, long, Self::select(fits, rounded, saturated))
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    const PANEL: usize = 2;

    #[inline(always)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        /// # Safety
        ///
        /// The processor must have these features.
        #[target_feature(enable = "avx2,fma")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: this type is dispatched to only if `has_avx2`, which tests these features.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    unsafe fn enter_with_dots<R>(work: impl FnOnce() -> R) -> R {
        /// # Safety
        ///
        /// The processor must have these features.
        #[target_feature(enable = "avx2,fma,avxvnni")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: an instruction set has the dot products only if these features were detected.
        unsafe { enabled(work) }
    }

    methods! {
        @unsafe load(from: *const i32) -> Self = Self(_mm256_loadu_ps(from.cast()));
        @unsafe store(self, to: *mut i32) = _mm256_storeu_ps(to.cast(), self.0);
        @unsafe load_i8(from: *const i8) -> Self = Self::of(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast())));
        @unsafe load_i16(from: *const i16) -> Self = Self::of(_mm256_cvtepi16_epi32(_mm_loadu_si128(from.cast())));
        @unsafe load_interleaved(lines: [*const u8; 4]) -> [Self; 4] = {
            // Unpacking works within each half.
            let order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
            let a = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(lines[0].cast()), order);
            let b = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(lines[1].cast()), order);
            let c = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(lines[2].cast()), order);
            let d = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(lines[3].cast()), order);
            let (ab, cd) = (_mm256_unpacklo_epi8(a, b), _mm256_unpacklo_epi8(c, d));
            let (first, second) = (_mm256_unpacklo_epi16(ab, cd), _mm256_unpackhi_epi16(ab, cd));
            let (ab, cd) = (_mm256_unpackhi_epi8(a, b), _mm256_unpackhi_epi8(c, d));
            let (third, fourth) = (_mm256_unpacklo_epi16(ab, cd), _mm256_unpackhi_epi16(ab, cd));
            [Self::of(first), Self::of(second), Self::of(third), Self::of(fourth)]
        };
        packed_bytes(vectors: [Self; 4], limits: ByteLimits) -> Self = {
            let zero_point = _mm256_set1_epi16(limits.zero_point.into());
            let low = _mm256_adds_epi16(_mm256_packs_epi32(vectors[0].bits(), vectors[1].bits()), zero_point);
            let high = _mm256_adds_epi16(_mm256_packs_epi32(vectors[2].bits(), vectors[3].bits()), zero_point);
            let bytes = _mm256_max_epi8(_mm256_packs_epi16(low, high), _mm256_set1_epi8(limits.min));
            let bytes = _mm256_min_epi8(bytes, _mm256_set1_epi8(limits.max));
            Self::of(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
        };
        @unsafe load_first(from: *const i32, count: usize) -> Self = match count {
            8 => Self::load(from),
            _ => Self(_mm256_maskload_ps(from.cast(), Self::first(count))),
        };
        @unsafe store_first(self, to: *mut i32, count: usize) = match count {
            8 => self.store(to),
            _ => _mm256_maskstore_ps(to.cast(), Self::first(count), self.0),
        };
        @unsafe store_first_i8(self, to: *mut i8, count: usize) = match count {
            8 => _mm_storeu_si64(to.cast(), self.low_bytes()),
            _ => store_by_lane(self, to, count),
        };
        @unsafe store_first_i16(self, to: *mut i16, count: usize) = match count {
            8 => _mm_storeu_si128(to.cast(), self.low_halves()),
            _ => store_by_lane(self, to, count),
        };
        prefetch(address: *const u8) = _mm_prefetch::<_MM_HINT_T1>(address.cast());

        add_pairs(self, other: Self) -> Self = Self::of(_mm256_add_epi16(self.bits(), other.bits()));
        sub_pairs(self, other: Self) -> Self = Self::of(_mm256_sub_epi16(self.bits(), other.bits()));
        lookup(self, table: &[f32; 16]) -> Self = {
            let low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table.as_ptr()), self.bits());
            let high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table[8..].as_ptr()), self.bits());
            Self::select(self.shift_left(Self::int(28)), Self(high), Self(low))
        };
        dot_pairs(self, other: Self, total: Self) -> Self =
            total.int_add(Self::of(_mm256_madd_epi16(self.bits(), other.bits())));
        @unsafe fused_dot_pairs(self, other: Self, total: Self) -> Self =
            Self::of(_mm256_dpwssd_avx_epi32(total.bits(), self.bits(), other.bits()));
        @unsafe dot_quads(self, other: Self, total: Self) -> Self =
            Self::of(_mm256_dpbusd_avx_epi32(total.bits(), self.bits(), other.bits()));
        exchange(self, distance: usize) -> Self = Self(match distance {
            1 => _mm256_permute_ps::<0b10_11_00_01>(self.0),
            2 => _mm256_permute_ps::<0b01_00_11_10>(self.0),
            _ => _mm256_permute2f128_ps::<1>(self.0, self.0),
        });
    }
}
