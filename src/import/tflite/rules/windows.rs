//! Convolutions, pools and resizing, all on NHWC.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Pooling, Span};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::Quantized;
use tosalize_legalize::formulas::{Extra, same_padding};

use super::super::kernels::{Encoding, products, resize};
use super::operands::{
    activated, filters, float, in_file_type, integer_bias, quantized, quantized_alike,
    real_weights, result_encoding, stored,
};
use super::{as_tensorflow, result_of};
use crate::import::attributes::checked_size;
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one};

pub const RULES: &[Rule] = &[
    one("AVERAGE_POOL_2D", |n| match n.x().dtype().is_float() {
        true => pool(n, Pooling::Average),
        false => pool(n, Pooling::RoundedAverage),
    }),
    one("CONV_2D", |n| convolution(n, &[0, 1, 2, 3], n.x().dim(3) / n.input(1).dim(3))),
    one("CONV_3D", convolution_3d),
    one("CONV_3D_TRANSPOSE", transposed_convolution_3d),
    one("CUSTOM.Convolution2DTransposeBias", transposed_with_bias).note("MediaPipe's."),
    many("CUSTOM.MaxPoolingWithArgmax2D", maxima_and_places).note("MediaPipe's."),
    one("CUSTOM.MaxUnpooling2D", unpool).note("MediaPipe's."),
    one("DEPTHWISE_CONV_2D", |n| convolution(n, &[3, 1, 2, 0], n.x().dim(3))),
    one("L2_POOL_2D", |n| {
        let x = float(n, 0)?;
        activated(n, (x * x).pool(Pooling::Average, Layout::Nhwc, &pool_window(n)?).sqrt())
    }),
    one("MAX_POOL_2D", |n| pool(n, Pooling::Max)),
    one("RESIZE_BILINEAR", bilinear),
    as_tensorflow("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    one("TRANSPOSE_CONV", transposed_convolution),
];

/// The window that slides over an image of this shape.
fn window(n: &Node, image: &[Dim], kernel: &[Dim]) -> Result<Vec<Span>> {
    let rank = kernel.len() + 2;
    ensure!(image.len() == rank, "its image has {} axes, and must have {rank}", image.len());
    let is_same = n.choice("padding", &[("SAME", true), ("VALID", false)])?;
    let span = |((axis, size), &input): ((&&str, &Dim), &Dim)| {
        let span = Span {
            size: checked_size("filter", size.int().unwrap_or(0))?,
            stride: n.size(&format!("stride_{axis}"), None)?,
            dilation: n.size(&format!("dilation_{axis}"), Some(1))?,
            ..Span::default()
        };
        Ok(if is_same { same_padding(span, input, Extra::After) } else { span })
    };
    ["d", "h", "w"][5 - rank..].iter().zip(kernel).zip(&image[1..]).map(span).collect()
}

/// Of the convolution that would make `x` from an image of the shape `result`.
fn transposed_window(n: &Node, x: Val, result: &[Dim], kernel: &[Dim]) -> Result<Vec<Span>> {
    let mut window = window(n, result, kernel)?;
    for (span, axis) in window.iter_mut().zip(1..) {
        span.after = span.after + span.transposed_output(x.dim(axis)) - result[axis];
    }
    Ok(window)
}

fn weights_of_rank<'b>(n: &Node<'_, 'b>, rank: usize) -> Result<Val<'b>> {
    ensure!(
        n.input(1).rank() == rank,
        "its weights are {}, and must have {rank} axes",
        n.input(1).ty()
    );
    Ok(n.input(1))
}

/// The weights are the second input, and `perm` lays them out like the image.
fn convolve<'b>(
    n: &Node<'_, 'b>,
    op: Nn,
    [image, bias]: [usize; 2],
    perm: &[usize],
) -> Result<Val<'b>> {
    const INT32: i64 = 2;
    let declares_short_sums = n.int("bias_type", 0) == INT32;
    let Some(x) = quantized(n, image)? else {
        let dtype = float(n, image)?.dtype();
        let weights = real_weights(n, 1, dtype)?.transpose(perm);
        let bias = n.optional(bias).map(|_| real_weights(n, bias, dtype)).transpose()?;
        let operands: Vec<_> =
            [n.input(image), weights].into_iter().chain(bias.map(Val::flatten)).collect();
        return activated(n, n.builder.apply(op, &operands));
    };
    let (bias, to) = (integer_bias(n, bias, x)?, result_encoding(n)?);
    let has_short_sums = bias.map_or(declares_short_sums, |bias| bias.dtype() == DType::I32);
    stored(n, to, products::convolution(&op, (x, &filters(n, 1, perm)?, bias), to, has_short_sums))
}

