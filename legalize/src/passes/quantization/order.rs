//! Comparisons and positions by order, on integers that are in the order of the floats.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn};

use super::{Form, Forms, Operand};
use crate::Val;
use crate::formulas::integer::Reader;

/// The result of an operator that reads floats and gives none.
pub fn in_integers<'b>(
    forms: &Forms<'b>,
    op: &Nn,
    operands: &[Val<'b>],
    result: Val<'b>,
) -> Option<Val<'b>> {
    operands.first().filter(|first| first.dtype().is_float())?;
    let operand = |index: usize| forms.operand(operands[index]);
    let integers = match *op {
        Nn::ArgMax { axis } => keys(&operand(0))?.arg_max(axis),
        Nn::Map(func @ (Func::Equal | Func::Greater | Func::GreaterEqual)) => {
            match forms.operand(result).form {
                // `0 > x` starts a leaky relu, which is recognized by it and needs no condition.
                _ if func == Func::Greater && operand(0).number() == Some(0.0) => return None,
                Some(Form::Curve(curve)) => curve.condition()?,
                _ => compared(func, &operand(0), &operand(1))?,
            }
        }
        _ => return None,
    };
    Some(integers.broadcast_to(&result.shape()))
}

/// A comparison of a tensor of 16 bits with a number. An element that is next to the number may fall
/// on its other side in float, so only the quantizer's graphs take this form.
pub fn with_threshold<'b>(forms: &Forms<'b>, condition: Val<'b>) -> Option<Val<'b>> {
    let orders = |op: &Nn| matches!(op, Nn::Map(Func::Greater | Func::GreaterEqual));
    let (Nn::Map(func), mut operands) = condition.produced_by(orders)? else { return None };
    let side = usize::from(operands[0].is_constant());
    let x = forms.fixed(operands[side]).filter(|_| forms.means.is_calibrated)?;
    let steps =
        forms.operand(operands[1 - side]).number().filter(|x| !x.is_nan())? / x.plain()?.scale;
    let whole = if (func == Func::Greater) == (side == 0) { steps.floor() } else { steps.ceil() };
    operands[side] = x.centred(Reader::FirstOperand);
    operands[1 - side] = operands[side].like(whole.clamp(-1e9, 1e9));
    Some(operands[0].zip(func, operands[1]))
}

fn keys<'b>(x: &Operand<'b>) -> Option<Val<'b>> {
    match &x.form {
        Some(Form::Curve(curve)) => curve.ranks(),
        Some(_) => x.fixed().map(|x| x.in_32_bits()).filter(|x| x.exact().is_some()).map(|x| x.q),
        None => None,
    }
}

fn compared<'b>(func: Func, a: &Operand<'b>, b: &Operand<'b>) -> Option<Val<'b>> {
    a.form.as_ref().and(b.form.as_ref())?;
    if a.curve().zip(b.curve()).is_some_and(|(a, b)| a.numbers() == b.numbers()) {
        return Some(keys(a)?.zip(func, keys(b)?));
    }
    let (a, b) = (a.fixed()?.in_32_bits(), b.fixed()?.in_32_bits());
    (a.exact()?.scale == b.exact()?.scale).then(|| {
        match a.q.is_same(b.q) && a.channels == b.channels {
            true => a.q.builder.scalar(DType::Bool, func != Func::Greater),
            false => a.centred(Reader::FirstOperand).zip(func, b.centred(Reader::SecondOperand)),
        }
    })
}
