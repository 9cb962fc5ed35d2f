//! `tosalize bench`.

use std::io::Write;

use crate::TimedStep;
use crate::api::boundary;
use crate::check::sample;
use crate::report::json;
use crate::report::timing::{Timing, milliseconds};

use super::Failure;
use super::args::{ExecutionArgs, ModelArgs};
use super::console::{Console, counted};

const EXAMPLES: &str = "\
Examples:
  tosalize bench model.onnx --dim batch=1
  tosalize bench model.tosa --inputs inputs.npz --threads 2 --breakdown";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Also give the time of each step, the slowest first
    #[arg(long)]
    breakdown: bool,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    pub model: ModelArgs,
}

pub fn bench(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let mut inputs = args.execution.inputs(out)?;
    let graph = args.model.legalize(&inputs, out)?;
    if inputs.is_empty() {
        inputs = sample::inputs(&graph, 0, sample::SIGNED)?;
    }
    let mut runner = out.working("preparing", || graph.prepare(&args.execution.options()))?;
    let timing = out.working("timing", || Timing::of(&mut runner, &inputs, args.breakdown))?;
    boundary::notes(&graph, &inputs).for_each(|note| out.note(note));
    if args.json {
        return Ok(writeln!(out, "{}", json::timing(&timing))?);
    }
    for TimedStep { kernel, detail, node, time } in timing.steps.iter().flatten() {
        let node = node.as_ref().map(|name| format!(" @ {name:?}")).unwrap_or_default();
        writeln!(out, "{:10.3} ms  {kernel:12} {detail}{node}", milliseconds(*time))?;
    }
    let ([least, median, most], runs) =
        (timing.spread().map(milliseconds), counted(timing.runs(), "run"));
    Ok(writeln!(out, "median {median:.3} ms, from {least:.3} to {most:.3} in {runs}")?)
}
