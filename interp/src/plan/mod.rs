//! The execution plan: the level below TOSA.

use std::fmt;
use std::time::{Duration, Instant};

use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::{Graph, Origin, Result, Tensor};

use crate::{Context, reference};

/// A graph that is ready to run.
pub struct Plan {
    graph: Graph,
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
    /// The graph must be verified TOSA whose sizes are all numbers.
    pub fn new(graph: &Graph) -> Result<Plan> {
        Ok(Plan { graph: graph.clone() })
    }

    /// Runs on the current rayon pool.
    pub fn run(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        reference::run(&self.graph, inputs, context)
    }

    /// Runs once, and gives the time of each step.
    pub fn profile(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<StepTime>> {
        let start = Instant::now();
        self.run(inputs, context)?;
        let (detail, origin) = Default::default();
        Ok(vec![StepTime { kind: "reference", detail, origin, time: start.elapsed() }])
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Text(&self.graph, Constants::Whole).fmt(f)
    }
}
