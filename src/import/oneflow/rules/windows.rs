//! Convolutions, pools and other sliding windows.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Pooling, Reduction, Span};
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{columns_to_image, with_ceil_mode};

use super::{axis, dims, layout, plus};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one};
use crate::import::shared::transposed_filters;

const NAN_WINS: &str = "A NaN is the greatest, wherever it lies in its bin.";
const FIRST_NAN: &str = "Of several NaNs, the index is that of the first.";

pub const RULES: &[Rule] = &[
    one("adaptive_avg_pool1d", adaptive_average),
    one("adaptive_avg_pool2d", adaptive_average),
    one("adaptive_avg_pool3d", adaptive_average),
    many("adaptive_max_pool1d", adaptive_max).note(NAN_WINS),
    many("adaptive_max_pool2d", adaptive_max).note(NAN_WINS),
    many("adaptive_max_pool3d", adaptive_max).note(NAN_WINS),
    one("avg_pool_1d", average_pool),
    one("avg_pool_2d", average_pool),
    one("avg_pool_3d", average_pool),
    one("conv1d", convolution),
    one("conv2d", convolution),
    one("conv3d", convolution),
    one("deconv1d", transposed_convolution),
    one("deconv2d", transposed_convolution),
    one("deconv3d", transposed_convolution),
    one("fold", fold),
    many("max_pool_1d", max_pool).note(FIRST_NAN),
    many("max_pool_2d", max_pool).note(FIRST_NAN),
    many("max_pool_3d", max_pool).note(FIRST_NAN),
    one("max_unpool_1d", max_unpool),
    one("max_unpool_2d", max_unpool),
    one("max_unpool_3d", max_unpool),
    one("unfold", unfold),
    one("unfold_tensor", unfold_tensor),
];

fn spatial_rank(n: &Node) -> Result<usize> {
    Ok(n.x_of_rank(3)?.rank() - 2)
}

/// Convolutions and pools name the same attributes differently. Padding is for both ends.
fn window(n: &Node, count: usize, [strides, dilations, padding]: [&str; 3]) -> Result<Vec<Span>> {
    n.need::<Vec<i64>>("kernel_size")?;
    let (kernel, strides, dilations) =
        (n.sizes("kernel_size", count)?, n.sizes(strides, count)?, n.sizes(dilations, count)?);
    let pads = n.get::<Vec<usize>>(padding).unwrap_or(vec![0; count]);
    ensure!(
        pads.len() == count,
        "the attribute {padding:?} has {} values, and needs {count}",
        pads.len()
    );
    let span = |axis: usize| Span {
        size: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        before: pads[axis].into(),
        after: pads[axis].into(),
    };
    Ok((0..count).map(span).collect())
}

fn convolve<'b>(n: &Node<'_, 'b>, op: Nn, weights: Val<'b>) -> Result<Val<'b>> {
    ensure!(
        n.ignore(&["filters", "tuning_cache"]).x().dtype().is_float(),
        "it takes floats, not {}",
        n.x().dtype()
    );
    let operands: Vec<_> = [n.x(), weights].into_iter().chain(n.argument("bias")).collect();
    Ok(plus(n, n.builder.apply(op, &operands), "_add_to_output"))
}

fn convolution<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let window = window(n, spatial_rank(n)?, ["strides", "dilation_rate", "padding_before"])?;
    convolve(
        n,
        Nn::Conv {
            layout: layout(n)?,
            window,
            groups: n.size("groups", Some(1))?,
            accumulation: Accumulation::default(),
        },
        n.input(1),
    )
}

fn transposed_convolution<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (mut window, layout, groups) = (
        window(n, spatial_rank(n)?, ["strides", "dilation_rate", "padding_before"])?,
        layout(n)?,
        n.size("groups", Some(1))?,
    );
    window
        .iter_mut()
        .zip(n.get::<Vec<usize>>("output_padding").unwrap_or_default())
        .for_each(|(span, extra)| span.after = span.after - extra);
    convolve(
        n,
        Nn::ConvTranspose { layout, window, groups, accumulation: Accumulation::default() },
        transposed_filters(n.input(1), layout, groups),
    )
}

/// The window with its own padding, and with what `ceil_mode` adds to that.
fn pool_windows(n: &Node) -> Result<[Vec<Span>; 2]> {
    let (declared, layout) =
        (window(n, spatial_rank(n)?, ["stride", "dilation", "padding"])?, layout(n)?);
    let ceil_mode = n.flag("ceil_mode", false);
    let whole = if ceil_mode { with_ceil_mode(&declared, n.x(), layout) } else { declared.clone() };
    Ok([declared, whole])
}

/// An index counts within a channel, or within the whole image if the channels are last.
fn max_pool<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, layout, [_, window]) =
        (n.ignore(&["return_indices"]).x(), layout(n)?, pool_windows(n)?);
    let maxima = x.pool(Pooling::Max, layout, &window);
    if !n.has_output(1) || maxima.is_poison() {
        return Ok(vec![maxima]);
    }
    let (mut found, last) = (x.positions_of_maxima(maxima, layout, &window), x.rank() - 1);
    if layout == Layout::Nhwc {
        found = found * found.like_dim(x.dim(last)) + x.positions(last);
    }
    Ok(vec![maxima, found.cast(DType::I64)])
}

fn max_unpool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, indices] = n.inputs();
    let window = window(n, spatial_rank(n)?, ["stride", "dilation", "padding"])?;
    let image = window.iter().zip(2..).map(|(span, axis)| span.transposed_output(x.dim(axis)));
    let shape = match n.ignore(&["output_size"]).flag("has_output_size", false) {
        true => dims(n, "output_size")?,
        false => [x.dim(0), x.dim(1)].into_iter().chain(image).collect(),
    };
    ensure!(shape.len() == x.rank(), "its output_size needs a size for each axis of {}", x.ty());
    let [zeros, indices, x] =
        [n.builder.full(x.dtype(), &shape, 0), indices, x].map(|x| x.merge(2..shape.len()));
    Ok(zeros.scatter_along(2, indices, x, None).reshape(&shape))
}

