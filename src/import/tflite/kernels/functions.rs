//! Activations and other functions of one tensor.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tosalize_dialects::DType;
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, Quantized, Reader};

use super::fixed_point::{SHORT, inverse_root};
use super::multiplier::{scaled_at_run_time, shift_away};
use super::tables::{evaluated, every_code, of_real_function, tabulated};
use super::{Encoded, Encoding, Multiplier, saturated};

/// A function of f32 that is rounded correctly, as those of the C library nearly always are.
fn in_f32(function: fn(f64) -> f64) -> impl Fn(f32) -> f32 {
    move |x| function(x.into()) as f32
}

/// `formula` takes i32 steps from one zero point, and gives those from the other. For 8 bits it
/// becomes a table.
fn of_steps<'b>(x: Encoded<'b>, to: Encoding, formula: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
    let result = |x: Encoded<'b>| saturated(formula(x.steps()), to.dtype, to.zero_point);
    match x.q.dtype() {
        DType::I8 => tabulated(x.q, &evaluated(result(x.with(every_code(x.q.builder, DType::I8))))),
        _ => result(x),
    }
}

/// The bounds are real numbers.
pub fn clamp<'b>(x: Encoded<'b>, to: Encoding, [least, greatest]: [f32; 2]) -> Val<'b> {
    x.converted(to).clamp(to.code(least), to.code(greatest))
}

pub fn abs<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    of_steps(x, to, |steps| x.ratio(to).scale(steps.abs()))
}

pub fn leaky_relu<'b>(x: Encoded<'b>, to: Encoding, slope: f32) -> Val<'b> {
    let below = x.product_ratio(slope, to);
    of_steps(x, to, |steps| x.ratio(to).scale(steps.max(0)) + below.scale(steps.min(0)))
}

/// Each side is the zero point where the other is not, so they can be saturated apart.
pub fn prelu<'b>(x: Encoded<'b>, slope: Encoded<'b>, to: Encoding) -> Val<'b> {
    let ([least, greatest], zero) = (x.encoding.range(), x.encoding.zero_point);
    let above = of_steps(x, to, |steps| x.ratio(to).scale(steps.clamp(0, greatest - zero)));
    let product = Quantized::from(x.with(x.q.clamp(least, zero))).widened(Reader::FirstOperand)
        * Quantized::from(slope).widened(Reader::SecondOperand);
    let below = to.requantize(product, x.product_ratio(slope.scale(), to));
    let sum = Quantized::from(to.of(above)).widened(Reader::FirstOperand)
        + Quantized::from(to.of(below)).widened(Reader::SecondOperand);
    saturated(sum, to.dtype, to.zero_point)
}

pub fn exp<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    of_real_function(x, to, in_f32(libm::exp))
}

pub fn log<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    of_real_function(x, to, |x| if x > 0.0 { in_f32(libm::log)(x) } else { to.real(to.range()[0]) })
}

pub fn elu<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    of_real_function(x, to, |x| if x < 0.0 { in_f32(libm::expm1)(x) } else { x })
}

pub fn gelu<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    of_real_function(x, to, |x| 0.5 * x * in_f32(libm::erfc)(x * -FRAC_1_SQRT_2 as f32))
}

pub fn gelu_by_tanh<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    let argument = |x: f32| FRAC_2_PI.sqrt() as f32 * (x + 0.044715 * x * x * x);
    of_real_function(x, to, |x| 0.5 * x * (1.0 + in_f32(libm::tanh)(argument(x))))
}

/// It truncates. LiteRT stops at a negative number, which gives zero here.
pub fn sqrt<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    let [least, greatest] = x.encoding.range();
    let entry = |code| to.code_of_steps((x.encoding.real(code).max(0.0).sqrt() / to.scale).trunc());
    tabulated(x.q, &(least..=greatest).map(entry).collect::<Vec<_>>())
}

/// Zero gives the greatest number. So does a negative one here, at which LiteRT stops.
pub fn rsqrt<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    const BITS: i32 = 20;
    if x.q.dtype() == DType::I16 {
        return of_real_function(
            x,
            to,
            |x| if x > 0.0 { 1.0 / x.sqrt() } else { 32767.0 * to.scale },
        );
    }
    let multiplier = Multiplier::of(1.0 / f64::from(x.scale().sqrt() * to.scale));
    of_steps(x, to, |steps| {
        let [mantissa, exponent] = inverse_root(steps);
        let root = scaled_at_run_time(steps.like(1), mantissa, exponent + BITS);
        multiplier.times_power_of_two(-BITS).scale(root).except(steps.at_most(0), 256)
    })
}

