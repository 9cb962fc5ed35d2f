//! NEON on AArch64.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::arithmetic::Arithmetic;
use super::methods::methods;
use super::vector::{ByteLimits, Vector, fixed_point_by_lane};

/// Over fewer lanes, regrouping the sums would take longer than i8mm saves.
const LEAST_MATRIX_DEPTH: usize = 16;

pub fn has_i8mm() -> bool {
    is_aarch64_feature_detected!("dotprod") && is_aarch64_feature_detected!("i8mm")
}

#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

impl Neon {
    methods! {
        of(bits: int32x4_t) -> Self = Self(vreinterpretq_f32_s32(bits));
        bits(self) -> int32x4_t = vreinterpretq_s32_f32(self.0);
        halves(self) -> int16x8_t = vreinterpretq_s16_f32(self.0);
    }
}

/// Its intrinsic is not in stable Rust.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut total: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) total, in(vreg) left, in(vreg) right, options(pure, nomem, nostack))
    };
    total
}

/// Adds two rows of eight bytes times two columns of eight to 2×2 sums. Its intrinsic is not stable either.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn smmla(mut total: int32x4_t, rows: int32x4_t, columns: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) total, in(vreg) rows, in(vreg) columns, options(pure, nomem, nostack))
    };
    total
}

/// [`Vector::add_byte_matrices`] for an even depth. Zipping two vectors of a panel gives the columns
/// that `smmla` takes, so the weights are packed as for `sdot`.
///
/// # Safety
///
/// As for that.
#[target_feature(enable = "neon,i8mm")]
unsafe fn add_matrices<const R: usize, const C: usize>(
    sums: &mut [[Neon; C]; R],
    left: [*const i32; R],
    right: *const i32,
    depth: usize,
) {
    // Turns four sums of each of two rows into two squares of 2×2, and back.
    let regrouped = |a: int32x4_t, b: int32x4_t| {
        [
            vcombine_s32(vget_low_s32(a), vget_low_s32(b)),
            vcombine_s32(vget_high_s32(a), vget_high_s32(b)),
        ]
    };
    // An odd last row is its own partner. Only the first half of `squares` is used.
    let (pairs, partner) = (R.div_ceil(2), |pair: usize| (2 * pair + 1).min(R - 1));
    let mut squares = [[[vdupq_n_s32(0); 2]; C]; R];
    for pair in 0..pairs {
        for c in 0..C {
            squares[pair][c] = regrouped(sums[2 * pair][c].bits(), sums[partner(pair)][c].bits());
        }
    }
    for k in (0..depth).step_by(2) {
        let mut rows = [vdupq_n_s32(0); R];
        for pair in 0..pairs {
            // SAFETY: each row has these two lanes, which are read as bytes since they may not be aligned.
            let [upper, lower] = unsafe {
                [vld1_s8(left[2 * pair].add(k).cast()), vld1_s8(left[partner(pair)].add(k).cast())]
            };
            rows[pair] = vreinterpretq_s32_s8(vcombine_s8(upper, lower));
        }
        for c in 0..C {
            // SAFETY: the panel has `C` vectors for each of the two lanes.
            let [first, second] = unsafe {
                [vld1q_s32(right.add((k * C + c) * 4)), vld1q_s32(right.add(((k + 1) * C + c) * 4))]
            };
            let columns = [vzip1q_s32(first, second), vzip2q_s32(first, second)];
            for pair in 0..pairs {
                let [low, high] = squares[pair][c];
                squares[pair][c] =
                    [smmla(low, rows[pair], columns[0]), smmla(high, rows[pair], columns[1])];
            }
        }
    }
    for pair in 0..pairs {
        for c in 0..C {
            let [upper, lower] = regrouped(squares[pair][c][0], squares[pair][c][1]);
            (sums[partner(pair)][c], sums[2 * pair][c]) = (Neon::of(lower), Neon::of(upper));
        }
    }
}

impl Arithmetic for Neon {
    type Mask = uint32x4_t;

