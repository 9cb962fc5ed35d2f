//! Rescales blocks of sums while they are in registers, and stores each row of one as bytes.

use super::operation::Scaling;
use crate::kernels::simd::{ByteLimits, Vector};

/// The vectors of a row, whose bytes fill one vector.
pub const MOST_BYTE_VECTORS: usize = 4;

/// It is *valid* for some rows and columns if it can write those bytes.
pub struct ByteSink<'t, V> {
    /// For each vector of columns: the multipliers, the shifts, and their prepared form.
    pub(super) factors: [(V, V, [V; 5]); MOST_BYTE_VECTORS],
    pub(super) scaling: Scaling,
    pub(super) limits: ByteLimits,
    pub(super) table: Option<&'t [i8; 256]>,
    pub(super) start: *mut i8,
    pub(super) pitch: isize,
}

impl<V: Vector> ByteSink<'_, V> {
    /// Only `last` lanes of each row's last vector count.
    ///
    /// # Safety
    ///
    /// The sink must be valid for the `R` rows from `row` on, and for `C - 1` vectors and `last` lanes.
    /// `last` must be at most `V::LANES`.
    #[inline(always)]
    pub unsafe fn put<const R: usize, const C: usize>(
        &self,
        mut sums: [[V; C]; R],
        row: usize,
        last: usize,
    ) {
        // Written out for each vector, since a loop would keep the sums in memory.
        macro_rules! scale {
            (|$x:ident, $factors:pat_param| $scaled:expr, $($c:literal)+) => {{$(
                if $c < C {
                    let $factors = self.factors[$c];
                    for sums in &mut sums {
                        let $x = sums[$c % C];
                        sums[$c % C] = $scaled;
                    }
                }
            )+}};
        }
        let double_round = self.scaling.double_round;
        match self.scaling.allows_short_cut() {
            true => {
                scale!(|x, (_, _, prepared)| x.short_cut_fixed_point(&prepared, double_round), 0 1 2 3)
            }
            false => scale!(|x, (by, shifts, _)| x.long_fixed_point(by, shifts, true), 0 1 2 3),
        }
        let (limits, table, pitch) = (self.limits, self.table, self.pitch);
        let mut bytes = [V::int(0); R];
        for (bytes, sums) in bytes.iter_mut().zip(sums) {
            *bytes = V::packed_bytes([sums[0], sums[1 % C], sums[2 % C], sums[3 % C]], limits);
        }
        let start = self.start.wrapping_offset(row as isize * pitch);
        for (r, mut bytes) in bytes.into_iter().enumerate() {
            if let Some(table) = table {
                bytes = bytes.lookup_packed_bytes(table);
            }
            // SAFETY: the sink is valid for these bytes of this row.
            unsafe {
                bytes
                    .store_packed_bytes(start.offset(r as isize * pitch), (C - 1) * V::LANES + last)
            };
        }
    }
}
