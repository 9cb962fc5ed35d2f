//! Turns keyword arguments into the library's options.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use tosalize::{
    Activations, Calibration, DType, Feature, IoLayout, Level, Npu, Options, Quantize, RunOptions,
    Target, bindings,
};

use crate::errors::unknown;
use crate::values::{Arrays, tensors};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    dims: BTreeMap<String, usize>,
    shapes: BTreeMap<String, Vec<usize>>,
    bind: Arrays,
    outputs: Vec<String>,
    input_nodes: Vec<(String, Option<String>)>,
    kv_cache: Option<usize>,
    kv_cache_variables: bool,
    pad_outputs: bool,
    weights: Option<PathBuf>,
    signature: Option<String>,
    dynamic: bool,
    quantized_io: bool,
    quantize: Option<String>,
    calibration: Option<Samples>,
    feedback: BTreeMap<String, String>,
    optimize: bool,
    io_layout: String,
    dump_passes: Option<PathBuf>,
    /// They give the sizes that nothing else does.
    examples: Arrays,
    target: TargetSettings,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct TargetSettings {
    profiles: Vec<String>,
    extensions: Option<Vec<String>>,
    level: String,
    target: Option<String>,
}

#[derive(FromPyObject)]
enum Samples {
    Path(PathBuf),
    /// It gives [`Arrays`].
    Iterator(Py<PyIterator>),
}

/// Whether to use the reference kernels, and the number of threads.
#[derive(Clone, Copy, PartialEq, FromPyObject)]
pub struct Execution(bool, Option<NonZeroUsize>);

impl Samples {
    fn calibration(self) -> Calibration {
        let samples = match self {
            Samples::Path(path) => return Calibration::from_path(path),
            Samples::Iterator(samples) => Arc::new(samples),
        };
        Calibration::from_fn(move || {
            let samples = Arc::clone(&samples);
            let next = move |py: Python| {
                let sample = samples.bind(py).clone().next()?;
                Some(sample.and_then(|arrays| tensors(arrays.extract()?)).map_err(Into::into))
            };
            std::iter::from_fn(move || Python::attach(&next))
        })
    }
}

impl Settings {
    pub fn options(self) -> PyResult<Options> {
        let mut options = Options::default();
        (options.dims, options.shapes) = (self.dims, self.shapes);
        (options.bind, options.outputs) = (tensors(self.bind)?, self.outputs);
        for (name, dtype) in self.input_nodes {
            let named = |dtype: String| {
                DType::from_name(&dtype).ok_or_else(|| unknown("element type", &dtype))
            };
            options.input_nodes.push((name, dtype.map(named).transpose()?));
        }
        (options.kv_cache, options.kv_cache_variables) = (self.kv_cache, self.kv_cache_variables);
        options.pad_outputs = self.pad_outputs;
        options.quantized_io = self.quantized_io;
        options.quantize = match (self.quantize.as_deref(), self.calibration) {
            (None, None) if self.feedback.is_empty() => None,
            (Some(name), Some(samples)) => {
                let activations = match name {
                    "int8" => Activations::Int8,
                    "int16" => Activations::Int16,
                    other => return Err(unknown("quantize", other)),
                };
                let mut quantize = Quantize::new(activations, samples.calibration());
                quantize.feedback = self.feedback;
                Some(quantize)
            }
            _ => {
                return Err(PyValueError::new_err(
                    "quantization needs both quantize= and calibration=",
                ));
            }
        };
        (options.weights, options.dynamic) = (self.weights, self.dynamic);
        (options.optimize, options.signature) = (self.optimize, self.signature);
        options.io_layout = match self.io_layout.as_str() {
            "source" => IoLayout::Source,
            "nhwc" => IoLayout::Nhwc,
            "channels-last" => IoLayout::ChannelsLast,
            other => return Err(unknown("io_layout", other)),
        };
        (options.dump_passes, options.target) = (self.dump_passes, self.target.target()?);
        bindings::take_sizes(&mut options, &tensors(self.examples)?);
        Ok(options)
    }
}

impl TargetSettings {
    pub fn target(self) -> PyResult<Target> {
        let mut target = Target::default();
        if !self.profiles.is_empty() || self.extensions.is_some() {
            let profiles = features("profile", self.profiles)?;
            let extensions = features("extension", self.extensions.unwrap_or_default())?;
            target = Target::with_only([profiles, extensions].concat());
        }
        target.level =
            Level::from_name(&self.level).ok_or_else(|| unknown("level", &self.level))?;
        if let Some(name) = &self.target {
            if target != Target::default() {
                return Err(PyValueError::new_err(
                    "target= sets the profiles, extensions and level",
                ));
            }
            let npu = Npu::ALL.iter().find(|npu| npu.to_string() == *name);
            target = Target::for_npu(*npu.ok_or_else(|| unknown("target", name))?);
        }
        Ok(target)
    }
}

fn features(kind: &str, names: Vec<String>) -> PyResult<Vec<Feature>> {
    let is_of_kind = |feature: &Feature| feature.is_profile() == (kind == "profile");
    let feature = |name: &String| {
        Feature::from_name(name).filter(is_of_kind).ok_or_else(|| unknown(kind, name))
    };
    names.iter().map(feature).collect()
}

impl Execution {
    pub fn options(self) -> RunOptions {
        let mut options = RunOptions::default();
        Execution(options.reference, options.threads) = self;
        options
    }
}
