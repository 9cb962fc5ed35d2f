//! The front ends. Each reads its files into one untyped [`Model`] and brings a table of rules.
//! The walk over the graph, the options and the refusals are shared.

mod attributes;
mod beside;
mod inputs;
mod json;
mod model;
mod node;
pub mod oneflow;
pub mod onnx;
mod order;
#[cfg(test)]
mod recorded;
mod rule;
mod scope;
mod shared;
#[cfg(test)]
mod support;
pub mod tensorflow;

pub use inputs::missing_input;
pub use model::{Attribute, Body, Input, Model, Record, Size};
pub use node::Node;
use rustc_hash::FxHashSet;
use tosalize_dialects::{Diagnostic, ErrorKind, Graph, Origin, problem};
use tosalize_legalize::{Builder, Mode};

use self::scope::{Importer, Scope};
use crate::Options;

/// The model as an `nn` graph whose ports have the source's types, or everything that stands in
/// the way. Only the nodes that the outputs need are looked at.
pub fn import(model: &Model, options: &Options) -> Result<Graph, Vec<Diagnostic>> {
    let outputs = if options.outputs.is_empty() { &model.main.outputs } else { &options.outputs };
    let mut problems = unknown_outputs(model, &options.outputs);
    if outputs.is_empty() {
        problems.push(
            problem!(Invalid, "the graph has no outputs").remedy("name some with --output-node"),
        );
    }
    problems.extend(model.check_functions().err());
    if !problems.is_empty() {
        return Err(problems);
    }
    let order = order::needed(&model.main, outputs, &FxHashSet::default())
        .map_err(|problem| vec![problem])?;
    let builder = Builder::new(Mode::Optimizing, options.target.for_lowering());
    builder.reserve(order.nodes.len() + order.sources.len());
    let importer = Importer::new(&builder, model, &options.rules);
    let mut scope = Scope::outermost(&importer);
    let unbound = inputs::declare(model, options, &order.sources, &mut scope)?;
    scope.run(&model.main, outputs, order);
    for name in outputs {
        builder.set_origin(&Origin::new(name, "output"));
        builder.output(name, inputs::as_port(builder.or_poison(scope.get(name).tensor())));
    }
    drop(scope);
    match (builder.finish(), unbound) {
        (outcome, None) => outcome,
        (outcome, Some(unbound)) => {
            let follows = |p: &Diagnostic| {
                p.kind == ErrorKind::NotStatic
                    && p.remedy.as_ref().is_some_and(|r| r.contains("--dim"))
            };
            Err([unbound]
                .into_iter()
                .chain(outcome.err().into_iter().flatten().filter(|p| !follows(p)))
                .collect())
        }
    }
}

fn unknown_outputs(model: &Model, wanted: &[String]) -> Vec<Diagnostic> {
    let unknown =
        wanted.iter().filter(|&name| !model.main.defined().any(|defined| defined == name));
    let problem = |name: &String| {
        let problem = problem!(Argument, "--output-node: the model has no tensor {name:?}");
        match model.main.nodes.iter().find(|node| node.name == *name) {
            Some(node) => {
                problem.remedy(format!("that is a node, whose results are {:?}", node.outputs))
            }
            None => problem.remedy("`tosalize inspect --shapes` lists the tensors"),
        }
    };
    unknown.map(problem).collect()
}
