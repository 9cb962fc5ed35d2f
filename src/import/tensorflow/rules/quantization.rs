//! Simulated quantization.

use tosalize_dialects::nn::{Func, Nn, Reduction, Ties};
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;

use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;
use crate::import::shared::finite_identity;

pub const RULES: &[Rule] = &[
    one("FakeQuantWithMinMaxArgs", |n| {
        fake_quant(n, n.x().like(n.float("min", -6.0)), n.x().like(n.float("max", 6.0)))
    })
    .quantizing(),
    one("FakeQuantWithMinMaxVars", |n| fake_quant(n, n.input(1), n.input(2))).quantizing(),
    one("FakeQuantWithMinMaxVarsPerChannel", |n| fake_quant(n, n.input(1), n.input(2))),
    one("QuantizeAndDequantizeV2", |n| symmetric(n, n.int("num_bits", 8), false)).quantizing(),
    one("QuantizeAndDequantizeV3", |n| symmetric(n, n.number(3)?, true)).quantizing(),
    one("QuantizeAndDequantizeV4", |n| symmetric(n, n.int("num_bits", 8), false)).quantizing(),
];

/// The range is nudged so that zero is one of its steps.
fn fake_quant<'b>(n: &Node<'_, 'b>, least: Val<'b>, most: Val<'b>) -> Result<Val<'b>> {
    let bits = n.int("num_bits", 8);
    ensure!(
        (2..=16).contains(&bits),
        "the attribute \"num_bits\" is {bits}, and must be from 2 to 16"
    );
    let (first, last) = (f64::from(n.flag("narrow_range", false)), f64::from((1 << bits) - 1));
    let is_empty = least.equal(0.0) & most.equal(0.0);
    let scale = ((most - least) / (last - first)).except(is_empty, 1.0);
    let zero = ((first - least / scale).clamp(first, last) + 0.5).floor();
    let to = if bits > 8 { DType::I16 } else { DType::I8 };
    let clipped = n.x().clip((first - zero) * scale, ((last - zero) * scale).except(is_empty, 0.0));
    let zero_point = (zero + to.range().0).cast(to);
    Ok(n.builder
        .apply(Nn::Map(Func::Quantize { to, ties: Ties::Up }), &[clipped, scale, zero_point])
        .dequantize(scale, zero_point))
}

/// Rounds to the finest steps around zero that cover the range. `is_given` is the default of
/// `range_given`.
fn symmetric<'b>(n: &Node<'_, 'b>, bits: i64, is_given: bool) -> Result<Val<'b>> {
    let (x, is_given) = (n.x(), n.flag("range_given", is_given));
    let ([least, most], [first, last]) = (range(n, is_given)?, levels(n, bits)?);
    let ties = n.choice("round_mode", &[("HALF_TO_EVEN", Ties::Even), ("HALF_UP", Ties::Up)])?;
    let unbounded = finite_identity(Reduction::Min, x.dtype());
    let scale_for =
        |level: f64, end: Val<'b>| (end * level).greater(0.0).select(level / end, unbounded);
    let (for_least, for_most) = (scale_for(first, least), scale_for(last, most));
    let least_decides = for_least.less(for_most);
    let scale = least_decides.select(for_least, for_most);
    let step = least_decides.select(least / first, most / last);
    let (low, high) =
        (least_decides.select(least, step * first), most.except(least_decides, step * last));
    let has_fixed_steps = step.is_known(|step| step.float() > 0.0 && step.float().is_finite());
    if !(is_given && has_fixed_steps && bits <= 16 && x.dtype() == DType::F32) {
        let scaled = if is_given { x.min(high).max(low) } else { x } * scale;
        return Ok(if ties == Ties::Up { (scaled + 0.5).floor() } else { scaled.round() } * step);
    }
    // In this form, the operators around it can become integer ones.
    let to = if bits > 8 { DType::I16 } else { DType::I8 };
    let zero_point = n.builder.scalar(to, if first < 0.0 { 0 } else { to.range().0 });
    // Dividing by the step can put a tie on its other side, but needs no product of floats.
    let operands = match n.builder.target().has(Feature::ProFp) {
        true => [x.clip(low, high) * scale, x.like(1), zero_point],
        false => [x.clip(low, high), step, zero_point],
    };
    Ok(n.builder
        .apply(Nn::Map(Func::Quantize { to, ties }), &operands)
        .dequantize(step, zero_point))
}

/// The least and the greatest integer.
fn levels(n: &Node, bits: i64) -> Result<[f64; 2]> {
    let (is_signed, is_narrow) = (n.flag("signed_input", true), n.flag("narrow_range", false));
    ensure!((1..=62).contains(&bits), "its num_bits is {bits}, and must be from 1 to 62");
    ensure!(bits > 1 || !(is_signed && is_narrow), "one bit with a narrow range holds only zero");
    let count = (1u64 << bits) as f64;
    Ok(match is_signed {
        true => [f64::from(is_narrow) - count / 2.0, count / 2.0 - 1.0],
        false => [0.0, count - 1.0],
    })
}

/// The least and the greatest value, of all or for each index of an axis.
fn range<'b>(n: &Node<'_, 'b>, is_given: bool) -> Result<[Val<'b>; 2]> {
    let [x, least, most] = n.inputs();
    let axis = match n.int("axis", -1) {
        -1 => None,
        axis => Some(axis_in(axis, x.rank())?),
    };
    let others = (0..x.rank()).filter(|&other| Some(other) != axis);
    Ok(match (is_given, axis) {
        (true, None) => [least, most].map(|end| end.reshape(&[])),
        (true, Some(axis)) => [least, most].map(|end| end.flatten().placed(axis, x.rank())),
        (false, _) => [Reduction::Min, Reduction::Max].map(|kind| x.reduce(kind, others.clone())),
    })
}
