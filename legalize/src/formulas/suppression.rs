//! Non-maximum suppression, with a fixed number of places for the boxes that it picks.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim};

use super::Turn;
use crate::Val;

/// The score of a box that is ruled out, and of a place that no box takes.
pub const NO_BOX: f64 = f64::NEG_INFINITY;

/// How each box lies to the one that was just picked.
#[derive(Clone, Copy)]
pub struct Overlap<'b> {
    /// The area of their intersection, or at most 0 if they have none.
    shared: Val<'b>,
    union: Val<'b>,
}

impl<'b> Overlap<'b> {
    /// The intersection over the union.
    pub fn ratio(self) -> Val<'b> {
        self.shared.greater(0.0).select(self.shared / self.union, 0.0)
    }

    /// Whether that ratio, correctly rounded, is above a limit that is not negative. TOSA has no
    /// division, and a reciprocal would break the ties that boxes on a grid have.
    pub fn exceeds(self, limit: Val<'b>) -> Val<'b> {
        let limit = limit.reshape(&[]);
        let half_step = ((limit + limit * (f64::from(f32::EPSILON) * 0.500_001)) - limit) * 0.5;
        // Eight bits of the limit, so that its product with a union of sixteen is exact.
        let spread = limit * 65537.0;
        let leading = spread - (spread - limit);
        (self.shared - self.union * leading).greater(self.union * (limit - leading + half_step))
    }
}

/// The factor by which a soft suppression makes each score decay.
#[derive(Clone, Copy)]
pub struct Decay<'b> {
    /// `−1 / (2·sigma)`, or 0 for none.
    rate: Val<'b>,
}

impl<'b> Decay<'b> {
    pub fn new(sigma: Val<'b>) -> Decay<'b> {
        Decay { rate: sigma.greater(0.0).select(-0.5 / sigma, 0.0).reshape(&[]) }
    }

    /// A negative score would rise. The frameworks decay a score only when it is the best, so such
    /// boxes keep their order, and are left to [`Decay::of_picked`].
    pub fn lowered(self, scores: Val<'b>, overlap: Overlap<'b>) -> Val<'b> {
        if self.rate.is_known(|rate| rate.float() == 0.0) {
            return scores;
        }
        (scores * (self.rate * overlap.ratio() * overlap.ratio()).exp())
            .except(scores.less(0.0), scores)
    }

    /// The final scores of the boxes `[count, 4]` that were picked, whose scores were above `least`.
    pub fn of_picked(self, boxes: Val<'b>, scores: Val<'b>, least: Val<'b>) -> Val<'b> {
        if self.rate.is_known(|rate| rate.float() == 0.0)
            || least.is_known(|least| least.float() >= 0.0)
        {
            return scores;
        }
        let columns = table_of(boxes.with_rank(3)).pick(0, 0).chunks(0);
        let ratios = overlap(columns, columns.map(Val::transposed)).ratio();
        let squares = ratios.diagonal_offsets().greater(0).select(ratios * ratios, 0.0);
        let decayed = scores * (self.rate * squares.sum([0]).flatten()).exp();
        scores.except(scores.less(0.0) & scores.greater(NO_BOX), decayed)
    }
}

/// Makes new scores of the old ones.
pub type Lowering<'l, 'b> = &'l dyn Fn(Val<'b>, Overlap<'b>) -> Val<'b>;

/// Each turn picks the best box that is left, the first of equals, and lowers the others' scores.
///
/// `boxes` is `[B, N, 4]`, with two opposite corners in a row. `scores` is `[B, C, N]`, and each row
/// is on its own. The results are `[B, C, count]`: the boxes' positions in i32, and their scores
/// when they were picked.
pub fn suppress_non_maxima<'b>(
    boxes: Val<'b>,
    scores: Val<'b>,
    count: usize,
    lowered: Lowering<'_, 'b>,
) -> [Val<'b>; 2] {
    let (b, shape) = (boxes.builder, [scores.dim(0), scores.dim(1), count.into()]);
    if count == 0 || scores.is_empty() {
        return [b.full(DType::I32, &shape, 0), b.full(scores.dtype(), &shape, NO_BOX)];
    }
    let (boxes, scores) = (boxes.padded_to_bound(1, 0), scores.padded_to_bound(2, NO_BOX));
    let table = table_of(boxes);
    if count > b.turns_to_unroll() && b.can_loop() {
        return row_by_row(table, scores, count, lowered).map(|rows| rows.reshape(&shape));
    }
    let Turn { outputs, .. } = b.scan(count.into(), &[scores], |_, state| {
        let (scores, best) = (state[0], state[0].arg_max(2));
        let picked = table.transposed().take_batched(1, 1, best.squeeze(&[2]));
        let columns = std::array::from_fn(|column| table.section(1, column, 1));
        let state = vec![after_picking(scores, best, columns, picked.chunks(2), lowered)];
        Turn { state, outputs: vec![best, scores.take_along(2, best)] }
    });
    let listed = |output: &Val<'b>| output.move_axis(0, 3).reshape(&shape);
    [0, 1].map(|index| outputs.get(index).map_or(b.poison(), listed))
}

