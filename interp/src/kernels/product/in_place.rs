//! A matrix product that reads its right side where it lies.
//!
//! With only a few rows, as when one token attends to a cache, packing that side would take longer
//! than multiplying by it.

use std::ops::Range;

use tosalize_dialects::{DType, Result};

use crate::kernels::check::{require, require_sizes};
use crate::kernels::fused::{Epilogue, Sink};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::{MOST_LANES, Vector};
use crate::kernels::team::Team;

const TASK_COLUMNS: usize = 256;
/// A product with fewer multiplications is not worth another thread.
const LEAST_SHARED_WORK: usize = 1 << 15;
/// The rows and the vectors that are summed together, where the right side has dense rows.
const BLOCK_ROWS: usize = 4;
const BLOCK_VECTORS: usize = 4;

pub struct InPlaceProduct {
    /// `[batch, rows, depth]` of f32, with dense rows.
    left: Place,
    /// `[batch, depth, columns]` of f32, with dense rows or dense columns.
    right: Place,
    epilogue: Epilogue,
}

/// One matrix of the left side, and some columns of the right. It is *valid* if both can be read at
/// these sizes, and the sink is valid for the rows and the columns.
#[derive(Clone, Copy)]
struct Part<'a> {
    left: *const f32,
    left_pitch: isize,
    right: *const i32,
    /// To the next row of the right side, and to its next column.
    right_strides: [isize; 2],
    depth: usize,
    columns: usize,
    sink: &'a Sink,
}

impl InPlaceProduct {
    pub fn new(left: Place, right: Place, epilogue: Epilogue) -> Result<InPlaceProduct> {
        let ([batch, rows, depth], [matrices, right_depth, columns]) =
            (left.sizes()?, right.sizes()?);
        require([left.dtype(), right.dtype()] == [DType::F32; 2], "operands of f32")?;
        let is_dense = right.has_dense_rows() || right.matrix_strides()[0] == 1;
        require(left.has_dense_rows() && is_dense, "operands with dense rows or columns")?;
        require_sizes([batch, depth] == [matrices, right_depth])?;
        require_sizes(epilogue.matrix_shape() == [batch * rows, columns])?;
        Ok(InPlaceProduct { left, right, epilogue })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.epilogue.reads().chain([&self.left, &self.right])
    }

    pub fn output(&self) -> &Place {
        self.epilogue.output()
    }

    /// # Safety
    ///
    /// The memory must admit this kernel.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (&[batch, rows, depth], all_columns) = (self.left.shape(), self.right.shape()[2])
        else {
            unreachable!("`new` has checked the rank")
        };
        let (across, right_strides) =
            (all_columns.div_ceil(TASK_COLUMNS), self.right.matrix_strides());
        let is_small = self.right.len().saturating_mul(rows) < LEAST_SHARED_WORK;
        let together = if is_small { batch * across } else { 1 };
        team.for_each(batch * across / together, &|task, scratch| {
            for index in task * together..(task + 1) * together {
                let (matrix, first) = (index / across, index % across * TASK_COLUMNS);
                let columns = first..all_columns.min(first + TASK_COLUMNS);
                let tile = Sink::plain(scratch.tile.reserve(rows * TASK_COLUMNS), TASK_COLUMNS);
                let sink = &self.epilogue.sink(memory, matrix * rows, first, tile);
                let skipped = self.right.distance(1, matrix) + first as isize * right_strides[1];
                let part = Part {
                    left: memory
                        .start::<f32>(&self.left)
                        .wrapping_offset(self.left.distance(1, matrix)),
                    left_pitch: self.left.matrix_strides()[0],
                    right: memory.start::<i32>(&self.right).wrapping_offset(skipped),
                    right_strides,
                    depth,
                    columns: columns.len(),
                    sink,
                };
                // SAFETY: the part lies inside the operands, and only this task has its rows and
                // columns of the output. `new` has checked that one of the two strides is one.
                unsafe {
                    match self.right.has_dense_rows() {
                        true => part.by_rows::<V>(0..rows),
                        false => part.by_columns::<V>(rows),
                    }
                    self.epilogue.finish::<V>(
                        memory,
                        matrix * rows..(matrix + 1) * rows,
                        columns,
                        sink,
                    );
                }
            }
        });
    }
}

