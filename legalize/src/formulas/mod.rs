//! Operators that front ends share, written in terms of `nn`. Most are methods of [`crate::Val`].

mod activations;
mod bits;
mod einsum;
mod elementary;
mod fourier;
mod gather;
mod linear;
mod loops;
mod order;
mod quantized;
mod ranges;
mod resize;
mod sample;
mod scatter;
mod windows;

pub use einsum::einsum;
pub use fourier::Complex;
pub use loops::{FEW_TURNS, MOST_UNROLLED, Turn};
pub use ranges::Border;
pub use resize::{AxisResize, Coordinates, Filter, Rounding};
pub use sample::{Kernel, Taps};
pub use windows::{Extra, same_padding, with_ceil_mode};
