//! Finds the bytes that are widened to i32 for a sum along an outer axis, as for a quantized mean.
//!
//! That sum needs its operand in memory, where the bytes take a quarter of the room. So the widened
//! tensor is never made, and each of its readers takes off the zero point itself.

use std::collections::HashMap;

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Graph, Node, Op, Value};

use super::fusion::{FusionRole, role};

/// A value that has the elements of `bytes` in order, less a zero point.
#[derive(Clone, Copy)]
pub struct Widened {
    pub bytes: Value,
    pub zero_point: i32,
}

/// The widened values that only such sums and elementwise operators read.
pub fn widened_for_sums(graph: &Graph) -> HashMap<Value, Widened> {
    let mut widened = HashMap::new();
    let mut summed = vec![];
    for (id, node) in graph.nodes() {
        if let Some(result) = widening(graph, node, &widened) {
            widened.insert(Value::new(id, 0), result);
        } else if is_outer_sum(graph, node) {
            summed.extend(widened.get(&node.operands[0]).map(|operand| operand.bytes));
        }
    }
    let mut stays_narrow: HashMap<Value, bool> =
        summed.into_iter().map(|bytes| (bytes, true)).collect();
    let needs_memory = graph.nodes().filter(|&(id, node)| {
        !widened.contains_key(&Value::new(id, 0))
            && !is_outer_sum(graph, node)
            && !matches!(role(graph, node), FusionRole::Map(_))
    });
    let stored = needs_memory.flat_map(|(_, node)| node.operands.iter().copied());
    for value in stored.chain(graph.outputs.iter().map(|port| port.value)) {
        stays_narrow.extend(widened.get(&value).map(|value| (value.bytes, false)));
    }
    widened.retain(|_, value| stays_narrow.get(&value.bytes) == Some(&true));
    widened
}

fn widening(graph: &Graph, node: &Node, known: &HashMap<Value, Widened>) -> Option<Widened> {
    let (Op::Tosa(op), &[first, ..], [result]) = (&node.op, &node.operands[..], &node.results[..])
    else {
        return None;
    };
    match op.code {
        Opcode::Cast
            if [graph.ty(first).dtype, result.dtype] == [DType::I8, DType::I32]
                && !result.is_empty() =>
        {
            Some(Widened { bytes: first, zero_point: 0 })
        }
        Opcode::Reshape => known.get(&first).copied(),
        Opcode::Sub if graph.ty(first) == result => {
            let before = known.get(&first)?;
            let subtracted = graph.constant(node.operands[1])?.uniform()?.int() as i32;
            Some(Widened { zero_point: before.zero_point.checked_add(subtracted)?, ..*before })
        }
        _ => None,
    }
}

fn is_outer_sum(graph: &Graph, node: &Node) -> bool {
    matches!(&node.op, Op::Tosa(op) if op.code == Opcode::ReduceSum
        && role(graph, node) == FusionRole::Head
        && graph.ty(node.operands[0]).shape[op.axis()].int().is_some())
}
