//! Compares a legalized graph with an opinion that owes nothing to tosalize.

mod divergence;
mod tolerance;
#[cfg(feature = "tract")]
mod tract;
#[cfg(not(feature = "tract"))]
mod tract {
    use tosalize_dialects::{Result, bail};

    use crate::{Model, Tensors};

    pub fn run(_: &Model, _: &Tensors, _: &[String]) -> Result<Tensors> {
        bail!(Unsupported, "this build lacks the cargo feature `tract`")
    }
}

use tosalize_dialects::{Diagnostic, Result, problem};

use crate::load::{self, Imported};
use crate::{Error, Graph, Model, Options, RunOptions, Tensors, sample};
use tolerance::Tolerance;

/// The name of the thread in which tract runs. A panic there is caught and reported as an error.
pub const TRACT_THREAD: &str = "tract";

/// What to check a graph on and against. Start from `CheckOptions::default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The inputs. If there are none, valid ones are made up from `seed`.
    pub inputs: Tensors,
    /// The value of every output. Without it, tract-onnx runs the source model.
    pub expected: Option<Tensors>,
    /// The seed of made-up inputs.
    pub seed: u64,
    /// The error allowed in proportion to each expected value. The default suits the graph's types.
    pub rtol: Option<f64>,
    /// The error allowed on top of that. The default also suits each output's magnitude.
    pub atol: Option<f64>,
    /// How to run the graph.
    pub run: RunOptions,
}

/// How closely an output agrees with its expected value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Agreement {
    /// The output's name.
    pub output: String,
    /// The largest absolute difference of any element.
    pub max_error: f64,
}

/// Legalizes a model, runs the result, and compares each output with an independent value.
///
/// # Errors
///
/// [`ErrorKind::Mismatch`](crate::ErrorKind::Mismatch) if an output differs. One of the problems
/// then names the first source node that diverges, if tract-onnx can run the model. Also as
/// [`legalize`](crate::legalize) and [`Graph::run`], and if there is nothing to compare with.
pub fn check(
    model: impl Into<Model>,
    options: &Options,
    check: &CheckOptions,
) -> Result<Vec<Agreement>, Error> {
    let model = model.into();
    let mut options = options.clone();
    options.sample(&check.inputs);
    let lower = |imported: Imported, options: &Options| imported.legalized(&model, options);
    Subject { model: &model, options: &options, check, lower: &lower }.compare()
}

type Lowering<'s> = &'s dyn Fn(Imported, &Options) -> Result<Graph, Vec<Diagnostic>>;

struct Subject<'s> {
    model: &'s Model,
    options: &'s Options,
    check: &'s CheckOptions,
    /// A parameter, so that a test can break it.
    lower: Lowering<'s>,
}

impl Subject<'_> {
    fn compare(&self) -> Result<Vec<Agreement>, Error> {
        let (graph, tolerance) = self.legalized(self.options).map_err(|all| self.error(all))?;
        let inputs = self.inputs(&graph)?;
        let found = graph.run(&inputs, &self.check.run)?;
        let expected = match &self.check.expected {
            Some(expected) => expected.clone(),
            None => self.second_opinion(&graph, &inputs).map_err(|problem| {
                let problem =
                    problem.about("nothing was checked, as no other engine runs the model");
                self.error([
                    problem.remedy("give the framework's results with --inputs and --expected")
                ])
            })?,
        };
        let (mut agreements, mut problems, mut differing) = (vec![], vec![], vec![]);
        for output in graph.outputs().iter().map(|port| port.name.clone()) {
            let wanted = expected.get(&output).ok_or_else(|| {
                let problem =
                    problem!(Argument, "there is no expected value for output {output:?}");
                self.error([problem.remedy("add it, or choose the others with --output-node")])
            })?;
            match tolerance.compare(&found[&output].0, &wanted.0) {
                Ok(max_error) => agreements.push(Agreement { output, max_error }),
                Err(problem) => {
                    problems.push(problem.about(format_args!("output {output:?}")));
                    differing.push(output);
                }
            }
        }
        let Some(output) = differing.first() else { return Ok(agreements) };
        problems.push(self.first_divergence(&graph, &inputs, output).unwrap_or_else(|problem| {
            problem!(Mismatch, "no node can be named: {}", problem.message)
        }));
        Err(self.error(problems))
    }

    fn legalized(&self, options: &Options) -> Result<(Graph, Tolerance), Vec<Diagnostic>> {
        let imported = load::import(self.model, options)?;
        let tolerance = Tolerance::new(imported.graph(), self.check);
        Ok(((self.lower)(imported, options)?, tolerance))
    }

    fn inputs(&self, graph: &Graph) -> Result<Tensors, Error> {
        match self.check.inputs.is_empty() && self.check.expected.is_none() {
            true => sample::inputs(graph, self.check.seed),
            false => Ok(self.check.inputs.clone()),
        }
    }

    fn error(&self, problems: impl IntoIterator<Item = Diagnostic>) -> Error {
        Error::new(problems).in_file(&self.model.path)
    }
}
