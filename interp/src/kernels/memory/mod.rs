//! Buffers, places in them, and each thread's working memory.

mod allocation;
mod buffers;
mod overlap;
mod place;
mod scratch;

pub use allocation::{Allocation, CACHE_LINE, ISOLATES_BUFFERS};
pub use buffers::Memory;
pub use place::Place;
pub use scratch::{LaneBuffer, LaneRows, Scratch};
