//! Operators that find values: in sorted rows, among the greatest, or in a permutation.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;

use super::dtype_or;
use crate::import::node::Node;
use crate::import::rule::unversioned::one;
use crate::import::rule::{Binary, Rule};

pub const RULES: &[Rule] = &[
    one("InTopK", |n| in_top_k(n, n.builder.scalar(DType::I64, n.need::<i64>("k")?))),
    one("InTopKV2", |n| in_top_k(n, n.input(2))),
    one("InvertPermutation", inverse_permutation),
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
