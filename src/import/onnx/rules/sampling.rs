//! Operators that read an image at points which are computed at run time.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Border, Kernel, Taps};

use super::convolution::{groups, kernel_of, spans};
use crate::import::node::Node;
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deform_conv),
    one("GridSample", 16, grid_sample),
    one("MaxRoiPool", 1, max_roi_pool),
    one("RoiAlign", 10, roi_align).note("A `sampling_ratio` of 0 becomes a loop."),
];

fn affine_grid<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (theta, size, align_corners) =
        (n.x().widened(), n.dims(1)?, n.flag("align_corners", false));
    ensure!(matches!(size.len(), 4 | 5), "its size must have 4 or 5 values");
    let image = &size[2..];
    let coordinate = |axis: usize| {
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

fn grid_sample<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, grid, align_corners) =
        (n.x_of_rank(3)?, n.input(1).widened(), n.flag("align_corners", false));
    let (last, cubic) = (x.rank() - 1, Some(Kernel::Cubic(-0.75)));
    ensure!(
        grid.rank() == x.rank() && grid.dim(last) == last as i64 - 1,
        "the grid {} does not suit {}",
        grid.ty(),
        x.ty()
    );
    let kernel = n.choice(
        "mode",
        &[
            ("linear", Some(Kernel::Linear)),
            ("bilinear", Some(Kernel::Linear)),
            ("nearest", None),
            ("cubic", cubic),
            ("bicubic", cubic),
        ],
    )?;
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
        kernel.map_or_else(|| Taps::at(points.round()), |kernel| kernel.taps(points, 1.0))
    };
    let image =
        if kernel.is_some() && !x.dtype().is_float() { x.cast(DType::F32) } else { x.widened() };
    let values = image.move_axis(1, last).sample(&(2..=last).map(taps).collect::<Vec<_>>(), border);
    Ok(values.regroup(1..2, &grid.shape()[1..last]).move_axis(last, 1).cast(x.dtype()))
}

fn deform_conv<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, weights, offsets], b) = (n.inputs().map(Val::widened), n.builder);
    let (window, groups, sets) =
        (spans(n, &kernel_of(n, weights)?)?, groups(n)?, n.size("offset_group", Some(1))?);
    let (rank, batch, axes) = (x.rank(), x.dim(0), window.len());
    ensure!(rank == axes + 2, "the weights {} do not suit {}", weights.ty(), x.ty());
    let image: Vec<_> =
        window.iter().zip(2..).map(|(span, axis)| span.output(x.dim(axis))).collect();
    let (rows, kernel, pixels) =
        (batch * sets, weights.count(2..rank), image.iter().copied().product::<Dim>());
    let taps = |axis: usize| {
        let span = window[axis];
        let undeformed = b.iota(span.size).placed(axis, 2 * axes) * span.dilation
            + b.iota(image[axis]).placed(axes + axis, 2 * axes) * span.stride;
        let undeformed = (undeformed - undeformed.like_dim(span.before))
            .broadcast_to(&[&weights.shape()[2..], &image].concat());
        let moves = offsets.reshape(&[rows, kernel, axes.into(), pixels]).pick(2, axis).merge(1..3);
        Kernel::Linear.taps(undeformed.flatten().cast(x.dtype()) + moves, 1.0)
    };
    let sources = x.regroup(0..2, &[rows, x.dim(1) / sets]).move_axis(1, rank - 1);
    let samples = sources.sample(&(0..axes).map(taps).collect::<Vec<_>>(), None);
    let samples = n.optional(4).map_or(samples, |mask| {
        samples * mask.widened().reshape(&[rows, kernel * pixels, Dim::ONE])
    });
    let columns =
        samples.transposed().reshape(&[batch, groups.into(), x.dim(1) / groups * kernel, pixels]);
    let y = weights
        .reshape(&[groups.into(), weights.dim(0) / groups, weights.count(1..rank)])
        .matmul(columns)
        .merge(1..3);
    Ok(n.optional(3)
        .map_or(y, |bias| y + bias.widened().unsqueeze(1))
        .regroup(2..3, &image)
        .cast(n.x().dtype()))
}

/// Regions along one axis of an image, each cut into bins. Tensors are `[regions, height, width]`.
struct Bins<'b> {
    starts: Val<'b>,
    length: Val<'b>,
    /// How many samples a bin has along this axis, in i32.
    samples: Val<'b>,
    limit: Val<'b>,
}

impl<'b> Bins<'b> {
    /// One sample of each bin, and whether it is near enough to the image to count.
    fn sample(&self, index: Val<'b>, shape: &[Dim]) -> (Taps<'b>, Val<'b>) {
        let dtype = self.length.dtype();
        let points =
            self.starts + (index.cast(dtype) + 0.5) * self.length / self.samples.max(1).cast(dtype);
        let inside =
            points.max(0.0).min(self.limit - 1.0).broadcast_to(shape).flatten().unsqueeze(0);
        (Kernel::Linear.taps(inside, 1.0), points.at_least(-1.0) & points.at_most(self.limit))
    }
}

