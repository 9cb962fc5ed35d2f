//! Convolutions and matrix products, as one blocked product with packed weights.
//!
//! A row of the left side is an output pixel, and its depth is the channels of each tap in turn. A
//! task takes a band of rows and some panels. It goes through the depth in parts, so that the band
//! and one part of a panel stay in the second-level cache while the next part is being fetched.

use std::ops::Range;

use tosalize_dialects::{DType, Result};

use super::bytes::{ByteTerms, Windows};
use super::microkernel::{Dot, Strip, block_rows};
use super::panels::PackedMatrices;
use super::tiling::{Part, ProductSizes, Tiling, parts};
use crate::kernels::check::{require, require_sizes, sizes_do_not_fit};
use crate::kernels::fused::{Epilogue, Sink};
use crate::kernels::memory::{Memory, Place, Scratch};
use crate::kernels::simd::{Isa, MOST_LANES, Vector};
use crate::kernels::slide::{PixelRun, Slide, checked_totals, pixel_runs};
use crate::kernels::team::Team;

pub struct Product {
    /// `[batch, depth, height, width, channels]` with dense rows, of f32, `i16` pairs or bytes.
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
    /// If the input is of bytes. A row of the weights then has four of a segment's bytes.
    bytes: Option<ByteTerms<Place>>,
    /// The taps that are read from one address, and the lanes that they take.
    segment_taps: usize,
    segment_lanes: usize,
    parts: Vec<Part>,
}

impl Product {
    pub fn new(
        input: Place,
        slides: [Slide; 3],
        weights: PackedMatrices,
        epilogue: Epilogue,
    ) -> Result<Product> {
        require(input.dtype() == weights.place().dtype(), "an input with the type of its weights")?;
        Product::checked(input, slides, weights, None, epilogue)
    }

    pub fn of_bytes(
        input: Place,
        slides: [Slide; 3],
        weights: PackedMatrices,
        terms: ByteTerms<Place>,
        epilogue: Epilogue,
    ) -> Result<Product> {
        require(weights.isa().byte_offset().is_some(), "an instruction set with dot products")?;
        require(input.dtype() == DType::I8, "an input of bytes")?;
        require(terms.column_terms.is_dense_lanes(), "terms that are dense lanes")?;
        let [matrices, _, columns] = weights.shape();
        require_sizes(
            terms.column_terms.sizes()? == [matrices, columns.next_multiple_of(MOST_LANES)],
        )?;
        Product::checked(input, slides, weights, Some(terms), epilogue)
    }

    fn checked(
        input: Place,
        slides: [Slide; 3],
        weights: PackedMatrices,
        bytes: Option<ByteTerms<Place>>,
        epilogue: Epilogue,
    ) -> Result<Product> {
        let [batch, image @ .., channels] = input.sizes::<5>()?;
        require(input.has_dense_rows(), "an input with dense rows")?;
        let [taps, pixels] = checked_totals(&slides, &image)?;
        let ([matrices, depth, columns], [rows, output_columns]) =
            (weights.shape(), epilogue.matrix_shape());
        let joins_taps = bytes.as_ref().is_some_and(|terms| terms.joins_taps);
        require(!joins_taps || slides[2].has_no_gaps(), "taps that adjoin, to be joined")?;
        let segment_taps = if joins_taps { slides[2].taps } else { 1 };
        let segment = segment_taps.checked_mul(channels).ok_or_else(sizes_do_not_fit)?;
        let segment_lanes = segment.div_ceil(4 / input.dtype().size());
        require_sizes(
            segment_lanes.checked_mul(taps / segment_taps) == Some(depth)
                && [1, batch].contains(&matrices),
        )?;
        require_sizes(batch.checked_mul(pixels) == Some(rows) && columns == output_columns)?;
        let zeros = vec![0; if slides.iter().any(Slide::is_padded) { channels } else { 0 }];
        Ok(Product {
            input,
            slides,
            weights,
            epilogue,
            matrix_rows: rows / matrices,
            zeros,
            bytes,
            segment_taps,
            segment_lanes,
            parts: parts(taps / segment_taps, segment_lanes),
        })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        let terms = self.bytes.as_ref().map(|terms| &terms.column_terms);
        self.epilogue.reads().chain([&self.input, self.weights.place()]).chain(terms)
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

    /// The lanes of each tap. A segment of bytes counts as one tap.
    pub(super) fn tap_lanes(&self) -> usize {
        self.segment_lanes
    }

    pub(super) fn dot(&self) -> Dot {
        Dot::of(self.input.dtype(), self.isa())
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
        let by_panels = 4 * panels.lanes()
            > self.input.len() * self.input.dtype().size() / matrices
            && streams_weights;
        team.for_each(matrices * bands * across, &move |task, scratch| {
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
        let (rows, parts) = (self.matrix_rows, self.parts.len());
        let block_rows = block_rows::<V>(panels.width() / V::LANES);
        Tiling::new(ProductSizes { matrices, rows, parts, panels, block_rows }, threads)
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
        let (panels, parts, channels) = (self.weights.panels(), &self.parts, self.tap_lanes());
        let row_terms = match &self.bytes {
            Some(terms) => {
                let windows = Windows {
                    input: &self.input,
                    slides: &self.slides,
                    zero_points: terms.zero_points,
                    segment_taps: self.segment_taps,
                };
                // SAFETY: the memory admits the input, and `checked` has seen that the slides suit it.
                unsafe { windows.stage::<V>(memory, rows.clone(), scratch) }
            }
            None => {
                self.find_rows(memory, rows.clone(), &mut scratch.addresses);
                vec![]
            }
        };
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
                let earlier = match (part, &self.bytes) {
                    (0, None) => None,
                    // SAFETY: the tile has these rows, and the panel's columns as whole vectors.
                    (0, Some(terms)) => Some(unsafe {
                        terms.first_sums::<V>(
                            memory,
                            rows.start / self.matrix_rows,
                            &row_terms,
                            &columns,
                            tile,
                        )
                    }),
                    _ => Some(tile.rows()),
                };
                let bytes = match is_last && self.bytes.is_some() {
                    // SAFETY: these are the columns of a panel.
                    true => unsafe {
                        self.epilogue.byte_sink::<V>(memory, rows.start, columns.clone())
                    },
                    false => None,
                };
                let strip = Strip {
                    addresses: &scratch.addresses[taps.start * rows.len()..taps.end * rows.len()],
                    rows: rows.len(),
                    depth: lanes.clone(),
                    weights: part_of(part, panel).start,
                    columns: columns.len(),
                    earlier,
                    sink: &sink,
                    bytes: bytes.as_ref(),
                    upcoming: upcoming.start.cast()..upcoming.end.cast(),
                };
                // SAFETY: each address has a tap's lanes, in a pixel, `zeros` or the scratch. The panels
                // were made for `V`, so the rows of the weights and of the tile are the columns as
                // whole vectors. `checked` has seen that the epilogue has these rows and columns.
                unsafe {
                    strip.multiply(self.dot());
                    if is_last && bytes.is_none() {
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
        for PixelRun { skipped: row, image, z, y, x } in pixel_runs(&self.slides, rows.clone()) {
            let Range { start: x, end } = x;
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
                    let first = ((i * down.taps + j) * across.taps + k) * rows.len() + row;
                    for entry in &mut addresses[first + pixels.start - x..first + pixels.end - x] {
                        *entry = address;
                        address = address.wrapping_offset(across.stride as isize * strides[3]);
                    }
                }
            }
        }
    }
}
