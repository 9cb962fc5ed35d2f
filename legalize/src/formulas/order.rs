//! Positions by order. Ties go to the lower position, and NaN is the greatest.

use tosalize_dialects::nn::{Nn, Reduction};
use tosalize_dialects::{DType, Dim, problem};

use crate::Val;

/// Up to this many elements are picked one by one. More go through a sorting network.
const MOST_PICKS: usize = 16;

impl<'b> Val<'b> {
    /// Values in the opposite order to these, with no overflow.
    pub fn order_reversed(self) -> Val<'b> {
        if self.dtype().is_float() { -self } else { !self }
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
    pub fn top_k(self, axis: usize, k: impl Into<Dim>) -> Val<'b> {
        let k = k.into();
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
        let keys = match keys.dim(axis).greatest() {
            Ok(most) if keys.dim(axis).is_bounded() => {
                // The padding loses its ties, by its position.
                let (all, least) =
                    (keys.with_length(axis, most), keys.reduce(Reduction::Min, [axis]));
                all.positions(axis)
                    .less(self.builder.dims(DType::I32, &[], &[keys.dim(axis)]))
                    .select(all, least)
            }
            _ => keys,
        };
        match (if k.is_bounded() { k.min(keys.dim(axis)) } else { k }).greatest() {
            Ok(most) => keys.greatest_keys(axis, most.max(0) as usize).section(axis, 0, k),
            Err(problem) => self.builder.fail(problem),
        }
    }

    fn greatest_keys(self, axis: usize, k: usize) -> Val<'b> {
        match (k, self.fixed_dim(axis)) {
            (0, _) => self.cast(DType::I32).section(axis, 0, 0),
            (1, _) => self.arg_max(axis),
            (..=MOST_PICKS, _) => self.picks(axis, k),
            (_, Err(problem)) => self.builder.fail(problem),
            (_, Ok(length)) => {
                let last = self.rank() - 1;
                let rows = self.move_axis(axis, last);
                let sorted = sorting_network(
                    rows.merge(0..last),
                    length.next_power_of_two(),
                    k.next_power_of_two(),
                );
                sorted.section(1, 0, k).regroup(0..1, &rows.shape()[..last]).move_axis(last, axis)
            }
        }
    }

    fn picks(self, axis: usize, k: usize) -> Val<'b> {
        let mut free = self.builder.scalar(DType::Bool, true);
        // The least value of the type would need all of its bits, where the data may not.
        let least = self.reduce(Reduction::Min, [axis]);
        let pick = |_| {
            let best = free.select(self, least).reduce(Reduction::Max, [axis]);
            let position = (self.equal(best) & free).first_true(axis);
            free = free & !self.positions(axis).equal(position);
            position
        };
        self.builder.concat(&(0..k).map(pick).collect::<Vec<_>>(), axis)
    }

    /// For rows `[N,K]` whose elements pass the test up to some point and fail it from there on,
    /// that point, in i32. Each row has `searches` of its own, and the test gets an element for each.
    pub fn partition_points(self, searches: Dim, passes: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
        let (length, start) =
            (self.dim(1), self.builder.full(DType::I32, &[self.dim(0), searches], 0));
        let halvings = (0..31).take_while(|bit| !length.below(1i64 << bit));
        let halved = |[first, count]: [Val<'b>; 2], _| {
            let (half, last) = (count >> 1, first.like_dim((length - 1).max(0)));
            let middle = self.padded_to_bound(1, 0).take_batched(1, 1, (first + half).min(last));
            let lies_beyond = passes(middle) & count.greater(0);
            [
                lies_beyond.select(first + half + 1, first),
                lies_beyond.select(count - half - 1, half),
            ]
        };
        halvings.fold([start, start.like_dim(length)], halved)[0]
    }

    /// For rows of i32 keys from 0 to `limit`, exclusive, the positions that put each row in rising
    /// order. It is a radix sort, which takes linear work for every two bits of the limit.
    pub fn sorting_order(self, limit: Dim) -> Val<'b> {
        const DIGIT_BITS: usize = 2;
        const RADIX: usize = 1 << DIGIT_BITS;
        let bits = limit.size().map_or(31, |limit| limit.next_power_of_two().ilog2() as usize);
        let places = self.positions(1).broadcast_to(&self.shape());
        (0..bits).step_by(DIGIT_BITS).fold(places, |order, shift| {
            let digits = (self.take_batched(1, 1, order) >> shift) & (RADIX - 1);
            // Counting the marks of one digit after another numbers the keys in their new order.
            let marks = digits.one_hot(1, RADIX.into()).merge(1..3).cast(DType::I32);
            let counts = marks.cumulative(Reduction::Sum, 1, false, false);
            let own_mark = digits * digits.like_dim(self.dim(1)) + places;
            let order = order.unsqueeze(2);
            order.scatter_distinct(counts.take_batched(1, 1, own_mark) - 1, order).squeeze(&[2])
        })
    }
}

/// Keys, and the positions that they came from.
type Entries<'b> = [Val<'b>; 2];

/// A bitonic sort of each row, padded to `length`. Once the sorted runs have `kept` elements, a
/// merge drops its lesser half.
fn sorting_network(rows: Val, mut length: usize, kept: usize) -> Val {
    // The padding loses its ties, by its position.
    let padding = rows.reduce(Reduction::Min, [1]).stretch(1, Dim::from(length) - rows.dim(1));
    let keys = rows.builder.concat(&[rows, padding], 1);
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
        entries.map(|x| x.reshape(&[x.len() / (2 * gap), 2.into(), gap.into()]).section(1, side, 1))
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
