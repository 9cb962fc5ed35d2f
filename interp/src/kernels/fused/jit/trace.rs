//! Straight-line AVX-512 instructions for one vector of a tile, before they have registers.
#![deny(unsafe_code)]

use super::encode::Opcode;
use crate::kernels::fused::stream::Stream;

/// How the elements of a stream lie in a row.
#[derive(Clone, Copy, PartialEq)]
pub struct Layout {
    /// The bytes of an element.
    pub size: usize,
    /// Whether one element stands for the whole row. Otherwise they are side by side.
    pub is_uniform: bool,
}

impl Layout {
    #[inline]
    pub fn of(stream: &Stream) -> Option<Layout> {
        matches!(stream.step, 0 | 1)
            .then_some(Layout { size: stream.size, is_uniform: stream.step == 0 })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    /// That of the instruction at this position.
    Result(usize),
    Invariant(Invariant),
}

/// A vector that is the same all along a row, and can be loaded again at any time.
#[derive(Clone, Copy, PartialEq)]
pub enum Invariant {
    /// The constant at this position, in each pair of lanes.
    Splat(usize),
    /// The constants from this position on.
    Vector(usize),
    /// The element of a uniform stream, repeated throughout.
    Row { stream: usize },
}

#[derive(Clone, Copy)]
pub enum Instruction {
    /// Extends the sign of each element.
    Load {
        stream: usize,
    },
    Store {
        stream: usize,
        value: Operand,
    },
    Compute(Computation),
}

#[derive(Clone, Copy)]
pub struct Computation {
    pub opcode: Opcode,
    /// What the result's register must hold before, if the instruction reads that too.
    pub overwritten: Option<Operand>,
    /// A unary instruction has only the second.
    pub first: Option<Operand>,
    pub second: Operand,
    pub mask: Option<Operand>,
}

impl Instruction {
    pub fn operands(self) -> impl Iterator<Item = Operand> {
        let operands = match self {
            Instruction::Load { .. } => [None; 4],
            Instruction::Store { value, .. } => [Some(value), None, None, None],
            Instruction::Compute(each) => {
                [each.overwritten, each.first, Some(each.second), each.mask]
            }
        };
        operands.into_iter().flatten()
    }

    pub fn gives_mask(self) -> bool {
        matches!(self, Instruction::Compute(each) if each.opcode.gives_mask)
    }
}

#[derive(Default)]
pub struct Trace {
    pub instructions: Vec<Instruction>,
    pub constants: Vec<i64>,
}

impl Trace {
    pub fn push(&mut self, instruction: Instruction) -> Operand {
        self.instructions.push(instruction);
        Operand::Result(self.instructions.len() - 1)
    }

    pub fn splat(&mut self, bits: i64) -> Invariant {
        Invariant::Splat(self.constants.iter().position(|&each| each == bits).unwrap_or_else(
            || {
                self.constants.push(bits);
                self.constants.len() - 1
            },
        ))
    }

    pub fn vector(&mut self, bytes: &[i8; 64]) -> Invariant {
        let (start, (words, _)) = (self.constants.len(), bytes.as_chunks());
        self.constants
            .extend(words.iter().map(|word| i64::from_le_bytes(word.map(|byte| byte as u8))));
        Invariant::Vector(start)
    }
}
