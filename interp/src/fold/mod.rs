//! Evaluates `nn` operators on known tensors, with the kernels that TOSA's operators use.

mod weights;
mod windows;

use tosalize_dialects::nn::{Func, Nn, Reduction, RescaleRounding};
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Dim, Guards, Result, Scalar, Tensor, Type, bail, check_memory};

pub use crate::reference::layout::tiling;
use crate::reference::resample::{self, Sample};
use crate::reference::{self, Rules, layout, reduce, scalar, scale};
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
        Nn::Reshape { .. } => operands[0].reshaped(shape),
        Nn::Tile { .. } => layout::tile(&operands[0], shape),
        &Nn::Concat { axis } => layout::concat(operands, axis, shape),
        Nn::Pad { pads, value } => {
            let before = pads.iter().map(|pad| pad[0].size()).collect::<Option<Vec<_>>>()?;
            layout::pad(&operands[0], &before, *value, shape)
        }
        &Nn::Gather { axis, batch } => {
            return Some(layout::gather(&operands[0], &operands[1], axis, batch, shape));
        }
        Nn::Scatter => return Some(layout::scatter(operands, Rules::Lenient)),
        Nn::Iota { .. } => Tensor::collect(DType::I32, shape, 0..shape[0]),
        _ => operands.first()?.viewed(&view_change(op)?(View::dense(operands[0].shape()))),
    }))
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

/// What an operator does to a view, if that is all it does.
pub fn view_change(op: &Nn) -> Option<Box<dyn Fn(View) -> View + '_>> {
    let sizes = |dims: &[Dim]| dims.iter().map(|dim| dim.size()).collect::<Option<Vec<_>>>();
    Some(match op {
        Nn::Transpose { perm } => Box::new(|view| view.transposed(perm)),
        &Nn::Reverse { axis } => Box::new(move |view| view.reversed(axis)),
        Nn::Slice { start, size, step } => {
            let (start, size) = (sizes(start)?, sizes(size)?);
            let slice =
                move |view: View, a: usize| view.sliced(a, start[a], size[a], step[a] as isize);
            Box::new(move |view| (0..step.len()).fold(view, &slice))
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
    let exact = input.cast(if dtype.is_float() { DType::F64 } else { dtype });
    let join = |a, b| scalar::apply(kind.func(), dtype, &[a, b]);
    let total = axes.iter().try_fold(exact, |x, &axis| reduce::along(&x, axis, join))?;
    if kind != Reduction::Mean {
        return Ok(total.cast(dtype));
    }
    let count = Scalar::from(input.len() / total.len().max(1));
    reference::elementwise::map(std::slice::from_ref(&total), dtype, total.shape(), |x| {
        scalar::apply(Func::Div, dtype, &[x[0], count])
    })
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

/// The kernel of [`tosalize_dialects::Op::OverflowCheck`].
pub(crate) fn check_overflow(op: &Nn, wide: &[DType], operands: &[Tensor]) -> Result<()> {
    let widen = |(operand, &dtype): (&Tensor, &DType)| match dtype.is_unsigned() {
        true => operand.reinterpreted(dtype.held_in()).cast(dtype),
        false => operand.cast(dtype),
    };
    let operands: Vec<_> = operands.iter().zip(wide).map(widen).collect();
    let types: Vec<_> = operands.iter().map(Tensor::ty).collect();
    let ty = op.infer_single(&types.iter().collect::<Vec<_>>(), &mut Guards::default())?;
    check_memory(&ty)?;
    let Some(exact) = evaluate(op, &operands, &ty).transpose()? else {
        bail!(Invalid, "an overflow check cannot compute {op:?}");
    };
    match exact.scalars().all(|value| ty.dtype.narrowed().holds(value.int())) {
        true => Ok(()),
        false => {
            bail!(Undefined, "its {} result overflows the 32 bits that TOSA 1.0 has", ty.dtype)
        }
    }
}
