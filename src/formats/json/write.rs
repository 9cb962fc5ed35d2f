//! Writes TOSA JSON, with one operator or tensor on each line.

use std::io::{self, Write};

use serde_json::{Value as Json, json};
use tosalize_dialects::Constant;
use tosalize_dialects::tosa::{Attr, AttrKind};

use crate::formats::data;
use crate::formats::document::{self, Block, Document, FileVersion, Operator, Tensor};

pub fn write(document: &Document, out: &mut dyn Write) -> io::Result<()> {
    let FileVersion { major, minor, patch, draft } = document.version;
    let version = format!(r#""_major": {major}, "_minor": {minor}, "_patch": {patch}"#);
    write!(out, "{{\n  \"version\": {{{version}, \"_draft\": {draft}}},\n  \"regions\": ")?;
    lines(out, "  ", &document.blocks, region)?;
    writeln!(out, "\n}}")
}

fn lines<T>(
    out: &mut dyn Write,
    indent: &str,
    items: impl IntoIterator<Item = T>,
    line: fn(&mut dyn Write, T) -> io::Result<()>,
) -> io::Result<()> {
    let mut separator = "[";
    for item in items {
        write!(out, "{separator}\n{indent}  ")?;
        line(out, item)?;
        separator = ",";
    }
    if separator == "[" { write!(out, "[]") } else { write!(out, "\n{indent}]") }
}

fn region(out: &mut dyn Write, block: &Block) -> io::Result<()> {
    const INDENT: &str = "      ";
    let (name, (tensors, shapes)) = (json!(block.name), block.tensors_and_shapes());
    write!(out, "{{\"name\": {name}, \"blocks\": [{{\n{INDENT}\"name\": {name}")?;
    write!(out, ",\n{INDENT}\"inputs\": {}", json!(block.inputs))?;
    write!(out, ",\n{INDENT}\"outputs\": {}", json!(block.outputs))?;
    write!(out, ",\n{INDENT}\"operators\": ")?;
    lines(out, INDENT, &block.operators, operator)?;
    write!(out, ",\n{INDENT}\"shapes\": ")?;
    lines(out, INDENT, shapes, shape)?;
    write!(out, ",\n{INDENT}\"tensors\": ")?;
    lines(out, INDENT, tensors, tensor)?;
    write!(out, "\n    }}]}}")
}

fn operator(out: &mut dyn Write, operator: &Operator) -> io::Result<()> {
    let (op, stem) = (document::stored_opcode(operator.code), operator.code.spec().stem);
    let (inputs, outputs) = (json!(operator.inputs), json!(operator.outputs));
    let fields = document::fields(operator.code).zip(&operator.fields);
    let fields: Vec<_> =
        fields.map(|((name, kind), value)| format!("\"{name}\": {}", field(kind, value))).collect();
    write!(out, r#"{{"op": "{op}", "inputs": {inputs}, "outputs": {outputs}, "#)?;
    write!(out, r#""attribute_type": "{stem}Attribute", "attribute": {{{}}}"#, fields.join(", "))?;
    if let Some(name) = operator.location.name() {
        write!(out, r#", "location": {{"text": {}}}"#, json!(name))?;
    }
    write!(out, "}}")
}

fn field(kind: AttrKind, value: &Attr) -> Json {
    match (value, kind) {
        (Attr::Choice(number), AttrKind::Choice(names)) => json!(names[*number as usize - 1]),
        (Attr::Choice(number), _) => json!(number),
        (Attr::Int(value), _) => json!(value),
        (Attr::Ints(values), _) => json!(values),
        (Attr::Bool(value), _) => json!(value),
        (Attr::DType(dtype), _) => json!(document::stored_dtype(*dtype).1),
        (Attr::Text(text), _) => json!(text),
        (Attr::Bytes(bytes), _) => json!(bytes),
        (Attr::Element(_), _) => unreachable!("a document holds an element as bytes"),
    }
}

fn tensor(out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let (name, shape) = (json!(tensor.name), json!(tensor.shape));
    let dtype = document::stored_dtype(tensor.dtype).1;
    write!(out, r#"{{"name": {name}, "shape": {shape}, "type": "{dtype}""#)?;
    if let Some(variable) = &tensor.variable {
        write!(out, r#", "variable": true, "variable_name": {}"#, json!(variable))?;
    }
    tensor.data.iter().try_for_each(|data| bytes(out, data))?;
    write!(out, "}}")
}

fn shape(out: &mut dyn Write, shape: &Tensor) -> io::Result<()> {
    let count: i32 = shape.shape.iter().product();
    write!(out, r#"{{"name": {}, "rank": {count}"#, json!(shape.name))?;
    shape.data.iter().try_for_each(|data| bytes(out, data))?;
    write!(out, "}}")
}

/// A comma and the digits of each byte, padded to a word, and the length without the padding.
static NUMERALS: std::sync::LazyLock<[([u8; 4], usize); 256]> = std::sync::LazyLock::new(|| {
    std::array::from_fn(|byte| {
        let (text, mut word) = (format!(",{byte}"), [0; 4]);
        word[..text.len()].copy_from_slice(text.as_bytes());
        (word, text.len())
    })
});

fn bytes(out: &mut dyn Write, constant: &Constant) -> io::Result<()> {
    write!(out, r#", "data": ["#)?;
    let (numerals, mut text) = (&*NUMERALS, vec![]);
    for (index, chunk) in data::encode(constant).enumerate() {
        text.resize(4 * chunk.len(), 0);
        let mut end = 0;
        // Copying whole words avoids a branch on the length, which weights make unpredictable.
        for (word, length) in chunk.iter().map(|&byte| numerals[usize::from(byte)]) {
            text[end..end + 4].copy_from_slice(&word);
            end += length;
        }
        out.write_all(&text[usize::from(index == 0).min(end)..end])?;
    }
    write!(out, "]")
}
