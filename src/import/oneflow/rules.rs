//! What each OneFlow operator without a window means.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, Scalar, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Border;
use tosalize_legalize::formulas::{self, LayerNorm};

use super::dtype;
use crate::import::node::{Node, axes_in, axis_in};
use crate::import::rule::unversioned::{binary, many, one, unary};
use crate::import::rule::{Binary, Rule};
use crate::import::shared::{self, batch_moments, batch_norm};

const OF_0_8: &str = "As OneFlow 0.8 writes it.";

pub const RULES: &[Rule] = &[
    unary("abs", |x| x.abs()),
    unary("acos", |x| x.acos()),
    unary("argmax", |x| x.arg_max(last(x)).squeeze(&[last(x)]).cast(DType::I64)),
    unary("asin", |x| x.asin()),
    unary("atan", |x| x.atan()),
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
    unary("identity", |x| x),
    unary("log", |x| x.log()),
    unary("log1p", |x| x.log1p()),
    unary("log_sigmoid", |x| -(-x).softplus()),
    unary("log_softmax", |x| x.log_softmax(last(x))),
    unary("logical_not", |x| !x.cast(DType::Bool)),
    unary("mish", |x| x.mish()),
    unary("negative", |x| -x),
    unary("ones_like", |x| x.like(1).broadcast_to(&x.shape())),
    unary("reciprocal", |x| x.reciprocal()),
    unary("relu", |x| if is_bool(x) { x } else { x.relu() }),
    unary("round", |x| x.round()),
    unary("rsqrt", |x| x.rsqrt()),
    unary("selu", shared::selu),
    unary("sigmoid", |x| x.sigmoid()),
    unary("sigmoid_v2", |x| x.sigmoid()).note(OF_0_8),
    unary("sign", |x| x.sign()),
    unary("silu", |x| x * x.sigmoid()),
    unary("sin", |x| x.sin()),
    unary("sinh", |x| x.sinh()),
    unary("softmax", |x| x.softmax(last(x))),
    unary("softsign", |x| x.softsign()),
    unary("sqrt", |x| x.sqrt()),
    unary("square", |x| x * x),
    unary("tan", |x| x.tan()),
    unary("tanh", |x| x.tanh()),
    unary("to_contiguous", |x| x),
    unary("zero_like", |x| x.like(0).broadcast_to(&x.shape())),
    binary("broadcast_add", add),
    binary("broadcast_div", |a, b| a / b),
    binary("broadcast_equal", |a, b| a.equal(b)),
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
    binary("pow", |a, b| a.pow(b)),
    binary("prelu", |x, slope| {
        x.leaky_relu(slope.flatten().placed(x.rank().clamp(1, 2) - 1, x.rank()))
    }),
    binary("scalar_add_by_tensor", |a, b| add(a, b.reshape(&[]))),
    binary("scalar_div_by_tensor", |a, b| a / b.reshape(&[])),
    binary("scalar_mul_by_tensor", |a, b| multiply(a, b.reshape(&[]))),
    binary("scalar_sub_by_tensor", |a, b| a - b.reshape(&[])),
    one("scalar_add", |n| with_scalar(n, |a, b| a + b)),
    one("scalar_div", |n| with_scalar(n, |a, b| a / b)),
    one("scalar_logical_equal", |n| with_scalar(n, |a, b| a.equal(b))),
    one("scalar_logical_greater", |n| with_scalar(n, |a, b| a.greater(b))),
    one("scalar_logical_greater_equal", |n| with_scalar(n, |a, b| a.at_least(b))),
    one("scalar_logical_less", |n| with_scalar(n, |a, b| a.less(b))),
    one("scalar_logical_less_equal", |n| with_scalar(n, |a, b| a.at_most(b))),
    one("scalar_logical_not_equal", |n| with_scalar(n, |a, b| !a.equal(b))),
    one("scalar_mul", |n| with_scalar(n, |a, b| a * b)),
    one("scalar_pow", |n| with_scalar(n, |a, b| a.pow(b))),
    one("add_n", |n| Ok(n.inputs_from(1).into_iter().fold(n.x(), add))),
    one("batch_matmul", matmul),
    one("bias_add", |n| Ok(add(n.x(), n.input(1).placed(axis(n, "axis")?, n.x().rank())))),
    one("broadcast_matmul", matmul),
    one("cast", |n| Ok(n.ignore(&["pin_memory"]).x().cast(dtype(n.need("dtype")?)?))),
    one("cat", concat).note("From OneFlow 1.0 on."),
    one("clip_by_scalar", |n| Ok(n.x().clamp(bound(n, "min")?, bound(n, "max")?))),
    one("clip_by_scalar_max", |n| Ok(n.x().min(bound(n, "max")?))),
    one("clip_by_scalar_min", |n| Ok(n.x().max(bound(n, "min")?))),
    one("concat", concat).note("Before OneFlow 1.0."),
    one("constant", constant),
    one("elu", |n| Ok(n.x().elu(n.float("alpha", 1.0)))),
    one("expand", expand),
    one("expand_dims", |n| Ok(n.x().unsqueeze(axis_in(n.need("axis")?, n.x().rank() + 1)?))),
    one("flatten", |n| {
        Ok(n.x()
            .merge(n.axis("start_dim", 0, n.x().rank())?..n.axis("end_dim", -1, n.x().rank())? + 1))
    })
    .note(OF_0_8),
    one("flip", |n| Ok(axes(n, "dims")?.into_iter().fold(n.x(), Val::reverse))),
    one("gather", |n| Ok(n.x().gather(axis(n, "axis")?, n.input(1)))),
    one("hardtanh", |n| Ok(n.x().clamp(n.float("min_val", -1.0), n.float("max_val", 1.0)))),
    many("layer_norm", layer_norm),
    one("leaky_relu", |n| Ok(n.x().leaky_relu(n.need::<f64>("alpha")?))),
    one("masked_fill", masked_fill),
    one("matmul", matmul),
    one("narrow", |n| {
        Ok(n.x().section(axis(n, "dim")?, n.need::<usize>("start")?, n.need::<usize>("length")?))
    }),
    one("normalization", normalization),
    one("normalization_add_relu", |n| Ok(plus(n, normalization(n)?, "addend").relu())),
    one("pad", pad),
    one("reduce_all", |n| reduce(n, n.x().cast(DType::Bool), Reduction::Min)),
    one("reduce_any", |n| reduce(n, n.x().cast(DType::Bool), Reduction::Max)),
    one("reduce_max", |n| reduce(n, n.x(), Reduction::Max)),
    one("reduce_min", |n| reduce(n, n.x(), Reduction::Min)),
    one("reduce_prod", |n| reduce(n, n.x(), Reduction::Product)),
    one("reduce_sum", |n| reduce(n, n.x(), Reduction::Sum)),
    one("reflection_pad1d", |n| extend(n, Border::Reflect)),
    one("reflection_pad2d", |n| extend(n, Border::Reflect)),
    one("replication_pad1d", |n| extend(n, Border::Edge)),
    one("replication_pad2d", |n| extend(n, Border::Edge)),
    one("reshape", |n| n.x().reshape_inferring(&dims(n, "shape")?)),
    one("slice", slice),
    one("softplus", softplus),
    one("squeeze", |n| n.x().squeeze_checked(Some(axes(n, "axes")?))),
    one("stack", stack),
    one("transpose", |n| Ok(n.x().transpose(&axes(n, "perm")?))),
    one("var", variance),
    one("where", |n| Ok(n.x().cast(DType::Bool).select(n.input(1), n.input(2)))),
];

