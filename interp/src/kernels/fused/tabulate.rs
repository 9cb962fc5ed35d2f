//! Replaces a chain of integer operations on one byte by a table, as for a quantized swish.
#![deny(unsafe_code)]

use super::operation::Operation;
use super::program::{FusedProgram, Id, InstructionKind, as_bytes};
use super::reducer::Reducer;
use crate::kernels::memory::Place;
use crate::kernels::simd::fixed_point;

/// A lookup costs about as much as this many operations.
const LEAST_OPERATIONS: usize = 3;

/// A value as a function of one byte, which indexes it as unsigned.
#[derive(Clone)]
struct Function {
    argument: Id,
    values: Box<[i32; 256]>,
    operations: usize,
}

impl FusedProgram<Place> {
    #[must_use]
    pub(super) fn tabulated(mut self) -> Self {
        let mut functions: Vec<Option<Function>> = vec![];
        for id in 0..self.instructions.len() {
            let function = self.composed(id, &functions);
            let is_worth_it = |function: &&Function| {
                function.operations >= LEAST_OPERATIONS && as_bytes(&function.values).is_some()
            };
            if let Some(Function { argument, values, .. }) = function.as_ref().filter(is_worth_it) {
                self.instructions[id].kind = InstructionKind::Lookup(values.clone());
                self.instructions[id].operands = vec![*argument];
            }
            let identity = || Function {
                argument: id,
                values: Box::new(std::array::from_fn(|byte| (byte as i8).into())),
                operations: 0,
            };
            functions.push(function.or_else(|| self.is_byte(id).then(identity)));
        }
        self.ending_in(self.instructions.len() - 1)
    }

    fn is_byte(&self, id: Id) -> bool {
        let fits = |min: i32, max: i32| i8::try_from(min).and(i8::try_from(max)).is_ok();
        match self.instructions[id].kind {
            InstructionKind::Load(input) => self.inputs[input].dtype().size() == 1,
            InstructionKind::Apply(Operation::Rescale(scaling)) => {
                fits(scaling.min + scaling.zero_point, scaling.max + scaling.zero_point)
            }
            InstructionKind::Apply(Operation::IntClamp(min, max)) => fits(min, max),
            _ => false,
        }
    }

    /// If each operand of an instruction is a constant, or a function of the same byte.
    fn composed(&self, id: Id, functions: &[Option<Function>]) -> Option<Function> {
        let instruction = &self.instructions[id];
        let varying =
            || instruction.operands.iter().filter_map(|&operand| functions[operand].as_ref());
        let argument = varying().next()?.argument;
        let operand = |operand: Id, byte: usize| {
            let function =
                functions[operand].as_ref().filter(|function| function.argument == argument);
            function.map(|function| function.values[byte]).or(self.instructions[operand].constant())
        };
        let mut values = Box::new([0; 256]);
        for (byte, value) in values.iter_mut().enumerate() {
            let mut x = [0; 3];
            for (lane, &id) in x.iter_mut().zip(&instruction.operands) {
                *lane = operand(id, byte)?;
            }
            *value = match &instruction.kind {
                InstructionKind::Lookup(table) => table[x[0] as u8 as usize],
                &InstructionKind::Apply(operation) => on_lanes(operation, x)?,
                _ => return None,
            };
        }
        Some(Function {
            argument,
            values,
            operations: 1 + varying().map(|function| function.operations).max()?,
        })
    }
}

/// Of the operations that quantized activations are made of.
pub(super) fn on_lanes(operation: Operation, [a, b, c]: [i32; 3]) -> Option<i32> {
    Some(match operation {
        Operation::IntAdd => a.wrapping_add(b),
        Operation::IntSub => a.wrapping_sub(b),
        Operation::IntMul => a.wrapping_mul(b),
        Operation::IntClamp(min, max) => a.max(min).min(max),
        Operation::Join(Reducer::IntMax) => a.max(b),
        Operation::Join(Reducer::IntMin) => a.min(b),
        Operation::ShiftRight if (0..32).contains(&b) => a >> b,
        Operation::Rescale(scaling) if (1..64).contains(&c) => {
            fixed_point(a, b, c, scaling.double_round).max(scaling.min).min(scaling.max)
                + scaling.zero_point
        }
        _ => return None,
    })
}
