//! Operators that move elements by a rule that is known when compiling.

use tosalize_dialects::{DType, Dim, Listed, Result, Scalar, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Border;

use super::{axes, list};
use crate::import::node::{Node, axes_in, axis_in};
use crate::import::rule::{Rule, cannot, items, many, one};

pub const RULES: &[Rule] = &[
    one("CenterCropPad", 18, center_crop_pad),
    one("Concat", 4, |n| {
        Ok(n.builder.concat(&n.inputs_from(0), axis_in(n.need("axis")?, n.x().rank())?))
    }),
    one("DepthToSpace", 1, |n| {
        Ok(n.x().depth_to_space(
            n.size("blocksize", None)?,
            n.choice("mode", &[("DCR", false), ("CRD", true)])?,
        ))
    }),
    many("Dropout", 6, dropout).note("At inference, or with a ratio of 0."),
    one("Expand", 8, |n| Ok(n.x().broadcast_to(&n.dims(1)?))),
    one("Flatten", 1, flatten),
    items("Identity", 1, |n| Ok(vec![n.item(0).clone()])),
    one("Pad", 2, pad),
    one("Reshape", 5, reshape),
    one("Slice", 1, slice).note("Its starts and ends may be computed at run time."),
    one("SpaceToDepth", 1, space_to_depth),
    many("Split", 2, split),
    one("Squeeze", 1, |n| {
        n.x().squeeze_checked(axes(n, 1, n.x().rank())?.filter(|axes| !axes.is_empty()))
    }),
    one("Tile", 6, |n| Ok(n.x().tile(&n.dims(1)?))),
    one("Transpose", 1, transpose),
    one("Unsqueeze", 1, unsqueeze),
];

fn center_crop_pad<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, sizes) = (n.x(), n.dims(1)?);
    let axes = n
        .get::<Vec<i64>>("axes")
        .map_or(Ok((0..x.rank()).collect()), |axes| axes_in(&axes, x.rank()))?;
    ensure!(axes.len() == sizes.len(), "{} sizes do not suit {} axes", sizes.len(), axes.len());
    Ok(axes.into_iter().zip(sizes).fold(x, |x, (axis, size)| {
        let growth = size - x.dim(axis);
        let before = growth.max(0) / 2 - (-growth).max(0) / 2;
        x.pad_axis(axis, before, growth - before, 0)
    }))
}

fn dropout<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let x = n.ignore(&["ratio", "seed", "is_test"]).x();
    let [ratio, training] = [1, 2].map(|index| n.optional(index));
    let is_zero = |value: Val| value.is_known(|value| value.float() == 0.0);
    if !ratio.is_some_and(is_zero) && !training.is_none_or(is_zero) {
        let is_open = |&index: &usize| n.optional(index).is_some_and(|x| x.constant().is_none());
        return Err([2, 1].into_iter().find(is_open).map_or_else(
            || cannot("in training mode its result is random, and TOSA has no random numbers"),
            |index| n.not_static(index),
        ));
    }
    let mask = if n.version() < 10 { x.dtype() } else { DType::Bool };
    Ok(vec![x, n.builder.full(mask, &x.shape(), 1)])
}

fn flatten<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, axis) = (n.x(), n.int("axis", 1));
    let axis = if axis == x.rank() as i64 { x.rank() } else { axis_in(axis, x.rank())? };
    Ok(x.reshape(&[x.count(0..axis), x.count(axis..x.rank())]))
}

