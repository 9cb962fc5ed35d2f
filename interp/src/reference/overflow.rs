//! The kernel of [`tosalize_dialects::Op::OverflowCheck`].

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Guards, Result, Scalar, Tensor, Type, bail, check_memory};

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
        (Nn::Reduce { kind: Reduction::Mean, .. }, _) => return Ok(()),
        (Nn::Reduce { kind, axes }, _) => reduced(operands[0].clone(), kind.func(), axes)?,
        (Nn::MatMul { .. }, Some(shape)) => matrix_product(&operands, ty.dtype, &shape)?,
        _ => bail!(Invalid, "an overflow check cannot compute {op:?}"),
    };
    match exact.scalars().all(|value| ty.dtype.narrowed().holds(value.int())) {
        true => Ok(()),
        false => {
            bail!(Undefined, "its {} result overflows the 32 bits that TOSA 1.0 has", ty.dtype)
        }
    }
}

fn reduced(x: Tensor, func: Func, axes: &[usize]) -> Result<Tensor> {
    let dtype = x.dtype();
    let join = |a, b| scalar::apply(func, dtype, &[a, b]);
    axes.iter().try_fold(x, |x, &axis| reduce::along(&x, axis, join))
}

fn matrix_product(operands: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let last = shape.len() - 1;
    let with_axis = |x: &Tensor, axis: usize| {
        x.cast(dtype).reshaped(&[&x.shape()[..axis], &[1], &x.shape()[axis..]].concat())
    };
    let factors = [with_axis(&operands[0], last + 1), with_axis(&operands[1], last - 1)];
    let terms = [&shape[..last], &[operands[0].shape()[last], shape[last]]].concat();
    check_memory(&Type::fixed(dtype, &terms))?;
    let multiply = |x: &[Scalar]| scalar::apply(Func::Mul, dtype, x);
    reduced(elementwise::map(&factors, dtype, &terms, multiply)?, Func::Add, &[last])
}
