//! A function of one tensor of more than 8 bits, as an interpolated table.
//!
//! The error of a table is measured, at each of the 65,536 arguments that it can have.

use rustc_hash::FxHashMap;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Tensor, Value};

use super::{Fixed, Form, Forms, Operand, Quantization, Storage};
use crate::Val;
use crate::formulas::integer::{interpolate, interpolated_entry};

/// The arguments of i16, and the one after them, where the last entry lies.
const POINTS: usize = (1 << 16) + 1;
const TOP: f64 = i16::MAX as f64;

struct Function<'f, 'b> {
    forms: &'f Forms<'b>,
    argument: Val<'b>,
    result: Val<'b>,
}

/// A function's values at the arguments of a table.
struct Samples<'b> {
    argument: Val<'b>,
    values: Vec<f64>,
    /// What is lost by rounding the argument, and by saturating it.
    error: f64,
}

/// Whether only scales, shifts and clamps lead from the argument to the value.
fn is_linear<'b>(forms: &Forms<'b>, mut value: Val<'b>, argument: Val<'b>) -> bool {
    while let Some((Nn::Map(func), operands)) = value.produced_by(|_| !value.is_same(argument)) {
        let varies = |x: &&Val<'b>| forms.operand(**x).number().is_none();
        let [&only] = operands.iter().filter(varies).collect::<Vec<_>>()[..] else { return false };
        value = match func {
            Func::Div if only.is_same(operands[0]) => only,
            Func::Add | Func::Sub | Func::Mul | Func::Max | Func::Min => only,
            Func::Neg | Func::Clamp { .. } | Func::Cast { .. } => only,
            _ => return false,
        };
    }
    true
}

impl<'f, 'b> Function<'f, 'b> {
    /// `None` for a function that fixed point computes with no operator, or with one sum.
    fn of(forms: &'f Forms<'b>, x: &Operand<'b>) -> Option<Function<'f, 'b>> {
        let (argument, length) = x.argument;
        let is_of_wide_integers =
            matches!(forms.operand(argument).form, Some(Form::Fixed(_) | Form::Parts(..)));
        let is_worth_it = x.form.is_none() || !is_linear(forms, x.value, argument);
        (forms.means.has_16_bits && length > 0 && is_of_wide_integers && is_worth_it)
            .then_some(Function { forms, argument, result: x.value })
    }

    /// At `(position − 32768 − zero) · scale` for each position.
    fn sampled(&self, scale: f64, zero: i32) -> Option<Vec<f64>> {
        let first = f64::from(i32::from(i16::MIN) - zero);
        let points = (0..POINTS).map(|position| (first + position as f64) * scale);
        let points = self.argument.builder.constant(Tensor::collect(
            self.argument.dtype(),
            &[POINTS],
            points,
        ));
        let mut known = FxHashMap::from_iter([(self.argument.id()?, points)]);
        Some(self.replayed(self.result, &mut known)?.constant()?.tensor().floats())
    }

