//! Sizes that the graph computes at run time, within known bounds.
//!
//! Each is a symbol, so formulas work on it as on any open size, and
//! [`pad_to_bound`](crate::passes::pad_to_bound) makes the graph static afterwards. Unlike other
//! open sizes it may be 0 or 1, and nobody can keep to a guard on it. So a guard may say only what
//! the source needs too, and a formula that would pick the usual case asks [`Builder::presumes`].

use std::ops::RangeInclusive;

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, Op, Result, Scalar, Value};

use super::{Builder, Located, Val};

/// What a slice is whose start is known only at run time, and whose end lies a fixed way on.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Windows {
    /// One that passes the end of its axis is cut short, so its length is a bounded size.
    #[default]
    Clipped,
    /// It has its full length, and one that does not fit stops a run.
    Whole,
}

impl Builder {
    /// Whether `left <= right` holds, or may be taken to. A bounded size needs a proof.
    pub fn presumes(&self, left: impl Into<Dim>, right: impl Into<Dim>) -> bool {
        let (left, right) = (left.into(), right.into());
        match left.is_bounded() || right.is_bounded() {
            true => left.at_most(right),
            false => self.assuming(|guards| guards.at_most(left, right)),
        }
    }

    pub fn set_windows(&self, windows: Windows) {
        self.state.borrow_mut().windows = windows;
    }

    /// For a formula that is about to build a window.
    pub(crate) fn meet_window(&self) -> Windows {
        let mut state = self.state.borrow_mut();
        state.has_windows = true;
        state.windows
    }

    pub fn has_windows(&self) -> bool {
        self.state.borrow().has_windows
    }

    /// The value behind the first bounded symbol of a size, outside any region.
    pub fn source_of(&self, size: Dim) -> Option<Val<'_>> {
        let (symbols, state) = (size.symbols(), self.state.borrow());
        let (id, _) = state.frames[0].graph.nodes().find(|(_, node)| {
            matches!(node.op, Op::Nn(Nn::DefineSize { size }) if symbols.contains(&size.symbols()[0]))
        })?;
        Some(Val { builder: self, slot: Some(Located { depth: 0, value: Value::new(id, 0) }) })
    }

    /// The operands of an elementwise operator, if a bounded size has to be stretched to suit another.
    pub(super) fn stretch_bounded<'b>(&'b self, operands: &[Val<'b>]) -> Option<Vec<Val<'b>>> {
        if self.state.borrow().bounded_sizes == 0 {
            return None;
        }
        let rank = operands.iter().map(|operand| operand.rank()).max()?;
        let (mut all, mut has_changed): (Vec<_>, _) =
            (operands.iter().map(|operand| operand.with_rank(rank)).collect(), false);
        for axis in 0..rank {
            let sizes: Vec<_> = all.iter().map(|x| x.dim(axis)).filter(|&size| size != 1).collect();
            if sizes.iter().any(|size| size.is_bounded()) && sizes.iter().any(|&s| s != sizes[0]) {
                let joint = sizes.into_iter().reduce(|a, b| self.joint_size(a, b))?;
                for x in &mut all {
                    let stretched = x.stretched_if_single(axis, joint);
                    has_changed |= !std::mem::replace(x, stretched).is_same(stretched);
                }
            }
        }
        has_changed.then_some(all)
    }

    /// What two sizes broadcast to, where a bounded one may turn out to be 1.
    pub(super) fn joint_size(&self, a: Dim, b: Dim) -> Dim {
        match (a.is_bounded(), b.is_bounded()) {
            _ if a == b || b == 1 => a,
            (_, false) => b,
            (false, true) if a == 1 => b,
            (false, true) => a,
            (true, true) => {
                let [first, second] = [a, b].map(|size| self.dims(DType::I32, &[], &[size]));
                let most = a.bounds().1.max(b.bounds().1).min(i32::MAX.into());
                first.equal(1).select(second, first).as_size(0..=most as i64)
            }
        }
    }
}

