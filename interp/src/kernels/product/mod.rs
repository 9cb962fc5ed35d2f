//! Convolutions and matrix products, most of which end in one `microkernel` over packed `panels`.

mod attention;
mod blocks;
mod bytes;
mod direct;
mod expansion;
mod in_place;
mod microkernel;
mod pack;
mod panels;
mod tiling;
mod transforms;
mod winograd;

pub use attention::Attention;
pub use blocks::{BlockProduct, Levels};
pub use bytes::ByteTerms;
pub use direct::Product;
pub use expansion::Expansion;
pub use in_place::InPlaceProduct;
pub use pack::Pack;
pub use panels::PackedMatrices;
pub use winograd::Winograd;
