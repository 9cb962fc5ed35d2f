//! A block: the vectors that the machine keeps in registers, and works on together.

use std::hint::black_box;

use super::code::Argument;
use crate::kernels::simd::{Pair, Vector};

/// The vectors in a block.
pub const BLOCK: usize = 8;

pub type HalfBlock<V> = Pair<Pair<V>>;

/// What an operation has besides the block.
///
/// They are *valid* if the slot of each argument that is used has an entry in `slots`, which points
/// to a readable block, and `spare` is a writable block that is none of those.
pub struct Arguments<'a> {
    pub others: &'a [Argument; 2],
    pub slots: *const *const i32,
    /// Room for one block.
    pub spare: *mut i32,
}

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

impl Arguments<'_> {
    /// # Safety
    ///
    /// The slot must have an entry.
    #[inline(always)]
    pub unsafe fn address(&self, slot: usize) -> *const i32 {
        // SAFETY: the slot has an entry.
        unsafe { self.slots.add(slot).read() }
    }

    /// One vector of the argument, where `V` may be a part of a block such as its half.
    ///
    /// # Safety
    ///
    /// The arguments must be valid, and a block must have more than `index` of these vectors.
    #[inline(always)]
    pub unsafe fn vector<V: Vector>(&self, argument: Argument, index: usize) -> V {
        match argument {
            Argument::Constant(lane) => V::int(lane),
            // SAFETY: the slot holds a block, and the vector is inside it.
            Argument::Slot(slot) => unsafe { V::load(self.address(slot).add(index * V::LANES)) },
        }
    }

    /// # Safety
    ///
    /// The arguments must be valid for blocks of `V`.
    #[inline(always)]
    pub unsafe fn read<V: Vector>(&self, argument: Argument) -> [V; BLOCK] {
        match argument {
            Argument::Constant(lane) => [V::int(lane); BLOCK],
            // SAFETY: the slot holds a block.
            Argument::Slot(slot) => unsafe { load(self.address(slot)) },
        }
    }

    /// Applies a long function in a loop, since a whole block of its terms would not fit the
    /// registers.
    ///
    /// # Safety
    ///
    /// The arguments must be valid for blocks of `V`.
    #[inline(always)]
    pub unsafe fn by_half<V: Vector>(
        &self,
        block: [V; BLOCK],
        each: impl Fn(HalfBlock<V>, usize) -> HalfBlock<V>,
    ) -> [V; BLOCK] {
        // SAFETY: `spare` holds a block, which is two halves.
        unsafe {
            const { assert!(2 * HalfBlock::<V>::LANES == BLOCK * V::LANES) };
            store(block, self.spare);
            for index in 0..black_box(2) {
                let at = self.spare.add(index * HalfBlock::<V>::LANES);
                each(HalfBlock::load(at), index).store(at);
            }
            load(self.spare)
        }
    }

    /// Applies a scalar function to the block and the first other operand.
    ///
    /// # Safety
    ///
    /// The arguments must be valid for blocks of `V`.
    #[inline(always)]
    pub unsafe fn by_lane<V: Vector>(
        &self,
        block: [V; BLOCK],
        each: impl Fn(i32, i32) -> i32,
    ) -> [V; BLOCK] {
        // SAFETY: `spare` and the slot each hold a block, and `index` counts the lanes of one.
        unsafe {
            store(block, self.spare);
            for index in 0..black_box(BLOCK * V::LANES) {
                let other = match self.others[0] {
                    Argument::Constant(lane) => lane,
                    Argument::Slot(slot) => self.address(slot).add(index).read(),
                };
                self.spare.add(index).write(each(self.spare.add(index).read(), other));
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
