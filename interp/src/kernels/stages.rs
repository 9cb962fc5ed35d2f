//! Compiles a program into code for the [`machine`](super::machine).
//!
//! Stages take turns: one computes a value for each row of a tile, and the next one for each
//! element. A reduction leads from the second kind to the first. Only the values that a later stage
//! needs are stored, each in a register that is as large as the tile.
#![deny(unsafe_code)]

use super::machine::{Code, Operand};
use super::memory::Place;
use super::nest::strides;
use super::program::{Id, Instruction, Program, Source};
use super::reduce::Reducer;

/// Where a value is between stages.
#[derive(Clone, Copy)]
pub enum Home {
    Input(usize),
    Tile,
    Output,
    Elements { register: usize },
    Rows { register: usize },
}

#[derive(Default)]
pub struct Stage {
    /// They come before the code, and read dense lanes.
    pub reductions: Vec<(Reducer, Home, Home)>,
    pub code: Vec<Code>,
    pub streams: Vec<Home>,
    pub slots: usize,
}

pub struct Stages {
    /// Those at even positions are for rows.
    pub stages: Vec<Stage>,
    pub registers: usize,
}

/// One thing for a stage to do.
enum Task {
    Compute(Id),
    Store(Id, Home),
}

pub fn compile(program: &Program<Place>, output: &Place) -> Stages {
    let instructions = &program.instructions;
    let is_splat = |place: &Place| strides(place)[1] == 0;
    let mut placement =
        Placement { homes: vec![], first_stages: vec![], tasks: vec![], registers: 0 };
    let (mut is_uniform, mut reductions) = (vec![], vec![]);
    for (id, Instruction { source, operands }) in instructions.iter().enumerate() {
        let ready =
            operands.iter().map(|&operand| placement.first_stages[operand]).max().unwrap_or(0);
        let (uniform, stage, home) = match *source {
            Source::Tile => (false, 0, Some(Home::Tile)),
            Source::Load(input) => (is_splat(&program.inputs[input]), 0, Some(Home::Input(input))),
            Source::Constant(_) => (true, 0, None),
            Source::Reduce(reducer) => {
                let is_dense = |place: &Place| (place.dtype.size(), strides(place)[1]) == (4, 1);
                let from = match placement.homes[operands[0]] {
                    Some(home @ Home::Input(input)) if is_dense(&program.inputs[input]) => home,
                    Some(home @ Home::Elements { .. }) => home,
                    _ => placement.save(operands[0], ready | 1),
                };
                let (stage, to) = ((ready | 1) + 1, Home::Rows { register: placement.register() });
                reductions.push((stage, (reducer, from, to)));
                (true, stage, Some(to))
            }
            Source::Apply(_) | Source::Lookup(_) => {
                let uniform = operands.iter().all(|&operand| is_uniform[operand]);
                let stage = if uniform { ready } else { ready | 1 };
                placement.add(stage, Task::Compute(id), operands, instructions);
                (uniform, stage, None)
            }
        };
        is_uniform.push(uniform);
        placement.first_stages.push(stage);
        placement.homes.push(home);
    }
    let (result, ready) = (instructions.len() - 1, placement.first_stages[instructions.len() - 1]);
    let last = if is_uniform[result] && is_splat(output) { ready } else { ready | 1 };
    placement.add(last, Task::Store(result, Home::Output), &[result], instructions);

    let mut stages: Vec<_> =
        (0..=last).map(|stage| placement.assemble(stage, instructions)).collect();
    reductions.into_iter().for_each(|(stage, reduction)| stages[stage].reductions.push(reduction));
    Stages { stages, registers: placement.registers }
}

/// Where and when each value is computed.
struct Placement {
    homes: Vec<Option<Home>>,
    first_stages: Vec<usize>,
    tasks: Vec<(usize, Task)>,
    registers: usize,
}

impl Placement {
    fn register(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }

    fn add(&mut self, stage: usize, task: Task, operands: &[Id], instructions: &[Instruction]) {
        for &operand in operands {
            let is_constant = matches!(instructions[operand].source, Source::Constant(_));
            if self.first_stages[operand] < stage && self.homes[operand].is_none() && !is_constant {
                self.save(operand, self.first_stages[operand]);
            }
        }
        self.tasks.push((stage, task));
    }