/// Boxes as their two least coordinates, their two greatest, and their area.
type Columns<'b> = [Val<'b>; 5];

fn after_picking<'b>(
    scores: Val<'b>,
    best: Val<'b>,
    all: Columns<'b>,
    picked: Columns<'b>,
    lowered: Lowering<'_, 'b>,
) -> Val<'b> {
    let is_picked = scores.positions(scores.rank() - 1).equal(best);
    lowered(scores, overlap(all, picked)).except(is_picked, NO_BOX)
}

/// From `[B, N, 4]` to the [`Columns`], `[B, 5, N]`.
fn table_of(boxes: Val) -> Val {
    let [first, second] = boxes.transposed().chunks(1);
    let (low, high) = (first.min(second), first.max(second));
    let [width, height] = (high - low).chunks(1);
    boxes.builder.concat(&[low, high, width * height], 1)
}

fn overlap<'b>(a: Columns<'b>, b: Columns<'b>) -> Overlap<'b> {
    let side = |axis: usize| a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis]);
    let shared = side(0).max(0.0) * side(1).max(0.0);
    Overlap { shared, union: a[4] + b[4] - shared }
}

/// Takes a turn for each box that is picked, and none for a row that has no box. Most classes of
/// a detector have none, and few reach the count.
fn row_by_row<'b>(
    table: Val<'b>,
    scores: Val<'b>,
    count: usize,
    lowered: Lowering<'_, 'b>,
) -> [Val<'b>; 2] {
    let (b, classes, rows) = (table.builder, scores.dim(1), scores.merge(0..2));
    let occupied = rows.reduce(Reduction::Max, [1]).greater(NO_BOX).true_positions();
    let turns = b.dims(DType::I32, &[], &[occupied.len()]);
    let occupied = occupied.padded_to_bound(0, 0);
    let results =
        b.repeat(turns, &no_boxes(scores, &[Dim::ONE, rows.dim(0), count.into()]), |turn, all| {
            let row = occupied.take(0, turn);
            let table = if table.dim(0) == 1 {
                table.pick(0, 0)
            } else {
                table.take(0, row / row.like_dim(classes))
            };
            let found = among_candidates(table, rows.take(0, row), count, lowered);
            let store = |(all, found): (&Val<'b>, Val<'b>)| {
                all.scatter_distinct(row.with_rank(2), found.flatten().with_rank(3))
            };
            all.iter().zip(found).map(store).collect()
        });
    [0, 1].map(|index| results.get(index).copied().unwrap_or(b.poison()))
}

fn no_boxes<'b>(scores: Val<'b>, shape: &[Dim]) -> [Val<'b>; 2] {
    [scores.builder.full(DType::I32, shape, 0), scores.builder.full(scores.dtype(), shape, NO_BOX)]
}

/// As [`one_row`]. Where a threshold has left few boxes, each turn looks only at those.
fn among_candidates<'b>(
    table: Val<'b>,
    scores: Val<'b>,
    count: usize,
    lowered: Lowering<'_, 'b>,
) -> Vec<Val<'b>> {
    const FEW: usize = 1024;
    let (b, is_candidate) = (table.builder, scores.greater(NO_BOX));
    let among_all = || one_row(table, scores, count, lowered).to_vec();
    if !Dim::from(4 * FEW).at_most(scores.len()) {
        return among_all();
    }
    let among_few = || {
        let candidates = is_candidate.true_positions();
        let own_scores = scores.take(0, candidates.section(0, 0, candidates.len().min(FEW)));
        let candidates = candidates.with_length(0, FEW);
        let few = table.transposed().take(0, candidates).transposed();
        let [positions, values] =
            one_row(few, own_scores.padded_to_bound(0, NO_BOX), count, lowered);
        vec![candidates.take(0, positions), values]
    };
    b.cond_if(is_candidate.cast(DType::I32).sum([0]).at_most(FEW), among_few, among_all)
}

/// The results are `[1, count, 1]`.
fn one_row<'b>(
    table: Val<'b>,
    scores: Val<'b>,
    count: usize,
    lowered: Lowering<'_, 'b>,
) -> [Val<'b>; 2] {
    let (b, places) = (table.builder, no_boxes(scores, &[Dim::ONE, count.into(), Dim::ONE]));
    let (columns, boxes) =
        (std::array::from_fn(|column| table.pick(0, column)), table.transposed());
    let with_best =
        |scores: Val<'b>| [scores, scores.arg_max(0), scores.take(0, scores.arg_max(0))];
    let start = [&[b.scalar(DType::I32, 0)], &places[..], &with_best(scores)].concat();
    let more = |all: &[Val<'b>]| all[0].less(count) & all[5].greater(NO_BOX);
    let results = b.while_loop(&start, more, |all| {
        let &[turn, positions, values, scores, best, value] = all else { return vec![] };
        let store = |places: Val<'b>, x: Val<'b>| {
            places.scatter_distinct(turn.with_rank(2), x.with_rank(3))
        };
        let picked = boxes.take(0, best).flatten().chunks(0);
        let scores = after_picking(scores, best, columns, picked, lowered);
        [[turn + 1, store(positions, best), store(values, value)], with_best(scores)].concat()
    });
    [results[1], results[2]]
}
