//! Runs TOSA graphs, and computes constants for the compiler.
//!
//! Every operator has a [`mod@reference`] kernel that follows the specification. The [`plan`] runs the
//! same graphs with fused loops, views and tuned kernels, and is tested against them.
#![deny(unsafe_code)]

mod context;
pub mod fold;
mod kernels;
pub mod plan;
pub mod reference;

pub use context::{Context, CustomKernel};
