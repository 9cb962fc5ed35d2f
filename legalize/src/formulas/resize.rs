//! Resizing, one axis at a time, with coordinates computed in f32 as the frameworks compute them.
//!
//! TOSA's RESIZE is used only where it has been seen to read the very same points.

use tosalize_dialects::nn::{Layout, Nn, Sampling};
use tosalize_dialects::tosa::Level;
use tosalize_dialects::{DType, Dim, Remedy, gcd, problem};

use super::{Border, Kernel, Taps};
use crate::{Builder, Val};

/// The longest axis that RESIZE takes or gives.
const MOST_NATIVE_LENGTH: i64 = 16383;

/// Where in the input an output element lies.
#[derive(Clone, Copy)]
pub enum Coordinates<'b> {
    HalfPixel,
    /// Centred again after the length has been rounded.
    HalfPixelSymmetric,
    /// An axis of one element reads the first.
    HalfPixelOrFirst,
    /// Half a pixel is added, and not taken off again.
    HalfPixelAhead,
    AlignCorners,
    Asymmetric,
    /// A multiple of `step`, with half a pixel added before or taken off after, in that rounding.
    Steps {
        step: Val<'b>,
        ahead: bool,
        back: bool,
    },
    /// The corners are at these fractions of the axis, and beyond its ends there is `outside`.
    Crop {
        start: Val<'b>,
        end: Val<'b>,
        outside: f64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest(Rounding),
    Blend { kernel: Kernel, antialias: bool, exclude_outside: bool },
}

impl Filter {
    pub fn plain(kernel: Kernel) -> Filter {
        Filter::Blend { kernel, antialias: false, exclude_outside: false }
    }
}

#[derive(Clone, Copy)]
pub struct AxisResize<'b> {
    pub axis: usize,
    pub length: Dim,
    /// What the length was rounded from, as a multiple of the input's. `None` if it was given.
    pub scale: Option<f32>,
    pub coordinates: Coordinates<'b>,
}

/// TensorFlow's distance between the points that a resize reads, for [`Coordinates::Steps`].
pub fn resize_step(b: &Builder, from: Dim, to: Dim, aligns_corners: bool) -> Val<'_> {
    let [from, to] = [from, to].map(|size| b.scalar(DType::F32, 0).like_dim(size));
    if aligns_corners { (from - 1.0) / (to - 1.0).max(1.0) } else { from / to }
}

