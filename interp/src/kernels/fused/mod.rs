//! Fused elementwise programs, alone or as the epilogue of another kernel.
//!
//! A [`FusedProgram`] is cut into `stages`, each is assembled into `code`, and the `machine`
//! interprets that on one tile of a [`Nest`] at a time. With AVX-512, the `jit` compiles a stage that
//! runs often to machine code.

mod apply;
mod assemble;
mod block;
mod byte_sink;
mod code;
mod epilogue;
mod jit;
mod machine;
mod nest;
mod operation;
mod program;
mod reducer;
mod requantize;
mod simplify;
mod sink;
mod stages;
mod stream;
mod tabulate;

pub(super) use byte_sink::ByteSink;
pub use epilogue::Epilogue;
pub use nest::Nest;
pub use operation::{Operation, Scaling};
pub use program::{FusedProgram, Id, Instruction, InstructionKind};
pub use reducer::Reducer;
pub(super) use sink::Sink;
