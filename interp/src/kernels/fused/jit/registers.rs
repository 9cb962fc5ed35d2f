//! Gives each value of a trace its registers. Nothing is spilled: a trace that does not fit is
//! unrolled less, and at last not compiled.
#![deny(unsafe_code)]

use super::trace::{Instruction, Invariant, Operand, Trace};

const VECTOR_REGISTERS: u8 = 32;
/// The last two take the invariants that have no register of their own, at each use.
pub const SCRATCH: [u8; 2] = [VECTOR_REGISTERS - 2, VECTOR_REGISTERS - 1];
/// k0 cannot be a mask, and k1 has the lanes at the end of a row.
const MASKS: std::ops::Range<u8> = 2..8;

/// The first that fits is taken.
pub const UNROLLINGS: [usize; 3] = [4, 2, 1];

pub struct Registers {
    /// How many vectors go through the trace in step, so that one need not wait for its last result.
    pub unrolled: usize,
    /// By instruction: its result's place among the vectors or the masks that are live at once.
    places: Vec<u8>,
    /// These keep a register throughout a row.
    pub resident: Vec<(Invariant, u8)>,
}

impl Registers {
    /// Of an instruction's result, for one of the unrolled vectors.
    pub fn of(&self, trace: &Trace, instruction: usize, vector: usize) -> u8 {
        let first = if trace.instructions[instruction].gives_mask() { MASKS.start } else { 0 };
        first + self.places[instruction] * self.unrolled as u8 + vector as u8
    }
}

pub fn allocate(trace: &Trace) -> Option<Registers> {
    let (places, [vectors, masks]) = places(trace)?;
    let fits = |&unrolled: &usize| {
        vectors * unrolled <= SCRATCH[0].into() && masks * unrolled <= MASKS.len()
    };
    let unrolled = UNROLLINGS.into_iter().find(fits)?;
    let free = (vectors * unrolled) as u8..SCRATCH[0];
    let resident = invariants_by_use(trace).into_iter().zip(free).collect();
    Some(Registers { unrolled, places, resident })
}

/// With the number of places for vectors, and for masks.
fn places(trace: &Trace) -> Option<(Vec<u8>, [usize; 2])> {
    let instructions = &trace.instructions;
    let results = |instruction: Instruction| {
        instruction.operands().filter_map(|operand| match operand {
            Operand::Result(source) => Some(source),
            Operand::Invariant(_) => None,
        })
    };
    let mut last_uses: Vec<_> = (0..instructions.len()).collect();
    for (index, &instruction) in instructions.iter().enumerate() {
        results(instruction).for_each(|source| last_uses[source] = index);
    }
    // For vectors and for masks: the last instruction that reads each place.
    let (mut places, mut busy_until) = (vec![], [vec![], vec![]]);
    for (index, &instruction) in instructions.iter().enumerate() {
        let busy_until: &mut Vec<usize> = &mut busy_until[usize::from(instruction.gives_mask())];
        let free = match instruction {
            Instruction::Store { .. } => {
                places.push(0);
                continue;
            }
            // The copy into the result's register must not destroy another operand.
            Instruction::Compute(each) if each.overwritten.is_some() => match each.overwritten {
                Some(Operand::Result(source)) if last_uses[source] == index => {
                    Some(usize::from(places[source]))
                }
                _ => busy_until.iter().position(|&last| last < index),
            },
            _ => busy_until.iter().position(|&last| last <= index),
        };
        let place = free.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(place + 1), 0);
        busy_until[place] = last_uses[index];
        places.push(u8::try_from(place).ok()?);
    }
    Some((places, busy_until.map(|places| places.len())))
}

/// The most used come first.
fn invariants_by_use(trace: &Trace) -> Vec<Invariant> {
    let mut counts: Vec<(Invariant, usize)> = vec![];
    for operand in trace.instructions.iter().flat_map(|instruction| instruction.operands()) {
        let Operand::Invariant(invariant) = operand else { continue };
        match counts.iter_mut().find(|(each, _)| *each == invariant) {
            Some((_, count)) => *count += 1,
            None => counts.push((invariant, 1)),
        }
    }
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.into_iter().map(|(invariant, _)| invariant).collect()
}