    methods! {
        int(value: i32) -> Self = Self::of(vdupq_n_s32(value));
        add(self, other: Self) -> Self = Self(vaddq_f32(self.0, other.0));
        sub(self, other: Self) -> Self = Self(vsubq_f32(self.0, other.0));
        mul(self, other: Self) -> Self = Self(vmulq_f32(self.0, other.0));
        div(self, other: Self) -> Self = Self(vdivq_f32(self.0, other.0));
        mul_add(self, factor: Self, term: Self) -> Self = Self(vfmaq_f32(term.0, self.0, factor.0));
        sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        floor(self) -> Self = Self(vrndmq_f32(self.0));
        ceil(self) -> Self = Self(vrndpq_f32(self.0));
        if_greater(self, other: Self) -> Self = Self::select(other.less(self), self, other);
        if_less(self, other: Self) -> Self = Self::select(self.less(other), self, other);
        less(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        less_equal(self, other: Self) -> uint32x4_t = vcleq_f32(self.0, other.0);
        equal(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        select(mask: uint32x4_t, yes: Self, no: Self) -> Self = Self(vbslq_f32(mask, yes.0, no.0));

        int_add(self, other: Self) -> Self = Self::of(vaddq_s32(self.bits(), other.bits()));
        int_sub(self, other: Self) -> Self = Self::of(vsubq_s32(self.bits(), other.bits()));
        int_mul(self, other: Self) -> Self = Self::of(vmulq_s32(self.bits(), other.bits()));
        int_max(self, other: Self) -> Self = Self::of(vmaxq_s32(self.bits(), other.bits()));
        int_min(self, other: Self) -> Self = Self::of(vminq_s32(self.bits(), other.bits()));
        int_less(self, other: Self) -> uint32x4_t = vcltq_s32(self.bits(), other.bits());
        int_equal(self, other: Self) -> uint32x4_t = vceqq_s32(self.bits(), other.bits());
        and(self, other: Self) -> Self = Self::of(vandq_s32(self.bits(), other.bits()));
        or(self, other: Self) -> Self = Self::of(vorrq_s32(self.bits(), other.bits()));
        xor(self, other: Self) -> Self = Self::of(veorq_s32(self.bits(), other.bits()));
        shift_left(self, amounts: Self) -> Self = Self::of(vshlq_s32(self.bits(), amounts.bits()));
        shift_right(self, amounts: Self) -> Self = Self::of(vshlq_s32(self.bits(), vnegq_s32(amounts.bits())));
        int_to_float(self) -> Self = Self(vcvtq_f32_s32(self.bits()));
        round_to_int(self) -> Self = Self::of(vcvtnq_s32_f32(self.0));
        high_product(self, multiplier: Self, rounds: bool) -> Self = Self::of(match rounds {
            true => vqrdmulhq_s32(self.bits(), multiplier.bits()),
            false => vqdmulhq_s32(self.bits(), multiplier.bits()),
        });
        fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self =
            fixed_point_by_lane(self, multiplier, shift, double_round);
    }
}

impl Vector for Neon {
    const LANES: usize = 4;
    const PANEL: usize = 4;
    const BYTE_OFFSET: u8 = 0;
    const HAS_BYTE_MATRICES: bool = true;

    #[inline(never)]
    fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn enter_with_dots<R>(work: impl FnOnce() -> R) -> R {
        /// # Safety
        ///
        /// The processor must have these features.
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: an instruction set has the dot products only if these features were detected.
        unsafe { enabled(work) }
    }

    #[inline(always)]
    unsafe fn add_byte_matrices<const R: usize, const C: usize>(
        sums: &mut [[Self; C]; R],
        left: [*const i32; R],
        right: *const i32,
        depth: usize,
    ) -> usize {
        if R == 1 || depth < LEAST_MATRIX_DEPTH {
            return 0;
        }
        // SAFETY: the contracts are the same.
        unsafe { add_matrices(sums, left, right, depth & !1) };
        depth & !1
    }

    methods! {
        @unsafe load(from: *const i32) -> Self = Self::of(vld1q_s32(from));
        @unsafe store(self, to: *mut i32) = vst1q_s32(to, self.bits());
        @unsafe load_i8(from: *const i8) -> Self = {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            Self::of(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
        @unsafe load_i16(from: *const i16) -> Self = Self::of(vmovl_s16(vld1_s16(from)));
        @unsafe load_interleaved(lines: [*const u8; 4]) -> [Self; 4] = {
            let [a, b, c, d] = lines.map(|line| vld1q_u8(line));
            let (ac, bd) = (vzipq_u8(a, c), vzipq_u8(b, d));
            let (low, high) = (vzipq_u8(ac.0, bd.0), vzipq_u8(ac.1, bd.1));
            [low.0, low.1, high.0, high.1].map(|bytes| Self(vreinterpretq_f32_u8(bytes)))
        };
        packed_bytes(vectors: [Self; 4], limits: ByteLimits) -> Self = {
            let ([a, b, c, d], zero_point) = (vectors.map(Self::bits), vdupq_n_s16(limits.zero_point.into()));
            let low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), zero_point);
            let high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), zero_point);
            let bytes = vmaxq_s8(vqmovn_high_s16(vqmovn_s16(low), high), vdupq_n_s8(limits.min));
            Self(vreinterpretq_f32_s8(vminq_s8(bytes, vdupq_n_s8(limits.max))))
        };
        lookup_packed_bytes(self, table: &[i8; 256]) -> Self = {
            let (bytes, mut found) = (vreinterpretq_u8_f32(self.0), vdupq_n_s8(0));
            for first in [0, 64, 128, 192] {
                let part = vld1q_s8_x4(table[usize::from(first)..].as_ptr());
                found = vqtbx4q_s8(found, part, vsubq_u8(bytes, vdupq_n_u8(first)));
            }
            Self(vreinterpretq_f32_s8(found))
        };

        add_pairs(self, other: Self) -> Self = Self(vreinterpretq_f32_s16(vaddq_s16(self.halves(), other.halves())));
        sub_pairs(self, other: Self) -> Self = Self(vreinterpretq_f32_s16(vsubq_s16(self.halves(), other.halves())));
        dot_pairs(self, other: Self, total: Self) -> Self = {
            let low = vmull_s16(vget_low_s16(self.halves()), vget_low_s16(other.halves()));
            total.int_add(Self::of(vpaddq_s32(low, vmull_high_s16(self.halves(), other.halves()))))
        };
        @unsafe dot_quads(self, other: Self, total: Self) -> Self = Self::of(sdot(total.bits(), self.bits(), other.bits()));
        exchange(self, distance: usize) -> Self = Self(match distance {
            1 => vrev64q_f32(self.0),
            _ => vextq_f32::<2>(self.0, self.0),
        });
    }
}
