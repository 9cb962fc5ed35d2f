//! Activations and other functions of one tensor.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tosalize_dialects::DType;
use tosalize_dialects::nn::Func;
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, Quantized, interpolate};

use super::fixed_point::{SHORT, inverse_root};
use super::multiplier::scaled_at_run_time;
use super::tables::{evaluated, every_code, of_real_function, tabulated};
use super::{Encoded, Encoding, Multiplier};

/// A function of f32 that is rounded correctly, as those of the C library nearly always are.
fn in_f32(function: fn(f64) -> f64) -> impl Fn(f32) -> f32 {
    move |x| function(x.into()) as f32
}

/// `formula` takes i32 steps from one zero point, and gives those from the other. For 8 bits it
/// becomes a table.
fn of_steps<'b>(x: Encoded<'b>, to: Encoding, formula: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
    let result = |x: Encoded<'b>| formula(x.steps()).saturated(to.dtype, to.zero_point);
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
    let [x, slope] = Encoded::with_equal_ranks([x, slope]);
    let ([least, greatest], zero) = (x.encoding.range(), x.encoding.zero_point);
    let above = of_steps(x, to, |steps| x.ratio(to).scale(steps.clamp(0, greatest - zero)));
    let product = Quantized::from(x.with(x.q.clamp(least, zero))).zip(Func::Mul, slope);
    let below = to.requantize(product, x.product_ratio(slope.scale(), to));
    let sum = Quantized::from(to.of(above)).zip(Func::Add, to.of(below));
    sum.saturated(to.dtype, to.zero_point)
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
            (multiplier, power @ 1..) => SHORT.saturating_shift(
                SHORT.product(SHORT.saturating_shift(fine, power - 1), multiplier),
                1,
            ),
            (multiplier, power) => SHORT.product(fine, multiplier).shift_away(-power),
        };
        let gated = ((gate + 32768) >> 1) * SHORT.product(fine, to_result.0) / 32768;
        (gated * (1 << to_result.1.max(0))).shift_away((-to_result.1).max(0))
    })
}

pub fn logistic<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    if x.q.dtype() == DType::I8 {
        return of_real_function(x, to, |x| 1.0 / (1.0 + in_f32(libm::exp)(-x)));
    }
    (centred_sigmoid(x, 9, 65534).shift_away(10) + 16384).saturated(DType::I16, 0)
}

pub fn tanh<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    if x.q.dtype() == DType::I8 {
        return of_real_function(x, to, in_f32(libm::tanh));
    }
    centred_sigmoid(x, 8, 65535).shift_away(8).saturated(DType::I16, 0)
}

/// For i16, the sigmoid less a half, with 16 and `fraction_bits` bits of fraction. With 8 it is that
/// of twice the input. LiteRT interpolates the input's size in a table, and takes `beyond` past it.
fn centred_sigmoid(x: Encoded, fraction_bits: i32, beyond: i32) -> Val {
    let (table, (multiplier, shift)) = (sigmoid_table(), to_table_steps(x.scale(), fraction_bits));
    let argument = x.steps().mul_shift(multiplier, shift);
    let size = argument.abs().min(255 << fraction_bits);
    let index = size >> fraction_bits;
    // TABLE has only 7 bits of fraction, so it gives the start and the slope of an interval.
    let at_index = |entry: &dyn Fn(&[i32]) -> i32, last: i32| {
        let mut entries = vec![0; 256];
        entries.extend(table.windows(2).map(entry).chain([last; 2]));
        interpolate((index * 128).saturated(DType::I16, 0), &entries).cast(DType::I32)
    };
    let (start, slope) =
        (at_index(&|pair| pair[0] - 32768, beyond - 32768), at_index(&|pair| pair[1] - pair[0], 0));
    let unit = 1 << fraction_bits;
    (start * unit + slope * (size - index * unit)) * argument.clamp(-1, 1)
}

/// The multiplier and the right shift that make 3 · 4096 of 1.
fn to_table_steps(scale: f32, fraction_bits: i32) -> (i32, i32) {
    // LiteRT takes a scale that is nearly 2^−12 as that, and for tanh one that is nearly 2^−11.
    let exponent = scale.log2() + 12.0;
    let whole = exponent.round() as i32;
    if (exponent - exponent.round()).abs() < 1e-3 && (0..=9 - fraction_bits).contains(&whole) {
        return (3 << whole, 0);
    }
    let multiplier = f64::from(scale) * 12288.0;
    let shift = (0..31).find(|&shift| multiplier * 2f64.powi(shift) > 16383.5).unwrap_or(31);
    ((multiplier * 2f64.powi(shift)).min(65535.0) as i32, shift)
}

/// 65536 · sigmoid(i / 24), each lowered by half the error in the middle of its interval.
fn sigmoid_table() -> Vec<i32> {
    let at = |index: f64| 65536.0 / (1.0 + libm::exp(-index / 24.0));
    let entry =
        |index: f64| at(index) - ((at(index) + at(index + 1.0)) / 2.0 - at(index + 0.5)) / 2.0;
    (0..255).map(|index| entry(index.into()).round() as i32).chain([65535]).collect()
}
