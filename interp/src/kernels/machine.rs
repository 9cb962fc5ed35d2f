//! Interprets fused elementwise code on a block of vectors that stays in registers.
//!
//! Each operation replaces the block, and takes its other operands from constants or from slots in
//! the first-level cache. So a chain of operators costs little more than their arithmetic, and no
//! machine code has to be generated.

use std::hint::black_box;

use super::memory::Lanes;
use super::operation::{Operation, apply};
use super::simd::{Element, Pair, Vector};

/// The vectors in a block.
pub const BLOCK: usize = 8;

pub type HalfBlock<V> = Pair<Pair<V>>;

#[repr(u8)]
pub enum Code {
    /// Makes a slot hold this block's part of a stream.
    Fetch {
        stream: usize,
        slot: usize,
    },
    Take(Operand),
    Keep {
        slot: usize,
    },
    Store {
        stream: usize,
    },
    Apply(Operation, [Operand; 2]),
    /// Indexed by each lane's low byte.
    Lookup(Box<[i32; 256]>),
}

#[derive(Clone, Copy)]
pub enum Operand {
    Constant(i32),
    Slot(usize),
}

/// Elements in rows.
#[derive(Clone, Copy)]
pub struct Stream {
    pub start: *mut u8,
    /// The bytes of an element.
    pub size: usize,
    /// The elements from one row to the next.
    pub pitch: isize,
    /// The elements from one column to the next.
    pub step: isize,
    /// Whether each row has room up to a whole vector.
    pub is_padded: bool,
}

/// Where one vector of a tile is. The default has no lanes, and fills up the last block.
#[derive(Clone, Copy, Default)]
struct Spot {
    row: isize,
    column: isize,
    lanes: usize,
}

#[derive(Default)]
pub struct Machine {
    pub streams: Vec<Stream>,
    /// The vectors of a tile in order. They are kept for the next tile of the same `shape`.
    spots: Vec<Spot>,
    shape: [usize; 2],
    /// Where each slot's vectors are: in its own room, or in a stream.
    slots: Vec<*const i32>,
    rooms: Lanes,
}

/// What an operation has besides the block.
pub struct Operands<'a> {
    pub others: &'a [Operand; 2],
    slots: *const *const i32,
    /// Room for one block.
    spare: *mut i32,
}

/// Calls `each` for the vectors of a block. It is not a loop, so that they are sure to stay in
/// registers.
#[inline(always)]
pub fn for_block<T>(each: impl Fn(usize) -> T) -> [T; BLOCK] {
    [each(0), each(1), each(2), each(3), each(4), each(5), each(6), each(7)]
}

/// [`for_block`] of an expression. Inlining all of these without optimizing would exhaust the stack.
macro_rules! block {
    (|$index:pat_param| $each:expr) => {
        $crate::kernels::machine::for_block(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |$index| $each,
        )
    };
}
pub(super) use block;

impl Operands<'_> {
    #[inline(always)]
    pub unsafe fn address(&self, slot: usize) -> *const i32 {
        unsafe { self.slots.add(slot).read() }
    }

    #[inline(always)]
    pub unsafe fn vector<V: Vector>(&self, operand: Operand, index: usize) -> V {
        match operand {
            Operand::Constant(lane) => V::int(lane),
            Operand::Slot(slot) => unsafe { V::load(self.address(slot).add(index * V::LANES)) },
        }
    }

    #[inline(always)]
    pub unsafe fn read<V: Vector>(&self, operand: Operand) -> [V; BLOCK] {
        match operand {
            Operand::Constant(lane) => [V::int(lane); BLOCK],
            Operand::Slot(slot) => unsafe { load(self.address(slot)) },
        }
    }

    /// Applies a long function in a loop, since a whole block of its terms would not fit the registers.
    #[inline(always)]
    pub unsafe fn by_half<V: Vector>(
        &self,
        block: [V; BLOCK],
        each: impl Fn(HalfBlock<V>, usize) -> HalfBlock<V>,
    ) -> [V; BLOCK] {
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
    #[inline(always)]
    pub unsafe fn by_lane<V: Vector>(
        &self,
        block: [V; BLOCK],
        each: impl Fn(i32, i32) -> i32,
    ) -> [V; BLOCK] {
        unsafe {
            store(block, self.spare);
            for index in 0..black_box(BLOCK * V::LANES) {
                let other = match self.others[0] {
                    Operand::Constant(lane) => lane,
                    Operand::Slot(slot) => self.address(slot).add(index).read(),
                };
                self.spare.add(index).write(each(self.spare.add(index).read(), other));
            }
            load(self.spare)
        }
    }
}

