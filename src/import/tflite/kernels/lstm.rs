//! The steps of the recurrent layers. Gates are in i16: their arguments in Q3, and their values in Q0.

use tosalize_dialects::nn::{Func, RescaleRounding};
use tosalize_dialects::{DType, Result};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, Quantized};

use super::fixed_point::{SHORT, inverse_root};
use super::multiplier::{rescaled, scaled_at_run_time};
use super::products::Filters;
use super::tables::{approximated, evaluated, every_code, tabulated};
use super::{Encoded, Encoding, Multiplier, requantized};

/// A function of i16, which a layer evaluates once for all its steps.
pub struct Curve {
    values: Vec<i32>,
    name: &'static str,
}

impl Curve {
    pub fn logistic(beside: Val) -> Curve {
        let values = evaluated(SHORT.logistic(every_code(beside.builder, DType::I16), 3));
        Curve { values, name: "a sigmoid, of 32768 steps," }
    }

    pub fn tanh(beside: Val, integer_bits: i32) -> Curve {
        let values = evaluated(SHORT.tanh(every_code(beside.builder, DType::I16), integer_bits));
        Curve { values, name: "a tanh, of 65536 steps," }
    }

    pub fn at<'b>(&self, x: Val<'b>) -> Val<'b> {
        match x.builder.target().device.has_fast_gather {
            true => tabulated(x, &self.values),
            false => approximated(x, &self.values, self.name),
        }
    }
}

/// Of two i16, saturated.
pub fn sum<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    Quantized::from(a).zip(Func::Add, b).saturated(DType::I16, 0)
}

/// Of two i16, in i32.
pub fn product<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    Quantized::from(a).zip(Func::Mul, b)
}

/// Of two i16, shifted right with ties going away from zero, in i16.
pub fn shifted_product<'b>(a: Val<'b>, b: Val<'b>, shift: i32) -> Val<'b> {
    // The least more than the power of two rounds so, as the product is at most 2^30.
    let factor = Factor { multiplier: (1 << 30) + 1, shift: 30 + shift };
    rescaled(product(a, b).into(), &[factor], RescaleRounding::Single, DType::I16, 0)
}

/// The product of the weights with each row of `x`, in steps of `scale` and saturated to `to`.
pub fn projected<'b>(
    (x, weights, bias): (Encoded<'b>, &Filters<'b>, Option<Val<'b>>),
    to: Encoding,
) -> Val<'b> {
    let multiplier = Multiplier::of(weights.scales[0] * x.scale() / to.scale);
    weights.dense(x.into(), bias, |sums| to.requantize(sums, multiplier))
}

/// An i16 plus the product of the weights with each row of `x`. Only the sum is saturated.
pub fn projected_onto<'b>(
    sum: Val<'b>,
    (x, weights): (Encoded<'b>, &Filters<'b>),
    to: Encoding,
) -> Val<'b> {
    with_term(sum, projected((x, weights, None), Encoding { dtype: DType::I32, ..to }))
}

/// An i16 plus an i32 times a multiplier, saturated.
pub fn added_to<'b>(sum: Val<'b>, term: Val<'b>, multiplier: Multiplier) -> Val<'b> {
    with_term(sum, requantized(term.into(), &[multiplier], DType::I32, 0))
}

fn with_term<'b>(sum: Val<'b>, term: Val<'b>) -> Val<'b> {
    (sum.cast(DType::I32) + term).saturated(DType::I16, 0)
}

/// A gate's argument with each row made standard, and then scaled and shifted.
pub fn normalized<'b>(x: Val<'b>, weights: Encoded<'b>, bias: Val<'b>) -> Result<Val<'b>> {
    let (count, x) = (x.fixed_dim(1)?.max(1) as i64, x.cast(DType::I32));
    let mean = (x.sum([1]).cast(DType::I64) * 1024 / count).cast(DType::I32);
    let wide = |x: Val<'b>| x.cast(DType::I64);
    let variance = (wide(x * x).sum([1]) * ((1 << 20) / count) - wide(mean) * wide(mean)) >> 20;
    let least = ((10000.0 * weights.scale()) as i32).max(1);
    let [mantissa, exponent] =
        inverse_root(variance.cast(DType::I32).except(variance.less(1), least));
    let standard = scaled_at_run_time(x * 1024 - mean, mantissa, exponent);
    let shifted = wide(standard) * wide(weights.q) + wide(bias);
    let rounded = ((shifted + (shifted >> 63) + 512) >> 10).cast(DType::I32);
    let multiplier = Multiplier::of(weights.scale()).times_power_of_two(12);
    Ok(requantized(rounded.into(), &[multiplier], DType::I16, 0))
}

/// The arguments of the basic cell's gates. Ties go up in both roundings of this product.
pub fn basic_arguments<'b>(
    (x, weights, bias): (Val<'b>, &Filters<'b>, Option<Val<'b>>),
    scale: f32,
) -> Val<'b> {
    let Factor { multiplier, shift } = Multiplier::of(4096.0 * scale).factor();
    weights.dense(x.into(), bias, |sums| {
        let product = sums.mul_shift(multiplier, shift.clamp(0, 31));
        product.shift_rounded((shift - 31).max(0)).saturated(DType::I16, 0)
    })
}

/// The new output and state of the basic cell, from its gates' arguments. The state is in Q4.
pub fn basic_cell<'b>(arguments: Val<'b>, state: Val<'b>) -> [Val<'b>; 2] {
    let (logistic, tanh) = (Curve::logistic(state), Curve::tanh(state, 3));
    let [input, candidate, forget, output] = arguments.chunks(1);
    let times = |gate: Val<'b>, x: Val<'b>| product(logistic.at(gate), x).shift_rounded(15);
    let state = times(input, tanh.at(candidate)).shift_away(4) + times(forget, state);
    let state = state.saturated(DType::I16, 0);
    let squashed = tanh.at(sum(state, state));
    [times(output, squashed).shift_away(8).saturated(DType::I8, 0), state]
}
