//! Operators that only move elements. Most become views, and the rest have their operands written
//! straight into place.

use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Dim, Node, NodeId};

use super::state::Planner;
use crate::plan::schedule::{StepKind, Work};
use crate::plan::symbolic_place::{SymbolicPlace, interior};

impl Planner<'_> {
    /// The place of the node's result, unless it is not an operator of this kind.
    pub(super) fn movement(
        &mut self,
        id: NodeId,
        node: &Node,
        op: &TosaOp,
    ) -> Option<SymbolicPlace> {
        use Opcode::{Concat, Gather, Identity, Pad, Reshape, Reverse, Slice, Tile, Transpose};
        let (graph, &first, ty) = (self.graph, node.operands.first()?, node.results.first()?);
        let shape = &ty.shape[..];
        Some(match op.code {
            _ if ty.is_empty() => return None,
            Reshape | Identity => {
                let input = self.place(first);
                self.reshaped(&input, shape)
            }
            Transpose => self.place(first).transposed(&op.sizes("perms")),
            Reverse => {
                self.place(first).sliced(op.axis(), shape[op.axis()] - 1, shape[op.axis()], -1)
            }
            Slice => {
                let starts: Vec<_> =
                    graph.dims(node.operands[1])?.iter().map(|&start| [start; 2]).collect();
                interior(self.place(first), &starts, shape)
            }
            Tile => {
                let multiples = graph.dims(node.operands[1])?.iter().enumerate().rev();
                let repeated = multiples
                    .fold(self.place(first), |each, (axis, &times)| each.repeated(axis, times));
                self.reshaped(&repeated, shape)
            }
            Concat => {
                let (whole, mut start) = (self.result_place(id), Dim::ZERO);
                for &operand in &node.operands {
                    let part = self.place(operand);
                    let length = part.shape[op.axis()];
                    self.copy(&part, whole.clone().sliced(op.axis(), start, length, 1));
                    start = start + length;
                }
                whole
            }
            Pad => {
                let (pads, whole) = (self.pads(node)?, self.result_place(id));
                let (input, value) = (self.place(first), self.place(node.operands[2]));
                let inside = self.fill_border(&whole, pads, &input.shape, &value);
                self.copy(&input, inside);
                whole
            }
            Gather if self.graph.ty(node.operands[1]).dtype == DType::I32 => {
                let (values, indices) = (self.place(first), self.place(node.operands[1]));
                let output = self.result_place(id);
                self.step(
                    StepKind::Gather,
                    Work::Gather { values, indices, output: output.clone() },
                );
                output
            }
            _ => return None,
        })
    }
}
