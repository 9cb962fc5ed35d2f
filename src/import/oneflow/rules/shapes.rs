//! Operators that make tensors, or move their elements in a way that the data does not decide.

use tosalize_dialects::{Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Border;

use super::{OF_0_8, argument, axes, axis, dims, number, result_type};
use crate::import::node::{Node, axes_in, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{one, unary};

pub const RULES: &[Rule] = &[
    unary("identity", |x| x),
    unary("ones_like", |x| x.like(1).broadcast_to(&x.shape())),
    unary("to_contiguous", |x| x),
    unary("zero_like", |x| x.like(0).broadcast_to(&x.shape())),
    one("arange", arange),
    one("broadcast_like", broadcast_like),
    one("cat", concat).note("From OneFlow 1.0 on."),
    one("concat", concat).note("Before OneFlow 1.0."),
    one("constant", constant),
    one("copy", |n| Ok(n.ignore(PLACEMENT).x())),
    one("empty", |n| Ok(n.builder.full(result_type(n.ignore(PLACEMENT))?, &dims(n, "shape")?, 0)))
        .note("Its elements are 0."),
    one("expand", expand),
    one("expand_dims", |n| Ok(n.x().unsqueeze(axis_in(n.need("axis")?, n.x().rank() + 1)?))),
    one("eye", eye),
    one("fill_", fill),
    one("fill_tensor_", |n| {
        Ok(n.input(1).reshape(&[]).cast(n.x().dtype()).broadcast_to(&n.x().shape()))
    }),
    one("flatten", |n| {
        Ok(n.x()
            .merge(n.axis("start_dim", 0, n.x().rank())?..n.axis("end_dim", -1, n.x().rank())? + 1))
    })
    .note(OF_0_8),
    one("flip", |n| Ok(axes(n, "dims")?.into_iter().fold(n.x(), Val::reverse))),
    one("narrow", |n| {
        Ok(n.x().section(axis(n, "dim")?, n.need::<usize>("start")?, n.need::<usize>("length")?))
    }),
    one("pad", pad),
    one("reflection_pad1d", |n| extend(n, Border::Reflect)),
    one("reflection_pad2d", |n| extend(n, Border::Reflect)),
    one("replication_pad1d", |n| extend(n, Border::Edge)),
    one("replication_pad2d", |n| extend(n, Border::Edge)),
    one("reshape", |n| n.x().reshape_inferring(&dims(n, "shape")?)),
    one("roll", roll),
    one("squeeze", |n| n.x().squeeze_checked(Some(axes(n, "axes")?))),
    one("stack", stack),
    one("transpose", |n| Ok(n.x().transpose(&axes(n, "perm")?))),
];

/// These say which devices hold a result.
const PLACEMENT: &[&str] = &["device_id", "device_type", "nd_sbp", "pin_memory"];

/// The length is worked out in f64, and the elements in their own type.
fn arange<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let dtype = result_type(n.ignore(PLACEMENT))?;
    let [start, limit, delta] = ["start", "limit", "delta"].map(|name| {
        number(n, [&format!("integer_{name}"), &format!("float_{name}")], dtype.is_float())
    });
    let distance = match dtype.is_float() {
        true => limit.float() - start.float(),
        false => (limit.int() - start.int()) as f64,
    };
    let count = (distance / delta.float()).ceil();
    ensure!((0.0..=i32::MAX.into()).contains(&count), "its range would have {count} elements");
    let start = n.builder.scalar(dtype, start);
    Ok(start.in_f32(|start| start + n.builder.iota(count as i64).cast(start.dtype()) * delta))
}

/// The input has the sizes of `like`, without the broadcast axes or with ones in their place.
fn broadcast_like<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let shape = argument(n, "like")?.shape();
    let mut narrow = shape.clone();
    for axis in axes_in(&n.need::<Vec<i64>>("broadcast_axes")?, shape.len())? {
        narrow[axis] = Dim::ONE;
    }
    Ok(n.x().reshape(&narrow).broadcast_to(&shape))
}

fn concat<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.builder.concat(&n.ignore(&["max_dim_size"]).inputs_from(0), axis(n, "axis")?))
}

/// A complex value comes with a complex type, which is refused.
fn constant<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    n.ignore(&["complex_value", "is_complex_value", "nd_sbp"]);
    let value = number(n, ["integer_value", "floating_value"], n.need("is_floating_value")?);
    Ok(n.builder.scalar(result_type(n)?, value).broadcast_to(&dims(n, "shape")?))
}

/// A size of −1 stays as it is.
fn expand<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let sizes =
        dims(n, "expand_shape")?.into_iter().map(|size| if size == -1 { Dim::ONE } else { size });
    Ok(n.x().broadcast_to(&sizes.collect::<Vec<_>>()))
}

fn eye<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (rows, columns) = (n.need::<usize>("rows")?, n.need::<usize>("cols")?);
    Ok(n.builder.iota(rows).one_hot(1, columns.into()).cast(result_type(n.ignore(PLACEMENT))?))
}

fn fill<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let value = number(n, ["integral_value", "floating_value"], n.need("is_floating_value")?);
    Ok(n.x().like(value).broadcast_to(&n.x().shape()))
}

fn stack<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let axis = axis_in(n.ignore(&["max_dim_size"]).need("axis")?, n.x().rank() + 1)?;
    Ok(n.builder.stack(&n.inputs_from(0), axis))
}

fn pad<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (before, after) =
        (dims(n.ignore(&["padding"]), "padding_before")?, dims(n, "padding_after")?);
    let names = ["integral_constant_value", "floating_constant_value"];
    let pads: Vec<_> = before.into_iter().zip(after).map(<[Dim; 2]>::from).collect();
    Ok(n.x().pad(&pads, number(n, names, n.x().dtype().is_float())))
}

/// The pairs run from the last axis backwards.
fn extend<'b>(n: &Node<'_, 'b>, border: Border) -> Result<Val<'b>> {
    let mut pads = dims(n, "padding")?.as_chunks().0.to_vec();
    ensure!(pads.len() <= n.x().rank(), "its padding does not suit {}", n.x().ty());
    pads.resize(n.x().rank(), [Dim::ZERO; 2]);
    pads.reverse();
    Ok(n.x().extend(&pads, border))
}

/// A first axis of −1 stands for the flattened tensor. Otherwise each axis takes the first shift
/// that names it, and a negative number names none.
fn roll<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, axes, shifts) = (n.x(), n.need::<Vec<i64>>("dims")?, dims(n, "shifts")?);
    ensure!(!axes.is_empty() && axes.len() == shifts.len(), "it needs a shift for each axis");
    if axes != [-1] && axes.iter().any(|&axis| axis < 0) {
        n.builder.note("as in OneFlow, a negative axis of roll does not count from the end");
    }
    let rolled = |x: Val<'b>, axis: usize, shift: Dim| {
        let size = x.dim(axis);
        let moved = shift % size.max(1);
        let parts = [x.section(axis, size - moved, moved), x.section(axis, 0, size - moved)];
        n.builder.concat(&parts, axis)
    };
    if axes[0] == -1 {
        return Ok(rolled(x.flatten(), 0, shifts[0]).reshape(&x.shape()));
    }
    Ok((0..x.rank()).fold(x, |x, axis| {
        let named = axes.iter().position(|&named| named == axis as i64);
        named.map_or(x, |index| rolled(x, axis, shifts[index]))
    }))
}
