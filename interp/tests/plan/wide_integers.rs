//! What graphs with 16-bit activations are made of.

use tosalize_dialects::DType::*;
use tosalize_dialects::tosa::{Attr, Opcode};
use tosalize_dialects::{Tensor, Value};

use crate::case::{Case, ints};

/// Numbers from the whole range of a type, or all at its least, where sums are largest.
fn extreme(case: &mut Case, bits: u32, count: usize) -> Vec<i64> {
    let span = case.pick(&[1, 1 << bits, 1 << bits]);
    (0..count).map(|_| case.below(span) as i64 - (1 << (bits - 1))).collect()
}

fn words(case: &mut Case, shape: &[usize]) -> Value {
    let values = extreme(case, 16, shape.iter().product());
    case.given(Tensor::collect(I16, shape, values))
}

fn check_with_a_rescale(mut case: Case, sums: Value) {
    let (channels, to) = (*case.shape(sums).last().unwrap(), case.pick(&[I8, I16, I32]));
    let multipliers: Vec<_> = (0..channels).map(|_| case.below(1 << 15)).collect();
    let multipliers = case.fixed(Tensor::collect(I16, &[channels], multipliers));
    let shifts = case.fixed(Tensor::collect(I8, &[channels], (0..channels).map(|i| 28 + i % 14)));
    let zero = case.fixed(Tensor::collect(I48, &[1], [0]));
    let operands = [sums, multipliers, shifts, zero, case.zero_point(to)];
    let rescaled = case.typed(to, Opcode::Rescale, &[("per_channel", Attr::Bool(true))], &operands);
    case.check(&[sums, rescaled]);
}

#[test]
fn products_of_words_at_any_depth() {
    for (seed, depth) in [1, 2, 3, 32, 255, 1030].repeat(4).into_iter().enumerate() {
        let mut case = Case::new(seed);
        let (a, b) = (words(&mut case, &[2, 3, depth]), words(&mut case, &[2, 5, depth]));
        let b = case.op(Opcode::Transpose, &[("perms", ints(&[0, 2, 1]))], &[b]);
        let zero = case.fixed(Tensor::collect(I16, &[1], [0]));
        let sums = case.typed(I48, Opcode::MatMul, &[], &[a, b, zero, zero]);
        check_with_a_rescale(case, sums);
    }
}

#[test]
fn convolutions_of_words() {
    for (seed, channels) in [1, 3, 28, 29, 130].repeat(6).into_iter().enumerate() {
        let mut case = Case::new(seed);
        let (code, shape, filters) = match seed % 2 {
            0 => (Opcode::Conv2d, [5, 3, 3, channels], 5),
            _ => (Opcode::DepthwiseConv2d, [3, 3, channels, 2], 2 * channels),
        };
        let x = words(&mut case, &[1, 5, 4, channels]);
        let (weights, bias) =
            (extreme(&mut case, 8, shape.iter().product()), extreme(&mut case, 30, filters));
        let weights = case.fixed(Tensor::collect(I8, &shape, weights));
        let bias = case.fixed(Tensor::collect(I48, &[filters], bias.iter().map(|bias| bias << 6)));
        let operands =
            [x, weights, bias, case.fixed(Tensor::collect(I16, &[1], [0])), case.zero_point(I8)];
        let attrs = [
            ("pad", ints(&[1; 4])),
            ("stride", ints(&[2, 1])),
            ("dilation", ints(&[1, 1])),
            ("acc_type", Attr::DType(I48)),
        ];
        let sums = case.typed(I48, code, &attrs, &operands);
        check_with_a_rescale(case, sums);
    }
}

#[test]
fn a_table_is_interpolated_at_every_argument() {
    let mut case = Case::new(0);
    let entries = (0..513).map(|index| (32767.0 * (f64::from(index) * 0.9).sin()) as i64);
    let table = case.fixed(Tensor::collect(I16, &[513], entries));
    let x = case.given(Tensor::collect(I16, &[1 << 16], -32768..32768));
    let y = case.typed(I32, Opcode::Table, &[], &[x, table]);
    case.check(&[y]);
}

#[test]
fn products_with_each_shift_and_sign() {
    for shift in 1..=63u32 {
        let mut case = Case::new(shift as usize);
        let [a, b] = [(); 2].map(|()| {
            let values = extreme(&mut case, ((32 + shift) / 2).min(32), 50);
            case.given(Tensor::collect(I32, &[50], values))
        });
        let shift = case.fixed(Tensor::collect(I8, &[1], [i64::from(shift)]));
        let y = case.op(Opcode::Mul, &[], &[a, b, shift]);
        case.check(&[y]);
    }
}

#[test]
fn sums_of_48_bits_are_also_only_moved() {
    let mut case = Case::new(0);
    let sums = case.given(Tensor::collect(I48, &[2], [-1i64 << 40, 5]));
    let same = case.op(Opcode::Identity, &[], &[sums]);
    assert_eq!(case.results(&[same])[0].ints(), [-1 << 40, 5]);
}

#[test]
fn a_convolution_of_a_slice_of_words() {
    for (start, size) in
        [([0; 4], [2, 3, 4, 6]), ([0, 0, 0, 3], [2, 5, 4, 2]), ([1, 0, 0, 0], [1, 5, 4, 6])]
    {
        let mut case = Case::new(0);
        let operands = [words(&mut case, &[2, 5, 4, 6]), case.dims(&start), case.dims(&size)];
        let x = case.op(Opcode::Slice, &[], &operands);
        let weights = case.random(I8, &[3, 2, 2, size[3]]);
        let (weights, bias) = (case.fixed(weights), case.fixed(Tensor::collect(I48, &[3], [0; 3])));
        let operands = [x, weights, bias, case.zero_point(I16), case.zero_point(I8)];
        let attrs = [
            ("pad", ints(&[0; 4])),
            ("stride", ints(&[1, 1])),
            ("dilation", ints(&[1, 1])),
            ("acc_type", Attr::DType(I48)),
        ];
        let sums = case.typed(I48, Opcode::Conv2d, &attrs, &operands);
        check_with_a_rescale(case, sums);
    }
}
