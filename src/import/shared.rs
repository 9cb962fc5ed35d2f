//! Rules that mean the same in more than one framework.

use tosalize_dialects::nn::{Layout, Nn, Reduction};
use tosalize_dialects::{DType, Dim, Result, Scalar, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{self, Border, Kernel, SliceEntry, Taps};

use super::node::{Node, axis_in};

pub const SHAPE: &str = "the shape of its result depends on the data, and TOSA's shapes cannot";
pub const BOUNDED: &str =
    "The length of its result is a [bounded size](frameworks.md#sizes-that-depend-on-the-data).";

/// With the constants of its paper.
pub fn selu(x: Val) -> Val {
    x.selu(1.673_263_242_354_377_3, 1.050_700_987_355_480_5)
}

/// From the inputs `start`, `limit` and `delta`.
pub fn range<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [start, _, delta] = n.inputs().map(|value| value.reshape(&[]));
    ensure!(!delta.is_known(|delta| delta.float() == 0.0), "the step of a range is 0");
    let count = match start.dtype() {
        dtype if dtype.is_float() => {
            let rounded = |value: f64| {
                Scalar::Float(value)
                    .cast(if dtype.bits() < 32 { DType::F32 } else { dtype })
                    .float()
            };
            Dim::from(rounded(rounded(n.real(1)? - n.real(0)?) / n.real(2)?).ceil() as i64)
        }
        _ => match (distance(n)?, n.number(2)?) {
            (distance, step @ 1..) => distance.div_ceil(step),
            (distance, step) => (-distance).div_ceil(-Dim::from(step)),
        },
    };
    if !count.is_defined() {
        bail!(Limit, "the length of the range overflows");
    }
    Ok(start
        .in_f32(|start| start + n.builder.iota(count.max(0)).cast(start.dtype()) * delta.widened()))
}

/// `limit − start`, which is known even for a run-time start if the limit is that plus a size.
fn distance(n: &Node) -> Result<Dim> {
    n.input(1).known_difference(n.x()).map_or_else(|| Ok(n.dim(1)? - n.dim(0)?), Ok)
}

/// The statistics are `gamma`, `beta`, `mean` and `variance`.
pub fn batch_norm<'b>(x: Val<'b>, axis: usize, statistics: [Val<'b>; 4], epsilon: f64) -> Val<'b> {
    x.builder.apply(
        Nn::BatchNorm { axis, epsilon: Scalar::Float(epsilon) },
        &[&[x], &statistics.map(Val::flatten)[..]].concat(),
    )
}

/// The mean and the variance of each index of `axis`.
pub fn batch_moments(x: Val, axis: usize) -> [Val; 2] {
    x.widened().moments((0..x.rank()).filter(|&other| other != axis)).map(Val::flatten)
}

/// The weights of a convolution as those of its transpose: with the input and the output channels
/// of each group swapped.
pub fn transposed_filters(weights: Val, layout: Layout, groups: usize) -> Val {
    let channels = layout.channel_axis(weights.rank());
    let grouped =
        weights.move_axis(channels, 1).regroup(0..1, &[groups.into(), weights.dim(0) / groups]);
    grouped.move_axis(2, 1).merge(0..2).move_axis(1, channels)
}

/// From the input `theta` and the attribute `align_corners`. An axis of one element lies at `lone`.
pub fn affine_grid<'b>(n: &Node<'_, 'b>, size: &[Dim], lone: f64) -> Result<Val<'b>> {
    let (theta, align_corners) = (n.x().widened(), n.flag("align_corners", false));
    ensure!(matches!(size.len(), 4 | 5), "its size must have 4 or 5 values");
    let image = &size[2..];
    let coordinate = |axis: usize| {
        if image[axis] == 1 {
            return theta.like(lone);
        }
        let (index, length) =
            (n.builder.iota(image[axis]).cast(theta.dtype()), theta.like_dim(image[axis]));
        let fraction =
            if align_corners { index / (length - 1.0).max(1.0) } else { (index + 0.5) / length };
        (fraction * 2.0 - 1.0).placed(axis, image.len())
    };
    let columns = (0..image.len())
        .rev()
        .map(coordinate)
        .chain([theta.like(1)])
        .map(|column| column.broadcast_to(image).flatten());
    let grid = n.builder.stack(&columns.collect::<Vec<_>>(), 1).matmul(theta.transposed());
    Ok(grid.regroup(1..2, image).cast(n.x().dtype()))
}

/// From the inputs `x` and `grid`, and the attributes `align_corners` and `padding_mode`. Without a
/// kernel, `nearest` picks the elements along an axis of a given size.
pub fn grid_sample<'b>(
    n: &Node<'_, 'b>,
    kernel: Option<Kernel>,
    nearest: fn(Val<'b>, Dim, Option<Border>) -> Taps<'b>,
) -> Result<Val<'b>> {
    let (x, grid, align_corners) =
        (n.x_of_rank(3)?, n.input(1).widened(), n.flag("align_corners", false));
    let last = x.rank() - 1;
    ensure!(
        grid.rank() == x.rank() && grid.dim(last) == last as i64 - 1,
        "the grid {} does not suit {}",
        grid.ty(),
        x.ty()
    );
    let mirror = if align_corners { Border::Reflect } else { Border::Symmetric };
    let border = n.choice(
        "padding_mode",
        &[("zeros", None), ("border", Some(Border::Edge)), ("reflection", Some(mirror))],
    )?;
    let taps = |axis: usize| {
        let (unit, length) =
            (grid.merge(1..last).pick(2, last - axis) + 1.0, grid.like_dim(x.dim(axis)));
        let points =
            if align_corners { unit * 0.5 * (length - 1.0) } else { (unit * length - 1.0) * 0.5 };
        kernel
            .map_or_else(|| nearest(points, x.dim(axis), border), |kernel| kernel.taps(points, 1.0))
    };
    let image =
        if kernel.is_some() && !x.dtype().is_float() { x.cast(DType::F32) } else { x.widened() };
    let values = image.move_axis(1, last).sample(&(2..=last).map(taps).collect::<Vec<_>>(), border);
    Ok(values.regroup(1..2, &grid.shape()[1..last]).move_axis(last, 1).cast(x.dtype()))
}

