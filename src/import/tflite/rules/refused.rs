//! Operators that have no TOSA form, and those that belong to other runtimes.

use tosalize_dialects::{Diagnostic, problem};

use crate::import::rule::{Rule, refused};
use crate::import::shared::{RANDOM, SHAPE};

const STRINGS: &str = "it works on strings, which TOSA has no type for";

pub const RULES: &[Rule] = &[
    refused("HASHTABLE_FIND", STRINGS),
    refused("MULTINOMIAL", RANDOM),
    refused("RANDOM_STANDARD_NORMAL", RANDOM),
    refused("RANDOM_UNIFORM", RANDOM),
    refused("SKIP_GRAM", STRINGS),
    refused("UNIQUE", SHAPE),
];

/// What stands against a custom operator that is the mark of another tool.
pub fn foreign(operator: &str) -> Option<Diagnostic> {
    let name = operator.strip_prefix("CUSTOM.")?;
    let compiler = match name {
        "ethos-u" => "Vela",
        "edgetpu-custom-op" => "the Edge TPU compiler",
        "NeutronGraph" => "NXP's Neutron converter",
        "DISPATCH_OP" => "LiteRT for an NPU",
        _ => {
            let original = name.strip_prefix("Flex")?;
            let problem = problem!(
                Unsupported,
                "it is a Flex operator: LiteRT hands it to TensorFlow, as {original:?}"
            );
            return Some(problem.remedy(
                "convert the model without SELECT_TF_OPS, or give tosalize the frozen TensorFlow graph",
            ));
        }
    };
    let problem = problem!(
        Unsupported,
        "the model has already been compiled by {compiler}, and the custom operator {name:?} holds only the device's commands"
    );
    Some(problem.remedy("use the .tflite that it was compiled from"))
}
