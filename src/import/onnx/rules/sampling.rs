//! Operators that read an image at points which are computed at run time.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Border, Kernel, Taps};

use super::convolution::{groups, kernel_of, spans};
use crate::import::node::Node;
use crate::import::rule::{Rule, one};
use crate::import::shared;

pub const RULES: &[Rule] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deform_conv),
    one("GridSample", 16, grid_sample),
    one("MaxRoiPool", 1, max_roi_pool),
    one("RoiAlign", 10, roi_align).note("A `sampling_ratio` of 0 becomes a loop."),
];

fn affine_grid<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    shared::affine_grid(n, &n.dims(1)?, if n.flag("align_corners", false) { -1.0 } else { 0.0 })
}

fn grid_sample<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let cubic = Some(Kernel::Cubic(-0.75));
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
    shared::grid_sample(n, kernel, |points, _, _| Taps::at(points.round()))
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

/// How RoiAlign cuts up its regions.
struct Grid {
    /// `[regions, height, width]`
    shape: [Dim; 3],
    is_half_pixel: bool,
    /// Along each axis of a bin. With 0, there is one for each pixel that the bin covers.
    samples: i64,
}

impl<'b> Bins<'b> {
    /// `axis` is 1 for the rows and 2 for the columns. A row of `corners` is `x1, y1, x2, y2`.
    fn along(axis: usize, grid: &Grid, corners: Val<'b>, image: Val<'b>) -> Bins<'b> {
        let (b, count) = (image.builder, grid.shape[axis]);
        let [start, end] = [2 - axis, 4 - axis].map(|column| corners.pick(1, column).placed(0, 3));
        let extent = if grid.is_half_pixel { end - start } else { (end - start).max(1.0) };
        let length = extent / start.like_dim(count);
        let samples = match grid.samples {
            0 => length.ceil().cast(DType::I32).max(0),
            fixed => b.scalar(DType::I32, fixed).with_rank(3),
        };
        let starts = start + b.iota(count).cast(image.dtype()).placed(axis, 3) * length;
        Bins { starts, length, samples, limit: image.like_dim(image.dim(axis + 1)) }
    }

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
    let [x, regions, batches] = n.inputs().map(Val::widened);
    ensure!(
        x.rank() == 4 && regions.rank() == 2,
        "it needs an image of rank 4 and a matrix of regions"
    );
    let mut modes = [("output_half_pixel", false), ("half_pixel", true)];
    if n.version() >= 16 {
        // The first is the default.
        modes.reverse();
    }
    let is_half_pixel = n.choice("coordinate_transformation_mode", &modes)?;
    let kind = n.choice("mode", &[("avg", Reduction::Sum), ("max", Reduction::Max)])?;
    let (height, width) = (n.size("output_height", Some(1))?, n.size("output_width", Some(1))?);
    let shape = [regions.dim(0), height.into(), width.into()];
    let grid = Grid { shape, is_half_pixel, samples: n.int("sampling_ratio", 0).clamp(0, 1 << 12) };

    let corners = regions * n.float("spatial_scale", 1.0) - if is_half_pixel { 0.5 } else { 0.0 };
    let bins = [1, 2].map(|axis| Bins::along(axis, &grid, corners, x));
    let image_of_bin = batches.as_index(x.dim(0)).placed(0, 3).broadcast_to(&shape);
    let pooled = pooled_bins(x.move_axis(1, 3), image_of_bin, &bins, kind);
    Ok(pooled.move_axis(3, 1).cast(n.x().dtype()))
}

/// The mean or the maximum of each bin's samples, for NHWC images. Bins differ in their number of
/// samples, so a loop takes one from each in every turn, for as long as any has one left.
fn pooled_bins<'b>(
    images: Val<'b>,
    image_of_bin: Val<'b>,
    [rows, columns]: &[Bins<'b>; 2],
    kind: Reduction,
) -> Val<'b> {
    let (b, dtype, shape) = (images.builder, images.dtype(), image_of_bin.shape());
    let image_taps = Taps::at(image_of_bin.flatten().unsqueeze(0));
    let sample_count = (rows.samples * columns.samples).unsqueeze(3);
    let samples_in_a_row = columns.samples.max(1);
    let result_shape = [&shape[..], &[images.dim(3)]].concat();

    let take_one_sample = |turn: Val<'b>, state: &[Val<'b>]| {
        let (row_taps, is_near_rows) = rows.sample(turn / samples_in_a_row, &shape);
        let (column_taps, is_near_columns) = columns.sample(turn % samples_in_a_row, &shape);
        let taps = [image_taps, row_taps, column_taps];
        let terms = images.unsqueeze(0).weighted_taps(&taps, Some(Border::Edge));
        let is_near = (is_near_rows & is_near_columns).unsqueeze(3);
        let sample = is_near.select(terms.reduce(kind, [2]).reshape(&result_shape), 0);
        let total = state[0];
        vec![total.except(turn.less(sample_count), total.zip(kind.func(), sample))]
    };
    let turns = sample_count.reduce(Reduction::Max, [0]).reshape(&[]);
    let start = b.full(dtype, &result_shape, kind.identity(dtype));
    let total = b.repeat(turns, &[start], take_one_sample)[0];
    match kind {
        Reduction::Sum => total / sample_count.max(1).cast(dtype),
        _ => sample_count.greater(0).select(total, 0),
    }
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