impl Part<'_> {
    /// # Safety
    ///
    /// The part must be valid for these rows, and its right side must have dense rows.
    unsafe fn by_rows<V: Vector>(self, rows: Range<usize>) {
        for row in rows.clone().step_by(BLOCK_ROWS) {
            // SAFETY: each block is some of the rows.
            unsafe {
                match rows.end - row {
                    1 => self.block::<V, 1>(row),
                    2 => self.block::<V, 2>(row),
                    3 => self.block::<V, 3>(row),
                    _ => self.block::<V, BLOCK_ROWS>(row),
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Part::by_rows`], with the `R` rows from `row` on.
    unsafe fn block<V: Vector, const R: usize>(self, row: usize) {
        V::enter(
            #[inline(always)]
            // SAFETY: both take just the columns that are left.
            move || unsafe {
                let whole = self.columns - self.columns % (BLOCK_VECTORS * V::LANES);
                for column in (0..whole).step_by(BLOCK_VECTORS * V::LANES) {
                    self.sum::<V, R, BLOCK_VECTORS>(row, column, V::LANES);
                }
                for column in (whole..self.columns).step_by(V::LANES) {
                    self.sum::<V, R, 1>(row, column, V::LANES.min(self.columns - column));
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`Part::block`]. It must have `C` vectors of `lanes` columns from `column` on.
    #[inline(always)]
    unsafe fn sum<V: Vector, const R: usize, const C: usize>(
        self,
        row: usize,
        column: usize,
        lanes: usize,
    ) {
        let mut sums = [[V::int(0); C]; R];
        // SAFETY: the rows, the depth and the columns are the part's.
        unsafe {
            for k in 0..self.depth {
                let line = self.right.offset(k as isize * self.right_strides[0]).add(column);
                for (r, sums) in sums.iter_mut().enumerate() {
                    let x = V::float(
                        self.left.offset((row + r) as isize * self.left_pitch).add(k).read(),
                    );
                    for (c, sum) in sums.iter_mut().enumerate() {
                        *sum = x.mul_add(V::load_first(line.add(c * V::LANES), lanes), *sum);
                    }
                }
            }
            self.sink.put(sums, row, column, lanes);
        }
    }

    /// # Safety
    ///
    /// The part must be valid for this many rows, and its right side must have dense columns.
    unsafe fn by_columns<V: Vector>(self, rows: usize) {
        V::enter(
            #[inline(always)]
            // SAFETY: a lane past the last column reads that column again, and is not stored.
            move || unsafe {
                for first in (0..self.columns).step_by(V::LANES) {
                    let count = V::LANES.min(self.columns - first);
                    for row in 0..rows {
                        let left = self.left.offset(row as isize * self.left_pitch).cast::<i32>();
                        let mut sums = [V::int(0); MOST_LANES];
                        for k in (0..self.depth).step_by(V::LANES) {
                            let lanes = V::LANES.min(self.depth - k);
                            let x = V::load_first(left.add(k), lanes);
                            for (lane, sum) in sums[..V::LANES].iter_mut().enumerate() {
                                let column = (first + lane.min(count - 1)) as isize;
                                let right =
                                    self.right.offset(column * self.right_strides[1]).add(k);
                                *sum = x.mul_add(V::load_first(right, lanes), *sum);
                            }
                        }
                        self.sink.put([[totals(sums)]], row, first, count);
                    }
                }
            },
        );
    }
}

/// Lane `i` is the sum of the lanes of vector `i`.
#[inline(always)]
fn totals<V: Vector>(mut vectors: [V; MOST_LANES]) -> V {
    for level in 0..V::LANES.ilog2() {
        let distance = 1 << level;
        let is_first = V::from_fn(|lane| (lane & distance) as i32).int_equal(V::int(0));
        for pair in 0..V::LANES >> (level + 1) {
            let (a, b) = (vectors[2 * pair], vectors[2 * pair + 1]);
            vectors[pair] =
                V::select(is_first, a, b).add(V::select(is_first, b, a).exchange(distance));
        }
    }
    vectors[0]
}
