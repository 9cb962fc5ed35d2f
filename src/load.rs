//! From a file to a verified TOSA graph.

use std::collections::BTreeMap;
use std::fs;

use tosalize_dialects::nn::Layout;
use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::tosa::{self, sizes};
use tosalize_dialects::verify::{verify_nn, verify_tosa};
use tosalize_dialects::{Diagnostic, ErrorKind, Graph as Ir, Result, bail, problem};
use tosalize_legalize::{Outcome, Settings, passes};

use crate::boundary::SourceTypes;
use crate::formats::{Version, WRITE_AS_RELEASED};
use crate::import as front_end;
use crate::source::{self, Source};
use crate::{Error, Graph, IoLayout, Model, Options, Target, VerifyReport, files};

/// Turns a model into TOSA 1.0, or reads a TOSA graph, and verifies the result.
///
/// `model` is a framework's model, or a TOSA graph as `.tosa`, `.json` or `.txt`. A TOSA graph
/// with open sizes keeps them, unless `options.shapes` gives its inputs' shapes.
///
/// # Errors
///
/// If the file is unreadable or invalid, if a size is left open without `options.dynamic`, or if
/// the model has no TOSA form within `options.target`. The error lists every such node.
pub fn legalize(model: impl Into<Model>, options: &Options) -> Result<Graph, Error> {
    let model = model.into();
    let (imported, files_read) = files::noting_reads(|| import(&model, options));
    let graph = imported.and_then(|imported| imported.legalized(&model, options));
    let mut graph = graph.map_err(|problems| Error::new(problems).in_file(&model.path))?;
    graph.data_files = files_read.without(&model.path);
    Ok(graph)
}

/// Checks a TOSA file against the specification and a target, and reports every violation.
///
/// # Errors
///
/// If the file cannot be read as a TOSA graph at all.
pub fn verify(graph: impl Into<Model>, target: &Target) -> Result<VerifyReport, Error> {
    let model = graph.into();
    let report = source::open(&model).and_then(|source| match source {
        Source::Tosa(graph, declared) => {
            let mut report = VerifyReport::of(&graph, target);
            report.violations.iter_mut().for_each(|each| explain_draft(&mut each.0, declared));
            Ok(report)
        }
        Source::Nn(graph) => Ok(VerifyReport::of(&graph, target)),
        _ => Err(problem!(Argument, "this is a source model, not a TOSA graph")
            .remedy("legalize it, which verifies the result")),
    });
    report.map_err(|problem| Error::one(problem).in_file(&model.path))
}

/// A graph as its file has it.
#[derive(Clone)]
pub enum Imported {
    /// With the layout of the images at its interface.
    Nn(Ir, Layout),
    /// Not verified yet. With the version that the file declares, if it declares one.
    Tosa(Ir, Option<Version>),
}

pub fn import(model: &Model, options: &Options) -> Result<Imported, Vec<Diagnostic>> {
    let one = |problem| vec![problem];
    match source::open(model).map_err(one)? {
        Source::Nn(graph) => {
            refuse_options(&[("--shape", !options.shapes.is_empty())]).map_err(one)?;
            refuse_import_options(options).and_then(|()| verify_nn(&graph)).map_err(one)?;
            Ok(Imported::Nn(
                passes::normalize(&graph, &settings(Layout::Nchw, options))?,
                Layout::Nchw,
            ))
        }
        Source::Tosa(graph, declared) => {
            refuse_options(&[
                ("--io-layout", options.io_layout != IoLayout::Source),
                ("--quantized-io", options.quantized_io),
            ])
            .map_err(one)?;
            refuse_import_options(options).map_err(one)?;
            Ok(Imported::Tosa(graph, declared))
        }
        framework => {
            let options = &match framework {
                Source::Onnx(_) | Source::OneFlow(_) => options.clone(),
                _ => front_end::tensorflow::with_plain_names(options),
            };
            let records = read(framework, model, options)
                .map_err(one)?
                .expect("the other sources are frameworks");
            Ok(Imported::Nn(front_end::import(&records, options)?, records.layout))
        }
    }
}

/// A framework's model as its front end reads it, before any rule is applied.
pub fn records(model: &Model, options: &Options) -> Result<Option<front_end::Model>> {
    read(source::open(model)?, model, options)
}

fn read(source: Source, model: &Model, options: &Options) -> Result<Option<front_end::Model>> {
    if options.weights.is_some() && !matches!(source, Source::OneFlow(_)) {
        return Err(
            problem!(Argument, "--weights applies only to a OneFlow job").remedy("leave it out")
        );
    }
    let weights =
        || options.weights.clone().unwrap_or_else(|| model.path.with_file_name("variables.npz"));
    Ok(Some(match source {
        Source::Onnx(bytes) => front_end::onnx::read(bytes, &model.path)?,
        Source::TensorFlow(bytes) => front_end::tensorflow::read_binary(bytes)?,
        Source::TensorFlowJson(text) => front_end::tensorflow::read_json(&text)?,
        Source::TensorFlowJs(text) => front_end::tensorflow::read_tfjs(&text, &model.path)?,
        Source::OneFlow(text) => front_end::oneflow::read(&text, &weights())?,
        Source::Tosa(..) | Source::Nn(_) => return Ok(None),
    }))
}

impl Imported {
    pub fn graph(&self) -> &Ir {
        let (Imported::Nn(graph, _) | Imported::Tosa(graph, _)) = self;
        graph
    }

