//! Runs a plan.

use std::time::Duration;

use tosalize_dialects::strided::View;
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Origin, Result, Tensor};

use super::frame::{Frame, Run};
use super::loop_state::Changes;
use super::symbols::SymbolValues;
use super::{Plan, display};
use crate::Context;
use crate::kernels::memory::{Allocation, Place};
use crate::kernels::team::Threads;
use crate::reference::layout::scatter_into;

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
    /// Runs on the current rayon pool.
    pub fn run(&mut self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
        self.run_on(&mut Threads::borrowed(), inputs, context)
    }

    pub fn run_on(
        &mut self,
        threads: &mut Threads,
        inputs: &[Tensor],
        context: &mut Context,
    ) -> Result<Vec<Tensor>> {
        let symbols = &SymbolValues::of(&self.schedule, inputs)?;
        self.execute(inputs, &mut Run { symbols, team: &threads.team(), context }, None)
    }

    /// Runs once, and gives the time of each step.
    pub fn profile(
        &mut self,
        threads: &mut Threads,
        inputs: &[Tensor],
        context: &mut Context,
    ) -> Result<Vec<StepTime>> {
        let (symbols, mut times) = (&SymbolValues::of(&self.schedule, inputs)?, vec![]);
        self.execute(
            inputs,
            &mut Run { symbols, team: &threads.team(), context },
            Some(&mut times),
        )?;
        let steps = self.schedule.steps.iter().zip(times).map(|(step, time)| {
            let (detail, origin) = (display::summary(&step.work), step.origin.clone());
            StepTime { kind: step.kind.name(), detail, origin, time }
        });
        Ok(steps.collect())
    }

    /// Adds the time of each step to `times`, if that is given.
    pub(super) fn execute(
        &mut self,
        inputs: &[Tensor],
        run: &mut Run,
        times: Option<&mut Vec<Duration>>,
    ) -> Result<Vec<Tensor>> {
        let given: Vec<_> = self.in_frame(inputs, &mut [], run, |frame, run| {
            frame.run_steps(run, times)?;
            Ok(frame
                .outputs
                .iter()
                .map(|place| frame.given(place.buffer()).map(|whole| whole.bytes().clone()))
                .collect())
        })?;
        let instance = self.instance.as_ref().expect("a frame leaves its instance");
        let output = |(place, given): (&Place, Option<_>)| {
            let own = instance.results[place.buffer()].as_ref().map(Allocation::shared_bytes);
            Tensor::from_bytes(place.dtype(), place.shape(), own.or(given).unwrap_or_default())
        };
        instance.outputs.iter().zip(given).map(output).collect()
    }

    /// Runs this turn of a loop at least once, and gives the tensors of the state that have changed.
    pub(super) fn repeat(
        &mut self,
        state: &[Tensor],
        changes: &Changes,
        run: &mut Run,
    ) -> Result<Vec<Tensor>> {
        let copy = |position: usize| {
            let mut allocation = Allocation::new(state[position].bytes().len())?;
            allocation.as_mut().copy_from_slice(state[position].bytes());
            Ok((position, allocation))
        };
        let whole = |position: usize| {
            Place::new(position, state[position].dtype(), View::dense(state[position].shape()))
        };
        let mut changing = changes.positions().map(copy).collect::<Result<Vec<_>>>()?;
        let places = changes.positions().map(whole).collect::<Result<Vec<_>>>()?;
        self.in_frame(state, &mut changing, run, |frame, run| {
            while frame.take_turn(changes, &places, run)? {}
            places.iter().map(|place| frame.memory.read(place)).collect()
        })
    }
}

impl Frame<'_> {
    /// Whether the loop goes on. `places` are those of the state that changes.
    fn take_turn(&mut self, changes: &Changes, places: &[Place], run: &mut Run) -> Result<bool> {
        self.run_steps(run, None)?;
        let (replacements, rest) = self.outputs.split_at(changes.replaced.len());
        let (condition, rest) = rest.split_last().expect("a turn ends with its condition");
        let goes_on = self.memory.holds(condition)?;
        // These may be tensors of the old state, so all are read before any changes.
        let rest = rest.iter().map(|place| self.memory.read(place)).collect::<Result<Vec<_>>>()?;
        for (((_, origin), rows), place) in
            changes.scattered.iter().zip(rest.chunks(2)).zip(&places[replacements.len()..])
        {
            scatter_into(self.memory.edit(place)?, &rows[0], &rows[1])
                .map_err(|problem| problem.about(Opcode::Scatter).at(origin))?;
        }
        replacements
            .iter()
            .zip(places)
            .for_each(|(new, old)| self.memory.swap(new.buffer(), old.buffer()));
        Ok(goes_on)
    }
}
