//! Operators on each element.

use tosalize_dialects::{DType, Result, Scalar};
use tosalize_legalize::Val;

use super::{OF_0_8, axis, is_bool, result_type};
use crate::import::node::Node;
use crate::import::rule::unversioned::{binary, one, unary};
use crate::import::rule::{Binary, Rule};
use crate::import::shared;

const TOWARD_ZERO: &str = "As in OneFlow, a quotient of integers is rounded toward zero.";

pub const RULES: &[Rule] = &[
    unary("abs", |x| x.abs()),
    unary("acos", |x| x.acos()),
    unary("acosh", |x| x.acosh()),
    unary("asin", |x| x.asin()),
    unary("asinh", |x| x.asinh()),
    unary("atan", |x| x.atan()),
    unary("atanh", |x| x.atanh()),
    unary("ceil", |x| x.ceil()),
    unary("cos", |x| x.cos()),
    unary("cosh", |x| x.cosh()),
    unary("erf", |x| x.erf()),
    unary("erfc", |x| x.erfc()),
    unary("exp", |x| x.exp()),
    unary("expm1", |x| x.expm1()),
    unary("fast_gelu", |x| x.gelu_by_tanh()),
    unary("floor", |x| x.floor()),
    unary("gelu", |x| x.gelu()),
    unary("hardsigmoid", |x| x.hard_sigmoid(1.0 / 6.0, 0.5)),
    unary("hardswish", |x| x.hard_swish()),
    unary("isfinite", |x| as_float(x).is_finite()),
    unary("isinf", |x| as_float(x).is_infinite()),
    unary("isnan", |x| as_float(x).is_nan()),
    unary("log", |x| x.log()),
    unary("log10", |x| x.log_to_base(10.0)),
    unary("log1p", |x| x.log1p()),
    unary("log2", |x| x.log_to_base(2.0)),
    unary("log_sigmoid", |x| -(-x).softplus()),
    unary("logical_not", |x| !x.cast(DType::Bool)),
    unary("mish", |x| x.mish()),
    unary("negative", |x| -x),
    unary("not_equal_zero", |x| x.cast(DType::Bool).cast(x.dtype())),
    unary("quick_gelu", |x| x.in_f32(|x| x * (x * 1.702).sigmoid())),
    unary("reciprocal", |x| x.reciprocal()),
    unary("relu", |x| if is_bool(x) { x } else { x.relu() }),
    unary("rint", |x| x.round()),
    unary("round", |x| x.round()),
    unary("rsqrt", |x| x.rsqrt()),
    unary("selu", shared::selu),
    unary("sigmoid", |x| x.sigmoid()),
    unary("sigmoid_v2", |x| x.sigmoid()).note(OF_0_8),
    unary("sign", |x| x.sign()),
    unary("silu", |x| x * x.sigmoid()),
    unary("sin", |x| x.sin()),
    unary("sinh", |x| x.sinh()),
    unary("softsign", |x| x.softsign()),
    unary("sqrt", |x| x.sqrt()),
    unary("square", |x| x * x),
    unary("tan", |x| x.tan()),
    unary("tanh", |x| x.tanh()),
    unary("trunc", |x| x.truncate()),
    binary("atan2", |a, b| a.atan2(b)),
    binary("broadcast_add", add),
    binary("broadcast_div", |a, b| a / b),
    binary("broadcast_equal", |a, b| a.equal(b)),
    binary("broadcast_fmod", |a, b| a % b),
    binary("broadcast_greater", |a, b| a.greater(b)),
    binary("broadcast_greater_equal", |a, b| a.at_least(b)),
    binary("broadcast_less", |a, b| a.less(b)),
    binary("broadcast_less_equal", |a, b| a.at_most(b)),
    binary("broadcast_logical_and", |a, b| a.cast(DType::Bool) & b.cast(DType::Bool)),
    binary("broadcast_logical_or", |a, b| a.cast(DType::Bool) | b.cast(DType::Bool)),
    binary("broadcast_logical_xor", |a, b| a.cast(DType::Bool) ^ b.cast(DType::Bool)),
    binary("broadcast_maximum", |a, b| a.max(b)),
    binary("broadcast_minimum", |a, b| a.min(b)),
    binary("broadcast_mul", multiply),
    binary("broadcast_not_equal", |a, b| !a.equal(b)),
    binary("broadcast_pow", power),
    binary("broadcast_sub", |a, b| a - b),
    binary("elementwise_maximum", |a, b| a.max(b)),
    binary("elementwise_minimum", |a, b| a.min(b)),
    binary("floordiv", |a, b| quotient(a, b, Val::floor)).note(TOWARD_ZERO),
    binary("pow", |a, b| a.pow(b)),
    binary("prelu", |x, slope| {
        x.leaky_relu(slope.flatten().placed(x.rank().clamp(1, 2) - 1, x.rank()))
    }),
    binary("scalar_add_by_tensor", |a, b| add(a, b.reshape(&[]))),
    binary("scalar_div_by_tensor", |a, b| a / b.reshape(&[])),
    binary("scalar_mul_by_tensor", |a, b| multiply(a, b.reshape(&[]))),
    binary("scalar_sub_by_tensor", |a, b| a - b.reshape(&[])),
    binary("truncdiv", |a, b| quotient(a, b, Val::truncate)),
    one("add_n", |n| Ok(n.inputs_from(1).into_iter().fold(n.x(), add))),
    one("bias_add", |n| Ok(add(n.x(), n.input(1).placed(axis(n, "axis")?, n.x().rank())))),
    one("cast", |n| Ok(n.ignore(&["pin_memory"]).x().cast(result_type(n)?))),
    one("celu", celu),
    one("clip_by_scalar", |n| Ok(n.x().clamp(bound(n, "min")?, bound(n, "max")?))),
    one("clip_by_scalar_max", |n| Ok(n.x().min(bound(n, "max")?))),
    one("clip_by_scalar_min", |n| Ok(n.x().max(bound(n, "min")?))),
    one("elu", |n| Ok(n.x().elu(n.float("alpha", 1.0)))),
    one("hardshrink", |n| Ok(n.x().except(n.x().abs().at_most(n.need::<f64>("lambd")?), 0))),
    one("hardtanh", |n| Ok(n.x().clamp(n.float("min_val", -1.0), n.float("max_val", 1.0)))),
    one("leaky_relu", |n| Ok(n.x().leaky_relu(n.need::<f64>("alpha")?))),
    one("masked_fill", |n| Ok(n.x().except(n.input(1).cast(DType::Bool), choice(n, "")))),
    one("scalar_add", |n| with_scalar(n, |a, b| a + b)),
    one("scalar_div", |n| with_scalar(n, |a, b| a / b)),
    one("scalar_floordiv", |n| with_scalar(n, |a, b| quotient(a, b, Val::floor))).note(TOWARD_ZERO),
    one("scalar_fmod", |n| with_scalar(n, |a, b| a % b)),
    one("scalar_logical_and", |n| with_scalar(n, |a, b| a.cast(DType::Bool) & b.cast(DType::Bool))),
    one("scalar_logical_equal", |n| with_scalar(n, |a, b| a.equal(b))),
    one("scalar_logical_greater", |n| with_scalar(n, |a, b| a.greater(b))),
    one("scalar_logical_greater_equal", |n| with_scalar(n, |a, b| a.at_least(b))),
    one("scalar_logical_less", |n| with_scalar(n, |a, b| a.less(b))),
    one("scalar_logical_less_equal", |n| with_scalar(n, |a, b| a.at_most(b))),
    one("scalar_logical_not_equal", |n| with_scalar(n, |a, b| !a.equal(b))),
    one("scalar_logical_or", |n| with_scalar(n, |a, b| a.cast(DType::Bool) | b.cast(DType::Bool))),
    one("scalar_logical_xor", |n| with_scalar(n, |a, b| a.cast(DType::Bool) ^ b.cast(DType::Bool))),
    one("scalar_mul", |n| with_scalar(n, |a, b| a * b)),
    one("scalar_pow", |n| with_scalar(n, |a, b| a.pow(b))),
    one("scalar_reverse_pow", |n| with_scalar(n, |a, b| power(b, a))),
    one("scalar_truncdiv", |n| with_scalar(n, |a, b| quotient(a, b, Val::truncate))),
    one("softplus", softplus),
    one("softshrink", soft_shrink),
    one("threshold", |n| {
        Ok(n.x().except(n.x().at_most(n.need::<f64>("threshold_val")?), n.need::<f64>("value")?))
    }),
    one("where", |n| Ok(n.x().cast(DType::Bool).select(n.input(1), n.input(2)))),
    one("where_scalar_x", |n| Ok(n.input(1).except(n.x().cast(DType::Bool), choice(n, "")))),
    one("where_scalar_xy", where_scalars),
    one("where_scalar_y", |n| Ok(n.x().cast(DType::Bool).select(n.input(1), choice(n, "")))),
];

