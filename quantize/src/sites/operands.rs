//! Finds where the operands of products are rounded, and which of them must share an encoding.

use std::collections::BTreeMap;

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Graph, Node, NodeId, Op, Uses, Value};

use super::stored::Stored;
use super::{Edge, Layer, Product, Role, Sites, only_picks, op_of, unscaled};
use crate::filters::Filters;
use crate::{Request, Width};

struct Operand {
    product: Edge,
    /// Where it is rounded, which may be some moves before the product.
    edge: Edge,
    value: Value,
    layer: Option<usize>,
    multiplies: f64,
}

#[derive(Default)]
pub struct Operands {
    all: Vec<Operand>,
    /// The nodes that move an operand after it has been rounded.
    pub moved_by: Vec<NodeId>,
}

/// It also fills in the products and the layers of `sites`.
pub fn find(graph: &Graph, stored: &Stored, sites: &mut Sites) -> Operands {
    let (mut operands, uses, mut layers) =
        (Operands::default(), graph.uses(), FxHashMap::default());
    for (id, node) in graph.nodes() {
        let Op::Nn(op) = &node.op else { continue };
        if op.accumulation().is_none() || !stored.is_activation(Value::new(id, 0)) {
            continue;
        }
        let multiplies = multiplies(graph, node, op);
        let layer = *layers.entry((op, node.operands[1])).or_insert_with(|| {
            sites.layers.push(Layer {
                nodes: vec![],
                filters: Filters::of(graph, node, op)?,
                site: 0,
            });
            Some(sites.layers.len() - 1)
        });
        if let Some(layer) = layer.map(|layer| &mut sites.layers[layer]) {
            layer.nodes.push(id);
            layer.filters.add_reader(graph, node);
        }
        let mut edges = vec![];
        for index in (0..2).filter(|&index| stored.facts(node.operands[index]).varies) {
            let mut edge = (id, index);
            while let Some(earlier) = before_a_move(graph, &uses, stored, edge, layer.is_some()) {
                operands.moved_by.push(earlier.0);
                edge = earlier;
            }
            let value = graph.node(edge.0).operands[edge.1];
            operands.all.push(Operand { product: (id, index), edge, value, layer, multiplies });
            edges.push(edge);
        }
        sites.products.push(Product { node: id, multiplies: multiplies / strides(op), edges });
    }
    operands
}

/// For a transposed convolution, how many of the multiplies are made for one that counts.
fn strides(op: &Nn) -> f64 {
    match op {
        Nn::ConvTranspose { window, .. } => window.iter().map(|span| span.stride as f64).product(),
        _ => 1.0,
    }
}

/// With those by the zeros that a device may put between the inputs of a transposed convolution.
fn multiplies(graph: &Graph, node: &Node, op: &Nn) -> f64 {
    let number = |size: tosalize_dialects::Dim| size.int().unwrap_or(0) as f64;
    let [x, weights] = [0, 1].map(|index| graph.ty(node.operands[index]));
    let terms = match op {
        Nn::MatMul { .. } => x.shape[x.rank() - 1],
        _ => weights.shape[1..].iter().copied().product(),
    };
    number(terms) * number(node.results[0].count())
}

/// Rounding early lets the move work on few bits. Scales by channel need the channels to stay last.
fn before_a_move(
    graph: &Graph,
    uses: &Uses,
    stored: &Stored,
    edge: Edge,
    by_channel: bool,
) -> Option<Edge> {
    let value = graph.node(edge.0).operands[edge.1];
    let (op, &x) = (op_of(graph, value)?, graph.producer(value).operands.first()?);
    let last = graph.ty(value).rank().checked_sub(1)?;
    let commutes = match op {
        _ if !by_channel => only_picks(op) || unscaled(graph, value).is_some(),
        Nn::Reshape { shape } => shape.last() == graph.ty(x).shape.last(),
        Nn::Transpose { perm } => perm[last] == last,
        Nn::Pool { .. } | Nn::Resize { .. } => only_picks(op),
        _ => false,
    };
    // Other parts of a tensor may have a far larger range.
    let drops_elements = matches!(op, Nn::Slice { .. } | Nn::Gather { .. } | Nn::Reduce { .. });
    let is_private = uses.is_single(value) && !stored.values.contains_key(&value);
    let is_cast = matches!(op_of(graph, x), Some(Nn::Map(Func::Cast { .. })));
    (commutes && !drops_elements && is_private && !is_cast).then_some((value.node, 0))
}

impl Operands {
    pub fn add_to(self, sites: &mut Sites, graph: &Graph, request: &Request) {
        let mut groups = UnionFind::new(self.all.len());
        let (mut by_value, mut by_layer) = (FxHashMap::default(), FxHashMap::default());
        for (index, operand) in self.all.iter().enumerate() {
            groups.union(
                index,
                *by_value.entry((operand.value, operand.layer.is_some())).or_insert(index),
            );
            if let Some(layer) = operand.layer {
                groups.union(index, *by_layer.entry(layer).or_insert(index));
            }
        }
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (group, operand) in groups.into_labeling().into_iter().zip(&self.all) {
            members.entry(group).or_default().push(operand);
        }
        for members in members.into_values() {
            let mut values: Vec<_> = members.iter().map(|operand| operand.value).collect();
            values.sort_by_key(|value| (value.node, value.index));
            values.dedup();
            let mut layers: Vec<_> = members.iter().filter_map(|operand| operand.layer).collect();
            layers.sort_unstable();
            layers.dedup();
            layers.iter().for_each(|&layer| sites.layers[layer].site = sites.all.len());
            let multiplies = members.iter().map(|operand| operand.multiplies).sum();
            let must_be_narrow = members.iter().any(|operand| !operand.may_be_wide(graph, request));
            let role = Role::Operand { layers, multiplies };
            let site = sites.push(values, role, must_be_narrow.then_some(Width::Narrow));
            sites.operands.extend(members.iter().map(|operand| (operand.edge, site)));
        }
    }
}

impl Operand {
    fn may_be_wide(&self, graph: &Graph, request: &Request) -> bool {
        let (node, is_input) = (graph.node(self.product.0), self.product.1 == 0);
        match &node.op {
            Op::Nn(Nn::MatMul { .. }) if self.layer.is_some() => true,
            // Constant weights would have to be wide too.
            Op::Nn(Nn::MatMul { .. }) => {
                request.settings.target.device.has(Opcode::MatMul, DType::I16)
                    && graph.constant(node.operands[1]).is_none()
            }
            // TOSA has no other convolution of 16 bits.
            Op::Nn(Nn::Conv { window, groups, .. }) => {
                is_input && (window.len() <= 2 || window.len() == 3 && *groups == 1)
            }
            Op::Nn(Nn::ConvTranspose { window, .. }) => is_input && window.len() <= 2,
            _ => false,
        }
    }
}
