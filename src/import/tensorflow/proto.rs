//! The parts of a GraphDef that bear on its meaning, from protobuf's binary form or from its JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::io::protobuf_json::{self, number, numbers, some_number};

pub const STRING: i32 = 7;

/// By their numbers.
pub const TYPE_NAMES: &[&str] = &[
    "DT_INVALID",
    "DT_FLOAT",
    "DT_DOUBLE",
    "DT_INT32",
    "DT_UINT8",
    "DT_INT16",
    "DT_INT8",
    "DT_STRING",
    "DT_COMPLEX64",
    "DT_INT64",
    "DT_BOOL",
    "DT_QINT8",
    "DT_QUINT8",
    "DT_QINT32",
    "DT_BFLOAT16",
    "DT_QINT16",
    "DT_QUINT16",
    "DT_UINT16",
    "DT_COMPLEX128",
    "DT_HALF",
    "DT_RESOURCE",
    "DT_VARIANT",
    "DT_UINT32",
    "DT_UINT64",
    "DT_FLOAT8_E5M2",
    "DT_FLOAT8_E4M3FN",
];

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<Node>,
    #[prost(message, required, tag = "2")]
    pub library: Library,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Library {
    #[prost(message, repeated, tag = "1")]
    pub function: Vec<Function>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Function {
    #[prost(message, required, tag = "1")]
    pub signature: Signature,
    #[prost(message, repeated, tag = "3")]
    #[serde(alias = "nodeDef")]
    pub node_def: Vec<Node>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub ret: BTreeMap<String, String>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Signature {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    #[serde(alias = "inputArg")]
    pub input_arg: Vec<Named>,
    #[prost(message, repeated, tag = "3")]
    #[serde(alias = "outputArg")]
    pub output_arg: Vec<Named>,
}

#[derive(Message, Deserialize)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message, Deserialize)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    #[prost(string, repeated, tag = "3")]
    #[serde(default)]
    pub input: Vec<String>,
    #[prost(btree_map = "string, message", tag = "5")]
    #[serde(default, deserialize_with = "attributes")]
    pub attr: BTreeMap<String, Attribute>,
}

#[derive(PartialEq, Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Attribute {
    #[prost(message, optional, boxed, tag = "1")]
    pub list: Option<Box<List>>,
    #[prost(string, optional, tag = "9")]
    pub placeholder: Option<String>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    #[serde(deserialize_with = "some_text")]
    pub s: Option<Bytes>,
    #[prost(int64, optional, tag = "3")]
    #[serde(deserialize_with = "some_number")]
    pub i: Option<i64>,
    #[prost(float, optional, tag = "4")]
    #[serde(deserialize_with = "some_number")]
    pub f: Option<f32>,
    #[prost(bool, optional, tag = "5")]
    pub b: Option<bool>,
    #[prost(int32, optional, tag = "6")]
    #[serde(deserialize_with = "some_type")]
    pub r#type: Option<i32>,
    #[prost(message, optional, tag = "7")]
    pub shape: Option<Shape>,
    #[prost(message, optional, boxed, tag = "8")]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, tag = "10")]
    pub func: Option<FunctionName>,
}

#[derive(PartialEq, Message, Deserialize)]
pub struct FunctionName {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct List {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    #[serde(deserialize_with = "texts")]
    pub s: Vec<Bytes>,
    #[prost(int64, repeated, tag = "3")]
    #[serde(deserialize_with = "numbers")]
    pub i: Vec<i64>,
    #[prost(float, repeated, tag = "4")]
    #[serde(deserialize_with = "numbers")]
    pub f: Vec<f32>,
    #[prost(int32, repeated, tag = "6")]
    #[serde(deserialize_with = "types")]
    pub r#type: Vec<i32>,
    #[prost(message, repeated, tag = "9")]
    pub func: Vec<FunctionName>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<Size>,
    #[prost(bool, tag = "3")]
    #[serde(alias = "unknownRank")]
    pub unknown_rank: bool,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Size {
    #[prost(int64, tag = "1")]
    #[serde(deserialize_with = "number")]
    pub size: i64,
    #[prost(string, tag = "2")]
    pub name: String,
}

/// A misspelt field would leave a tensor of zeros, so none is let through.
#[derive(PartialEq, Message, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tensor {
    #[prost(int32, tag = "1")]
    #[serde(deserialize_with = "one_type")]
    pub dtype: i32,
    #[prost(message, required, tag = "2")]
    #[serde(alias = "tensorShape")]
    pub tensor_shape: Shape,
    #[prost(bytes = "bytes", tag = "4")]
    #[serde(alias = "tensorContent", deserialize_with = "binary")]
    pub tensor_content: Bytes,
    #[prost(float, repeated, tag = "5")]
    #[serde(alias = "floatVal", deserialize_with = "numbers")]
    pub float_val: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    #[serde(alias = "doubleVal", deserialize_with = "numbers")]
    pub double_val: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    #[serde(alias = "intVal", deserialize_with = "numbers")]
    pub int_val: Vec<i32>,
    #[prost(float, repeated, tag = "9")]
    #[serde(alias = "scomplexVal", deserialize_with = "numbers")]
    pub scomplex_val: Vec<f32>,
    #[prost(double, repeated, tag = "12")]
    #[serde(alias = "dcomplexVal", deserialize_with = "numbers")]
    pub dcomplex_val: Vec<f64>,
    #[prost(int64, repeated, tag = "10")]
    #[serde(alias = "int64Val", deserialize_with = "numbers")]
    pub int64_val: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    #[serde(alias = "boolVal")]
    pub bool_val: Vec<bool>,
    #[prost(int32, repeated, tag = "13")]
    #[serde(alias = "halfVal", deserialize_with = "numbers")]
    pub half_val: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    #[serde(alias = "uint32Val", deserialize_with = "numbers")]
    pub uint32_val: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    #[serde(alias = "uint64Val", deserialize_with = "numbers")]
    pub uint64_val: Vec<u64>,
    #[prost(bytes = "bytes", tag = "18")]
    #[serde(alias = "float8Val", deserialize_with = "binary")]
    pub float8_val: Bytes,
}

fn base64(text: &str) -> Result<Bytes, String> {
    let decoded =
        STANDARD_NO_PAD.decode(text.trim_end_matches('=').replace('-', "+").replace('_', "/"));
    decoded.map(Bytes::from).map_err(|error| format!("bad base64: {error}"))
}

fn binary<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
    base64(&String::deserialize(input)?).map_err(D::Error::custom)
}

