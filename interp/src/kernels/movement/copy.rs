//! Copies one strided view to another.

use tosalize_dialects::Result;
use tosalize_dialects::strided::collapse_together;

use super::matrix::{Matrix, SQUARE};
use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::Vector;
use crate::kernels::team::Team;

const TASK_ELEMENTS: usize = 1 << 14;

pub struct StridedCopy {
    /// Both have the same shape, with two axes or more.
    from: Place,
    to: Place,
}

impl StridedCopy {
    pub fn new(from: &Place, to: &Place) -> Result<StridedCopy> {
        require(from.dtype() == to.dtype(), "one element type on both sides of a copy")?;
        require(!to.is_empty(), "operands that are not empty")?;
        require_sizes(from.shape() == to.shape())?;
        require(to.has_distinct_elements(), "an output without repeated elements")?;
        let mut views = collapse_together(&[from.view().clone(), to.view().clone()]);
        for view in &mut views {
            while view.shape.len() < 2 {
                view.shape.insert(0, 1);
                view.strides.insert(0, 0);
            }
        }
        // The last two axes should be those along which the two sides are dense.
        let mut order: Vec<_> = (0..views[0].shape.len()).collect();
        let last = order.len() - 1;
        if let Some(dense) =
            views.iter().find_map(|view| view.strides[..last].iter().position(|&s| s == 1))
        {
            order[dense..last].rotate_left(1);
        }
        Ok(StridedCopy {
            from: from.with_view(views[0].transposed(&order))?,
            to: to.with_view(views[1].transposed(&order))?,
        })
    }

    pub fn input(&self) -> &Place {
        &self.from
    }

    pub fn output(&self) -> &Place {
        &self.to
    }

    /// # Safety
    ///
    /// The memory must admit this kernel.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (to, size) = (self.to.view(), self.to.dtype().size());
        let outer = to.shape.len() - 2;
        let [rows, columns] = [to.shape[outer], to.shape[outer + 1]];
        let width = columns.min(TASK_ELEMENTS / rows.min(SQUARE));
        let height = rows.min((TASK_ELEMENTS / width).next_multiple_of(SQUARE));
        let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
        let (parts, together) =
            (to.len() / (rows * columns) * down * across, TASK_ELEMENTS.div_ceil(height * width));
        team.for_each(parts.div_ceil(together), &|task, _| {
            for part in task * together..parts.min((task + 1) * together) {
                let (row, column) = (part / across % down * height, part % across * width);
                let matrix = |place: &Place| {
                    let strides = [place.strides()[outer], place.strides()[outer + 1]];
                    let whole = Matrix { start: memory.start(place), strides };
                    whole.at(place.distance(outer, part / across / down), row, column, size)
                };
                let shape = [height.min(rows - row), width.min(columns - column)];
                // SAFETY: both places have one shape and one type, and `shape` ends with them. The
                // parts do not meet, and the elements of the output are distinct.
                unsafe { matrix(&self.from).copy_to::<V>(matrix(&self.to), shape, size) };
            }
        });
    }
}
