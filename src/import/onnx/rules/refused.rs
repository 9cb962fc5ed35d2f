//! Operators that have no TOSA form.

use tosalize_dialects::{DType, Dim, Result, Type};

use super::dtype_or;
use crate::import::node::Node;
use crate::import::rule::{Rule, random, refused};
use crate::import::shared::SHAPE;

const STRINGS: &str = "TOSA has no string type";

pub const RULES: &[Rule] = &[
    random("Bernoulli", like_input),
    refused("ImageDecoder", SHAPE),
    random("Multinomial", samples),
    random("RandomNormal", of_given_shape),
    random("RandomNormalLike", like_input),
    random("RandomUniform", of_given_shape),
    random("RandomUniformLike", like_input),
    refused("RegexFullMatch", STRINGS),
    refused("StringConcat", STRINGS),
    refused("StringNormalizer", STRINGS),
    refused("StringSplit", STRINGS),
    refused("Unique", SHAPE),
];

fn like_input(n: &Node) -> Result<Type> {
    Ok(n.x().ty().with_dtype(dtype_or(n, "dtype", n.x().dtype())?))
}

fn of_given_shape(n: &Node) -> Result<Type> {
    Ok(Type::fixed(dtype_or(n, "dtype", DType::F32)?, &n.need::<Vec<usize>>("shape")?))
}

fn samples(n: &Node) -> Result<Type> {
    let count = Dim::from(n.get::<usize>("sample_size").unwrap_or(1));
    Ok(Type::new(dtype_or(n, "dtype", DType::I32)?, [n.x().dim(0), count]))
}
