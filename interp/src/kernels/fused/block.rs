//! A block: the vectors that the machine keeps in registers, and works on together.

use std::hint::black_box;

use super::apply::Operands;
use crate::kernels::simd::{Pair, Vector};

/// The vectors in a block.
pub const BLOCK: usize = 8;

type HalfBlock<V> = Pair<Pair<V>>;

/// Calls `each` for the vectors of a block. It is not a loop, so that they are sure to stay in
/// registers.
#[inline(always)]
pub fn for_block<T>(each: impl Fn(usize) -> T) -> [T; BLOCK] {
    [each(0), each(1), each(2), each(3), each(4), each(5), each(6), each(7)]
}

/// [`for_block`] of an expression. Inlining all of these without optimizing would exhaust the
/// stack.
macro_rules! block {
    (|$index:pat_param| $each:expr) => {
        $crate::kernels::fused::block::for_block(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |$index| $each,
        )
    };
}
pub(super) use block;

/// Where the vectors of a block are. It is *valid* if all of them can be read.
#[derive(Clone, Copy)]
pub struct Slot {
    start: *const i32,
    /// The lanes from one vector to the next. It is 0 if one stands for them all, which spares the
    /// machine a branch at each operand.
    step: usize,
}

impl Slot {
    pub const EMPTY: Slot = Slot { start: std::ptr::null(), step: 0 };

    #[inline(always)]
    pub fn dense<V: Vector>(start: *const i32) -> Slot {
        Slot { start, step: V::LANES }
    }

    /// # Safety
    ///
    /// `storage` must be valid for writing a vector.
    #[inline(always)]
    pub unsafe fn uniform<V: Vector>(lane: i32, storage: *mut i32) -> Slot {
        // SAFETY: the contracts are the same.
        unsafe { V::int(lane).store(storage) };
        Slot { start: storage, step: 0 }
    }

    /// # Safety
    ///
    /// The slot must be valid for blocks of `V`.
    #[inline(always)]
    pub unsafe fn read<V: Vector>(self) -> [V; BLOCK] {
        // SAFETY: `index` is below `BLOCK`.
        block!(|index| unsafe { self.vector(index) })
    }

    /// # Safety
    ///
    /// As for [`Slot::read`], and `index` must be below `BLOCK`.
    #[inline(always)]
    unsafe fn vector<V: Vector>(self, index: usize) -> V {
        // SAFETY: it is one of the block's vectors.
        unsafe { V::load(self.start.add(index * self.step)) }
    }

    /// # Safety
    ///
    /// As for [`Slot::read`], and the block must have four vectors from `first` on.
    #[inline(always)]
    unsafe fn half<V: Vector>(self, first: usize) -> HalfBlock<V> {
        // SAFETY: they are those four.
        unsafe {
            Pair(
                Pair(self.vector(first), self.vector(first + 1)),
                Pair(self.vector(first + 2), self.vector(first + 3)),
            )
        }
    }
}

/// The operands of an operation: the block, and any others in slots.
pub struct BlockOperands<'a, V> {
    block: [V; BLOCK],
    others: &'a [usize; 2],
    slots: *const Slot,
    /// Room for one block.
    spare: *mut i32,
}

impl<'a, V: Vector> BlockOperands<'a, V> {
    /// # Safety
    ///
    /// Each of the `others` that the operation takes must have a valid entry in `slots`. `spare` must
    /// be a writable block that is none of those.
    #[inline(always)]
    pub unsafe fn new(
        block: [V; BLOCK],
        others: &'a [usize; 2],
        slots: *const Slot,
        spare: *mut i32,
    ) -> Self {
        BlockOperands { block, others, slots, spare }
    }

    /// The first `N` operands, with `first` for the block. The operation must take that many.
    #[inline(always)]
    fn slots<const N: usize>(&self, first: Slot) -> [Slot; N] {
        let mut slots = [first; N];
        for (slot, &other) in slots[1..].iter_mut().zip(self.others) {
            // SAFETY: the operation takes this operand, so it has an entry.
            *slot = unsafe { self.slots.add(other).read() };
        }
        slots
    }

    /// The first `N` operands, once the block is in `spare`.
    #[inline(always)]
    fn spilled<const N: usize>(&self) -> [Slot; N] {
        // SAFETY: `spare` holds a block.
        unsafe { store(self.block, self.spare) };
        self.slots(Slot::dense::<V>(self.spare))
    }
}

impl<V: Vector> Operands for BlockOperands<'_, V> {
    type Lanes = V;
    type LongLanes = HalfBlock<V>;
    type Result = [V; BLOCK];

    #[inline(always)]
    fn map<const N: usize>(self, each: impl Fn([V; N]) -> V) -> [V; BLOCK] {
        let slots = self.slots::<N>(Slot::EMPTY);
        block!(|index| {
            let mut operands = [self.block[index]; N];
            for operand in 1..N {
                // SAFETY: the slot is valid, and `index` is below `BLOCK`.
                operands[operand] = unsafe { slots[operand].vector(index) };
            }
            each(operands)
        })
    }

    /// In a loop, since a whole block of a long function's terms would not fit the registers.
    #[inline(always)]
    fn map_long<const N: usize>(
        self,
        each: impl Fn([HalfBlock<V>; N]) -> HalfBlock<V>,
    ) -> [V; BLOCK] {
        let slots = self.spilled::<N>();
        // SAFETY: each slot and `spare` hold a block, which is two halves of four vectors.
        unsafe {
            for first in (0..black_box(2)).map(|half| half * BLOCK / 2) {
                let mut operands = [slots[0].half(first); N];
                for operand in 1..N {
                    operands[operand] = slots[operand].half(first);
                }
                let Pair(Pair(a, b), Pair(c, d)) = each(operands);
                for (index, vector) in [a, b, c, d].into_iter().enumerate() {
                    vector.store(self.spare.add((first + index) * V::LANES));
                }
            }
            load(self.spare)
        }
    }

    #[inline(always)]
    fn map_scalars<const N: usize>(self, each: impl Fn([i32; N]) -> i32) -> [V; BLOCK] {
        let slots = self.spilled::<N>();
        // SAFETY: each slot and `spare` hold a block, and `index` counts the lanes of one.
        unsafe {
            for index in 0..black_box(BLOCK * V::LANES) {
                let lane = |slot: Slot| {
                    slot.start.add(index / V::LANES * slot.step + index % V::LANES).read()
                };
                self.spare.add(index).write(each(slots.map(lane)));
            }
            load(self.spare)
        }
    }
}

/// # Safety
///
/// `from` must be valid for reading a block.
#[inline(always)]
pub unsafe fn load<V: Vector>(from: *const i32) -> [V; BLOCK] {
    // SAFETY: `index` is below `BLOCK`.
    block!(|index| unsafe { V::load(from.add(index * V::LANES)) })
}

/// # Safety
///
/// `to` must be valid for writing a block.
#[inline(always)]
pub unsafe fn store<V: Vector>(block: [V; BLOCK], to: *mut i32) {
    // SAFETY: `index` is below `BLOCK`.
    block!(|index| unsafe { block[index].store(to.add(index * V::LANES)) });
}
