//! The passes. Each is a function from graph to graph, and its module says what it needs, what it
//! guarantees, and whether it changes rounding.

mod batch_norm;
mod bounded;
mod decompose;
mod fit_device;
mod fit_integers;
mod fit_regions;
mod fit_shapes;
mod float_math;
mod fold_into_convolutions;
mod int64;
mod layout;
mod lower;
mod narrow;
mod quantization;
pub mod rebuild;
mod signedness;
mod sizes;
mod state;
mod tied_tables;
mod wide_integers;
mod widen;

pub use batch_norm::decompose_batch_norm;
pub use bounded::{PastLength, pad_to_bound};
pub use decompose::decompose;
pub use fit_device::fit_device;
pub use fit_integers::fit_integers;
pub use fit_regions::fit_regions;
pub use fit_shapes::fit_shapes;
pub use float_math::expand_float_math;
pub use fold_into_convolutions::fold_into_convolutions;
pub use layout::nchw_to_nhwc;
pub use lower::lower;
pub use narrow::narrow_64_bit_types;
pub use quantization::{
    Quantization, QuantizedCore, fuse_quantization, quantize_interface, refuse_floats,
};
pub use rebuild::normalize;
pub use signedness::normalize_signedness;
pub use sizes::compute_sizes;
pub use state::{State, keep_states};
use tosalize_dialects::Graph;
pub use wide_integers::split_wide_integers;
pub use widen::widen_missing_types;

use crate::{Outcome, Settings};

pub type Pass = fn(Graph, &Settings) -> Outcome<Graph>;
