//! Runs a plan's setup, and keeps what the runs need of it.

use tosalize_dialects::{Result, Tensor, check_memory};

use super::bind::{Action, Binder};
use super::lifetimes::{Arena, events, place_temporaries};
use super::schedule::{Schedule, Storage};
use super::symbols::SymbolValues;
use crate::kernels::memory::{Allocation, Memory};
use crate::kernels::simd::Isa;
use crate::kernels::team::Team;

pub struct Weights {
    /// All the prepared buffers.
    pub prepared: Allocation,
    /// By buffer: where a prepared one starts.
    pub offsets: Vec<usize>,
    /// By buffer: the constants that the runs read as they are.
    pub constants: Vec<Option<Tensor>>,
}

impl Weights {
    pub fn new(schedule: &Schedule, isa: Isa, team: &Team) -> Result<Weights> {
        let (Schedule { buffers, setup, .. }, symbols) = (schedule, &SymbolValues::default());
        let (mut offsets, mut kept) = (vec![0; buffers.len()], Arena::default());
        for (buffer, offset) in buffers.iter().zip(&mut offsets) {
            if buffer.storage == Storage::Prepared {
                *offset = kept.allocate(symbols.bytes(buffer)?)?;
            }
        }
        let spare =
            place_temporaries(setup, buffers, |buffer| symbols.bytes(buffer), &mut offsets)?;
        let (mut prepared, mut spare) = (Allocation::new(kept.length)?, Allocation::new(spare)?);

        let force = |constants: &mut [Option<Tensor>], buffer: usize| {
            if let (Storage::Constant(constant), None) =
                (&buffers[buffer].storage, &constants[buffer])
            {
                if !constant.is_stored() {
                    check_memory(&constant.ty())?;
                }
                constants[buffer] = Some(constant.tensor());
            }
            Result::<()>::Ok(())
        };
        let mut constants = vec![None; buffers.len()];
        for (step, events) in setup.iter().zip(events(setup, buffers.len())) {
            let mut used: Vec<_> = step.work.buffers().collect();
            used.sort_unstable();
            used.iter().try_for_each(|&buffer| force(&mut constants, buffer))?;
            let mut memory = Memory::default();
            let (prepared, spare) =
                (memory.push_mut(prepared.as_mut()), memory.push_mut(spare.as_mut()));
            let mut parts = vec![];
            for &buffer in &used {
                let whole = match &constants[buffer] {
                    Some(tensor) => memory.push(tensor.bytes()),
                    None if buffers[buffer].storage == Storage::Prepared => prepared,
                    None => spare,
                };
                parts.push((
                    whole,
                    offsets[buffer]..offsets[buffer] + symbols.bytes(&buffers[buffer])?,
                ));
            }
            let renumber = &|buffer| used.partition_point(|&other| other < buffer);
            if let Action::Kernel(kernel) =
                (Binder { symbols, isa, renumber }).action(&step.work)?
            {
                kernel.run(&mut memory.divided(parts.into_iter()), team)?;
            }
            events.last.iter().for_each(|&buffer| constants[buffer] = None);
        }
        let outputs = schedule.outputs.iter().map(|output| output.buffer);
        let mut needed = schedule.steps.iter().flat_map(|step| step.work.buffers()).chain(outputs);
        needed.try_for_each(|buffer| force(&mut constants, buffer))?;
        Ok(Weights { prepared, offsets, constants })
    }
}
