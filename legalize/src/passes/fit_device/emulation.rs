//! Operators that a device lacks, from ones that it has.

use tosalize_dialects::nn::{Func, Nn, Reduction, Sampling};
use tosalize_dialects::tosa::Device;
use tosalize_dialects::{DType, Dim, Scalar};

use crate::Val;
use crate::formulas::integer::{Quantized, Reader, look_up};
use crate::passes::fit_shapes;
use crate::passes::lower::opcode;

/// The most slices that take the place of a gather.
const MOST_RUNS: usize = 1024;

/// `None` if the device has the operator, or if there is no other way.
pub fn emulated<'b>(op: &Nn, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let (x, device) = (operands[0], operands[0].builder.target().device);
    match *op {
        Nn::ArgMax { axis } if !device.has_argmax(&x.ty(), axis) => arg_max(x, axis),
        Nn::Resize { bilinear: false, axes, .. } if !device.has_any_resize => nearest(x, op, axes),
        Nn::Reduce { kind: Reduction::Sum, ref axes }
            if x.dim(axes[0]).size()? > device.most_length =>
        {
            sum_in_parts(x, axes[0], device.most_length)
        }
        _ if device.has(opcode(op, x.dtype())?, x.dtype()) => None,
        Nn::Map(Func::Not) if x.dtype() == DType::I8 => by_table(x, |x| !x),
        Nn::Map(Func::Not) if x.dtype().is_integer() => Some(x.like(-1) - x),
        Nn::Map(func @ (Func::And | Func::Or | Func::Xor)) => {
            with_constant(x, func, operands[1].uniform()?)
        }
        Nn::Reduce { kind: Reduction::Max, ref axes } if x.dtype() == DType::I32 => {
            Some(maximum(x, axes[0]))
        }
        Nn::Reduce { kind: Reduction::Min, ref axes } if x.dtype() == DType::I32 => {
            Some(x.like(-1) - maximum(x.like(-1) - x, axes[0]))
        }
        Nn::Gather { .. } => {
            // Every batch must have the same indices.
            let indices = operands[1].constant()?.tensor().ints();
            let mut rows = indices.chunks(operands[1].dim(1).size()?);
            let first = rows.next()?;
            rows.all(|row| row == first).then(|| by_slices(x, 1, first))?
        }
        _ => None,
    }
}

fn sum_in_parts(x: Val, axis: usize, most: usize) -> Option<Val> {
    let length = x.dim(axis).size().filter(|length| length / most < MOST_RUNS)?;
    let part = |start: usize| x.section(axis, start, most.min(length - start)).sum([axis]);
    (0..length).step_by(most).map(part).reduce(|a, b| a + b)
}

fn by_table<'b>(x: Val<'b>, function: impl FnOnce(Val<'b>) -> Val<'b>) -> Option<Val<'b>> {
    Some(look_up(x, function(x.builder.vector(DType::I8, -128..128))))
}

/// The bitwise operators by which an unsigned tensor becomes a signed one, or a wider one.
fn with_constant(x: Val, func: Func, constant: Scalar) -> Option<Val> {
    let (dtype, mask) = (x.dtype(), constant.int());
    match func {
        _ if dtype == DType::I8 => by_table(x, |x| x.zip(func, constant)),
        // Adding half the range wraps in the same way.
        Func::Xor if dtype == DType::I16 && mask == i16::MIN.into() => {
            Some((x.cast(DType::I32) + 32768).cast(dtype))
        }
        Func::And
            if dtype == DType::I32
                && mask > 0
                && (mask + 1).count_ones() == 1
                && mask < 1 << 30 =>
        {
            Some(x - (x >> (mask + 1).trailing_zeros() as i32) * (mask + 1))
        }
        _ => None,
    }
}

/// Of i32, as that of the upper halves and then of the lower ones.
fn maximum<'b>(x: Val<'b>, axis: usize) -> Val<'b> {
    let of_halves = |x: Val<'b>| x.cast(DType::I16).reduce(Reduction::Max, [axis]).cast(DType::I32);
    let base = of_halves(x >> 16) * 65536;
    base + (of_halves(x.max(base) - base - 32768) + 32768)
}

