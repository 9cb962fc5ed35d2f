//! Where floats end: computes from integers what a Quantize, a comparison or an ArgMax gives.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn, Ties};

use super::forms::operands_of;
use super::levels::Levels;
use super::picking::only_picks;
use super::{Curve, Fixed, Form, Forms, Operand, Quantization, Storage};
use super::{arithmetic, order, quotients, softmax, tabulate};
use crate::Val;
use crate::formulas::integer::to_unsigned;

/// How many operators a Quantize looks back through for a form that suits it.
const MOST_DEPTH: usize = 6;

const APPROXIMATED: &str = "the float operators before these nodes are computed in integers, which may differ by one step in 8 bits and by five in 16";

/// What takes the place of `value`, which is the result of `op`.
pub fn without_floats<'b>(
    forms: &Forms<'b>,
    op: &Nn,
    operands: &[Val<'b>],
    value: Val<'b>,
) -> Val<'b> {
    let replacement = match *op {
        _ if value.is_constant() => None,
        Nn::Map(Func::Quantize { to, ties }) => quantize(forms, operands, to, ties, value),
        _ if value.dtype().is_float() => None,
        _ => order::in_integers(forms, op, operands, value).inspect(|&integers| {
            // A function of one tensor may go on from a condition.
            forms.set(integers, forms.operand(value).form);
        }),
    };
    replacement.unwrap_or_else(|| forms.operand(value).value)
}

fn quantize<'b>(
    forms: &Forms<'b>,
    operands: &[Val<'b>],
    to: DType,
    ties: Ties,
    value: Val<'b>,
) -> Option<Val<'b>> {
    let is_fused = match to {
        DType::I8 | DType::U8 => true,
        DType::I16 | DType::U16 => forms.means.has_16_bits,
        _ => false,
    };
    let declared = Quantization::of(operands[1], operands[2]).filter(|_| is_fused)?;
    let (x, target) = (operands[0], Storage::new(to, declared, ties));
    let with_slack = |&slack: &f64| quantized(forms, x, Storage { slack, ..target }, 0);
    let in_integers = || forms.means.slacks().iter().find_map(with_slack);
    let q = match forms.means.has_exact_integers && !is_exact(forms, x, target, operands) {
        false => in_integers(),
        true if forms.means.wants_integers => {
            in_integers().inspect(|_| x.builder.note(APPROXIMATED))
        }
        true => None,
    };
    let q = q.unwrap_or_else(|| target.in_float(x));
    let q = q.broadcast_to(&value.shape());
    let result = if to.is_unsigned() { to_unsigned(q, to) } else { q };
    let form = match target.dtype {
        DType::I8 => Form::Curve(Curve::of_integers(q, to)),
        _ => {
            let zero_point = target.zero_point - declared.zero_point;
            Form::Fixed(Fixed::of_integers(q, Quantization { scale: 1.0, zero_point }))
        }
    };
    forms.set(q, None);
    forms.set(result, Some(form));
    let [low, high] = target.range();
    if let Some(Form::Fixed(unrounded)) = forms.operand(x).form
        && let Some(saturated) = unrounded.clamped(low, high)
        && target.dtype == DType::I16
        && x.shape() == value.shape()
    {
        forms.set_unrounded(
            result,
            Fixed { error: saturated.error + target.scale / 2.0, ..saturated },
        );
    }
    Some(result)
}

/// Whether the integer form gives the very values of the float operators: it is a table, or the
/// Quantize only undoes a Dequantize.
fn is_exact<'b>(forms: &Forms<'b>, x: Val<'b>, target: Storage, operands: &[Val<'b>]) -> bool {
    let undoes = |inner: Vec<Val>| {
        Quantization::of(inner[1], inner[2]) == Quantization::of(operands[1], operands[2])
    };
    let is_table = forms.operand(x).curve().is_some() && target.dtype == DType::I8;
    x.is_constant() || is_table || operands_of(x, Func::Dequantize).is_some_and(undoes)
}

