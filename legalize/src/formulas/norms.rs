//! Normalizations whose statistics are results too.

use crate::Val;

/// All three are in f32 if the input is a narrower float.
pub struct LayerNorm<'b> {
    pub normalized: Val<'b>,
    pub mean: Val<'b>,
    pub inverse_deviation: Val<'b>,
}

/// Normalizes over the axes from `first_axis` on, and then scales and shifts.
pub fn layer_norm<'b>(
    x: Val<'b>,
    first_axis: usize,
    epsilon: f64,
    scale: Option<Val<'b>>,
    bias: Option<Val<'b>>,
) -> LayerNorm<'b> {
    let x = x.widened();
    let [mean, variance] = x.moments(first_axis..x.rank());
    let inverse_deviation = (variance + epsilon).rsqrt();
    let standard = (x - mean) * inverse_deviation;
    let scaled = scale.map_or(standard, |scale| standard * scale.widened());
    let normalized = bias.map_or(scaled, |bias| scaled + bias.widened());
    LayerNorm { normalized, mean, inverse_deviation }
}

/// What an RMS norm multiplies by, over the axes from `first_axis` on.
pub fn inverse_root_mean_square(x: Val, first_axis: usize, epsilon: f64) -> Val {
    ((x * x).mean(first_axis..x.rank()) + epsilon).rsqrt()
}
