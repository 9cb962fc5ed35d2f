//! Any NHWC pooling, in terms of TOSA's 2-D pools.
//!
//! Both kinds are separable: the padding that an average leaves out is a product over the axes.

use tosalize_dialects::nn::{Layout, Nn, Pooling, Reduction, Span};
use tosalize_dialects::tosa::Level;
use tosalize_dialects::{DType, Dim, Scalar, problem};

use super::window::{MOST_TAPS, fit, is_within_level, pads_fit, taps};
use crate::Val;

pub fn pool<'b>(x: Val<'b>, kind: Pooling, window: &[Span]) -> Val<'b> {
    if window.len() == 2 && (0..2).all(|index| is_native(x, index + 1, kind, &window[index])) {
        return native(x, kind, window);
    }
    let each_axis =
        |x| window.iter().enumerate().fold(x, |x, (index, span)| along(x, index + 1, kind, span));
    if kind == Pooling::Average { x.in_f32(each_axis) } else { each_axis(x) }
}

/// This one is not separable, since it rounds once.
pub fn rounded_average<'b>(x: Val<'b>, window: &[Span], zero_points: [i32; 2]) -> Val<'b> {
    let fits = |index: usize| {
        let span = &window[index];
        pads_fit(span, x.dim(index + 1), span.size - 1) && (span.dilation == 1 || span.size == 1)
    };
    match window {
        [span] => {
            rounded_average(x.unsqueeze(1), &[Span::default(), *span], zero_points).squeeze(&[1])
        }
        [_, _] if fits(0) && fits(1) => {
            let (x, window) = fit(x, window, |span| span.size - 1, Scalar::Int(0));
            x.then(Nn::Pool {
                kind: Pooling::RoundedAverage,
                layout: Layout::Nhwc,
                window,
                zero_points,
            })
        }
        _ => {
            let open_size = (1..=window.len()).find_map(|axis| x.fixed_dim(axis).err());
            x.builder.fail(open_size.unwrap_or(problem!(
                Unsupported,
                "TOSA averages integers only over one or two axes, without dilation, and with \
                 fixed padding that is shorter than the kernel"
            )))
        }
    }
}

fn is_native(x: Val, axis: usize, kind: Pooling, span: &Span) -> bool {
    let has_type = x.dtype().is_float()
        || kind == Pooling::Max
            && (x.dtype().bits() == 8
                || x.dtype() == DType::I16 && x.builder.target().prefers_i16());
    let pads_do = kind == Pooling::Max || pads_fit(span, x.dim(axis), span.size - 1);
    // At any level, a longer kernel is far cheaper as running totals.
    let is_short = is_within_level(span, x.builder.target().level.min(Level::EightK));
    has_type && pads_do && (span.dilation == 1 || span.size == 1) && is_short
}

fn native<'b>(x: Val<'b>, kind: Pooling, window: &[Span]) -> Val<'b> {
    let (x, window) = fit(x, window, |span| span.size - 1, Scalar::lowest(x.dtype()));
    x.pool(kind, Layout::Nhwc, &window)
}

fn along<'b>(x: Val<'b>, axis: usize, kind: Pooling, span: &Span) -> Val<'b> {
    let joined = |x: Val<'b>, how: Reduction| {
        let fill = how.identity(x.dtype());
        if span.size > MOST_TAPS {
            return x.around(axis, |x| sliding_totals(x, how, span));
        }
        taps(x, axis, span, fill).reduce(|a, b| a.zip(how.func(), b)).unwrap_or(x)
    };
    match kind {
        _ if *span == Span::default() => x,
        _ if is_native(x, axis, kind, span) => x.around(axis, |x| {
            native(x.unsqueeze(1), kind, &[Span::default(), *span]).squeeze(&[1])
        }),
        Pooling::Max => joined(x, Reduction::Max),
        Pooling::Average | Pooling::RoundedAverage => {
            let ones = x
                .builder
                .full(x.dtype(), &[Dim::ONE], 1)
                .stretch(0, x.dim(axis))
                .placed(axis, x.rank());
            joined(x, Reduction::Sum) / joined(ones, Reduction::Sum)
        }
    }
}

/// The total of each window along the middle axis of three, in linear work whatever its size.
///
/// The axis is cut into blocks of one window's size, so that each window is the end of one block and
/// the start of the next.
fn sliding_totals<'b>(x: Val<'b>, how: Reduction, span: &Span) -> Val<'b> {
    let (count, block) = (span.output(x.dim(1)), Dim::from(span.size) * span.dilation);
    let blocks = (count - 1) * span.stride / block + 2;
    let padded = x.pad_axis(
        1,
        span.before,
        blocks * block - span.before - x.dim(1),
        how.identity(x.dtype()),
    );
    let padded = padded.regroup(1..2, &[blocks, span.size.into(), span.dilation.into()]);
    let [ends, starts] =
        [padded.cumulative(how, 2, false, true), padded.cumulative(how, 2, true, false)];
    let from = |x: Val<'b>, first: Dim| x.merge(1..4).strided(1, first, count, span.stride);
    from(ends, Dim::ZERO).zip(how.func(), from(starts, block))
}
