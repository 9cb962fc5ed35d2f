//! Tells what kind of file a model is, and reads it into a graph.

use bytes::Bytes;
use tosalize_dialects::{Diagnostic, Graph, Op, Port, Result, Setting, problem, text};

use crate::formats::{Document, FileVersion, flatbuffer, json, to_graph};
use crate::import::{DeclaredSize, FRONT_ENDS, FrontEnd, Mark, ModelFile, Reader, SourceModel};
use crate::io::{downloads, files, other_formats};
use crate::{Model, Options};

pub enum Contents {
    Framework(FrameworkFile),
    /// Not verified yet. The text form declares no version.
    Tosa(Graph, Option<FileVersion>),
    /// A text file with `nn` operators.
    Nn(Graph),
}

/// A framework's model that has not been decoded yet.
pub struct FrameworkFile {
    pub front_end: &'static FrontEnd,
    reader: &'static Reader,
    pub bytes: Bytes,
}

type Row = (&'static FrontEnd, &'static Reader);

enum Encoding {
    TosaFlatbuffer,
    Json,
    Text,
    Binary(Row),
}

impl FrameworkFile {
    /// The records, before any rule is applied.
    pub fn read(&self, model: &Model, options: &Options) -> Result<SourceModel> {
        let weights = options.weights.as_deref();
        if weights.is_some() && !self.front_end.takes_weights {
            let problem = problem!(
                Argument,
                "an archive of weights does not apply to {}, whose files hold their own",
                self.front_end.name
            );
            return Err(problem.in_setting(Setting::Weights).remedy("leave it out"));
        }
        let signature = options.signature.as_deref();
        if signature.is_some() && !self.front_end.has_signatures {
            let problem = problem!(Argument, "{} has no signatures here", self.front_end.name);
            return Err(problem.in_setting(Setting::Signature).remedy("leave it out"));
        }
        let (bytes, path) = (self.bytes.clone(), &model.path);
        let mut records = (self.reader.read)(&ModelFile { bytes, path, weights, signature })?;
        let batches =
            records.inputs.iter_mut().filter_map(|input| input.shape.as_mut()?.first_mut());
        for batch in
            batches.filter(|batch| model.is_exported && matches!(batch, DeclaredSize::Open))
        {
            *batch = DeclaredSize::Default(1);
        }
        Ok(records)
    }
}

pub fn open(model: &Model) -> Result<Contents> {
    let (bytes, extension) = (model.read()?, files::extension(&model.path));
    downloads::refuse_impostors(&bytes)?;
    let is_identified = |(_, reader): &Row| match reader.mark {
        Mark::Flatbuffer { identifier, .. } => bytes.get(4..8) == Some(identifier),
        _ => false,
    };
    if let Some(row) = readers().find(is_identified) {
        return Ok(from_framework(row, bytes));
    }
    if !flatbuffer::has_identifier(&bytes) {
        other_formats::refuse(&bytes, &extension)?;
    }
    let encoding = match model.has_file_name {
        true => by_extension(&extension, &bytes)?,
        false => by_contents(&bytes),
    };
    match encoding {
        Encoding::TosaFlatbuffer => {
            flatbuffer::read(bytes).and_then(from_document).map_err(downloads::suspect)
        }
        Encoding::Json => from_json(&bytes),
        Encoding::Text => from_text(&bytes),
        Encoding::Binary(row) => Ok(from_framework(row, bytes)),
    }
}

fn readers() -> impl Iterator<Item = Row> {
    FRONT_ENDS.iter().flat_map(|row| row.readers.iter().map(move |reader| (row, reader)))
}

fn by_extension(extension: &str, bytes: &[u8]) -> Result<Encoding> {
    let extension_of = |(_, reader): &Row| match reader.mark {
        Mark::Binary { extension, .. } | Mark::Flatbuffer { extension, .. } => Some(extension),
        Mark::Json { .. } => None,
    };
    match extension {
        "json" => Ok(Encoding::Json),
        _ if extension == "tosa" || flatbuffer::has_identifier(bytes) => {
            Ok(Encoding::TosaFlatbuffer)
        }
        "txt" => Ok(Encoding::Text),
        _ => {
            let row = readers().find(|row| extension_of(row) == Some(extension));
            row.map(Encoding::Binary).ok_or_else(|| {
                let known: Vec<_> = readers().filter_map(|row| extension_of(&row)).collect();
                problem!(Unsupported, "the file's extension is not that of a known format").remedy(
                    format!(
                        "give a model as .{} or .json, or a TOSA graph as .tosa, .json or .txt",
                        known.join(", .")
                    ),
                )
            })
        }
    }
}

fn by_contents(bytes: &[u8]) -> Encoding {
    let is_likely = |(_, reader): &Row| matches!(reader.mark, Mark::Binary { looks_like, .. } if looks_like(bytes));
    let text = files::without_byte_order_mark(bytes).trim_ascii_start();
    match readers().find(is_likely) {
        _ if flatbuffer::has_identifier(bytes) => Encoding::TosaFlatbuffer,
        Some(row) => Encoding::Binary(row),
        None if text.starts_with(b"{") => Encoding::Json,
        None if text.starts_with(b"graph") => Encoding::Text,
        // Protobuf's fields may come in any order, so the first reader gets a try at the rest.
        None => Encoding::Binary((&FRONT_ENDS[0], &FRONT_ENDS[0].readers[0])),
    }
}

fn from_framework((front_end, reader): Row, bytes: Bytes) -> Contents {
    Contents::Framework(FrameworkFile { front_end, reader, bytes })
}

fn from_document(document: Document) -> Result<Contents> {
    Ok(Contents::Tosa(to_graph(&document)?, Some(document.version)))
}

fn from_json(bytes: &Bytes) -> Result<Contents> {
    let bytes = bytes.slice_ref(files::without_byte_order_mark(bytes));
    let text = json::with_quoted_names(&bytes);
    let keys = json::keys(&text)?;
    let has = |wanted: &str| keys.iter().any(|key| key == wanted);
    if has("regions") {
        return from_document(json::read(&text)?);
    }
    let reads_it = |(_, reader): &Row| matches!(reader.mark, Mark::Json { key, .. } if has(key));
    match readers().find(reads_it) {
        Some(row) => Ok(from_framework(row, bytes.clone())),
        None if has("irVersion") || has("ir_version") => Err(other_formats::onnx_as_json()),
        None => Err(unknown_json()),
    }
}

fn unknown_json() -> Diagnostic {
    let keys = readers().filter_map(|(_, reader)| match reader.mark {
        Mark::Json { key, format } => Some(format!(", {key:?} ({format})")),
        Mark::Binary { .. } | Mark::Flatbuffer { .. } => None,
    });
    let keys: String = keys.collect();
    problem!(Unsupported, "the JSON is no graph: it has none of \"regions\" (TOSA){keys}")
}

fn from_text(bytes: &[u8]) -> Result<Contents> {
    let text = str::from_utf8(bytes).map_err(|error| problem!(Invalid, "not text: {error}"))?;
    let graph = text::parse(text)?;
    // A run takes and gives tensors by name, and would lose one of two that share theirs.
    for ports in [&graph.inputs, &graph.outputs] {
        Port::check_names(ports)
            .map_err(|problem| problem.remedy("give each input and output a name of its own"))?;
    }
    let has_nn = graph.any_node(&|node| matches!(node.op, Op::Nn(_)));
    Ok(if has_nn { Contents::Nn(graph) } else { Contents::Tosa(graph, None) })
}
