//! Resizing and cropping images. The points that are read are rounded as TensorFlow rounds them,
//! since that decides which pixels count.

use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{
    AxisResize, Border, Coordinates, Filter, Kernel, Rounding, Taps, resize_step,
};

use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;

pub const RULES: &[Rule] = &[
    one("CropAndResize", crops),
    one("ResizeArea", area),
    one("ResizeBicubic", bicubic),
    one("ResizeBilinear", |n| resize(n, n.x().cast(DType::F32), true)),
    one("ResizeNearestNeighbor", |n| resize(n, n.x(), false)),
    one("ScaleAndTranslate", scale_and_translate),
];

const KERNELS: &[(&str, Kernel)] = &[
    ("lanczos3", Kernel::Lanczos(3)),
    ("lanczos1", Kernel::Lanczos(1)),
    ("lanczos5", Kernel::Lanczos(5)),
    ("gaussian", Kernel::Gaussian),
    ("box", Kernel::Box),
    ("triangle", Kernel::Linear),
    ("keyscubic", Kernel::Cubic(-0.5)),
    ("mitchellcubic", Kernel::Mitchell),
];

/// The rows and the columns of the result, from an input.
fn new_sizes(n: &Node, input: usize) -> Result<[Dim; 2]> {
    let sizes = n.dims(input)?;
    ensure!(n.x().rank() == 4 && sizes.len() == 2, "it needs an image of rank 4 and two sizes");
    Ok([sizes[0], sizes[1]])
}

/// For the rows and the columns: the axis, its new size, and the step between the points to read.
fn steps<'b>(n: &Node<'_, 'b>) -> Result<[(usize, Dim, Val<'b>); 2]> {
    let (sizes, corners) = (new_sizes(n, 1)?, n.flag("align_corners", false));
    Ok([1, 2].map(|axis| {
        let length = sizes[axis - 1];
        (axis, length, resize_step(n.builder, n.x().dim(axis), length, corners))
    }))
}

fn resize<'b>(n: &Node<'_, 'b>, x: Val<'b>, bilinear: bool) -> Result<Val<'b>> {
    let (corners, centres) = (n.flag("align_corners", false), n.flag("half_pixel_centers", false));
    let axes = steps(n)?.map(|(axis, length, step)| {
        let coordinates = Coordinates::Steps { step, ahead: centres, back: centres && bilinear };
        AxisResize { axis, length, scale: None, coordinates }
    });
    let nearest = Filter::Nearest(if corners { Rounding::HalfUp } else { Rounding::Down });
    Ok(x.resize(&axes, if bilinear { Filter::plain(Kernel::Linear) } else { nearest }))
}

/// TensorFlow takes the weights from a table with 1,024 entries to a pixel. With half-pixel centres
/// it has another cubic, and leaves out what lies beyond the image.
fn bicubic<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let centres = n.flag("half_pixel_centers", false);
    let (half, cubic) = if centres { (0.5, -0.5) } else { (0.0, -0.75) };
    Ok(steps(n)?.into_iter().fold(n.x().cast(DType::F32), |x, (axis, length, step)| {
        let points = (n.builder.iota(length).cast(DType::F32) + half) * step - half;
        let taps = Kernel::Cubic(cubic).taps((points * 1024.0).round() / 1024.0, 1.0);
        let taps = if centres { taps.without_outside(x.dim(axis)).normalized() } else { taps };
        x.blended(axis, taps)
    }))
}

/// Each pixel counts by how much of it lies under the new one.
fn area<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let corners = n.flag("align_corners", false);
    Ok(steps(n)?.into_iter().fold(n.x().cast(DType::F32), |x, (axis, length, step)| {
        let size = x.dim(axis);
        // A single pixel has no corners to align.
        let step = step.except(step.like_dim(length).equal(1.0), step.like_dim(size));
        let count = match corners {
            true => size.div_ceil((length - 1).max(1)) + 1,
            false if size / length.max(1) * length == size => size / length.max(1),
            false => size.div_ceil(length.max(1)) + 1,
        };
        let index = n.builder.iota(length).cast(DType::F32).unsqueeze(1);
        let (start, end) = (index * step, (index + 1.0) * step);
        let pixels = start.floor() + n.builder.iota(count).cast(DType::F32);
        let covered = ((pixels + 1.0).min(end) - pixels.max(start)).max(0.0);
        x.blended(axis, Taps { positions: pixels.cast(DType::I32), weights: covered / step })
    }))
}

