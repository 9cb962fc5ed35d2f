//! Mixes views, broadcasts, reductions and products, to try the planner's choices against each other.

use tosalize_dialects::DType::*;
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Tensor, Value};

use crate::case::{Case, axis, ints};

const MOST_ELEMENTS: usize = 4000;

/// An earlier value that passes the test, or else a new operand.
fn partner(
    case: &mut Case,
    values: &[Value],
    shape: &[usize],
    fits: impl Fn(&[usize]) -> bool,
) -> Value {
    let earlier: Vec<_> =
        values.iter().copied().filter(|&value| fits(&case.shape(value))).collect();
    if earlier.is_empty() || case.below(4) == 0 {
        case.operand(F32, shape)
    } else {
        case.pick(&earlier)
    }
}

fn factors(case: &mut Case, mut count: usize, rank: usize) -> Vec<usize> {
    let mut shape = vec![];
    for _ in 1..rank {
        let divisors: Vec<_> =
            (1..=count.min(24)).filter(|divisor| count.is_multiple_of(*divisor)).collect();
        shape.push(case.pick(&divisors));
        count /= shape[shape.len() - 1];
    }
    shape.insert(case.below(rank), count);
    shape
}

/// Every value stays small and whole, so that every result is exact.
fn grow(case: &mut Case, values: &[Value], x: Value) -> Value {
    let shape = case.shape(x);
    let (rank, count) = (shape.len(), shape.iter().product::<usize>());
    let along = if case.below(2) == 0 { rank - 1 } else { case.below(rank) };
    let may_grow = count <= MOST_ELEMENTS;
    match case.below(16) {
        0..=4 => {
            let thin: Vec<_> = shape.iter().map(|&size| case.pick(&[1, size, size])).collect();
            let broadcasts = |other: &[usize]| {
                other.len() == rank
                    && other
                        .iter()
                        .zip(&shape)
                        .all(|(&a, &b)| a == b || a == 1 || b == 1 && count < 200)
            };
            let y = partner(case, values, &thin, broadcasts);
            let joined = match case.pick(&[Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Maximum])
            {
                Opcode::Mul => case.mul(x, y),
                code => case.op(code, &[], &[y, x]),
            };
            case.clamp(joined, -20, 20)
        }
        5 | 6 => {
            let rank = 1 + case.below(4);
            let shape = factors(case, count, rank);
            case.reshape(x, &shape)
        }
        7 | 8 => {
            let mut perm: Vec<_> = (0..rank).collect();
            (0..2).for_each(|_| perm.swap(case.below(rank), case.below(rank)));
            case.op(Opcode::Transpose, &[("perms", ints(&perm))], &[x])
        }
        9 | 10 => {
            let code = case.pick(&[Opcode::ReduceSum, Opcode::ReduceMax]);
            let total = case.op(code, &[axis(along)], &[x]);
            let total = case.clamp(total, -20, 20);
            if case.below(3) == 0 { total } else { case.op(Opcode::Sub, &[], &[x, total]) }
        }
        11 if may_grow => {
            let joins = |other: &[usize]| {
                other.len() == rank && (0..rank).all(|i| i == along || other[i] == shape[i])
            };
            let y = partner(case, values, &shape, joins);
            case.op(Opcode::Concat, &[axis(along)], &[y, x])
        }
        12 if may_grow && case.below(2) == 0 => {
            let pads: Vec<_> = (0..2 * rank).map(|_| case.pick(&[0, 0, 1, 2])).collect();
            let operands = [x, case.dims(&pads), case.single(F32, 7)];
            case.op(Opcode::Pad, &[], &operands)
        }
        12 if may_grow => {
            let multiples =
                case.dims(&(0..rank).map(|i| if i == along { 3 } else { 1 }).collect::<Vec<_>>());
            case.op(Opcode::Tile, &[], &[x, multiples])
        }
        13 if may_grow => {
            let shape = factors(case, count, 3);
            let (a, other) =
                (case.reshape(x, &shape), [shape[0], shape[2], case.pick(&[1, 6, 20])]);
            let b = partner(case, values, &other, |other| {
                other.len() == 3 && other[..2] == [shape[0], shape[2]] && other[2] < 30
            });
            let zero = case.single(F32, 0);
            let product = case.op(Opcode::MatMul, &[], &[a, b, zero, zero]);
            case.clamp(product, -20, 20)
        }
        14 if rank == 3 => {
            let indices: Vec<_> = (0..shape[0] * 4).map(|_| case.below(shape[1])).collect();
            let indices = case.given(Tensor::collect(I32, &[shape[0], 4], indices));
            case.op(Opcode::Gather, &[], &[x, indices])
        }
        14 => case.op(Opcode::Reverse, &[axis(along)], &[x]),
        _ => {
            let start: Vec<_> = shape.iter().map(|&size| case.below(size.div_ceil(3))).collect();
            let size: Vec<_> =
                shape.iter().zip(&start).map(|(size, start)| (size - start).min(30)).collect();
            let operands = [x, case.dims(&start), case.dims(&size)];
            case.op(Opcode::Slice, &[], &operands)
        }
    }
}

#[test]
fn random_graphs_give_the_results_of_the_reference() {
    for seed in 0..400 {
        let mut case = Case::new(seed);
        let shape = [2, case.pick(&[1, 6]), 4, case.pick(&[3, 18, 32])];
        let mut values = vec![case.operand(F32, &shape)];
        for _ in 0..2 + case.below(20) {
            let x = if case.below(5) == 0 { case.pick(&values) } else { values[values.len() - 1] };
            let grown = grow(&mut case, &values, x);
            values.push(grown);
        }
        let outputs = [values[values.len() - 1], case.pick(&values)];
        case.check(&outputs[..1 + seed % 2]);
    }
}
