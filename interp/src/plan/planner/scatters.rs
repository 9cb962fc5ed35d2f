//! SCATTER, and the reads of variables, which give a cache its operand.

use tosalize_dialects::{NodeId, Value};

use super::state::Planner;
use crate::plan::schedule::{Call, Callee, Role, StepKind, Storage, Work};
use crate::plan::symbolic_place::count;

impl Planner<'_> {
    pub(super) fn scatter(&mut self, id: NodeId) {
        let node = self.graph.node(id);
        let [data, indices, updates] = [0, 1, 2].map(|index| self.place(node.operands[index]));
        let source = &self.schedule.buffers[data.buffer];
        let is_given = matches!(source.storage, Storage::Input | Storage::Returned)
            && data.is_contiguous()
            && count(&data.shape) == source.ty.count();
        if is_given && self.role == Role::Whole && self.lasts[id.index()] {
            return self.call_without_copying(id, StepKind::Scatter, Callee::UpdateCache);
        }
        let result = self.dense_copy(&data);
        self.places.insert(Value::new(id, 0), result.clone());
        let call = Call {
            callee: Callee::WriteRows,
            operands: vec![indices, updates],
            results: vec![result],
        };
        self.step(StepKind::Scatter, Work::Call(Box::new(call)));
    }

    /// The tensor that the call returns is the buffer of its one result, unless the memory is to
    /// serve many turns.
    pub(super) fn call_without_copying(&mut self, id: NodeId, kind: StepKind, callee: Callee) {
        self.call(id, kind, callee);
        if self.role == Role::Whole {
            self.schedule.buffers[self.places[&Value::new(id, 0)].buffer].storage =
                Storage::Returned;
        }
    }
}
