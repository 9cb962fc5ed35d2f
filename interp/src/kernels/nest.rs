//! Runs a fused program over a nest of loops.
//!
//! The innermost loop runs along the columns of a row. The program's stages run one after the
//! other on a tile of rows, small enough that what they pass on stays in the first-level cache.

use std::ops::Range;

use tosalize_dialects::strided::{View, collapse_together};

use super::epilogue::Rows;
use super::machine::{Machine, Stream};
use super::memory::{Lanes, Memory, Place, distance};
use super::program::Program;
use super::simd::{MOST_LANES, Vector};
use super::stages::{Home, Stages, compile};
use super::team::Team;

const TILE_LANES: usize = 4096;
/// The width of a tile when a row is scattered, so that the rows below reuse its cache lines.
const SCATTERED_COLUMNS: usize = 64;
/// Scattered lanes are faster than rows that are shorter than this.
const SHORT_ROW: usize = 5;
const TASK_LANES: usize = 2 * TILE_LANES;

pub struct Nest {
    stages: Stages,
    /// The most columns in a tile.
    width: usize,
    /// These and the output all have the shape of the loops, which has two axes or more.
    pub inputs: Vec<Place>,
    pub output: Place,
}

/// One thread's memory for running nests.
#[derive(Default)]
pub struct Workspace {
    /// For the stages over rows, and for those over elements.
    machines: [Machine; 2],
    registers: Lanes,
}

impl Nest {
    /// The inputs and the output must have one shape. With `by_rows`, which a reduction and an
    /// epilogue need, the last axis stays as it is. An output that is a broadcast along the row is
    /// written once for each row.
    pub fn new(mut program: Program<Place>, mut output: Place, by_rows: bool) -> Nest {
        let views =
            program.inputs.iter().chain([&output]).map(|place| place.view.clone()).collect();
        for (place, view) in
            program.inputs.iter_mut().chain([&mut output]).zip(loops(views, by_rows))
        {
            place.view = view;
        }
        let is_scattered = |place: &Place| strides(place)[1].abs() > 1;
        let width = match program.inputs.iter().chain([&output]).any(is_scattered) {
            _ if program.reduces() => usize::MAX,
            true if band(&output) > 1 => SCATTERED_COLUMNS,
            _ => TILE_LANES,
        };
        Nest { stages: compile(&program, &output), width, inputs: program.inputs, output }
    }

    pub fn columns(&self) -> usize {
        self.output.shape()[self.output.shape().len() - 1]
    }

    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (columns, rows) = (self.columns(), self.output.view.len() / self.columns());
        let width = columns.min(match self.width {
            SCATTERED_COLUMNS => TASK_LANES / MOST_LANES,
            width => width.max(TASK_LANES),
        });
        let (height, across) = (TASK_LANES.div_ceil(width), columns.div_ceil(width));
        team.for_each(rows.div_ceil(height) * across, &|task, scratch| {
            let (row, column) = (task / across * height, task % across * width);
            let (rows, columns) =
                (row..rows.min(row + height), column..columns.min(column + width));
            unsafe {
                self.run_part::<V>(memory, rows, columns, Rows::NONE, &mut scratch.workspace)
            };
        });
    }

    /// `sums` start at the first of the rows and columns.
    pub(super) unsafe fn run_part<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        columns: Range<usize>,
        sums: Rows,
        workspace: &mut Workspace,
    ) {
        let width = self.width.min(columns.len());
        let pitch = width.next_multiple_of(V::LANES);
        let (height, band) = (TILE_LANES.div_ceil(pitch), band(&self.output));
        let registers = workspace.registers.reserve(self.stages.registers * height * pitch);
        let mut row = rows.start;
        while row < rows.end {
            let count = height.min(rows.end - row).min(band - row % band);
            for column in columns.clone().step_by(width) {
                let skipped =
                    (row - rows.start) as isize * sums.pitch + (column - columns.start) as isize;
                let own = |start: *const i32, pitch, step| Stream {
                    start: start.cast_mut().cast(),
                    size: 4,
                    pitch,
                    step,
                    is_padded: true,
                };
                let register = |index: usize| registers.wrapping_add(index * height * pitch);
                let stream = |home| match home {
                    Home::Input(input) => stream(memory, &self.inputs[input], row, column),
                    Home::Output => stream(memory, &self.output, row, column),
                    Home::Tile => own(sums.start.wrapping_offset(skipped), sums.pitch, 1),
                    Home::Elements { register: index } => own(register(index), pitch as isize, 1),
                    Home::Rows { register: index } => own(register(index), 1, 0),
                };
                unsafe {
                    self.run_tile::<V>(
                        [count, width.min(columns.end - column)],
                        stream,
                        &mut workspace.machines,
                    )
                };
            }
            row += count;
        }
    }

    unsafe fn run_tile<V: Vector>(
        &self,
        shape: [usize; 2],
        stream: impl Fn(Home) -> Stream,
        machines: &mut [Machine; 2],
    ) {
        for (index, stage) in self.stages.stages.iter().enumerate() {
            for &(reducer, from, to) in &stage.reductions {
                unsafe { reducer.reduce_rows::<V>(stream(from), shape, stream(to).start.cast()) };
            }
            if stage.code.is_empty() {
                continue;
            }
            // The values of all rows are computed as one row.
            let (is_for_rows, machine) = (index.is_multiple_of(2), &mut machines[index % 2]);
            let turned = |stream: Stream| Stream { pitch: 0, step: stream.pitch, ..stream };
            machine.streams.clear();
            machine.streams.extend(
                stage
                    .streams
                    .iter()
                    .map(|&home| if is_for_rows { turned(stream(home)) } else { stream(home) }),
            );
            unsafe {
                machine.run::<V>(
                    &stage.code,
                    stage.slots,
                    if is_for_rows { [1, shape[0]] } else { shape },
                )
            };
        }
    }
}

fn stream(memory: &Memory, place: &Place, row: usize, column: usize) -> Stream {
    let ([pitch, step], size) = (strides(place), place.dtype.size());
    let skipped = distance(&place.view, place.shape().len() - 1, row) + column as isize * step;
    Stream {
        start: memory.start::<u8>(place).wrapping_offset(skipped * size as isize),
        size,
        pitch,
        step,
        is_padded: false,
    }
}

/// How many rows in a run are evenly spaced in every operand.
fn band(place: &Place) -> usize {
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

/// From one row to the next within a band, and from one column to the next.
pub(super) fn strides(place: &Place) -> [isize; 2] {
    *place.view.strides.last_chunk().expect("a nest has two axes or more")
}
