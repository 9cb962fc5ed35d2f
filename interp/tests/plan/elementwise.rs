use tosalize_dialects::DType::{self, *};
use tosalize_dialects::tosa::{Attr, Opcode, choice};
use tosalize_dialects::{Scalar, Tensor, Value};

use crate::case::{Case, axis};

const COUNT: usize = 3001;
const FLOATS: [DType; 3] = [F32, F16, BF16];
const INTS: [DType; 3] = [I8, I16, I32];

/// Special values, values of every size, and many of ordinary size.
fn floats(case: &mut Case, dtype: DType, keep: fn(f32) -> bool) -> Value {
    let special = [
        0.0,
        f32::INFINITY,
        f32::NAN,
        f32::MAX,
        f32::MIN_POSITIVE,
        1e-42,
        1.0,
        0.5,
        2.5,
        65520.0,
        2147483648.0,
    ];
    let value = |_| {
        let size = match case.below(4) {
            0 => case.pick(&special),
            1 => f32::from_bits(case.below(1 << 31) as u32),
            _ => case.below(1 << 24) as f32 / (1 << 24) as f32 * case.pick(&[1.0, 5.0, 110.0]),
        };
        size * case.pick(&[1.0, -1.0])
    };
    let rounded = (0..).map(value).map(|value| Scalar::Float(value.into()).cast(dtype));
    let values: Vec<_> = rounded.filter(|value| keep(value.float() as f32)).take(COUNT).collect();
    case.given(Tensor::collect(dtype, &[COUNT], values))
}

/// Values of every size that fits `bits` bits, and the two extremes.
fn integers(case: &mut Case, dtype: DType, bits: u32) -> Value {
    let value = |_| {
        let any = case.below(1 << 32) as i32;
        case.pick(&[any, any, any, i32::MIN, i32::MAX])
            >> (32 - bits + case.pick(&[0, 0, bits / 2, bits - 1]))
    };
    let values: Vec<_> = (0..COUNT).map(value).collect();
    case.given(Tensor::collect(dtype, &[COUNT], values))
}

#[test]
fn arithmetic_on_floats_is_exactly_rounded() {
    use Opcode::*;
    for dtype in FLOATS {
        let mut case = Case::new(1);
        let [a, b] = [(); 2].map(|()| floats(&mut case, dtype, |_| true));
        let (product, zero) = (case.mul(a, b), case.single(dtype, 0));
        let mut outputs =
            vec![case.op(Add, &[], &[product, a]), case.op(Negate, &[], &[a, zero, zero])];
        outputs.extend([Add, Sub].map(|code| case.op(code, &[], &[a, b])));
        outputs.extend([Abs, Ceil, Floor, Reciprocal].map(|code| case.op(code, &[], &[a])));
        for mode in [choice::NAN_PROPAGATE, choice::NAN_IGNORE] {
            let [min, max] = [-1.0, 2.0].map(|bound| Attr::Element(Scalar::Float(bound)));
            let attrs = [("nan_mode", Attr::Choice(mode)), ("min_val", min), ("max_val", max)];
            outputs.extend([Maximum, Minimum].map(|code| case.op(code, &attrs[..1], &[a, b])));
            outputs.push(case.op(Clamp, &attrs, &[a]));
        }
        for code in [Equal, Greater, GreaterEqual] {
            let holds = case.typed(Bool, code, &[], &[a, b]);
            outputs.extend([holds, case.typed(dtype, Select, &[], &[holds, a, b])]);
        }
        case.check(&outputs);
    }
}

#[test]
fn transcendental_functions_are_within_a_few_units_in_the_last_place() {
    use Opcode::*;
    for (seed, code) in [Exp, Log, Sigmoid, Tanh, Erf, Rsqrt, Sin, Cos, Pow].into_iter().enumerate()
    {
        let mut case = Case::new(seed);
        let operands = match code {
            Pow => vec![
                floats(&mut case, F32, |x| x.is_finite() && x > 0.0),
                floats(&mut case, F32, f32::is_finite),
            ],
            _ => vec![floats(&mut case, F32, |_| true)],
        };
        let result = case.op(code, &[], &operands);
        case.check_within(&[result], 2.0 * f64::from(f32::EPSILON));
    }
}

