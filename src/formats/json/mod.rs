//! TOSA JSON: the schema's tables as `flatc` spells them.

mod read;
mod write;

pub use read::{keys, read, with_quoted_names};
pub use write::write;
