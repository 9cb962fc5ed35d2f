//! The gather family. An index may count from the end. One that is out of range is refused if it is
//! a constant, and otherwise stays out of range, which stops a run.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, problem};

use crate::Val;

impl<'b> Val<'b> {
    /// These indices into an axis of `size`, as i32 that count from its start.
    pub fn as_index(self, size: Dim) -> Val<'b> {
        if !self.dtype().is_integer() {
            return self.builder.fail(problem!(
                Invalid,
                "indices must be integers, not {}",
                self.dtype()
            ));
        }
        if let Some(constant) = self.constant() {
            let values = constant.unbroadcast().tensor();
            let needed = |index: i128| if index < 0 { -index } else { index + 1 };
            let worst =
                values.scalars().map(|index| index.int()).max_by_key(|&index| needed(index));
            let fits = |index| {
                i32::try_from(needed(index))
                    .is_ok_and(|needed| self.builder.assuming(|g| g.at_most(needed, size)))
            };
            if let Some(index) = worst.filter(|&index| !fits(index)) {
                return self.builder.fail(problem!(
                    Invalid,
                    "the index {index} is out of range for an axis of size {size}"
                ));
            }
        }
        let index = self.cast(DType::I32);
        index + index.less(0).select(index.like_dim(size), 0)
    }

    /// The axes of `indices` take the place of `axis`.
    pub fn gather(self, axis: usize, indices: Val<'b>) -> Val<'b> {
        self.take(axis, indices.as_index(self.dim(axis)))
    }

    /// As [`Val::gather`], for i32 indices that are not negative. Evenly spaced ones are a slice.
    pub fn take(self, axis: usize, indices: Val<'b>) -> Val<'b> {
        let progression =
            indices.known_dims().filter(|known| !known.is_empty()).and_then(|known| {
                let step = known.get(1).map_or(Some(1), |&second| (second - known[0]).size())?;
                (step > 0 && known.windows(2).all(|pair| pair[1] - pair[0] == step as i64))
                    .then(|| (known[0], step))
            });
        match progression {
            Some((first, step)) => self
                .strided(axis, first, indices.len(), step)
                .regroup(axis..axis + 1, &indices.shape()),
            None => self.take_batched(axis, 0, indices),
        }
    }

    /// As [`Val::take`], with other indices for each position along the first `batch` axes.
    pub fn take_batched(self, axis: usize, batch: usize, indices: Val<'b>) -> Val<'b> {
        self.builder.apply(Nn::Gather { axis, batch }, &[self, indices])
    }

    /// One element for each index, which replaces its own position along `axis`.
    pub fn take_along(self, axis: usize, indices: Val<'b>) -> Val<'b> {
        let last = self.rank().max(1) - 1;
        let others = (0..self.rank()).filter(|&other| other != axis);
        let data = others.fold(self, |data, other| data.section(other, 0, indices.dim(other)));
        data.move_axis(axis, last)
            .take_batched(last, last, indices.move_axis(axis, last))
            .move_axis(last, axis)
    }

    /// The last axis of `indices` holds coordinates along the axes that follow the first `batch`.
    pub fn gather_nd(self, indices: Val<'b>, batch: usize) -> Val<'b> {
        let (rows, index) = self.flat_coordinates(indices, batch);
        rows.take_batched(batch, batch, index)
    }

    /// This tensor with the addressed axes merged, and each coordinate as an index into that axis.
    pub(super) fn flat_coordinates(self, indices: Val<'b>, batch: usize) -> (Val<'b>, Val<'b>) {
        let (b, last) = (self.builder, indices.rank().max(1) - 1);
        let Some(depth) = indices
            .dim(last)
            .size()
            .filter(|&depth| indices.rank() > batch && batch + depth <= self.rank())
        else {
            return (
                self,
                b.fail(problem!(
                    Invalid,
                    "{} does not hold coordinates into {}",
                    indices.ty(),
                    self.ty()
                )),
            );
        };
        let mut flat = b.full(DType::I32, &indices.shape()[..last], 0);
        let mut valid = b.scalar(DType::Bool, true);
        for axis in 0..depth {
            let size = self.dim(batch + axis);
            let index = indices.pick(last, axis).as_index(size);
            flat = flat * flat.like_dim(size) + index;
            valid = valid & index.at_least(0) & index.less(index.like_dim(size));
        }
        (self.merge(batch..batch + depth), if depth > 1 { valid.select(flat, -1) } else { flat })
    }

    /// Whether each position along a new `axis` is the one that the index names.
    pub fn one_hot(self, axis: usize, depth: Dim) -> Val<'b> {
        self.unsqueeze(axis)
            .equal(self.builder.iota(depth).placed(axis, self.rank() + 1).cast(self.dtype()))
    }

    /// `column − row` over the last two axes, in i32.
    pub fn diagonal_offsets(self) -> Val<'b> {
        match self.rank() {
            0 | 1 => self.builder.fail(problem!(Invalid, "{} is not a matrix", self.ty())),
            rank => self.positions(rank - 1) - self.positions(rank - 2),
        }
    }

    /// The matrices in the last two axes, with another main diagonal.
    pub fn with_diagonal(self, diagonal: Val<'b>) -> Val<'b> {
        let rows = self.rank().saturating_sub(2);
        let diagonal = diagonal.with_length(rows, self.dim(rows)).unsqueeze(rows + 1);
        self.except(self.diagonal_offsets().equal(0), diagonal)
    }

    /// Reverses along `time` the first `lengths[i]` elements of each entry `i` of `batch`.
    pub fn reverse_sequence(self, time: usize, batch: usize, lengths: Val<'b>) -> Val<'b> {
        let inner = if time < batch { time + 1 } else { time };
        let (steps, lengths) =
            (self.builder.iota(self.dim(time)), lengths.cast(DType::I32).unsqueeze(1));
        let source = steps.less(lengths).select(lengths - 1 - steps, steps);
        self.move_axis(batch, 0).take_batched(inner, 1, source).move_axis(0, batch)
    }
}
