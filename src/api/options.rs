//! What the caller can choose about legalization.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use tosalize_dialects::nn::ChannelsLast;
use tosalize_dialects::tosa::{self, Device, Feature, Level};

use crate::api::quantize::Progress;
use crate::import::{CustomRules, FrontEnd, ImportOptions};
use crate::{DType, Quantize, Tensors};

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
    /// Whether those are of a call of the source model, and so in its layout.
    pub(crate) samples_are_of_source: bool,
    /// Inputs to freeze into constants, in the source model's layout.
    pub bind: Tensors,
    /// The tensors to compute, in place of the model's own outputs.
    pub outputs: Vec<String>,
    /// Tensors that become inputs, so that what computes them is left out. Each has the element
    /// type that the model gives it, unless one is named here.
    pub input_nodes: Vec<(String, Option<DType>)>,
    /// Gives a decoder a key-value cache for this many tokens. One static graph then serves every
    /// step: it takes `position`, the number of tokens in the cache, and makes its own mask.
    /// The part of a cache that holds no token yet must hold finite numbers, such as zeros.
    pub kv_cache: Option<usize>,
    /// Whether the caches are TOSA variables, and not inputs and outputs.
    pub kv_cache_variables: bool,
    /// Whether an output whose length depends on the data is padded with zeros to the greatest length
    /// that it can have. The output `NAME_count` is added after the model's own, with the real length
    /// of each such axis in i32.
    pub pad_outputs: bool,
    /// An `.npz` archive with the variables of a OneFlow job. The default is `variables.npz` beside
    /// the job.
    pub weights: Option<PathBuf>,
    /// Which of a TFLite file's signatures to take. The default is its first subgraph.
    pub signature: Option<String>,
    /// Whether sizes that are left open stay open. The graph then runs at any size, and is written
    /// as the TOSA 1.1 draft.
    pub dynamic: bool,
    /// Whether an open size for which the file has a default takes that, even with `dynamic`.
    pub(crate) takes_default_sizes: bool,
    /// Whether to fuse operators and to avoid transposes. Constants fold either way. The default is true.
    pub optimize: bool,
    /// The layout of images at the graph's inputs and outputs.
    pub io_layout: IoLayout,
    /// Whether a quantized model takes and returns its integers, without the first quantization and
    /// the last dequantization. [`Port::quantization`](crate::Port::quantization) tells what they mean.
    pub quantized_io: bool,
    /// Makes an integer model of a float one, or of what another quantizer left in float.
    pub quantize: Option<Quantize>,
    pub(crate) progress: Progress,
    /// What the graph may use. A graph that needs more is refused.
    pub target: Target,
    /// A folder in which to save the graph after each pass, in the text form.
    pub dump_passes: Option<PathBuf>,
    pub(crate) rules: CustomRules,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            dims: BTreeMap::new(),
            shapes: BTreeMap::new(),
            sample_shapes: BTreeMap::new(),
            samples_are_of_source: false,
            bind: Tensors::new(),
            outputs: vec![],
            input_nodes: vec![],
            kv_cache: None,
            kv_cache_variables: false,
            pad_outputs: false,
            weights: None,
            signature: None,
            dynamic: false,
            takes_default_sizes: false,
            optimize: true,
            io_layout: IoLayout::Source,
            quantized_io: false,
            quantize: None,
            progress: Progress::default(),
            target: Target::default(),
            dump_passes: None,
            rules: CustomRules::default(),
        }
    }
}

impl Options {
    /// `inspect` keeps sizes open too, but takes the defaults that a file has for them.
    pub(crate) fn asks_for_dynamic(&self) -> bool {
        self.dynamic && !self.takes_default_sizes
    }

    /// Takes the sizes that are left open from these inputs, unless they are to stay open.
    pub(crate) fn sample(&mut self, inputs: &Tensors) {
        let shapes = inputs.iter().map(|(name, tensor)| (name.clone(), tensor.shape().into()));
        if !self.dynamic && !inputs.is_empty() {
            (self.sample_shapes, self.samples_are_of_source) = (shapes.collect(), false);
        }
    }

    pub(crate) fn has_integer_ports(&self) -> bool {
        self.quantized_io || self.target.npu.is_some()
    }

