use tosalize_dialects::DType::*;
use tosalize_dialects::Tensor;
use tosalize_dialects::tosa::{Attr, Opcode, choice};

use crate::case::{Case, axis, ints, taken_by};
use crate::products::epilogue;

#[test]
fn pools() {
    for seed in 0..100 {
        let mut case = Case::new(seed);
        let code = case.pick(&[Opcode::MaxPool2d, Opcode::AvgPool2d]);
        let dtype = case.pick(&[F32, F32, I8, I8, I16, F16, BF16]);
        let (kernel, stride) =
            ([(); 2].map(|()| 1 + case.below(5)), [(); 2].map(|()| 1 + case.below(3)));
        let pad = [0, 0, 1, 1].map(|axis| case.below(kernel[axis].div_ceil(2)));
        let [height, width] =
            [0, 1].map(|i| case.below(11) * stride[i] + kernel[i] - pad[2 * i] - pad[2 * i + 1]);
        let shape = [1 + case.below(2), height, width, case.pick(&[1, 5, 16, 40, 100])];
        let mut operands = vec![case.operand(dtype, &shape)];
        if code == Opcode::AvgPool2d {
            operands.extend([case.zero_point(dtype), case.zero_point(dtype)]);
        }
        let accumulator = Attr::DType(if dtype.is_float() { F32 } else { I32 });
        let attrs = [
            ("kernel", ints(&kernel)),
            ("stride", ints(&stride)),
            ("pad", ints(&pad)),
            ("acc_type", accumulator),
        ];
        let pooled = case.op(code, &taken_by(code, &attrs), &operands);
        let result = epilogue(&mut case, pooled);
        case.check(&[result]);
    }
}

#[test]
fn reductions_along_each_axis() {
    use Opcode::*;
    for (seed, code) in [ReduceAll, ReduceAny, ReduceMax, ReduceMin, ReduceProduct, ReduceSum]
        .into_iter()
        .enumerate()
    {
        for types in code.modes().map(|mode| mode.types).filter(|types| types[0] != I64) {
            let mut case = Case::new(seed);
            let shapes = if code == ReduceProduct {
                [[2, 9, 11], [5, 1, 1]]
            } else {
                [[3, 70, 83], [600, 2, 5]]
            };
            let inputs = shapes.map(|shape| case.operand(types[0], &shape));
            let outputs =
                [0, 1, 2].map(|along| inputs.map(|x| case.op(code, &[axis(along)], &[x])));
            case.check(outputs.as_flattened());
        }
    }
}

#[test]
fn argmax_finds_the_first_maximum_or_the_first_nan() {
    let modes = [choice::NAN_PROPAGATE, choice::NAN_IGNORE];
    for (seed, dtype) in [I8, I16, F16, BF16, F32].into_iter().enumerate() {
        for (mode, shape) in
            modes.iter().flat_map(|&mode| [[3, 70, 21], [1, 2, 9000]].map(|shape| (mode, shape)))
        {
            let mut case = Case::new(seed);
            let special =
                [f64::NAN, f64::NAN, f64::NEG_INFINITY, f64::INFINITY, -0.0, 0.0, -1.0, 2.0];
            let values: Vec<_> = (0..shape.iter().product()).map(|_| case.pick(&special)).collect();
            let inputs =
                [case.operand(dtype, &shape), case.given(Tensor::collect(dtype, &shape, values))];
            let outputs = [0, 1, 2].map(|along| {
                let attrs = [axis(along), ("nan_mode", Attr::Choice(mode))];
                inputs.map(|x| case.typed(I32, Opcode::ArgMax, &attrs, &[x]))
            });
            case.check(outputs.as_flattened());
        }
    }
}

#[test]
fn resizing() {
    use choice::{RESIZE_BILINEAR, RESIZE_NEAREST};
    let modes = [
        (RESIZE_NEAREST, I8, I8),
        (RESIZE_NEAREST, F32, F32),
        (RESIZE_NEAREST, I16, I16),
        (RESIZE_BILINEAR, I8, I32),
        (RESIZE_BILINEAR, I16, I48),
        (RESIZE_BILINEAR, F32, F32),
        (RESIZE_BILINEAR, F16, F16),
    ];
    for (seed, (mode, from, to)) in modes.repeat(4).into_iter().enumerate() {
        let mut case = Case::new(seed);
        let (shape, units) =
            ([2, 5, 9, case.pick(&[1, 3, 20])], [(); 2].map(|()| case.pick(&[2, 4, 8])));
        let offsets = [(); 2].map(|()| case.pick(&[-2, 0, 2]));
        let scale = [units[0], 2, units[1], 2];
        let operands = [
            case.operand(from, &shape),
            case.dims(&scale),
            case.dims(&offsets),
            case.dims(&[0, -2]),
        ];
        let result = case.typed(to, Opcode::Resize, &[("mode", Attr::Choice(mode))], &operands);
        case.check(&[result]);
    }
}

#[test]
fn bytes_that_are_widened_for_a_mean_stay_bytes() {
    for (seed, is_output) in [false, false, true].into_iter().enumerate() {
        let mut case = Case::new(seed);
        let bytes = case.random(I8, &[2, 5, 7, 37]);
        let (bytes, zero_point) =
            (case.given(bytes), case.fixed(Tensor::collect(I32, &[1; 4], [-101])));
        let wide = case.typed(I32, Opcode::Cast, &[], &[bytes]);
        let centred = case.op(Opcode::Sub, &[], &[wide, zero_point]);
        let rows = case.reshape(centred, &[2, 35, 37]);
        let sums = case.op(Opcode::ReduceSum, &[axis(1)], &[rows]);
        let gates = case.reshape(sums, &[2, 1, 1, 37]);
        let outputs = [case.mul(centred, gates), if is_output { rows } else { sums }];
        if !is_output {
            case.expect_in_plan("reduce b0[");
        }
        case.check(&outputs);
    }
}
