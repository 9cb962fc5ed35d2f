//! Convolutions that a device would compute in many small pieces, as plain ones.

use tosalize_dialects::nn::{Nn, Span};
use tosalize_dialects::{DType, Dim};

use super::movement;
use crate::Val;
use crate::passes::decompose::Convolution;

/// The longest side of a kernel that a device takes in one piece.
const MOST_KERNEL: usize = 64;
/// A transposed convolution with a longer stride would become too many plain ones.
const MOST_PHASES: usize = 32;

pub fn faster<'b>(op: &Nn, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let (Nn::Conv { window, groups, accumulation, .. }
    | Nn::ConvTranspose { window, groups, accumulation, .. }) = op
    else {
        return None;
    };
    let (&[x, weights, bias], &[rows, columns]) = (operands, &window[..]) else { return None };
    let convolution = Convolution { weights, bias, groups: *groups, accumulation: *accumulation };
    let (device, window) = (x.builder.target().device, [rows, columns]);
    if !weights.is_constant() || !bias.is_constant() {
        None
    } else if matches!(op, Nn::ConvTranspose { .. }) {
        (!device.has_fast_transposed_convolution).then(|| by_phases(convolution, x, window))?
    } else if !is_plain(&convolution, &window) && has_too_long_a_stride(x, &window) {
        with_shorter_strides(convolution, x, window)
    } else if window.iter().any(|span| span.dilation > device.most_fast_dilation) {
        with_zeros_in_the_kernel(convolution, x, window)
    } else if window.iter().any(|span| span.stride > device.most_fast_stride) {
        on_blocks(convolution, x, window)
    } else {
        None
    }
}

fn is_plain(convolution: &Convolution, window: &[Span]) -> bool {
    convolution.groups == 1 && window.iter().all(|span| span.dilation == 1)
}

fn has_too_long_a_stride(x: Val, window: &[Span]) -> bool {
    window.iter().any(|span| span.stride > x.builder.target().device.most_stride)
        && window.iter().zip(1..).any(|(span, axis)| span.output(x.dim(axis)) != 1)
}

/// The first `kept` elements of each `block` along an axis.
fn first_of_each_block(x: Val, axis: usize, kept: usize, block: usize) -> Val {
    if kept == block {
        return x;
    }
    let (mut shape, count) = (x.shape(), x.dim(axis) / block);
    shape[axis] = count * kept;
    // The channels stay last, so that a RESCALE by channel can move in front of this.
    let (last, pixels) = (x.rank() - 1, x.count(axis + 1..x.rank() - 1));
    let rows = [x.count(0..axis) * count, pixels * block, x.dim(last)];
    x.reshape(&rows).section(1, 0, pixels * kept).reshape(&shape)
}

/// Computes more windows, at a stride that divides the real one, and drops those in between.
fn with_shorter_strides<'b>(
    convolution: Convolution<'b>,
    x: Val<'b>,
    mut window: [Span; 2],
) -> Option<Val<'b>> {
    let (most, mut steps) = (x.builder.target().device.most_stride, [1, 1]);
    for (index, span) in window.iter_mut().enumerate() {
        let (length, stride) =
            (x.dim(index + 1), (1..=most).rfind(|shorter| span.stride % shorter == 0)?);
        let count = span.output(length);
        steps[index] = if count == 1 { 1 } else { span.stride / stride };
        let extent = (span.size - 1) * span.dilation + 1;
        let after = (count * steps[index] - 1) * stride + extent - span.before - length;
        *span = Span { stride, after, ..*span };
    }
    let all = with_zeros_in_the_kernel(convolution, x, window)
        .unwrap_or_else(|| convolution.apply(x, &window));
    Some((0..2).fold(all, |all, index| first_of_each_block(all, index + 1, 1, steps[index])))
}

/// The weights with these taps along an axis. One that the kernel lacks has the weight zero.
fn taps<'b>(
    convolution: &Convolution<'b>,
    weights: Val<'b>,
    axis: usize,
    taps: impl Iterator<Item = i64>,
) -> Val<'b> {
    let size = weights.dim(axis).int().unwrap_or(0);
    let padded = weights.pad_axis(axis, 0, 1, convolution.accumulation.zero_points[1]);
    let positions = taps.map(|tap| if (0..size).contains(&tap) { tap } else { size });
    padded.take(axis, weights.builder.vector(DType::I32, positions))
}

/// `None` if the weights are too many to have been folded.
fn applied<'b>(convolution: Convolution<'b>, x: Val<'b>, window: &[Span]) -> Option<Val<'b>> {
    convolution.weights.is_constant().then(|| convolution.apply(x, window))
}

fn with_zeros_in_the_kernel<'b>(
    mut convolution: Convolution<'b>,
    x: Val<'b>,
    mut window: [Span; 2],
) -> Option<Val<'b>> {
    let most = x.builder.target().device.most_fast_dilation;
    for (span, axis) in window.iter_mut().zip(1..) {
        let dilation = (1..=most).rfind(|kept| span.dilation % kept == 0)?;
        let gap = span.dilation / dilation;
        let size = (span.size - 1) * gap + 1;
        (size * dilation <= MOST_KERNEL).then_some(())?;
        let spread = (0..size).map(|tap| if tap % gap == 0 { (tap / gap) as i64 } else { -1 });
        convolution.weights = taps(&convolution, convolution.weights, axis, spread);
        *span = Span { size, dilation, ..*span };
    }
    applied(convolution, x, &window)
}

