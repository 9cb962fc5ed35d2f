//! A legal TOSA graph.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tosalize_dialects::tosa::{Target as TosaTarget, sizes};
use tosalize_dialects::verify::verify_tosa;
use tosalize_dialects::{DType, Graph as Ir, Node, Note, Op, Origin, Result, abridged, problem};
use tosalize_dialects::{Setting, remedy};
use tosalize_interp::plan::Plan;
use tosalize_legalize::passes;
use tosalize_quantize::Accuracy;

use crate::api::boundary::SourceTypes;
use crate::api::c_header::{self, Golden};
use crate::formats::{self, FileVersion};
use crate::io::files;
use crate::io::files::FilesRead;
use crate::report::accuracy_page;
use crate::{
    Error, Format, Options, Port, Quantization, RunOptions, Runner, Size, Target, Tensors,
    VerifyReport,
};

/// A verified TOSA graph, made by [`legalize`](crate::legalize). Clones share the weights.
#[derive(Clone)]
pub struct Graph {
    /// It may hold overflow checks, which are run but not written.
    pub(crate) ir: Ir,
    /// `ir` without those checks, if that is another graph.
    plain: Arc<OnceLock<Option<Ir>>>,
    pub(crate) path: PathBuf,
    /// The other files that the model was read from.
    pub(crate) data_files: FilesRead,
    /// Whether the file was TOSA already, so that the source's types are not known.
    pub(crate) is_from_tosa: bool,
    pub(crate) version: FileVersion,
    target: TosaTarget,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    notes: Vec<String>,
    pub(crate) accuracy: Option<Arc<Accuracy>>,
}

impl Graph {
    /// The inputs, in the source's order. One that nothing reads may be missing.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the source's order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What a user of the TOSA graph should know, such as that 64-bit inputs became 32-bit.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// With [`Options::quantize`], each float output's ratio of signal to noise against the float
    /// model, in decibels. It is measured on the first few calibration samples.
    pub fn signal_to_noise(&self) -> BTreeMap<String, f64> {
        let outputs = self.accuracy.iter().flat_map(|accuracy| &accuracy.outputs);
        outputs.map(|output| (output.name.clone(), output.signal_to_noise)).collect()
    }

    /// With [`Options::quantize`], one HTML page that shows where the error arises.
    pub fn quantization_report(&self) -> Option<String> {
        let title = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.accuracy.as_ref().map(|accuracy| accuracy_page::page(&title, accuracy))
    }

    /// Whether some sizes follow from the inputs of each run. Files then declare the 1.1 draft.
    pub fn is_dynamic(&self) -> bool {
        sizes::is_dynamic(&self.ir)
    }

    /// What a dynamic graph needs of its sizes, such as `1 <= width - 2`. A run checks each one.
    pub fn assumptions(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let all = self.ir.guards.iter().map(ToString::to_string);
        all.filter(|assumption| seen.insert(assumption.clone())).collect()
    }

    /// The number of TOSA operators, those in regions included and constants left out.
    pub fn operator_count(&self) -> usize {
        fn count(graph: &Ir) -> usize {
            let operators = graph.nodes().filter(|(_, node)| matches!(node.op, Op::Tosa(_)));
            operators.map(|(_, node)| 1 + node.regions.iter().map(count).sum::<usize>()).sum()
        }
        count(self.plain())
    }

