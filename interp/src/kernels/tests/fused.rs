use tosalize_dialects::DType::I64;

use super::operands::{REPEATS, SIZES, assert_refused, dense, floats, loading, strided, tile};
use crate::kernels::fused::{Epilogue, FusedProgram, InstructionKind, Nest, Operation, Reducer};
use crate::kernels::memory::Place;

fn summed(mut program: FusedProgram<Place>) -> FusedProgram<Place> {
    program.push(InstructionKind::Reduce(Reducer::Sum), &[0]);
    program
}

#[test]
fn a_loop_needs_places_of_one_shape_whose_elements_fit_a_lane() {
    let nest = |input, output| Nest::new(loading(input), output, false);
    assert!(nest(floats(0, &[2, 3]), floats(1, &[2, 3])).is_ok());
    assert_refused(nest(floats(0, &[2, 2]), floats(1, &[2, 3])), SIZES);
    assert_refused(nest(dense(0, I64, &[2, 3]), floats(1, &[2, 3])), "fit a lane");
    assert_refused(nest(floats(0, &[2, 3]), dense(1, I64, &[2, 3])), "fit a lane");
    assert_refused(nest(floats(0, &[0]), floats(1, &[0])), "not empty");
}

#[test]
fn only_a_reduction_may_repeat_its_output_and_only_along_the_row() {
    let (input, output) = (|| loading(floats(0, &[2, 3])), |steps| strided(1, 0, &[2, 3], steps));
    assert!(Nest::new(summed(input()), output(&[1, 0]), true).is_ok());
    assert_refused(Nest::new(input(), output(&[1, 0]), true), REPEATS);
    assert_refused(Nest::new(summed(input()), output(&[0, 0]), true), REPEATS);
    assert_refused(Nest::new(summed(input()), output(&[1, 0]), false), "whole rows");
}

#[test]
fn a_program_reads_only_what_exists() {
    let ending_with = |kind, operands: &[usize]| {
        let mut program = loading(floats(0, &[4]));
        program.push(kind, operands);
        Nest::new(program, floats(1, &[4]), false)
    };
    let add = || InstructionKind::Apply(Operation::Add);
    assert!(ending_with(add(), &[0, 0]).is_ok());
    assert_refused(ending_with(add(), &[0, 1]), "well-formed");
    assert_refused(ending_with(add(), &[]), "well-formed");
    assert_refused(ending_with(InstructionKind::Load(1), &[]), "well-formed");
    assert_refused(ending_with(InstructionKind::Tile, &[]), "give it a tile");
    assert_refused(Nest::new(FusedProgram::default(), floats(1, &[4]), false), "well-formed");
}

#[test]
fn an_epilogue_maps_its_tile_and_has_addends_of_its_size() {
    let epilogue = |program| Epilogue::new(program, floats(1, &[2, 3]), true);
    let adding = |shape| {
        let mut program = tile();
        let addend = program.load(floats(0, shape));
        program.apply(Operation::Add, &[0, addend]);
        program
    };
    assert!(epilogue(adding(&[2, 3])).is_ok());
    assert_refused(epilogue(adding(&[1, 3])), SIZES);
    assert_refused(epilogue(summed(tile())), "without reductions");
    assert_refused(epilogue(loading(floats(0, &[2, 3]))), "reads its tile");
    assert_refused(Epilogue::new(tile(), strided(1, 0, &[2, 3], &[1, 0]), true), REPEATS);
}
