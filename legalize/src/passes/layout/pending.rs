//! A tensor whose transposes and reshapes have been put off.

use smallvec::{SmallVec, smallvec};
use tosalize_dialects::nn::{Func, Nn, inverse, permuted};
use tosalize_dialects::{Dim, Few};

use crate::Val;

/// A logical tensor, as a physical one and the way to rearrange it.
#[derive(Clone)]
pub struct Pending<'b> {
    physical: Val<'b>,
    /// For each logical axis, the physical axes that it is made of, outermost first. Physical axes
    /// of size one may be left out.
    axes: Vec<Factors>,
}

type Factors = SmallVec<[usize; 2]>;

impl<'b> From<Val<'b>> for Pending<'b> {
    fn from(physical: Val<'b>) -> Pending<'b> {
        Pending { physical, axes: (0..physical.rank()).map(|axis| smallvec![axis]).collect() }
    }
}

impl<'b> Pending<'b> {
    /// The tensor for which `physical` is [`Pending::in_order`] of `order`.
    pub fn new(physical: Val<'b>, order: &[usize]) -> Pending<'b> {
        Pending { physical, axes: inverse(order).into_iter().map(|axis| smallvec![axis]).collect() }
    }

    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    pub fn dim(&self, axis: usize) -> Dim {
        self.physical.count(self.axes[axis].iter().copied())
    }

    pub fn is_constant(&self) -> bool {
        self.physical.is_weight()
    }

    /// Whether it is weights that are unpacked at run time, or a cache that rows are written into.
    pub fn is_stored_operand(&self) -> bool {
        const MOST_STEPS: usize = 12;
        let source = |x: &Val<'b>| match x.produced_by(|_| true)? {
            (Nn::Gather { .. }, operands) if operands[0].is_constant() => Some(operands[1]),
            (
                Nn::Reshape { .. }
                | Nn::Slice { .. }
                | Nn::Pad { .. }
                | Nn::Map(Func::Cast { .. } | Func::Sub | Func::Mul),
                operands,
            ) => Some(operands[0]),
            _ => None,
        };
        let mut sources = std::iter::successors(Some(self.physical), source).take(MOST_STEPS);
        sources.any(|x| x.produced_by(|op| matches!(op, Nn::Unpack { .. } | Nn::Scatter)).is_some())
    }

    /// Whether nothing is put off.
    pub fn is_plain(&self) -> bool {
        self.rank() == self.physical.rank()
            && self.axes.iter().enumerate().all(|(axis, factors)| factors[..] == [axis])
    }

    /// The number of elements, with a symbolic size counted as large.
    pub fn weight(&self) -> usize {
        self.physical
            .shape()
            .iter()
            .fold(1, |total, size| total.saturating_mul(size.size().unwrap_or(16)))
    }

    /// The physical axes that take up room, as the logical axes in `order` list them.
    fn factors(&self, order: &[usize]) -> impl Iterator<Item = usize> {
        order
            .iter()
            .flat_map(|&axis| &self.axes[axis])
            .copied()
            .filter(|&axis| self.physical.dim(axis) != 1)
    }

    /// How many elements [`Pending::in_order`] would have to move at run time.
    pub fn cost(&self, order: &[usize]) -> usize {
        if self.is_constant() || self.factors(order).is_sorted() { 0 } else { self.weight() }
    }

    /// The order of the logical axes that is closest to how the data lies.
    pub fn natural_order(&self) -> Vec<usize> {
        let mut position = None;
        let place = |factors: &Factors| {
            // An axis with no physical counterpart stays with the one before it.
            position = factors.last().copied().or(position);
            position
        };
        let positions: Vec<_> = self.axes.iter().map(place).collect();
        let mut order: Vec<_> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| positions[axis]);
        order
    }

    /// The tensor whose axis `i` is the logical axis `order[i]`.
    pub fn in_order(&self, order: &[usize]) -> Val<'b> {
        let listed: Few<_> = order.iter().flat_map(|&axis| &self.axes[axis]).copied().collect();
        let unlisted = (0..self.physical.rank()).filter(|axis| !listed.contains(axis));
        let perm: Few<_> = unlisted.chain(listed.iter().copied()).collect();
        let moved = if perm.is_sorted() { self.physical } else { self.physical.transpose(&perm) };
        moved.reshape(&order.iter().map(|&axis| self.dim(axis)).collect::<Few<_>>())
    }

    pub fn logical(&self) -> Val<'b> {
        self.in_order(&(0..self.rank()).collect::<Few<_>>())
    }

    pub fn transposed(&self, perm: &[usize]) -> Pending<'b> {
        Pending { physical: self.physical, axes: permuted(&self.axes, perm) }
    }

    /// Splits physical axes where the new shape cuts through them. If it cuts unevenly, the
    /// permutation has to be carried out first.
    pub fn reshaped(&self, shape: &[Dim]) -> Pending<'b> {
        let logical: Vec<_> = (0..self.rank()).collect();
        let lazily = (self.cost(&logical) > 0).then(|| self.split(shape, &logical)).flatten();
        lazily.unwrap_or_else(|| self.logical().reshape(shape).into())
    }

    fn split(&self, shape: &[Dim], logical: &[usize]) -> Option<Pending<'b>> {
        // Each piece is a physical axis, a part of it, and the logical axis that it goes to.
        let mut pieces: Vec<(usize, Dim, usize)> = vec![];
        let mut factors = self.factors(logical);
        let (mut source, mut left) = (0, Dim::ONE);
        for (target, mut needed) in shape.iter().copied().enumerate() {
            while needed != 1 {
                if left == 1 {
                    source = factors.next()?;
                    left = self.physical.dim(source);
                }
                let size = [left, needed]
                    .into_iter()
                    .find(|&size| left % size == 0 && needed % size == 0)?;
                pieces.push((source, size, target));
                (left, needed) = (left / size, needed / size);
            }
        }
        let mut lying: Vec<_> = (0..pieces.len()).collect();
        lying.sort_by_key(|&piece| pieces[piece].0);
        let mut axes = vec![Factors::new(); shape.len()];
        pieces
            .iter()
            .zip(inverse(&lying))
            .for_each(|(piece, position)| axes[piece.2].push(position));
        let sizes: Vec<_> = lying.iter().map(|&piece| pieces[piece].1).collect();
        Some(Pending { physical: self.physical.reshape(&sizes), axes })
    }

    /// Reorders the elements along `axis` to be as they lie, and those along `partner_axis` of the
    /// partner to match. A sum of products over the two axes stays the same.
    pub fn untangled(
        &self,
        axis: usize,
        partner: Val<'b>,
        partner_axis: usize,
    ) -> (Pending<'b>, Val<'b>) {
        let factors = &self.axes[axis];
        if factors.is_sorted() {
            return (self.clone(), partner);
        }
        let sizes: Vec<_> = factors.iter().map(|&factor| self.physical.dim(factor)).collect();
        let parts = partner_axis..partner_axis + sizes.len();
        let mut perm: Vec<_> = (0..partner.rank() + sizes.len() - 1).collect();
        perm[parts.clone()].sort_by_key(|&part| factors[part - partner_axis]);
        let mut sorted = self.clone();
        sorted.axes[axis].sort_unstable();
        (
            sorted,
            partner.regroup(partner_axis..partner_axis + 1, &sizes).transpose(&perm).merge(parts),
        )
    }
}
