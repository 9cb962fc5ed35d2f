//! Reductions, orders, running totals and losses.

use tosalize_dialects::nn::{Nn, Reduction};
use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;

use super::{as_float, axes};
use crate::import::node::{Node, axis_in};
use crate::import::rule::{Rule, many, one};

pub const RULES: &[Rule] = &[
    one("ArgMax", 1, |n| arg_max(n, n.x())),
    one("ArgMin", 1, |n| arg_max(n, n.x().order_reversed())),
    one("CumProd", 26, |n| cumulative(n, Reduction::Product)),
    one("CumSum", 11, |n| cumulative(n, Reduction::Sum)),
    one("Hardmax", 1, |n| {
        along_rows(n, |x, axis| x.arg_max(axis).equal(x.positions(axis)).cast(x.dtype()))
    }),
    one("LogCumSumExp", 29, |n| {
        Ok(n.x().cumulative_log_sum_exp(n.axis("axis", 0, n.x().rank())?, false, false))
    }),
    one("LogSoftmax", 1, |n| along_rows(n, Val::log_softmax)),
    one("NegativeLogLikelihoodLoss", 12, |n| likelihood_loss(n, n.x_of_rank(2)?)),
    one("ReduceL1", 1, |n| reduce(n, |x, axes| x.abs().sum(axes))),
    one("ReduceL2", 1, |n| reduce(n, |x, axes| as_float(x, |x| (x * x).sum(axes).sqrt()))),
    one("ReduceLogSum", 1, |n| reduce(n, |x, axes| as_float(x, |x| x.sum(axes).log()))),
    one("ReduceLogSumExp", 1, |n| reduce(n, |x, axes| as_float(x, |x| x.log_sum_exp(&axes)))),
    one("ReduceMax", 1, |n| reduce(n, |x, axes| x.reduce(Reduction::Max, axes))),
    one("ReduceMean", 1, |n| reduce(n, mean)),
    one("ReduceMin", 1, |n| reduce(n, |x, axes| x.reduce(Reduction::Min, axes))),
    one("ReduceProd", 1, |n| reduce(n, |x, axes| x.reduce(Reduction::Product, axes))),
    one("ReduceSum", 1, |n| reduce(n, sum)),
    one("ReduceSumSquare", 1, |n| reduce(n, |x, axes| x.in_f32(|x| (x * x).sum(axes)))),
    one("Softmax", 1, |n| along_rows(n, Val::softmax)),
    many("SoftmaxCrossEntropyLoss", 12, cross_entropy),
    many("TopK", 1, top_k),
];

fn reduce<'b>(n: &Node<'_, 'b>, formula: fn(Val<'b>, Vec<usize>) -> Val<'b>) -> Result<Val<'b>> {
    let (x, keeps_all) = (n.x(), n.flag("noop_with_empty_axes", false));
    // As in PyTorch, whose exporter writes it so, a scalar has the axes 0 and −1.
    if x.rank() == 0 {
        axes(n, 1, 1)?;
        return Ok(keep_or_drop(n, formula(x, vec![]), &[]));
    }
    let axes = axes(n, 1, x.rank())?
        .filter(|axes| !axes.is_empty())
        .unwrap_or_else(|| (0..x.rank()).filter(|_| !keeps_all).collect());
    Ok(keep_or_drop(n, formula(x, axes.clone()), &axes))
}

/// As in ONNX Runtime, it is 0 where the data leaves no element, as in an empty bag of embeddings.
fn mean(x: Val, axes: Vec<usize>) -> Val {
    let (count, mean) = (x.count(axes.clone()), x.mean(axes));
    match count.is_bounded() {
        true => x.builder.dims(DType::I32, &[], &[count]).greater(0).select(mean, 0),
        false => mean,
    }
}

/// A mask of ones adds up to its length, which is how some decoders learn where a step is.
fn sum(x: Val, axes: Vec<usize>) -> Val {
    let total = x.sum(axes.clone());
    match x.produced_by(|op| matches!(op, Nn::Tile { .. })) {
        Some((_, one))
            if matches!(x.dtype(), DType::I32 | DType::I64)
                && one[0].is_known(|value| value.int() == 1) =>
        {
            x.like_dim(x.count(axes)).broadcast_to(&total.shape())
        }
        _ => total,
    }
}

