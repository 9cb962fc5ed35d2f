//! Operators on each element.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Result, Scalar, ensure, problem};
use tosalize_legalize::Val;

use super::{as_float, float_input, shaped_like, tensors};
use crate::import::node::{Node, axis_in};
use crate::import::rule::{Binary, Rule, binary, one, unary};

pub const RULES: &[Rule] = &[
    unary("Abs", 6, |x| x.abs()),
    unary("Acos", 7, |x| x.acos()),
    unary("Acosh", 9, |x| x.acosh()),
    unary("Asin", 7, |x| x.asin()),
    unary("Asinh", 9, |x| x.asinh()),
    unary("Atan", 7, |x| x.atan()),
    unary("Atanh", 9, |x| x.atanh()),
    unary("BitwiseNot", 18, |x| !x),
    unary("Ceil", 6, |x| x.ceil()),
    unary("Cos", 7, |x| x.cos()),
    unary("Cosh", 9, |x| x.cosh()),
    unary("Erf", 9, |x| as_float(x, Val::erf)),
    unary("Exp", 6, |x| x.exp()),
    unary("Expm1", 29, |x| x.expm1()),
    unary("Floor", 6, |x| x.floor()),
    unary("IsNaN", 9, |x| x.is_nan()),
    unary("Log", 6, |x| x.log()),
    unary("Mish", 18, |x| x.mish()),
    unary("Neg", 6, |x| -x),
    unary("Not", 1, |x| !x),
    unary("Reciprocal", 6, |x| x.reciprocal()),
    unary("Relu", 6, |x| x.relu()),
    unary("Round", 11, |x| x.round()),
    unary("Sigmoid", 6, |x| x.sigmoid()),
    unary("Sign", 9, |x| x.sign()),
    unary("Sin", 7, |x| x.sin()),
    unary("Sinh", 9, |x| x.sinh()),
    unary("Softplus", 1, |x| x.softplus()),
    unary("Sqrt", 6, |x| x.sqrt()),
    unary("Tan", 7, |x| x.tan()),
    unary("Tanh", 6, |x| x.tanh()),
    one("Add", 6, |n| broadcasting(n, |a, b| a + b)),
    one("And", 1, |n| broadcasting(n, |a, b| a & b)),
    one("Div", 6, |n| broadcasting(checked_divisor(n)?, |a, b| a / b)),
    one("Equal", 1, |n| broadcasting(n, |a, b| a.equal(b))),
    one("Greater", 1, |n| broadcasting(n, |a, b| a.greater(b))),
    one("Less", 1, |n| broadcasting(n, |a, b| a.less(b))),
    one("Mul", 6, |n| broadcasting(n, |a, b| a * b)),
    one("Or", 1, |n| broadcasting(n, |a, b| a | b)),
    one("Pow", 1, |n| broadcasting(n, pow)),
    one("Sub", 6, |n| broadcasting(n, |a, b| a - b)),
    one("Xor", 1, |n| broadcasting(n, |a, b| a ^ b)),
    binary("BitwiseAnd", 18, |a, b| a & b),
    binary("BitwiseOr", 18, |a, b| a | b),
    binary("BitwiseXor", 18, |a, b| a ^ b),
    binary("GreaterOrEqual", 12, |a, b| a.at_least(b)),
    binary("LessOrEqual", 12, |a, b| a.at_most(b)),
    binary("PRelu", 6, old_prelu),
    one("PRelu", 7, |n| shaped_like(n.x(), n.x().leaky_relu(n.input(1)))),
    one("Max", 6, |n| Ok(n.inputs_from(1).into_iter().fold(n.x(), Val::max))),
    one("Min", 6, |n| Ok(n.inputs_from(1).into_iter().fold(n.x(), Val::min))),
    one("Sum", 6, sum),
    one("Mean", 6, |n| Ok((total(n) / n.record.inputs.len()).cast(n.x().dtype()))),
    one("BitCast", 26, |n| Ok(n.x().bit_cast(tensors::dtype(n.need("to")?)?)))
        .note("Not between f64 and integers. A NaN loses its payload."),
    one("BitShift", 11, bit_shift),
    one("Cast", 6, |n| Ok(cast(n, tensors::dtype(n.need("to")?)?))),
    one("CastLike", 15, |n| Ok(cast(n, n.input(1).dtype()))),
    one("Celu", 12, celu),
    one("Clip", 6, clip),
    one("Elu", 6, |n| Ok(n.x().elu(n.float("alpha", 1.0)))),
    one("GeGLU", 29, |n| {
        shaped_like(n.x(), (gelu(n, n.x().widened())? * n.input(1).widened()).cast(n.x().dtype()))
    }),
    one("Gelu", 20, |n| gelu(n, n.x())),
    one("HardSigmoid", 6, |n| {
        Ok(float_input(n)?.hard_sigmoid(n.float("alpha", 0.2), n.float("beta", 0.5)))
    }),
    one("HardSwish", 14, |n| Ok(float_input(n)?.hard_swish())),
    one("IsInf", 10, is_inf),
    one("LeakyRelu", 6, |n| Ok(float_input(n)?.leaky_relu(n.float("alpha", 0.01)))),
    one("Log1p", 29, log1p).note("Not of f64 that is computed at run time."),
    one("Mod", 10, |n| {
        let n = checked_divisor(n)?;
        Ok(if n.flag("fmod", false) { n.x() % n.input(1) } else { n.x().modulo(n.input(1)) })
    }),
    one("Selu", 6, |n| Ok(n.x().selu(n.float("alpha", 1.673_263_2), n.float("gamma", 1.050_701)))),
    one("Shrink", 9, shrink),
    one("Softsign", 1, |n| Ok(float_input(n)?.softsign())),
    one("SwiGLU", 28, |n| shaped_like(n.x(), swish(n) * n.input(1))),
    one("Swish", 24, |n| Ok(swish(n))),
    one("ThresholdedRelu", 10, |n| {
        Ok(float_input(n)?.widened().greater(n.float("alpha", 1.0)).select(n.x(), 0))
    }),
    one("Where", 9, |n| Ok(n.x().select(n.input(1), n.input(2)))),
];

