//! Reductions, running totals and sorting.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Result};
use tosalize_legalize::Val;

use super::{axes, axis, is_bool, last};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{one, unary};

pub const RULES: &[Rule] = &[
    unary("argmax", |x| x.arg_max(last(x)).squeeze(&[last(x)]).cast(DType::I64)),
    unary("sqrt_square_sum", |x| x.in_f32(|x| (x * x).sum(0..x.rank()).sqrt()).reshape(&[])),
    one("arg_sort", arg_sort),
    one("cumprod", |n| Ok(n.x().cumulative(Reduction::Product, axis(n, "dim")?, false, false))),
    one("cumsum", |n| Ok(n.x().cumulative(Reduction::Sum, axis(n, "dim")?, false, false))),
    one("reduce_all", |n| reduce(n, n.x().cast(DType::Bool), Reduction::Min)),
    one("reduce_any", |n| reduce(n, n.x().cast(DType::Bool), Reduction::Max)),
    one("reduce_max", |n| reduce(n, n.x(), Reduction::Max)),
    one("reduce_min", |n| reduce(n, n.x(), Reduction::Min)),
    one("reduce_nansum", |n| reduce(n, n.x().except(n.x().is_nan(), 0), Reduction::Sum)),
    one("reduce_prod", |n| reduce(n, n.x(), Reduction::Product)),
    one("reduce_sum", |n| reduce(n, n.x(), Reduction::Sum)),
    one("top_k", top_k).note("It sorts even if it is not asked to."),
    one("var", variance),
];

fn reduce<'b>(n: &Node<'_, 'b>, x: Val<'b>, kind: Reduction) -> Result<Val<'b>> {
    let axes = axes(n, "axis")?;
    let reduced = x.reduce(kind, axes.iter().copied());
    Ok(if n.flag("keepdims", false) { reduced } else { reduced.squeeze(&axes) })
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

fn arg_sort<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let keys = if is_bool(n.x()) { n.x().cast(DType::I32) } else { n.x_of_rank(1)? };
    let rises = n.choice("direction", &[("ASCENDING", true), ("DESCENDING", false)])?;
    let keys = if rises { keys.order_reversed() } else { keys };
    Ok(keys.top_k(last(keys), keys.fixed_dim(last(keys))?))
}

/// The positions alone. A shorter axis gives all that it has.
fn top_k<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, k) = (n.ignore(&["sorted"]).x_of_rank(1)?, n.need::<usize>("k")?);
    let k = x.dim(last(x)).size().map_or(k, |length| k.min(length));
    Ok(x.top_k(last(x), k).cast(DType::I64))
}
