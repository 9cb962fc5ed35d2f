//! Sliding windows: the ways frameworks pad them, and the operators that TOSA's pools lack.

use tosalize_dialects::nn::{Layout, Nn, Pooling, Reduction, Span};
use tosalize_dialects::{DType, Dim, Scalar};

use crate::Val;

/// The end that gets the odd element of padding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Before,
    After,
}

impl Extra {
    pub fn share(self, span: Span, total: Dim) -> Span {
        let (less, more) = (total / 2, total - total / 2);
        let (before, after) = if self == Extra::After { (less, more) } else { (more, less) };
        Span { before, after, ..span }
    }
}

/// Pads so that the window has `ceil(input / stride)` positions.
pub fn same_padding(span: Span, input: Dim, extra: Extra) -> Span {
    extra.share(
        span,
        ((input.div_ceil(span.stride) - 1) * span.stride + span.extent() - input).max(0),
    )
}

/// Pads the ends so that a last, partial step counts, unless it would start past the input.
pub fn with_ceil_mode(window: &[Span], x: Val, layout: Layout) -> Vec<Span> {
    let padded = |(&span, axis): (&Span, usize)| {
        let input = x.dim(axis);
        let steps = (input + span.before + span.after - span.extent()).div_ceil(span.stride);
        let steps = steps.min((input + span.before - 1) / span.stride);
        Span { after: steps * span.stride + span.extent() - input - span.before, ..span }
    };
    window.iter().zip(layout.spatial_axes(window.len() + 2)).map(padded).collect()
}

impl<'b> Val<'b> {
    pub fn pool(self, kind: Pooling, layout: Layout, window: &[Span]) -> Val<'b> {
        self.then(Nn::Pool { kind, layout, window: window.to_vec(), zero_points: [0; 2] })
    }

    /// As one NHWC image with the same channels.
    pub fn as_image(self) -> Val<'b> {
        if self.rank() == 4 && self.dim(0) == 1 {
            return self;
        }
        // A device works on blocks that are several pixels wide.
        let last = self.rank().saturating_sub(1);
        let sizes = match self.builder.target().device.fuses_rescales {
            true => [Dim::ONE, Dim::ONE, self.count(0..last)],
            false => [Dim::ONE, self.count(0..last), Dim::ONE],
        };
        self.reshape(&[&sizes[..], &[self.dim(last)]].concat())
    }

    /// An average in which the padding of `counted` counts as zeros. Any more in `window` does not.
    pub fn average_with_padding(
        self,
        layout: Layout,
        window: &[Span],
        counted: &[Span],
    ) -> Val<'b> {
        let mut pads = vec![[Dim::ZERO; 2]; window.len() + 2];
        let rest = |(axis, (span, counted)): (usize, (&Span, &Span))| {
            pads[axis] = [counted.before, counted.after];
            Span {
                before: span.before - counted.before,
                after: span.after - counted.after,
                ..*span
            }
        };
        let window: Vec<_> = layout
            .spatial_axes(window.len() + 2)
            .zip(window.iter().zip(counted))
            .map(rest)
            .collect();
        self.pad(&pads, 0).pool(Pooling::Average, layout, &window)
    }

    /// Replaces an axis by two: the positions of the window, and the elements in it.
    pub fn frames(self, axis: usize, span: &Span, fill: impl Into<Scalar>) -> Val<'b> {
        let starts = self.builder.iota(span.output(self.dim(axis))).unsqueeze(1) * span.stride;
        let padded = self.pad_axis(axis, span.before, span.after.max(0), fill);
        padded.take(axis, starts + self.builder.iota(span.size) * span.dilation)
    }

    /// For the `maxima` that pooling this tensor gives, the first place at which each is found: a
    /// flat position over the spatial axes, in i32.
    pub fn positions_of_maxima(self, maxima: Val<'b>, layout: Layout, window: &[Span]) -> Val<'b> {
        let spatial = layout.spatial_axes(window.len() + 2);
        let inner: Vec<_> = (0..window.len()).map(|index| spatial.start + 2 * index + 1).collect();
        let framed = |x: Val<'b>, fill: i32| {
            window.iter().zip(&inner).fold(x, |x, (span, axis)| x.frames(axis - 1, span, fill))
        };
        let image: Vec<_> = spatial.clone().map(|axis| self.dim(axis)).collect();
        let positions = self.builder.iota(self.count(spatial.clone())).reshape(&image);
        let positions = positions.placed(spatial.start, self.rank());
        let (values, maxima) =
            (framed(self, 0), inner.iter().fold(maxima, |x, &axis| x.unsqueeze(axis)));
        let found =
            (values.equal(maxima) | values.is_nan()).select(framed(positions, i32::MAX), i32::MAX);
        found.reduce(Reduction::Min, inner.iter().copied()).squeeze(&inner)
    }

    /// Adds up overlapping windows into an axis of `length`. The axes `axis` and `axis + 1` hold
    /// the elements of a window, and its positions.
    pub fn overlap_add(self, axis: usize, span: &Span, length: Dim) -> Val<'b> {
        let (b, count) = (self.builder, self.dim(axis + 1));
        let place = b.iota(length).unsqueeze(1) + b.dims(DType::I32, &[], &[span.before]);
        let window = place / span.stride - b.iota(span.extent().div_ceil(span.stride));
        let distance = place - window * span.stride;
        let (element, number) = (distance / span.dilation, |size: Dim| place.like_dim(size));
        let meets = window.at_least(0)
            & window.less(number(count))
            & (distance % span.dilation).equal(0)
            & element.less(span.size);
        let source = meets.select(element * number(count) + window, number(count * span.size));
        let terms = self.merge(axis..axis + 2).pad_axis(axis, 0, 1, 0).take(axis, source);
        let kind = if self.dtype() == DType::Bool { Reduction::Max } else { Reduction::Sum };
        terms.reduce(kind, [axis + 1]).squeeze(&[axis + 1])
    }
}
