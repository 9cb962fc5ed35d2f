//! Float products on values that use every bit. The other tests of products use small whole
//! numbers, which would survive a kernel that kept only a few bits.

use tosalize_dialects::DType::{self, *};
use tosalize_dialects::tosa::{Attr, Opcode};
use tosalize_dialects::{Tensor, Value};

use crate::case::{Case, axis, ints, taken_by};
use crate::products::{ATTENTION, WINOGRAD};

const F32_EPSILON: f64 = f32::EPSILON as f64;

/// Each kind of product, with the shapes of its input and its weights.
const PRODUCTS: [(Opcode, &[usize], &[usize]); 5] = [
    (Opcode::MatMul, &[1, 13, 700], &[1, 700, 37]),
    (Opcode::Conv2d, &[1, 5, 6, 70], &[21, 3, 3, 70]),
    (Opcode::Conv3d, &[1, 3, 4, 5, 40], &[19, 2, 3, 3, 40]),
    (Opcode::DepthwiseConv2d, &[1, 9, 12, 21], &[7, 7, 21, 1]),
    (Opcode::TransposeConv2d, &[1, 3, 4, 70], &[21, 3, 3, 70]),
];

/// Without padding, stride or bias, and with sums of f32.
fn product(case: &mut Case, code: Opcode, x: Value, weights: Value, local_bound: bool) -> Value {
    let (dtype, axes) = (case.dtype(x), case.shape(x).len() - 2);
    let zero = case.single(dtype, 0);
    if code == Opcode::MatMul {
        return case.typed(F32, code, &[], &[x, weights, zero, zero]);
    }
    let attrs = [
        ("pad", ints(&vec![0; 2 * axes])),
        ("out_pad", ints(&vec![0; 2 * axes])),
        ("stride", ints(&vec![1; axes])),
        ("dilation", ints(&vec![1; axes])),
        ("local_bound", Attr::Bool(local_bound)),
        ("acc_type", Attr::DType(F32)),
    ];
    case.op(code, &taken_by(code, &attrs), &[x, weights, zero, zero, zero])
}

/// Weights that are zero but for one in each output channel.
fn one_weight_for_each_channel(case: &mut Case, code: Opcode, shape: &[usize]) -> Tensor {
    let weights = case.fractions(F32, shape);
    let (channels, channels_are_last) = match code {
        Opcode::MatMul | Opcode::DepthwiseConv2d => (shape[2], true),
        _ => (shape[0], false),
    };
    let depth = weights.len() / channels;
    let mut sparse = vec![0.0; weights.len()];
    for channel in 0..channels {
        let term = case.below(depth);
        let index =
            if channels_are_last { term * channels + channel } else { channel * depth + term };
        sparse[index] = weights.get(index).float();
    }
    Tensor::collect(F32, shape, sparse)
}

/// A sum of one term has no order, so losing the last bit of either factor shows.
#[test]
fn a_single_term_is_exactly_rounded() {
    for (seed, (code, input, weights)) in PRODUCTS.into_iter().enumerate() {
        let mut case = Case::new(seed);
        let x = case.fractions(F32, input);
        let weights = one_weight_for_each_channel(&mut case, code, weights);
        let (x, weights) = (case.given(x), case.fixed(weights));
        let result = product(&mut case, code, x, weights, false);
        case.check(&[result]);
    }
}

/// Hundreds of terms, whose errors add up to a few units in the last place of an f32. A narrower
/// result may then round to its neighbour.
#[test]
fn long_sums_are_kept_in_f32() {
    let last_place = |dtype: DType| match dtype {
        F16 => 2f64.powi(-10),
        BF16 => 2f64.powi(-7),
        _ => 16.0 * F32_EPSILON,
    };
    for (seed, (code, input, weights)) in PRODUCTS.into_iter().enumerate() {
        for dtype in [F32, F16, BF16] {
            let mut case = Case::new(seed);
            let (x, weights) = (case.fractions(dtype, input), case.fractions(dtype, weights));
            let (x, weights) = (case.given(x), case.fixed(weights));
            let result = product(&mut case, code, x, weights, false);
            let tolerance = last_place(case.dtype(result));
            case.check_within(&[result], tolerance);
        }
    }
}

fn convolution_that_suits_winograd(local_bound: bool) -> (Case, Value) {
    let mut case = Case::new(0);
    let (x, weights) =
        (case.fractions(F32, &[1, 10, 11, 32]), case.fractions(F32, &[33, 3, 3, 32]));
    let (x, weights) = (case.given(x), case.fixed(weights));
    let result = product(&mut case, Opcode::Conv2d, x, weights, local_bound);
    (case, result)
}

#[test]
fn winograd_is_within_a_few_units_in_the_last_place() {
    let (mut case, result) = convolution_that_suits_winograd(false);
    case.expect_in_plan(WINOGRAD);
    case.check_within(&[result], 4.0 * F32_EPSILON);
}

/// The plan only offers Winograd's algorithm, and a run may fall back to direct sums. Its other
/// rounding is the one sign that it ran.
#[test]
fn winograd_runs_unless_the_error_must_be_local() {
    let [winograd, direct] = [false, true].map(|local_bound| {
        let (case, result) = convolution_that_suits_winograd(local_bound);
        case.results(&[result])
    });
    assert!(winograd != direct);
}

#[test]
fn attention_keeps_its_scores_in_f32() {
    let mut case = Case::new(0);
    let [queries, keys, values] = [[2, 60, 4], [2, 4, 9], [2, 9, 20]].map(|shape| {
        let tensor = case.fractions(F32, &shape);
        case.given(tensor)
    });
    let scores = product(&mut case, Opcode::MatMul, queries, keys, false);
    let total = case.op(Opcode::ReduceSum, &[axis(2)], &[scores]);
    let inverse = case.op(Opcode::Reciprocal, &[], &[total]);
    let shares = case.mul(scores, inverse);
    let result = product(&mut case, Opcode::MatMul, shares, values, false);
    case.expect_in_plan(ATTENTION);
    case.check_within(&[result], 4.0 * F32_EPSILON);
}
