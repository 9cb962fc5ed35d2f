//! The intermediate representation of tosalize: types, constants, graphs, and the `nn` and `tosa`
//! operator sets with their type rules. It knows no framework and no file.
#![forbid(unsafe_code)]

mod constant;
mod diagnostic;
mod dim;
mod dtype;
mod graph;
mod guard;
pub mod nn;
mod remedy;
mod scalar;
pub mod strided;
mod tensor;
pub mod text;
pub mod tosa;
mod types;
pub mod verify;

pub use constant::Constant;
pub use diagnostic::{Diagnostic, ErrorKind, Note, Origin, Result};
pub use dim::{Dim, DimForm, gcd};
pub use dtype::DType;
pub use graph::{Graph, Node, NodeId, Op, Port, Uses, Value};
pub use guard::{Guard, Guards};
pub use remedy::{Assignment, Phrase, Remedy, Setting};
pub use scalar::Scalar;
pub use tensor::{Tensor, check_memory, element_count};
pub use types::{Few, Listed, Shape, Type, abridged};
