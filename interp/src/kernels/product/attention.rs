//! A product, a loop over its rows and a second product, run a band of rows at a time.
//!
//! The scores between the three are the largest tensor of a transformer. Here only one band of them
//! exists for each thread, and that stays in the cache.

use tosalize_dialects::Result;

use super::direct::Product;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::fused::Nest;
use crate::kernels::memory::{LaneRows, Memory, Place};
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::slide::Slide;
use crate::kernels::team::Team;

const BAND_ROWS: usize = 48;
/// A band is whole blocks of the microkernel, where that takes its widest panels.
const BLOCK_ROWS: usize = 6;

/// The first product writes the scores. The loop replaces them, reading each before it writes it,
/// and the second product reads them.
///
/// The scores' buffer has no memory. Each kernel sees it as the same dense rows of lanes, and
/// touches only row `r` of it for row `r` of its output, so a task needs only its band.
pub struct Attention {
    scores: Product,
    softmax: Nest,
    mix: Product,
}

impl Attention {
    pub fn new(scores: Product, softmax: Nest, mix: Product) -> Result<Attention> {
        require(scores.isa() == mix.isa(), "panels that were made for its instruction set")?;
        let ([rows, columns], buffer) = (softmax.matrix_shape(), softmax.output().buffer());
        require_sizes(scores.epilogue().matrix_shape() == [rows, columns])?;
        require_sizes([mix.epilogue().matrix_shape()[0], mix.tap_lanes()] == [rows, columns])?;
        require_sizes(scores.input().shape()[0] == mix.input().shape()[0])?;

        let is_in_band = |place: &&Place| place.buffer() == buffer;
        let is_all_scores = |place: &Place| {
            is_in_band(&place) && place.is_dense_lanes() && place.view().offset == 0
        };
        let are_dense = [scores.output(), softmax.output(), mix.input()]
            .into_iter()
            .chain(softmax.inputs().iter().filter(is_in_band))
            .all(is_all_scores);
        let is_by_rows = mix.slides().iter().all(Slide::is_pointwise);
        require(are_dense && is_by_rows, "scores in dense rows of one buffer")?;
        let is_shared = scores
            .reads()
            .chain(mix.epilogue().reads())
            .chain([mix.weights().place(), mix.output()])
            .any(|place| is_in_band(&place));
        require(!is_shared, "a buffer that holds only the scores")?;
        Ok(Attention { scores, softmax, mix })
    }

    /// All but the scores.
    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        let all = self.scores.reads().chain(self.softmax.inputs()).chain(self.mix.reads());
        all.filter(|place| place.buffer() != self.band_buffer())
    }

    pub fn output(&self) -> &Place {
        self.mix.output()
    }

    pub fn isa(&self) -> Isa {
        self.mix.isa()
    }

    fn band_buffer(&self) -> usize {
        self.softmax.output().buffer()
    }

    /// # Safety
    ///
    /// The memory must admit this kernel, and `V` must be the vector of its instruction set.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (batches, [all_rows, columns]) =
            (self.mix.input().shape()[0], self.softmax.matrix_shape());
        let rows = all_rows / batches;
        let height = rows.div_ceil(rows.div_ceil(BAND_ROWS)).next_multiple_of(BLOCK_ROWS).min(rows);
        let bands = rows.div_ceil(height);
        let [scores_tiling, mix_tiling] = [&self.scores, &self.mix].map(|each| each.tiling::<V>(1));
        let all_panels = |product: &Product| 0..product.weights().panels().count();
        team.for_each(batches * bands, &|task, scratch| {
            let (first, row) = (task / bands * rows, task % bands * height);
            let band = first + row..first + rows.min(row + height);
            let start = scratch.band.reserve(height * columns).wrapping_sub(band.start * columns);
            let memory = &memory.with_start(self.band_buffer(), start.cast());
            // SAFETY: the band is whole rows of one of the batch, and no other task has them. `new`
            // has checked that, of the scores, the kernels touch only these rows, and `start` puts
            // them in this thread's scratch. The memory admits the other places.
            unsafe {
                self.scores.task::<V>(
                    memory,
                    &scores_tiling,
                    band.clone(),
                    all_panels(&self.scores),
                    scratch,
                );
                self.softmax.run_part::<V>(memory, band.clone(), 0..columns, LaneRows::NONE);
                self.mix.task::<V>(memory, &mix_tiling, band, all_panels(&self.mix), scratch);
            }
        });
    }
}
