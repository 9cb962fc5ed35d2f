//! The flags that several commands share, and the library options that they stand for.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use crate::{
    Activations, Calibration, DType, Feature, Format, Graph, IoLayout, Level, Model, Npu, Options,
    Quantize, RunOptions, Target, Tensor, Tensors,
};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console::Console;
use super::{Failure, Opener};
use crate::api::tensor::load_npz_in_part;
use crate::io::files::FilesRead;

#[derive(Args)]
pub struct ModelArgs {
    /// A framework's model, or a TOSA graph as .tosa, .json or .txt
    model: PathBuf,
    /// The model as the host has opened it.
    #[arg(skip)]
    opened: Option<Model>,
    /// Give a named size its value
    #[arg(long, value_name = "NAME=N", value_parser = dim, help_heading = "Model")]
    dim: Vec<(String, usize)>,
    /// Give an input its shape, as in image=1x3x224x224
    #[arg(long, value_name = "INPUT=SHAPE", value_parser = shape, help_heading = "Model")]
    shape: Vec<(String, Vec<usize>)>,
    /// Freeze an input into a constant
    #[arg(long, value_name = "INPUT=X.npy", value_parser = named_file, help_heading = "Model")]
    bind: Vec<(String, PathBuf)>,
    /// Compute this tensor in place of the model's outputs
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    output_node: Vec<String>,
    /// Make this tensor an input, and leave out what computes it. TYPE is as in f32 or i64
    #[arg(long, value_name = "NAME[=TYPE]", value_parser = input_node, help_heading = "Model")]
    input_node: Vec<(String, Option<DType>)>,
    /// Give a decoder a cache for N tokens, so that one static graph serves every step. Start it with zeros
    #[arg(long, value_name = "N", help_heading = "Model")]
    kv_cache: Option<usize>,
    /// Keep that cache in TOSA variables, in place of inputs and outputs
    #[arg(long, requires = "kv_cache", help_heading = "Model")]
    kv_cache_variables: bool,
    /// Pad each output whose length depends on the data with zeros, and add the output NAME_count
    #[arg(long, help_heading = "Model")]
    pad_outputs: bool,
    /// The variables of a OneFlow job [default: variables.npz beside it]
    #[arg(long, value_name = "FILE.npz", help_heading = "Model")]
    weights: Option<PathBuf>,
    /// Which signature of a TFLite file or a SavedModel to take [default: the main one]
    #[arg(long, value_name = "NAME", help_heading = "Model")]
    signature: Option<String>,
    /// Keep the sizes that are left open, which needs the TOSA 1.1 draft
    #[arg(long, help_heading = "Model")]
    dynamic: bool,
    /// Lower each operator on its own, without fusing. Constants still fold
    #[arg(long, help_heading = "Model")]
    no_optimize: bool,
    /// The layout of image inputs and outputs
    #[arg(long, value_name = "LAYOUT", default_value = "source", help_heading = "Model")]
    #[arg(value_parser = io_layout())]
    io_layout: IoLayout,
    /// Take and return the integers of a quantized model, in place of floats
    #[arg(long, help_heading = "Model")]
    quantized_io: bool,
    /// Save the graph after each pass, as text, in this folder
    #[arg(long, value_name = "DIR", help_heading = "Model")]
    dump_passes: Option<PathBuf>,
    #[command(flatten)]
    quantize: QuantizeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Args)]
struct QuantizeArgs {
    /// Make an integer model of a float one, with 8-bit weights and these activations
    #[arg(long, value_name = "TYPE", requires = "calibration", help_heading = "Quantization")]
    #[arg(value_parser = one_of([("int8", Activations::Int8), ("int16", Activations::Int16)]))]
    quantize: Option<Activations>,
    /// Real inputs: an .npz whose arrays count the samples first, or a folder of .npz or .npy files
    #[arg(long, value_name = "SAMPLES", requires = "quantize", help_heading = "Quantization")]
    calibration: Option<PathBuf>,
    /// Give an output the scale of the input that it will be fed back to
    #[arg(long, value_name = "OUTPUT=INPUT", requires = "quantize", value_parser = two_names)]
    #[arg(help_heading = "Quantization")]
    feedback: Vec<(String, String)>,
}

