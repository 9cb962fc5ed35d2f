//! Times the runs of a graph.

use std::time::{Duration, Instant};

use crate::{Error, Runner, Tensors, TimedStep};

/// Runs go on until there are `least` of them and the time is used up.
struct Effort {
    least: usize,
    time: Duration,
}

const WARM_UP: Effort = Effort { least: 2, time: Duration::from_millis(100) };
const MEASURE: Effort = Effort { least: 7, time: Duration::from_secs(1) };
const MOST_RUNS: usize = 1000;
const PROFILED_RUNS: usize = 5;

pub struct Timing {
    /// Of each run, the shortest first. There are some.
    times: Vec<Duration>,
    pub steps: Option<Vec<TimedStep>>,
}

impl Timing {
    /// With `breakdown`, it has the steps too.
    pub fn of(runner: &mut Runner, inputs: &Tensors, breakdown: bool) -> Result<Timing, Error> {
        sorted_times(runner, inputs, &WARM_UP)?;
        let times = sorted_times(runner, inputs, &MEASURE)?;
        Ok(Timing { times, steps: breakdown.then(|| slowest_first(runner, inputs)).transpose()? })
    }

    pub fn runs(&self) -> usize {
        self.times.len()
    }

    /// The least, the median and the greatest time.
    pub fn spread(&self) -> [Duration; 3] {
        [0, self.runs() / 2, self.runs() - 1].map(|index| self.times[index])
    }
}

fn sorted_times(
    runner: &mut Runner,
    inputs: &Tensors,
    effort: &Effort,
) -> Result<Vec<Duration>, Error> {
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
fn slowest_first(runner: &mut Runner, inputs: &Tensors) -> Result<Vec<TimedStep>, Error> {
    let mut steps = runner.profile(inputs)?;
    for _ in 1..PROFILED_RUNS {
        for (step, again) in steps.iter_mut().zip(runner.profile(inputs)?) {
            step.time = step.time.min(again.time);
        }
    }
    steps.sort_by_key(|step| std::cmp::Reverse(step.time));
    Ok(steps)
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
