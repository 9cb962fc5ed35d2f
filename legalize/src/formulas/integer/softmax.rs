//! Softmax without floats.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Reduction};

use super::look_up_wide;
use crate::Val;

/// The power of the greatest element: about what three signed bytes hold.
const UNIT: f64 = 8e6;
/// The bits of the quotient that each of the two steps of the division gives.
const DIGIT: i32 = 11;
/// The most that the powers may add up to: half of i32.
const MOST_SUM: f64 = (1 << 30) as f64;
const MOST_LENGTH: i64 = 1 << 18;

/// The result of a softmax: `q · scale`, with `q` in i32, is within `error` of the true one.
pub struct Shares<'b> {
    pub q: Val<'b>,
    pub scale: f64,
    pub error: f64,
}

/// Of i8 values that are `step` apart, unless the axis is too long or has an open size.
///
/// The powers come from tables, by each element's distance from the greatest. Their sum is shifted
/// up to the top bit, so that the division has 19 bits whatever its size.
pub fn softmax(x: Val, step: f64, axis: usize) -> Option<Shares> {
    let count = x.dim(axis).int().filter(|&count| count < MOST_LENGTH)? as f64;
    let distance = x.cast(DType::I32) - x.reduce(Reduction::Max, [axis]).cast(DType::I32);
    let table =
        (0..256).map(|index| (libm::exp(f64::from(index - 255) * step) * UNIT).round() as i32);
    let powers = look_up_wide((distance + 127).cast(DType::I8), table, 3);
    // Where the sum would overflow, the low bits are added up on their own.
    let low = (count * UNIT / MOST_SUM).log2().ceil().max(0.0) as i32;
    let sum = (powers >> low).sum([axis]) + ((powers & ((1 << low) - 1)).sum([axis]) >> low);
    let spare = sum.map(Func::Clz) - 1;
    let (dividend, divisor) = ((powers >> low) << spare, (sum << spare) >> DIGIT);
    let first = dividend / divisor;
    let q = (first << DIGIT) + ((dividend - first * divisor) << DIGIT) / divisor;
    let error = (count / 2.0 + 2f64.powi(low + 1)) / UNIT + 2f64.powi(-18);
    Some(Shares { q, scale: 2f64.powi(-2 * DIGIT), error })
}
