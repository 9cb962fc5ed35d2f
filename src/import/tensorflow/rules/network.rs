//! Products, normalizations and fused operators.

use tosalize_dialects::{Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::einsum;

use super::{dtype_or, elementwise, layout, triple};
use crate::import::node::Node;
use crate::import::rule::unversioned::{many, one, unary};
use crate::import::rule::{Meaning, Rule};
use crate::import::shared::{batch_moments, batch_norm};

pub const RULES: &[Rule] = &[
    one("BatchMatMul", |n| Ok(product(n, ["adj_x", "adj_y"]))),
    one("BatchMatMulV2", |n| Ok(product(n, ["adj_x", "adj_y"]))),
    one("BatchMatMulV3", widening_product),
    one("BiasAdd", |n| add_bias(n, n.x(), n.input(1))),
    one("BiasAddV1", |n| add_bias(n, n.x(), n.input(1))),
    one("Cross", cross_product),
    one("Einsum", |n| einsum(n.need("equation")?, &n.inputs_from(0))),
    many("FusedBatchNorm", fused_batch_norm),
    many("FusedBatchNormV2", fused_batch_norm),
    many("FusedBatchNormV3", fused_batch_norm),
    one("LRN", local_response_norm),
    one("MatMul", |n| Ok(product(n, ["transpose_a", "transpose_b"]))),
    unary("MatrixDeterminant", |x| x.determinant()),
    one("_FusedMatMul", |n| fused(n, product(n, ["transpose_a", "transpose_b"]))),
];

fn product<'b>(n: &Node<'_, 'b>, flags: [&str; 2]) -> Val<'b> {
    let [a, b] = factors(n, flags);
    a.matmul(b)
}

fn widening_product<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([a, b], dtype) = (factors(n, ["adj_x", "adj_y"]), dtype_or(n, "Tout", n.x().dtype())?);
    Ok(a.cast(dtype).matmul(b.cast(dtype)))
}

fn factors<'b>(n: &Node<'_, 'b>, flags: [&str; 2]) -> [Val<'b>; 2] {
    [0, 1].map(
        |side| {
            if n.flag(flags[side], false) { n.input(side).transposed() } else { n.input(side) }
        },
    )
}

fn cross_product<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (a, b) = (triple(n.x())?, triple(n.input(1))?);
    let entries = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]);
    Ok(n.builder.concat(&entries, n.x().rank() - 1))
}

fn add_bias<'b>(n: &Node<'_, 'b>, x: Val<'b>, bias: Val<'b>) -> Result<Val<'b>> {
    ensure!(bias.rank() == 1, "the bias is {}, and must be a vector", bias.ty());
    Ok(x + bias.placed(layout(n)?.channel_axis(x.rank()), x.rank()))
}

/// Applies the steps in `fused_ops`, which take their operands from the third input on.
pub fn fused<'b>(n: &Node<'_, 'b>, product: Val<'b>) -> Result<Val<'b>> {
    let (alpha, epsilon, mut next) =
        (n.float("leakyrelu_alpha", 0.2), n.float("epsilon", 1e-4), 2..);
    let mut operand = || n.input(next.next().unwrap_or_default());
    n.get::<Vec<&str>>("fused_ops").unwrap_or_default().into_iter().try_fold(product, |x, step| {
        Ok(
            match (
                step,
                elementwise::RULES
                    .iter()
                    .find(|rule| rule.operator == step)
                    .map(|rule| rule.meaning),
            ) {
                ("BiasAdd", _) => add_bias(n, x, operand())?,
                ("FusedBatchNorm", _) => batch_norm(
                    x,
                    layout(n)?.channel_axis(x.rank()),
                    [(); 4].map(|()| operand()),
                    epsilon,
                ),
                ("LeakyRelu", _) => x.leaky_relu(alpha),
                ("GeluExact", _) => x.gelu(),
                ("GeluApproximate", _) => x.gelu_by_tanh(),
                // TF.js keeps a place for a bias that is not there.
                ("NoOp", _) => x,
                (_, Some(Meaning::Unary(function))) => function(x),
                (_, Some(Meaning::Binary(function))) => function(x, operand()),
                _ => bail!(Unsupported, "the fused step {step:?} is not supported"),
            },
        )
    })
}

fn fused_batch_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [x, gamma, beta, mean, variance] = n.inputs();
    let (axis, epsilon, factor) = (
        layout(n)?.channel_axis(x.rank()),
        n.float("epsilon", 1e-4),
        n.float("exponential_avg_factor", 1.0),
    );
    let reserved = gamma.like(0);
    if !n.flag("is_training", true) {
        return Ok(vec![
            batch_norm(x, axis, [gamma, beta, mean, variance], epsilon),
            mean,
            variance,
            mean,
            variance,
            reserved,
        ]);
    }
    let ([own_mean, own_variance], count) =
        (batch_moments(x, axis), gamma.like_dim(x.len() / x.dim(axis)));
    let running = |old: Val<'b>, new: Val<'b>| {
        if factor == 1.0 { new } else { old * (1.0 - factor) + new * factor }
    };
    let y = batch_norm(x, axis, [gamma, beta, own_mean, own_variance], epsilon);
    Ok(vec![
        y,
        running(mean, own_mean),
        running(variance, own_variance * (count / (count - 1.0).max(1.0))),
        own_mean,
        own_variance,
        reserved,
    ])
}

fn local_response_norm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let parameters = [n.float("bias", 1.0), n.float("alpha", 1.0), n.float("beta", 0.5)];
    Ok(n.x_of_rank(4)?.local_response_norm(
        3,
        [n.get::<usize>("depth_radius").unwrap_or(5).min(1 << 16); 2],
        parameters,
    ))
}
