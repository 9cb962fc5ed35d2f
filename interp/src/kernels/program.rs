//! Fused elementwise programs: straight-line code in which each instruction defines one value.
#![deny(unsafe_code)]

use super::operation::Operation;
use super::reduce::Reducer;

/// The position of an instruction, which stands for its value.
pub type Id = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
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

#[derive(Clone, Debug)]
pub struct Instruction {
    pub source: Source,
    pub operands: Vec<Id>,
}

/// Every input has as many elements as the loops around the program have iterations.
#[derive(Clone, Debug)]
pub struct Program<Input> {
    pub instructions: Vec<Instruction>,
    pub inputs: Vec<Input>,
}

impl<Input> Default for Program<Input> {
    fn default() -> Self {
        Program { instructions: vec![], inputs: vec![] }
    }
}

impl<Input: Clone> Program<Input> {
    pub fn with_inputs<Other>(&self, inputs: Vec<Other>) -> Program<Other> {
        Program { instructions: self.instructions.clone(), inputs }
    }

    pub fn push(&mut self, source: Source, operands: &[Id]) -> Id {
        self.instructions.push(Instruction { source, operands: operands.to_vec() });
        self.instructions.len() - 1
    }

    pub fn load(&mut self, place: Input) -> Id {
        self.inputs.push(place);
        self.push(Source::Load(self.inputs.len() - 1), &[])
    }

    pub fn constant(&mut self, lane: i32) -> Id {
        self.push(Source::Constant(lane), &[])
    }

    pub fn apply(&mut self, operation: Operation, operands: &[Id]) -> Id {
        self.push(Source::Apply(operation), operands)
    }

    pub fn reduces(&self) -> bool {
        self.instructions.iter().any(|each| matches!(each.source, Source::Reduce(_)))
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
            let Instruction { source, operands } = &self.instructions[id];
            let operands: Vec<_> = operands.iter().map(|&operand| moved[operand]).collect();
            moved[id] = match source {
                &Source::Load(input) => kept.load(self.inputs[input].clone()),
                _ => kept.push(source.clone(), &operands),
            };
        }
        kept
    }

    /// Moves each clamp of a RESCALE into the saturation that that does anyway.
    #[must_use]
    pub fn combined(mut self) -> Self {
        let last = self.instructions.len() - 1;
        for id in 0..=last {
            if let Source::Apply(Operation::IntClamp(low, high)) = self.instructions[id].source
                && let operand = self.instructions[id].operands[0]
                && let mut scaling = self.instructions[operand].clone()
                && let Source::Apply(Operation::Rescale { min, max, zero_point, .. }) =
                    &mut scaling.source
                && self.readers(operand).len() == 1
            {
                [*min, *max] =
                    [*min, *max].map(|old| (old + *zero_point).max(low).min(high) - *zero_point);
                self.instructions[id] = scaling;
            }
        }
        self.ending_in(last)
    }
}
