//! Gives TOSA's operators that move data their `nn` forms, and computes those.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::strided::View;
use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{Dim, Result, Tensor};

use super::layout;

/// The `nn` operator that moves data as `op` does, given the values of its shape operands.
pub fn as_movement(op: &TosaOp, operands: &[Tensor]) -> Option<Nn> {
    let dims = |index: usize| operands[index].ints().into_iter().map(Dim::from).collect::<Vec<_>>();
    Some(match op.code {
        Opcode::Concat => Nn::Concat { axis: op.axis() },
        Opcode::Reverse => Nn::Reverse { axis: op.axis() },
        Opcode::Transpose => Nn::Transpose { perm: op.sizes("perms") },
        Opcode::Gather => Nn::Gather { axis: 1, batch: 1 },
        Opcode::Tile => Nn::Tile { multiples: dims(1) },
        Opcode::Pad => Nn::Pad { pads: dims(1).as_chunks().0.to_vec(), value: operands[2].get(0) },
        Opcode::Slice => {
            Nn::Slice { start: dims(1), size: dims(2), step: vec![1; operands[1].len()] }
        }
        _ => return None,
    })
}

/// It is `None` for an operator that does not move data, and if a size is open or negative.
pub fn evaluate(op: &Nn, operands: &[Tensor], shape: &[usize]) -> Option<Result<Tensor>> {
    Some(Ok(match op {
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
        _ => operands.first()?.viewed(&view_change(op)?(View::dense(operands[0].shape()))),
    }))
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