    pub(crate) fn for_import(&self, front_end: &FrontEnd) -> ImportOptions {
        let name = |name: &String| (front_end.tensor_name)(name).to_owned();
        ImportOptions {
            dims: self.dims.clone(),
            shapes: self.shapes.iter().map(|(key, shape)| (name(key), shape.clone())).collect(),
            sample_shapes: self.sample_shapes.clone(),
            samples: if self.samples_are_of_source {
                ChannelsLast::None
            } else {
                self.io_layout.channels_last()
            },
            bind: self.bind.iter().map(|(key, tensor)| (name(key), tensor.0.clone())).collect(),
            outputs: self.outputs.iter().map(name).collect(),
            input_nodes: self.input_nodes.iter().map(|(key, dtype)| (name(key), *dtype)).collect(),
            kv_cache: self.kv_cache,
            kv_cache_variables: self.kv_cache_variables,
            pad_outputs: self.pad_outputs,
            is_quantized: self.quantize.is_some(),
            asks_for_dynamic: self.asks_for_dynamic(),
            follows_quantizers: self.has_integer_ports(),
            dynamic: self.dynamic,
            takes_default_sizes: self.takes_default_sizes || !self.dynamic,
            target: self.target.for_lowering(),
            custom_rules: self.rules.clone(),
        }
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
    /// As `Nhwc`, and also for the sequences and volumes of 1-d and 3-d convolutions. Each input
    /// and output of rank 3 to 5 has its second axis moved to the end.
    ChannelsLast,
}

impl IoLayout {
    /// For a source model that has its channels first.
    pub(crate) fn channels_last(self) -> ChannelsLast {
        match self {
            IoLayout::Source => ChannelsLast::None,
            IoLayout::Nhwc => ChannelsLast::Images,
            IoLayout::ChannelsLast => ChannelsLast::All,
        }
    }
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
    /// The NPU whose compiler must take the graph, and for which its operators are chosen. A model
    /// then takes and returns its integers, as with [`Options::quantized_io`].
    pub npu: Option<Npu>,
}

/// A family of NPUs, as Vela compiles for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Npu {
    /// Arm's Ethos-U55.
    EthosU55,
    /// Arm's Ethos-U65.
    EthosU65,
    /// Arm's Ethos-U85.
    EthosU85,
}

impl Npu {
    /// Every NPU. Later releases may have more.
    pub const ALL: &[Npu] = &[Npu::EthosU55, Npu::EthosU65, Npu::EthosU85];

    fn name_and_device(self) -> (&'static str, &'static Device) {
        match self {
            Npu::EthosU55 => ("ethos-u55", &Device::ETHOS_U55),
            Npu::EthosU65 => ("ethos-u65", &Device::ETHOS_U65),
            Npu::EthosU85 => ("ethos-u85", &Device::ETHOS_U85),
        }
    }
}

/// As in `ethos-u55`.
impl fmt::Display for Npu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name_and_device().0)
    }
}

impl Default for Target {
    fn default() -> Target {
        use Feature::*;
        // Not `Feature::ALL`: a feature that is added later must not change what a caller gets.
        let features = BTreeSet::from([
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
        ]);
        Target { features, level: Level::EightK, npu: None }
    }
}

impl Target {
    /// The target at level 8K with just these features, and with both profiles if none is named.
    /// [`Feature::Int64`] alone is added to the default target.
    pub fn with_only(features: impl IntoIterator<Item = Feature>) -> Target {
        let mut features = BTreeSet::from_iter(features);
        if features.iter().eq(&[Feature::Int64]) {
            features.extend(Target::default().features);
        }
        if !features.iter().any(|feature| feature.is_profile()) {
            features.extend([Feature::ProInt, Feature::ProFp]);
        }
        Target { features, level: Level::EightK, npu: None }
    }

    /// The integer profile, with the extensions that this NPU has.
    pub fn for_npu(npu: Npu) -> Target {
        use Feature::*;
        let features = [ProInt, Int16, Int4, DoubleRound, Variable];
        Target { npu: Some(npu), ..Target::with_only(features) }
    }

    /// What a graph is judged against. The features decide which parts of the draft it may use.
    pub(crate) fn for_verifying(&self) -> tosa::Target {
        let target = tosa::Target { version: tosa::Version::V1_1Draft, ..self.for_lowering() };
        // The default is not to make i64, but it takes a file that has it.
        if self.features == Target::default().features {
            target.with(Feature::Int64)
        } else {
            target
        }
    }

    /// Even a dynamic graph is lowered to TOSA 1.0, which it is again once its sizes are fixed.
    pub(crate) fn for_lowering(&self) -> tosa::Target {
        let features = self.features.iter().copied().collect();
        let device = self.npu.map_or(&Device::GENERIC, |npu| npu.name_and_device().1);
        tosa::Target { version: tosa::Version::V1_0, features, level: self.level, device }
    }
}
