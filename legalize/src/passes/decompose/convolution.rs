//! Any NHWC convolution, in terms of TOSA's: 2-D, 3-D, depthwise 2-D and transposed 2-D.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Span};
use tosalize_dialects::{Dim, Scalar};

use super::window::{MOST_TAPS, fit, is_within_level, taps};
use crate::Val;

#[derive(Clone, Copy)]
pub struct Convolution<'b> {
    pub weights: Val<'b>,
    pub bias: Val<'b>,
    pub groups: usize,
    pub accumulation: Accumulation,
}

impl<'b> Convolution<'b> {
    pub fn apply(self, x: Val<'b>, window: &[Span]) -> Val<'b> {
        let level = x.builder.target().level;
        let is_long = |span: &Span| span.size > MOST_TAPS && !is_within_level(span, level);
        if let Some(index) = window.iter().position(is_long) {
            return self.by_frames(x, window, index);
        }
        let is_depthwise = self.weights.dim(window.len() + 1) == 1;
        match window {
            _ if x.is_poison() => x,
            _ if !window.iter().all(|span| is_within_level(span, level)) || window.len() > 3 => {
                self.by_taps(x, window)
            }
            [span] => {
                self.with_height().apply(x.unsqueeze(1), &[Span::default(), *span]).squeeze(&[1])
            }
            [_, _, _] if self.groups > 1 && is_depthwise => self.by_taps(x, window),
            _ if self.groups > 1 && !is_depthwise => {
                self.by_groups(x, |group, x| group.apply(x, window))
            }
            _ => {
                let (x, window) = fit(x, window, |_| level.max_kernel(), self.padding());
                let Convolution { groups, accumulation, .. } = self;
                x.builder.apply(
                    Nn::Conv { layout: Layout::Nhwc, window, groups, accumulation },
                    &[x, self.weights, self.bias],
                )
            }
        }
    }

    pub fn apply_transposed(self, x: Val<'b>, window: &[Span]) -> Val<'b> {
        let level = x.builder.target().level;
        let is_plain = |span: &Span| {
            let small = |pad: Dim| pad.int().is_some_and(|pad| pad >= -(level.max_kernel() as i64));
            span.dilation == 1
                && is_within_level(span, level)
                && small(span.before)
                && small(span.after)
        };
        match window {
            [span] => self
                .with_height()
                .apply_transposed(x.unsqueeze(1), &[Span::default(), *span])
                .squeeze(&[1]),
            [_, _] if self.groups == 1 && window.iter().all(is_plain) => {
                // TOSA cuts off less than a kernel. The rest is sliced off afterwards.
                let most = |span: &Span| Dim::from(span.size - 1);
                let inner: Vec<_> = window
                    .iter()
                    .map(|s| Span {
                        before: s.before.min(most(s)),
                        after: s.after.min(most(s)),
                        ..*s
                    })
                    .collect();
                let rest = window
                    .iter()
                    .zip(&inner)
                    .map(|(s, inner)| [inner.before - s.before, inner.after - s.after]);
                let pads: Vec<_> =
                    [[Dim::ZERO; 2]].into_iter().chain(rest).chain([[Dim::ZERO; 2]]).collect();
                let op = Nn::ConvTranspose {
                    layout: Layout::Nhwc,
                    window: inner,
                    groups: 1,
                    accumulation: self.accumulation,
                };
                x.builder.apply(op, &[x, self.weights, self.bias]).pad(&pads, 0)
            }
            _ => self.as_convolution(x, window),
        }
    }

    /// A transposed convolution is a plain one with a flipped kernel, over an input that has
    /// `stride − 1` zeros between its elements.
    fn as_convolution(self, x: Val<'b>, window: &[Span]) -> Val<'b> {
        let spread = |x: Val<'b>, (index, span): (usize, &Span)| {
            x.unsqueeze(index + 2)
                .pad_axis(index + 2, 0, span.stride - 1, self.padding())
                .merge(index + 1..index + 3)
        };
        let full = |span: &Span| {
            let (before, after) =
                (span.extent() - 1 - span.before, span.extent() - span.stride - span.after);
            Span { stride: 1, before, after, ..*span }
        };
        let weights = (1..=window.len()).fold(self.weights, Val::reverse);
        let x = window.iter().enumerate().fold(x, spread);
        Convolution { weights, ..self }.apply(x, &window.iter().map(full).collect::<Vec<_>>())
    }

    fn padding(self) -> Scalar {
        Scalar::Int(self.accumulation.zero_points[0].into())
    }

    fn with_height(self) -> Convolution<'b> {
        Convolution { weights: self.weights.unsqueeze(1), ..self }
    }

    fn by_groups(
        self,
        x: Val<'b>,
        convolve: impl Fn(Convolution<'b>, Val<'b>) -> Val<'b>,
    ) -> Val<'b> {
        let last = x.rank() - 1;
        let group = |index: usize| {
            let part = |x: Val<'b>, axis| {
                x.narrow(axis, x.dim(axis) / self.groups * index, x.dim(axis) / self.groups)
            };
            convolve(
                Convolution {
                    weights: part(self.weights, 0),
                    bias: part(self.bias, 0),
                    groups: 1,
                    ..self
                },
                part(x, last),
            )
        };
        x.builder.concat(&(0..self.groups).map(group).collect::<Vec<_>>(), last)
    }

    /// Takes the taps along one axis for more channels.
    fn by_frames(self, x: Val<'b>, window: &[Span], index: usize) -> Val<'b> {
        let (axis, channels) = (index + 1, window.len() + 1);
        let into_channels =
            |x: Val<'b>| x.move_axis(axis + 1, channels + 1).merge(channels..channels + 2);
        let frames = into_channels(x.frames(axis, &window[index], self.padding()));
        let mut window = window.to_vec();
        window[index] = Span::default();
        Convolution { weights: into_channels(self.weights.unsqueeze(axis)), ..self }
            .apply(frames, &window)
    }

    /// Sums, over the kernel's first axis, convolutions along the other axes.
    fn by_taps(self, x: Val<'b>, window: &[Span]) -> Val<'b> {
        let inner = if window.len() > 1 { &window[1..] } else { &[Span::default()][..] };
        let term = |(tap, x): (usize, Val<'b>)| {
            let (weights, rows) = (self.weights.narrow(1, tap, 1), x.merge(0..2));
            let (weights, rows) = if window.len() > 1 {
                (weights.squeeze(&[1]), rows)
            } else {
                (weights, rows.unsqueeze(1))
            };
            let bias = if tap == 0 {
                self.bias
            } else {
                self.bias.like(0).broadcast_to(&self.bias.shape())
            };
            let result = Convolution { weights, bias, ..self }.apply(rows, inner);
            result.regroup(0..if window.len() > 1 { 1 } else { 2 }, &[x.dim(0), x.dim(1)])
        };
        let terms = taps(x, 1, &window[0], self.padding()).enumerate().map(term);
        terms.reduce(|sum, term| sum + term).unwrap_or(x)
    }
}
