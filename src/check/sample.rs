//! Seeded inputs that a graph can take.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use fastrand::Rng;
use tosalize_dialects::tosa::Opcode::{self, *};
use tosalize_dialects::{
    DType, Graph as Ir, Op, Scalar, Setting, Tensor as Dense, Type, Value, check_memory, problem,
    remedy,
};

use crate::{Error, Graph, Port, Tensor, Tensors};

pub const SIGNED: Range<f64> = -1.0..1.0;
/// Within the domain of roots, logarithms and powers.
pub const POSITIVE: Range<f64> = 0.1..1.0;

/// Indices stay within what they index, and masks let all through.
pub fn inputs(graph: &Graph, seed: u64, floats: Range<f64>) -> Result<Tensors, Error> {
    let (mut random, limits) = (Rng::with_seed(seed), index_limits(&graph.ir));
    let input = |(port, ir_port): (&Port, &tosalize_dialects::Port)| {
        let shape = port.fixed_shape().ok_or_else(|| {
            let problem = problem!(NotStatic, "no data can be made up for the input {port}");
            Error::one(problem.remedy(remedy!["add ", Setting::Inputs, " or ", Setting::Shapes]))
                .in_file(&graph.path)
        })?;
        check_memory(&Type::fixed(port.dtype, &shape)).map_err(|problem| {
            Error::one(problem.about(format_args!("input {:?}", port.name))).in_file(&graph.path)
        })?;
        let range = integers(port, limits.get(&ir_port.value).copied());
        let element = |_| match port.dtype.is_float() {
            true => Scalar::Float(floats.start + random.f64() * (floats.end - floats.start)),
            false => Scalar::Int(random.i128(range.clone())),
        };
        let elements = (0..shape.iter().product::<usize>()).map(element);
        Ok((port.name.clone(), Tensor(Dense::collect(port.dtype, &shape, elements))))
    };
    graph.inputs().iter().zip(&graph.ir.inputs).map(input).collect()
}

fn integers(port: &Port, index_limit: Option<usize>) -> RangeInclusive<i128> {
    let (least, greatest) = if port.dtype.is_float() { (0, 0) } else { port.dtype.range() };
    match index_limit {
        _ if port.name.to_lowercase().contains("mask") => 1..=1,
        Some(limit) => 0..=greatest.min(limit as i128 - 1),
        None if port.dtype.bits() <= DType::I8.bits() => least..=greatest,
        // Valid as a divisor, a shift and a trip count, and far from overflow.
        None => 1..=7,
    }
}

/// For each value that indices are computed from, a number that its elements should stay below.
fn index_limits(graph: &Ir) -> HashMap<Value, usize> {
    let mut limits: HashMap<Value, usize> = HashMap::new();
    let restrict = |limits: &mut HashMap<_, usize>, value: Value, limit: usize| {
        limits.entry(value).and_modify(|known| *known = limit.min(*known)).or_insert(limit);
    };
    for (id, node) in graph.nodes().rev() {
        let Op::Tosa(op) = &node.op else { continue };
        if matches!(op.code, Gather | Scatter) {
            let rows = graph.ty(node.operands[0]).shape[1].size().unwrap_or(1);
            restrict(&mut limits, node.operands[1], rows);
        }
        let Some(&limit) = limits.get(&Value::new(id, 0)) else { continue };
        let is_computed = |value: &&Value| graph.constant(**value).is_none();
        let offsets_index = op.code == Add && node.operands.iter().filter(is_computed).count() > 1;
        let limit = if keeps_indices(op.code) && !offsets_index { limit } else { 1 };
        // The condition of a SELECT says nothing about the size of the result.
        for &operand in node.operands.iter().skip(usize::from(op.code == Select)) {
            restrict(&mut limits, operand, limit);
        }
    }
    limits
}

/// Adding a constant is how a negative index wraps around.
fn keeps_indices(code: Opcode) -> bool {
    matches!(code, Identity | Reshape | Transpose | Slice | Concat | Tile | Reverse | Pad)
        || matches!(code, Cast | Select | Minimum | Maximum | Clamp | Add)
}
