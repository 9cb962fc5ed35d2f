//! What a framework brings: readers for its files, and the rules of its operators.

use std::path::Path;

use bytes::Bytes;
use tosalize_dialects::Result;

use super::model::SourceModel;
use super::rule::Rule;

pub struct FrontEnd {
    pub name: &'static str,
    pub readers: &'static [Reader],
    pub rules: &'static [&'static [Rule]],
    /// Whether its weights come in an archive that the user names.
    pub takes_weights: bool,
    /// Whether a file may hold several graphs, among which the user chooses by name.
    pub has_signatures: bool,
    /// The name that a tensor has in the records, from any that the framework has for it.
    pub tensor_name: fn(&str) -> &str,
}

/// One of a framework's file formats.
pub struct Reader {
    pub mark: Mark,
    pub read: fn(&ModelFile) -> Result<SourceModel>,
}

/// How a file is told from others.
#[derive(Clone, Copy)]
pub enum Mark {
    /// By its extension or, for bytes that have no name, by a look at them.
    Binary { extension: &'static str, looks_like: fn(&[u8]) -> bool },
    /// By the four bytes that follow the offset of its root, or else by its extension.
    Flatbuffer { extension: &'static str, identifier: &'static [u8; 4] },
    /// By a key of its outermost object.
    Json { key: &'static str, format: &'static str },
}

pub struct ModelFile<'p> {
    pub bytes: Bytes,
    /// Files that the model names are looked for in this one's folder.
    pub path: &'p Path,
    pub weights: Option<&'p Path>,
    pub signature: Option<&'p str>,
}
