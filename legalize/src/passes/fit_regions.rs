//! Fits conditionals and loops to the target. Afterwards no tensor that enters or leaves a region is
//! empty or over the rank limit, and their lists are short. Results do not change.
//!
//! A conditional that lies too deep, or that the target has no operator for, computes both
//! branches, unless one of them could stop a run.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::tosa::{Feature, Level, Target};
use tosalize_dialects::{Dim, Graph, Node, Op, Type};

use super::rebuild::{builder_for, copy, walk};
use crate::{Builder, Outcome, Settings, Val};

/// A condition takes one place in the list.
fn most_tensors(level: Level) -> usize {
    level.max_list() - 1
}

/// The graph itself counts as a level.
fn most_depth(target: Target) -> usize {
    if target.has(Feature::ControlFlow) { target.level.max_nesting() - 1 } else { 0 }
}

pub fn fit_regions(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    if fits(&graph, 0, settings.target) {
        return Ok(graph);
    }
    let b = builder_for(&graph, settings);
    let inputs: Vec<_> =
        graph.inputs.iter().map(|port| b.input(&port.name, graph.ty(port.value).clone())).collect();
    for (port, value) in graph.outputs.iter().zip(inline(&b, &graph, &inputs, 0)) {
        b.output(&port.name, value);
    }
    b.finish()
}

fn fits(graph: &Graph, depth: usize, target: Target) -> bool {
    let passes = |types: Vec<Type>| {
        types.len() <= most_tensors(target.level)
            && types.iter().all(|ty| !ty.is_empty() && ty.rank() <= target.level.max_rank())
    };
    graph.nodes().flat_map(|(_, node)| &node.regions).all(|region| {
        depth < most_depth(target)
            && passes(region.types(&region.inputs))
            && passes(region.types(&region.outputs))
            && fits(region, depth + 1, target)
    })
}

/// The results of `graph`, built where the builder stands, which is `depth` regions deep.
fn inline<'b>(b: &'b Builder, graph: &Graph, arguments: &[Val<'b>], depth: usize) -> Vec<Val<'b>> {
    let outputs = walk(b, graph, &graph.uses(), arguments.iter().copied(), |_, node, operands| {
        let mut results = match node.op {
            Op::Nn(Nn::If) => conditional(b, node, operands, depth).into(),
            Op::Nn(Nn::While) => repetition(b, node, operands, depth).into(),
            _ => copy(b, node, operands, &|region| Ok(region.clone()))?,
        };
        results.resize(node.results.len(), b.poison());
        Ok(results)
    });
    outputs.expect("only copying a region can fail, and no other node has one")
}

fn conditional<'b>(b: &'b Builder, node: &Node, all: &[Val<'b>], depth: usize) -> Vec<Val<'b>> {
    let (condition, arguments) = (all[0], &all[1..]);
    if depth >= most_depth(b.target()) && !node.regions.iter().any(may_stop) {
        let [then, otherwise] = [0, 1].map(|side| inline(b, &node.regions[side], arguments, depth));
        return then.into_iter().zip(otherwise).map(|(x, y)| condition.select(x, y)).collect();
    }
    let inputs = Packing::of(b.target().level, arguments.iter().map(|x| x.ty()).collect());
    let (outputs, packed) =
        (Packing::of(b.target().level, node.results.to_vec()), inputs.pack(arguments));
    let branch = |side: usize| {
        outputs.pack(&inline(b, &node.regions[side], &inputs.unpack(b, &packed), depth + 1))
    };
    outputs.unpack(b, &b.cond_if(condition, || branch(0), || branch(1)))
}

fn repetition<'b>(b: &'b Builder, node: &Node, start: &[Val<'b>], depth: usize) -> Vec<Val<'b>> {
    let state = Packing::of(b.target().level, node.results.to_vec());
    let region = |index: usize, packed: &[Val<'b>]| {
        inline(b, &node.regions[index], &state.unpack(b, packed), depth + 1)
    };
    let end = b.while_loop(
        &state.pack(start),
        |packed| region(0, packed)[0],
        |packed| state.pack(&region(1, packed)),
    );
    state.unpack(b, &end)
}

fn may_stop(branch: &Graph) -> bool {
    branch.any_node(&|node| match node.op {
        Op::Nn(Nn::Map(Func::Div | Func::Rem)) => node.results[0].dtype.is_integer(),
        Op::Nn(Nn::Gather { .. } | Nn::Scatter | Nn::While) => true,
        _ => node.has_effect(),
    })
}

/// How a list of tensors crosses a region's boundary.
struct Packing {
    types: Vec<Type>,
    /// The tensors that travel as one. An empty tensor is in no bundle.
    bundles: Vec<Vec<usize>>,
}

impl Packing {
    fn of(level: Level, types: Vec<Type>) -> Packing {
        let mut filled: Vec<_> = (0..types.len()).filter(|&at| !types[at].is_empty()).collect();
        let is_long = filled.len() > most_tensors(level);
        filled.sort_by_key(|&at| is_long.then_some(types[at].dtype));
        let bundles = filled.chunk_by(|&a, &b| is_long && types[a].dtype == types[b].dtype);
        Packing { bundles: bundles.map(<[usize]>::to_vec).collect(), types }
    }

    fn pack<'b>(&self, values: &[Val<'b>]) -> Vec<Val<'b>> {
        let bundle = |members: &Vec<usize>| match members[..] {
            [only] if values[only].rank() <= values[only].builder.target().level.max_rank() => {
                values[only]
            }
            _ => {
                let parts: Vec<_> = members.iter().map(|&at| values[at].flatten()).collect();
                parts[0].builder.concat(&parts, 0)
            }
        };
        self.bundles.iter().map(bundle).collect()
    }

    fn unpack<'b>(&self, b: &'b Builder, packed: &[Val<'b>]) -> Vec<Val<'b>> {
        let blank =
            |ty: &Type| if ty.is_empty() { b.full(ty.dtype, &ty.shape, 0) } else { b.poison() };
        let mut values: Vec<_> = self.types.iter().map(blank).collect();
        for (members, &bundle) in self.bundles.iter().zip(packed) {
            let sizes: Vec<Dim> = members.iter().map(|&at| self.types[at].count()).collect();
            let parts = if sizes.len() == 1 { vec![bundle] } else { bundle.split(0, &sizes) };
            for (&at, part) in members.iter().zip(parts) {
                values[at] = part.reshape(&self.types[at].shape);
            }
        }
        values
    }
}
