//! The domain `com.microsoft`, which ONNX Runtime's exporters, optimizers and quantizers write.
//! Where its documents are silent, an operator means what its kernel for the CPU computes.

pub mod attention;
pub mod block_weights;
pub mod fused;
pub mod grouped_attention;
mod key_value_cache;
pub mod norms;
pub mod qlinear;

use tosalize_legalize::Val;

use crate::import::node::Node;

/// Adds the input at `index`, if it is given.
fn plus_optional<'b>(n: &Node<'_, 'b>, x: Val<'b>, index: usize) -> Val<'b> {
    n.optional(index).map_or(x, |term| x + term.cast(x.dtype()))
}

/// The factor of attention's scores. Zero stands for the default.
fn attention_scale(n: &Node) -> Option<f64> {
    n.get("scale").filter(|&scale| scale != 0.0)
}
