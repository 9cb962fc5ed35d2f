//! The kernel of [`tosalize_dialects::Op::OverflowCheck`].

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Guards, Result, Tensor, bail, check_memory};

use super::{elementwise, reduce, scalar};

pub fn check(op: &Nn, wide: &[DType], operands: &[Tensor]) -> Result<()> {
    let widen = |(operand, &dtype): (&Tensor, &DType)| match dtype.is_unsigned() {
        true => operand.reinterpreted(dtype.held_in()).cast(dtype),
        false => operand.cast(dtype),
    };
    let operands: Vec<_> = operands.iter().zip(wide).map(widen).collect();
    let types: Vec<_> = operands.iter().map(Tensor::ty).collect();
    let ty = op.infer_single(&types.iter().collect::<Vec<_>>(), &mut Guards::default())?;
    check_memory(&ty)?;
    let input = operands[0].dtype();
    let exact = match (op, ty.sizes()) {
        _ if operands[0].is_empty() => return Ok(()),
        (&Nn::Map(func), Some(shape)) => {
            elementwise::map(&operands, ty.dtype, &shape, |x| scalar::apply(func, input, x))?
        }
        (Nn::Reduce { kind: Reduction::Sum, axes }, _) => {
            let add = |a, b| scalar::apply(Func::Add, input, &[a, b]);
            axes.iter().try_fold(operands[0].clone(), |x, &axis| reduce::along(&x, axis, add))?
        }
        _ => bail!(Invalid, "an overflow check cannot compute {op:?}"),
    };
    match exact.scalars().all(|value| ty.dtype.narrowed().holds(value.int())) {
        true => Ok(()),
        false => {
            bail!(Undefined, "its {} result overflows the 32 bits that TOSA 1.0 has", ty.dtype)
        }
    }
}
