//! Bilinear resizing for a device that has only convolutions.

use tosalize_dialects::nn::{Accumulation, Accumulator, Layout, Nn, Sampling, Span};
use tosalize_dialects::{DType, Dim, Tensor, gcd};

use super::Quantized;
use crate::Val;

/// With more, there would be too many convolutions.
const MOST_FACTOR: i64 = 8;
/// The most elements in the matrix of one axis.
const MOST_MATRIX: i64 = 1 << 22;

/// How one axis is read, with weights that add up to `unit`.
struct Axis {
    sampling: Sampling,
    from: i64,
    to: i64,
    unit: i64,
}

impl Axis {
    fn of(sampling: Sampling, input: Dim) -> Option<Axis> {
        let Sampling { numerator, denominator, offset, length } = sampling;
        let unit = numerator / gcd(gcd(numerator, denominator), offset.abs());
        Some(Axis { sampling, from: input.int()?, to: length.int()?, unit })
    }

    /// The position before the point of an output, which may lie outside, and the weights of that
    /// position and the next.
    fn taps(&self, output: i64) -> (i64, [i64; 2]) {
        let Sampling { numerator, denominator, offset, .. } = self.sampling;
        let point = output * denominator + offset;
        let weight = point.rem_euclid(numerator) * self.unit / numerator;
        (point.div_euclid(numerator), [self.unit - weight, weight])
    }

    /// How many outputs there are to an input, if that is a small whole number and every output
    /// lies within a pixel of its input.
    fn factor(&self) -> Option<i64> {
        let factor = self.sampling.numerator.checked_div(self.sampling.denominator)?;
        let is_near = |phase| (-1..=0).contains(&self.taps(phase).0);
        (factor * self.sampling.denominator == self.sampling.numerator
            && (1..=MOST_FACTOR).contains(&factor)
            && self.to <= self.from * factor
            && (0..factor).all(is_near))
        .then_some(factor)
    }
}

/// The weighted sums of `x − zero_point` for an NHWC image, and what their weights add up to.
pub fn bilinear_by_convolutions<'b>(
    x: Quantized<'b>,
    axes: [Sampling; 2],
) -> Option<(Val<'b>, i64)> {
    let [rows, columns] = [Axis::of(axes[0], x.q.dim(1))?, Axis::of(axes[1], x.q.dim(2))?];
    let sums = by_phases(x, &rows, &columns).or_else(|| by_matrices(x, &rows, &columns))?;
    Some((sums, rows.unit * columns.unit))
}

/// `weights` are from 0 to 255. Each of their filters serves `channels` channels in a row, on its
/// own, or else all of them together.
fn convolve<'b>(
    x: Quantized<'b>,
    weights: &[i64],
    shape: [usize; 4],
    channels: Option<usize>,
) -> Option<Val<'b>> {
    let (b, most) = (x.q.builder, weights.iter().copied().max()?);
    let zero = if most > 127 { -128 } else { 0 };
    let stored = Tensor::collect(DType::I8, &shape, weights.iter().map(|weight| weight + zero));
    let weights = b.constant(stored).repeat(0, channels.unwrap_or(1));
    let groups = channels.map_or(1, |channels| channels * shape[0]);
    let (accumulator, sums) = match x.q.dtype() {
        DType::I8 => (Accumulator::Usual, DType::I32),
        _ => (Accumulator::I48, DType::I48),
    };
    let accumulation = Accumulation {
        zero_points: [x.zero_point, zero as i32],
        accumulator,
        ..Accumulation::default()
    };
    let window = [1, 2].map(|axis| Span { size: shape[axis], ..Span::default() }).into();
    let op = Nn::Conv { layout: Layout::Nhwc, window, groups, accumulation };
    (most <= 255).then(|| b.apply(op, &[x.q, weights, b.full(sums, &[weights.dim(0)], 0)]))
}

/// For whole factors, the outputs of one phase all have the same weights. The input's channels are
/// repeated for each phase of the columns, a depthwise convolution computes each phase of the rows,
/// and a concatenation interleaves those.
fn by_phases<'b>(x: Quantized<'b>, rows: &Axis, columns: &Axis) -> Option<Val<'b>> {
    let (b, channels) = (x.q.builder, x.q.dim(3).size()?);
    let (row_factor, column_factor) = (rows.factor()?, columns.factor()?);
    let with_edges = |x: Val<'b>, axis: usize| {
        b.concat(&[x.section(axis, 0, 1), x, x.section(axis, x.dim(axis) - 1, 1)], axis)
    };
    let padded = with_edges(with_edges(x.q, 1), 2);
    let shifted = |phase: i64| padded.section(2, columns.taps(phase).0 + 1, columns.from + 1);
    let repeated = b.concat(&(0..column_factor).map(shifted).collect::<Vec<_>>(), 3);
    let row_phase = |phase: i64| {
        let (top, down) = rows.taps(phase);
        let filter = |phase| down.map(|down| columns.taps(phase).1.map(|across| down * across));
        let weights: Vec<_> = (0..column_factor).flat_map(filter).flatten().collect();
        let q = repeated.section(1, top + 1, rows.from + 1);
        convolve(Quantized { q, ..x }, &weights, [column_factor as usize, 2, 2, 1], Some(channels))
    };
    let all = b.concat(&(0..row_factor).map(row_phase).collect::<Option<Vec<_>>>()?, 2);
    let sizes = [rows.from * row_factor, columns.from * column_factor].map(Dim::from);
    let image = all.reshape(&[x.q.dim(0), sizes[0], sizes[1], channels.into()]);
    Some(image.section(1, 0, rows.to).section(2, 0, columns.to))
}

/// For i8 and any sizes, each axis in turn takes the place of the channels and is multiplied by a
/// matrix. The sums of the first fit i16.
fn by_matrices<'b>(x: Quantized<'b>, rows: &Axis, columns: &Axis) -> Option<Val<'b>> {
    let along = |x: Quantized<'b>, index: usize, axis: &Axis| {
        (axis.from * axis.to <= MOST_MATRIX).then_some(())?;
        let mut matrix = vec![0; (axis.from * axis.to) as usize];
        for (output, filter) in (0..).zip(matrix.chunks_mut(axis.from as usize)) {
            let (first, weights) = axis.taps(output);
            for (position, weight) in (first..).zip(weights) {
                filter[position.clamp(0, axis.from - 1) as usize] += weight;
            }
        }
        let shape = [axis.to as usize, 1, 1, axis.from as usize];
        let sums = convolve(Quantized { q: x.q.move_axis(index, 3), ..x }, &matrix, shape, None)?;
        Some(sums.move_axis(3, index))
    };
    let (first, second) = match rows.unit <= columns.unit {
        true => ((1, rows), (2, columns)),
        false => ((2, columns), (1, rows)),
    };
    (x.q.dtype() == DType::I8 && first.1.unit <= 128).then_some(())?;
    let halfway = Quantized::from(along(x, first.0, first.1)?).times(1.0, DType::I16, 0);
    along(halfway.into(), second.0, second.1)
}
