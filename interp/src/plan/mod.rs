//! The execution plan: the level below TOSA.
//!
//! The planner turns a graph into a schedule of fused loops over strided views of buffers, whose
//! sizes may be symbolic. The steps that read only constants, such as packing weights, run at once.
//! The first run with new sizes turns the other steps into kernels and lays the buffers out.

mod attention;
mod bind;
mod display;
mod execute;
mod layout;
mod lifetimes;
mod loop_state;
mod planner;
mod schedule;
mod weights;

use std::time::Duration;

use tosalize_dialects::{Graph, Origin, Result, Tensor};

use crate::Context;
pub use crate::kernels::simd::Isa;
use crate::kernels::team::Team;
use bind::Sizes;
use execute::{Instance, Run};
use schedule::Schedule;
use weights::Weights;

/// A graph that is ready to run. It prints as its buffers and steps.
pub struct Plan {
    schedule: Schedule,
    isa: Isa,
    weights: Weights,
    /// The branches and the loops' conditions and bodies.
    regions: Vec<Plan>,
    instance: Option<Instance>,
}

/// How a plan is made.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether one loop may compute several operators.
    pub fuse: bool,
    pub isa: Isa,
}

impl Default for Options {
    fn default() -> Options {
        Options { fuse: true, isa: Isa::best() }
    }
}

/// How long one step of a run took.
#[derive(Clone, Debug)]
pub struct StepTime {
    /// The kernel, such as `conv2d` or `loop`.
    pub kind: &'static str,
    /// The step's sizes, and the operators fused into it.
    pub detail: String,
    pub origin: Origin,
    pub time: Duration,
}

impl Plan {
    /// The graph must be verified TOSA. Each symbol in it must be a size of an input.
    pub fn new(graph: &Graph) -> Result<Plan> {
        Plan::with_options(graph, Options::default())
    }

    pub fn with_options(graph: &Graph, options: Options) -> Result<Plan> {
        let (mut schedule, regions) = planner::schedule(graph, options.fuse);
        lifetimes::hoist_constant_steps(&mut schedule);
        if options.fuse {
            attention::join_attention(&mut schedule);
        }
        let weights = Team::with(|team| Weights::new(&schedule, options.isa, team))?;
        let regions = regions.into_iter().map(|region| Plan::with_options(&region, options));
        let regions = regions.collect::<Result<_>>()?;
        Ok(Plan { schedule, isa: options.isa, weights, regions, instance: None })
    }

    /// Runs on the current rayon pool.
    pub fn run(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        let sizes = &Sizes::of(&self.schedule, inputs)?;
        Team::with(|team| self.execute(inputs, &mut Run { sizes, team, context }, None))
    }

    /// Runs once, and gives the time of each step.
    pub fn profile(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<StepTime>> {
        let (sizes, mut times) = (&Sizes::of(&self.schedule, inputs)?, vec![]);
        Team::with(|team| {
            self.execute(inputs, &mut Run { sizes, team, context }, Some(&mut times))
        })?;
        let steps = self.schedule.steps.iter().zip(times).map(|(step, time)| {
            let (detail, origin) = (display::summary(&step.work), step.origin.clone());
            StepTime { kind: step.kind, detail, origin, time }
        });
        Ok(steps.collect())
    }
}
