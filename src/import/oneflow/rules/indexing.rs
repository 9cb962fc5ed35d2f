//! Slices, gathers, scatters, diagonals and triangles.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;

use super::{argument, axis, dims, last, number, result_type};
use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;

pub const RULES: &[Rule] = &[
    one("batch_gather", |n| {
        let (batch, indices) = (last(n.input(1)), n.input(1));
        Ok(n.x().take_batched(batch, batch, indices.as_index(n.x().dim(batch))))
    }),
    one("diag", |n| if n.x().rank() == 1 { on_diagonal(n) } else { diagonal(n, "diagonal") }),
    one("diagonal", |n| diagonal(n, "offset")),
    one("dim_gather", dim_gather),
    one("dim_scatter_add", |n| dim_scatter(n, Some(Reduction::Sum))),
    one("dim_scatter_add_scalar", |n| dim_scatter(n, Some(Reduction::Sum))),
    one("dim_scatter_mul", |n| dim_scatter(n, Some(Reduction::Product))),
    one("dim_scatter_mul_scalar", |n| dim_scatter(n, Some(Reduction::Product))),
    one("dim_scatter_update", |n| dim_scatter(n, None)),
    one("dim_scatter_update_scalar", |n| dim_scatter(n, None)),
    one("embedding", embedding),
    one("gather", |n| Ok(n.x().gather(axis(n, "axis")?, n.input(1)))),
    one("gather_nd", |n| Ok(argument(n, "params")?.gather_nd(argument(n, "indices")?, 0))),
    one("index_add", index_add),
    one("one_hot", one_hot),
    one("repeat_interleave", repeat_interleave),
    one("scatter_nd", |n| {
        let zeros = argument(n, "updates")?.like(0).broadcast_to(&dims(n, "shape")?);
        scatter_nd(n, zeros, Some(Reduction::Sum))
    }),
    one("slice", |n| Ok(sliced(n.x(), &ranges(n, n.x())?))),
    one("slice_update", slice_update),
    one("tensor_scatter_nd_update", |n| scatter_nd(n, argument(n, "params")?, None)),
    one("tril", tril),
    one("triu", |n| Ok(n.x().diagonal_offsets().at_least(offset(n, "diagonal")?).select(n.x(), 0))),
];

/// The start, the stop and the step along each axis.
fn ranges(n: &Node, x: Val) -> Result<Vec<(Dim, Dim, i64)>> {
    let (starts, ends, steps) = (dims(n, "start")?, dims(n, "stop")?, n.need::<Vec<i64>>("step")?);
    ensure!(
        [starts.len(), ends.len(), steps.len()] == [x.rank(); 3],
        "its start, stop and step do not suit {}",
        x.ty()
    );
    Ok((0..x.rank()).map(|axis| (starts[axis], ends[axis], steps[axis])).collect())
}

fn sliced<'b>(x: Val<'b>, ranges: &[(Dim, Dim, i64)]) -> Val<'b> {
    ranges.iter().zip(0..).fold(x, |x, (&(start, end, step), axis)| x.slice(axis, start, end, step))
}

fn slice_update<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, mut values) = (argument(n, "ref")?, argument(n, "value")?);
    let ranges = ranges(n, x)?;
    ensure!(ranges.iter().all(|&(_, _, step)| step > 0), "its steps must be positive");
    let old = sliced(x, &ranges);
    let fits = n.builder.assuming(|guards| guards.same_shape(&values.shape(), &old.shape()));
    ensure!(fits, "its value is {}, and the slice is {}", values.ty(), old.ty());
    if old.is_empty() {
        return Ok(x);
    }
    let mut is_new = n.builder.scalar(DType::Bool, true);
    for (axis, &(start, _, step)) in ranges.iter().enumerate() {
        let (size, count) = (x.dim(axis), old.dim(axis));
        if count == size {
            continue;
        }
        let first = if start.below(0) { (start + size).max(0) } else { start };
        let gap = if count == 1 { 0 } else { step - 1 };
        let spread = |x: Val<'b>| {
            let spaced = x.unsqueeze(axis + 1).pad_axis(axis + 1, 0, gap, 0).merge(axis..axis + 2);
            spaced.pad_axis(axis, first, size - first - spaced.dim(axis), 0)
        };
        values = spread(values);
        is_new =
            is_new & spread(n.builder.full(DType::Bool, &[count], true).placed(axis, x.rank()));
    }
    Ok(x.except(is_new, values))
}

