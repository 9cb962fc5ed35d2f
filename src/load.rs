//! From a file to a verified TOSA graph.

use std::path::Path;

use bytes::Bytes;
use tosalize_dialects::verify::{verify_nn, verify_tosa};
use tosalize_dialects::{Diagnostic, Graph as Ir, Result, problem};

use crate::boundary::SourceTypes;
use crate::source::{self, Source};
use crate::{Error, Graph, IoLayout, Options, Report, Target};

/// Turns a model into TOSA 1.0, or reads a TOSA graph, and verifies the result.
///
/// `path` names an `.onnx` model, or a TOSA graph as `.tosa`, `.json` or `.txt`. Weights are read
/// through a memory map, so the file must not be changed in place while the graph lives.
///
/// # Errors
///
/// If the file is unreadable or invalid, if a size is left open, or if the model has no TOSA form
/// within `options.target`. The error lists every such node.
pub fn legalize(path: impl AsRef<Path>, options: &Options) -> Result<Graph, Error> {
    let path = path.as_ref();
    load(path, options).map_err(|problems| Error::new(problems).in_file(path))
}

/// Checks a TOSA file against the specification and a target, and reports every violation.
///
/// Unlike [`legalize`], this takes the sizes of -1 and the shape operators of the 1.1 draft.
///
/// # Errors
///
/// If the file cannot be read as a TOSA graph at all.
pub fn verify(path: impl AsRef<Path>, target: &Target) -> Result<Report, Error> {
    let path = path.as_ref();
    let report = source::open(path).and_then(|source| match source {
        Source::Tosa(graph) | Source::Nn(graph) => Ok(Report::of(&graph, target)),
        Source::Onnx(_) => Err(problem!(Argument, "this is a source model, not a TOSA graph")
            .remedy("legalize it, which verifies the result")),
    });
    report.map_err(|problem| Error::one(problem).in_file(path))
}

fn load(path: &Path, options: &Options) -> Result<Graph, Vec<Diagnostic>> {
    let one = |problem| vec![problem];
    let model = match source::open(path).map_err(one)? {
        Source::Onnx(bytes) => import_onnx(bytes, path, options)?,
        Source::Nn(graph) => {
            refuse_import_options(options).and_then(|()| verify_nn(&graph)).map_err(one)?;
            graph
        }
        Source::Tosa(graph) => {
            refuse_import_options(options).map_err(one)?;
            if options.io_layout != IoLayout::Source {
                return Err(one(not_for_this_file("--io-layout")));
            }
            let violations = verify_tosa(&graph, options.target.internal()).violations;
            if !violations.is_empty() {
                return Err(violations);
            }
            return Graph::new(graph, None, path).map_err(one);
        }
    };
    let types = SourceTypes::of(&model);
    Graph::new(lower(model, options)?, Some(&types), path).map_err(one)
}

fn import_onnx(_bytes: Bytes, _path: &Path, _options: &Options) -> Result<Ir, Vec<Diagnostic>> {
    Err(vec![problem!(Unsupported, "this build has no ONNX importer")])
}

fn lower(_model: Ir, _options: &Options) -> Result<Ir, Vec<Diagnostic>> {
    Err(vec![problem!(Unsupported, "this build has no legalizer")])
}

fn refuse_import_options(options: &Options) -> Result<()> {
    let unused = [
        ("--dim", options.dims.is_empty()),
        ("--shape", options.shapes.is_empty()),
        ("--bind", options.bound.is_empty()),
        ("--output-node", options.outputs.is_empty()),
    ];
    unused
        .iter()
        .find(|(_, unused)| !unused)
        .map_or(Ok(()), |(flag, _)| Err(not_for_this_file(flag)))
}

fn not_for_this_file(flag: &str) -> Diagnostic {
    problem!(Argument, "{flag} applies only to a framework's model")
        .remedy("leave it out, or start from the model that this graph came from")
}
