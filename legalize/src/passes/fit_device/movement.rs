//! Moves data in few copies. Past its own rank, a device makes one for each leading index.

use tosalize_dialects::nn::{Accumulation, Accumulator, Func, Layout, Nn, Span, inverse};
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Dim, Tensor};

use super::emulation;
use crate::Val;
use crate::formulas::integer::{Factor, MultiplierWidth, Rescaling};
use crate::passes::fit_shapes::{self, merged_axes};

/// The most parts that take the place of a transpose.
const MOST_PARTS: usize = 16;
/// The longest axis that a device transposes.
const MOST_LENGTH: usize = 1 << 16;
/// The most channels that a convolution picks from.
const MOST_CHANNELS: usize = 512;

fn is_slow(x: Val) -> bool {
    let most = x.builder.target().device.most_fast_rank;
    x.rank() > most && x.count(0..x.rank() - most) != 1 || x.rank() > most.saturating_add(1)
}

pub fn slice<'b>(x: Val<'b>, start: &[Dim], size: &[Dim]) -> Option<Val<'b>> {
    let cut = |x: Val<'b>, axis: usize| x.around(axis, |x| x.section(1, start[axis], size[axis]));
    is_slow(x).then(|| (0..x.rank()).fold(x, cut))
}

pub fn concat<'b>(parts: &[Val<'b>], axis: usize) -> Option<Val<'b>> {
    is_slow(parts[0]).then(|| fit_shapes::concat_in_three_axes(parts, axis))
}

pub fn reverse(x: Val, axis: usize) -> Option<Val> {
    let is_lacking = axis + 1 == x.rank() && !x.builder.target().device.reverses_last_axis;
    is_lacking.then(|| x.around(axis, |x| x.reverse(1)))
}

/// A maximum or its position. Along the channels, a device reads one element at a time, so many
/// rows are transposed first.
pub fn across_rows<'b>(op: &Nn, x: Val<'b>) -> Val<'b> {
    const MANY_ROWS: usize = 16;
    let along = |x: Val<'b>, axis: usize| {
        let op = match *op {
            Nn::Reduce { kind, .. } => Nn::Reduce { kind, axes: vec![axis] },
            _ => Nn::ArgMax { axis },
        };
        emulation::emulated(&op, &[x]).unwrap_or_else(|| x.then(op))
    };
    let axis = match op {
        Nn::Reduce { axes, .. } => axes[0],
        &Nn::ArgMax { axis } => axis,
        _ => return x.then(op.clone()),
    };
    let has_many = |rows: Dim| Dim::from(MANY_ROWS).at_most(rows) && rows.at_most(MOST_LENGTH);
    // A reshape of a tensor that has other readers would cost a copy.
    if axis > 0 && axis + 1 == x.rank() && !is_slow(x) && has_many(x.dim(axis - 1)) {
        return along(x.transposed(), axis - 1).transposed();
    }
    x.around(axis, |x| match x.dim(2) == 1 && has_many(x.dim(0)) {
        true => along(x.reshape(&[Dim::ONE, x.dim(0), x.dim(1)]).transposed(), 1).reshape(&[
            x.dim(0),
            Dim::ONE,
            Dim::ONE,
        ]),
        false => along(x, 1),
    })
}

/// The operand and the permutation of one transpose that does the work of two, if a reshape
/// between them only splits and joins axes.
fn composed<'b>(x: Val<'b>, perm: &[usize]) -> Option<(Val<'b>, Vec<usize>)> {
    let (_, reshaped) = x.produced_by(|op| matches!(op, Nn::Reshape { .. }))?;
    let (Nn::Transpose { perm: first }, inner) = reshaped[0].produced_by(|_| true)? else {
        return None;
    };
    // Each axis of either shape is a run of the axes that lie between these counts of elements.
    let counts =
        |x: Val| (0..=x.rank()).map(|axis| x.count(0..axis).int()).collect::<Option<Vec<_>>>();
    let (before, after) = (counts(reshaped[0])?, counts(x)?);
    let mut cuts = [&before[..], &after].concat();
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).all(|pair| pair[1] % pair[0] == 0).then_some(())?;
    let run = |counts: &[i64], axis: usize| {
        let [start, end] =
            [axis, axis + 1].map(|edge| cuts.partition_point(|&cut| cut < counts[edge]));
        start..end
    };
    let lying: Vec<_> = inverse(&first).into_iter().flat_map(|axis| run(&before, axis)).collect();
    let sizes: Vec<_> =
        lying.iter().map(|&piece| Dim::from(cuts[piece + 1] / cuts[piece])).collect();
    let positions = inverse(&lying);
    let perm = perm.iter().flat_map(|&axis| run(&after, axis)).map(|piece| positions[piece]);
    Some((inner[0].reshape(&sizes), perm.collect()))
}

