//! Convolutions, and the attributes that describe a window.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Span};
use tosalize_dialects::{Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Extra, columns_to_image, same_padding};

use crate::import::attributes::checked_size;
use crate::import::node::Node;
use crate::import::rule::{Rule, one};
use crate::import::shared::transposed_filters;

pub const RULES: &[Rule] = &[
    one("Col2Im", 18, col2im),
    one("Conv", 1, |n| convolution(n, n.x(), n.input(1), n.optional(2))),
    one("ConvTranspose", 1, transposed_convolution),
];

/// A window with this kernel, and the node's strides, dilations and explicit pads.
pub fn spans(n: &Node, kernel: &[usize]) -> Result<Vec<Span>> {
    let count = kernel.len();
    let (strides, dilations) = (n.sizes("strides", count)?, n.sizes("dilations", count)?);
    let pads =
        n.get::<Vec<usize>>("pads").filter(|pads| !pads.is_empty()).unwrap_or(vec![0; 2 * count]);
    ensure!(
        pads.len() == 2 * count,
        "the attribute \"pads\" has {} values, and needs {}",
        pads.len(),
        2 * count
    );
    let span = |axis: usize| Span {
        size: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        before: pads[axis].into(),
        after: pads[count + axis].into(),
    };
    Ok((0..count).map(span).collect())
}

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    Same(Extra),
}

pub fn auto_pad(n: &Node) -> Result<AutoPad> {
    use AutoPad::*;
    n.choice(
        "auto_pad",
        &[
            ("NOTSET", Explicit),
            ("", Explicit),
            ("VALID", Valid),
            ("SAME_UPPER", Same(Extra::After)),
            ("SAME_LOWER", Same(Extra::Before)),
        ],
    )
}

/// As [`spans`], with `auto_pad` applied to an NCHW input.
pub fn window(n: &Node, x: Val, kernel: &[usize]) -> Result<Vec<Span>> {
    let mode = auto_pad(n)?;
    let padded = |(span, axis): (Span, usize)| match mode {
        AutoPad::Explicit => span,
        AutoPad::Valid => Span { before: Dim::ZERO, after: Dim::ZERO, ..span },
        AutoPad::Same(extra) => same_padding(span, x.dim(axis), extra),
    };
    Ok(spans(n, kernel)?.into_iter().zip(2..).map(padded).collect())
}

/// The spatial sizes of the weights, which `kernel_shape` may only repeat.
pub fn kernel_of(n: &Node, weights: Val) -> Result<Vec<usize>> {
    ensure!(weights.rank() > 2, "the weights are {}, and must have at least 3 axes", weights.ty());
    let size = |axis| checked_size("kernel_shape", weights.fixed_dim(axis)? as i64);
    let kernel = (2..weights.rank()).map(size).collect::<Result<Vec<_>>>()?;
    ensure!(
        n.get::<Vec<usize>>("kernel_shape").is_none_or(|declared| declared == kernel),
        "its kernel_shape is not that of the weights {}",
        weights.ty()
    );
    Ok(kernel)
}

pub fn groups(n: &Node) -> Result<usize> {
    n.size("group", Some(1))
}

pub fn convolution<'b>(
    n: &Node<'_, 'b>,
    x: Val<'b>,
    weights: Val<'b>,
    bias: Option<Val<'b>>,
) -> Result<Val<'b>> {
    ensure!(x.dtype().is_float(), "it takes floats, not {}", x.dtype());
    let op = Nn::Conv {
        layout: Layout::Nchw,
        window: window(n, x, &kernel_of(n, weights)?)?,
        groups: groups(n)?,
        accumulation: Accumulation::default(),
    };
    Ok(n.builder.apply(op, &[x, weights].into_iter().chain(bias).collect::<Vec<_>>()))
}

fn transposed_convolution<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, weights], groups, mode) = (n.inputs(), groups(n)?, auto_pad(n)?);
    let mut window = spans(n, &kernel_of(n, weights)?)?;
    let extras = n.get::<Vec<usize>>("output_padding").unwrap_or(vec![0; window.len()]);
    // Some exporters put the batch and the channels in front.
    let wanted = n
        .get::<Vec<usize>>("output_shape")
        .map(|sizes| sizes[sizes.len().saturating_sub(window.len())..].to_vec());
    ensure!(
        extras.len() == window.len()
            && wanted.as_ref().is_none_or(|sizes| sizes.len() == window.len()),
        "its output_padding or output_shape does not suit the kernel"
    );
    for (index, span) in window.iter_mut().enumerate() {
        let (input, bare) =
            (x.dim(index + 2), Span { before: Dim::ZERO, after: Dim::ZERO, ..*span });
        let whole = bare.transposed_output(input) + extras[index];
        let share = |length: Dim| {
            if mode == AutoPad::Same(Extra::After) { Extra::After } else { Extra::Before }
                .share(bare, (whole - length).max(0))
        };
        *span = match (wanted.as_ref().map(|sizes| Dim::from(sizes[index])), mode) {
            (Some(length), _) => {
                Span { after: whole - length - share(length).before, ..share(length) }
            }
            (None, AutoPad::Same(_)) => share(input * span.stride),
            (None, AutoPad::Valid) => bare,
            (None, AutoPad::Explicit) => *span,
        };
        span.after = span.after - extras[index];
    }
    let filters = transposed_filters(weights, Layout::Nchw, groups);
    let operands: Vec<_> = [x, filters].into_iter().chain(n.optional(2)).collect();
    Ok(n.builder.apply(
        Nn::ConvTranspose {
            layout: Layout::Nchw,
            window,
            groups,
            accumulation: Accumulation::default(),
        },
        &operands,
    ))
}

fn col2im<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let kernel = n
        .numbers(2)?
        .into_iter()
        .map(|size| checked_size("block_shape", size))
        .collect::<Result<Vec<_>>>()?;
    let (x, image, window) = (n.x(), n.dims(1)?, spans(n, &kernel)?);
    ensure!(
        x.rank() == 3 && image.len() == kernel.len() && kernel.len() < 16,
        "its input, image_shape and block_shape do not suit each other"
    );
    Ok(columns_to_image(x, &window, &image))
}