    /// Has a stage store a value in a new register.
    fn save(&mut self, id: Id, stage: usize) -> Home {
        let own = self.first_stages[id];
        if own < stage && self.homes[id].is_none() {
            self.save(id, own);
        }
        let register = self.register();
        let home = if stage.is_multiple_of(2) {
            Home::Rows { register }
        } else {
            Home::Elements { register }
        };
        // Right after its computation, the value is still in the block.
        let computed = self.tasks.iter().position(|(at, task)| {
            *at == stage && matches!(*task, Task::Compute(own) if own == id)
        });
        self.tasks.insert(
            computed.map_or(self.tasks.len(), |position| position + 1),
            (stage, Task::Store(id, home)),
        );
        self.homes[id].get_or_insert(home);
        home
    }

    fn assemble(&self, stage: usize, instructions: &[Instruction]) -> Stage {
        let tasks = || self.tasks.iter().filter(|task| task.0 == stage).map(|task| &task.1);
        let operands_of = |task: &Task| match *task {
            Task::Compute(id) => instructions[id].operands.clone(),
            Task::Store(id, _) => vec![id],
        };
        let mut assembler = Assembler {
            instructions,
            homes: &self.homes,
            uses: vec![0; instructions.len()],
            slots: vec![None; instructions.len()],
            free: vec![],
            in_block: None,
            stage: Stage::default(),
        };
        tasks().flat_map(operands_of).for_each(|operand| assembler.uses[operand] += 1);
        tasks().for_each(|task| assembler.task(task, operands_of(task)));
        assembler.stage
    }
}

struct Assembler<'a> {
    instructions: &'a [Instruction],
    homes: &'a [Option<Home>],
    /// How often the rest of the stage reads each value.
    uses: Vec<usize>,
    slots: Vec<Option<usize>>,
    free: Vec<usize>,
    in_block: Option<Id>,
    stage: Stage,
}

impl Assembler<'_> {
    fn task(&mut self, task: &Task, mut operands: Vec<Id>) {
        let mut source = match *task {
            Task::Compute(id) => Some(self.instructions[id].source.clone()),
            Task::Store(..) => None,
        };
        if let (Some(Source::Apply(operation)), &[first, second]) = (&mut source, &operands[..])
            && let Some(swapped) = operation.swapped()
            && self.in_block != Some(first)
            && (self.in_block == Some(second) || self.constant(first).is_some())
        {
            (*operation, operands) = (swapped, vec![second, first]);
        }
        self.uses[operands[0]] -= 1;
        let keeps_block = source.is_none() && self.in_block == Some(operands[0]);
        if let Some(id) = self.in_block.filter(|&id| self.uses[id] > 0 && !keeps_block)
            && self.slots[id].is_none()
            && self.constant(id).is_none()
        {
            let slot = self.slot_for(id);
            self.stage.code.push(Code::Keep { slot });
        }
        if self.in_block != Some(operands[0]) {
            let first = self.operand(operands[0]);
            self.stage.code.push(Code::Take(first));
        }
        let mut others = [Operand::Constant(0); 2];
        for (other, &operand) in others.iter_mut().zip(&operands[1..]) {
            *other = self.operand(operand);
            self.uses[operand] -= 1;
        }
        let code = match (task, source) {
            (&Task::Store(_, home), _) => Code::Store { stream: self.stream(home) },
            (_, Some(Source::Apply(operation))) => Code::Apply(operation, others),
            (_, Some(Source::Lookup(table))) => Code::Lookup(table),
            _ => unreachable!("nothing else is computed by code"),
        };
        self.stage.code.push(code);
        let (Task::Compute(id) | Task::Store(id, _)) = *task;
        self.in_block = Some(id);
        for operand in operands.into_iter().filter(|&operand| self.uses[operand] == 0) {
            self.free.extend(self.slots[operand].take());
        }
    }

    fn constant(&self, id: Id) -> Option<i32> {
        if let Source::Constant(lane) = self.instructions[id].source { Some(lane) } else { None }
    }

    fn operand(&mut self, id: Id) -> Operand {
        match (self.constant(id), self.slots[id]) {
            (Some(lane), _) => Operand::Constant(lane),
            (_, Some(slot)) => Operand::Slot(slot),
            _ => {
                let home = self.homes[id].expect("a value from outside the stage has a home");
                let (stream, slot) = (self.stream(home), self.slot_for(id));
                self.stage.code.push(Code::Fetch { stream, slot });
                Operand::Slot(slot)
            }
        }
    }

    fn slot_for(&mut self, id: Id) -> usize {
        let slot = self.free.pop().unwrap_or(self.stage.slots);
        self.stage.slots = self.stage.slots.max(slot + 1);
        *self.slots[id].insert(slot)
    }

    fn stream(&mut self, home: Home) -> usize {
        self.stage.streams.push(home);
        self.stage.streams.len() - 1
    }
}
