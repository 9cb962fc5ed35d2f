//! Finds a bound for integers that the graph computes, so that they can be a size.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Dim};

use super::Val;

/// Each level can double the work.
const MOST_DEPTH: usize = 10;
const ANY: (i64, i64) = (i64::MIN, i64::MAX);

impl Val<'_> {
    /// The least and the greatest that an element can be, if more than its type tells the latter.
    pub(super) fn interval(self) -> Option<(i64, i64)> {
        Some(interval(self, MOST_DEPTH)).filter(|&(_, most)| most < i64::MAX)
    }
}

fn interval(x: Val, depth: usize) -> (i64, i64) {
    let hull = |a: (i64, i64), b: (i64, i64)| (a.0.min(b.0), a.1.max(b.1));
    let narrowed = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    if let Some(dims) = x.known_dims() {
        let of = |dim: Dim| dim.greatest().map_or(ANY, |most| (narrowed(dim.bounds().0), most));
        return dims.into_iter().map(of).reduce(hull).unwrap_or(ANY);
    }
    let is_wide = matches!(x.dtype(), DType::I32 | DType::I64);
    let Some((op, operands)) = x.produced_by(|_| depth > 0 && is_wide) else { return ANY };
    let of = |index: usize| interval(operands[index], depth - 1);
    // An end that may have wrapped says nothing.
    let checked = |ends: [Option<i64>; 2]| {
        let fits = |end: Option<i64>| end.filter(|&end| DType::I32.holds(end.into()));
        fits(ends[0]).zip(fits(ends[1])).unwrap_or(ANY)
    };
    let product = |a: (i64, i64), b: (i64, i64)| match a.0.min(b.0) >= 0 {
        true => checked([a.0.checked_mul(b.0), a.1.checked_mul(b.1)]),
        false => ANY,
    };
    match op {
        Nn::Map(Func::Cast { .. }) if operands[0].dtype() == DType::Bool => (0, 1),
        Nn::Map(Func::Cast { to: DType::I64 }) if operands[0].dtype() == DType::I32 => of(0),
        Nn::Map(Func::Cast { .. }) if operands[0].dtype() == DType::I64 => {
            checked(<[i64; 2]>::from(of(0)).map(Some))
        }
        Nn::Map(func @ (Func::Add | Func::Sub | Func::Mul | Func::Min | Func::Max)) => {
            let (a, b) = (of(0), of(1));
            match func {
                Func::Add => checked([a.0.checked_add(b.0), a.1.checked_add(b.1)]),
                Func::Sub => checked([a.0.checked_sub(b.1), a.1.checked_sub(b.0)]),
                Func::Mul => product(a, b),
                Func::Min => (a.0.min(b.0), a.1.min(b.1)),
                _ => (a.0.max(b.0), a.1.max(b.1)),
            }
        }
        Nn::Map(Func::Clamp { min, max }) if max.int() < i32::MAX.into() => {
            (narrowed(min.int()), narrowed(max.int()))
        }
        Nn::Map(Func::Select) => hull(of(1), of(2)),
        Nn::Reduce { kind: Reduction::Sum, axes } => {
            operands[0].count(axes).greatest().map_or(ANY, |terms| product(of(0), (0, terms)))
        }
        Nn::Concat { .. } if operands.len() <= 8 => {
            (0..operands.len()).map(of).reduce(hull).unwrap_or(ANY)
        }
        Nn::Reshape { .. } | Nn::Slice { .. } | Nn::Tile { .. } | Nn::Gather { .. } => of(0),
        _ => ANY,
    }
}
