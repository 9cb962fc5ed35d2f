//! From a file to a verified TOSA graph.

pub mod detect;
pub mod quantize;
pub mod samples;

use std::fs;

use tosalize_dialects::nn::{ChannelsLast, Layout};
use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::tosa::{self, sizes};
use tosalize_dialects::verify::{verify_nn, verify_tosa};
use tosalize_dialects::{
    Assignment, Diagnostic, ErrorKind, Graph as Ir, Result, Setting, problem, remedy,
};
use tosalize_legalize::{Outcome, Settings, passes};

use self::detect::Contents;
use crate::api::boundary::SourceTypes;
use crate::formats::{FileVersion, WRITE_AS_RELEASED};
use crate::import::{Interface, PaddedOutput, SourceModel};
use crate::io::files;
use crate::{Error, Graph, IoLayout, Model, Options, Problem, Target, VerifyReport};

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
    let (imported, files_read) = files::noting_reads(|| match &options.quantize {
        Some(quantize) => quantize::quantized(&model, options, quantize)
            .map(|quantized| (quantized.imported, Some(quantized.meter.accuracy().into()))),
        None => import_as_it_is(&model, options).map(|imported| (imported, None)),
    });
    let graph = imported.and_then(|(imported, accuracy)| {
        let mut graph = imported.legalized(&model, options)?;
        graph.accuracy = accuracy;
        Ok(graph)
    });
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
    let report = detect::open(&model).and_then(|contents| match contents {
        Contents::Tosa(graph, declared) => {
            let mut report = VerifyReport::of(&graph, target);
            for violation in &mut report.violations {
                *violation = Problem::new(explain_draft(violation.diagnostic.clone(), declared));
            }
            Ok(report)
        }
        Contents::Nn(graph) => Ok(VerifyReport::of(&graph, target)),
        Contents::Framework(_) => {
            Err(problem!(Argument, "this is a source model, not a TOSA graph")
                .remedy("legalize it, which verifies the result"))
        }
    });
    report.map_err(|problem| Error::one(problem).in_file(&model.path))
}

/// A graph as its file has it.
#[derive(Clone)]
pub enum Imported {
    Nn(Ir, Interface),
    /// Not verified yet. With the version that the file declares, if it declares one.
    Tosa(Ir, Option<FileVersion>),
}

/// Quantized, if the options ask for that.
pub fn import(model: &Model, options: &Options) -> Outcome<Imported> {
    match &options.quantize {
        Some(quantize) => Ok(quantize::quantized(model, options, quantize)?.imported),
        None => import_as_it_is(model, options),
    }
}

fn import_as_it_is(model: &Model, options: &Options) -> Outcome<Imported> {
    let one = |problem| vec![problem];
    match detect::open(model).map_err(one)? {
        Contents::Nn(graph) => {
            refuse_options(&[(Setting::Shapes, !options.shapes.is_empty())]).map_err(one)?;
            refuse_import_options(options).and_then(|()| verify_nn(&graph)).map_err(one)?;
            let interface = Interface::plain(Layout::Nchw);
            Ok(Imported::Nn(passes::normalize(&graph, &settings(&interface, options))?, interface))
        }
        Contents::Tosa(graph, declared) => {
            refuse_options(&[
                (Setting::IoLayout, options.io_layout != IoLayout::Source),
                (Setting::QuantizedIo, options.quantized_io),
            ])
            .map_err(one)?;
            refuse_import_options(options).map_err(one)?;
            Ok(Imported::Tosa(graph, declared))
        }
        Contents::Framework(file) => {
            let records = file.read(model, options).map_err(one)?;
            let options = options.for_import(file.front_end);
            let (graph, interface) = crate::import::import(file.front_end, &records, &options)?;
            Ok(Imported::Nn(graph, interface))
        }
    }
}

/// A framework's model as its front end reads it, before any rule is applied.
pub fn records(model: &Model, options: &Options) -> Result<Option<SourceModel>> {
    match detect::open(model)? {
        Contents::Framework(file) => file.read(model, options).map(Some),
        Contents::Tosa(..) | Contents::Nn(_) => Ok(None),
    }
}

impl Imported {
    pub fn graph(&self) -> &Ir {
        let (Imported::Nn(graph, _) | Imported::Tosa(graph, _)) = self;
        graph
    }

    pub fn padded_outputs(&self) -> &[PaddedOutput] {
        if let Imported::Nn(_, interface) = self { &interface.padded_outputs } else { &[] }
    }

    pub fn channels_last(&self, options: &Options) -> ChannelsLast {
        match self {
            Imported::Nn(_, interface) => settings(interface, options).channels_last,
            Imported::Tosa(..) => ChannelsLast::None,
        }
    }

    pub fn state_count(&self) -> usize {
        if let Imported::Nn(_, interface) = self { interface.states.len() } else { 0 }
    }

    pub fn legalized(self, model: &Model, options: &Options) -> Result<Graph, Vec<Diagnostic>> {
        match self {
            Imported::Nn(mut graph, mut interface) => {
                let settings = settings(&interface, options);
                if options.has_integer_ports() {
                    graph = quantized_interface(&graph, &mut interface, &settings, options)?;
                }
                let graph = passes::keep_states(graph, &interface.states, &settings)?;
                let (types, core) = (SourceTypes::of(&graph), passes::QuantizedCore::of(&graph));
                let lowered = lower(graph, &settings, options)?;
                let in_float = core.map(|core| core.float_nodes(&lowered)).unwrap_or_default();
                Ok(Graph::new(lowered, Some(&types), &model.path, options).with_quantization(
                    &interface.quantization,
                    &in_float,
                    options,
                ))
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
                    graph.version = FileVersion::DRAFT;
                }
                Ok(graph)
            }
        }
    }
}

