//! GATHER, which reads only the rows that it needs.

use tosalize_dialects::{DType, Result};

use super::matrix::Matrix;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::Vector;
use crate::kernels::team::Team;
use crate::reference::layout::checked_index;

const TASK_ELEMENTS: usize = 1 << 13;

pub struct Gather {
    /// `[batch, rows, width]`.
    values: Place,
    /// `[batch, count]` of i32.
    indices: Place,
    /// `[batch, count, width]`.
    output: Place,
}

impl Gather {
    pub fn new(values: Place, indices: Place, output: Place) -> Result<Gather> {
        let ([batch, _, width], [index_batch, count]) = (values.sizes()?, indices.sizes()?);
        require_sizes(batch == index_batch && output.shape() == [batch, count, width])?;
        require(indices.dtype() == DType::I32, "indices of i32")?;
        require(values.dtype() == output.dtype(), "one element type on both sides of a copy")?;
        require(output.has_distinct_elements(), "an output without repeated elements")?;
        Ok(Gather { values, indices, output })
    }

    pub fn reads(&self) -> [&Place; 2] {
        [&self.values, &self.indices]
    }

    pub fn output(&self) -> &Place {
        &self.output
    }

    /// Fails, before it writes anything, if an index is out of range.
    ///
    /// # Safety
    ///
    /// The memory must admit this kernel.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) -> Result<()> {
        let (values, indices) = (self.values.view(), self.indices.view());
        let (batches, rows, width) = (indices.shape[0], indices.shape[1], self.output.shape()[2]);
        // SAFETY: it is called only with a batch and a row of the indices, which are i32.
        let index = |batch: usize, row: usize| unsafe {
            let skipped = batch as isize * indices.strides[0] + row as isize * indices.strides[1];
            memory.start::<i32>(&self.indices).offset(skipped).read()
        };
        for batch in 0..if indices.strides[0] == 0 { 1 } else { batches } {
            (0..rows)
                .try_for_each(|row| checked_index(index(batch, row), values.shape[1]).map(drop))?;
        }
        let has_dense_rows =
            width == 1 || self.values.has_dense_rows() && self.output.has_dense_rows();
        macro_rules! pick_short_rows {
            ($($bytes:literal)+) => {
                match width * self.output.dtype().size() {
                    $($bytes if has_dense_rows => {
                        // SAFETY: a row has this many dense bytes, and the indices were just checked.
                        unsafe { self.pick_rows::<[u8; $bytes]>(memory, team) };
                        return Ok(());
                    })+
                    _ => {}
                }
            };
        }
        pick_short_rows!(1 2 3 4 8 12 16 20 24 32 48 64 128);
        let (size, together) = (self.output.dtype().size(), TASK_ELEMENTS.div_ceil(width));
        team.for_each((batches * rows).div_ceil(together), &|task, _| {
            let (mut batch, mut row) = (task * together / rows, task * together % rows);
            for _ in 0..together.min(batches * rows - task * together) {
                let line = |place: &Place, row: usize| {
                    let strides = [place.strides()[1], place.strides()[2]];
                    Matrix { start: memory.start(place), strides }.at(
                        place.distance(1, batch),
                        row,
                        0,
                        size,
                    )
                };
                let (from, to) =
                    (line(&self.values, index(batch, row) as usize), line(&self.output, row));
                // SAFETY: the index was checked, and cannot have changed since the output lies
                // apart. Both rows have `width` elements of one type, and only this task has this
                // row of the output.
                unsafe { from.copy_to::<V>(to, [1, width], size) };
                (batch, row) = if row + 1 == rows { (batch + 1, 0) } else { (batch, row + 1) };
            }
        });
        Ok(())
    }

    /// For rows that are too short to be worth a call each.
    ///
    /// # Safety
    ///
    /// The memory must admit this kernel, each of whose rows must be the bytes `T`, and each index
    /// must be in range.
    unsafe fn pick_rows<T>(&self, memory: &Memory, team: &Team) {
        let size = self.output.dtype().size() as isize;
        let (batches, rows) = (self.indices.shape()[0], self.indices.shape()[1]);
        let [values, indices, output] =
            [&self.values, &self.indices, &self.output].map(|place| &place.strides()[..2]);
        team.for_each((batches * rows).div_ceil(TASK_ELEMENTS), &|task, _| {
            let (from, to) = (memory.start::<T>(&self.values), memory.start::<T>(&self.output));
            let positions = memory.start::<i32>(&self.indices);
            let elements = task * TASK_ELEMENTS..(batches * rows).min((task + 1) * TASK_ELEMENTS);
            for batch in elements.start / rows..elements.end.div_ceil(rows) {
                let first = batch * rows;
                let task_rows = elements.start.max(first) - first..rows.min(elements.end - first);
                let at =
                    |strides: &[isize], row: isize| batch as isize * strides[0] + row * strides[1];
                for row in task_rows.map(|row| row as isize) {
                    // SAFETY: the batch, the row and the index are inside their places, and only
                    // this task has this element of the output.
                    unsafe {
                        let index = positions.offset(at(indices, row)).read() as isize;
                        let bytes = from.byte_offset(at(values, index) * size).read();
                        to.byte_offset(at(output, row) * size).write(bytes);
                    }
                }
            }
        });
    }
}
