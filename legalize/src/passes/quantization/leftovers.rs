//! Finds what a quantized model still computes in float.

use rustc_hash::FxHashSet;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Graph, Node, NodeId, Op, Origin};

use super::interface::source;

/// A quantized model without the quantization of its inputs and outputs, which has to use floats.
pub struct QuantizedCore {
    edges: FxHashSet<Origin>,
}

impl QuantizedCore {
    /// `None` for a model that is not quantized.
    pub fn of(model: &Graph) -> Option<QuantizedCore> {
        let converts = |node: &Node| {
            matches!(node.op, Op::Nn(Nn::Map(Func::Quantize { .. } | Func::Dequantize)))
        };
        // Quantized weights alone do not make a quantized model.
        model
            .nodes()
            .any(|(_, node)| converts(node) && model.constant(node.operands[0]).is_none())
            .then_some(())?;
        let results: FxHashSet<_> =
            model.outputs.iter().map(|port| source(model, port.value)).collect();
        let is_edge = |&(id, node): &(NodeId, &Node)| match node.op {
            Op::Nn(Nn::Map(Func::Quantize { .. })) => {
                model.node(source(model, node.operands[0])).op == Op::Input
            }
            Op::Nn(Nn::Map(Func::Dequantize)) => results.contains(&id),
            _ => false,
        };
        Some(QuantizedCore {
            edges: model.nodes().filter(is_edge).map(|(_, node)| node.origin.clone()).collect(),
        })
    }

    /// The source nodes that the legalized graph computes in float.
    pub fn float_nodes(self, legalized: &Graph) -> Vec<Origin> {
        let computes_floats = |node: &&Node| {
            let computes = matches!(&node.op, Op::Tosa(op) if !matches!(op.code, Opcode::Transpose | Opcode::Reshape | Opcode::Identity));
            computes && node.results.iter().any(|ty| ty.dtype.is_float())
        };
        let (mut seen, origins) = (
            self.edges,
            legalized
                .nodes()
                .map(|(_, node)| node)
                .filter(computes_floats)
                .map(|node| node.origin.clone()),
        );
        origins.filter(|origin| seen.insert(origin.clone())).collect()
    }
}
