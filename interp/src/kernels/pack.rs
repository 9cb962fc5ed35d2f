//! Lays the right side of a matrix product out in the order in which the microkernel reads it.
//!
//! The columns are cut into panels a few vectors wide, and a panel's rows follow one another. The
//! last panel may be narrower, and is filled up to a whole vector with zeros.

use std::ops::Range;

use super::copy::Matrix;
use super::memory::{Memory, Place, distance};
use super::simd::{Isa, Vector};
use super::team::Team;

/// The sizes of one packed matrix, in lanes.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    pub depth: usize,
    pub columns: usize,
    /// The columns with the zeros after them.
    pub padded: usize,
    pub width: usize,
}

impl Panels {
    pub fn new(isa: Isa, depth: usize, columns: usize) -> Panels {
        let (lanes, most) = isa.widths();
        let vectors = columns.div_ceil(lanes);
        let width = vectors.div_ceil(vectors.div_ceil(most)) * lanes;
        Panels { depth, columns, padded: vectors * lanes, width }
    }

    pub fn count(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    pub fn lanes(&self) -> usize {
        self.depth * self.padded
    }

    pub fn columns_of(&self, panel: usize) -> Range<usize> {
        panel * self.width..self.columns.min((panel + 1) * self.width)
    }

    /// The lanes in a row of the panel.
    pub fn pitch(&self, panel: usize) -> usize {
        self.width.min(self.padded - panel * self.width)
    }

    /// Where a row of a panel starts.
    pub fn position(&self, panel: usize, row: usize) -> usize {
        panel * self.width * self.depth + row * self.pitch(panel)
    }
}

pub struct Pack {
    /// `[batch, depth, columns]` lanes.
    pub from: Place,
    /// Dense `[batch, lanes]`.
    pub to: Place,
    pub panels: Panels,
}

impl Pack {
    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (panels, view) = (self.panels, &self.from.view);
        team.for_each(view.shape[0] * panels.count(), &|task, _| {
            let (batch, panel) = (task / panels.count(), task % panels.count());
            let (columns, pitch) = (panels.columns_of(panel), panels.pitch(panel));
            let from = Matrix {
                start: memory.start(&self.from),
                strides: [view.strides[1], view.strides[2]],
            };
            let start = memory
                .start::<i32>(&self.to)
                .wrapping_add(batch * panels.lanes() + panels.position(panel, 0));
            let to = Matrix { start: start.cast(), strides: [pitch as isize, 1] };
            unsafe {
                if columns.len() < pitch {
                    start.write_bytes(0, panels.depth * pitch);
                }
                from.at(distance(view, 1, batch), 0, columns.start, 4).copy_to::<V>(
                    to,
                    [panels.depth, columns.len()],
                    4,
                );
            }
        });
    }
}
