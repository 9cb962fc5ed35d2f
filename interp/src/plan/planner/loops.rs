//! Adds the steps that run a fused program.

use super::elementwise::{SymbolicProgram, lane_of};
use super::state::Planner;
use crate::kernels::fused::{Id, InstructionKind};
use crate::plan::schedule::{Loop, StepKind, Storage, Work};
use crate::plan::symbolic_place::{SymbolicPlace, common_refinement};

impl Planner<'_> {
    /// A constant with one value is not loaded, and nothing is loaded twice.
    pub(super) fn load(&self, program: &mut SymbolicProgram, place: SymbolicPlace) -> Id {
        if let Some(lane) = self.splat(&place) {
            return program.constant(lane);
        }
        let is_same = |kind: &InstructionKind| match *kind {
            InstructionKind::Load(input) => program.inputs[input] == place,
            _ => false,
        };
        let earlier = program.instructions.iter().position(|each| is_same(&each.kind));
        earlier.unwrap_or_else(|| program.load(place))
    }

    pub(super) fn splat(&self, place: &SymbolicPlace) -> Option<i32> {
        let Storage::Constant(constant) = &self.schedule.buffers[place.buffer].storage else {
            return None;
        };
        let index = place.offset.size().filter(|_| place.is_splat())?;
        Some(lane_of(constant.read(index..index + 1).get(0), place.dtype))
    }

    /// Adds a loop whose inputs each have as many elements as its output, under any shape.
    pub(super) fn fused(&mut self, kind: StepKind, mut fused: Loop) {
        for input in &fused.program.inputs {
            let (output, collapsed) = (&fused.output, input.collapsed());
            if collapsed.reshaped(&output.shape).is_some() {
                continue;
            }
            let Some(mut finer) = common_refinement(&output.shape, &collapsed.shape) else {
                continue;
            };
            finer.extend(output.shape.last().filter(|&&columns| columns == 1));
            if !fused.by_rows || finer.last() == output.shape.last() {
                fused.output = output.reshaped(&finer).unwrap_or_else(|| output.clone());
            }
        }
        for input in &mut fused.program.inputs {
            *input = self.reshaped(input, &fused.output.shape);
        }
        self.step(kind, Work::Loop(Box::new(fused)));
    }

    /// Adds a loop without a head that stores the program's last value.
    pub(super) fn map(&mut self, program: SymbolicProgram, output: &SymbolicPlace) {
        self.fused(
            StepKind::Loop,
            Loop { head: None, program, output: output.collapsed(), by_rows: false },
        );
    }
}
