//! What happens to the sums of a convolution, a product or a pool on their way to memory.
//!
//! A bias, a residual and a clamp are applied while the sums are still in registers. The rest of
//! the fused program runs on each finished tile while that is still in the cache.

use std::ops::Range;

use tosalize_dialects::Result;

use super::nest::{Nest, check_operands};
use super::operation::Operation;
use super::program::{FusedProgram, Instruction, InstructionKind};
use super::sink::{MOST_ADDENDS, Sink};
use crate::kernels::check::{lacks, require};
use crate::kernels::memory::{LaneRows, Memory, Place};
use crate::kernels::simd::Vector;

pub struct Epilogue {
    /// Matrices of lanes with dense rows, as large as the nest.
    addends: Vec<Place>,
    clamp: Option<[f32; 2]>,
    is_float: bool,
    /// Whether sums go straight to the output, and [`Epilogue::finish`] has nothing to do.
    is_direct: bool,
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
        let (mut addends, mut clamp) = (vec![], None);
        let add = InstructionKind::Apply(if is_float { Operation::Add } else { Operation::IntAdd });
        while clamp.is_none() {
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
                _ => break,
            }
            program.instructions[reader] =
                Instruction { kind: InstructionKind::Tile, operands: vec![] };
            program = program.ending_in(program.instructions.len() - 1);
        }
        let only_stores = program.instructions.len() == 1;
        let nest = Nest::of_checked(program, output, true)?;
        let output = nest.output();
        let is_direct = only_stores
            && output.dtype().size() == 4
            && output.shape().len() == 2
            && output.has_dense_rows();
        Ok(Epilogue { addends, clamp, is_float, is_direct, nest })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.addends.iter().chain(self.nest.inputs())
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
        if !self.is_direct {
            // SAFETY: the sink's rows are those of the tile, and the program does not reduce.
            unsafe { self.nest.run_part::<V>(memory, rows, columns, sink.rows()) };
        }
    }
}

/// The place as one matrix of lanes with dense rows, if it is that.
fn as_matrix(place: &Place) -> Option<Place> {
    let columns = *place.shape().last()?;
    let matrix = place.with_view(place.view().reshaped(&[place.len() / columns, columns])?).ok()?;
    (matrix.dtype().size() == 4 && matrix.has_dense_rows()).then_some(matrix)
}
