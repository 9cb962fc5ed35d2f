//! What happens to the sums of a convolution, a product or a pool on their way to memory.
//!
//! A bias, a residual and a clamp are applied while the sums are still in registers. The rest of
//! the fused program runs on each finished tile while that is still in the cache.

use std::ops::Range;

use super::memory::{Memory, Place};
use super::nest::{Nest, Workspace, strides};
use super::operation::{Operation, clamp};
use super::program::{Instruction, Program, Source};

use super::simd::Vector;

const MOST_ADDENDS: usize = 2;

pub struct Epilogue {
    /// Matrices with dense rows.
    addends: Vec<Place>,
    clamp: Option<[f32; 2]>,
    is_float: bool,
    /// Whether sums go straight to the output, and [`Epilogue::finish`] has nothing to do.
    is_direct: bool,
    pub nest: Nest,
}

impl Epilogue {
    /// The program's tile holds floats if `is_float`. The rest is as for [`Nest::new`].
    pub fn new(mut program: Program<Place>, output: Place, is_float: bool) -> Epilogue {
        let (mut addends, mut clamp) = (vec![], None);
        let add = Source::Apply(if is_float { Operation::Add } else { Operation::IntAdd });
        while clamp.is_none() {
            let tile = program.instructions.iter().position(|each| each.source == Source::Tile);
            let tile = tile.expect("an epilogue reads its tile");
            let [reader] = program.readers(tile)[..] else { break };
            let Instruction { source, operands } = &program.instructions[reader];
            let matrix = |&id: &usize| match program.instructions[id].source {
                Source::Load(input) => as_matrix(&program.inputs[input]),
                _ => None,
            };
            match (source, operands.iter().find_map(matrix)) {
                (&Source::Apply(Operation::Clamp(min, max)), _) => clamp = Some([min, max]),
                (_, Some(addend)) if *source == add && addends.len() < MOST_ADDENDS => {
                    addends.push(addend)
                }
                _ => break,
            }
            program.instructions[reader] = Instruction { source: Source::Tile, operands: vec![] };
            program = program.ending_in(program.instructions.len() - 1);
        }
        let only_stores = program.instructions.len() == 1;
        let nest = Nest::new(program.combined(), output, true);
        let output = &nest.output;
        let is_direct = only_stores
            && output.dtype.size() == 4
            && output.shape().len() == 2
            && output.has_dense_rows();
        Epilogue { addends, clamp, is_float, is_direct, nest }
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = &Place> {
        self.addends.iter().chain(&self.nest.inputs)
    }

    /// The sink for the sums from `row` and `column` on. `tile` is room for them.
    pub(super) fn sink(&self, memory: &Memory, row: usize, column: usize, tile: Sink) -> Sink {
        let rows = |place: &Place| {
            let pitch = strides(place)[0];
            let start =
                memory.start::<i32>(place).wrapping_offset(row as isize * pitch + column as isize);
            Rows { start, pitch }
        };
        let mut sink = Sink { clamp: self.clamp, is_float: self.is_float, ..tile };
        for (addend, place) in sink.addends.iter_mut().zip(&self.addends) {
            *addend = Some(rows(place));
        }
        if self.is_direct {
            let output = rows(&self.nest.output);
            (sink.start, sink.pitch) = (output.start.cast_mut(), output.pitch);
        }
        sink
    }

    /// Runs the rest of the program on what `sink` has received.
    pub(super) unsafe fn finish<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        columns: Range<usize>,
        sink: &Sink,
        workspace: &mut Workspace,
    ) {
        if !self.is_direct {
            unsafe { self.nest.run_part::<V>(memory, rows, columns, sink.rows(), workspace) };
        }
    }
}

fn as_matrix(place: &Place) -> Option<Place> {
    let columns = *place.shape().last()?;
    let matrix = place.view.reshaped(&[place.view.len() / columns, columns])?;
    Some(place.with_view(matrix))
        .filter(|matrix| matrix.dtype.size() == 4 && matrix.has_dense_rows())
}

/// Lanes in dense rows.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub start: *const i32,
    /// From one row to the next.
    pub pitch: isize,
}

impl Rows {
    pub const NONE: Rows = Rows { start: std::ptr::null(), pitch: 0 };
}

/// Takes blocks of sums out of registers.
#[derive(Clone, Copy)]
pub(super) struct Sink {
    start: *mut i32,
    pitch: isize,
    addends: [Option<Rows>; MOST_ADDENDS],
    clamp: Option<[f32; 2]>,
    is_float: bool,
}

impl Sink {
    /// Stores the sums as they are.
    pub fn plain(start: *mut i32, pitch: usize) -> Sink {
        Sink { start, pitch: pitch as isize, addends: [None; _], clamp: None, is_float: false }
    }

    pub fn rows(&self) -> Rows {
        Rows { start: self.start, pitch: self.pitch }
    }

    /// Only `last` lanes of each row's last vector count.
    #[inline(always)]
    pub unsafe fn put<V: Vector, const R: usize, const C: usize>(
        &self,
        mut sums: [[V; C]; R],
        row: usize,
        column: usize,
        last: usize,
    ) {
        let count = |vector: usize| if vector + 1 == C { last } else { V::LANES };
        macro_rules! for_each {
            (|$r:ident, $c:ident| $body:expr) => {
                for $r in 0..R {
                    for $c in 0..C {
                        $body;
                    }
                }
            };
        }
        for &addend in &self.addends {
            let Some(Rows { start, pitch }) = addend else { break };
            let start = start.wrapping_offset(row as isize * pitch).wrapping_add(column);
            let at = |r: usize, c: usize| {
                start.wrapping_offset(r as isize * pitch).wrapping_add(c * V::LANES)
            };
            if self.is_float {
                for_each!(|r, c| sums[r][c] =
                    sums[r][c].add(unsafe { V::load_first(at(r, c), count(c)) }));
            } else {
                for_each!(|r, c| sums[r][c] =
                    sums[r][c].int_add(unsafe { V::load_first(at(r, c), count(c)) }));
            }
        }
        if let Some([min, max]) = self.clamp {
            for_each!(|r, c| sums[r][c] = clamp(sums[r][c], min, max));
        }
        let (start, pitch) = (
            self.start.wrapping_offset(row as isize * self.pitch).wrapping_add(column),
            self.pitch,
        );
        for_each!(|r, c| unsafe {
            sums[r][c].store_first(start.offset(r as isize * pitch).add(c * V::LANES), count(c))
        });
    }
}
