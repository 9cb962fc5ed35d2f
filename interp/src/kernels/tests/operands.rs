//! Operands for the tests, and the assertion that they share.

use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Result};

use crate::kernels::fused::{Epilogue, FusedProgram, InstructionKind};
use crate::kernels::memory::Place;
use crate::kernels::slide::Slide;

pub const SIZES: &str = "do not fit one another";
pub const REPEATS: &str = "without repeated elements";

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, reason: &str) {
    let Err(problem) = result else { panic!("accepted, where {reason:?} was expected") };
    assert!(problem.message.contains(reason), "{:?} lacks {reason:?}", problem.message);
}

pub fn dense(buffer: usize, dtype: DType, shape: &[usize]) -> Place {
    Place::new(buffer, dtype, View::dense(shape)).unwrap()
}

pub fn floats(buffer: usize, shape: &[usize]) -> Place {
    dense(buffer, DType::F32, shape)
}

pub fn strided(buffer: usize, offset: usize, shape: &[usize], strides: &[isize]) -> Place {
    let view = View { offset, shape: shape.into(), strides: strides.into() };
    Place::new(buffer, DType::F32, view).unwrap()
}

/// A program whose result is its one input.
pub fn loading(input: Place) -> FusedProgram<Place> {
    let mut program = FusedProgram::default();
    program.load(input);
    program
}

/// A program whose result is its tile.
pub fn tile() -> FusedProgram<Place> {
    let mut program = FusedProgram::default();
    program.push(InstructionKind::Tile, &[]);
    program
}

pub fn storing(output: Place) -> Epilogue {
    Epilogue::new(tile(), output, true).unwrap()
}

/// Without padding, in steps of one.
pub fn slide(taps: usize, inputs: usize) -> Slide {
    Slide { taps, stride: 1, dilation: 1, before: 0, inputs, outputs: inputs + 1 - taps }
}