/// The integers for a float value, if there is a way to them whose error bound allows it. The ways
/// that know the target come before the general form, as they are cheaper or take more.
fn quantized<'b>(
    forms: &Forms<'b>,
    value: Val<'b>,
    target: Storage,
    depth: usize,
) -> Option<Val<'b>> {
    let x = forms.operand(value);
    match &x.form {
        _ if value.is_constant() => return Some(target.in_float(value)),
        Some(Form::Curve(curve)) if target.dtype == DType::I8 => {
            return Some(curve.with_values(target.in_float(curve.values))?.look_up());
        }
        Some(Form::Parts(parts, axis)) if depth < MOST_DEPTH => {
            let parts = parts.iter().map(|part| quantized(forms, part.value, target, depth + 1));
            return Some(value.builder.concat(&parts.collect::<Option<Vec<_>>>()?, *axis));
        }
        _ => {}
    }
    let accepted = |fixed: Option<Fixed<'b>>| fixed?.quantized(target);
    let by_table = || accepted(tabulate::for_target(forms, &x, target));
    // A table is one operation on a device. Elsewhere it is only the less exact way.
    let prefers_table = value.builder.target().prefers_i16();
    accepted(rounded_once(forms, value, target))
        .or_else(|| accepted(arithmetic::by_whole_factors(forms, value)))
        .or_else(|| accepted(softmax::for_target(forms, value, target)))
        .or_else(|| prefers_table.then(by_table)?)
        .or_else(|| before_the_operator(forms, value, target, depth))
        .or_else(|| accepted(quotients::for_target(forms, value, target)))
        .or_else(|| accepted(x.fixed()))
        .or_else(|| (!prefers_table).then(by_table)?)
        .or_else(|| of_mask(forms, &x)?.quantized(target))
        .map(|q| q.broadcast_to(&value.shape()))
}

/// A quantizer also quantizes the steps by which a mask is made.
fn of_mask<'b>(forms: &Forms<'b>, x: &Operand<'b>) -> Option<Levels<'b>> {
    forms.means.wants_integers.then(|| Levels::of_named_mask(x.value, &forms.inputs))?
}

/// A tensor of 16 bits that is only clamped and quantized again need not be made at all.
fn rounded_once<'b>(forms: &Forms<'b>, value: Val<'b>, target: Storage) -> Option<Fixed<'b>> {
    let (Nn::Map(Func::Clamp { min, max }), clamped) = value.produced_by(|_| true)? else {
        return None;
    };
    let integers = operands_of(clamped[0], Func::Dequantize)?[0];
    let is_private = forms.is_read_once(clamped[0]) && forms.is_read_once(integers);
    let (rounded, unrounded) = (forms.fixed(clamped[0])?.plain()?, forms.unrounded(integers)?);
    // The Dequantize must undo the very Quantize, whose range is in the limits.
    let (least, greatest) = DType::I16.range();
    let range = [least, greatest].map(|end| (end as f64 - f64::from(rounded.zero)) * rounded.scale);
    (is_private && unrounded.limits == range && target.dtype == DType::I16)
        .then(|| unrounded.clamped(min.float(), max.float()))?
}

/// Quantizing keeps the order of numbers, so it can come before an operator that only chooses.
fn before_the_operator<'b>(
    forms: &Forms<'b>,
    value: Val<'b>,
    target: Storage,
    depth: usize,
) -> Option<Val<'b>> {
    let (op, mut operands) = value.produced_by(|_| depth < MOST_DEPTH)?;
    let inner = |x: Val<'b>| quantized(forms, x, target, depth + 1);
    if let Some((x, slopes)) = arithmetic::leaky_relu(&op, &operands) {
        forms.fixed(x)?.plain()?;
        return arithmetic::quantized_leaky_relu(x, slopes, target, inner);
    }
    // What has a form of its own by now would be quantized twice if it has other readers.
    let is_deferred = |x: Val<'b>| {
        let is_costly =
            x.produced_by(|op| matches!(op, Nn::Softmax { .. } | Nn::Map(Func::Add | Func::Sub)));
        forms.fixed(value).is_none() || is_costly.is_some() && forms.is_read_once(x)
    };
    let &first = operands.first().filter(|&&x| is_deferred(x))?;
    match op {
        Nn::Map(Func::Clamp { min, max }) => {
            Some(inner(first)?.clamp(target.stored(min.float()), target.stored(max.float())))
        }
        Nn::Map(func @ (Func::Max | Func::Min)) => {
            let limit = target.stored(forms.operand(operands[1]).number().filter(|x| !x.is_nan())?);
            let (least, greatest) = target.dtype.range();
            let q = inner(first)?;
            Some(if func == Func::Max { q.clamp(limit, greatest) } else { q.clamp(least, limit) })
        }
        _ if only_picks(&op, first) => {
            operands[0] = inner(first)?;
            Some(value.builder.apply(op.without_blending(), &operands))
        }
        _ => None,
    }
}
