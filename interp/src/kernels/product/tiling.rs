//! Cuts a product into tasks, and its depth into parts, so that what is used again stays cached.
#![deny(unsafe_code)]

use std::ops::Range;

use super::panels::Panels;

/// The most lanes of one tap in a part.
const PART_DEPTH: usize = 512;
/// The most lanes in a part of several taps. The slack saves a part where they nearly fit.
const PART_DEPTH_OF_TAPS: usize = PART_DEPTH * 5 / 4;
/// Weights of up to this many lanes stay in the cache from one band to the next.
const RESIDENT_WEIGHTS: usize = 64 << 10;
/// The most rows in a band, when the weights stay in the cache and when they do not.
const BAND_ROWS: [usize; 2] = [48, 216];
/// Up to this depth a band has twice the rows, since starting it would take a large part of its time.
const SHALLOW_DEPTH: usize = 64;
/// The most sums that a task keeps between parts.
const TASK_SUMS: usize = 48 << 10;
/// The fewest multiplications that are worth another task.
const TASK_WORK: usize = 1 << 18;
/// Fewer rows wait for memory, and take as long as this many would.
const LEAST_ROWS_OF_WORK: usize = 8;
const TASKS_PER_THREAD: usize = 8;

/// What decides how a product is cut.
#[derive(Clone, Copy)]
pub struct ProductSizes {
    /// The matrices of weights, and the rows that each is multiplied with.
    pub matrices: usize,
    pub rows: usize,
    /// How many the depth is cut into.
    pub parts: usize,
    pub panels: Panels,
    /// The rows that the microkernel sums together.
    pub block_rows: usize,
}

/// Some of the depth: these lanes of each of these taps. It has one tap, or all the lanes, so its
/// rows of a panel follow one another.
pub struct Part {
    pub taps: Range<usize>,
    pub lanes: Range<usize>,
}

/// A task takes one band of the rows of one matrix, and `task_panels` of the panels.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub band_rows: usize,
    pub task_panels: usize,
    /// Whether the weights are too large to stay in the cache.
    pub streams_weights: bool,
}

impl Tiling {
    pub fn new(sizes: ProductSizes, threads: usize) -> Tiling {
        let ProductSizes { rows, parts, panels, .. } = sizes;
        let streams_weights = panels.lanes() > RESIDENT_WEIGHTS;
        let tasks = wanted_tasks(sizes, threads);
        let band_rows = band_rows(sizes, tasks, streams_weights);

        // The panels are shared out only as far as the bands are too few.
        let tasks_per_band = tasks.div_ceil(rows.div_ceil(band_rows));
        let mut task_panels = panels.count() / tasks_per_band;
        if parts > 1 {
            task_panels = task_panels.min(TASK_SUMS / (band_rows * panels.width()));
        }
        Tiling { band_rows, task_panels: task_panels.max(1), streams_weights }
    }
}

/// They depend on the sizes alone, so the order of a sum does not change with the threads.
pub fn parts(taps: usize, channels: usize) -> Vec<Part> {
    let mut parts = vec![];
    for taps in even_ranges(taps, (PART_DEPTH_OF_TAPS / channels).max(1)) {
        let lanes = even_ranges(channels, PART_DEPTH);
        parts.extend(lanes.map(|lanes| Part { taps: taps.clone(), lanes }));
    }
    parts
}

/// Cuts `0..total` into the fewest ranges of at most `most`, which are nearly equal.
fn even_ranges(total: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    let length = total.div_ceil(total.div_ceil(most));
    (0..total).step_by(length).map(move |start| start..total.min(start + length))
}

/// For each matrix: enough to balance the threads, but none that is too small to be worth it.
fn wanted_tasks(sizes: ProductSizes, threads: usize) -> usize {
    if threads == 1 {
        return 1;
    }
    let work = sizes.rows.max(LEAST_ROWS_OF_WORK).saturating_mul(sizes.panels.lanes());
    (threads * TASKS_PER_THREAD).div_ceil(sizes.matrices).min(work.div_ceil(TASK_WORK))
}

/// As many rows as suit the cache, or fewer if that leaves too few tasks.
fn band_rows(sizes: ProductSizes, tasks: usize, streams_weights: bool) -> usize {
    let ProductSizes { rows, panels, block_rows, .. } = sizes;
    let is_shallow = !streams_weights && panels.depth() <= SHALLOW_DEPTH;
    let for_cache =
        rows.div_ceil(BAND_ROWS[usize::from(streams_weights)] << usize::from(is_shallow));
    // Each band reads all the weights, so large ones are shared out by panels first.
    let most_tasks_per_band = if streams_weights { panels.count() } else { 1 };
    let for_threads = tasks.div_ceil(most_tasks_per_band).min(rows / (2 * block_rows));
    rows.div_ceil(for_cache.max(for_threads)).next_multiple_of(block_rows).min(rows)
}
