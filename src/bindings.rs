//! What the Python package needs beyond the public API. It may change in any release.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tosalize_dialects::Op;
use tosalize_dialects::tosa::Opcode;

pub use crate::api::surface::Surface;
pub use crate::check::engine::{Engine, Request};
use crate::check::sample;
use crate::report::json;
use crate::report::summary::{self, Summary};
use crate::report::timing::Timing;
use crate::{
    DType, Error, Format, Graph, Model, Options, Problem, RunOptions, Tensor, Tensors, VerifyReport,
};

/// A model that a framework has exported. Messages call it `name`.
pub fn exported_model(name: PathBuf, bytes: Vec<u8>) -> Model {
    let mut model = Model::from_bytes(bytes);
    (model.path, model.is_exported) = (name, true);
    model
}

/// `check` asks these in turn, before tract.
pub fn with_engines(mut model: Model, engines: Vec<Arc<dyn Engine>>) -> Model {
    model.engines = engines;
    model
}

/// As [`Tensor::from_bytes`], without a copy.
pub fn shared_tensor(
    dtype: DType,
    shape: &[usize],
    owner: impl AsRef<[u8]> + Send + 'static,
) -> Result<Tensor, Error> {
    Tensor::sharing(dtype, shape, Bytes::from_owner(owner))
}

/// Whether a run may keep an input, as the value of a variable.
pub fn has_variables(graph: &Graph) -> bool {
    graph.ir.any_node(&|node| matches!(&node.op, Op::Tosa(op) if matches!(op.code, Opcode::Variable | Opcode::VariableWrite)))
}

/// Takes the sizes that are left open from these inputs of the source model.
pub fn take_sizes(options: &mut Options, inputs: &Tensors) {
    options.sample(inputs);
    options.samples_are_of_source = true;
}

/// How many the graph has of each TOSA operator.
pub fn operator_counts(graph: &Graph) -> impl Iterator<Item = (String, usize)> {
    summary::operator_counts(graph.plain()).into_iter()
}

/// As `--format` names it.
pub fn format_named(name: &str) -> Option<Format> {
    Format::NAMED.into_iter().find_map(|(known, format)| (known == name).then_some(format))
}

/// What `inspect --plan` prints.
pub fn plan(graph: &Graph) -> Result<String, Error> {
    graph.printed_plan()
}

/// The JSON of `inspect`.
pub fn inspect(model: Model, options: &Options, lists_tensors: bool) -> Result<String, Error> {
    let summary = Summary::of(model, options)?;
    let tensors = lists_tensors.then(|| summary.tensors());
    Ok(json::summary(&summary, tensors.as_deref(), Surface::Python).to_string())
}

/// The JSON of `verify`.
pub fn verdict(report: &VerifyReport) -> String {
    json::verdict(report, Surface::Python).to_string()
}

/// The JSON of a problem.
pub fn problem(problem: &Problem) -> String {
    json::problem(problem, Surface::Python).to_string()
}

/// The JSON of `bench`. Without inputs, it makes some up.
pub fn bench(
    graph: &Graph,
    mut inputs: Tensors,
    options: &RunOptions,
    breakdown: bool,
) -> Result<String, Error> {
    if inputs.is_empty() {
        inputs = sample::inputs(graph, 0, sample::SIGNED)?;
    }
    Ok(json::timing(&Timing::of(&mut graph.prepare(options)?, &inputs, breakdown)?).to_string())
}
