//! Arithmetic, comparisons and changes of type.

use tosalize_dialects::nn::{Func, Nn, Ties};
use tosalize_dialects::{DType, Result, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Complex;

use super::super::kernels::{Encoded, Encoding, arithmetic};
use super::operands::{
    activated, dequantized, encoding_of, float, in_file_type, need_quantized, plain, quantized,
    quantized_alike, result_dtype, scales_of, stored, with_scales,
};
use super::{as_tensorflow, result_of};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{binary, many, one};

pub const RULES: &[Rule] = &[
    one("ADD", |n| sum(n, Func::Add)),
    one("ADD_N", |n| plain(n, 0).and_then(|_| result_of(n, const { as_tensorflow("", "AddN") }))),
    one("ATAN2", |n| Ok(float(n, 0)?.atan2(n.input(1)))),
    one("BITCAST", |n| Ok(n.x().bit_cast_regrouping(result_dtype(n, 0)?))),
    as_tensorflow("BITWISE_XOR", "BitwiseXor"),
    one("CAST", |n| Ok(n.x().cast(result_dtype(n, 0)?))),
    one("CEIL", |n| float(n, 0).map(Val::ceil)),
    one("COMPLEX_ABS", |n| Ok(Complex { real: n.x(), imaginary: Some(n.input(1)) }.magnitude())),
    one("COS", |n| float(n, 0).map(Val::cos)),
    one("DENSIFY", |n| Ok(n.x())),
    one("DEQUANTIZE", dequantize),
    one("DIV", |n| arithmetic(n, arithmetic::quotient, |a, b| a / b)),
    one("EQUAL", equal),
    as_tensorflow("FAKE_QUANT", "FakeQuantWithMinMaxArgs"),
    one("FLOOR", |n| float(n, 0).map(Val::floor)),
    as_tensorflow("FLOOR_DIV", "FloorDiv"),
    as_tensorflow("FLOOR_MOD", "FloorMod"),
    one("GREATER", |n| compare(n, |a, b| a.greater(b))),
    one("GREATER_EQUAL", |n| compare(n, |a, b| a.at_least(b))),
    binary("IMAG", |_, imaginary| imaginary),
    one("LESS", |n| compare(n, |a, b| a.less(b))),
    one("LESS_EQUAL", |n| compare(n, |a, b| a.at_most(b))),
    as_tensorflow("LOGICAL_AND", "LogicalAnd"),
    as_tensorflow("LOGICAL_NOT", "LogicalNot"),
    as_tensorflow("LOGICAL_OR", "LogicalOr"),
    as_tensorflow("MAXIMUM", "Maximum"),
    as_tensorflow("MINIMUM", "Minimum"),
    one("MUL", |n| arithmetic(n, arithmetic::product, |a, b| a * b)),
    as_tensorflow("NEG", "Neg"),
    one("NOT_EQUAL", |n| equal(n).map(|equal| !equal)),
    one("POW", |n| Ok(plain(n, 0)?.pow(n.input(1)))),
    one("QUANTIZE", quantize).quantizing(),
    binary("REAL", |real, _| real),
    many("RFFT2D", fourier).note("REAL, IMAG or COMPLEX_ABS must read its result, moved or not."),
    as_tensorflow("RIGHT_SHIFT", "RightShift"),
    one("ROUND", |n| float(n, 0).map(Val::round)),
    as_tensorflow("SELECT", "Select"),
    as_tensorflow("SELECT_V2", "SelectV2"),
    one("SIGN", |n| plain(n, 0).map(Val::sign)),
    one("SIN", |n| float(n, 0).map(Val::sin)),
    one("SQUARE", |n| plain(n, 0).map(|x| x * x)),
    one("SQUARED_DIFFERENCE", |n| {
        arithmetic(n, arithmetic::squared_difference, |a, b| (a - b) * (a - b))
    }),
    one("SUB", |n| sum(n, Func::Sub)),
];

fn arithmetic<'b>(
    n: &Node<'_, 'b>,
    kernel: impl FnOnce([Encoded<'b>; 2], Encoding) -> Val<'b>,
    formula: impl FnOnce(Val<'b>, Val<'b>) -> Val<'b>,
) -> Result<Val<'b>> {
    ensure!(n.x().dtype() == n.input(1).dtype(), "its operands differ in type");
    match quantized_alike(n)? {
        Some((a, to)) => {
            stored(n, to, kernel(Encoded::with_equal_ranks([a, need_quantized(n, 1)?]), to))
        }
        None => {
            let operands = [n.x(), plain(n, 1)?];
            activated(n, kept_finite(formula(operands[0], operands[1]), operands))
        }
    }
}

/// LiteRT's float arithmetic ends at the greatest finite number. A clamp after every operator would
/// be costly, so there is one only where models rely on it: after an EXP, as in a softplus.
fn kept_finite<'b>(y: Val<'b>, operands: [Val<'b>; 2]) -> Val<'b> {
    let is_power = |x: &Val| x.produced_by(|op| *op == Nn::Map(Func::Exp)).is_some();
    match y.dtype() == DType::F32 && operands.iter().any(is_power) {
        true => y.clamp(f32::MIN, f32::MAX),
        false => y,
    }
}

fn sum<'b>(n: &Node<'_, 'b>, func: Func) -> Result<Val<'b>> {
    let may_shift = n.flag("pot_scale_int16", false);
    let kernel = |operands, to| {
        let shifted = may_shift.then(|| arithmetic::sum_by_shifts(func, operands, to));
        shifted.flatten().unwrap_or_else(|| arithmetic::sum(func, operands, to))
    };
    arithmetic(n, kernel, |a, b| a.zip(func, b))
}

fn comparable<'b>(n: &Node<'_, 'b>) -> Result<[Val<'b>; 2]> {
    Ok(match quantized(n, 0)? {
        Some(a) => arithmetic::comparable([a, need_quantized(n, 1)?]),
        None => n.inputs(),
    })
}

fn equal<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    comparable(n).map(|[a, b]| a.equal(b))
}

