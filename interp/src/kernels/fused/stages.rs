//! Decides in which stage each value of a program is computed, and where it is kept.
//!
//! A reduction leads from a stage for elements to one for rows. Only the values that a later stage
//! needs are stored, each in a temporary that is as large as the tile.
#![deny(unsafe_code)]

use super::assemble::{Statement, assemble};
use super::code::{Location, RowReduction, Stages, is_for_rows};
use super::program::{FusedProgram, Id, Instruction, InstructionKind};
use super::reducer::Reducer;
use crate::kernels::memory::Place;

/// The program must have passed its check, and its places must have two axes or more.
pub fn compile(program: &FusedProgram<Place>, output: &Place) -> Stages {
    let mut placer =
        Placer { program, values: vec![], statements: vec![], reductions: vec![], temporaries: 0 };
    for (id, instruction) in program.instructions.iter().enumerate() {
        let placement = placer.place(id, instruction);
        placer.values.push(placement);
    }
    let result = program.instructions.len() - 1;
    let Placement { stage, is_uniform, .. } = placer.values[result];
    let last = if is_uniform && repeats_along_row(output) { stage } else { for_elements(stage) };
    placer.add(last, Statement::Store(result, Location::Output), &[result]);

    let locations: Vec<_> = placer.values.iter().map(|value| value.location).collect();
    let assembled = |index: usize| {
        let mut stage =
            assemble(&program.instructions, &locations, &in_stage(&placer.statements, index));
        stage.reductions = in_stage(&placer.reductions, index);
        stage
    };
    Stages { stages: (0..=last).map(assembled).collect(), temporaries: placer.temporaries }
}

/// The first stage for elements from this one on.
fn for_elements(stage: usize) -> usize {
    stage + usize::from(is_for_rows(stage))
}

fn in_stage<T: Copy>(all: &[(usize, T)], stage: usize) -> Vec<T> {
    all.iter().filter(|each| each.0 == stage).map(|each| each.1).collect()
}

fn repeats_along_row(place: &Place) -> bool {
    place.matrix_strides()[1] == 0
}

/// When and where a value is available.
#[derive(Clone, Copy)]
struct Placement {
    stage: usize,
    /// Whether it is the same all along a row.
    is_uniform: bool,
    /// None as long as only its own stage reads it.
    location: Option<Location>,
}

struct Placer<'p> {
    program: &'p FusedProgram<Place>,
    /// By instruction.
    values: Vec<Placement>,
    /// These two hold each entry with its stage.
    statements: Vec<(usize, Statement)>,
    reductions: Vec<(usize, RowReduction)>,
    temporaries: usize,
}

impl Placer<'_> {
    fn place(&mut self, id: Id, Instruction { kind, operands }: &Instruction) -> Placement {
        let given = |is_uniform, location| Placement { stage: 0, is_uniform, location };
        match *kind {
            InstructionKind::Tile => given(false, Some(Location::Tile)),
            InstructionKind::Load(input) => {
                given(repeats_along_row(&self.program.inputs[input]), Some(Location::Input(input)))
            }
            InstructionKind::Constant(_) => given(true, None),
            InstructionKind::Reduce(reducer) => self.place_reduction(reducer, operands[0]),
            InstructionKind::Apply(_) | InstructionKind::Lookup(_) => {
                let placements = || operands.iter().map(|&operand| self.values[operand]);
                let is_uniform = placements().all(|operand| operand.is_uniform);
                let ready = placements().map(|operand| operand.stage).max().unwrap_or(0);
                let stage = if is_uniform { ready } else { for_elements(ready) };
                self.add(stage, Statement::Compute(id), operands);
                Placement { stage, is_uniform, location: None }
            }
        }
    }

    fn place_reduction(&mut self, reducer: Reducer, operand: Id) -> Placement {
        let is_dense = |place: &Place| place.dtype().size() == 4 && place.matrix_strides()[1] == 1;
        let before = for_elements(self.values[operand].stage);
        let from = match self.values[operand].location {
            Some(from @ Location::Input(input)) if is_dense(&self.program.inputs[input]) => from,
            Some(from @ Location::Elements { .. }) => from,
            _ => self.save(operand, before),
        };
        let (stage, to) = (before + 1, self.new_temporary(before + 1));
        self.reductions.push((stage, RowReduction { reducer, from, to }));
        Placement { stage, is_uniform: true, location: Some(to) }
    }

    fn new_temporary(&mut self, stage: usize) -> Location {
        let temporary = self.temporaries;
        self.temporaries += 1;
        if is_for_rows(stage) {
            Location::Rows { temporary }
        } else {
            Location::Elements { temporary }
        }
    }

    fn add(&mut self, stage: usize, statement: Statement, operands: &[Id]) {
        for &operand in operands {
            if self.program.instructions[operand].constant().is_none() {
                self.make_available(operand, stage);
            }
        }
        self.statements.push((stage, statement));
    }

    /// Has the value's stage store it, if that is an earlier one and does not do so yet.
    fn make_available(&mut self, id: Id, stage: usize) {
        let value = self.values[id];
        if value.stage < stage && value.location.is_none() {
            self.save(id, value.stage);
        }
    }

    /// Has a stage store a value in a new temporary.
    fn save(&mut self, id: Id, stage: usize) -> Location {
        self.make_available(id, stage);
        let location = self.new_temporary(stage);
        // Right after its computation, the value is still in the block.
        let computation = self.statements.iter().position(|&(at, statement)| {
            at == stage && matches!(statement, Statement::Compute(computed) if computed == id)
        });
        let position = computation.map_or(self.statements.len(), |position| position + 1);
        self.statements.insert(position, (stage, Statement::Store(id, location)));
        self.values[id].location.get_or_insert(location);
        location
    }
}