#[inline(always)]
pub unsafe fn load<V: Vector>(from: *const i32) -> [V; BLOCK] {
    block!(|index| unsafe { V::load(from.add(index * V::LANES)) })
}

#[inline(always)]
unsafe fn store<V: Vector>(block: [V; BLOCK], to: *mut i32) {
    block!(|index| unsafe { block[index].store(to.add(index * V::LANES)) });
}

impl Machine {
    /// Runs `code` for each element of a tile. It names no slot from `slots` on.
    pub unsafe fn run<V: Vector>(
        &mut self,
        code: &[Code],
        slots: usize,
        [rows, columns]: [usize; 2],
    ) {
        let across = columns.div_ceil(V::LANES);
        if self.shape != [columns, V::LANES] || self.spots.len() < rows * across {
            self.shape = [columns, V::LANES];
            self.spots.clear();
            for row in 0..rows as isize {
                let spot = |column| Spot {
                    row,
                    column: column as isize,
                    lanes: V::LANES.min(columns - column),
                };
                self.spots.extend((0..across).map(|vector| spot(vector * V::LANES)));
            }
        }
        self.slots.resize(slots, std::ptr::null());
        let rooms = self.rooms.reserve((slots + 1) * BLOCK * V::LANES);
        let room = move |slot: usize| rooms.wrapping_add(slot * BLOCK * V::LANES);
        let ((blocks, rest), streams) =
            (self.spots[..rows * across].as_chunks(), self.streams.as_ptr());
        let mut last = [Spot::default(); BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        let (last, count) = (&last, (rows * across).div_ceil(BLOCK));
        let (spare, slots) = (room(slots), self.slots.as_mut_ptr());
        V::enter(
            #[inline(always)]
            move || unsafe {
                const NONE: &[Operand; 2] = &[Operand::Constant(0); 2];
                for index in 0..count {
                    let part = Part::new::<V>(blocks.get(index).unwrap_or(last), columns);
                    let mut block = [V::int(0); BLOCK];
                    for code in code {
                        match *code {
                            Code::Fetch { stream, slot } => {
                                slots
                                    .add(slot)
                                    .write(part.fetch::<V>(&*streams.add(stream), room(slot)));
                            }
                            Code::Take(operand) => {
                                block = Operands { others: NONE, slots, spare }.read(operand)
                            }
                            Code::Keep { slot } => {
                                store(block, room(slot));
                                slots.add(slot).write(room(slot));
                            }
                            Code::Store { stream } => {
                                part.store(block, &*streams.add(stream), spare)
                            }
                            Code::Apply(ref operation, ref others) => {
                                block = apply(operation, block, &Operands { others, slots, spare });
                            }
                            Code::Lookup(ref table) => {
                                let operands = Operands { others: NONE, slots, spare };
                                block =
                                    operands.by_lane(block, |index, _| table[index as u8 as usize]);
                            }
                        }
                    }
                }
            },
        );
    }
}

/// The part of a tile that one block covers.
struct Part<'a> {
    spots: &'a [Spot; BLOCK],
    /// Whether these are a whole block of full vectors, and whether they are that within one row.
    is_full: bool,
    is_in_row: bool,
    /// The pitch at which the vectors follow one another.
    pitch: isize,
}

