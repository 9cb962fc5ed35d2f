//! The scatter family. TOSA's SCATTER may not write a row twice, so updates that can meet are
//! combined first. Without a reduction the last one wins, as in the frameworks' CPU kernels.

use rustc_hash::FxHashSet;
use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Dim, Listed, problem};

use crate::Val;

/// Comparing every update with every row is the shorter graph, and is used up to this much work.
const MOST_PAIRS: usize = 1 << 16;
/// Up to this many updates are compared with one another. More are sorted.
const MOST_COMPARED: usize = 128;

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
        let reached = others().fold(self, |data, other| data.section(other, 0, indices.dim(other)));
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
        if combine.is_none()
            && updates.dtype() == self.dtype()
            && lists_every_position(indices, self)
        {
            return updates;
        }
        let data = data.merge(1..data.rank().max(1)).unsqueeze(0);
        let updates = updates.reshape(&[Dim::ONE, index.len(), data.dim(2)]);
        let rows = index.flatten().unsqueeze(0);
        match indices.has_distinct_rows() {
            true => data.scatter_combining(rows, updates, combine),
            false => data.scatter_rows(rows, updates, combine),
        }
        .reshape(&self.shape())
    }

    /// On `[N,K,C]`, with i32 indices `[N,W]` and updates `[N,W,C]`.
    pub fn scatter_rows(
        self,
        indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        let combine = combine.map(|kind| on_bools_too(kind, self.dtype()));
        let width = indices.dim(1);
        if width.at_most(1) || has_repeats(indices) == Some(false) {
            return self.scatter_combining(indices, updates, combine);
        }
        // Reading the rows stops a run on an index that names none.
        let indices = self.builder.iota(self.dim(1)).take(0, indices);
        if let Some(kind) = combine.filter(|_| (self.len() * width).at_most(MOST_PAIRS)) {
            let meets = indices.one_hot(1, self.dim(1));
            return self.zip(kind.func(), total_of_marked(meets, updates, kind, self));
        }
        let Gathered { indices, totals, is_last } = match width.at_most(MOST_COMPARED) {
            true => gathered_by_comparing(indices, updates, combine),
            false => gathered_by_sorting(indices, updates, combine, self.dim(1)),
        };
        // Each of the others is written to a spare row of its own.
        let spare = indices.positions(1) + indices.like_dim(self.dim(1));
        self.builder
            .concat(&[self, totals], 1)
            .scatter_combining(is_last.select(indices, spare), totals, combine)
            .section(1, 0, self.dim(1))
    }

    /// As [`Val::scatter_rows`], for indices that are known not to repeat.
    pub fn scatter_distinct(self, indices: Val<'b>, updates: Val<'b>) -> Val<'b> {
        self.builder.apply(Nn::Scatter, &[self, indices, updates])
    }

    /// With `new` in place of the entries of `axis` from `first` on, which is i32 and broadcasts to
    /// the axes before that one. An entry past the end stops a run.
    pub fn overwritten(self, axis: usize, first: Val<'b>, new: Val<'b>) -> Val<'b> {
        let rows = |x: Val<'b>| x.merge(axis + 1..x.rank()).merge(0..axis);
        let first = first.broadcast_to(&self.shape()[..axis.min(self.rank())]).flatten();
        let indices = first.unsqueeze(1) + self.builder.iota(new.dim(axis));
        rows(self).scatter_distinct(indices, rows(new)).reshape(&self.shape())
    }

    fn scatter_combining(
        self,
        distinct_indices: Val<'b>,
        updates: Val<'b>,
        combine: Option<Reduction>,
    ) -> Val<'b> {
        let old = || self.take_batched(1, 1, distinct_indices);
        let rows = combine
            .map_or(updates, |kind| old().zip(on_bools_too(kind, self.dtype()).func(), updates));
        self.scatter_distinct(distinct_indices, rows)
    }
}

fn on_bools_too(kind: Reduction, dtype: DType) -> Reduction {
    match (kind, dtype) {
        (Reduction::Sum, DType::Bool) => Reduction::Max,
        (Reduction::Product, DType::Bool) => Reduction::Min,
        _ => kind,
    }
}