fn as_float(x: Val) -> Val {
    if x.dtype().is_float() { x } else { x.cast(DType::F32) }
}

// Where the types of two operands differ, the job has a cast. Two bools stay bools, and a
// result is true unless it is 0. Their difference and quotient vary with OneFlow's kernel, so
// those are left to be refused.

fn add<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    if is_bool(a) { a | b } else { a + b }
}

fn multiply<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    if is_bool(a) { a & b } else { a * b }
}

fn power<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    if is_bool(a) { a | !b } else { a.pow(b) }
}

fn quotient<'b>(a: Val<'b>, b: Val<'b>, round: fn(Val<'b>) -> Val<'b>) -> Val<'b> {
    if a.dtype().is_float() { a.in_f32(|a| round(a / b.widened())) } else { a / b }
}

fn with_scalar<'b>(n: &Node<'_, 'b>, operator: Binary) -> Result<Val<'b>> {
    Ok(operator(n.x(), n.x().like(operand(n, ""))))
}

/// `side` starts the names of its attributes, in an operator that has two.
fn operand(n: &Node, side: &str) -> Scalar {
    let [int, float] = ["int", "float"].map(|kind| format!("{side}{kind}_operand"));
    let has = |name: &str, default| n.flag(&format!("has_{name}"), default);
    let values = (n.get::<i64>(&int), n.get::<f64>(&float));
    match (has(&int, values.1.is_none()), has(&float, true)) {
        (false, true) => Scalar::from(values.1.unwrap_or(0.0)),
        _ => Scalar::from(values.0.unwrap_or(0)),
    }
}

