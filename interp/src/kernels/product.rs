//! Convolutions and matrix products, as one blocked product with packed weights.
//!
//! A row of the left side is an output pixel, and its depth is the channels of each tap in turn. A
//! task takes a band of rows and some panels. It goes through the depth in parts, so that the band
//! and one part of a panel stay in the second-level cache while the next part is being fetched.

use std::ops::Range;

use tosalize_dialects::DType;

use super::epilogue::{Epilogue, Sink};
use super::memory::{Memory, Place, Scratch};
use super::microkernel::{Strip, block_rows};
use super::pack::Panels;
use super::simd::Vector;
use super::slide::{Slide, totals};
use super::team::Team;
use super::winograd::Winograd;

/// The most lanes of depth in one part.
const PART_DEPTH: usize = 512;
/// Weights of up to this many lanes stay in the cache from one band to the next.
const RESIDENT_WEIGHTS: usize = 64 << 10;
/// The most rows in a band, when the weights stay in the cache and when they do not.
const BAND_ROWS: [usize; 2] = [48, 216];
/// The most sums that a task keeps between parts.
const TASK_SUMS: usize = 48 << 10;
/// The fewest multiplications that are worth another task.
const TASK_WORK: usize = 1 << 18;
const TASKS_PER_THREAD: usize = 8;

pub struct Product {
    /// `[batch, depth, height, width, channels]` with dense rows, of f32 or of `i16` pairs.
    pub input: Place,
    pub slides: [Slide; 3],
    /// Packed, either once or once for each of the batch.
    pub weights: Place,
    /// The weights as [`Winograd`] takes them, where that is the faster way.
    pub winograd: Option<Place>,
    pub panels: Panels,
    pub epilogue: Epilogue,
}

/// How the product is cut into tasks.
pub(super) struct Tiling {
    /// The rows that have the same weights.
    rows: usize,
    band_rows: usize,
    bands: usize,
    task_panels: usize,
    /// Taps, and the lanes of each.
    parts: Vec<(Range<usize>, Range<usize>)>,
    streams_weights: bool,
    /// What a tap in the padding reads.
    zeros: Vec<i32>,
}

impl Product {
    pub(super) fn reads(&self) -> impl Iterator<Item = &Place> {
        self.epilogue.reads().chain([&self.input, &self.weights]).chain(&self.winograd)
    }

