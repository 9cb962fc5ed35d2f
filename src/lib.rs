//! Legalizes neural network graphs to standard TOSA 1.0, and runs them.
//!
//! [`legalize`] turns an ONNX, TFLite, TensorFlow or OneFlow model, or a TOSA file, into a verified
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
//! whose names start with `tosalize-`, may change in any.
#![deny(unsafe_code)]
#![warn(missing_docs)]

mod api;
#[doc(hidden)]
pub mod bindings;
mod check;
#[doc(hidden)]
pub mod cli;
mod driver;
mod formats;
mod import;
mod io;
mod report;

pub use api::custom;
pub use api::error::{Error, Problem};
pub use api::graph::Graph;
pub use api::model::Model;
pub use api::options::{IoLayout, Npu, Options, Target};
pub use api::port::{Port, Quantization, Size};
pub use api::quantize::{Activations, Calibration, Quantize};
pub use api::report::VerifyReport;
pub use api::run::{RunOptions, Runner, TimedStep};
use api::surface::Surface;
pub use api::tensor::{Element, Tensor, Tensors, load_npz, save_npz};
pub use check::{Agreement, CheckOptions, CheckReport, check};
pub use driver::{legalize, verify};
pub use formats::Format;
pub use tosalize_dialects::tosa::{Feature, Level};
pub use tosalize_dialects::{DType, ErrorKind};
