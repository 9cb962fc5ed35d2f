//! Computes in a wider type wherever TOSA lacks an operator at the type it has, and expands the
//! casts, shifts and integer remainders whose meaning differs from TOSA's.
//!
//! It needs signed types. Afterwards each elementwise operator is one of TOSA's, on types that it
//! takes, and needs the int16 extension only if it has no form without. Results do not change. It
//! comes last before lowering, since any other pass would merge the two steps of a cast that TOSA
//! lacks.

use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction};
use tosalize_dialects::tosa::{Feature, Opcode, Target};
use tosalize_dialects::{DType, Graph, Op};

use super::int64;
use super::lower::opcode;
use super::rebuild::{Site, rebuild};
use super::signedness::wrapping;
use crate::{Builder, Outcome, Settings, Val};

pub fn widen_missing_types(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    match needs_widening(&graph) {
        true => rebuild(&graph, settings, &widen),
        false => Ok(graph),
    }
}

/// TOSA has every operator on f32.
fn needs_widening(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| {
        let is_f32 = |operand: usize| {
            node.operands.get(operand).is_some_and(|&x| graph.ty(x).dtype == DType::F32)
        };
        match node.op {
            Op::Nn(Nn::If | Nn::While) => node.regions.iter().any(needs_widening),
            Op::Nn(Nn::Map(Func::Cast { .. } | Func::Saturate { to: DType::I64 })) => true,
            Op::Nn(Nn::Map(Func::Select)) => !is_f32(1),
            Op::Nn(_) => !is_f32(0),
            _ => false,
        }
    })
}

fn widen<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let (op, &x, &y) = (site.op()?, site.operands.first()?, site.operands.last()?);
    let dtype = x.dtype();
    match *op {
        Nn::Map(Func::Cast { to }) => Some(cast(x, to)),
        Nn::Map(Func::Saturate { to: DType::I64 }) => {
            Some(int64::from_float(nearest_whole(x.widened())))
        }
        Nn::Map(func @ (Func::Add | Func::Sub)) if dtype == DType::I64 => {
            (!is_small(x) || !is_small(y)).then(|| wrapping(x, func, y))
        }
        // TOSA's own do not wrap.
        Nn::Map(Func::Neg) if dtype == DType::I64 => Some(x * -1),
        Nn::Map(Func::Abs) if dtype == DType::I64 => Some(x.max(x * -1)),
        Nn::Reduce { kind: Reduction::Sum, ref axes } if dtype == DType::I64 => {
            (!is_small(x)).then(|| int64::wrapping_sum(x, axes))
        }
        Nn::Map(Func::Saturate { to }) => Some(at_least_16_bits(x).map(Func::Saturate { to })),
        Nn::Map(
            func @ (Func::ShiftLeft
            | Func::ShiftRight
            | Func::ShiftRightLogical
            | Func::ShiftRightRounded),
        ) => Some(shift(x, func, y)),
        Nn::Map(Func::Rem) => {
            let [a, b] = [x, y].map(at_least_32_bits);
            // The least integer divided by −1 overflows, and 1 leaves the same remainder.
            let b = b.except(b.equal(-1), 1);
            Some((a - a / b * b).cast(dtype))
        }
        Nn::Map(Func::Clamp { .. })
            if preferred(site.builder).supports(Opcode::Clamp, &[dtype]) =>
        {
            None
        }
        Nn::Map(Func::Clamp { min, max }) if dtype.is_integer() => {
            let (wide, (least, greatest)) = (at_least_32_bits(x), bounds(x, 0));
            let wide = if least < min.int() { wide.max(min) } else { wide };
            Some(if greatest > max.int() { wide.min(max) } else { wide }.cast(dtype))
        }
        // Their result depends on the type of their operands.
        Nn::Rescale { .. } | Nn::Table | Nn::Resize { .. } if dtype.is_integer() => None,
        _ if op.accumulation().is_some() && dtype.is_integer() => None,
        Nn::Pool { kind: Pooling::RoundedAverage, .. } => None,
        _ => in_wider_type(site, op),
    }
}

/// The target without the extension that a wider type can spare. No other missing feature can be
/// made up for so, and the verifier names those.
fn preferred(builder: &Builder) -> Target {
    let target = builder.target().with_all_of_1_0();
    if builder.target().prefers_i16() { target } else { target.without(Feature::Int16) }
}

