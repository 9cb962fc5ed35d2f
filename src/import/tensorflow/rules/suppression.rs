//! Non-maximum suppression.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Decay, NO_BOX, Overlap, suppress_non_maxima};

use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one};
use crate::import::shared::{BOUNDED, most_boxes};

pub const RULES: &[Rule] = &[
    many("CombinedNonMaxSuppression", combined),
    one("NonMaxSuppressionV2", |n| Ok(suppression(n, None, None)?[0])).note(BOUNDED),
    one("NonMaxSuppressionV3", |n| Ok(suppression(n, n.optional(4), None)?[0])).note(BOUNDED),
    many("NonMaxSuppressionV4", |n| {
        suppression(n, n.optional(4), None).map(|[positions, _, count]| vec![positions, count])
    })
    .note(BOUNDED),
    many("NonMaxSuppressionV5", |n| suppression(n, n.optional(4), n.optional(5)).map(Vec::from))
        .note(BOUNDED),
];

/// The positions of the boxes, their scores, and how many there are.
fn suppression<'b>(
    n: &Node<'_, 'b>,
    least: Option<Val<'b>>,
    sigma: Option<Val<'b>>,
) -> Result<[Val<'b>; 3]> {
    let [boxes, given_scores, limit, most_overlap] = n.ignore(&["T_threshold"]).inputs();
    let fits = n
        .builder
        .assuming(|guards| guards.same_shape(&boxes.shape(), &[given_scores.len(), 4.into()]));
    ensure!(fits, "the boxes {} do not suit the scores {}", boxes.ty(), given_scores.ty());
    let scalar = |value: Val<'b>| value.reshape(&[]).widened();
    let least = least.map_or(n.builder.scalar(DType::F32, f32::MIN), scalar);
    let sigma = sigma.map_or(least.like(0), scalar);
    let decay = Decay::new(sigma);
    let kept = |scores: Val<'b>| scores.greater(least).select(scores, NO_BOX);
    let lowered = |scores: Val<'b>, overlap: Overlap<'b>| {
        let hard = scores.except(overlap.exceeds(scalar(most_overlap)), NO_BOX);
        // The soft form has no limit on the overlap.
        sigma.greater(0.0).select(kept(decay.lowered(scores, overlap)), hard)
    };
    let (limit, scores) = (limit.reshape(&[]), kept(given_scores.widened()).with_rank(3));
    let most = most_boxes(limit, boxes.dim(0))?;
    let [positions, values] =
        suppress_non_maxima(boxes.widened().with_rank(3), scores, most, &lowered).map(Val::flatten);
    let values =
        decay.of_picked(boxes.widened().padded_to_bound(0, 0).take(0, positions), values, least);
    let count = values.greater(NO_BOX).cast(DType::I32).sum([0]).reshape(&[]).min(limit.max(0));
    let length = count.as_size(0..=most as i64);
    let padded = n.flag("pad_to_max_output_size", false).then(|| n.dim(2)).transpose()?;
    let [positions, values] = [positions, values.cast(given_scores.dtype())].map(|all| {
        let found = all.section(0, 0, length);
        padded.map_or(found, |length| found.with_length(0, length))
    });
    Ok([positions, values, count])
}

/// For each image, the best boxes of all classes, their scores, their classes, and how many there are.
fn combined<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [boxes, scores, _, _, most_overlap, least] = n.inputs();
    let (classes, most_of_class) = (scores.dim(2), n.count(2)?);
    let has_own_boxes = boxes.dim(2) != 1;
    let wanted =
        [scores.dim(0), scores.dim(1), if has_own_boxes { classes } else { Dim::ONE }, 4.into()];
    let fits = scores.rank() == 3
        && n.builder.assuming(|guards| guards.same_shape(&boxes.shape(), &wanted));
    ensure!(fits, "the boxes {} do not suit the scores {}", boxes.ty(), scores.ty());
    let length = match n.flag("pad_per_class", false) {
        true => (classes * most_of_class).min(n.count(3)?),
        false => n.count(3)?.into(),
    };
    let sets = boxes.move_axis(2, 1).merge(0..2);
    let rows = scores.greater(least.reshape(&[])).select(scores, NO_BOX).transposed();
    let rows = if has_own_boxes { rows.merge(0..2).unsqueeze(1) } else { rows };
    let lowered = |scores: Val<'b>, overlap: Overlap<'b>| {
        scores.except(overlap.exceeds(most_overlap), NO_BOX)
    };
    let count = most_boxes(n.input(2), scores.dim(1))?;
    let by_image = |all: Val<'b>| all.reshape(&[scores.dim(0), classes * count]);
    let [positions, values] = suppress_non_maxima(sets, rows, count, &lowered).map(by_image);
    let best = values.top_k(1, length.min(classes * count));
    let (positions, values, labels) =
        (positions.take_along(1, best), values.take_along(1, best), best / count.max(1));
    let places =
        if has_own_boxes { positions * positions.like_dim(classes) + labels } else { positions };
    let found = boxes.merge(1..3).take_batched(1, 1, places);
    let found = if n.flag("clip_boxes", true) { found.clamp(0.0, 1.0) } else { found };
    let is_found = values.greater(NO_BOX);
    let listed = |x: Val<'b>| is_found.placed(0, x.rank()).select(x, 0).with_length(1, length);
    let counts = is_found.cast(DType::I32).reduce(Reduction::Sum, [1]).flatten();
    Ok(vec![listed(found), listed(values), listed(labels.cast(DType::F32)), counts])
}