impl<'b> Val<'b> {
    /// This one integer as a size. The caller keeps it in the range.
    pub fn as_size(self, range: RangeInclusive<i64>) -> Dim {
        let (b, value) = (self.builder, self.reshape(&[]).cast(DType::I32));
        if let Some(known) = value.known_dims() {
            return known[0];
        }
        let Some(local) = b.local(value).filter(|_| range.start() < range.end()) else {
            return Dim::from(*range.start());
        };
        let key = (local, range.clone());
        if let Some(known) = b.in_frame(|frame| frame.sizes.get(&key).copied()) {
            return known;
        }
        b.state.borrow_mut().bounded_sizes += 1;
        let size = Dim::bounded(&format!("count{}", b.state.borrow().bounded_sizes), range);
        b.push_single(Op::Nn(Nn::DefineSize { size }), &[value], value.ty());
        b.in_frame(|frame| frame.sizes.insert(key, size));
        size
    }

    /// As [`Val::as_size`], for a value of the model's. One that is not from 0 to `most` stops a run.
    pub fn as_size_up_to(self, most: Dim) -> Result<Dim> {
        if let Some(&[known]) = self.known_dims().as_deref() {
            return Ok(known);
        }
        let is_valid = self.at_least(0) & self.at_most(self.like_dim(most));
        Ok(self.stopping_unless(is_valid).as_size(0..=most.greatest()?))
    }

    /// As [`Val::known_dims`], where an element may also be a count of a mask, or be capped by a number.
    pub fn bounded_dims(self) -> Option<Vec<Dim>> {
        const MOST_ELEMENTS: usize = 64;
        self.known_dims().or_else(|| {
            let count = self
                .len()
                .size()
                .filter(|&count| count <= MOST_ELEMENTS && self.dtype().is_integer())?;
            let (least, most) = self.interval()?;
            let range = least.max(i32::MIN.into())..=i32::try_from(most).ok()?.into();
            let size = |index: usize| {
                let element = self.flatten().pick(0, index);
                let within = || element.max(*range.start()).as_size(range.clone());
                element.known_difference(element.like(0)).unwrap_or_else(within)
            };
            Some((0..count).map(size).collect())
        })
    }

    /// With `value` after the end of an axis, as far as the greatest length that it can have.
    pub fn padded_to_bound(self, axis: usize, value: impl Into<Scalar>) -> Val<'b> {
        let size = self.dim(axis);
        match size.is_bounded().then(|| size.greatest()) {
            Some(Ok(most)) => self.pad_axis(axis, 0, Dim::from(most) - size, value),
            Some(Err(problem)) => self.builder.fail(problem),
            None => self,
        }
    }

    /// The same tensor. Unless the one bool holds, an index is out of range, which stops a run.
    pub fn stopping_unless(self, holds: Val<'b>) -> Val<'b> {
        let index = holds.reshape(&[]).select(self.builder.scalar(DType::I32, 0), -1);
        self.flatten().unsqueeze(0).take(0, index).reshape(&self.shape())
    }

    /// With an axis of `size`, which a bounded axis must have already, or else have one entry.
    pub(super) fn stretched_if_single(self, axis: usize, size: Dim) -> Val<'b> {
        let present = self.dim(axis);
        if present == size || !present.is_bounded() {
            return self;
        }
        let [present, wanted] =
            [present, size].map(|size| self.builder.dims(DType::I32, &[], &[size]));
        let own = present.equal(wanted).select(self.builder.iota(size), -1);
        self.take(axis, own.except(present.equal(1), 0))
    }

    /// Notes that no two rows of this matrix are equal.
    pub(crate) fn with_distinct_rows(self) -> Val<'b> {
        let local = self.builder.in_this_frame(self);
        self.builder.in_frame(|frame| frame.with_distinct_rows.extend(local));
        self
    }

    pub(crate) fn has_distinct_rows(self) -> bool {
        let frames = &self.builder.state.borrow().frames;
        self.slot.is_some_and(|slot| frames[slot.depth].with_distinct_rows.contains(&slot.value))
    }
}
