//! Prints the text form.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde_json::{Value as Json, json};

use crate::nn::Nn;
use crate::tosa::{Attr, AttrKind};
use crate::{Constant, Graph, Listed, Node, Op, Value};

/// Constants up to this many elements are always spelled out.
const SHORT: usize = 8;

/// How long constants are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constants {
    /// As a hash, which keeps a diff readable, but cannot be parsed.
    Digests,
    Whole,
}

/// Displays a graph.
pub struct Text<'g>(pub &'g Graph, pub Constants);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Printer { out: f, constants: self.1, next: 0 }.graph(self.0, "")
    }
}

struct Printer<'f, 'o> {
    out: &'f mut Formatter<'o>,
    constants: Constants,
    next: usize,
}

fn joined(items: impl Iterator<Item = impl Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Printer<'_, '_> {
    fn graph(&mut self, graph: &Graph, indent: &str) -> fmt::Result {
        let mut numbers = vec![0; graph.node_count()];
        let inputs = graph.inputs.iter().map(|port| {
            numbers[port.value.node.index()] = self.next;
            self.next += 1;
            format!("%{} {}: {}", self.next - 1, json!(port.name), graph.ty(port.value))
        });
        let inputs = joined(inputs);
        writeln!(self.out, "{indent}graph({inputs}) {{")?;
        for guard in &graph.guards {
            writeln!(self.out, "{indent}  assume {guard}")?;
        }
        let name = |numbers: &[usize], v: Value| {
            format!("%{}", numbers[v.node.index()] + v.index as usize)
        };
        for (id, node) in graph.nodes().filter(|(_, node)| node.op != Op::Input) {
            numbers[id.index()] = self.next;
            self.next += node.results.len();
            let results =
                joined((0..node.results.len()).map(|i| name(&numbers, Value::new(id, i))));
            let equals = if results.is_empty() { "" } else { " = " };
            write!(self.out, "{indent}  {results}{equals}")?;
            self.node(node, &joined(node.operands.iter().map(|&value| name(&numbers, value))))?;
            for region in &node.regions {
                self.graph(region, &format!("{indent}    "))?;
            }
        }
        let outputs =
            graph.outputs.iter().map(|p| format!("{} {}", name(&numbers, p.value), json!(p.name)));
        writeln!(self.out, "{indent}  return {}\n{indent}}}", joined(outputs))
    }

    fn node(&mut self, node: &Node, operands: &str) -> fmt::Result {
        match &node.op {
            Op::Input => {}
            Op::Const(constant) => self.constant(constant)?,
            Op::Dims(dims) => write!(self.out, "dims {}", Listed(dims))?,
            Op::Nn(op) => self.nn(op, operands)?,
            Op::OverflowCheck { op, wide } => {
                self.out.write_str("check ")?;
                self.nn(op, operands)?;
                write!(self.out, " wide={}", json!(wide))?;
            }
            Op::Tosa(op) => {
                write!(self.out, "tosa.{}({operands})", op.code.spec().name.to_lowercase())?;
                for (name, kind, value) in op.named_attrs().filter(|attr| !is_default(attr.2)) {
                    write!(self.out, " {name}={}", attribute(kind, value))?;
                }
            }
        }
        if !node.results.is_empty() {
            write!(self.out, " : {}", joined(node.results.iter()))?;
        }
        match node.origin.name() {
            Some(name) if !matches!(node.op, Op::Const(_) | Op::Dims(_)) => {
                writeln!(self.out, " @ {}", json!(name))
            }
            _ => writeln!(self.out),
        }
    }

    fn nn(&mut self, op: &Nn, operands: &str) -> fmt::Result {
        let mut fields: BTreeMap<String, Json> =
            serde_json::from_value(json!(op)).map_err(|_| fmt::Error)?;
        let name = fields.remove("op").unwrap_or_default();
        write!(self.out, "nn.{}({operands})", name.as_str().unwrap_or_default())?;
        fields.iter().try_for_each(|(name, value)| write!(self.out, " {name}={value}"))
    }

    fn constant(&mut self, constant: &Constant) -> fmt::Result {
        let dtype = constant.dtype();
        match constant.uniform() {
            Some(value) => write!(self.out, "const [{}]", value.show(dtype)),
            None if constant.len() > SHORT && self.constants == Constants::Digests => {
                write!(self.out, "const #{:08x}", digest(constant))
            }
            None => write!(
                self.out,
                "const [{}]",
                joined(constant.tensor().scalars().map(|v| v.show(dtype)))
            ),
        }
    }
}

/// FNV-1a, which unlike the standard library's hashers is the same in every release.
fn digest(constant: &Constant) -> u32 {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    constant.chunks().fold(0x811c_9dc5, |hash, chunk| chunk.iter().fold(hash, step))
}

fn is_default(value: &Attr) -> bool {
    matches!(value, Attr::Bool(false) | Attr::Choice(1))
}

fn attribute(kind: AttrKind, value: &Attr) -> Json {
    match (value, kind) {
        (Attr::Choice(value), AttrKind::Choice(names)) => json!(names[*value as usize - 1]),
        (Attr::Choice(value), _) => json!(value),
        (Attr::Int(value), _) => json!(value),
        (Attr::Ints(values), _) => json!(values),
        (Attr::Bool(value), _) => json!(value),
        (Attr::DType(value), _) => json!(value),
        (Attr::Element(value), _) => json!(value),
        (Attr::Text(value), _) => json!(value),
        (Attr::Bytes(values), _) => json!(values),
    }
}
