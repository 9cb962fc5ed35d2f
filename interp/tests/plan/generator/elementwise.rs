//! Operators that compute each element on its own.

use tosalize_dialects::DType::{self, *};
use tosalize_dialects::tosa::Opcode::{self, *};
use tosalize_dialects::tosa::{Attr, choice};
use tosalize_dialects::{Dim, Scalar, Value};

use super::builder::Builder;

pub fn unary(builder: &mut Builder, x: Value) -> Option<Value> {
    let codes = [Clamp, Clamp, Abs, Ceil, Floor, Reciprocal, BitwiseNot, Clz, LogicalNot, Identity];
    let code = builder.choices.pick(&codes);
    let dtype = builder.any_mode(code, x)[0];
    let mut x = builder.converted(x, dtype)?;
    if code == Reciprocal {
        x = without_negative_zero(builder, x)?;
    }
    let bounds = [builder.choices.pick(&[0, -2, -100]), builder.choices.pick(&[3, 0, 100])];
    let [min, max] = bounds.map(|bound| Attr::Element(Scalar::from(bound).cast(dtype)));
    let attrs = [("min_val", min), ("max_val", max), builder.any_nan_mode()];
    builder.op(code, &attrs, &[x])
}

/// The sign of a zero may differ between the engines, and dividing by it would show that.
fn without_negative_zero(builder: &mut Builder, x: Value) -> Option<Value> {
    let (dtype, shape) = (builder.dtype(x), vec![1; builder.shape(x).len()]);
    let zero = builder.tensor_between(dtype, &shape, 0, 0);
    let zero = builder.constant(zero);
    builder.op(Add, &[], &[x, zero])
}

/// The shape of `x` with some sizes set to one.
fn thinner_shape(builder: &mut Builder, x: Value) -> Vec<Dim> {
    let shape = builder.shape(x);
    shape.into_iter().map(|size| builder.choices.pick(&[size, size, Dim::ONE])).collect()
}

/// An operand that broadcasts with `x`, in either direction.
fn broadcasting_partner(builder: &mut Builder, x: Value, dtype: DType) -> Option<Value> {
    let (shape, thinner) = (builder.shape(x), thinner_shape(builder, x));
    builder.partner(dtype, &thinner, |other| {
        other.len() == shape.len()
            && other.iter().zip(&shape).all(|(&a, &b)| a == b || a == 1 || b == 1)
    })
}

pub fn binary(builder: &mut Builder, x: Value) -> Option<Value> {
    let codes: &[Opcode] = match builder.choices.below(8) {
        0..=3 => &[Add, Sub, Mul, Maximum, Minimum],
        4 => &[Equal, Greater, GreaterEqual, Select],
        5 => &[BitwiseAnd, BitwiseOr, BitwiseXor, LogicalAnd, LogicalOr, LogicalXor],
        6 => &[ArithmeticRightShift, LogicalLeftShift, LogicalRightShift, IntDiv],
        _ => &[Add, Select],
    };
    let code = builder.choices.pick(codes);
    let mode = builder.any_mode(code, x);
    let (dtype, x) = (mode[0], builder.converted(x, mode[0])?);
    let mut operands = vec![x];
    if matches!(code, ArithmeticRightShift | LogicalLeftShift | LogicalRightShift | IntDiv) {
        let (shape, least) = (thinner_shape(builder, x), (code == IntDiv).into());
        operands.push(builder.operand_with(&shape, |builder, sizes| {
            builder.tensor_between(dtype, sizes, least, (dtype.bits() - 1).into())
        })?);
    } else {
        let other = broadcasting_partner(builder, x, dtype)?;
        operands.insert(builder.choices.below(2), other);
    }
    let result = match code {
        Select => {
            operands.insert(0, broadcasting_partner(builder, x, Bool)?);
            dtype
        }
        Mul => {
            let shift = if dtype == I32 { builder.choices.pick(&[0, 0, 0, 7]) } else { 0 };
            operands.push(builder.single(I8, shift));
            mode[1]
        }
        Equal | Greater | GreaterEqual => Bool,
        _ => dtype,
    };
    let attrs = [builder.any_nan_mode(), ("round", Attr::Bool(builder.choices.one_in(2)))];
    builder.typed(result, code, &attrs, &operands)
}

