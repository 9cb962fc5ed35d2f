use tosalize_dialects::DType::{self, *};
use tosalize_dialects::tosa::{Attr, Opcode, choice};
use tosalize_dialects::{Tensor, Value};

use crate::case::{Case, axis, ints, taken_by};

pub const WINOGRAD: &str = "or winograd by";
pub const ATTENTION: &str = "in bands of";

/// The types of the input, the result and the accumulator.
fn types(case: &mut Case) -> [DType; 3] {
    case.pick(&[
        [F32; 3],
        [F32; 3],
        [F32; 3],
        [I8, I32, I32],
        [I8, I32, I32],
        [F16, F16, F32],
        [BF16, BF16, F32],
    ])
}

/// Some of what follows a product in real networks.
pub fn epilogue(case: &mut Case, mut x: Value) -> Value {
    for _ in 0..case.below(4) {
        let (dtype, shape) = (case.dtype(x), case.shape(x));
        let (rank, channels) = (shape.len(), shape[shape.len() - 1]);
        x = match (case.below(3), dtype) {
            (0, I8) => {
                let table = case.random(I8, &[256]);
                let table = case.fixed(table);
                case.op(Opcode::Table, &[], &[x, table])
            }
            (_, I8 | I16) | (0, F32 | F16 | BF16) => case.clamp(x, -9, 60),
            (0 | 1, I32) => {
                let multipliers: Vec<_> =
                    (0..channels).map(|_| (1 << 30) + case.below(1 << 30)).collect();
                let multipliers = case.fixed(Tensor::collect(I32, &[channels], multipliers));
                let shifts =
                    case.fixed(Tensor::collect(I8, &[channels], (0..channels).map(|i| 38 + i % 5)));
                let operands = [x, multipliers, shifts, case.zero_point(I32), case.zero_point(I8)];
                let rounding = case.pick(&[choice::SINGLE_ROUND, choice::DOUBLE_ROUND]);
                let attrs = [
                    ("scale32", Attr::Bool(true)),
                    ("per_channel", Attr::Bool(true)),
                    ("rounding_mode", Attr::Choice(rounding)),
                ];
                case.typed(I8, Opcode::Rescale, &attrs, &operands)
            }
            (1, _) => {
                let factors = case.operand(dtype, &[vec![1; rank - 1], vec![channels]].concat());
                case.mul(x, factors)
            }
            _ => {
                let residual = case.operand(dtype, &shape);
                case.op(Opcode::Add, &[], &[residual, x])
            }
        };
    }
    x
}

/// Sizes that end within a vector, at its end, and past a panel.
fn width(case: &mut Case) -> usize {
    case.pick(&[1, 2, 3, 8, 15, 16, 17, 33, 48, 70, 130])
}

fn matmul(mut case: Case, [batch, rows, depth, columns]: [usize; 4]) {
    let [dtype, _, sums] = types(&mut case);
    let (a, b) =
        (case.operand(dtype, &[batch, rows, depth]), case.operand(dtype, &[batch, depth, columns]));
    let operands = [a, b, case.zero_point(dtype), case.zero_point(dtype)];
    let product = case.typed(sums, Opcode::MatMul, &[], &operands);
    let result = epilogue(&mut case, product);
    case.check(&[result]);
}

#[test]
fn matrix_products_of_any_shape() {
    for seed in 0..120 {
        let mut case = Case::new(seed);
        let sizes = [1 + case.below(3), 1 + case.below(30), width(&mut case), width(&mut case)];
        matmul(case, sizes);
    }
}

#[test]
fn matrix_products_that_are_cut_into_bands_and_parts() {
    for (seed, sizes) in
        [[1, 1, 1300, 300], [1, 250, 600, 140], [2, 130, 40, 90], [1, 20, 2100, 70]]
            .repeat(2)
            .into_iter()
            .enumerate()
    {
        matmul(Case::new(seed), sizes);
    }
}

