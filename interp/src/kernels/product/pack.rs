//! Lays the right side of a matrix product out in panels.

use tosalize_dialects::{DType, Result};

use super::panels::PackedMatrices;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::movement::Matrix;
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::team::Team;

pub struct Pack {
    /// `[matrices, depth, columns]` lanes, or bytes with dense columns, of which four make a lane.
    from: Place,
    to: PackedMatrices,
}

impl Pack {
    pub fn new(from: Place, to: PackedMatrices) -> Result<Pack> {
        let [matrices, depth, columns] = to.shape();
        let is_bytes = from.dtype() == DType::I8;
        require_sizes(
            from.sizes()? == [matrices, if is_bytes { 4 * depth } else { depth }, columns],
        )?;
        let fits = if is_bytes {
            from.matrix_strides()[0] == 1
        } else {
            from.dtype() == to.place().dtype()
        };
        require(fits, "one element type on both sides, or bytes with dense columns")?;
        Ok(Pack { from, to })
    }

    pub fn input(&self) -> &Place {
        &self.from
    }

    pub fn output(&self) -> &Place {
        self.to.place()
    }

    pub fn isa(&self) -> Isa {
        self.to.isa()
    }

    /// # Safety
    ///
    /// The memory must admit this kernel.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let ([matrices, depth, _], panels) = (self.to.shape(), self.to.panels());
        team.for_each(matrices * panels.count(), &|task, scratch| {
            let (matrix, panel) = (task / panels.count(), task % panels.count());
            let (columns, pitch) = (panels.columns_of(panel), panels.pitch(panel));
            let from =
                Matrix { start: memory.start(&self.from), strides: self.from.matrix_strides() };
            let size = self.from.dtype().size();
            let mut from = from.at(self.from.distance(1, matrix), 0, columns.start, size);
            // Bytes need not be aligned, so they become lanes in the scratch first.
            if size == 1 {
                let start = scratch.band.reserve(columns.len() * depth).cast::<u8>();
                for column in 0..columns.len() {
                    // SAFETY: a column is `4 * depth` dense bytes, and the scratch has room for each.
                    unsafe {
                        from.at(0, 0, column, 1)
                            .start
                            .copy_to(start.add(column * 4 * depth), 4 * depth)
                    };
                }
                from = Matrix { start, strides: [1, depth as isize] };
            }
            let start = self.to.start(memory, matrix).wrapping_add(panels.position(panel, 0));
            let to = Matrix { start: start.cast(), strides: [pitch as isize, 1] };
            // SAFETY: the panel is `depth` rows of `pitch` lanes inside the output, and is this
            // task's alone. The input has the same depth and these columns, and is of lanes too.
            unsafe {
                if columns.len() < pitch {
                    start.write_bytes(0, depth * pitch);
                }
                from.copy_to::<V>(to, [depth, columns.len()], 4);
            }
        });
    }
}
