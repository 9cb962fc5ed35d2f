//! Activations and products with what an optimizer has fused into them.

use tosalize_dialects::{Result, ensure};
use tosalize_legalize::Val;

use super::plus_optional;
use crate::import::node::Node;
use crate::import::onnx::rules::convolution::convolution;
use crate::import::onnx::rules::linear::gemm;
use crate::import::onnx::rules::named_activations::Activation;
use crate::import::onnx::rules::quantization::Quantized;
use crate::import::onnx::rules::{float_input, shaped_like};
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[
    one("com.microsoft.BiasGelu", 1, |n| with_bias(n, Val::gelu)),
    one("com.microsoft.DynamicQuantizeMatMul", 1, |n| {
        let product =
            Quantized::dynamically(float_input(n)?).matmul(Quantized::of(n, [1, 2, 3], 0));
        Ok(plus_optional(n, product, 4))
    }),
    one("com.microsoft.FastGelu", 1, |n| with_bias(n, Val::gelu_by_tanh)),
    one("com.microsoft.FusedConv", 1, fused_conv),
    one("com.microsoft.FusedGemm", 1, fused_gemm),
    one("com.microsoft.FusedMatMul", 1, fused_matmul),
    one("com.microsoft.Gelu", 1, |n| Ok(float_input(n)?.gelu())),
    one("com.microsoft.MatMulIntegerToFloat", 1, |n| {
        let product = Quantized::of(n, [0, 2, 4], 0).matmul(Quantized::of(n, [1, 3, 5], 0));
        Ok(plus_optional(n, product, 6).cast(n.input(2).dtype()))
    }),
    one("com.microsoft.QuickGelu", 1, |n| {
        Ok(float_input(n)?.in_f32(|x| x * (x * n.float("alpha", 1.702)).sigmoid()))
    }),
    one("com.microsoft.TransposeMatMul", 1, fused_matmul).note("An old name of FusedMatMul."),
];

fn with_bias<'b>(n: &Node<'_, 'b>, activation: fn(Val<'b>) -> Val<'b>) -> Result<Val<'b>> {
    shaped_like(n.x(), float_input(n)?.in_f32(|x| activation(plus_optional(n, x, 1))))
}

fn activated<'b>(n: &Node<'_, 'b>, x: Val<'b>, parameters: [Option<f64>; 2]) -> Result<Val<'b>> {
    match n.get::<&str>("activation").filter(|name| !name.is_empty()) {
        Some(name) => Ok(Activation::named(name, |index| parameters[index])?.apply(x)),
        None => Ok(x),
    }
}

fn fused_conv<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let convolved = convolution(n, float_input(n)?, n.input(1), n.optional(2))?;
    let parameters: Vec<f64> = n.get("activation_params").unwrap_or_default();
    let sum = shaped_like(convolved, plus_optional(n, convolved, 3))?;
    activated(n, sum, [0, 1].map(|index| parameters.get(index).copied()))
}

fn fused_gemm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [alpha, beta, gamma] =
        ["alpha", "beta", "gamma"].map(|name| n.get::<f64>(&format!("activation_{name}")));
    float_input(n)?;
    let is_selu = n.get::<&str>("activation") == Some("Selu");
    activated(n, gemm(n)?, [alpha, if is_selu { gamma } else { beta }])
}

fn fused_matmul<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let operand = |mut x: Val<'b>, side: &str| {
        if n.flag(&format!("transBatch{side}"), false) {
            ensure!(x.rank() >= 3, "{} has no batch to transpose", x.ty());
            x = x.move_axis(0, x.rank() - 2);
        }
        Ok(if n.flag(&format!("trans{side}"), false) && x.rank() > 1 { x.transposed() } else { x })
    };
    let (a, b, alpha) =
        (operand(float_input(n)?, "A")?, operand(n.input(1), "B")?, n.float("alpha", 1.0));
    // A narrow float may be unable to hold the product until it is scaled.
    Ok(if alpha == 1.0 { a.matmul(b) } else { a.in_f32(|a| a.matmul(b.widened()) * alpha) })
}
