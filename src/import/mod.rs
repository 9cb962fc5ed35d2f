//! The front ends. Each is a row of [`FRONT_ENDS`]: it reads its files into one untyped
//! [`SourceModel`], and brings a table of rules. The walk over the graph, the options and the refusals are shared.

mod attributes;
mod calls;
mod cuts;
mod front_end;
mod input_sizes;
mod inputs;
mod kv_cache;
mod model;
mod node;
mod oneflow;
pub mod onnx;
mod options;
mod order;
mod padded_outputs;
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
pub use input_sizes::missing_input;
pub use model::{Attribute, Body, DeclaredSize, Input, Record, SourceModel};
pub use node::Node;
pub use options::ImportOptions;
pub use padded_outputs::PaddedOutput;
pub use rule::CustomRules;
use std::cell::Cell;
use std::collections::BTreeMap;
use tosalize_dialects::nn::{Layout, Nn};
use tosalize_dialects::{Diagnostic, ErrorKind, Graph, Op, Origin, Setting, problem, remedy};
use tosalize_legalize::passes::{Quantization, State, pad_to_bound};
use tosalize_legalize::{Builder, Building, Outcome, Val, Windows};

use self::inputs::{Inputs, OpenInput};
use self::kv_cache::Decoder;
use self::order::Order;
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
    /// The outputs that the caller feeds back, each with its input.
    pub feedback: Vec<(String, String)>,
    pub padded_outputs: Vec<PaddedOutput>,
    pub has_exact_integers: bool,
}

impl Interface {
    pub fn plain(layout: Layout) -> Interface {
        let (quantization, states, feedback, padded_outputs) = Default::default();
        Interface {
            layout,
            quantization,
            states,
            feedback,
            padded_outputs,
            has_exact_integers: false,
        }
    }
}

/// The model as an `nn` graph whose ports have the source's types, or everything that stands in
/// the way. Only the nodes that the outputs need are looked at.
pub fn import(
    front_end: &FrontEnd,
    model: &SourceModel,
    options: &ImportOptions,
) -> Outcome<(Graph, Interface)> {
    check_request(model, options)?;
    let attempt =
        |windows| Attempt { front_end, model, options, windows, has_windows: Cell::new(false) };
    // A window that may be cut short has the source's meaning, but not every graph can take one.
    let exact = attempt(Windows::Clipped);
    exact.import().or_else(|problems| match exact.has_windows.get() {
        true => attempt(Windows::Whole).import(),
        false => Err(problems),
    })
}

struct Attempt<'a> {
    front_end: &'a FrontEnd,
    model: &'a SourceModel,
    options: &'a ImportOptions,
    windows: Windows,
    has_windows: Cell<bool>,
}

impl Attempt<'_> {
    fn import(&self) -> Outcome<(Graph, Interface)> {
        let (&Attempt { front_end, model, options, .. }, one) = (self, |problem| vec![problem]);
        let decoder = Decoder::of(model, options).map_err(one)?;
        let outputs = Outputs::of(front_end, model, options, decoder.as_ref());
        let cuts = cuts::cuts(front_end, model, options);
        let mut inputs = Inputs::new(model, &cuts, options, decoder.as_ref());
        let given = cuts.iter().map(|cut| cut.name.as_str()).collect();
        let needed = || states::needed(model, &outputs.sources, &given).map_err(one);
        let (order, states) = needed()?;
        let problems = inputs.unknown_names();
        if !problems.is_empty() {
            return Err(problems);
        }

        let walk = |inputs: &Inputs, order| build(self, inputs, &outputs, order, &states);
        let mut built = walk(&inputs, order)?;
        if !built.open.is_empty() && inputs.settle_from(&built.graph) {
            built = walk(&inputs, needed()?.0)?;
        }
        let Built { mut graph, states: declared, open, padded_outputs } = built;
        if !open.is_empty() {
            return Err(inputs::refusals(open, options));
        }

        let own_inputs = model.main.inputs.iter().chain(cuts.iter().map(|cut| cut.name));
        let own_ports =
            own_inputs.map(|name| (name, name)).chain(outputs.names.iter().zip(&outputs.sources));
        let state_ports = states
            .iter()
            .flat_map(|state| [&state.name, &state.next_name].map(|port| (port, &state.name)));
        let quantization = own_ports.chain(state_ports).filter_map(|(port, tensor)| {
            Some((port.clone(), declared_quantization(model, tensor)?))
        });
        let mut interface = Interface {
            quantization: quantization.collect(),
            states: declared,
            padded_outputs,
            has_exact_integers: model.has_exact_integers,
            ..Interface::plain(model.layout)
        };
        if let Some((decoder, step)) = inputs.step().map_err(one)? {
            let variables;
            (graph, variables) = decoder.finish(graph, step, options)?;
            let is_fed_back = |(output, _): &(String, String)| {
                variables.is_empty() && outputs.names.contains(output)
            };
            interface.feedback = decoder.feedback().filter(is_fed_back).collect();
            interface.states.extend(variables);
        } else if graph.any_node(&|node| matches!(node.op, Op::Nn(Nn::DefineSize { .. }))) {
            graph = pad_to_bound(&graph, None, options.target, options.is_quantized)?;
        }
        Ok((graph, interface))
    }
}

