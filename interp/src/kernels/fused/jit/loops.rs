//! Writes the loops over a tile's rows and columns, with the trace as their body.
//!
//! A row is done in turns of a few whole vectors, then in a shorter turn if one fits, and at last one
//! masked vector at a time.
//!
//! The arguments stay in their registers. r9 counts the columns, r10 has the lanes that are left of
//! the rest, and rax the start of a stream's row.
#![deny(unsafe_code)]

use std::mem::offset_of;

use super::encode::opcodes::*;
use super::encode::{Base, Condition, Encoder, Masking, RegisterOrMemory};
use super::registers::{Registers, SCRATCH, UNROLLINGS};
use super::trace::{Computation, Instruction, Invariant, Layout, Operand, Trace};
use crate::kernels::fused::stream::Stream;

pub const LANES: usize = 16;
const _: () = assert!(UNROLLINGS[0] * LANES <= 64, "r8 has a bit for each column of the rest");

/// Takes the streams in rdi, the rows in rsi, the columns that make whole turns in rdx, the constants
/// in rcx, and in r8 a bit for each column of the rest.
#[cfg(target_arch = "x86_64")]
pub type Entry = unsafe extern "sysv64" fn(*mut Stream, usize, usize, *const i64, u64);
#[cfg(not(target_arch = "x86_64"))]
pub type Entry = unsafe extern "C" fn(*mut Stream, usize, usize, *const i64, u64);

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const CLEAR_R9: &[u8] = &[0x45, 0x31, 0xc9];
const ADD_TO_R9: &[u8] = &[0x49, 0x81, 0xc1];
const COMPARE_R9_WITH_RDX: &[u8] = &[0x49, 0x39, 0xd1];
const COPY_R8_TO_R10: &[u8] = &[0x4d, 0x89, 0xc2];
const TEST_R10: &[u8] = &[0x4d, 0x85, 0xd2];
const COPY_R10_TO_K1: &[u8] = &[0xc4, 0xc1, 0x78, 0x92, 0xca];
const SHIFT_R10_RIGHT: &[u8] = &[0x49, 0xc1, 0xea];
const TEST_BIT_OF_R10: &[u8] = &[0x49, 0x0f, 0xba, 0xe2];
const TEST_RSI: &[u8] = &[0x48, 0x85, 0xf6];
const DECREMENT_RSI: &[u8] = &[0x48, 0xff, 0xce];
const LOAD_RAX_FROM_RDI: &[u8] = &[0x48, 0x8b, 0x87];
const SHIFT_RAX_LEFT: &[u8] = &[0x48, 0xc1, 0xe0];
const ADD_RAX_AT_RDI: &[u8] = &[0x48, 0x01, 0x87];
const VZEROUPPER_AND_RETURN: &[u8] = &[0xc5, 0xf8, 0x77, 0xc3];

/// An [`Entry`].
pub fn assemble(trace: &Trace, registers: &Registers, layouts: &[Layout]) -> Vec<u8> {
    let mut writer = Writer { trace, registers, layouts, encoder: Encoder::default() };
    writer.emit(ENDBR64);
    writer.load_resident(|invariant| !matches!(invariant, Invariant::Row { .. }));
    writer.repeat_until_equal(TEST_RSI, |writer| {
        writer.load_resident(|invariant| matches!(invariant, Invariant::Row { .. }));
        writer.row();
        (0..layouts.len()).for_each(|stream| writer.advance(stream));
        writer.emit(DECREMENT_RSI);
    });
    writer.emit(VZEROUPPER_AND_RETURN);
    writer.encoder.bytes
}

struct Writer<'a> {
    trace: &'a Trace,
    registers: &'a Registers,
    /// By stream.
    layouts: &'a [Layout],
    encoder: Encoder,
}

