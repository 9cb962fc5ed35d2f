//! Convolutions, pools and resizing.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Pooling, Span};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{
    AxisResize, Border, Coordinates, Extra, Filter, Kernel, Rounding, same_padding,
};

use super::network::fused;
use crate::import::attributes::checked_size;
use crate::import::node::Node;
use crate::import::rule::{Rule, one};
use crate::import::shared::transposed_filters;

pub const RULES: &[Rule] = &[
    one("AvgPool", 1, |n| pool(n, Pooling::Average)),
    one("AvgPool3D", 1, |n| pool(n, Pooling::Average)),
    one("Conv2D", 1, |n| convolution(n, n.input(1))),
    one("Conv2DBackpropInput", 1, transposed_convolution),
    one("Conv3D", 1, |n| convolution(n, n.input(1))),
    one("Conv3DBackpropInputV2", 1, transposed_convolution),
    one("DepthwiseConv2dNative", 1, depthwise),
    one("ExtractImagePatches", 1, patches),
    one("FusedDepthwiseConv2dNative", 1, |n| fused(n, depthwise(n)?)),
    one("MaxPool", 1, |n| pool(n, Pooling::Max)),
    one("MaxPool3D", 1, |n| pool(n, Pooling::Max)),
    one("MaxPoolV2", 1, max_pool_by_inputs),
    one("ResizeBicubic", 1, bicubic),
    one("ResizeBilinear", 1, |n| resize(n, n.x().cast(DType::F32), true)),
    one("ResizeNearestNeighbor", 1, |n| resize(n, n.x(), false)),
    one("_FusedConv2D", 1, |n| {
        n.choice("filter_format", &[("HWIO", ())])
            .and_then(|()| fused(n, convolution(n, n.input(1))?))
    }),
    one("_FusedDepthwiseConv2dNative", 1, |n| fused(n, depthwise(n)?)),
];

pub fn layout(n: &Node) -> Result<Layout> {
    n.choice(
        "data_format",
        &[
            ("NHWC", Layout::Nhwc),
            ("NDHWC", Layout::Nhwc),
            ("NCHW", Layout::Nchw),
            ("NCDHW", Layout::Nchw),
        ],
    )
}

/// The entries for the spatial axes, from a list that has one for every axis, or only those.
fn spatial(n: &Node, name: &str, rank: usize) -> Result<Vec<usize>> {
    if n.get::<Vec<i64>>(name).is_some_and(|values| values.len() + 2 == rank) {
        return n.sizes(name, rank - 2);
    }
    spatial_part(n, name, &n.sizes(name, rank)?)
}

fn spatial_part(n: &Node, name: &str, values: &[usize]) -> Result<Vec<usize>> {
    let axes = layout(n)?.spatial_axes(values.len());
    if (0..values.len()).any(|axis| values[axis] != 1 && !axes.contains(&axis)) {
        bail!(
            Unsupported,
            "{name:?} is {values:?}, and must be 1 along the batch and the channels"
        );
    }
    Ok(values[axes].to_vec())
}

/// The window that slides over an input of this shape.
fn window(n: &Node, input: &[Dim], kernel: &[usize]) -> Result<Vec<Span>> {
    let rank = kernel.len() + 2;
    padded(n, input, [kernel, &spatial(n, "strides", rank)?, &spatial(n, "dilations", rank)?])
}

fn padded(
    n: &Node,
    input: &[Dim],
    [kernel, strides, dilations]: [&[usize]; 3],
) -> Result<Vec<Span>> {
    let rank = kernel.len() + 2;
    ensure!(input.len() == rank, "its input has {} axes, and must have {rank}", input.len());
    let (mode, pads) =
        (n.need::<&str>("padding")?, n.get::<Vec<usize>>("explicit_paddings").unwrap_or_default());
    let span = |(index, axis): (usize, usize)| {
        let span = Span {
            size: kernel[index],
            stride: strides[index],
            dilation: dilations[index],
            ..Span::default()
        };
        match mode {
            "VALID" => Ok(span),
            "SAME" => Ok(same_padding(span, input[axis], Extra::After)),
            "EXPLICIT" if pads.len() == 2 * rank => {
                Ok(Span { before: pads[2 * axis].into(), after: pads[2 * axis + 1].into(), ..span })
            }
            _ => bail!(
                Invalid,
                "the attribute \"padding\" is {mode:?}, and must be SAME, VALID, or EXPLICIT with {} explicit_paddings",
                2 * rank
            ),
        }
    };
    layout(n)?.spatial_axes(rank).enumerate().map(span).collect()
}

/// The kernel's sizes, and the filter laid out like the image, from `[spatial..., input, output]`.
fn filter<'b>(n: &Node<'_, 'b>, filter: Val<'b>) -> Result<(Vec<usize>, Val<'b>)> {
    ensure!(filter.rank() > 2, "the filter is {}, and must have at least 3 axes", filter.ty());
    let last = filter.rank() - 1;
    let kernel = (0..last - 1)
        .map(|axis| checked_size("filter", filter.fixed_dim(axis)? as i64))
        .collect::<Result<_>>()?;
    Ok((kernel, filter.move_axis(last, 0).move_axis(last, layout(n)?.channel_axis(last + 1))))
}

