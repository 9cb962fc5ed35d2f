//! Finds the constants that repeat an embedding table, as a language model's output layer does, so
//! that the table is written once.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::Nn;
use tosalize_dialects::tosa::{Feature, Target};
use tosalize_dialects::{Constant, Graph, NodeId, Op};

/// A smaller copy costs less than the operators that would replace it.
const LEAST_ELEMENTS: usize = 256;
/// Constants are told apart by this many elements, and compared in runs of `RUN`.
const SAMPLE: usize = 64;
const RUN: usize = 1 << 20;

/// A constant has the elements of `table`, which is `[1, rows, columns]`.
pub struct TableCopy {
    pub table: Constant,
    pub is_transposed: bool,
}

/// By the node of the copy.
pub fn copies_of_tables(graph: &Graph, target: Target) -> FxHashMap<NodeId, TableCopy> {
    let mut copies = FxHashMap::default();
    // A compiler for integers alone wants a product's weights as they are.
    if !target.has(Feature::ProFp) {
        return copies;
    }
    let is_large = |constant: &&Constant| {
        constant.len() >= LEAST_ELEMENTS && constant.unbroadcast().len() == constant.len()
    };
    // An embedding's first row is often that of the padding, which is zeros.
    let key = |constant: &Constant| {
        let last = constant.read(constant.len() - SAMPLE..constant.len());
        (constant.dtype(), constant.len(), last.bytes().clone())
    };
    let (mut tables, mut forms) = (FxHashSet::default(), FxHashMap::default());
    for (_, node) in graph.nodes().filter(|(_, node)| matches!(node.op, Op::Nn(Nn::Gather { .. })))
    {
        let table = graph.constant(node.operands[0]).filter(is_large);
        let Some(table) = table.filter(|table| matches!(table.shape(), [1, _, _])) else {
            continue;
        };
        if tables.insert(node.operands[0].node) {
            let transposed = table.viewed(&|view| view.transposed(&[0, 2, 1]));
            for (form, is_transposed) in [(table.clone(), false), (transposed, true)] {
                forms.entry(key(&form)).or_insert((node.operands[0].node, table, is_transposed));
            }
        }
    }
    let sizes: FxHashSet<_> = forms.keys().map(|&(dtype, length, _)| (dtype, length)).collect();
    let uses = graph.uses();
    for (id, node) in graph.nodes().filter(|(id, _)| uses.is_live(*id)) {
        if let Some(constant) = node.constant()
            && sizes.contains(&(constant.dtype(), constant.len()))
            && let Some(&(first, table, is_transposed)) = forms.get(&key(constant))
            && first != id
            && !graph.consumers(id).any(|reader| needs_constants(&graph.node(reader).op))
            && has_same_elements(constant, table, is_transposed)
        {
            copies.insert(id, TableCopy { table: table.clone(), is_transposed });
        }
    }
    copies
}

/// TOSA takes some operands only straight from a CONST.
fn needs_constants(op: &Op) -> bool {
    matches!(op, Op::Tosa(_) | Op::Nn(Nn::Table | Nn::Rescale { .. }))
}

/// The copy is turned back, since it is often a view of the table's own bytes, which are then read in order.
fn has_same_elements(copy: &Constant, table: &Constant, is_transposed: bool) -> bool {
    let copy = match (is_transposed, table.shape()) {
        (true, &[_, rows, columns]) => {
            copy.reshaped(&[1, columns, rows]).viewed(&|view| view.transposed(&[0, 2, 1]))
        }
        _ => copy.reshaped(table.shape()),
    };
    let mut runs = (0..copy.len()).step_by(RUN).map(|start| start..copy.len().min(start + RUN));
    copy == *table || runs.all(|run| copy.read(run.clone()) == table.read(run))
}