    /// Whether the sizes of the operands fit one another.
    pub(super) fn is_consistent(&self) -> bool {
        let (batch, output) = (self.input.shape()[0], &self.epilogue.nest.output);
        let [taps, pixels] = totals(&self.slides);
        taps * self.input.shape()[4] == self.panels.depth
            && batch * pixels * self.panels.columns == output.view.len()
            && [1, batch].contains(&self.weights.shape()[0])
            && self.panels.padded <= self.weights.shape()[2]
    }

    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let is_done = self.winograd.as_ref().is_some_and(|weights| unsafe {
            match self.input.dtype {
                DType::F32 => Winograd::<true> { product: self, weights, memory }.run::<V>(team),
                _ => Winograd::<false> { product: self, weights, memory }.run::<V>(team),
            }
        });
        if is_done {
            return;
        }
        let (groups, tiling) = (self.weights.shape()[0], self.tiling::<V>(team.size()));
        let (bands, across) = (tiling.bands, self.panels.count().div_ceil(tiling.task_panels));
        // Neighbouring tasks go to one thread, so each reads only its share of the larger side.
        let by_panels =
            self.panels.lanes() > self.input.view.len() / groups && tiling.streams_weights;
        team.for_each(groups * bands * across, &|task, scratch| {
            let (group, task) = (task / (bands * across), task % (bands * across));
            let (band, part) = if by_panels {
                (task % bands, task / bands)
            } else {
                (task / across, task % across)
            };
            let rows = band * tiling.band_rows..tiling.rows.min((band + 1) * tiling.band_rows);
            let panels =
                part * tiling.task_panels..self.panels.count().min((part + 1) * tiling.task_panels);
            let rows = group * tiling.rows + rows.start..group * tiling.rows + rows.end;
            unsafe { self.task::<V>(memory, &tiling, rows, panels, scratch) };
        });
    }

    pub(super) fn tiling<V: Vector>(&self, threads: usize) -> Tiling {
        let (panels, groups, channels) =
            (self.panels, self.weights.shape()[0], self.input.shape()[4]);
        let rows = self.input.shape()[0] / groups
            * self.slides.iter().map(|slide| slide.outputs).product::<usize>();
        let taps = panels.depth / channels;
        let even = |total: usize, most: usize| total.div_ceil(total.div_ceil(most.max(1)));
        let cut = |total: usize, step: usize| {
            (0..total).step_by(step).map(move |start| start..total.min(start + step))
        };
        let parts: Vec<_> = cut(taps, even(taps, PART_DEPTH * 5 / 4 / channels))
            .flat_map(|taps| {
                cut(channels, even(channels, PART_DEPTH)).map(move |lanes| (taps.clone(), lanes))
            })
            .collect();

        let streams_weights = panels.lanes() > RESIDENT_WEIGHTS;
        // A lone row waits for memory, and takes as long as several would.
        let work = rows.max(8).saturating_mul(panels.lanes());
        let wanted = if threads == 1 { 1 } else { (threads * TASKS_PER_THREAD).div_ceil(groups) };
        let wanted = wanted.min(work.div_ceil(TASK_WORK));
        let block = block_rows::<V>(panels.width / V::LANES);
        let mut bands = rows.div_ceil(BAND_ROWS[usize::from(streams_weights)]);
        let most_across = if streams_weights { panels.count() } else { 1 };
        if bands * most_across < wanted {
            bands = bands.max(wanted.div_ceil(most_across).min(rows / (2 * block)));
        }
        let band_rows = rows.div_ceil(bands).next_multiple_of(block).min(rows);
        let bands = rows.div_ceil(band_rows);
        let mut task_panels = (panels.count() / wanted.div_ceil(bands)).max(1);
        if parts.len() > 1 {
            task_panels = task_panels.min((TASK_SUMS / (band_rows * panels.width)).max(1));
        }
        let zeros = vec![0; if self.slides.iter().any(Slide::is_padded) { channels } else { 0 }];
        Tiling { rows, band_rows, bands, task_panels, parts, streams_weights, zeros }
    }

    pub(super) unsafe fn task<V: Vector>(
        &self,
        memory: &Memory,
        tiling: &Tiling,
        rows: Range<usize>,
        range: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let (panels, parts, channels) = (self.panels, &tiling.parts, self.input.shape()[4]);
        self.find_rows(memory, rows.clone(), tiling.zeros.as_ptr(), &mut scratch.addresses);
        let weights = memory
            .start::<i32>(&self.weights)
            .wrapping_add(rows.start / tiling.rows * panels.lanes());
        let part_of = |part: usize, panel: usize| {
            let (taps, lanes) = &parts[part];
            let start =
                weights.wrapping_add(panels.position(panel, taps.start * channels + lanes.start));
            start.cast_const()..start.wrapping_add(taps.len() * lanes.len() * panels.pitch(panel))
        };
        let tile_lanes = if parts.len() > 1 { rows.len() * panels.width } else { 0 };
        let tiles =
            scratch.tile.reserve(rows.len() * panels.width + tile_lanes * (range.len() - 1));
        for (part, (taps, lanes)) in parts.iter().enumerate() {
            for panel in range.clone() {
                let (columns, is_last) = (panels.columns_of(panel), part + 1 == parts.len());
                let tile = Sink::plain(
                    tiles.wrapping_add((panel - range.start) * tile_lanes),
                    panels.pitch(panel),
                );
                let sink = if is_last {
                    self.epilogue.sink(memory, rows.start, columns.start, tile)
                } else {
                    tile
                };
                let upcoming = match (panel + 1 < range.end, is_last) {
                    _ if !tiling.streams_weights => weights.cast_const()..weights,
                    (true, _) => part_of(part, panel + 1),
                    (false, false) => part_of(part + 1, range.start),
                    (false, true) => part_of(0, range.end % panels.count()),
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
                unsafe {
                    match self.input.dtype {
                        DType::F32 => strip.multiply::<V, true>(),
                        _ => strip.multiply::<V, false>(),
                    }
                    if is_last {
                        self.epilogue.finish::<V>(
                            memory,
                            rows.clone(),
                            columns,
                            &sink,
                            &mut scratch.workspace,
                        );
                    }
                }
            }
        }
    }

    /// Lists, for each tap in turn, the address that it meets for each of the rows.
    fn find_rows(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        zeros: *const i32,
        addresses: &mut Vec<*const i32>,
    ) {
        let ([deep, down, across], strides) = (self.slides, &self.input.view.strides);
        addresses.clear();
        addresses.resize(deep.taps * down.taps * across.taps * rows.len(), zeros);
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
