//! Running a graph.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tosalize_dialects::{Diagnostic, Result, problem};
use tosalize_interp::plan::{Plan, StepTime};
use tosalize_interp::{Context, CustomKernel, reference};

use crate::{Error, Graph, Tensor, Tensors, boundary};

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
    /// options.custom("com.example", "Swap", |inputs, _attributes| {
    ///     Ok(inputs.iter().rev().cloned().collect())
    /// });
    /// ```
    pub fn custom<F>(&mut self, domain: &str, operator: &str, kernel: F) -> &mut RunOptions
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
    /// None for the reference kernels.
    plan: Option<Plan>,
    context: Context,
    pool: ThreadPool,
}

/// One step of a run, and the time that it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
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
    /// Also if the run has no right result, as with an index out of range.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors, Error> {
        let inputs = boundary::inputs(&self.graph, inputs).map_err(|all| self.error(all))?;
        let outputs = self.pool.install(|| match &mut self.plan {
            Some(plan) => plan.run(&inputs, &mut self.context),
            None => reference::run(&self.graph.ir, &inputs, &mut self.context),
        });
        Ok(boundary::outputs(&self.graph, outputs.map_err(|problem| self.error([problem]))?))
    }

    /// Runs the graph, and times each step. The reference kernels count as one step.
    ///
    /// # Errors
    ///
    /// As [`Runner::run`].
    pub fn profile(&mut self, inputs: &Tensors) -> Result<Vec<Step>, Error> {
        let converted = boundary::inputs(&self.graph, inputs).map_err(|all| self.error(all))?;
        let Some(plan) = &mut self.plan else {
            let start = Instant::now();
            self.run(inputs)?;
            let (kernel, detail) = ("reference".into(), String::new());
            return Ok(vec![Step { kernel, detail, node: None, time: start.elapsed() }]);
        };
        let steps = self.pool.install(|| plan.profile(&converted, &mut self.context));
        let step = |StepTime { kind, detail, origin, time }| Step {
            kernel: kind.into(),
            detail,
            node: origin.name().map(str::to_owned),
            time,
        };
        Ok(steps.map_err(|problem| self.error([problem]))?.into_iter().map(step).collect())
    }

    pub(crate) fn new(graph: &Graph, options: &RunOptions) -> Result<Runner> {
        let threads = options.threads.map_or(0, NonZeroUsize::get);
        let pool = ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|error| problem!(Limit, "threads cannot be started: {error}"))?;
        let plan =
            (!options.reference).then(|| pool.install(|| Plan::new(&graph.ir))).transpose()?;
        let mut context = Context::default();
        context.custom_kernels.clone_from(&options.custom_kernels);
        Ok(Runner { graph: graph.clone(), plan, context, pool })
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
