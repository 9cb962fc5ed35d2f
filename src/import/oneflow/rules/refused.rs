//! Operators that have no TOSA form.

use tosalize_dialects::{Result, Type};

use super::{dims, result_type};
use crate::import::node::Node;
use crate::import::rule::{Rule, random, refused};
use crate::import::shared::SHAPE;

pub const RULES: &[Rule] = &[
    refused("argwhere", SHAPE),
    refused("dropout", "its result is random, since the module was not exported in `eval()` mode"),
    random("normal", drawn),
    random("uniform", drawn),
    random("uniform_int", drawn),
];

fn drawn(n: &Node) -> Result<Type> {
    Ok(Type::new(result_type(n)?, dims(n, "shape")?))
}
