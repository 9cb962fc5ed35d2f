//! Operators that pick or place elements by index.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Border;

use super::axis_at;
use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;
use crate::import::shared::{BOUNDED, gather, reduce_segments, strided_slice};

const MAIN_DIAGONAL: &str = "Only the main diagonal.";

pub const RULES: &[Rule] = &[
    one("DenseBincount", bin_count),
    one("Gather", |n| Ok(n.ignore(&["validate_indices"]).x().gather(0, n.input(1)))),
    one("GatherNd", gather_nd),
    one("GatherV2", |n| gather(n, axis_at(n, 2, n.x().rank())?)),
    one("MatrixBandPart", band_part),
    one("MatrixDiagPartV3", diagonal).note(MAIN_DIAGONAL),
    one("MatrixDiagV3", diagonal_matrix).note(MAIN_DIAGONAL),
    one("MatrixSetDiagV3", |n| with_diagonal(n, 2, n.x(), n.input(1))).note(MAIN_DIAGONAL),
    one("OneHot", one_hot),
    one("ReverseSequence", reverse_sequence),
    one("ScatterNd", |n| {
        let zeros = n.input(1).like(0).broadcast_to(&n.dims(2)?);
        scatter(n, zeros, n.x(), n.input(1), Some(Reduction::Sum))
    }),
    one("Slice", slice),
    one("StridedSlice", |n| strided_slice(n, n.input(2), false)),
    one("TensorScatterAdd", |n| scatter(n, n.x(), n.input(1), n.input(2), Some(Reduction::Sum))),
    one("TensorScatterMax", |n| scatter(n, n.x(), n.input(1), n.input(2), Some(Reduction::Max))),
    one("TensorScatterMin", |n| scatter(n, n.x(), n.input(1), n.input(2), Some(Reduction::Min))),
    one("TensorScatterSub", |n| scatter(n, n.x(), n.input(1), -n.input(2), Some(Reduction::Sum))),
    one("TensorScatterUpdate", |n| scatter(n, n.x(), n.input(1), n.input(2), None)),
    one("UnsortedSegmentMax", |n| reduce_segments(n, Reduction::Max, n.dim(2)?)),
    one("UnsortedSegmentMin", |n| reduce_segments(n, Reduction::Min, n.dim(2)?)),
    one("UnsortedSegmentProd", |n| reduce_segments(n, Reduction::Product, n.dim(2)?)),
    one("UnsortedSegmentSum", |n| reduce_segments(n, Reduction::Sum, n.dim(2)?)),
    one("Where", |n| Ok(n.x().non_zero_coordinates())).note(BOUNDED),
    one("XlaDynamicUpdateSlice", update_slice),
];

fn ignores_bad_indices(n: &Node) -> Result<bool> {
    let policies = [("", false), ("DEFAULT", false), ("ERROR", false), ("IGNORE", true)];
    n.choice("bad_indices_policy", &policies)
}

/// `data` with the addressed axes merged and a row of zeros after them, and the coordinates as
/// indices of its rows. Those that are out of range, or negative, name the last one.
fn with_spare_row<'b>(data: Val<'b>, coordinates: Val<'b>) -> Result<[Val<'b>; 2]> {
    let last = coordinates.rank().saturating_sub(1);
    let depth = coordinates.fixed_dim(last)?;
    ensure!(
        depth <= data.rank(),
        "{} does not hold coordinates into {}",
        coordinates.ty(),
        data.ty()
    );
    let b = data.builder;
    let mut row = b.full(DType::I32, &coordinates.shape()[..last], 0);
    let mut all_inside = b.scalar(DType::Bool, true);
    for axis in 0..depth {
        let index = coordinates.pick(last, axis).cast(DType::I64);
        let inside = index.at_least(0) & index.less(index.like_dim(data.dim(axis)));
        row = row * row.like_dim(data.dim(axis)) + inside.select(index, 0).cast(DType::I32);
        all_inside = all_inside & inside;
    }
    let row = all_inside.select(row, row.like_dim(data.count(0..depth)));
    Ok([data.merge(0..depth).pad_axis(0, 0, 1, 0), row.unsqueeze(last)])
}

fn gather_nd<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [data, indices] = match ignores_bad_indices(n)? {
        true => with_spare_row(n.x(), n.input(1))?,
        false => n.inputs(),
    };
    Ok(data.gather_nd(indices, 0))
}

fn scatter<'b>(
    n: &Node<'_, 'b>,
    data: Val<'b>,
    indices: Val<'b>,
    updates: Val<'b>,
    combine: Option<Reduction>,
) -> Result<Val<'b>> {
    if !ignores_bad_indices(n)? {
        return Ok(data.scatter_nd(indices, updates, combine));
    }
    let [rows, indices] = with_spare_row(data, indices)?;
    let changed = rows.scatter_nd(indices, updates, combine);
    Ok(changed.section(0, 0, rows.dim(0) - 1).reshape(&data.shape()))
}

/// A negative number of diagonals keeps them all.
fn band_part<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let offsets = n.x().diagonal_offsets();
    let within =
        |distance: Val<'b>, most: Val<'b>| most.less(0) | distance.cast(most.dtype()).at_most(most);
    Ok((within(-offsets, n.input(1)) & within(offsets, n.input(2))).select(n.x(), 0))
}

