//! Reductions, orders and running totals.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Result};
use tosalize_legalize::Val;

use super::{axis_at, dtype_or};
use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one, unary};

pub const RULES: &[Rule] = &[
    one("All", |n| reduce(n, Reduction::Min)),
    one("Any", |n| reduce(n, Reduction::Max)),
    one("ArgMax", |n| arg_max(n, n.x())),
    one("ArgMin", |n| arg_max(n, n.x().order_reversed())),
    one("Bucketize", bucketize),
    one("Cumprod", |n| cumulative(n, Reduction::Product)),
    one("Cumsum", |n| cumulative(n, Reduction::Sum)),
    one("CumulativeLogsumexp", |n| {
        let (axis, exclusive, reverse) = direction(n)?;
        Ok(n.x().cumulative_log_sum_exp(axis, exclusive, reverse))
    }),
    unary("L2Loss", |x| x.in_f32(|x| (x * x).flatten().sum([0]).reshape(&[]) * 0.5)),
    unary("LogSoftmax", |x| x.log_softmax(x.rank().saturating_sub(1))),
    one("Max", |n| reduce(n, Reduction::Max)),
    one("Mean", |n| reduce(n, Reduction::Mean)),
    one("Min", |n| reduce(n, Reduction::Min)),
    one("Prod", |n| reduce(n, Reduction::Product)),
    unary("Softmax", |x| x.softmax(x.rank().saturating_sub(1))),
    one("Sum", |n| reduce(n, Reduction::Sum)),
    many("TopKV2", top_k),
];

fn reduce<'b>(n: &Node<'_, 'b>, kind: Reduction) -> Result<Val<'b>> {
    let axes = n
        .numbers(1)?
        .into_iter()
        .map(|axis| axis_in(axis, n.x().rank()))
        .collect::<Result<Vec<_>>>()?;
    let reduced = n.x().reduce(kind, axes.iter().copied());
    Ok(if n.flag("keep_dims", false) { reduced } else { reduced.squeeze(&axes) })
}

fn arg_max<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Result<Val<'b>> {
    let axis = axis_at(n, 1, x.rank())?;
    Ok(x.arg_max(axis).squeeze(&[axis]).cast(dtype_or(n, "output_type", DType::I64)?))
}

fn bucketize<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, last) = (n.x().cast(DType::F32), n.x().rank());
    let boundaries = n.builder.vector(DType::F32, n.need::<Vec<f64>>("boundaries")?);
    Ok((!x.unsqueeze(last).less(boundaries)).cast(DType::I32).sum([last]).squeeze(&[last]))
}

/// The axis of a running total, and whether that is exclusive and reversed.
fn direction(n: &Node) -> Result<(usize, bool, bool)> {
    Ok((axis_at(n, 1, n.x().rank())?, n.flag("exclusive", false), n.flag("reverse", false)))
}

fn cumulative<'b>(n: &Node<'_, 'b>, kind: Reduction) -> Result<Val<'b>> {
    let (axis, exclusive, reverse) = direction(n)?;
    Ok(n.x().cumulative(kind, axis, exclusive, reverse))
}

fn top_k<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let x = n.ignore(&["sorted"]).x_of_rank(1)?;
    let positions = x.top_k(x.rank() - 1, n.size_up_to(1, x.dim(x.rank() - 1))?);
    Ok(vec![
        x.take_along(x.rank() - 1, positions),
        positions.cast(dtype_or(n, "index_type", DType::I32)?),
    ])
}
