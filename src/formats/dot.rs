//! Draws a graph for Graphviz. Constants are left out, so that the flow of data stands out.

use std::io::{self, Write};

use tosalize_dialects::{Graph, Op, Value};

pub fn write(graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "digraph tosa {{")?;
    writeln!(out, "  node [shape=box, style=rounded, fontname=Helvetica, fontsize=11]")?;
    writeln!(out, "  edge [fontname=Helvetica, fontsize=9]")?;
    region(graph, "n", out)?;
    writeln!(out, "}}")
}

/// Every identifier in the region starts with `prefix`.
fn region(graph: &Graph, prefix: &str, out: &mut dyn Write) -> io::Result<()> {
    let id = |value: Value| format!("{prefix}{}", value.node.index());
    let is_drawn = |value: Value| !matches!(graph.producer(value).op, Op::Const(_) | Op::Dims(_));
    let edge = |value: Value, to: &str| {
        format!("  {} -> {to} [label=\" {}\"]", id(value), graph.ty(value))
    };
    for port in &graph.inputs {
        writeln!(out, "  {} [shape=ellipse, label=\"{}\"]", id(port.value), escaped(&port.name))?;
    }
    for (index, node) in graph.nodes() {
        let (Op::Tosa(op), vertex) = (&node.op, id(Value::new(index, 0))) else { continue };
        let source = node.origin.name().map(|name| format!("\\n{}", escaped(name)));
        writeln!(out, "  {vertex} [label=\"{}{}\"]", op.code, source.unwrap_or_default())?;
        for &operand in node.operands.iter().filter(|&&operand| is_drawn(operand)) {
            writeln!(out, "{}", edge(operand, &vertex))?;
        }
        for (inner, role) in node.regions.iter().zip(op.code.spec().regions) {
            writeln!(out, "  subgraph cluster_{vertex}_{role} {{")?;
            writeln!(out, "  {vertex}_{role} [shape=plain, label=\"{role}\"]")?;
            region(inner, &format!("{vertex}_{role}_"), out)?;
            writeln!(out, "  }}\n  {vertex} -> {vertex}_{role} [style=dashed]")?;
        }
    }
    for (index, port) in graph.outputs.iter().enumerate() {
        let vertex = format!("{prefix}out{index}");
        writeln!(out, "  {vertex} [shape=ellipse, label=\"{}\"]", escaped(&port.name))?;
        if !is_drawn(port.value) {
            writeln!(out, "  {} [label=CONST]", id(port.value))?;
        }
        writeln!(out, "{}", edge(port.value, &vertex))?;
    }
    Ok(())
}

fn escaped(name: &str) -> String {
    let character = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".into(),
        _ if c.is_control() => format!("\\{}", c.escape_default()),
        _ => c.into(),
    };
    name.chars().map(character).collect()
}
