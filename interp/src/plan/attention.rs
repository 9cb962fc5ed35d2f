//! Joins the three steps of attention into one, whose scores never exist as a whole.

use tosalize_dialects::{DType, Origin};

use super::schedule::{Head, Loop, Schedule, Step, StepKind, Storage, Work};
use super::symbolic_place::{SymbolicPlace, count};

/// Finds each product that feeds only a loop over its rows, which feeds only another product. Both
/// right sides must be computed at run time: weights are too large to be read again for each band.
pub fn join_attention(schedule: &mut Schedule) {
    let (mut uses, mut writers) =
        (vec![0; schedule.buffers.len()], vec![0; schedule.buffers.len()]);
    for (index, step) in schedule.steps.iter().enumerate() {
        step.work.buffers().for_each(|buffer| uses[buffer] += 1);
        step.work.writes().iter().for_each(|place| writers[place.buffer] = index);
    }
    let mut steps: Vec<_> = std::mem::take(&mut schedule.steps).into_iter().map(Some).collect();
    for last in 0..steps.len() {
        let finder = Finder { schedule, steps: &steps, uses: &uses, writers: &writers };
        let Some(found) = finder.ending_in(last) else { continue };
        // The first two may wait for the third, since nothing else reads what they write.
        let [Some(scores), Some(mut softmax), Some(mut mix)] =
            found.map(|index| take_loop(&mut steps[index]))
        else {
            unreachable!("three loops were found")
        };
        let band = scores.0.output.buffer;
        schedule.buffers[band].storage = Storage::Band;
        softmax.0.output.buffer = band;
        if let Some(Head::Product { input, .. }) = &mut mix.0.head {
            input.buffer = band;
        }
        let work = Work::Attention(Box::new([scores.0, softmax.0, mix.0]));
        steps[last] = Some(Step { work, kind: StepKind::Attention, origin: softmax.1 });
    }
    schedule.steps = steps.into_iter().flatten().collect();
}

fn take_loop(step: &mut Option<Step>) -> Option<(Loop, Origin)> {
    let Step { work: Work::Loop(fused), origin, .. } = step.take()? else { return None };
    Some((*fused, origin))
}

struct Finder<'a> {
    schedule: &'a Schedule,
    steps: &'a [Option<Step>],
    /// By buffer: how often it is read or written, and the last step to write it.
    uses: &'a [usize],
    writers: &'a [usize],
}

impl Finder<'_> {
    fn ending_in(&self, last: usize) -> Option<[usize; 3]> {
        let shares = self.left_side(last)?;
        let middle = self.sole_source(shares)?;
        let softmax = self.fused(middle).filter(|fused| fused.head.is_none())?;
        let is_scores = |&first: &usize| {
            self.left_side(first).is_some_and(|left| left.shape[0] == shares.shape[0])
        };
        let first = softmax
            .program
            .inputs
            .iter()
            .filter_map(|input| self.sole_source(input))
            .find(is_scores)?;
        Some([first, middle, last])
    }

    fn fused(&self, index: usize) -> Option<&Loop> {
        if let Work::Loop(fused) = &self.steps[index].as_ref()?.work { Some(fused) } else { None }
    }

    /// Of a matrix product without weights.
    fn left_side(&self, index: usize) -> Option<&SymbolicPlace> {
        let Some(Head::Product { input, weights, .. }) = &self.fused(index)?.head else {
            return None;
        };
        let is_matmul = self.steps[index].as_ref()?.kind == StepKind::MatMul;
        (is_matmul && self.is_temporary(weights)).then_some(input)
    }

    fn is_temporary(&self, place: &SymbolicPlace) -> bool {
        self.schedule.buffers[place.buffer].storage == Storage::Temporary
    }

    /// The loop that writes a whole buffer of floats for this one reader, in the same rows.
    fn sole_source(&self, read: &SymbolicPlace) -> Option<usize> {
        let is_whole = |place: &SymbolicPlace| {
            place.is_contiguous()
                && count(&place.shape) == self.schedule.buffers[read.buffer].ty.count()
        };
        let is_private =
            self.uses[read.buffer] == 2 && self.is_temporary(read) && read.dtype == DType::F32;
        let index = is_private.then(|| self.writers[read.buffer])?;
        let Loop { output, by_rows, .. } = self.fused(index)?;
        let has_same_rows =
            *by_rows && output.buffer == read.buffer && output.shape.last() == read.shape.last();
        (has_same_rows && is_whole(read) && is_whole(output)).then_some(index)
    }
}
