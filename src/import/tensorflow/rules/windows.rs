//! Convolutions and pools.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Pooling, Reduction, Span};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Extra, same_padding};

use super::network::fused;
use super::{dtype_or, layout};
use crate::import::attributes::checked_size;
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one};
use crate::import::shared::{finite_identity, transposed_filters};

pub const RULES: &[Rule] = &[
    one("AvgPool", |n| pool(n, Pooling::Average)),
    one("AvgPool3D", |n| pool(n, Pooling::Average)),
    one("Conv", batched_convolution),
    one("Conv2D", |n| convolution(n, n.x(), n.input(1))),
    one("Conv2DBackpropInput", transposed_convolution),
    one("Conv3D", |n| convolution(n, n.x(), n.input(1))),
    one("Conv3DBackpropInputV2", transposed_convolution),
    one("DepthwiseConv2dNative", depthwise),
    one("Dilation2D", dilation),
    one("ExtractImagePatches", patches),
    one("FusedDepthwiseConv2dNative", |n| fused(n, depthwise(n)?)),
    one("MaxPool", |n| pool(n, Pooling::Max)),
    one("MaxPool3D", |n| pool(n, Pooling::Max)),
    one("MaxPoolV2", max_pool_by_inputs),
    many("MaxPoolWithArgmax", max_pool_with_positions).note("A NaN is the maximum of its windows."),
    one("_FusedConv2D", |n| {
        n.choice("filter_format", &[("HWIO", ())])
            .and_then(|()| fused(n, convolution(n, n.x(), n.input(1))?))
    }),
    one("_FusedDepthwiseConv2dNative", |n| fused(n, depthwise(n)?)),
];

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

fn convolution<'b>(n: &Node<'_, 'b>, x: Val<'b>, weights: Val<'b>) -> Result<Val<'b>> {
    let (layout, (kernel, weights)) = (layout(n)?, filter(n, weights)?);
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

/// The batch has any number of axes. The groups follow from the shapes.
fn batched_convolution<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let batch = n.ignore(&["groups"]).get("batch_dims").unwrap_or(1);
    let x = n.x_of_rank(batch)?;
    Ok(convolution(n, x.merge(0..batch), n.input(1))?.regroup(0..1, &x.shape()[..batch]))
}

fn depthwise<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (weights, channels) = (n.input(1), n.x().dim(layout(n)?.channel_axis(4)));
    ensure!(
        n.builder.assuming(|guards| guards.equal(channels, weights.dim(2))),
        "the input has {channels} channels, which do not suit the filter {}",
        weights.ty()
    );
    convolution(n, n.x(), weights.regroup(2..4, &[Dim::ONE, weights.count(2..4)]))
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

fn pool_window(n: &Node) -> Result<Vec<Span>> {
    let x = n.x_of_rank(3)?;
    n.need::<Vec<i64>>("ksize")?;
    window(n, &x.shape(), &spatial(n, "ksize", x.rank())?)
}

fn pool<'b>(n: &Node<'_, 'b>, kind: Pooling) -> Result<Val<'b>> {
    Ok(n.x().pool(kind, layout(n)?, &pool_window(n)?))
}

/// A position counts the elements of one image, or of the whole batch.
fn max_pool_with_positions<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, window) = (n.x(), pool_window(n)?);
    ensure!(x.rank() == 4, "it needs an image of rank 4");
    let maxima = x.pool(Pooling::Max, Layout::Nhwc, &window);
    let mut pixel = x.positions_of_maxima(maxima, Layout::Nhwc, &window);
    if n.flag("include_batch_in_index", false) {
        pixel = pixel + x.positions(0) * pixel.like_dim(x.count(1..3));
    }
    let element = pixel * pixel.like_dim(x.dim(3)) + x.positions(3);
    Ok(vec![maxima, element.cast(dtype_or(n, "Targmax", DType::I64)?)])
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
    Ok(framed(n.x(), &window).merge(3..6))
}

/// As `[batch, rows, columns, window's rows, window's columns, channels]`, padded with zeros.
fn framed<'b>(image: Val<'b>, window: &[Span]) -> Val<'b> {
    image.frames(2, &window[1], 0).frames(1, &window[0], 0).move_axis(2, 3)
}

/// The greatest sum of a pixel and the filter. The padding and NaN do not count.
fn dilation<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, filter] = n.inputs();
    ensure!(filter.rank() == 3, "the filter is {}, and must have 3 axes", filter.ty());
    let size = |axis| checked_size("filter", filter.fixed_dim(axis)? as i64);
    let [strides, rates] = ["strides", "rates"].map(|name| spatial(n, name, 4));
    let window = padded(n, &x.shape(), [&[size(0)?, size(1)?], &strides?, &rates?])?;
    let pixels = n.builder.full(DType::Bool, &[Dim::ONE, x.dim(1), x.dim(2), Dim::ONE], true);
    let (sums, least) = (framed(x, &window) + filter, finite_identity(Reduction::Max, x.dtype()));
    let counts = framed(pixels, &window) & sums.greater(least);
    Ok(counts.select(sums, least).reduce(Reduction::Max, [3, 4]).squeeze(&[3, 4]))
}
