//! Positions by order, and running totals. Ties go to the lower position, and NaN is the greatest.

use tosalize_dialects::nn::{Nn, Reduction};
use tosalize_dialects::{DType, Dim, Scalar, problem};

use crate::Val;

/// Up to this many elements are picked one by one. More go through a sorting network.
const MOST_PICKS: usize = 16;

impl<'b> Val<'b> {
    /// Values in the opposite order to these, with no overflow.
    pub fn order_reversed(self) -> Val<'b> {
        match self.dtype() {
            dtype if dtype.is_float() => -self,
            // At run time the upper half is zero, and has to stay so.
            DType::U64 if self.constant().is_none() => !self.cast(DType::U32),
            _ => !self,
        }
    }

    /// In i32. The axis stays, with size one.
    pub fn arg_max(self, axis: usize) -> Val<'b> {
        self.then(Nn::ArgMax { axis })
    }

    /// [`Val::arg_max`] on integers, without that operator.
    pub fn first_maximum(self, axis: usize) -> Val<'b> {
        self.equal(self.reduce(Reduction::Max, [axis])).first_true(axis)
    }

    fn first_true(self, axis: usize) -> Val<'b> {
        self.select(self.positions(axis), i32::MAX).reduce(Reduction::Min, [axis])
    }

    /// The i32 positions of the `k` greatest elements along an axis, greatest first.
    pub fn top_k(self, axis: usize, k: usize) -> Val<'b> {
        if !self.builder.assuming(|guards| guards.at_most(k, self.dim(axis))) {
            return self.builder.fail(problem!(
                Invalid,
                "axis {axis} of {} has fewer than {k} elements",
                self.ty()
            ));
        }
        let keys = if self.dtype().is_float() {
            self.widened().except(self.is_nan(), f64::INFINITY)
        } else {
            self
        };
        match (k, self.fixed_dim(axis)) {
            (0, _) => self.cast(DType::I32).narrow(axis, 0, 0),
            (1, _) => keys.arg_max(axis),
            (..=MOST_PICKS, _) => keys.picks(axis, k),
            (_, Err(problem)) => self.builder.fail(problem),
            (_, Ok(length)) => {
                let last = self.rank() - 1;
                let rows = keys.move_axis(axis, last);
                let sorted = sorting_network(
                    rows.merge(0..last),
                    length.next_power_of_two(),
                    k.next_power_of_two(),
                );
                sorted.narrow(1, 0, k).regroup(0..1, &rows.shape()[..last]).move_axis(last, axis)
            }
        }
    }

    /// The least value, which for 64 bits must survive narrowing.
    fn least(self) -> Scalar {
        Scalar::lowest(if self.is_constant() { self.dtype() } else { self.dtype().narrowed() })
    }

    fn picks(self, axis: usize, k: usize) -> Val<'b> {
        let mut free = self.builder.scalar(DType::Bool, true);
        let pick = |_| {
            let best = free.select(self, self.least()).reduce(Reduction::Max, [axis]);
            let position = (self.equal(best) & free).first_true(axis);
            free = free & !self.positions(axis).equal(position);
            position
        };
        self.builder.concat(&(0..k).map(pick).collect::<Vec<_>>(), axis)
    }

    /// The running total along an axis, by doubling the reach of each element.
    pub fn cumulative(
        self,
        kind: Reduction,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Val<'b> {
        let identity = kind.identity(self.dtype());
        let shifted = |x: Val<'b>, by: usize| {
            let by = if reverse { -Dim::from(by) } else { by.into() };
            x.pad_axis(axis, by, -by, identity)
        };
        self.in_f32(|x| {
            let x = if exclusive && x.dim(axis) != 0 { shifted(x, 1) } else { x };
            let Some(length) = x.dim(axis).size() else {
                // The number of doublings is not known, so each total is a reduction of its own.
                let (terms, totals) =
                    (x.positions(axis).unsqueeze(axis), x.positions(axis).unsqueeze(axis + 1));
                let counts = if reverse { terms.at_least(totals) } else { terms.at_most(totals) };
                return counts
                    .select(x.unsqueeze(axis), identity)
                    .reduce(kind, [axis + 1])
                    .squeeze(&[axis + 1]);
            };
            let gaps = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&gap| gap < length);
            gaps.fold(x, |x, gap| shifted(x, gap).zip(kind.func(), x))
        })
    }
}

/// Keys, and the positions that they came from.
type Entries<'b> = [Val<'b>; 2];

/// A bitonic sort of each row, padded to `length`. Once the sorted runs have `kept` elements, a
/// merge drops its lesser half.
fn sorting_network(rows: Val, mut length: usize, kept: usize) -> Val {
    let keys = rows.pad_axis(1, 0, Dim::from(length) - rows.dim(1), rows.least());
    let mut entries = [keys, keys.positions(1).broadcast_to(&keys.shape())];
    let mut run = 1;
    while run < length {
        let [first, second] = halves(entries, run);
        let [winners, losers] = exchange(first, second.map(|x| x.reverse(2)));
        let mut gap = run / 2;
        if run < kept {
            (entries, run) = (joined(winners, losers), run * 2);
        } else {
            (entries, length) = (winners, length / 2);
        }
        while gap > 0 {
            let [first, second] = halves(entries, gap);
            let [winners, losers] = exchange(first, second);
            (entries, gap) = (joined(winners, losers), gap / 2);
        }
    }
    entries[1].reshape(&[rows.dim(0), length.into()])
}

/// Alternate runs of `gap` elements.
fn halves(entries: Entries, gap: usize) -> [Entries; 2] {
    [0, 1].map(|side| {
        entries.map(|x| x.reshape(&[x.len() / (2 * gap), 2.into(), gap.into()]).narrow(1, side, 1))
    })
}

fn exchange<'b>(a: Entries<'b>, b: Entries<'b>) -> [Entries<'b>; 2] {
    let in_order = a[0].greater(b[0]) | a[0].equal(b[0]) & a[1].less(b[1]);
    [[a, b], [b, a]]
        .map(|[first, second]| [0, 1].map(|part| in_order.select(first[part], second[part])))
}

fn joined<'b>(first: Entries<'b>, second: Entries<'b>) -> Entries<'b> {
    [0, 1].map(|part| first[0].builder.concat(&[first[part], second[part]], 1))
}