/// Each element gets a lower byte that falls with its position, and that of the maximum is read.
fn arg_max_of_bytes(x: Val, axis: usize) -> Val {
    let falling = (x.like(127).cast(DType::I32) - x.positions(axis)).cast(DType::I8);
    let keys = Quantized::from(x).times(256.0, DType::I32, 0)
        + Quantized { q: falling, zero_point: -128 }.widened(Reader::SecondOperand);
    let greatest = Quantized::from(keys)
        .times(1.0, DType::I16, 0)
        .reduce(Reduction::Max, [axis])
        .cast(DType::I32);
    (greatest >> 8) * 256 + 255 - greatest
}

/// The greatest of numbers that fall with the position, and that only a maximum has.
fn arg_max<'b>(x: Val<'b>, axis: usize) -> Option<Val<'b>> {
    let length = x.dim(axis).int().filter(|&length| length <= i32::MAX.into())?;
    if x.dtype() == DType::I8 && length <= 256 {
        return Some(arg_max_of_bytes(x, axis));
    }
    let greatest_of = |x: Val<'b>| match x.dtype() {
        DType::I32 => maximum(x, axis),
        _ => x.reduce(Reduction::Max, [axis]),
    };
    let [values, greatest] = [(x, Reader::FirstOperand), (greatest_of(x), Reader::SecondOperand)]
        .map(|(x, reader)| Quantized::from(x).widened(reader));
    // A difference of two i32 could overflow.
    let just_below = greatest.max(i32::MIN + 1) - 1;
    let is_greatest = match x.dtype() {
        DType::I32 => values.max(just_below) - greatest + 1,
        _ => (values - greatest + 1).max(0),
    };
    let ranks = is_greatest * (values.like(length) - x.positions(axis));
    let ranks = if length <= i16::MAX.into() { ranks.cast(DType::I16) } else { ranks };
    Some(values.like(length) - greatest_of(ranks).cast(DType::I32))
}

fn nearest<'b>(x: Val<'b>, op: &Nn, axes: [Sampling; 2]) -> Option<Val<'b>> {
    let result = x.then(op.clone());
    let numbers = axes.map(|axis| [axis.numerator, axis.denominator, axis.offset]);
    if Device::resizes_by_repeating(&x.shape(), &result.shape(), numbers) {
        return None;
    }
    (1..3).rev().try_fold(x, |x, axis| {
        let Sampling { numerator, denominator, offset, length } = axes[axis - 1];
        let last = x.dim(axis).int()? - 1;
        let nearest = |output: i64| {
            (2 * (output * denominator + offset) + numerator).div_euclid(2 * numerator)
        };
        let positions: Vec<_> =
            (0..length.int()?).map(|output| nearest(output).clamp(0, last)).collect();
        by_slices(x, axis, &positions)
    })
}

/// The elements at known positions along an axis.
fn by_slices<'b>(x: Val<'b>, axis: usize, positions: &[i64]) -> Option<Val<'b>> {
    let times = positions.len() / x.dim(axis).size()?;
    let repeats = |(index, &position): (usize, &i64)| position as usize == index / times;
    if times > 0
        && x.dim(axis) * times == positions.len() as i64
        && positions.iter().enumerate().all(repeats)
    {
        let rows = x.reshape(&[Dim::ONE, x.count(0..axis + 1), x.count(axis + 1..x.rank())]);
        let mut shape = x.shape();
        shape[axis] = positions.len().into();
        return Some(fit_shapes::concat(&vec![rows; times], 2).reshape(&shape));
    }
    let runs: Vec<_> = positions.chunk_by(|a, b| a + 1 == *b).collect();
    let is_inside =
        positions.iter().all(|&position| position >= 0 && Dim::from(position).below(x.dim(axis)));
    (is_inside && runs.len() <= MOST_RUNS).then(|| {
        x.around(axis, |x| {
            let parts: Vec<_> = runs.iter().map(|run| x.section(1, run[0], run.len())).collect();
            fit_shapes::concat(&parts, 1)
        })
    })
}
