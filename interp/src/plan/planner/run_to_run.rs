//! Finds what changes from one run to the next, and what one run leaves for the next.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Graph, Op};

/// By node, whether its results depend on an input or on a variable.
pub fn varying_results(graph: &Graph) -> Vec<bool> {
    let mut varies = Vec::with_capacity(graph.node_count());
    for (_, node) in graph.nodes() {
        let is_given = node.op == Op::Input
            || matches!(&node.op, Op::Tosa(op) if op.code == Opcode::VariableRead);
        varies.push(is_given || node.operands.iter().any(|operand| varies[operand.node.index()]));
    }
    varies
}

/// By node, whether its result outlasts the run, as an output or in a variable.
pub fn lasting_results(graph: &Graph) -> Vec<bool> {
    let mut lasts = vec![false; graph.node_count()];
    graph.outputs.iter().for_each(|port| lasts[port.value.node.index()] = true);
    for (id, node) in graph.nodes().rev() {
        if let Op::Tosa(op) = &node.op {
            let passes_on =
                matches!(op.code, Opcode::Reshape | Opcode::Identity) && lasts[id.index()];
            if passes_on || op.code == Opcode::VariableWrite {
                lasts[node.operands[0].node.index()] = true;
            }
        }
    }
    lasts
}
