//! Recognizes the operators that unpack and scale narrow weights for a MATMUL, so that the product
//! can read the bytes and they need not run.
//!
//! The form is `(CAST(codes) − zero_points) · scales`, or a GATHER from 16 levels in place of the
//! difference, where two shifts cut bytes into the codes. The kernel does not round a weight to a
//! narrow float, as that MUL would.

use std::collections::HashMap;

use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Dim, Graph, Node, NodeId, Op, Value};

use crate::kernels::product::Levels;
use crate::plan::loop_state;
use crate::plan::symbolic_place::{SymbolicPlace, count, interior};

#[derive(Clone)]
pub struct PackedWeights {
    /// The codes of each column in turn, the lowest bits first.
    pub bytes: Value,
    pub bits: u32,
    /// These and the zero points broadcast to `block_shape`.
    pub scales: Value,
    pub levels: Levels<Value>,
    /// It has an element for each block of each column in turn.
    pub block_shape: Vec<Dim>,
    /// The codes of a column, of which the product may leave the last out.
    pub depth: Dim,
}

impl PackedWeights {
    pub fn parts(&self) -> impl Iterator<Item = Value> + use<> {
        let zero_points =
            if let Levels::ShiftedByBlock(all) = self.levels { Some(all) } else { None };
        [self.bytes, self.scales].into_iter().chain(zero_points)
    }
}

/// By the node of the product.
pub fn packed_weights(graph: &Graph) -> HashMap<NodeId, PackedWeights> {
    let of_product = |(id, node): (NodeId, &Node)| {
        matches!(&node.op, Op::Tosa(op) if op.code == Opcode::MatMul).then_some(())?;
        Some((id, recognize(graph, node.operands[1])?))
    };
    graph.nodes().filter_map(of_product).collect()
}

/// By node, whether it has to run if the products read these weights from their parts.
pub fn needed_nodes(graph: &Graph, packed: &HashMap<NodeId, PackedWeights>) -> Vec<bool> {
    let mut is_needed = vec![false; graph.node_count()];
    graph.outputs.iter().for_each(|port| is_needed[port.value.node.index()] = true);
    for (id, node) in graph.nodes().rev() {
        is_needed[id.index()] |= node.has_effect();
        let mut need = |value: Value| is_needed[value.node.index()] |= is_needed[id.index()];
        match packed.get(&id) {
            Some(weights) => weights.parts().chain([node.operands[0]]).for_each(need),
            None => node.operands.iter().for_each(|&operand| need(operand)),
        }
    }
    is_needed
}

fn recognize(graph: &Graph, right: Value) -> Option<PackedWeights> {
    let (weights, view) = before_views(graph, right)?;
    let (ty, &[levels, scales, _]) = (graph.ty(weights), operands_of(graph, weights, Opcode::Mul)?)
    else {
        return None;
    };
    let (&block, outer) = ty.shape.split_last()?;
    let is_by_block = |value: Value| graph.ty(value).shape.last() == Some(&Dim::ONE);
    let is_whole = |value: Value| graph.ty(value).shape == ty.shape;
    let is_float = matches!(ty.dtype, DType::F16 | DType::BF16 | DType::F32);
    (is_float && ty.sizes().is_some() && is_whole(levels) && is_by_block(scales)).then_some(())?;

    let (codes, levels) = match operands_of(graph, levels, Opcode::Sub) {
        Some(&[codes, zero]) if is_whole(codes) && is_by_block(zero) => {
            let single = graph.constant(zero).and_then(|all| all.uniform());
            (
                codes,
                single.map_or(Levels::ShiftedByBlock(zero), |zero| {
                    Levels::Shifted(zero.float() as f32)
                }),
            )
        }
        _ => looked_up(graph, levels).unwrap_or((levels, Levels::Shifted(0.0))),
    };
    let (bytes, bits) =
        unpacked_from(graph, operands_of(graph, before_reshapes(graph, codes), Opcode::Cast)?[0])?;

    let (columns, depth) = (view.shape[2], ty.count() / view.shape[2]);
    let by_column = SymbolicPlace::dense(view.buffer, ty.dtype, &[Dim::ONE, columns, depth]);
    let expected = by_column.sliced(2, Dim::ZERO, view.shape[1], 1).transposed(&[0, 2, 1]);
    let is_by_column = view.shape[0] == 1
        && columns * depth == ty.count()
        && view.shape[1].at_most(depth)
        // What a slice drops is multiplied by zero, so it must have no scale of its own.
        && (depth - view.shape[1]).below(block)
        && view.collapsed() == expected.collapsed();
    let fills_lanes = depth % block == 0 && block * i64::from(bits) % 32 == 0;
    let suits_table = bits == 4 || !matches!(levels, Levels::Table(_));
    (is_by_column && fills_lanes && suits_table && count(outer) != 0).then(|| PackedWeights {
        bytes,
        bits,
        scales,
        levels,
        block_shape: [outer, &[Dim::ONE]].concat(),
        depth,
    })
}

