//! The innermost loops of a matrix product: a few rows by one panel, summed in registers.
//!
//! The left side has no packed form. Its rows are read through a table of addresses, one for each
//! row and tap, which lets a convolution be a product without writing its windows out.

use std::ops::Range;

use tosalize_dialects::DType;

use crate::kernels::fused::{ByteSink, Sink};
use crate::kernels::memory::LaneRows;
use crate::kernels::simd::{Isa, Vector, always_inlined};

/// What a lane of each side holds, and how the two are multiplied.
#[derive(Clone, Copy)]
pub enum Dot {
    Floats,
    /// Of `i16`.
    Pairs,
    /// The same, with the instruction set's dot products.
    FusedPairs,
    /// Of bytes, with the instruction set's dot products.
    Quads,
    /// The same, mostly with its products of small matrices.
    QuadMatrices,
}

impl Dot {
    /// For a left side of this type. Bytes need an instruction set with dot products.
    pub fn of(dtype: DType, isa: Isa) -> Dot {
        match (dtype, isa.byte_offset()) {
            (DType::F32, _) => Dot::Floats,
            (_, None) => Dot::Pairs,
            (DType::I8, _) if isa.multiplies_byte_matrices() => Dot::QuadMatrices,
            (DType::I8, Some(_)) => Dot::Quads,
            (_, Some(_)) => Dot::FusedPairs,
        }
    }
}

/// Some rows of the left side, by part of one panel.
///
/// It is *valid* if all of this holds:
///
/// - `addresses` has a multiple of `rows` entries, and each can be read at every lane of `depth`.
///   They need not be aligned.
/// - `weights` has a row for each tap and lane of depth: the columns, filled up to whole vectors.
/// - `earlier` has `rows` such rows, and the sink is valid for the rows and the columns.
/// - So is `bytes`, which only a [`Dot`] of bytes may have.
pub struct Strip<'a, V> {
    /// For each tap, the address of each row.
    pub addresses: &'a [*const i32],
    pub rows: usize,
    /// The lanes to use from each of those addresses.
    pub depth: Range<usize>,
    pub weights: *const i32,
    pub columns: usize,
    /// The sums over the earlier parts of the panel.
    pub earlier: Option<LaneRows>,
    pub sink: &'a Sink,
    pub bytes: Option<&'a ByteSink<'a, V>>,
    /// Bytes that the next strip needs, to be fetched during this one.
    pub upcoming: Range<*const u8>,
}

/// How many rows are summed together when a panel is this many vectors wide.
pub fn block_rows<V: Vector>(vectors: usize) -> usize {
    if vectors < V::PANEL { 8 } else { 6 }
}

