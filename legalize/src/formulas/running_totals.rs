//! Running totals, with work in proportion to the length, whether that is a number or not.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{Dim, Scalar};

use crate::Val;

const BLOCK: usize = 64;
/// Blocks of blocks to this depth hold more elements than any tensor has.
const MOST_LEVELS: usize = 6;

/// An associative way to join entries that consist of `N` tensors.
struct Join<'j, 'b, const N: usize> {
    /// The entry that changes nothing when it is the earlier one.
    identity: [Scalar; N],
    earlier_and_later: &'j dyn Fn([Val<'b>; N], [Val<'b>; N]) -> [Val<'b>; N],
}

impl<'b> Val<'b> {
    /// The running total along an axis. An exclusive one leaves each element out of its own.
    pub fn cumulative(
        self,
        kind: Reduction,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Val<'b> {
        let join = Join {
            identity: [kind.identity(self.dtype())],
            earlier_and_later: &|[earlier], [later]| [earlier.zip(kind.func(), later)],
        };
        join.totals(self, axis, exclusive, reverse)
    }

    /// The logarithm of the running sum of the exponentials, none of which is formed.
    pub fn cumulative_log_sum_exp(self, axis: usize, exclusive: bool, reverse: bool) -> Val<'b> {
        let join = Join {
            identity: [Scalar::Float(f64::NEG_INFINITY)],
            earlier_and_later: &|[earlier], [later]| {
                let (least, most) = (earlier.min(later), earlier.max(later));
                [(most + (least - most).exp().log1p()).except(most.is_infinite(), most)]
            },
        };
        join.totals(self, axis, exclusive, reverse)
    }

    /// As [`Val::cumulative`], starting again wherever the key changes. The keys are sorted and
    /// not negative, and have this tensor's rank.
    pub fn cumulative_by_key(self, kind: Reduction, axis: usize, keys: Val<'b>) -> Val<'b> {
        let join = Join {
            identity: [Scalar::Int(-1), Scalar::Int(0)],
            earlier_and_later: &|[earlier_key, earlier], [key, later]| {
                [key, later.except(earlier_key.equal(key), earlier.zip(kind.func(), later))]
            },
        };
        join.running([keys, self], axis, MOST_LEVELS)[1]
    }
}

impl<'b> Join<'_, 'b, 1> {
    fn totals(&self, x: Val<'b>, axis: usize, exclusive: bool, reverse: bool) -> Val<'b> {
        if reverse {
            return self.totals(x.reverse(axis), axis, exclusive, false).reverse(axis);
        }
        x.in_f32(|x| {
            let terms =
                if exclusive && x.dim(axis) != 0 { self.shifted([x], axis, 1) } else { [x] };
            self.running(terms, axis, MOST_LEVELS)[0]
        })
    }
}

impl<'b, const N: usize> Join<'_, 'b, N> {
    /// Each block gets its own running totals, and then the total of the blocks before it.
    fn running(&self, entries: [Val<'b>; N], axis: usize, levels: usize) -> [Val<'b>; N] {
        let length = entries[0].dim(axis);
        if length.at_most(BLOCK) || levels == 1 {
            return self.by_doubling(entries, axis);
        }
        let count = length.div_ceil(BLOCK);
        let in_blocks = |x: Val<'b>| {
            x.with_length(axis, count * BLOCK).regroup(axis..axis + 1, &[count, BLOCK.into()])
        };
        let blocks = self.by_doubling(entries.map(in_blocks), axis + 1);
        let totals = self.running(blocks.map(|x| x.pick(axis + 1, BLOCK - 1)), axis, levels - 1);
        let before = self.shifted(totals, axis, 1).map(|x| x.unsqueeze(axis + 1));
        (self.earlier_and_later)(before, blocks)
            .map(|x| x.merge(axis..axis + 2).section(axis, 0, length))
    }

    /// For at most one block: each step doubles how far back an entry reaches.
    fn by_doubling(&self, entries: [Val<'b>; N], axis: usize) -> [Val<'b>; N] {
        let length = entries[0].dim(axis);
        let gaps = (0..BLOCK.ilog2()).map(|bit| 1 << bit).filter(|&gap| !length.at_most(gap));
        gaps.fold(entries, |later, gap| {
            (self.earlier_and_later)(self.shifted(later, axis, gap), later)
        })
    }

    fn shifted(&self, entries: [Val<'b>; N], axis: usize, gap: usize) -> [Val<'b>; N] {
        let gap = Dim::from(gap);
        std::array::from_fn(|part| entries[part].pad_axis(axis, gap, -gap, self.identity[part]))
    }
}
