//! Running a graph.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tosalize_dialects::tosa::sizes;
use tosalize_dialects::{Diagnostic, Graph as Ir, Result, Tensor as Dense, problem};
use tosalize_interp::plan::{self, Plan, StepTime, Threads};
use tosalize_interp::{Context, CustomKernel, reference};

use crate::api::boundary;
use crate::{Error, Graph, Port, Tensor, Tensors};

/// How to run a graph. Start from `RunOptions::default()` and set fields.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Whether to use the slow kernels that follow the specification literally, and that stop
    /// where it leaves a result undefined.
    pub reference: bool,
    /// The number of threads. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    custom_kernels: HashMap<(String, String), CustomKernel>,
}

impl RunOptions {
    /// Gives the function that computes the CUSTOM operators with this domain and name.
    ///
    /// It gets the operator's inputs and its `implementation_attrs`, and must return tensors of the
    /// declared types and shapes. An error that it returns stops the run.
    ///
    /// ```
    /// let mut options = tosalize::RunOptions::default();
    /// options.custom_kernel("com.example", "Swap", |inputs, _attributes| {
    ///     Ok(inputs.iter().rev().cloned().collect())
    /// });
    /// ```
    pub fn custom_kernel<F>(&mut self, domain: &str, operator: &str, kernel: F) -> &mut RunOptions
    where
        F: Fn(&[Tensor], &[u8]) -> Result<Vec<Tensor>, Box<dyn std::error::Error + Send + Sync>>,
        F: Send + Sync + 'static,
    {
        let name = operator.to_owned();
        let kernel: CustomKernel = Arc::new(move |inputs, attributes| {
            let inputs: Vec<_> = inputs.iter().cloned().map(Tensor).collect();
            let outputs = kernel(&inputs, attributes).map_err(|error| {
                problem!(Undefined, "the function for {name:?} failed: {error}")
            })?;
            Ok(outputs.into_iter().map(|tensor| tensor.0).collect())
        });
        self.custom_kernels.insert((domain.into(), operator.into()), kernel);
        self
    }
}

/// A graph that is ready for repeated runs. Its variables keep their values from run to run.
pub struct Runner {
    graph: Graph,
    uses_reference: bool,
    /// With the input shapes that it was last found to take.
    engine: Option<(Vec<Vec<usize>>, Engine)>,
    context: Context,
    threads: Threads,
}

enum Engine {
    Reference(Ir),
    Plan(Box<Plan>),
}

/// One step of a run, and the time that it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TimedStep {
    /// The kind of kernel. The names may change in any release.
    pub kernel: String,
    /// The step's sizes and fused operators, for people to read.
    pub detail: String,
    /// The name of the source node, where the step has one.
    pub node: Option<String>,
    /// The time on the clock.
    pub time: Duration,
}

impl Runner {
    /// Runs the graph.
    ///
    /// Each input has the shape and the `dtype` of its [`Port`](crate::Port), or the type that
    /// [`save_npz`](crate::save_npz) stores that as. f64 data for an f32 input is rounded. Tensors
    /// that the graph has no input for are ignored.
    ///
    /// # Errors
    ///
    /// If an input is missing, is of another type or shape, or does not fit the graph's 32 bits.
    /// Also if the sizes break what a dynamic graph assumes of them, or the run has no right
    /// result, as with an index out of range.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors, Error> {
        let outputs =
            self.with_engine(inputs, |engine, threads, inputs, context| match engine {
                Engine::Plan(plan) => plan.run_on(threads, inputs, context),
                Engine::Reference(graph) => reference::run(graph, inputs, context),
            })?;
        Ok(boundary::outputs(&self.graph, outputs))
    }

    /// Runs the graph, and times each step. The reference kernels count as one step.
    ///
    /// # Errors
    ///
    /// As [`Runner::run`].
    pub fn profile(&mut self, inputs: &Tensors) -> Result<Vec<TimedStep>, Error> {
        let step = |StepTime { kind, detail, origin, time, .. }| TimedStep {
            kernel: kind.into(),
            detail,
            node: origin.name().map(str::to_owned),
            time,
        };
        self.with_engine(inputs, |engine, threads, inputs, context| match engine {
            Engine::Plan(plan) => {
                Ok(plan.profile(threads, inputs, context)?.into_iter().map(step).collect())
            }
            Engine::Reference(graph) => {
                let (start, kernel) = (Instant::now(), "reference".into());
                reference::run(graph, inputs, context)?;
                Ok(vec![TimedStep {
                    kernel,
                    detail: String::new(),
                    node: None,
                    time: start.elapsed(),
                }])
            }
        })
    }

    pub(crate) fn new(graph: &Graph, options: &RunOptions) -> Result<Runner> {
        let threads = Threads::new(options.threads)?;
        let mut context = Context::default();
        context.custom_kernels.clone_from(&options.custom_kernels);
        let uses_reference = options.reference;
        let mut runner =
            Runner { graph: graph.clone(), uses_reference, engine: None, context, threads };
        if let Some(shapes) =
            graph.inputs().iter().map(Port::fixed_shape).collect::<Option<Vec<_>>>()
        {
            let engine = runner.take_engine(&shapes)?;
            runner.engine = Some((shapes, engine));
        }
        Ok(runner)
    }

    fn with_engine<T>(
        &mut self,
        inputs: &Tensors,
        work: impl FnOnce(&mut Engine, &mut Threads, &[Dense], &mut Context) -> Result<T>,
    ) -> Result<T, Error> {
        let inputs = boundary::inputs(&self.graph, inputs).map_err(|all| self.error(all))?;
        let shapes: Vec<_> = inputs.iter().map(|input| input.shape().to_vec()).collect();
        let outcome = self.take_engine(&shapes).and_then(|engine| {
            let (_, engine) = self.engine.insert((shapes, engine));
            work(engine, &mut self.threads, &inputs, &mut self.context)
        });
        outcome.map_err(|problem| self.error([problem]))
    }

    fn take_engine(&mut self, shapes: &[Vec<usize>]) -> Result<Engine> {
        if let Some((_, engine)) = self.engine.take_if(|(known, _)| known == shapes) {
            return Ok(engine);
        }
        // Binding checks the guards, and every operator's rules at these sizes.
        let bound = match self.graph.is_dynamic() {
            true => sizes::with_input_shapes(&self.graph.ir, shapes)?,
            false => self.graph.ir.clone(),
        };
        // One plan serves a graph with symbols at every size. A file's sizes have no symbols.
        let planned = match (self.engine.take(), self.graph.is_from_tosa) {
            _ if self.uses_reference => return Ok(Engine::Reference(bound)),
            (Some((_, plan)), false) => return Ok(plan),
            (None, false) => &self.graph.ir,
            (_, true) => &bound,
        };
        Ok(Engine::Plan(
            Plan::with_options(planned, plan::Options::default(), &mut self.threads)?.into(),
        ))
    }

    fn error(&self, problems: impl IntoIterator<Item = Diagnostic>) -> Error {
        Error::new(problems).in_file(&self.graph.path)
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("RunOptions");
        fields.field("reference", &self.reference).field("threads", &self.threads);
        fields.finish_non_exhaustive()
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Runner").field("graph", &self.graph).finish_non_exhaustive()
    }
}
