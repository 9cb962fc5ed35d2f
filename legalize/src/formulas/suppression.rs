//! Non-maximum suppression, with a fixed number of places for the boxes that it picks.

use tosalize_dialects::DType;

use super::Turn;
use crate::Val;

/// Each turn picks the best box that is left, the first of equals, and lowers the others' scores.
///
/// `boxes` is `[N, 4]`, with two opposite corners in a row. `scores` is `[C, N]`, and each row is
/// on its own. A score of −∞ rules a box out. `lowered` makes new scores of the old ones and of each
/// box's intersection over union with the one that was picked.
///
/// The results are `[C, count]`: the boxes' positions in i32, and their scores when they were picked.
pub fn suppress_non_maxima<'b>(
    boxes: Val<'b>,
    scores: Val<'b>,
    count: usize,
    lowered: impl Fn(Val<'b>, Val<'b>) -> Val<'b>,
) -> [Val<'b>; 2] {
    let b = boxes.builder;
    if count == 0 || boxes.is_empty() {
        let shape = [scores.dim(0), count.into()];
        return [b.full(DType::I32, &shape, 0), b.full(scores.dtype(), &shape, f64::NEG_INFINITY)];
    }
    let [first, second] = boxes.transposed().chunks(0).map(|corner| corner.unsqueeze(1));
    let (low, high) = (first.min(second), first.max(second));
    let area = |low: Val<'b>, high: Val<'b>| {
        let sides = (high - low).max(0.0);
        sides.pick(0, 0) * sides.pick(0, 1)
    };
    let Turn { outputs, .. } = b.scan(count.into(), &[scores], |_, state| {
        let (scores, best) = (state[0], state[0].arg_max(1));
        let [best_low, best_high] = [low, high].map(|corner| corner.pick(1, 0).take(1, best));
        let shared = area(low.max(best_low), high.min(best_high));
        let union = area(low, high) + area(best_low, best_high) - shared;
        let overlaps = shared.greater(0.0).select(shared / union, 0.0);
        let is_out = scores.positions(1).equal(best) | scores.equal(f64::NEG_INFINITY);
        let state = vec![lowered(scores, overlaps).except(is_out, f64::NEG_INFINITY)];
        Turn { state, outputs: vec![best.flatten(), scores.take_along(1, best).flatten()] }
    });
    [0, 1].map(|index| outputs.get(index).map_or(b.poison(), |output| output.transposed()))
}
