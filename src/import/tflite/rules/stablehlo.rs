//! The operators of StableHLO that LiteRT can run. They know no scales.

use tosalize_dialects::nn::{Reduction, Span, inverse};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;

use crate::import::attributes::{Callee, checked_size};
use crate::import::node::{Node, axes_in};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{binary, one};

const ONE_OPERATOR: &str = "Its body must be one operator.";

pub const RULES: &[Rule] = &[
    one("DILATE", |n| Ok(dilated(n.x(), &sizes("dilations", n.numbers(1)?, n.x())?, n.input(2)))),
    one("REDUCE_WINDOW", reduce_window_by_inputs),
    binary("STABLEHLO_ADD", |a, b| if a.dtype() == DType::Bool { a | b } else { a + b }),
    binary("STABLEHLO_AND", |a, b| a & b),
    one("STABLEHLO_GATHER", gather),
    binary("STABLEHLO_MAXIMUM", |a, b| if a.dtype() == DType::Bool { a | b } else { a.max(b) }),
    binary("STABLEHLO_MINIMUM", |a, b| if a.dtype() == DType::Bool { a & b } else { a.min(b) }),
    binary("STABLEHLO_MULTIPLY", |a, b| if a.dtype() == DType::Bool { a & b } else { a * b }),
    one("STABLEHLO_PAD", pad),
    one("STABLEHLO_REDUCE_WINDOW", reduce_window).note(ONE_OPERATOR),
    one("STABLEHLO_SCATTER", scatter).note(ONE_OPERATOR),
    binary("STABLEHLO_SHIFT_LEFT", |a, b| a << b),
];

/// A positive number for each axis of `x`. An empty list has ones.
fn sizes(name: &str, values: Vec<i64>, x: Val) -> Result<Vec<usize>> {
    let values = if values.is_empty() { vec![1; x.rank()] } else { values };
    ensure!(values.len() == x.rank(), "{name:?} does not suit {}", x.ty());
    values.into_iter().map(|value| checked_size(name, value)).collect()
}

/// With the elements so far apart along each axis, and `fill` between them.
fn dilated<'b>(x: Val<'b>, dilations: &[usize], fill: Val<'b>) -> Val<'b> {
    dilations.iter().enumerate().filter(|(_, dilation)| **dilation > 1).fold(
        x,
        |x, (axis, &dilation)| {
            x.around(axis, |x| {
                let pads = [0, 0, dilation - 1, 0].map(|after| [Dim::ZERO, after.into()]);
                let spread = x.unsqueeze(2).pad_with(&pads, fill.reshape(&[])).merge(1..3);
                spread.section(1, 0, ((x.dim(1) - 1) * dilation + 1).max(0))
            })
        },
    )
}

/// Negative pads cut elements off.
fn padded<'b>(x: Val<'b>, pads: Vec<[i64; 2]>, fill: Val<'b>) -> Result<Val<'b>> {
    ensure!(pads.len() == x.rank(), "its padding does not suit {}", x.ty());
    let pads: Vec<_> = pads.into_iter().map(|pair| pair.map(Dim::from)).collect();
    Ok(x.pad_with(&pads, fill.reshape(&[])))
}

fn pad<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, fill], [low, high, interior]) =
        (n.inputs(), ["low", "high", "interior"].map(|name| n.need::<Vec<i64>>(name)));
    let dilations =
        sizes("interior", interior?.into_iter().map(|gap| gap.saturating_add(1)).collect(), x)?;
    padded(
        dilated(x, &dilations, fill),
        low?.into_iter().zip(high?).map(Into::into).collect(),
        fill,
    )
}

/// What the body does with its two arguments. `None` if it returns the second.
fn reducer(n: &Node) -> Result<Option<Reduction>> {
    let Callee(name) = n.need("reducer")?;
    let body = n.scope.importer.model.functions.get(name).map(|function| &function.body);
    let operator = match body.map(|body| (body, &body.nodes[..])) {
        Some((body, [])) if body.outputs.first() == body.inputs.get(1) => return Ok(None),
        Some((body, [node]))
            if node.outputs == body.outputs
                && node.inputs.len() == 2
                && body.inputs.iter().all(|input| node.inputs.contains(input)) =>
        {
            node.operator.as_str()
        }
        _ => "",
    };
    Ok(Some(match operator.trim_start_matches("STABLEHLO_") {
        "ADD" => Reduction::Sum,
        "MUL" | "MULTIPLY" => Reduction::Product,
        "MAXIMUM" | "LOGICAL_OR" => Reduction::Max,
        "MINIMUM" | "LOGICAL_AND" => Reduction::Min,
        _ => bail!(Unsupported, "its body must be a sum, a product, a maximum or a minimum"),
    }))
}

