//! Destination passing: a value is written where a later CONCAT or PAD needs it.

use tosalize_dialects::nn::inverse;
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Dim, Node, NodeId, Op, Value};

use super::state::Planner;
use crate::plan::symbolic_place::{SymbolicPlace, interior};

/// How many operators ahead a producer looks for the place where its result will be needed.
const LOOK_AHEAD: usize = 8;

impl<'g> Planner<'g> {
    /// Where writing a node's result spares a copy later, if anywhere.
    pub(super) fn destination(&mut self, id: NodeId) -> Option<SymbolicPlace> {
        self.look_ahead(id, LOOK_AHEAD)
    }

    /// The place of a result that has to be in memory.
    pub(super) fn result_place(&mut self, id: NodeId) -> SymbolicPlace {
        self.reserve(id, LOOK_AHEAD)
    }

    fn look_ahead(&mut self, id: NodeId, reach: usize) -> Option<SymbolicPlace> {
        let (consumer, reach) = (self.consumers[id.index()]?, reach.checked_sub(1)?);
        let (reader, shape) =
            (self.graph.node(consumer.node), &self.graph.ty(Value::new(id, 0)).shape);
        let Op::Tosa(op) = &reader.op else { return None };
        match op.code {
            Opcode::Concat => Some(self.reserve(consumer.node, reach).sliced(
                op.axis(),
                consumer.start,
                shape[op.axis()],
                1,
            )),
            Opcode::Pad => {
                let pads = self.pads(reader)?;
                Some(interior(self.reserve(consumer.node, reach), pads, shape))
            }
            // A transpose is a view, but a reshape of that would have to copy.
            Opcode::Transpose => {
                let perm = op.sizes("perms");
                let keeps_rows = perm.last() == Some(&(perm.len() - 1));
                keeps_rows.then(|| self.reserve(consumer.node, reach).transposed(&inverse(&perm)))
            }
            _ => self.look_ahead(consumer.node, reach)?.reshaped(shape),
        }
    }

    /// Chooses the place of a node's result, unless one of its producers has done so.
    fn reserve(&mut self, id: NodeId, reach: usize) -> SymbolicPlace {
        if !self.reserved.contains_key(&id) {
            let ty = self.graph.ty(Value::new(id, 0));
            let place =
                self.look_ahead(id, reach).unwrap_or_else(|| self.fresh(ty.dtype, &ty.shape));
            self.reserved.insert(id, place);
        }
        self.reserved[&id].clone()
    }

    pub(super) fn pads(&self, pad: &Node) -> Option<&'g [[Dim; 2]]> {
        Some(self.graph.dims(pad.operands[1])?.as_chunks().0)
    }
}
