//! Operators that find values: in sorted rows, in a permutation, or in a table.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;

use super::super::tables;
use super::dtype_or;
use crate::import::node::{Item, Node};
use crate::import::rule::unversioned::{items, one};
use crate::import::rule::{Binary, Rule};

pub const RULES: &[Rule] = &[
    items("HashTableV2", table).note("With integer keys, and its initializer in the graph."),
    one("InTopK", |n| in_top_k(n, n.builder.scalar(DType::I64, n.need::<i64>("k")?))),
    one("InTopKV2", |n| in_top_k(n, n.input(2))),
    one("InvertPermutation", inverse_permutation),
    one("LookupTableFindV2", look_up),
    one("LookupTableSizeV2", |n| Ok(n.builder.dims(DType::I64, &[], &[contents(n)?[0].len()]))),
    one("LowerBound", |n| bound(n, |element, value| element.less(value))),
    one("UpperBound", |n| bound(n, |element, value| !value.less(element))),
];

fn bound<'b>(n: &Node<'_, 'b>, comes_before: Binary) -> Result<Val<'b>> {
    let [sorted, values] = n.inputs();
    ensure!(
        sorted.rank() == 2
            && values.rank() == 2
            && n.builder.assuming(|guards| guards.equal(sorted.dim(0), values.dim(0))),
        "it needs two matrices with the same number of rows"
    );
    let points = sorted.partition_points(values.dim(1), |element| comes_before(element, values));
    Ok(points.cast(dtype_or(n, "out_type", DType::I32)?))
}

/// It is false for a target that is no class, and for a row that is not all finite.
fn in_top_k<'b>(n: &Node<'_, 'b>, k: Val<'b>) -> Result<Val<'b>> {
    let [scores, targets] = n.inputs();
    ensure!(scores.rank() == 2 && targets.rank() == 1, "it needs a matrix and a vector of targets");
    let is_target = targets.one_hot(1, scores.dim(1));
    let better = scores.greater(is_target.select(scores, 0).sum([1])).cast(DType::I32).sum([1]);
    let is_valid =
        is_target.reduce(Reduction::Max, [1]) & scores.is_finite().reduce(Reduction::Min, [1]);
    Ok((is_valid & better.cast(k.dtype()).less(k)).squeeze(&[1]))
}

fn inverse_permutation<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let x = n.x();
    ensure!(x.rank() == 1, "{} is not a vector", x.ty());
    let positions = x.positions(0).placed(1, 3);
    let inverse = positions.scatter_distinct(x.cast(DType::I32).unsqueeze(0), positions);
    Ok(inverse.flatten().cast(x.dtype()))
}

/// A table is a list of its keys, in rising order, and their values.
fn table<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["container", "key_dtype", "shared_name", "use_node_name_sharing", "value_dtype"]);
    let values = n.optional(1).ok_or_else(tables::without_contents)?.flatten();
    ensure!(
        n.x().dtype().is_integer() && n.x().len() == values.len(),
        "it needs an integer key for each value"
    );
    let mut entries: Vec<_> = n.constant(0)?.tensor().ints().into_iter().zip(0..).collect();
    entries.sort_unstable();
    entries.dedup_by_key(|&mut (key, _)| key);
    let (keys, order): (Vec<i64>, Vec<i32>) = entries.into_iter().unzip();
    let values = values.take(0, n.builder.vector(DType::I32, order));
    Ok(vec![Item::List(vec![n.builder.vector(n.x().dtype(), keys), values].into())])
}

fn contents<'b>(n: &Node<'_, 'b>) -> Result<[Val<'b>; 2]> {
    match n.item(0) {
        Item::List(parts) if parts.len() == 2 => Ok([parts[0], parts[1]]),
        _ => bail!(Invalid, "its first input is not a table"),
    }
}

fn look_up<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([keys, values], wanted) = (contents(n)?, n.input(1));
    let default = n.input(2).reshape(&[]);
    if keys.is_empty() {
        return Ok(default.broadcast_to(&wanted.shape()));
    }
    let row = wanted.reshape(&[Dim::ONE, wanted.len()]);
    let places = keys.unsqueeze(0).partition_points(row.dim(1), |key| key.less(row));
    let places = places.min(places.like_dim(keys.len() - 1)).reshape(&wanted.shape());
    Ok(keys.take(0, places).equal(wanted).select(values.take(0, places), default))
}