/// Before opset 7, the second operand's axes could start at any axis of the first.
fn broadcasting<'b>(n: &Node<'_, 'b>, operator: Binary) -> Result<Val<'b>> {
    let [a, b] = n.inputs();
    match (n.version() < 7).then(|| (n.flag("broadcast", false), n.get("axis"))) {
        Some((true, Some(axis))) if b.len() != 1 => {
            Ok(operator(a, b.placed(axis_in(axis, a.rank())?, a.rank())))
        }
        _ => Ok(operator(a, b)),
    }
}

/// TOSA leaves the quotient undefined, and Arm's reference model crashes on it.
fn checked_divisor<'a, 'n, 'b>(n: &'a Node<'n, 'b>) -> Result<&'a Node<'n, 'b>> {
    let known = n.input(1).constant().filter(|divisor| divisor.dtype().is_integer());
    ensure!(
        known.is_none_or(|divisor| divisor.all(|value| value.int() != 0)),
        "an integer is divided by zero"
    );
    Ok(n)
}

fn gelu<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Result<Val<'b>> {
    Ok(if n.choice("approximate", &[("none", false), ("tanh", true)])? {
        x.gelu_by_tanh()
    } else {
        x.gelu()
    })
}

/// f64 is computed in f32, which has no number between −1 and −1 + 6·10⁻⁸. Only an input can hold
/// such a number: what the graph computes has been rounded already, as the note on f64 says.
fn log1p<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let is_computed = n.x().produced_by(|op| matches!(op, Nn::Map(_))).is_some();
    if n.x().dtype() == DType::F64 && !n.x().is_constant() && !is_computed {
        let problem = problem!(
            Unsupported,
            "TOSA has no f64, and in f32 its result would be infinite near -1"
        );
        return Err(problem.remedy("cast its input to f32 in the model, if that precision will do"));
    }
    Ok(n.x().log1p())
}

fn swish<'b>(n: &Node<'_, 'b>) -> Val<'b> {
    n.x() * (n.x() * n.float("alpha", 1.0)).sigmoid()
}

