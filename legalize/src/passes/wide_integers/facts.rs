//! What is known about one value, and how a node's result follows from its operands.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Few, Graph, Node, Op, Scalar};

use super::interval::Interval;

/// The magnitude of an unknown id or index, and of an unknown size, in an ordinary model.
const ORDINARY_ID: f64 = 65536.0;
const ORDINARY_SIZE: f64 = 1024.0;

#[derive(Clone, Copy)]
pub struct Facts {
    pub dtype: DType,
    /// This is proved.
    pub interval: Interval,
    /// The magnitude to expect if the inputs are ids and sizes. It tells index arithmetic, which
    /// overflows in no real use and stays in one word, from a product or a hash.
    expected: f64,
    /// A constant past 32 bits that nothing has brought back into range on its way here.
    pub wide_constant: Option<i128>,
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
    fn new(dtype: DType, interval: Interval, expected: f64) -> Facts {
        let magnitude = interval.magnitude();
        let expected = match dtype.is_float() {
            true => ORDINARY_ID,
            false => expected.clamp(magnitude.least as f64, magnitude.greatest as f64),
        };
        Facts { dtype, interval, expected, wide_constant: None, usage: Usage::Index }
    }

    /// Of a value that comes from outside, and so is held in 32 bits.
    pub fn unknown(dtype: DType) -> Facts {
        Facts::new(dtype, Interval::of_type(dtype.narrowed()), ORDINARY_ID)
    }

    /// Of a result of a node that has no regions.
    pub fn of_result(graph: &Graph, node: &Node, dtype: DType, operands: &[Facts]) -> Facts {
        let intervals: Few<_> = operands.iter().map(|facts| facts.interval).collect();
        let interval = Interval::of_node(graph, node, &intervals, dtype);
        let facts = Facts::new(dtype, interval, expected(graph, node, operands));
        let is_wide = |value: &i128| !dtype.narrowed().holds(*value);
        let wide_constant = match &node.op {
            _ if !facts.may_be_wide() => None,
            Op::Const(_) | Op::Dims(_) => {
                [interval.greatest, interval.least].into_iter().find(is_wide)
            }
            Op::Nn(Nn::Pad { value, .. }) if is_wide(&value.int()) => Some(value.int()),
            Op::Nn(op) if keeps_low_bits(op) => {
                operands.iter().find_map(|facts| facts.wide_constant)
            }
            _ => None,
        };
        Facts { wide_constant, ..facts }
    }

    /// Of a value that is either this one or the other.
    pub fn join(self, other: Facts) -> Facts {
        Facts {
            interval: self.interval.join(other.interval),
            expected: self.expected.max(other.expected),
            wide_constant: self.wide_constant.or(other.wide_constant),
            ..self
        }
    }

    /// Whether all that is said of this value also holds for the other.
    pub fn covers(&self, other: &Facts) -> bool {
        self.interval.join(other.interval) == self.interval && other.expected <= self.expected
    }

    /// Gives up each bound that `next` exceeds, so that the analysis of a loop ends.
    pub fn widened_past(self, next: Facts) -> Facts {
        let has_grown = self.interval.join(next.interval) != self.interval;
        let facts = if has_grown { self.unbounded() } else { self };
        let expected = if next.expected > self.expected { f64::INFINITY } else { self.expected };
        Facts { expected, ..facts }
    }

    pub fn unbounded(self) -> Facts {
        Facts { interval: Interval::of_type(self.dtype), ..self }
    }

    /// Nor is it expected to be small.
    pub fn without_any_bound(self) -> Facts {
        Facts { expected: f64::INFINITY, ..self.unbounded() }
    }

    /// Whether it is a 64-bit integer whose interval does not fit 32 bits.
    pub fn may_be_wide(&self) -> bool {
        is_64_bit_integer(self.dtype) && !self.interval.fits(self.dtype.narrowed())
    }

    pub fn is_ordinary(&self) -> bool {
        self.expected <= f64::from(i32::MAX)
    }

    /// Whether to go without the upper bits could give a wrong result in real use.
    pub fn needs_64_bits(&self) -> bool {
        self.may_be_wide() && (self.usage == Usage::Exact || !self.is_ordinary())
    }

    /// What a node with this result needs of one of its operands.
    pub fn usage_of_operand(&self, op: &Nn, operand: usize, dtype: DType) -> Usage {
        match op {
            Nn::Gather { .. } | Nn::Scatter if operand == 1 => Usage::Index,
            _ if !is_64_bit_integer(dtype) && adjusts_indices(op) => self.usage,
            // After a mask or a remainder, a value that wrapped on purpose is a valid index.
            _ if !is_64_bit_integer(dtype) => Usage::Output,
            Nn::Map(Func::Cast { to: DType::I32 }) if self.usage == Usage::Index => Usage::Index,
            Nn::Map(Func::ShiftLeft) if operand == 1 => Usage::Exact,
            _ if keeps_low_bits(op) && self.is_ordinary() => self.usage,
            _ => Usage::Exact,
        }
    }
}

pub fn is_64_bit_integer(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::U64)
}

fn expected(graph: &Graph, node: &Node, operands: &[Facts]) -> f64 {
    let size = |value: Scalar| value.float().abs();
    let largest = operands.iter().map(|facts| facts.expected).fold(0.0, f64::max);
    match (&node.op, operands) {
        (Op::Const(_), _) => f64::INFINITY,
        (Op::Dims(_) | Op::Nn(Nn::Iota { .. }), _) => ORDINARY_SIZE,
        (Op::Nn(Nn::Map(Func::Mul)), [a, b]) => a.expected * b.expected,
        (Op::Nn(Nn::Map(Func::Add)), _) if corrects_a_remainder(graph, node) => largest,
        // Adding an offset leaves an index ordinary, but to double it again and again does not.
        (Op::Nn(Nn::Map(Func::Add | Func::Sub)), [a, b])
            if a.expected.min(b.expected) >= largest / 2.0 =>
        {
            a.expected + b.expected
        }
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

/// Whether a sum gives a remainder the sign of its divisor, which leaves it as small as that.
fn corrects_a_remainder(graph: &Graph, sum: &Node) -> bool {
    let [remainder, correction] = [0, 1].map(|side| graph.producer(sum.operands[side]));
    remainder.op == Op::Nn(Nn::Map(Func::Rem))
        && correction.op == Op::Nn(Nn::Map(Func::Select))
        && correction.operands.contains(&remainder.operands[1])
}

/// Whether the low 32 bits of the result follow from those of the operands.
fn keeps_low_bits(op: &Nn) -> bool {
    use Func::{Add, Mul, Neg, Not, Or, ShiftLeft, Sub, Xor};
    op.moves_data()
        || matches!(op, Nn::Map(Add | Sub | Mul | Neg | Not | Or | Xor | ShiftLeft))
        || matches!(op, Nn::Reduce { kind: Reduction::Sum, .. })
}

/// Whether formulas use the operator to flatten indices, or to count negative ones from the end.
fn adjusts_indices(op: &Nn) -> bool {
    use Func::{Add, Cast, Greater, GreaterEqual, Mul, Select, Sub};
    op.moves_data()
        || matches!(op, Nn::Map(Add | Sub | Mul | Select | Greater | GreaterEqual | Cast { .. }))
        || matches!(op, Nn::Reduce { kind: Reduction::Sum, .. })
}
