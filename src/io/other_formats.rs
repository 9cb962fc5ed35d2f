//! Names the files that hold a model in a form which is not read, with the way to one that is.

use std::io::Cursor;
use std::path::Path;

use prost::encoding::WireType;
use tosalize_dialects::{Diagnostic, Remedy, Result, Setting, problem, remedy};
use zip::ZipArchive;

use crate::io::downloads::{ONNX_GRAPH_FIELD, protobuf_fields};
use crate::io::files::without_byte_order_mark;

const EXPORT_TENSORFLOW: &str =
    "give it to the Python package or its `tosalize` command, with the extra `keras`";
const EXPORT_TORCH: &str =
    "give it to the Python package or its `tosalize` command, with the extra `torch`";

fn refusal(what: &str, remedy: impl Into<Remedy>) -> Diagnostic {
    problem!(Unsupported, "this is {what}").remedy(remedy)
}

pub fn refuse_folder(path: &Path) -> Result<()> {
    if path.join("saved_model.pb").is_file() {
        return Err(refusal("a TensorFlow SavedModel folder", EXPORT_TENSORFLOW));
    }
    match path.is_dir() {
        true => Err(problem!(Io, "this is a folder").remedy("name the model's file inside it")),
        false => Ok(()),
    }
}

/// `extension` is what the file is about to be read as.
pub fn refuse(bytes: &[u8], extension: &str) -> Result<()> {
    let found = by_signature(bytes).or_else(|| onnx_as_text(bytes)).or_else(|| match extension {
        "pb" => other_than_graph_def(bytes),
        "pbtxt" => Some(refusal(
            "protobuf's text form, which is not read",
            "save the GraphDef as binary .pb, or as JSON",
        )),
        "mlir" => Some(refusal(
            "MLIR, which tosalize writes but does not read",
            "convert it with `tosa-translate --serialize`",
        )),
        "task" => Some(mediapipe_bundle()),
        "safetensors" | "gguf" | "pt" | "pth" | "ckpt" => Some(refusal(
            "a file of weights, which has no graph",
            "load it into its model, and export that to ONNX",
        )),
        _ => None,
    });
    found.map_or(Ok(()), Err)
}

pub fn onnx_as_json() -> Diagnostic {
    refusal("an ONNX model as JSON", "read it with onnx.load, and write it with onnx.save as .onnx")
}

fn by_signature(bytes: &[u8]) -> Option<Diagnostic> {
    Some(match bytes {
        [b'P', b'K', 3, 4, ..] => zip_archive(bytes),
        [0x89, b'H', b'D', b'F', ..] => refusal(
            "an HDF5 file, such as a Keras .h5 model",
            "load it with keras.models.load_model, and give that to tosalize.legalize in Python",
        ),
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => refusal(
            "a model in ONNX Runtime's .ort format",
            "give the .onnx file that it was converted from",
        ),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, _, 0, ..] | [0, b'{', 0, ..] => {
            refusal("text in UTF-16", "save it as UTF-8")
        }
        _ => return None,
    })
}

fn zip_archive(bytes: &[u8]) -> Diagnostic {
    let archive = ZipArchive::new(Cursor::new(bytes)).ok();
    let has = |end: &str| {
        let mut names = archive.iter().flat_map(|archive| archive.file_names()).flatten();
        names.any(|name| name.ends_with(end))
    };
    if has("model.weights.h5") {
        refusal("a Keras model", EXPORT_TENSORFLOW)
    } else if has("archive_format") || has("serialized_exported_program.json") {
        refusal("a PyTorch exported program (.pt2)", EXPORT_TORCH)
    } else if has("data.pkl") {
        refusal(
            "a PyTorch checkpoint",
            "load it into its model, and give that to tosalize.legalize in Python",
        )
    } else if has(".tflite") {
        mediapipe_bundle()
    } else if has(".npy") {
        refusal(
            "an .npz archive of arrays",
            remedy!["give it with ", Setting::Inputs, " or ", Setting::Weights],
        )
    } else {
        refusal("a zip archive", "unpack it, or export the model that it holds to ONNX")
    }
}

fn mediapipe_bundle() -> Diagnostic {
    refusal("a MediaPipe bundle", "unzip it, and give a .tflite that it holds")
}

/// Protobuf's text form and ONNX's own both start with the version.
fn onnx_as_text(bytes: &[u8]) -> Option<Diagnostic> {
    let text = without_byte_order_mark(bytes).trim_ascii_start();
    let text = text.strip_prefix(b"<").unwrap_or(text).trim_ascii_start();
    text.starts_with(b"ir_version").then(|| {
        refusal(
            "an ONNX model as text",
            "read it with onnx.load, and write it with onnx.save as .onnx",
        )
    })
}

/// These start with a version, and a GraphDef with a node.
fn other_than_graph_def(bytes: &[u8]) -> Option<Diagnostic> {
    const META_GRAPHS_FIELD: u32 = 2;
    let mut fields = protobuf_fields(bytes);
    fields.next().filter(|field| (field.number, field.wire_type) == (1, WireType::Varint))?;
    let messages = fields.filter(|field| field.wire_type == WireType::LengthDelimited);
    let numbers: Vec<_> = messages.map(|field| field.number).collect();
    if numbers.contains(&ONNX_GRAPH_FIELD) {
        return Some(refusal(
            "an ONNX model, and .pb stands for a GraphDef",
            "end its name in .onnx",
        ));
    }
    let is_saved_model = !numbers.is_empty() && numbers.iter().all(|&n| n == META_GRAPHS_FIELD);
    is_saved_model.then(|| {
        refusal(
            "part of a TensorFlow SavedModel",
            "give its folder to the Python package or its `tosalize` command",
        )
    })
}
