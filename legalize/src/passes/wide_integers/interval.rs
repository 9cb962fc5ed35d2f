//! Intervals that hold every element of an integer tensor.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{Constant, DType, Dim, Graph, Node, Op};

use crate::formulas::Magnitude;

/// Narrower constants that are larger than this are weights, and are not worth reading.
const MOST_READ: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub least: i128,
    pub greatest: i128,
}

impl Interval {
    fn new(least: i128, greatest: i128) -> Interval {
        Interval { least, greatest }
    }

    fn point(value: i128) -> Interval {
        Interval::new(value, value)
    }

    /// A float counts as having the values of an i64 and of a u64.
    pub fn of_type(dtype: DType) -> Interval {
        match dtype.is_float() {
            true => Interval::new(i64::MIN.into(), u64::MAX.into()),
            false => Interval::new(dtype.range().0, dtype.range().1),
        }
    }

    pub fn single(self) -> Option<i128> {
        (self.least == self.greatest).then_some(self.least)
    }

    pub fn fits(self, dtype: DType) -> bool {
        dtype.holds(self.least) && dtype.holds(self.greatest)
    }

    pub fn never_fits(self, dtype: DType) -> bool {
        self.greatest < dtype.range().0 || dtype.range().1 < self.least
    }

    pub fn magnitude(self) -> Magnitude {
        let size = |value: i128| value.unsigned_abs().try_into().unwrap_or(u64::MAX);
        let nearest_zero = 0.clamp(self.least, self.greatest);
        Magnitude { least: size(nearest_zero), greatest: size(self.least).max(size(self.greatest)) }
    }

    pub fn join(self, other: Interval) -> Interval {
        Interval::new(self.least.min(other.least), self.greatest.max(other.greatest))
    }

    /// For an `op` that is extreme where its operands are.
    fn at_corners(self, other: Interval, op: impl Fn(i128, i128) -> i128) -> Interval {
        let ends = |x: Interval| [x.least, x.greatest];
        let corners = ends(self).map(|a| ends(other).map(|b| Interval::point(op(a, b))));
        corners.as_flattened().iter().fold(corners[0][0], |all, &corner| all.join(corner))
    }

    /// The interval of a result of a node without regions, given those of its operands. What
    /// enters a graph is held in 32 bits, as are sizes.
    pub fn of_node(graph: &Graph, node: &Node, operands: &[Interval], dtype: DType) -> Interval {
        let held = Interval::of_type(dtype.narrowed());
        if dtype.is_float() {
            return held;
        }
        let exact = match &node.op {
            Op::Const(constant) => of_constant(constant),
            Op::Dims(dims) => dims.iter().copied().map(of_size).reduce(Interval::join),
            Op::Nn(Nn::Map(Func::Saturate { .. })) => Some(held),
            &Op::Nn(Nn::Map(func)) => of_function(func, operands, dtype),
            &Op::Nn(Nn::Iota { length }) => Some(Interval::new(0, of_size(length).greatest.max(0))),
            Op::Nn(Nn::Reduce { kind: Reduction::Sum, axes }) => {
                let shape = &graph.ty(node.operands[0]).shape;
                let count = of_size(axes.iter().map(|&axis| shape[axis]).product());
                Some(operands[0].at_corners(count, i128::saturating_mul))
            }
            Op::Nn(Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. }) => Some(operands[0]),
            Op::Nn(Nn::Pad { value, .. }) => Some(operands[0].join(Interval::point(value.int()))),
            Op::Nn(Nn::Concat { .. }) => operands.iter().copied().reduce(Interval::join),
            Op::Nn(Nn::Scatter) => Some(operands[0].join(operands[2])),
            Op::Nn(op) if op.moves_data() => Some(operands[0]),
            Op::Nn(_) => None,
            _ => Some(held),
        };
        // What does not fit its own type wraps, to any value.
        exact.filter(|exact| exact.fits(dtype)).unwrap_or(Interval::of_type(dtype))
    }
}

