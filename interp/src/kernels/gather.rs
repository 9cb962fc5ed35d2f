//! GATHER, which reads only the rows that it needs.

use tosalize_dialects::Result;

use super::copy::Matrix;
use super::memory::{Memory, Place, distance};
use super::simd::Vector;
use super::team::Team;
use crate::reference::layout::checked_index;

const TASK_ELEMENTS: usize = 1 << 13;

pub struct Gather {
    pub values: Place,
    pub indices: Place,
    pub output: Place,
}

impl Gather {
    /// Whether the sizes of the operands fit one another.
    pub(super) fn is_consistent(&self) -> bool {
        let (values, indices) = (self.values.shape(), self.indices.shape());
        values[0] == indices[0] && self.output.shape() == [indices[0], indices[1], values[2]]
    }

    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) -> Result<()> {
        let (values, indices) = (&self.values.view, &self.indices.view);
        let (batches, rows, width) = (indices.shape[0], indices.shape[1], self.output.shape()[2]);
        let index = |batch: usize, row: usize| unsafe {
            let skipped = batch as isize * indices.strides[0] + row as isize * indices.strides[1];
            memory.start::<i32>(&self.indices).offset(skipped).read()
        };
        for batch in 0..if indices.strides[0] == 0 { 1 } else { batches } {
            (0..rows)
                .try_for_each(|row| checked_index(index(batch, row), values.shape[1]).map(drop))?;
        }
        if width == 1 {
            // SAFETY: the caller has checked the places, and the indices are in range.
            unsafe {
                match self.output.dtype.size() {
                    1 => self.pick_elements::<u8>(memory, team),
                    2 => self.pick_elements::<u16>(memory, team),
                    4 => self.pick_elements::<u32>(memory, team),
                    _ => self.pick_elements::<u64>(memory, team),
                }
            }
            return Ok(());
        }
        let (size, together) = (self.output.dtype.size(), TASK_ELEMENTS.div_ceil(width));
        team.for_each((batches * rows).div_ceil(together), &|task, _| {
            let (mut batch, mut row) = (task * together / rows, task * together % rows);
            for _ in 0..together.min(batches * rows - task * together) {
                let line = |place: &Place, row: usize| {
                    let strides = [place.view.strides[1], place.view.strides[2]];
                    Matrix { start: memory.start(place), strides }.at(
                        distance(&place.view, 1, batch),
                        row,
                        0,
                        size,
                    )
                };
                let (from, to) =
                    (line(&self.values, index(batch, row) as usize), line(&self.output, row));
                unsafe { from.copy_to::<V>(to, [1, width], size) };
                (batch, row) = if row + 1 == rows { (batch + 1, 0) } else { (batch, row + 1) };
            }
        });
        Ok(())
    }

    /// For rows of one element, which are too short to be worth a call each.
    ///
    /// # Safety
    ///
    /// The places must lie inside `memory`, with elements of the size of `T`, and each index must
    /// be in range.
    unsafe fn pick_elements<T>(&self, memory: &Memory, team: &Team) {
        let (batches, rows) = (self.indices.shape()[0], self.indices.shape()[1]);
        let [values, indices, output] =
            [&self.values, &self.indices, &self.output].map(|place| &place.view.strides[..2]);
        team.for_each((batches * rows).div_ceil(TASK_ELEMENTS), &|task, _| {
            let (from, to) = (memory.start::<T>(&self.values), memory.start::<T>(&self.output));
            let positions = memory.start::<i32>(&self.indices);
            let elements = task * TASK_ELEMENTS..(batches * rows).min((task + 1) * TASK_ELEMENTS);
            for batch in elements.start / rows..elements.end.div_ceil(rows) {
                let first = batch * rows;
                let own_rows = elements.start.max(first) - first..rows.min(elements.end - first);
                let at =
                    |strides: &[isize], row: isize| batch as isize * strides[0] + row * strides[1];
                for row in own_rows.map(|row| row as isize) {
                    // SAFETY: each offset is that of an element of its place.
                    unsafe {
                        let index = positions.offset(at(indices, row)).read() as isize;
                        to.offset(at(output, row)).write(from.offset(at(values, index)).read());
                    }
                }
            }
        });
    }
}
