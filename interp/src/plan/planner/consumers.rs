//! Finds, for each value, the reader whose result it could be written straight into.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Dim, Graph, NodeId, Op, Uses};

/// The reader that decides where a value is best written.
#[derive(Clone, Copy)]
pub struct Consumer {
    pub node: NodeId,
    /// Where the value starts along the axis, if the reader is a concatenation.
    pub start: Dim,
}

/// By node.
pub fn consumers(graph: &Graph, uses: &Uses) -> Vec<Option<Consumer>> {
    let mut consumers = vec![None; graph.node_count()];
    for (id, node) in graph.nodes().filter(|&(id, _)| uses.is_live(id)) {
        let Op::Tosa(op) = &node.op else { continue };
        match op.code {
            Opcode::Concat => {
                let mut start = Dim::ZERO;
                for &operand in &node.operands {
                    consumers[operand.node.index()].get_or_insert(Consumer { node: id, start });
                    start = start + graph.ty(operand).shape[op.axis()];
                }
            }
            Opcode::Reshape | Opcode::Identity | Opcode::Transpose | Opcode::Pad
                if uses.is_single(node.operands[0]) =>
            {
                consumers[node.operands[0].node.index()] =
                    Some(Consumer { node: id, start: Dim::ZERO });
            }
            _ => {}
        }
    }
    consumers
}
