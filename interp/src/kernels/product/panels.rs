//! The order in which the microkernel reads the right side of a product.
//!
//! The columns are cut into panels a few vectors wide, and a panel's rows follow one another. The
//! last panel may be narrower, and is filled up to a whole vector with zeros.
#![deny(unsafe_code)]

use std::ops::Range;

use tosalize_dialects::Result;

use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::Isa;

/// A place with room for some matrices in the panels of one instruction set.
pub struct PackedMatrices {
    place: Place,
    isa: Isa,
    panels: Panels,
}

/// The sizes of one packed matrix, in lanes.
#[derive(Clone, Copy)]
pub(super) struct Panels {
    depth: usize,
    columns: usize,
    /// The columns with the zeros after them.
    padded: usize,
    width: usize,
}

impl PackedMatrices {
    /// `place` is `[matrices, depth, room]`, where the room holds the columns as whole vectors.
    pub fn new(isa: Isa, place: Place, columns: usize) -> Result<PackedMatrices> {
        let ([_, depth, room], (lanes, most_vectors)) = (place.sizes()?, isa.widths());
        require(place.is_dense_lanes(), "weights that are dense lanes")?;
        let vectors = columns.div_ceil(lanes);
        require_sizes((1..=room / lanes).contains(&vectors))?;
        let width = vectors.div_ceil(vectors.div_ceil(most_vectors)) * lanes;
        let panels = Panels { depth, columns, padded: vectors * lanes, width };
        Ok(PackedMatrices { place, isa, panels })
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    pub(super) fn isa(&self) -> Isa {
        self.isa
    }

    pub(super) fn panels(&self) -> Panels {
        self.panels
    }

    /// The matrices, their depth and their columns.
    pub(super) fn shape(&self) -> [usize; 3] {
        [self.place.shape()[0], self.panels.depth, self.panels.columns]
    }

    /// The address of one matrix. It has [`Panels::lanes`] lanes inside the place.
    pub(super) fn start(&self, memory: &Memory, matrix: usize) -> *mut i32 {
        memory.start::<i32>(&self.place).wrapping_add(matrix * self.panels.lanes())
    }
}

impl Panels {
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The lanes in a row of the widest panel.
    pub fn width(&self) -> usize {
        self.width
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
