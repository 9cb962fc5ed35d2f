//! Reading a tensor between its elements.

use std::f64::consts::PI;

use tosalize_dialects::nn::{Func, Reduction};
use tosalize_dialects::{DType, Dim};

use super::Border;
use crate::Val;

/// Up to this many taps are gathered one by one, since a sum along so short an axis is slow.
const MOST_SEPARATE_TAPS: usize = 4;

/// How much an element counts, by its distance from the point that is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Linear,
    /// Keys's cubic, with its coefficient `a`.
    Cubic(f64),
    /// Mitchell and Netravali's cubic, with both of their coefficients at a third.
    Mitchell,
    /// With its number of lobes.
    Lanczos(u8),
    /// With a deviation of half an element, cut off at three of those.
    Gaussian,
    /// One element wide. At its very edge, an element counts half.
    Box,
}

/// The elements along one axis that make up each point. They run along the last axis.
#[derive(Clone, Copy)]
pub struct Taps<'b> {
    /// In i32, and possibly outside the axis.
    pub positions: Val<'b>,
    pub weights: Val<'b>,
}

impl Kernel {
    /// A distance beyond which nothing counts.
    pub fn radius(self) -> f64 {
        match self {
            Kernel::Linear | Kernel::Box => 1.0,
            Kernel::Gaussian => 1.5,
            Kernel::Cubic(_) | Kernel::Mitchell => 2.0,
            Kernel::Lanczos(lobes) => lobes.into(),
        }
    }

    pub fn weight(self, distance: Val) -> Val {
        let radius = self.radius();
        let within = match self {
            Kernel::Linear => return (1.0 - distance).max(0.0),
            Kernel::Cubic(a) => {
                let near = distance.polynomial(&[1.0, 0.0, -a - 3.0, a + 2.0]);
                let far = (distance - 1.0) * (distance - 2.0) * (distance - 2.0) * a;
                near.except(distance.greater(1.0), far)
            }
            Kernel::Mitchell => {
                let near = distance.polynomial(&[8.0 / 9.0, 0.0, -2.0, 7.0 / 6.0]);
                let far = distance.polynomial(&[16.0 / 9.0, -10.0 / 3.0, 2.0, -7.0 / 18.0]);
                near.except(distance.at_least(1.0), far)
            }
            Kernel::Lanczos(_) => {
                let angle = distance * PI;
                let lobes = angle.sin() * (angle / radius).sin() * radius / (angle * angle);
                lobes.except(distance.at_most(1e-3), 1.0)
            }
            Kernel::Gaussian => (distance * distance * -2.0).exp(),
            Kernel::Box => {
                distance.less(0.5).cast(distance.dtype()).except(distance.equal(0.5), 0.5)
            }
        };
        within.except(distance.at_least(radius), 0.0)
    }

    /// With `shrink` below one, the kernel is stretched by its inverse.
    pub fn taps(self, points: Val, shrink: f64) -> Taps {
        let radius = (self.radius() / shrink).ceil().min(1e9) as i32;
        let (points, offsets) =
            (points.unsqueeze(points.rank()), points.builder.iota(2 * radius) - (radius - 1));
        let distance = (points - points.floor() - offsets.cast(points.dtype())).abs();
        Taps { positions: whole(points.floor()) + offsets, weights: self.weight(distance * shrink) }
    }
}

/// Leaves room to add an offset to a point that is far out.
fn whole(x: Val) -> Val {
    x.clamp(-1e9, 1e9).map(Func::Saturate { to: DType::I32 })
}

impl<'b> Taps<'b> {
    /// The one element at each of these whole numbers.
    pub fn at(points: Val<'b>) -> Taps<'b> {
        let points = points.unsqueeze(points.rank());
        Taps {
            positions: if points.dtype().is_float() { whole(points) } else { points },
            weights: points.builder.scalar(DType::F32, 1),
        }
    }

    /// With no weight on what lies beyond an axis of this size.
    pub fn without_outside(self, size: Dim) -> Taps<'b> {
        Taps { weights: self.are_inside(size).select(self.weights, 0.0), ..self }
    }

    /// With weights that add up to one at each point of a line.
    pub fn normalized(self) -> Taps<'b> {
        Taps { weights: self.weights / self.weights.sum([1]), ..self }
    }

    pub fn are_inside(&self, size: Dim) -> Val<'b> {
        self.positions.at_least(0) & self.positions.less(self.positions.like_dim(size))
    }
}

impl<'b> Val<'b> {
    /// Reads one axis at a line of points. Beyond its ends, the edge repeats.
    pub fn blended(self, axis: usize, taps: Taps<'b>) -> Val<'b> {
        let positions = Border::Edge.inside(taps.positions, self.dim(axis));
        let weights = taps.weights.cast(self.dtype());
        let Some(count @ ..=MOST_SEPARATE_TAPS) = positions.dim(1).size() else {
            let terms = self.take(axis, positions) * weights.placed(axis, self.rank() + 1);
            return terms.sum([axis + 1]).squeeze(&[axis + 1]);
        };
        let term = |tap: usize| {
            self.take(axis, positions.pick(1, tap)) * weights.pick(1, tap).placed(axis, self.rank())
        };
        (1..count).fold(term(0), |sum, tap| sum + term(tap))
    }

    /// Reads `[N, sizes..., C]` at `[N, P]` points, with taps for each of the sizes. The result is
    /// `[N, P, taps, C]`, times the weights. With no border, the outside is zero.
    pub fn weighted_taps(self, taps: &[Taps<'b>], border: Option<Border>) -> Val<'b> {
        let (b, rank) = (self.builder, taps.len() + 2);
        let (mut flat, mut weight, mut inside) =
            (b.scalar(DType::I32, 0), self.like(1), b.scalar(DType::Bool, true));
        for (index, axis_taps) in taps.iter().enumerate() {
            let size = self.dim(index + 1);
            let spread = |x: Val<'b>| {
                let x = x.with_rank(3);
                x.regroup(2..3, &b.iota(x.dim(2)).placed(index, taps.len()).shape())
            };
            flat = flat * flat.like_dim(size)
                + spread(border.unwrap_or(Border::Edge).inside(axis_taps.positions, size));
            weight = weight * spread(axis_taps.weights.cast(self.dtype()));
            inside =
                if border.is_none() { inside & spread(axis_taps.are_inside(size)) } else { inside };
        }
        let values = self.merge(1..rank - 1).take_batched(1, 1, flat.stretch(0, self.dim(0)));
        let per_channel = |x: Val<'b>| x.with_rank(rank).unsqueeze(rank);
        (per_channel(inside).select(values, 0) * per_channel(weight)).merge(2..rank)
    }

    /// The sum of [`Val::weighted_taps`], as `[N, P, C]`.
    pub fn sample(self, taps: &[Taps<'b>], border: Option<Border>) -> Val<'b> {
        self.weighted_taps(taps, border).reduce(Reduction::Sum, [2]).squeeze(&[2])
    }
}