impl Part<'_> {
    #[inline(always)]
    fn new<V: Vector>(spots: &[Spot; BLOCK], columns: usize) -> Part<'_> {
        let is_in_row = spots[0].column as usize + BLOCK * V::LANES <= columns;
        let is_full = spots[BLOCK - 1].lanes > 0 && columns.is_multiple_of(V::LANES);
        Part { spots, is_full, is_in_row, pitch: columns.next_multiple_of(V::LANES) as isize }
    }

    /// The block's lanes, if they lie side by side in the stream.
    #[inline(always)]
    fn in_place(&self, stream: &Stream) -> Option<*mut i32> {
        let may_run_on = self.is_full || stream.is_padded && self.spots[BLOCK - 1].lanes > 0;
        let is_whole = self.is_in_row || may_run_on && stream.pitch == self.pitch;
        (is_whole && (stream.size, stream.step) == (4, 1))
            .then(|| stream.row_start::<i32>(&self.spots[0]).wrapping_offset(self.spots[0].column))
    }

    #[inline(always)]
    unsafe fn fetch<V: Vector>(&self, stream: &Stream, room: *mut i32) -> *const i32 {
        unsafe {
            match (self.in_place(stream), stream.size) {
                (Some(lanes), _) => return lanes,
                (_, 4) => self.widen::<V, i32>(stream, room),
                (_, 2) => self.widen::<V, i16>(stream, room),
                _ => self.widen::<V, i8>(stream, room),
            }
        }
        room
    }

    #[inline(always)]
    unsafe fn widen<V: Vector, E: Element>(&self, &stream: &Stream, room: *mut i32) {
        let targets =
            || self.spots.iter().zip((0..).map(|index| room.wrapping_add(index * V::LANES)));
        unsafe {
            match stream.step {
                0 if self.is_in_row => store(
                    [V::int(stream.row_start::<E>(&self.spots[0]).read().into()); BLOCK],
                    room,
                ),
                0 => {
                    for (spot, to) in targets() {
                        V::int(stream.row_start::<E>(spot).read().into()).store(to);
                    }
                }
                1 if self.is_full => {
                    for (spot, to) in targets() {
                        E::load::<V>(stream.row_start::<E>(spot).offset(spot.column), V::LANES)
                            .store(to);
                    }
                }
                1 => {
                    for (spot, to) in targets() {
                        E::load::<V>(stream.row_start::<E>(spot).offset(spot.column), spot.lanes)
                            .store(to);
                    }
                }
                step => {
                    for (spot, to) in targets().take(black_box(BLOCK)) {
                        // Stale lanes could be subnormal, which is slow.
                        V::int(0).store(to);
                        let from = stream.row_start::<E>(spot).offset(spot.column * step);
                        for lane in 0..spot.lanes {
                            to.add(lane).write(from.offset(lane as isize * step).read().into());
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(&self, block: [V; BLOCK], &stream: &Stream, spare: *mut i32) {
        unsafe {
            if let Some(lanes) = self.in_place(&stream) {
                return store(block, lanes);
            }
            if self.is_full && (stream.size, stream.step) == (4, 1) {
                let spots = self.spots;
                block!(|index| block[index]
                    .store(stream.row_start::<i32>(&spots[index]).offset(spots[index].column)));
                return;
            }
            store(block, spare);
            match stream.size {
                4 => self.narrow::<V, i32>(spare, stream),
                2 => self.narrow::<V, i16>(spare, stream),
                _ => self.narrow::<V, i8>(spare, stream),
            }
        }
    }

    #[inline(always)]
    unsafe fn narrow<V: Vector, E: Element>(&self, mut from: *const i32, stream: Stream) {
        for spot in self.spots.iter().take(black_box(BLOCK)) {
            unsafe {
                let to = stream.row_start::<E>(spot).offset(spot.column * stream.step);
                if stream.step == 1 {
                    E::store(V::load(from), to, spot.lanes);
                } else {
                    for lane in 0..spot.lanes {
                        to.offset(lane as isize * stream.step)
                            .write(E::from_lane(from.add(lane).read()));
                    }
                }
                from = from.add(V::LANES);
            }
        }
    }
}

impl Stream {
    #[inline(always)]
    fn row_start<E>(&self, spot: &Spot) -> *mut E {
        self.start.cast::<E>().wrapping_offset(spot.row * self.pitch)
    }
}
