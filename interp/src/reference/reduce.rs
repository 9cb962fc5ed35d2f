//! Reductions along one axis.

use tosalize_dialects::nn::Func;
use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Result, Scalar, Tensor};

use super::Rules;
use super::elementwise::ignoring_nan;
use super::scalar::apply;

/// The shape with `axis` reduced, and for each of its elements the values that it reduces.
fn lanes(
    input: &Tensor,
    axis: usize,
) -> (Vec<usize>, impl Iterator<Item = impl Iterator<Item = Scalar>>) {
    let mut shape = input.shape().to_vec();
    let (length, inner) =
        (std::mem::replace(&mut shape[axis], 1), shape[axis + 1..].iter().product::<usize>());
    let lane = move |index: usize| {
        (0..length)
            .map(move |step| input.get((index / inner * length + step) * inner + index % inner))
    };
    let lanes = (0..shape.iter().product()).map(lane);
    (shape, lanes)
}

/// Joins the elements along an axis that is not empty, from first to last.
pub fn along(
    input: &Tensor,
    axis: usize,
    join: impl Fn(Scalar, Scalar) -> Result<Scalar>,
) -> Result<Tensor> {
    let (shape, lanes) = lanes(input, axis);
    let totals = lanes.filter_map(|mut lane| lane.next().map(|first| lane.try_fold(first, &join)));
    Ok(Tensor::collect(input.dtype(), &shape, totals.collect::<Result<Vec<_>>>()?))
}

pub fn reduce(op: &TosaOp, input: &Tensor, rules: Rules) -> Result<Tensor> {
    let func = match op.code {
        Opcode::ReduceAll | Opcode::ReduceMin => Func::Min,
        Opcode::ReduceAny | Opcode::ReduceMax => Func::Max,
        Opcode::ReduceProduct => Func::Mul,
        _ => Func::Add,
    };
    let (dtype, ignores_nan) = (input.dtype(), op.ignores_nan());
    along(input, op.axis(), |a, b| {
        let total = if ignores_nan {
            ignoring_nan(func, dtype, a, b)?
        } else {
            apply(func, dtype, &[a, b])?
        };
        let fits = dtype.is_float() || dtype.holds(total.int());
        rules.require(fits, || format!("the sum {total} overflows {dtype}")).map(|()| total)
    })
}

pub fn argmax(input: &Tensor, axis: usize, ignores_nan: bool) -> Tensor {
    let beats = |value: Scalar, best: Scalar| match (value.float().is_nan(), best.float().is_nan())
    {
        (false, false) if input.dtype().is_float() => value.float() > best.float(),
        (false, false) => value.int() > best.int(),
        (true, true) => false,
        (value_is_nan, _) => value_is_nan != ignores_nan,
    };
    let (shape, lanes) = lanes(input, axis);
    let winners = lanes.map(|lane| {
        lane.enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best })
    });
    Tensor::collect(DType::I32, &shape, winners.map(|winner| winner.map_or(0, |winner| winner.0)))
}
