//! Reshaping, slicing and joining on [`Val`]. An axis that does not exist is a recorded problem.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, Listed, Scalar, Shape, problem};

use super::{Builder, Val};

impl Builder {
    pub fn concat<'b>(&'b self, parts: &[Val<'b>], axis: usize) -> Val<'b> {
        self.apply(Nn::Concat { axis }, parts)
    }

    /// Joins along a new axis.
    pub fn stack<'b>(&'b self, parts: &[Val<'b>], axis: usize) -> Val<'b> {
        self.concat(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Vec<_>>(), axis)
    }
}

impl<'b> Val<'b> {
    /// Applies `build` if the axis exists.
    fn on_axis(self, axis: usize, build: impl FnOnce() -> Val<'b>) -> Val<'b> {
        match axis < self.rank() {
            true => build(),
            false if self.is_poison() => self.builder.give_up(),
            false => self.builder.fail(problem!(Invalid, "{} has no axis {axis}", self.ty())),
        }
    }

    pub fn reshape(self, shape: &[Dim]) -> Val<'b> {
        if self.has_shape(shape) { self } else { self.then(Nn::Reshape { shape: shape.to_vec() }) }
    }

    pub fn flatten(self) -> Val<'b> {
        self.reshape(&[self.len()])
    }

    /// Replaces a run of axes by others with as many elements.
    pub fn regroup(self, axes: std::ops::Range<usize>, sizes: &[Dim]) -> Val<'b> {
        let shape = self.shape();
        match (shape.get(..axes.start), shape.get(axes.end..)) {
            (Some(before), Some(after)) => self.reshape(&[before, sizes, after].concat()),
            _ => self.on_axis(axes.end.max(axes.start), || self),
        }
    }

