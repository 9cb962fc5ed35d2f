//! What can be said about a model, whether or not it can be legalized.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tosalize_dialects::nn::Nn;
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Diagnostic, Dim, Graph as Ir, Guard, Node, Op, Port, Type, Value};

use crate::driver::{self, Imported};
use crate::report::outline::{Named, Outline};
use crate::{Error, Graph, Model, Options};

pub struct Summary {
    pub inputs: Vec<Named>,
    pub outputs: Vec<Named>,
    /// By the source's own names for them.
    pub operators: BTreeMap<String, usize>,
    pub weight_bytes: u64,
    /// A loop's body counts once.
    pub multiply_accumulates: Option<Dim>,
    pub guards: Vec<Guard>,
    /// With the sizes that are open left open.
    pub legalized: Result<Graph, Error>,
    model: Model,
    options: Options,
    imported: Result<Imported, Vec<Diagnostic>>,
    outline: Option<Outline>,
}

impl Summary {
    /// Fails only if the file cannot be read as a model at all, or the options do not suit it.
    pub fn of(model: Model, options: &Options) -> Result<Summary, Error> {
        let refusal = |problems| Error::new(problems).in_file(&model.path);
        let options =
            Options { dynamic: true, takes_default_sizes: !options.dynamic, ..options.clone() };
        let outline = Outline::read(&model, &options).map_err(|problem| refusal(vec![problem]))?;
        let imported = driver::import(&model, &options);
        let graph = imported.as_ref().ok().map(Imported::graph);
        let is_misuse = |problem: &Diagnostic| problem.kind == crate::ErrorKind::Argument;
        let (inputs, outputs) = match (&imported, &outline) {
            (Ok(imported), _) => {
                let (graph, states) = (imported.graph(), imported.state_count());
                // The ports of states come last.
                let own = |ports: &[Port]| named(graph, &ports[..ports.len() - states]);
                (own(&graph.inputs), own(&graph.outputs))
            }
            (Err(problems), Some(outline)) if !problems.iter().any(is_misuse) => {
                let mut types = inferred(&model, &options, outline);
                let typed = |name: &String| (name.clone(), types.remove(name).flatten());
                (outline.inputs.clone(), outline.outputs.iter().map(typed).collect())
            }
            (Err(problems), _) => return Err(refusal(problems.clone())),
        };
        let legalized = imported.clone().and_then(|imported| imported.legalized(&model, &options));
        let (operators, weight_bytes) = match (&outline, graph) {
            (Some(outline), _) => (outline.operator_counts(), outline.weight_bytes),
            (None, graph) => {
                graph.map(|g| (operator_counts(g), weight_bytes(g))).unwrap_or_default()
            }
        };
        let (guarded, mut seen) =
            (legalized.as_ref().map(|graph| &graph.ir).ok().or(graph), HashSet::new());
        let guards = guarded.into_iter().flat_map(|graph| &graph.guards);
        Ok(Summary {
            inputs,
            outputs,
            operators,
            weight_bytes,
            multiply_accumulates: graph
                .map(multiply_accumulates)
                .filter(|count| count.is_defined()),
            guards: guards.filter(|guard| seen.insert(guard.to_string())).cloned().collect(),
            legalized: legalized.map_err(refusal),
            model,
            options,
            imported,
            outline,
        })
    }

    /// The symbols in the inputs' shapes.
    pub fn open_sizes(&self) -> BTreeSet<&'static str> {
        let shapes = self.inputs.iter().flat_map(|(_, ty)| ty).flat_map(|ty| &ty.shape);
        shapes.flat_map(|dim| dim.symbols()).collect()
    }

    /// Every tensor that a node computes. Those after a node that fails have no type.
    pub fn tensors(&self) -> Vec<Named> {
        let Some(outline) = &self.outline else {
            return self.imported.iter().flat_map(|imported| results(imported.graph())).collect();
        };
        let mut types = inferred(&self.model, &self.options, outline);
        let all = outline.tensors_without(&HashSet::new()).into_iter();
        all.map(|name| (name.clone(), types.remove(&name).flatten())).collect()
    }
}

