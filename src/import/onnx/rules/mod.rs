//! What each ONNX operator means, by family.

mod attention;
mod constants;
mod control_flow;
mod convolution;
mod elementwise;
mod gguf;
mod indexing;
mod linear;
mod microsoft;
mod named_activations;
mod normalization;
mod packing;
mod pooling;
mod quantization;
mod recurrent;
mod reduction;
mod refused;
mod resize;
mod sampling;
mod sequences;
mod shapes;
mod signal;
mod stateful;
mod suppression;

use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;

use super::tensors;
use crate::import::node::{Node, axes_in};
use crate::import::rule::Rule;

pub const RULES: &[&[Rule]] = &[
    attention::RULES,
    constants::RULES,
    control_flow::RULES,
    convolution::RULES,
    elementwise::RULES,
    gguf::RULES,
    indexing::RULES,
    linear::RULES,
    microsoft::attention::RULES,
    microsoft::block_weights::RULES,
    microsoft::fused::RULES,
    microsoft::grouped_attention::RULES,
    microsoft::norms::RULES,
    microsoft::qlinear::RULES,
    normalization::RULES,
    packing::RULES,
    pooling::RULES,
    quantization::RULES,
    recurrent::RULES,
    reduction::RULES,
    refused::RULES,
    resize::RULES,
    sampling::RULES,
    sequences::RULES,
    shapes::RULES,
    signal::RULES,
    stateful::RULES,
    suppression::RULES,
];

/// The element type that an attribute names. Zero names none.
fn dtype_or(n: &Node, name: &str, default: DType) -> Result<DType> {
    n.get(name).filter(|&code| code != 0).map_or(Ok(default), tensors::dtype)
}

/// A list that was an attribute in early opsets, and is an input in later ones.
fn list(n: &Node, name: &str, input: usize) -> Result<Option<Vec<Dim>>> {
    match n.get::<Vec<i64>>(name) {
        Some(values) => Ok(Some(values.into_iter().map(Dim::from).collect())),
        None => n.optional(input).map(|_| n.dims(input)).transpose(),
    }
}

/// As [`list`], for the axes of a tensor of this rank.
fn axes(n: &Node, input: usize, rank: usize) -> Result<Option<Vec<usize>>> {
    let given = n.get("axes").map(Ok).or_else(|| n.optional(input).map(|_| n.numbers(input)));
    given.map(|axes| axes_in(&axes?, rank)).transpose()
}

/// The first input of a formula whose coefficients an integer type would truncate.
fn float_input<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    ensure!(n.x().dtype().is_float(), "it takes floats, not {}", n.x().dtype());
    Ok(n.x())
}

/// The result of an operator whose other inputs broadcast one way only, to the shape of `x`.
fn shaped_like<'b>(x: Val<'b>, y: Val<'b>) -> Result<Val<'b>> {
    let is_same = y.builder.assuming(|guards| guards.same_shape(&x.shape(), &y.shape()));
    ensure!(is_same, "one of its inputs does not broadcast to the shape of {}", x.ty());
    Ok(y)
}

/// Computes a float formula on any type of number, and truncates the result for an integer.
fn as_float<'b>(x: Val<'b>, formula: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
    if x.dtype().is_float() {
        x.in_f32(formula)
    } else {
        formula(x.cast(DType::F32)).cast(x.dtype())
    }
}
