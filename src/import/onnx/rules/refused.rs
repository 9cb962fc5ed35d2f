//! Operators that have no TOSA form.

use crate::import::rule::{Rule, refused};
use crate::import::shared::{RANDOM, SHAPE};

const STRINGS: &str = "TOSA has no string type";

pub const RULES: &[Rule] = &[
    refused("Bernoulli", RANDOM),
    refused("ImageDecoder", SHAPE),
    refused("Multinomial", RANDOM),
    refused("NonMaxSuppression", SHAPE),
    refused("RandomNormal", RANDOM),
    refused("RandomNormalLike", RANDOM),
    refused("RandomUniform", RANDOM),
    refused("RandomUniformLike", RANDOM),
    refused("RegexFullMatch", STRINGS),
    refused("StringConcat", STRINGS),
    refused("StringNormalizer", STRINGS),
    refused("StringSplit", STRINGS),
    refused("Unique", SHAPE),
];
