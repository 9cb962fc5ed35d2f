//! What the commands and the Python package tell of a model: its parts, its accuracy and its times.

pub mod accuracy_page;
pub mod json;
pub mod outline;
pub mod summary;
pub mod timing;
