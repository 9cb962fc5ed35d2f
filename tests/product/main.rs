//! Tests of the library and the program from outside. They share one binary, to link only once.

mod arrays;
mod checking;
mod cli;
mod damaged;
mod formats;
mod frameworks;
mod importing;
mod models;
mod onnx;
mod random_graphs;
mod released;
mod running;
mod snapshots;
mod snapshots_of_text;
mod verifying;

use std::path::{Path, PathBuf};

use tosalize::{CheckOptions, Error, Format, Graph, Model, Options, Tensor, Tensors};

/// The TOSA graphs in `tests/graphs`.
const GRAPHS: [&str; 7] =
    ["control_flow", "convolution", "custom", "dynamic", "integer", "small_floats", "variables"];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn graph_file(name: &str) -> PathBuf {
    in_repository(&format!("tests/graphs/{name}.txt"))
}

fn graph(name: &str) -> Graph {
    tosalize::legalize(graph_file(name), &Options::default()).unwrap()
}

fn read(bytes: impl Into<Vec<u8>>) -> Result<Graph, Error> {
    tosalize::legalize(Model::from_bytes(bytes), &Options::default())
}

fn written(graph: &Graph, format: Format) -> Vec<u8> {
    let mut bytes = vec![];
    graph.write(&mut bytes, format).unwrap();
    bytes
}

fn named<const N: usize>(tensors: [(&str, Result<Tensor, Error>); N]) -> Tensors {
    tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.unwrap())).collect()
}

/// On seeded inputs. A build without tract only legalizes the model.
#[track_caller]
fn assert_agrees_with_tract(model: &Model, options: &Options) {
    let outcome = match cfg!(feature = "tract") {
        true => tosalize::check(model.clone(), options, &CheckOptions::default()).map(drop),
        false => tosalize::legalize(model.clone(), options).map(drop),
    };
    outcome.unwrap_or_else(|error| panic!("{error}"));
}

#[track_caller]
fn assert_says(message: impl ToString, words: &[&str]) {
    let message = message.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}
