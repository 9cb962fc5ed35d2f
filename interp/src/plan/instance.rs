//! Makes a plan's kernels and lays its buffers out, once the symbols have values.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tosalize_dialects::Result;

use super::bind::{Action, Binder};
use super::cache::Cache;
use super::lifetimes::place_temporaries;
use super::schedule::{Schedule, Storage};
use super::symbols::SymbolValues;
use super::weights::Weights;
use crate::kernels::memory::{Allocation, Place};
use crate::kernels::simd::Isa;

/// A plan's kernels and memory for one choice of sizes.
pub struct Instance {
    pub symbols: SymbolValues,
    pub actions: Vec<Action>,
    pub outputs: Vec<Place>,
    pub temporaries: Allocation,
    /// By buffer: its bytes within the allocation or the tensor that holds it.
    pub ranges: Vec<Range<usize>>,
    /// By buffer. A result's allocation is used again once the caller has let go of it.
    pub results: Vec<Option<Arc<Allocation>>>,
    /// By the buffer that each returns.
    pub caches: HashMap<usize, Cache>,
}

impl Instance {
    pub fn new(
        schedule: &Schedule,
        weights: &Weights,
        isa: Isa,
        symbols: &SymbolValues,
    ) -> Result<Instance> {
        let buffers = &schedule.buffers;
        schedule.guards.iter().try_for_each(|guard| symbols.check(guard))?;
        let mut offsets = weights.offsets.clone();
        let length =
            place_temporaries(&schedule.steps, buffers, |each| symbols.bytes(each), &mut offsets)?;
        let mut ranges = vec![0..0; buffers.len()];
        let outputs = schedule.outputs.iter().map(|output| output.buffer);
        for buffer in schedule.steps.iter().flat_map(|step| step.work.buffers()).chain(outputs) {
            if !matches!(buffers[buffer].storage, Storage::Band | Storage::Returned) {
                ranges[buffer] =
                    offsets[buffer]..offsets[buffer] + symbols.bytes(&buffers[buffer])?;
            }
        }
        let binder = Binder { symbols, isa, renumber: &|buffer| buffer };
        let actions = schedule
            .steps
            .iter()
            .map(|step| binder.action(&step.work).map_err(|e| e.at(&step.origin)));
        let (actions, temporaries) = (actions.collect::<Result<_>>()?, Allocation::new(length)?);
        let (results, caches) = (vec![None; buffers.len()], HashMap::new());
        let outputs =
            schedule.outputs.iter().map(|output| binder.place(output)).collect::<Result<_>>()?;
        Ok(Instance {
            symbols: symbols.clone(),
            actions,
            outputs,
            temporaries,
            ranges,
            results,
            caches,
        })
    }
}