fn convolution(
    mut case: Case,
    code: Opcode,
    kernel: &[usize],
    outputs: &[usize],
    [channels, filters]: [usize; 2],
    is_plain: bool,
) {
    let [dtype, result, accumulator] = types(&mut case);
    let (mut input, mut pad, mut stride, mut dilation) =
        (vec![1 + case.below(2)], vec![], vec![], vec![]);
    for (&taps, &outputs) in kernel.iter().zip(outputs) {
        let [step, spread] = [(); 2].map(|()| if is_plain { 1 } else { case.pick(&[1, 1, 2, 3]) });
        let padded = (outputs - 1) * step + (taps - 1) * spread + 1;
        let [before, after] = [(); 2].map(|()| case.below(padded.div_ceil(2).min(4)));
        input.push(padded - before - after);
        pad.extend([before, after]);
        stride.push(step);
        dilation.push(spread);
    }
    let (weights, filters) = match code {
        Opcode::DepthwiseConv2d => ([kernel, &[channels, filters]].concat(), channels * filters),
        _ => ([&[filters], kernel, &[channels]].concat(), filters),
    };
    let out_pad = kernel
        .iter()
        .flat_map(|&taps| [taps; 2])
        .map(|taps| case.below(taps + 2) as i32 - taps as i32 / 2 + i32::from(taps % 2 == 0));
    let attrs = [
        ("out_pad", Attr::Ints(out_pad.collect())),
        ("pad", ints(&pad)),
        ("stride", ints(&stride)),
        ("dilation", ints(&dilation)),
        ("acc_type", Attr::DType(accumulator)),
    ];
    let (x, biases) = (
        case.operand(dtype, &[&input[..], &[channels]].concat()),
        case.pick(&[1, filters, filters]),
    );
    let operands = [
        x,
        case.operand(dtype, &weights),
        case.operand(result, &[biases]),
        case.zero_point(dtype),
        case.zero_point(dtype),
    ];
    let sums = case.typed(result, code, &taken_by(code, &attrs), &operands);
    let result = epilogue(&mut case, sums);
    case.check(&[result]);
}

fn convolutions(code: Opcode, axes: usize, count: usize) {
    for seed in 0..count {
        let mut case = Case::new(seed);
        let kernel: Vec<_> = (0..axes).map(|_| case.pick(&[1, 2, 3, 3, 5])).collect();
        let outputs: Vec<_> =
            (0..axes).map(|axis| 1 + case.below(if axis + 1 == axes { 15 } else { 4 })).collect();
        let (channels, filters) = (width(&mut case), width(&mut case));
        let sizes = if code == Opcode::DepthwiseConv2d {
            [channels, case.pick(&[1, 1, 3])]
        } else {
            [channels.min(35), filters]
        };
        convolution(case, code, &kernel, &outputs, sizes, false);
    }
}

#[test]
fn convolutions_in_two_dimensions() {
    convolutions(Opcode::Conv2d, 2, 120);
}

#[test]
fn convolutions_in_three_dimensions() {
    convolutions(Opcode::Conv3d, 3, 25);
}

#[test]
fn depthwise_convolutions() {
    convolutions(Opcode::DepthwiseConv2d, 2, 120);
}

#[test]
fn transposed_convolutions() {
    convolutions(Opcode::TransposeConv2d, 2, 50);
}

#[test]
fn convolutions_that_are_cut_into_tasks() {
    for seed in 0..5 {
        convolution(Case::new(seed), Opcode::Conv2d, &[3, 3], &[13, 14], [100, 80], true);
        convolution(Case::new(seed), Opcode::DepthwiseConv2d, &[3, 3], &[20, 30], [150, 1], true);
    }
}

#[test]
fn convolutions_by_winograd() {
    for seed in 0..16 {
        let mut case = Case::new(seed);
        let (outputs, sizes) = (
            [7 + case.below(4), case.pick(&[7, 8, 33])],
            [case.pick(&[64, 67]), case.pick(&[32, 37, 80])],
        );
        case.expect_in_plan(WINOGRAD);
        convolution(case, Opcode::Conv2d, &[3, 3], &outputs, sizes, true);
    }
}

fn plain_convolution(
    case: &mut Case,
    x: Tensor,
    weights: Tensor,
    sums: DType,
    zero_point: i32,
) -> Value {
    let zero_point = case.single(x.dtype(), zero_point);
    let operands =
        [case.given(x), case.fixed(weights), case.single(sums, 0), zero_point, zero_point];
    let attrs = [
        ("pad", ints(&[0; 4])),
        ("stride", ints(&[1; 2])),
        ("dilation", ints(&[1; 2])),
        ("acc_type", Attr::DType(sums)),
    ];
    case.typed(sums, Opcode::Conv2d, &attrs, &operands)
}

