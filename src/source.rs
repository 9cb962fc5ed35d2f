//! Tells what kind of file a model is, and reads it into a graph.

use bytes::Bytes;
use tosalize_dialects::{Graph, Op, Port, Result, bail, problem, text};

use crate::formats::{Document, Version, flatbuffer, json, to_graph};
use crate::{Model, downloads, files, other_formats};

pub enum Source {
    Onnx(Bytes),
    /// A binary GraphDef.
    TensorFlow(Bytes),
    TensorFlowJson(Bytes),
    TensorFlowJs(Bytes),
    OneFlow(Bytes),
    /// Not verified yet. The text form declares no version.
    Tosa(Graph, Option<Version>),
    /// A text file with `nn` operators.
    Nn(Graph),
}

pub fn open(model: &Model) -> Result<Source> {
    let (bytes, extension) = model.read()?;
    downloads::refuse_impostors(&bytes)?;
    other_formats::refuse(&bytes, &extension)?;
    match extension.as_str() {
        "json" => from_json(&bytes),
        extension if extension == "tosa" || flatbuffer::has_identifier(&bytes) => {
            flatbuffer::read(bytes).and_then(from_document).map_err(downloads::suspect)
        }
        "onnx" => downloads::refuse_cut_off_onnx(&bytes).map(|()| Source::Onnx(bytes)),
        "pb" => Ok(Source::TensorFlow(bytes)),
        "txt" => from_text(&bytes),
        _ => Err(problem!(Unsupported, "the file's extension is not that of a known format")
            .remedy(
                "give a model as .onnx, .pb or .json, or a TOSA graph as .tosa, .json or .txt",
            )),
    }
}

fn from_document(document: Document) -> Result<Source> {
    Ok(Source::Tosa(to_graph(&document)?, Some(document.version)))
}

fn from_json(bytes: &Bytes) -> Result<Source> {
    let bytes = bytes.slice_ref(files::without_byte_order_mark(bytes));
    let text = json::with_quoted_names(&bytes);
    let keys = json::keys(&text)?;
    let has = |key: &str| keys.iter().any(|own| own == key);
    Ok(match ["regions", "modelTopology", "node", "net"].map(has) {
        [true, ..] => from_document(json::read(&text)?)?,
        [_, true, ..] => Source::TensorFlowJs(bytes.clone()),
        [.., true, _] => Source::TensorFlowJson(bytes.clone()),
        [.., true] => Source::OneFlow(bytes.clone()),
        _ if has("irVersion") || has("ir_version") => return Err(other_formats::onnx_as_json()),
        _ => bail!(
            Unsupported,
            "the JSON is no graph: it has no \"regions\" (TOSA), \"node\" (TensorFlow), \"modelTopology\" (TF.js) or \"net\" (OneFlow)"
        ),
    })
}

fn from_text(bytes: &[u8]) -> Result<Source> {
    let text = str::from_utf8(bytes).map_err(|error| problem!(Invalid, "not text: {error}"))?;
    let graph = text::parse(text)?;
    // A run takes and gives tensors by name, and would lose one of two that share theirs.
    for ports in [&graph.inputs, &graph.outputs] {
        Port::check_names(ports)
            .map_err(|problem| problem.remedy("give each input and output a name of its own"))?;
    }
    let has_nn = graph.any_node(&|node| matches!(node.op, Op::Nn(_)));
    Ok(if has_nn { Source::Nn(graph) } else { Source::Tosa(graph, None) })
}
