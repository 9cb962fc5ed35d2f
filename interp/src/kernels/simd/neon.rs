//! NEON on AArch64.

use std::arch::aarch64::*;
use std::arch::asm;

use super::methods::methods;
use super::vector::Vector;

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

impl Vector for Neon {
    const LANES: usize = 4;
    const PANEL: usize = 4;
    const BYTE_OFFSET: u8 = 0;
    type Mask = uint32x4_t;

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

    methods! {
        int(value: i32) -> Self = Self::of(vdupq_n_s32(value));
        @unsafe load(from: *const i32) -> Self = Self::of(vld1q_s32(from));
        @unsafe store(self, to: *mut i32) = vst1q_s32(to, self.bits());
        @unsafe load_i8(from: *const i8) -> Self = {
            let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
            Self::of(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
        @unsafe load_i16(from: *const i16) -> Self = Self::of(vmovl_s16(vld1_s16(from)));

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
        add_pairs(self, other: Self) -> Self = Self(vreinterpretq_f32_s16(vaddq_s16(self.halves(), other.halves())));
        sub_pairs(self, other: Self) -> Self = Self(vreinterpretq_f32_s16(vsubq_s16(self.halves(), other.halves())));
        dot_pairs(self, other: Self, total: Self) -> Self = {
            let low = vmull_s16(vget_low_s16(self.halves()), vget_low_s16(other.halves()));
            total.int_add(Self::of(vpaddq_s32(low, vmull_high_s16(self.halves(), other.halves()))))
        };
        @unsafe dot_quads(self, other: Self, total: Self) -> Self = Self::of(sdot(total.bits(), self.bits(), other.bits()));
        high_product(self, multiplier: Self, rounds: bool) -> Self = Self::of(match rounds {
            true => vqrdmulhq_s32(self.bits(), multiplier.bits()),
            false => vqdmulhq_s32(self.bits(), multiplier.bits()),
        });
        exchange(self, distance: usize) -> Self = Self(match distance {
            1 => vrev64q_f32(self.0),
            _ => vextq_f32::<2>(self.0, self.0),
        });
    }
}