/// The types of the tensors that depend on no failing node, found by making them the outputs.
fn inferred(model: &Model, options: &Options, outline: &Outline) -> BTreeMap<String, Option<Type>> {
    let mut failed = HashSet::new();
    loop {
        let outputs = outline.tensors_without(&failed);
        let problems = match driver::import(model, &Options { outputs, ..options.clone() }) {
            Ok(cut) => return named(cut.graph(), &cut.graph().outputs).into_iter().collect(),
            Err(problems) => problems,
        };
        let known = failed.len();
        failed.extend(problems.iter().filter_map(|each| each.origin.name().map(str::to_owned)));
        if failed.len() == known {
            return BTreeMap::new();
        }
    }
}

fn named(graph: &Ir, ports: &[Port]) -> Vec<Named> {
    ports.iter().map(|port| (port.name.clone(), Some(graph.ty(port.value).clone()))).collect()
}

/// Each result under the name of its source node, of which an `nn` graph gives only the last.
fn results(graph: &Ir) -> Vec<Named> {
    let (mut seen, mut found) = (HashSet::new(), vec![]);
    for (_, node) in graph.nodes().rev() {
        let is_wanted = match node.op {
            Op::Tosa(_) => true,
            Op::Nn(_) => seen.insert(&node.origin),
            _ => false,
        };
        let name = node.origin.name().unwrap_or_default();
        found.extend(
            node.results
                .iter()
                .rev()
                .filter(|_| is_wanted)
                .map(|ty| (name.into(), Some(ty.clone()))),
        );
    }
    found.reverse();
    found
}

fn all_nodes(graph: &Ir) -> Vec<(&Ir, &Node)> {
    let outermost = graph.nodes().map(|(_, node)| (graph, node));
    outermost.chain(graph.nodes().flat_map(|(_, node)| &node.regions).flat_map(all_nodes)).collect()
}

/// Constants are left out. A source node counts once, however many `nn` nodes it became.
pub fn operator_counts(graph: &Ir) -> BTreeMap<String, usize> {
    let (mut counts, mut seen) = (BTreeMap::new(), HashSet::new());
    for (_, node) in all_nodes(graph) {
        let name = match (&node.op, node.origin.operator()) {
            (Op::Tosa(op), _) => op.code.spec().name,
            (Op::Nn(_), Some(operator)) if seen.insert(&node.origin) => operator,
            _ => continue,
        };
        *counts.entry(name.into()).or_default() += 1;
    }
    counts
}

fn weight_bytes(graph: &Ir) -> u64 {
    let bytes = all_nodes(graph).into_iter().map(|(_, node)| match &node.op {
        Op::Const(constant) => (constant.len() * constant.dtype().size()) as u64,
        _ => 0,
    });
    bytes.fold(0, u64::saturating_add)
}

fn multiply_accumulates(graph: &Ir) -> Dim {
    all_nodes(graph).into_iter().filter_map(|(graph, node)| node_products(graph, node)).sum()
}

/// The node may be an invalid one from a TOSA file.
fn node_products(graph: &Ir, node: &Node) -> Option<Dim> {
    use Opcode::{Conv2d, Conv3d, DepthwiseConv2d, MatMul, TransposeConv2d};
    let operand = |index: usize| node.operands.get(index).map(|&value: &Value| graph.ty(value));
    let (input, weights, output) = (operand(0)?, operand(1)?, node.results.first()?);
    // Each pixel meets each weight once.
    let sliding = |image: &Type, channel_axis: usize| {
        let pixels = image.shape.iter().enumerate().filter(|(axis, _)| *axis != channel_axis);
        pixels.map(|(_, &size)| size).product::<Dim>() * weights.count()
    };
    let last = input.rank().checked_sub(1)?;
    Some(match &node.op {
        Op::Nn(Nn::MatMul { .. }) => output.count() * input.shape[last],
        Op::Nn(Nn::Conv { layout, .. }) => sliding(output, layout.channel_axis(input.rank())),
        Op::Nn(Nn::ConvTranspose { layout, .. }) => {
            sliding(input, layout.channel_axis(input.rank()))
        }
        Op::Tosa(op) => match op.code {
            MatMul => output.count() * input.shape[last],
            Conv2d | Conv3d | DepthwiseConv2d => sliding(output, last),
            TransposeConv2d => sliding(input, last),
            _ => return None,
        },
        _ => return None,
    })
}