/// A vector of slopes has one for each channel.
fn old_prelu<'b>(x: Val<'b>, slope: Val<'b>) -> Val<'b> {
    x.leaky_relu(if slope.rank() == 1 && x.rank() > 1 && slope.len() == x.dim(1) {
        slope.placed(1, x.rank())
    } else {
        slope
    })
}

fn total<'b>(n: &Node<'_, 'b>) -> Val<'b> {
    n.inputs_from(1).iter().fold(n.x().widened(), |sum, term| sum + term.widened())
}

/// A single addition rounds once at any width.
fn sum<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(if n.record.inputs.len() == 2 { n.x() + n.input(1) } else { total(n).cast(n.x().dtype()) })
}

/// The exponent may have any type.
fn pow<'b>(base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    if base.dtype().is_float() || !exponent.dtype().is_float() {
        return base.in_f32(|base| base.pow(exponent.cast(base.dtype())));
    }
    let (exponent, is_whole) = (exponent.cast(DType::F32), exponent.floor().equal(exponent));
    let power = base.cast(DType::F32).pow(is_whole.select(exponent.like(0), exponent));
    // A root that comes out just under a whole number must not be truncated to the one below.
    let root = power.except((power - power.round()).abs().less(power * 4e-7), power.round());
    is_whole
        .select(base.pow(is_whole.select(exponent, 0).cast(base.dtype())), root.cast(base.dtype()))
}

fn bit_shift<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    n.need::<&str>("direction")?;
    Ok(n.x().zip(
        n.choice("direction", &[("LEFT", Func::ShiftLeft), ("RIGHT", Func::ShiftRight)])?,
        n.input(1),
    ))
}

fn cast<'b>(n: &Node<'_, 'b>, to: DType) -> Val<'b> {
    cast_saturating(n.ignore(&["round_mode"]).x(), to, n.flag("saturate", true))
}

/// Only the 8-bit floats saturate.
pub fn cast_saturating(x: Val, to: DType, saturate: bool) -> Val {
    match to {
        DType::F8E4M3 | DType::F8E5M2 if saturate && x.dtype() != to => {
            let wide = if x.dtype() == DType::F64 { x } else { x.cast(DType::F32) };
            wide.clamp(-greatest(to), greatest(to)).cast(to)
        }
        _ => x.cast(to),
    }
}

/// The greatest finite value of a float type.
fn greatest(dtype: DType) -> f64 {
    let highest = Scalar::highest(dtype);
    if highest.float().is_finite() {
        highest
    } else {
        Scalar::from_bits(dtype, highest.to_bits(dtype) - 1)
    }
    .float()
}

fn celu<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let alpha = n.float("alpha", 1.0);
    ensure!(alpha != 0.0, "the attribute \"alpha\" must not be 0");
    Ok(n.x().celu(alpha))
}

/// A bound that is left out is the end of the finite range.
fn clip<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, dtype) = (n.x(), n.x().dtype());
    let [least, most] = match dtype.is_float() {
        true => [-greatest(dtype), greatest(dtype)].map(Scalar::Float),
        false => [Scalar::lowest(dtype), Scalar::highest(dtype)],
    };
    let bound = |name: &str, index: usize, default: Scalar| match n.get::<f64>(name) {
        Some(value) => x.like(value.clamp(least.float(), most.float())),
        None => n.optional(index).map_or(x.like(default), |bound| bound.reshape(&[])),
    };
    Ok(x.clip(bound("min", 1, least), bound("max", 2, most)))
}

fn is_inf<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let x = float_input(n)?.widened();
    Ok(x.equal(f64::INFINITY) & n.flag("detect_positive", true)
        | x.equal(f64::NEG_INFINITY) & n.flag("detect_negative", true))
}

fn shrink<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (bias, threshold) = (n.float("bias", 0.0), n.float("lambd", 0.5));
    if n.x().dtype().is_integer() && bias.fract() == 0.0 {
        let (x, size) = (n.x(), n.x().cast(DType::F32));
        return Ok(size
            .greater(threshold)
            .select(x - bias, 0)
            .except(size.less(-threshold), x + bias));
    }
    Ok(as_float(n.x(), |x| {
        x.greater(threshold).select(x - bias, 0.0).except(x.less(-threshold), x + bias)
    }))
}
