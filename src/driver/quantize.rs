//! From a float model and samples of its inputs to a quantized `nn` graph.

use std::collections::BTreeMap;

use tosalize_dialects::{
    Diagnostic, Graph as Ir, Listed, Note, Origin, Setting, Tensor, abridged, problem,
};
use tosalize_legalize::Outcome;
use tosalize_quantize::{Meter, Quantizer, Request, Width};

use super::samples::{Input, Samples, Shapes};
use super::{Imported, import_as_it_is, settings};
use crate::import::Interface;
use crate::{Activations, Feature, IoLayout, Model, Options, Quantize};

/// Below this, the error is a third of the output's size or more.
const USELESS_DECIBELS: f64 = 10.0;

pub struct Quantized {
    pub imported: Imported,
    /// What a sample has, and the outputs that are measured.
    pub inputs: Vec<Input>,
    pub outputs: Vec<Input>,
    pub meter: Meter,
}

pub fn quantized(model: &Model, options: &Options, quantize: &Quantize) -> Outcome<Quantized> {
    let in_samples = |problem: Diagnostic| vec![problem.in_setting(Setting::Calibration)];
    let refusal = |message: &str| {
        Err(vec![
            problem!(Argument, "{message}")
                .in_setting(Setting::Quantize)
                .remedy("leave one of the two options out"),
        ])
    };
    if options.asks_for_dynamic() {
        return refusal("a quantized graph has fixed sizes, so it cannot be dynamic");
    }
    if !options.optimize {
        return refusal("its operators become integer only by fusing, so it has to be optimized");
    }
    let mut samples = Samples::open(&quantize.calibration.0).map_err(in_samples)?;
    let (graph, mut interface) =
        at_sizes_of(samples.possible_shapes().map_err(in_samples)?, model, options)?;
    // Its own rounding is what the quantizer measures.
    interface.has_exact_integers = false;
    let request = Request {
        width: match quantize.activations {
            Activations::Int8 => Width::Narrow,
            Activations::Int16 => Width::Wide,
        },
        has_integer_ports: options.has_integer_ports(),
        feedback: interface
            .feedback
            .iter()
            .cloned()
            .chain(quantize.feedback.clone())
            .collect::<BTreeMap<_, _>>()
            .into_iter()
            .collect(),
        states: interface.states.clone(),
        settings: settings(&interface, options),
    };
    let typed = |ports: &[tosalize_dialects::Port]| -> Vec<Input> {
        let own = &ports[..ports.len() - interface.states.len()];
        own.iter().map(|port| (port.name.clone(), graph.ty(port.value).clone())).collect()
    };
    let (inputs, mut outputs) = (typed(&graph.inputs), typed(&graph.outputs));
    outputs.retain(|(_, ty)| ty.dtype.is_float());

    let (mut quantizer, mut variety) = (Quantizer::new(graph, request)?, Variety::default());
    let read = samples.read(&inputs, &mut |sample| {
        variety.add(&sample);
        (options.progress.0)(format!("calibrating on sample {}", variety.samples));
        quantizer.observe(sample)
    });
    let notes = read.and_then(|_| variety.notes(&inputs)).map_err(in_samples)?;
    (options.progress.0)("quantizing".into());
    let tosalize_quantize::Quantized { mut graph, states, meter } = quantizer.finish()?;
    graph.notes.extend(notes);
    for output in
        meter.accuracy().outputs.iter().filter(|output| output.signal_to_noise < USELESS_DECIBELS)
    {
        let message = "quantizing has left much noise, which one wild sample can cause, and the report shows where it starts, in the output";
        graph.notes.push(Note { origin: Origin::new(&output.name, ""), message: message.into() });
    }
    interface.states = states;
    Ok(Quantized { imported: Imported::Nn(graph, interface), inputs, outputs, meter })
}

