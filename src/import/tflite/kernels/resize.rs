//! Bilinear resizing, which blends the stored integers.

use tosalize_dialects::nn::{Layout, Nn, RescaleRounding, Sampling};
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Result, ensure, gcd};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, MultiplierWidth, bilinear_by_convolutions};
use tosalize_legalize::formulas::is_legal_resize;

use super::multiplier::rescaled;
use super::{Encoded, Multiplier, note_one_step, requantized};

/// For signed integers, LiteRT has this many points to a pixel.
const GRID: i64 = 1024;
/// The most for which the sums of bytes leave a bit of i32 to spare.
const MOST_POINTS: i64 = 2048;

#[derive(Clone, Copy)]
pub struct Points {
    pub aligns_corners: bool,
    pub has_half_pixels: bool,
}

impl Points {
    /// For unsigned integers LiteRT computes in f32, and so has the true points, or nearly.
    fn sampling(self, from: i64, to: i64, is_unsigned: bool) -> Sampling {
        let corner = i64::from(self.aligns_corners && to > 1);
        let (span, steps) = (from - corner, to - corner);
        let numerator = match 2 * steps / gcd(span, steps) {
            exact @ ..=MOST_POINTS if is_unsigned => exact,
            _ if is_unsigned => MOST_POINTS,
            _ => GRID,
        };
        let denominator = (numerator * span + steps / 2) / steps;
        let offset = if self.has_half_pixels { denominator / 2 - numerator / 2 } else { 0 };
        let common = gcd(gcd(numerator, denominator), offset.abs());
        let [numerator, denominator, offset] = [numerator, denominator, offset].map(|x| x / common);
        Sampling { numerator, denominator, offset, length: to.into() }
    }
}

/// Of an NHWC image.
pub fn bilinear<'b>(x: Encoded<'b>, sizes: [i64; 2], points: Points) -> Result<Val<'b>> {
    let (from, is_unsigned) = ([x.q.fixed_dim(1)?, x.q.fixed_dim(2)?], x.encoding.is_unsigned);
    let is_moderate = |size: i64| (1..1 << 20).contains(&size);
    ensure!(
        sizes.into_iter().chain(from.map(|size| size as i64)).all(is_moderate),
        "its sizes must be from 1 to 2^20"
    );
    let axes = [0, 1].map(|axis| points.sampling(from[axis] as i64, sizes[axis], is_unsigned));
    if sizes == from.map(|size| size as i64) {
        return Ok(x.q);
    }
    // A single row or column is only repeated.
    let blended_sizes = [0, 1].map(|axis| if from[axis] == 1 { 1 } else { sizes[axis] });
    if blended_sizes != sizes {
        return Ok(bilinear(x, blended_sizes, points)?.stretch(1, sizes[0]).stretch(2, sizes[1]));
    }
    if let Some(resized) = in_one_pass(x.q, axes).filter(|_| !is_unsigned) {
        return Ok(resized);
    }
    let (sums, unit) = weighted_sums(x.q, axes);
    if sums.dtype() == DType::I64 {
        return Ok(((sums + (sums >> 63) + unit / 2) >> unit.ilog2() as i32).cast(x.q.dtype()));
    }
    if is_unsigned && (unit.count_ones() > 1 || unit > 1 << 15) {
        note_one_step(sums, "that rounds its weights to f32");
    }
    // Ties go up, but for signed integers away from zero. The least more than the true factor does
    // that, and moves no other sum past a tie.
    let mut factor =
        Factor::nearest(1.0 / unit as f64, MultiplierWidth::Bits32).expect("it is at most 1");
    factor.multiplier += i32::from(!is_unsigned);
    Ok(rescaled(sums.into(), &[factor], RescaleRounding::Single, x.q.dtype(), 0))
}

/// An NPU can only shift the result of a RESIZE as it computes it. With more points to a pixel, the
/// sums are far apart, and the second rounding of a long shift moves only the ties.
fn in_one_pass(x: Val, axes: [Sampling; 2]) -> Option<Val> {
    const MOST_UNIT: i64 = 128;
    let (target, unit) = (x.builder.target(), axes[0].numerator * axes[1].numerator);
    let refined = |axis: Sampling| {
        let times = MOST_POINTS / axis.numerator;
        Sampling {
            numerator: MOST_POINTS,
            denominator: axis.denominator * times,
            offset: axis.offset * times,
            ..axis
        }
    };
    let (device, axes) = (target.device, axes.map(refined));
    let is_faster =
        device.fuses_rescales && device.has_any_resize && target.has(Feature::DoubleRound);
    (is_faster && x.dtype() == DType::I8 && unit <= MOST_UNIT).then_some(())?;
    let multiplier = Multiplier::of(1.0 / (MOST_POINTS * MOST_POINTS) as f64);
    Some(requantized(resized(x, axes)?.into(), &[multiplier], DType::I8, 0))
}

fn resized(x: Val, axes: [Sampling; 2]) -> Option<Val> {
    let is_legal =
        |axis: usize| is_legal_resize(&axes[axis], x.dim(axis + 1), x.builder.target().level);
    (is_legal(0) && is_legal(1))
        .then(|| x.then(Nn::Resize { layout: Layout::Nhwc, bilinear: true, axes }))
}

/// The sums, and what their weights add up to. They are in i32 if they are less than 2^30.
fn weighted_sums(x: Val, axes: [Sampling; 2]) -> (Val, i64) {
    let (target, unit) = (x.builder.target(), axes[0].numerator * axes[1].numerator);
    let is_small = unit << x.dtype().bits() <= 1 << 30;
    let native = match target.device.has_any_resize {
        true => resized(x, axes).map(|sums| (sums, unit)),
        false => bilinear_by_convolutions(x.into(), axes),
    };
    match native.filter(|_| is_small) {
        Some((sums, unit)) if sums.dtype() == DType::I48 => (sums.saturated(DType::I32, 0), unit),
        Some(native) => native,
        None => {
            let rows = blended(x, 1, axes[0], DType::I32);
            (blended(rows, 2, axes[1], if is_small { DType::I32 } else { DType::I64 }), unit)
        }
    }
}

fn blended(x: Val, axis: usize, sampling: Sampling, dtype: DType) -> Val {
    let (b, Sampling { numerator, denominator, offset, length }) = (x.builder, sampling);
    let points = (b.iota(length).cast(DType::I64) * denominator + offset).max(0);
    let [before, after] = [0, 1].map(|side| {
        let positions = (points / numerator + side).min(points.like_dim(x.dim(axis) - 1));
        x.take(axis, positions.cast(DType::I32)).cast(dtype)
    });
    let weights = (points % numerator).cast(dtype).placed(axis, x.rank());
    before * (weights.like(numerator) - weights) + after * weights
}
