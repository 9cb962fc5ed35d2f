//! OneFlow's convolutions, pools and upsampling.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Pooling, Reduction, Span};
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{
    AxisResize, Coordinates, Filter, Kernel, Rounding, with_ceil_mode,
};

use super::rules::plus;
use crate::import::node::Node;
use crate::import::rule::{Rule, one};
use crate::import::shared::transposed_filters;

const NO_INDICES: &str = "Without its indices.";

pub const RULES: &[Rule] = &[
    one("adaptive_avg_pool1d", 1, adaptive_average),
    one("adaptive_avg_pool2d", 1, adaptive_average),
    one("adaptive_avg_pool3d", 1, adaptive_average),
    one("avg_pool_1d", 1, average_pool),
    one("avg_pool_2d", 1, average_pool),
    one("avg_pool_3d", 1, average_pool),
    one("conv1d", 1, convolution),
    one("conv2d", 1, convolution),
    one("conv3d", 1, convolution),
    one("deconv1d", 1, transposed_convolution),
    one("deconv2d", 1, transposed_convolution),
    one("deconv3d", 1, transposed_convolution),
    one("max_pool_1d", 1, max_pool).note(NO_INDICES),
    one("max_pool_2d", 1, max_pool).note(NO_INDICES),
    one("max_pool_3d", 1, max_pool).note(NO_INDICES),
    one("upsample_bilinear_2d", 1, |n| upsample(n, Filter::plain(Kernel::Linear))),
    one("upsample_nearest_2d", 1, |n| upsample(n, Filter::Nearest(Rounding::Down))),
];

fn layout(n: &Node) -> Result<Layout> {
    n.choice("data_format", &[("channels_first", Layout::Nchw), ("channels_last", Layout::Nhwc)])
}

/// Convolutions and pools name the same attributes differently. Padding is for both ends.
fn window(n: &Node, [strides, dilations, padding]: [&str; 3]) -> Result<Vec<Span>> {
    let count = n.x_of_rank(3)?.rank() - 2;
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
    let window = window(n, ["strides", "dilation_rate", "padding_before"])?;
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
        window(n, ["strides", "dilation_rate", "padding_before"])?,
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
    let (own, axes, ceil_mode) = (
        window(n, ["stride", "dilation", "padding"])?,
        layout(n)?.spatial_axes(n.x().rank()),
        n.flag("ceil_mode", false),
    );
    let whole = own
        .iter()
        .zip(axes)
        .map(|(&span, axis)| if ceil_mode { with_ceil_mode(span, n.x().dim(axis)) } else { span })
        .collect();
    Ok([own, whole])
}

fn max_pool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.ignore(&["return_indices"]).x().pool(Pooling::Max, layout(n)?, &pool_windows(n)?[1]))
}

fn average_pool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, layout, [own, whole]) = (n.x(), layout(n)?, pool_windows(n)?);
    let count: f64 = whole.iter().map(|span| span.size as f64).product();
    Ok(match (n.int("divisor_override", 0), n.flag("count_include_pad", true)) {
        (0, true) => x.average_with_padding(layout, &whole, &own),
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

/// Bins overlap where they do not divide the axis.
fn reduce_bins(x: Val, kind: Reduction, axis: usize, bins: usize) -> Result<Val> {
    let length = x.fixed_dim(axis)?;
    if length % bins == 0 {
        let grouped = x.regroup(axis..axis + 1, &[bins.into(), (length / bins).into()]);
        return Ok(grouped.reduce(kind, [axis + 1]).squeeze(&[axis + 1]));
    }
    let reduced = |bin: usize| {
        let (start, end) = (bin * length / bins, ((bin + 1) * length).div_ceil(bins));
        x.narrow(axis, start, end - start).reduce(kind, [axis])
    };
    Ok(x.builder.concat(&(0..bins).map(reduced).collect::<Vec<_>>(), axis))
}

fn upsample<'b>(n: &Node<'_, 'b>, filter: Filter) -> Result<Val<'b>> {
    let (x, corners, sizes) = (
        n.x(),
        n.flag("align_corners", false),
        n.get::<Vec<usize>>("output_size").unwrap_or_default(),
    );
    ensure!(
        x.rank() == 4 && layout(n)? == Layout::Nchw && matches!(sizes.len(), 0 | 2),
        "it needs a channels_first image of rank 4, and two sizes or scales"
    );
    let resize = |(axis, scale): (usize, &str)| {
        let (from, scale, number) =
            (x.fixed_dim(axis)? as f64, n.float(scale, 1.0), |value: f64| {
                n.builder.scalar(DType::F32, value)
            });
        let (to, scale) = sizes
            .get(axis - 2)
            .map_or(((from * scale).floor(), scale), |&size| (size as f64, size as f64 / from));
        let is_nearest = matches!(filter, Filter::Nearest(_));
        let step = match 1.0 / scale {
            _ if corners => number(from - 1.0) / (to - 1.0).max(1.0),
            // OneFlow multiplies in f64. A step that is rounded down would miss whole positions.
            step if is_nearest && f64::from(step as f32) < step => {
                number((step as f32).next_up().into())
            }
            step => number(step),
        };
        let centres = !corners && !is_nearest;
        Ok(AxisResize {
            axis,
            length: Dim::from(to as i64),
            scale: Some(scale as f32),
            coordinates: Coordinates::Steps { step, ahead: centres, back: centres },
        })
    };
    let axes = [(2, "height_scale"), (3, "width_scale")]
        .into_iter()
        .map(resize)
        .collect::<Result<Vec<_>>>()?;
    Ok(if axes.iter().all(|resize| resize.length == x.dim(resize.axis)) {
        x
    } else {
        x.resize(&axes, filter)
    })
}
