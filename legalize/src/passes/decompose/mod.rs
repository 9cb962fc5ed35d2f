//! Breaks composite operators into ones that TOSA has, at whatever element type they have.
//!
//! It needs NHWC windows. Afterwards every window is one that TOSA takes as it is, every matrix
//! product is of rank 3, and Softmax, Mean, Dequantize and ArgMax of wide integers are gone. Float sums
//! that TOSA has no one operator for are taken in another order, which changes rounding.

mod convolution;
mod pooling;
mod window;

pub(super) use convolution::Convolution;
use tosalize_dialects::nn::{Accumulation, Accumulator, Func, Nn, Pooling, Reduction};
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Dim, Graph};

use super::rebuild::{Site, has_op, rebuild};
use crate::{Outcome, Settings, Val};

pub fn decompose(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let is_composite = |op: &Nn| match op {
        Nn::Map(func) => matches!(func, Func::Dequantize | Func::Pow),
        _ => !op.moves_data(),
    };
    if has_op(&graph, is_composite) { rebuild(&graph, settings, &composite) } else { Ok(graph) }
}

fn composite<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    Some(match (site.op()?, site.operands) {
        (Nn::Conv { window, groups, accumulation, .. }, &[x, weights, bias]) => {
            Convolution { weights, bias, groups: *groups, accumulation: *accumulation }
                .apply(x, window)
        }
        (Nn::ConvTranspose { window, groups, accumulation, .. }, &[x, weights, bias]) => {
            Convolution { weights, bias, groups: *groups, accumulation: *accumulation }
                .apply_transposed(x, window)
        }
        (Nn::Pool { kind: Pooling::RoundedAverage, window, zero_points, .. }, &[x]) => {
            pooling::rounded_average(x, window, *zero_points)
        }
        (Nn::Pool { kind, window, .. }, &[x]) => pooling::pool(x, *kind, window),
        (&Nn::MatMul { accumulation }, &[a, b]) => matmul(a, b, accumulation),
        (&Nn::Softmax { axis }, &[x]) => x.in_f32(|x| softmax(x, axis)),
        (&Nn::ArgMax { axis }, &[x]) if x.dtype().is_integer() && x.dtype().bits() > 8 => {
            // A device without comparisons has a way of its own.
            let compares = x.builder.target().device.has(Opcode::Equal, DType::I32);
            (compares || x.dtype().bits() > 32).then(|| x.first_maximum(axis))?
        }
        (Nn::Reduce { kind, axes }, &[x]) => reduce(x, *kind, axes),
        (Nn::Map(Func::Dequantize), &[x, scale, zero_point]) if stays_packed(x, scale) => {
            x.dequantize_packed(scale, zero_point)?
        }
        (Nn::Map(Func::Dequantize), &[x, scale, zero_point]) => {
            let centred = x.cast(DType::I32) - zero_point.cast(DType::I32);
            scale.in_f32(|scale| centred.cast(scale.dtype()) * scale)
        }
        (Nn::Map(Func::Pow), &[base, exponent]) if base.dtype().is_integer() => {
            integer_power(base, exponent)
        }
        _ => return None,
    })
}

/// Whether these are 4-bit weights, and enough of them to be worth the operators that unpack them.
fn stays_packed(integers: Val, scale: Val) -> bool {
    const LEAST_WEIGHTS: i64 = 1 << 10;
    integers.is_constant()
        && integers.dtype().bits() == 4
        && Dim::from(LEAST_WEIGHTS).at_most(integers.len())
        && scale.len().below(integers.len())
}

fn softmax(x: Val, axis: usize) -> Val {
    let powers = (x - x.reduce(Reduction::Max, [axis])).exp();
    powers * powers.sum([axis]).reciprocal()
}

fn reduce<'b>(x: Val<'b>, kind: Reduction, axes: &[usize]) -> Val<'b> {
    let (dtype, each) = (x.dtype(), || axes.iter().copied());
    match kind {
        Reduction::Mean if dtype.is_integer() && dtype.bits() >= 32 => integer_mean(x, axes),
        Reduction::Mean => {
            let wide = if dtype.is_integer() && dtype.bits() < 32 {
                x.cast(DType::I32)
            } else {
                x.widened()
            };
            (reduce(wide, Reduction::Sum, axes) / wide.like_dim(x.count(each()))).cast(dtype)
        }
        Reduction::Sum | Reduction::Product if dtype.is_float() => {
            x.in_f32(|x| x.reduce(kind, each()))
        }
        // TOSA has no product of integers, and its sum may not wrap.
        Reduction::Product => each().fold(x, |x, axis| by_halves(x, axis, kind)),
        Reduction::Sum if x.builder.target().held_in(dtype) == DType::U32 => {
            each().fold(x, |x, axis| by_halves(x, axis, kind))
        }
        _ => x.reduce(kind, each()),
    }
}

