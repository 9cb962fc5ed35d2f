//! Matrix products and normalizations.

use tosalize_dialects::{Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{self, LayerNorm};

use super::{axis, dims, last, layout, plus};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{binary, many, one, unary};
use crate::import::shared::{batch_moments, batch_norm};

pub const RULES: &[Rule] = &[
    unary("log_softmax", |x| x.log_softmax(last(x))),
    unary("softmax", |x| x.softmax(last(x))),
    binary("dot", |a, b| a.matmul(b)),
    binary("matrix_vector_product", |a, b| a.matmul(b)),
    binary("vector_matrix_product", |a, b| a.matmul(b)),
    one("batch_matmul", matmul),
    one("broadcast_matmul", matmul),
    many("group_norm", group_norm),
    many("l2_normalize", l2_normalize),
    many("layer_norm", layer_norm),
    one("matmul", matmul),
    one("normalization", normalization),
    one("normalization_add_relu", |n| Ok(plus(n, normalization(n)?, "addend").relu())),
    many("rms_norm", rms_norm),
];

fn matmul<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [a, b] = [(0, "transpose_a"), (1, "transpose_b")].map(|(side, flag)| {
        if n.flag(flag, false) { n.input(side).transposed() } else { n.input(side) }
    });
    Ok(plus(n, a.matmul(b) * n.float("alpha", 1.0), "_add_to_output"))
}

fn layer_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let x = n.ignore(&["begin_params_axis", "center", "scale"]).x();
    let (first, epsilon) = (axis(n, "begin_norm_axis")?, n.float("epsilon", 1e-5));
    let LayerNorm { normalized, mean, inverse_deviation } =
        formulas::layer_norm(x, first, epsilon, n.argument("gamma"), n.argument("beta"));
    Ok(vec![
        normalized.cast(x.dtype()),
        inverse_deviation.reshape(&x.shape()[..first]),
        mean.reshape(&x.shape()[..first]),
    ])
}

fn group_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, groups) = (n.ignore(&["affine"]).x_of_rank(2)?, n.size("num_groups", None)?);
    let channels = layout(n)?.channel_axis(x.rank());
    let planes = x.move_axis(channels, 1);
    let grouped = planes.regroup(1..2, &[groups.into(), planes.dim(1) / groups]);
    let LayerNorm { normalized, mean, inverse_deviation } =
        formulas::layer_norm(grouped, 2, n.float("epsilon", 1e-5), None, None);
    let [gamma, beta] = [("gamma", 1), ("beta", 0)].map(|(name, default)| {
        n.argument(name).map_or(mean.like(default), |row| row.widened().placed(1, x.rank()))
    });
    let y = (normalized.merge(1..3) * gamma + beta).move_axis(1, channels);
    let has_silu = n.choice("activation", &[("none", false), ("silu", true)])?;
    let y = if has_silu { y * y.sigmoid() } else { y };
    let [inverse_deviation, mean] =
        [inverse_deviation, mean].map(|x| x.reshape(&[x.dim(0), groups.into()]));
    Ok(vec![y.cast(x.dtype()), inverse_deviation, mean])
}

fn rms_norm<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, shape) = (n.x(), dims(n, "normalized_shape")?);
    ensure!(x.shape().ends_with(&shape), "its normalized_shape does not suit {}", x.ty());
    let first = x.rank() - shape.len();
    let inverse = formulas::inverse_root_mean_square(x.widened(), first, n.float("epsilon", 1e-5));
    let weight = n.argument("weight").map_or(inverse.like(1), Val::widened);
    Ok(vec![x.in_f32(|x| x * inverse * weight), inverse.reshape(&x.shape()[..first])])
}

/// Epsilon bounds the sum of squares, and not its root.
fn l2_normalize<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let x = n.x().widened();
    let squares = (x * x).sum([axis(n, "axis")?]);
    let y = x * squares.max(n.need::<f64>("epsilon")?).rsqrt();
    Ok([y, squares].map(|result| result.cast(n.x().dtype())).into())
}

fn normalization<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, axis) = (n.ignore(&["momentum"]).x(), axis(n, "axis")?);
    let [mean, variance] = match (
        n.argument("moving_mean").zip(n.argument("moving_variance")),
        n.flag("training", false),
    ) {
        (Some(moving), false) => moving.into(),
        _ => batch_moments(x, axis),
    };
    let [gamma, beta] = [("gamma", 1), ("beta", 0)].map(|(name, default)| {
        n.argument(name).unwrap_or(mean.like(default).broadcast_to(&mean.shape()))
    });
    Ok(plus(
        n,
        batch_norm(x, axis, [gamma, beta, mean, variance], n.float("epsilon", 1e-5)),
        "_add_to_output",
    ))
}
