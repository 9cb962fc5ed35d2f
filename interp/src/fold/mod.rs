//! Evaluates `nn` operators on known tensors, with the kernels that TOSA's operators use.

mod weights;
mod windows;

use tosalize_dialects::nn::{Func, Nn, Reduction, RescaleRounding};
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Result, Scalar, Tensor, Type};

pub use crate::reference::layout::tiling;
pub use crate::reference::movement::view_change;
use crate::reference::resample::{self, Sample};
use crate::reference::{self, Rules, layout, movement, reduce, scalar, scale};
use windows::{Convolution, with_channels_last};

/// The result of `op`, which has the type `ty`. It is `None` if a size is open, and for control
/// flow and the float composites, which mean their formulas.
pub fn evaluate(op: &Nn, operands: &[Tensor], ty: &Type) -> Option<Result<Tensor>> {
    let shape = &ty.sizes()?;
    Some(Ok(match op {
        &Nn::Map(func) => return Some(map(func, operands, ty.dtype, shape)),
        Nn::Reduce { kind, axes } => return Some(reduce_axes(*kind, &operands[0], axes)),
        &Nn::ArgMax { axis } => reduce::argmax(&operands[0], axis, false).reshaped(shape),
        Nn::MatMul { accumulation } => {
            return Some(matmul(operands, accumulation.zero_points, ty.dtype, shape));
        }
        Nn::Conv { .. } | Nn::ConvTranspose { .. } | Nn::Pool { .. } | Nn::Resize { .. } => {
            return over_an_image(op, operands, ty.dtype, shape);
        }
        &Nn::Rescale { zero_points, to, rounding } => {
            let operands = [0, 1, 2].map(|index| &operands[index]);
            let (zero_points, twice) =
                (zero_points.map(i128::from), rounding == RescaleRounding::Double);
            return Some(scale::rescale_between(operands, zero_points, to, twice, Rules::Lenient));
        }
        Nn::Table => {
            return Some(scale::table(&operands[0], &operands[1], ty.dtype, Rules::Lenient));
        }
        Nn::Scatter => return Some(layout::scatter(operands, Rules::Lenient)),
        &Nn::Unpack { bits } => unpack(&operands[0], bits, shape).cast(ty.dtype),
        Nn::Iota { .. } => Tensor::collect(DType::I32, shape, 0..shape[0]),
        _ => return movement::evaluate(op, operands, shape),
    }))
}

/// The codes, as u8 or as the i8 that holds them.
fn unpack(bytes: &Tensor, bits: u32, shape: &[usize]) -> Tensor {
    let codes = |&byte: &u8| {
        (0..8).step_by(bits as usize).map(move |at| byte >> at << (8 - bits) >> (8 - bits))
    };
    let dtype = if bits == 8 { DType::U8 } else { DType::I8 };
    Tensor::from_vec(dtype, shape, bytes.bytes().iter().flat_map(codes).collect())
}

fn over_an_image(
    op: &Nn,
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
) -> Option<Result<Tensor>> {
    Some(match *op {
        Nn::Conv { layout, ref window, groups, accumulation }
        | Nn::ConvTranspose { layout, ref window, groups, accumulation } => {
            let is_transposed = matches!(op, Nn::ConvTranspose { .. });
            let convolution = Convolution { window, groups, accumulation, is_transposed };
            with_channels_last(layout, operands, shape, |x, shape| {
                Ok(convolution.apply(x, dtype, shape))
            })
        }
        Nn::Pool { kind, layout, ref window, zero_points } => {
            with_channels_last(layout, operands, shape, |x, shape| {
                windows::pool(kind, window, zero_points, &x[0], shape)
            })
        }
        Nn::Resize { layout, bilinear, axes } => {
            with_channels_last(layout, operands, shape, |x, shape| {
                let scale = axes.map(|axis| [axis.numerator, axis.denominator]);
                let offsets = axes.map(|axis| axis.offset);
                let grid = Sample::grid(scale.as_flattened(), &offsets, x[0].shape(), shape);
                Ok(resample::sample(&x[0], &grid, bilinear, dtype, shape))
            })
        }
        _ => return None,
    })
}

/// Applies `func` to each element.
pub fn map(func: Func, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    if let Some(result) = weights::map(func, operands, dtype, shape) {
        return Ok(result);
    }
    let input = operands[0].dtype();
    reference::elementwise::map(operands, dtype, shape, |x| scalar::apply(func, input, x))
}

fn reduce_axes(kind: Reduction, input: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let dtype = input.dtype();
    if let (Reduction::Sum, DType::I32, &[axis], false) = (kind, dtype, axes, input.is_empty()) {
        return Ok(weights::sum_integers(input, axis));
    }
    if input.is_empty() {
        let size = |(axis, &size)| if axes.contains(&axis) { 1 } else { size };
        let shape: Vec<_> = input.shape().iter().enumerate().map(size).collect();
        let values = std::iter::repeat_n(kind.identity(dtype), shape.iter().product());
        return Ok(Tensor::collect(dtype, &shape, values));
    }
    if kind == Reduction::Mean {
        return Ok(mean(input, axes));
    }
    let exact = input.cast(if dtype.is_float() { DType::F64 } else { dtype });
    let join = |a, b| scalar::apply(kind.func(), dtype, &[a, b]);
    Ok(axes.iter().try_fold(exact, |x, &axis| reduce::along(&x, axis, join))?.cast(dtype))
}

/// The sums are wider than any element type, so that they do not overflow.
fn mean(input: &Tensor, axes: &[usize]) -> Tensor {
    let kept = (0..input.shape().len()).filter(|axis| !axes.contains(axis));
    let order: Vec<_> = kept.chain(axes.iter().copied()).collect();
    let rows = input.viewed(&View::dense(input.shape()).transposed(&order));
    let mut shape = input.shape().to_vec();
    let count: usize = axes.iter().map(|&axis| std::mem::replace(&mut shape[axis], 1)).product();
    let mean_of = |row: usize| {
        let values = (0..count).map(|index| rows.get(row * count + index));
        match input.dtype().is_float() {
            true => Scalar::Float(values.map(Scalar::float).sum::<f64>() / count as f64),
            false => Scalar::Int(values.map(Scalar::int).sum::<i128>() / count as i128),
        }
    };
    Tensor::collect(input.dtype(), &shape, (0..input.len() / count).map(mean_of))
}

fn matmul(
    operands: &[Tensor],
    zero_points: [i32; 2],
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let (rank, depth) = (shape.len(), operands[0].shape()[shape.len() - 1]);
    let terms = [shape, &[depth]].concat();
    let [a, b] = [0, 1].map(|side| {
        let mut view = View::dense(operands[side].shape());
        if side == 1 {
            view.shape.swap(rank - 2, rank - 1);
            view.strides.swap(rank - 2, rank - 1);
        }
        view.shape.insert(rank - 1 - side, 1);
        view.strides.insert(rank - 1 - side, 0);
        (view.broadcast(&terms), Scalar::Int(zero_points[side].into()))
    });
    let apply = |func, x, y| scalar::apply(func, dtype, &[x, y]);
    let factor = |side: usize, (view, zero): &(View, Scalar), term| {
        apply(Func::Sub, operands[side].get(view.position(term)), *zero)
    };
    let dot = |index: usize| {
        (index * depth..(index + 1) * depth).try_fold(Scalar::Int(0), |sum, term| {
            apply(Func::Add, sum, apply(Func::Mul, factor(0, &a, term)?, factor(1, &b, term)?)?)
        })
    };
    let sums = (0..shape.iter().product()).map(dot).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::collect(dtype, shape, sums))
}
