//! Reductions, orders, norms and running totals.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;

use super::super::kernels::{Encoded, Encoding, reductions};
use super::activations::check_not_16_bits;
use super::operands::{
    check_no_activation, check_same_encoding, float, in_file_type, plain, quantized_alike,
    result_dtype,
};
use super::{as_tensorflow, result_of};
use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one};
use crate::import::shared::reduce_segments;

const CONSTANT_SEGMENTS: &str = "The segments must be constants.";

pub const RULES: &[Rule] = &[
    one("ARG_MAX", |n| arg_max(n, n.x())),
    one("ARG_MIN", |n| arg_max(n, n.x().order_reversed())),
    as_tensorflow("BUCKETIZE", "Bucketize"),
    one("CUMSUM", |n| {
        plain(n, 0).and_then(|_| result_of(n, const { as_tensorflow("", "Cumsum") }))
    }),
    one("EMBEDDING_LOOKUP_SPARSE", combined_rows),
    one("L2_NORMALIZATION", l2_normalized),
    one("LOCAL_RESPONSE_NORMALIZATION", |n| {
        float(n, 0).and_then(|_| result_of(n, const { as_tensorflow("", "LRN") }))
    }),
    one("MEAN", |n| reduce(n, Reduction::Mean, reductions::mean)),
    as_tensorflow("REDUCE_ALL", "All"),
    as_tensorflow("REDUCE_ANY", "Any"),
    one("REDUCE_MAX", |n| {
        check_same_encoding(n, [0]).and_then(|()| result_of(n, const { as_tensorflow("", "Max") }))
    }),
    one("REDUCE_MIN", |n| {
        check_same_encoding(n, [0]).and_then(|()| result_of(n, const { as_tensorflow("", "Min") }))
    }),
    one("REDUCE_PROD", |n| reduce(n, Reduction::Product, reductions::product)),
    one("SEGMENT_SUM", |n| {
        let count = n.numbers(1)?.into_iter().max().map_or(0, |last| last.saturating_add(1));
        segments(n, Reduction::Sum, count.into())
    })
    .note(CONSTANT_SEGMENTS),
    one("SUM", |n| reduce(n, Reduction::Sum, reductions::sum)),
    many("TOPK_V2", |n| {
        let (x, last) = (n.x_of_rank(1)?, n.x().rank().saturating_sub(1));
        let positions = x.top_k(last, n.size_up_to(1, x.dim(last))?);
        Ok(vec![x.take_along(last, positions), positions.cast(result_dtype(n, 1)?)])
    }),
    one("UNSORTED_SEGMENT_MAX", |n| segments(n, Reduction::Max, n.dim(2)?)),
    one("UNSORTED_SEGMENT_MIN", |n| segments(n, Reduction::Min, n.dim(2)?)),
    one("UNSORTED_SEGMENT_PROD", |n| segments(n, Reduction::Product, n.dim(2)?)),
    one("UNSORTED_SEGMENT_SUM", |n| segments(n, Reduction::Sum, n.dim(2)?)),
];

type Kernel<'b> = fn(Encoded<'b>, &[usize], Encoding) -> Result<Val<'b>>;

fn reduce<'b>(n: &Node<'_, 'b>, kind: Reduction, kernel: Kernel<'b>) -> Result<Val<'b>> {
    // A scalar has nothing to reduce, whatever the axes are.
    let axes = n.numbers(1)?.into_iter().filter(|_| n.x().rank() > 0);
    let mut axes = axes.map(|axis| axis_in(axis, n.x().rank())).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    axes.dedup();
    let reduced = match quantized_alike(n)? {
        Some((x, to)) => in_file_type(to, kernel(x, &axes, to)?),
        None => n.x().reduce(kind, axes.iter().copied()),
    };
    Ok(if n.flag("keep_dims", false) { reduced } else { reduced.squeeze(&axes) })
}

fn arg_max<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Result<Val<'b>> {
    let axis = axis_in(n.number(1)?, x.rank())?;
    Ok(x.arg_max(axis).squeeze(&[axis]).cast(result_dtype(n, 0)?))
}

fn segments<'b>(n: &Node<'_, 'b>, kind: Reduction, count: Dim) -> Result<Val<'b>> {
    plain(n, 0).and_then(|_| reduce_segments(n, kind, count))
}

fn l2_normalized<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    const LEAST_LENGTH: f64 = 1e-6;
    check_no_activation(n)?;
    let last = n.x_of_rank(1)?.rank() - 1;
    check_not_16_bits(n)?;
    match quantized_alike(n)? {
        Some((x, to)) => Ok(in_file_type(to, reductions::l2_normalized(x))),
        None => Ok(float(n, 0)?.in_f32(|x| x / (x * x).sum([last]).sqrt().max(LEAST_LENGTH))),
    }
}

/// The weighted rows of a table, combined along the last axis of a sparse tensor of their numbers.
fn combined_rows<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([ids, coordinates, _, weights, table], mut shape) = (n.inputs(), n.dims(2)?);
    ensure!(shape.pop().is_some() && coordinates.rank() == 2, "its sparse tensor has no axes");
    let coordinates = coordinates.section(1, 0, shape.len());
    let total = |terms: Val<'b>| {
        let sizes = [&shape[..], &terms.shape()[terms.rank().min(1)..]].concat();
        n.builder.full(DType::F32, &sizes, 0).scatter_nd(coordinates, terms, Some(Reduction::Sum))
    };
    let weights = weights.placed(0, table.rank());
    let sums = total(table.gather(0, ids) * weights);
    let divisors = match n.choice("combiner", &[("SUM", 0), ("MEAN", 1), ("SQRTN", 2)])? {
        0 => return Ok(sums),
        1 => total(weights),
        _ => total(weights * weights).sqrt(),
    };
    let is_empty = total(weights.like(1).broadcast_to(&weights.shape())).equal(0);
    Ok((sums / divisors).except(is_empty, 0))
}