/// In 16-bit arithmetic, on 128 times the input.
pub fn hard_swish<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    let fine_scale = x.scale() / 128.0;
    let [to_gate, to_result] = [3.0 / 32768.0, to.scale].map(|scale| {
        let Factor { multiplier, shift } = Multiplier::of(fine_scale / scale).short_factor();
        (multiplier, (15 - shift).clamp(-31, 15))
    });
    of_steps(x, to, |steps| {
        let fine = steps * 128;
        let gate = match to_gate {
            (multiplier, power @ 1..) => {
                SHORT.raised(SHORT.product(SHORT.raised(fine, power - 1), multiplier), 1)
            }
            (multiplier, power) => shift_away(SHORT.product(fine, multiplier), -power),
        };
        let gated = ((gate + 32768) >> 1) * SHORT.product(fine, to_result.0) / 32768;
        shift_away(gated * (1 << to_result.1.max(0)), (-to_result.1).max(0))
    })
}

pub fn logistic<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    if x.q.dtype() == DType::I8 {
        return of_real_function(x, to, |x| 1.0 / (1.0 + in_f32(libm::exp)(-x)));
    }
    by_sigmoid_table(x, 9, |is_negative, value| match value {
        value if is_negative => ((1 << 25) - value.unwrap_or(0x7fff << 10) + 511) >> 10,
        value => (value.unwrap_or(0x7fff << 10) + 512) >> 10,
    })
}

pub fn tanh<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    if x.q.dtype() == DType::I8 {
        return of_real_function(x, to, in_f32(libm::tanh));
    }
    by_sigmoid_table(x, 8, |is_negative, value| {
        let size = value.unwrap_or(0xffff << 8) - (1 << 23);
        (if is_negative { 127 - size } else { size + 128 }) >> 8
    })
}

/// For i16. `finish` gets the sign of an input and the sigmoid of its size, with 16 and
/// `fraction_bits` bits of fraction, or nothing if that is past the table.
fn by_sigmoid_table<'b>(
    x: Encoded<'b>,
    fraction_bits: i32,
    finish: impl Fn(bool, Option<i32>) -> i32,
) -> Val<'b> {
    let (table, (multiplier, shift)) = (sigmoid_table(), to_table_steps(x.scale(), fraction_bits));
    let value = |code: i64| {
        let argument = (code * multiplier + (1 << shift >> 1)) >> shift;
        let (index, fraction) =
            (argument.abs() >> fraction_bits, argument.abs() % (1 << fraction_bits));
        let pair = table.get(index as usize..index as usize + 2);
        let between =
            |pair: &[i32]| (pair[0] << fraction_bits) + (pair[1] - pair[0]) * fraction as i32;
        finish(argument < 0, pair.map(between))
    };
    tabulated(x.q, &(-32768..32768).map(value).collect::<Vec<_>>())
}

/// The multiplier and the right shift that make 3 · 4096 of 1.
fn to_table_steps(scale: f32, fraction_bits: i32) -> (i64, i32) {
    // LiteRT takes a scale that is nearly 2^−12 as that, and for tanh one that is nearly 2^−11.
    let exponent = scale.log2() + 12.0;
    let whole = exponent.round() as i32;
    if (exponent - exponent.round()).abs() < 1e-3 && (0..=9 - fraction_bits).contains(&whole) {
        return (3 << whole, 0);
    }
    let multiplier = f64::from(scale) * 12288.0;
    let shift = (0..31).find(|&shift| multiplier * 2f64.powi(shift) > 16383.5).unwrap_or(31);
    ((multiplier * 2f64.powi(shift)).min(1e9) as i64, shift)
}

/// 65536 · sigmoid(i / 24), each lowered by half the error in the middle of its interval.
fn sigmoid_table() -> Vec<i32> {
    let at = |index: f64| 65536.0 / (1.0 + libm::exp(-index / 24.0));
    let entry =
        |index: f64| at(index) - ((at(index) + at(index + 1.0)) / 2.0 - at(index + 0.5)) / 2.0;
    (0..255).map(|index| entry(index.into()).round() as i32).chain([65535]).collect()
}
