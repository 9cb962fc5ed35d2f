//! What version 0.1.0 (commit 4c91766) promised. If a change makes one of these tests fail, mend
//! the change: users' programs and files would fail in the same way.

mod command_line;
mod enums_and_defaults;
mod files;
mod non_exhaustive;
mod signatures;
mod traits;
