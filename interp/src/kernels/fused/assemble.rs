//! Turns the statements of one stage into code for a machine with an accumulator: the block.
#![deny(unsafe_code)]

use super::code::{Code, Location, Stage};
use super::operation::Operation;
use super::program::{Id, Instruction, InstructionKind, as_bytes};

/// One thing for a stage to do.
#[derive(Clone, Copy)]
pub enum Statement {
    Compute(Id),
    Store(Id, Location),
}

/// `locations` must tell where each value is that another stage computes.
pub fn assemble(
    instructions: &[Instruction],
    locations: &[Option<Location>],
    statements: &[Statement],
) -> Stage {
    let mut uses = vec![0; instructions.len()];
    for statement in statements {
        match *statement {
            Statement::Compute(id) => {
                instructions[id].operands.iter().for_each(|&operand| uses[operand] += 1)
            }
            Statement::Store(id, _) => uses[id] += 1,
        }
    }
    let mut assembler = Assembler {
        instructions,
        locations,
        uses,
        slots: vec![None; instructions.len()],
        is_spilled: vec![false; instructions.len()],
        free_slots: vec![],
        in_block: None,
        stage: Stage::default(),
    };
    for statement in statements {
        match *statement {
            Statement::Compute(id) => assembler.compute(id),
            Statement::Store(id, location) => assembler.store(id, location),
        }
    }
    assembler.stage
}

struct Assembler<'a> {
    instructions: &'a [Instruction],
    locations: &'a [Option<Location>],
    /// By value: how often the rest of the stage reads it, and the slot that holds it.
    uses: Vec<usize>,
    slots: Vec<Option<usize>>,
    is_spilled: Vec<bool>,
    /// Those that spilled values have left.
    free_slots: Vec<usize>,
    in_block: Option<Id>,
    stage: Stage,
}

impl Assembler<'_> {
    fn compute(&mut self, id: Id) {
        let Instruction { kind, operands } = &self.instructions[id];
        let mut operands = operands.clone();
        let code = match kind {
            &InstructionKind::Apply(operation) => {
                let operation = self.order_operands(operation, &mut operands);
                self.replace_block(operands[0]);
                Code::Apply(operation, self.arguments(&operands[1..]))
            }
            InstructionKind::Lookup(table) => {
                self.replace_block(operands[0]);
                as_bytes(table).map_or_else(|| Code::Lookup(table.clone()), Code::LookupByte)
            }
            _ => unreachable!("nothing else is computed by code"),
        };
        self.stage.code.push(code);
        self.in_block = Some(id);
        operands.into_iter().for_each(|operand| self.release_if_dead(operand));
    }

    fn store(&mut self, id: Id, location: Location) {
        if self.in_block == Some(id) {
            // Storing leaves the block as it is, so nothing has to be spilled.
            self.uses[id] -= 1;
        } else {
            self.replace_block(id);
        }
        let stream = self.stream(location);
        self.stage.code.push(Code::Store { stream });
        self.release_if_dead(id);
    }

    /// Exchanges two operands where that leaves the block in place, or makes a constant the
    /// argument. Gives the operation for the new order.
    fn order_operands(&self, operation: Operation, operands: &mut [Id]) -> Operation {
        if let [first, second] = *operands
            && let Some(swapped) = operation.swapped()
            && self.in_block != Some(first)
            && (self.in_block == Some(second) || self.instructions[first].constant().is_some())
        {
            operands.swap(0, 1);
            return swapped;
        }
        operation
    }

    /// Uses up one read of `id`, and leaves it in the block for code that may overwrite it.
    fn replace_block(&mut self, id: Id) {
        self.uses[id] -= 1;
        self.spill_block_if_needed();
        if self.in_block != Some(id) {
            let slot = self.slot_of(id);
            self.stage.code.push(Code::Take { slot });
            self.in_block = Some(id);
        }
    }

    fn spill_block_if_needed(&mut self) {
        if let Some(id) = self.in_block
            && self.uses[id] > 0
            && self.slots[id].is_none()
        {
            let slot = self.free_slots.pop().unwrap_or_else(|| self.new_slot());
            (self.slots[id], self.is_spilled[id]) = (Some(slot), true);
            self.stage.code.push(Code::Spill { slot });
        }
    }

    /// Uses up one read of each.
    fn arguments(&mut self, operands: &[Id]) -> [usize; 2] {
        let mut slots = [0; 2];
        for (slot, &operand) in slots.iter_mut().zip(operands) {
            *slot = self.slot_of(operand);
            self.uses[operand] -= 1;
        }
        slots
    }

    /// A constant, or a value of another stage, gets a slot of its own when it is first read.
    fn slot_of(&mut self, id: Id) -> usize {
        if let Some(slot) = self.slots[id] {
            return slot;
        }
        let slot = self.new_slot();
        match self.instructions[id].constant() {
            Some(lane) => self.stage.constants.push((slot, lane)),
            None => {
                let stream =
                    self.stream(self.locations[id].expect("a value of another stage is stored"));
                self.stage.fetches.push((slot, stream));
            }
        }
        *self.slots[id].insert(slot)
    }

    fn new_slot(&mut self) -> usize {
        self.stage.slots += 1;
        self.stage.slots - 1
    }

    fn release_if_dead(&mut self, id: Id) {
        if self.uses[id] == 0 && self.is_spilled[id] {
            self.free_slots.extend(self.slots[id].take());
        }
    }

    fn stream(&mut self, location: Location) -> usize {
        self.stage.streams.push(location);
        self.stage.streams.len() - 1
    }
}
