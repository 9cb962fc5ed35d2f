//! Batch norm decomposition: `(x − mean) · rsqrt(variance + ε) · gamma + beta`.
//!
//! When optimizing, the statistics are first combined into one scale and one shift. Those fold into
//! the convolution before, or else become one multiply and one add. Both change rounding.

use tosalize_dialects::Graph;
use tosalize_dialects::nn::Nn;

use super::fold_into_convolutions::absorb;
use super::rebuild::{Site, has_op, rebuild};
use crate::{Outcome, Settings, Val};

pub fn decompose_batch_norm(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    match has_op(&graph, |op| matches!(op, Nn::BatchNorm { .. })) {
        true => rebuild(&graph, settings, &batch_norm),
        false => Ok(graph),
    }
}

fn batch_norm<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let &Nn::BatchNorm { axis, epsilon } = site.op()? else { return None };
    let x = site.operands[0];
    let precise = x.dtype().max(tosalize_dialects::DType::F32);
    let [gamma, beta, mean, variance] =
        [1, 2, 3, 4].map(|i| site.operands[i].cast(precise).placed(axis, x.rank()));
    let inverse_deviation = (variance + epsilon).rsqrt();
    let scale = inverse_deviation * gamma;
    let shift = beta - mean * scale;
    if !site.builder.optimizes() || !shift.is_known(|value| value.float().is_finite()) {
        return Some(x.in_f32(|x| (x - mean) * inverse_deviation * gamma + beta));
    }
    let folded = site.is_only_reader(0).then(|| absorb(x, Some(scale), Some(shift))).flatten();
    Some(folded.unwrap_or_else(|| x.in_f32(|x| x * scale + shift)))
}