/// LiteRT orders integers of 16 bits as they are stored.
fn compare<'b>(n: &Node<'_, 'b>, test: fn(Val<'b>, Val<'b>) -> Val<'b>) -> Result<Val<'b>> {
    let [a, b] = if n.x().dtype() == DType::I16 { n.inputs() } else { comparable(n)? };
    Ok(test(a, b))
}

fn quantize<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, no_scale) = (n.x(), |what| problem!(Invalid, "its {what} has no scale"));
    if x.dtype().is_float() {
        let scales = scales_of(n, n.record.outputs.first())?.ok_or_else(|| no_scale("result"))?;
        let to = result_dtype(n, 0)?;
        let op = Nn::Map(Func::Quantize { to, ties: Ties::Away });
        return Ok(with_scales(x.cast(DType::F32), scales, |x, [scale, zero_point]| {
            n.builder.apply(op, &[x, scale, zero_point.cast(to)])
        }));
    }
    let from = encoding_of(n, n.record.inputs.first())?.ok_or_else(|| no_scale("input"))?;
    let to = encoding_of(n, n.record.outputs.first())?.ok_or_else(|| no_scale("result"))?;
    Ok(in_file_type(to, quantized(n, 0)?.unwrap_or(from.of(x)).converted(to)))
}

fn dequantize<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let real = match scales_of(n, n.record.inputs.first())? {
        Some(scales) if n.x().dtype().is_integer() => dequantized(n.x(), scales),
        _ => Some(n.x())
            .filter(|x| x.dtype().is_float())
            .ok_or_else(|| problem!(Invalid, "its input has no scale"))?,
    };
    Ok(real.cast(result_dtype(n, 0)?))
}

/// The input is cut or padded to the lengths of the transform.
fn fourier<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, lengths) = (n.x_of_rank(2)?, n.numbers(1)?);
    let &[rows @ (1..), columns @ (1..)] = &lengths[..] else {
        return Err(problem!(Invalid, "it needs two positive lengths"));
    };
    Ok(Complex::of_real_signal(x, &[rows as usize, columns as usize])?.parts().into())
}