fn average_pool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, layout, [declared, whole]) = (n.x(), layout(n)?, pool_windows(n)?);
    let count: f64 = whole.iter().map(|span| span.size as f64).product();
    Ok(match (n.int("divisor_override", 0), n.flag("count_include_pad", true)) {
        (0, true) => x.average_with_padding(layout, &whole, &declared),
        (0, false) => x.pool(Pooling::Average, layout, &whole),
        (divisor, _) => x.average_with_padding(layout, &whole, &whole) * (count / divisor as f64),
    })
}

fn adaptive_average<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, layout) = (n.x_of_rank(3)?, layout(n)?);
    let (axes, bins) = (layout.spatial_axes(x.rank()), n.sizes("output_size", x.rank() - 2)?);
    if bins.iter().all(|&bins| bins == 1) {
        return Ok(x.mean(axes));
    }
    let reduced = |x: Val<'b>, kind| {
        axes.clone().zip(&bins).try_fold(x, |x, (axis, &bins)| reduce_bins(x, kind, axis, bins))
    };
    if x.dtype().is_float() {
        return reduced(x, Reduction::Mean);
    }
    // A mean along one axis after the other would truncate more than once.
    let ones = x.like(1).broadcast_to(&x.shape());
    Ok(reduced(x, Reduction::Sum)? / reduced(ones, Reduction::Sum)?)
}

fn adaptive_max<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, bins) = (channels_first(n)?, n.sizes("output_size", spatial_rank(n)?)?);
    let axes = || (2..x.rank()).zip(bins.iter().copied());
    let maxima =
        axes().try_fold(x, |x, (axis, bins)| reduce_bins(x, Reduction::Max, axis, bins))?;
    if !n.has_output(1) || maxima.is_poison() {
        return Ok(vec![maxima]);
    }
    let positions = n.builder.iota(x.count(2..x.rank())).reshape(&x.shape()[2..]);
    let (mut values, mut positions) = (x, positions.with_rank(x.rank()));
    // The last axis goes first, so that a tie goes to the first element in memory.
    for (axis, bins) in axes().rev() {
        let members = bin_members(x, axis, bins)?;
        let binned = values.take(axis, members);
        let best = binned.reduce(Reduction::Max, [axis + 1]);
        let found =
            (binned.equal(best) | binned.is_nan()).select(positions.take(axis, members), i32::MAX);
        [values, positions] =
            [best, found.reduce(Reduction::Min, [axis + 1])].map(|x| x.squeeze(&[axis + 1]));
    }
    Ok(vec![maxima, positions.cast(DType::I64)])
}

/// Bins overlap where they do not divide the axis.
fn bin_range(bin: usize, bins: usize, length: usize) -> (usize, usize) {
    (bin * length / bins, ((bin + 1) * length).div_ceil(bins))
}

/// A row of positions for each bin. A short one repeats its last.
fn bin_members(x: Val, axis: usize, bins: usize) -> Result<Val> {
    let (b, length) = (x.builder, x.fixed_dim(axis)?);
    let (starts, ends): (Vec<_>, Vec<_>) =
        (0..bins).map(|bin| bin_range(bin, bins, length)).unzip();
    let longest = starts.iter().zip(&ends).map(|(start, end)| end - start).fold(0, usize::max);
    let [starts, ends] = [starts, ends].map(|bounds| b.vector(DType::I32, bounds).unsqueeze(1));
    Ok((starts + b.iota(longest)).min(ends - 1))
}

fn reduce_bins(x: Val, kind: Reduction, axis: usize, bins: usize) -> Result<Val> {
    let length = x.fixed_dim(axis)?;
    if length % bins == 0 {
        let grouped = x.regroup(axis..axis + 1, &[bins.into(), (length / bins).into()]);
        return Ok(grouped.reduce(kind, [axis + 1]).squeeze(&[axis + 1]));
    }
    let reduced = |bin: usize| {
        let (start, end) = bin_range(bin, bins, length);
        x.section(axis, start, end - start).reduce(kind, [axis])
    };
    Ok(x.builder.concat(&(0..bins).map(reduced).collect::<Vec<_>>(), axis))
}

/// The input of an operator whose kernels have only this layout, whatever the attribute says.
fn channels_first<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    n.choice("data_format", &[("channels_first", n.x())])
}

fn unfold<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, window) = (channels_first(n)?, window(n, 2, ["strides", "dilation_rate", "padding"])?);
    ensure!(x.rank() == 4, "its input is {}, and must have 4 axes", x.ty());
    let frames = x.frames(3, &window[1], 0).frames(2, &window[0], 0);
    Ok(frames.transpose(&[0, 1, 3, 5, 2, 4]).merge(4..6).merge(1..4))
}

fn fold<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, image) = (channels_first(n)?, dims(n, "output_size")?);
    ensure!(x.rank() == 3 && image.len() == 2, "it needs an input with 3 axes, and 2 sizes");
    Ok(columns_to_image(x, &window(n, 2, ["strides", "dilation_rate", "padding"])?, &image))
}

fn unfold_tensor<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, axis) = (n.x(), axis(n, "dimension")?);
    let (size, stride) = (n.size("size", None)?, n.size("step", None)?);
    let span = Span { size, stride, dilation: 1, before: Dim::ZERO, after: Dim::ZERO };
    Ok(x.frames(axis, &span, 0).move_axis(axis + 1, x.rank()))
}
