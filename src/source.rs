//! Tells what kind of file a model is, and reads it into a graph.

use bytes::{Buf, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint};
use tosalize_dialects::{Diagnostic, Graph, Op, Result, bail, problem, text};

use crate::formats::{flatbuffer, json, to_graph};
use crate::{Model, files};

pub enum Source {
    Onnx(Bytes),
    /// A binary GraphDef.
    TensorFlow(Bytes),
    TensorFlowJson(Bytes),
    TensorFlowJs(Bytes),
    OneFlow(Bytes),
    /// Not verified yet.
    Tosa(Graph),
    /// A text file with `nn` operators.
    Nn(Graph),
}

pub fn open(model: &Model) -> Result<Source> {
    let (bytes, extension) = model.read()?;
    refuse_impostors(&bytes)?;
    match extension.as_str() {
        "json" => from_json(&bytes),
        extension if extension == "tosa" || flatbuffer::has_identifier(&bytes) => {
            Ok(Source::Tosa(to_graph(&flatbuffer::read(bytes)?)?))
        }
        "onnx" => refuse_cut_off_onnx(&bytes).map(|()| Source::Onnx(bytes)),
        "pb" => Ok(Source::TensorFlow(bytes)),
        "pbtxt" => Err(problem!(Unsupported, "protobuf's text form is not read")
            .remedy("save the GraphDef as binary .pb, or as JSON")),
        "txt" => from_text(&bytes),
        "mlir" => Err(problem!(Unsupported, "tosalize writes MLIR, but does not read it")
            .remedy("convert it with `tosa-translate --serialize`")),
        _ => Err(problem!(Unsupported, "the file's extension is not that of a known format")
            .remedy(
                "give a model as .onnx, .pb or .json, or a TOSA graph as .tosa, .json or .txt",
            )),
    }
}

fn from_json(bytes: &Bytes) -> Result<Source> {
    let bytes = bytes.slice_ref(files::without_byte_order_mark(bytes));
    let text = json::with_quoted_names(&bytes);
    let keys = json::keys(&text)?;
    let has = |key: &str| keys.iter().any(|own| own == key);
    Ok(match ["regions", "modelTopology", "node", "net"].map(has) {
        [true, ..] => Source::Tosa(to_graph(&json::read(&text)?)?),
        [_, true, ..] => Source::TensorFlowJs(bytes.clone()),
        [.., true, _] => Source::TensorFlowJson(bytes.clone()),
        [.., true] => Source::OneFlow(bytes.clone()),
        _ => bail!(
            Unsupported,
            "the JSON is no graph: it has no \"regions\" (TOSA), \"node\" (TensorFlow), \"modelTopology\" (TF.js) or \"net\" (OneFlow)"
        ),
    })
}

fn from_text(bytes: &[u8]) -> Result<Source> {
    let text = str::from_utf8(bytes).map_err(|error| problem!(Invalid, "not text: {error}"))?;
    let graph = text::parse(text)?;
    let has_nn = graph.any_node(&|node| matches!(node.op, Op::Nn(_)));
    Ok(if has_nn { Source::Nn(graph) } else { Source::Tosa(graph) })
}

/// Names the things that a failed download leaves in a model's place.
pub fn refuse_impostors(bytes: &[u8]) -> Result<()> {
    let start = bytes[..bytes.len().min(512)].trim_ascii_start().to_ascii_lowercase();
    let is_page = ["<!doctype", "<html", "<head", "<?xml"].map(str::as_bytes);
    let (what, remedy) = match start {
        _ if bytes.is_empty() => ("the file is empty", "download or export it again"),
        _ if start.starts_with(b"version https://git-lfs") => {
            ("this is a Git LFS pointer, not the file that it stands for", "run `git lfs pull`")
        }
        _ if is_page.iter().any(|tag| start.starts_with(tag)) => {
            ("this is a saved web page (HTML)", "download the raw file that the page links to")
        }
        _ if bytes.starts_with(b"\x1f\x8b") => ("this is a gzip archive", "unpack it first"),
        _ => return Ok(()),
    };
    Err(Diagnostic::new(tosalize_dialects::ErrorKind::Invalid, what).remedy(remedy))
}

/// A model's graph is nearly all of the file, and its length is stored in front of it.
fn refuse_cut_off_onnx(bytes: &[u8]) -> Result<()> {
    const GRAPH_FIELD: u32 = 7;
    let mut rest = bytes;
    while let (Ok((field, wire_type)), Ok(number)) =
        (decode_key(&mut rest), decode_varint(&mut rest))
    {
        match (wire_type, number.checked_sub(rest.len() as u64)) {
            (WireType::Varint, _) => {}
            (WireType::LengthDelimited, None | Some(0)) => rest.advance(number as usize),
            (WireType::LengthDelimited, Some(missing)) if field == GRAPH_FIELD => {
                let problem = problem!(
                    Invalid,
                    "the ONNX file is truncated, as by a cut-off download: {missing} bytes are missing"
                );
                return Err(problem.remedy("download or export it again"));
            }
            _ => break,
        }
    }
    Ok(())
}
