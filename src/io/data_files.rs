//! The files of data that a model names. They must be in its folder.

use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use tosalize_dialects::{Diagnostic, Result, problem};

use crate::io::{downloads, files};

pub fn map(model: &Path, location: &str) -> Result<Bytes> {
    let bytes =
        files::map(&inside(model, location)?).map_err(|problem| unreadable(location, problem))?;
    downloads::refuse_stand_ins(&bytes)
        .map_err(|problem| problem.about(format_args!("the data file {location:?}")))?;
    Ok(bytes)
}

fn unreadable(location: &str, problem: Diagnostic) -> Diagnostic {
    problem
        .about(format_args!("the data file {location:?}"))
        .remedy("put it beside the model, under that name")
}

/// A symbolic link may also lead to the folder that the model itself links to, as in the download
/// caches of model hubs.
fn inside(model: &Path, location: &str) -> Result<PathBuf> {
    let outside = || {
        problem!(Invalid, "the data file {location:?} is outside the model's folder")
            .remedy("copy it into that folder, and save the model with that location")
    };
    // `..` is taken as written, since the folder in front of it need not exist.
    let mut relative = PathBuf::new();
    for part in Path::new(location).components() {
        match part {
            Component::Normal(name) => relative.push(name),
            Component::CurDir => {}
            Component::ParentDir if relative.pop() => {}
            _ => return Err(outside()),
        }
    }
    let folder = std::path::absolute(model)?.with_file_name("");
    let file =
        folder.join(relative).canonicalize().map_err(|error| unreadable(location, error.into()))?;
    let folders = [folder.canonicalize(), model.canonicalize().map(|path| path.with_file_name(""))];
    if folders.iter().flatten().any(|folder| file.starts_with(folder)) {
        Ok(file)
    } else {
        Err(outside())
    }
}
