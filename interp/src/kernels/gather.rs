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
}