/// An operand of a selection, which may also be a bool.
fn choice(n: &Node, side: &str) -> Scalar {
    let values = [operand(n, side), n.flag(&format!("{side}bool_operand"), false).into()];
    values[usize::from(n.flag(&format!("has_{side}bool_operand"), false))]
}

fn where_scalars<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, y) = (choice(n, "x_"), choice(n, "y_"));
    let dtype = match x {
        _ if n.flag("has_x_bool_operand", false) => DType::Bool,
        Scalar::Float(_) => DType::F32,
        _ => DType::I64,
    };
    Ok(n.x().cast(DType::Bool).select(n.builder.scalar(dtype, x), y))
}

fn bound(n: &Node, end: &str) -> Result<Scalar> {
    let [int, float] = ["integral", "floating"].map(|kind| format!("{kind}_{end}"));
    Ok(match n.ignore(&[&int, &float]).x().dtype().is_float() {
        true => n.need::<f64>(&float)?.into(),
        false => n.need::<i64>(&int)?.into(),
    })
}

fn celu<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let alpha = n.need::<f64>("alpha")?;
    Ok(n.x().celu(alpha))
}

fn soft_shrink<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, alpha) = (n.x(), n.need::<f64>("alpha")?);
    Ok(x - x.clamp(-alpha, alpha))
}

fn softplus<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (beta, threshold) = (n.float("beta", 1.0), n.float("threshold", 20.0));
    Ok(n.x().in_f32(|x| ((x * beta).softplus() / beta).except((x * beta).greater(threshold), x)))
}
