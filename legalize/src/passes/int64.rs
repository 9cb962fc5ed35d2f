//! What the extension int64 lacks: casts other than those to and from i32 and bool, and sums that
//! wrap, as those of a hash do. Results do not change.

use tosalize_dialects::DType;
use tosalize_dialects::nn::Func;

use super::signedness::wrapping;
use crate::Val;

const TWO_TO_THE_63: f64 = (1u64 << 63) as f64;

/// The nearest f32.
pub fn to_float(x: Val) -> Val {
    // The leading bits that fit i32, of which the last says whether any that follow are set.
    let dropped = (x.like(33) - (x ^ (x >> 63)).map(Func::Clz)).max(0);
    let kept = x >> dropped;
    let leading = (kept | (!(kept << dropped).equal(x)).cast(DType::I64)).cast(DType::I32);
    let dropped = dropped.cast(DType::I32);
    let [first, second] = [dropped >> 1, dropped - (dropped >> 1)]
        .map(|bits| (bits.like(1) << bits).cast(DType::F32));
    leading.cast(DType::F32) * first * second
}

/// Of an f32 that is a whole number. It saturates.
pub fn from_float(x: Val) -> Val {
    let is_too_great = x.at_least(TWO_TO_THE_63);
    let (mut rest, mut total) =
        (is_too_great.select(x.like(0), x).max(-TWO_TO_THE_63), x.builder.scalar(DType::I64, 0));
    // Each part has the sign of the whole, and is exact.
    for shift in [32, 16, 0] {
        let part = (rest * 2f64.powi(-shift)).truncate();
        rest = rest - part * 2f64.powi(shift);
        total = total + (part.map(Func::Saturate { to: DType::I32 }).cast(DType::I64) << shift);
    }
    total.except(is_too_great, i64::MAX)
}

/// The halves are added up apart, so that neither sum overflows.
pub fn wrapping_sum<'b>(x: Val<'b>, axes: &[usize]) -> Val<'b> {
    let [high, low] = [x >> 32, x & i64::from(u32::MAX)].map(|half| half.sum(axes.iter().copied()));
    wrapping(high << 32, Func::Add, low)
}
