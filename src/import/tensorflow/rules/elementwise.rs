//! Operators on each element.

use tosalize_dialects::nn::Func;
use tosalize_dialects::{DType, Dim, Result, bail};
use tosalize_legalize::Val;

use super::super::tensors;
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{binary, one, unary};
use crate::import::shared;

pub const RULES: &[Rule] = &[
    unary("Abs", |x| x.abs()),
    unary("Acos", |x| x.acos()),
    unary("Acosh", |x| x.acosh()),
    unary("Asin", |x| x.asin()),
    unary("Asinh", |x| x.asinh()),
    unary("Atan", |x| x.atan()),
    unary("Atanh", |x| x.atanh()),
    unary("Ceil", |x| x.ceil()),
    unary("Cos", |x| x.cos()),
    unary("Cosh", |x| x.cosh()),
    unary("Elu", |x| x.elu(1.0)),
    unary("Erf", |x| x.erf()),
    unary("Erfc", |x| x.erfc()),
    unary("Exp", |x| x.exp()),
    unary("Expm1", |x| x.expm1()),
    unary("Floor", |x| x.floor()),
    unary("Inv", |x| x.reciprocal()),
    unary("Invert", |x| !x),
    unary("IsFinite", |x| x.is_finite()),
    unary("IsInf", |x| x.is_infinite()),
    unary("IsNan", |x| x.is_nan()),
    unary("Log", |x| x.log()),
    unary("Log1p", |x| x.log1p()),
    unary("LogicalNot", |x| !x),
    unary("Neg", |x| -x),
    unary("Reciprocal", |x| x.reciprocal()),
    unary("Relu", |x| x.relu()),
    unary("Relu6", |x| x.clamp(0, 6)),
    unary("Rint", |x| x.round()),
    unary("Round", |x| if x.dtype().is_float() { x.round() } else { x }),
    unary("Rsqrt", |x| x.rsqrt()),
    unary("Selu", shared::selu),
    unary("Sigmoid", |x| x.sigmoid()),
    unary("Sign", |x| x.sign()),
    unary("Sin", |x| x.sin()),
    unary("Sinh", |x| x.sinh()),
    unary("Softplus", |x| x.softplus()),
    unary("Softsign", |x| x.softsign()),
    unary("Sqrt", |x| x.sqrt()),
    unary("Square", |x| x * x),
    unary("Tan", |x| x.tan()),
    unary("Tanh", |x| x.tanh()),
    binary("Add", |a, b| a + b),
    binary("AddV2", |a, b| a + b),
    binary("Atan2", |y, x| y.atan2(x)),
    binary("BitwiseAnd", |a, b| a & b),
    binary("BitwiseOr", |a, b| a | b),
    binary("BitwiseXor", |a, b| a ^ b),
    binary("Div", |a, b| a / b),
    binary("DivNoNan", |a, b| (a / b).except(b.equal(0), 0)),
    binary("FloorDiv", |a, b| a.floor_div(b)),
    binary("FloorMod", |a, b| a.modulo(b)),
    binary("Greater", |a, b| a.greater(b)),
    binary("GreaterEqual", |a, b| a.at_least(b)),
    binary("LeftShift", |a, b| shift(a, Func::ShiftLeft, b)),
    binary("Less", |a, b| a.less(b)),
    binary("LessEqual", |a, b| a.at_most(b)),
    binary("LogicalAnd", |a, b| a & b),
    binary("LogicalOr", |a, b| a | b),
    binary("Maximum", |a, b| a.max(b)),
    binary("Minimum", |a, b| a.min(b)),
    binary("Mod", |a, b| a % b),
    binary("Mul", |a, b| a * b),
    binary("MulNoNan", |a, b| (a * b).except(b.equal(0), 0)),
    binary("Pow", |a, b| a.pow(b)),
    binary("Prelu", |x, slope| x.leaky_relu(slope)),
    binary("RealDiv", |a, b| a / b),
    binary("RightShift", |a, b| shift(a, Func::ShiftRight, b)),
    binary("SquaredDifference", |a, b| (a - b) * (a - b)),
    binary("Sub", |a, b| a - b),
    binary("TruncateDiv", |a, b| if a.dtype().is_float() { (a / b).truncate() } else { a / b }),
    binary("TruncateMod", |a, b| a % b),
    binary("Xdivy", |a, b| (a / b).except(a.equal(0), 0)),
    binary("Xlog1py", |a, b| (a * b.log1p()).except(a.equal(0), 0)),
    binary("Xlogy", |a, b| (a * b.log()).except(a.equal(0), 0)),
    one("AddN", |n| Ok(n.inputs_from(1).into_iter().fold(n.x(), |sum, term| sum + term))),
    one("ApproximateEqual", |n| Ok((n.x() - n.input(1)).abs().at_most(n.float("tolerance", 1e-5)))),
    one("Bitcast", |n| Ok(n.x().bit_cast_regrouping(tensors::dtype(n.need("type")?)?))),
    one("Cast", |n| cast(n, n.x(), tensors::dtype(n.need("DstT")?)?)),
    one("ClipByValue", |n| Ok(n.x().clip(n.input(1), n.input(2).max(n.input(1))))),
    one("Equal", |n| Ok(equal(n))),
    one("LeakyRelu", |n| Ok(n.x().leaky_relu(n.float("alpha", 0.2)))),
    one("NotEqual", |n| Ok(!equal(n))),
    one("Select", |n| Ok(n.x().placed(0, n.input(1).rank()).select(n.input(1), n.input(2)))),
    one("SelectV2", |n| Ok(n.x().select(n.input(1), n.input(2)))),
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

pub fn cast<'b>(n: &Node<'_, 'b>, x: Val<'b>, to: DType) -> Result<Val<'b>> {
    let from = x.dtype();
    if n.flag("Truncate", false)
        && from.is_float()
        && to.is_float()
        && from != to
        && to.bits() <= from.bits()
    {
        bail!(Unsupported, "TOSA rounds where a float is narrowed, and cannot truncate");
    }
    Ok(x.cast(to))
}
