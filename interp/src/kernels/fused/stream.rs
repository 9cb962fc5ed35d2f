//! Moves a block between registers and the rows of a tile in memory.

use std::hint::black_box;

use super::block::{BLOCK, Slot, block, store};
use crate::kernels::simd::{Element, Vector};

/// Elements in rows.
///
/// It is *valid* for a tile if it has an aligned element of 1, 2 or 4 bytes at each row and column,
/// and the padding that it claims.
#[derive(Clone, Copy)]
// Compiled code reads and advances it.
#[repr(C)]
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
pub struct VectorPosition {
    pub row: isize,
    pub column: isize,
    pub lanes: usize,
}

/// The part of a tile that one block covers.
pub struct BlockPosition<'a> {
    vectors: &'a [VectorPosition; BLOCK],
    /// Whether these are a whole block of full vectors, and whether they are that within one row.
    is_full: bool,
    is_in_row: bool,
    /// The pitch at which the vectors follow one another.
    pitch: isize,
}

impl BlockPosition<'_> {
    #[inline(always)]
    pub fn new<V: Vector>(vectors: &[VectorPosition; BLOCK], columns: usize) -> BlockPosition<'_> {
        let is_in_row = vectors[0].column as usize + BLOCK * V::LANES <= columns;
        let is_full = vectors[BLOCK - 1].lanes > 0 && columns.is_multiple_of(V::LANES);
        BlockPosition {
            vectors,
            is_full,
            is_in_row,
            pitch: columns.next_multiple_of(V::LANES) as isize,
        }
    }

    /// The block's lanes, if they lie side by side in the stream.
    #[inline(always)]
    fn in_place(&self, stream: &Stream) -> Option<*mut i32> {
        let may_run_on = self.is_full || stream.is_padded && self.vectors[BLOCK - 1].lanes > 0;
        let is_whole = self.is_in_row || may_run_on && stream.pitch == self.pitch;
        (is_whole && (stream.size, stream.step) == (4, 1)).then(|| {
            stream.row_start::<i32>(&self.vectors[0]).wrapping_offset(self.vectors[0].column)
        })
    }

    /// The block's lanes, which are copied to `storage` unless they are in place.
    ///
    /// # Safety
    ///
    /// The stream must be valid for the tile of these positions, and `storage` for writing a block.
    #[inline(always)]
    pub unsafe fn fetch<V: Vector>(&self, stream: &Stream, storage: *mut i32) -> Slot {
        let is_uniform = stream.step == 0 && (self.is_in_row || stream.pitch == 0);
        // SAFETY: each arm takes elements of the stream's size.
        unsafe {
            match (self.in_place(stream), stream.size) {
                (Some(lanes), _) => return Slot::dense::<V>(lanes),
                (_, size) if is_uniform => {
                    let first = &self.vectors[0];
                    let lane = match size {
                        4 => stream.row_start::<i32>(first).read(),
                        2 => stream.row_start::<i16>(first).read().into(),
                        _ => stream.row_start::<i8>(first).read().into(),
                    };
                    return Slot::uniform::<V>(lane, storage);
                }
                (_, 4) => self.load_elements::<V, i32>(stream, storage),
                (_, 2) => self.load_elements::<V, i16>(stream, storage),
                _ => self.load_elements::<V, i8>(stream, storage),
            }
        }
        Slot::dense::<V>(storage)
    }

    /// # Safety
    ///
    /// As for [`BlockPosition::fetch`], and the elements must be of type `E`.
    #[inline(always)]
    unsafe fn load_elements<V: Vector, E: Element>(&self, &stream: &Stream, storage: *mut i32) {
        let targets =
            || self.vectors.iter().zip((0..).map(|index| storage.wrapping_add(index * V::LANES)));
        // SAFETY: a position is inside the tile. One that fills up the last block has no lanes, and
        // is at the first element. Whole vectors are read only if all are full, and `storage` has a
        // vector for each position.
        unsafe {
            match stream.step {
                0 => {
                    for (vector, to) in targets() {
                        V::int(stream.row_start::<E>(vector).read().into()).store(to);
                    }
                }
                1 if self.is_full => {
                    for (vector, to) in targets() {
                        E::load::<V>(stream.row_start::<E>(vector).offset(vector.column), V::LANES)
                            .store(to);
                    }
                }
                1 => {
                    for (vector, to) in targets() {
                        E::load::<V>(
                            stream.row_start::<E>(vector).offset(vector.column),
                            vector.lanes,
                        )
                        .store(to);
                    }
                }
                step => {
                    for (vector, to) in targets().take(black_box(BLOCK)) {
                        // Stale lanes could be subnormal, which is slow.
                        V::int(0).store(to);
                        let from = stream.row_start::<E>(vector).offset(vector.column * step);
                        for lane in 0..vector.lanes {
                            to.add(lane).write(from.offset(lane as isize * step).read().into());
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    ///
    /// The stream must be valid for writing the tile of these positions, and `spare` for a block.
    #[inline(always)]
    pub unsafe fn store<V: Vector>(&self, block: [V; BLOCK], &stream: &Stream, spare: *mut i32) {
        // SAFETY: `in_place` gives an address only if a whole block lies there, within the rows or
        // their padding. Full vectors of dense elements are inside their rows. Each of the last arms
        // takes elements of the stream's size.
        unsafe {
            if let Some(lanes) = self.in_place(&stream) {
                return store(block, lanes);
            }
            if self.is_full && (stream.size, stream.step) == (4, 1) {
                let vectors = self.vectors;
                block!(|index| block[index]
                    .store(stream.row_start::<i32>(&vectors[index]).offset(vectors[index].column)));
                return;
            }
            if self.is_full && (stream.size, stream.step) == (1, 1) {
                let vectors = self.vectors;
                block!(|index| block[index].store_first_i8(
                    stream.row_start::<i8>(&vectors[index]).offset(vectors[index].column),
                    V::LANES
                ));
                return;
            }
            store(block, spare);
            match stream.size {
                4 => self.store_elements::<V, i32>(spare, stream),
                2 => self.store_elements::<V, i16>(spare, stream),
                _ => self.store_elements::<V, i8>(spare, stream),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`BlockPosition::store`], with elements of type `E`, and a block at `from`.
    #[inline(always)]
    unsafe fn store_elements<V: Vector, E: Element>(&self, mut from: *const i32, stream: Stream) {
        for vector in self.vectors.iter().take(black_box(BLOCK)) {
            // SAFETY: only the `lanes` of each position are written, and `from` moves through one
            // block.
            unsafe {
                let to = stream.row_start::<E>(vector).offset(vector.column * stream.step);
                if stream.step == 1 {
                    E::store(V::load(from), to, vector.lanes);
                } else {
                    for lane in 0..vector.lanes {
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
    /// Whether the first block of a tile has the lanes of each later one.
    #[inline(always)]
    pub fn repeats_each_block<V: Vector>(&self, columns: usize) -> bool {
        let across = columns.div_ceil(V::LANES);
        self.pitch == 0 && (self.step == 0 || across <= BLOCK && across.is_power_of_two())
    }

    #[inline(always)]
    fn row_start<E>(&self, vector: &VectorPosition) -> *mut E {
        self.start.cast::<E>().wrapping_offset(vector.row * self.pitch)
    }
}
