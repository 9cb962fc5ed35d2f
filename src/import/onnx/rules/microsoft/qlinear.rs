//! The operators that ONNX Runtime's static quantizer writes.

use tosalize_dialects::{Result, ensure};
use tosalize_legalize::Val;

use crate::import::node::{Node, axis_in};
use crate::import::onnx::rules::linear::general_product;
use crate::import::onnx::rules::pooling::average_pool;
use crate::import::onnx::rules::quantization::{
    dequantize_linear, quantize_linear, real, real_bias, requantized,
};
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[
    one("com.microsoft.DequantizeLinear", 1, dequantize_linear),
    one("com.microsoft.QGemm", 1, gemm),
    one("com.microsoft.QLinearAdd", 1, |n| {
        Ok(requantized(n, real(n, 0, 0) + real(n, 3, 0), 6, n.x().dtype()))
    }),
    one("com.microsoft.QLinearAveragePool", 1, |n| pool(n, |x| average_pool(n, x))),
    one("com.microsoft.QLinearConcat", 1, concat),
    one("com.microsoft.QLinearGlobalAveragePool", 1, |n| pool(n, |x| Ok(x.mean(2..x.rank())))),
    one("com.microsoft.QLinearLeakyRelu", 1, |n| {
        function(n, |x| Ok(x.leaky_relu(n.float("alpha", 0.01))))
    }),
    one("com.microsoft.QLinearMul", 1, |n| {
        Ok(requantized(n, real(n, 0, 0) * real(n, 3, 0), 6, n.x().dtype()))
    }),
    one("com.microsoft.QLinearSigmoid", 1, |n| function(n, |x| Ok(x.sigmoid()))),
    one("com.microsoft.QLinearSoftmax", 1, |n| function(n, |x| softmax(n, x))),
    one("com.microsoft.QLinearWhere", 1, |n| {
        Ok(requantized(n, n.x().select(real(n, 1, 0), real(n, 4, 0)), 7, n.input(1).dtype()))
    }),
    one("com.microsoft.QuantizeLinear", 1, quantize_linear).quantizing(),
];

fn function<'b>(
    n: &Node<'_, 'b>,
    formula: impl FnOnce(Val<'b>) -> Result<Val<'b>>,
) -> Result<Val<'b>> {
    Ok(requantized(n, formula(real(n, 0, 0))?, 3, n.x().dtype()))
}

fn pool<'b>(n: &Node<'_, 'b>, formula: impl FnOnce(Val<'b>) -> Result<Val<'b>>) -> Result<Val<'b>> {
    let channels = if n.flag("channels_last", false) { n.x_of_rank(3)?.rank() - 1 } else { 1 };
    function(n, |x| Ok(formula(x.move_axis(channels, 1))?.move_axis(1, channels)))
}

/// It has the meaning that Softmax has in the opset that it names.
fn softmax<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Result<Val<'b>> {
    let axis = n.axis("axis", -1, x.rank())?;
    Ok(if n.need::<i64>("opset")? < 13 { x.merge(axis..x.rank()) } else { x }
        .softmax(axis)
        .reshape(&x.shape()))
}

fn concat<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let parts: Vec<_> =
        (2..n.record.inputs.len()).step_by(3).map(|first| real(n, first, 0)).collect();
    ensure!(!parts.is_empty(), "it has nothing to join");
    Ok(requantized(
        n,
        n.builder.concat(&parts, axis_in(n.need("axis")?, parts[0].rank())?),
        0,
        n.input(2).dtype(),
    ))
}

/// Without a scale for the result, that is a float.
fn gemm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let product =
        general_product(n, real(n, 0, 0), real(n, 3, usize::from(n.flag("transB", false))))?;
    let sum =
        n.optional(6).map_or(product, |bias| product + real_bias(n, bias) * n.float("alpha", 1.0));
    Ok(if n.optional(7).is_some() { requantized(n, sum, 7, n.x().dtype()) } else { sum })
}
