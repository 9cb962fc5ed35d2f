//! Takes blocks of sums out of registers, and adds and clamps on the way.

use super::apply::clamp;
use super::byte_sink::ByteSink;
use crate::kernels::memory::LaneRows;
use crate::kernels::simd::Vector;

pub(super) const MOST_ADDENDS: usize = 2;

/// It is *valid* for some rows and columns if it can write those lanes, and read them in each
/// addend.
#[derive(Clone, Copy)]
pub struct Sink {
    pub(super) start: *mut i32,
    pub(super) pitch: isize,
    pub(super) addends: [Option<LaneRows>; MOST_ADDENDS],
    pub(super) clamp: Option<[f32; 2]>,
    pub(super) is_float: bool,
}

macro_rules! for_each {
    (|$r:ident < $rows:ident, $c:ident < $vectors:ident| $body:expr) => {
        for $r in 0..$rows {
            for $c in 0..$vectors {
                $body;
            }
        }
    };
}

impl Sink {
    /// Stores the sums as they are.
    pub fn plain(start: *mut i32, pitch: usize) -> Sink {
        Sink { start, pitch: pitch as isize, addends: [None; _], clamp: None, is_float: false }
    }

    pub fn rows(&self) -> LaneRows {
        LaneRows { start: self.start, pitch: self.pitch }
    }

    /// As [`Sink::put`] from the first column, but into `bytes` if there is that.
    ///
    /// # Safety
    ///
    /// As for that, and for [`ByteSink::put`].
    #[inline(always)]
    pub unsafe fn put_integers<V: Vector, const R: usize, const C: usize>(
        &self,
        bytes: Option<&ByteSink<V>>,
        mut sums: [[V; C]; R],
        row: usize,
        last: usize,
    ) {
        // SAFETY: the contracts are the same.
        unsafe {
            self.add(&mut sums, false, [row, 0], last);
            match bytes {
                Some(bytes) => bytes.put(sums, row, last),
                None => self.store(sums, [row, 0], last),
            }
        }
    }

    /// The sink for the columns from this one on.
    pub fn starting_at(mut self, column: usize) -> Sink {
        self.start = self.start.wrapping_add(column);
        for addend in self.addends.iter_mut().flatten() {
            addend.start = addend.start.wrapping_add(column);
        }
        self
    }

    /// Only `last` lanes of each row's last vector count.
    ///
    /// # Safety
    ///
    /// The sink must be valid for the `R` rows from `row` on, and the `C - 1` vectors and `last`
    /// lanes from `column` on. `last` must be at most `V::LANES`.
    #[inline(always)]
    pub unsafe fn put<V: Vector, const R: usize, const C: usize>(
        &self,
        mut sums: [[V; C]; R],
        row: usize,
        column: usize,
        last: usize,
    ) {
        // SAFETY: the contracts are the same.
        unsafe {
            self.add(&mut sums, self.is_float, [row, column], last);
            if let Some([min, max]) = self.clamp {
                for_each!(|r < R, c < C| sums[r][c] = clamp(sums[r][c], min, max));
            }
            self.store(sums, [row, column], last);
        }
    }

    /// # Safety
    ///
    /// As for [`Sink::put`].
    #[inline(always)]
    unsafe fn add<V: Vector, const R: usize, const C: usize>(
        &self,
        sums: &mut [[V; C]; R],
        is_float: bool,
        [row, column]: [usize; 2],
        last: usize,
    ) {
        let count = |vector: usize| if vector + 1 == C { last } else { V::LANES };
        for &addend in &self.addends {
            let Some(LaneRows { start, pitch }) = addend else { break };
            let start = start.wrapping_offset(row as isize * pitch).wrapping_add(column);
            let at = |r: usize, c: usize| {
                start.wrapping_offset(r as isize * pitch).wrapping_add(c * V::LANES)
            };
            // SAFETY: the sink is valid for the `count` lanes of each of these vectors.
            unsafe {
                if is_float {
                    for_each!(|r < R, c < C| sums[r][c] = sums[r][c].add(V::load_first(at(r, c), count(c))));
                } else {
                    for_each!(|r < R, c < C| sums[r][c] = sums[r][c].int_add(V::load_first(at(r, c), count(c))));
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Sink::put`].
    #[inline(always)]
    unsafe fn store<V: Vector, const R: usize, const C: usize>(
        &self,
        sums: [[V; C]; R],
        [row, column]: [usize; 2],
        last: usize,
    ) {
        let count = |vector: usize| if vector + 1 == C { last } else { V::LANES };
        let (start, pitch) = (
            self.start.wrapping_offset(row as isize * self.pitch).wrapping_add(column),
            self.pitch,
        );
        // SAFETY: the sink is valid for the `count` lanes of each of these vectors.
        unsafe {
            for_each!(|r < R, c < C| sums[r][c].store_first(start.offset(r as isize * pitch).add(c * V::LANES), count(c)));
        }
    }
}
