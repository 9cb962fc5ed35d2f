//! INTDIV by a divisor that may be zero. One by other constants is elementwise like any operator.

use tosalize_dialects::{DType, Node};

use super::elementwise::SymbolicProgram;
use super::state::Planner;
use crate::kernels::fused::Operation;
use crate::plan::schedule::{Call, Callee, StepKind, Work};
use crate::plan::symbolic_place::SymbolicPlace;

impl Planner<'_> {
    pub(super) fn division(&mut self, node: &Node) -> Option<SymbolicPlace> {
        let ty = Some(&node.results[0]).filter(|ty| ty.dtype == DType::I32 && !ty.is_empty())?;
        let places = [0, 1].map(|side| self.place(node.operands[side]));
        let check = Call {
            callee: Callee::CheckDivisor,
            operands: vec![places[1].clone()],
            results: vec![],
        };
        self.step(StepKind::Loop, Work::Call(Box::new(check)));
        let mut program = SymbolicProgram::default();
        let operands = places.map(|place| self.load(&mut program, place.broadcast(&ty.shape)));
        program.apply(Operation::IntDiv, &operands);
        let quotient = self.fresh(ty.dtype, &ty.shape);
        self.map(program, &quotient);
        Some(quotient)
    }
}
