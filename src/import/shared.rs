//! Rules that mean the same in more than one framework.

use tosalize_dialects::nn::{Func, Layout, Nn};
use tosalize_dialects::{Dim, Result, Scalar, bail, ensure};
use tosalize_legalize::Val;

use super::node::Node;

pub const RANDOM: &str = "its result is random, and TOSA has no random numbers";
pub const SHAPE: &str = "the shape of its result depends on the data, and TOSA's shapes cannot";

/// With the constants of its paper.
pub fn selu(x: Val) -> Val {
    x.selu(1.673_263_242_354_377_3, 1.050_700_987_355_480_5)
}

/// From the inputs `start`, `limit` and `delta`.
pub fn range<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [start, _, delta] = n.inputs().map(|value| value.reshape(&[]));
    ensure!(!delta.is_known(|delta| delta.float() == 0.0), "the step of a range is 0");
    let count = match start.dtype() {
        dtype if dtype.is_float() => {
            let rounded = |value: f64| Scalar::Float(value).cast(dtype).float();
            Dim::from(rounded(rounded(n.real(1)? - n.real(0)?) / n.real(2)?).ceil() as i64)
        }
        _ => match (distance(n)?, n.number(2)?) {
            (distance, step @ 1..) => distance.div_ceil(step),
            (distance, step) => (-distance).div_ceil(-Dim::from(step)),
        },
    };
    if !count.is_defined() {
        bail!(Limit, "the length of the range overflows");
    }
    Ok(start
        .in_f32(|start| start + n.builder.iota(count.max(0)).cast(start.dtype()) * delta.widened()))
}

/// `limit − start`, which is known even for a run-time start if the limit is that plus a size.
fn distance(n: &Node) -> Result<Dim> {
    let added = || {
        let (_, terms) = n.input(1).produced_by(|op| *op == Nn::Map(Func::Add))?;
        let side = terms.iter().position(|term| term.is_same(n.x()))?;
        terms[1 - side].known_dims()?.first().copied()
    };
    added().map_or_else(|| Ok(n.dim(1)? - n.dim(0)?), Ok)
}

/// The statistics are `gamma`, `beta`, `mean` and `variance`.
pub fn batch_norm<'b>(x: Val<'b>, axis: usize, statistics: [Val<'b>; 4], epsilon: f64) -> Val<'b> {
    x.builder.apply(
        Nn::BatchNorm { axis, epsilon: Scalar::Float(epsilon) },
        &[&[x], &statistics.map(Val::flatten)[..]].concat(),
    )
}

/// The mean and the variance of each index of `axis`.
pub fn batch_moments(x: Val, axis: usize) -> [Val; 2] {
    x.widened().moments((0..x.rank()).filter(|&other| other != axis)).map(Val::flatten)
}

/// The weights of a convolution as those of its transpose: with the input and the output channels
/// of each group swapped.
pub fn transposed_filters(weights: Val, layout: Layout, groups: usize) -> Val {
    let channels = layout.channel_axis(weights.rank());
    let grouped =
        weights.move_axis(channels, 1).regroup(0..1, &[groups.into(), weights.dim(0) / groups]);
    grouped.move_axis(2, 1).merge(0..2).move_axis(1, channels)
}
