//! Finds the 64-bit integers that 32 bits may not hold, and whether that would matter.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Few, Graph, Node, Op, Scalar, Value};

use super::interval::Interval;

/// The magnitude of an unknown id or index, and of an unknown size, in an ordinary model.
const ORDINARY_ID: f64 = 65536.0;
const ORDINARY_SIZE: f64 = 1024.0;

/// What is known about the results of one node.
#[derive(Clone, Copy)]
pub struct Facts {
    /// This is proved.
    pub interval: Interval,
    /// The magnitude to expect if the inputs are ids and sizes. No result depends on it: it only
    /// tells index arithmetic, which overflows in no real use, from a product or a hash.
    expected: f64,
    /// A constant past 32 bits that nothing has brought back into range on its way here.
    pub wide_constant: Option<i128>,
    /// Whether it is a 64-bit integer whose interval does not fit 32 bits.
    pub may_be_wide: bool,
    pub usage: Usage,
}

/// The most that any reader of a value needs of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// It only leads to indices, so a valid run ends with a value that fits.
    Index,
    /// It leads to an output, for which there is no right value unless it fits.
    Output,
    /// It is divided, compared, shifted or masked, so a value that does not fit has a meaning.
    Exact,
}

impl Facts {
    pub fn is_ordinary(&self) -> bool {
        self.expected <= f64::from(i32::MAX)
    }

    /// Whether to go without the upper bits could give a wrong result in real use.
    pub fn needs_64_bits(&self) -> bool {
        self.may_be_wide && (self.usage == Usage::Exact || !self.is_ordinary())
    }
}

pub fn is_64_bit_integer(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::U64)
}

/// By node. The results of a branch or a loop are held in 32 bits, and share one entry.
pub fn analyze(graph: &Graph) -> Vec<Facts> {
    let mut all: Vec<Facts> = Vec::with_capacity(graph.node_count());
    for (_, node) in graph.nodes() {
        let operands: Few<_> = node.operands.iter().map(|&x| facts_of(graph, &all, x)).collect();
        all.push(forward(graph, node, &operands));
    }
    let raise = |all: &mut [Facts], value: Value, usage: Usage| {
        let facts = &mut all[value.node.index()];
        facts.usage = facts.usage.max(usage);
    };
    graph.outputs.iter().for_each(|port| raise(&mut all, port.value, Usage::Output));
    let uses = graph.uses();
    for (id, node) in graph.nodes().rev().filter(|&(id, _)| uses.is_live(id)) {
        for (index, &operand) in node.operands.iter().enumerate() {
            let usage = usage_of_operand(graph, node, &all[id.index()], index);
            raise(&mut all, operand, usage);
        }
    }
    all
}

pub fn facts_of(graph: &Graph, all: &[Facts], value: Value) -> Facts {
    let facts = all[value.node.index()];
    match graph.producer(value).regions.is_empty() {
        true => facts,
        false => Facts { interval: Interval::of_type(graph.ty(value).dtype.narrowed()), ..facts },
    }
}

fn forward(graph: &Graph, node: &Node, operands: &[Facts]) -> Facts {
    let dtype = node.results.first().map_or(DType::Bool, |ty| ty.dtype);
    let intervals: Few<_> = operands.iter().map(|facts| facts.interval).collect();
    let interval = Interval::of_node(graph, node, &intervals, dtype);
    let may_be_wide = is_64_bit_integer(dtype) && !interval.fits(dtype.narrowed());
    let magnitude = interval.magnitude();
    let expected = match node.regions.is_empty() && !dtype.is_float() {
        true => expected(node, operands).clamp(magnitude.least as f64, magnitude.greatest as f64),
        false => ORDINARY_ID,
    };
    let wide_constant = match &node.op {
        _ if !may_be_wide => None,
        Op::Const(_) | Op::Dims(_) => [interval.greatest, interval.least]
            .into_iter()
            .find(|&end| !dtype.narrowed().holds(end)),
        Op::Nn(Nn::Pad { value, .. }) if !dtype.narrowed().holds(value.int()) => Some(value.int()),
        Op::Nn(op) if keeps_low_bits(op) => operands.iter().find_map(|facts| facts.wide_constant),
        _ => None,
    };
    Facts { interval, expected, wide_constant, may_be_wide, usage: Usage::Index }
}

fn expected(node: &Node, operands: &[Facts]) -> f64 {
    let size = |value: Scalar| value.float().abs();
    let largest = operands.iter().map(|facts| facts.expected).fold(0.0, f64::max);
    match (&node.op, operands) {
        (Op::Const(_), _) => f64::INFINITY,
        (Op::Dims(_) | Op::Nn(Nn::Iota { .. }), _) => ORDINARY_SIZE,
        (Op::Nn(Nn::Map(Func::Mul)), [a, b]) => a.expected * b.expected,
        (Op::Nn(Nn::Map(Func::ShiftLeft)), [a, b]) => a.expected * b.expected.min(64.0).exp2(),
        (Op::Nn(Nn::Map(Func::Div)), [a, b]) => {
            a.expected / b.interval.magnitude().least.max(1) as f64
        }
        (Op::Nn(Nn::Map(Func::ShiftRight | Func::ShiftRightLogical)), [a, b]) => {
            a.expected / (b.interval.least.clamp(0, 64) as f64).exp2()
        }
        (Op::Nn(Nn::Pad { value, .. }), _) => largest.max(size(*value)),
        (Op::Nn(Nn::Gather { .. }), [data, _]) => data.expected,
        (Op::Nn(_), _) => largest,
        _ => ORDINARY_ID,
    }
}

/// Whether the low 32 bits of the result follow from those of the operands.
fn keeps_low_bits(op: &Nn) -> bool {
    use Func::{Add, Mul, Neg, Not, Or, ShiftLeft, Sub, Xor};
    op.moves_data()
        || matches!(op, Nn::Map(Add | Sub | Mul | Neg | Not | Or | Xor | ShiftLeft))
        || matches!(op, Nn::Reduce { kind: Reduction::Sum, .. })
}

fn usage_of_operand(graph: &Graph, node: &Node, facts: &Facts, operand: usize) -> Usage {
    let Op::Nn(op) = &node.op else { return Usage::Output };
    let is_64_bit = is_64_bit_integer(graph.ty(node.operands[operand]).dtype);
    match op {
        Nn::Gather { .. } | Nn::Scatter if operand == 1 => Usage::Index,
        Nn::If | Nn::While => Usage::Output,
        _ if !is_64_bit => facts.usage,
        Nn::Map(Func::Cast { to: DType::I32 }) if facts.usage == Usage::Index => Usage::Index,
        Nn::Map(Func::ShiftLeft) if operand == 1 => Usage::Exact,
        _ if keeps_low_bits(op) && facts.is_ordinary() => facts.usage,
        _ => Usage::Exact,
    }
}
