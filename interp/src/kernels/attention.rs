//! A product, a loop over its rows and a second product, run a band of rows at a time.
//!
//! The scores between the three are the largest tensor of a transformer. Here only one band of them
//! exists for each thread, and that stays in the cache.

use super::epilogue::Rows;
use super::memory::{Memory, Place};
use super::nest::Nest;
use super::product::Product;
use super::simd::Vector;
use super::team::Team;

const BAND_ROWS: usize = 48;

/// The first product writes the scores as dense rows of lanes. The loop replaces them, reading each
/// before it writes it, and the second product reads them. All have the same rows and batch.
pub struct Attention {
    pub scores: Product,
    pub softmax: Nest,
    pub mix: Product,
}

impl Attention {
    fn band_buffer(&self) -> usize {
        self.softmax.output.buffer
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &Place> {
        let all = self.scores.reads().chain(&self.softmax.inputs).chain(self.mix.reads());
        all.filter(|place| place.buffer != self.band_buffer())
    }

    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (batches, columns) = (self.mix.input.shape()[0], self.softmax.columns());
        let rows = self.softmax.output.view.len() / columns / batches;
        let (bands, tilings) =
            (rows.div_ceil(BAND_ROWS), [&self.scores, &self.mix].map(|each| each.tiling::<V>(1)));
        let height = rows.div_ceil(bands).next_multiple_of(6).min(rows);
        let bands = rows.div_ceil(height);
        team.for_each(batches * bands, &|task, scratch| {
            let (first, row) = (task / bands * rows, task % bands * height);
            let band = first + row..first + rows.min(row + height);
            let start = scratch.band.reserve(height * columns).wrapping_sub(band.start * columns);
            let memory = &memory.with_start(self.band_buffer(), start.cast());
            unsafe {
                self.scores.task::<V>(
                    memory,
                    &tilings[0],
                    band.clone(),
                    0..self.scores.panels.count(),
                    scratch,
                );
                self.softmax.run_part::<V>(
                    memory,
                    band.clone(),
                    0..columns,
                    Rows::NONE,
                    &mut scratch.workspace,
                );
                self.mix.task::<V>(memory, &tilings[1], band, 0..self.mix.panels.count(), scratch);
            }
        });
    }
}
