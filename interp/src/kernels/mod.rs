//! Tuned kernels, written once over [`simd::Vector`] and chosen for the processor at run time.
//!
//! Kernels work on raw addresses, since threads write interleaved parts of one buffer. Nothing
//! outside this module is trusted. What the `unsafe` code assumes is checked in four steps, and a
//! check that fails is an error:
//!
//! 1. [`Place::new`](memory::Place::new) finds the bytes that a view can reach, without overflow.
//! 2. The constructor of each kernel checks the ranks, sizes, types and strides of its places, so
//!    that it touches only their elements, and each element of its output belongs to one task.
//! 3. [`Kernel::new`] checks that it writes no element that it reads.
//! 4. [`Kernel::run`] checks the places against the memory, which it borrows exclusively.
//!
//! All memory is initialized, and every bit pattern is a valid element.
//!
//! The safety sections say that memory *admits* a kernel when the last two steps have passed: every
//! place that the kernel lists is inside its buffer and aligned, the output is writable and shares
//! no byte with the other places, and only the kernel's own tasks use any of them meanwhile.
//!
//! The order in which an element's terms are summed depends on the sizes and the instruction set
//! alone, so results do not change with the number of threads.
#![allow(unsafe_code)]
#![deny(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

mod check;
pub mod fused;
mod kernel;
pub mod memory;
pub mod movement;
pub mod product;
pub mod simd;
pub mod slide;
pub mod team;
#[cfg(test)]
mod tests;
pub mod wide;
pub mod window;

pub use kernel::{Kernel, KernelKind};
