//! Recognizes a tensor that is divided by its own length or deviation, however that is written.
//!
//! Layer, RMS, instance, group and L2 norms are all `d / √(factor · Σd² + epsilon)`, where `d` is a
//! tensor or its distance from its mean.

use tosalize_dialects::DType;
use tosalize_dialects::nn::{Func, Nn, Reduction};

use super::fixed::{SUM_STEPS, TOTAL_STEPS};
use super::forms::operands_of;
use super::{Fixed, Form, Forms, Operand};
use crate::Val;
use crate::formulas::integer::{Norm, Quantized, Reader, centred_exactly};

/// Where the input is not exact, the bound is for rows that deviate by at least this share of its
/// range. No bound holds for all rows, since a norm magnifies the error of a flat one without limit.
const FLATTEST: f64 = 1.0 / (1 << 14) as f64;
const NOT_FLAT: &str = "the input of a norm is not quantized, so a row that deviates by less than \
    2^-14 of that tensor's range loses accuracy";
const MOST_DEPTH: usize = 8;

/// `max(factor · Σd² + epsilon, floor)`, or a power of that.
struct Statistic<'b> {
    d: Val<'b>,
    axes: Vec<usize>,
    factor: f64,
    epsilon: f64,
    floor: f64,
    power: f64,
    /// What is added after the root has been taken.
    added_to_root: f64,
}

fn reduction(value: Val) -> Option<(Reduction, Vec<usize>, Val)> {
    match value.produced_by(|_| true)? {
        (Nn::Reduce { kind, axes }, operands) => Some((kind, axes, operands[0])),
        _ => None,
    }
}

/// `x`, if the value is its square.
fn root_of<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<Val<'b>> {
    let x = match value.produced_by(|_| true)? {
        (Nn::Map(Func::Mul), both) if both[0].is_same(both[1]) => both[0],
        (Nn::Map(Func::Pow), both) if forms.operand(both[1]).number() == Some(2.0) => both[0],
        _ => return None,
    };
    Some(operands_of(x, Func::Abs).map_or(x, |inner| inner[0]))
}

/// `x` and the axes, if the value is `x − mean x`.
fn centred(value: Val) -> Option<(Val, Vec<usize>)> {
    let both = operands_of(value, Func::Sub)?;
    let (kind, axes, x) = reduction(both[1])?;
    (kind == Reduction::Mean && x.is_same(both[0])).then_some((x, axes))
}