/// From the inputs `x`, `begin`, `end` and `strides`, with `ends` in place of the third. Frameworks
/// differ in whether `begin_mask` also `masks_indices`.
pub fn strided_slice<'b>(n: &Node<'_, 'b>, ends: Val<'b>, masks_indices: bool) -> Result<Val<'b>> {
    let (x, steps) = (n.x(), n.numbers(3)?);
    ensure!(
        steps.len() < 64 && [1, 2].iter().all(|&input| n.input(input).len() == steps.len() as i64),
        "its begin, end and strides differ in length"
    );
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
        .map(|name| n.int(name, 0));
    let entry = |(index, &step): (usize, &i64)| match masks.map(|mask| mask >> index & 1 == 1) {
        [_, _, true, _, _] => SliceEntry::Ellipsis,
        [_, _, _, true, _] => SliceEntry::NewAxis,
        [true, _, _, _, true] if masks_indices => {
            SliceEntry::Index(n.input(1).pick(0, index).like(if step > 0 { 0 } else { -1 }))
        }
        [_, _, _, _, true] => SliceEntry::Index(n.input(1).pick(0, index)),
        [from_first, to_last, ..] => SliceEntry::Range {
            start: (!from_first).then(|| n.input(1).pick(0, index)),
            end: (!to_last).then(|| ends.pick(0, index)),
            step,
        },
    };
    let entries: Vec<_> = steps.iter().enumerate().map(entry).collect();
    Ok(formulas::strided_slice(x, &entries))
}

/// The result over no elements, with the extreme finite number in place of an infinity.
pub fn finite_identity(kind: Reduction, dtype: DType) -> Scalar {
    let most = match dtype {
        DType::F16 => Scalar::from_bits(dtype, 0x7bff).float(),
        DType::BF16 => Scalar::from_bits(dtype, 0x7f7f).float(),
        // An f64 is held in an f32.
        _ => f32::MAX.into(),
    };
    match kind.identity(dtype) {
        Scalar::Float(value) => Scalar::Float(value.clamp(-most, most)),
        integer => integer,
    }
}

/// Negative segments go to an extra one in front, which is dropped.
pub fn reduce_segments<'b>(n: &Node<'_, 'b>, kind: Reduction, count: Dim) -> Result<Val<'b>> {
    let [x, segments] = n.inputs();
    ensure!(segments.rank() <= x.rank(), "its segments do not suit {}", x.ty());
    let empty = n.builder.full(
        x.dtype(),
        &[&[count + 1], &x.shape()[segments.rank()..]].concat(),
        finite_identity(kind, x.dtype()),
    );
    let rows = (segments.max(-1) + 1).unsqueeze(segments.rank());
    Ok(empty.scatter_nd(rows, x, Some(kind)).section(0, 1, count))
}

/// From the inputs `x` and `indices`, and the attribute `batch_dims`.
pub fn gather<'b>(n: &Node<'_, 'b>, axis: usize) -> Result<Val<'b>> {
    let ([x, indices], batch) = (n.inputs(), n.int("batch_dims", 0));
    Ok(match if batch < 0 { axis_in(batch, indices.rank())? } else { batch as usize } {
        0 => x.gather(axis, indices),
        batch => x.take_batched(axis, batch, indices.as_index(x.dim(axis))),
    })
}

/// An amount before and after each axis.
pub fn pairs(n: &Node, input: usize) -> Result<Vec<[Dim; 2]>> {
    let amounts = n.dims(input)?;
    ensure!(
        amounts.len() % 2 == 0 && !amounts.iter().any(|amount| amount.below(0)),
        "input {} must hold pairs that are not negative",
        input + 1
    );
    Ok(amounts.as_chunks().0.to_vec())
}

/// The pads or crops of every axis, from an input that has those of the block's.
pub fn block_margins(n: &Node, block: &[Dim], input: usize) -> Result<Vec<[Dim; 2]>> {
    let mut margins = pairs(n, input)?;
    ensure!(
        margins.len() == block.len()
            && block.len() < n.x().rank()
            && block.iter().all(|size| Dim::ZERO.below(*size)),
        "its block does not suit {}",
        n.x().ty()
    );
    margins.insert(0, [Dim::ZERO; 2]);
    margins.resize(n.x().rank(), [Dim::ZERO; 2]);
    Ok(margins)
}

/// How many of `boxes` a suppression can pick, whose limit may be known only at run time.
pub fn most_boxes(limit: Val, boxes: Dim) -> Result<usize> {
    let known = limit.known_dims().and_then(|known| known.first().copied());
    let most = known.map_or(boxes, |limit| limit.min(boxes));
    // A limit bounds an open number of boxes too.
    let most = most.greatest().or_else(|problem| {
        known.and_then(Dim::int).filter(|&limit| limit < 1 << 16).ok_or(problem)
    })?;
    Ok(most.max(0) as usize)
}
