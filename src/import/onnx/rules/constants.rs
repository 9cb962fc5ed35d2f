//! Operators that make a tensor from attributes or from sizes.

use tosalize_dialects::{Constant, DType, Dim, Result, Scalar, Tensor, bail, ensure};
use tosalize_legalize::Val;

use super::dtype_or;
use crate::import::node::Node;
use crate::import::rule::{Rule, cannot, one};

pub const RULES: &[Rule] = &[
    one("Constant", 1, constant),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like),
    one("NonZero", 9, non_zero).note("Only of a constant."),
    one("Range", 11, range),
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
    let diagonal = n.int("k", 0).clamp(i32::MIN.into(), i32::MAX.into());
    Ok(n.x().diagonal_offsets().equal(diagonal).cast(dtype_or(n, "dtype", n.x().dtype())?))
}

fn non_zero<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let x = n.constant(0)?.tensor();
    let hits: Vec<_> = (0..x.len()).filter(|&index| x.get(index).float() != 0.0).collect();
    let coordinates = (0..x.shape().len()).flat_map(|axis| {
        let (size, stride) = (x.shape()[axis], x.shape()[axis + 1..].iter().product::<usize>());
        hits.iter().map(move |hit| hit / stride % size)
    });
    Ok(n.builder.constant(Tensor::collect(DType::I64, &[x.shape().len(), hits.len()], coordinates)))
}

fn range<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [start, _, delta] = n.inputs().map(|value| value.reshape(&[]));
    ensure!(!delta.is_known(|delta| delta.float() == 0.0), "the step of a range is 0");
    let count = match start.dtype() {
        dtype if dtype.is_float() => {
            let span = Scalar::Float(n.real(1)? - n.real(0)?).cast(dtype).float();
            Dim::from((span / n.real(2)?).ceil() as i64)
        }
        _ => match n.number(2)? {
            step @ 1.. => (n.dim(1)? - n.dim(0)?).div_ceil(step),
            step => (n.dim(0)? - n.dim(1)?).div_ceil(-Dim::from(step)),
        },
    };
    if !count.is_defined() {
        bail!(Limit, "the length of the range overflows");
    }
    Ok(start
        .in_f32(|start| start + n.builder.iota(count.max(0)).cast(start.dtype()) * delta.widened()))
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
