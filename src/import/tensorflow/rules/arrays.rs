//! Operators that make tensors, or move elements by a rule that is known when compiling.

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Constant, DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Border;

use super::windows::layout;
use super::{axis_at, dtype_or};
use crate::import::node::{Node, axes_in, axis_in};
use crate::import::rule::{Rule, items, many, one, unary};
use crate::import::shared::range;

pub const RULES: &[Rule] = &[
    one("BroadcastArgs", 1, |n| {
        shape(
            n,
            n.builder.full(DType::Bool, &n.dims(0)?, 0).broadcast_to(&n.dims(1)?),
            n.x().dtype(),
        )
    }),
    one("BroadcastTo", 1, |n| Ok(n.x().broadcast_to(&n.dims(1)?))),
    one("CheckNumerics", 1, |n| Ok(n.ignore(&["message"]).x())).note("It checks nothing."),
    one("Concat", 1, |n| {
        Ok(n.builder.concat(&n.inputs_from(1), axis_at(n, 0, n.input(1).rank())?))
    }),
    one("ConcatV2", 1, concat),
    one("Const", 1, constant),
    one("DepthToSpace", 1, |n| channels_first(n, |x, block| x.depth_to_space(block, false))),
    one("EnsureShape", 1, |n| Ok(n.ignore(&["shape"]).x())).note("It checks nothing."),
    one("ExpandDims", 1, |n| Ok(n.x().unsqueeze(axis_at(n, 1, n.x().rank() + 1)?))),
    one("Fill", 1, |n| {
        Ok(n.ignore(&["index_type"]).input(1).reshape(&[]).broadcast_to(&n.dims(0)?))
    }),
    items("Identity", 1, |n| Ok(vec![n.item(0).clone()])),
    items("IdentityN", 1, |n| Ok(n.items_from(0))),
    one("MirrorPad", 1, |n| {
        Ok(n.x().extend(
            &pairs(n, 1)?,
            n.choice("mode", &[("REFLECT", Border::Reflect), ("SYMMETRIC", Border::Symmetric)])?,
        ))
    }),
    unary("OnesLike", 1, |x| x.like(1).broadcast_to(&x.shape())),
    one("Pack", 1, |n| {
        Ok(n.builder.stack(&n.inputs_from(0), n.axis("axis", 0, n.x().rank() + 1)?))
    }),
    one("Pad", 1, |n| Ok(n.x().pad(&pairs(n, 1)?, 0))),
    one("PadV2", 1, |n| Ok(n.x().pad_with(&pairs(n, 1)?, n.input(2)))),
    one("PlaceholderWithDefault", 1, |n| Ok(n.ignore(&["dtype", "shape"]).x()))
        .note("It has its default."),
    one("PreventGradient", 1, |n| Ok(n.ignore(&["message"]).x())),
    one("Range", 1, range),
    unary("Rank", 1, |x| x.builder.scalar(DType::I32, x.rank())),
    one("Reshape", 1, |n| n.x().reshape_inferring(&n.dims(1)?)),
    one("ReverseV2", 1, |n| {
        Ok(axes_in(&n.numbers(1)?, n.x().rank())?.into_iter().fold(n.x(), Val::reverse))
    }),
    one("Roll", 1, roll),
    one("Shape", 1, |n| shape(n, n.x(), DType::I32)),
    many("ShapeN", 1, |n| n.inputs_from(0).into_iter().map(|x| shape(n, x, DType::I32)).collect()),
    one("Size", 1, |n| {
        Ok(n.builder.dims(dtype_or(n, "out_type", DType::I32)?, &[], &[n.x().len()]))
    }),
    unary("Snapshot", 1, |x| x),
    one("SpaceToDepth", 1, |n| channels_first(n, Val::space_to_depth)),
    many("Split", 1, split),
    many("SplitV", 1, split_by_sizes),
    one("Squeeze", 1, squeeze),
    unary("StopGradient", 1, |x| x),
    one("Tile", 1, |n| Ok(n.x().tile(&n.dims(1)?))),
    one("Transpose", 1, |n| Ok(n.x().transpose(&axes_in(&n.numbers(1)?, n.x().rank())?))),
    many("Unpack", 1, unpack),
    unary("ZerosLike", 1, |x| x.like(0).broadcast_to(&x.shape())),
];

fn constant<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.builder.constant(n.ignore(&["dtype"]).need::<Result<Constant>>("value")??))
}

fn shape<'b>(n: &Node<'_, 'b>, x: Val<'b>, dtype: DType) -> Result<Val<'b>> {
    Ok(n.builder.dims(dtype_or(n, "out_type", dtype)?, &[x.rank()], &x.shape()))
}

pub fn pairs(n: &Node, input: usize) -> Result<Vec<[Dim; 2]>> {
    let amounts = n.dims(input)?;
    ensure!(
        amounts.len() % 2 == 0 && !amounts.iter().any(|amount| amount.below(0)),
        "input {} must hold pairs that are not negative",
        input + 1
    );
    Ok(amounts.as_chunks().0.to_vec())
}

fn concat<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (parts, last) = (n.inputs_from(0), n.record.inputs.len().saturating_sub(1));
    Ok(n.builder.concat(&parts[..last], axis_at(n, last, n.x().rank())?))
}

fn channels_first<'b>(n: &Node<'_, 'b>, formula: fn(Val<'b>, usize) -> Val<'b>) -> Result<Val<'b>> {
    let channels = if layout(n)? == Layout::Nhwc { 3 } else { 1 };
    Ok(formula(n.x().move_axis(channels, 1), n.size("block_size", None)?).move_axis(1, channels))
}

fn roll<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (shifts, axes) = (n.input(1).flatten(), n.numbers(2)?);
    ensure!(shifts.len() == axes.len() as i64, "its shifts and axes differ in length");
    axes.into_iter().enumerate().try_fold(n.x(), |x, (index, axis)| {
        let axis = axis_in(axis, x.rank())?;
        let (size, shift) = (x.dim(axis), shifts.pick(0, index));
        let shift = shift.modulo(shift.like_dim(size.max(1)));
        Ok(match shift.known_dims().as_deref() {
            Some(&[shift]) => n.builder.concat(
                &[x.narrow(axis, size - shift, shift), x.narrow(axis, 0, size - shift)],
                axis,
            ),
            _ => x.take(
                axis,
                Border::Wrap.inside(n.builder.iota(size) - shift.cast(DType::I32), size),
            ),
        })
    })
}

fn split<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, count) = (n.input(1), n.size("num_split", None)?);
    let axis = axis_at(n, 0, x.rank())?;
    Ok(x.split(axis, &vec![x.dim(axis) / count; count]))
}

fn split_by_sizes<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, mut sizes) = (n.ignore(&["num_split"]).x(), n.dims(1)?);
    let (axis, total): (_, Dim) = (axis_at(n, 2, x.rank())?, sizes.iter().copied().sum());
    sizes
        .iter_mut()
        .filter(|size| **size == -1)
        .take(1)
        .for_each(|size| *size = x.dim(axis) - total - 1);
    Ok(x.split(axis, &sizes))
}

fn squeeze<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let axes =
        n.get::<Vec<i64>>("squeeze_dims").or_else(|| n.get("axis")).filter(|axes| !axes.is_empty());
    n.x().squeeze_checked(axes.map(|axes| axes_in(&axes, n.x().rank())).transpose()?)
}

fn unpack<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let axis = n.axis("axis", 0, n.x().rank())?;
    Ok(n.x()
        .split(axis, &vec![Dim::ONE; n.size("num", None)?])
        .into_iter()
        .map(|part| part.squeeze(&[axis]))
        .collect())
}
