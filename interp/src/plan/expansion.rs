//! Joins a convolution with the depthwise one after it, so that the tensor between them never
//! exists as a whole.

use super::schedule::{Head, Schedule, Step, StepKind, Storage, Work};
use super::symbolic_place::{SymbolicPlace, count};

/// A smaller image stays in the threads' caches anyway.
const LEAST_BYTES: i64 = 1 << 20;
const LEAST_LINES: i64 = 24;
const MOST_REACH: i64 = 7;

pub fn join_expansions(schedule: &mut Schedule) {
    let mut uses = vec![0; schedule.buffers.len()];
    schedule.steps.iter().flat_map(|step| step.work.buffers()).for_each(|buffer| uses[buffer] += 1);
    for step in std::mem::take(&mut schedule.steps) {
        let between = schedule.steps.last().and_then(|last| buffer_between(schedule, last, &step));
        let Some(buffer) = between.filter(|&buffer| uses[buffer] == 2) else {
            schedule.steps.push(step);
            continue;
        };
        let (Some(Step { work: Work::Loop(product), origin, .. }), Work::Loop(window)) =
            (schedule.steps.pop(), step.work)
        else {
            unreachable!("two loops were found")
        };
        schedule.buffers[buffer].storage = Storage::Band;
        let work = Work::Expansion(Box::new([*product, *window]));
        schedule.steps.push(Step { work, kind: StepKind::Expansion, origin });
    }
}

/// The large buffer that one step writes and the next slides a window over, if there is one.
fn buffer_between(schedule: &Schedule, first: &Step, second: &Step) -> Option<usize> {
    let (Work::Loop(product), Work::Loop(window)) = (&first.work, &second.work) else {
        return None;
    };
    let (
        Some(Head::Product { winograd: None, .. }),
        Some(Head::Window { input, window: [down, _], .. }),
    ) = (&product.head, &window.head)
    else {
        return None;
    };
    let buffer = &schedule.buffers[input.buffer];
    let is_whole = |place: &SymbolicPlace| {
        place.buffer == input.buffer
            && place.is_contiguous()
            && count(&place.shape) == buffer.ty.count()
    };
    let suits = first.kind == StepKind::Conv2d
        && matches!(second.kind, StepKind::Depthwise | StepKind::Pool)
        && buffer.storage == Storage::Temporary
        && product.output.shape.last() == input.shape.last();
    // The threads share out the lines, and each computes those that its windows reach again.
    let reach = (down.taps - 1) * down.dilation + 1;
    let suits = suits && !down.outputs.below(LEAST_LINES) && reach.at_most(MOST_REACH);
    let is_large = !(count(&input.shape[1..]) * input.dtype.size()).below(LEAST_BYTES);
    (suits && is_large && is_whole(&product.output) && is_whole(input)).then_some(input.buffer)
}
