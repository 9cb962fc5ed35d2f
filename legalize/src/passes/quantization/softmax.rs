//! Softmax, and the logarithm of its denominator.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn, Reduction};

use super::fixed::SUM_STEPS;
use super::forms::operands_of;
use super::{Fixed, Forms, Storage, masks};
use crate::Val;
use crate::formulas::integer::{Powers, Reader};

/// The relative error to aim at where the target is not known. It is enough for 16 bits.
const FINE: f64 = 1.0 / (1 << 16) as f64;

/// The scores, as integers at one scale.
fn scores<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<Fixed<'b>> {
    let x = match forms.operand(value) {
        operand if operand.form.is_some() && !masks::has_mask(value) => operand.fixed(),
        operand => masks::masked_scores(forms, value)
            .or_else(|| operand.form.as_ref().and(operand.fixed())),
    }?;
    if x.plain().is_some() { Some(x) } else { x.within(SUM_STEPS, Reader::FirstOperand) }
}

fn powers<'b>(x: &Fixed<'b>, axis: usize, tolerance: f64) -> Option<Powers<'b>> {
    Powers::by_series(x.q, x.channels[0].scale, axis, tolerance)
}

fn shares_of<'b>(x: &Fixed<'b>, powers: &Powers<'b>, tolerance: f64) -> Fixed<'b> {
    let mut shares = powers.shares(tolerance);
    // An error in a score is a relative one in its power, and in the sum.
    shares.relative_error += libm::expm1(2.0 * x.whole_error());
    Fixed::approximately(shares, 1.0)
}

pub fn shares<'b>(forms: &Forms<'b>, value: Val<'b>, axis: usize) -> Option<Fixed<'b>> {
    let x = scores(forms, value)?;
    Some(shares_of(&x, &powers(&x, axis, FINE)?, FINE))
}

/// The cheapest form of a Softmax whose error the target allows.
pub fn for_target<'b>(forms: &Forms<'b>, value: Val<'b>, target: Storage) -> Option<Fixed<'b>> {
    let (Nn::Softmax { axis }, operands) = value.produced_by(|_| true)? else { return None };
    let (x, tolerance) =
        (scores(forms, operands[0])?, target.tolerance() / target.reach().min(1.0));
    let step = x.channels[0].scale;
    let from_tables = || match x.q.dtype() {
        DType::I8 if forms.means.has_16_bits && value.builder.target().device.fuses_rescales => {
            Powers::by_squares(x.q, step, axis)
        }
        DType::I8 => Powers::by_tables(x.q, step, axis),
        _ => None,
    };
    // The error is kept well within the bound, so that few results round the other way.
    let ways: [&dyn Fn() -> Option<Powers<'b>>; 2] =
        [&from_tables, &|| powers(&x, axis, tolerance / 4.0)];
    let mut forms =
        ways.into_iter().filter_map(|way| Some(shares_of(&x, &way()?, tolerance / 4.0)));
    forms.find(|shares| shares.quantized(target).is_some())
}

/// `log(value)`, if the value is the sum of `exp(x − max x)`.
pub fn logarithm_of_sum<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<Fixed<'b>> {
    let reduced = |value: Val<'b>, wanted: Reduction| match value.produced_by(|_| true)? {
        (Nn::Reduce { kind, axes }, operands) if kind == wanted && axes.len() == 1 => {
            Some((operands[0], axes[0]))
        }
        _ => None,
    };
    let (terms, axis) = reduced(value, Reduction::Sum)?;
    let difference = operands_of(operands_of(terms, Func::Exp)?[0], Func::Sub)?;
    let (x, same_axis) = reduced(difference[1], Reduction::Max)?;
    (x.is_same(difference[0]) && same_axis == axis).then_some(())?;
    let (length, x) = (x.dim(axis).int()? as f64, scores(forms, x)?);
    let tolerance = if x.q.dtype() == DType::I8 { 8.0 * FINE } else { FINE };
    let mut logarithm = powers(&x, axis, tolerance)?.logarithm_of_sum(tolerance);
    logarithm.error += 2.0 * x.whole_error();
    Some(Fixed::approximately(logarithm, libm::log(length)))
}
