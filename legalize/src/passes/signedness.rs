//! Signedness normalization: each unsigned tensor becomes the signed one with the same bits, and
//! each operator on it becomes signed operators that give the unsigned result.
//!
//! It needs types that the target can compute in, and leaves no unsigned one. Results do not change.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Graph, Op, Scalar};

use super::rebuild::{Site, has_dtype, rebuild_retyped};
use crate::{Outcome, Settings, Val};

pub fn normalize_signedness(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    match has_dtype(&graph, DType::is_unsigned) {
        true => rebuild_retyped(&graph, settings, &DType::signed, &normalize),
        false => Ok(graph),
    }
}

fn normalize<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let b = site.builder;
    let op = match &site.node.op {
        Op::Const(constant) => {
            return Some(b.constant(constant.clone()).cast(constant.dtype().signed()));
        }
        Op::Nn(op) => op,
        _ => return None,
    };
    let (&x, &y) = (site.operands.first()?, site.operands.last()?);
    let (from, signed) = (site.old_dtype(0), x.dtype());
    let flip_scalar = |value: Scalar| value.int() + signed.range().0;
    Some(match *op {
        Nn::Map(Func::Cast { to }) if from.is_unsigned() => from_unsigned(x, to.signed()),
        Nn::Map(Func::Cast { to }) if to.is_unsigned() => to_unsigned(x, to),
        _ if !from.is_unsigned() => return None,
        Nn::Map(Func::Abs) => x,
        Nn::Map(Func::Neg) => x * -1,
        Nn::Map(Func::Add) if from == DType::U32 => wrapping(x, Func::Add, y),
        Nn::Map(Func::Sub) if from == DType::U32 => wrapping(x, Func::Sub, y),
        Nn::Map(Func::Div) if from.bits() >= 32 => quotient(x, y),
        Nn::Map(Func::Rem) if from.bits() >= 32 => wrapping(x, Func::Sub, quotient(x, y) * y),
        Nn::Map(func @ (Func::Div | Func::Rem)) => {
            zero_extend(x, DType::I32).zip(func, zero_extend(y, DType::I32)).cast(signed)
        }
        Nn::Map(Func::ShiftRight) => x.zip(Func::ShiftRightLogical, y),
        Nn::Map(func @ (Func::Greater | Func::GreaterEqual)) => flip(x).zip(func, flip(y)),
        Nn::Map(func @ (Func::Max | Func::Min)) => flip(flip(x).zip(func, flip(y))),
        Nn::Map(Func::Clamp { min, max }) => {
            flip(flip(x).clamp(flip_scalar(min), flip_scalar(max)))
        }
        Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. } | Nn::Pool { .. } => {
            flip(flip(x).then(op.clone()))
        }
        Nn::ArgMax { .. } => flip(x).then(op.clone()),
        Nn::Pad { ref pads, value } => x.pad(pads, value),
        // The rest give the same bits either way.
        _ => return None,
    })
}

/// Flipping the top bit maps the unsigned order onto the signed one, and back.
fn flip(x: Val) -> Val {
    x ^ Scalar::lowest(x.dtype())
}

fn zero_extend(x: Val, to: DType) -> Val {
    x.cast(to) & ((1i64 << x.dtype().bits()) - 1)
}

/// TOSA's ADD and SUB may not overflow. They cannot on operands of the right signs, and flipping
/// the top bit of an operand only flips that of the result.
pub(super) fn wrapping<'b>(a: Val<'b>, func: Func, b: Val<'b>) -> Val<'b> {
    let risky = if func == Func::Add { !(a ^ b) } else { a ^ b };
    let top = risky & Scalar::lowest(a.dtype());
    (a ^ top).zip(func, b) ^ top
}

/// Half the dividend is a valid signed number, and dividing that leaves the quotient at most one short.
fn quotient<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let estimate = b.at_least(0).select((a.zip(Func::ShiftRightLogical, 1) / b) << 1, 0);
    let rest = wrapping(a, Func::Sub, estimate * b);
    estimate | flip(rest).at_least(flip(b)).cast(a.dtype())
}

fn from_unsigned(x: Val, to: DType) -> Val {
    match x.dtype() {
        // Both halves are exact in f32, so their sum is rounded once.
        DType::I32 if to.is_float() => {
            let high = x.zip(Func::ShiftRightLogical, 16).cast(DType::F32);
            (high * 65536.0 + (x & 0xffff).cast(DType::F32)).cast(to)
        }
        // Half of it is a valid signed number, which keeps the lowest bit for the rounding.
        DType::I64 if to.is_float() => {
            let half = (x.zip(Func::ShiftRightLogical, 1) | (x & 1)).cast(DType::F32);
            x.less(0).select(half * 2.0, x.cast(DType::F32)).cast(to)
        }
        _ if to.is_float() => zero_extend(x, DType::I32).cast(to),
        from if to.bits() > from.bits() => zero_extend(x, to),
        _ => x.cast(to),
    }
}

fn to_unsigned(x: Val, to: DType) -> Val {
    if to.bits() < 32 || !x.dtype().is_float() {
        return x.cast(to.signed());
    }
    let x = x.widened();
    let top = 2f64.powi(to.bits() as i32 - 1);
    let is_high = x.at_least(top);
    let low = x.except(is_high, x - top).cast(to.signed());
    low.except(is_high, flip(low))
}
