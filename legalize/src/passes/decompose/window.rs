//! Fits a window to TOSA's rules: pads are small numbers, and the last step ends exactly at the end.

use tosalize_dialects::nn::Span;
use tosalize_dialects::tosa::Level;
use tosalize_dialects::{Dim, Scalar};

use crate::Val;

/// A kernel that is longer, and that TOSA does not take, is not read tap by tap.
pub const MOST_TAPS: usize = 64;

pub fn is_within_level(span: &Span, level: Level) -> bool {
    span.size.saturating_mul(span.dilation).max(span.stride) <= level.max_kernel()
}

/// The span with the end pad at which its last step ends. It is negative if input is left over.
fn exact(span: &Span, length: Dim) -> Span {
    Span {
        after: (span.output(length) - 1) * span.stride + span.extent() - span.before - length,
        ..*span
    }
}

/// Whether [`fit`] can do without writing padding out.
pub fn pads_fit(span: &Span, length: Dim, most: usize) -> bool {
    let Span { before, after, .. } = exact(span, length);
    let keeps_input = Dim::ZERO.below(length + before.min(0) + after.min(0));
    keeps_input
        && [before, after].iter().all(|pad| pad.max(0).size().is_some_and(|pad| pad <= most))
}

/// Crops what no step reaches off an NHWC tensor, and writes out with `fill` the padding of any
/// axis that has more than `most_pad` allows.
pub fn fit<'b>(
    x: Val<'b>,
    window: &[Span],
    most_pad: impl Fn(&Span) -> usize,
    fill: Scalar,
) -> (Val<'b>, Vec<Span>) {
    let mut pads = vec![[Dim::ZERO; 2]; window.len() + 2];
    let fitted = |(index, span): (usize, &Span)| {
        let (length, whole) = (x.dim(index + 1), exact(span, x.dim(index + 1)));
        let kept =
            |pad: Dim| if pads_fit(span, length, most_pad(span)) { pad.max(0) } else { Dim::ZERO };
        let (before, after) = (kept(whole.before), kept(whole.after));
        pads[index + 1] = [whole.before - before, whole.after - after];
        Span { before, after, ..whole }
    };
    let window = window.iter().enumerate().map(fitted).collect();
    (x.pad(&pads, fill), window)
}

/// For each position in the kernel, the elements along `axis` that it meets.
pub fn taps<'b>(
    x: Val<'b>,
    axis: usize,
    span: &Span,
    fill: Scalar,
) -> impl Iterator<Item = Val<'b>> {
    let (count, span) = (span.output(x.dim(axis)), exact(span, x.dim(axis)));
    let padded = x.pad_axis(axis, span.before, span.after, fill);
    (0..span.size)
        .map(move |tap| padded.strided(axis, Dim::from(tap) * span.dilation, count, span.stride))
}