#[test]
fn an_infinite_input_gives_infinite_sums() {
    let mut case = Case::new(0);
    let x = Tensor::collect(
        F32,
        &[1, 9, 9, 32],
        (0..81 * 32).map(|i| if i == 1300 { f64::INFINITY } else { 1.0 }),
    );
    let weights = Tensor::collect(F32, &[32, 3, 3, 32], (0..9 * 32 * 32).map(|i| 1 + i % 3));
    let sums = plain_convolution(&mut case, x, weights, F32, 0);
    case.expect_in_plan(WINOGRAD);
    case.check(&[sums]);
}

#[test]
fn the_largest_integer_sums_are_exact() {
    // The most channels that Winograd's scaled sums have room for, and the fewest that are too many.
    for channels in [916, 918] {
        let mut case = Case::new(0);
        if channels == 916 {
            case.expect_in_plan(WINOGRAD);
        }
        let [x, weights] = [[1, 9, 9, channels], [32, 3, 3, channels]]
            .map(|shape| Tensor::filled(I8, &shape, |bytes| bytes.fill(127)));
        let sums = plain_convolution(&mut case, x, weights, I32, -128);
        case.check(&[sums]);
    }
}

#[test]
fn attention_runs_in_bands() {
    for seed in 0..24 {
        let mut case = Case::new(seed);
        let (heads, queries, keys, depth) = (
            1 + case.below(3),
            case.pick(&[9, 14, 101]),
            case.pick(&[2, 30, 197, 530]),
            case.pick(&[3, 20]),
        );
        let [q, k, v] = [[queries, depth], [depth, keys], [keys, depth]].map(|[rows, columns]| {
            let tensor = case.random(F32, &[heads, rows, columns]);
            case.given(tensor)
        });
        let (zero, mask) = (case.single(F32, 0), case.operand(F32, &[1, queries, keys]));
        let scores = case.op(Opcode::MatMul, &[], &[q, k, zero, zero]);
        let scores = case.op(Opcode::Add, &[], &[scores, mask]);
        let greatest = case.op(Opcode::ReduceMax, &[axis(2)], &[scores]);
        let shares = case.op(Opcode::Sub, &[], &[scores, greatest]);
        let mixed = case.op(Opcode::MatMul, &[], &[shares, v, zero, zero]);
        let result = epilogue(&mut case, mixed);
        case.expect_in_plan(ATTENTION);
        case.check(&[result]);
    }
}

#[test]
fn a_large_expansion_goes_to_its_depthwise_convolution_in_bands() {
    for (seed, (dtype, side, stride)) in
        [(F32, 67, 1), (F32, 67, 2), (I8, 129, 1), (I8, 129, 2)].into_iter().enumerate()
    {
        let mut case = Case::new(seed);
        let sums = if dtype == I8 { I32 } else { F32 };
        let pixels = case.random(dtype, &[1, side, side, 3]);
        let mut x = case.given(pixels);
        for (code, shape, pad, stride) in [
            (Opcode::Conv2d, [65, 1, 1, 3], 0, 1),
            (Opcode::DepthwiseConv2d, [3, 3, 65, 1], 1, stride),
        ] {
            let [weights, bias] = [case.random(dtype, &shape), case.random(sums, &[65])]
                .map(|tensor| case.fixed(tensor));
            let operands = [x, weights, bias, case.zero_point(dtype), case.single(dtype, 0)];
            let attrs = [
                ("pad", ints(&[pad; 4])),
                ("stride", ints(&[stride; 2])),
                ("dilation", ints(&[1, 1])),
                ("acc_type", Attr::DType(sums)),
            ];
            x = case.typed(sums, code, &attrs, &operands);
            if dtype == I8 {
                let (multiplier, shift) = (case.single(I32, 1_518_500_250), case.single(I8, 39));
                let operands = [x, multiplier, shift, case.zero_point(I32), case.zero_point(I8)];
                x = case.typed(I8, Opcode::Rescale, &[("scale32", Attr::Bool(true))], &operands);
            }
        }
        case.expect_in_plan("expansion");
        case.check(&[x]);
    }
}