    /// Joins a run of axes into one.
    pub fn merge(self, axes: std::ops::Range<usize>) -> Val<'b> {
        self.regroup(axes.clone(), &[self.count(axes)])
    }

    pub fn unsqueeze(self, axis: usize) -> Val<'b> {
        self.regroup(axis..axis, &[Dim::ONE])
    }

    /// Drops axes that have size one.
    pub fn squeeze(self, axes: &[usize]) -> Val<'b> {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshape(&kept.map(|axis| self.dim(axis)).collect::<Vec<_>>())
    }

    /// Adds axes of size one, so that this tensor's axes start at `axis` among `rank` of them.
    pub fn placed(self, axis: usize, rank: usize) -> Val<'b> {
        let size = |at: usize| at.checked_sub(axis).map_or(Dim::ONE, |old_axis| self.dim(old_axis));
        self.reshape(&(0..rank).map(size).collect::<Vec<_>>())
    }

    /// Adds leading axes of size one.
    pub fn with_rank(self, rank: usize) -> Val<'b> {
        if self.rank() >= rank {
            return self;
        }
        // Most operators ask this of a scalar or a bias that many others read too.
        let b = self.builder;
        let Some(value) = b.in_this_frame(self) else {
            return self.placed(rank - self.rank(), rank);
        };
        if let Some(known) = b.in_frame(|frame| frame.ranked.get(&(value, rank)).copied()) {
            return b.val(known);
        }
        let ranked = self.placed(rank - self.rank(), rank);
        let entry = b.in_this_frame(ranked).map(|ranked| ((value, rank), ranked));
        b.in_frame(|frame| frame.ranked.extend(entry));
        ranked
    }

    /// Applies `change` to this tensor as `[before, axis, after]`, and restores the other axes.
    pub fn around(self, axis: usize, change: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
        self.on_axis(axis, || {
            let mut shape = self.shape();
            let result = change(self.reshape(&[
                self.count(0..axis),
                shape[axis],
                self.count(axis + 1..shape.len()),
            ]));
            shape[axis] = result.dim(1);
            result.reshape(&shape)
        })
    }

    /// Applies a change that needs only the last axis, at a rank that every level of TOSA has.
    pub fn in_low_rank(self, change: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
        if self.rank() <= 4 {
            change(self)
        } else {
            change(self.merge(0..self.rank() - 1)).reshape(&self.shape())
        }
    }

    pub fn transpose(self, perm: &[usize]) -> Val<'b> {
        self.then(Nn::Transpose { perm: perm.to_vec() })
    }

    pub fn move_axis(self, from: usize, to: usize) -> Val<'b> {
        self.on_axis(from.max(to), || {
            let mut perm: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
            perm.insert(to, from);
            self.transpose(&perm)
        })
    }

    /// Swaps the last two axes.
    pub fn transposed(self) -> Val<'b> {
        let last = self.rank().max(2) - 1;
        self.move_axis(last, last - 1)
    }

    pub fn reverse(self, axis: usize) -> Val<'b> {
        self.then(Nn::Reverse { axis })
    }

    pub fn section(self, axis: usize, start: impl Into<Dim>, size: impl Into<Dim>) -> Val<'b> {
        self.strided(axis, start, size, 1)
    }

    /// `count` elements from `first` on, `stride` apart.
    pub fn strided(
        self,
        axis: usize,
        first: impl Into<Dim>,
        count: impl Into<Dim>,
        stride: usize,
    ) -> Val<'b> {
        self.on_axis(axis, || {
            let (mut start, mut size, mut step) =
                (vec![Dim::ZERO; self.rank()], self.shape().to_vec(), vec![1; self.rank()]);
            (start[axis], size[axis]) = (first.into(), count.into());
            step[axis] = if size[axis].at_most(1) { 1 } else { stride };
            self.then(Nn::Slice { start, size, step })
        })
    }

    /// One index of an axis, without that axis.
    pub fn pick(self, axis: usize, index: impl Into<Dim>) -> Val<'b> {
        self.section(axis, index, 1).squeeze(&[axis])
    }

    /// `N` equal parts.
    pub fn chunks<const N: usize>(self, axis: usize) -> [Val<'b>; N] {
        let size = self.dim(axis) / N;
        if !self.builder.assuming(|guards| guards.equal(size * N, self.dim(axis))) {
            self.builder.fail(problem!(
                Invalid,
                "axis {axis} of {} does not divide into {N} parts",
                self.ty()
            ));
        }
        std::array::from_fn(|index| self.section(axis, size * index, size))
    }

    /// Negative pads cut elements off.
    pub fn pad(self, pads: &[[Dim; 2]], value: impl Into<Scalar>) -> Val<'b> {
        let grow = pads.iter().map(|pair| pair.map(|pad| pad.max(0))).collect();
        let padded = self.then(Nn::Pad { pads: grow, value: value.into().cast(self.dtype()) });
        let start: Vec<_> = pads.iter().map(|pair| (-pair[0]).max(0)).collect();
        let size = pads
            .iter()
            .enumerate()
            .map(|(axis, pair)| self.dim(axis) + pair[0] + pair[1])
            .collect();
        padded.then(Nn::Slice { start, size, step: vec![1; pads.len()] })
    }

    pub fn pad_axis(
        self,
        axis: usize,
        before: impl Into<Dim>,
        after: impl Into<Dim>,
        value: impl Into<Scalar>,
    ) -> Val<'b> {
        self.on_axis(axis, || {
            let mut pads = vec![[Dim::ZERO; 2]; self.rank()];
            pads[axis] = [before.into(), after.into()];
            self.pad(&pads, value)
        })
    }

    pub fn tile(self, multiples: &[Dim]) -> Val<'b> {
        self.then(Nn::Tile { multiples: multiples.to_vec() })
    }

    /// Repeats each element along an axis.
    pub fn repeat(self, axis: usize, times: impl Into<Dim>) -> Val<'b> {
        self.unsqueeze(axis + 1).stretch(axis + 1, times).merge(axis..axis + 2)
    }

    /// Broadcasts one axis.
    pub fn stretch(self, axis: usize, size: impl Into<Dim>) -> Val<'b> {
        self.on_axis(axis, || {
            let mut shape = self.shape();
            shape[axis] = size.into();
            self.broadcast_to(&shape)
        })
    }

    /// Broadcasts to the shape that this tensor and `shape` have together.
    pub fn broadcast_to(self, shape: &[Dim]) -> Val<'b> {
        if self.has_shape(shape) {
            return self;
        }
        let mut aligned = self.with_rank(shape.len());
        let mut multiples = Shape::from_elem(Dim::ONE, aligned.rank());
        for (axis, &wanted) in (0..aligned.rank()).rev().zip(shape.iter().rev()) {
            match aligned.dim(axis) {
                Dim::ONE => multiples[axis] = wanted,
                present if wanted.is_bounded() && !present.is_bounded() => {
                    let size = self.builder.dims(DType::I32, &[], &[wanted]);
                    aligned =
                        aligned.stopping_unless(size.equal(1) | size.equal(size.like_dim(present)));
                }
                present if present.is_bounded() => {
                    aligned =
                        aligned.stretched_if_single(axis, self.builder.joint_size(present, wanted));
                }
                present
                    if self
                        .builder
                        .assuming(|guards| guards.broadcast(present, wanted))
                        .is_some() => {}
                _ => {
                    let problem = problem!(
                        Invalid,
                        "{} does not broadcast to the shape {}",
                        self.ty(),
                        Listed(shape)
                    );
                    return self.builder.fail(problem);
                }
            }
        }
        aligned.tile(&multiples)
    }

    /// The position along `axis`, in i32, ready to broadcast against this tensor.
    pub fn positions(self, axis: usize) -> Val<'b> {
        self.builder.iota(self.dim(axis)).placed(axis, self.rank())
    }
}
