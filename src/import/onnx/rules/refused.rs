//! Operators that have no TOSA form.

use crate::import::rule::{Rule, refused};

const RANDOM: &str = "its result is random, and TOSA has no random numbers";
const STRINGS: &str = "TOSA has no string type";
const SHAPE: &str = "the shape of its result depends on the data, and TOSA's shapes cannot";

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