fn keep_or_drop<'b>(n: &Node<'_, 'b>, reduced: Val<'b>, axes: &[usize]) -> Val<'b> {
    if n.flag("keepdims", true) { reduced } else { reduced.squeeze(axes) }
}

fn arg_max<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Result<Val<'b>> {
    let axis = n.axis("axis", 0, x.rank())?;
    let index = match n.flag("select_last_index", false) {
        true => n.builder.dims(DType::I32, &[], &[x.dim(axis) - 1]) - x.reverse(axis).arg_max(axis),
        false => x.arg_max(axis),
    };
    Ok(keep_or_drop(n, index.cast(DType::I64), &[axis]))
}

fn cumulative<'b>(n: &Node<'_, 'b>, kind: Reduction) -> Result<Val<'b>> {
    let (x, exclusive, reverse) =
        (n.x_of_rank(1)?, n.flag("exclusive", false), n.flag("reverse", false));
    let along = |axis| x.cumulative(kind, axis, exclusive, reverse);
    if n.input(1).is_constant() {
        return Ok(along(axis_in(n.number(1)?, x.rank())?));
    }
    let all: Vec<_> = (0..x.rank()).map(along).collect();
    Ok(n.builder.stack(&all, 0).gather(0, n.input(1).reshape(&[])))
}

/// Before opset 13, a row takes in all the axes from `axis` on.
fn along_rows<'b>(n: &Node<'_, 'b>, formula: fn(Val<'b>, usize) -> Val<'b>) -> Result<Val<'b>> {
    let x = n.x();
    if n.version() >= 13 {
        return Ok(formula(x, n.axis("axis", -1, x.rank())?));
    }
    let axis =
        if n.int("axis", 1) == x.rank() as i64 { x.rank() } else { n.axis("axis", 1, x.rank())? };
    Ok(formula(x.merge(axis..x.rank()), axis).reshape(&x.shape()))
}

fn top_k<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let x = n.ignore(&["sorted"]).x();
    let axis = n.axis("axis", -1, x.rank())?;
    let k = n.get::<usize>("k").map_or_else(|| n.size_up_to(1, x.dim(axis)), |k| Ok(k.into()))?;
    let keys = match n.flag("largest", true) {
        true => x,
        // NaN counts as the greatest either way.
        false if x.dtype().is_float() => (-x.widened()).except(x.is_nan(), f64::NEG_INFINITY),
        false => x.order_reversed(),
    };
    let positions = keys.top_k(axis, k);
    Ok(vec![x.take_along(axis, positions), positions.cast(DType::I64)])
}

fn likelihood_loss<'b>(n: &Node<'_, 'b>, log_probabilities: Val<'b>) -> Result<Val<'b>> {
    let (x, target) = (log_probabilities.widened(), n.input(1));
    ensure!(
        n.builder.assuming(|guards| guards.same_shape(&target.shape(), &x.pick(1, 0).shape())),
        "the target {} does not suit the scores {}",
        target.ty(),
        x.ty()
    );
    let counts =
        n.get::<i64>("ignore_index").map_or(n.builder.scalar(DType::Bool, true), |ignored| {
            !target.cast(DType::I64).equal(ignored)
        });
    let class = counts.select(target, 0).as_index(x.dim(1));
    let weights = counts
        .select(n.optional(2).map_or(x.like(1), |weights| weights.widened().take(0, class)), 0)
        .broadcast_to(&target.shape());
    let losses = counts.select(-x.take_along(1, class.unsqueeze(1)).squeeze(&[1]) * weights, 0);
    let total = |x: Val<'b>| x.flatten().sum([0]).reshape(&[]);
    let loss = n.choice(
        "reduction",
        &[("mean", total(losses) / total(weights)), ("sum", total(losses)), ("none", losses)],
    )?;
    Ok(loss.cast(n.x().dtype()))
}

fn cross_entropy<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let log_probabilities = n.x_of_rank(2)?.widened().log_softmax(1);
    Ok(vec![likelihood_loss(n, log_probabilities)?, log_probabilities.cast(n.x().dtype())])
}
