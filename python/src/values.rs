//! Converts between the library's types and the plain values that cross into Python.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyIterator};
use tosalize::{Activations, Calibration, Quantize};
use tosalize::{DType, Error, IoLayout, Level, Model, Options, Problem, RunOptions, Target};
use tosalize::{ErrorKind, Feature, Npu, Surface, Tensor, Tensors};

/// The element type, the shape and the bytes, by name.
pub type Arrays = BTreeMap<String, (String, Vec<usize>, PyBackedBytes)>;
pub type Results = Vec<(String, String, Vec<usize>, Py<PyByteArray>)>;
/// The name, the element type in the source and in TOSA, and the shape.
pub type Port = (String, String, String, Vec<Size>, Option<(f32, i32)>);

#[derive(IntoPyObject)]
pub enum Size {
    Fixed(usize),
    Symbolic(String),
}

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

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

impl Source {
    /// A file is copied, since a notebook often exports over it while an earlier graph lives.
    pub fn model(self) -> Result<Model, Error> {
        match self {
            Source::Bytes(bytes) => Ok(Model::from_bytes(&*bytes)),
            Source::Path(path) => Model::copied_from(path),
        }
    }
}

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
        if !self.profiles.is_empty() || self.extensions.is_some() {
            let profiles = features("profile", self.profiles)?;
            let extensions = features("extension", self.extensions.unwrap_or_default())?;
            options.target = Target::with_only([profiles, extensions].concat());
        }
        options.target.level =
            Level::from_name(&self.level).ok_or_else(|| unknown("level", &self.level))?;
        if let Some(name) = &self.target {
            if options.target != Target::default() {
                return Err(PyValueError::new_err(
                    "target= sets the profiles, extensions and level",
                ));
            }
            let npu = Npu::ALL.iter().find(|npu| npu.to_string() == *name);
            options.target = Target::for_npu(*npu.ok_or_else(|| unknown("target", name))?);
        }
        Ok(options)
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

pub fn tensors(arrays: Arrays) -> PyResult<Tensors> {
    let tensor = |(name, (dtype, shape, bytes)): (String, (String, Vec<usize>, PyBackedBytes))| {
        let dtype = DType::from_name(&dtype).ok_or_else(|| unknown("element type", &dtype))?;
        Ok((name, Tensor::from_bytes(dtype, &shape, bytes.to_vec()).map_err(raised)?))
    };
    arrays.into_iter().map(tensor).collect()
}

pub fn results(py: Python, ports: &[tosalize::Port], outputs: &Tensors) -> Results {
    let result = |port: &tosalize::Port| {
        let tensor = &outputs[&port.name];
        let bytes = PyByteArray::new(py, tensor.bytes()).unbind();
        (port.name.clone(), tensor.dtype().to_string(), tensor.shape().into(), bytes)
    };
    ports.iter().map(result).collect()
}

pub fn port(port: &tosalize::Port) -> Port {
    let size =
        |size: &tosalize::Size| size.fixed().map_or(Size::Symbolic(size.to_string()), Size::Fixed);
    let shape = port.shape.iter().map(size).collect();
    let quantization = port.quantization.map(|stored| (stored.scale, stored.zero_point));
    (port.name.clone(), port.dtype.to_string(), port.tosa_dtype.to_string(), shape, quantization)
}

pub fn raised(error: Error) -> PyErr {
    fn fields(problem: &Problem) -> (&str, Option<&str>, Option<&str>, Option<&str>) {
        (problem.message(), problem.node(), problem.operator(), problem.remedy())
    }
    let error = error.worded_for(Surface::Python);
    let problems: Vec<_> = error.problems().iter().map(fields).collect();
    Python::attach(|py| {
        let exception = py.import("tosalize._errors").and_then(|errors| {
            let class = errors.getattr(exception_name(error.kind()))?;
            errors.call_method1("exception", (class, error.to_string(), problems))
        });
        exception.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// A class of `tosalize._errors`.
fn exception_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Io => "FileError",
        ErrorKind::Invalid => "InvalidModelError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::NotStatic => "NotStaticError",
        ErrorKind::Limit => "LimitError",
        ErrorKind::Argument => "ArgumentError",
        ErrorKind::Undefined => "UndefinedResultError",
        ErrorKind::Mismatch => "MismatchError",
        _ => "Error",
    }
}

fn unknown(what: &str, value: &str) -> PyErr {
    PyValueError::new_err(format!("{value:?} is no {what} that tosalize knows"))
}