/// Whether the coordinates are those of all the elements of `data` in order, as PyTorch writes an
/// assignment to a slice that turns out to be everything.
fn lists_every_position(coordinates: Val, data: Val) -> bool {
    let rank = data.rank();
    let joined = coordinates.produced_by(|op| *op == Nn::Concat { axis: rank });
    let is_position = |(axis, part): (usize, &Val)| {
        let grid = part.squeeze(&[rank]);
        grid.has_shape(&data.shape()) && counts_along(grid, axis)
    };
    joined.is_some_and(|(_, parts)| {
        parts.len() == rank
            && coordinates.dim(rank) == rank as i64
            && parts.iter().enumerate().all(is_position)
    })
}

/// Whether each element is its own position along the axis.
fn counts_along(x: Val, axis: usize) -> bool {
    let is_line = x.len() == x.dim(axis);
    if let Some(values) = x.constant().map(|all| all.unbroadcast()) {
        let is_line = x.dim(axis) == values.len() as i64 && values.shape()[axis] == values.len();
        return is_line && values.tensor().ints().into_iter().eq(0..values.len() as i64);
    }
    match x.produced_by(|_| true) {
        Some((Nn::Iota { .. }, _)) => true,
        Some((Nn::Tile { multiples }, inner)) => {
            multiples[axis] == 1 && counts_along(inner[0], axis)
        }
        Some((Nn::Map(Func::Cast { to: DType::I64 }), inner)) => {
            inner[0].dtype() == DType::I32 && counts_along(inner[0], axis)
        }
        Some((Nn::Reshape { .. }, inner)) => {
            is_line && inner[0].rank() == 1 && counts_along(inner[0], 0)
        }
        _ => false,
    }
}

/// Updates, of which the last one for each row holds the total of all for that row.
struct Gathered<'b> {
    indices: Val<'b>,
    totals: Val<'b>,
    is_last: Val<'b>,
}

fn gathered_by_comparing<'b>(
    indices: Val<'b>,
    updates: Val<'b>,
    combine: Option<Reduction>,
) -> Gathered<'b> {
    let meets = indices.unsqueeze(2).equal(indices.unsqueeze(1));
    let meets_later = (meets & meets.diagonal_offsets().greater(0)).reduce(Reduction::Max, [2]);
    let totals = combine.map_or(updates, |kind| total_of_marked(meets, updates, kind, updates));
    Gathered { indices, totals, is_last: !meets_later.squeeze(&[2]) }
}

fn gathered_by_sorting<'b>(
    indices: Val<'b>,
    updates: Val<'b>,
    combine: Option<Reduction>,
    rows: Dim,
) -> Gathered<'b> {
    let order = indices.sorting_order(rows);
    let [indices, updates] = [indices, updates].map(|x| x.take_batched(1, 1, order));
    let totals =
        combine.map_or(updates, |kind| updates.cumulative_by_key(kind, 1, indices.unsqueeze(2)));
    Gathered { indices, totals, is_last: !indices.equal(indices.pad_axis(1, -1, 1, -1)) }
}

/// For each row of the marks `[N,R,W]`, the total of the updates `[N,W,C]` that it marks.
///
/// A maximum or a minimum also takes in `included`, `[N,R,C]`. That spares it an identity, which
/// would need all the bits of a 64-bit type.
fn total_of_marked<'b>(
    marks: Val<'b>,
    updates: Val<'b>,
    kind: Reduction,
    included: Val<'b>,
) -> Val<'b> {
    let neutral = match kind {
        Reduction::Max | Reduction::Min => included.unsqueeze(2),
        _ => updates.like(kind.identity(updates.dtype())),
    };
    marks.unsqueeze(3).select(updates.unsqueeze(1), neutral).reduce(kind, [2]).squeeze(&[2])
}

/// `None` if the indices are known only at run time.
fn has_repeats(indices: Val) -> Option<bool> {
    let values = indices.constant()?.tensor();
    let repeats = |row: &[i32]| row.iter().collect::<FxHashSet<_>>().len() < row.len();
    Some(values.elements::<i32>().chunks(indices.dim(1).size()?.max(1)).any(repeats))
}
