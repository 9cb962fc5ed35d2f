//! What happens to the sums of a convolution, a product or a pool on their way to memory.
//!
//! A bias, a residual and a clamp are applied while the sums are still in registers. So is a
//! RESCALE that ends a product of bytes. The rest of the fused program runs on each finished tile while that is still in the cache.

use std::ops::Range;

use tosalize_dialects::Result;

use super::byte_sink::ByteSink;
use super::nest::{Nest, check_operands};
use super::operation::Operation;
use super::program::{FusedProgram, Id, Instruction, InstructionKind, as_bytes};
use super::requantize::Requantize;
use super::sink::{MOST_ADDENDS, Sink};
use crate::kernels::check::{lacks, require};
use crate::kernels::memory::{LaneRows, Memory, Place};
use crate::kernels::simd::{Element, Vector};

pub struct Epilogue {
    /// Matrices of lanes with dense rows, as large as the nest.
    addends: Vec<Place>,
    clamp: Option<[f32; 2]>,
    is_float: bool,
    /// Whether sums go straight to the output, and [`Epilogue::finish`] has nothing to do.
    is_direct: bool,
    requantize: Option<Requantize>,
    /// Whether the nest would only copy the tile to dense rows.
    only_stores: bool,
    nest: Nest,
}

impl Epilogue {
    /// The program's tile holds floats if `is_float`.
    pub fn new(
        mut program: FusedProgram<Place>,
        output: Place,
        is_float: bool,
    ) -> Result<Epilogue> {
        check_operands(&program, &output)?;
        // A tile may end in the middle of a row.
        require(!program.reduces(), "an epilogue without reductions")?;
        program = program.simplified().tabulated();
        let (mut addends, mut clamp, mut requantize) = (vec![], None, None);
        let add = InstructionKind::Apply(if is_float { Operation::Add } else { Operation::IntAdd });
        while clamp.is_none() && requantize.is_none() {
            let tile = program.tile().ok_or_else(|| lacks("an epilogue that reads its tile"))?;
            let [reader] = program.readers(tile)[..] else { break };
            let Instruction { kind, operands } = &program.instructions[reader];
            let matrix = |&id: &usize| match program.instructions[id].kind {
                InstructionKind::Load(input) => as_matrix(&program.inputs[input]),
                _ => None,
            };
            match (kind, operands.iter().find_map(matrix)) {
                (&InstructionKind::Apply(Operation::Clamp(min, max)), _) => {
                    clamp = Some([min, max])
                }
                (_, Some(addend)) if *kind == add && addends.len() < MOST_ADDENDS => {
                    addends.push(addend)
                }
                _ => match Requantize::of(&program, reader) {
                    None => break,
                    found => requantize = found,
                },
            }
            program = with_tile_at(program, reader);
        }
        if let (Some(requantize), Some(tile)) = (&mut requantize, program.tile())
            && let [reader] = program.readers(tile)[..]
            && let InstructionKind::Lookup(table) = &program.instructions[reader].kind
            && let Some(table) = as_bytes(table)
        {
            requantize.table = Some(table);
            program = with_tile_at(program, reader);
        }
        let is_bare = program.instructions.len() == 1;
        let nest = Nest::of_checked(program, output, true)?;
        let output = nest.output();
        let only_stores = is_bare && output.has_dense_rows();
        let is_direct = only_stores
            && requantize.is_none()
            && output.dtype().size() == 4
            && output.shape().len() == 2;
        Ok(Epilogue { addends, clamp, is_float, is_direct, requantize, only_stores, nest })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.addends
            .iter()
            .chain(self.nest.inputs())
            .chain(self.requantize.iter().flat_map(Requantize::reads))
    }

    pub fn output(&self) -> &Place {
        self.nest.output()
    }

    /// The rows and the columns of the sums.
    pub fn matrix_shape(&self) -> [usize; 2] {
        self.nest.matrix_shape()
    }

    /// The sink for the sums from `row` and `column` on. `tile` is room for them. If the memory
    /// admits the kernel, the sink is valid as far as both the tile and the output reach.
    pub(in crate::kernels) fn sink(
        &self,
        memory: &Memory,
        row: usize,
        column: usize,
        tile: Sink,
    ) -> Sink {
        let rows = |place: &Place| {
            let pitch = place.matrix_strides()[0];
            let start =
                memory.start::<i32>(place).wrapping_offset(row as isize * pitch + column as isize);
            LaneRows { start, pitch }
        };
        let mut sink = Sink { clamp: self.clamp, is_float: self.is_float, ..tile };
        for (addend, place) in sink.addends.iter_mut().zip(&self.addends) {
            *addend = Some(rows(place));
        }
        if self.is_direct {
            let output = rows(self.output());
            (sink.start, sink.pitch) = (output.start.cast_mut(), output.pitch);
        }
        sink
    }

