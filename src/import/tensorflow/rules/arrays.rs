//! Operators that make tensors, or move elements by a rule that is known when compiling.

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Constant, DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Border;

use super::{axis_at, dtype_or, layout};
use crate::import::node::{Node, axes_in, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{items, many, one, unary};
use crate::import::shared::{pairs, range};

pub const RULES: &[Rule] = &[
    one("BroadcastArgs", |n| {
        shape(
            n,
            n.builder.full(DType::Bool, &n.dims(0)?, 0).broadcast_to(&n.dims(1)?),
            n.x().dtype(),
        )
    }),
    one("BroadcastTo", |n| Ok(n.x().broadcast_to(&n.dims(1)?))),
    one("CheckNumerics", |n| Ok(n.ignore(&["message"]).x())).note("It checks nothing."),
    one("Concat", |n| Ok(n.builder.concat(&n.inputs_from(1), axis_at(n, 0, n.input(1).rank())?))),
    one("ConcatV2", concat),
    one("Const", constant),
    one("DepthToSpace", |n| channels_first(n, |x, block| x.depth_to_space(block, false))),
    one("EnsureShape", |n| Ok(n.ignore(&["shape"]).x())).note("It checks nothing."),
    one("ExpandDims", |n| Ok(n.x().unsqueeze(axis_at(n, 1, n.x().rank() + 1)?))),
    one("Fill", |n| Ok(n.ignore(&["index_type"]).input(1).reshape(&[]).broadcast_to(&n.dims(0)?))),
    items("Identity", |n| Ok(vec![n.item(0).clone()])),
    items("IdentityN", |n| Ok(n.items_from(0))),
    one("MirrorPad", |n| {
        Ok(n.x().extend(
            &pairs(n, 1)?,
            n.choice("mode", &[("REFLECT", Border::Reflect), ("SYMMETRIC", Border::Symmetric)])?,
        ))
    }),
    unary("OnesLike", |x| x.like(1).broadcast_to(&x.shape())),
    one("Pack", |n| Ok(n.builder.stack(&n.inputs_from(0), n.axis("axis", 0, n.x().rank() + 1)?))),
    one("Pad", |n| Ok(n.x().pad(&pairs(n, 1)?, 0))),
    one("PadV2", |n| Ok(n.x().pad_with(&pairs(n, 1)?, n.input(2)))),
    one("PlaceholderWithDefault", |n| Ok(n.ignore(&["dtype", "shape"]).x()))
        .note("It has its default."),
    one("PreventGradient", |n| Ok(n.ignore(&["message"]).x())),
    one("Range", range),
    unary("Rank", |x| x.builder.scalar(DType::I32, x.rank())),
    one("Reshape", |n| n.x().reshape_inferring(&n.dims(1)?)),
    one("ReverseV2", |n| {
        Ok(axes_in(&n.numbers(1)?, n.x().rank())?.into_iter().fold(n.x(), Val::reverse))
    }),
    one("Roll", roll),
    one("Shape", |n| shape(n, n.x(), DType::I32)),
    many("ShapeN", |n| n.inputs_from(0).into_iter().map(|x| shape(n, x, DType::I32)).collect()),
    one("Size", |n| Ok(n.builder.dims(dtype_or(n, "out_type", DType::I32)?, &[], &[n.x().len()]))),
    unary("Snapshot", |x| x),
    one("SpaceToDepth", |n| channels_first(n, Val::space_to_depth)),
    many("Split", split),
    many("SplitV", split_by_sizes),
    one("Squeeze", squeeze),
    unary("StopGradient", |x| x),
    one("Tile", |n| Ok(n.x().tile(&n.dims(1)?))),
    one("Transpose", |n| Ok(n.x().transpose(&axes_in(&n.numbers(1)?, n.x().rank())?))),
    many("Unpack", unpack),
    unary("ZerosLike", |x| x.like(0).broadcast_to(&x.shape())),
];

fn constant<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.builder.constant(n.ignore(&["dtype"]).need::<Result<Constant>>("value")??))
}

fn shape<'b>(n: &Node<'_, 'b>, x: Val<'b>, dtype: DType) -> Result<Val<'b>> {
    Ok(n.builder.dims(dtype_or(n, "out_type", dtype)?, &[x.rank()], &x.shape()))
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
                &[x.section(axis, size - shift, shift), x.section(axis, 0, size - shift)],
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
