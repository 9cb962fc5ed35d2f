//! Merges integer operations that have constant operands, of which quantized graphs have long chains.
//!
//! Sums and products wrap, so they can be reordered without changing a bit.
#![deny(unsafe_code)]

use super::operation::{Operation, Scaling};
use super::program::{FusedProgram, Id, InstructionKind};
use super::reducer::Reducer;
use super::tabulate::on_lanes;

impl<Input: Clone> FusedProgram<Input> {
    /// It has the same result. It still reads a tile, and reduces, if this program does.
    #[must_use]
    pub(super) fn simplified(&self) -> Self {
        let mut simpler = self.with_inputs(self.inputs.clone());
        simpler.instructions.clear();
        let mut uses = vec![0; self.instructions.len()];
        self.instructions.iter().flat_map(|each| &each.operands).for_each(|&id| uses[id] += 1);
        let mut values: Vec<Offset> = vec![];
        for instruction in &self.instructions {
            let operands: Vec<_> = instruction.operands.iter().map(|&id| values[id]).collect();
            let owns_first = instruction.operands.first().is_some_and(|&id| uses[id] == 1);
            let value = simpler.with_offset(&instruction.kind, &operands).unwrap_or_else(|| {
                let operands: Vec<_> =
                    operands.iter().map(|&value| simpler.added_up(value)).collect();
                Offset::none(simpler.merged(&instruction.kind, &operands, owns_first))
            });
            values.push(value);
        }
        let result = simpler.added_up(values[values.len() - 1]);
        let simpler = simpler.ending_in(result);
        // A product with zero may have dropped what the kernel is built around.
        let keeps_its_kind = simpler.tile().is_some() == self.tile().is_some()
            && simpler.reduces() == self.reduces();
        if keeps_its_kind { simpler } else { self.clone() }
    }

    /// The result of a sum, or of a product with a constant, whose own constant is not yet added.
    fn with_offset(&mut self, kind: &InstructionKind, operands: &[Offset]) -> Option<Offset> {
        let (&InstructionKind::Apply(operation), &[a, b]) = (kind, operands) else { return None };
        let constant = |value: Offset| {
            Some(self.instructions[value.id].constant()?.wrapping_add(value.addend))
        };
        match (operation, constant(a), constant(b)) {
            (_, Some(a), Some(b)) => {
                Some(Offset::none(self.constant(on_lanes(operation, [a, b, 0])?)))
            }
            (Operation::IntAdd, _, Some(b)) => Some(a.plus(b)),
            (Operation::IntAdd, Some(a), _) => Some(b.plus(a)),
            (Operation::IntSub, _, Some(b)) => Some(a.plus(b.wrapping_neg())),
            (Operation::IntAdd, ..) => Some(
                Offset::none(self.apply(operation, &[a.id, b.id])).plus(a.addend).plus(b.addend),
            ),
            (Operation::IntMul, _, Some(b)) => Some(self.times(a, b)),
            (Operation::IntMul, Some(a), _) => Some(self.times(b, a)),
            _ => None,
        }
    }

    fn times(&mut self, value: Offset, factor: i32) -> Offset {
        let id = match factor {
            0 => self.constant(0),
            1 => value.id,
            _ => self.with_constant(Operation::IntMul, value.id, factor),
        };
        Offset { id, addend: value.addend.wrapping_mul(factor) }
    }

    fn added_up(&mut self, Offset { id, addend }: Offset) -> Id {
        if addend == 0 {
            return id;
        }
        if let Some(lane) = self.instructions[id].constant() {
            return self.constant(lane.wrapping_add(addend));
        }
        let is_that_sum = |other: &Id| {
            let sum = &self.instructions[*other];
            sum.kind == InstructionKind::Apply(Operation::IntAdd)
                && sum.operands[0] == id
                && self.instructions[sum.operands[1]].constant() == Some(addend)
        };
        (id..self.instructions.len())
            .find(is_that_sum)
            .unwrap_or_else(|| self.with_constant(Operation::IntAdd, id, addend))
    }

    /// Adds an instruction. A clamp joins the clamp or the RESCALE before it, if it alone reads that.
    fn merged(&mut self, kind: &InstructionKind, operands: &[Id], owns_first: bool) -> Id {
        let bound = operands.get(1).and_then(|&id| self.instructions[id].constant());
        let (low, high) = match (kind, bound) {
            (&InstructionKind::Apply(Operation::IntClamp(low, high)), _) => (low, high),
            (InstructionKind::Apply(Operation::Join(Reducer::IntMax)), Some(low)) => {
                (low, i32::MAX)
            }
            (InstructionKind::Apply(Operation::Join(Reducer::IntMin)), Some(high)) => {
                (i32::MIN, high)
            }
            _ => return self.push(kind.clone(), operands),
        };
        let (clamped, before) =
            (|value: i32| value.max(low).min(high), self.instructions[operands[0]].clone());
        match before.kind {
            InstructionKind::Apply(Operation::IntClamp(min, max)) => {
                self.apply(Operation::IntClamp(clamped(min), clamped(max)), &before.operands)
            }
            InstructionKind::Apply(Operation::Rescale(scaling)) if owns_first => {
                let zero_point = scaling.zero_point;
                let [min, max] = [scaling.min, scaling.max]
                    .map(|old| clamped(old + zero_point).checked_sub(zero_point));
                match min.zip(max) {
                    Some((min, max)) => self.apply(
                        Operation::Rescale(Scaling { min, max, ..scaling }),
                        &before.operands,
                    ),
                    None => self.apply(Operation::IntClamp(low, high), &operands[..1]),
                }
            }
            _ => self.apply(Operation::IntClamp(low, high), &operands[..1]),
        }
    }
}

/// A value that is the result of an instruction plus a constant.
#[derive(Clone, Copy)]
struct Offset {
    id: Id,
    addend: i32,
}

impl Offset {
    fn none(id: Id) -> Offset {
        Offset { id, addend: 0 }
    }

    fn plus(self, addend: i32) -> Offset {
        Offset { addend: self.addend.wrapping_add(addend), ..self }
    }
}
