//! Where a model comes from.

use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tosalize_dialects::Result;

use crate::formats::flatbuffer;
use crate::{Error, files, other_formats};

/// A model or a TOSA graph that has not been read yet. Any path converts into one.
///
/// A file is read through a memory map, so it must not be changed in place while a
/// [`Graph`](crate::Graph) made from it lives.
#[derive(Clone)]
pub struct Model {
    pub(crate) path: PathBuf,
    bytes: Option<Bytes>,
    /// Tells the format.
    extension: String,
}

impl Model {
    /// The contents of an ONNX, GraphDef, `.tosa`, JSON or text file. Other files that they refer
    /// to, such as external data, are looked for in the current folder.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Model {
        let bytes = Bytes::from(bytes.into());
        let extension = match files::without_byte_order_mark(&bytes).trim_ascii_start() {
            _ if flatbuffer::has_identifier(&bytes) => "tosa",
            _ if is_graph_def(&bytes) => "pb",
            [b'{', ..] => "json",
            text if text.starts_with(b"graph") => "txt",
            _ => "onnx",
        };
        Model { path: "<bytes>".into(), bytes: Some(bytes), extension: extension.into() }
    }

    /// A copy of a file, which may then be changed. External data is still mapped.
    ///
    /// # Errors
    ///
    /// If the file cannot be read.
    pub fn copied_from(path: impl AsRef<Path>) -> Result<Model, Error> {
        let path = path.as_ref();
        let bytes = map_model(path).map_err(|problem| Error::one(problem).in_file(path))?;
        Ok(Model { bytes: Some(Bytes::copy_from_slice(&bytes)), ..path.into() })
    }

    /// The contents, and the extension that tells their format.
    pub(crate) fn read(&self) -> Result<(Bytes, String)> {
        Ok((self.bytes.clone().map_or_else(|| map_model(&self.path), Ok)?, self.extension.clone()))
    }
}

fn map_model(path: &Path) -> Result<Bytes> {
    other_formats::refuse_folder(path)?;
    files::map(path)
}

/// A GraphDef opens with a node, where ONNX has its version. That tag is also a newline, but no text
/// holds the tag of the node's operator.
fn is_graph_def(bytes: &[u8]) -> bool {
    const NODE_TAG: u8 = 0x0a;
    const OPERATOR_TAG: u8 = 0x12;
    bytes.first() == Some(&NODE_TAG) && bytes.contains(&OPERATOR_TAG)
}

impl<P: AsRef<Path>> From<P> for Model {
    fn from(path: P) -> Model {
        Model {
            path: path.as_ref().into(),
            bytes: None,
            extension: files::extension(path.as_ref()),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Model").field(&self.path).finish()
    }
}
