//! Attention masks. A mask adds a vast negative number, which must not set the scale of the scores.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn};

use super::fixed::{SUM_STEPS, reals};
use super::levels::Levels;
use super::{Fixed, Forms};
use crate::Val;
use crate::formulas::integer::Reader;

/// A number below this is a mask's, and no bias.
const MASKING: f64 = -9_000.0;
/// A sum with a number below this keeps nothing of any score.
const VAST: f64 = -1e30;
/// A score that is this far below another has no share left.
const FAR_BELOW: f64 = 40.0;
/// A score that is rounded by no more than this has nearly the same share.
const HARMLESS_ROUNDING: f64 = 1.0 / 512.0;
const MOST_DEPTH: usize = 6;
const WHOLLY_MASKED: &str = "a row of attention that is wholly masked may differ from the source, \
    where the rounding of floats decides it";

/// `scores · kept + offsets`.
struct Masked<'b> {
    scores: Val<'b>,
    offsets: Levels<'b>,
    /// In i32, 0 where a Select has replaced the score, and 1 elsewhere.
    kept: Option<Val<'b>>,
    /// Whether an offset may have been added to a score.
    has_sum: bool,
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

impl<'b> Masked<'b> {
    /// `None` if the value is not masked.
    fn of(forms: &Forms<'b>, value: Val<'b>, depth: usize) -> Option<Masked<'b>> {
        let (op, operands) = value.produced_by(|_| depth < MOST_DEPTH)?;
        let levels = |x: Val<'b>| Levels::of(x, &forms.inputs);
        let inner = |x: Val<'b>| Masked::of(forms, x, depth + 1);
        let inner_or_plain = |scores: Val<'b>| {
            let offsets = levels(scores.like(0))?;
            Some(inner(scores).unwrap_or(Masked { scores, offsets, kept: None, has_sum: false }))
        };
        match (op, &operands[..]) {
            (Nn::Map(Func::Add), &[a, b]) => {
                let side = |scores: Val<'b>, mask: Val<'b>| {
                    let mask = levels(mask).filter(is_mask)?;
                    let masked = inner_or_plain(scores)?;
                    let offsets = Levels::mapped(Func::Add, &[masked.offsets, mask])?;
                    Some(Masked { offsets, has_sum: true, ..masked })
                };
                let may_be_mask = !forms.has_form(b) || b.is_weight();
                may_be_mask.then(|| side(a, b)).flatten().or_else(|| side(b, a))
            }
            (Nn::Map(Func::Select), &[condition, then, otherwise]) => {
                let fill_of = |x: Val<'b>| forms.operand(x).number().filter(|&x| x < MASKING);
                let (scores, fill, is_kept) = match (fill_of(then), fill_of(otherwise)) {
                    (Some(fill), None) => (otherwise, fill, false),
                    (None, Some(fill)) => (then, fill, true),
                    _ => return None,
                };
                let (masked, condition) = (inner_or_plain(scores)?, levels(condition)?);
                let mut operands = [condition, masked.offsets, levels(scores.like(fill))?];
                if !is_kept {
                    operands.swap(1, 2);
                }
                let offsets = Levels::mapped(Func::Select, &operands)?;
                let here = condition.by_value(|number| usize::from((number != 0.0) == is_kept));
                let kept = match masked.kept {
                    _ if fill < VAST => masked.kept,
                    Some(before) => Some(before * here),
                    None => Some(here),
                };
                Some(Masked { offsets, kept, ..masked })
            }
            (Nn::Map(Func::Max), &[x, least]) if least.is_known(|least| least.float() < VAST) => {
                let masked = inner(x)?;
                let offsets = Levels::mapped(Func::Max, &[masked.offsets, levels(least)?])?;
                Some(Masked { offsets, ..masked })
            }
            (Nn::Reshape { shape }, &[x]) => {
                let Masked { scores, offsets, kept, has_sum } = inner(x)?;
                let reshaped = |part: Val<'b>| part.broadcast_to(&x.shape()).reshape(&shape);
                let offsets = Levels { index: reshaped(offsets.index), ..offsets };
                Some(Masked {
                    scores: reshaped(scores),
                    offsets,
                    kept: kept.map(reshaped),
                    has_sum,
                })
            }
            _ => None,
        }
    }
}

fn is_mask(levels: &Levels) -> bool {
    let numbers = levels.numbers();
    numbers.iter().all(|&number| number == 0.0 || number < MASKING)
        && numbers.iter().any(|&number| number != 0.0)
}

/// A sum near `offset` is rounded by at most twice this, and absorbs an addend that is smaller.
fn rounding_near(offset: f64, dtype: DType) -> f64 {
    let significant_bits = match dtype {
        DType::F64 => 53,
        DType::F32 => 24,
        DType::F16 => 11,
        _ => 8,
    };
    offset.abs() / 2f64.powi(significant_bits + 1)
}

/// Scores with the same softmax, in which a mask lowers a score only as far as it has to.
pub fn masked_scores<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<Fixed<'b>> {
    let Masked { scores, offsets, kept, has_sum } = Masked::of(forms, value, 0)?;
    let (scores, mut numbers) = (forms.operand(scores), offsets.numbers());
    let scores = scores.form.as_ref().and(scores.fixed())?;
    let drop = 2.0 * scores.most() + FAR_BELOW;
    numbers.sort_by(|a, b| b.total_cmp(a));
    numbers.windows(2).all(|pair| pair[0] - pair[1] >= drop).then_some(())?;

    let rounding = |offset: f64| rounding_near(offset, value.dtype());
    let absorbs = |offset: f64| rounding(offset) > scores.most();
    let blurs = |offset: f64| 2.0 * rounding(offset) > HARMLESS_ROUNDING && !absorbs(offset);
    if has_sum && numbers.iter().any(|&offset| blurs(offset)) {
        forms.means.wants_integers.then(|| value.builder.note(WHOLLY_MASKED))?;
    }
    let survives = (numbers.iter().any(|&offset| absorbs(offset)))
        .then(|| offsets.by_value(|offset| usize::from(!absorbs(offset))));

    let scores = scores.within(SUM_STEPS / 32.0, Reader::FirstOperand)?;
    let left = kept.into_iter().chain(survives).fold(scores.q, |q, factor| q * factor);
    let scale = scores.channels[0].scale;
    let (steps, most) = ((drop / scale).ceil(), drop * numbers.len() as f64);
    let rank = offsets.by_value(|offset| numbers.iter().filter(|&&other| other > offset).count());
    let q = (left - rank * steps).broadcast_to(&value.shape());
    (most / scale < 2.0 * SUM_STEPS).then(|| Fixed::wide(q, scale, most, scores.whole_error()))
}
