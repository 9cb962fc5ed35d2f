//! Folds into a convolution the zero padding before it, and a constant scale or shift of its
//! output channels after it. Scaling the weights changes rounding.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{Dim, Graph};

use super::rebuild::{Site, has_op, rebuild};
use crate::{Outcome, Settings, Val};

pub fn fold_into_convolutions(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    match settings.optimize && has_op(&graph, is_convolution) {
        true => rebuild(&graph, settings, &|site| padding(site).or_else(|| scale_or_shift(site))),
        false => Ok(graph),
    }
}

fn is_convolution(op: &Nn) -> bool {
    matches!(op, Nn::Conv { .. } | Nn::ConvTranspose { .. })
}

fn padding<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let mut op @ Nn::Conv { .. } = site.op()?.clone() else { return None };
    let Nn::Conv { layout, window, accumulation, .. } = &mut op else { return None };
    let (Nn::Pad { pads, value }, padded) =
        site.operands[0].produced_by(|op| matches!(op, Nn::Pad { .. }))?
    else {
        return None;
    };
    let spatial = layout.spatial_axes(pads.len());
    let only_spatial =
        (0..pads.len()).all(|axis| spatial.contains(&axis) || pads[axis] == [Dim::ZERO; 2]);
    if !only_spatial || value.float() != f64::from(accumulation.zero_points[0]) {
        return None;
    }
    for (span, [before, after]) in window.iter_mut().zip(&pads[spatial]) {
        (span.before, span.after) = (span.before + *before, span.after + *after);
    }
    Some(site.builder.apply(op, &[&padded[..], &site.operands[1..]].concat()))
}

fn scale_or_shift<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let &Nn::Map(func @ (Func::Mul | Func::Add | Func::Sub)) = site.op()? else { return None };
    let side = usize::from(site.operands[0].is_constant() && func != Func::Sub);
    let (x, other) = (site.operands[side], site.operands[1 - side]);
    other.constant().filter(|_| site.is_only_reader(side))?;
    match func {
        Func::Mul => absorb(x, Some(other), None),
        Func::Add => absorb(x, None, Some(other)),
        _ => absorb(x, None, Some(-other)),
    }
}

/// `output · scale + shift` as one convolution, if `output` is one with constant float weights, and
/// the scale and shift are finite constants that vary only with the channel.
pub fn absorb<'b>(
    output: Val<'b>,
    scale: Option<Val<'b>>,
    shift: Option<Val<'b>>,
) -> Option<Val<'b>> {
    let (op, operands) = output.produced_by(is_convolution)?;
    let (Nn::Conv { layout, .. } | Nn::ConvTranspose { layout, .. }) = &op else { return None };
    let (b, dtype, axis) = (output.builder, output.dtype(), layout.channel_axis(output.rank()));
    let per_channel = |x: Val| {
        x.len() == x.dim(axis)
            && [Dim::ONE, output.dim(axis)].contains(&x.len())
            && x.is_known(|v| v.float().is_finite())
    };
    let constant = operands[1..].iter().all(|operand| operand.is_constant());
    if !dtype.is_float() || !constant || !scale.into_iter().chain(shift).all(per_channel) {
        return None;
    }
    let mut weights = operands[1];
    let mut bias =
        operands.get(2).copied().unwrap_or_else(|| b.full(dtype, &[output.dim(axis)], 0)).widened();
    if let Some(scale) = scale.map(|scale| scale.flatten().widened()) {
        weights = weights.in_f32(|weights| weights * scale.placed(0, weights.rank()));
        bias = bias * scale;
    }
    if let Some(shift) = shift {
        bias = bias + shift.flatten().widened();
    }
    // A narrow float may be unable to hold what the scale makes of a weight.
    let fits = |x: Val| dtype.bits() >= 32 || x.is_known(|value| value.float().is_finite());
    (fits(weights) && fits(bias.cast(dtype))).then(|| {
        let absorbed = b.set_origin(&output.origin());
        let convolution = b.apply(op, &[operands[0], weights, bias.cast(dtype)]);
        b.set_origin(&absorbed);
        convolution
    })
}