    pub fn legalized(self, model: &Model, options: &Options) -> Result<Graph, Vec<Diagnostic>> {
        match self {
            Imported::Nn(graph, layout) => {
                let settings = settings(layout, options);
                let (graph, ports) = match options.quantized_io {
                    true => quantized_interface(&graph, &settings)?,
                    false => (graph, BTreeMap::new()),
                };
                let (types, core) = (SourceTypes::of(&graph), passes::QuantizedCore::of(&graph));
                let lowered = lower(graph, &settings, options)?;
                let in_float = core.map(|core| core.float_nodes(&lowered)).unwrap_or_default();
                Ok(Graph::new(lowered, Some(&types), &model.path, options)
                    .with_quantization(&ports, &in_float))
            }
            Imported::Tosa(mut graph, declared) => {
                if fixes_sizes(&graph, options) {
                    let open = verified(graph, tosa::Target::ANY, declared)?;
                    graph = with_shapes(&open, options).map_err(|problem| vec![problem])?;
                }
                let graph = verified(graph, options.target.for_verifying(), declared)?;
                let needed = verify_tosa(&graph, tosa::Target::ANY).version;
                let mut graph = Graph::new(graph, None, &model.path, options);
                // Arm's own generator declares 1.0 for some modes of the draft, and is left so.
                if needed == tosa::Version::V1_1Draft
                    && declared.is_none_or(|version| version.minor > 0)
                {
                    graph.version = Version::DRAFT;
                }
                Ok(graph)
            }
        }
    }
}

fn verified(graph: Ir, target: tosa::Target, declared: Option<Version>) -> Outcome<Ir> {
    let mut violations = verify_tosa(&graph, target).violations;
    violations.iter_mut().for_each(|violation| explain_draft(violation, declared));
    if violations.is_empty() { Ok(graph) } else { Err(violations) }
}

/// The draft allows forms of the old operators that break the rules of 1.0.
fn explain_draft(violation: &mut Diagnostic, declared: Option<Version>) {
    if violation.kind == ErrorKind::Invalid && declared.is_some_and(|version| version.minor > 0) {
        violation.remedy = Some(format!(
            "the file declares the 1.1 draft, and its operators are held to the rules of 1.0: {WRITE_AS_RELEASED}"
        ));
    }
}

/// Shape operators on inputs of known shapes fold away, which leaves TOSA 1.0.
fn fixes_sizes(graph: &Ir, options: &Options) -> bool {
    let has_fixed_inputs = graph.types(&graph.inputs).iter().all(|ty| ty.sizes().is_some());
    !options.shapes.is_empty() || !options.dynamic && has_fixed_inputs && sizes::is_dynamic(graph)
}

fn with_shapes(graph: &Ir, options: &Options) -> Result<Ir> {
    let is_input = |name: &&String| graph.inputs.iter().any(|port| port.name == **name);
    if let Some(name) = options.shapes.keys().find(|name| !is_input(name)) {
        bail!(Argument, "--shape names {name:?}, which is no input");
    }
    let shape = |port: &tosalize_dialects::Port| {
        let (name, ty) = (&port.name, graph.ty(port.value));
        options.shapes.get(name).cloned().or(ty.sizes()).ok_or_else(|| {
            problem!(NotStatic, "input {name:?} is {ty}").remedy(format!("add --shape {name}=..."))
        })
    };
    let shapes = graph.inputs.iter().map(shape).collect::<Result<Vec<_>>>()?;
    sizes::with_input_shapes(graph, &shapes)
}

fn settings(layout: Layout, options: &Options) -> Settings {
    let nhwc_io = options.io_layout == IoLayout::Nhwc && layout == Layout::Nchw;
    Settings { optimize: options.optimize, nhwc_io, target: options.target.for_lowering() }
}

fn quantized_interface(
    graph: &Ir,
    settings: &Settings,
) -> Outcome<(Ir, BTreeMap<String, passes::Quantization>)> {
    let (graph, ports) = passes::quantize_interface(graph, settings)?;
    let mut all = graph.inputs.iter().chain(&graph.outputs);
    if ports.is_empty() && all.any(|port| graph.ty(port.value).dtype.is_float()) {
        let problem = problem!(
            Argument,
            "--quantized-io: no input or output has an 8-bit quantization with one scale"
        );
        return Err(vec![
            problem.remedy("quantize the model statically first, or leave the flag out"),
        ]);
    }
    Ok((graph, ports))
}

fn lower(model: Ir, settings: &Settings, options: &Options) -> Outcome<Ir> {
    let Some(folder) = &options.dump_passes else {
        return tosalize_legalize::legalize(model, settings);
    };
    let mut numbers = 0..;
    let mut dump = |pass: &str, graph: &Ir| {
        let path = folder.join(format!("{:02}-{pass}.txt", numbers.next().unwrap_or_default()));
        let text = Text(graph, Constants::Digests).to_string();
        let written = fs::create_dir_all(folder)
            .map_err(Diagnostic::from)
            .and_then(|()| files::write_whole(&path, |out| Ok(out.write_all(text.as_bytes())?)));
        written.map_err(|problem| vec![problem.about(path.display())])
    };
    dump("import", &model)?;
    tosalize_legalize::legalize_observed(model, settings, &mut dump)
}

fn refuse_import_options(options: &Options) -> Result<()> {
    refuse_options(&[
        ("--dim", !options.dims.is_empty()),
        ("--bind", !options.bind.is_empty()),
        ("--output-node", !options.outputs.is_empty()),
        ("--weights", options.weights.is_some()),
    ])
}

/// Takes each flag with whether it is given.
fn refuse_options(flags: &[(&str, bool)]) -> Result<()> {
    let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given) else { return Ok(()) };
    Err(problem!(Argument, "{flag} applies only to a framework's model")
        .remedy("leave it out, or start from the model that this graph came from"))
}
