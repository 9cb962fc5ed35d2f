//! Slices as Python writes them: negative positions count from the end, and positions out of range
//! are clamped. A position that is known only at run time makes the length a bounded size.

use tosalize_dialects::{DType, Dim, Result, problem};

use crate::{Val, Windows};

/// Any step past the longest axis picks the same one element.
const MOST_STRIDE: u64 = 1 << 40;

fn stride_of(step: i64) -> usize {
    step.unsigned_abs().min(MOST_STRIDE) as usize
}

impl<'b> Val<'b> {
    /// `self[start:end:step]` along an axis.
    pub fn slice(self, axis: usize, start: Dim, end: Dim, step: i64) -> Val<'b> {
        let [start, end] =
            [start, end].map(|position| self.builder.dims(DType::I64, &[], &[position]));
        self.slice_at(axis, start, end, step)
    }

    /// As [`Val::slice`], where each end is one integer that may be known only at run time.
    pub fn slice_at(self, axis: usize, start: Val<'b>, end: Val<'b>, step: i64) -> Val<'b> {
        let b = self.builder;
        if step == 0 || !start.dtype().is_integer() || !end.dtype().is_integer() {
            return b.fail(problem!(Invalid, "a slice needs integers, and a step other than 0"));
        }
        let [start, end] = [start, end].map(|position| position.reshape(&[]));
        let is_known = start.known_dims().is_some() || step < 0;
        let span = (!is_known).then(|| end.known_difference(start)).flatten();
        if let Some(span) = span.filter(|&span| Dim::ZERO.below(span)) {
            return b.or_poison(self.window(axis, [start, end], span, stride_of(step)));
        }
        let least = if step > 0 { 0 } else { -1 };
        match [start, end].map(|position| self.absolute(axis, position, least)) {
            [Ok(start), Ok(end)] => self.between(axis, start, end, step),
            [Err(problem), _] | [_, Err(problem)] => b.fail(problem),
        }
    }

    /// The positions count from the start of the axis, and may lie outside it.
    fn between(self, axis: usize, start: Dim, end: Dim, step: i64) -> Val<'b> {
        let (size, stride) = (self.dim(axis), stride_of(step));
        // From here on, `low` is the first position that may be picked and `high` is past the last.
        let (low, high) = match step > 0 {
            true => (start.max(0), end.min(size)),
            false => (end.max(-1) + 1, start.max(0).min(size - 1) + 1),
        };
        // TOSA has no empty tensors. To assume that this is none keeps the size a short expression.
        let length = match self.builder.presumes(low + 1, high) {
            true => high - low,
            false => (high - low).max(0),
        };
        let count = length.div_ceil(stride);
        match step > 0 {
            _ if count == 0 => self.section(axis, 0, 0),
            true => self.strided(axis, low, count, stride),
            false => {
                self.strided(axis, high - 1 - (count - 1) * stride, count, stride).reverse(axis)
            }
        }
    }

    /// A position along an axis that may count from its end, as one that does not. One beyond any
    /// axis becomes the nearest outside this one, and one that is computed is at least `least`.
    fn absolute(self, axis: usize, position: Val<'b>, least: i64) -> Result<Dim> {
        const BEYOND_ANY_AXIS: i64 = i32::MAX as i64;
        let (b, size) = (self.builder, self.dim(axis));
        let known = position.known_dims().map(|known| known[0]);
        Ok(match known.map(|known| (known, known.int())) {
            Some((_, Some(BEYOND_ANY_AXIS..))) if size.int().is_none() => size,
            Some((_, Some(from_end))) if from_end < -BEYOND_ANY_AXIS && size.int().is_none() => {
                Dim::from(-1)
            }
            Some((_, Some(from_end @ ..0))) => size + from_end,
            Some((_, Some(from_start))) => from_start.min(MOST_STRIDE as i64).into(),
            Some((known, None)) if known.at_most(0) && b.presumes(known, -1) => known + size,
            Some((known, None)) if !known.at_most(0) && b.presumes(0, known) => known,
            _ => self.clamped(axis, position, least).as_size(least..=size.greatest()?),
        })
    }

    /// A position that is known at run time, in i32, from `least` to the size of the axis.
    fn clamped(self, axis: usize, position: Val<'b>, least: i64) -> Val<'b> {
        let position = position.cast(DType::I64).clamp(-i32::MAX, i32::MAX).cast(DType::I32);
        let size = position.like_dim(self.dim(axis));
        (position + position.less(0).select(size, 0)).max(least).min(size)
    }

    /// A slice whose end is its start plus `span`.
    fn window(self, axis: usize, ends: [Val<'b>; 2], span: Dim, stride: usize) -> Result<Val<'b>> {
        let b = self.builder;
        let (first, length) = match b.meet_window() {
            Windows::Clipped => {
                let [low, high] = ends.map(|position| self.clamped(axis, position, 0));
                (low, (high - low).max(0).as_size(0..=span.min(self.dim(axis)).greatest()?))
            }
            Windows::Whole => {
                b.note(format!(
                    "its length is taken to be {span}, so it must lie within axis {axis}: the source would cut it short, where a run stops"
                ));
                let ([start, end], size) = (ends, ends[0].like_dim(self.dim(axis)));
                let is_inside =
                    (start.at_least(0) | end.less(0)) & start.at_least(-size) & start.less(size);
                (is_inside.select(self.clamped(axis, start, 0), -1), span)
            }
        };
        let positions = b.iota(length.div_ceil(stride));
        Ok(self.take(axis, positions * stride.min(i32::MAX as usize) + first))
    }
}