fn groups(channels: Dim, per_group: Dim) -> Result<usize> {
    match (channels / per_group).int() {
        Some(groups) => checked_size("groups", groups.max(1)),
        None => Ok(1),
    }
}

fn convolution<'b>(n: &Node<'_, 'b>, weights: Val<'b>) -> Result<Val<'b>> {
    let (x, layout, (kernel, weights)) = (n.x(), layout(n)?, filter(n, weights)?);
    ensure!(x.dtype().is_float(), "it takes floats, not {}", x.dtype());
    let (window, channels) = (window(n, &x.shape(), &kernel)?, layout.channel_axis(x.rank()));
    Ok(n.builder.apply(
        Nn::Conv {
            layout,
            window,
            groups: groups(x.dim(channels), weights.dim(channels))?,
            accumulation: Accumulation::default(),
        },
        &[x, weights],
    ))
}

fn depthwise<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (weights, channels) = (n.input(1), n.x().dim(layout(n)?.channel_axis(4)));
    ensure!(
        n.builder.assuming(|guards| guards.equal(channels, weights.dim(2))),
        "the input has {channels} channels, which do not suit the filter {}",
        weights.ty()
    );
    convolution(n, weights.regroup(2..4, &[Dim::ONE, weights.count(2..4)]))
}

/// The gradient of the convolution of an input with the sizes that are given.
fn transposed_convolution<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (mut sizes, x, layout, (kernel, weights)) =
        (n.dims(0)?, n.input(2), layout(n)?, filter(n, n.input(1))?);
    let channels = layout.channel_axis(weights.rank());
    if sizes.len() == kernel.len() {
        sizes.insert(0, x.dim(0));
        sizes.insert(channels, weights.dim(channels));
    }
    let mut window = window(n, &sizes, &kernel)?;
    for (span, axis) in window.iter_mut().zip(layout.spatial_axes(sizes.len())) {
        ensure!(
            n.builder.assuming(|guards| guards.equal(span.output(sizes[axis]), x.dim(axis))),
            "its input_sizes do not suit {}",
            x.ty()
        );
        span.after = span.after + span.transposed_output(x.dim(axis)) - sizes[axis];
    }
    let groups = groups(sizes[channels], weights.dim(channels))?;
    Ok(n.builder.apply(
        Nn::ConvTranspose { layout, window, groups, accumulation: Accumulation::default() },
        &[x, transposed_filters(weights, layout, groups)],
    ))
}

fn pool<'b>(n: &Node<'_, 'b>, kind: Pooling) -> Result<Val<'b>> {
    let x = n.x_of_rank(3)?;
    n.need::<Vec<i64>>("ksize")?;
    Ok(x.pool(kind, layout(n)?, &window(n, &x.shape(), &spatial(n, "ksize", x.rank())?)?))
}

fn max_pool_by_inputs<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let sizes = |input: usize, name: &str| {
        let values = n.numbers(input)?.into_iter().map(|value| checked_size(name, value));
        let values = values.collect::<Result<Vec<_>>>()?;
        ensure!(values.len() == 4, "{name:?} has {} values, and needs 4", values.len());
        spatial_part(n, name, &values)
    };
    let window = padded(n, &n.x().shape(), [&sizes(1, "ksize")?, &sizes(2, "strides")?, &[1, 1]])?;
    Ok(n.x().pool(Pooling::Max, layout(n)?, &window))
}

fn patches<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [kernel, strides, rates] = ["ksizes", "strides", "rates"].map(|name| spatial(n, name, 4));
    let window = padded(n, &n.x().shape(), [&kernel?, &strides?, &rates?])?;
    Ok(n.x().frames(2, &window[1], 0).frames(1, &window[0], 0).move_axis(2, 3).merge(3..6))
}

/// For the rows and the columns: the axis, its new size, and the step between the points to read.
fn steps<'b>(n: &Node<'_, 'b>) -> Result<[(usize, Dim, Val<'b>); 2]> {
    let (sizes, corners) = (n.dims(1)?, n.flag("align_corners", false));
    ensure!(n.x().rank() == 4 && sizes.len() == 2, "it needs an image of rank 4 and two sizes");
    Ok([1, 2].map(|axis| {
        let [from, to] = [n.x().dim(axis), sizes[axis - 1]]
            .map(|size| n.builder.scalar(DType::F32, 0).like_dim(size));
        (
            axis,
            sizes[axis - 1],
            if corners { (from - 1.0) / (to - 1.0).max(1.0) } else { from / to },
        )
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
        let inside = taps.are_inside(x.dim(axis)).select(taps.weights, 0.0);
        let weights = if centres { inside / inside.sum([1]) } else { taps.weights };
        let values = x.take(axis, Border::Edge.inside(taps.positions, x.dim(axis)));
        (values * weights.placed(axis, 5)).sum([axis + 1]).squeeze(&[axis + 1])
    }))
}
