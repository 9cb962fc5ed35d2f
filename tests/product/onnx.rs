//! Writes small ONNX models.

use prost::encoding::{bytes, float, int64, string};
use serde_json::Value;
use tosalize::Model;

pub const F32: i64 = 1;
pub const U8: i64 = 2;
pub const I64: i64 = 7;

#[derive(Clone, Default)]
pub struct Onnx {
    /// The fields of the graph, as they are encoded.
    fields: Vec<u8>,
    /// A line for each input, constant and node.
    pub listing: String,
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn int(mut self, tag: u32, value: i64) -> Message {
        int64::encode(tag, &value, &mut self.0);
        self
    }

    fn text(mut self, tag: u32, value: &str) -> Message {
        string::encode(tag, &value.to_owned(), &mut self.0);
        self
    }

    fn with(mut self, tag: u32, inner: Message) -> Message {
        bytes::encode(tag, &inner.0, &mut self.0);
        self
    }
}

fn message() -> Message {
    Message::default()
}

fn type_name(dtype: i64) -> String {
    let known = [(F32, "f32"), (U8, "u8"), (I64, "i64")].into_iter().find(|row| row.0 == dtype);
    known.map_or_else(|| format!("type {dtype}"), |row| row.1.into())
}

fn attribute(name: &str, value: &Value) -> Message {
    let mut named = message().text(1, name);
    match value {
        Value::String(text) => named.text(4, text).int(20, 3),
        Value::Array(items) => {
            items.iter().fold(named, |all, item| all.int(8, item.as_i64().unwrap())).int(20, 7)
        }
        _ if value.is_f64() => {
            float::encode(2, &(value.as_f64().unwrap() as f32), &mut named.0);
            named.int(20, 1)
        }
        _ => named.int(3, value.as_i64().unwrap()).int(20, 2),
    }
}

/// Values between 0.25 and 1.25, of either sign if `signed`, which depend only on the count.
pub fn values(count: usize, signed: bool) -> Vec<f32> {
    let value = |index: usize| {
        (0.25 + (index * 37 % 64) as f32 / 64.0) * if signed && index % 3 == 1 { -1.0 } else { 1.0 }
    };
    (0..count).map(value).collect()
}

impl Onnx {
    fn add(mut self, tag: u32, field: Message) -> Onnx {
        self.fields.extend(message().with(tag, field).0);
        self
    }

    fn listed(mut self, line: String) -> Onnx {
        self.listing += &(line + "\n");
        self
    }

    /// `shape` is as in `batch 3 8 8`.
    pub fn input(self, name: &str, dtype: i64, shape: &str) -> Onnx {
        let size = |size: &str| {
            size.parse().map_or_else(|_| message().text(2, size), |size| message().int(1, size))
        };
        let line = format!("input {name}: {}[{}]", type_name(dtype), shape.replace(' ', ", "));
        let shape =
            shape.split_whitespace().fold(message(), |shape, word| shape.with(1, size(word)));
        self.listed(line).add(
            11,
            message()
                .text(1, name)
                .with(2, message().with(1, message().int(1, dtype).with(2, shape))),
        )
    }

    fn constant(self, name: &str, dtype: i64, shape: &[usize], data: Vec<u8>) -> Onnx {
        let tensor = shape.iter().fold(message(), |tensor, &size| tensor.int(1, size as i64));
        self.listed(format!("constant {name}: {}{shape:?}", type_name(dtype)))
            .add(5, tensor.int(2, dtype).text(8, name).with(9, Message(data)))
    }

    pub fn floats(self, name: &str, shape: &[usize], values: &[f32]) -> Onnx {
        self.constant(
            name,
            F32,
            shape,
            values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        )
    }

    /// A vector is positive, so that it can be a variance.
    pub fn weight(self, name: &str, shape: &[usize]) -> Onnx {
        self.floats(name, shape, &values(shape.iter().product(), shape.len() > 1))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Onnx {
        self.constant(
            name,
            I64,
            &[values.len()],
            values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        )
    }

    /// `line` is as in `y = Conv x w`, or `y = com.example:Swish x`. The node has its result's name.
    pub fn node(self, line: &str, attributes: Value) -> Onnx {
        let words: Vec<_> = line.split_whitespace().collect();
        let (domain, operator) = words[2].split_once(':').unwrap_or(("", words[2]));
        let node =
            words[3..].iter().fold(message(), |node, input| node.text(1, input.trim_matches('-')));
        let node = node.text(2, words[0]).text(3, words[0]).text(4, operator).text(7, domain);
        let line = if attributes.is_null() { line.into() } else { format!("{line} {attributes}") };
        self.listed(line).add(
            1,
            attributes
                .as_object()
                .into_iter()
                .flatten()
                .fold(node, |node, (name, value)| node.with(5, attribute(name, value))),
        )
    }

    pub fn op(self, line: &str) -> Onnx {
        self.node(line, Value::Null)
    }

    pub fn returning(self, outputs: &str) -> Model {
        let graph = outputs
            .split_whitespace()
            .fold(self, |graph, name| graph.add(12, message().text(1, name)));
        Model::from_bytes(
            message().int(1, 8).with(7, Message(graph.fields)).with(8, message().int(2, 17)).0,
        )
    }
}
