//! Where a model comes from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tosalize_dialects::Result;

use crate::Error;
use crate::check::engine::Engine;
use crate::io::files;
use crate::io::other_formats;

/// A model or a TOSA graph that has not been read yet. Any path converts into one.
///
/// A file is read through a memory map, so it must not be changed in place while a
/// [`Graph`](crate::Graph) made from it lives.
#[derive(Clone)]
pub struct Model {
    pub(crate) path: PathBuf,
    bytes: Option<Bytes>,
    /// Without one, the contents tell the format.
    pub(crate) has_file_name: bool,
    /// Whether a framework made it of a live model. A batch size that it leaves open is then 1 by default.
    pub(crate) is_exported: bool,
    /// What `check` asks before tract.
    pub(crate) engines: Vec<Arc<dyn Engine>>,
}

impl Model {
    /// The contents of an ONNX, TFLite, GraphDef, `.tosa`, JSON or text file. Other files that they refer
    /// to, such as external data, are looked for in the current folder.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Model {
        Model {
            path: "<bytes>".into(),
            bytes: Some(bytes.into().into()),
            has_file_name: false,
            is_exported: false,
            engines: vec![],
        }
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

    pub(crate) fn read(&self) -> Result<Bytes> {
        // What was exported from a file stands for it, which an output must then not replace.
        files::note_read(&self.path);
        self.bytes.clone().map_or_else(|| map_model(&self.path), Ok)
    }
}

fn map_model(path: &Path) -> Result<Bytes> {
    other_formats::refuse_folder(path)?;
    files::map(path)
}

impl<P: AsRef<Path>> From<P> for Model {
    fn from(path: P) -> Model {
        Model {
            path: path.as_ref().into(),
            bytes: None,
            has_file_name: true,
            is_exported: false,
            engines: vec![],
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Model").field(&self.path).finish()
    }
}
