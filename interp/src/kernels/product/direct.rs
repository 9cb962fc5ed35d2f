//! Convolutions and matrix products, as one blocked product with packed weights.
//!
//! A row of the left side is an output pixel, and its depth is the channels of each tap in turn. A
//! task takes a band of rows and some panels. It goes through the depth in parts, so that the band
//! and one part of a panel stay in the second-level cache while the next part is being fetched.

use std::ops::Range;

use tosalize_dialects::{DType, Result};

use super::microkernel::{Strip, block_rows};
use super::panels::PackedMatrices;
use super::tiling::{Part, ProductSizes, Tiling};
use crate::kernels::check::{require, require_sizes};
use crate::kernels::fused::{Epilogue, Sink};
use crate::kernels::memory::{Memory, Place, Scratch};
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::slide::{Slide, checked_totals};
use crate::kernels::team::Team;

pub struct Product {
    /// `[batch, depth, height, width, channels]` with dense rows, of f32 or of `i16` pairs.
    input: Place,
    slides: [Slide; 3],
    /// One matrix, or one for each of the batch, with a row for each channel of each tap.
    weights: PackedMatrices,
    /// It has a row for each output pixel, and the columns of the weights.
    epilogue: Epilogue,
    /// The rows that are multiplied with each matrix.
    matrix_rows: usize,
    /// What a tap in the padding reads: a zero for each channel, if there is padding.
    zeros: Vec<i32>,
}

impl Product {
    pub fn new(
        input: Place,
        slides: [Slide; 3],
        weights: PackedMatrices,
        epilogue: Epilogue,
    ) -> Result<Product> {
        let [batch, image @ .., channels] = input.sizes::<5>()?;
        require(input.has_dense_rows(), "an input with dense rows")?;
        require(input.dtype() == weights.place().dtype(), "an input with the type of its weights")?;
        let [taps, pixels] = checked_totals(&slides, &image)?;
        let ([matrices, depth, columns], [rows, output_columns]) =
            (weights.shape(), epilogue.matrix_shape());
        require_sizes(taps.checked_mul(channels) == Some(depth) && [1, batch].contains(&matrices))?;
        require_sizes(batch.checked_mul(pixels) == Some(rows) && columns == output_columns)?;
        let zeros = vec![0; if slides.iter().any(Slide::is_padded) { channels } else { 0 }];
        Ok(Product { input, slides, weights, epilogue, matrix_rows: rows / matrices, zeros })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.epilogue.reads().chain([&self.input, self.weights.place()])
    }

    pub fn output(&self) -> &Place {
        self.epilogue.output()
    }

    pub fn isa(&self) -> Isa {
        self.weights.isa()
    }

    pub(super) fn input(&self) -> &Place {
        &self.input
    }

    pub(super) fn slides(&self) -> &[Slide; 3] {
        &self.slides
    }

    pub(super) fn weights(&self) -> &PackedMatrices {
        &self.weights
    }

    pub(super) fn epilogue(&self) -> &Epilogue {
        &self.epilogue
    }

    pub(super) fn channels(&self) -> usize {
        self.input.shape()[4]
    }