/// Its result is inexact, so it becomes an output, and no later operator gets it.
pub fn transcendental(builder: &mut Builder, x: Value) -> Option<Value> {
    if builder.depth > 0 {
        return None;
    }
    let code = builder.choices.pick(&[Exp, Log, Sigmoid, Tanh, Erf, Rsqrt, Sin, Cos, Pow]);
    let dtype = builder.any_mode(code, x)[0];
    let x = builder.converted(x, dtype)?;
    let mut operands = vec![without_negative_zero(builder, x)?];
    if code == Pow {
        let shape = thinner_shape(builder, x);
        let positive =
            |builder: &mut Builder, sizes: &[usize]| builder.tensor_between(dtype, sizes, 1, 3);
        operands.insert(0, builder.operand_with(&shape, positive)?);
    }
    let result = builder.op(code, &[], &operands)?;
    let tolerance = match dtype {
        F16 => 2f64.powi(-10),
        BF16 => 2f64.powi(-7),
        _ => 4.0 * f64::from(f32::EPSILON),
    };
    builder.add_approximate_output(result, tolerance);
    None
}

pub fn conversion(builder: &mut Builder, x: Value) -> Option<Value> {
    let code = builder.choices.pick(&[Cast, Rescale]);
    let mode = builder.any_mode(code, x);
    let x = builder.converted(x, mode[0])?;
    if code == Cast {
        builder.typed(mode[1], Cast, &[], &[x])
    } else {
        rescale(builder, x, mode[1])
    }
}

pub fn rescale(builder: &mut Builder, x: Value, to: DType) -> Option<Value> {
    let from = builder.dtype(x);
    let scale32 = from != I48 && !builder.choices.one_in(4);
    let last_size = builder.shape(x).last().and_then(|dim| dim.size());
    let per_channel = last_size.filter(|_| builder.choices.one_in(2));
    let channels = [per_channel.unwrap_or(1)];
    let multiplier_type = if scale32 { I32 } else { I16 };
    let multipliers =
        builder.tensor_between(multiplier_type, &channels, 0, multiplier_type.range().1);
    let least_shift = builder.choices.pick(&[33, 38, 30, 20, 10, 2, 59]);
    let shifts = builder.tensor_between(I8, &channels, least_shift, least_shift + 3);
    let rounding = builder.choices.pick(&[choice::SINGLE_ROUND, choice::DOUBLE_ROUND]);
    let unsigned_side = if from.bits().max(to.bits()) <= 16 { builder.choices.below(4) } else { 0 };
    let attrs = [
        ("scale32", Attr::Bool(scale32)),
        ("rounding_mode", Attr::Choice(if scale32 { rounding } else { choice::SINGLE_ROUND })),
        ("per_channel", Attr::Bool(per_channel.is_some())),
        ("input_unsigned", Attr::Bool(unsigned_side == 2)),
        ("output_unsigned", Attr::Bool(unsigned_side == 3)),
    ];
    let operands = [
        x,
        builder.parameter(multipliers),
        builder.parameter(shifts),
        builder.zero_point(from),
        builder.zero_point(to),
    ];
    builder.typed(to, Rescale, &attrs, &operands)
}

/// NEGATE and TABLE.
pub fn with_parameters(builder: &mut Builder, x: Value) -> Option<Value> {
    let code = builder.choices.pick(&[Negate, Table]);
    let mode = builder.any_mode(code, x);
    let (dtype, x) = (mode[0], builder.converted(x, mode[0])?);
    if code == Negate {
        let operands = [x, builder.zero_point(dtype), builder.zero_point(dtype)];
        return builder.op(Negate, &[], &operands);
    }
    let table = builder.tensor_between(dtype, &[if dtype == I8 { 256 } else { 513 }], -128, 127);
    let table = builder.parameter(table);
    builder.typed(mode[1], Table, &[], &[x, table])
}
