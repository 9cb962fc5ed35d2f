//! Operators that front ends share, written in terms of `nn`. Most are methods of [`crate::Val`].

mod activations;
mod bits;
mod double_word;
mod einsum;
mod elementary;
mod fourier;
mod gather;
pub mod integer;
mod linear;
mod loops;
mod order;
mod quantized;
mod ranges;
mod resize;
mod running_totals;
mod sample;
mod scatter;
mod windows;

pub use double_word::{DoubleWord, Magnitude};
pub use einsum::einsum;
pub use fourier::Complex;
pub use loops::{MOST_UNROLLED, Shapes, Turn};
pub use ranges::Border;
pub use resize::{AxisResize, Coordinates, Filter, Rounding};
pub use sample::{Kernel, Taps};
pub use windows::{Extra, same_padding, with_ceil_mode};
