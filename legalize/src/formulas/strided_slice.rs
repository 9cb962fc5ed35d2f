//! A subscript as NumPy and TensorFlow write it, as in `x[1, ..., None, ::-1]`.

use tosalize_dialects::{DType, Dim};

use crate::Val;

pub enum SliceEntry<'b> {
    /// As many whole axes as the other entries leave.
    Ellipsis,
    NewAxis,
    /// One position, which may be known only at run time. The axis goes away.
    Index(Val<'b>),
    /// A bound that is absent lies at the end of the axis.
    Range {
        start: Option<Val<'b>>,
        end: Option<Val<'b>>,
        step: i64,
    },
}

pub fn strided_slice<'b>(mut x: Val<'b>, entries: &[SliceEntry<'b>]) -> Val<'b> {
    let mut axis = 0;
    for (index, entry) in entries.iter().enumerate() {
        match *entry {
            SliceEntry::Ellipsis => {
                let takes_an_axis = |later: &&SliceEntry| !matches!(later, SliceEntry::NewAxis);
                axis = x
                    .rank()
                    .saturating_sub(entries[index + 1..].iter().filter(takes_an_axis).count());
            }
            SliceEntry::NewAxis => (x, axis) = (x.unsqueeze(axis), axis + 1),
            SliceEntry::Index(position) => x = x.gather(axis, position),
            SliceEntry::Range { start, end, step } => {
                let [first, last] = if step > 0 { [0, i64::MAX] } else { [i64::MAX, i64::MIN] };
                let [start, mut end] = [(start, first), (end, last)].map(|(given, default)| {
                    given.map_or_else(
                        || x.builder.scalar(DType::I64, default),
                        |x| x.cast(DType::I64),
                    )
                });
                // Backwards from before the first element there is nothing.
                let is_inside = |known: Vec<Dim>| {
                    let from_start = known[0].min(0) + x.dim(axis);
                    !from_start.is_bounded() && !from_start.below(0)
                };
                if step < 0 && !start.known_dims().is_some_and(is_inside) {
                    end = end.except(start.less(-start.like_dim(x.dim(axis))), 0);
                }
                (x, axis) = (x.slice_at(axis, start, end, step), axis + 1);
            }
        }
    }
    x
}
