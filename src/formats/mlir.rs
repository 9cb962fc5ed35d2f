//! Writes MLIR's TOSA dialect. Operators are in generic form, because their short syntax differs
//! between the versions of MLIR that tools are built on.

use std::fmt::{self, Display};
use std::io::Write;

use tosalize_dialects::tosa::{Attr, AttrKind, Opcode, TosaOp};
use tosalize_dialects::{Constant, DType, Graph, Node, Op, Port, Result, Scalar, Type, Value};
use tosalize_dialects::{Listed, bail};

pub fn write(graph: &Graph, out: &mut dyn Write) -> Result<()> {
    let mut writer = Writer { out, next: 0 };
    writeln!(writer.out, "module {{")?;
    writer.variables(graph)?;
    let mut values = writer.arguments(graph);
    let port = |port: &Port| {
        format!(
            "{} {{tosa.tensor_name = {}}}",
            ty(graph.ty(port.value)),
            Quoted(port.name.as_bytes())
        )
    };
    let inputs =
        joined(&graph.inputs, |each| format!("{}: {}", values.name(each.value), port(each)));
    writeln!(writer.out, "  func.func @main({inputs}) -> ({}) {{", joined(&graph.outputs, port))?;
    writer.body(graph, &mut values, "func.return", "    ")?;
    Ok(writeln!(writer.out, "  }}\n}}")?)
}

struct Writer<'o> {
    out: &'o mut dyn Write,
    next: usize,
}

/// The number of each node's first result.
struct Values(Vec<usize>);

impl Values {
    fn name(&self, value: Value) -> String {
        format!("%{}", self.0[value.node.index()] + value.index as usize)
    }
}

impl Writer<'_> {
    /// Variables belong to the module, wherever the graph declares them.
    fn variables(&mut self, graph: &Graph) -> Result<()> {
        for (_, node) in graph.nodes() {
            node.regions.iter().try_for_each(|region| self.variables(region))?;
            let Op::Tosa(op @ TosaOp { code: Opcode::Variable, .. }) = &node.op else { continue };
            let (name, dtype) =
                (Quoted(op.text("name").as_bytes()), element_type(op.dtype("type")));
            write!(self.out, "  \"tosa.variable\"() <{{sym_name = {name}, type = {dtype}, ")?;
            write!(self.out, "var_shape = {}", indices(op.ints("var_shape")))?;
            for &initial in &node.operands {
                let Some(constant) = graph.constant(initial) else {
                    bail!(Unsupported, "MLIR cannot hold a computed initial value of {name}");
                };
                write!(self.out, ", initial_value = ")?;
                self.constant(constant)?;
            }
            writeln!(self.out, "}}> : () -> ()")?;
        }
        Ok(())
    }

    fn arguments(&mut self, graph: &Graph) -> Values {
        let mut numbers = vec![0; graph.node_count()];
        for port in &graph.inputs {
            numbers[port.value.node.index()] = self.next;
            self.next += 1;
        }
        Values(numbers)
    }

    fn body(&mut self, graph: &Graph, values: &mut Values, end: &str, indent: &str) -> Result<()> {
        let types = |operands: &[Value]| joined(operands, |&value| ty(graph.ty(value)));
        for (id, node) in graph.nodes() {
            let code = match &node.op {
                Op::Input | Op::Tosa(TosaOp { code: Opcode::Variable, .. }) => continue,
                Op::Const(_) => Opcode::Const,
                Op::Dims(_) => Opcode::ConstShape,
                Op::Tosa(op) => op.code,
                Op::Nn(_) | Op::OverflowCheck { .. } => bail!(Invalid, "the graph is not TOSA"),
            };
            values.0[id.index()] = self.next;
            self.next += node.results.len();
            let results = joined(0..node.results.len(), |index| values.name(Value::new(id, index)));
            let equals = if results.is_empty() { "" } else { " = " };
            let (name, operands) = (code.spec().name, joined(&node.operands, |&v| values.name(v)));
            write!(
                self.out,
                "{indent}{results}{equals}\"tosa.{}\"({operands})",
                name.to_lowercase()
            )?;
            self.properties(node)?;
            self.regions(&node.regions, indent)?;
            write!(self.out, " : ({}) -> ({})", types(&node.operands), joined(&node.results, ty))?;
            match node.origin.name().filter(|_| matches!(node.op, Op::Tosa(_))) {
                Some(name) => writeln!(self.out, " loc({})", Quoted(name.as_bytes()))?,
                None => writeln!(self.out)?,
            }
        }
        let outputs: Vec<_> = graph.outputs.iter().map(|port| port.value).collect();
        let names = joined(&outputs, |&value| values.name(value));
        Ok(writeln!(self.out, "{indent}\"{end}\"({names}) : ({}) -> ()", types(&outputs))?)
    }

    fn regions(&mut self, regions: &[Graph], indent: &str) -> Result<()> {
        for (index, region) in regions.iter().enumerate() {
            let mut values = self.arguments(region);
            let argument =
                |p: &Port| format!("{}: {}", values.name(p.value), ty(region.ty(p.value)));
            let (opening, arguments) =
                (if index == 0 { " (" } else { ", " }, joined(&region.inputs, argument));
            writeln!(self.out, "{opening}{{\n{indent}^bb0({arguments}):")?;
            self.body(region, &mut values, "tosa.yield", &format!("{indent}  "))?;
            write!(self.out, "{indent}}}{}", if index + 1 == regions.len() { ")" } else { "" })?;
        }
        Ok(())
    }

    fn properties(&mut self, node: &Node) -> Result<()> {
        match &node.op {
            Op::Const(constant) => {
                write!(self.out, " <{{values = ")?;
                self.constant(constant)?;
                write!(self.out, "}}>")?;
            }
            Op::Dims(dims) => write!(self.out, " <{{values = {}}}>", indices(dims))?,
            Op::Tosa(op) if !op.attrs.is_empty() => {
                let attrs = joined(op.named_attrs(), |(name, kind, value)| {
                    format!("{name} = {}", attribute(node, name, kind, value))
                });
                write!(self.out, " <{{{attrs}}}>")?;
            }
            _ => {}
        }
        Ok(())
    }

    fn constant(&mut self, constant: &Constant) -> Result<()> {
        write!(self.out, "dense<")?;
        match (constant.uniform(), constant.dtype()) {
            (Some(value), dtype) if !value.float().is_nan() => {
                write!(self.out, "{}", literal(value, dtype))?;
            }
            // The raw form of these types differs between versions of MLIR.
            (_, DType::Bool | DType::I4 | DType::I48) => self.nested(constant)?,
            _ => self.hexadecimal(constant)?,
        }
        Ok(write!(self.out, "> : {}", ty(&constant.ty()))?)
    }

    fn nested(&mut self, constant: &Constant) -> Result<()> {
        let products = constant.shape().iter().rev().scan(1, |count, &size| {
            *count *= size;
            Some(*count)
        });
        let list_sizes: Vec<usize> = products.collect();
        let lists_at =
            |index: usize| list_sizes.iter().filter(|&&n| index.is_multiple_of(n)).count();
        for (index, value) in constant.tensor().scalars().enumerate() {
            let (opening, closing) = ("[".repeat(lists_at(index)), "]".repeat(lists_at(index + 1)));
            let comma = if index == 0 { "" } else { ", " };
            write!(self.out, "{comma}{opening}{}{closing}", literal(value, constant.dtype()))?;
        }
        Ok(())
    }

    fn hexadecimal(&mut self, constant: &Constant) -> Result<()> {
        let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'A' - 10 };
        write!(self.out, "\"0x")?;
        for chunk in constant.chunks() {
            let pairs: Vec<_> = chunk.iter().map(|&b| [digit(b >> 4), digit(b & 0xf)]).collect();
            self.out.write_all(pairs.as_flattened())?;
        }
        Ok(write!(self.out, "\"")?)
    }
}

