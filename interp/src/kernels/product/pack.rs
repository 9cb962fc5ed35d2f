//! Lays the right side of a matrix product out in panels.

use tosalize_dialects::Result;

use super::panels::PackedMatrices;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::movement::Matrix;
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::team::Team;

pub struct Pack {
    /// `[matrices, depth, columns]` lanes.
    from: Place,
    to: PackedMatrices,
}

impl Pack {
    pub fn new(from: Place, to: PackedMatrices) -> Result<Pack> {
        require(from.dtype() == to.place().dtype(), "one element type on both sides of a copy")?;
        require_sizes(from.sizes()? == to.shape())?;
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
        team.for_each(matrices * panels.count(), &|task, _| {
            let (matrix, panel) = (task / panels.count(), task % panels.count());
            let (columns, pitch) = (panels.columns_of(panel), panels.pitch(panel));
            let from =
                Matrix { start: memory.start(&self.from), strides: self.from.matrix_strides() };
            let from = from.at(self.from.distance(1, matrix), 0, columns.start, 4);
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
