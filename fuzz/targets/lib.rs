//! What the fuzz targets share. They go through the public API, as a user's file does.

use std::io::Write;

use tempfile::{Builder, NamedTempFile};
use tosalize::{Format, Model, Options};

/// A splat of a few bytes can stand for gigabytes, which are not worth writing.
const MOST_WRITTEN: usize = 1 << 18;

pub fn file_with(bytes: &[u8], extension: &str) -> NamedTempFile {
    let mut file = Builder::new().suffix(&format!(".{extension}")).tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn graph(bytes: &[u8], extension: &str) {
    graph_with(Options::default(), bytes, extension);
}

/// Whatever is accepted must be written without a panic, and in a form that is accepted again.
pub fn graph_with(mut options: Options, bytes: &[u8], extension: &str) {
    options.dynamic = true;
    let file = file_with(bytes, extension);
    let graph = match tosalize::legalize(&file, &options) {
        Ok(graph) => graph,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    options.weights = None;
    let mut buffer = vec![0; MOST_WRITTEN];
    for format in [Format::Flatbuffer, Format::Json, Format::Mlir, Format::Dot] {
        let mut rest = &mut buffer[..];
        if graph.write(&mut rest, format).is_err() {
            return;
        }
        let length = MOST_WRITTEN - rest.len();
        if matches!(format, Format::Flatbuffer | Format::Json) {
            tosalize::legalize(Model::from_bytes(&buffer[..length]), &options).unwrap();
        }
    }
}