fn attribute(node: &Node, name: &str, kind: AttrKind, value: &Attr) -> String {
    match (value, kind) {
        (Attr::Int(value), _) => format!("{value} : i32"),
        (Attr::Ints(values), _) => {
            let width = if name == "perms" { 32 } else { 64 };
            format!("array<i{width}: {}>", joined(values, i32::to_string))
        }
        (Attr::Bool(value), _) => value.to_string(),
        (Attr::DType(dtype), _) => element_type(*dtype),
        (Attr::Choice(number), AttrKind::Choice(names)) => {
            match (name, names[*number as usize - 1]) {
                ("mode", "NEAREST") => "#tosa.resize_mode<NEAREST_NEIGHBOR>".into(),
                ("mode", choice) => format!("#tosa.resize_mode<{choice}>"),
                (_, choice) => format!("#tosa.{name}<{choice}>"),
            }
        }
        (Attr::Choice(number), _) => number.to_string(),
        (Attr::Element(value), _) => {
            let dtype = node.results[0].dtype;
            format!("{} : {}", literal(value.cast(dtype), dtype), element_type(dtype))
        }
        (Attr::Text(text), _) => Quoted(text.as_bytes()).to_string(),
        (Attr::Bytes(bytes), _) => Quoted(bytes).to_string(),
    }
}

fn literal(value: Scalar, dtype: DType) -> String {
    match value {
        Scalar::Int(value) if dtype == DType::Bool => (value != 0).to_string(),
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(float) if !float.is_finite() => format!("0x{:X}", value.to_bits(dtype)),
        // A float needs a dot, even before an exponent.
        Scalar::Float(float) => match format!("{float:?}") {
            text if text.contains('.') => text,
            text => text.replace('e', ".0e"),
        },
    }
}

fn indices(entries: &[impl Display]) -> String {
    let list = if entries.is_empty() { String::new() } else { Listed(entries).to_string() };
    format!("dense<{list}> : tensor<{}xindex>", entries.len())
}

fn element_type(dtype: DType) -> String {
    match dtype {
        DType::Bool => "i1".into(),
        DType::F8E4M3 => "f8E4M3FN".into(),
        DType::F8E5M2 => "f8E5M2".into(),
        _ => dtype.to_string(),
    }
}

fn ty(ty: &Type) -> String {
    if ty.dtype == DType::Shape {
        return format!("!tosa.shape<{}>", ty.count());
    }
    let sizes: String = ty
        .shape
        .iter()
        .map(|dim| dim.int().map_or("?x".into(), |size| format!("{size}x")))
        .collect();
    format!("tensor<{sizes}{}>", element_type(ty.dtype))
}

fn joined<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// A string literal.
struct Quoted<'t>(&'t [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("\"")?;
        for &byte in self.0 {
            match byte {
                b' '..=b'~' if byte != b'"' && byte != b'\\' => write!(f, "{}", char::from(byte))?,
                _ => write!(f, "\\{byte:02X}")?,
            }
        }
        f.write_str("\"")
    }
}
