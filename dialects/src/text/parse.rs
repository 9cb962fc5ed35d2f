//! Parses the text form. The graph's types are taken as written, so verify it afterwards.

use std::collections::HashMap;

use serde_json::{Map, Value as Json, from_value};

use super::Cursor;
use crate::nn::Nn;
use crate::tosa::{Attr, AttrKind, Opcode, TosaOp};
use crate::{Constant, DType, Dim, Graph, Guard, Node, Op, Origin, Result, Scalar, Tensor, Type};
use crate::{Value, element_count};

const MOST_NESTING: usize = 64;
const ROUND: [&str; 2] = ["(", ")"];
const SQUARE: [&str; 2] = ["[", "]"];

pub fn parse(text: &str) -> Result<Graph> {
    let mut text = Cursor::new(text);
    let graph = graph(&mut text, 0)?;
    text.expect_end()?;
    Ok(graph)
}

type DefinedValues<'t> = HashMap<&'t str, Value>;

fn graph(text: &mut Cursor, depth: usize) -> Result<Graph> {
    if depth > MOST_NESTING {
        return Err(text.error("regions that nest less deeply"));
    }
    let (mut graph, mut scope) = (Graph::default(), DefinedValues::new());
    text.expect("graph")?;
    text.list(ROUND, |text| {
        let (label, name) = (label(text)?, text.name()?);
        text.expect(":")?;
        Ok(scope.insert(label, graph.add_input(name, ty(text)?)))
    })?;
    text.expect("{")?;
    while text.eat("assume") {
        let (left, or_less) = (Dim::parse(text)?, text.eat("<="));
        if !or_less {
            text.expect("==")?;
        }
        graph.guards.push(Guard {
            left,
            right: Dim::parse(text)?,
            or_less,
            origin: Origin::default(),
        });
    }
    while !text.eat("return") {
        let labels = if text.sees("%") { text.separated(label)? } else { vec![] };
        if !labels.is_empty() {
            text.expect("=")?;
        }
        let mut node = node(text, &scope)?;
        if node.results.len() != labels.len() {
            return Err(text.error("one type for each result before this"));
        }
        while text.sees("graph") {
            node.regions.push(self::graph(text, depth + 1)?);
        }
        let id = graph.push(node);
        scope.extend(
            labels.into_iter().enumerate().map(|(index, label)| (label, Value::new(id, index))),
        );
    }
    if !text.sees("}") {
        for (value, name) in text.separated(|text| Ok((value(text, &scope)?, text.name()?)))? {
            graph.add_output(name, value);
        }
    }
    text.expect("}")?;
    Ok(graph)
}

fn label<'t>(text: &mut Cursor<'t>) -> Result<&'t str> {
    text.expect("%")?;
    Ok(text.word())
}

fn value(text: &mut Cursor, scope: &DefinedValues) -> Result<Value> {
    scope.get(label(text)?).copied().ok_or_else(|| text.error("a value that is defined above"))
}

fn ty(text: &mut Cursor) -> Result<Type> {
    let dtype = DType::from_name(text.word()).ok_or_else(|| text.error("an element type"))?;
    Ok(Type::new(dtype, text.list(SQUARE, Dim::parse)?))
}

fn node(text: &mut Cursor, scope: &DefinedValues) -> Result<Node> {
    let mut node = match text.word() {
        "const" => constant(text)?,
        "dims" => {
            let dims = text.list(SQUARE, Dim::parse)?;
            text.expect(":")?;
            match ty(text)? {
                ty if ty.count() == Dim::from(dims.len()) => Node::new(Op::Dims(dims), &[], [ty]),
                _ => return Err(text.error("a type with an element for each entry before this")),
            }
        }
        "check" => {
            let name = text.word();
            operator(text, name, true, scope)?
        }
        name => operator(text, name, false, scope)?,
    };
    if text.eat("@") {
        node.origin = Origin::new(text.name()?, "");
    }
    Ok(node)
}

fn constant(text: &mut Cursor) -> Result<Node> {
    if text.sees("#") {
        return Err(text.error("the constant's elements, which a digest does not give"));
    }
    let number = |text: &mut Cursor| {
        let token = text.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '+' | '-'));
        token.parse::<Scalar>().map_err(|_| text.error("a number before this"))
    };
    let values = text.list(SQUARE, number)?;
    text.expect(":")?;
    let ty = ty(text)?;
    let shape = ty.sizes().ok_or_else(|| text.error("a fixed shape before this"))?;
    let constant = match (element_count(&shape)?, &values[..]) {
        (count, _) if count == values.len() => Tensor::collect(ty.dtype, &shape, values).into(),
        (_, &[value]) => Constant::splat(ty.dtype, &shape, value),
        _ => return Err(text.error("one value, or one for each element, before this")),
    };
    Ok(Node::new(Op::Const(constant), &[], [ty]))
}

