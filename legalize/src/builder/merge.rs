//! Finds the node that a new one would repeat.
//!
//! Equal nodes have the same newest operand, and most values have one reader. So the first reader
//! of each node is kept beside it, and only the others go into a hash table, which in a large graph
//! would miss the cache at every insertion.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use tosalize_dialects::{Graph, Node, NodeId, Op};

#[derive(Default)]
pub struct KnownNodes {
    /// By node, the first one that has it as its newest operand.
    first_readers: Vec<Option<NodeId>>,
    others_by_hash: FxHashMap<u64, NodeId>,
}

impl KnownNodes {
    /// Adds the node to the graph, unless an equal one is there.
    #[inline]
    pub fn insert(&mut self, graph: &mut Graph, node: Node) -> NodeId {
        // Equal TOSA operators were merged while they were `nn` ones.
        if !node.regions.is_empty() || matches!(node.op, Op::Tosa(_)) {
            return graph.push(node);
        }
        self.first_readers.resize(graph.node_count(), None);
        if let Some(newest) = node.operands.iter().map(|operand| operand.node.index()).max() {
            match self.first_readers[newest] {
                None => return *self.first_readers[newest].insert(graph.push(node)),
                Some(first) if is_same(graph.node(first), &node) => return first,
                Some(_) => {}
            }
        }
        // The type follows from the operands, where there are any.
        let leaf_type = node.operands.is_empty().then_some(&node.results);
        let hash = FxBuildHasher.hash_one((&node.op, &node.operands, leaf_type));
        match self.others_by_hash.entry(hash) {
            Entry::Vacant(entry) => *entry.insert(graph.push(node)),
            Entry::Occupied(entry) if is_same(graph.node(*entry.get()), &node) => *entry.get(),
            Entry::Occupied(_) => graph.push(node),
        }
    }
}

fn is_same(a: &Node, b: &Node) -> bool {
    (&a.op, &a.operands, &a.results) == (&b.op, &b.operands, &b.results)
}

#[cfg(test)]
mod tests {
    use tosalize_dialects::tosa::Target;
    use tosalize_dialects::{DType, Type};

    use crate::{Builder, Mode};

    #[test]
    fn every_reader_of_a_value_is_found_again() {
        let b = Builder::new(Mode::Optimizing, Target::DEFAULT);
        let [x, y] = ["x", "y"].map(|name| b.input(name, Type::new(DType::F32, [3.into()])));
        let readers = || [x.exp(), x.abs(), x - y, y - x, y.exp(), x * 3.0, y * 3.0];
        for (index, first) in readers().into_iter().enumerate() {
            assert_eq!(
                readers().map(|again| again.is_same(first)),
                std::array::from_fn(|own| own == index)
            );
        }
    }
}