    fn replayed(&self, value: Val<'b>, known: &mut FxHashMap<Value, Val<'b>>) -> Option<Val<'b>> {
        if let Some(&result) = known.get(&value.id()?) {
            return Some(result);
        }
        if let Some(number) = self.forms.operand(value).folded().uniform() {
            return Some(value.like(number));
        }
        let (op, operands) = value.produced_by(|op| matches!(op, Nn::Map(_)))?;
        let operands = operands.into_iter().map(|operand| self.replayed(operand, known));
        let operands = operands.collect::<Option<Vec<_>>>()?;
        let is_integer_division =
            matches!(op, Nn::Map(Func::Div | Func::Rem)) && !value.dtype().is_float();
        let result = (!is_integer_division).then(|| value.builder.apply(op, &operands))?;
        // Left as a recipe, it would be computed again for each reader.
        let result =
            value.builder.constant(result.broadcast_to(&[POINTS.into()]).constant()?.tensor());
        known.insert(value.id()?, result);
        Some(result)
    }

    /// `range` is where the values saturate, and `slack` what may be lost beyond the table's ends.
    fn samples(&self, range: [f64; 2], slack: f64) -> Option<Samples<'b>> {
        let x = self.forms.fixed(self.argument)?;
        if let Some(channel) = x.plain().filter(|_| x.q.dtype() == DType::I16) {
            return Some(Samples {
                argument: x.q,
                values: self.sampled(channel.scale, channel.zero)?,
                error: 0.0,
            });
        }
        // The bound on a sum is far beyond where most functions still change, so the table is
        // narrowed to that part, and then once more with the finer view that this gives.
        let saturated = |values: &[f64]| -> Vec<_> {
            values.iter().map(|y| y.clamp(range[0], range[1])).collect()
        };
        let (mut half_width, mut error) = (x.most(), 0.0);
        for _ in 0..2 {
            let values = saturated(&self.sampled(half_width / TOP, 0)?);
            let is_flat = |y: &&f64, end: f64| (*y - end).abs() <= slack / 2.0;
            let below = values.iter().take_while(|y| is_flat(y, values[0])).count();
            let above = values.iter().rev().take_while(|y| is_flat(y, values[POINTS - 1])).count();
            let kept = (TOP + 4.0 - below.min(above) as f64).max(4.0) / TOP;
            if kept > 0.9 {
                break;
            }
            (half_width, error) = (half_width * kept, error + slack);
        }
        let storage = Storage::new(DType::I16, symmetric(half_width), Default::default());
        let ((argument, argument_error), values) =
            (x.stored(storage)?, self.sampled(storage.scale, 0)?);
        let steepest =
            saturated(&values).windows(2).map(|pair| (pair[1] - pair[0]).abs()).fold(0.0, f64::max);
        error += steepest * (argument_error / storage.scale + 0.5);
        Some(Samples { argument, values, error })
    }
}

impl<'b> Samples<'b> {
    /// An error does not count beyond `range`, nor where the
    /// function is not a number.
    fn table(&self, result: Quantization, [low, high]: [f64; 2]) -> Option<Fixed<'b>> {
        let (scale, zero) = (result.scale, f64::from(result.zero_point));
        let entry = |value: &f64| (value / scale + zero).round().clamp(-TOP - 1.0, TOP) as i32;
        let entries: Vec<_> = self.values.iter().step_by(128).map(entry).collect();
        entries.windows(2).all(|pair| i16::try_from(pair[1] - pair[0]).is_ok()).then_some(())?;
        let error_at = |(position, value): (usize, &f64)| {
            let found = (f64::from(interpolated_entry(&entries, position)) - zero) * scale;
            (found.clamp(low, high) - value.clamp(low, high)).abs()
        };
        let error = self.values[..POINTS - 1].iter().enumerate().map(error_at).fold(0.0, f64::max);
        let q = interpolate(self.argument, &entries);
        let fixed = Fixed::of_integers(q, result);
        Some(Fixed { error: error + self.error, ..fixed })
    }
}

fn symmetric(most: f64) -> Quantization {
    Quantization { scale: most / TOP, zero_point: 0 }
}

/// A table for a value that is about to be quantized.
pub fn for_target<'b>(forms: &Forms<'b>, x: &Operand<'b>, target: Storage) -> Option<Fixed<'b>> {
    let range = target.range();
    let samples = Function::of(forms, x)?.samples(range, target.tolerance() / 16.0)?;
    let direct = (target.dtype == DType::I16).then(|| target.quantization());
    // Where the function leaves the range, saturated entries would bend the line between them.
    let wider = [1.1, 2.0].map(|headroom| symmetric(headroom * target.reach()));
    let mut tables =
        direct.into_iter().chain(wider).filter_map(|result| samples.table(result, range));
    tables.find(|table| table.error <= target.tolerance())
}

/// A table for a value that another operator reads.
pub fn whole_range<'b>(forms: &Forms<'b>, x: &Operand<'b>) -> Option<Fixed<'b>> {
    const UNLIMITED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];
    let samples = Function::of(forms, x)?.samples(UNLIMITED, 1e-6)?;
    let most = samples.values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    most.is_normal().then(|| samples.table(symmetric(most), UNLIMITED))?
}