fn verified(graph: Ir, target: tosa::Target, declared: Option<FileVersion>) -> Outcome<Ir> {
    let violations = verify_tosa(&graph, target).violations;
    match violations.is_empty() {
        true => Ok(graph),
        false => Err(violations.into_iter().map(|each| explain_draft(each, declared)).collect()),
    }
}

/// The draft allows forms of the old operators that break the rules of 1.0.
fn explain_draft(mut violation: Diagnostic, declared: Option<FileVersion>) -> Diagnostic {
    if violation.kind == ErrorKind::Invalid && declared.is_some_and(|version| version.minor > 0) {
        violation.remedy = Some(format!(
            "the file declares the 1.1 draft, and its operators are held to the rules of 1.0: {WRITE_AS_RELEASED}"
        ).into());
    }
    violation
}

/// Shape operators on inputs of known shapes fold away, which leaves TOSA 1.0.
fn fixes_sizes(graph: &Ir, options: &Options) -> bool {
    let has_fixed_inputs = graph.types(&graph.inputs).iter().all(|ty| ty.sizes().is_some());
    !options.shapes.is_empty() || !options.dynamic && has_fixed_inputs && sizes::is_dynamic(graph)
}

fn with_shapes(graph: &Ir, options: &Options) -> Result<Ir> {
    let is_input = |name: &&String| graph.inputs.iter().any(|port| port.name == **name);
    if let Some(name) = options.shapes.keys().find(|name| !is_input(name)) {
        return Err(
            problem!(Argument, "the graph has no input {name:?}").in_setting(Setting::Shapes)
        );
    }
    let shape = |port: &tosalize_dialects::Port| {
        let (name, ty) = (&port.name, graph.ty(port.value));
        options.shapes.get(name).cloned().or(ty.sizes()).ok_or_else(|| {
            problem!(NotStatic, "input {name:?} is {ty}").remedy(remedy![
                "add ",
                Assignment::Shape(name.clone(), ty.shape.iter().map(|size| size.int()).collect())
            ])
        })
    };
    let shapes = graph.inputs.iter().map(shape).collect::<Result<Vec<_>>>()?;
    sizes::with_input_shapes(graph, &shapes)
}

fn settings(interface: &Interface, options: &Options) -> Settings {
    let channels_last = if interface.layout == Layout::Nchw {
        options.io_layout.channels_last()
    } else {
        ChannelsLast::None
    };
    Settings {
        optimize: options.optimize,
        channels_last,
        quantized_io: options.quantized_io,
        has_exact_integers: interface.has_exact_integers,
        is_calibrated: options.quantize.is_some(),
        target: options.target.for_lowering(),
    }
}

fn quantized_interface(
    graph: &Ir,
    interface: &mut Interface,
    settings: &Settings,
    options: &Options,
) -> Outcome<Ir> {
    let (graph, ports) = passes::quantize_interface(graph, &mut interface.states, settings)?;
    interface.quantization.extend(ports);
    let mut all = graph.inputs.iter().chain(&graph.outputs);
    // For an NPU, the refusal of what is left in float says more.
    if interface.quantization.is_empty()
        && options.target.npu.is_none()
        && all.any(|port| graph.ty(port.value).dtype.is_float())
    {
        let problem = problem!(
            Argument,
            "no input or output has a quantization of 8 or 16 bits with one scale"
        )
        .in_setting(Setting::QuantizedIo);
        return Err(vec![problem.remedy(remedy![
            "add ",
            Setting::Quantize,
            " and ",
            Setting::Calibration,
            ", or leave the option out"
        ])]);
    }
    Ok(graph)
}

fn lower(model: Ir, settings: &Settings, options: &Options) -> Outcome<Ir> {
    let Some(folder) = &options.dump_passes else {
        return tosalize_legalize::legalize(model, settings);
    };
    let mut numbers = 0..;
    let mut dump = |pass: &str, graph: &Ir| {
        let path = folder.join(format!("{:02}-{pass}.txt", numbers.next().unwrap_or_default()));
        let text = Text(&graph.clone().pruned(), Constants::Digests).to_string();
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
        (Setting::Dims, !options.dims.is_empty()),
        (Setting::Bind, !options.bind.is_empty()),
        (Setting::Outputs, !options.outputs.is_empty()),
        (Setting::InputNodes, !options.input_nodes.is_empty()),
        (Setting::KvCache, options.kv_cache.is_some()),
        (Setting::KvCacheVariables, options.kv_cache_variables),
        (Setting::PadOutputs, options.pad_outputs),
        (Setting::Weights, options.weights.is_some()),
        (Setting::Signature, options.signature.is_some()),
    ])
}

/// Takes each setting with whether it is given.
fn refuse_options(settings: &[(Setting, bool)]) -> Result<()> {
    let Some(&(setting, _)) = settings.iter().find(|(_, is_given)| *is_given) else {
        return Ok(());
    };
    Err(problem!(Argument, "this option applies only to a framework's model")
        .in_setting(setting)
        .remedy("leave it out, or start from the model that this graph came from"))
}