#[test]
fn arithmetic_on_integers_is_exact() {
    use Opcode::*;
    for dtype in INTS {
        let mut case = Case::new(2);
        let [a, b] = [(); 2].map(|()| integers(&mut case, dtype, dtype.bits()));
        let amounts = case.given(Tensor::collect(
            dtype,
            &[COUNT],
            (0..COUNT).map(|i| i % dtype.bits() as usize),
        ));
        let shift = case.single(I8, 0);
        let mut outputs =
            vec![case.op(BitwiseNot, &[], &[a]), case.typed(I32, Mul, &[], &[a, b, shift])];
        outputs.extend([BitwiseAnd, BitwiseOr, BitwiseXor].map(|code| case.op(code, &[], &[a, b])));
        outputs.extend(
            [LogicalLeftShift, LogicalRightShift, ArithmeticRightShift]
                .map(|code| case.op(code, &[], &[a, amounts])),
        );
        outputs.push(case.op(ArithmeticRightShift, &[("round", Attr::Bool(true))], &[a, amounts]));
        let [c, d] = [(); 2].map(|()| integers(&mut case, dtype, dtype.bits().min(30)));
        let [input_zp, output_zp] = [(); 2].map(|()| case.zero_point(dtype));
        outputs.push(case.op(Negate, &[], &[c, input_zp, output_zp]));
        if dtype == I32 {
            outputs.extend([case.op(Abs, &[], &[c]), case.op(Clz, &[], &[a])]);
            outputs.extend([Add, Sub, Maximum, Minimum].map(|code| case.op(code, &[], &[c, d])));
            let truths =
                [Equal, Greater, GreaterEqual].map(|code| case.typed(Bool, code, &[], &[a, b]));
            outputs.extend(
                [LogicalAnd, LogicalOr, LogicalXor].map(|code| case.op(code, &[], &truths[1..])),
            );
            outputs.push(case.op(LogicalNot, &[], &truths[..1]));
        } else {
            outputs.push(case.clamp(a, -7, 100));
        }
        if dtype == I8 {
            let table = case.random(I8, &[256]);
            let table = case.fixed(table);
            outputs.push(case.op(Table, &[], &[a, table]));
        }
        case.check(&outputs);
    }
}

#[test]
fn casts_are_exact() {
    let is_tuned = |types: &&[DType]| {
        types.iter().all(|each| ![F8E4M3, F8E5M2, I64].contains(each)) && *types != [I32, BF16]
    };
    for types in Opcode::Cast.modes().map(|mode| mode.types).filter(is_tuned) {
        let mut case = Case::new(3);
        let x = match types[0] {
            Bool => case.operand(Bool, &[COUNT]),
            from if INTS.contains(&from) => integers(&mut case, from, from.bits()),
            from if types[1].is_float() => floats(&mut case, from, |_| true),
            from => floats(&mut case, from, |x| !x.is_nan()),
        };
        let result = case.typed(types[1], Opcode::Cast, &[], &[x]);
        case.check(&[result]);
    }
}

#[test]
fn rescaling_bytes_for_an_addition_is_exact() {
    for shift in 10..=24 {
        let mut case = Case::new(shift);
        let x = case.given(Tensor::collect(I8, &[256], -128..128));
        let settings = [(i32::MAX, 127), (i32::MAX, -128), (case.below(1 << 31) as i32, 5)];
        let outputs = settings.map(|(multiplier, zero_point)| {
            let values = [(I32, multiplier), (I8, shift as i32), (I8, zero_point), (I32, 0)];
            let constants =
                values.map(|(dtype, value)| case.fixed(Tensor::collect(dtype, &[1], [value])));
            let attrs = [("scale32", Attr::Bool(true))];
            case.typed(I32, Opcode::Rescale, &attrs, &[&[x], &constants[..]].concat())
        });
        case.check(&outputs);
    }
}

