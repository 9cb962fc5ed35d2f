//! Finds the tensors between products that have to be stored as integers.
//!
//! Fusion computes a chain of linear operators from a product's exact sums, and a function of one
//! tensor as one table, so only what such a chain starts from is stored. Nothing is stored within a
//! norm or on the way of an attention mask, since fusion has to see those whole.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Graph, Node, NodeId, Op, Scalar, Value};

use super::{only_picks, op_of};

/// The most operators in a norm.
const MOST_IN_A_NORM: usize = 24;
/// A number of this size is a mask's.
pub const MASKING: f32 = 9_000.0;

/// What reads a stored tensor.
#[derive(Clone, Copy, Default)]
pub struct Readers {
    pub has_table: bool,
    pub has_softmax: bool,
}

/// What is known of a node's result.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub varies: bool,
    /// Whether it depends on real numbers, and not only on integers and constants, as a mask does.
    pub has_reals: bool,
    /// Whether a constant of a mask's size went into it since the last product.
    pub may_be_vast: bool,
    /// Whether some elements may be a mask's vast number, which must not set a range.
    pub is_masked: bool,
    /// The real numbers that the first of those masks was applied to.
    pub unmasked: Option<Value>,
    /// The one tensor of which it is an elementwise function.
    pub argument: Option<Value>,
    /// Whether that function needs a table.
    pub is_curved: bool,
}

pub struct Stored<'g> {
    graph: &'g Graph,
    facts: Vec<Facts>,
    pub values: FxHashMap<Value, Readers>,
    /// Nodes that store none of their operands.
    fused: FxHashSet<NodeId>,
    /// Nodes whose results are never stored.
    hidden: FxHashSet<NodeId>,
    /// The nodes that make attention masks from integers.
    pub masks: FxHashSet<NodeId>,
}