impl QuantizeArgs {
    fn quantize(&self) -> Result<Option<Quantize>, Failure> {
        let feedback = once_each("--feedback", &self.feedback)?;
        let given = self.quantize.zip(self.calibration.as_ref().map(Calibration::from_path));
        Ok(given.map(|(activations, calibration)| Quantize { activations, calibration, feedback }))
    }
}

#[derive(Args)]
pub struct TargetArgs {
    /// Make integer-only TOSA that Vela places wholly on this NPU. It implies --quantized-io
    #[arg(long, value_name = "NPU", conflicts_with_all = ["profile", "extension", "level"])]
    #[arg(help_heading = "Target", value_parser = npu())]
    target: Option<Npu>,
    /// Allow only these profiles, and only the extensions that are named [default: both]
    #[arg(long, value_delimiter = ',', value_parser = feature(true), help_heading = "Target")]
    profile: Vec<Feature>,
    /// Allow only these extensions [default: all, unless a profile is named]
    #[arg(long, value_delimiter = ',', value_parser = feature(false), help_heading = "Target")]
    extension: Vec<Feature>,
    /// The limits on sizes
    #[arg(long, default_value = "8k", ignore_case = true, help_heading = "Target")]
    #[arg(value_parser = one_of([("8k", Level::EightK), ("none", Level::None)]))]
    level: Level,
}

#[derive(Args)]
pub struct ExecutionArgs {
    /// An archive with the input tensors
    #[arg(long, value_name = "X.npz")]
    inputs: Option<PathBuf>,
    /// One input tensor, as .npy or as an ONNX .pb, which takes precedence over the archive's
    #[arg(long, value_name = "NAME=X.npy", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// Use the slow kernels that follow the specification and check its REQUIRE rules
    #[arg(long)]
    reference: bool,
    /// The number of threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl ModelArgs {
    pub fn open_with(&mut self, open: Opener) -> Result<(), Failure> {
        self.opened = Some(open(&self.model, &mut self.signature).map_err(Failure::Verdict)?);
        Ok(())
    }

    pub fn source(&self) -> Model {
        self.opened.clone().unwrap_or_else(|| Model::from(&self.model))
    }

    /// Sizes that no flag gives are taken from `inputs`.
    pub fn options(&self, inputs: &Tensors) -> Result<Options, Failure> {
        let mut options = Options {
            dims: once_each("--dim", &self.dim)?,
            shapes: once_each("--shape", &self.shape)?,
            bind: load_each("--bind", &self.bind)?,
            outputs: self.output_node.clone(),
            input_nodes: self.input_node.clone(),
            kv_cache: self.kv_cache,
            kv_cache_variables: self.kv_cache_variables,
            pad_outputs: self.pad_outputs,
            weights: self.weights.clone(),
            signature: self.signature.clone(),
            dynamic: self.dynamic,
            optimize: !self.no_optimize,
            io_layout: self.io_layout,
            quantized_io: self.quantized_io,
            quantize: self.quantize.quantize()?,
            target: self.target.target(),
            dump_passes: self.dump_passes.clone(),
            ..Options::default()
        };
        options.sample(inputs);
        Ok(options)
    }

    pub fn legalize(&self, inputs: &Tensors, console: &Console) -> Result<Graph, Failure> {
        let options = self.options(inputs)?;
        let graph = console.reporting("legalizing", |progress| {
            crate::legalize(self.source(), &Options { progress, ..options })
        })?;
        graph.notes().iter().for_each(|note| console.note(note));
        Ok(graph)
    }
}

impl TargetArgs {
    pub fn target(&self) -> Target {
        if let Some(npu) = self.target {
            return Target::for_npu(npu);
        }
        let named = [&self.profile[..], &self.extension].concat();
        let target = if named.is_empty() { Target::default() } else { Target::with_only(named) };
        Target { level: self.level, ..target }
    }
}

impl ExecutionArgs {
    pub fn inputs(&self, console: &Console) -> Result<Tensors, Failure> {
        let archive = self.inputs.as_ref().map(|path| load_archive(path, console));
        let mut inputs = archive.transpose()?.unwrap_or_default();
        inputs.extend(load_each("--input", &self.input)?);
        Ok(inputs)
    }

    pub fn options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.reference = self.reference;
        options.threads = self.threads.and_then(|count| NonZeroUsize::new(count.into()));
        options
    }
}

