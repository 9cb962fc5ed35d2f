//! What each OneFlow operator means, by family.

mod elementwise;
mod indexing;
mod network;
mod reduction;
mod refused;
mod sampling;
mod shapes;
mod windows;

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{DType, Dim, Result, Scalar, problem};
use tosalize_legalize::Val;

use crate::import::node::{Node, axes_in, axis_in};
use crate::import::rule::Rule;

pub const RULES: &[&[Rule]] = &[
    elementwise::RULES,
    indexing::RULES,
    network::RULES,
    reduction::RULES,
    refused::RULES,
    sampling::RULES,
    shapes::RULES,
    windows::RULES,
];

const OF_0_8: &str = "As OneFlow 0.8 writes it.";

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

fn layout(n: &Node) -> Result<Layout> {
    n.choice("data_format", &[("channels_first", Layout::Nchw), ("channels_last", Layout::Nhwc)])
}

/// Adds the argument of this name, if the node has it.
fn plus<'b>(n: &Node<'_, 'b>, x: Val<'b>, argument: &str) -> Val<'b> {
    n.argument(argument).map_or(x, |term| x + term)
}

fn is_bool(x: Val) -> bool {
    x.dtype() == DType::Bool
}

fn argument<'b>(n: &Node<'_, 'b>, name: &str) -> Result<Val<'b>> {
    n.argument(name).ok_or_else(|| problem!(Invalid, "the input {name:?} is missing"))
}

fn result_type(n: &Node) -> Result<DType> {
    super::dtype(n.need("dtype")?)
}

/// A number that has an attribute for each kind, of which one counts.
fn number(n: &Node, [integer, float]: [&str; 2], is_float: bool) -> Scalar {
    [Scalar::from(n.int(integer, 0)), n.float(float, 0.0).into()][usize::from(is_float)]
}
