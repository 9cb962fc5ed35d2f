//! Interprets fused elementwise code on a block of vectors that stays in registers.
//!
//! Each operation replaces the block, and takes its other operands from slots in the first-level
//! cache. That needs no preparation, and works with any instruction set.

use super::apply::apply;
use super::block::{BLOCK, BlockOperands, Slot, block, store};
use super::code::{Code, Stage};
use super::stream::{BlockPosition, Stream, VectorPosition};
use crate::kernels::memory::LaneBuffer;
use crate::kernels::simd::Vector;

#[derive(Default)]
pub struct Machine {
    /// The vectors of a tile in order. They are kept for the next tile with the same `row_shape`.
    positions: Vec<VectorPosition>,
    /// The columns of that tile, and the lanes of its vectors.
    row_shape: [usize; 2],
    /// Where each slot's vectors are: in its part of `slot_storage`, or in a stream.
    slots: Vec<Slot>,
    slot_storage: LaneBuffer,
    /// The fetches whose lanes differ from block to block of this tile.
    varying: Vec<(usize, usize)>,
}

impl Machine {
    /// Runs the stage's code for each element of a tile.
    ///
    /// # Safety
    ///
    /// The stage must come from `compile`. `streams` must have one for each of the stage's,
    /// which is valid for the tile, and for writing where the code stores.
    pub unsafe fn run<V: Vector>(
        &mut self,
        stage: &Stage,
        streams: &[Stream],
        [rows, columns]: [usize; 2],
    ) {
        let vectors = self.list_positions::<V>(rows, columns);
        let (blocks, rest) = self.positions[..vectors].as_chunks();
        let mut last = [VectorPosition::default(); BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        let (last, count) = (&last, vectors.div_ceil(BLOCK));

        self.slots.resize(stage.slots, Slot::EMPTY);
        let storage = self.slot_storage.reserve((stage.slots + 1) * BLOCK * V::LANES);
        let storage_of = move |slot: usize| storage.wrapping_add(slot * BLOCK * V::LANES);
        let (spare, slots) = (storage_of(stage.slots), self.slots.as_mut_ptr());
        let varies = |fetch: &&(usize, usize)| !streams[fetch.1].repeats_each_block::<V>(columns);
        self.varying.clear();
        self.varying.extend(stage.fetches.iter().filter(|_| count > 1).filter(varies));
        let (code, streams, varying) = (&stage.code[..], streams.as_ptr(), &self.varying[..]);
        V::enter(
            #[inline(always)]
            // SAFETY: the assembler numbers streams and slots below the stage's counts, and fills a
            // slot before it is read. Each slot, and `spare`, has one block of the storage. The
            // positions are inside the tile, for which the streams are valid.
            move || unsafe {
                for &(slot, lane) in &stage.constants {
                    slots.add(slot).write(Slot::uniform::<V>(lane, storage_of(slot)));
                }
                for index in 0..count {
                    let position =
                        BlockPosition::new::<V>(blocks.get(index).unwrap_or(last), columns);
                    for &(slot, stream) in if index == 0 { &stage.fetches } else { varying } {
                        slots
                            .add(slot)
                            .write(position.fetch::<V>(&*streams.add(stream), storage_of(slot)));
                    }
                    let mut block = [V::int(0); BLOCK];
                    for code in code {
                        match *code {
                            Code::Take { slot } => block = slots.add(slot).read().read(),
                            Code::Spill { slot } => {
                                store(block, storage_of(slot));
                                slots.add(slot).write(Slot::dense::<V>(storage_of(slot)));
                            }
                            Code::Store { stream } => {
                                position.store(block, &*streams.add(stream), spare)
                            }
                            Code::Apply(ref operation, ref others) => {
                                block = apply(
                                    operation,
                                    BlockOperands::new(block, others, slots, spare),
                                );
                            }
                            Code::Lookup(ref table) => {
                                block = block!(|index| block[index].lookup_lane(table))
                            }
                            Code::LookupByte(ref table) => {
                                block = block!(|index| block[index].lookup_byte(table))
                            }
                        }
                    }
                }
            },
        );
    }

    /// Makes `positions` start with those of the tile's vectors, and gives their number.
    #[inline(always)]
    fn list_positions<V: Vector>(&mut self, rows: usize, columns: usize) -> usize {
        let across = columns.div_ceil(V::LANES);
        if self.row_shape != [columns, V::LANES] || self.positions.len() < rows * across {
            self.row_shape = [columns, V::LANES];
            self.positions.clear();
            for row in 0..rows as isize {
                let position = |column| VectorPosition {
                    row,
                    column: column as isize,
                    lanes: V::LANES.min(columns - column),
                };
                self.positions.extend((0..across).map(|vector| position(vector * V::LANES)));
            }
        }
        rows * across
    }
}