/// The arrays that are tensors, with a note for each other one.
pub fn load_archive(path: &Path, console: &Console) -> Result<Tensors, Failure> {
    let (tensors, left_out) = load_npz_in_part(path)?;
    for problem in left_out {
        console.note(format_args!("{}: {problem}, so it is left out", path.display()));
    }
    Ok(tensors)
}

/// The file that `-o` names, or `None` for standard output.
pub fn output_file(output: &Path) -> Option<&Path> {
    (output != Path::new("-")).then_some(output)
}

pub fn refuse_to_replace(output: &Path, inputs: &FilesRead) -> Result<(), Failure> {
    match inputs.contains(output) {
        true => Err(Failure::Usage(format!(
            "{} is an input, and would be lost: choose another name for the output",
            output.display()
        ))),
        false => Ok(()),
    }
}

fn once_each<T: Clone + PartialEq>(
    flag: &str,
    pairs: &[(String, T)],
) -> Result<BTreeMap<String, T>, Failure> {
    let values: BTreeMap<_, _> = pairs.iter().cloned().collect();
    match pairs.iter().find(|(name, value)| values[name] != *value) {
        Some((name, _)) => Err(Failure::Usage(format!("{flag} gives {name:?} two values"))),
        None => Ok(values),
    }
}

fn load_each(flag: &str, files: &[(String, PathBuf)]) -> Result<Tensors, Failure> {
    let files = once_each(flag, files)?.into_iter();
    files.map(|(name, path)| Ok((name, Tensor::load(path)?))).collect()
}

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (impl Into<String>, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<(String, T)> =
        choices.into_iter().map(|(name, value)| (name.into(), value)).collect();
    PossibleValuesParser::new(choices.iter().map(|choice| choice.0.clone())).try_map(move |name| {
        let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&name));
        found.map(|choice| choice.1).ok_or("no such choice")
    })
}

fn io_layout() -> impl TypedValueParser<Value = IoLayout> {
    one_of([
        ("source", IoLayout::Source),
        ("nhwc", IoLayout::Nhwc),
        ("channels-last", IoLayout::ChannelsLast),
    ])
}

fn npu() -> impl TypedValueParser<Value = Npu> {
    one_of(Npu::ALL.iter().map(|&npu| (npu.to_string(), npu)))
}

pub fn format() -> impl TypedValueParser<Value = Format> {
    one_of(Format::NAMED)
}

fn feature(profiles: bool) -> impl Fn(&str) -> Result<Feature, String> + Clone {
    move |text| {
        let is_wanted = |feature: &Feature| feature.is_profile() == profiles;
        let names: Vec<_> =
            Feature::ALL.iter().copied().filter(is_wanted).map(|f| f.to_string()).collect();
        Feature::from_name(text)
            .filter(is_wanted)
            .ok_or(format!("choose from {}", names.join(", ")))
    }
}

fn dim(text: &str) -> Result<(String, usize), String> {
    let (name, value) = text.rsplit_once('=').ok_or("write it as NAME=N")?;
    Ok((name.into(), size(value)?))
}

/// A name may hold `=` too, so only the name of a type is split off.
fn input_node(text: &str) -> Result<(String, Option<DType>), Infallible> {
    let typed =
        text.rsplit_once('=').and_then(|(name, dtype)| Some((name, DType::from_name(dtype)?)));
    Ok(typed.map_or((text.into(), None), |(name, dtype)| (name.into(), Some(dtype))))
}

fn two_names(text: &str) -> Result<(String, String), &'static str> {
    let (output, input) = text.split_once('=').ok_or("write it as OUTPUT=INPUT")?;
    Ok((output.into(), input.into()))
}

fn shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (name, sizes) = text.rsplit_once('=').ok_or("write it as INPUT=1x3x224x224")?;
    let sizes = if sizes.is_empty() { Ok(vec![]) } else { sizes.split('x').map(size).collect() };
    Ok((name.into(), sizes?))
}

fn size(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| format!("{text:?} is not a size"))
}

/// Both a name and a path may hold `=`, so the split is at the first one that a file follows.
fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let splits = text.match_indices('=').map(|(at, _)| (text[..at].into(), text[at + 1..].into()));
    let mut splits: Vec<(String, PathBuf)> = splits.collect();
    splits.sort_by_key(|(_, path)| !path.exists());
    splits.into_iter().next().ok_or("write it as NAME=FILE.npy")
}
