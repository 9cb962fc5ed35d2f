//! Fuses quantized graphs into integer-only ones.
//!
//! Every float value that comes from a Dequantize also has an integer form: a [`Curve`] while it is
//! a function of one 8-bit tensor, and [`Fixed`] point after that. A Quantize takes the integer
//! form, and the float operators die. Where no form reaches it, or its error bound is too large,
//! they stay.
//!
//! It needs NHWC windows. A table of 8 bits gives the very values of the float graph. RESCALE
//! rounds ties up and fixed point has its error, so other results may differ by one step in 8 bits,
//! and by four and a half in 16.

mod arithmetic;
mod curve;
mod fixed;
mod forms;
mod interface;
mod leftovers;
mod levels;
mod masks;
mod means;
mod norms;
mod operators;
mod order;
mod picking;
mod products;
mod quotients;
mod results;
mod softmax;
mod storage;
mod tabulate;

use curve::Curve;
use fixed::Fixed;
use forms::{Form, Forms, Operand};
pub use interface::quantize_interface;
pub use leftovers::{QuantizedCore, refuse_floats};
use means::Means;
pub use storage::Quantization;
use storage::Storage;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{Few, Graph, Node, Op, Port};

use super::rebuild::{builder_for, copy, has_op, walk};
use crate::{Outcome, Settings, Val};

pub fn fuse_quantization(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let dequantizes = has_op(&graph, |op| *op == Nn::Map(Func::Dequantize));
    if !(settings.optimize && dequantizes && may_end_in_integers(&graph)) {
        return Ok(graph);
    }
    fuse(&graph, settings, Means::of(&graph, settings), true)
}

/// Whether some float tensor is quantized with a constant scale, or may have one and is compared.
/// Dynamic quantization does neither: it compares only the single numbers that give its scales.
fn may_end_in_integers(graph: &Graph) -> bool {
    let is_constant = |node: &Node, index: usize| graph.constant(node.operands[index]).is_some();
    let has = |test: &dyn Fn(&Node) -> bool| graph.nodes().any(|(_, node)| test(node));
    let quantizes = |node: &Node| match node.op {
        Op::Nn(Nn::Map(Func::Quantize { .. })) => is_constant(node, 1),
        _ => node.regions.iter().any(may_end_in_integers),
    };
    let dequantizes = |node: &Node| {
        node.op == Op::Nn(Nn::Map(Func::Dequantize))
            && is_constant(node, 1)
            && !is_constant(node, 0)
    };
    let has_dynamic_scales = has(&|node| matches!(node.op, Op::Nn(Nn::Map(Func::Quantize { .. }))));
    let reads_floats = |node: &Node| graph.ty(node.operands[0]).dtype.is_float();
    let compares = |node: &Node| match node.op {
        Op::Nn(Nn::Map(Func::Equal | Func::Greater | Func::GreaterEqual)) => {
            reads_floats(node) && (node.results[0].count() != 1 || !has_dynamic_scales)
        }
        Op::Nn(Nn::ArgMax { .. }) => reads_floats(node),
        _ => false,
    };
    has(&quantizes) || has(&dequantizes) && has(&compares)
}

fn fuse(graph: &Graph, settings: &Settings, means: Means, is_outermost: bool) -> Outcome<Graph> {
    let (builder, depths, uses) = (builder_for(graph, settings), depths(graph), graph.uses());
    let forms = Forms::new(means, operators::form_of);
    let input = |port: &Port| {
        let value = builder.input(&port.name, graph.ty(port.value).clone());
        if is_outermost && means.wants_integers {
            forms.inputs.add(&port.name, value);
        }
        value
    };
    let inputs = graph.inputs.iter().map(input);
    let outputs = walk(&builder, graph, &uses, inputs, |_, node, operands: &[Val]| {
        for (&old, &new) in node.operands.iter().zip(operands) {
            forms.count_reader(new, uses.is_single(old));
        }
        let mut operands = Few::from_slice(operands);
        let has_form = |operand: &Val| forms.has_form(*operand);
        if is_longer_branch_first(node, &depths) && operands.iter().all(has_form) {
            operands.reverse();
        }
        let region = |region: &Graph| fuse(region, settings, means, false);
        let results = copy(&builder, node, &operands, &region)?;
        Ok(match (&node.op, &results[..]) {
            (Op::Nn(op), &[value]) if node.regions.is_empty() && !value.is_poison() => {
                Few::from_iter([results::without_floats(&forms, op, &operands, value)])
            }
            _ => results,
        })
    })?;
    for (port, output) in graph.outputs.iter().zip(outputs) {
        builder.output(&port.name, output);
    }
    drop(forms);
    builder.finish()
}

/// For each node, the length of the longest path to it.
fn depths(graph: &Graph) -> Vec<u32> {
    let mut depths = vec![0; graph.node_count()];
    for (id, node) in graph.nodes() {
        depths[id.index()] =
            node.operands.iter().map(|operand| depths[operand.node.index()] + 1).max().unwrap_or(0);
    }
    depths
}

/// Vela computes the second operand of a sum first, and the longer branch of a residual block is
/// the one that needs the fast memory to itself. The other way round, ResNet-18 does not fit.
fn is_longer_branch_first(node: &Node, depths: &[u32]) -> bool {
    let depth = |operand: usize| depths[node.operands[operand].node.index()];
    node.op == Op::Nn(Nn::Map(Func::Add)) && depth(0) > depth(1)
}
