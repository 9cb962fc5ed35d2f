//! Runs a fused program over a nest of loops.
//!
//! The innermost loop runs along the columns of a row. The program's stages run one after the
//! other on a tile of rows, small enough that what they pass on stays in the first-level cache.

use std::cell::RefCell;
use std::ops::Range;

use tosalize_dialects::Result;
use tosalize_dialects::strided::{View, collapse_together};

use super::code::{Location, RowReduction, Stages, is_for_rows};
use super::jit::Compiled;
use super::machine::Machine;
use super::program::FusedProgram;
use super::stages::compile;
use super::stream::Stream;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{LaneBuffer, LaneRows, Memory, Place};
use crate::kernels::simd::{MOST_LANES, Vector};
use crate::kernels::team::Team;

const TILE_LANES: usize = 4096;
/// The width of a tile when a row is scattered, so that the rows below reuse its cache lines.
const SCATTERED_COLUMNS: usize = 64;
/// Scattered lanes are faster than rows that are shorter than this.
const SHORT_ROW: usize = 5;
const TASK_LANES: usize = 2 * TILE_LANES;

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

pub struct Nest {
    stages: Stages,
    /// By stage.
    compiled: Vec<Compiled>,
    /// The most columns in a tile. It is unlimited if the program reduces.
    width: usize,
    /// These and the output all have the shape of the loops, which has two axes or more. Their
    /// elements fit a lane.
    inputs: Vec<Place>,
    /// Its elements are distinct, except along the row of a program that reduces.
    output: Place,
}

/// One thread's memory for running nests.
#[derive(Default)]
struct Workspace {
    /// One for the stages over elements and one for those over rows, so that each keeps the
    /// positions of its vectors from tile to tile.
    machines: [Machine; 2],
    /// Those of the current stage and tile.
    streams: Vec<Stream>,
    temporaries: LaneBuffer,
}

impl Nest {
    /// With `by_rows`, which a reduction needs, the last axis stays as it is. The output of a
    /// reduction may be a broadcast along the row.
    pub fn new(program: FusedProgram<Place>, output: Place, by_rows: bool) -> Result<Nest> {
        check_operands(&program, &output)?;
        require(program.tile().is_none(), "another kernel to give it a tile")?;
        Nest::of_checked(program.simplified().tabulated(), output, by_rows)
    }

    /// The operands must have passed [`check_operands`]. The program may read a tile.
    pub(super) fn of_checked(
        mut program: FusedProgram<Place>,
        mut output: Place,
        by_rows: bool,
    ) -> Result<Nest> {
        require(by_rows || !program.reduces(), "whole rows for a reduction")?;
        let views = program.inputs.iter().chain([&output]).map(|place| place.view().clone());
        let views = loops(views.collect(), by_rows);
        for (place, view) in program.inputs.iter_mut().chain([&mut output]).zip(views) {
            *place = place.with_view(view)?;
        }
        // Only a reduction gives each row to one task, which may then write an element twice.
        let mut written = output.view().clone();
        if program.reduces() && output.matrix_strides()[1] == 0 {
            written.shape.pop();
            written.strides.pop();
        }
        let is_distinct = output.with_view(written)?.has_distinct_elements();
        require(is_distinct, "an output without repeated elements")?;

        let is_scattered = |place: &Place| place.matrix_strides()[1].unsigned_abs() > 1;
        let width = match program.inputs.iter().chain([&output]).any(is_scattered) {
            _ if program.reduces() => usize::MAX,
            true if even_rows(&output) > 1 => SCATTERED_COLUMNS,
            _ => TILE_LANES,
        };
        let stages = compile(&program, &output);
        let compiled = stages.stages.iter().map(|_| Compiled::default()).collect();
        Ok(Nest { stages, compiled, width, inputs: program.inputs, output })
    }

    pub fn inputs(&self) -> &[Place] {
        &self.inputs
    }

    pub fn output(&self) -> &Place {
        &self.output
    }

    /// The rows and the columns of the loops.
    pub fn matrix_shape(&self) -> [usize; 2] {
        let columns = self.output.shape()[self.output.shape().len() - 1];
        [self.output.len() / columns, columns]
    }

