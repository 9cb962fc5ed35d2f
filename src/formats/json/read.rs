//! Reads TOSA JSON. As in `flatc`, an unknown key is an error and a missing one has its default.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::error::Category;
use serde_json::{Map, Value as Json};
use tosalize_dialects::tosa::{Attr, AttrKind, Opcode};
use tosalize_dialects::{Diagnostic, Result, bail, ensure, problem};

use crate::formats::document::{self, Block, Document, FileVersion, Name, Names, Operator, Tensor};

/// Quotes the bare names that `flatc` writes without `--strict-json`.
pub fn with_quoted_names(text: &[u8]) -> Cow<'_, [u8]> {
    let after_brace = text.trim_ascii_start().strip_prefix(b"{").unwrap_or_default();
    if !after_brace.trim_ascii_start().first().is_some_and(u8::is_ascii_alphabetic) {
        return text.into();
    }
    let (mut quoted, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some(&first) = rest.first() {
        let is_word = first.is_ascii_alphabetic() || first == b'_';
        let mut escaped = true;
        let end = rest.iter().position(|&byte| match first {
            b'"' => {
                let closes = !escaped && byte == b'"';
                escaped = !escaped && byte == b'\\';
                closes
            }
            _ => !is_word || !(byte.is_ascii_alphanumeric() || byte == b'_'),
        });
        let token;
        (token, rest) = rest.split_at(end.map_or(rest.len(), |end| end + usize::from(!is_word)));
        let is_name = is_word && !matches!(token, b"true" | b"false" | b"null");
        let quote = if is_name { &b"\""[..] } else { &[] };
        quoted.extend(quote.iter().chain(token).chain(quote));
    }
    quoted.into()
}

/// The keys of the outermost object, which tell whose graph it is.
pub fn keys(text: &[u8]) -> Result<Vec<String>> {
    match serde_json::from_slice::<std::collections::BTreeMap<String, IgnoredAny>>(text) {
        Err(error) if error.is_data() => Ok(vec![]),
        object => Ok(object.map_err(unreadable)?.into_keys().collect()),
    }
}

pub fn read(text: &[u8]) -> Result<Document> {
    let graph: StoredGraph = serde_json::from_slice(text).map_err(unreadable)?;
    let StoredVersion { _major: major, _minor: minor, _patch: patch, _draft: draft } =
        graph.version;
    let version = FileVersion { major, minor, patch, draft }.checked()?;
    let mut blocks = vec![];
    for region in graph.regions {
        let of_region = region.blocks.into_iter().map(block).collect::<Result<_>>()?;
        blocks.extend(document::region(region.name, of_region));
    }
    Ok(Document { version, blocks })
}

