//! A plan's buffers in memory, and the running of its steps there.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Diagnostic, Origin, Result, Tensor, problem};

use super::Plan;
use super::bind::Action;
use super::cache::Cache;
use super::instance::Instance;
use super::schedule::{Callee, Schedule, Storage};
use super::symbols::SymbolValues;
use crate::Context;
use crate::kernels::memory::{Allocation, Memory, Place};
use crate::kernels::team::Team;
use crate::kernels::wide;
use crate::reference::layout::scatter_into;
use crate::reference::{self, Rules};

/// What a run shares with the runs of its regions.
pub struct Run<'a> {
    pub symbols: &'a SymbolValues,
    pub team: &'a Team<'a>,
    pub context: &'a mut Context,
}

pub struct Frame<'f> {
    pub memory: Memory<'f>,
    pub outputs: &'f [Place],
    schedule: &'f Schedule,
    actions: &'f [Action],
    /// By buffer: the input or the constant that it is, and what a call has returned for it.
    tensors: Vec<Option<&'f Tensor>>,
    returned: &'f [OnceCell<Tensor>],
    caches: &'f mut HashMap<usize, Cache>,
    regions: &'f mut [Plan],
}

impl Plan {
    /// Lends `work` the memory of one run. Each of `changing` takes the place of the input with its
    /// number, and may be written.
    pub(super) fn in_frame<T>(
        &mut self,
        inputs: &[Tensor],
        changing: &mut [(usize, Allocation)],
        run: &mut Run,
        work: impl FnOnce(&mut Frame, &mut Run) -> Result<T>,
    ) -> Result<T> {
        let instance =
            match self.instance.take().filter(|instance| instance.symbols == *run.symbols) {
                Some(instance) => instance,
                None => Instance::new(&self.schedule, &self.weights, self.isa, run.symbols)?,
            };
        let Instance { actions, outputs, temporaries, ranges, results, caches, .. } =
            self.instance.insert(instance);
        let (schedule, weights) = (&self.schedule, &self.weights);

        let returned = &vec![OnceCell::new(); ranges.len()];
        let mut memory = Memory::default();
        let temporaries = memory.push_mut(temporaries.as_mut());
        let prepared = memory.push(weights.prepared.as_ref());
        let mut tensors: Vec<_> = (0..ranges.len())
            .map(|buffer| inputs.get(buffer).or(weights.constants[buffer].as_ref()))
            .collect();
        let mut parts = Vec::with_capacity(ranges.len());
        for (buffer, result) in results.iter_mut().enumerate() {
            let whole = match (&schedule.buffers[buffer].storage, tensors[buffer]) {
                (_, Some(tensor)) => memory.push(tensor.bytes()),
                (Storage::Result, _) => memory.push_mut(unshared(result, ranges[buffer].len())?),
                (Storage::Prepared, _) => prepared,
                _ => temporaries,
            };
            parts.push((whole, ranges[buffer].clone()));
        }
        for (buffer, allocation) in changing {
            let range = 0..inputs[*buffer].bytes().len();
            (parts[*buffer], tensors[*buffer]) =
                ((memory.push_mut(allocation.as_mut()), range), None);
        }
        let (memory, regions) = (memory.divided(parts.into_iter()), &mut self.regions[..]);
        work(
            &mut Frame { memory, outputs, schedule, actions, tensors, returned, caches, regions },
            run,
        )
    }
}

fn unshared(slot: &mut Option<Arc<Allocation>>, length: usize) -> Result<&mut [u8]> {
    let allocation = match slot.take().and_then(Arc::into_inner) {
        Some(allocation) => allocation,
        None => Allocation::new(length)?,
    };
    Ok(Arc::get_mut(slot.insert(Arc::new(allocation))).expect("it is new").as_mut())
}

impl<'f> Frame<'f> {
    /// The tensor that a buffer is, if the plan did not allocate it.
    pub fn given(&self, buffer: usize) -> Option<&'f Tensor> {
        self.tensors[buffer].or(self.returned[buffer].get())
    }

    /// Adds the time of each step to `times`, if that is given.
    pub fn run_steps(
        &mut self,
        run: &mut Run,
        mut times: Option<&mut Vec<Duration>>,
    ) -> Result<()> {
        for (action, step) in self.actions.iter().zip(&self.schedule.steps) {
            let start = times.is_some().then(Instant::now);
            match action {
                Action::Nothing => {}
                Action::Call { callee: Callee::Reference(node), .. }
                    if run.context.has_declared(node) => {}
                Action::Kernel(kernel) => kernel
                    .run(&mut self.memory, run.team)
                    .map_err(|problem| problem.at(&step.origin))?,
                Action::Call { callee, operands, results } => {
                    let operands = operands
                        .iter()
                        .map(|place| self.tensor_at(place))
                        .collect::<Result<Vec<_>>>()?;
                    let values = self.call(callee, &operands, results, &step.origin, run)?;
                    results
                        .iter()
                        .zip(values)
                        .try_for_each(|(place, value)| self.put(place, value))?;
                }
            }
            times.iter_mut().zip(start).for_each(|(times, start)| times.push(start.elapsed()));
        }
        Ok(())
    }

    fn tensor_at(&mut self, place: &Place) -> Result<Tensor> {
        match self.given(place.buffer()) {
            Some(whole) if place.len() == whole.len() && place.view().is_contiguous() => {
                Ok(whole.reshaped(place.shape()))
            }
            _ => self.memory.read(place),
        }
    }

    fn put(&mut self, place: &Place, value: Tensor) -> Result<()> {
        let (buffer, value) = (place.buffer(), value.cast(place.dtype()));
        if self.schedule.buffers[buffer].storage != Storage::Returned {
            return self.memory.write(place, &value);
        }
        self.memory.replace(buffer, self.returned[buffer].get_or_init(|| value).bytes());
        Ok(())
    }

    /// The results, unless the callee has written them in place.
    fn call(
        &mut self,
        callee: &Callee,
        operands: &[Tensor],
        results: &[Place],
        origin: &Origin,
        run: &mut Run,
    ) -> Result<Vec<Tensor>> {
        let in_scatter = |problem: Diagnostic| problem.about(Opcode::Scatter).at(origin);
        Ok(match callee {
            Callee::Reference(node) => {
                reference::evaluate(node, operands, run.context, Rules::Lenient)?
            }
            &Callee::JoinDigits(bits) => vec![wide::join_digits(operands, bits)],
            &Callee::RescaleWide(to) => vec![wide::rescale(operands, to)],
            Callee::CheckDivisor if operands[0].elements::<i32>().contains(&0) => {
                return Err(problem!(Undefined, "an integer is divided by zero")
                    .about(Opcode::IntDiv)
                    .at(origin));
            }
            Callee::CheckDivisor => vec![],
            Callee::WriteRows => {
                scatter_into(self.memory.edit(&results[0])?, &operands[0], &operands[1])
                    .map_err(in_scatter)?;
                vec![]
            }
            Callee::UpdateCache => {
                let cache = self.caches.entry(results[0].buffer()).or_default();
                vec![cache.scatter(&operands[0], &operands[1], &operands[2]).map_err(in_scatter)?]
            }
            &Callee::Conditional(first) => {
                let branch = usize::from(operands[0].get(0).int() == 0);
                self.regions[first + branch].execute(&operands[1..], run, None)?
            }
            &Callee::Loop(first, ref changes) => {
                match self.regions[first].execute(operands, run, None)?[0].get(0).int() {
                    0 => changes.positions().map(|position| operands[position].clone()).collect(),
                    _ => self.regions[first + 1].repeat(operands, changes, run)?,
                }
            }
        })
    }
}
