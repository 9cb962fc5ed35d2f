//! Computes at run time the tensors whose values are symbolic sizes or positions. TOSA has no way
//! from a shape to a tensor, except to count the elements of a tensor that has that shape.
//!
//! It needs 32-bit types. Afterwards a symbolic size occurs only in shapes.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, DimForm, Graph, Node, Op};

use super::rebuild::{Site, rebuild};
use crate::{Builder, Outcome, Settings, Val};

/// Positions are cut from a constant of this length, which becomes a guard.
const MOST_POSITIONS: usize = 1 << 16;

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
        &Op::Nn(Nn::Iota { length }) => Some(positions(b, length).narrow(0, 0, length)),
        _ => None,
    }
}

/// A fixed length comes here if it was too long to fold, and is counted in rows.
fn positions(b: &Builder, length: Dim) -> Val<'_> {
    let rows = length.size().map_or(1, |length| length.div_ceil(MOST_POSITIONS));
    (b.iota(rows).unsqueeze(1) * MOST_POSITIONS + b.iota(MOST_POSITIONS)).flatten()
}

fn value_of(b: &Builder, dim: Dim) -> Val<'_> {
    let of = |dim| value_of(b, dim);
    match dim.form() {
        DimForm::Symbol(_) => b.full(DType::I32, &[dim], 1).sum([0]).reshape(&[]),
        DimForm::Add(x, y) => of(x) + of(y),
        DimForm::Sub(x, y) => of(x) - of(y),
        DimForm::Mul(x, y) => of(x) * of(y),
        DimForm::Div(x, y) if Dim::ZERO.at_most(x) && Dim::ZERO.at_most(y) => of(x) / of(y),
        DimForm::Div(x, y) => of(x).floor_div(of(y)),
        DimForm::Min(x, y) => of(x).min(of(y)),
        DimForm::Max(x, y) => of(x).max(of(y)),
        DimForm::Int(value) if DType::I32.holds(value.into()) => b.scalar(DType::I32, value),
        DimForm::Int(_) | DimForm::Undefined => {
            let problem = tosalize_dialects::problem!(
                NotStatic,
                "it computes with a size that does not fit 32 bits"
            );
            b.fail(problem.remedy("bind the sizes with --dim"))
        }
    }
}