fn unreadable(error: serde_json::Error) -> Diagnostic {
    let correct = "correct the text at that place";
    match error.classify() {
        Category::Eof => problem!(Invalid, "the JSON file is cut off: {error}")
            .remedy("close what is left open, or get the whole file if it is a download"),
        Category::Data => {
            problem!(Invalid, "the JSON breaks the TOSA schema: {error}").remedy(correct)
        }
        Category::Syntax | Category::Io => {
            problem!(Invalid, "the file is not valid JSON: {error}").remedy(correct)
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredGraph {
    version: StoredVersion,
    regions: Vec<StoredRegion>,
    #[serde(rename = "software_version")]
    _software_version: Option<IgnoredAny>,
    #[serde(rename = "compatibility")]
    _compatibility: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredVersion {
    _major: i32,
    _minor: i32,
    _patch: i32,
    _draft: bool,
}

impl Default for StoredVersion {
    fn default() -> Self {
        StoredVersion { _major: -1, _minor: -1, _patch: -1, _draft: true }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredRegion {
    name: String,
    blocks: Vec<StoredBlock>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredBlock {
    name: String,
    operators: Vec<StoredOperator>,
    tensors: Vec<StoredTensor>,
    inputs: Names,
    outputs: Names,
    shapes: Vec<StoredShape>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredOperator {
    op: Enumerator,
    attribute_type: Enumerator,
    attribute: Map<String, Json>,
    inputs: Names,
    outputs: Names,
    location: StoredLocation,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredLocation {
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredTensor {
    name: Name,
    shape: Vec<i32>,
    r#type: Enumerator,
    data: Vec<u8>,
    variable: bool,
    is_unranked: bool,
    variable_name: String,
    offset: IgnoredAny,
    size: u64,
    scale_type: Enumerator,
    scale_data: IgnoredAny,
    block_shape: IgnoredAny,
    scale_offset: IgnoredAny,
    scale_size: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredShape {
    name: Name,
    rank: u32,
    data: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected the name or the number of an enumerator")]
enum Enumerator {
    Number(u32),
    Name(String),
}

impl Default for Enumerator {
    fn default() -> Self {
        Enumerator::Number(0)
    }
}

impl Enumerator {
    /// `names` are those of the values from 1 up.
    fn number<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Result<u32> {
        match self {
            Enumerator::Number(number) => Ok(*number),
            Enumerator::Name(name) if name == "UNKNOWN" => Ok(0),
            Enumerator::Name(name) => {
                let found = (1..).zip(names).find(|(_, known)| known == name);
                Ok(found.ok_or_else(|| problem!(Invalid, "the name {name:?} is unknown"))?.0)
            }
        }
    }
}

fn block(stored: StoredBlock) -> Result<Block> {
    let StoredBlock { name, operators, tensors, inputs, outputs, shapes } = stored;
    let tensors = tensors.into_iter().map(|stored| {
        let subject = format!("tensor {:?}", stored.name);
        tensor(stored).map_err(|problem| problem.about(subject))
    });
    let shapes = shapes.into_iter().map(|s| Tensor::stored_shape(s.name, s.rank, s.data.into()));
    let tensors = tensors.chain(shapes).collect::<Result<_>>()?;
    let operators = operators.into_iter().map(operator).collect::<Result<_>>()?;
    Ok(Block { name, operators, tensors, inputs, outputs })
}

fn tensor(stored: StoredTensor) -> Result<Tensor> {
    let scale_type = stored.scale_type.number(document::dtype_names())?;
    document::check_plain(stored.is_unranked, scale_type != 0)?;
    ensure!(stored.size == 0, "its data lies at an offset, which only a .tosa file can hold");
    let dtype = document::dtype(stored.r#type.number(document::dtype_names())?)?;
    let tensor = Tensor::stored(stored.name, dtype, stored.shape, stored.data.into())?;
    Ok(if stored.variable { tensor.into_variable(stored.variable_name) } else { tensor })
}

fn operator(stored: StoredOperator) -> Result<Operator> {
    let StoredOperator { op, attribute_type, attribute, inputs, outputs, location } = stored;
    let location = document::location(&location.text, &outputs);
    let code = match op {
        Enumerator::Number(number) => document::opcode(number),
        Enumerator::Name(name) => {
            Opcode::from_name(&name).ok_or_else(|| document::unknown_operator(&name))
        }
    };
    let code = code.map_err(|problem| problem.at(&location))?;
    let fields = fields(code, &attribute_type, attribute);
    let fields = fields.map_err(|problem| problem.about(code).at(&location))?;
    Ok(Operator { code, fields, inputs, outputs, location })
}

fn fields(code: Opcode, table: &Enumerator, mut given: Map<String, Json>) -> Result<Vec<Attr>> {
    let is_own = match table {
        Enumerator::Number(number) => *number == code as u32,
        Enumerator::Name(name) => name.strip_suffix("Attribute") == Some(code.spec().stem),
    };
    ensure!(is_own || document::fields(code).count() == 0, "it lacks its attributes");
    if code == Opcode::Cast && value(given.remove("input_unsigned"))? {
        bail!(Unsupported, "input_unsigned is not in TOSA 1.0");
    }
    let read =
        |(name, kind)| field(kind, given.remove(name)).map_err(|problem| problem.about(name));
    let fields = document::fields(code).map(read).collect::<Result<_>>()?;
    match given.keys().next() {
        Some(name) => bail!(Invalid, "it has no attribute {name:?}"),
        None => Ok(fields),
    }
}

fn field(kind: AttrKind, given: Option<Json>) -> Result<Attr> {
    match kind {
        AttrKind::Int => value(given).map(Attr::Int),
        AttrKind::Ints => value(given).map(Attr::Ints),
        AttrKind::Bool => value(given).map(Attr::Bool),
        AttrKind::DType => {
            let number = value::<Enumerator>(given)?.number(document::dtype_names())?;
            document::dtype(number).map(Attr::DType)
        }
        AttrKind::Choice(names) => {
            document::choice(names, value::<Enumerator>(given)?.number(names.iter().copied())?)
        }
        AttrKind::Text => value(given).map(Attr::Text),
        AttrKind::Element | AttrKind::Bytes => value(given).map(Attr::Bytes),
    }
}

fn value<T: Default + DeserializeOwned>(given: Option<Json>) -> Result<T> {
    let read = given.map_or_else(|| Ok(T::default()), serde_json::from_value);
    read.map_err(|error| problem!(Invalid, "{error}"))
}
