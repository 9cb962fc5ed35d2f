//! Compares a legalized graph with an opinion that owes nothing to tosalize.

mod divergence;
pub mod engine;
mod padding;
mod quantized;
pub mod sample;
mod tolerance;
#[cfg(feature = "tract")]
mod tract;

use tosalize_dialects::nn::ChannelsLast;
use tosalize_dialects::{Diagnostic, Result, Setting, problem, remedy};

use crate::api::boundary::{self, SourceTypes};
use crate::driver::{self, Imported};
use crate::import::PaddedOutput;
use crate::{Error, ErrorKind, Graph, Model, Options, RunOptions, Tensor, Tensors};
use engine::Opinion;
use tolerance::Tolerance;

/// The name of the thread in which tract runs. A panic there is caught and reported as an error.
pub const TRACT_THREAD: &str = "tract";

/// What to check a graph on and against. Start from `CheckOptions::default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The inputs. Without these and `expected`, valid ones are made up from `seed`.
    pub inputs: Tensors,
    /// The value of every output. Without it, another engine runs the source model.
    pub expected: Option<Tensors>,
    /// The seed of made-up inputs.
    pub seed: u64,
    /// The error allowed in proportion to each expected value. The default suits the graph's types.
    pub rtol: Option<f64>,
    /// The error allowed on top of that. The default also suits each output's magnitude.
    pub atol: Option<f64>,
    /// With [`Options::quantize`], the least ratio of signal to noise, in decibels. The default is
    /// 20. `inputs` and `expected` then have the form of calibration samples, and without `expected`
    /// the float model gives the signal.
    pub min_snr: Option<f64>,
    /// How to run the graph.
    pub run: RunOptions,
}

/// What a check that passed has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckReport {
    /// One for each output, in order.
    pub outputs: Vec<Agreement>,
    /// Those of the [`Graph`], and what was done to the inputs.
    pub notes: Vec<String>,
    /// What the outputs were compared with, such as `tract-onnx`, unless they were given.
    pub compared_with: Option<String>,
}

/// How closely an output agrees with its expected value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Agreement {
    /// The output's name.
    pub output: String,
    /// The largest absolute difference of any element.
    pub max_error: f64,
    /// In decibels, with [`Options::quantize`].
    pub signal_to_noise: Option<f64>,
}

/// Legalizes a model, runs the result, and compares each output with an independent value.
///
/// # Errors
///
/// [`ErrorKind::Mismatch`](crate::ErrorKind::Mismatch) if an output differs. One of the problems
/// then names the first source node that diverges, if another engine can run the model. Also as
/// [`legalize`](crate::legalize) and [`Graph::run`], and if there is nothing to compare with.
pub fn check(
    model: impl Into<Model>,
    options: &Options,
    check: &CheckOptions,
) -> Result<CheckReport, Error> {
    if [check.rtol, check.atol].into_iter().flatten().any(|given| given.is_nan() || given < 0.0) {
        return Err(Error::one(problem!(
            Argument,
            "rtol and atol must be numbers that are not negative"
        )));
    }
    let model = model.into();
    if check.min_snr.is_some_and(|least| least.is_nan() || options.quantize.is_none()) {
        let problem = problem!(
            Argument,
            "it must be a number, and applies only to a model that is being quantized"
        );
        return Err(Error::one(problem.in_setting(Setting::MinSnr)));
    }
    if let Some(quantize) = &options.quantize {
        let report = quantized::check(&model, options, quantize, check);
        return report.map_err(|problems| Error::new(problems).in_file(&model.path));
    }
    let mut options = options.clone();
    options.sample(&check.inputs);
    let lower = |imported: Imported, options: &Options| imported.legalized(&model, options);
    let compare = |model| Subject { model, options: &options, check, lower: &lower }.compare();
    let mut for_tract = model.clone();
    for_tract.engines.clear();
    compare(&model).or_else(|error| {
        // Two engines may round a file's operators in two ways that are both right.
        let may_ask_tract =
            check.expected.is_none() && !model.is_exported && !model.engines.is_empty();
        let report =
            (may_ask_tract && error.kind() == ErrorKind::Mismatch).then(|| compare(&for_tract));
        let Some(Ok(mut report)) = report else { return Err(error) };
        let differences = error.problems().iter().map(|problem| problem.message());
        report.notes.push(format!(
            "tract-onnx agrees, but another engine does not: {}",
            differences.collect::<Vec<_>>().join("; ")
        ));
        Ok(report)
    })
}

type Lowering<'s> = &'s dyn Fn(Imported, &Options) -> Result<Graph, Vec<Diagnostic>>;

/// A graph, and what its comparison needs to know of the source model.
struct Legalized {
    graph: Graph,
    tolerance: Tolerance,
    padded: Vec<PaddedOutput>,
    source_types: SourceTypes,
    /// The ports whose axes are in another order than the source's.
    channels_last: ChannelsLast,
}

struct Subject<'s> {
    model: &'s Model,
    options: &'s Options,
    check: &'s CheckOptions,
    /// A parameter, so that a test can break it.
    lower: Lowering<'s>,
}

