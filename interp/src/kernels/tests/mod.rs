//! Each check refuses what it is there for. A test starts from operands that are accepted, and
//! spoils one thing at a time.

mod fused;
mod kernel;
mod movement;
mod operands;
mod product;
mod window;
