//! Normalizations. Narrow floats are normalized in f32, whatever `stash_type` says.

use tosalize_dialects::{DType, Result, bail};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{self, LayerNorm};

use super::{dtype_or, float_input, shaped_like};
use crate::import::node::{Node, axes_in};
use crate::import::rule::{Rule, many, one};
use crate::import::shared;

pub const RULES: &[Rule] = &[
    many("BatchNormalization", 6, batch_norm),
    one("GroupNormalization", 18, group_norm),
    one("ImageScaler", 1, image_scaler).note("From the experimental operators of early opsets."),
    one("InstanceNormalization", 6, instance_norm),
    many("LayerNormalization", 1, layer_norm).note("Before opset 17, as ONNX Runtime writes it."),
    one("LpNormalization", 1, lp_norm),
    one("LRN", 1, local_response_norm),
    one("MeanVarianceNormalization", 9, mean_variance_norm),
    one("RMSNormalization", 23, |n| Ok(rms_norm(n)?[0])),
    many("SimplifiedLayerNormalization", 1, rms_norm).note("ONNX Runtime's RMSNormalization."),
];

fn epsilon(n: &Node) -> f64 {
    n.float("epsilon", 1e-5)
}

fn batch_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [input, gamma, beta, mean, variance] = n.ignore(&["is_test"]).inputs();
    let x = match input.rank() {
        0 | 1 => input.flatten().unsqueeze(1),
        rank if !n.flag("spatial", true) => input.merge(1..rank),
        _ => input,
    };
    let normalized = |mean, variance| {
        shared::batch_norm(x, 1, [gamma, beta, mean, variance], epsilon(n)).reshape(&input.shape())
    };
    let momentum = n.ignore(&["spatial"]).float("momentum", 0.9);
    // Before opset 14, asking for the statistics is what selects training.
    if !n.flag("training_mode", n.version() < 14 && (1..5).any(|index| n.has_output(index))) {
        return Ok(vec![normalized(mean, variance)]);
    }
    let current = shared::batch_moments(x, 1).map(|moment| moment.reshape(&mean.shape()));
    let running = |old: Val<'b>, new: Val<'b>| {
        old.in_f32(|old| old * momentum + new.cast(old.dtype()) * (1.0 - momentum))
    };
    let [saved_mean, saved_variance] = current.map(|moment| moment.cast(x.dtype()));
    Ok(vec![
        normalized(current[0], current[1]),
        running(mean, current[0]),
        running(variance, current[1]),
        saved_mean,
        saved_variance,
    ])
}

/// Scales and shifts each index of axis 1.
fn affine<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Val<'b> {
    let [scale, bias] =
        [1, 2].map(|index| n.input(index).flatten().cast(x.dtype()).placed(1, x.rank()));
    x * scale + bias
}

fn image_scaler<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, bias) = (float_input(n)?, n.get("bias").unwrap_or(vec![0.0f64]));
    Ok(x * n.float("scale", 1.0) + n.builder.vector(x.dtype(), bias).placed(1, x.rank()))
}

fn instance_norm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.x_of_rank(2)?.in_f32(|x| affine(n, x.standardized(2..x.rank(), epsilon(n)))))
}

/// Opset 18 has a scale for each group, and opset 21 one for each channel.
fn group_norm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, groups) = (n.ignore(&["stash_type"]).x_of_rank(2)?, n.size("num_groups", None)?);
    let grouped = x
        .widened()
        .regroup(1..2, &[groups.into(), x.dim(1) / groups])
        .standardized(2..x.rank() + 1, epsilon(n));
    let per_group = n.input(1).len() == groups as i64;
    Ok(affine(n, if per_group { grouped } else { grouped.reshape(&x.shape()) })
        .reshape(&x.shape())
        .cast(x.dtype()))
}

fn layer_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, stashed) = (n.x(), dtype_or(n, "stash_type", DType::F32)?);
    let first_axis = n.axis("axis", -1, x.rank())?;
    let LayerNorm { normalized, mean, inverse_deviation } =
        formulas::layer_norm(x, first_axis, epsilon(n), Some(n.input(1)), n.optional(2));
    Ok(vec![
        shaped_like(x, normalized)?.cast(x.dtype()),
        mean.cast(stashed),
        inverse_deviation.cast(stashed),
    ])
}

/// The second result is the inverse of the root mean square.
fn rms_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, scale) = (n.x().widened(), n.input(1));
    let inverse = formulas::inverse_root_mean_square(x, n.axis("axis", -1, x.rank())?, epsilon(n));
    let scaled = scale.in_f32(|scale| (x * inverse).cast(scale.dtype()) * scale);
    Ok(vec![shaped_like(x, scaled)?, inverse.cast(dtype_or(n, "stash_type", DType::F32)?)])
}

fn lp_norm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, axis) = (n.x().widened(), n.axis("axis", -1, n.x().rank())?);
    let inverse = match n.int("p", 2) {
        1 => x.abs().sum([axis]).reciprocal(),
        2 => (x * x).sum([axis]).rsqrt(),
        p => bail!(Invalid, "the attribute \"p\" is {p}, and must be 1 or 2"),
    };
    Ok((x * inverse.except(inverse.is_infinite(), 0.0)).cast(n.x().dtype()))
}

fn local_response_norm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let size = n.size("size", None)?;
    let parameters =
        [n.float("bias", 1.0), n.float("alpha", 1e-4) / size as f64, n.float("beta", 0.75)];
    Ok(n.x_of_rank(2)?.local_response_norm(1, [(size - 1) / 2, size / 2], parameters))
}

fn mean_variance_norm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let axes = axes_in(&n.get("axes").unwrap_or(vec![0, 2, 3]), n.x().rank())?;
    let axes = if axes.is_empty() { (0..n.x().rank()).collect() } else { axes };
    Ok(n.x().in_f32(|x| {
        let [mean, variance] = x.moments(axes.into_iter());
        (x - mean) / (variance.sqrt() + n.float("epsilon", 1e-9))
    }))
}
