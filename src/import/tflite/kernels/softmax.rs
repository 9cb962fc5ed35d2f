//! Softmax and its logarithm, along the last axis.

use tosalize_dialects::nn::{Func, Reduction};
use tosalize_dialects::{DType, Dim};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Quantized, Reader, interpolate};

use super::fixed_point::{LONG, logarithm, reciprocal};
use super::tables::{evaluated, sampled};
use super::{Encoded, Encoding, Multiplier, Precision, requantized};

/// The integer bits of the argument of exp, and of the sum of its results.
const ARGUMENT_BITS: i32 = 5;
const SUM_BITS: i32 = 12;

/// `max x − x`, in i32.
fn below_greatest(x: Val) -> Val {
    let greatest = Quantized::from(x.reduce(Reduction::Max, [x.rank() - 1]));
    greatest.widened(Reader::FirstOperand) - Quantized::from(x).widened(Reader::SecondOperand)
}

/// For i8, the entry for each element's distance below the greatest. No entry is negative.
fn by_distance<'b>(x: Val<'b>, entries: &[i32]) -> Val<'b> {
    let b = x.builder;
    if b.target().device.has_fast_gather {
        return b.vector(DType::I32, entries.iter().copied()).take(0, below_greatest(x));
    }
    // Each half of the bits has a TABLE, in which every distance has two equal entries. The two run
    // in opposite directions, so that each has a subtraction of its own to be fused into.
    let spread = |q, zero_point| Quantized { q, zero_point }.times(256.0, DType::I32, 0);
    let greatest = x.reduce(Reduction::Max, [x.rank() - 1]);
    let half = |arguments: Val<'b>, half: &dyn Fn(usize) -> i32| {
        let entries: Vec<_> = (0..=512).map(|index| half((index / 2).min(255))).collect();
        interpolate(arguments.saturated(DType::I16, 0), &entries).cast(DType::I32)
    };
    // Negated, the upper half fits i16 even with the carry from a signed lower one.
    let lower = |distance: usize| i32::from(entries[distance] as i16);
    let upper = |distance: usize| (lower(distance) - entries[distance]) >> 16;
    half(spread(greatest, 0) - spread(x, -128), &lower)
        - half(spread(x, -1) - spread(greatest, 126), &|index| upper(255 - index)) * 65536
}

fn row_sums(x: Val) -> Val {
    x.sum([x.rank() - 1])
}

/// The exponentials of 8-bit integers.
struct Powers<'b> {
    /// From steps to the argument of exp.
    multiplier: Multiplier,
    /// An element that is further below the greatest counts as zero.
    reach: i32,
    /// In Q0.
    powers: Val<'b>,
    /// In Q12.
    sums: Val<'b>,
}

impl<'b> Powers<'b> {
    fn of(x: Encoded<'b>, beta: f32) -> Powers<'b> {
        let ratio = f64::from(beta) * f64::from(x.scale()) * 2f64.powi(31 - ARGUMENT_BITS);
        let multiplier = Multiplier::of(ratio.min(i32::MAX.into()));
        let reach = (31i64 << (31 - ARGUMENT_BITS) >> multiplier.exponent.max(0)).min(255) as i32;
        let arguments = (0..=reach).map(|distance| multiplier.times(-distance).min(0));
        let mut table =
            evaluated(LONG.exp(x.q.builder.vector(DType::I32, arguments), ARGUMENT_BITS));
        table.resize(256, 0);
        let powers = by_distance(x.q, &table);
        Powers { multiplier, reach, powers, sums: saturated_sums(powers) }
    }
}

/// LiteRT's sum would overflow in a row of 4,096 equal elements. One of 512 already makes every
/// share zero, so a long row is summed in parts that stop growing.
fn saturated_sums(powers: Val) -> Val {
    const PART: usize = 2048;
    let (mut terms, last) = (powers.shift_rounded(SUM_BITS), powers.rank() - 1);
    let mut part = PART;
    while terms.dim(last).size().is_some_and(|length| length >= 2 * part) {
        let count = terms.dim(last).div_ceil(part);
        let rows =
            terms.with_length(last, count * part).regroup(last..last + 1, &[count, part.into()]);
        (terms, part) = (row_sums(rows).squeeze(&[last + 1]).min((1 << 30) - 1), 2);
    }
    row_sums(terms)
}

/// LiteRT gives the whole range of the result's type to the numbers from 0 to 1, whatever its scale.
pub fn softmax<'b>(x: Encoded<'b>, to: Encoding, beta: f32) -> Val<'b> {
    if x.q.dtype() == DType::I16 {
        return of_16_bits(x, beta);
    }
    let Powers { powers, sums, .. } = Powers::of(x, beta);
    let [inverse, zeros] = reciprocal(sums);
    let shift = zeros.like(SUM_BITS + 31 - to.dtype.bits() as i32) - zeros;
    // What a shift of more than 31 leaves is less than a half. Only a long row can have one.
    let is_short = x.q.dim(x.q.rank() - 1).below(Dim::from(2 << to.dtype.bits()));
    let inverse = if is_short { inverse } else { inverse * (shift.like(32) - shift).clamp(0, 1) };
    let shares = LONG.product(powers, inverse).shift_rounded(shift.clamp(0, 31));
    shares.saturated(to.dtype, to.range()[0])
}

fn of_16_bits(x: Encoded, beta: f32) -> Val {
    let table = |ends, function: fn(f64) -> f64| {
        sampled(ends, [-65536.0 / 65535.0, 65534.0 / 65535.0], function, Precision::Double)
    };
    let multiplier = Multiplier::of(f64::from(x.scale()) * f64::from(beta) / (10.0 / 65535.0));
    let arguments = requantized((-below_greatest(x.q)).into(), &[multiplier], DType::I32, 0);
    let exp = table([-10.0, 0.0], libm::exp);
    let powers = Quantized::from(interpolate((arguments + 32767).saturated(DType::I16, 0), &exp));
    let sums = row_sums(powers.widened(Reader::Reduction));
    let spare = (sums.map(Func::Clz) - 1).clamp(0, 30);
    let fractions = ((sums << spare).shift_rounded(14) - (3 << 15)).saturated(DType::I16, 0);
    let inverses = interpolate(fractions, &table([0.0, 1.0], |x| 1.0 / (1.0 + x)));
    let products = powers.widened(Reader::FirstOperand)
        * Quantized::from(inverses).widened(Reader::SecondOperand);
    products.shift_rounded((spare.like(30) - spare).clamp(0, 30)).saturated(DType::I16, 0)
}

/// For 8 bits. The result has steps of 1/16, and its greatest integer is zero.
pub fn log_softmax<'b>(x: Encoded<'b>) -> Val<'b> {
    let Powers { multiplier, reach, sums, .. } = Powers::of(x, 1.0);
    // From 16 on, the result is the least integer anyway.
    let size = |distance: i32| {
        if distance > reach { 1 << 30 } else { -multiplier.times(-distance).max(-1 << 30) }
    };
    let sizes =
        by_distance(x.q, &(0..256).map(|distance| size(distance) as i32).collect::<Vec<_>>());
    (-sizes - logarithm(sums)).shift_away(27 - ARGUMENT_BITS).saturated(DType::I8, 127)
}