impl<'b> AxisResize<'b> {
    fn points(&self, b: &'b Builder, input: Dim) -> Val<'b> {
        let o = b.iota(self.length).cast(DType::F32);
        let (from, to) = (o.like_dim(input), o.like_dim(self.length));
        let scale = self.scale.map_or(to / from, |scale| o.like(scale));
        let half_pixel = (o + 0.5) / scale - 0.5;
        match self.coordinates {
            Coordinates::HalfPixel => half_pixel,
            Coordinates::HalfPixelSymmetric => {
                from * 0.5 * (1.0 - to / self.scale.map_or(to, |_| from * scale))
                    + (o + 0.5) / scale
                    - 0.5
            }
            Coordinates::HalfPixelOrFirst => to.greater(1.0).select(half_pixel, 0.0),
            Coordinates::HalfPixelAhead => (o + 0.5) / scale,
            Coordinates::AlignCorners => to.greater(1.0).select(o * (from - 1.0) / (to - 1.0), 0.0),
            Coordinates::Asymmetric => o / scale,
            Coordinates::Steps { step, ahead, back } => {
                (o + f64::from(ahead) * 0.5) * step - f64::from(back) * 0.5
            }
            Coordinates::Crop { start, end, .. } => {
                let spread = start * (from - 1.0) + o * (end - start) * (from - 1.0) / (to - 1.0);
                to.greater(1.0).select(spread, (start + end) * 0.5 * (from - 1.0))
            }
        }
    }

    fn changes(&self, input: Dim) -> bool {
        self.length != input
            || self.scale.is_some_and(|scale| scale != 1.0)
            || matches!(self.coordinates, Coordinates::Crop { .. })
    }

    /// The parameters at which TOSA's RESIZE reads the same points, if there are any.
    fn sampling(&self, b: &'b Builder, input: Dim, filter: Filter) -> Option<Sampling> {
        let (from, to) = self.lengths_to_try(input)?;
        let mut wanted = AxisResize { length: to.into(), ..*self }.points(b, from.into());
        if let Filter::Nearest(rounding) = filter {
            wanted = rounding.apply(wanted);
        }
        let wanted = wanted.clamp(0, from - 1).constant()?.tensor().floats();

        let mut ratios = vec![(to, from)];
        // The ratio that aligns the corners changes with the size.
        if input.int().is_some() && from.min(to) > 1 {
            ratios.push((to - 1, from - 1));
        }
        ratios
            .into_iter()
            .flat_map(|(to, from)| samplings_of_ratio(to, from, self.length))
            .filter(|sampling| is_legal_resize(sampling, input, b.target().level))
            .find(|sampling| reads_points(sampling, filter, from, &wanted))
    }

    /// Numbers for the lengths before and after, at which to compare the points.
    fn lengths_to_try(&self, input: Dim) -> Option<(i64, i64)> {
        // A whole factor repeats one pattern, so a short axis stands in for a symbolic one.
        const STAND_IN: i64 = 8;
        let repeats = match self.coordinates {
            Coordinates::Crop { .. } => return None,
            Coordinates::HalfPixel | Coordinates::HalfPixelOrFirst | Coordinates::Asymmetric => {
                true
            }
            _ => false,
        };
        let (from, to) = match (input.int(), (self.length / input).int()) {
            (Some(from), _) => (from, self.length.int()?),
            (None, Some(factor @ 2..=256)) if repeats && input * factor == self.length => {
                (STAND_IN, STAND_IN * factor)
            }
            _ => return None,
        };
        (from.min(to) >= 1 && from.max(to) <= MOST_NATIVE_LENGTH).then_some((from, to))
    }
}

/// The samplings that scale by `to / from`, at each offset that a framework uses.
fn samplings_of_ratio(to: i64, from: i64, length: Dim) -> impl Iterator<Item = Sampling> {
    let (to, from) = (to / gcd(to, from), from / gcd(to, from));
    // Doubling makes half a pixel a whole number, which is then `to`.
    let (numerator, denominator, half_pixel) = (2 * to, 2 * from, to);
    // RESIZE rounds half up. These shifts make that round half down, down and up.
    let roundings = [0, -1, -half_pixel, half_pixel - 1];
    let (centred, at_the_corner) = (from - to, 0);
    let offsets = [centred, at_the_corner]
        .into_iter()
        .flat_map(move |start| roundings.map(|shift| start + shift));
    offsets.map(move |offset| Sampling { numerator, denominator, offset, length })
}

/// Whether RESIZE reads an axis of length `from` at these points, to within the rounding of f32.
fn reads_points(sampling: &Sampling, filter: Filter, from: i64, points: &[f64]) -> bool {
    points.iter().zip(0..).all(|(&wanted, index)| {
        let exact =
            (index * sampling.denominator + sampling.offset) as f64 / sampling.numerator as f64;
        let read = if matches!(filter, Filter::Nearest(_)) { (exact + 0.5).floor() } else { exact };
        (read.clamp(0.0, (from - 1) as f64) - wanted).abs() <= 2.5e-7 * (wanted + 1.0)
    })
}

/// Whether TOSA's RESIZE takes this sampling of an axis.
pub fn is_legal_resize(sampling: &Sampling, input: Dim, level: Level) -> bool {
    let &Sampling { numerator: n, denominator: d, offset, .. } = sampling;
    let has_border =
        sampling.border(input).int().is_some_and(|border| (-16 * n..n).contains(&border));
    has_border
        && n <= 2048
        && d < 16 * n
        && n <= level.min(Level::EightK).max_scale() as i64 * d
        && ![input, sampling.length].iter().any(|&size| Dim::from(MOST_NATIVE_LENGTH).below(size))
        && (-n..16 * n).contains(&offset)
}

impl Rounding {
    pub fn apply(self, x: Val) -> Val {
        match self {
            Rounding::HalfDown => (x - x.floor()).greater(0.5).select(x.ceil(), x.floor()),
            Rounding::HalfUp => (x - x.floor()).at_least(0.5).select(x.ceil(), x.floor()),
            Rounding::Down => x.floor(),
            Rounding::Up => x.ceil(),
        }
    }
}

impl<'b> Val<'b> {
    pub fn resize(self, axes: &[AxisResize<'b>], filter: Filter) -> Val<'b> {
        let b = self.builder;
        let axes: Vec<_> =
            axes.iter().copied().filter(|resize| resize.changes(self.dim(resize.axis))).collect();
        let blends = !matches!(filter, Filter::Nearest(_)) && !axes.is_empty();
        let x = if blends && !self.dtype().is_float() { self.cast(DType::F32) } else { self };
        let resized = x.native_resize(&axes, filter).unwrap_or_else(|| {
            let start = if blends { x.widened() } else { x };
            let resized = axes.iter().fold(start, |x, resize| x.resize_axis(resize, filter));
            axes.iter().fold(resized, |y, resize| {
                let Coordinates::Crop { outside, .. } = resize.coordinates else { return y };
                let points = resize.points(b, x.dim(resize.axis)).placed(resize.axis, x.rank());
                y.except(
                    points.less(0.0) | points.greater(points.like_dim(x.dim(resize.axis) - 1)),
                    outside,
                )
            })
        });
        match self.dtype() {
            dtype if blends && !dtype.is_float() => {
                // ONNX Runtime truncates a plain blend, and rounds an antialiased one.
                let rounds = matches!(filter, Filter::Blend { antialias: true, .. });
                let whole = if rounds { (resized + 0.5).floor() } else { resized };
                whole.clamp(dtype.range().0, dtype.range().1).cast(dtype)
            }
            dtype => resized.cast(dtype),
        }
    }

    fn native_resize(self, axes: &[AxisResize<'b>], filter: Filter) -> Option<Val<'b>> {
        let bilinear = match filter {
            Filter::Nearest(_) => false,
            Filter::Blend { kernel: Kernel::Linear, antialias: false, .. } => true,
            Filter::Blend { .. } => return None,
        };
        let has_type = match self.dtype() {
            DType::I16 => self.builder.target().prefers_i16(),
            dtype => dtype.is_float() || dtype.bits() == 8,
        };
        if self.rank() != 4 || axes.is_empty() || !has_type {
            return None;
        }
        let covers = |layout: &Layout| {
            axes.iter().all(|resize| layout.spatial_axes(4).contains(&resize.axis))
        };
        let layout = [Layout::Nchw, Layout::Nhwc].into_iter().find(covers)?;
        let sampling = |axis: usize| match axes.iter().find(|resize| resize.axis == axis) {
            Some(resize) => resize.sampling(self.builder, self.dim(axis), filter),
            None => (!Dim::from(MOST_NATIVE_LENGTH).below(self.dim(axis))).then(|| Sampling {
                numerator: 1,
                denominator: 1,
                offset: 0,
                length: self.dim(axis),
            }),
        };
        let first = layout.spatial_axes(4).start;
        Some(self.then(Nn::Resize {
            layout,
            bilinear,
            axes: [sampling(first)?, sampling(first + 1)?],
        }))
    }

    fn resize_axis(self, resize: &AxisResize<'b>, filter: Filter) -> Val<'b> {
        let (b, axis, size) = (self.builder, resize.axis, self.dim(resize.axis));
        let points = resize.points(b, size);
        let (kernel, antialias, exclude_outside) = match filter {
            Filter::Blend { kernel, antialias, exclude_outside } => {
                (kernel, antialias, exclude_outside)
            }
            Filter::Nearest(rounding) => {
                let positions = Taps::at(rounding.apply(points)).positions.flatten();
                return self.take(axis, Border::Edge.inside(positions, size));
            }
        };
        let ratio = || Some(resize.length.int()? as f32 / size.int()? as f32);
        let Some(shrink) = (if antialias { resize.scale.or_else(ratio) } else { Some(1.0) }) else {
            return b.fail(
                problem!(NotStatic, "antialiasing needs a number for the size {size}")
                    .remedy(Remedy::fix_sizes()),
            );
        };
        let taps = kernel.taps(points, shrink.min(1.0).into());
        let taps = if exclude_outside { taps.without_outside(size) } else { taps };
        self.blended(axis, if antialias || exclude_outside { taps.normalized() } else { taps })
    }
}