    /// Where all that follows the addends is a RESCALE to a matrix of bytes: the sink for a few vectors
    /// of columns from `row` on. It takes the place of the tile and of [`Epilogue::finish`], and is
    /// valid as far as the output reaches.
    ///
    /// # Safety
    ///
    /// The memory must admit the kernel, and these must be some of its columns.
    pub(in crate::kernels) unsafe fn byte_sink<V: Vector>(
        &self,
        memory: &Memory,
        row: usize,
        columns: Range<usize>,
    ) -> Option<ByteSink<'_, V>> {
        let (output, requantize) =
            (self.output(), self.requantize.as_ref().filter(|_| self.has_byte_sink())?);
        let pitch = output.matrix_strides()[0];
        let start = memory
            .start::<i8>(output)
            .wrapping_offset(row as isize * pitch + columns.start as isize);
        // SAFETY: the contracts are the same.
        unsafe { requantize.sink(memory, columns, (start, pitch)) }
    }

    fn has_byte_sink(&self) -> bool {
        let is_matrix = self.output().dtype().size() == 1 && self.output().shape().len() == 2;
        self.only_stores
            && is_matrix
            && self.requantize.as_ref().is_some_and(Requantize::gives_bytes)
    }

    /// Runs the rest of the program on what `sink` has received.
    ///
    /// # Safety
    ///
    /// The memory must admit this part, which must be inside the output and belong to this task
    /// alone. `sink` must be the epilogue's for the part, from a tile that has room for its rows up
    /// to a whole vector.
    pub(in crate::kernels) unsafe fn finish<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        columns: Range<usize>,
        sink: &Sink,
    ) {
        let tile = sink.rows();
        // SAFETY: the sink's rows are those of the tile, and the program does not reduce. The output
        // is written as elements of its own size.
        unsafe {
            match (&self.requantize, self.only_stores.then(|| self.output().dtype().size())) {
                (Some(each), Some(1)) => self.store::<V, i8>(each, memory, rows, columns, tile),
                (Some(each), Some(2)) => self.store::<V, i16>(each, memory, rows, columns, tile),
                (Some(each), _) => {
                    each.run::<V, i32>(
                        memory,
                        tile,
                        rows.len(),
                        columns.clone(),
                        (sink.start, sink.pitch),
                    );
                    self.nest.run_part::<V>(memory, rows, columns, tile);
                }
                (None, _) if self.is_direct => {}
                (None, _) => self.nest.run_part::<V>(memory, rows, columns, tile),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Epilogue::finish`], with an output of `E` in dense rows.
    unsafe fn store<V: Vector, E: Element>(
        &self,
        requantize: &Requantize,
        memory: &Memory,
        mut rows: Range<usize>,
        columns: Range<usize>,
        mut tile: LaneRows,
    ) {
        let output = self.output();
        let outer_axes = output.shape().len() - 1;
        let even_rows = output.shape()[outer_axes - 1];
        while !rows.is_empty() {
            let count = rows.len().min(even_rows - rows.start % even_rows);
            let skipped = output.distance(outer_axes, rows.start) + columns.start as isize;
            let to =
                (memory.start::<E>(output).wrapping_offset(skipped), output.matrix_strides()[0]);
            // SAFETY: these rows are some of the part's, and are evenly spaced in the output.
            unsafe { requantize.run::<V, E>(memory, tile, count, columns.clone(), to) };
            rows.start += count;
            tile.start = tile.start.wrapping_offset(count as isize * tile.pitch);
        }
    }
}

/// What is left of a program once the tile holds the result of this instruction.
fn with_tile_at(mut program: FusedProgram<Place>, id: Id) -> FusedProgram<Place> {
    program.instructions[id] = Instruction { kind: InstructionKind::Tile, operands: vec![] };
    program.ending_in(program.instructions.len() - 1)
}

/// The place as one matrix of lanes with dense rows, if it is that.
fn as_matrix(place: &Place) -> Option<Place> {
    let columns = *place.shape().last()?;
    let matrix = place.with_view(place.view().reshaped(&[place.len() / columns, columns])?).ok()?;
    (matrix.dtype().size() == 4 && matrix.has_dense_rows()).then_some(matrix)
}
