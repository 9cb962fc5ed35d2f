//! When each buffer exists, and where.

use std::collections::{BTreeMap, BTreeSet};

use tosalize_dialects::{Result, problem};

use super::schedule::{Buffer, Schedule, Step, Storage, Work};
use crate::kernels::memory::CACHE_LINE;

/// Moves the steps that depend on constants alone into the setup.
pub fn hoist_constant_steps(schedule: &mut Schedule) {
    let Schedule { buffers, steps, setup, .. } = schedule;
    // A buffer's contents are known once this count of the steps that may change it is zero.
    let is_foreign = |buffer: &Buffer| matches!(buffer.storage, Storage::Input | Storage::Result);
    let mut unknown: Vec<_> =
        buffers.iter().map(|buffer| usize::from(is_foreign(buffer))).collect();
    steps.iter().flat_map(|step| step.work.writes()).for_each(|to| unknown[to.buffer] += 1);
    for Step { work, .. } in steps.iter() {
        let can_fail = matches!(work, Work::Call(_) | Work::Gather { .. });
        if !can_fail
            && work.reads().iter().all(|from| unknown[from.buffer] == 0)
            && is_static(work, buffers)
        {
            work.writes().iter().for_each(|to| unknown[to.buffer] -= 1);
        }
    }
    (*setup, *steps) = std::mem::take(steps)
        .into_iter()
        .partition(|step| step.work.writes().first().is_some_and(|to| unknown[to.buffer] == 0));
    for buffer in steps.iter().flat_map(|step| step.work.buffers()) {
        if unknown[buffer] == 0 && buffers[buffer].storage == Storage::Temporary {
            buffers[buffer].storage = Storage::Prepared;
        }
    }
}

fn is_static(work: &Work, buffers: &[Buffer]) -> bool {
    work.reads().into_iter().chain(work.writes()).all(|place| {
        let whole = &buffers[place.buffer].ty.shape;
        place.shape.iter().chain(whole).chain([&place.offset]).all(|dim| dim.int().is_some())
    })
}

/// The buffers that one step is the first to use, and those that it is the last to use.
#[derive(Clone, Default)]
pub struct Events {
    pub first: Vec<usize>,
    pub last: Vec<usize>,
}

pub fn events(steps: &[Step], buffers: usize) -> Vec<Events> {
    let (mut events, mut last) = (vec![Events::default(); steps.len()], vec![None; buffers]);
    for (index, step) in steps.iter().enumerate() {
        for buffer in step.work.buffers() {
            if last[buffer].replace(index).is_none() {
                events[index].first.push(buffer);
            }
        }
    }
    for (buffer, index) in last.into_iter().enumerate() {
        index.into_iter().for_each(|index| events[index].last.push(buffer));
    }
    events
}

/// Gives out parts of one allocation, the smallest gap that fits first.
#[derive(Default)]
pub struct Arena {
    gaps: BTreeMap<usize, usize>,
    gaps_by_length: BTreeSet<(usize, usize)>,
    pub length: usize,
}

impl Arena {
    /// The offset of room for `bytes`.
    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        let needed = bytes.max(1).next_multiple_of(CACHE_LINE);
        if let Some(&(length, start)) = self.gaps_by_length.range((needed, 0)..).next() {
            self.close(start);
            self.open(start + needed, length - needed);
            return Ok(start);
        }
        let start = self.take_gap_before(self.length);
        let end = start.checked_add(needed);
        self.length = end.ok_or_else(|| problem!(Limit, "the tensors do not fit in memory"))?;
        Ok(start)
    }

    pub fn free(&mut self, start: usize, bytes: usize) {
        let end = start + bytes.max(1).next_multiple_of(CACHE_LINE);
        let (start, end) = (self.take_gap_before(start), end + self.close(end));
        self.open(start, end - start);
    }

    /// Removes the gap that ends at `end` and gives its start, which is `end` if there is none.
    fn take_gap_before(&mut self, end: usize) -> usize {
        match self.gaps.range(..end).next_back() {
            Some((&start, &length)) if start + length == end => end - self.close(start),
            _ => end,
        }
    }

    fn open(&mut self, start: usize, length: usize) {
        if length > 0 {
            self.gaps.insert(start, length);
            self.gaps_by_length.insert((length, start));
        }
    }

    /// Removes the gap at `start`, if there is one, and gives its length.
    fn close(&mut self, start: usize) -> usize {
        let length = self.gaps.remove(&start).unwrap_or(0);
        self.gaps_by_length.remove(&(length, start));
        length
    }
}

/// Sets the offsets of the temporaries that `steps` use, and gives the bytes that they take in all.
pub fn place_temporaries(
    steps: &[Step],
    buffers: &[Buffer],
    bytes: impl Fn(&Buffer) -> Result<usize>,
    offsets: &mut [usize],
) -> Result<usize> {
    let mut arena = Arena::default();
    let is_temporary = |&buffer: &usize| buffers[buffer].storage == Storage::Temporary;
    for Events { first, last } in events(steps, buffers.len()) {
        for buffer in first.into_iter().filter(is_temporary) {
            offsets[buffer] = arena.allocate(bytes(&buffers[buffer])?)?;
        }
        for buffer in last.into_iter().filter(is_temporary) {
            arena.free(offsets[buffer], bytes(&buffers[buffer])?);
        }
    }
    Ok(arena.length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_join_and_the_last_gap_grows() {
        let mut arena = Arena::default();
        let [a, b, c] = [64, 100, 64].map(|bytes| arena.allocate(bytes).unwrap());
        assert_eq!([a, b, c], [0, 64, 192]);
        arena.free(a, 64);
        arena.free(b, 100);
        assert_eq!(arena.allocate(192).unwrap(), 0);
        arena.free(c, 64);
        assert_eq!((arena.allocate(128).unwrap(), arena.length), (192, 320));
    }
}
