//! Layer norms with a residual or with embeddings in front. They are computed in f32.

use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{LayerNorm, inverse_root_mean_square, layer_norm};

use super::plus_optional;
use crate::import::node::Node;
use crate::import::onnx::rules::quantization::Quantized;
use crate::import::onnx::rules::shaped_like;
use crate::import::rule::{Rule, many};

pub const RULES: &[Rule] = &[
    many("com.microsoft.EmbedLayerNormalization", 1, embed_layer_norm),
    many("com.microsoft.QEmbedLayerNormalization", 1, quantized_embed_layer_norm),
    many("com.microsoft.SkipLayerNormalization", 1, skip_layer_norm),
    many("com.microsoft.SkipSimplifiedLayerNormalization", 1, skip_rms_norm),
];

/// Where both embedding norms have these inputs.
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const SEGMENTS: usize = 4;
const GAMMA: usize = 5;
const BETA: usize = 6;
const MASK: usize = 7;

fn epsilon(n: &Node) -> f64 {
    n.float("epsilon", 1e-12)
}

fn residual_sum<'b>(n: &Node<'_, 'b>, bias: usize) -> Result<Val<'b>> {
    let x = n.x_of_rank(1)?.widened();
    shaped_like(x, plus_optional(n, x + n.input(1).widened(), bias))
}

fn skip_layer_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (sum, dtype) = (residual_sum(n, 4)?, n.x().dtype());
    let LayerNorm { normalized, mean, inverse_deviation } =
        layer_norm(sum, sum.rank().max(1) - 1, epsilon(n), Some(n.input(2)), n.optional(3));
    Ok(vec![shaped_like(sum, normalized)?.cast(dtype), mean, inverse_deviation, sum.cast(dtype)])
}

fn skip_rms_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (sum, dtype) = (residual_sum(n, 3)?, n.x().dtype());
    let inverse = inverse_root_mean_square(sum, sum.rank().max(1) - 1, epsilon(n));
    let normalized = shaped_like(sum, sum * inverse * n.input(2).widened())?;
    let mean = n.builder.full(inverse.dtype(), &inverse.shape(), 0);
    Ok(vec![normalized.cast(dtype), mean, inverse, sum.cast(dtype)])
}

fn embed_layer_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [normalized, lengths, sum] = embedded(n, n.optional(8), |_, rows| rows.widened())?;
    let dtype = n.ignore(&["mask_index_type"]).input(WORDS).dtype();
    Ok(vec![normalized.cast(dtype), lengths, sum.cast(dtype)])
}

/// The five scales follow the mask, and then the five zero points.
fn quantized_embed_layer_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    // Without segments, theirs mean nothing.
    _ = [n.optional(SEGMENTS + 6), n.optional(SEGMENTS + 11)];
    let [normalized, lengths, _] = embedded(n, None, |index, rows| {
        let Quantized { scale, zero_point, .. } =
            Quantized::of(n, [index, index + 6, index + 11], 0);
        rows.dequantize(scale, zero_point)
    })?;
    Ok(vec![normalized, lengths])
}

/// The norm, the lengths of the mask, and the sum of the embeddings. `real` gives the floats that
/// some of an input stands for.
fn embedded<'b>(
    n: &Node<'_, 'b>,
    positions: Option<Val<'b>>,
    real: impl Fn(usize, Val<'b>) -> Val<'b>,
) -> Result<[Val<'b>; 3]> {
    let (b, tokens) = (n.builder, n.x());
    ensure!(tokens.rank() == 2, "its tokens are {}, and must have 2 axes", tokens.ty());
    let rows =
        |table: usize, ids: Val<'b>| real(table, n.input(table).take(0, ids.cast(DType::I32)));
    let mut sum = rows(WORDS, tokens) + rows(POSITIONS, positions.unwrap_or(b.iota(tokens.dim(1))));
    if let (Some(segments), Some(_)) = (n.optional(1), n.optional(SEGMENTS)) {
        sum = sum + rows(SEGMENTS, segments);
    }
    let [gamma, beta] = [GAMMA, BETA].map(|index| Some(real(index, n.input(index))));
    let lengths = match n.optional(MASK) {
        Some(mask) => mask.equal(1).cast(DType::I32).sum([1]).flatten(),
        None => b.full(DType::I32, &[tokens.dim(0)], 0),
    };
    Ok([layer_norm(sum, 2, epsilon(n), gamma, beta).normalized, lengths, sum])
}
