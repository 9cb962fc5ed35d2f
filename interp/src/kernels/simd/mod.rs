//! One vector of 32-bit lanes for each instruction set, so that every kernel is written once.
//!
//! The vector types are private. Code gets at one only through [`Isa::dispatch`], and an [`Isa`]
//! comes only from detection, so their instructions never run on a processor that lacks them.

mod arithmetic;
mod isa;
pub mod math;
mod methods;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pair;
mod portable;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(super) use arithmetic::Arithmetic;
pub use isa::Isa;
pub(super) use isa::Vectorized;
pub(super) use pair::Pair;
pub use vector::MOST_LANES;
pub(super) use vector::{ByteLimits, Element, Vector, fixed_point};

/// A closure can have an attribute only where it is an argument.
pub(super) fn always_inlined<F>(closure: F) -> F {
    closure
}