/// The rows and the columns of the matrices in `x`, if an input names their main diagonal.
fn matrix_sizes(n: &Node, offsets: usize, x: Val) -> Result<[Dim; 2]> {
    if n.ignore(&["align"]).numbers(offsets)?.iter().any(|&offset| offset != 0) {
        bail!(Unsupported, "only the main diagonal is supported");
    }
    ensure!(x.rank() >= 2, "{} is not a matrix", x.ty());
    Ok([x.dim(x.rank() - 2), x.dim(x.rank() - 1)])
}

fn diagonal<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, _, _padding] = n.inputs();
    let ([rows, columns], axis) = (matrix_sizes(n, 1, x)?, x.rank().saturating_sub(2));
    let steps = n.builder.iota(rows.min(columns));
    Ok(x.merge(axis..axis + 2).take(axis, steps * steps.like_dim(columns + 1)))
}

fn with_diagonal<'b>(
    n: &Node<'_, 'b>,
    offsets: usize,
    x: Val<'b>,
    diagonal: Val<'b>,
) -> Result<Val<'b>> {
    matrix_sizes(n, offsets, x).map(|_| x.with_diagonal(diagonal))
}

/// A size of −1 is that of the diagonal.
fn diagonal_matrix<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (diagonal, mut shape) = (n.x_of_rank(1)?, n.x().shape().to_vec());
    let length = shape.pop().unwrap_or(Dim::ZERO);
    shape.extend([n.dim(2)?, n.dim(3)?].map(|size| if size == -1 { length } else { size }));
    with_diagonal(n, 1, n.input(4).broadcast_to(&shape), diagonal)
}

fn one_hot<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let indices = n.x().cast(DType::I64);
    Ok(indices
        .one_hot(n.axis("axis", -1, indices.rank() + 1)?, n.dim(1)?)
        .select(n.input(2), n.input(3)))
}

fn reverse_sequence<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (time, batch) =
        (axis_in(n.need("seq_dim")?, n.x().rank())?, n.axis("batch_dim", 0, n.x().rank())?);
    ensure!(time != batch, "its sequence axis is its batch axis");
    Ok(n.x().reverse_sequence(time, batch, n.input(1)))
}

fn slice<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, starts, sizes] = n.inputs();
    ensure!(
        [starts, sizes].iter().all(|list| list.len() == x.rank() as i64),
        "its begin and size do not suit {}",
        x.ty()
    );
    (0..x.rank()).try_fold(x, |x, axis| {
        let (start, size, length) = (starts.pick(0, axis), sizes.pick(0, axis), x.dim(axis));
        let known = |value: Val| value.known_dims().map(|known| known[0]);
        let size = match known(size) {
            Some(size) if size == -1 => length - start.as_size_up_to(length)?,
            Some(size) => size,
            None => {
                size.except(size.equal(-1), start.like_dim(length) - start).as_size_up_to(length)?
            }
        };
        Ok(match known(start) {
            Some(start) => x.section(axis, start, size),
            None => x.take(axis, start.cast(DType::I32) + n.builder.iota(size)),
        })
    })
}

/// Empty weights stand for ones.
fn bin_count<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, weights) = (n.x_of_rank(1)?, n.input(2));
    let bins = pinned(n.input(1)).map_or_else(|| n.dim(1), Ok)?;
    let (hits, last) = (x.one_hot(x.rank(), bins), x.rank() - 1);
    let counts = match n.flag("binary_output", false) {
        true => hits.reduce(Reduction::Max, [last]).cast(weights.dtype()),
        false if weights.is_empty() => hits.cast(weights.dtype()).sum([last]),
        false => hits.select(weights.unsqueeze(x.rank()), 0).sum([last]),
    };
    Ok(counts.squeeze(&[last]))
}

/// The value of `min(most, max(least, x))`, if the bounds leave no choice. `tf.math.bincount`
/// computes its length so.
fn pinned(size: Val) -> Option<Dim> {
    fn bounded(x: Val, func: Func) -> Option<(Dim, Val)> {
        let (_, sides) = x.produced_by(|op| *op == Nn::Map(func))?;
        (0..2).find_map(|side| Some((*sides[side].known_dims()?.first()?, sides[1 - side])))
    }
    let (most, inner) = bounded(size, Func::Min)?;
    most.at_most(bounded(inner, Func::Max)?.0).then_some(most)
}

/// The start is moved so that the update lies inside.
fn update_slice<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, mut update, starts] = n.inputs();
    let fits = |axis| n.builder.assuming(|guards| guards.at_most(update.dim(axis), x.dim(axis)));
    ensure!(
        update.rank() == x.rank() && starts.len() == x.rank() as i64 && (0..x.rank()).all(fits),
        "its update and start do not suit {}",
        x.ty()
    );
    let mut covered = n.builder.scalar(DType::Bool, true);
    for axis in 0..x.rank() {
        let (size, start) = (update.dim(axis), starts.pick(0, axis));
        if size != x.dim(axis) {
            let start = start.min(start.like_dim(x.dim(axis) - size)).max(0).cast(DType::I32);
            let offsets = n.builder.iota(x.dim(axis)) - start;
            let inside = Border::Edge.inside(offsets, size);
            update = update.take(axis, inside);
            covered = covered & inside.equal(offsets).placed(axis, x.rank());
        }
    }
    Ok(covered.select(update, x))
}