/// With a long stride, each block of that many pixels becomes one pixel with more channels. For
/// the patches of a vision transformer, that leaves a 1×1 kernel.
fn on_blocks<'b>(convolution: Convolution<'b>, x: Val<'b>, window: [Span; 2]) -> Option<Val<'b>> {
    let most = x.builder.target().device.most_fast_stride;
    is_plain(&convolution, &window).then_some(())?;
    let (mut x, mut weights, mut inner, mut blocks) = (x, convolution.weights, window, [1, 1]);
    for index in (0..2).filter(|&index| window[index].stride > most) {
        let (span, axis) = (window[index], index + 1);
        let size = span.size.div_ceil(span.stride);
        let count = span.output(x.dim(axis)) + size - 1;
        let after = count * span.stride - span.before - x.dim(axis);
        x = x.pad_axis(axis, span.before, after, convolution.accumulation.zero_points[0]);
        // Pixels that no tap reads are dropped, or each would need a weight of zero.
        blocks[index] = span.stride.min(span.size);
        x = first_of_each_block(x, axis, blocks[index], span.stride);
        weights = taps(&convolution, weights, axis, 0..(size * blocks[index]) as i64);
        inner[index] = Span { size, ..Span::default() };
    }
    let into_channels = |x: Val<'b>| {
        let (rows, columns, depth) =
            (x.dim(1) / blocks[0], x.dim(2) / blocks[1], x.dim(3) * blocks[1]);
        let split = x.reshape(&[x.dim(0) * rows, blocks[0].into(), columns, depth]);
        let order = [0, 2, 1, 3];
        let moved = (!x.is_constant()).then(|| movement::transpose(split, &order, false)).flatten();
        moved.unwrap_or_else(|| split.transpose(&order)).reshape(&[
            x.dim(0),
            rows,
            columns,
            depth * blocks[0],
        ])
    };
    applied(
        Convolution { weights: into_channels(weights), ..convolution },
        into_channels(x),
        &inner,
    )
}

/// The outputs of a transposed convolution that lie a stride apart all meet the same taps.
struct Phases {
    span: Span,
    input: i64,
    /// What is cut off in front of the result.
    cut: i64,
    /// How many outputs each phase has.
    count: i64,
}

impl Phases {
    /// The distances from an output's block to the inputs that any of these phases reads.
    fn reach(&self, first: i64, last: i64) -> (i64, i64) {
        let (stride, size) = (self.span.stride as i64, self.span.size as i64);
        let farthest_back = (first + self.cut - size + stride).div_euclid(stride);
        (farthest_back, (last + self.cut).div_euclid(stride).max(farthest_back))
    }

    fn window(&self, (from, to): (i64, i64)) -> Span {
        let (before, after) = (Dim::from(-from), Dim::from(self.count + to - self.input));
        Span { size: (to - from + 1) as usize, before, after, ..Span::default() }
    }

    fn taps(&self, phase: i64, (from, to): (i64, i64)) -> impl Iterator<Item = i64> {
        (from..=to).map(move |distance| phase + self.cut - distance * self.span.stride as i64)
    }
}

/// One convolution for each phase of the rows, with those of the columns in its channels.
fn by_phases<'b>(convolution: Convolution<'b>, x: Val<'b>, window: [Span; 2]) -> Option<Val<'b>> {
    let (b, Convolution { weights, bias, .. }) = (x.builder, convolution);
    let length = |index: usize| {
        let span = window[index];
        (x.dim(index + 1) - 1) * span.stride + span.size - span.before - span.after
    };
    let phases = |index: usize| {
        let span = Some(window[index]).filter(|span| span.stride <= MOST_PHASES)?;
        let count = length(index).div_ceil(span.stride).int()?;
        Some(Phases { span, input: x.dim(index + 1).int()?, cut: span.before.int()?, count })
    };
    let (rows, columns) = (phases(0)?, phases(1)?);
    let across = columns.reach(0, columns.span.stride as i64 - 1);
    let of_column =
        |phase: usize| taps(&convolution, weights, 2, columns.taps(phase as i64, across));
    let weights = b.concat(&(0..columns.span.stride).map(of_column).collect::<Vec<_>>(), 0);
    let bias = bias.tile(&[columns.span.stride.into()]);
    let of_row = |phase: i64| {
        let down = rows.reach(phase, phase);
        let weights = taps(&convolution, weights, 1, rows.taps(phase, down));
        applied(
            Convolution { weights, bias, ..convolution },
            x,
            &[rows.window(down), columns.window(across)],
        )
    };
    let all = b.concat(&(0..rows.span.stride as i64).map(of_row).collect::<Option<Vec<_>>>()?, 2);
    let [height, width] = [&rows, &columns].map(|axis| Dim::from(axis.count) * axis.span.stride);
    let image = all.reshape(&[x.dim(0), height, width, convolution.weights.dim(0)]);
    Some(image.section(1, 0, length(0)).section(2, 0, length(1)))
}
