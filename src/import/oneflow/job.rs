//! The parts of a OneFlow Job that bear on its meaning, from protobuf's JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::io::protobuf_json::{self, numbers};

/// By their numbers.
pub const TYPE_NAMES: &[&str] = &[
    "kInvalidDataType",
    "kChar",
    "kFloat",
    "kDouble",
    "kInt8",
    "kInt32",
    "kInt64",
    "kUInt8",
    "kOFRecord",
    "kFloat16",
    "kTensorBuffer",
    "kBFloat16",
    "kBool",
    "kUInt16",
    "kUInt32",
    "kUInt64",
    "kUInt128",
    "kInt16",
    "kInt128",
    "kComplex32",
    "kComplex64",
    "kComplex128",
];

#[derive(Deserialize)]
pub struct Job {
    pub net: Net,
}

#[derive(Deserialize)]
pub struct Net {
    pub op: Vec<Op>,
}

#[derive(Deserialize)]
pub struct Op {
    pub name: String,
    #[serde(alias = "inputConf")]
    pub input_conf: Option<Port>,
    #[serde(alias = "outputConf")]
    pub output_conf: Option<Port>,
    #[serde(alias = "variableConf")]
    pub variable_conf: Option<Blob>,
    #[serde(alias = "userConf")]
    pub user_conf: Option<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub r#in: String,
    #[serde(alias = "blobConf")]
    pub blob_conf: Blob,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Blob {
    pub shape: Shape,
    #[serde(alias = "dataType", deserialize_with = "data_type")]
    pub data_type: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shape {
    #[serde(deserialize_with = "numbers")]
    pub dim: Vec<i64>,
}

#[derive(Deserialize)]
pub struct User {
    #[serde(alias = "opTypeName")]
    pub op_type_name: String,
    #[serde(default)]
    pub input: BTreeMap<String, Tensors>,
    #[serde(default)]
    pub output: BTreeMap<String, Tensors>,
    #[serde(default)]
    pub attr: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tensors {
    pub s: Vec<String>,
}

fn data_type<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i32>, D::Error> {
    protobuf_json::one(input, |value| protobuf_json::as_enum(value, TYPE_NAMES)).map(Some)
}
