//! Adds the steps that copy.

use tosalize_dialects::Dim;

use super::state::Planner;
use crate::plan::schedule::{StepKind, Work};
use crate::plan::symbolic_place::SymbolicPlace;

impl Planner<'_> {
    pub(super) fn copy(&mut self, from: &SymbolicPlace, to: SymbolicPlace) {
        if from.collapsed() != to.collapsed() {
            self.step(StepKind::Copy, Work::Copy { from: from.broadcast(&to.shape), to });
        }
    }

    pub(super) fn dense_copy(&mut self, place: &SymbolicPlace) -> SymbolicPlace {
        let dense = self.fresh(place.dtype, &place.shape);
        self.copy(place, dense.clone());
        dense
    }

    /// A view if strides can express it, and otherwise a copy.
    pub(super) fn reshaped(&mut self, place: &SymbolicPlace, shape: &[Dim]) -> SymbolicPlace {
        place.reshaped(shape).unwrap_or_else(|| self.dense_copy(place).dense_as(shape, Dim::ONE))
    }

    /// Fills all of `whole` but its interior with the single `value`, and gives the interior.
    pub(super) fn fill_border(
        &mut self,
        whole: &SymbolicPlace,
        pads: &[[Dim; 2]],
        inner: &[Dim],
        value: &SymbolicPlace,
    ) -> SymbolicPlace {
        let mut rest = whole.clone();
        for (axis, (&[before, after], &size)) in pads.iter().zip(inner).enumerate() {
            for (start, length) in [(Dim::ZERO, before), (before + size, after)] {
                if length != 0 {
                    let strip = rest.clone().sliced(axis, start, length, 1);
                    self.copy(&value.broadcast(&strip.shape), strip);
                }
            }
            rest = rest.sliced(axis, before, size, 1);
        }
        rest
    }
}
