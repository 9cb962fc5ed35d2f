//! Describes a model, whether or not it can be legalized.

pub mod outline;
pub mod summary;
