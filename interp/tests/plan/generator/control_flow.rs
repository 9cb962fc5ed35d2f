//! Branches and loops, whose regions are generated as the graph is.

use tosalize_dialects::DType::{Bool, I32};
use tosalize_dialects::tosa::Opcode::*;
use tosalize_dialects::{Dim, Tensor, Value};

use super::builder::Builder;
use super::movement::scatter;

const MOST_DEPTH: usize = 2;

/// Adds an operator to the graph or the region that is being built.
type Grow = fn(&mut Builder);

pub fn any(builder: &mut Builder, x: Value, grow: Grow) -> Option<Value> {
    if builder.depth == MOST_DEPTH {
        return None;
    }
    let state = [builder.earlier_value(), x];
    let results = match builder.choices.one_in(3) {
        true => conditional(builder, &state, grow)?,
        false => counted_loop(builder, &state, grow)?,
    };
    builder.offer(results[0]);
    Some(results[1])
}

/// A few operators on `state`, and then values of its types.
fn next_state(builder: &mut Builder, state: &[Value], grow: Grow) -> Option<Vec<Value>> {
    state.iter().for_each(|&value| builder.offer(value));
    (0..builder.choices.below(4)).for_each(|_| grow(builder));
    state.iter().map(|&old| successor(builder, old)).collect()
}

fn successor(builder: &mut Builder, old: Value) -> Option<Value> {
    let shape = builder.shape(old);
    let count = |value| builder.shape(value).into_iter().product::<Dim>();
    let is_alike =
        |&value: &Value| builder.dtype(value) == builder.dtype(old) && count(value) == count(old);
    let alike: Vec<_> = builder.offered().iter().rev().copied().filter(is_alike).collect();
    let new = match builder.choices.one_in(3) {
        true => scatter(builder, old).unwrap_or(old),
        false => builder.choices.pick(&alike),
    };
    if builder.shape(new) == shape { Some(new) } else { builder.reshaped(new, &shape) }
}

fn conditional(builder: &mut Builder, state: &[Value], grow: Grow) -> Option<Vec<Value>> {
    let condition = builder.any_operand(Bool, &[])?;
    let mut branch = || builder.region(state, |builder, state| next_state(builder, state, grow));
    let regions = vec![branch()?, branch()?];
    let dtypes: Vec<_> = state.iter().map(|&value| builder.dtype(value)).collect();
    builder.with_regions(CondIf.into(), &[&[condition], state].concat(), regions, |index| {
        dtypes[index]
    })
}

/// The loop's last operand counts the turns that are left.
fn counted_loop(builder: &mut Builder, state: &[Value], grow: Grow) -> Option<Vec<Value>> {
    let turns = builder.choices.pick(&[2, 3, 1, 0]);
    let operands = [state, &[builder.constant(Tensor::scalar(I32, turns))]].concat();
    let condition = builder.region(&operands, |builder, operands| {
        let zero = builder.constant(Tensor::scalar(I32, 0));
        Some(vec![builder.typed(Bool, Greater, &[], &[*operands.last()?, zero])?])
    })?;
    let body = builder.region(&operands, |builder, operands| {
        let (&turns_left, state) = operands.split_last()?;
        let mut results = next_state(builder, state, grow)?;
        let one = builder.constant(Tensor::scalar(I32, 1));
        results.push(builder.op(Sub, &[], &[turns_left, one])?);
        Some(results)
    })?;
    let dtypes: Vec<_> = operands.iter().map(|&value| builder.dtype(value)).collect();
    builder.with_regions(WhileLoop.into(), &operands, vec![condition, body], |index| dtypes[index])
}
