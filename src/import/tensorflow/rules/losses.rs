//! Cross-entropies, each with its gradient.

use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;

use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::many;

pub const RULES: &[Rule] = &[
    many("SoftmaxCrossEntropyWithLogits", cross_entropy),
    many("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy),
];

fn cross_entropy<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [logits, labels] = n.inputs().map(Val::widened);
    let logits = logits.broadcast_to(&labels.shape());
    ensure!(logits.rank() == 2, "its logits and labels must broadcast to a matrix");
    let loss = (labels * -logits.log_softmax(1)).sum([1]).squeeze(&[1]);
    Ok([loss, logits.softmax(1) - labels].map(|result| result.cast(n.x().dtype())).into())
}

fn sparse_cross_entropy<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (logits, labels) = (n.x().widened(), n.input(1).cast(DType::I32));
    ensure!(logits.rank() == 2 && labels.rank() == 1, "it needs a matrix and a vector of labels");
    let loss = -logits.log_softmax(1).take_batched(1, 1, labels);
    let gradient = logits.softmax(1) - labels.one_hot(1, logits.dim(1)).cast(logits.dtype());
    Ok([loss, gradient].map(|result| result.cast(n.x().dtype())).into())
}