fn operator(text: &mut Cursor, name: &str, is_check: bool, scope: &DefinedValues) -> Result<Node> {
    let start = text.clone();
    let operands = text.list(ROUND, |text| value(text, scope))?;
    let mut fields = Map::new();
    loop {
        let mut ahead = text.clone();
        let key = ahead.word();
        if key.is_empty() || !ahead.eat("=") {
            break;
        }
        fields.insert(key.into(), ahead.json("a JSON value")?);
        *text = ahead;
    }
    let results = if text.eat(":") { text.separated(ty)? } else { vec![] };
    let op = match name.split_once('.') {
        Some(("tosa", name)) if !is_check => tosa(name, fields).map(Op::Tosa),
        Some(("nn", name)) => nn(name, fields, is_check),
        _ => Err(format!("an operator such as \"tosa.add\", not {name:?}")),
    };
    let op = op.map_err(|expected| start.error(&expected))?;
    Ok(Node::new(op, &operands, results))
}

/// The error says what was expected.
fn nn(name: &str, mut fields: Map<String, Json>, is_check: bool) -> Result<Op, String> {
    let malformed = |_| format!("a known operator with its attributes, not \"nn.{name}\"");
    let wide = is_check.then(|| from_value(fields.remove("wide").unwrap_or_default()));
    fields.insert("op".into(), name.into());
    let op: Nn = from_value(fields.clone().into()).map_err(malformed)?;
    if let Some(unknown) = fields.keys().find(|key| is_ignored(&fields, key)) {
        return Err(format!("an attribute of nn.{name}, not {unknown:?}"));
    }
    Ok(match wide.transpose().map_err(malformed)? {
        Some(wide) => Op::OverflowCheck { op: Box::new(op), wide },
        None => Op::Nn(op),
    })
}

/// Serde passes over the unknown fields of a variant that has none of its own, whatever it is told.
/// No attribute can be null, so a field is unknown if that does no harm.
fn is_ignored(fields: &Map<String, Json>, key: &str) -> bool {
    let mut spoiled = fields.clone();
    spoiled[key] = Json::Null;
    from_value::<Nn>(spoiled.into()).is_ok()
}

/// The error says what was expected.
fn tosa(name: &str, mut fields: Map<String, Json>) -> std::result::Result<TosaOp, String> {
    let code = Opcode::from_name(name)
        .filter(|code| !matches!(code, Opcode::Const | Opcode::ConstShape))
        .ok_or_else(|| format!("an operator of TOSA, not {name:?}"))?;
    let mut attribute = |name: &str, kind: AttrKind| match (kind, fields.remove(name)) {
        (AttrKind::Bool, None) => Some(Attr::Bool(false)),
        (AttrKind::Choice(_), None) => Some(Attr::Choice(1)),
        (_, None) => None,
        (AttrKind::Choice(names), Some(value)) => {
            names.iter().position(|name| value == *name).map(|index| Attr::Choice(index as u32 + 1))
        }
        (AttrKind::Int, Some(value)) => from_value(value).ok().map(Attr::Int),
        (AttrKind::Ints, Some(value)) => from_value(value).ok().map(Attr::Ints),
        (AttrKind::Bool, Some(value)) => from_value(value).ok().map(Attr::Bool),
        (AttrKind::DType, Some(value)) => from_value(value).ok().map(Attr::DType),
        (AttrKind::Element, Some(value)) => from_value(value).ok().map(Attr::Element),
        (AttrKind::Text, Some(value)) => from_value(value).ok().map(Attr::Text),
        (AttrKind::Bytes, Some(value)) => from_value(value).ok().map(Attr::Bytes),
    };
    let attrs = code.spec().attrs.iter().map(|&(name, kind)| {
        let form = if matches!(kind, AttrKind::Element) { ", as a number in quotes" } else { "" };
        attribute(name, kind).ok_or_else(|| format!("a valid {name} for {code}{form}"))
    });
    let attrs = attrs.collect::<std::result::Result<_, _>>()?;
    match fields.keys().next() {
        Some(unknown) => Err(format!("an attribute of {code}, not {unknown:?}")),
        None => Ok(TosaOp { code, attrs }),
    }
}
