//! Runs a fused program over a nest of loops.
//!
//! The innermost loop runs along the columns of a row. The program is interpreted one instruction
//! at a time over a tile of rows, small enough that its values stay in the first-level cache. A
//! value that is the same all along a row, such as a reduction, is computed once for that row.

use std::ops::Range;

use tosalize_dialects::strided::{View, collapse_together};

use super::memory::{Lanes, Memory, Place, distance};
use super::program::{Instruction, Program, Source};
use super::rows::{Rows, Target};
use super::simd::{MOST_LANES, Vector};
use super::team::Team;

const TILE_LANES: usize = 1024;
/// The width of a tile when a row is scattered, so that the rows below reuse its cache lines.
const SCATTERED_COLUMNS: usize = 64;
/// Scattered lanes are faster than rows that are shorter than this.
const SHORT_ROW: usize = 5;
const TASK_LANES: usize = 8 * TILE_LANES;

pub struct Nest {
    statements: Vec<Statement>,
    registers: usize,
    reduces: bool,
    /// These and the output all have the shape of the loops, which has two axes or more.
    pub inputs: Vec<Place>,
    pub output: Place,
}

struct Statement {
    instruction: Instruction,
    /// Whether the value is the same all along a row.
    uniform: bool,
    register: usize,
    constant: Splat,
}

#[repr(align(64))]
struct Splat([i32; MOST_LANES]);

impl Nest {
    /// The inputs and the output must have one shape. With `by_rows`, which a reduction and an
    /// epilogue need, the last axis stays as it is. An output that is a broadcast along the row is
    /// written once for each row.
    pub fn new(program: Program<Place>, output: Place, by_rows: bool) -> Nest {
        let reduces = program.reduces();
        let Program { instructions, mut inputs } = program;
        inputs.push(output);
        let views: Vec<_> = inputs.iter().map(|place| place.view.clone()).collect();
        for (place, view) in inputs.iter_mut().zip(loops(views, by_rows)) {
            place.view = view;
        }
        let output = inputs.pop().expect("it was just pushed");

        let mut last_reader = vec![0; instructions.len()];
        for (id, instruction) in instructions.iter().enumerate() {
            instruction.operands.iter().for_each(|&operand| last_reader[operand] = id);
        }
        let (mut statements, mut free, mut registers) = (Vec::<Statement>::new(), vec![], 0);
        for (id, instruction) in instructions.into_iter().enumerate() {
            let (uniform, constant) = match instruction.source {
                Source::Tile => (false, 0),
                Source::Load(input) => (inputs[input].view.strides.last() == Some(&0), 0),
                Source::Constant(lane) => (true, lane),
                Source::Reduce(_) => (true, 0),
                _ => (instruction.operands.iter().all(|&operand| statements[operand].uniform), 0),
            };
            let register = free.pop().unwrap_or(registers);
            registers = registers.max(register + 1);
            for &operand in &instruction.operands {
                if last_reader[operand] == id {
                    last_reader[operand] = 0;
                    free.push(statements[operand].register);
                }
            }
            let constant = Splat([constant; MOST_LANES]);
            statements.push(Statement { instruction, uniform, register, constant });
        }
        Nest { statements, registers, reduces, inputs, output }
    }

    pub fn columns(&self) -> usize {
        self.output.shape()[self.output.shape().len() - 1]
    }

    /// Whether the program only stores the tile.
    pub(super) fn is_store(&self) -> bool {
        self.statements.len() == 1
    }

