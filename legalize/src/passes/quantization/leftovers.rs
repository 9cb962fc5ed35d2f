//! Finds what a quantized model still computes in float.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{
    Diagnostic, Graph, Node, NodeId, Op, Origin, Remedy, Setting, problem, remedy,
};

use super::interface::source;

/// A quantized model without the quantization of its inputs and outputs, which has to use floats.
pub struct QuantizedCore {
    edges: FxHashSet<Origin>,
    /// The source nodes that do nothing but quantize or dequantize.
    conversions: FxHashSet<Origin>,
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
            // The ports of a model in f16, whose conversions have the origins of these.
            Op::Nn(Nn::Map(Func::Cast { to })) if to.is_float() => {
                let operand = model.producer(node.operands[0]);
                operand.op == Op::Input && operand.results[0].dtype.is_float()
                    || results.contains(&id) && converts(operand)
            }
            _ => false,
        };
        let origins = |test: &dyn Fn(&Node) -> bool| -> FxHashSet<_> {
            model
                .nodes()
                .filter(|(_, node)| test(node))
                .map(|(_, node)| node.origin.clone())
                .collect()
        };
        let computes =
            |node: &Node| matches!(&node.op, Op::Nn(op) if !op.moves_data()) && !converts(node);
        Some(QuantizedCore {
            conversions: &origins(&converts) - &origins(&computes),
            edges: model.nodes().filter(is_edge).map(|(_, node)| node.origin.clone()).collect(),
        })
    }

    /// The source nodes that the legalized graph computes in float.
    pub fn float_nodes(self, legalized: &Graph) -> Vec<Origin> {
        let computes_floats = |node: &&Node| {
            let computes = matches!(&node.op, Op::Tosa(op) if !matches!(op.code, Opcode::Transpose | Opcode::Reshape | Opcode::Identity));
            let compares = matches!(&node.op, Op::Tosa(op) if matches!(op.code, Opcode::Equal | Opcode::Greater | Opcode::GreaterEqual));
            computes && node.results.iter().any(|ty| ty.dtype.is_float())
                || compares && legalized.ty(node.operands[0]).dtype.is_float()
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

/// Why a target without floats cannot take a legalized graph, by the source's operators. There are
/// no problems if it has no floats.
pub fn refuse_floats(legalized: &Graph, core: Option<QuantizedCore>) -> Vec<Diagnostic> {
    const MOST_NAMED: usize = 3;
    if !legalized.any_node(&|node| node.results.iter().any(|ty| ty.dtype.is_float())) {
        return vec![];
    }
    let Some(core) = core else {
        let problem =
            problem!(Unsupported, "the model computes in float, and the target has only integers");
        return vec![problem.remedy(remedy![
            "quantize it, with ",
            Setting::Quantize,
            " and ",
            Setting::Calibration
        ])];
    };
    let conversions = core.conversions.clone();
    let nodes = core.float_nodes(legalized);
    // A conversion is left only because of what lies beside it, unless nothing does.
    let causes: Vec<_> = nodes.iter().filter(|node| !conversions.contains(node)).collect();
    let mut by_operator = BTreeMap::<_, Vec<_>>::new();
    for node in if causes.is_empty() { nodes.iter().collect() } else { causes } {
        by_operator.entry(node.operator().unwrap_or("unnamed")).or_default().push(node);
    }
    let mut groups: Vec<_> = by_operator.into_iter().collect();
    groups.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    let mut problems = vec![];
    for (operator, nodes) in groups {
        let (count, have) = (nodes.len(), if nodes.len() == 1 { "node has" } else { "nodes have" });
        let problem =
            problem!(Unsupported, "{count} {operator} {have} no integer form for this target")
                .remedy(remedy![
                    "quantize the inputs and the result, with one scale for each activation, or ",
                    Remedy::cut_graph()
                ]);
        problems.extend(nodes.into_iter().take(MOST_NAMED).map(|node| problem.clone().at(node)));
    }
    if problems.is_empty() {
        let problem = problem!(
            Unsupported,
            "the graph takes or returns floats, and the target has only integers"
        );
        problems.push(
            problem.remedy(remedy!["take and return the integers with ", Setting::QuantizedIo]),
        );
    }
    problems
}
