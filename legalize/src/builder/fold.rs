//! Constant folding, through the interpreter's kernels. Work on weights is put off until they are
//! read, and nothing is folded into a constant much larger than its operands.

use tosalize_dialects::nn::{Func, Nn, Span};
use tosalize_dialects::{Constant, DType, Tensor, Type};
use tosalize_interp::fold::{evaluate, map, tiling, view_change};

use super::{Builder, Val};

/// A result may be this large whatever its operands are.
const FREE_ELEMENTS: usize = 1 << 20;
/// The most elements, or multiplications, that one fold takes on at once.
const MOST_WORK: usize = 1 << 24;

/// Whether the operator becomes a constant if its operands are constants of moderate size.
pub fn can_fold(op: &Nn, result: DType) -> bool {
    match op {
        // Whether weights stay integers is for the passes to decide.
        Nn::Map(func) => *func != Func::Dequantize,
        Nn::Reduce { .. } | Nn::ArgMax { .. } | Nn::MatMul { .. } | Nn::Iota { .. } => true,
        Nn::Rescale { .. } | Nn::Table => true,
        // One of floats would round otherwise than the kernels that run it.
        Nn::Conv { window, .. } | Nn::ConvTranspose { window, .. } | Nn::Pool { window, .. } => {
            let has_fixed_pads = |span: &Span| span.before.int().and(span.after.int()).is_some();
            result.is_integer() && window.iter().all(has_fixed_pads)
        }
        _ => op.moves_data(),
    }
}

pub fn fold<'b>(b: &'b Builder, op: &Nn, operands: &[Val<'b>], ty: &Type) -> Option<Val<'b>> {
    (operands.iter().all(|operand| operand.is_constant()) && can_fold(op, ty.dtype))
        .then_some(())?;
    // A device reads a narrow constant through its RESCALE, as it does any other operand.
    let widens =
        matches!(op, Nn::Rescale { to: DType::I32, .. }) && operands[0].dtype().bits() <= 16;
    if widens && b.target().device.fuses_rescales {
        return None;
    }
    let constants: Vec<_> = operands.iter().flat_map(|operand| operand.constant()).collect();
    let shape = ty.sizes()?;
    if let Some(moved) = constants.first().and_then(|constant| moved(op, constant, &shape)) {
        return Some(b.constant(moved));
    }
    let (size, stored) =
        (shape.iter().product::<usize>(), constants.iter().map(Constant::len).sum::<usize>());
    let work = match *op {
        Nn::Map(func)
            if ty.dtype.is_float() && !b.optimizes() && !matches!(func, Func::Cast { .. }) =>
        {
            return None;
        }
        _ if size > stored.max(FREE_ELEMENTS) => return None,
        Nn::Map(func) if !matches!(func, Func::Div | Func::Rem) || ty.dtype.is_float() => {
            let stretched =
                constants.iter().map(|each| each.viewed(&|view| view.broadcast(&shape))).collect();
            let dtype = ty.dtype;
            let formula = move |x: &[Tensor]| {
                map(func, x, dtype, x[0].shape()).expect("only integer division fails")
            };
            return Some(b.constant(Constant::computed(dtype, &shape, stretched, formula)));
        }
        Nn::MatMul { .. } => {
            size.saturating_mul(constants[0].shape()[shape.len() - 1]).saturating_mul(16)
        }
        Nn::Conv { .. } | Nn::ConvTranspose { .. } => {
            size.saturating_mul(constants[1].len() / constants[1].shape()[0]).saturating_add(stored)
        }
        Nn::Pool { ref window, .. } => {
            window.iter().fold(size, |work, span| work.saturating_mul(span.size))
        }
        _ => stored,
    };
    let tensors: Vec<_> =
        (work <= MOST_WORK).then(|| constants.iter().map(Constant::tensor).collect())?;
    Some(b.or_poison(evaluate(op, &tensors, ty)?.map(|tensor| b.constant(tensor))))
}

fn moved(op: &Nn, constant: &Constant, shape: &[usize]) -> Option<Constant> {
    match op {
        Nn::Reshape { .. } => Some(constant.reshaped(shape)),
        Nn::Map(Func::Cast { to: DType::I8 }) if constant.dtype() == DType::U8 => {
            constant.reinterpreted(DType::I8)
        }
        Nn::Tile { .. } => {
            let broadcasts =
                constant.shape().iter().zip(shape).all(|(from, to)| *from == 1 || from == to);
            let cheap = broadcasts || shape.iter().product::<usize>() <= FREE_ELEMENTS;
            cheap.then(|| constant.viewed(&|view| tiling(&view, shape)).reshaped(shape))
        }
        _ => Some(constant.viewed(&view_change(op)?)),
    }
}