    /// # Safety
    ///
    /// The memory must admit this kernel, and the program must not read a tile.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let [rows, columns] = self.matrix_shape();
        let width = columns.min(match self.width {
            SCATTERED_COLUMNS => TASK_LANES / MOST_LANES,
            width => width.max(TASK_LANES),
        });
        let (height, across) = (TASK_LANES.div_ceil(width), columns.div_ceil(width));
        team.for_each(rows.div_ceil(height) * across, &move |task, _| {
            let (row, column) = (task / across * height, task % across * width);
            let (rows, columns) =
                (row..rows.min(row + height), column..columns.min(column + width));
            // SAFETY: the tasks' parts are inside the loops and do not meet. They are whole rows if
            // the program reduces, since the width is unlimited then.
            unsafe { self.run_part::<V>(memory, rows, columns, LaneRows::NONE) };
        });
    }

    /// Runs the program for these rows and columns, with `sums` as its tile.
    ///
    /// # Safety
    ///
    /// The memory must admit this part, which must be inside the loops, be whole rows if the
    /// program reduces, and belong to this task alone. If the program reads a tile, `sums` must
    /// have the part's rows, each with room up to a whole vector.
    pub unsafe fn run_part<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        columns: Range<usize>,
        sums: LaneRows,
    ) {
        let width = self.width.min(columns.len());
        let pitch = width.next_multiple_of(V::LANES);
        let (height, even) = (TILE_LANES.div_ceil(pitch), even_rows(&self.output));
        WORKSPACE.with_borrow_mut(|Workspace { machines, streams, temporaries }| {
            let temporaries = temporaries.reserve(self.stages.temporaries * height * pitch);
            let start_of = |temporary: usize| temporaries.wrapping_add(temporary * height * pitch);
            let mut row = rows.start;
            while row < rows.end {
                let count = height.min(rows.end - row).min(even - row % even);
                for column in columns.clone().step_by(width) {
                    let skipped = (row - rows.start) as isize * sums.pitch
                        + (column - columns.start) as isize;
                    let stream = |location| match location {
                        Location::Input(input) => stream(memory, &self.inputs[input], row, column),
                        Location::Output => stream(memory, &self.output, row, column),
                        Location::Tile => {
                            padded_lanes(sums.start.wrapping_offset(skipped), sums.pitch, 1)
                        }
                        Location::Elements { temporary } => {
                            padded_lanes(start_of(temporary), pitch as isize, 1)
                        }
                        Location::Rows { temporary } => padded_lanes(start_of(temporary), 1, 0),
                    };
                    let shape = [count, width.min(columns.end - column)];
                    // SAFETY: the tile is inside the part, and its rows are evenly spaced in every
                    // place. Each temporary has `height` rows of `pitch` lanes, which is no less.
                    unsafe { self.run_tile::<V>(shape, stream, machines, streams) };
                }
                row += count;
            }
        });
    }

    /// # Safety
    ///
    /// For each location that the stages name, `stream` must give a stream that is valid for a tile
    /// of this shape. Those of the output and the temporaries must be writable.
    unsafe fn run_tile<V: Vector>(
        &self,
        shape: [usize; 2],
        stream: impl Fn(Location) -> Stream,
        machines: &mut [Machine; 2],
        streams: &mut Vec<Stream>,
    ) {
        for (index, stage) in self.stages.stages.iter().enumerate() {
            for &RowReduction { reducer, from, to } in &stage.reductions {
                let from = stream(from);
                let from = LaneRows { start: from.start.cast(), pitch: from.pitch };
                // SAFETY: `compile` reduces only dense lanes, into a temporary with one for each
                // row.
                unsafe { reducer.reduce_rows::<V>(from, shape, stream(to).start.cast()) };
            }
            if stage.code.is_empty() {
                continue;
            }
            // The values of all rows are computed as one row.
            let is_turned = is_for_rows(index);
            let turned = |stream: Stream| Stream { pitch: 0, step: stream.pitch, ..stream };
            let own = stage.streams.iter().map(|&location| stream(location));
            streams.clear();
            streams.extend(own.map(|stream| if is_turned { turned(stream) } else { stream }));
            let shape = if is_turned { [1, shape[0]] } else { shape };
            let routine = V::IS_AVX512.then(|| self.compiled[index].routine(stage, streams, shape));
            // SAFETY: the streams are valid, and a turned one runs down the tile's first column. A
            // routine is for these streams, and the processor has its instructions.
            unsafe {
                match routine.flatten() {
                    Some(routine) => routine.run(streams, shape),
                    None => machines[usize::from(is_turned)].run::<V>(stage, streams, shape),
                }
            }
        }
    }
}

/// Checks the program, and that all its places have one shape and elements that fit a lane.
pub(super) fn check_operands(program: &FusedProgram<Place>, output: &Place) -> Result<()> {
    program.check()?;
    require(!output.is_empty(), "operands that are not empty")?;
    let fits_a_lane = |place: &Place| matches!(place.dtype().size(), 1 | 2 | 4);
    require(program.inputs.iter().chain([output]).all(fits_a_lane), "elements that fit a lane")?;
    require_sizes(program.inputs.iter().all(|input| input.shape() == output.shape()))
}

fn stream(memory: &Memory, place: &Place, row: usize, column: usize) -> Stream {
    let ([pitch, step], size) = (place.matrix_strides(), place.dtype().size());
    let skipped = place.distance(place.shape().len() - 1, row) + column as isize * step;
    Stream {
        start: memory.start::<u8>(place).wrapping_offset(skipped * size as isize),
        size,
        pitch,
        step,
        is_padded: false,
    }
}

fn padded_lanes(start: *const i32, pitch: isize, step: isize) -> Stream {
    Stream { start: start.cast_mut().cast(), size: 4, pitch, step, is_padded: true }
}

/// How many rows at a time are evenly spaced in every operand.
fn even_rows(place: &Place) -> usize {
    place.shape()[place.shape().len() - 2]
}

/// The views with the fewest axes, but two at least, that describe them all.
fn loops(mut views: Vec<View>, by_rows: bool) -> Vec<View> {
    let last_axis = |view: &mut View| view.shape.pop().zip(view.strides.pop());
    let rows: Vec<_> = views.iter_mut().filter(|_| by_rows).filter_map(last_axis).collect();
    let mut views = collapse_together(&views);
    for (view, (columns, step)) in views.iter_mut().zip(rows) {
        view.shape.push(columns);
        view.strides.push(step);
    }
    for view in &mut views {
        while view.shape.len() < 2 {
            view.shape.insert(0, 1);
            view.strides.insert(0, 0);
        }
        let last = view.shape.len() - 1;
        if !by_rows && view.shape[last] < SHORT_ROW && view.shape[last - 1] >= 2 * SHORT_ROW {
            view.shape.swap(last - 1, last);
            view.strides.swap(last - 1, last);
        }
    }
    views
}