fn last(x: Val) -> usize {
    x.rank().saturating_sub(1)
}

fn axis(n: &Node, name: &str) -> Result<usize> {
    axis_in(n.need(name)?, n.x().rank())
}

fn axes(n: &Node, name: &str) -> Result<Vec<usize>> {
    axes_in(&n.need::<Vec<i64>>(name)?, n.x().rank())
}

fn dims(n: &Node, name: &str) -> Result<Vec<Dim>> {
    Ok(n.need::<Vec<i64>>(name)?.into_iter().map(Dim::from).collect())
}

/// Adds the argument of this name, if the node has it.
pub fn plus<'b>(n: &Node<'_, 'b>, x: Val<'b>, argument: &str) -> Val<'b> {
    n.argument(argument).map_or(x, |term| x + term)
}

fn is_bool(x: Val) -> bool {
    x.dtype() == DType::Bool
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

fn with_scalar<'b>(n: &Node<'_, 'b>, operator: Binary) -> Result<Val<'b>> {
    Ok(operator(n.x(), n.x().like(operand(n))))
}

fn operand(n: &Node) -> Scalar {
    let (int, float) = (n.get::<i64>("int_operand"), n.get::<f64>("float_operand"));
    match (n.flag("has_int_operand", float.is_none()), n.flag("has_float_operand", true)) {
        (false, true) => Scalar::from(float.unwrap_or(0.0)),
        _ => Scalar::from(int.unwrap_or(0)),
    }
}

fn masked_fill<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let values = [operand(n), n.flag("bool_operand", false).into()];
    let value = values[usize::from(n.flag("has_bool_operand", false))];
    Ok(n.x().except(n.input(1).cast(DType::Bool), value))
}

fn bound(n: &Node, end: &str) -> Result<Scalar> {
    let [int, float] = ["integral", "floating"].map(|kind| format!("{kind}_{end}"));
    Ok(match n.ignore(&[&int, &float]).x().dtype().is_float() {
        true => n.need::<f64>(&float)?.into(),
        false => n.need::<i64>(&int)?.into(),
    })
}

fn concat<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.builder.concat(&n.ignore(&["max_dim_size"]).inputs_from(0), axis(n, "axis")?))
}

