//! Attention masks. A mask adds a vast negative number, which must not set the scale of the scores.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Scalar, Tensor};

use super::fixed::{SUM_STEPS, reals};
use super::operators::only_picks;
use super::{Fixed, Forms};
use crate::Val;
use crate::formulas::integer::{Reader, look_up};

const MOST_LEVELS: usize = 8;
/// How many operators a mask may be made of.
const MOST_STEPS: usize = 64;
/// A number below this is a mask's, and no bias.
const MASKING: f64 = -9_000.0;
/// In f32, a sum with a number below this keeps nothing of a score.
const ABSORBING: f64 = -1e8;
/// A score that is this far below another has no share left.
const FAR_BELOW: f64 = 40.0;
const ONLY_ZEROS_AND_ONES: &str = "an attention mask is taken to hold only 0 and 1";

/// A tensor that has a few known values.
struct Levels<'b> {
    /// In i8, each element's position in `values`.
    index: Val<'b>,
    /// A constant vector.
    values: Val<'b>,
}

impl<'b> Levels<'b> {
    /// From the position of each element in a constant that may repeat its values.
    fn distinct(values: &Tensor, index: impl FnOnce(Vec<usize>) -> Val<'b>) -> Option<Levels<'b>> {
        let (mut kept, mut positions) = (Vec::<Scalar>::new(), Vec::with_capacity(values.len()));
        for value in values.scalars() {
            let is_same = |other: &Scalar| other.float() == value.float();
            let position = kept.iter().position(is_same).unwrap_or(kept.len());
            kept.extend((position == kept.len()).then_some(value));
            positions.push(position);
            (kept.len() <= MOST_LEVELS).then_some(())?;
        }
        let index = index(positions);
        Some(Levels { index, values: index.builder.vector(values.dtype(), kept) })
    }

    fn of(value: Val<'b>, steps_left: &mut usize) -> Option<Levels<'b>> {
        let b = value.builder;
        *steps_left = steps_left.checked_sub(1)?;
        if value.is_weight() {
            let values = reals(value)?.cast(value.dtype());
            let index =
                |positions| b.constant(Tensor::collect(DType::I8, values.shape(), positions));
            return Levels::distinct(&values, |positions| {
                index(positions).broadcast_to(&value.shape())
            });
        }
        let zero_or_one =
            |index: Val<'b>| Levels { index, values: b.vector(value.dtype(), [0, 1]) };
        let of_floats = |x: Val| x.dtype().is_float();
        match value.produced_by(|_| true) {
            // A comparison of ids or positions gives two values whatever they are.
            producer if value.dtype() == DType::Bool => producer
                .filter(|(op, operands)| matches!(op, Nn::Map(_)) && of_floats(operands[0]))
                .and_then(|(op, operands)| Levels::of_operator(&op, &operands, steps_left))
                .or_else(|| Some(zero_or_one(value.cast(DType::I8)))),
            Some((op, operands)) => Levels::of_operator(&op, &operands, steps_left),
            None if value.is_input() && value.dtype().is_integer() => {
                b.note(ONLY_ZEROS_AND_ONES);
                Some(zero_or_one(value.cast(DType::I32).clamp(0, 1).cast(DType::I8)))
            }
            None => None,
        }
    }

    fn of_operator(op: &Nn, operands: &[Val<'b>], steps_left: &mut usize) -> Option<Levels<'b>> {
        if let &Nn::Map(func) = op {
            let operands = operands.iter().map(|&operand| Levels::of(operand, steps_left));
            return Levels::mapped(func, &operands.collect::<Option<Vec<_>>>()?);
        }
        let &first = operands.first().filter(|&&first| only_picks(op, first))?;
        let Levels { index, values } = Levels::of(first, steps_left)?;
        let index =
            index.builder.apply(op.without_blending(), &[&[index], &operands[1..]].concat());
        Some(Levels { index, values })
    }

    /// Applies `func` to every combination of the operands' values.
    fn mapped(func: Func, operands: &[Levels<'b>]) -> Option<Levels<'b>> {
        let b = operands[0].index.builder;
        let is_division =
            matches!(func, Func::Div | Func::Rem) && !operands[0].values.dtype().is_float();
        let grid =
            |(axis, operand): (usize, &Levels<'b>)| operand.values.placed(axis, operands.len());
        let grids: Vec<_> = operands.iter().enumerate().map(grid).collect();
        let results = (!is_division).then(|| b.apply(Nn::Map(func), &grids))?.constant()?.tensor();
        (results.len() <= 128).then_some(())?;
        let varying: Vec<_> = operands.iter().filter(|operand| operand.values.len() != 1).collect();
        let combination = match varying[..] {
            [only] => only.index,
            _ => {
                let digit = |number: Val<'b>, operand: &&Levels<'b>| {
                    number * number.like_dim(operand.values.len()) + operand.index.cast(DType::I32)
                };
                varying.iter().fold(b.scalar(DType::I32, 0), digit).cast(DType::I8)
            }
        };
        let shaped =
            operands.iter().fold(combination, |x, operand| x.broadcast_to(&operand.index.shape()));
        Levels::distinct(&results, |positions| picked(shaped, &positions))
    }
}

/// `entries[index]`, in i8.
fn picked<'b>(index: Val<'b>, entries: &[usize]) -> Val<'b> {
    if entries.iter().enumerate().all(|(position, &entry)| position == entry) {
        return index;
    }
    let entry = |index: i32| entries[(index.max(0) as usize).min(entries.len() - 1)];
    look_up(index, index.builder.vector(DType::I8, (-128..128).map(entry)))
}

/// Whether a constant near the end of what computes the value may be a mask.
pub fn has_mask(value: Val) -> bool {
    let masks =
        |x: Val| x.is_weight() && reals(x).is_some_and(|x| x.floats().iter().any(|&x| x < MASKING));
    let mut layer = vec![value];
    for _ in 0..4 {
        let is_followed = |op: &Nn| {
            matches!(op, Nn::Map(Func::Add | Func::Select | Func::Max) | Nn::Reshape { .. })
        };
        layer = layer
            .iter()
            .filter_map(|x| x.produced_by(is_followed))
            .flat_map(|(_, all)| all)
            .collect();
        if layer.iter().any(|&x| masks(x)) {
            return true;
        }
    }
    false
}

/// The scores, and all that masks add to them.
fn split<'b>(forms: &Forms<'b>, value: Val<'b>, depth: usize) -> Option<(Val<'b>, Levels<'b>)> {
    let (op, operands) = value.produced_by(|_| depth < 6)?;
    let mask_of = |x: Val<'b>| {
        let levels = Levels::of(x, &mut MOST_STEPS.clone())?;
        let numbers = levels.values.constant()?.tensor().floats();
        let is_mask = |&number: &f64| number == 0.0 || number < MASKING;
        (numbers.iter().all(is_mask) && numbers.iter().any(|&number| number != 0.0))
            .then_some(levels)
    };
    let with_inner_masks = |scores: Val<'b>, mask: Levels<'b>| match split(forms, scores, depth + 1)
    {
        Some((scores, inner)) => Some((scores, Levels::mapped(Func::Add, &[inner, mask])?)),
        None => Some((scores, mask)),
    };
    match (op, &operands[..]) {
        (Nn::Map(Func::Add), &[a, b]) => {
            let side = |scores: Val<'b>, mask: Val<'b>| with_inner_masks(scores, mask_of(mask)?);
            (!forms.has_form(b) || b.is_weight())
                .then(|| side(a, b))
                .flatten()
                .or_else(|| side(b, a))
        }
        (Nn::Map(Func::Select), &[condition, then, otherwise]) => {
            let is_fill = |x: Val<'b>| forms.operand(x).number().is_some_and(|fill| fill < MASKING);
            let (zero, fill) = (then.like(0), then.like(f32::MIN));
            match (is_fill(then), is_fill(otherwise)) {
                (true, false) => {
                    with_inner_masks(otherwise, mask_of(condition.select(fill, zero))?)
                }
                (false, true) => with_inner_masks(then, mask_of(condition.select(zero, fill))?),
                _ => None,
            }
        }
        (Nn::Map(Func::Max), &[x, least]) if least.is_known(|least| least.float() < ABSORBING) => {
            let ((scores, mask), least) = (split(forms, x, depth + 1)?, mask_of(least)?);
            Some((scores, Levels::mapped(Func::Max, &[mask, least])?))
        }
        (Nn::Reshape { shape }, &[x]) => {
            let (scores, Levels { index, values }) = split(forms, x, depth + 1)?;
            let [scores, index] =
                [scores, index].map(|part| part.broadcast_to(&x.shape()).reshape(&shape));
            Some((scores, Levels { index, values }))
        }
        _ => None,
    }
}

/// Scores with the same softmax, in which a mask lowers a score only as far as it has to.
pub fn masked_scores<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<Fixed<'b>> {
    let (scores, Levels { index, values }) = split(forms, value, 0)?;
    let (scores, numbers) = (forms.operand(scores), values.constant()?.tensor().floats());
    let scores = scores.form.as_ref().and(scores.fixed())?;
    let drop = 2.0 * scores.most() + FAR_BELOW;
    let mut levels = numbers.clone();
    levels.sort_by(|a, b| b.total_cmp(a));
    levels.windows(2).all(|pair| pair[0] - pair[1] >= drop).then_some(())?;

    let scores = scores.within(SUM_STEPS / 32.0, Reader::FirstOperand)?;
    let by_level = |entry: &dyn Fn(f64) -> usize| {
        picked(index, &numbers.iter().map(|&number| entry(number)).collect::<Vec<_>>())
            .cast(DType::I32)
    };
    let kept = match numbers.iter().any(|&number| number < ABSORBING) {
        true => scores.q * by_level(&|number| usize::from(number >= ABSORBING)),
        false => scores.q,
    };
    let scale = scores.channels[0].scale;
    let (steps, most) = ((drop / scale).ceil(), drop * numbers.len() as f64);
    let rank = by_level(&|number| numbers.iter().filter(|&&other| other > number).count());
    let q = (kept - rank * steps).broadcast_to(&value.shape());
    (most / scale < 2.0 * SUM_STEPS).then(|| Fixed::wide(q, scale, most, scores.whole_error()))
}
