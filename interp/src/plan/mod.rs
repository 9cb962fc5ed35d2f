//! The execution plan: the level below TOSA.
//!
//! The planner turns a graph into a schedule of fused loops over strided views of buffers, whose
//! sizes may be symbolic. The steps that read only constants, such as packing weights, run at once.
//! The first run with new sizes turns the other steps into kernels and lays the buffers out.

mod attention;
mod bind;
mod cache;
mod display;
mod execute;
mod expansion;
mod frame;
mod instance;
mod lifetimes;
mod loop_state;
mod planner;
mod schedule;
mod symbolic_place;
mod symbols;
mod weights;

use tosalize_dialects::{Graph, Result};

pub use crate::kernels::simd::Isa;
use crate::kernels::team::Team;
pub use crate::kernels::team::Threads;
pub use execute::StepTime;
use instance::Instance;
use schedule::{Role, Schedule};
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

impl Plan {
    /// The graph must be verified TOSA. Each symbol in it must be a size of an input.
    pub fn new(graph: &Graph) -> Result<Plan> {
        Plan::with_options(graph, Options::default(), &mut Threads::borrowed())
    }

    pub fn with_options(graph: &Graph, options: Options, threads: &mut Threads) -> Result<Plan> {
        Plan::in_role(graph, options, Role::Whole, &threads.team())
    }

    fn in_role(graph: &Graph, options: Options, role: Role, team: &Team) -> Result<Plan> {
        let (mut schedule, regions) = planner::schedule(graph, options, role);
        lifetimes::hoist_constant_steps(&mut schedule);
        if options.fuse {
            attention::join_attention(&mut schedule);
            expansion::join_expansions(&mut schedule);
        }
        let weights = Weights::new(&schedule, options.isa, team)?;
        let regions =
            regions.into_iter().map(|(region, role)| Plan::in_role(&region, options, role, team));
        let regions = regions.collect::<Result<_>>()?;
        Ok(Plan { schedule, isa: options.isa, weights, regions, instance: None })
    }
}