/// If `x` `is_private` to this transpose, the operators that compute it may be changed.
pub fn transpose<'b>(x: Val<'b>, perm: &[usize], is_private: bool) -> Option<Val<'b>> {
    let shape: Vec<_> = perm.iter().map(|&axis| x.dim(axis)).collect();
    let in_parts = |(x, perm): &(Val<'b>, Vec<usize>)| match is_slow(*x) {
        true => rows_from_channels(*x, perm, is_private).or_else(|| channels_from_rows(*x, perm)),
        false => Some(x.transpose(perm)),
    };
    let whole = composed(x, perm).and_then(|(x, perm)| in_parts(&merged_axes(x, &perm)));
    if whole.is_none() && !is_slow(x) && !is_slow(x.reshape(&shape)) {
        return None;
    }
    let merged = merged_axes(x, perm);
    let moved =
        whole.or_else(|| in_parts(&merged)).unwrap_or_else(|| merged.0.transpose(&merged.1));
    Some(moved.reshape(&shape))
}

/// `[H, r, W, C]` to `[H, W, r, C]`, as the concatenation of `r` slices.
fn channels_from_rows<'b>(x: Val<'b>, perm: &[usize]) -> Option<Val<'b>> {
    let count = x.dim(1).size().filter(|&count| count <= MOST_PARTS && perm == [0, 2, 1, 3])?;
    let rows = x.merge(1..3);
    let parts: Vec<_> =
        (0..count).map(|index| rows.section(1, x.dim(2) * index, x.dim(2))).collect();
    Dim::from(count).below(x.dim(0)).then(|| x.builder.concat(&parts, 2))
}

/// A pixel shuffle: `[H, W, channels...]` to `[H, r, W, other channels...]`, as the concatenation
/// of `r` choices of channels.
fn rows_from_channels<'b>(x: Val<'b>, perm: &[usize], is_private: bool) -> Option<Val<'b>> {
    let [0, moved, 1, rest @ ..] = perm else { return None };
    let count = x
        .dim(*moved)
        .size()
        .filter(|&count| count <= MOST_PARTS && Dim::from(count).below(x.dim(0)))?;
    let sizes = x.ty().sizes()?.split_off(2);
    let order: Vec<_> = [moved].into_iter().chain(rest).map(|axis| axis - 2).collect();
    let channels = Tensor::collect(DType::I32, &sizes, 0..sizes.iter().product::<usize>());
    let channels = channels.viewed(&View::dense(&sizes).transposed(&order)).ints();
    let image = x.reshape(&[Dim::ONE, x.dim(0), x.dim(1), channels.len().into()]);
    let part = |picks: &[i64]| {
        let is_run = picks.windows(2).all(|pair| pair[1] == pair[0] + 1);
        let computed = is_private.then(|| with_channels(image, picks)).flatten();
        computed.or_else(|| match is_run {
            true => Some(image.section(3, picks[0], picks.len())),
            false => picked_by_a_convolution(image, picks),
        })
    };
    let parts = channels.chunks(channels.len() / count).map(part).collect::<Option<Vec<_>>>()?;
    Some(x.builder.concat(&parts, 2))
}

/// Only these channels of an image, from the convolution that computes it.
fn with_channels<'b>(image: Val<'b>, picks: &[i64]) -> Option<Val<'b>> {
    let (op, mut operands) = image.produced_by(|_| true)?;
    let picked = |all: Val<'b>| match all.len() == 1 {
        true => Some(all),
        false => Some(all.take(0, all.builder.vector(DType::I32, picks.iter().copied())))
            .filter(|x| x.is_constant()),
    };
    match op {
        Nn::Conv { groups: 1, .. } => {
            (operands[1], operands[2]) = (picked(operands[1])?, picked(operands[2])?)
        }
        Nn::Rescale { .. } => {
            operands[0].produced_by(|op| matches!(op, Nn::Conv { .. }))?;
            operands = vec![
                with_channels(operands[0], picks)?,
                picked(operands[1])?,
                picked(operands[2])?,
            ];
        }
        Nn::Table | Nn::Map(Func::Clamp { .. }) => {
            operands[0].produced_by(|op| matches!(op, Nn::Rescale { .. }))?;
            operands[0] = with_channels(operands[0], picks)?;
        }
        _ => return None,
    }
    Some(image.builder.apply(op, &operands))
}

fn picked_by_a_convolution<'b>(image: Val<'b>, picks: &[i64]) -> Option<Val<'b>> {
    let (b, to) = (image.builder, image.dtype());
    let channels = image.dim(3).size().filter(|&channels| channels <= MOST_CHANNELS)?;
    let (accumulator, sums) = match to {
        DType::I8 => (Accumulator::Usual, DType::I32),
        DType::I16 => (Accumulator::I48, DType::I48),
        _ => return None,
    };
    let ones = picks
        .iter()
        .flat_map(|&pick| (0..channels as i64).map(move |channel| i32::from(channel == pick)));
    let weights = b.constant(Tensor::collect(DType::I8, &[picks.len(), 1, 1, channels], ones));
    let accumulation = Accumulation { accumulator, ..Accumulation::default() };
    let op = Nn::Conv {
        layout: Layout::Nhwc,
        window: vec![Span::default(); 2],
        groups: 1,
        accumulation,
    };
    let picked = b.apply(op, &[image, weights, b.full(sums, &[picks.len().into()], 0)]);
    let width = MultiplierWidth::for_input(sums);
    let factors = &[Factor::nearest(1.0, width)?];
    Some(
        Rescaling { factors, axis: 0, width, rounding: Default::default(), to, zero_point: 0 }
            .apply(picked.into()),
    )
}
