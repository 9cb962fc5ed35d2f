//! The public types. `lib.rs` chooses which of their items are exported.

pub mod boundary;
mod c_header;
pub mod custom;
pub mod error;
pub mod graph;
pub mod model;
pub mod options;
pub mod port;
pub mod quantize;
pub mod report;
pub mod run;
pub mod surface;
pub mod tensor;
