//! Operators on each element.

use tosalize_dialects::nn::Func;
use tosalize_dialects::{DType, Dim, Result, bail};
use tosalize_legalize::Val;

use super::super::tensors;
use crate::import::node::Node;
use crate::import::rule::{Rule, binary, one, unary};
use crate::import::shared;

pub const RULES: &[Rule] = &[
    unary("Abs", 1, |x| x.abs()),
    unary("Acos", 1, |x| x.acos()),
    unary("Acosh", 1, |x| x.acosh()),
    unary("Asin", 1, |x| x.asin()),
    unary("Asinh", 1, |x| x.asinh()),
    unary("Atan", 1, |x| x.atan()),
    unary("Atanh", 1, |x| x.atanh()),
    unary("Ceil", 1, |x| x.ceil()),
    unary("Cos", 1, |x| x.cos()),
    unary("Cosh", 1, |x| x.cosh()),
    unary("Elu", 1, |x| x.elu(1.0)),
    unary("Erf", 1, |x| x.erf()),
    unary("Erfc", 1, |x| x.erfc()),
    unary("Exp", 1, |x| x.exp()),
    unary("Expm1", 1, |x| x.expm1()),
    unary("Floor", 1, |x| x.floor()),
    unary("Inv", 1, |x| x.reciprocal()),
    unary("Invert", 1, |x| !x),
    unary("IsFinite", 1, |x| x.is_finite()),
    unary("IsInf", 1, |x| x.is_infinite()),
    unary("IsNan", 1, |x| x.is_nan()),
    unary("Log", 1, |x| x.log()),
    unary("Log1p", 1, |x| x.log1p()),
    unary("LogicalNot", 1, |x| !x),
    unary("Neg", 1, |x| -x),
    unary("Reciprocal", 1, |x| x.reciprocal()),
    unary("Relu", 1, |x| x.relu()),
    unary("Relu6", 1, |x| x.clamp(0, 6)),
    unary("Rint", 1, |x| x.round()),
    unary("Round", 1, |x| if x.dtype().is_float() { x.round() } else { x }),
    unary("Rsqrt", 1, |x| x.rsqrt()),
    unary("Selu", 1, shared::selu),
    unary("Sigmoid", 1, |x| x.sigmoid()),
    unary("Sign", 1, |x| x.sign()),
    unary("Sin", 1, |x| x.sin()),
    unary("Sinh", 1, |x| x.sinh()),
    unary("Softplus", 1, |x| x.softplus()),
    unary("Softsign", 1, |x| x.softsign()),
    unary("Sqrt", 1, |x| x.sqrt()),
    unary("Square", 1, |x| x * x),
    unary("Tan", 1, |x| x.tan()),
    unary("Tanh", 1, |x| x.tanh()),
    binary("Add", 1, |a, b| a + b),
    binary("AddV2", 1, |a, b| a + b),
    binary("Atan2", 1, |y, x| y.atan2(x)),
    binary("BitwiseAnd", 1, |a, b| a & b),
    binary("BitwiseOr", 1, |a, b| a | b),
    binary("BitwiseXor", 1, |a, b| a ^ b),
    binary("Div", 1, |a, b| a / b),
    binary("DivNoNan", 1, |a, b| (a / b).except(b.equal(0), 0)),
    binary("FloorDiv", 1, |a, b| a.floor_div(b)),
    binary("FloorMod", 1, |a, b| a.modulo(b)),
    binary("Greater", 1, |a, b| a.greater(b)),
    binary("GreaterEqual", 1, |a, b| a.at_least(b)),
    binary("LeftShift", 1, |a, b| shift(a, Func::ShiftLeft, b)),
    binary("Less", 1, |a, b| a.less(b)),
    binary("LessEqual", 1, |a, b| a.at_most(b)),
    binary("LogicalAnd", 1, |a, b| a & b),
    binary("LogicalOr", 1, |a, b| a | b),
    binary("Maximum", 1, |a, b| a.max(b)),
    binary("Minimum", 1, |a, b| a.min(b)),
    binary("Mod", 1, |a, b| a % b),
    binary("Mul", 1, |a, b| a * b),
    binary("MulNoNan", 1, |a, b| (a * b).except(b.equal(0), 0)),
    binary("Pow", 1, |a, b| a.pow(b)),
    binary("Prelu", 1, |x, slope| x.leaky_relu(slope)),
    binary("RealDiv", 1, |a, b| a / b),
    binary("RightShift", 1, |a, b| shift(a, Func::ShiftRight, b)),
    binary("SquaredDifference", 1, |a, b| (a - b) * (a - b)),
    binary("Sub", 1, |a, b| a - b),
    binary("TruncateDiv", 1, |a, b| if a.dtype().is_float() { (a / b).truncate() } else { a / b }),
    binary("TruncateMod", 1, |a, b| a % b),
    binary("Xdivy", 1, |a, b| (a / b).except(a.equal(0), 0)),
    binary("Xlog1py", 1, |a, b| (a * b.log1p()).except(a.equal(0), 0)),
    binary("Xlogy", 1, |a, b| (a * b.log()).except(a.equal(0), 0)),
    one("AddN", 1, |n| Ok(n.inputs_from(1).into_iter().fold(n.x(), |sum, term| sum + term))),
    one("Bitcast", 1, |n| Ok(n.x().bit_cast(tensors::dtype(n.need("type")?)?)))
        .note("Between types of one size."),
    one("Cast", 1, cast),
    one("ClipByValue", 1, |n| Ok(n.x().clip(n.input(1), n.input(2).max(n.input(1))))),
    one("Equal", 1, |n| Ok(equal(n))),
    one("LeakyRelu", 1, |n| Ok(n.x().leaky_relu(n.float("alpha", 0.2)))),
    one("NotEqual", 1, |n| Ok(!equal(n))),
    one("Select", 1, |n| Ok(n.x().placed(0, n.input(1).rank()).select(n.input(1), n.input(2)))),
    one("SelectV2", 1, |n| Ok(n.x().select(n.input(1), n.input(2)))),
];

/// Tensors that do not broadcast are an error, or else simply not equal.
fn equal<'b>(n: &Node<'_, 'b>) -> Val<'b> {
    let [a, b] = n.inputs();
    let clash = |(&a, &b): (&Dim, &Dim)| a != 1 && b != 1 && a.differs(b);
    let do_not_broadcast = a.shape().iter().rev().zip(b.shape().iter().rev()).any(clash);
    match !n.flag("incompatible_shape_error", true) && do_not_broadcast {
        true => n.builder.scalar(DType::Bool, false),
        false => a.equal(b),
    }
}

/// TensorFlow clamps the amount.
fn shift<'b>(x: Val<'b>, direction: Func, amount: Val<'b>) -> Val<'b> {
    x.zip(direction, amount.clamp(0, i64::from(x.dtype().bits()) - 1))
}

fn cast<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (from, to): (_, DType) = (n.x().dtype(), tensors::dtype(n.need("DstT")?)?);
    if n.flag("Truncate", false)
        && from.is_float()
        && to.is_float()
        && from != to
        && to.bits() <= from.bits()
    {
        bail!(Unsupported, "TOSA rounds where a float is narrowed, and cannot truncate");
    }
    Ok(n.x().cast(to))
}