#[test]
fn rescale_is_exact() {
    for seed in 0..120 {
        let mut case = Case::new(seed);
        let (from, to, scale32) = (case.pick(&INTS), case.pick(&INTS), case.below(3) > 0);
        let unsigned = if from == I32 || to == I32 { 0 } else { case.below(3) };
        let (bits, channels) = (from.bits().min(case.pick(&[20, 32])), case.pick(&[1, COUNT]));
        let x = integers(&mut case, from, bits);
        let (multiplier, least) =
            if scale32 { (I32, bits as usize + 2) } else { (I16, (bits as usize).max(18) - 14) };
        let multipliers: Vec<_> =
            (0..channels).map(|_| case.below(1 << (multiplier.bits() - 1))).collect();
        let shifts: Vec<_> = (0..channels).map(|_| least + case.below(63 - least)).collect();
        let multipliers = case.fixed(Tensor::collect(multiplier, &[channels], multipliers));
        let shifts = case.fixed(Tensor::collect(I8, &[channels], shifts));
        let rounding =
            if scale32 && case.below(2) == 0 { choice::DOUBLE_ROUND } else { choice::SINGLE_ROUND };
        let attrs = [
            ("scale32", Attr::Bool(scale32)),
            ("rounding_mode", Attr::Choice(rounding)),
            ("per_channel", Attr::Bool(channels > 1)),
            ("input_unsigned", Attr::Bool(unsigned == 1)),
            ("output_unsigned", Attr::Bool(unsigned == 2)),
        ];
        let operands = [x, multipliers, shifts, case.zero_point(from), case.zero_point(to)];
        let scaled = case.typed(to, Opcode::Rescale, &attrs, &operands);
        let result = if to != I32 && seed % 2 == 0 { case.clamp(scaled, -20, 90) } else { scaled };
        case.check(&[result]);
    }
}

#[test]
fn extremes_keep_or_ignore_nan() {
    for (seed, shape) in [[COUNT, 1], [1, COUNT]].into_iter().enumerate() {
        let mut case = Case::new(seed);
        let x = floats(&mut case, F32, |_| true);
        let x = case.reshape(x, &shape);
        let multiples = case.dims(&shape.map(|size| if size == 1 { 3 } else { 1 }));
        let x = case.op(Opcode::Tile, &[], &[x, multiples]);
        let x = case.reshape(x, &if seed == 0 { [3, COUNT] } else { [COUNT, 3] });
        let mut outputs = vec![];
        for (mode, along) in [choice::NAN_PROPAGATE, choice::NAN_IGNORE]
            .into_iter()
            .flat_map(|mode| [(mode, 0), (mode, 1)])
        {
            let attrs = [axis(along), ("nan_mode", Attr::Choice(mode))];
            outputs.extend(
                [Opcode::ReduceMax, Opcode::ReduceMin].map(|code| case.op(code, &attrs, &[x])),
            );
        }
        case.check(&outputs);
    }
}

#[test]
fn softmax_and_layer_norm_run_row_by_row() {
    use Opcode::*;
    for columns in [1, 7, 64, 197, 1500] {
        let mut case = Case::new(columns);
        let x = case.operand(F32, &[3, 11, columns]);
        let greatest = case.op(ReduceMax, &[axis(2)], &[x]);
        let shifted = case.op(Sub, &[], &[x, greatest]);
        let powers = case.op(Exp, &[], &[shifted]);
        let total = case.op(ReduceSum, &[axis(2)], &[powers]);
        let inverse = case.op(Reciprocal, &[], &[total]);
        let softmax = case.mul(powers, inverse);

        let share = case.fixed(Tensor::collect(F32, &[1, 1, 1], [1.0 / columns as f64]));
        let mean = |case: &mut Case, x| {
            let total = case.op(ReduceSum, &[axis(2)], &[x]);
            case.mul(total, share)
        };
        let centre = mean(&mut case, x);
        let centred = case.op(Sub, &[], &[x, centre]);
        let squares = case.mul(centred, centred);
        let variance = mean(&mut case, squares);
        let variance = case.op(Add, &[], &[variance, share]);
        let (scale, gain) = (case.op(Rsqrt, &[], &[variance]), case.operand(F32, &[1, 1, columns]));
        let normal = case.mul(centred, scale);
        let normal = case.mul(normal, gain);
        case.check_within(&[softmax, normal], 1e-5);
    }
}

