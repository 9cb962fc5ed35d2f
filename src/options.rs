//! What the caller can choose about legalization.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tosalize_dialects::tosa::{self, Feature, Level};

use crate::Tensors;
use crate::custom::Rules;

/// How to legalize a model. Start from `Options::default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The value of each named size, such as `batch`.
    pub dims: BTreeMap<String, usize>,
    /// The whole shape of an input, in the source model's layout.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The shapes of the tensors that the graph will be run on, in the layout of `io_layout`. They
    /// give the sizes that the model, `dims` and `shapes` leave open.
    pub(crate) sample_shapes: BTreeMap<String, Vec<usize>>,
    /// Inputs to freeze into constants, in the source model's layout.
    pub bind: Tensors,
    /// The tensors to compute, in place of the model's own outputs.
    pub outputs: Vec<String>,
    /// An `.npz` archive with the variables of a OneFlow job. The default is `variables.npz` beside
    /// the job.
    pub weights: Option<PathBuf>,
    /// Whether sizes that are left open stay open. The graph then runs at any size, and is written
    /// as the TOSA 1.1 draft.
    pub dynamic: bool,
    /// Whether to fold and fuse operators and to avoid transposes. The default is true.
    pub optimize: bool,
    /// The layout of images at the graph's inputs and outputs.
    pub io_layout: IoLayout,
    /// Whether a quantized model takes and returns its integers, without the first quantization and
    /// the last dequantization. [`Port::quantization`](crate::Port::quantization) tells what they mean.
    pub quantized_io: bool,
    /// What the graph may use. A graph that needs more is refused.
    pub target: Target,
    /// A folder in which to save the graph after each pass, in the text form.
    pub dump_passes: Option<PathBuf>,
    pub(crate) rules: Rules,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            dims: BTreeMap::new(),
            shapes: BTreeMap::new(),
            sample_shapes: BTreeMap::new(),
            bind: Tensors::new(),
            outputs: vec![],
            weights: None,
            dynamic: false,
            optimize: true,
            io_layout: IoLayout::Source,
            quantized_io: false,
            target: Target::default(),
            dump_passes: None,
            rules: Rules::default(),
        }
    }
}

impl Options {
    /// Takes the sizes that are left open from these inputs, unless they are to stay open.
    pub(crate) fn sample(&mut self, inputs: &Tensors) {
        let shapes = inputs.iter().map(|(name, tensor)| (name.clone(), tensor.shape().into()));
        self.sample_shapes.extend(shapes.filter(|_| !self.dynamic));
    }
}

/// The layout of images at a graph's inputs and outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IoLayout {
    /// As in the source model.
    #[default]
    Source,
    /// Channels last, as TOSA computes, which saves the transposes at the interface.
    Nhwc,
}

/// What an implementation of TOSA supports. The default is both profiles and every extension of
/// TOSA 1.0, and the draft's `shape`, at level 8K.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The profiles and extensions.
    pub features: BTreeSet<Feature>,
    /// The limits on sizes.
    pub level: Level,
}

impl Default for Target {
    fn default() -> Target {
        use Feature::*;
        // Not `Feature::ALL`: a feature that is added later must not change what a caller gets.
        Target::with_only([
            ProInt,
            ProFp,
            Int16,
            Int4,
            Bf16,
            Fp8E4M3,
            Fp8E5M2,
            Fft,
            Variable,
            ControlFlow,
            Dynamic,
            DoubleRound,
            InexactRound,
            Shape,
        ])
    }
}

impl Target {
    /// The target at level 8K with just these features, and with both profiles if none is named.
    pub fn with_only(features: impl IntoIterator<Item = Feature>) -> Target {
        let mut features = BTreeSet::from_iter(features);
        if !features.iter().any(|feature| feature.is_profile()) {
            features.extend([Feature::ProInt, Feature::ProFp]);
        }
        Target { features, level: Level::EightK }
    }

    /// What a graph is judged against. The features decide which parts of the draft it may use.
    pub(crate) fn for_verifying(&self) -> tosa::Target {
        tosa::Target { version: tosa::Version::V1_1Draft, ..self.for_lowering() }
    }

    /// Even a dynamic graph is lowered to TOSA 1.0, which it is again once its sizes are fixed.
    pub(crate) fn for_lowering(&self) -> tosa::Target {
        let features = self.features.iter().copied().collect();
        tosa::Target { version: tosa::Version::V1_0, features, level: self.level }
    }
}