impl Subject<'_> {
    fn compare(&self) -> Result<CheckReport, Error> {
        let legalized = &self.legalized(self.options).map_err(|all| self.error(all))?;
        let Legalized { graph, tolerance, .. } = legalized;
        if graph.outputs().is_empty() {
            let problem = problem!(Invalid, "nothing was checked, as the graph has no outputs");
            return Err(self.error([problem]));
        }
        let (inputs, found) = self.run(graph)?;
        let mut notes: Vec<_> =
            graph.notes().iter().cloned().chain(boundary::notes(graph, &inputs)).collect();
        let (expected, compared_with) = match &self.check.expected {
            Some(expected) => (expected.clone(), None),
            None => {
                let Opinion { engine, tensors, failures } =
                    self.second_opinion(legalized, &inputs).map_err(|problem| {
                        let problem =
                            problem.about("nothing was checked, as no other engine runs the model");
                        self.error([problem.remedy(remedy![
                            "give the framework's results with ",
                            Setting::Inputs,
                            " and ",
                            Setting::Expected
                        ])])
                    })?;
                notes.extend(
                    failures.iter().map(|failure| format!("{engine} was asked, as {failure}")),
                );
                (tensors, Some(engine))
            }
        };
        let expected = padding::padded_like(expected, &found, legalized);
        let (mut agreements, mut problems, mut differing) = (vec![], vec![], vec![]);
        for output in graph.outputs().iter().map(|port| port.name.clone()) {
            let wanted = expected.get(&output).ok_or_else(|| {
                let problem =
                    problem!(Argument, "there is no expected value for output {output:?}");
                self.error([
                    problem.remedy(remedy!["add it, or choose the others with ", Setting::Outputs])
                ])
            })?;
            match tolerance.compare(&output, &found[&output].0, &wanted.0) {
                Ok(max_error) => {
                    agreements.push(Agreement { output, max_error, signal_to_noise: None })
                }
                Err(problem) => {
                    problems.push(problem.about(format_args!("output {output:?}")));
                    differing.push(output);
                }
            }
        }
        let Some(output) = differing.first() else {
            self.refuse_vacuous(&found)?;
            return Ok(CheckReport { outputs: agreements, notes, compared_with });
        };
        let blame = self.first_divergence(legalized, &inputs, output).unwrap_or_else(|problem| {
            problem!(Mismatch, "no node can be named: {}", problem.message)
        });
        problems.push(blame.remedy(match compared_with {
            None => remedy![
                "if the difference is only rounding, allow it with ",
                Setting::RelativeTolerance,
                " or ",
                Setting::AbsoluteTolerance
            ],
            Some(engine) => remedy![
                format!("the expected values are those of {engine}: give others with "),
                Setting::Expected,
                ", or allow rounding with ",
                Setting::RelativeTolerance
            ],
        }));
        Err(self.error(problems))
    }

    fn legalized(&self, options: &Options) -> Result<Legalized, Vec<Diagnostic>> {
        let imported = driver::import(self.model, options)?;
        Ok(Legalized {
            tolerance: Tolerance::new(imported.graph(), self.check),
            padded: imported.padded_outputs().to_vec(),
            source_types: SourceTypes::of(imported.graph()),
            channels_last: imported.channels_last(options),
            graph: (self.lower)(imported, options)?,
        })
    }

    fn makes_up_inputs(&self) -> bool {
        self.check.inputs.is_empty() && self.check.expected.is_none()
    }

    /// The inputs, and the graph's outputs on them.
    fn run(&self, graph: &Graph) -> Result<(Tensors, Tensors), Error> {
        let mut runner = graph.prepare(&self.check.run)?;
        let mut run = |inputs: Tensors| runner.run(&inputs).map(|outputs| (inputs, outputs));
        if !self.makes_up_inputs() {
            return run(self.check.inputs.clone());
        }
        let made_up = |floats| sample::inputs(graph, self.check.seed, floats);
        match run(made_up(sample::SIGNED)?)? {
            (_, outputs) if outputs.values().any(is_all_nan) => run(made_up(sample::POSITIVE)?),
            usable => Ok(usable),
        }
    }

    /// Two engines that give only NaN agree, whatever they compute.
    fn refuse_vacuous(&self, outputs: &Tensors) -> Result<(), Error> {
        let vacuous = outputs.iter().find(|(_, x)| self.makes_up_inputs() && is_all_nan(x));
        vacuous.map_or(Ok(()), |(name, _)| {
            let problem = problem!(
                Argument,
                "output {name:?} was not checked: it is all NaN on the inputs that were made up"
            );
            Err(self.error([problem.remedy(remedy!["give real ones with ", Setting::Inputs])]))
        })
    }

    fn error(&self, problems: impl IntoIterator<Item = Diagnostic>) -> Error {
        Error::new(problems).in_file(&self.model.path)
    }
}

fn is_all_nan(tensor: &Tensor) -> bool {
    tensor.0.scalars().all(|value| value.float().is_nan())
}