fn pad<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, amounts) = (n.x(), list(n, "pads", 1)?.unwrap_or_default());
    let axes = axes(n, 3, x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
    ensure!(
        amounts.len() == 2 * axes.len(),
        "{} pads do not suit {} axes",
        amounts.len(),
        axes.len()
    );
    let mut pads = vec![[Dim::ZERO; 2]; x.rank()];
    axes.iter()
        .enumerate()
        .for_each(|(index, &axis)| pads[axis] = [amounts[index], amounts[index + axes.len()]]);
    let value =
        n.optional(2).filter(|value| !value.is_empty()).unwrap_or(x.like(n.float("value", 0.0)));
    let modes = [
        ("constant", None),
        ("reflect", Some(Border::Reflect)),
        ("edge", Some(Border::Edge)),
        ("wrap", Some(Border::Wrap)),
    ];
    Ok(n.choice("mode", &modes)?
        .map_or_else(|| x.pad_with(&pads, value), |border| x.extend(&pads, border)))
}

fn reshape<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, mut shape, allows_zero) = (n.x(), n.dims(1)?, n.flag("allowzero", false));
    for axis in 0..shape.len() {
        if shape[axis] == 0 && !allows_zero {
            ensure!(
                axis < x.rank(),
                "the shape {} copies an axis that {} does not have",
                Listed(&shape),
                x.ty()
            );
            shape[axis] = x.dim(axis);
        }
    }
    x.reshape_inferring(&shape)
}

fn slice<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let positions = |name: &str, input| match n.get::<Vec<i64>>(name) {
        Some(values) => n.builder.vector(DType::I64, values),
        None => n.input(input).flatten(),
    };
    let (x, starts, ends) = (n.x(), positions("starts", 1), positions("ends", 2));
    let count = starts.fixed_dim(0)?;
    let axes = axes(n, 3, x.rank())?.unwrap_or_else(|| (0..count.min(x.rank() + 1)).collect());
    let steps = n.optional(4).map_or(Ok(vec![1; axes.len()]), |_| n.numbers(4))?;
    ensure!(
        ends.len() == starts.len() && [axes.len(), steps.len()] == [count; 2],
        "its starts, ends, axes and steps differ in number"
    );
    Ok((0..count).fold(x, |x, index| {
        let (start, mut end) = (starts.pick(0, index), ends.pick(0, index));
        // In ONNX Runtime the greatest integer means "to the end" in either direction.
        if steps[index] < 0 && end.known_dims().is_none_or(|known| known[0].int().is_some()) {
            end = end.except(end.at_least(i32::MAX), Scalar::lowest(end.dtype().narrowed()));
        }
        x.slice_at(axes[index], start, end, steps[index])
    }))
}

fn space_to_depth<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, block) = (n.x(), n.size("blocksize", None)?);
    let moved = x.space_to_depth(block);
    Ok(match n.choice("mode", &[("DCR", false), ("CRD", true)])? {
        true => {
            moved.regroup(1..2, &[Dim::from(block) * block, x.dim(1)]).move_axis(2, 1).merge(1..3)
        }
        false => moved,
    })
}

fn split<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, count) = (n.x(), n.output_count());
    let axis = n.axis("axis", 0, x.rank())?;
    let sizes = list(n, "split", 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        // From opset 18 on, the last part may be shorter.
        let part = x.dim(axis).div_ceil(count);
        let size = |index: usize| {
            if n.version() < 18 { part } else { (x.dim(axis) - part * index).min(part).max(0) }
        };
        (0..count).map(size).collect()
    });
    ensure!(
        sizes.len() == count && n.int("num_outputs", count as i64) == count as i64,
        "its parts do not match its {count} outputs"
    );
    Ok(x.split(axis, &sizes))
}

fn transpose<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let rank = n.x().rank();
    Ok(n.x().transpose(
        &n.get::<Vec<i64>>("perm")
            .map_or(Ok((0..rank).rev().collect()), |perm| axes_in(&perm, rank))?,
    ))
}

fn unsqueeze<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let added =
        list(n, "axes", 1)?.ok_or_else(|| problem!(Invalid, "its axes are missing"))?.len().min(64);
    let mut axes = axes(n, 1, n.x().rank() + added)?.unwrap_or_default();
    axes.sort_unstable();
    Ok(axes.into_iter().fold(n.x(), Val::unsqueeze))
}
