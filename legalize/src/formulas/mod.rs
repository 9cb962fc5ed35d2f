//! Operators that front ends share, written in terms of `nn`. Most are methods of [`crate::Val`].

mod activations;
mod bits;
mod blocks;
mod double_word;
mod einsum;
mod elementary;
mod fourier;
mod gather;
pub mod integer;
mod linear;
mod loops;
mod norms;
mod order;
mod quantized;
mod ranges;
mod resize;
mod running_totals;
mod sample;
mod scatter;
mod strided_slice;
mod suppression;
mod windows;

pub use blocks::{batch_to_space, space_to_batch};
pub use double_word::{DoubleWord, Magnitude};
pub use einsum::einsum;
pub use fourier::Complex;
pub use gather::non_zero_positions;
pub use loops::{MOST_UNROLLED, Shapes, Turn};
pub use norms::{LayerNorm, layer_norm};
pub use ranges::Border;
pub use resize::{AxisResize, Coordinates, Filter, Rounding, is_legal_resize, resize_step};
pub use sample::{Kernel, Taps};
pub use strided_slice::{SliceEntry, strided_slice};
pub use suppression::suppress_non_maxima;
pub use windows::{Extra, same_padding, with_ceil_mode};
