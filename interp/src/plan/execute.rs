//! Runs a plan.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Diagnostic, Origin, Result, Tensor, problem};

use super::bind::Action;
use super::instance::Instance;
use super::schedule::{Callee, Storage};
use super::symbolic_place::SymbolicPlace;
use super::symbols::SymbolValues;
use super::{Plan, display, loop_state};
use crate::Context;
use crate::kernels::memory::{Allocation, Memory, Place};
use crate::kernels::team::Team;
use crate::kernels::wide;
use crate::reference::layout::scatter_into;
use crate::reference::{self, Rules};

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

/// What a run shares with the runs of its regions.
struct Run<'a> {
    symbols: &'a SymbolValues,
    team: &'a Team<'a>,
    context: &'a mut Context,
}

impl Plan {
    /// Runs on the current rayon pool.
    pub fn run(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        let symbols = &SymbolValues::of(&self.schedule, inputs)?;
        Team::with(|team| self.execute(inputs, &mut Run { symbols, team, context }, None))
    }

    /// Runs once, and gives the time of each step.
    pub fn profile(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<StepTime>> {
        let (symbols, mut times) = (&SymbolValues::of(&self.schedule, inputs)?, vec![]);
        Team::with(|team| {
            self.execute(inputs, &mut Run { symbols, team, context }, Some(&mut times))
        })?;
        let steps = self.schedule.steps.iter().zip(times).map(|(step, time)| {
            let (detail, origin) = (display::summary(&step.work), step.origin.clone());
            StepTime { kind: step.kind.name(), detail, origin, time }
        });
        Ok(steps.collect())
    }

    /// Adds the time of each step to `times`, if that is given.
    fn execute(
        &mut self,
        inputs: &[Tensor],
        run: &mut Run,
        mut times: Option<&mut Vec<Duration>>,
    ) -> Result<Vec<Tensor>> {
        let instance =
            match self.instance.take().filter(|instance| instance.symbols == *run.symbols) {
                Some(instance) => instance,
                None => Instance::new(&self.schedule, &self.weights, self.isa, run.symbols)?,
            };
        let Instance { actions, temporaries, ranges, results, caches, .. } =
            self.instance.insert(instance);
        let (schedule, weights) = (&self.schedule, &self.weights);

        let returned = vec![OnceCell::new(); ranges.len()];
        let mut memory = Memory::default();
        let temporaries = memory.push_mut(temporaries.as_mut());
        let prepared = memory.push(weights.prepared.as_ref());
        let given = |buffer: usize| {
            inputs.get(buffer).or(weights.constants[buffer].as_ref()).or(returned[buffer].get())
        };
        let mut wholes = Vec::with_capacity(ranges.len());
        for (buffer, result) in results.iter_mut().enumerate() {
            wholes.push(match (&schedule.buffers[buffer].storage, given(buffer)) {
                (_, Some(tensor)) => memory.push(tensor.bytes()),
                (Storage::Result, _) => memory.push_mut(unshared(result, ranges[buffer].len())?),
                (Storage::Prepared, _) => prepared,
                _ => temporaries,
            });
        }
        let mut memory = memory.divided(wholes.into_iter().zip(ranges.iter().cloned()));

        for (action, step) in actions.iter().zip(&schedule.steps) {
            let start = times.is_some().then(Instant::now);
            match action {
                Action::Nothing => {}
                Action::Call { callee: Callee::Reference(node), .. }
                    if run.context.has_declared(node) => {}
                Action::Kernel(kernel) => {
                    kernel
                        .run(&mut memory, run.team)
                        .map_err(|problem| problem.at(&step.origin))?;
                }
                Action::Call { callee, operands, results } => {
                    let operand = |place: &Place| match given(place.buffer()) {
                        Some(whole)
                            if place.len() == whole.len() && place.view().is_contiguous() =>
                        {
                            Ok(whole.reshaped(place.shape()))
                        }
                        _ => memory.read(place),
                    };
                    let operands: Vec<_> = operands.iter().map(operand).collect::<Result<_>>()?;
                    let in_scatter =
                        |problem: Diagnostic| problem.about(Opcode::Scatter).at(&step.origin);
                    let values = match (callee, &operands[..]) {
                        (Callee::WriteRows, [indices, updates]) => {
                            scatter_into(memory.edit(&results[0])?, indices, updates)
                                .map_err(in_scatter)?;
                            vec![]
                        }
                        (Callee::UpdateCache, [data, indices, updates]) => {
                            let cache = caches.entry(results[0].buffer()).or_default();
                            vec![cache.scatter(data, indices, updates).map_err(in_scatter)?]
                        }
                        (Callee::CheckDivisor, _) => call(callee, operands, &mut [], run)
                            .map_err(|problem| problem.at(&step.origin))?,
                        _ => call(callee, operands, &mut self.regions, run)?,
                    };
                    for (place, value) in results.iter().zip(values) {
                        let (buffer, value) = (place.buffer(), value.cast(place.dtype()));
                        match schedule.buffers[buffer].storage {
                            Storage::Returned => memory
                                .replace(buffer, returned[buffer].get_or_init(|| value).bytes()),
                            _ => memory.write(place, &value)?,
                        }
                    }
                }
            }
            times.iter_mut().zip(start).for_each(|(times, start)| times.push(start.elapsed()));
        }

        let output = |place: &SymbolicPlace| {
            let bytes = match (&results[place.buffer], given(place.buffer)) {
                (Some(allocation), _) => Allocation::shared_bytes(allocation),
                (None, whole) => whole.map(|whole| whole.bytes().clone()).unwrap_or_default(),
            };
            Tensor::from_bytes(place.dtype, &run.symbols.shape(&place.shape)?, bytes)
        };
        schedule.outputs.iter().map(output).collect()
    }
}

fn unshared(slot: &mut Option<Arc<Allocation>>, length: usize) -> Result<&mut [u8]> {
    let allocation = match slot.take().and_then(Arc::into_inner) {
        Some(allocation) => allocation,
        None => Allocation::new(length)?,
    };
    Ok(Arc::get_mut(slot.insert(Arc::new(allocation))).expect("it is new").as_mut())
}

fn call(
    callee: &Callee,
    operands: Vec<Tensor>,
    regions: &mut [Plan],
    run: &mut Run,
) -> Result<Vec<Tensor>> {
    match callee {
        Callee::Reference(node) => {
            reference::evaluate(node, &operands, run.context, Rules::Lenient)
        }
        &Callee::JoinDigits(bits) => Ok(vec![wide::join_digits(&operands, bits)]),
        &Callee::RescaleWide(to) => Ok(vec![wide::rescale(&operands, to)]),
        Callee::CheckDivisor if operands[0].elements::<i32>().contains(&0) => {
            Err(problem!(Undefined, "an integer is divided by zero").about(Opcode::IntDiv))
        }
        Callee::CheckDivisor => Ok(vec![]),
        Callee::WriteRows | Callee::UpdateCache => unreachable!("they need the run's memory"),
        &Callee::Conditional(first) => {
            let branch = usize::from(operands[0].get(0).int() == 0);
            regions[first + branch].execute(&operands[1..], run, None)
        }
        Callee::Loop(first, scattered) => loop_state::run(operands, scattered, |region, inputs| {
            regions[first + region].execute(inputs, run, None)
        }),
    }
}