fn in_wider_type<'b>(site: &Site<'_, 'b>, op: &Nn) -> Option<Val<'b>> {
    let holds_data = |index: usize| match op {
        Nn::Map(Func::Select) => index > 0,
        Nn::Gather { .. } | Nn::Scatter => index != 1,
        _ => true,
    };
    let dtype = site.operands[usize::from(!holds_data(0))].dtype();
    let code = opcode(op, dtype)?;
    let suits = |dtype: &DType| match code {
        // On narrow integers NEGATE saturates, and MUL changes the type.
        Opcode::Negate | Opcode::Mul if dtype.is_integer() => dtype.bits() >= 32,
        Opcode::Conv2d | Opcode::TransposeConv2d | Opcode::MatMul if dtype.is_float() => {
            dtype.bits() > 8
        }
        Opcode::ArgMax => preferred(site.builder).supports(code, &[*dtype, DType::I32]),
        _ => preferred(site.builder).supports(code, &[*dtype]),
    };
    if suits(&dtype) {
        return None;
    }
    let candidates: &[DType] =
        if dtype.is_float() { &[DType::F32] } else { &[DType::I8, DType::I32] };
    let wide = candidates.iter().copied().find(|wide| wide.bits() > dtype.bits() && suits(wide))?;
    let widened = |(index, &x): (usize, &Val<'b>)| if holds_data(index) { x.cast(wide) } else { x };
    let operands: Vec<_> = site.operands.iter().enumerate().map(widened).collect();
    Some(site.builder.apply(op.clone(), &operands).cast(site.node.results[0].dtype))
}

fn at_least_16_bits(x: Val) -> Val {
    if x.dtype().bits() < 16 { x.widened() } else { x }
}

fn at_least_32_bits(x: Val) -> Val {
    if x.dtype().bits() < 32 { x.cast(DType::I32) } else { x }
}

/// Any f32 beyond i32 is whole already.
fn nearest_whole(x: Val) -> Val {
    let rounded = cast_step(x.map(Func::Saturate { to: DType::I32 }), DType::F32);
    x.abs().less(1 << 30).select(rounded, x)
}

/// Whether no sum of such integers can overflow 64 bits.
fn is_small(x: Val) -> bool {
    let (least, greatest) = bounds(x, 0);
    DType::I32.holds(least) && DType::I32.holds(greatest)
}

/// The builder would merge two casts whose first loses nothing, so this goes around it.
fn cast_step(x: Val, to: DType) -> Val {
    match x.constant() {
        None if x.dtype() != to => {
            x.builder.push_single(Op::Nn(Nn::Map(Func::Cast { to })), &[x], x.ty().with_dtype(to))
        }
        _ => x.cast(to),
    }
}

fn cast(x: Val, to: DType) -> Val {
    let from = x.dtype();
    match (from.is_float(), to.is_float()) {
        (true, false) if to == DType::Bool => !at_least_16_bits(x).equal(0),
        (true, false) if to == DType::I64 => int64::from_float(x.widened().truncate()),
        (false, true) if from == DType::I64 => cast_step(int64::to_float(x), to),
        (true, false) => {
            at_least_16_bits(x).truncate().map(Func::Saturate { to: DType::I32 }).cast(to)
        }
        (false, true) if from == DType::Bool => {
            cast_step(x.select(x.builder.scalar(DType::F32, 1), 0), to)
        }
        _ if preferred(x.builder).supports(Opcode::Cast, &[from, to]) => x.cast(to),
        (false, false) => cast_step(cast_step(x, DType::I32), to),
        _ => cast_step(cast_step(x, DType::F32), to),
    }
}

/// TOSA leaves shifts by the width or more undefined.
fn shift<'b>(x: Val<'b>, func: Func, amount: Val<'b>) -> Val<'b> {
    let last = i128::from(x.dtype().bits() - 1);
    let (least, greatest) = bounds(amount, 0);
    if 0 <= least && greatest <= last {
        return x.zip(func, amount);
    }
    let inside = at_least_32_bits(amount & !last).equal(0);
    let shifted = x.zip(func, inside.select(amount, last));
    if func == Func::ShiftRight { shifted } else { inside.select(shifted, 0) }
}

/// The least and the greatest value that integers can have, by a short look at what computes them.
fn bounds(x: Val, depth: usize) -> (i128, i128) {
    const MOST_DEPTH: usize = 16;
    let (whole, bits) = (x.dtype().range(), i128::from(x.dtype().bits()));
    if let Some(value) = x.uniform() {
        return (value.int(), value.int());
    }
    let Some((Nn::Map(func), operands)) = x.produced_by(|_| depth < MOST_DEPTH) else {
        return whole;
    };
    let both = || [0, 1].map(|side| bounds(operands[side], depth + 1));
    let is_followed =
        matches!(func, Func::Add | Func::Sub | Func::Max | Func::Min | Func::ShiftRight);
    let (least, greatest) = match (func, is_followed.then(both)) {
        (Func::Clz, _) => (0, bits),
        (Func::Cast { to: DType::I64 }, _) if !operands[0].dtype().is_float() => {
            operands[0].dtype().range()
        }
        (Func::Add, Some([a, b])) => (a.0 + b.0, a.1 + b.1),
        (Func::Sub, Some([a, b])) => (a.0 - b.1, a.1 - b.0),
        (Func::Max, Some([a, b])) => (a.0.max(b.0), a.1.max(b.1)),
        (Func::Min, Some([a, b])) => (a.0.min(b.0), a.1.min(b.1)),
        (Func::ShiftRight, Some([a, (by, same)])) if by == same && (0..bits).contains(&by) => {
            (a.0 >> by, a.1 >> by)
        }
        _ => whole,
    };
    // What does not fit wraps.
    if whole.0 <= least && greatest <= whole.1 { (least, greatest) } else { whole }
}
