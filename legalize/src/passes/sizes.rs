//! Computes at run time the tensors whose values are symbolic sizes or positions. TOSA has no way
//! from a shape to a tensor, except to count the elements of a tensor that has that shape.
//!
//! It needs 32-bit types. Afterwards a symbolic size occurs only in shapes. Results do not change.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, DimForm, Graph, Node, Op, Remedy, problem};

use super::rebuild::{Site, rebuild};
use crate::{Builder, Outcome, Settings, Val};

/// The greatest number that Arm's tools take in a shape.
const MOST_SIZE: i32 = i32::MAX - 1;
/// Positions are made in rows of this length, from a constant with the start of each row. The
/// number of rows becomes a guard.
const ROW: usize = 1 << 10;
const MOST_ROWS: usize = 1 << 12;

pub fn compute_sizes(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let is_open = |node: &Node| matches!(node.op, Op::Dims(_) | Op::Nn(Nn::Iota { .. }));
    if graph.any_node(&is_open) { rebuild(&graph, settings, &compute) } else { Ok(graph) }
}

fn compute<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let (b, ty) = (site.builder, site.node.results.first()?);
    match &site.node.op {
        Op::Dims(dims) => Some(
            b.stack(&dims.iter().map(|&dim| value_of(b, dim)).collect::<Vec<_>>(), 0)
                .reshape(&ty.shape)
                .cast(ty.dtype),
        ),
        &Op::Nn(Nn::Iota { length }) => Some(positions(b, length)),
        _ => None,
    }
}

fn value_of(b: &Builder, dim: Dim) -> Val<'_> {
    let of = |dim| value_of(b, dim);
    // The source computes with 64 bits. A size that needs them fails its guard, or the match below.
    if !(dim.at_most(i32::MAX) && Dim::from(i32::MIN).at_most(dim)) {
        b.assuming(|guards| guards.at_most(dim.max(-dim), MOST_SIZE));
    }
    match dim.form() {
        _ if dim.below(i32::MIN) || Dim::from(i32::MAX).below(dim) => too_wide(b),
        DimForm::Symbol(_) => b.full(DType::I32, &[dim], 1).sum([0]).reshape(&[]),
        DimForm::Add(x, y) => of(x) + of(y),
        DimForm::Sub(x, y) => of(x) - of(y),
        DimForm::Mul(x, y) => of(x) * of(y),
        DimForm::Div(x, y) if Dim::ZERO.at_most(x) && Dim::ZERO.at_most(y) => of(x) / of(y),
        DimForm::Div(x, y) => of(x).floor_div(of(y)),
        DimForm::Min(x, y) => of(x).min(of(y)),
        DimForm::Max(x, y) => of(x).max(of(y)),
        DimForm::Int(value) => b.scalar(DType::I32, value),
        DimForm::Undefined => too_wide(b),
    }
}

fn too_wide(b: &Builder) -> Val<'_> {
    b.fail(
        problem!(NotStatic, "it computes with a size that does not fit 32 bits")
            .remedy(Remedy::fix_sizes()),
    )
}

/// A fixed length comes here too, if it was too long to fold.
fn positions(b: &Builder, length: Dim) -> Val<'_> {
    let most = length.div_ceil(ROW).size().unwrap_or(MOST_ROWS);
    let rows = (b.iota(most) * ROW).section(0, 0, length.div_ceil(ROW));
    (rows.unsqueeze(1) + b.iota(ROW)).flatten().section(0, 0, length)
}