#[test]
fn depthwise_convolutions_of_bytes_with_symmetric_weights() {
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let (kernel, channels) =
            ([case.pick(&[2, 3, 3, 5, 9]), case.pick(&[2, 3, 5])], width(&mut case));
        let (stride, spread) = ([1 + case.below(3), 1 + case.below(2)], case.pick(&[1, 1, 2]));
        let pad = [0, 0, 1, 1].map(|axis| case.below(kernel[axis]));
        let height = (2 * kernel[0] + case.below(2)) * stride[0] + (kernel[0] - 1) * spread + 1
            - pad[0]
            - pad[1];
        let width = (2 * kernel[1] + case.below(4)) * stride[1] + kernel[1] - pad[2] - pad[3];
        // The pixels of a slice are not side by side.
        let (batch, spare) = (1 + case.below(2), case.pick(&[0, 0, 3]));
        let whole = case.operand(I8, &[batch, height, width, channels + spare]);
        let operands =
            [whole, case.dims(&[0, 0, 0, spare]), case.dims(&[batch, height, width, channels])];
        let operands = [
            case.op(Opcode::Slice, &[], &operands),
            case.operand(I8, &[kernel[0], kernel[1], channels, 1]),
            case.operand(I32, &[channels]),
            case.zero_point(I8),
            case.single(I8, 0),
        ];
        let attrs = [
            ("pad", ints(&pad)),
            ("stride", ints(&stride)),
            ("dilation", ints(&[spread, 1])),
            ("acc_type", Attr::DType(I32)),
        ];
        let sums = case.typed(I32, Opcode::DepthwiseConv2d, &attrs, &operands);
        let result = epilogue(&mut case, sums);
        case.expect_in_plan("by the quads of");
        case.check(&[result]);
    }
}

#[test]
fn depthwise_convolutions_of_floats_along_long_lines() {
    let forms = [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)];
    for (seed, (taps, stride)) in forms.repeat(6).into_iter().enumerate() {
        let mut case = Case::new(seed);
        let (kernel, channels) = ([case.pick(&[1, 3, 4]), taps], width(&mut case));
        let (stride, spread) = ([1 + case.below(2), stride], case.pick(&[1, 1, 2]));
        let pad = [0, 0, 1, 1].map(|axis| case.below(kernel[axis]));
        let height = 5 * stride[0] + (kernel[0] - 1) * spread + 1 - pad[0] - pad[1];
        let width = case.pick(&[6, 7, 13, 16]) * stride[1] + taps - pad[2] - pad[3];
        let batch = 1 + case.below(2);
        let operands = [
            case.operand(F32, &[batch, height, width, channels]),
            case.operand(F32, &[kernel[0], kernel[1], channels, 1]),
            case.operand(F32, &[channels]),
            case.zero_point(F32),
            case.zero_point(F32),
        ];
        let attrs = [
            ("pad", ints(&pad)),
            ("stride", ints(&stride)),
            ("dilation", ints(&[spread, 1])),
            ("acc_type", Attr::DType(F32)),
        ];
        let sums = case.typed(F32, Opcode::DepthwiseConv2d, &attrs, &operands);
        let result = epilogue(&mut case, sums);
        case.check(&[result]);
    }
}

#[test]
fn taps_that_meet_only_padding_are_dropped() {
    for (seed, code) in [Opcode::Conv2d, Opcode::DepthwiseConv2d].repeat(6).into_iter().enumerate()
    {
        let mut case = Case::new(seed);
        let [dtype, result, accumulator] = types(&mut case);
        let shape = if code == Opcode::Conv2d { [5, 3, 5, 5] } else { [3, 5, 5, 1] };
        let operands = [
            case.operand(dtype, &[1, 4, 7, 5]),
            case.operand(dtype, &shape),
            case.operand(result, &[5]),
            case.zero_point(dtype),
            case.zero_point(dtype),
        ];
        let attrs = [
            ("pad", ints(&[6, 6, 10, 6])),
            ("stride", ints(&[1, 2])),
            ("dilation", ints(&[6, 4])),
            ("acc_type", Attr::DType(accumulator)),
        ];
        let sums = case.typed(result, code, &attrs, &operands);
        case.expect_in_plan("window 1x4");
        case.check(&[sums]);
    }
}
