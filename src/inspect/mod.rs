//! Describes a model, whether or not it can be legalized.

pub mod accuracy_page;
pub mod json;
pub mod outline;
pub mod summary;
pub mod timing;
