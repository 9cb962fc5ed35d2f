//! The file formats of graphs and tensors.
//!
//! `.tosa` and TOSA JSON are two encodings of one [`document::Document`]. No writer makes a
//! lowering decision, and each streams its constants.

mod data;
mod document;
mod dot;
pub mod flatbuffer;
pub mod json;
mod mlir;
mod to_document;
mod to_graph;

use std::io::Write;
use std::path::Path;

use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::{Graph, Result};

use crate::io::files;
pub use document::{Document, FileVersion, WRITE_AS_RELEASED};
pub use to_document::to_document;
pub use to_graph::to_graph;

/// A way to write a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// The JSON form of the TOSA schema, `.json`.
    Json,
    /// The TOSA flatbuffer, `.tosa`.
    Flatbuffer,
    /// MLIR's TOSA dialect in generic form, `.mlir`.
    Mlir,
    /// tosalize's own text form, `.txt`, which it also reads.
    Text,
    /// The text form with a digest in place of each long constant. It cannot be read back.
    Outline,
    /// A Graphviz drawing, `.dot`.
    Dot,
}

impl Format {
    pub(crate) const NAMED: [(&str, Format); 6] = [
        ("json", Format::Json),
        ("flatbuffer", Format::Flatbuffer),
        ("mlir", Format::Mlir),
        ("text", Format::Text),
        ("outline", Format::Outline),
        ("dot", Format::Dot),
    ];

    /// The format that a file name's extension stands for.
    pub fn from_path(path: impl AsRef<Path>) -> Option<Format> {
        match files::extension(path.as_ref()).as_str() {
            "json" => Some(Format::Json),
            "tosa" => Some(Format::Flatbuffer),
            "mlir" => Some(Format::Mlir),
            "txt" => Some(Format::Text),
            "dot" => Some(Format::Dot),
            _ => None,
        }
    }

    /// Whether other tools read it as TOSA.
    pub(crate) fn is_standard(self) -> bool {
        matches!(self, Format::Json | Format::Flatbuffer | Format::Mlir)
    }
}

/// Writes a verified TOSA graph. For a standard format, its constant shapes must be numbers.
pub fn write(
    graph: &Graph,
    version: FileVersion,
    format: Format,
    out: &mut dyn Write,
) -> Result<()> {
    let document = || to_document(graph, version);
    match format {
        Format::Json => json::write(&document()?, out)?,
        Format::Flatbuffer => flatbuffer::write(&document()?, flatbuffer::MOST_BYTES, out)?,
        Format::Mlir => mlir::write(graph, out)?,
        Format::Text => write!(out, "{}", Text(graph, Constants::Whole))?,
        Format::Outline => write!(out, "{}", Text(graph, Constants::Digests))?,
        Format::Dot => dot::write(graph, out)?,
    }
    Ok(out.flush()?)
}