/// A complex value comes with a complex type, which is refused.
fn constant<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    n.ignore(&["complex_value", "is_complex_value", "nd_sbp"]);
    let values = [Scalar::from(n.int("integer_value", 0)), n.float("floating_value", 0.0).into()];
    let value = values[usize::from(n.need::<bool>("is_floating_value")?)];
    Ok(n.builder.scalar(dtype(n.need("dtype")?)?, value).broadcast_to(&dims(n, "shape")?))
}

/// A size of −1 stays as it is.
fn expand<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let sizes =
        dims(n, "expand_shape")?.into_iter().map(|size| if size == -1 { Dim::ONE } else { size });
    Ok(n.x().broadcast_to(&sizes.collect::<Vec<_>>()))
}

fn softplus<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (beta, threshold) = (n.float("beta", 1.0), n.float("threshold", 20.0));
    Ok(n.x().in_f32(|x| ((x * beta).softplus() / beta).except((x * beta).greater(threshold), x)))
}

fn stack<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let axis = axis_in(n.ignore(&["max_dim_size"]).need("axis")?, n.x().rank() + 1)?;
    Ok(n.builder.stack(&n.inputs_from(0), axis))
}

fn matmul<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [a, b] = [(0, "transpose_a"), (1, "transpose_b")].map(|(side, flag)| {
        if n.flag(flag, false) { n.input(side).transposed() } else { n.input(side) }
    });
    Ok(plus(n, a.matmul(b) * n.float("alpha", 1.0), "_add_to_output"))
}

fn layer_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let x = n.ignore(&["begin_params_axis", "center", "scale"]).x();
    let (first, epsilon) = (axis(n, "begin_norm_axis")?, n.float("epsilon", 1e-5));
    let LayerNorm { normalized, mean, inverse_deviation } =
        formulas::layer_norm(x, first, epsilon, n.argument("gamma"), n.argument("beta"));
    Ok(vec![
        normalized.cast(x.dtype()),
        inverse_deviation.reshape(&x.shape()[..first]),
        mean.reshape(&x.shape()[..first]),
    ])
}

fn normalization<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, axis) = (n.ignore(&["momentum"]).x(), axis(n, "axis")?);
    let [mean, variance] = match (
        n.argument("moving_mean").zip(n.argument("moving_variance")),
        n.flag("training", false),
    ) {
        (Some(moving), false) => moving.into(),
        _ => batch_moments(x, axis),
    };
    let [gamma, beta] = [("gamma", 1), ("beta", 0)].map(|(name, default)| {
        n.argument(name).unwrap_or(mean.like(default).broadcast_to(&mean.shape()))
    });
    Ok(plus(
        n,
        batch_norm(x, axis, [gamma, beta, mean, variance], n.float("epsilon", 1e-5)),
        "_add_to_output",
    ))
}

fn pad<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (before, after) =
        (dims(n.ignore(&["padding"]), "padding_before")?, dims(n, "padding_after")?);
    let values = [
        Scalar::from(n.int("integral_constant_value", 0)),
        n.float("floating_constant_value", 0.0).into(),
    ];
    let pads: Vec<_> = before.into_iter().zip(after).map(<[Dim; 2]>::from).collect();
    Ok(n.x().pad(&pads, values[usize::from(n.x().dtype().is_float())]))
}

/// The pairs run from the last axis backwards.
fn extend<'b>(n: &Node<'_, 'b>, border: Border) -> Result<Val<'b>> {
    let mut pads = dims(n, "padding")?.as_chunks().0.to_vec();
    ensure!(pads.len() <= n.x().rank(), "its padding does not suit {}", n.x().ty());
    pads.resize(n.x().rank(), [Dim::ZERO; 2]);
    pads.reverse();
    Ok(n.x().extend(&pads, border))
}

fn reduce<'b>(n: &Node<'_, 'b>, x: Val<'b>, kind: Reduction) -> Result<Val<'b>> {
    let axes = axes(n, "axis")?;
    let reduced = x.reduce(kind, axes.iter().copied());
    Ok(if n.flag("keepdims", false) { reduced } else { reduced.squeeze(&axes) })
}

fn slice<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, starts, ends, steps) =
        (n.x(), dims(n, "start")?, dims(n, "stop")?, n.need::<Vec<i64>>("step")?);
    ensure!(
        [starts.len(), ends.len(), steps.len()] == [x.rank(); 3],
        "its start, stop and step do not suit {}",
        x.ty()
    );
    Ok((0..x.rank()).fold(x, |x, axis| x.slice(axis, starts[axis], ends[axis], steps[axis])))
}

fn variance<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let x = n.ignore(&["dtype"]).x();
    let axes = Some(axes(n, "dim")?)
        .filter(|axes| !axes.is_empty())
        .unwrap_or_else(|| (0..x.rank()).collect());
    let count = x.widened().like_dim(x.count(axes.iter().copied()));
    let variance = x.in_f32(|x| {
        x.moments(axes.iter().copied())[1] * (count / (count - n.flag("unbiased", true)))
    });
    Ok(if n.flag("keepdim", false) { variance } else { variance.squeeze(&axes) })
}
