//! The front ends. Each is a row of [`FRONT_ENDS`]: it reads its files into one untyped
//! [`SourceModel`], and brings a table of rules. The walk over the graph, the options and the refusals are shared.

mod attributes;
mod calls;
mod front_end;
mod inputs;
mod model;
mod node;
mod oneflow;
pub mod onnx;
mod options;
mod order;
#[cfg(test)]
mod recorded;
mod rule;
mod scope;
mod shared;
mod states;
#[cfg(test)]
mod support;
mod tensorflow;
mod tflite;

pub use front_end::{FrontEnd, Mark, ModelFile, Reader};
pub use inputs::missing_input;
pub use model::{Attribute, Body, DeclaredSize, Input, Record, SourceModel};
pub use node::Node;
pub use options::{CustomRules, ImportOptions};
use std::collections::BTreeMap;
use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Diagnostic, ErrorKind, Graph, Origin, Setting, problem, remedy};
use tosalize_legalize::passes::{Quantization, State};
use tosalize_legalize::{Builder, Building};

use self::scope::{Importer, Scope};

pub const FRONT_ENDS: &[FrontEnd] =
    &[onnx::FRONT_END, tflite::FRONT_END, tensorflow::FRONT_END, oneflow::FRONT_END];

/// What a model says of its interface, beyond the graph's ports.
#[derive(Clone)]
pub struct Interface {
    /// Where its images have their channels.
    pub layout: Layout,
    /// What the integers stand for, by the name of a port.
    pub quantization: BTreeMap<String, Quantization>,
    /// Their ports come after the model's own.
    pub states: Vec<State>,
    pub has_exact_integers: bool,
}

impl Interface {
    pub fn plain(layout: Layout) -> Interface {
        let (quantization, states) = Default::default();
        Interface { layout, quantization, states, has_exact_integers: false }
    }
}

/// The model as an `nn` graph whose ports have the source's types, or everything that stands in
/// the way. Only the nodes that the outputs need are looked at.
pub fn import(
    front_end: &FrontEnd,
    model: &SourceModel,
    options: &ImportOptions,
) -> Result<(Graph, Interface), Vec<Diagnostic>> {
    let outputs = if options.outputs.is_empty() { &model.main.outputs } else { &options.outputs };
    let mut problems = unknown_outputs(model, &options.outputs);
    if outputs.is_empty() {
        problems.push(
            problem!(Invalid, "the graph has no outputs")
                .remedy(remedy!["name some with ", Setting::Outputs]),
        );
    }
    problems.extend(model.check_functions().err());
    if !problems.is_empty() {
        return Err(problems);
    }
    let names = outputs;
    let source = |name: &String| match options.follows_quantizers && !options.outputs.is_empty() {
        true => quantized_form(front_end, &model.main, name).unwrap_or(name).clone(),
        false => name.clone(),
    };
    let outputs = &names.iter().map(source).collect::<Vec<_>>();
    let (order, states) = states::needed(model, outputs).map_err(|problem| vec![problem])?;
    let builder = Builder::new(Building::Optimizing, options.target);
    builder.reserve(order.nodes.len() + order.sources.len());
    let importer = Importer::new(&builder, model, front_end.rules, &options.custom_rules);
    let mut scope = Scope::outermost(&importer);
    let unbound = inputs::declare(model, options, &order.sources, &mut scope)?;
    let declared = states::declare(&states, &mut scope);
    scope.run(&model.main, outputs, order);
    for (name, source) in names.iter().zip(outputs) {
        builder.set_origin(&Origin::new(name, "output"));
        builder.output(name, inputs::as_port(builder.or_poison(scope.get(source).tensor())));
    }
    states::finish(&states, &scope);
    drop(scope);
    let own_ports =
        model.main.inputs.iter().map(|name| (name, name)).chain(names.iter().zip(outputs));
    let state_ports = states
        .iter()
        .flat_map(|state| [&state.name, &state.next_name].map(|port| (port, &state.name)));
    let quantization = own_ports
        .chain(state_ports)
        .filter_map(|(port, tensor)| Some((port.clone(), declared_quantization(model, tensor)?)));
    let interface = Interface {
        layout: model.layout,
        quantization: quantization.collect(),
        states: declared,
        has_exact_integers: model.has_exact_integers,
    };
    match (builder.finish(), unbound) {
        (outcome, None) => outcome.map(|graph| (graph, interface)),
        (outcome, Some(unbound)) => {
            // Giving the sizes cures these too.
            let follows = |problem: &Diagnostic| {
                problem.kind == ErrorKind::NotStatic
                    && problem.remedy.as_ref().is_some_and(|remedy| remedy.names(Setting::Dims))
            };
            let others = outcome.err().into_iter().flatten().filter(|problem| !follows(problem));
            Err([unbound].into_iter().chain(others).collect())
        }
    }
}

fn declared_quantization(model: &SourceModel, tensor: &str) -> Option<Quantization> {
    let (scale, zero_point) =
        model.declared.get(tensor)?.scales.as_ref().ok()?.as_ref()?.single()?;
    (scale > 0.0).then_some(Quantization { scale: scale.into(), zero_point })
}

/// The result of the node that quantizes a tensor, if the tensor has no other use.
fn quantized_form<'m>(front_end: &FrontEnd, body: &'m Body, tensor: &String) -> Option<&'m String> {
    let mut readers = body.nodes.iter().filter(|node| node.reads().any(|name| name == tensor));
    let reader = readers.next().filter(|node| node.inputs.first() == Some(tensor))?;
    let mut rules = front_end.rules.iter().copied().flatten();
    let quantizes = rules.any(|rule| rule.quantizes && rule.operator == reader.operator);
    reader.outputs.first().filter(|_| quantizes && readers.next().is_none())
}

fn unknown_outputs(model: &SourceModel, wanted: &[String]) -> Vec<Diagnostic> {
    let unknown =
        wanted.iter().filter(|&name| !model.main.defined().any(|defined| defined == name));
    let problem = |name: &String| {
        let problem =
            problem!(Argument, "the model has no tensor {name:?}").in_setting(Setting::Outputs);
        match model.main.nodes.iter().find(|node| node.name == *name) {
            Some(node) => {
                problem.remedy(format!("that is a node, whose results are {:?}", node.outputs))
            }
            None => problem.remedy("`tosalize inspect --shapes` lists the tensors"),
        }
    };
    unknown.map(problem).collect()
}
