//! Copies and transposes elements that lie in rows and columns.

use crate::kernels::simd::{MOST_LANES, Vector};

/// The side of the squares in which a matrix is transposed.
pub const SQUARE: usize = 16;

/// Longer rows of lanes are left to the system's copy.
const SHORT_ROW: usize = 256;

/// With fewer rows or columns, single elements are moved faster than vectors.
const NARROW: usize = 8;

/// Elements in rows and columns.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: *mut u8,
    pub strides: [isize; 2],
}

impl Matrix {
    /// The part from `row` and `column` on, of the matrix that is `skipped` elements further.
    pub fn at(self, skipped: isize, row: usize, column: usize, size: usize) -> Matrix {
        let elements = skipped + row as isize * self.strides[0] + column as isize * self.strides[1];
        Matrix { start: self.start.wrapping_offset(elements * size as isize), ..self }
    }

    /// # Safety
    ///
    /// `size` must be 1, 2, 4 or 8. Both sides must have `shape` aligned elements of that size,
    /// those of `to` writable. The sides may not overlap, and no other thread may use `to` or write
    /// this side.
    pub unsafe fn copy_to<V: Vector>(self, to: Matrix, shape: [usize; 2], size: usize) {
        // SAFETY: each arm takes elements of `size` bytes, and has tested the strides that it
        // needs. Transposing both sides and the shape names the same elements.
        unsafe {
            match size {
                1 => self.copy_as::<u8>(to, shape),
                2 => self.copy_as::<u16>(to, shape),
                4 if (self.strides[1], to.strides[1]) == (1, 1) && shape[1] <= SHORT_ROW => {
                    self.copy_lanes::<V>(to, shape)
                }
                4 if (self.strides[0], to.strides[1]) == (1, 1)
                    && shape[0].min(shape[1]) >= NARROW =>
                {
                    self.transpose::<V>(to, shape)
                }
                4 if (self.strides[1], to.strides[0]) == (1, 1)
                    && shape[0].min(shape[1]) >= NARROW =>
                {
                    self.transposed().transpose::<V>(to.transposed(), [shape[1], shape[0]])
                }
                4 => self.copy_as::<u32>(to, shape),
                _ => self.copy_as::<u64>(to, shape),
            }
        }
    }

    fn transposed(self) -> Matrix {
        Matrix { strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline(always)]
    fn lane(self, row: usize, column: usize) -> *mut i32 {
        self.at(0, row, column, 4).start.cast()
    }

    /// # Safety
    ///
    /// As for [`Matrix::copy_to`] of lanes, and the rows of both sides must be dense.
    unsafe fn copy_lanes<V: Vector>(self, to: Matrix, [rows, columns]: [usize; 2]) {
        V::enter(
            #[inline(always)]
            // SAFETY: `count` ends each vector with its row, which is dense.
            move || unsafe {
                for row in 0..rows {
                    for column in (0..columns).step_by(V::LANES) {
                        let count = V::LANES.min(columns - column);
                        V::load_first(self.lane(row, 0).add(column), count)
                            .store_first(to.lane(row, 0).add(column), count);
                    }
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`Matrix::copy_to`] of lanes, and the columns of this side and the rows of the other
    /// must be dense.
    unsafe fn transpose<V: Vector>(self, to: Matrix, [rows, columns]: [usize; 2]) {
        V::enter(
            #[inline(always)]
            // SAFETY: `height` and `width` end each vector with the matrix. Past the last column,
            // that one is read again and is not stored.
            move || unsafe {
                for column in (0..columns).step_by(V::LANES) {
                    for row in (0..rows).step_by(V::LANES) {
                        let (height, width) =
                            (V::LANES.min(rows - row), V::LANES.min(columns - column));
                        let mut square = [V::int(0); MOST_LANES];
                        for (index, vector) in square[..V::LANES].iter_mut().enumerate() {
                            *vector = V::load_first(
                                self.lane(row, column + index.min(width - 1)),
                                height,
                            );
                        }
                        swap_corners::<V, 1>(&mut square);
                        swap_corners::<V, 2>(&mut square);
                        swap_corners::<V, 4>(&mut square);
                        swap_corners::<V, 8>(&mut square);
                        for (index, vector) in square[..V::LANES].iter().enumerate() {
                            if index < height {
                                vector.store_first(to.lane(row + index, column), width);
                            }
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`Matrix::copy_to`], with the size of `T`.
    unsafe fn copy_as<T: Copy>(self, to: Matrix, [rows, columns]: [usize; 2]) {
        let at = |matrix: Matrix, row, column| {
            matrix.at(0, row, column, size_of::<T>()).start.cast::<T>()
        };
        // SAFETY: every arm stays below `rows` and `columns`, and takes a row as a whole only where
        // its stride is one.
        unsafe {
            match [self.strides[1], to.strides[1]] {
                _ if columns < NARROW && rows > columns => {
                    for row in (0..rows).step_by(SQUARE * SQUARE) {
                        let [from, to] =
                            [self, to].map(|side| side.at(0, row, 0, size_of::<T>()).transposed());
                        from.copy_as::<T>(to, [columns, (rows - row).min(SQUARE * SQUARE)]);
                    }
                }
                [1, 1] => (0..rows).for_each(|row| {
                    at(to, row, 0).copy_from_nonoverlapping(at(self, row, 0), columns)
                }),
                [0, 1] => (0..rows).for_each(|row| {
                    std::slice::from_raw_parts_mut(at(to, row, 0), columns)
                        .fill(at(self, row, 0).read());
                }),
                _ => {
                    let width = if rows < NARROW { columns } else { SQUARE };
                    for (row, column) in (0..rows)
                        .step_by(SQUARE)
                        .flat_map(|row| (0..columns).step_by(width).map(move |i| (row, i)))
                    {
                        for row in row..rows.min(row + SQUARE) {
                            for column in column..columns.min(column + width) {
                                at(to, row, column).write(at(self, row, column).read());
                            }
                        }
                    }
                }
            }
        }
    }
}

/// In each square of `2·SIDE` lanes, exchanges the upper right quarter with the lower left.
#[inline(always)]
fn swap_corners<V: Vector, const SIDE: usize>(square: &mut [V; MOST_LANES]) {
    if SIDE < V::LANES {
        let is_left = V::from_fn(|lane| (lane & SIDE) as i32).int_equal(V::int(0));
        for pair in 0..V::LANES / 2 {
            let upper = pair / SIDE * 2 * SIDE + pair % SIDE;
            let (a, b) = (square[upper], square[upper + SIDE]);
            square[upper] = V::select(is_left, a, b.exchange(SIDE));
            square[upper + SIDE] = V::select(is_left, a.exchange(SIDE), b);
        }
    }
}