/// `initial` takes part in each result once.
fn over_windows<'b>(
    x: Val<'b>,
    initial: Val<'b>,
    kind: Reduction,
    [window, strides, dilations]: [Vec<usize>; 3],
) -> Val<'b> {
    let along = |x: Val<'b>, axis: usize| {
        let span = Span {
            size: window[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            ..Span::default()
        };
        x.around(axis, |x| x.frames(1, &span, 0).reduce(kind, [2]).squeeze(&[2]))
    };
    let reduced = (0..x.rank()).filter(|&axis| window[axis] * strides[axis] > 1).fold(x, along);
    match (x.dtype(), kind) {
        (DType::Bool, Reduction::Max) => reduced | initial.reshape(&[]),
        (DType::Bool, Reduction::Min) => reduced & initial.reshape(&[]),
        _ => reduced.zip(kind.func(), initial.reshape(&[])),
    }
}

fn reduce_window<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, initial], Some(kind)) = (n.inputs(), reducer(n)?) else {
        bail!(Unsupported, "its body combines nothing");
    };
    let list = |name| sizes(name, n.need(name)?, x);
    let mut pads = n.need::<Vec<i64>>("padding")?.as_chunks().0.to_vec();
    pads.resize(pads.len().max(x.rank()), [0; 2]);
    let spread = padded(dilated(x, &list("base_dilations")?, initial), pads, initial)?;
    Ok(over_windows(spread, initial, kind, [list("window")?, list("strides")?, list("dilations")?]))
}

fn reduce_window_by_inputs<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    use Reduction::{Max, Min, Product, Sum};
    let kinds = [
        ("ADD", Sum),
        ("MUL", Product),
        ("MINIMUM", Min),
        ("MAXIMUM", Max),
        ("ALL", Min),
        ("ANY", Max),
    ];
    let list = |input| sizes("window", n.numbers(input)?, n.x());
    Ok(over_windows(
        n.x(),
        n.input(1),
        n.choice("reduce_function", &kinds)?,
        [list(2)?, list(3)?, list(4)?],
    ))
}

/// How a gather or a scatter finds its windows in the operand.
struct Windows<'b> {
    /// Has a window's start along each of `indexed` in its last axis.
    starts: Val<'b>,
    /// Axes of the operand: those that have a start, and those that a window has no axis for.
    indexed: Vec<usize>,
    dropped: Vec<usize>,
    /// Where the axes of a window are among those of all the windows together.
    window_axes: Vec<usize>,
}

impl<'b> Windows<'b> {
    fn of(n: &Node<'_, 'b>) -> Result<Windows<'b>> {
        let ([x, starts], vector_axis) = (n.inputs(), n.need::<usize>("index_vector_dim")?);
        ensure!(
            vector_axis <= starts.rank(),
            "its index_vector_dim is not an axis of {}",
            starts.ty()
        );
        let starts =
            if vector_axis == starts.rank() { starts.unsqueeze(vector_axis) } else { starts };
        let last = starts.rank().saturating_sub(1);
        let list = |name, rank| axes_in(&n.need::<Vec<i64>>(name)?, rank);
        let (indexed, dropped) = (list("index_map", x.rank())?, list("dropped_dims", x.rank())?);
        let window_axes = list("window_dims", last + x.rank() - dropped.len())?;
        ensure!(
            starts.dim(vector_axis) == indexed.len() as i64
                && window_axes.len() + dropped.len() == x.rank(),
            "its dimension numbers do not suit {} and {}",
            x.ty(),
            starts.ty()
        );
        Ok(Windows { starts: starts.move_axis(vector_axis, last), indexed, dropped, window_axes })
    }

    fn batch_rank(&self) -> usize {
        self.starts.rank().saturating_sub(1)
    }

    /// The operand's axes, with the indexed ones first.
    fn operand_order(&self) -> Vec<usize> {
        let others = (0..self.window_axes.len() + self.dropped.len())
            .filter(|axis| !self.indexed.contains(axis));
        self.indexed.iter().copied().chain(others).collect()
    }

    /// The axes of all the windows together: those that count them, and then those of one.
    fn order(&self) -> Vec<usize> {
        let rank = self.batch_rank() + self.window_axes.len();
        let counting = (0..rank).filter(|axis| !self.window_axes.contains(axis));
        counting.chain(self.window_axes.iter().copied()).collect()
    }

    /// `perm` for the axes after those that count the windows.
    fn within_window(&self, perm: &[usize]) -> Vec<usize> {
        (0..self.batch_rank()).chain(perm.iter().map(|axis| self.batch_rank() + axis)).collect()
    }

    /// The coordinates along each indexed axis of the elements in each window.
    fn coordinates(
        &self,
        sizes: &[Dim],
        start: impl Fn(usize, Val<'b>) -> Val<'b>,
    ) -> Vec<Val<'b>> {
        let (batch, rank) = (self.batch_rank(), self.batch_rank() + self.indexed.len());
        let along = |(index, &axis): (usize, &usize)| {
            let offsets = self.starts.builder.iota(sizes[axis]).placed(batch + index, rank);
            start(axis, self.starts.pick(batch, index)).cast(DType::I32).placed(0, rank) + offsets
        };
        self.indexed.iter().enumerate().map(along).collect()
    }

    /// The row of the operand that each of the coordinates name, with its indexed axes merged.
    fn rows(&self, x: Val<'b>, coordinates: &[Val<'b>]) -> Val<'b> {
        let first = x.builder.full(DType::I32, &self.starts.shape()[..self.batch_rank()], 0);
        let first = first.placed(0, self.batch_rank() + self.indexed.len());
        self.indexed
            .iter()
            .zip(coordinates)
            .fold(first, |row, (&axis, &at)| row * row.like_dim(x.dim(axis)) + at)
    }
}

