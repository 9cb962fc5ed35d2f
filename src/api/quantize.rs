//! What the caller can choose about quantization.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Tensors;

/// How to turn a float model into an integer one. Weights get 8 bits.
///
/// ```
/// use tosalize::{Activations, Calibration, Options, Quantize};
///
/// let calibration = Calibration::from_path("examples/tiny_cnn_samples.npz");
/// let mut options = Options::default();
/// options.quantize = Some(Quantize::new(Activations::Int8, calibration));
/// let graph = tosalize::legalize("examples/tiny_cnn.onnx", &options)?;
/// assert!(graph.signal_to_noise()["scores"] > 30.0);
/// # Ok::<(), tosalize::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantize {
    /// The width of the activations.
    pub activations: Activations,
    /// The inputs on which ranges and errors are measured.
    pub calibration: Calibration,
    /// For each output that the caller will feed back, the input whose scale it shares.
    pub feedback: BTreeMap<String, String>,
}

impl Quantize {
    /// With no feedback.
    pub fn new(activations: Activations, calibration: Calibration) -> Quantize {
        Quantize { activations, calibration, feedback: BTreeMap::new() }
    }
}

/// The width of a quantized model's activations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// 8 bits for at least nine tenths of the multiply-accumulates, and 16 elsewhere where that pays.
    Int8,
    /// 16 bits, but where the target has no such product, which a note tells.
    Int16,
}

/// Samples of a model's inputs, in the source's layout. They are read once, one at a time.
#[derive(Clone)]
pub struct Calibration(pub(crate) SampleSource);

pub(crate) type Batches =
    Box<dyn Iterator<Item = Result<Tensors, Box<dyn std::error::Error + Send + Sync>>>>;

#[derive(Clone)]
pub(crate) enum SampleSource {
    Path(PathBuf),
    Batches(Arc<dyn Fn() -> Batches + Send + Sync>),
}

impl Calibration {
    /// An `.npz` archive with an array for each input, whose first axis counts the samples. Or a
    /// folder with an `.npz` or `.npy` file for each sample.
    pub fn from_path(path: impl Into<PathBuf>) -> Calibration {
        Calibration(SampleSource::Path(path.into()))
    }

    /// Each quantization calls `samples` once. An error in the sequence stops it.
    pub fn from_fn<S>(samples: impl Fn() -> S + Send + Sync + 'static) -> Calibration
    where
        S: IntoIterator<Item = Result<Tensors, Box<dyn std::error::Error + Send + Sync>>> + 'static,
    {
        Calibration(SampleSource::Batches(Arc::new(move || Box::new(samples().into_iter()))))
    }
}

impl fmt::Debug for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            SampleSource::Path(path) => f.debug_tuple("Calibration").field(path).finish(),
            SampleSource::Batches(_) => f.debug_tuple("Calibration").finish_non_exhaustive(),
        }
    }
}

/// Is told what long work is doing.
#[derive(Clone)]
pub(crate) struct Progress(pub Arc<dyn Fn(String) + Send + Sync>);

impl Default for Progress {
    fn default() -> Progress {
        Progress(Arc::new(drop))
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Progress")
    }
}
