use tosalize_dialects::DType::{self, *};
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Tensor, Value};

use crate::case::{Case, axis, ints};

/// An input whose neighbours differ, so that a wrong index shows.
fn numbered(case: &mut Case, dtype: DType, shape: &[usize]) -> Value {
    let count: usize = shape.iter().product();
    case.given(Tensor::collect(dtype, shape, (0..count).map(|index| index % 127)))
}

fn indices(case: &mut Case, shape: [usize; 2], rows: usize) -> Value {
    let values: Vec<_> = (0..shape[0] * shape[1]).map(|_| case.below(rows)).collect();
    case.given(Tensor::collect(I32, &shape, values))
}

/// Rows of one element have a loop of their own. The larger counts take several tasks, which end
/// in the middle of a batch.
#[test]
fn rows_of_any_width_and_element_size() {
    for (seed, dtype) in [I8, F16, F32].into_iter().enumerate() {
        for (batches, count, width) in [(1, 1, 1), (3, 7, 1), (3, 6000, 1), (2, 5, 19), (3, 900, 7)]
        {
            let mut case = Case::new(seed);
            let values = numbered(&mut case, dtype, &[batches, 40, width]);
            let indices = indices(&mut case, [batches, count], 40);
            let result = case.op(Opcode::Gather, &[], &[values, indices]);
            case.expect_in_plan("gather ");
            case.check(&[result]);
        }
    }
}

#[test]
fn rows_of_one_element_are_read_and_written_through_views() {
    let mut case = Case::new(0);
    let values = numbered(&mut case, F32, &[40, 3, 1]);
    let values = case.op(Opcode::Transpose, &[("perms", ints(&[1, 0, 2]))], &[values]);
    let values = case.op(Opcode::Reverse, &[axis(1)], &[values]);
    let transposed = indices(&mut case, [9, 3], 40);
    let transposed = case.op(Opcode::Transpose, &[("perms", ints(&[1, 0]))], &[transposed]);
    let (shared, multiples) = (indices(&mut case, [1, 9], 40), case.dims(&[3, 1]));
    let shared = case.op(Opcode::Tile, &[], &[shared, multiples]);
    let parts = [transposed, shared].map(|each| case.op(Opcode::Gather, &[], &[values, each]));
    let result = case.op(Opcode::Concat, &[axis(2)], &parts);
    case.expect_in_plan("gather b3[3:18, 9:2, 1] <- b0+117[3:1, 40:-3, 1] at b1[3:1, 9:3]");
    case.expect_in_plan("gather b3+1[3:18, 9:2, 1] <- b0+117[3:1, 40:-3, 1] at b2[3:0, 9]");
    case.check(&[result]);
}
