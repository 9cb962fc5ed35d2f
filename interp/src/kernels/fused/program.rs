//! Fused elementwise programs: straight-line code in which each instruction defines one value.
#![deny(unsafe_code)]

use tosalize_dialects::Result;

use super::operation::Operation;
use super::reducer::Reducer;
use crate::kernels::check::require;

/// The position of an instruction, which stands for its value.
pub type Id = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum InstructionKind {
    /// The sums of the kernel whose epilogue this is.
    Tile,
    /// One of the program's inputs.
    Load(usize),
    Constant(i32),
    Apply(Operation),
    /// Joins a whole row.
    Reduce(Reducer),
    /// Indexed by the operand's low byte.
    Lookup(Box<[i32; 256]>),
}

/// The entries of a table, if they all fit.
pub(super) fn as_bytes(table: &[i32; 256]) -> Option<Box<[i8; 256]>> {
    table
        .iter()
        .all(|&entry| i8::try_from(entry).is_ok())
        .then(|| Box::new(table.map(|entry| entry as i8)))
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub kind: InstructionKind,
    pub operands: Vec<Id>,
}

impl Instruction {
    pub fn constant(&self) -> Option<i32> {
        if let InstructionKind::Constant(lane) = self.kind { Some(lane) } else { None }
    }
}

/// Every input has as many elements as the loops around the program have iterations.
#[derive(Clone, Debug)]
pub struct FusedProgram<Input> {
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<Input>,
}

impl<Input> Default for FusedProgram<Input> {
    fn default() -> Self {
        FusedProgram { instructions: vec![], inputs: vec![] }
    }
}

impl<Input: Clone> FusedProgram<Input> {
    pub fn with_inputs<Other>(&self, inputs: Vec<Other>) -> FusedProgram<Other> {
        FusedProgram { instructions: self.instructions.clone(), inputs }
    }

    pub fn push(&mut self, kind: InstructionKind, operands: &[Id]) -> Id {
        self.instructions.push(Instruction { kind, operands: operands.to_vec() });
        self.instructions.len() - 1
    }

    pub fn load(&mut self, place: Input) -> Id {
        self.inputs.push(place);
        self.push(InstructionKind::Load(self.inputs.len() - 1), &[])
    }

    pub fn constant(&mut self, lane: i32) -> Id {
        self.push(InstructionKind::Constant(lane), &[])
    }

    pub fn apply(&mut self, operation: Operation, operands: &[Id]) -> Id {
        self.push(InstructionKind::Apply(operation), operands)
    }

    pub fn with_constant(&mut self, operation: Operation, x: Id, lane: i32) -> Id {
        let constant = self.constant(lane);
        self.apply(operation, &[x, constant])
    }

    /// Checks that there is a result, and that each instruction reads only what exists before it.
    pub(super) fn check(&self) -> Result<()> {
        let is_well_formed = |(id, Instruction { kind, operands }): (Id, &Instruction)| {
            let has_its_operands = match *kind {
                InstructionKind::Tile | InstructionKind::Constant(_) => operands.is_empty(),
                InstructionKind::Load(input) => operands.is_empty() && input < self.inputs.len(),
                InstructionKind::Reduce(_) | InstructionKind::Lookup(_) => operands.len() == 1,
                InstructionKind::Apply(_) => (1..=3).contains(&operands.len()),
            };
            has_its_operands && operands.iter().all(|&operand| operand < id)
        };
        let holds = self.instructions.iter().enumerate().all(is_well_formed);
        require(holds && !self.instructions.is_empty(), "a well-formed program")
    }

    /// The instruction that gives the sums of another kernel, if there is one.
    pub(super) fn tile(&self) -> Option<Id> {
        self.instructions.iter().position(|each| each.kind == InstructionKind::Tile)
    }

    pub fn reduces(&self) -> bool {
        self.instructions.iter().any(|each| matches!(each.kind, InstructionKind::Reduce(_)))
    }

    /// The instructions that read a value, once for each operand.
    pub fn readers(&self, id: Id) -> Vec<Id> {
        let reads = |(reader, each): (Id, &Instruction)| {
            std::iter::repeat_n(
                reader,
                each.operands.iter().filter(|&&operand| operand == id).count(),
            )
        };
        self.instructions.iter().enumerate().flat_map(reads).collect()
    }

    /// Keeps only what `result` needs, which leaves it last.
    #[must_use]
    pub fn ending_in(&self, result: Id) -> Self {
        let mut needed = vec![false; result + 1];
        needed[result] = true;
        for id in (0..=result).rev() {
            if needed[id] {
                self.instructions[id].operands.iter().for_each(|&operand| needed[operand] = true);
            }
        }
        let (mut kept, mut moved) = (Self::default(), vec![0; result + 1]);
        for id in (0..=result).filter(|&id| needed[id]) {
            let Instruction { kind, operands } = &self.instructions[id];
            let operands: Vec<_> = operands.iter().map(|&operand| moved[operand]).collect();
            moved[id] = match kind {
                &InstructionKind::Load(input) => kept.load(self.inputs[input].clone()),
                _ => kept.push(kind.clone(), &operands),
            };
        }
        kept
    }
}