fn scale_and_translate<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (sizes, kernel) = (new_sizes(n, 1)?, n.choice("kernel_type", KERNELS)?);
    let (scales, shifts, antialias) = (n.input(2), n.input(3), n.flag("antialias", true));
    ensure!(
        [scales, shifts].iter().all(|pair| pair.has_shape(&[2.into()])),
        "it needs two scales and two translations"
    );
    [0, 1].into_iter().try_fold(n.x().cast(DType::F32), |x, index| {
        let scale = scales.pick(0, index);
        ensure!(!scale.is_known(|scale| scale.float() <= 0.0), "its scales must be positive");
        let step = 1.0 / scale;
        let centres = n.builder.iota(sizes[index]).cast(DType::F32).unsqueeze(1) + 0.5;
        let points = centres * step - step * shifts.pick(0, index);
        let stretch = if antialias { step.max(1.0) } else { step.like(1) };
        Ok(filtered(x, index + 1, points, kernel, stretch))
    })
}

/// Reads an axis at a column of points, with a stretched kernel. Pixel `i` reaches from `i` to
/// `i + 1`, and a point that lies in none gives zero.
fn filtered<'b>(
    x: Val<'b>,
    axis: usize,
    points: Val<'b>,
    kernel: Kernel,
    stretch: Val<'b>,
) -> Val<'b> {
    let (size, reach) = (x.dim(axis), stretch * kernel.radius());
    let inside = |pixel: Val<'b>| pixel.max(0.0).min(pixel.like_dim(size - 1));
    let (first, last) =
        (inside((points - reach - 0.5).ceil()), inside((points + reach - 0.5).floor()));
    let weights_of = |pixels: Val<'b>| {
        let weights = kernel.weight(((pixels + 0.5 - points) * (1.0 / stretch)).abs());
        let weights = (pixels.at_least(first) & pixels.at_most(last)).select(weights, 0.0);
        let total = weights.sum([1]);
        let has_weight = total.abs().at_least(1000.0 * f64::from(f32::MIN_POSITIVE));
        let is_inside = points.at_least(0.0) & points.at_most(points.like_dim(size));
        (has_weight & is_inside).select(weights / total, 0.0)
    };
    let numbers = |count: Dim| x.builder.iota(count).cast(DType::F32);
    match reach.uniform().map(|reach| (2.0 * reach.float().ceil() + 1.0).min(1e9) as i64) {
        Some(count) => {
            let pixels = first + numbers(size.int().map_or(count, |size| size.min(count)).into());
            x.blended(
                axis,
                Taps { positions: pixels.cast(DType::I32), weights: weights_of(pixels) },
            )
        }
        // The kernel may turn out to be as wide as the image.
        None => x.around(axis, |x| weights_of(numbers(size)).matmul(x)),
    }
}

fn crops<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([image, boxes, sources], sizes) = (n.inputs(), new_sizes(n, 3)?);
    ensure!(
        sources.rank() == 1
            && n.builder.assuming(|g| g.same_shape(&boxes.shape(), &[sources.len(), 4.into()])),
        "it needs four coordinates and an index for each box"
    );
    let is_bilinear = n.choice("method", &[("bilinear", true), ("nearest", false)])?;
    let grid = [sources.len(), sizes[0], sizes[1]];
    let in_a_row = |x: Val<'b>| x.broadcast_to(&grid).flatten().unsqueeze(0);
    let [(rows, is_beside_rows), (columns, is_beside_columns)] = [0, 1].map(|index| {
        let [start, end] = [index, index + 2].map(|corner| boxes.pick(1, corner).placed(0, 3));
        let [last, gaps] =
            [image.dim(index + 1), sizes[index]].map(|size| start.like_dim(size - 1));
        let steps = n.builder.iota(sizes[index]).cast(DType::F32).placed(index + 1, 3);
        let spread = start * last + steps * ((end - start) * last / gaps.max(1.0));
        let points = gaps.greater(0.0).select(spread, (start + end) * 0.5 * last);
        let taps = match is_bilinear {
            true => Kernel::Linear.taps(in_a_row(points), 1.0),
            false => Taps::at(in_a_row(Rounding::HalfUp.apply(points))),
        };
        (taps, points.less(0.0) | points.greater(last))
    });
    // Reading the images' numbers stops a run on an index that names none.
    let sources = n.builder.iota(image.dim(0)).take_batched(0, 0, sources);
    let taps = [Taps::at(in_a_row(sources.placed(0, 3))), rows, columns];
    let values = image.cast(DType::F32).unsqueeze(0).sample(&taps, Some(Border::Edge));
    let is_outside = (is_beside_rows | is_beside_columns).unsqueeze(3);
    Ok(values.regroup(0..2, &grid).except(is_outside, n.float("extrapolation_value", 0.0)))
}
