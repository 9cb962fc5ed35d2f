//! Fits data movement and reductions to TOSA's forms, and everything to the target's limits on
//! rank and on the length of a list.
//!
//! Afterwards slices have no steps, reductions have one axis, and gathers are `[N,K,C]` by `[N,W]`.
//! A float sum over several axes may be taken in another order; nothing else changes rounding.
//! A tensor over the rank limit is only ever reshaped, and the builder merges those reshapes away.

use tosalize_dialects::nn::{Nn, inverse};
use tosalize_dialects::{Dim, Graph, Node, Op};

use super::rebuild::{Site, rebuild};
use crate::{Outcome, Settings, Val};

fn most_rank(x: Val) -> usize {
    x.builder.target().level.max_rank()
}

fn rank_fits(x: Val) -> bool {
    x.rank() <= most_rank(x)
}

pub fn fit_shapes(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let may_not_fit = |node: &Node| {
        let is_special =
            matches!(node.op, Op::Nn(Nn::Slice { .. } | Nn::Reduce { .. } | Nn::Gather { .. }));
        is_special
            || node.operands.len() > settings.target.level.max_list()
            || node.results.iter().any(|ty| ty.rank() > settings.target.level.max_rank())
    };
    if graph.any_node(&may_not_fit) { rebuild(&graph, settings, &fit) } else { Ok(graph) }
}

fn fit<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let (op, &x, shape) = (site.op()?, site.operands.first()?, &site.node.results.first()?.shape);
    let axes = 0..x.rank();
    Some(match op {
        &Nn::Gather { axis, batch } => gather(x, site.operands[1], axis, batch).reshape(shape),
        &Nn::Concat { axis } => concat(site.operands, axis),
        Nn::Reduce { kind, axes } => {
            axes.chunk_by(|a, b| a + 1 == *b).fold(x, |x, run| match run {
                &[axis] if rank_fits(x) => x.reduce(*kind, [axis]),
                _ => {
                    let merged = x
                        .merge(run[0]..run[0] + run.len())
                        .around(run[0], |x| x.reduce(*kind, [1]));
                    merged.regroup(run[0]..run[0] + 1, &vec![Dim::ONE; run.len()])
                }
            })
        }
        Nn::Slice { start, size, step } if !rank_fits(x) || step.iter().any(|&step| step > 1) => {
            axes.fold(x, |x, axis| slice(x, axis, start[axis], size[axis], step[axis]))
        }
        _ if rank_fits(x) => return None,
        Nn::Map(_) => elementwise(op, site.operands, shape),
        Nn::Transpose { perm } => transpose(x, perm),
        Nn::Tile { multiples } => tile(x, multiples),
        Nn::Pad { pads, value } => {
            axes.fold(x, |x, a| x.around(a, |x| x.pad_axis(1, pads[a][0], pads[a][1], *value)))
        }
        &Nn::Reverse { axis } => x.around(axis, |x| x.reverse(1)),
        &Nn::ArgMax { axis } => x.around(axis, |x| x.then(Nn::ArgMax { axis: 1 })),
        _ => return None,
    })
}

fn gather<'b>(data: Val<'b>, indices: Val<'b>, axis: usize, batch: usize) -> Val<'b> {
    let (batches, outer, width) =
        (data.count(0..batch), data.count(batch..axis), indices.count(batch..indices.rank()));
    let rows = data.reshape(&[batches * outer, data.dim(axis), data.count(axis + 1..data.rank())]);
    let indices = indices.reshape(&[batches, Dim::ONE, width]).stretch(1, outer).merge(0..2);
    data.builder.apply(Nn::Gather { axis: 1, batch: 1 }, &[rows, indices])
}

fn concat<'b>(parts: &[Val<'b>], axis: usize) -> Val<'b> {
    let b = parts[0].builder;
    let most_parts = b.target().level.max_list();
    if parts.len() > most_parts {
        return concat(
            &parts.chunks(most_parts).map(|some| concat(some, axis)).collect::<Vec<_>>(),
            axis,
        );
    }
    if rank_fits(parts[0]) {
        return b.concat(parts, axis);
    }
    parts[0].around(axis, |first| {
        let flat = |part: &Val<'b>| part.reshape(&[first.dim(0), part.dim(axis), first.dim(2)]);
        b.concat(&parts.iter().map(flat).collect::<Vec<_>>(), 1)
    })
}

/// With a step, the axis is folded into rows of that length, of which the first column is kept.
fn slice(x: Val, axis: usize, start: Dim, size: Dim, step: usize) -> Val {
    if step == 1 && rank_fits(x) {
        return x.narrow(axis, start, size);
    }
    x.around(axis, |x| {
        // Starting the rows early avoids padding the last one.
        let column = start.min(step - 1).min((start + size * step - x.dim(1)).max(0));
        let column = if column.int().is_some() { column } else { Dim::ZERO };
        let rows = x.pad_axis(1, column - start, start - column + size * step - x.dim(1), 0);
        rows.regroup(1..2, &[size, step.into()]).pick(2, column)
    })
}

fn tile<'b>(x: Val<'b>, multiples: &[Dim]) -> Val<'b> {
    multiples
        .iter()
        .enumerate()
        .fold(x, |x, (axis, &times)| x.around(axis, |x| x.tile(&[Dim::ONE, times, Dim::ONE])))
}

/// Joins neighbouring axes that all operands broadcast alike. If too many are left, the operands
/// are broadcast first.
fn elementwise<'b>(op: &Nn, operands: &[Val<'b>], shape: &[Dim]) -> Val<'b> {
    let axes: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
    let alike =
        |&a: &usize, &b: &usize| operands.iter().all(|x| (x.dim(a) == 1) == (x.dim(b) == 1));
    let runs: Vec<_> = axes.chunk_by(alike).collect();
    let fitted = |&x: &Val<'b>| match runs.len() <= most_rank(x) {
        true => x.reshape(&runs.iter().map(|run| x.count(run.iter().copied())).collect::<Vec<_>>()),
        false => {
            tile(x, &shape.iter().zip(x.shape()).map(|(&size, own)| size / own).collect::<Vec<_>>())
                .flatten()
        }
    };
    operands[0]
        .builder
        .apply(op.clone(), &operands.iter().map(fitted).collect::<Vec<_>>())
        .reshape(shape)
}

/// Joins axes that stay neighbours. If too many are left, they are moved to the end one by one.
fn transpose<'b>(x: Val<'b>, perm: &[usize]) -> Val<'b> {
    let shape: Vec<_> = perm.iter().map(|&axis| x.dim(axis)).collect();
    let moving: Vec<_> = perm.iter().copied().filter(|&axis| x.dim(axis) != 1).collect();
    let runs: Vec<_> = moving.chunk_by(|&a, &b| a < b && x.count(a + 1..b) == 1).collect();
    let mut lying: Vec<_> = (0..runs.len()).collect();
    lying.sort_by_key(|&run| runs[run][0]);
    let size = |run: usize| x.count(runs[run].iter().copied());
    if runs.len() <= most_rank(x) {
        let merged = x.reshape(&lying.iter().map(|&run| size(run)).collect::<Vec<_>>());
        return merged.transpose(&inverse(&lying)).reshape(&shape);
    }
    let to_end = |data: Val<'b>, run: usize| {
        let before: Dim =
            lying.iter().take_while(|&&other| other != run).map(|&other| size(other)).product();
        lying.retain(|&other| other != run);
        data.reshape(&[before, size(run), x.len() / before / size(run)]).transpose(&[0, 2, 1])
    };
    (0..runs.len()).fold(x, to_end).reshape(&shape)
}
