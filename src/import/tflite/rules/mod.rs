//! What each TFLite operator means, by family. A rule chooses between the float formula and the
//! kernel for quantized integers.

mod activations;
mod arrays;
mod control_flow;
mod detection;
mod elementwise;
mod linear;
mod lstm;
mod operands;
mod recurrent;
mod reduction;
mod refused;
mod stablehlo;
mod windows;

pub use refused::foreign;
use tosalize_dialects::Result;
use tosalize_legalize::Val;

use crate::import::node::Node;
use crate::import::rule::{Rule, borrowed};
use crate::import::tensorflow;

pub const RULES: &[&[Rule]] = &[
    activations::RULES,
    arrays::RULES,
    control_flow::RULES,
    detection::RULES,
    elementwise::RULES,
    linear::RULES,
    lstm::RULES,
    recurrent::RULES,
    reduction::RULES,
    refused::RULES,
    stablehlo::RULES,
    windows::RULES,
];

/// These are applied to the real and the imaginary part of a complex tensor, each on its own.
pub const COMPLEX_MOVERS: &[&str] = &[
    "CONCATENATION",
    "EXPAND_DIMS",
    "GATHER",
    "PACK",
    "RESHAPE",
    "SLICE",
    "SPLIT",
    "SQUEEZE",
    "STRIDED_SLICE",
    "TILE",
    "TRANSPOSE",
    "UNPACK",
];
/// These get the two parts as two inputs.
pub const COMPLEX_READERS: &[&str] = &["COMPLEX_ABS", "IMAG", "REAL"];

/// An operator that means what one of TensorFlow's does.
const fn as_tensorflow(operator: &'static str, theirs: &str) -> Rule {
    borrowed(operator, tensorflow::FRONT_END.rules, theirs).note("")
}

/// The one result of a rule, for another rule that builds on it.
fn result_of<'b>(n: &Node<'_, 'b>, rule: Rule) -> Result<Val<'b>> {
    rule.apply(n)?[0].tensor()
}