    /// Writes a file in the format that its extension stands for.
    ///
    /// # Errors
    ///
    /// As [`Graph::save_as`], and if [`Format::from_path`] does not know the extension.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let format = Format::from_path(path).ok_or_else(|| {
            let problem = problem!(Argument, "the extension is not that of an output format");
            Error::one(problem.remedy("use .tosa, .json, .mlir, .txt or .dot")).in_file(path)
        })?;
        self.save_as(path, format)
    }

    /// Writes a file, whole or not at all.
    ///
    /// # Errors
    ///
    /// As [`Graph::write`], and if the file is read-only or holds the model's weights. An existing
    /// file is then left as it was.
    pub fn save_as(&self, path: impl AsRef<Path>, format: Format) -> Result<(), Error> {
        let path = path.as_ref();
        if self.data_files.contains(path) {
            let problem =
                problem!(Argument, "the file holds the model's weights, which would be lost");
            return Err(Error::one(problem.remedy("choose another name")).in_file(path));
        }
        let written = self.written_as(format)?;
        files::write_whole(path, |out| formats::write(&written, self.version, format, out))
            .map_err(|problem| Error::one(problem).in_file(path))
    }

    /// Streams the graph to a writer, which needs no buffer of its own.
    ///
    /// # Errors
    ///
    /// If writing fails, or if a dynamic graph's sizes cannot be computed within its target.
    pub fn write(&self, out: impl Write, format: Format) -> Result<(), Error> {
        let written = self.written_as(format)?;
        files::buffered(out, |out| formats::write(&written, self.version, format, out))
            .map_err(Error::one)
    }

    /// A C header with each port's name, type, shape, scale and zero point, in macros that start
    /// with `prefix`. With `inputs`, it also has those and the graph's outputs on them, for a
    /// board's self-test. Floats are quantized for a port that has a scale.
    ///
    /// # Errors
    ///
    /// If a port has an open size or a type that C lacks, and as [`Graph::run`].
    pub fn c_header(&self, prefix: &str, inputs: Option<&Tensors>) -> Result<String, Error> {
        let inputs = inputs.map(|inputs| c_header::quantized(&self.inputs, inputs));
        let outputs =
            inputs.as_ref().map(|inputs| self.run(inputs, &RunOptions::default())).transpose()?;
        let golden = inputs
            .as_ref()
            .zip(outputs.as_ref())
            .map(|(inputs, outputs)| Golden { inputs, outputs });
        c_header::header(prefix, [&self.inputs, &self.outputs], golden)
            .map_err(|problem| Error::one(problem).in_file(&self.path))
    }

    /// Checks the graph against a target, and finds the least target that it needs.
    pub fn verify(&self, target: &Target) -> VerifyReport {
        VerifyReport::of(self.plain(), target)
    }

    /// Runs the graph once. For more runs, [`Graph::prepare`] is faster.
    ///
    /// # Errors
    ///
    /// As [`Graph::prepare`] and [`Runner::run`].
    pub fn run(&self, inputs: &Tensors, options: &RunOptions) -> Result<Tensors, Error> {
        self.prepare(options)?.run(inputs)
    }

    /// Does the work that all runs share, such as packing weights and starting threads.
    ///
    /// # Errors
    ///
    /// If the threads cannot be started, or the graph is too large to plan.
    pub fn prepare(&self, options: &RunOptions) -> Result<Runner, Error> {
        Runner::new(self, options).map_err(|problem| Error::one(problem).in_file(&self.path))
    }

    /// `ir` has passed the verifier.
    pub(crate) fn new(
        ir: Ir,
        types: Option<&SourceTypes>,
        path: &Path,
        options: &Options,
    ) -> Graph {
        let port = |port: &tosalize_dialects::Port| {
            let (name, ty) = (port.name.clone(), ir.ty(port.value));
            let dtype = types.and_then(|types| types.get(&name)).unwrap_or(ty.dtype);
            let shape = ty.shape.iter().copied().map(Size).collect();
            Port { name, dtype, tosa_dtype: ty.dtype, shape, quantization: None }
        };
        let [inputs, outputs] =
            [&ir.inputs, &ir.outputs].map(|side| side.iter().map(port).collect::<Vec<_>>());
        let has_i64 = |node: &Node| node.results.iter().any(|ty| ty.dtype == DType::I64);
        let is_draft = options.dynamic || sizes::is_dynamic(&ir) || ir.any_node(&has_i64);
        Graph {
            plain: Arc::default(),
            path: path.into(),
            data_files: FilesRead::default(),
            is_from_tosa: types.is_none(),
            version: if is_draft { FileVersion::DRAFT } else { FileVersion::RELEASED },
            target: options.target.for_verifying(),
            notes: narrowing_note(inputs.iter().chain(&outputs))
                .into_iter()
                .chain(grouped_notes(&ir.notes))
                .collect(),
            accuracy: None,
            ir,
            inputs,
            outputs,
        }
    }

    /// Adds what the ports' integers stand for, and the nodes of a quantized model that use floats.
    pub(crate) fn with_quantization(
        mut self,
        ports: &BTreeMap<String, passes::Quantization>,
        in_float: &[Origin],
        options: &Options,
    ) -> Graph {
        for port in self.inputs.iter_mut().chain(&mut self.outputs) {
            let Some(&passes::Quantization { scale, zero_point }) = ports.get(&port.name) else {
                if options.has_integer_ports() && !ports.is_empty() && port.dtype.is_float() {
                    self.notes.push(format!(
                        "{port} stays in float: no quantization with one scale is next to it"
                    ));
                }
                continue;
            };
            port.quantization = Some(Quantization { scale: scale as f32, zero_point });
            self.notes.push(format!(
                "{port} has the scale {} and the zero point {zero_point}",
                scale as f32
            ));
        }
        if !in_float.is_empty() {
            let names = abridged(in_float);
            self.notes
                .push(format!("the model is quantized, but these nodes stay in float: {names}"));
        }
        self
    }

    /// The loops, views and buffers with which it runs.
    pub(crate) fn printed_plan(&self) -> Result<String, Error> {
        let plan = match self.is_dynamic() && self.is_from_tosa {
            true => {
                Err(problem!(NotStatic, "a dynamic TOSA file is planned for each set of shapes")
                    .remedy(remedy!["choose one with ", Setting::Shapes]))
            }
            false => Plan::new(&self.ir),
        };
        plan.map(|plan| plan.to_string()).map_err(|problem| Error::one(problem).in_file(&self.path))
    }

    pub(crate) fn plain(&self) -> &Ir {
        let copy = self.plain.get_or_init(|| {
            let has_checks = self.ir.any_node(&|node| matches!(node.op, Op::OverflowCheck { .. }));
            (has_checks || self.is_from_tosa).then(|| self.ir.clone().without_checks())
        });
        copy.as_ref().unwrap_or(&self.ir)
    }

    /// The standard formats have no symbols, so there a dynamic graph computes its shapes.
    fn written_as(&self, format: Format) -> Result<Cow<'_, Ir>, Error> {
        if !format.is_standard() || !self.is_dynamic() {
            return Ok(Cow::Borrowed(self.plain()));
        }
        let refusal = |problems| Error::new(problems).in_file(&self.path);
        let graph = sizes::with_shape_operators(self.plain()).map_err(|one| refusal(vec![one]))?;
        let violations = verify_tosa(&graph, self.target).violations;
        if violations.is_empty() { Ok(Cow::Owned(graph)) } else { Err(refusal(violations)) }
    }
}

fn narrowing_note<'p>(ports: impl Iterator<Item = &'p Port>) -> Option<String> {
    let narrowed: Vec<_> = ports.filter(|port| port.held_dtype() != port.dtype).collect();
    let names = abridged(
        narrowed.iter().map(|p| format!("{:?} is {} for {}", p.name, p.tosa_dtype, p.dtype)),
    );
    let has_integers = narrowed.iter().any(|port| port.dtype.is_integer());
    let way_out = if has_integers {
        "; the extension int64 of the 1.1 draft keeps integers as they are"
    } else {
        ""
    };
    (!names.is_empty())
        .then(|| format!("TOSA 1.0 has no 64-bit types, so in the graph {names}{way_out}"))
}

/// Each distinct message once, with the nodes that it is about.
fn grouped_notes(notes: &[Note]) -> Vec<String> {
    let (mut groups, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for Note { origin, message } in notes.iter().filter(|note| seen.insert(*note)) {
        groups.entry(message).or_default().push(origin);
    }
    groups.into_iter().map(|(message, nodes)| format!("{message}: {}", abridged(nodes))).collect()
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Graph");
        fields.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