    /// # Safety
    ///
    /// The memory must admit this kernel, and `V` must be the vector of its instruction set.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let ([matrices, ..], panels) = (self.weights.shape(), self.weights.panels());
        let tiling = self.tiling::<V>(team.size());
        let Tiling { band_rows, task_panels, streams_weights, .. } = tiling;
        let (bands, across) =
            (self.matrix_rows.div_ceil(band_rows), panels.count().div_ceil(task_panels));
        // Neighbouring tasks go to one thread, so each reads only its share of the larger side.
        let by_panels = panels.lanes() > self.input.len() / matrices && streams_weights;
        team.for_each(matrices * bands * across, &|task, scratch| {
            let (matrix, task) = (task / (bands * across), task % (bands * across));
            let (band, share) = match by_panels {
                true => (task % bands, task / bands),
                false => (task / across, task % across),
            };
            let first = matrix * self.matrix_rows;
            let rows =
                first + band * band_rows..first + self.matrix_rows.min((band + 1) * band_rows);
            let share = share * task_panels..panels.count().min((share + 1) * task_panels);
            // SAFETY: each task has other rows of one matrix, or other panels.
            unsafe { self.task::<V>(memory, &tiling, rows, share, scratch) };
        });
    }

    pub(super) fn tiling<V: Vector>(&self, threads: usize) -> Tiling {
        let ([matrices, ..], panels) = (self.weights.shape(), self.weights.panels());
        let (rows, channels) = (self.matrix_rows, self.channels());
        let block_rows = block_rows::<V>(panels.width() / V::LANES);
        Tiling::new(ProductSizes { matrices, rows, channels, panels, block_rows }, threads)
    }

    /// Computes these rows of the panels in `share`.
    ///
    /// # Safety
    ///
    /// As for [`Product::run`], but the memory need admit only these rows. They must be rows of one
    /// matrix, `share` must be some of the panels, and no other task may have both. The tiling must
    /// be this product's.
    pub(super) unsafe fn task<V: Vector>(
        &self,
        memory: &Memory,
        tiling: &Tiling,
        rows: Range<usize>,
        share: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let (panels, parts, channels) = (self.weights.panels(), &tiling.parts, self.channels());
        self.find_rows(memory, rows.clone(), &mut scratch.addresses);
        let weights = self.weights.start(memory, rows.start / self.matrix_rows).cast_const();
        let part_of = |part: usize, panel: usize| {
            let Part { taps, lanes } = &parts[part];
            let start =
                weights.wrapping_add(panels.position(panel, taps.start * channels + lanes.start));
            start..start.wrapping_add(taps.len() * lanes.len() * panels.pitch(panel))
        };
        // With one part, each panel is finished before the next, and all can use one tile.
        let tile_lanes = rows.len() * panels.width();
        let tile_step = if parts.len() > 1 { tile_lanes } else { 0 };
        let tiles = scratch.tile.reserve(tile_lanes + tile_step * (share.len() - 1));
        for (part, Part { taps, lanes }) in parts.iter().enumerate() {
            for panel in share.clone() {
                let (columns, is_last) = (panels.columns_of(panel), part + 1 == parts.len());
                let tile = tiles.wrapping_add((panel - share.start) * tile_step);
                let tile = Sink::plain(tile, panels.pitch(panel));
                let sink = match is_last {
                    true => self.epilogue.sink(memory, rows.start, columns.start, tile),
                    false => tile,
                };
                let upcoming = match (panel + 1 < share.end, is_last) {
                    _ if !tiling.streams_weights => weights..weights,
                    (true, _) => part_of(part, panel + 1),
                    (false, false) => part_of(part + 1, share.start),
                    (false, true) => part_of(0, share.end % panels.count()),
                };
                let strip = Strip {
                    addresses: &scratch.addresses[taps.start * rows.len()..taps.end * rows.len()],
                    rows: rows.len(),
                    depth: lanes.clone(),
                    weights: part_of(part, panel).start,
                    columns: columns.len(),
                    earlier: (part > 0).then(|| tile.rows()),
                    sink: &sink,
                    upcoming: upcoming.start.cast()..upcoming.end.cast(),
                };
                // SAFETY: each address has all the channels, of a pixel or of `zeros`. The panels
                // were made for `V`, so the rows of the weights and of the tile are the columns as
                // whole vectors. `new` has checked that the epilogue has these rows and columns.
                unsafe {
                    match self.input.dtype() {
                        DType::F32 => strip.multiply::<V, true>(),
                        _ => strip.multiply::<V, false>(),
                    }
                    if is_last {
                        self.epilogue.finish::<V>(memory, rows.clone(), columns, &sink);
                    }
                }
            }
        }
    }

    /// Lists, for each tap in turn, the address that it meets for each of the rows.
    fn find_rows(&self, memory: &Memory, rows: Range<usize>, addresses: &mut Vec<*const i32>) {
        let ([deep, down, across], strides) = (self.slides, self.input.strides());
        addresses.clear();
        addresses.resize(deep.taps * down.taps * across.taps * rows.len(), self.zeros.as_ptr());
        let mut row = rows.start;
        while row < rows.end {
            let (line, x) = (row / across.outputs, row % across.outputs);
            let (plane, y) = (line / down.outputs, line % down.outputs);
            let (image, z) = (plane / deep.outputs, plane % deep.outputs);
            let end = across.outputs.min(x + rows.end - row);
            let start =
                memory.start::<i32>(&self.input).wrapping_offset(image as isize * strides[0]);
            let (planes, lines) = (deep.taps_inside(z), down.taps_inside(y));
            for k in 0..across.taps {
                let inside = across.outputs_inside(k);
                let pixels = inside.start.clamp(x, end)..inside.end.clamp(x, end);
                for (i, j) in planes.clone().flat_map(|i| lines.clone().map(move |j| (i, j))) {
                    let skipped =
                        deep.position(z, i) * strides[1] + down.position(y, j) * strides[2];
                    let mut address = start
                        .wrapping_offset(skipped + across.position(pixels.start, k) * strides[3]);
                    let first =
                        ((i * down.taps + j) * across.taps + k) * rows.len() + row - rows.start;
                    for entry in &mut addresses[first + pixels.start - x..first + pixels.end - x] {
                        *entry = address;
                        address = address.wrapping_offset(across.stride as isize * strides[3]);
                    }
                }
            }
            row += end - x;
        }
    }
}
