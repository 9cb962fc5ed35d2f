//! Non-maximum suppression.

use tosalize_dialects::{DType, Guards, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{NO_BOX, Overlap, suppress_non_maxima};

use crate::import::node::Node;
use crate::import::rule::{Rule, one};
use crate::import::shared::{BOUNDED, most_boxes};

pub const RULES: &[Rule] = &[one("NonMaxSuppression", 10, suppression).note(BOUNDED)];

/// A row for each box that stays: its batch, its class and its position.
fn suppression<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [mut boxes, scores] = n.inputs();
    let suit = |guards: &mut Guards| {
        guards.same_shape(&boxes.shape(), &[scores.dim(0), scores.dim(2), 4.into()])
    };
    ensure!(
        scores.rank() == 3 && n.builder.assuming(suit),
        "the boxes {} do not suit the scores {}",
        boxes.ty(),
        scores.ty()
    );
    if n.flag("center_point_box", false) {
        let [centres, sizes] = boxes.chunks(2);
        // A box of a negative size overlaps none.
        let halves = sizes.max(0.0) * 0.5;
        boxes = n.builder.concat(&[centres - halves, centres + halves], 2);
    }
    let given =
        |input| n.optional(input).filter(|value| !value.is_empty()).map(|value| value.reshape(&[]));
    let (limit, most_overlap) =
        (given(2).unwrap_or(n.builder.scalar(DType::I64, 0)), given(3).unwrap_or(scores.like(0)));
    ensure!(
        !most_overlap.is_known(|limit| !(0.0..=1.0).contains(&limit.float())),
        "its iou_threshold must be from 0 to 1"
    );
    let scores = match given(4) {
        Some(least) => scores.greater(least).select(scores, NO_BOX),
        None => scores.max(f32::MIN).except(scores.is_nan(), NO_BOX),
    };
    let lowered = |scores: Val<'b>, overlap: Overlap<'b>| {
        scores.except(overlap.exceeds(most_overlap), NO_BOX)
    };
    let [positions, values] =
        suppress_non_maxima(boxes, scores, most_boxes(limit, scores.dim(2))?, &lowered);
    let is_kept =
        values.greater(NO_BOX) & values.positions(2).cast(limit.dtype()).less(limit.min(i32::MAX));
    let (places, found) =
        (is_kept.non_zero_coordinates(), positions.flatten().compress(0, is_kept));
    Ok(n.builder.concat(&[places.section(1, 0, 2), found.cast(DType::I64).unsqueeze(1)], 1))
}