/// A start is moved so that its window lies inside.
fn gather<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, windows) = (n.x(), Windows::of(n)?);
    let sizes: Vec<_> = n.need::<Vec<usize>>("slice_sizes")?.into_iter().map(Dim::from).collect();
    let fits = |axis: usize| n.builder.assuming(|guards| guards.at_most(sizes[axis], x.dim(axis)));
    ensure!(sizes.len() == x.rank() && (0..x.rank()).all(fits), "its slices do not fit {}", x.ty());
    let coordinates = windows.coordinates(&sizes, |axis, start| {
        start.min(start.like_dim(x.dim(axis) - sizes[axis])).max(0)
    });
    let (order, indexed) = (windows.operand_order(), windows.indexed.len());
    let table = order[indexed..].iter().fold(x, |x, &axis| x.section(axis, 0, sizes[axis]));
    let picked = table.transpose(&order).merge(0..indexed).take(0, windows.rows(x, &coordinates));
    let dropped: Vec<_> = windows.dropped.iter().map(|axis| windows.batch_rank() + axis).collect();
    let whole = picked.transpose(&windows.within_window(&inverse(&order)));
    Ok(whole.squeeze(&dropped).transpose(&inverse(&windows.order())))
}

/// An element that would lie outside is left out: it goes to a spare row.
fn scatter<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, windows) = (n.x(), Windows::of(n)?);
    let (order, indexed, batch) =
        (windows.operand_order(), windows.indexed.len(), windows.batch_rank());
    let mut dropped = windows.dropped.clone();
    dropped.sort_unstable();
    let updates = dropped
        .iter()
        .fold(n.input(2).transpose(&windows.order()), |x, axis| x.unsqueeze(batch + axis));
    let sizes: Vec<_> = (0..x.rank()).map(|axis| updates.dim(batch + axis)).collect();
    if order[indexed..].iter().any(|&axis| sizes[axis] != x.dim(axis)) {
        bail!(Unsupported, "its updates must be whole along the axes that have no index");
    }
    let coordinates = windows.coordinates(&sizes, |axis, start| {
        start.min(start.like_dim(x.dim(axis))).max(start.like_dim(-sizes[axis]))
    });
    let is_inside = |all: Val<'b>, (&axis, &at): (&usize, &Val<'b>)| {
        all & at.at_least(0) & at.less(at.like_dim(x.dim(axis)))
    };
    let inside = windows
        .indexed
        .iter()
        .zip(&coordinates)
        .fold(n.builder.scalar(DType::Bool, true), is_inside);
    let (turned, rows) = (x.transpose(&order), windows.rows(x, &coordinates));
    let count = turned.count(0..indexed);
    let rows = inside.select(rows, rows.like_dim(count)).unsqueeze(batch + indexed);
    let updates = updates.transpose(&windows.within_window(&order));
    let changed =
        turned.merge(0..indexed).pad_axis(0, 0, 1, 0).scatter_nd(rows, updates, reducer(n)?);
    Ok(changed.section(0, 0, count).reshape(&turned.shape()).transpose(&inverse(&order)))
}
