//! A function of one 8-bit tensor, as its 256 values. The builder folds them just as it would any
//! constant, so a table rounds exactly as the float operators do.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Scalar};

use super::{Fixed, Quantization};
use crate::Val;
use crate::formulas::integer;

#[derive(Clone, Copy)]
pub struct Curve<'b> {
    /// In i8.
    pub argument: Val<'b>,
    /// A constant, for the arguments from −128 to 127.
    pub values: Val<'b>,
    /// Where the function is only a dequantization.
    pub linear: Option<Quantization>,
}

impl<'b> Curve<'b> {
    /// The 8-bit integers of `dtype` that are `centred` once they are signed.
    pub fn of_integers(centred: Val<'b>, dtype: DType) -> Curve<'b> {
        Curve {
            argument: centred,
            values: centred.builder.vector(dtype, dtype.range().0..=dtype.range().1),
            linear: None,
        }
    }

    pub fn with_values(self, values: Val<'b>) -> Option<Curve<'b>> {
        let values = values.broadcast_to(&[256.into()]).flatten();
        // Left as a recipe, it would be computed again each time that it is read.
        Some(Curve {
            values: values.builder.constant(values.constant()?.tensor()),
            linear: None,
            ..self
        })
    }

    pub fn numbers(&self) -> Vec<f64> {
        self.values.constant().map(|values| values.tensor().floats()).unwrap_or_default()
    }

    /// The same function of the tensor that the argument was looked up from, if it was.
    pub fn rebased(self) -> Option<Curve<'b>> {
        let (_, operands) = self.argument.produced_by(|op| *op == Nn::Table)?;
        Curve { argument: operands[0], ..self }
            .with_values(self.values.take(0, operands[1].cast(DType::I32) + 128))
    }

    /// The function's result, where its values are i8.
    pub fn look_up(self) -> Val<'b> {
        integer::look_up(self.argument, self.values)
    }

    pub fn fixed(&self) -> Option<Fixed<'b>> {
        // About what three signed bytes hold.
        const STEPS: f64 = 8e6;
        if let Some(quantization) = self.linear {
            return Some(Fixed::of_integers(self.argument, quantization));
        }
        let numbers = self.numbers();
        let most = numbers.iter().try_fold(f64::MIN_POSITIVE, |most, value| {
            value.is_finite().then(|| most.max(value.abs()))
        })?;
        if let Some(exact) = self.on_grid(&numbers, most) {
            return Some(exact);
        }
        let (scale, steps) =
            (most / STEPS, numbers.iter().map(|value| (value / most * STEPS).round() as i32));
        Some(Fixed::wide(integer::look_up_wide(self.argument, steps, 3), scale, most, scale / 2.0))
    }

    /// As i8, if the values are multiples of one step, as after a Relu or a scaling.
    fn on_grid(&self, numbers: &[f64], most: f64) -> Option<Fixed<'b>> {
        let rise = |index: &usize| numbers[index + 1] - numbers[*index];
        let steepest = (0..255)
            .max_by(|a, b| rise(a).total_cmp(&rise(b)))
            .filter(|index| rise(index) > 0.0)?;
        let scale = most / (most / rise(&steepest)).round();
        let steps = |value: f64| (value / scale).round();
        // With this zero point, the part that rises is the argument itself.
        let zero = steepest as f64 - 128.0 - steps(numbers[steepest]);
        // Only the rounding of f32 is excused. A small addend may be all that keeps a divisor from 0.
        let fits = |&value: &f64| {
            (value - steps(value) * scale).abs() <= 4e-7 * value.abs()
                && (-128.0..128.0).contains(&(steps(value) + zero))
        };
        numbers.iter().chain(&[0.0]).all(fits).then(|| {
            let values = self
                .values
                .builder
                .vector(DType::I8, numbers.iter().map(|&value| steps(value) + zero));
            Fixed::of_integers(
                Curve { values, ..*self }.look_up(),
                Quantization { scale, zero_point: zero as i32 },
            )
        })
    }

    /// The result, where the values are bool.
    pub fn condition(self) -> Option<Val<'b>> {
        Some(match self.values.uniform() {
            Some(known) => self.values.like(known).broadcast_to(&self.argument.shape()),
            None => self.with_values(self.values.cast(DType::I8))?.look_up().cast(DType::Bool),
        })
    }

    /// Integers in i8 that are in the order of the values, and equal where those are.
    pub fn ranks(self) -> Option<Val<'b>> {
        let numbers = self.numbers();
        if numbers.is_sorted_by(|a, b| a < b) {
            return Some(self.argument);
        }
        let rank =
            |number: &f64| numbers.iter().filter(|other| *other < number).count() as i32 - 128;
        let values = self.values.builder.vector(DType::I8, numbers.iter().map(rank));
        numbers.iter().all(|number| !number.is_nan()).then(|| Curve { values, ..self }.look_up())
    }

    /// An argument at which the function has this value.
    pub fn argument_of(&self, value: Scalar) -> Option<Scalar> {
        Some(Scalar::Int(
            self.numbers().iter().position(|&number| number == value.float())? as i128 - 128,
        ))
    }

    /// Applies `func` to operands that are each a function of one tensor, or a single constant.
    pub fn mapped(func: Func, operands: &[(Option<Curve<'b>>, Val<'b>)]) -> Option<Curve<'b>> {
        let curves = || operands.iter().filter_map(|operand| operand.0);
        let on = |base: Curve<'b>| {
            let values = |&(curve, value): &(Option<Curve<'b>>, Val<'b>)| match curve {
                Some(curve) if curve.argument.is_same(base.argument) => Some(curve.values),
                Some(curve) => curve
                    .rebased()
                    .filter(|curve| curve.argument.is_same(base.argument))
                    .map(|curve| curve.values),
                None => value.uniform().map(|constant| value.like(constant)),
            };
            let values = operands.iter().map(values).collect::<Option<Vec<_>>>()?;
            base.with_values(match (func, &values[..]) {
                (Func::Dequantize, &[q, scale, zero]) => scale.in_f32(|scale| {
                    (q.cast(DType::I32) - zero.cast(DType::I32)).cast(scale.dtype()) * scale
                }),
                // A table has every argument, also those by which no run would divide.
                (Func::Div | Func::Rem, _) if !values[0].dtype().is_float() => return None,
                _ => base.values.builder.apply(Nn::Map(func), &values),
            })
        };
        curves().chain(curves().filter_map(Curve::rebased)).find_map(on)
    }
}
