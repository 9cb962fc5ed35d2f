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

/// The inputs that an operator changes in place. Its rule gives their new values after its results.
pub fn changed_inputs(operator: &str, input_count: usize) -> &'static [usize] {
    match operator {
        "RNN" | "SVDF" | "UNIDIRECTIONAL_SEQUENCE_RNN" => &[4],
        "BIDIRECTIONAL_SEQUENCE_RNN" => &[4, 8],
        "LSTM" if input_count == 5 => &[1, 4],
        "LSTM" | "UNIDIRECTIONAL_SEQUENCE_LSTM" => &[18, 19],
        "BIDIRECTIONAL_SEQUENCE_LSTM" => &[35, 36, 37, 38],
        _ => &[],
    }
}
