//! Legalizes neural network graphs to standard TOSA 1.0, and runs them.
//!
//! [`legalize`] turns an ONNX, TensorFlow or OneFlow model, or a TOSA file, into a verified
//! [`Graph`], which can be saved in any [`Format`] or run on [`Tensor`]s. A refusal is an [`Error`]
//! that lists every [`Problem`] with its source node. [`check`] compares the result with another
//! engine's, and [`verify`] judges a TOSA file without refusing it.
//!
//! ```
//! use tosalize::{Options, RunOptions, Tensor, Tensors};
//!
//! let mut options = Options::default();
//! options.dims.insert("batch".into(), 1);
//! let graph = tosalize::legalize("examples/tiny_cnn.onnx", &options)?;
//!
//! # let folder = tempfile::tempdir()?;
//! graph.save(folder.path().join("tiny_cnn.tosa"))?;
//!
//! let image = Tensor::new(&[1, 3, 16, 16], vec![0.5f32; 3 * 16 * 16])?;
//! let outputs = graph.run(&Tensors::from([("image".into(), image)]), &RunOptions::default())?;
//! assert_eq!(outputs["scores"].shape(), [1, 10]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What these pages show keeps working in later releases. Items that they hide, and the crates
//! `tosalize-dialects`, `tosalize-interp` and `tosalize-legalize`, may change in any.
#![deny(unsafe_code)]
#![warn(missing_docs)]

mod boundary;
mod check;
#[doc(hidden)]
pub mod cli;
pub mod custom;
mod downloads;
mod error;
mod files;
mod formats;
mod graph;
mod import;
mod load;
mod model;
mod options;
mod other_formats;
mod outline;
mod port;
mod report;
mod run;
mod sample;
mod source;
mod summary;
mod tensor;

pub use check::{Agreement, CheckOptions, CheckReport, check};
pub use error::{Error, Problem};
pub use formats::Format;
pub use graph::Graph;
pub use load::{legalize, verify};
pub use model::Model;
pub use options::{IoLayout, Options, Target};
pub use port::{Port, Quantization, Size};
pub use report::VerifyReport;
pub use run::{RunOptions, Runner, TimedStep};
pub use tensor::{Element, Tensor, Tensors, load_npz, save_npz};
pub use tosalize_dialects::tosa::{Feature, Level};
pub use tosalize_dialects::{DType, ErrorKind};
