//! Puts a graph into the form that the quantizer reads: floats are f32, images are NHWC, and a
//! product has its constant weights on the right, and no bias but a constant one.

use tosalize_dialects::nn::{ChannelsLast, Func, Nn, Reduction};
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Graph};
use tosalize_legalize::passes::rebuild::{Rewrite, Site, rebuild, rebuild_retyped};
use tosalize_legalize::{Outcome, Settings, Val, passes};

use crate::sites::{MASKING, only_picks};

pub fn prepare(source: &Graph, settings: &Settings) -> Outcome<Graph> {
    // Both branches of a conditional are computed, so that their tensors can be seen.
    let target = settings.target.without(Feature::ControlFlow);
    let settings = &Settings { channels_last: ChannelsLast::None, target, ..*settings };
    let graph = rebuild_retyped(source, settings, &single_precision, &in_single_precision)?;
    let graph = rebuild(&graph, settings, &with_unpacked_weights)?;
    let mut graph = rebuild(&graph, settings, &with_real_weights)?;
    for pass in [
        passes::fit_regions,
        passes::decompose_batch_norm,
        passes::fold_into_convolutions,
        passes::nchw_to_nhwc,
    ] {
        graph = pass(graph, settings)?;
    }
    let rewrite: Rewrite = &|site| {
        [plain_product, with_the_mask_last, taken_as_finite, plain_mean]
            .iter()
            .find_map(|rewrite| rewrite(site))
    };
    Ok(rebuild(&graph, settings, rewrite)?.pruned())
}

fn single_precision(dtype: DType) -> DType {
    if dtype.is_float() { DType::F32 } else { dtype }
}

fn in_single_precision<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    site.node.results.first().filter(|ty| single_precision(ty.dtype) != ty.dtype)?;
    match (site.node.constant(), site.op()) {
        (Some(constant), _) => Some(site.builder.constant(constant.clone()).cast(DType::F32)),
        (_, Some(Nn::Map(Func::Cast { .. }))) => Some(site.operands[0].cast(DType::F32)),
        _ => None,
    }
}

fn is_quantized(mut x: Val) -> bool {
    while let Some((_, operands)) = x.produced_by(only_picks) {
        x = operands[0];
    }
    !x.is_weight() && x.produced_by(|op| *op == Nn::Map(Func::Dequantize)).is_some()
}

/// Weights in blocks become their real numbers, since TOSA's products have a scale for each channel.
fn with_unpacked_weights<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let op = site.op().filter(|op| matches!(op, Nn::Unpack { .. }))?;
    Some(site.operands[0].then(op.clone()).unpacked_now())
}

/// Quantized weights beside a float activation stand for their real numbers.
fn with_real_weights<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let op = site.op().filter(|op| op.accumulation().is_some())?;
    let real = |&x: &Val<'b>| match x.dequantized_constant() {
        Some([q, scale, zero]) => {
            (q.cast(DType::I32) - zero.cast(DType::I32)).cast(DType::F32) * scale
        }
        None => x,
    };
    let operands: Vec<_> = site.operands.iter().map(real).collect();
    (!site.operands.iter().any(|&x| is_quantized(x)))
        .then(|| site.builder.apply(op.clone(), &operands))
}

fn plain_product<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let (b, op) = (site.builder, site.op()?);
    site.node.results.first().filter(|ty| ty.dtype.is_float())?;
    match (op, site.operands) {
        (Nn::MatMul { .. }, &[weights, x]) if weights.is_constant() => {
            Some(b.apply(op.clone(), &[x.transposed(), weights.transposed()]).transposed())
        }
        (Nn::Conv { .. } | Nn::ConvTranspose { .. }, &[x, weights, bias]) if !bias.is_weight() => {
            let zeros = b.full(DType::F32, &[weights.dim(0)], 0);
            Some(b.apply(op.clone(), &[x, weights, zeros]) + bias)
        }
        _ => None,
    }
}

/// T5 adds its bias for positions to the mask, and fusion needs the mask on its own.
fn with_the_mask_last<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let op = site.op().filter(|op| matches!(op, Nn::Softmax { .. }))?;
    let terms = |x: Val<'b>| {
        let reshaped =
            x.produced_by(|op| matches!(op, Nn::Reshape { .. })).map(|(_, inner)| inner[0]);
        let sum = reshaped.filter(|inner| x.shape().ends_with(&inner.shape())).unwrap_or(x);
        Some(sum.produced_by(|op| *op == Nn::Map(Func::Add))?.1)
    };
    let (outer, is_bias) =
        (terms(site.operands[0])?, |x: Val| x.is_known(|x| x.float() > (-MASKING).into()));
    let is_scores = |mut x: Val<'b>| {
        while let Some((_, operands)) =
            x.produced_by(|op| matches!(op, Nn::Map(Func::Mul | Func::Div) | Nn::Reshape { .. }))
        {
            x = operands[0];
        }
        x.produced_by(|op| matches!(op, Nn::MatMul { .. })).is_some()
    };
    let side = outer.iter().position(|&x| is_scores(x))?;
    let inner = terms(outer[1 - side])?;
    let bias = inner.iter().position(|&x| is_bias(x))?;
    Some((outer[side] + inner[bias] + inner[1 - bias]).then(op.clone()))
}

/// No integer is NaN or infinite, so a test for those has one answer.
fn taken_as_finite<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let (&Nn::Map(func), &[a, b]) = (site.op()?, site.operands) else { return None };
    let is_infinity = |x: Val| x.is_known(|x| x.float() == f64::INFINITY);
    let answer = match func {
        Func::Equal if a.is_same(b) => true,
        Func::Equal if is_infinity(a) || is_infinity(b) => false,
        Func::Greater if is_infinity(a) => true,
        _ => return None,
    };
    Some(site.builder.full(DType::Bool, &site.node.results[0].shape, answer))
}

/// Fusion knows a norm by its means. OneFlow writes one as a scaled sum, and Keras also takes that
/// of a centred tensor, which is zero.
fn plain_mean<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let x = *site.operands.first().filter(|x| x.dtype().is_float())?;
    let (inner, operands) = x.produced_by(|_| true)?;
    match (site.op()?, inner) {
        (Nn::Map(func @ (Func::Mul | Func::Div)), Nn::Reduce { kind: Reduction::Sum, axes }) => {
            let (number, count) = (
                site.operands[1].uniform()?.float(),
                operands[0].count(axes.clone()).int()? as f64,
            );
            let ratio = if *func == Func::Mul { number * count } else { count / number };
            ((ratio - 1.0).abs() < 1e-6 && x.has_shape(&site.node.results[0].shape))
                .then(|| operands[0].mean(axes))
        }
        (mean @ Nn::Reduce { kind: Reduction::Mean, .. }, Nn::Map(Func::Sub)) => {
            let (_, terms) = operands[1].produced_by(|op| op == mean)?;
            terms[0]
                .is_same(operands[0])
                .then(|| site.builder.full(x.dtype(), &site.node.results[0].shape, 0))
        }
        _ => None,
    }
}
