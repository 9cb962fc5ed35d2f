//! The mean and the covariance of the patches that a layer's filters are multiplied by.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2, ArrayViewMut1, Axis, s};
use tosalize_dialects::Tensor;
use tosalize_dialects::nn::Span;

use crate::filters::{Filters, Kind};

/// The covariance is kept only within blocks of columns, whose size is in this range. It follows the
/// number of filters, so that time and memory follow the number of weights.
const BLOCK: [usize; 2] = [64, 576];
/// How many patches of a sample are looked at, if the filters have one group or several.
const PATCHES: [usize; 2] = [128, 32];

pub struct Moments {
    /// The first sample's mean, which is taken off every patch so that f32 loses little.
    centre: Array1<f32>,
    sums: Array1<f64>,
    /// For each group and each of its blocks, the lower triangle of the sums of products.
    products: Vec<Array2<f32>>,
    blocks: Vec<Range<usize>>,
    count: usize,
}

impl Moments {
    pub fn new(filters: &Filters) -> Moments {
        let depth = filters.matrix.ncols();
        let size =
            depth.div_ceil(depth.div_ceil((8 * filters.matrix.nrows()).clamp(BLOCK[0], BLOCK[1])));
        let blocks: Vec<_> =
            (0..depth).step_by(size).map(|start| start..depth.min(start + size)).collect();
        let squares = (0..filters.groups)
            .flat_map(|_| &blocks)
            .map(|block| Array2::zeros((block.len(), block.len())));
        let columns = depth * filters.groups;
        Moments {
            centre: Array1::zeros(columns),
            sums: Array1::zeros(columns),
            products: squares.collect(),
            blocks,
            count: 0,
        }
    }

    /// `seed` chooses the patches.
    pub fn add(&mut self, filters: &Filters, inputs: &[&Tensor], seed: u64) {
        const PANEL: usize = 192;
        let Some(mut patches) = patches(filters, inputs, seed) else { return };
        if self.count == 0 {
            self.centre = patches.sum_axis(Axis(0)) / patches.nrows() as f32;
        }
        patches -= &self.centre;
        self.sums += &patches.sum_axis(Axis(0)).mapv(f64::from);
        self.count += patches.nrows();
        let groups = patches.axis_chunks_iter(Axis(1), filters.matrix.ncols());
        let blocks = groups.flat_map(|group| {
            self.blocks.iter().map(move |block| group.slice_move(s![.., block.clone()]))
        });
        for (block, products) in blocks.zip(&mut self.products) {
            for start in (0..block.ncols()).step_by(PANEL) {
                let end = block.ncols().min(start + PANEL);
                let (left, right) = (block.slice(s![.., start..end]), block.slice(s![.., ..end]));
                general_mat_mul(
                    1.0,
                    &left.t(),
                    &right,
                    1.0,
                    &mut products.slice_mut(s![start..end, ..end]),
                );
            }
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Of one group's columns.
    pub fn blocks(&self) -> &[Range<usize>] {
        &self.blocks
    }

    /// Of the columns of all groups.
    pub fn mean(&self) -> Array1<f64> {
        &self.sums / self.count.max(1) as f64 + self.centre.mapv(f64::from)
    }

    /// Between two columns of one block, counted from its start.
    pub fn covariance(&self, group: usize, block: usize) -> impl Fn(usize, usize) -> f32 {
        let depth = self.blocks.last().map_or(0, |last| last.end);
        let (first, count) = (group * depth + self.blocks[block].start, self.count.max(1) as f32);
        let products = &self.products[group * self.blocks.len() + block];
        let mean = move |column: usize| self.sums[first + column] as f32 / count;
        move |a, b| products[[a.max(b), a.min(b)]] / count - mean(a) * mean(b)
    }
}

/// Rows in the order of the filters' columns. There are none for a transposed convolution.
fn patches(filters: &Filters, inputs: &[&Tensor], seed: u64) -> Option<Array2<f32>> {
    let window: &[Span] = match &filters.kind {
        Kind::Dense => &[],
        Kind::Convolution(window) => window,
        Kind::Transposed => return None,
    };
    let (channels, mut random) =
        (filters.group_channels() * filters.groups, fastrand::Rng::with_seed(seed));
    let wanted = PATCHES[usize::from(filters.groups > 1)].div_ceil(inputs.len());
    let mut chosen = vec![];
    for &input in inputs {
        let lengths = &input.shape()[input.shape().len() - 1 - window.len()..][..window.len()];
        let images = input.len() / channels / lengths.iter().product::<usize>().max(1);
        let count = images
            * window
                .iter()
                .zip(lengths)
                .map(|(span, &length)| outputs(span, length))
                .product::<usize>();
        let position = |index: usize| if count <= wanted { index } else { random.usize(..count) };
        chosen.extend(
            (0..count.min(wanted)).map(position).map(|position| (input, lengths, position)),
        );
    }
    let mut patches = Array2::zeros((chosen.len(), channels * filters.taps));
    for (patch, (input, lengths, position)) in patches.rows_mut().into_iter().zip(&chosen) {
        fill(patch, input.elements(), window, lengths, *position);
    }
    (!chosen.is_empty()).then_some(patches)
}

fn outputs(span: &Span, length: usize) -> usize {
    span.output(length.into()).size().unwrap_or(0)
}

/// With what the window covers for one pixel of the result.
fn fill(
    mut patch: ArrayViewMut1<f32>,
    input: &[f32],
    window: &[Span],
    lengths: &[usize],
    position: usize,
) {
    let taps: usize = window.iter().map(|span| span.size).product();
    let channels = patch.len() / taps;
    let pixel = |mut tap: usize| {
        let (mut position, mut pixel, mut stride) = (position, 0, 1);
        for (span, &length) in window.iter().zip(lengths).rev() {
            let count = outputs(span, length);
            let padded = position % count * span.stride + tap % span.size * span.dilation;
            let index = usize::try_from(padded as i64 - span.before.int()?)
                .ok()
                .filter(|&index| index < length)?;
            (position, tap, pixel, stride) =
                (position / count, tap / span.size, pixel + index * stride, stride * length);
        }
        Some(pixel + position * stride)
    };
    for (tap, pixel) in (0..taps).filter_map(|tap| Some((tap, pixel(tap)?))) {
        let elements = ndarray::aview1(&input[pixel * channels..][..channels]);
        patch.slice_mut(s![tap..;taps]).assign(&elements);
    }
}
