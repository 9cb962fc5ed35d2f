//! Finds the nodes that some outputs need, each after those it reads.

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tosalize_dialects::{Result, problem};

use super::model::Body;

pub struct Order<'m> {
    /// Indices into the body's nodes. Nodes that are stored in a valid order keep it.
    pub nodes: Vec<usize>,
    /// The tensors that are read, and that no node of the body produces.
    pub sources: FxHashSet<&'m str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Open,
    Done,
}

enum Step<'m> {
    /// A tensor, and the node that produces it.
    Visit(&'m str, Option<usize>),
    /// A node whose operands have all been visited.
    Finish(usize),
}

/// The tensors in `known` need not be computed.
pub fn needed<'m>(
    body: &'m Body,
    outputs: impl IntoIterator<Item = &'m String, IntoIter: DoubleEndedIterator>,
    known: &FxHashSet<&str>,
) -> Result<Order<'m>> {
    let mut producers = producers(body)?;
    producers.retain(|name, _| !known.contains(name));
    let mut order = Order { nodes: vec![], sources: FxHashSet::default() };
    let (mut marks, mut is_sorted) = (vec![Mark::Unseen; body.nodes.len()], true);
    let producer = |name: &String| producers.get(name.as_str()).copied();
    let mut stack: Vec<_> =
        outputs.into_iter().rev().map(|name| Step::Visit(name, producer(name))).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::Visit(name, None) => drop(order.sources.insert(name)),
            Step::Visit(_, Some(index)) if marks[index] == Mark::Done => {}
            Step::Visit(name, Some(index)) if marks[index] == Mark::Open => {
                let problem =
                    problem!(Invalid, "the graph has a cycle: {name:?} is computed from itself");
                return Err(problem.at(&body.nodes[index].origin()));
            }
            Step::Visit(_, Some(index)) => {
                marks[index] = Mark::Open;
                stack.push(Step::Finish(index));
                for name in body.nodes[index].reads() {
                    let producer = producer(name);
                    is_sorted &= producer.is_none_or(|producer| producer < index);
                    stack.push(Step::Visit(name, producer));
                }
            }
            Step::Finish(index) => {
                marks[index] = Mark::Done;
                order.nodes.push(index);
            }
        }
    }
    if is_sorted {
        order.nodes.sort_unstable();
    }
    Ok(order)
}

fn producers(body: &Body) -> Result<FxHashMap<&str, usize>> {
    let mut given = distinct(&body.inputs)?;
    given.extend(distinct(body.constants.iter().map(|(name, _)| name))?);
    let mut producers = FxHashMap::with_capacity_and_hasher(body.nodes.len(), FxBuildHasher);
    for (index, node) in body.nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if producers.insert(name.as_str(), index).is_some() || given.contains(name) {
                return Err(problem!(Invalid, "the tensor {name:?} is defined more than once")
                    .at(&node.origin()));
            }
        }
    }
    Ok(producers)
}

fn distinct<'m>(names: impl IntoIterator<Item = &'m String>) -> Result<FxHashSet<&'m String>> {
    let mut seen = FxHashSet::default();
    match names.into_iter().find(|&name| !name.is_empty() && !seen.insert(name)) {
        Some(name) => Err(problem!(Invalid, "the tensor {name:?} is defined more than once")),
        None => Ok(seen),
    }
}
