//! Operators that have no TOSA form, and those that belong to other runtimes.

use tosalize_dialects::{DType, Diagnostic, Type, problem};

use crate::import::rule::{Rule, random, refused};
use crate::import::shared::SHAPE;

const STRINGS: &str = "it works on strings, which TOSA has no type for";

pub const RULES: &[Rule] = &[
    refused("HASHTABLE_FIND", STRINGS),
    random("MULTINOMIAL", |n| {
        let declared = n.record.outputs.first().and_then(|name| n.declared(name)?.dtype);
        Ok(Type::new(declared.unwrap_or(DType::I64), [n.x().dim(0), n.dim(1)?]))
    }),
    random("RANDOM_STANDARD_NORMAL", |n| Ok(Type::new(DType::F32, n.dims(0)?))),
    random("RANDOM_UNIFORM", |n| Ok(Type::new(DType::F32, n.dims(0)?))),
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
