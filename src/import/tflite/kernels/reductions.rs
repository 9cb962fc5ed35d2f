//! Sums, means, products and norms along axes. The reduced axes stay, with size one.

use tosalize_dialects::{DType, Result};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, Quantized, Reader};

use super::fixed_point::inverse_root;
use super::multiplier::scaled_at_run_time;
use super::{Encoded, Encoding, Multiplier};

fn count(x: Val, axes: &[usize]) -> Result<usize> {
    x.builder.full(DType::Bool, &[x.count(axes.iter().copied())], false).fixed_dim(0)
}

fn scaled_sum<'b>(x: Encoded<'b>, axes: &[usize], multiplier: Multiplier, to: Encoding) -> Val<'b> {
    to.requantize(
        Quantized::from(x).widened(Reader::Reduction).sum(axes.iter().copied()),
        multiplier,
    )
}

pub fn sum<'b>(x: Encoded<'b>, axes: &[usize], to: Encoding) -> Result<Val<'b>> {
    Ok(scaled_sum(x, axes, x.ratio(to), to))
}

/// The division is part of the multiplier, whose mantissa it truncates.
pub fn mean<'b>(x: Encoded<'b>, axes: &[usize], to: Encoding) -> Result<Val<'b>> {
    let (Multiplier { mantissa, exponent }, count) = (x.ratio(to), count(x.q, axes)?.max(1));
    let shift = (count.ilog2() as i32).min(32).min(31 + exponent);
    let mantissa = ((i64::from(mantissa) << shift) / count as i64) as i32;
    Ok(scaled_sum(x, axes, Multiplier { mantissa, exponent: exponent - shift }, to))
}

/// Each factor takes an equal share of the scaling, and is rounded.
pub fn product<'b>(x: Encoded<'b>, axes: &[usize], to: Encoding) -> Result<Val<'b>> {
    let (b, count) = (x.q.builder, count(x.q, axes)?);
    let root = libm::pow(to.scale.into(), 1.0 / count as f64);
    let Factor { multiplier, shift } = Multiplier::of(f64::from(x.scale()) / root).short_factor();
    let shift = shift.max(0);
    let scaled = |x: Val<'b>| ((x * multiplier + (1i64 << shift >> 1)) >> shift).cast(DType::I32);
    let kept: Vec<_> = (0..x.q.rank()).filter(|axis| !axes.contains(axis)).collect();
    let factors = x.steps().transpose(&[axes, &kept].concat()).merge(0..axes.len());
    let turns = b.scalar(DType::I32, count.saturating_sub(1));
    let product = b.repeat(turns, &[factors.pick(0, 0)], |turn, product| {
        vec![scaled(product[0].cast(DType::I64) * factors.take(0, turn + 1).cast(DType::I64))]
    });
    let product = product.first().map_or(b.poison(), |product| scaled(product.cast(DType::I64)));
    Ok(axes.iter().fold(product.saturated(to.dtype, to.zero_point), |x, &axis| x.unsqueeze(axis)))
}

/// For 8 bits, along the last axis. The result has steps of 1/128.
pub fn l2_normalized(x: Encoded) -> Val {
    let steps = x.steps();
    let [mantissa, exponent] = inverse_root((steps * steps).sum([x.q.rank() - 1]));
    let scaled = match x.encoding.is_unsigned {
        true => scaled_at_run_time(steps * 128, mantissa, exponent),
        false => scaled_at_run_time(steps, mantissa, exponent + 7),
    };
    scaled.saturated(DType::I8, 0)
}