fn of_constant(constant: &Constant) -> Option<Interval> {
    let distinct = constant.unbroadcast();
    let is_worth_reading = constant.dtype().bits() == 64 || distinct.len() <= MOST_READ;
    let values = is_worth_reading.then(|| distinct.tensor())?;
    let points = values.scalars().map(|value| Interval::point(value.int()));
    Some(points.reduce(Interval::join).unwrap_or(Interval::point(0)))
}

fn of_size(size: Dim) -> Interval {
    let held = |bound: i128| bound.clamp(i32::MIN.into(), i32::MAX.into());
    let (least, greatest) = size.bounds();
    size.int().map_or(Interval::new(held(least), held(greatest)), |n| Interval::point(n.into()))
}

fn of_function(func: Func, operands: &[Interval], dtype: DType) -> Option<Interval> {
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    let truth = |always: bool, never: bool| Interval::new(always.into(), (!never).into());
    let width = i128::from(dtype.bits());
    let amounts = match b.least >= 0 {
        true => Interval::new(b.least.min(width), b.greatest.min(width)),
        false => Interval::new(0, width),
    };
    Some(match func {
        Func::Cast { to: DType::Bool } => return None,
        Func::Cast { .. } => a,
        Func::Select => operands[1].join(b),
        Func::Add => a.at_corners(b, |a, b| a + b),
        Func::Sub => a.at_corners(b, |a, b| a - b),
        Func::Mul => a.at_corners(b, i128::saturating_mul),
        Func::Neg => Interval::new(-a.greatest, -a.least),
        Func::Abs => Interval::new(a.magnitude().least.into(), a.magnitude().greatest.into()),
        Func::Max => a.at_corners(b, i128::max),
        Func::Min => a.at_corners(b, i128::min),
        Func::Clamp { min, max } => a.at_corners(a, |x, _| x.max(min.int()).min(max.int())),
        Func::Div => {
            let negative = Interval::new(b.least, b.greatest.min(-1));
            let positive = Interval::new(b.least.max(1), b.greatest);
            let sides = [negative, positive].into_iter().filter(|x| x.least <= x.greatest);
            sides.map(|side| a.at_corners(side, |a, b| a / b)).reduce(Interval::join)?
        }
        Func::Rem => {
            let most = (i128::from(b.magnitude().greatest) - 1).max(0);
            Interval::new(a.least.clamp(-most, 0), a.greatest.clamp(0, most))
        }
        Func::ShiftLeft => a.at_corners(amounts, |a, amount| a.saturating_mul(1 << amount)),
        Func::ShiftRight => a.at_corners(amounts, |a, amount| a >> amount),
        Func::ShiftRightLogical if a.least >= 0 => a.at_corners(amounts, |a, amount| a >> amount),
        Func::ShiftRightLogical => Interval::new(0, ((1 << width) - 1) >> amounts.least),
        Func::Not if dtype.is_signed() => Interval::new(!a.greatest, !a.least),
        Func::Not => Interval::new(dtype.range().1 - a.greatest, dtype.range().1 - a.least),
        Func::And if a.least >= 0 || b.least >= 0 => {
            let masks = [a, b].into_iter().filter(|mask| mask.least >= 0);
            Interval::new(0, masks.map(|mask| mask.greatest).min()?)
        }
        Func::And | Func::Or | Func::Xor => {
            let both = a.join(b);
            let ones = (both.greatest.max(!both.least) as u128 + 1).next_power_of_two() as i128 - 1;
            Interval::new(if both.least < 0 { !ones } else { 0 }, ones)
        }
        Func::Equal => truth(false, a.greatest < b.least || b.greatest < a.least),
        Func::Greater => truth(a.least > b.greatest, a.greatest <= b.least),
        Func::GreaterEqual => truth(a.least >= b.greatest, a.greatest < b.least),
        _ => return None,
    })
}
