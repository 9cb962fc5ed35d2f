//! Runs a plan.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tosalize_dialects::{Result, Tensor};

use super::bind::{Action, Binder, Sizes};
use super::layout::Layout;
use super::lifetimes::place_temporaries;
use super::schedule::{Callee, Storage};
use super::{Plan, loop_state};
use crate::Context;
use crate::kernels::memory::{Block, Memory, Place};
use crate::kernels::team::Team;
use crate::reference::{self, Rules};

/// A plan's kernels and memory for one choice of sizes.
pub struct Instance {
    sizes: Sizes,
    actions: Vec<Action>,
    temporaries: Block,
    /// By buffer: its bytes within the block or the tensor that holds it.
    ranges: Vec<Range<usize>>,
    /// By buffer. A result's block is used again once the caller has let go of it.
    results: Vec<Option<Arc<Block>>>,
}

struct Shared(Arc<Block>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

pub fn shared_bytes(block: &Arc<Block>) -> Bytes {
    Bytes::from_owner(Shared(block.clone()))
}

/// What a run shares with the runs of its regions.
pub struct Run<'a> {
    pub sizes: &'a Sizes,
    pub team: &'a Team<'a>,
    pub context: &'a mut Context,
}

impl Instance {
    fn new(plan: &Plan, sizes: &Sizes) -> Result<Instance> {
        let (schedule, buffers) = (&plan.schedule, &plan.schedule.buffers);
        schedule.guards.iter().try_for_each(|guard| sizes.check(guard))?;
        let mut offsets = plan.weights.offsets.clone();
        let length =
            place_temporaries(&schedule.steps, buffers, |each| sizes.bytes(each), &mut offsets)?;
        let mut ranges = vec![0..0; buffers.len()];
        let outputs = schedule.outputs.iter().map(|output| output.buffer);
        for buffer in schedule.steps.iter().flat_map(|step| step.work.buffers()).chain(outputs) {
            if buffers[buffer].storage != Storage::Band {
                ranges[buffer] =
                    offsets[buffer]..offsets[buffer] + sizes.bytes(&buffers[buffer])?;
            }
        }
        let binder = Binder { sizes, isa: plan.isa, renumber: &|buffer| buffer };
        let actions = schedule
            .steps
            .iter()
            .map(|step| binder.action(&step.work).map_err(|e| e.at(&step.origin)));
        let (actions, temporaries) = (actions.collect::<Result<_>>()?, Block::new(length)?);
        let results = vec![None; buffers.len()];
        Ok(Instance { sizes: sizes.clone(), actions, temporaries, ranges, results })
    }
}

impl Plan {
    /// Adds the time of each step to `times`, if that is given.
    pub(super) fn execute(
        &mut self,
        inputs: &[Tensor],
        run: &mut Run,
        mut times: Option<&mut Vec<Duration>>,
    ) -> Result<Vec<Tensor>> {
        let instance = match self.instance.take().filter(|instance| instance.sizes == *run.sizes) {
            Some(instance) => instance,
            None => Instance::new(self, run.sizes)?,
        };
        let Instance { actions, temporaries, ranges, results, .. } = self.instance.insert(instance);
        let (schedule, weights) = (&self.schedule, &self.weights);

        let mut memory = Memory::default();
        let temporaries = memory.push_mut(temporaries.as_mut());
        let prepared = memory.push(weights.prepared.as_ref());
        let given = |buffer: usize| inputs.get(buffer).or(weights.constants[buffer].as_ref());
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
                Action::Kernel(kernel) => {
                    kernel
                        .run(self.isa, &memory, run.team)
                        .map_err(|problem| problem.at(&step.origin))?;
                }
                Action::Call { callee, operands, results } => {
                    let operand = |place: &Place| match given(place.buffer) {
                        Some(whole)
                            if place.view.len() == whole.len() && place.view.is_contiguous() =>
                        {
                            whole.reshaped(place.shape())
                        }
                        _ => memory.read(place),
                    };
                    let operands = operands.iter().map(operand).collect();
                    let values = call(callee, operands, &mut self.regions, run)?;
                    for (place, value) in results.iter().zip(values) {
                        memory.write(place, &value.cast(place.dtype))?;
                    }
                }
            }
            times.iter_mut().zip(start).for_each(|(times, start)| times.push(start.elapsed()));
        }

        let output = |layout: &Layout| {
            let bytes = match (&results[layout.buffer], given(layout.buffer)) {
                (Some(block), _) => shared_bytes(block),
                (None, whole) => whole.map(|whole| whole.bytes().clone()).unwrap_or_default(),
            };
            Tensor::from_bytes(layout.dtype, &run.sizes.shape(&layout.shape)?, bytes)
        };
        schedule.outputs.iter().map(output).collect()
    }
}

fn unshared(slot: &mut Option<Arc<Block>>, length: usize) -> Result<&mut [u8]> {
    let block = match slot.take().and_then(Arc::into_inner) {
        Some(block) => block,
        None => Block::new(length)?,
    };
    Ok(Arc::get_mut(slot.insert(Arc::new(block))).expect("it is new").as_mut())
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
        &Callee::Conditional(first) => {
            let branch = usize::from(operands[0].get(0).int() == 0);
            regions[first + branch].execute(&operands[1..], run, None)
        }
        Callee::Loop(first, scattered) => loop_state::run(operands, scattered, |region, inputs| {
            regions[first + region].execute(inputs, run, None)
        }),
    }
}