impl Writer<'_> {
    fn emit(&mut self, instruction: &[u8]) {
        self.encoder.bytes.extend(instruction);
    }

    fn repeat_until_equal(&mut self, test: &[u8], body: impl FnOnce(&mut Self)) {
        self.emit(test);
        let skip = self.encoder.jump(Condition::Equal);
        body(self);
        self.emit(test);
        let again = self.encoder.jump(Condition::NotEqual);
        self.encoder.aim(skip, again);
        self.encoder.aim(again, skip);
    }

    fn row(&mut self) {
        self.emit(CLEAR_R9);
        self.repeat_until_equal(COMPARE_R9_WITH_RDX, |writer| {
            writer.turn(writer.registers.unrolled, 0)
        });
        self.emit(COPY_R8_TO_R10);
        for vectors in (2..self.registers.unrolled).rev() {
            self.encoder.with_byte(TEST_BIT_OF_R10, vectors * LANES - 1);
            let skip = self.encoder.jump(Condition::NoCarry);
            self.turn(vectors, 0);
            self.encoder.with_byte(SHIFT_R10_RIGHT, vectors * LANES);
            self.encoder.aim(skip, self.encoder.bytes.len());
        }
        self.repeat_until_equal(TEST_R10, |writer| {
            writer.emit(COPY_R10_TO_K1);
            writer.turn(1, 1);
            writer.encoder.with_byte(SHIFT_R10_RIGHT, LANES);
        });
    }

    /// Moves a stream to its next row.
    fn advance(&mut self, stream: usize) {
        let field = |offset: usize| stream * size_of::<Stream>() + offset;
        self.encoder.with_number(LOAD_RAX_FROM_RDI, field(offset_of!(Stream, pitch)));
        self.encoder.with_byte(SHIFT_RAX_LEFT, self.layouts[stream].size.ilog2() as usize);
        self.encoder.with_number(ADD_RAX_AT_RDI, field(offset_of!(Stream, start)));
    }

    /// The trace for this many vectors. Memory is touched under the register `mask`, unless that is 0.
    fn turn(&mut self, vectors: usize, mask: u8) {
        for (index, &instruction) in self.trace.instructions.iter().enumerate() {
            match instruction {
                Instruction::Load { stream } => {
                    let size = self.address_row(stream);
                    let opcode = by_size(size, [VPMOVSXBD, VPMOVSXWD, VMOVUPS]);
                    let masking = Masking { register: mask, zeroes: mask != 0 };
                    for vector in 0..vectors {
                        let from = RegisterOrMemory::Element { size, skipped: vector * LANES };
                        let to = self.registers.of(self.trace, index, vector);
                        self.encoder.vector(opcode, to, 0, from, masking);
                    }
                }
                Instruction::Store { stream, value } => {
                    self.reload(value, SCRATCH[0]);
                    let size = self.address_row(stream);
                    let opcode = by_size(size, [VPMOVDB, VPMOVDW, STORE_VMOVUPS]);
                    let masking = Masking { register: mask, zeroes: false };
                    for vector in 0..vectors {
                        let to = RegisterOrMemory::Element { size, skipped: vector * LANES };
                        let from = self.register(value, vector).unwrap_or(SCRATCH[0]);
                        self.encoder.vector(opcode, from, 0, to, masking);
                    }
                }
                Instruction::Compute(computation) => self.compute(index, computation, vectors),
            }
        }
        self.encoder.with_number(ADD_TO_R9, vectors * LANES);
    }

    fn compute(&mut self, index: usize, computation: Computation, vectors: usize) {
        let Computation { opcode, overwritten, first, second, mask } = computation;
        if let Some(first) = first {
            self.reload(first, SCRATCH[0]);
        }
        self.reload(second, SCRATCH[1]);
        for vector in 0..vectors {
            let result = self.registers.of(self.trace, index, vector);
            if let Some(overwritten) = overwritten {
                self.reload(overwritten, result);
                if let Some(from) =
                    self.register(overwritten, vector).filter(|&from| from != result)
                {
                    self.encoder.vector(
                        VMOVUPS,
                        result,
                        0,
                        RegisterOrMemory::Register(from),
                        Masking::default(),
                    );
                }
            }
            let first = first.map_or(0, |first| self.register(first, vector).unwrap_or(SCRATCH[0]));
            let second = self.register(second, vector).unwrap_or(SCRATCH[1]);
            let mask = mask.and_then(|mask| self.register(mask, vector)).unwrap_or(0);
            let masking = Masking { register: mask, zeroes: false };
            self.encoder.vector(opcode, result, first, RegisterOrMemory::Register(second), masking);
        }
    }

    /// `None` for an invariant that is not resident.
    fn register(&self, operand: Operand, vector: usize) -> Option<u8> {
        match operand {
            Operand::Result(index) => Some(self.registers.of(self.trace, index, vector)),
            Operand::Invariant(invariant) => {
                self.registers.resident.iter().find(|each| each.0 == invariant).map(|each| each.1)
            }
        }
    }

    /// Loads the operand, if it has no register of its own.
    fn reload(&mut self, operand: Operand, to: u8) {
        if let (Operand::Invariant(invariant), None) = (operand, self.register(operand, 0)) {
            self.load_invariant(invariant, to);
        }
    }

    fn load_resident(&mut self, is_wanted: fn(Invariant) -> bool) {
        for &(invariant, register) in
            self.registers.resident.iter().filter(|each| is_wanted(each.0))
        {
            self.load_invariant(invariant, register);
        }
    }

    fn load_invariant(&mut self, invariant: Invariant, to: u8) {
        let constant = |index: usize| RegisterOrMemory::At(Base::Rcx, index * size_of::<i64>());
        let (opcode, from) = match invariant {
            Invariant::Splat(index) => (VPBROADCASTQ, constant(index)),
            Invariant::Vector(index) => (VMOVUPS, constant(index)),
            Invariant::Row { stream } => {
                let opcode =
                    by_size(self.address_row(stream), [VPBROADCASTB, VPBROADCASTW, VPBROADCASTD]);
                (opcode, RegisterOrMemory::At(Base::Rax, 0))
            }
        };
        self.encoder.vector(opcode, to, 0, from, Masking::default());
    }

    /// Puts the start of a stream's row into rax, and gives the size of its elements.
    fn address_row(&mut self, stream: usize) -> usize {
        self.encoder.with_number(
            LOAD_RAX_FROM_RDI,
            stream * size_of::<Stream>() + offset_of!(Stream, start),
        );
        self.layouts[stream].size
    }
}

/// The choice for elements of 1, 2 or 4 bytes.
fn by_size<T: Copy>(size: usize, choices: [T; 3]) -> T {
    choices[size.ilog2() as usize]
}