fn roi_align<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, regions, batches], b) = (n.inputs().map(Val::widened), n.builder);
    ensure!(
        x.rank() == 4 && regions.rank() == 2,
        "it needs an image of rank 4 and a matrix of regions"
    );
    let old = [("output_half_pixel", false), ("half_pixel", true)];
    let centred = n.choice(
        "coordinate_transformation_mode",
        &if n.version() < 16 { old } else { [old[1], old[0]] },
    )?;
    let (kind, ratio) = (
        n.choice("mode", &[("avg", Reduction::Sum), ("max", Reduction::Max)])?,
        n.int("sampling_ratio", 0).clamp(0, 1 << 12),
    );
    let shape = [
        regions.dim(0),
        n.size("output_height", Some(1))?.into(),
        n.size("output_width", Some(1))?.into(),
    ];
    let corners = regions * n.float("spatial_scale", 1.0) - if centred { 0.5 } else { 0.0 };
    let [rows, columns] = [1, 2].map(|axis| {
        let [start, end] = [2 - axis, 4 - axis].map(|column| corners.pick(1, column).placed(0, 3));
        let length = if centred { end - start } else { (end - start).max(1.0) }
            / start.like_dim(shape[axis]);
        let samples = if ratio > 0 {
            b.scalar(DType::I32, ratio).with_rank(3)
        } else {
            length.ceil().cast(DType::I32).max(0)
        };
        Bins {
            starts: start + b.iota(shape[axis]).cast(x.dtype()).placed(axis, 3) * length,
            length,
            samples,
            limit: x.like_dim(x.dim(axis + 1)),
        }
    });
    let image = Taps::at(
        batches.as_index(x.dim(0)).placed(0, 3).broadcast_to(&shape).flatten().unsqueeze(0),
    );
    let (count, across) = ((rows.samples * columns.samples).unsqueeze(3), columns.samples.max(1));
    let start = b.full(x.dtype(), &[&shape[..], &[x.dim(1)]].concat(), kind.identity(x.dtype()));
    let total =
        b.repeat(count.reduce(Reduction::Max, [0]).reshape(&[]), &[start], |turn, total| {
            let ((y_taps, y_counts), (x_taps, x_counts)) =
                (rows.sample(turn / across, &shape), columns.sample(turn % across, &shape));
            let values = x
                .move_axis(1, 3)
                .unsqueeze(0)
                .weighted_taps(&[image, y_taps, x_taps], Some(Border::Edge));
            let value = (y_counts & x_counts)
                .unsqueeze(3)
                .select(values.reduce(kind, [2]).reshape(&start.shape()), 0);
            vec![total[0].except(turn.less(count), total[0].zip(kind.func(), value))]
        })[0];
    let pooled = if kind == Reduction::Sum {
        total / count.max(1).cast(x.dtype())
    } else {
        count.greater(0).select(total, 0)
    };
    Ok(pooled.move_axis(3, 1).cast(n.x().dtype()))
}

fn max_roi_pool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, regions], bins) = (n.inputs().map(Val::widened), n.sizes("pooled_shape", 2)?);
    ensure!(
        x.rank() == 4 && regions.rank() == 2,
        "it needs an image of rank 4 and a matrix of regions"
    );
    let corners = regions * n.float("spatial_scale", 1.0);
    let corners = corners.sign() * (corners.abs() + 0.5).floor();
    let pool = |(x, filled): (Val<'b>, Val<'b>), axis: usize| {
        let [start, end] = [4 - axis, 6 - axis].map(|column| corners.pick(1, column).placed(0, 5));
        let (length, bin) = (
            (end - start + 1.0).max(1.0) / bins[axis - 2],
            n.builder.iota(bins[axis - 2]).cast(x.dtype()).placed(axis, 5),
        );
        let position = x.unsqueeze(axis).positions(axis + 1).cast(x.dtype()) - start;
        let inside = position.at_least((bin * length).floor())
            & position.less(((bin + 1.0) * length).ceil());
        let greatest = |x: Val<'b>| x.reduce(Reduction::Max, [axis + 1]).squeeze(&[axis + 1]);
        (greatest(inside.select(x.unsqueeze(axis), f64::NEG_INFINITY)), filled & greatest(inside))
    };
    let (maxima, filled) = [2, 3].into_iter().fold(
        (x.gather(0, regions.pick(1, 0).cast(DType::I32)), n.builder.scalar(DType::Bool, true)),
        pool,
    );
    Ok(filled.select(maxima, 0).cast(n.x().dtype()))
}
