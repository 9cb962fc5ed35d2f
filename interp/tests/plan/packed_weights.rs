//! Products whose weights are cut out of bytes, and those that read their right side in place.

use tosalize_dialects::DType::{self, F16, F32, I8, I32};
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Tensor, Value};

use crate::case::{Case, ints};

#[derive(Clone, Copy)]
enum Levels {
    Plain,
    Shifted,
    ShiftedByBlock,
    Table,
}

#[derive(Clone, Copy)]
struct Weights {
    dtype: DType,
    bits: usize,
    levels: Levels,
    /// The columns, the blocks of each, and the codes of a block.
    shape: [usize; 3],
}

fn codes(case: &mut Case, bits: usize, count: usize, lifts: &[usize]) -> Value {
    let (dtype, mut bytes) =
        (if bits == 8 { I32 } else { I8 }, case.operand(I8, &[count * bits / 8, 1]));
    if dtype == I32 {
        bytes = case.typed(I32, Opcode::Cast, &[], &[bytes]);
    }
    let spare = dtype.bits() as usize - bits;
    let up = case.fixed(Tensor::collect(
        dtype,
        &[1, lifts.len()],
        lifts.iter().map(|code| spare - code * bits),
    ));
    let down = case.fixed(Tensor::collect(dtype, &[1, 1], [spare]));
    let lifted = case.op(Opcode::LogicalLeftShift, &[], &[bytes, up]);
    case.op(Opcode::LogicalRightShift, &[], &[lifted, down])
}

/// `[1, depth, columns]`. The codes of a byte are taken in the order of `lifts`.
fn unpacked(case: &mut Case, weights: Weights, depth: usize, lifts: &[usize]) -> Value {
    let Weights { dtype, bits, levels, shape: shape @ [columns, blocks, block] } = weights;
    let codes = codes(case, bits, columns * blocks * block, lifts);
    let levels = match levels {
        Levels::Table => {
            let (table, flat) = (
                case.random(dtype, &[1, 16, 1]),
                case.reshape(codes, &[1, columns * blocks * block]),
            );
            let operands = [case.fixed(table), case.typed(I32, Opcode::Cast, &[], &[flat])];
            let levels = case.op(Opcode::Gather, &[], &operands);
            case.reshape(levels, &shape)
        }
        _ => {
            let codes = case.reshape(codes, &shape);
            let floats = case.typed(dtype, Opcode::Cast, &[], &[codes]);
            let zero_points = match levels {
                Levels::Shifted => Some(case.fixed(Tensor::collect(dtype, &[1, 1, 1], [2]))),
                Levels::ShiftedByBlock => Some(case.operand(dtype, &[columns, blocks, 1])),
                _ => None,
            };
            zero_points.map_or(floats, |zero| case.op(Opcode::Sub, &[], &[floats, zero]))
        }
    };
    let scales = case.operand(dtype, &[columns, blocks, 1]);
    let scaled = case.mul(levels, scales);
    let operands = [
        case.reshape(scaled, &[1, columns, blocks * block]),
        case.dims(&[0, 0, 0]),
        case.dims(&[1, columns, depth]),
    ];
    let rows = case.op(Opcode::Slice, &[], &operands);
    case.op(Opcode::Transpose, &[("perms", ints(&[0, 2, 1]))], &[rows])
}

fn product(case: &mut Case, rows: usize, right: Value) -> Value {
    let (dtype, shape) = (case.dtype(right), case.shape(right));
    let (left, zero) = (case.random(dtype, &[shape[0], rows, shape[1]]), case.single(dtype, 0));
    let left = case.given(left);
    let sums = case.typed(F32, Opcode::MatMul, &[], &[left, right, zero, zero]);
    let bias = case.operand(F32, &[1, 1, shape[2]]);
    let sums = case.op(Opcode::Add, &[], &[sums, bias]);
    if case.below(2) == 0 { sums } else { case.op(Opcode::Abs, &[], &[sums]) }
}

#[test]
fn packed_weights_are_multiplied_from_their_bytes() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let levels =
            case.pick(&[Levels::Plain, Levels::Shifted, Levels::ShiftedByBlock, Levels::Table]);
        let bits = if matches!(levels, Levels::Table) { 4 } else { case.pick(&[2, 4, 8]) };
        let shape = case.pick(&[[1, 1, 16], [7, 3, 32], [33, 2, 16], [150, 1, 48], [20, 19, 16]]);
        let weights = Weights { dtype: case.pick(&[F32, F32, F16]), bits, levels, shape };
        let depth = shape[1] * shape[2] - case.pick(&[0, 0, 5]);
        let right = unpacked(&mut case, weights, depth, &Vec::from_iter(0..8 / bits));
        let rows = case.pick(&[1, 1, 2, 3, 13]);
        let y = product(&mut case, rows, right);
        case.expect_in_plan("-bit codes");
        case.check(&[y]);
    }
}

#[test]
fn many_rows_and_many_columns_are_shared_among_tasks() {
    for (seed, (rows, columns)) in [(1, 2100), (2, 1100), (200, 70)].into_iter().enumerate() {
        let mut case = Case::new(seed);
        let weights =
            Weights { dtype: F32, bits: 4, levels: Levels::Shifted, shape: [columns, 1, 8] };
        let right = unpacked(&mut case, weights, 8, &[0, 1]);
        let y = product(&mut case, rows, right);
        case.expect_in_plan("4-bit codes");
        case.check(&[y]);
    }
}

#[test]
fn forms_that_only_look_alike_give_their_own_results() {
    let weights = Weights { dtype: F32, bits: 4, levels: Levels::Shifted, shape: [16, 1, 16] };
    let mut case = Case::new(0);
    let high_first = unpacked(&mut case, weights, 16, &[1, 0]);
    let usual = unpacked(&mut case, weights, 16, &[0, 1]);
    let blocks_across = case.op(Opcode::Transpose, &[("perms", ints(&[0, 2, 1]))], &[usual]);
    let short_blocks = unpacked(&mut case, Weights { shape: [3, 4, 4], ..weights }, 16, &[0, 1]);
    let products =
        [high_first, usual, blocks_across, short_blocks].map(|right| product(&mut case, 2, right));
    case.check(&[&products[..], &[usual]].concat());
}

#[test]
fn a_few_rows_read_the_right_side_where_it_lies() {
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let (batch, depth, columns) =
            (case.pick(&[1, 3]), case.pick(&[2, 16, 37]), case.pick(&[2, 15, 64, 83, 300]));
        let is_transposed = seed % 2 == 1;
        let stored = case.random(
            F32,
            &if is_transposed { [batch, columns, depth] } else { [batch, depth, columns] },
        );
        let mut right = case.given(stored);
        if is_transposed {
            right = case.op(Opcode::Transpose, &[("perms", ints(&[0, 2, 1]))], &[right]);
        }
        let rows = 1 + case.below(8);
        let y = product(&mut case, rows, right);
        case.expect_in_plan("] by b0[");
        case.check(&[y]);
    }
}