/// Sizes that the model and the options leave open are those of the first of `shapes` that suits it.
fn at_sizes_of(shapes: Vec<Shapes>, model: &Model, options: &Options) -> Outcome<(Ir, Interface)> {
    let mut options = Options { io_layout: IoLayout::Source, dynamic: false, ..options.clone() };
    // Loops are written out, so that each turn's tensors can be seen.
    options.target.features.remove(&Feature::ControlFlow);
    let import =
        |sample_shapes| import_as_it_is(model, &Options { sample_shapes, ..options.clone() });
    let of_example = options.samples_are_of_source.then(|| options.sample_shapes.clone());
    let imported = import(of_example.unwrap_or_default()).or_else(|problems| {
        let is_about_sizes = |problems: &[Diagnostic]| {
            problems.iter().any(|problem| problem.kind == crate::ErrorKind::NotStatic)
        };
        let is_unfit = |problems: &Vec<Diagnostic>| {
            problems.iter().any(|problem| problem.kind == crate::ErrorKind::Argument)
        };
        let mut attempts = shapes.into_iter().filter(|_| is_about_sizes(&problems)).map(import);
        attempts
            .find(|attempt| !attempt.as_ref().is_err_and(is_unfit))
            .unwrap_or(Err(problems.clone()))
            .map(with_note_of_sizes)
    })?;
    match imported {
        Imported::Nn(graph, interface)
            if graph.types(&graph.inputs).iter().all(|ty| ty.sizes().is_some()) =>
        {
            Ok((graph, interface))
        }
        _ => Err(vec![
            problem!(Argument, "this option applies only to a framework's model")
                .in_setting(Setting::Quantize)
                .remedy("start from the model that this graph came from"),
        ]),
    }
}

fn with_note_of_sizes(mut imported: Imported) -> Imported {
    if let Imported::Nn(graph, _) = &mut imported {
        for port in &graph.inputs {
            let message = format!(
                "the samples give the shape {} to the input",
                Listed(&graph.ty(port.value).shape)
            );
            graph.notes.push(Note { origin: Origin::new(&port.name, ""), message });
        }
    }
    imported
}

/// Whether the samples differ from one another.
#[derive(Default)]
struct Variety {
    samples: usize,
    /// For each input, what it has been in all samples, if it has been the same.
    constants: Vec<Option<Tensor>>,
}

impl Variety {
    fn add(&mut self, sample: &[Tensor]) {
        if self.samples == 0 {
            self.constants = sample.iter().cloned().map(Some).collect();
        }
        for (constant, tensor) in self.constants.iter_mut().zip(sample) {
            constant.take_if(|constant| constant != tensor);
        }
        self.samples += 1;
    }

    fn notes(&self, inputs: &[Input]) -> Result<Vec<Note>, Diagnostic> {
        let count = self.samples;
        let constant: Vec<_> = inputs
            .iter()
            .zip(&self.constants)
            .filter(|(_, x)| x.is_some())
            .map(|(input, _)| input)
            .collect();
        if constant.len() == inputs.len() && !inputs.is_empty() {
            let names = abridged(constant.iter().map(|(name, _)| format!("{name:?}")));
            let problem = match count {
                1 => problem!(Argument, "one sample is too few"),
                _ => problem!(Argument, "all {count} samples have the same {names}"),
            };
            return Err(problem
                .remedy("give a few dozen real inputs or more, which differ as they do in use"));
        }
        let note = |name: &String, message: String| Note { origin: Origin::new(name, ""), message };
        let same = constant.iter().filter(|(_, ty)| ty.dtype.is_float()).map(|(name, _)| {
            note(
                name,
                "every sample is the same, so other values may saturate, for the input".into(),
            )
        });
        let few = inputs.iter().filter(|_| count < Quantizer::ENOUGH_SAMPLES).map(|(name, _)| {
            note(name, format!("{count} samples are too few for good ranges, so give a few dozen or more for the input"))
        });
        Ok(same.chain(few).collect())
    }
}
