//! The last steps of a detector. Their results have a fixed size, and zeros after the last box.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Decay, NO_BOX, Overlap, suppress_non_maxima};

use super::operands::{dequantized, scales_of};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::many;

pub const RULES: &[Rule] = &[
    many("CUSTOM.TFLite_Detection_PostProcess", post_process).note("It computes in float."),
    many("NON_MAX_SUPPRESSION_V4", |n| {
        suppression(n, None).map(|[boxes, _, count]| vec![boxes, count])
    }),
    many("NON_MAX_SUPPRESSION_V5", |n| suppression(n, Some(n.input(5))).map(Vec::from)),
];

fn count_of(is_found: Val) -> Val {
    is_found.cast(DType::I32).flatten().sum([0])
}

/// The positions of the boxes, their scores, and how many there are.
fn suppression<'b>(n: &Node<'_, 'b>, sigma: Option<Val<'b>>) -> Result<[Val<'b>; 3]> {
    let [boxes, scores, _, most_overlap, least_score] = n.inputs();
    ensure!(boxes.rank() == 2 && boxes.dim(1) == 4, "{} does not hold boxes", boxes.ty());
    let kept = |scores: Val<'b>| scores.greater(least_score.reshape(&[])).select(scores, NO_BOX);
    let decay = Decay::new(sigma.unwrap_or(scores.like(0)));
    let lowered = |scores: Val<'b>, overlap: Overlap<'b>| {
        kept(decay.lowered(scores, overlap))
            .except(overlap.ratio().at_least(most_overlap.reshape(&[])), NO_BOX)
    };
    let [positions, scores] =
        suppress_non_maxima(boxes.with_rank(3), kept(scores.with_rank(3)), n.count(2)?, &lowered)
            .map(Val::flatten);
    let scores = decay.of_picked(boxes.take(0, positions), scores, least_score);
    let is_found = scores.greater(NO_BOX);
    Ok([is_found.select(positions, 0), is_found.select(scores, 0), count_of(is_found).reshape(&[])])
}

/// The boxes, their classes, their scores, and how many there are.
fn post_process<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let real = |index: usize| {
        let scales = scales_of(n, n.record.inputs.get(index))?;
        Ok(scales.map_or(n.input(index), |scales| dequantized(n.input(index), scales)))
    };
    let [encodings, scores, anchors]: [Result<Val>; 3] = [0, 1, 2].map(real);
    let (encodings, scores, classes) = (encodings?, scores?, n.size("num_classes", None)?);
    ensure!(
        encodings.rank() == 3 && scores.rank() == 3 && scores.dim(0) == 1,
        "it takes the boxes and the scores of one image"
    );
    let boxes = decoded(n, encodings.pick(0, 0), anchors?)?;
    // The background, if it has a score, comes first.
    let scores = scores.pick(0, 0).section(1, scores.dim(2) - classes, classes);
    let (most, most_classes) =
        (n.size("max_detections", None)?, n.size("max_classes_per_detection", None)?);
    let most_of_class = n.size("detections_per_class", Some(100))?.min(most);
    let (least_score, most_overlap) =
        (n.float("nms_score_threshold", 0.0), n.float("nms_iou_threshold", 0.0));
    let suppressed = |scores: Val<'b>, count| {
        let lowered = |scores: Val<'b>, overlap: Overlap<'b>| {
            scores.except(overlap.exceeds(scores.like(most_overlap)), NO_BOX)
        };
        let scores = scores.at_least(least_score).select(scores, NO_BOX).with_rank(3);
        suppress_non_maxima(boxes.with_rank(3), scores, count, &lowered).map(Val::flatten)
    };
    // Each of these has a row for each detection.
    let (positions, labels, values, is_found) = if n.flag("use_regular_nms", false) {
        let [positions, values] = suppressed(scores.transposed(), most_of_class);
        let values = values.pad_axis(0, 0, most, NO_BOX);
        let best = values.top_k(0, most).unsqueeze(1);
        let (positions, values) =
            (positions.pad_axis(0, 0, most, 0).take(0, best), values.take(0, best));
        (positions, best / most_of_class, values, values.greater(NO_BOX))
    } else {
        let [positions, values] = suppressed(scores.reduce(Reduction::Max, [1]).transposed(), most);
        let rows = scores.take(0, positions);
        let labels = rows.top_k(1, most_classes.min(classes));
        (
            positions.unsqueeze(1),
            labels,
            rows.take_along(1, labels),
            values.greater(NO_BOX).unsqueeze(1),
        )
    };
    let listed = |x: Val<'b>| {
        let x =
            is_found.placed(0, x.rank()).select(x.cast(DType::F32), 0).stretch(1, labels.dim(1));
        let all = if n.flag("use_regular_nms", false) { x } else { x.with_length(1, most_classes) };
        all.merge(0..2).with_length(0, Dim::from(most) * most_classes).unsqueeze(0)
    };
    Ok(vec![
        listed(boxes.take(0, positions)),
        listed(labels),
        listed(values),
        count_of(is_found).cast(DType::F32),
    ])
}

/// Corners, from the distances of the centres and the sizes from those of the anchors.
fn decoded<'b>(n: &Node<'_, 'b>, encodings: Val<'b>, anchors: Val<'b>) -> Result<Val<'b>> {
    let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| n.need::<f64>(name));
    let scales = n.builder.vector(DType::F32, scales.into_iter().collect::<Result<Vec<_>>>()?);
    let ([shifts, stretches], [centres, sizes]) =
        ((encodings.section(1, 0, 4) / scales).chunks(1), anchors.chunks(1));
    let (centres, halves) = (shifts * sizes + centres, stretches.exp() * sizes * 0.5);
    Ok(n.builder.concat(&[centres - halves, centres + halves], 1))
}
