//! The scatter family. TOSA's SCATTER may not write a row twice, so updates that can meet are
//! combined first. Without a reduction the frameworks leave repeats undefined too, and they are
//! resolved, in favour of the last, only where they are known when compiling.

use rustc_hash::FxHashSet;
use tosalize_dialects::nn::{Nn, Reduction};
use tosalize_dialects::{DType, Dim, Listed, problem};

use crate::Val;

/// Comparing every update with every row is the shorter graph, and is used up to this much work.
const MOST_PAIRS: usize = 1 << 16;

impl<'b> Val<'b> {
    /// Each update goes to its own position, with its index in place of the one along `axis`.
    pub fn scatter_along(
        self,
        axis: usize,
        indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        if indices.rank() != self.rank()
            || !self.builder.assuming(|g| g.same_shape(&indices.shape(), &updates.shape()))
        {
            let (indices, updates) = (indices.ty(), updates.ty());
            return self.builder.fail(problem!(
                Invalid,
                "the indices {indices} and updates {updates} do not suit {}",
                self.ty()
            ));
        }
        let others = || (0..self.rank()).filter(|&other| other != axis);
        let reached = others().fold(self, |data, other| data.narrow(other, 0, indices.dim(other)));
        let last = self.rank().max(1) - 1;
        let rows = |x: Val<'b>| x.move_axis(axis, last).merge(0..last);
        let index = rows(indices.as_index(self.dim(axis)));
        let changed =
            rows(reached).unsqueeze(2).scatter_rows(index, rows(updates).unsqueeze(2), combine);
        let changed = changed.reshape(&reached.move_axis(axis, last).shape()).move_axis(last, axis);
        let pads: Vec<_> =
            (0..self.rank()).map(|axis| [Dim::ZERO, self.dim(axis) - reached.dim(axis)]).collect();
        self.builder
            .full(DType::Bool, &reached.shape(), true)
            .pad(&pads, false)
            .select(changed.pad(&pads, 0), self)
    }

    /// The last axis of `indices` holds coordinates along the leading axes.
    pub fn scatter_nd(
        self,
        indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        let (data, index) = self.flat_coordinates(indices, 0);
        let wanted = [&index.shape()[..], data.shape().get(1..).unwrap_or_default()].concat();
        if !self.builder.assuming(|guards| guards.same_shape(&updates.shape(), &wanted)) {
            let (found, wanted) = (updates.ty(), Listed(&wanted));
            return self.builder.fail(problem!(
                Invalid,
                "the updates are {found}, and must have the shape {wanted}"
            ));
        }
        let data = data.merge(1..data.rank().max(1)).unsqueeze(0);
        let updates = updates.reshape(&[Dim::ONE, index.len(), data.dim(2)]);
        data.scatter_rows(index.flatten().unsqueeze(0), updates, combine).reshape(&self.shape())
    }

    /// On `[N,K,C]`, with i32 indices `[N,W]` and updates `[N,W,C]`.
    pub fn scatter_rows(
        self,
        indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        let combine = combine.map(|kind| match (kind, self.dtype()) {
            (Reduction::Sum, DType::Bool) => Reduction::Max,
            (Reduction::Product, DType::Bool) => Reduction::Min,
            _ => kind,
        });
        let (width, pairs) = (indices.dim(1), self.len() * indices.dim(1));
        let repeats = has_repeats(indices).or(self.dim(1).below(width).then_some(true));
        match combine {
            None if repeats != Some(true) => self.scatter_unique(indices, updates, None),
            _ if repeats == Some(false) || width.at_most(1) => {
                self.scatter_unique(indices, updates, combine)
            }
            Some(kind) if pairs.at_most(MOST_PAIRS) || width.size().is_none() => {
                // Reading the rows stops a run on an index that no row would match.
                let indices = self.builder.iota(self.dim(1)).take(0, indices);
                let met = indices
                    .one_hot(1, self.dim(1))
                    .unsqueeze(3)
                    .select(updates.unsqueeze(1), neutral(kind, self));
                self.zip(kind.func(), met.reduce(kind, [2]).squeeze(&[2]))
            }
            _ => self.scatter_sorted(indices, updates, combine),
        }
    }

    fn scatter_unique(
        self,
        indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        let rows = combine
            .map_or(updates, |kind| self.take_batched(1, 1, indices).zip(kind.func(), updates));
        self.builder.apply(Nn::Scatter, &[self, indices, rows])
    }

    /// Sorting brings the updates of a row together, and a scan leaves their total in the last.
    /// The others are written to spare rows.
    fn scatter_sorted(
        self,
        indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        let width = match indices.fixed_dim(1) {
            Ok(width) => width,
            Err(problem) => return self.builder.fail(problem),
        };
        let order = (!indices).top_k(1, width);
        let (indices, mut totals) =
            (indices.take_batched(1, 1, order), updates.take_batched(1, 1, order));
        let shifted = |x: Val<'b>, by: Dim| x.pad_axis(1, by, -by, -1);
        if let Some(kind) = combine {
            for gap in (0..usize::BITS)
                .map(|bit| 1usize << bit)
                .take_while(|&gap| gap < width)
                .map(Dim::from)
            {
                let same_row = indices.equal(shifted(indices, gap)).unsqueeze(2);
                totals = totals.except(same_row, shifted(totals, gap).zip(kind.func(), totals));
            }
        }
        let rows = self.builder.iota(self.dim(1));
        let spare = indices.positions(1) + indices.like_dim(self.dim(1));
        let targets =
            rows.take(0, indices).except(indices.equal(shifted(indices, -Dim::ONE)), spare);
        self.pad_axis(1, 0, width, 0).scatter_unique(targets, totals, combine).narrow(
            1,
            0,
            self.dim(1),
        )
    }
}

/// The identity of a reduction, which for 64 bits must survive narrowing.
fn neutral(kind: Reduction, like: Val) -> Val {
    like.like(kind.identity(like.dtype().narrowed()))
}

/// `None` if the indices are known only at run time.
fn has_repeats(indices: Val) -> Option<bool> {
    let values = indices.constant()?.tensor();
    let repeats = |row: &[i32]| row.iter().collect::<FxHashSet<_>>().len() < row.len();
    Some(values.elements::<i32>().chunks(indices.dim(1).size()?.max(1)).any(repeats))
}
