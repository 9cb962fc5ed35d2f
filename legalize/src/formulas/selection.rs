//! What a mask selects. How many elements that is, is a bounded size.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Tensor};

use crate::Val;

impl<'b> Val<'b> {
    /// The positions of the elements that are not zero, in the order of storage, in i32.
    pub fn true_positions(self) -> Val<'b> {
        let b = self.builder;
        let marks = self.cast(DType::Bool).flatten().padded_to_bound(0, false);
        if let Some(known) = marks.constant().map(|known| known.tensor()) {
            let found: Vec<_> = (0..known.len()).filter(|&at| known.get(at).int() != 0).collect();
            return b.constant(Tensor::collect(DType::I32, &[found.len()], found.iter().copied()));
        }
        let length = match marks.dim(0).greatest() {
            Ok(0) => return b.iota(0),
            Ok(length) => length,
            Err(problem) => return b.fail(problem),
        };
        let so_far = marks.cast(DType::I32).cumulative(Reduction::Sum, 0, false, false);
        let (total, positions) = (so_far.pick(0, length - 1), b.iota(length));
        // The others go behind those that are selected, so that no place is written twice.
        let places = marks.select(so_far - 1, total + positions - so_far);
        let rows = positions.placed(1, 3);
        let sorted = rows.scatter_distinct(places.with_rank(2), rows).flatten();
        sorted.section(0, 0, total.as_size(0..=length))
    }

    /// The coordinates of the elements that are not zero, one to a row, in i64.
    pub fn non_zero_coordinates(self) -> Val<'b> {
        let (b, mut rest) = (self.builder, self.true_positions());
        let mut columns = vec![];
        for axis in (1..self.rank()).rev() {
            let size = rest.like_dim(self.dim(axis).max(1));
            columns.insert(0, rest - rest / size * size);
            rest = rest / size;
        }
        columns.insert(0, rest);
        match self.rank() {
            0 => b.full(DType::I64, &[rest.len(), Dim::ZERO], 0),
            _ => b.stack(&columns, 1).cast(DType::I64).with_distinct_rows(),
        }
    }

    /// The entries of an axis at which a mask holds. The mask may be the shorter.
    pub fn compress(self, axis: usize, mask: Val<'b>) -> Val<'b> {
        let mask = mask.flatten();
        self.take(axis, mask.section(0, 0, mask.len().min(self.dim(axis))).true_positions())
    }
}