fn convolution<'b>(n: &Node<'_, 'b>, perm: &[usize], groups: Dim) -> Result<Val<'b>> {
    let window = window(n, &n.x().shape(), &weights_of_rank(n, 4)?.shape()[1..3])?;
    let groups = checked_size("groups", groups.int().unwrap_or(1).max(1))?;
    let op =
        Nn::Conv { layout: Layout::Nhwc, window, groups, accumulation: Accumulation::default() };
    convolve(n, op, [0, 2], perm)
}

fn transposed(window: Vec<Span>) -> Nn {
    Nn::ConvTranspose {
        layout: Layout::Nhwc,
        window,
        groups: 1,
        accumulation: Accumulation::default(),
    }
}

/// LiteRT takes the batch from the input, whatever the shape says.
fn transposed_convolution<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let window =
        transposed_window(n, n.input(2), &n.dims(0)?, &weights_of_rank(n, 4)?.shape()[1..3])?;
    convolve(n, transposed(window), [2, 3], &[0, 1, 2, 3])
}

fn transposed_with_bias<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let mut window = window(n, &n.x().shape(), &weights_of_rank(n, 4)?.shape()[1..3])?;
    if n.get("padding") == Some("SAME") {
        for (span, axis) in window.iter_mut().zip(1..) {
            let steps = n.x().dim(axis) - 1;
            let total = span.extent() - (steps - steps / span.stride * span.stride) - 1;
            *span = Extra::After.share(*span, total.max(0));
        }
    }
    convolve(n, transposed(window), [0, 2], &[0, 1, 2, 3])
}

fn convolution_3d<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let window = window(n, &float(n, 0)?.shape(), &weights_of_rank(n, 5)?.shape()[..3])?;
    let op =
        Nn::Conv { layout: Layout::Nhwc, window, groups: 1, accumulation: Accumulation::default() };
    convolve(n, op, [0, 2], &[4, 0, 1, 2, 3])
}

fn transposed_convolution_3d<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let window =
        transposed_window(n, float(n, 2)?, &n.dims(0)?, &weights_of_rank(n, 5)?.shape()[..3])?;
    convolve(n, transposed(window), [2, 3], &[3, 0, 1, 2, 4])
}

fn pool_window(n: &Node) -> Result<Vec<Span>> {
    window(n, &n.x().shape(), &["filter_h", "filter_w"].map(|name| Dim::from(n.int(name, 0))))
}

/// LiteRT pools the stored integers, and does not look at the result's scale.
fn pool<'b>(n: &Node<'_, 'b>, kind: Pooling) -> Result<Val<'b>> {
    let window = pool_window(n)?;
    let Some((x, to)) = quantized_alike(n)? else {
        return activated(n, n.x().pool(kind, Layout::Nhwc, &window));
    };
    let zero = if kind == Pooling::RoundedAverage { to.unsigned_zero() } else { 0 };
    stored(n, to, x.q.then(Nn::Pool { kind, layout: Layout::Nhwc, window, zero_points: [zero; 2] }))
}

/// With the place of each maximum in its window, as a float that is 0.1 more.
fn maxima_and_places<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, window) = (float(n, 0)?, pool_window(n)?);
    let framed =
        x.frames(2, &window[1], f64::NEG_INFINITY).frames(1, &window[0], f64::NEG_INFINITY);
    let places = framed.move_axis(2, 3).merge(3..5).arg_max(3).squeeze(&[3]);
    Ok(vec![pool(n, Pooling::Max)?, places.cast(x.dtype()) + 0.1])
}

/// Each element goes to its place in a window, and the rest of that is zero.
fn unpool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, window) = (float(n, 0)?, pool_window(n)?);
    if window.iter().any(|span| span.size != span.stride) {
        bail!(Unsupported, "its windows must be as far apart as they are wide");
    }
    let (rows, columns) = (window[0].size, window[1].size);
    let spread = |x: Val<'b>| x.unsqueeze(3).unsqueeze(2);
    let places = n.builder.iota(rows * columns).reshape(&[rows, 1, columns, 1].map(Dim::from));
    let blocks = spread(n.input(1).cast(DType::I32)).equal(places).select(spread(x), 0);
    activated(n, blocks.merge(3..5).merge(1..3))
}

fn bilinear<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let points = resize::Points {
        aligns_corners: n.flag("align_corners", false),
        has_half_pixels: n.flag("half_pixel_centers", false),
    };
    if n.x().dtype().is_float() {
        return Ok(result_of(n, const { as_tensorflow("", "ResizeBilinear") })?.cast(n.x().dtype()));
    }
    let (Ok(sizes), 4, 8 | 16) = (n.numbers(1)?.try_into(), n.x().rank(), n.x().dtype().bits())
    else {
        bail!(
            Invalid,
            "it needs two sizes, and an image of rank 4 that has floats or up to 16 bits"
        );
    };
    // The scale plays no part, so there need be none.
    let encoding = Encoding::new(n.x().dtype(), 1.0, 0);
    let x = encoding.of(Quantized::from(n.x()).signed().q);
    Ok(in_file_type(encoding, resize::bilinear(x, sizes, points)?))
}