impl<'b> Statistic<'b> {
    fn of_squares(d: Val<'b>, kind: Reduction, axes: Vec<usize>) -> Option<Statistic<'b>> {
        let factor = match kind {
            Reduction::Sum => 1.0,
            Reduction::Mean => 1.0 / d.count(axes.iter().copied()).int()? as f64,
            _ => return None,
        };
        Some(Statistic {
            d,
            axes,
            factor,
            epsilon: 0.0,
            floor: 0.0,
            power: 1.0,
            added_to_root: 0.0,
        })
    }

    fn of(forms: &Forms<'b>, value: Val<'b>, depth: usize) -> Option<Statistic<'b>> {
        let (op, operands) = value.produced_by(|_| depth < MOST_DEPTH)?;
        let inner = |index: usize| Statistic::of(forms, operands[index], depth + 1);
        let number = |index: usize| forms.operand(*operands.get(index)?).number();
        // The statistic and the constant, of an operator that commutes.
        let with_number = || {
            let side = usize::from(number(0).is_some());
            let number = number(1 - side).filter(|number| *number >= 0.0 && number.is_finite())?;
            Some((inner(side)?, number))
        };
        let raised = |x: Statistic<'b>, by: f64| Some(Statistic { power: x.power * by, ..x });
        match op {
            Nn::Reduce { kind, axes } => {
                Statistic::of_squares(root_of(forms, operands[0])?, kind, axes)
            }
            Nn::Map(Func::Sqrt) => raised(inner(0)?, 0.5),
            Nn::Map(Func::Rsqrt) => raised(inner(0)?, -0.5),
            Nn::Map(Func::Reciprocal) => raised(inner(0)?, -1.0),
            Nn::Map(Func::Pow) => raised(inner(0)?, number(1)?),
            Nn::Map(Func::Div) if number(0) == Some(1.0) => raised(inner(1)?, -1.0),
            Nn::Map(Func::Div) => inner(0)?.times(1.0 / number(1).filter(|&by| by > 0.0)?),
            Nn::Map(Func::Mul) => with_number().and_then(|(x, factor)| x.times(factor)),
            Nn::Map(Func::Add) => with_number().and_then(|(x, number)| x.plus(number)),
            Nn::Map(Func::Max) => with_number().and_then(|(x, least)| x.at_least(least)),
            Nn::Map(Func::Clamp { min, max }) if max.float() >= f32::MAX.into() => {
                inner(0)?.at_least(min.float())
            }
            // LpNormalization gives zeros for a row of zeros.
            Nn::Map(Func::Select) if number(1) == Some(0.0) => {
                let tested = operands_of(operands_of(operands[0], Func::Equal)?[0], Func::Abs)?;
                let is_infinity = operands_of(operands[0], Func::Equal)?[1]
                    .is_known(|x| x.float() == f64::INFINITY);
                inner(2).filter(|_| is_infinity && tested[0].is_same(operands[2]))
            }
            // The mean of the squares, less the square of the mean.
            Nn::Map(Func::Sub) => {
                let (squares, mean) = (reduction(operands[0])?, root_of(forms, operands[1])?);
                let (x, terms) = (root_of(forms, squares.2)?, reduction(mean)?);
                let are_means =
                    [squares.0, terms.0] == [Reduction::Mean; 2] && squares.1 == terms.1;
                (are_means && terms.2.is_same(x))
                    .then(|| Statistic::of_squares(x - mean, terms.0, terms.1))?
            }
            _ => None,
        }
    }

    fn times(self, number: f64) -> Option<Statistic<'b>> {
        let by = libm::pow(number, self.power.recip());
        let (factor, epsilon, floor) = (self.factor * by, self.epsilon * by, self.floor * by);
        (by > 0.0 && self.added_to_root == 0.0).then_some(Statistic {
            factor,
            epsilon,
            floor,
            ..self
        })
    }

    fn plus(self, number: f64) -> Option<Statistic<'b>> {
        match self.power {
            _ if self.added_to_root != 0.0 => None,
            1.0 => Some(Statistic {
                epsilon: self.epsilon + number,
                floor: self.floor + number,
                ..self
            }),
            0.5 => Some(Statistic { added_to_root: number, ..self }),
            _ => None,
        }
    }

    fn at_least(self, least: f64) -> Option<Statistic<'b>> {
        let floor = self.floor.max(libm::pow(least.max(0.0), self.power.recip()));
        (self.power > 0.0 && self.added_to_root == 0.0).then_some(Statistic { floor, ..self })
    }

    /// `d` over the root of the statistic.
    fn normalized(&self, forms: &Forms<'b>) -> Option<Fixed<'b>> {
        let length = self.d.count(self.axes.iter().copied()).int()? as f64;
        let norm = |scale: f64| {
            let in_steps = |real: f64| real / self.factor / (scale * scale);
            let floor = if self.floor > self.epsilon { in_steps(self.floor) } else { 0.0 };
            Norm { axes: &self.axes, length, epsilon: in_steps(self.epsilon), floor }
        };
        let source = centred(self.d).filter(|(_, axes)| *axes == self.axes).map(|(x, _)| x);
        let x = forms.operand(source.unwrap_or(self.d));
        // The values of a function, such as Exp, may well be small beside its largest.
        let may_assume = forms.means.wants_integers && !matches!(x.form, Some(Form::Curve(_)));
        let x = x.form.as_ref().and(x.fixed())?;
        let of_bytes = x.plain().filter(|_| x.q.dtype() == DType::I8).and_then(|channel| {
            let integers = Quantized { q: x.q, zero_point: channel.zero };
            Some((norm(channel.scale).of_bytes(integers, source.is_some())?, channel.scale * 0.7))
        });
        let (result, least_length) = of_bytes.or_else(|| {
            let d = forms.fixed(self.d)?.within(TOTAL_STEPS, Reader::FirstOperand)?;
            let (scale, error) = (d.channels[0].scale, d.whole_error());
            // A row's variance is at most the square of half its range, and so of `x.most()`.
            let most_total = length * ((x.most() + error) / scale).powi(2);
            let least_length = match x.exact() {
                Some(channel) if error == 0.0 => channel.scale * 0.7,
                _ if may_assume => {
                    d.q.builder.note(NOT_FLAT);
                    x.most_after_clamp() * FLATTEST * length.sqrt()
                }
                _ => return None,
            };
            let mut result =
                norm(scale).of_words(d.q, [(least_length / scale).powi(2), most_total])?;
            let least_root = (least_length.powi(2) + self.epsilon / self.factor).sqrt();
            result.error += error / least_root;
            result.relative_error += error * length.sqrt() / least_root;
            Some((result, least_length))
        })?;
        let mut fixed = Fixed::approximately(result, 1.0).scaled(self.factor.sqrt().recip());
        fixed.relative_error += self.added_to_root / (least_length * self.factor.sqrt());
        Some(fixed)
    }
}