fn check_request(model: &SourceModel, options: &ImportOptions) -> Outcome<()> {
    let outputs = options.outputs.iter().map(|name| (name, Setting::Outputs));
    let inputs = options.input_nodes.iter().map(|(name, _)| (name, Setting::InputNodes));
    let mut problems: Vec<_> = outputs
        .chain(inputs)
        .filter_map(|(name, setting)| unknown_tensor(model, name, setting))
        .collect();
    if options.outputs.is_empty() && model.main.outputs.is_empty() {
        problems.push(
            problem!(Invalid, "the graph has no outputs")
                .remedy(remedy!["name some with ", Setting::Outputs]),
        );
    }
    problems.extend(cuts::clashing_type(model, options));
    problems.extend(model.check_functions().err());
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// The names of the graph's outputs, and the tensor that each stands for.
struct Outputs {
    names: Vec<String>,
    sources: Vec<String>,
}

impl Outputs {
    fn of(
        front_end: &FrontEnd,
        model: &SourceModel,
        options: &ImportOptions,
        decoder: Option<&Decoder>,
    ) -> Outputs {
        let are_chosen = !options.outputs.is_empty();
        let mut names = if are_chosen { &options.outputs } else { &model.main.outputs }.clone();
        let kept = decoder.into_iter().flat_map(Decoder::kept_outputs);
        names.extend(kept.filter(|name| are_chosen && !options.outputs.contains(name)).cloned());
        let source = |name: &String| match options.follows_quantizers && are_chosen {
            true => quantized_form(front_end, &model.main, name).unwrap_or(name).clone(),
            false => name.clone(),
        };
        Outputs { sources: names.iter().map(source).collect(), names }
    }
}

/// A graph whose inputs may still have sizes that must not stay open.
struct Built {
    graph: Graph,
    states: Vec<State>,
    open: Vec<OpenInput>,
    padded_outputs: Vec<PaddedOutput>,
}

fn build<'m>(
    attempt: &Attempt<'m>,
    inputs: &Inputs<'_, 'm>,
    outputs: &'m Outputs,
    order: Order<'m>,
    states: &[&'m model::State],
) -> Outcome<Built> {
    let &Attempt { front_end, model, options, .. } = attempt;
    let builder = Builder::new(Building::Optimizing, options.target);
    builder.set_windows(attempt.windows);
    model.notes.iter().for_each(|note| builder.note(note));
    builder.reserve(order.nodes.len() + order.sources.len());
    let importer = Importer::new(&builder, model, front_end.rules, &options.custom_rules);
    let mut scope = Scope::outermost(&importer);
    let mut open = inputs.declare(&order.sources, &mut scope).map_err(|problem| vec![problem])?;
    let declared = states::declare(states, &mut scope);
    scope.run(&model.main, &outputs.sources, order);
    let value = |name: &String, source: &String| {
        builder.set_origin(&Origin::new(name, "output"));
        inputs::as_port(builder.or_poison(scope.get(source).tensor()))
    };
    let values: Vec<_> = outputs
        .names
        .iter()
        .zip(&outputs.sources)
        .map(|(name, source)| value(name, source))
        .collect();
    let may_drop = options.outputs.is_empty() && values.iter().any(|value| !value.is_empty());
    let mut kept = vec![];
    for (name, &value) in outputs.names.iter().zip(&values) {
        builder.set_origin(&Origin::new(name, "output"));
        match may_drop && is_placeholder(&model.main, name, value) {
            true => builder.note("the branch that is taken leaves it empty, and TOSA has no empty tensors, so the graph has no output"),
            false => kept.push((name, value)),
        }
    }
    let padded_outputs = padded_outputs::declare(&builder, &kept, options.pad_outputs);
    attempt.has_windows.set(builder.has_windows());
    states::finish(states, &scope);
    drop(scope);
    match builder.finish() {
        Ok(graph) => Ok(Built {
            graph: inputs::drop_unread(graph, &mut open),
            states: declared,
            open,
            padded_outputs,
        }),
        Err(problems) if open.is_empty() => Err(inputs.with_guesses_named(problems)),
        Err(problems) => {
            // Giving the sizes cures these too.
            let follows = |problem: &Diagnostic| {
                problem.kind == ErrorKind::NotStatic
                    && problem.remedy.as_ref().is_some_and(|remedy| remedy.names(Setting::Dims))
            };
            let others = problems.into_iter().filter(|problem| !follows(problem));
            Err(inputs::refusals(open, options).into_iter().chain(others).collect())
        }
    }
}

/// Whether an output is an empty result of a conditional, as those are that only its other branch has.
fn is_placeholder(body: &Body, name: &String, value: Val) -> bool {
    let gives_it = |node: &Record| node.subgraphs().count() == 2 && node.outputs.contains(name);
    value.is_empty() && body.nodes.iter().any(gives_it)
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

fn unknown_tensor(model: &SourceModel, name: &String, setting: Setting) -> Option<Diagnostic> {
    if model.main.defined().any(|defined| defined == name) {
        return None;
    }
    let problem = problem!(Argument, "the model has no tensor {name:?}").in_setting(setting);
    Some(match model.main.nodes.iter().find(|node| node.name == *name) {
        Some(node) => {
            problem.remedy(format!("that is a node, whose results are {:?}", node.outputs))
        }
        None if setting == Setting::InputNodes && name.contains('=') => {
            problem.remedy("a type after the name is written as in f32, i64 or bool")
        }
        None => problem.remedy("`tosalize inspect --shapes` lists the tensors"),
    })
}
