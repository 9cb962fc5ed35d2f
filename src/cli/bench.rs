//! `tosalize bench`.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::api::boundary;
use crate::check::sample;
use crate::{Runner, Tensors, TimedStep};
use serde_json::json;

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
    model: ModelArgs,
}

/// Runs go on until there are `least` of them and the time is used up.
struct Effort {
    least: usize,
    time: Duration,
}

const WARM_UP: Effort = Effort { least: 2, time: Duration::from_millis(100) };
const MEASURE: Effort = Effort { least: 7, time: Duration::from_secs(1) };
const MOST_RUNS: usize = 1000;
const PROFILED_RUNS: usize = 5;

pub fn bench(args: &Arguments, out: &mut Console) -> Result<(), Failure> {
    let mut inputs = args.execution.inputs(out)?;
    let graph = args.model.legalize(&inputs, out)?;
    if inputs.is_empty() {
        inputs = sample::inputs(&graph, 0, sample::SIGNED)?;
    }
    let mut runner = out.working("preparing", || graph.prepare(&args.execution.options()))?;
    sorted_times(&mut runner, &inputs, &WARM_UP)?;
    boundary::notes(&graph, &inputs).for_each(|note| out.note(note));
    let times = out.working("timing", || sorted_times(&mut runner, &inputs, &MEASURE))?;
    let steps = if args.breakdown { slowest_first(&mut runner, &inputs)? } else { vec![] };
    let runs = times.len();
    let [least, median, most] = [0, runs / 2, runs - 1].map(|index| milliseconds(times[index]));
    if args.json {
        let mut result =
            json!({"median_ms": median, "min_ms": least, "max_ms": most, "runs": runs});
        if args.breakdown {
            result["steps"] = steps.into_iter().map(step_as_json).collect();
        }
        return Ok(writeln!(out, "{result}")?);
    }
    for TimedStep { kernel, detail, node, time, .. } in steps {
        let node = node.map(|name| format!(" @ {name:?}")).unwrap_or_default();
        writeln!(out, "{:10.3} ms  {kernel:12} {detail}{node}", milliseconds(time))?;
    }
    let runs = counted(runs, "run");
    Ok(writeln!(out, "median {median:.3} ms, from {least:.3} to {most:.3} in {runs}")?)
}

fn sorted_times(
    runner: &mut Runner,
    inputs: &Tensors,
    effort: &Effort,
) -> Result<Vec<Duration>, Failure> {
    let (mut times, begun) = (vec![], Instant::now());
    while times.len() < effort.least || begun.elapsed() < effort.time && times.len() < MOST_RUNS {
        let start = Instant::now();
        runner.run(inputs)?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times)
}

/// Each step with the least time that it took in a few runs.
fn slowest_first(runner: &mut Runner, inputs: &Tensors) -> Result<Vec<TimedStep>, Failure> {
    let mut steps = runner.profile(inputs)?;
    for _ in 1..PROFILED_RUNS {
        for (step, again) in steps.iter_mut().zip(runner.profile(inputs)?) {
            step.time = step.time.min(again.time);
        }
    }
    steps.sort_by_key(|step| std::cmp::Reverse(step.time));
    Ok(steps)
}

fn step_as_json(TimedStep { kernel, detail, node, time }: TimedStep) -> serde_json::Value {
    json!({"kernel": kernel, "detail": detail, "node": node, "ms": milliseconds(time)})
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
