//! Operators that make a tensor from attributes or from sizes.

use tosalize_dialects::{Constant, DType, Result, Tensor, ensure};
use tosalize_legalize::Val;

use super::dtype_or;
use crate::import::node::Node;
use crate::import::rule::{Rule, cannot, one};
use crate::import::shared::{BOUNDED, range};

pub const RULES: &[Rule] = &[
    one("Constant", 1, constant),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like),
    one("NonZero", 9, non_zero).note(BOUNDED),
    one("Range", 11, |n| range(n.ignore(&["stash_type"]))),
    one("Shape", 1, shape),
    one("Size", 1, |n| Ok(n.builder.dims(DType::I64, &[], &[n.x().len()]))),
];

fn constant<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let b = n.builder;
    if let Some(tensor) = n.get::<Result<Constant>>("value").or_else(|| n.get("sparse_value")) {
        return Ok(b.constant(tensor?));
    }
    (n.get::<f64>("value_float").map(|value| b.scalar(DType::F32, value)))
        .or_else(|| n.get::<i64>("value_int").map(|value| b.scalar(DType::I64, value)))
        .or_else(|| n.get::<Vec<f64>>("value_floats").map(|values| b.vector(DType::F32, values)))
        .or_else(|| n.get::<Vec<i64>>("value_ints").map(|values| b.vector(DType::I64, values)))
        .ok_or_else(|| cannot("it has no value, or one that is a string"))
}

fn constant_of_shape<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let value: Constant =
        n.get("value").unwrap_or_else(|| Ok(Tensor::scalar(DType::F32, 0).into()))?;
    Ok(n.builder.constant(value).reshape(&[]).broadcast_to(&n.dims(0)?))
}

fn eye_like<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    ensure!(n.x().rank() == 2, "{} is not a matrix", n.x().ty());
    let diagonal = n.int("k", 0).clamp(i32::MIN.into(), i32::MAX.into());
    Ok(n.x().diagonal_offsets().equal(diagonal).cast(dtype_or(n, "dtype", n.x().dtype())?))
}

fn non_zero<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    // As in ONNX Runtime, a scalar counts as a vector.
    Ok(n.x().with_rank(1).non_zero_coordinates().transposed())
}

fn shape<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let shape = n.x().shape();
    Ok(n.builder.dims(DType::I64, &[shape.len()], &shape).slice(
        0,
        n.int("start", 0).into(),
        n.int("end", i64::MAX).into(),
        1,
    ))
}