/// The sum may overflow where the mean does not, so quotients and remainders are added up apart.
fn integer_mean<'b>(x: Val<'b>, axes: &[usize]) -> Val<'b> {
    let count = x.like_dim(x.count(axes.iter().copied()));
    let [wholes, rests] = [x / count, x % count].map(|part| reduce(part, Reduction::Sum, axes));
    let (mean, rest) = (wholes + rests / count, rests % count);
    mean - rest.opposes(mean).select(mean.sign(), 0)
}

fn by_halves(x: Val, axis: usize, kind: Reduction) -> Val {
    match x.fixed_dim(axis) {
        Err(problem) => x.builder.fail(problem),
        Ok(0 | 1) => x,
        Ok(length) => {
            let [low, high] =
                x.pad_axis(axis, 0, length % 2, kind.identity(x.dtype())).chunks(axis);
            by_halves(low.zip(kind.func(), high), axis, kind)
        }
    }
}

fn matmul<'b>(a: Val<'b>, b: Val<'b>, accumulation: Accumulation) -> Val<'b> {
    let rank = a.rank();
    let (rows, depth, columns) = (a.dim(rank - 2), a.dim(rank - 1), b.dim(rank - 1));
    if a.dtype().is_integer()
        && a.dtype() != DType::I8
        && accumulation.accumulator == Accumulator::Usual
    {
        return sum_of_products(a.unsqueeze(rank), b.unsqueeze(rank - 2), rank - 1)
            .squeeze(&[rank - 1]);
    }
    let batch: Vec<_> = (0..rank - 2)
        .map(|axis| if a.dim(axis) == 1 { b.dim(axis) } else { a.dim(axis) })
        .collect();
    // The last batch axes, along which `b` does not vary, count as more rows.
    let shared = (0..rank - 2).rfind(|&axis| b.dim(axis) != 1).map_or(0, |axis| axis + 1);
    let count: Dim = batch[..shared].iter().copied().product();
    let stretch = |x: Val<'b>| (0..shared).fold(x, |x, axis| x.stretch(axis, batch[axis]));
    let operands = [
        stretch(a).reshape(&[count, a.count(shared..rank - 1), depth]),
        stretch(b).reshape(&[count, depth, columns]),
    ];
    a.builder
        .apply(Nn::MatMul { accumulation }, &operands)
        .reshape(&[&batch[..], &[rows, columns]].concat())
}

/// In parts, if all the products together would be a vast tensor.
fn sum_of_products<'b>(a: Val<'b>, b: Val<'b>, axis: usize) -> Val<'b> {
    const MOST_PRODUCTS: i64 = 1 << 26;
    const MOST_PARTS: i64 = 1 << 10;
    let count: Dim = (0..a.rank()).map(|axis| a.dim(axis).max(b.dim(axis))).product();
    let (Some(count), Some(depth)) = (count.int(), a.dim(axis).int()) else {
        return reduce(a * b, Reduction::Sum, &[axis]);
    };
    let step = (depth / (count / MOST_PRODUCTS + 1).min(MOST_PARTS)).max(1);
    let part = |start: i64| {
        let [a, b] = [a, b].map(|x| x.section(axis, start, step.min(depth - start)));
        reduce(a * b, Reduction::Sum, &[axis])
    };
    (step..depth).step_by(step as usize).fold(part(0), |sum, start| sum + part(start))
}

/// By squaring, one bit of the exponent at a time.
fn integer_power<'b>(base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let count = exponent.abs();
    let fits = |bits: &u32| count.is_known(|count| count.int() >> bits == 0);
    let bits = (1..32).find(fits).unwrap_or(base.dtype().bits().min(32));
    // A negative power truncates to zero, unless the base is 1 or −1.
    let mut square = base.except(exponent.less(0) & base.abs().greater(1), 0);
    let mut power = base.like(1);
    for bit in 0..bits as i32 {
        power = power * ((count >> bit) & 1).equal(1).select(square, 1);
        if bit + 1 < bits as i32 {
            // A square that no later bit needs must not count as an overflow.
            let needed = (count >> (bit + 1)).greater(0).select(square, 1);
            square = needed * needed;
        }
    }
    power.broadcast_to(&exponent.shape()).broadcast_to(&base.shape())
}
