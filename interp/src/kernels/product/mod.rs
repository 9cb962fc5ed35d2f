//! Convolutions and matrix products, which all end in one `microkernel` over packed `panels`.

mod attention;
mod direct;
mod microkernel;
mod pack;
mod panels;
mod tiling;
mod transforms;
mod winograd;

pub use attention::Attention;
pub use direct::Product;
pub use pack::Pack;
pub use panels::PackedMatrices;
pub use winograd::Winograd;
