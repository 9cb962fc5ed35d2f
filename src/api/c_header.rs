//! The C header that tells firmware what a graph's ports are.

use std::fmt::{self, Write};

use tosalize_dialects::{DType, Result, Scalar, Tensor as Dense, problem};

use crate::{Port, Tensor, Tensors};

const VALUES_IN_A_LINE: usize = 16;

/// The tensors of one run, by name.
pub struct Golden<'g> {
    pub inputs: &'g Tensors,
    pub outputs: &'g Tensors,
}

/// The tensors, with floats as the integers that stand for them where a port has a scale.
pub fn quantized(ports: &[Port], tensors: &Tensors) -> Tensors {
    let mut tensors = tensors.clone();
    for port in ports {
        let floats = tensors.get_mut(&port.name).filter(|tensor| tensor.dtype().is_float());
        if let Some((Tensor(tensor), quantization)) = floats.zip(port.quantization) {
            *tensor = quantization.for_passes().quantized(tensor, port.dtype);
        }
    }
    tensors
}

/// Each macro starts with `prefix`, made into an identifier.
pub fn header(
    prefix: &str,
    [inputs, outputs]: [&[Port]; 2],
    golden: Option<Golden>,
) -> Result<String> {
    let prefix = match identifier(prefix) {
        name if name.starts_with(|c: char| c.is_ascii_alphabetic()) => name,
        name => format!("model_{name}"),
    };
    let guard = format!("{}_TOSALIZE_H", prefix.to_uppercase());
    let mut text = format!(
        "/* The inputs and outputs of a TOSA graph, in its order.\n   \
         An integer q stands for (q - ZERO_POINT) * SCALE. */\n\
         #ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n"
    );
    let sides = [
        ("input", inputs, golden.as_ref().map(|golden| golden.inputs)),
        ("output", outputs, golden.as_ref().map(|golden| golden.outputs)),
    ];
    for (side, ports, tensors) in sides {
        text += &format!(
            "\n#define {}_COUNT {}\n",
            format!("{prefix}_{side}").to_uppercase(),
            ports.len()
        );
        for (index, port) in ports.iter().enumerate() {
            let shape = port.fixed_shape().ok_or_else(|| {
                problem!(NotStatic, "a C header needs fixed shapes, and the {side} is {port}")
            })?;
            let element = c_type(port)?;
            let values = tensors.map(|tensors| stored(&tensors[&port.name].0, port));
            let section =
                Section { name: format!("{prefix}_{side}_{index}"), port, element, shape, values };
            text += &section.to_string();
        }
    }
    Ok(text + "\n#endif\n")
}

/// As the graph holds it: with the same bits if it is unsigned, and narrowed if it is.
fn stored(tensor: &Dense, port: &Port) -> Dense {
    tensor.cast(port.held_dtype())
}

fn c_type(port: &Port) -> Result<&'static str> {
    Ok(match port.held_dtype() {
        DType::I8 => "int8_t",
        DType::Bool | DType::U8 => "uint8_t",
        DType::I16 => "int16_t",
        DType::U16 => "uint16_t",
        DType::I32 => "int32_t",
        DType::U32 => "uint32_t",
        DType::I64 => "int64_t",
        DType::U64 => "uint64_t",
        DType::F32 => "float",
        _ => return Err(problem!(Unsupported, "C has no type for {port}")),
    })
}

struct Section<'s> {
    name: String,
    port: &'s Port,
    element: &'static str,
    shape: Vec<usize>,
    values: Option<Dense>,
}

impl fmt::Display for Section<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Section { name, port, element, shape, values } = self;
        let (upper, count) = (name.to_uppercase(), shape.iter().product::<usize>());
        // C has no empty list, so a scalar has the shape of one element.
        let sizes = if shape.is_empty() { "1".into() } else { listed(shape.iter()) };
        writeln!(f, "\n#define {upper}_NAME {}", string_literal(&port.name))?;
        writeln!(f, "#define {upper}_RANK {}", shape.len())?;
        writeln!(f, "#define {upper}_SHAPE {{{sizes}}}")?;
        writeln!(f, "#define {upper}_ELEMENTS {count}")?;
        if let Some(quantization) = port.quantization {
            writeln!(f, "#define {upper}_SCALE {}", float_literal(quantization.scale))?;
            writeln!(f, "#define {upper}_ZERO_POINT ({})", quantization.zero_point)?;
        }
        writeln!(f, "typedef {element} {name}_t;")?;
        let Some(values) = values else { return Ok(()) };
        let literal = |value: Scalar| match values.dtype() {
            DType::F32 => float_literal(value.float() as f32),
            // 2147483648 alone would be of a wider type.
            DType::I32 if value.int() == i32::MIN.into() => "INT32_MIN".into(),
            DType::U32 => format!("{}u", value.int()),
            _ => value.int().to_string(),
        };
        writeln!(f, "static const {name}_t {name}_golden[{upper}_ELEMENTS] = {{")?;
        for line in values.scalars().map(literal).collect::<Vec<_>>().chunks(VALUES_IN_A_LINE) {
            writeln!(f, "    {},", line.join(", "))?;
        }
        writeln!(f, "}};")
    }
}

fn listed(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn identifier(name: &str) -> String {
    name.chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .collect()
}

/// With the fewest digits that give the same f32 again.
fn float_literal(value: f32) -> String {
    match value {
        _ if value.is_nan() => "(0.0f / 0.0f)".into(),
        _ if value.is_infinite() => format!("({:.1}f / 0.0f)", value.signum()),
        _ => format!("{value:e}f"),
    }
}

/// Any byte that could end the literal, or start a trigraph, is written in octal.
fn string_literal(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        match byte {
            b' '..=b'~' if !b"\"\\?".contains(&byte) => literal.push(byte.into()),
            _ => _ = write!(literal, "\\{byte:03o}"),
        }
    }
    literal + "\""
}
