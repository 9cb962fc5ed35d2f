//! Operators that only move elements. Most become views, and the rest have their operands written
//! straight into place.

use tosalize_dialects::nn::inverse;
use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{Dim, Graph, Node, NodeId, Op, Uses, Value};

use super::Planner;
use crate::plan::layout::Layout;
use crate::plan::schedule::Work;

/// How many operators ahead a producer looks for the place where its result will be needed.
const FORESIGHT: usize = 8;

/// The reader that decides where a value is best written.
#[derive(Clone, Copy)]
pub struct Heir {
    node: NodeId,
    /// Where the value starts along the axis, if the reader is a concatenation.
    start: Dim,
}

pub fn heirs(graph: &Graph, uses: &Uses) -> Vec<Option<Heir>> {
    let mut heirs = vec![None; graph.node_count()];
    for (id, node) in graph.nodes().filter(|&(id, _)| uses.is_live(id)) {
        let Op::Tosa(op) = &node.op else { continue };
        match op.code {
            Opcode::Concat => {
                let mut start = Dim::ZERO;
                for &operand in &node.operands {
                    heirs[operand.node.index()].get_or_insert(Heir { node: id, start });
                    start = start + graph.ty(operand).shape[op.axis()];
                }
            }
            Opcode::Reshape | Opcode::Identity | Opcode::Transpose | Opcode::Pad
                if uses.is_single(node.operands[0]) =>
            {
                heirs[node.operands[0].node.index()] = Some(Heir { node: id, start: Dim::ZERO });
            }
            _ => {}
        }
    }
    heirs
}

/// The part of `whole` that is `shape` large and lies between the pads.
fn interior(whole: Layout, pads: &[[Dim; 2]], shape: &[Dim]) -> Layout {
    (0..shape.len()).fold(whole, |part, axis| part.sliced(axis, pads[axis][0], shape[axis], 1))
}

impl<'g> Planner<'g> {
    /// The layout of the node's result, unless it is not an operator of this kind.
    pub(super) fn movement(&mut self, id: NodeId, node: &Node, op: &TosaOp) -> Option<Layout> {
        use Opcode::{Concat, Gather, Identity, Pad, Reshape, Reverse, Slice, Tile, Transpose};
        let (graph, &first, ty) = (self.graph, node.operands.first()?, node.results.first()?);
        let shape = &ty.shape[..];
        Some(match op.code {
            _ if ty.is_empty() => return None,
            Reshape | Identity => {
                let input = self.layout(first);
                self.reshaped(&input, shape)
            }
            Transpose => self.layout(first).transposed(&op.sizes("perms")),
            Reverse => {
                self.layout(first).sliced(op.axis(), shape[op.axis()] - 1, shape[op.axis()], -1)
            }
            Slice => {
                let starts: Vec<_> =
                    graph.dims(node.operands[1])?.iter().map(|&start| [start; 2]).collect();
                interior(self.layout(first), &starts, shape)
            }
            Tile => {
                let multiples = graph.dims(node.operands[1])?.iter().enumerate().rev();
                let repeated = multiples
                    .fold(self.layout(first), |each, (axis, &times)| each.repeated(axis, times));
                self.reshaped(&repeated, shape)
            }
            Concat => {
                let (whole, mut start) = (self.home(id, FORESIGHT), Dim::ZERO);
                for &operand in &node.operands {
                    let part = self.layout(operand);
                    let length = part.shape[op.axis()];
                    self.copy(&part, whole.clone().sliced(op.axis(), start, length, 1));
                    start = start + length;
                }
                whole
            }
            Pad => {
                let (pads, whole) = (self.pads(node)?, self.home(id, FORESIGHT));
                let (input, value) = (self.layout(first), self.layout(node.operands[2]));
                let inside = self.fill_border(&whole, pads, &input.shape, &value);
                self.copy(&input, inside);
                whole
            }
            Gather => {
                let (values, indices) = (self.layout(first), self.layout(node.operands[1]));
                let output = self.home(id, FORESIGHT);
                self.step("gather", Work::Gather { values, indices, output: output.clone() });
                output
            }
            _ => return None,
        })
    }

    /// Where writing a node's result spares a copy later, if anywhere.
    pub(super) fn destination(&mut self, id: NodeId) -> Option<Layout> {
        self.look_ahead(id, FORESIGHT)
    }

    fn look_ahead(&mut self, id: NodeId, reach: usize) -> Option<Layout> {
        let (heir, reach) = (self.heirs[id.index()]?, reach.checked_sub(1)?);
        let (reader, shape) = (self.graph.node(heir.node), &self.graph.ty(Value::new(id, 0)).shape);
        let Op::Tosa(op) = &reader.op else { return None };
        match op.code {
            Opcode::Concat => {
                Some(self.home(heir.node, reach).sliced(op.axis(), heir.start, shape[op.axis()], 1))
            }
            Opcode::Pad => {
                let pads = self.pads(reader)?;
                Some(interior(self.home(heir.node, reach), pads, shape))
            }
            // A transpose is a view, but a reshape of that would have to copy.
            Opcode::Transpose => {
                let perm = op.sizes("perms");
                let keeps_rows = perm.last() == Some(&(perm.len() - 1));
                keeps_rows.then(|| self.home(heir.node, reach).transposed(&inverse(&perm)))
            }
            _ => self.look_ahead(heir.node, reach)?.reshaped(shape),
        }
    }

    fn home(&mut self, id: NodeId, reach: usize) -> Layout {
        if !self.homes.contains_key(&id) {
            let ty = self.graph.ty(Value::new(id, 0));
            let home =
                self.look_ahead(id, reach).unwrap_or_else(|| self.fresh(ty.dtype, &ty.shape));
            self.homes.insert(id, home);
        }
        self.homes[&id].clone()
    }

    /// Fills all of `whole` but its interior with the single `value`, and gives the interior.
    pub(super) fn fill_border(
        &mut self,
        whole: &Layout,
        pads: &[[Dim; 2]],
        inner: &[Dim],
        value: &Layout,
    ) -> Layout {
        let mut rest = whole.clone();
        for (axis, (&[before, after], &size)) in pads.iter().zip(inner).enumerate() {
            for (start, length) in [(Dim::ZERO, before), (before + size, after)] {
                if length != 0 {
                    let strip = rest.clone().sliced(axis, start, length, 1);
                    self.copy(&value.broadcast(&strip.shape), strip);
                }
            }
            rest = rest.sliced(axis, before, size, 1);
        }
        rest
    }

    pub(super) fn copy(&mut self, from: &Layout, to: Layout) {
        if from.collapsed() != to.collapsed() {
            self.step("copy", Work::Copy { from: from.broadcast(&to.shape), to });
        }
    }

    pub(super) fn dense_copy(&mut self, layout: &Layout) -> Layout {
        let dense = self.fresh(layout.dtype, &layout.shape);
        self.copy(layout, dense.clone());
        dense
    }

    /// A view if strides can express it, and otherwise a copy.
    pub(super) fn reshaped(&mut self, layout: &Layout, shape: &[Dim]) -> Layout {
        layout.reshaped(shape).unwrap_or_else(|| self.dense_copy(layout).dense_as(shape, Dim::ONE))
    }

    fn pads(&self, pad: &Node) -> Option<&'g [[Dim; 2]]> {
        Some(self.graph.dims(pad.operands[1])?.as_chunks().0)
    }
}
