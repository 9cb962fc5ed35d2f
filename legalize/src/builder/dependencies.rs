//! Finds what keeps a value from being known when compiling.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use tosalize_dialects::nn::Nn;
use tosalize_dialects::{Node, Op};

use super::fold::can_fold;
use super::{Located, Val};

/// Each node that fails may search, so a search is short.
const MOST_VALUES: usize = 1 << 12;

/// What would have to be fixed for a value to become a constant.
#[derive(Default)]
pub struct Dependencies {
    /// The names of the graph's inputs, in their order.
    pub inputs: Vec<String>,
    pub sizes: BTreeSet<&'static str>,
}

impl Val<'_> {
    /// It is `None` if nothing would do, as for the result of a convolution or a loop's state.
    pub fn dependencies(self) -> Option<Dependencies> {
        let frames = &self.builder.state.borrow().frames;
        let (mut found, mut seen) = (Dependencies::default(), FxHashSet::default());
        let mut stack = vec![self.slot?];
        while let Some(slot @ Located { depth, value }) = stack.pop() {
            if !seen.insert(slot) {
                continue;
            }
            let node = frames[depth].graph.producer(value);
            if seen.len() > MOST_VALUES || is_computed_at_run_time(node) {
                return None;
            }
            match &node.op {
                Op::Input if depth > 0 => {
                    let captures = &frames[depth].captures;
                    let (&outer, _) = captures.iter().find(|(_, inner)| **inner == value)?;
                    stack.push(Located { depth: depth - 1, value: outer });
                }
                Op::Dims(dims) => found.sizes.extend(dims.iter().flat_map(|dim| dim.symbols())),
                _ => stack.extend(node.operands.iter().map(|&value| Located { depth, value })),
            }
            let shape = node.results.iter().flat_map(|ty| &ty.shape);
            if node.op != Op::Input && node.operands.is_empty() {
                found.sizes.extend(shape.flat_map(|dim| dim.symbols()));
            }
        }
        let inputs = frames[0].graph.inputs.iter();
        let read = inputs.filter(|port| seen.contains(&Located { depth: 0, value: port.value }));
        found.inputs = read.map(|port| port.name.clone()).collect();
        Some(found).filter(|found| !found.inputs.is_empty() || !found.sizes.is_empty())
    }
}

fn is_computed_at_run_time(node: &Node) -> bool {
    match &node.op {
        Op::Nn(Nn::If) => node.regions.iter().any(|r| r.any_node(&is_computed_at_run_time)),
        Op::Nn(Nn::DefineSize { .. }) => false,
        _ if node.open_sizes().iter().any(|size| size.is_bounded()) => true,
        Op::Nn(op) => !can_fold(op, node.results[0].dtype),
        _ => false,
    }
}