/// A scalar counts as a vector of one element.
fn dim_gather<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, indices] = n.inputs().map(|x| x.with_rank(1));
    ensure!(indices.rank() == x.rank(), "the indices {} do not suit {}", indices.ty(), x.ty());
    let axis = axis_in(n.need("dim")?, x.rank())?;
    Ok(x.take_along(axis, indices.as_index(x.dim(axis))).reshape(&n.input(1).shape()))
}

/// The source may be larger than the indices.
fn dim_scatter<'b>(n: &Node<'_, 'b>, combine: Option<Reduction>) -> Result<Val<'b>> {
    let [x, indices] = n.inputs().map(|x| x.with_rank(1));
    let updates = match n.argument("src") {
        Some(source) => (0..indices.rank())
            .fold(source.with_rank(1), |source, axis| source.section(axis, 0, indices.dim(axis))),
        None => x.like(n.need::<f64>("src_scalar")?).broadcast_to(&indices.shape()),
    };
    let axis = axis_in(n.need("dim")?, x.rank())?;
    Ok(x.scatter_along(axis, indices, updates, combine).reshape(&n.x().shape()))
}

fn scatter_nd<'b>(n: &Node<'_, 'b>, x: Val<'b>, combine: Option<Reduction>) -> Result<Val<'b>> {
    Ok(x.scatter_nd(argument(n, "indices")?, argument(n, "updates")?, combine))
}

fn index_add<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (axis, rows) = (axis(n, "dim")?, argument(n, "index")?.flatten().unsqueeze(1));
    let terms = argument(n, "source")? * n.float("alpha", 1.0);
    let [x, terms] = [n.x(), terms].map(|x| x.move_axis(axis, 0));
    Ok(x.scatter_nd(rows, terms, Some(Reduction::Sum)).move_axis(0, axis))
}

/// Its attributes are for the gradient.
fn embedding<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(n.ignore(&["padding_idx", "scale_grad_by_freq"]).x().gather(0, n.input(1)))
}

fn one_hot<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let dtype = result_type(n)?;
    let [on, off] = ["on_value", "off_value"].map(|name| {
        number(n, [&format!("integer_{name}"), &format!("floating_{name}")], dtype.is_float())
    });
    let is_on = n.x().cast(DType::I32).one_hot(n.x().rank(), n.need::<usize>("depth")?.into());
    Ok(is_on.select(n.builder.scalar(dtype, on), off))
}

/// The indices for a gather. Each is the number of runs that have ended at its position.
fn repeat_interleave<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (ends, count) = (argument(n, "cumsum")?.flatten(), n.need::<usize>("repeat_num")?);
    let zeros = n.builder.full(DType::I32, &[Dim::from(count) + 1], 0);
    let ones = zeros.like(1).broadcast_to(&ends.shape());
    let marks = zeros.scatter_along(0, ends, ones, Some(Reduction::Sum)).section(0, 0, count);
    Ok(marks.cumulative(Reduction::Sum, 0, false, false).cast(n.x().dtype()))
}

/// How far above the main diagonal. Any beyond i32 misses every matrix.
fn offset(n: &Node, name: &str) -> Result<i64> {
    Ok(n.need::<i64>(name)?.clamp((-i32::MAX).into(), i32::MAX.into()))
}

fn tril<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let is_float = n.flag("is_floating_fill_value", false);
    let fill = number(n, ["integer_fill_value", "floating_fill_value"], is_float);
    Ok(n.x().diagonal_offsets().at_most(offset(n, "diagonal")?).select(n.x(), fill))
}

/// That of the first two axes, as the last axis.
fn diagonal<'b>(n: &Node<'_, 'b>, name: &str) -> Result<Val<'b>> {
    let (x, offset) = (n.x_of_rank(2)?, offset(n, name)?);
    let (row, column, width) = ((-offset).max(0), offset.max(0), x.fixed_dim(1)?);
    let count = (x.dim(0) - row).min(x.dim(1) - column).max(0);
    let first = if count == 0 { Dim::ZERO } else { x.dim(1) * row + column };
    Ok(x.merge(0..2).strided(0, first, count, width + 1).move_axis(0, x.rank() - 2))
}

/// The square matrix that has a vector as one of its diagonals.
fn on_diagonal<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let offset = offset(n, "diagonal")?;
    let by_row = n.x().pad_axis(0, (-offset).max(0), offset.max(0), 0);
    let square = by_row.unsqueeze(1).stretch(1, by_row.len());
    Ok(square.diagonal_offsets().equal(offset).select(square, 0))
}