/// The indices, if the value is gathered from a table of 16.
fn looked_up(graph: &Graph, value: Value) -> Option<(Value, Levels<Value>)> {
    let &[table, indices] = operands_of(graph, before_reshapes(graph, value), Opcode::Gather)?
    else {
        return None;
    };
    let table = graph.constant(table).filter(|table| table.shape() == [1, 16, 1])?.tensor();
    Some((indices, Levels::Table(std::array::from_fn(|code| table.get(code).float() as f32))))
}

/// The bytes and the bits of a code, if two shifts have cut each byte into codes.
fn unpacked_from(graph: &Graph, codes: Value) -> Option<(Value, u32)> {
    let codes = before_reshapes(graph, codes);
    let down = operands_of(graph, codes, Opcode::LogicalRightShift)?;
    let up = operands_of(graph, down[0], Opcode::LogicalLeftShift)?;
    let (width, per_byte) = (graph.ty(codes).dtype.bits(), *graph.ty(codes).sizes()?.last()?);
    let bits = 8 / u32::try_from(per_byte).ok().filter(|count| [1, 2, 4].contains(count))?;
    let lifts = (1..=per_byte as u32).map(|code| i64::from(width - code * bits));
    let given = graph.constant(up[1]).filter(|given| given.shape() == [1, per_byte])?;
    let is_cut = lifts.eq(given.tensor().ints())
        && graph.constant(down[1]).filter(|all| all.len() == 1)?.first()?.int() == (width - bits).into()
        && graph.ty(up[0]).shape[1] == 1
        // Eight bits in an i8 would be signed.
        && bits < width;
    let bytes = operands_of(graph, up[0], Opcode::Cast)
        .filter(|_| width > 8)
        .map_or(up[0], |narrow| narrow[0]);
    (is_cut && graph.ty(bytes).dtype == DType::I8).then_some((bytes, bits))
}

/// What the value is a view of, and that view.
fn before_views(graph: &Graph, mut value: Value) -> Option<(Value, SymbolicPlace)> {
    /// Weights have few views in front of them, and many products may share a long chain.
    const MOST_VIEWS: usize = 8;
    let mut views: Vec<(&Node, &TosaOp)> = vec![];
    while let node @ Node { op: Op::Tosa(op), .. } = graph.producer(value)
        && matches!(op.code, Opcode::Reshape | Opcode::Transpose | Opcode::Slice)
        && views.len() < MOST_VIEWS
    {
        views.push((node, op));
        value = node.operands[0];
    }
    let whole = SymbolicPlace::dense(0, graph.ty(value).dtype, &graph.ty(value).shape);
    let view = views.into_iter().rev().try_fold(whole, |view, (node, op)| match op.code {
        Opcode::Reshape => view.reshaped(&node.results[0].shape),
        Opcode::Transpose => Some(view.transposed(&op.sizes("perms"))),
        _ => {
            let starts: Vec<_> =
                graph.dims(node.operands[1])?.iter().map(|&start| [start; 2]).collect();
            Some(interior(view, &starts, &node.results[0].shape))
        }
    })?;
    Some((value, view))
}

fn before_reshapes(graph: &Graph, value: Value) -> Value {
    loop_state::before_reshapes(graph, value, |_| true)
}

fn operands_of(graph: &Graph, value: Value, code: Opcode) -> Option<&[Value]> {
    let node = graph.producer(value);
    matches!(&node.op, Op::Tosa(op) if op.code == code).then_some(&node.operands[..])
}
