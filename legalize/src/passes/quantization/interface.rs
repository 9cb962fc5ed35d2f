//! Makes a quantized graph take and return its integers.

use std::collections::BTreeMap;

use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction};
use tosalize_dialects::{
    Constant, DType, Graph, Node, NodeId, Op, Origin, Scalar, Tensor, Uses, Value,
};

use super::super::State;
use super::super::rebuild::{builder_for, copy, walk};
use super::Quantization;
use crate::{Outcome, Settings};

/// The integer type, and what it stands for.
type Stored = (DType, Quantization);

/// Drops the Quantize after each input and the Dequantize before each output that has one, and
/// tells what the integer ports now stand for. It puts the inverse beside each, which fusion cancels.
///
/// A state that is assigned dequantized integers becomes those, at both of its ports.
pub fn quantize_interface(
    graph: &Graph,
    states: &mut [State],
    settings: &Settings,
) -> Outcome<(Graph, BTreeMap<String, Quantization>)> {
    let (builder, uses, mut ports) = (builder_for(graph, settings), graph.uses(), BTreeMap::new());
    let parameters = |like: DType, (dtype, quantization): Stored| {
        (builder.scalar(like, quantization.scale), builder.scalar(dtype, quantization.zero_point))
    };
    let of_states = quantize_states(graph, states);
    let inputs = graph.inputs.iter().map(|port| {
        let ty = graph.ty(port.value);
        builder.set_origin(&Origin::new(&port.name, "input"));
        let after = || converted_after(graph, &uses, port.value, is_quantize);
        match of_states.get(&port.name).copied().unwrap_or_else(after) {
            None => {
                let stored = converted_after(graph, &uses, port.value, is_dequantize);
                ports.extend(stored.map(|stored| (port.name.clone(), stored.1)));
                builder.input(&port.name, ty.clone())
            }
            Some(stored) => {
                let (scale, zero_point) = parameters(ty.dtype, stored);
                ports.insert(port.name.clone(), stored.1);
                builder.input(&port.name, ty.with_dtype(stored.0)).dequantize(scale, zero_point)
            }
        }
    });
    let outputs = walk(&builder, graph, &uses, inputs, |_, node, operands| {
        copy(&builder, node, operands, &|region| Ok(region.clone()))
    })?;
    for (port, value) in graph.outputs.iter().zip(outputs) {
        builder.set_origin(&graph.producer(port.value).origin);
        let quantize = |stored: Stored| {
            let (scale, zero_point) = parameters(value.dtype(), stored);
            ports.insert(port.name.clone(), stored.1);
            value.quantize(scale, zero_point)
        };
        let before = || converted_before(graph, port.value, is_dequantize);
        let result =
            of_states.get(&port.name).copied().unwrap_or_else(before).map_or(value, quantize);
        builder.output(&port.name, result);
        let stored = converted_before(graph, port.value, is_quantize);
        ports.extend(stored.map(|stored| (port.name.clone(), stored.1)));
    }
    let mut quantized = builder.finish()?;
    quantized.notes.extend(graph.notes.iter().cloned());
    Ok((quantized, ports))
}

/// By the name of either port, the integers that a state is held in, if they hold its initial value.
fn quantize_states(graph: &Graph, states: &mut [State]) -> BTreeMap<String, Option<Stored>> {
    let outputs: BTreeMap<_, _> =
        graph.outputs.iter().map(|port| (&port.name, port.value)).collect();
    let mut by_port = BTreeMap::new();
    for state in states {
        let stored = converted_before(graph, outputs[&state.output], is_dequantize);
        let initial = stored.and_then(|stored| exactly_quantized(&state.initial, stored));
        let stored = stored.filter(|_| initial.is_some());
        by_port.extend([&state.input, &state.output].map(|name| (name.clone(), stored)));
        state.initial = initial.unwrap_or(state.initial.clone());
    }
    by_port
}

fn exactly_quantized(reals: &Constant, (dtype, quantization): Stored) -> Option<Constant> {
    let Quantization { scale, zero_point } = quantization;
    let code = |real: Scalar| {
        let steps = (real.float() / scale).round();
        let code = (steps as i128).saturating_add(zero_point.into());
        ((steps * scale) as f32 == real.float() as f32 && dtype.holds(code)).then_some(code)
    };
    let codes: Option<Vec<_>> = reals.tensor().scalars().map(code).collect();
    Some(Tensor::collect(dtype, reals.shape(), codes?).into())
}

fn only_moves(node: &Node) -> bool {
    matches!(node.op, Op::Nn(Nn::Reshape { .. } | Nn::Transpose { .. } | Nn::Slice { .. }))
}

/// Of a Quantize or a Dequantize, if it has one scale and zero point, and 8 or 16 bits.
fn stored(graph: &Graph, node: &Node) -> Option<Stored> {
    let known = |index: usize| graph.constant(node.operands[index])?.uniform();
    let (dtype, scale) = (
        graph.ty(node.operands[2]).dtype,
        known(1).map(Scalar::float).filter(|scale| *scale > 0.0 && scale.is_finite())?,
    );
    matches!(dtype.bits(), 8 | 16)
        .then_some((dtype, Quantization { scale, zero_point: known(2)?.int() as i32 }))
}

fn is_quantize(node: &Node) -> bool {
    matches!(node.op, Op::Nn(Nn::Map(Func::Quantize { .. })))
}

fn is_dequantize(node: &Node) -> bool {
    node.op == Op::Nn(Nn::Map(Func::Dequantize))
}

/// The one quantization in which every use of a value ends, at nodes that pass the test.
fn converted_after(
    graph: &Graph,
    uses: &Uses,
    value: Value,
    converts: fn(&Node) -> bool,
) -> Option<Stored> {
    let (mut open, mut found) = (vec![value.node], None);
    while let Some(id) = open.pop() {
        if graph.outputs.iter().any(|port| port.value.node == id) {
            return None;
        }
        for reader in graph.consumers(id).filter(|&reader| uses.is_live(reader)) {
            let node = graph.node(reader);
            match node.op {
                // FakeQuant clamps first.
                _ if only_moves(node) || matches!(node.op, Op::Nn(Nn::Map(Func::Clamp { .. }))) => {
                    open.push(reader)
                }
                _ if converts(node) && (found.is_none() || found == stored(graph, node)) => {
                    found = Some(stored(graph, node)?)
                }
                _ => return None,
            }
        }
    }
    found
}

fn converted_before(graph: &Graph, value: Value, converts: fn(&Node) -> bool) -> Option<Stored> {
    let node = graph.node(source(graph, value));
    converts(node).then(|| stored(graph, node))?
}

/// The node whose elements a value has.
pub fn source(graph: &Graph, mut value: Value) -> NodeId {
    let only_picks = |node: &Node| {
        let picks = matches!(
            node.op,
            Op::Nn(
                Nn::Gather { .. }
                    | Nn::Reverse { .. }
                    | Nn::Tile { .. }
                    | Nn::Resize { bilinear: false, .. }
            ) | Op::Nn(
                Nn::Pool { kind: Pooling::Max, .. }
                    | Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. }
            )
        );
        picks || only_moves(node)
    };
    while only_picks(graph.producer(value)) {
        value = graph.producer(value).operands[0];
    }
    value.node
}