impl<V: Vector> Strip<'_, V> {
    /// # Safety
    ///
    /// The strip must be valid for vectors of `V`, and `dot` must be one of their instruction set's.
    pub unsafe fn multiply(&self, dot: Dot) {
        // SAFETY: the contracts are the same.
        unsafe {
            match dot {
                Dot::Floats => self.multiply_by::<{ Dot::Floats as u8 }>(),
                Dot::Pairs => self.multiply_by::<{ Dot::Pairs as u8 }>(),
                Dot::FusedPairs => self.multiply_by::<{ Dot::FusedPairs as u8 }>(),
                Dot::QuadMatrices if const { V::HAS_BYTE_MATRICES } => {
                    self.multiply_by::<{ Dot::QuadMatrices as u8 }>()
                }
                Dot::Quads | Dot::QuadMatrices => self.multiply_by::<{ Dot::Quads as u8 }>(),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Strip::multiply`].
    unsafe fn multiply_by<const DOT: u8>(&self) {
        let vectors = self.columns.div_ceil(V::LANES);
        // Blocks of nearly equal height are faster than full ones and a small remainder.
        let (blocks, height, taller) = match self.rows.div_ceil(block_rows::<V>(vectors)) {
            1 => (1, self.rows, 0),
            blocks => (blocks, self.rows / blocks, self.rows % blocks),
        };
        let step = match self.upcoming.end.addr() - self.upcoming.start.addr() {
            0 => 0,
            bytes => bytes
                .div_ceil(blocks * (self.addresses.len() / self.rows) * self.depth.len())
                .min(64),
        };
        let mut ahead = self.upcoming.start;
        let middle = taller * (height + 1);
        for (rows, height) in [(0..middle, height + 1), (middle..self.rows, height)] {
            macro_rules! choose {
                ($($vectors:literal: $($height:literal)+;)+) => {
                    match (vectors, height) {
                        _ if rows.is_empty() => ahead,
                        $($(($vectors, $height) if const { $vectors <= V::PANEL } => {
                            // SAFETY: the rows are whole blocks of this height and these vectors.
                            unsafe { self.blocks::<DOT, $height, $vectors>(rows, ahead, step) }
                        })+)+
                        _ => unreachable!("no block has {height} rows of {vectors} vectors"),
                    }
                };
            }
            ahead = choose! {
                1: 1 2 3 4 5 6 7 8;
                2: 1 2 3 4 5 6 7 8;
                3: 1 2 3 4 5 6 7 8;
                4: 1 2 3 4 5 6;
            };
        }
    }

    /// Prefetches from `ahead` on, `step` bytes a turn, and returns how far that got.
    ///
    /// # Safety
    ///
    /// The strip must be valid, and its columns must take `C` vectors. `rows` must be a multiple of
    /// `R` of its rows. `DOT` must be one of the instruction set's.
    unsafe fn blocks<const DOT: u8, const R: usize, const C: usize>(
        &self,
        rows: Range<usize>,
        mut ahead: *const u8,
        step: usize,
    ) -> *const u8 {
        let work = always_inlined(
            #[inline(always)]
            // SAFETY: each block is `R` of the strip's rows, so each tap has that many addresses
            // from `tap` on. `weights` moves by one of its rows for each tap and lane. A prefetch
            // may have any address.
            move || unsafe {
                let (first, length) = (self.depth.start, self.depth.len());
                for row in rows.step_by(R) {
                    let mut sums = [[V::int(0); C]; R];
                    if let Some(earlier) = self.earlier {
                        for (r, sums) in sums.iter_mut().enumerate() {
                            for (c, sum) in sums.iter_mut().enumerate() {
                                *sum = V::load(
                                    earlier
                                        .start
                                        .offset((row + r) as isize * earlier.pitch)
                                        .add(c * V::LANES),
                                );
                            }
                        }
                    }
                    let (mut weights, mut tap) = (self.weights, row);
                    while tap < self.addresses.len() {
                        let left =
                            self.addresses.as_ptr().add(tap).cast::<[*const i32; R]>().read();
                        let mut done = 0;
                        if const { DOT == Dot::QuadMatrices as u8 } {
                            done = V::add_byte_matrices(
                                &mut sums,
                                left.map(|row| row.add(first)),
                                weights,
                                length,
                            );
                            weights = weights.add(done * C * V::LANES);
                        }
                        for k in first + done..first + length {
                            let mut right = [V::int(0); C];
                            for (c, right) in right.iter_mut().enumerate() {
                                *right = V::load(weights.add(c * V::LANES));
                            }
                            V::prefetch(ahead);
                            for r in 0..R {
                                let x = V::int(left[r].add(k).read_unaligned());
                                for (sum, &right) in sums[r].iter_mut().zip(&right) {
                                    *sum = match DOT {
                                        _ if DOT == Dot::Floats as u8 => x.mul_add(right, *sum),
                                        _ if DOT == Dot::Pairs as u8 => x.dot_pairs(right, *sum),
                                        _ if DOT == Dot::FusedPairs as u8 => {
                                            x.fused_dot_pairs(right, *sum)
                                        }
                                        _ => x.dot_quads(right, *sum),
                                    };
                                }
                            }
                            (weights, ahead) =
                                (weights.add(C * V::LANES), ahead.wrapping_add(step));
                        }
                        tap += self.rows;
                    }
                    let last = self.columns - (C - 1) * V::LANES;
                    if const { DOT == Dot::Floats as u8 } {
                        self.sink.put(sums, row, 0, last);
                    } else {
                        let takes_bytes =
                            const { DOT == Dot::Quads as u8 || DOT == Dot::QuadMatrices as u8 };
                        self.sink.put_integers(
                            if takes_bytes { self.bytes } else { None },
                            sums,
                            row,
                            last,
                        );
                    }
                }
                ahead
            },
        );
        match const { DOT != Dot::Floats as u8 && DOT != Dot::Pairs as u8 } {
            // SAFETY: the instruction set has the dot products.
            true => unsafe { V::enter_with_dots(work) },
            false => V::enter(work),
        }
    }
}
