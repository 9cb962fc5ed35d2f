//! Where the elements of a tensor are.

use std::ops::Range;

use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Result, element_count};

use super::overlap::{Term, can_sum_to};
use crate::kernels::check::{require, sizes_do_not_fit};

/// A strided view of a buffer. Its count of elements, and the position of each in bytes, fit an
/// `isize`, and no position is negative.
#[derive(Clone, Debug)]
pub struct Place {
    buffer: usize,
    dtype: DType,
    view: View,
    /// From the lowest byte of any element to past the highest.
    bytes: Range<usize>,
    len: usize,
}

impl Place {
    pub fn new(buffer: usize, dtype: DType, view: View) -> Result<Place> {
        require(view.strides.len() == view.shape.len(), "a stride for each axis")?;
        let len = element_count(&view.shape)?;
        let bytes = match len {
            0 => 0..0,
            _ => reached_bytes(&view, dtype.size()).ok_or_else(sizes_do_not_fit)?,
        };
        Ok(Place { buffer, dtype, view, bytes, len })
    }

    pub fn with_view(&self, view: View) -> Result<Place> {
        Place::new(self.buffer, self.dtype, view)
    }

    pub fn buffer(&self) -> usize {
        self.buffer
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    pub fn strides(&self) -> &[isize] {
        &self.view.strides
    }

    pub(super) fn bytes(&self) -> Range<usize> {
        self.bytes.clone()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The shape, for a kernel that needs this rank and at least one element.
    pub fn sizes<const RANK: usize>(&self) -> Result<[usize; RANK]> {
        require(self.shape().len() == RANK, "operands of another rank")?;
        require(!self.is_empty(), "operands that are not empty")?;
        Ok(std::array::from_fn(|axis| self.shape()[axis]))
    }

    /// The strides of the last two axes: from one row to the next, and from one column to the next.
    pub fn matrix_strides(&self) -> [isize; 2] {
        *self.strides().last_chunk().expect("a matrix has two axes or more")
    }

    /// How many elements lie between the first and the one at `index`, where `index` counts along
    /// the leading `axes` axes alone.
    #[inline]
    pub fn distance(&self, axes: usize, mut index: usize) -> isize {
        let View { shape, strides, .. } = &self.view;
        let mut distance = 0;
        for axis in (1..axes).rev() {
            distance += (index % shape[axis]) as isize * strides[axis];
            index /= shape[axis];
        }
        if axes == 0 { 0 } else { distance + index as isize * strides[0] }
    }

    /// Whether both name the same elements in the same order.
    pub fn coincides(&self, other: &Place) -> bool {
        (self.buffer, self.dtype) == (other.buffer, other.dtype)
            && self.view.collapsed() == other.view.collapsed()
    }

    /// Whether neighbours along the last axis are neighbours in memory.
    pub fn has_dense_rows(&self) -> bool {
        self.strides().last() == Some(&1) || self.shape().last() == Some(&1)
    }

    /// Whether the elements are 32-bit lanes that lie side by side, in order.
    pub fn is_dense_lanes(&self) -> bool {
        self.dtype.size() == 4 && self.view.is_contiguous()
    }

    /// Whether each axis steps over all that the finer ones reach, so that no two indices name one
    /// element. Slicing, transposing and reshaping a dense tensor keep that true.
    pub fn has_distinct_elements(&self) -> bool {
        let mut axes: Vec<_> = self.axes_in_bytes().collect();
        axes.sort_unstable_by_key(|axis| axis.step);
        let mut reach = 0;
        axes.iter().all(|axis| {
            let steps_over = axis.step > reach;
            reach += axis.step * axis.most;
            steps_over
        })
    }

    /// Whether some byte belongs to both. The parts of a concatenation interleave, and one of them
    /// may be computed from another, so comparing their ranges is not enough.
    pub fn overlaps(&self, other: &Place) -> bool {
        let ranges_meet = self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end;
        // A common byte is some steps up from this one's lowest, and down from the other's highest.
        self.buffer == other.buffer
            && ranges_meet
            && can_sum_to(
                self.axes_in_bytes().chain(other.axes_in_bytes()).collect(),
                other.bytes.end - 1 - self.bytes.start,
            )
    }

    /// The axes that have more than one index, with the bytes of an element as one more.
    fn axes_in_bytes(&self) -> impl Iterator<Item = Term> {
        let size = self.dtype.size();
        let axes = self.shape().iter().zip(self.strides()).filter(|(length, _)| **length > 1);
        let axes = axes.map(move |(length, stride)| Term {
            step: stride.unsigned_abs().saturating_mul(size),
            most: length - 1,
        });
        axes.chain((size > 1).then_some(Term { step: 1, most: size - 1 }))
    }
}

/// Of a view that is not empty. It is `None` if a position is negative or too large.
fn reached_bytes(view: &View, size: usize) -> Option<Range<usize>> {
    let first = isize::try_from(view.offset).ok()?;
    let (mut least, mut greatest) = (first, first);
    for (&length, &stride) in view.shape.iter().zip(&view.strides) {
        let bound = if stride < 0 { &mut least } else { &mut greatest };
        *bound = bound.checked_add(stride.checked_mul(length as isize - 1)?)?;
    }
    let end = greatest.checked_add(1)?.checked_mul(size as isize)?;
    Some(usize::try_from(least).ok()? * size..end as usize)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Every view of two short axes with small strides, of bytes and of halves.
    fn small_places() -> Vec<Place> {
        let strides = [-3, 0, 1, 2, 5];
        let mut places = vec![];
        for (dtype, offset) in [(DType::I8, 9), (DType::I8, 12), (DType::I16, 6)] {
            for shape in [[1, 1], [2, 3], [3, 2]] {
                for strides in strides.into_iter().flat_map(|a| strides.map(|b| vec![a, b])) {
                    let view = View { offset, shape: shape.into(), strides };
                    places.extend(Place::new(0, dtype, view));
                }
            }
        }
        places
    }

    fn bytes_of(place: &Place) -> BTreeSet<usize> {
        let size = place.dtype.size();
        let starts = (0..place.len()).map(|index| place.view.position(index) * size);
        starts.flat_map(|start| start..start + size).collect()
    }

    #[test]
    fn the_range_and_the_overlaps_are_those_of_the_listed_bytes() {
        let places = small_places();
        let listed: Vec<_> = places.iter().map(bytes_of).collect();
        for (place, bytes) in places.iter().zip(&listed) {
            assert_eq!(place.bytes, *bytes.first().unwrap()..bytes.last().unwrap() + 1);
            let are_distinct = bytes.len() == place.len() * place.dtype.size();
            assert!(are_distinct || !place.has_distinct_elements(), "{place:?}");
            for (other, others) in places.iter().zip(&listed) {
                assert_eq!(
                    place.overlaps(other),
                    !bytes.is_disjoint(others),
                    "{place:?} {other:?}"
                );
            }
        }
    }

    #[test]
    fn a_position_that_is_negative_or_overflows_is_refused() {
        let views = [
            (1, vec![3], vec![-1]),
            (usize::MAX, vec![1], vec![1]),
            // These wrap around to small positions.
            (0, vec![5], vec![1 << 62]),
            (0, vec![2], vec![1 << 62]),
            (0, vec![2; 4], vec![1 << 62; 4]),
            (0, vec![1 << 32, 1 << 32], vec![0, 0]),
            (0, vec![2, 2], vec![1]),
        ];
        for (offset, shape, strides) in views {
            let view = View { offset, shape, strides };
            assert!(Place::new(0, DType::F32, view.clone()).is_err(), "{view:?}");
        }
    }
}