/// The form of an elementwise operator that ends a norm, or that centres a tensor.
pub fn form_of<'b>(forms: &Forms<'b>, func: Func, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    let [a, b] = operands else { return None };
    let (a, b) = (a.value, b.value);
    let normalized = |d: Val<'b>, statistic: Val<'b>, power: f64| {
        let statistic = Statistic::of(forms, statistic, 0)?;
        (statistic.power == power && statistic.d.is_same(d)).then(|| statistic.normalized(forms))?
    };
    match func {
        Func::Div => normalized(a, b, 0.5),
        Func::Mul => normalized(a, b, -0.5).or_else(|| normalized(b, a, -0.5)).or_else(|| {
            let (inverse, gain) = scaled_inverse(forms, b)?;
            forms.fixed(a * inverse).and(forms.fixed(a * inverse * gain))
        }),
        Func::Add => with_folded_mean(forms, a, b).or_else(|| with_folded_mean(forms, b, a)),
        Func::Sub => without_mean(forms, a, b),
        _ => None,
    }
}

/// The two factors, if the value is the inverse of a deviation times a constant.
fn scaled_inverse<'b>(forms: &Forms<'b>, value: Val<'b>) -> Option<(Val<'b>, Val<'b>)> {
    let both = operands_of(value, Func::Mul).filter(|both| both[1].is_weight())?;
    (Statistic::of(forms, both[0], 0)?.power == -0.5).then(|| (both[0], both[1]))
}

/// TensorFlow writes `x · factor + (bias − mean · factor)`, with the gain in the factor.
fn with_folded_mean<'b>(forms: &Forms<'b>, scaled: Val<'b>, shift: Val<'b>) -> Option<Fixed<'b>> {
    let (product, difference) = (operands_of(scaled, Func::Mul)?, operands_of(shift, Func::Sub)?);
    let (x, factor, bias) = (product[0], product[1], difference[0]);
    let of_mean = operands_of(difference[1], Func::Mul).filter(|both| both[1].is_same(factor))?;
    centred(x - of_mean[0]).filter(|_| bias.is_weight())?;
    forms.fixed((x - of_mean[0]) * factor + bias)
}

/// `x − mean x` with no error, which a norm would magnify.
fn without_mean<'b>(forms: &Forms<'b>, x: Val<'b>, mean: Val<'b>) -> Option<Fixed<'b>> {
    let (kind, axes, terms) = reduction(mean)?;
    (kind == Reduction::Mean && terms.is_same(x) && forms.has_form(x)).then_some(())?;
    let (length, x) = (x.count(axes.iter().copied()).int()? as f64, forms.fixed(x)?);
    let channel = x.plain()?;
    let span = 2f64.powi(x.q.dtype().bits() as i32);
    (span * length <= 4.0 * SUM_STEPS).then(|| {
        Fixed::wide(
            centred_exactly(x.q, &axes, length),
            channel.scale / length,
            (span - 1.0) * channel.scale,
            0.0,
        )
    })
}
