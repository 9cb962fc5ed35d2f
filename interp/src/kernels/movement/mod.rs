//! Kernels that move elements without looking at them.

mod copy;
mod gather;
mod matrix;

pub use copy::StridedCopy;
pub use gather::Gather;
pub(super) use matrix::Matrix;
