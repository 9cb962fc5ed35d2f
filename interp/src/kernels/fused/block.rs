//! A block: the vectors that the machine keeps in registers, and works on together.

use std::hint::black_box;

use crate::kernels::simd::{Pair, Vector};

/// The vectors in a block.
pub const BLOCK: usize = 8;

pub type HalfBlock<V> = Pair<Pair<V>>;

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
        block!(|index| unsafe { V::load(self.start.add(index * self.step)) })
    }
}

/// What an operation has besides the block.
///
/// They are *valid* if the slot of each argument that is used has an entry in `slots`, which is
/// valid, and `spare` is a writable block that is none of those.
pub struct Arguments<'a> {
    pub others: &'a [usize; 2],
    pub slots: *const Slot,
    /// Room for one block.
    pub spare: *mut i32,
}

impl Arguments<'_> {
    /// The second operand for 0, and the third for 1.
    ///
    /// # Safety
    ///
    /// The arguments must be valid for blocks of `V`, and have that operand.
    #[inline(always)]
    pub unsafe fn read<V: Vector>(&self, operand: usize) -> [V; BLOCK] {
        // SAFETY: the operand's slot has a valid entry.
        unsafe { self.slots.add(self.others[operand]).read().read() }
    }

    /// # Safety
    ///
    /// As for [`Arguments::read`]. `half` must be 0 or 1.
    #[inline(always)]
    pub unsafe fn read_half<V: Vector>(&self, operand: usize, half: usize) -> HalfBlock<V> {
        // SAFETY: the operand's slot has a valid entry, and these are four of its vectors.
        unsafe {
            let Slot { start, step } = self.slots.add(self.others[operand]).read();
            let start = start.add(half * BLOCK / 2 * step);
            Pair(
                Pair(V::load(start), V::load(start.add(step))),
                Pair(V::load(start.add(2 * step)), V::load(start.add(3 * step))),
            )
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

    /// Applies a scalar function to the block, and to the second operand if it `is_binary`.
    ///
    /// # Safety
    ///
    /// The arguments must be valid for blocks of `V`.
    #[inline(always)]
    pub unsafe fn by_lane<V: Vector>(
        &self,
        block: [V; BLOCK],
        is_binary: bool,
        each: impl Fn(i32, i32) -> i32,
    ) -> [V; BLOCK] {
        // SAFETY: `spare` and the slot each hold a block, and `index` counts the lanes of one.
        unsafe {
            store(block, self.spare);
            let second = is_binary.then(|| self.slots.add(self.others[0]).read());
            for index in 0..black_box(BLOCK * V::LANES) {
                let other = second.map_or(0, |Slot { start, step }| {
                    start.add(index / V::LANES * step + index % V::LANES).read()
                });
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