/// Base64, or the plain word in a graph that is written by hand. None of the words that operators
/// take is the base64 of printable text.
fn as_text(value: &Value) -> Result<Bytes, String> {
    let text =
        value.as_str().ok_or_else(|| format!("{:.40} is not a string", value.to_string()))?;
    Ok(base64(text)
        .ok()
        .filter(|bytes| bytes.iter().all(|byte| (b' '..=b'~').contains(byte)))
        .unwrap_or_else(|| text.to_owned().into()))
}

fn some_text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Bytes>, D::Error> {
    protobuf_json::one(input, as_text).map(Some)
}

fn texts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Bytes>, D::Error> {
    protobuf_json::each(input, as_text)
}

/// A reference to a tensor counts as the tensor.
fn as_type(value: &Value) -> Result<i32, String> {
    let plain = value.as_str().and_then(|name| name.strip_suffix("_REF")).map(Value::from);
    protobuf_json::as_enum(plain.as_ref().unwrap_or(value), TYPE_NAMES)
}

fn one_type<'de, D: Deserializer<'de>>(input: D) -> Result<i32, D::Error> {
    protobuf_json::one(input, as_type)
}

fn some_type<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i32>, D::Error> {
    one_type(input).map(Some)
}

fn types<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<i32>, D::Error> {
    protobuf_json::each(input, as_type)
}

fn attributes<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Attribute>, D::Error> {
    let attribute = |(name, value): (String, Value)| match Attribute::deserialize(tagged(value)) {
        Ok(attribute) => Ok((name, attribute)),
        Err(error) => {
            Err(D::Error::custom(format!("the attribute {name:?}: {error}, in the node that ends")))
        }
    };
    let mut all = BTreeMap::<String, Value>::deserialize(input)?;
    let dtype = all
        .get("dtype")
        .map_or("DT_FLOAT".into(), |dtype| dtype.get("type").unwrap_or(dtype).clone());
    if let Some(value) =
        all.get_mut("value").filter(|value| !value.is_object() && !value.is_string())
    {
        *value = as_tensor(value, dtype).ok_or_else(|| {
            D::Error::custom(
                "the attribute \"value\": its lists differ in length, in the node that ends",
            )
        })?;
    }
    all.into_iter().map(attribute).collect()
}

/// A constant that is written by hand, as a number or as nested lists of them.
fn as_tensor(value: &Value, dtype: Value) -> Option<Value> {
    let (mut items, mut dim) = (vec![value], vec![]);
    while let Some(Value::Array(first)) = items.first() {
        dim.push(json!({"size": first.len()}));
        let rows = items.iter().map(|row| row.as_array().filter(|row| row.len() == first.len()));
        items = rows.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
    }
    let field = match &items {
        items if items.iter().all(|item| item.is_boolean()) => "boolVal",
        items if items.iter().all(|item| item.is_i64()) => "int64Val",
        _ => "doubleVal",
    };
    Some(json!({"tensor": {"dtype": dtype, "tensorShape": {"dim": dim}, field: items}}))
}

/// Puts a bare value, as a person would write it, under the key of its kind, and drops the
/// fields of a tensor that hold no numbers.
fn tagged(mut value: Value) -> Value {
    const NOT_NUMBERS: &[&str] = &["version", "string", "variant", "resource"];
    if let Some(Value::Object(tensor)) = value.get_mut("tensor") {
        tensor.retain(|field, _| !NOT_NUMBERS.iter().any(|start| field.starts_with(start)));
    }
    let key = |value: &Value| match value {
        Value::Bool(_) => "b",
        Value::Number(number) if number.is_f64() => "f",
        Value::String(text) if text.starts_with("DT_") => "type",
        Value::String(_) => "s",
        _ => "i",
    };
    let under = |key: &str, value: Value| Value::from_iter([(key, value)]);
    match &value {
        Value::Object(_) => value,
        Value::Array(items) => under(
            "list",
            under(items.iter().map(key).find(|&key| key != "i").unwrap_or("i"), value.clone()),
        ),
        _ => under(key(&value), value),
    }
}