impl<'g> Stored<'g> {
    pub fn of(graph: &'g Graph) -> Stored<'g> {
        let (values, fused, hidden, masks) = Default::default();
        let mut stored = Stored { graph, facts: vec![], values, fused, hidden, masks };
        for (_, node) in graph.nodes() {
            stored.facts.push(stored.facts_of(node));
        }
        for (id, node) in graph.nodes() {
            match &node.op {
                Op::Nn(Nn::Softmax { .. }) => stored.keep_scores(node.operands[0]),
                Op::Nn(Nn::Map(_)) => stored.keep_norm(id),
                _ => {}
            }
        }
        for (id, node) in graph.nodes() {
            if !stored.is_fused(id) {
                stored.store_operands(id, node);
            }
        }
        stored.values.retain(|value, _| {
            !stored.hidden.contains(&value.node) && !stored.masks.contains(&value.node)
        });
        stored
    }

    pub fn facts(&self, value: Value) -> Facts {
        self.facts[value.node.index()]
    }

    pub fn is_activation(&self, value: Value) -> bool {
        self.facts(value).varies && self.graph.ty(value).dtype.is_float()
    }

    pub fn is_fused(&self, id: NodeId) -> bool {
        self.fused.contains(&id) || self.masks.contains(&id)
    }

    fn varying(&self, node: &'g Node) -> impl Iterator<Item = Value> {
        node.operands.iter().copied().filter(|&operand| self.facts(operand).varies)
    }

    fn facts_of(&self, node: &Node) -> Facts {
        let any = |test: fn(Facts) -> bool| node.operands.iter().any(|&x| test(self.facts(x)));
        let is_float = node.results.iter().any(|ty| ty.dtype.is_float());
        let Op::Nn(op) = &node.op else {
            let varies = !matches!(node.op, Op::Const(_) | Op::Dims(_));
            return Facts { varies, has_reals: varies && is_float, ..Facts::default() };
        };
        let is_vast = |&x: &Value| match self.graph.constant(x) {
            Some(constant) if matches!(op, Nn::Map(func) if !matches!(func, Func::Quantize { .. })) => {
                constant.dtype().is_float() && !constant.all(|x| x.float().abs() < MASKING.into())
            }
            _ => self.facts(x).may_be_vast,
        };
        let passes_numbers = matches!(op, Nn::Map(_)) || op.moves_data() || only_picks(op);
        let pads_vastly = matches!(op, Nn::Pad { value, .. } if value.float() < (-MASKING).into());
        let makes_reals = match op {
            Nn::Gather { .. } => !self.facts(node.operands[0]).varies,
            _ => !passes_numbers || *op == Nn::Map(Func::Dequantize),
        };
        let (varies, argument) = (any(|x| x.varies), self.common_argument(node));
        let is_masked =
            passes_numbers && any(|x| x.is_masked) || self.mask_of(node).is_some() || pads_vastly;
        let is_real = |&x: &Value| self.facts(x).has_reals && self.graph.ty(x).dtype == DType::F32;
        let unmasked = || {
            let earlier = node.operands.iter().find_map(|&x| self.facts(x).unmasked);
            earlier.or_else(|| node.operands.iter().copied().find(is_real))
        };
        Facts {
            varies,
            has_reals: any(|x| x.has_reals) || varies && is_float && makes_reals,
            may_be_vast: passes_numbers && node.operands.iter().any(is_vast),
            is_masked,
            unmasked: is_masked.then(unmasked).flatten(),
            argument,
            is_curved: argument.is_some() && (!self.is_linear(node) || any(|x| x.is_curved)),
        }
    }

    /// The position of the operand, if the node adds or selects a mask that no real number went into.
    pub fn mask_of(&self, node: &Node) -> Option<usize> {
        let Op::Nn(Nn::Map(func @ (Func::Add | Func::Select))) = node.op else { return None };
        let is_mask = |&x: &Value| match self.graph.constant(x) {
            Some(constant) if constant.dtype().is_float() => {
                let masks = |x: Scalar| x.float() < (-MASKING).into();
                let is_shift = func == Func::Add && constant.all(masks);
                constant.all(|x| x.float() == 0.0 || masks(x))
                    && !constant.all(|x| !masks(x))
                    && !is_shift
            }
            _ => self.facts(x).may_be_vast && !self.facts(x).has_reals,
        };
        node.operands.iter().position(is_mask)
    }

    fn common_argument(&self, node: &Node) -> Option<Value> {
        let Op::Nn(Nn::Map(func)) = node.op else { return None };
        let is_number = |x: &Value| self.graph.constant(*x).is_some_and(|x| x.uniform().is_some());
        let others = node.operands.iter().copied().filter(|x| !is_number(x));
        let mut arguments = others.map(|x| self.facts(x).argument.unwrap_or(x));
        let first = arguments.next().filter(|&first| self.is_activation(first))?;
        (!matches!(func, Func::Quantize { .. }) && arguments.all(|other| other == first))
            .then_some(first)
    }

    /// Whether it only scales, shifts or clamps one tensor.
    fn is_linear(&self, node: &Node) -> bool {
        let varies = |index: usize| self.facts(node.operands[index]).varies;
        match node.op {
            Op::Nn(Nn::Map(Func::Add | Func::Sub | Func::Mul | Func::Max | Func::Min)) => {
                varies(0) != varies(1)
            }
            Op::Nn(Nn::Map(Func::Div)) => !varies(1),
            Op::Nn(Nn::Map(Func::Neg | Func::Clamp { .. })) => true,
            _ => false,
        }
    }

    fn store(&mut self, value: Value) -> Option<&mut Readers> {
        self.is_activation(value).then(|| self.values.entry(value).or_default())
    }

    /// Stores the scores of a softmax, before any mask is applied to them.
    fn keep_scores(&mut self, scores: Value) {
        let mut open = vec![scores];
        while let Some(value) = open.pop() {
            let (node, facts) = (self.graph.producer(value), self.facts(value));
            let may_mask = match op_of(self.graph, value) {
                Some(Nn::Map(Func::Add)) => {
                    facts.may_be_vast || value == scores && !self.is_linear(node)
                }
                Some(Nn::Map(Func::Select | Func::Max) | Nn::Reshape { .. }) => facts.may_be_vast,
                _ => false,
            };
            if facts.varies && !facts.has_reals && value != scores {
                self.keep_mask(value);
            } else if may_mask {
                let is_new = self.fused.insert(value.node);
                open.extend(self.varying(node).filter(|_| is_new));
            } else if let Some(readers) = self.store(value) {
                readers.has_softmax = true;
            }
        }
    }

    fn keep_mask(&mut self, mask: Value) {
        let mut open = vec![mask];
        while let Some(value) = open.pop() {
            if self.masks.insert(value.node) {
                open.extend(self.varying(self.graph.producer(value)));
            }
        }
    }

    /// If the node joins a tensor with a statistic of itself, only that tensor is stored.
    fn keep_norm(&mut self, id: NodeId) {
        let graph = self.graph;
        let mut open: BTreeSet<_> = self.varying(graph.node(id)).map(|x| x.node).collect();
        let mut within = vec![];
        while open.len() > 1 {
            let Some(last) = open.pop_last() else { return };
            let is_part = matches!(graph.node(last).op, Op::Nn(Nn::Map(_) | Nn::Reduce { .. }));
            if !is_part || within.len() == MOST_IN_A_NORM {
                return;
            }
            within.push(last);
            open.extend(self.varying(graph.node(last)).map(|x| x.node));
        }
        let reduces = |id: &NodeId| matches!(graph.node(*id).op, Op::Nn(Nn::Reduce { .. }));
        let Some(&start) = open.first().filter(|_| within.iter().any(reduces)) else { return };
        let is_centred =
            self.fused.contains(&start) && graph.node(start).op == Op::Nn(Nn::Map(Func::Sub));
        if !is_centred {
            self.store(Value::new(start, 0));
        }
        self.fused.extend(within.iter().chain([&id]));
        self.hidden.extend(within);
    }

    fn store_operands(&mut self, id: NodeId, node: &'g Node) {
        let Op::Nn(op) = &node.op else { return };
        let (graph, facts) = (self.graph, self.facts[id.index()]);
        if let Some(argument) = facts.argument {
            if facts.is_curved
                && let Some(readers) = self.store(argument)
            {
                readers.has_table = true;
            }
            return;
        }
        let stored: &[Value] = match op {
            Nn::Concat { .. } if node.operands.iter().any(|&x| self.facts(x).is_curved) => {
                &node.operands
            }
            // Whether these need to store anything depends on what reads their results.
            _ if only_picks(op) || op.accumulation().is_some() => &[],
            Nn::Softmax { .. } | Nn::Concat { .. } | Nn::If | Nn::While => &[],
            Nn::Map(Func::Quantize { .. } | Func::Dequantize) => &[],
            _ if self.is_linear(node) => &[],
            // A PRelu is one operator on its input.
            Nn::Map(Func::Select)
                if self.is_linear(graph.producer(node.operands[1]))
                    && graph.producer(node.operands[1]).operands[0] == node.operands[2] =>
            {
                &node.operands[2..]
            }
            _ => &node.operands,
        };
        stored.iter().for_each(|&operand| _ = self.store(operand));
    }
}