    fn tile_columns(&self) -> usize {
        let is_scattered = |place: &Place| strides(place)[1].abs() > 1;
        match self.inputs.iter().chain([&self.output]).any(is_scattered) {
            _ if self.reduces => self.columns(),
            true => SCATTERED_COLUMNS,
            false => TILE_LANES,
        }
    }

    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (columns, rows) = (self.columns(), self.output.view.len() / self.columns());
        let width = match self.tile_columns() {
            _ if self.reduces => columns,
            SCATTERED_COLUMNS if rows > 1 => columns.min(TASK_LANES / MOST_LANES),
            _ => columns.min(TASK_LANES),
        };
        let (height, across) = (TASK_LANES.div_ceil(width), columns.div_ceil(width));
        team.for_each(rows.div_ceil(height) * across, &|task, scratch| {
            let (row, column) = (task / across * height, task % across * width);
            let (rows, columns) =
                (row..rows.min(row + height), column..columns.min(column + width));
            unsafe {
                self.run_part::<V>(memory, rows, columns, Rows::NONE, &mut scratch.registers)
            };
        });
    }

    /// `tile` starts at the first of the rows and columns.
    pub(super) unsafe fn run_part<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        columns: Range<usize>,
        tile: Rows,
        registers: &mut Lanes,
    ) {
        let width = self.tile_columns().min(columns.len());
        let pitch = width.next_multiple_of(V::LANES);
        let height = (TILE_LANES / pitch).max(1);
        // Only within a band are the rows of every operand evenly spaced.
        let band = self.output.shape()[self.output.shape().len() - 2];
        let size = height * pitch;
        let values = self.statements.len() * size_of::<Rows>().div_ceil(4);
        let registers = registers.reserve(self.registers * size + values);
        let values = registers.wrapping_add(self.registers * size).cast::<Rows>();
        let mut row = rows.start;
        while row < rows.end {
            let count = height.min(rows.end - row).min(band - row % band);
            for column in columns.clone().step_by(width) {
                let skipped =
                    (row - rows.start) as isize * tile.pitch + (column - columns.start) as isize;
                let tile = Rows { start: tile.start.wrapping_offset(skipped), ..tile };
                let width = width.min(columns.end - column);
                let first =
                    Target { start: registers, pitch: pitch as isize, rows: count, columns: width };
                let frame = Frame { memory, row, column, tile, first, size, values };
                unsafe { self.run_tile::<V>(&frame) };
            }
            row += count;
        }
    }

    unsafe fn run_tile<V: Vector>(&self, frame: &Frame) {
        let [pitch, step] = strides(&self.output);
        let mut result = Rows::NONE;
        for (id, statement) in self.statements.iter().enumerate() {
            let Statement { instruction: Instruction { source, operands: ids }, uniform, .. } =
                statement;
            let mut target = frame.first;
            target.start = target.start.wrapping_add(statement.register * frame.size);
            let is_output = id + 1 == self.statements.len()
                && matches!(source, Source::Apply(_))
                && (self.output.dtype.size(), step, *uniform) == (4, 1, false);
            if is_output {
                (target.start, target.pitch) = (frame.address(&self.output), pitch);
            } else if *uniform {
                (target.columns, target.pitch) = (V::LANES, V::LANES as isize);
            }
            let mut operands = [Rows::NONE; 3];
            for (operand, &id) in operands.iter_mut().zip(ids) {
                *operand = unsafe { frame.values.add(id).read() };
            }
            result = Rows { start: target.start, pitch: target.pitch, step: usize::from(!uniform) };
            unsafe {
                match source {
                    Source::Tile => result = frame.tile,
                    Source::Constant(_) => {
                        result = Rows { start: statement.constant.0.as_ptr(), ..Rows::NONE }
                    }
                    &Source::Load(input) => result = frame.load::<V>(&self.inputs[input], target),
                    Source::Apply(operation) => operation.apply::<V>(target, &operands),
                    Source::Reduce(reducer) => {
                        reducer.reduce::<V>(target, operands[0], frame.first.columns)
                    }
                    Source::Lookup(table) => target.map(
                        &operands,
                        #[inline(always)]
                        |[x]: [V; 1]| {
                            let indices = x.lanes();
                            V::from_fn(|lane| table[indices[lane] as u8 as usize])
                        },
                    ),
                }
                frame.values.add(id).write(result);
            }
            if is_output {
                return;
            }
        }
        let (start, rows) = (frame.address::<u8>(&self.output), frame.first.rows);
        let columns = if step == 0 { 1 } else { frame.first.columns };
        unsafe {
            match self.output.dtype.size() {
                1 => Target::<i8> { start: start.cast(), pitch, rows, columns }
                    .narrow::<V>(result, step),
                2 => Target::<i16> { start: start.cast(), pitch, rows, columns }
                    .narrow::<V>(result, step),
                _ => Target::<i32> { start: start.cast(), pitch, rows, columns }
                    .narrow::<V>(result, step),
            }
        }
    }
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

/// One tile of the loops, and the memory for its values.
struct Frame<'a> {
    memory: &'a Memory<'a>,
    row: usize,
    column: usize,
    tile: Rows,
    /// The first register, after which the others lie `size` lanes apart.
    first: Target,
    size: usize,
    /// Where each statement so far has left its value.
    values: *mut Rows,
}

impl Frame<'_> {
    fn address<T>(&self, place: &Place) -> *mut T {
        let row = distance(&place.view, place.shape().len() - 1, self.row);
        let elements = row + self.column as isize * strides(place)[1];
        self.memory.start::<T>(place).wrapping_byte_offset(elements * place.dtype.size() as isize)
    }

    /// The input where it is if its elements are lanes already, and otherwise in `target`.
    unsafe fn load<V: Vector>(&self, place: &Place, mut target: Target) -> Rows {
        let (start, [pitch, step]) = (self.address::<i32>(place).cast_const(), strides(place));
        if pitch == 0 {
            (target.rows, target.pitch) = (1, 0);
        }
        unsafe {
            match place.dtype.size() {
                4 if step == 1 => return Rows { start, pitch, step: 1 },
                4 => target.widen::<V, i32>(start, [pitch, step]),
                2 => target.widen::<V, i16>(start.cast(), [pitch, step]),
                _ => target.widen::<V, i8>(start.cast(), [pitch, step]),
            }
        }
        Rows { start: target.start, pitch: target.pitch, step: usize::from(step != 0) }
    }
}