#[test]
fn integer_division_truncates_for_constant_and_computed_divisors() {
    let mut case = Case::new(5);
    let x = integers(&mut case, I32, 32);
    let divisors = [1, 2, 3, 7, -2, -3, 641, 1 << 30, i32::MAX, -i32::MAX, i32::MIN];
    let each = Tensor::collect(I32, &[COUNT], divisors.into_iter().cycle().take(COUNT));
    let mut operands = vec![case.fixed(each.clone()), case.given(each)];
    operands.extend(divisors.map(|divisor| case.single(I32, divisor)));
    let outputs: Vec<_> =
        operands.into_iter().map(|divisor| case.op(Opcode::IntDiv, &[], &[x, divisor])).collect();
    case.check(&outputs);
}

/// The plan may look such a chain up in a table.
#[test]
fn a_function_of_one_byte_is_exact_at_every_argument() {
    let mut case = Case::new(6);
    let x = case.given(Tensor::collect(I8, &[64, 256], (0..64).flat_map(|_| -128..128)));
    let table = case.random(I8, &[256]);
    let table = case.fixed(table);
    let gate = case.op(Opcode::Table, &[], &[x, table]);
    let rescale = |case: &mut Case, x: Value, to: DType, multiplier: i32, shift: i32| {
        let (multiplier, shift) = (case.single(I32, multiplier), case.single(I8, shift));
        let operands = [x, multiplier, shift, case.zero_point(case.dtype(x)), case.zero_point(to)];
        case.typed(to, Opcode::Rescale, &[("scale32", Attr::Bool(true))], &operands)
    };
    let [x, gate] = [x, gate].map(|bytes| rescale(&mut case, bytes, I32, 1 << 30, 30));
    let product = case.mul(x, gate);
    let swish = rescale(&mut case, product, I8, 1_518_500_250, 38);
    case.check(&[swish]);
}

#[test]
fn integer_chains_with_constants_are_merged_exactly() {
    for seed in 0..150 {
        let mut case = Case::new(seed);
        let mut values =
            [(); 2].map(|()| case.random(I32, &[3, 50])).map(|x| case.given(x)).to_vec();
        for _ in 0..8 {
            let [a, b] = [values[values.len() - 1 - case.below(2)], case.pick(&values)];
            let number = case.pick(&[-4, -1, 0, 1, 3]);
            let constant = case.fixed(Tensor::collect(I32, &[1, 1], [number]));
            values.push(match case.below(9) {
                0 => case.op(Opcode::Add, &[], &[a, b]),
                1 => case.op(Opcode::Sub, &[], &[a, b]),
                2 => case.op(Opcode::Add, &[], &[constant, a]),
                3 => case.op(Opcode::Sub, &[], &[a, constant]),
                4 => case.op(Opcode::Sub, &[], &[constant, a]),
                5 => case.op(Opcode::Maximum, &[], &[a, constant]),
                6 => case.op(Opcode::Minimum, &[], &[a, constant]),
                _ => case.mul(a, constant),
            });
        }
        case.check(&values[values.len() - 1..]);
    }
}

#[test]
fn a_product_with_zero_keeps_the_kernel_that_it_follows() {
    let mut case = Case::new(0);
    let [a, b] =
        [[1, 5, 7], [1, 7, 20]].map(|shape| case.random(I8, &shape)).map(|x| case.given(x));
    let operands = [a, b, case.single(I8, 0), case.single(I8, 0)];
    let sums = case.typed(I32, Opcode::MatMul, &[], &operands);
    let x = case.random(I32, &[1, 5, 20]);
    let x = case.given(x);
    let totals = case.op(Opcode::ReduceSum, &[axis(2)], &[x]);
    let zero = case.fixed(Tensor::collect(I32, &[1, 1, 1], [0]));
    let outputs = [sums, totals].map(|value| case.mul(value, zero));
    case.check(&outputs);
}
