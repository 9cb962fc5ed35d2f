//! Joins many values into one.

use crate::kernels::memory::LaneRows;
use crate::kernels::simd::{Arithmetic, Vector};

/// A way to join two values that can also join many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    Sum,
    Product,
    Max,
    Min,
    MaxIgnoringNan,
    MinIgnoringNan,
    IntSum,
    IntMax,
    IntMin,
}

impl Reducer {
    pub fn identity(self) -> i32 {
        let float = |value: f32| value.to_bits() as i32;
        match self {
            Reducer::Sum => float(-0.0),
            Reducer::Product => float(1.0),
            Reducer::Max => float(f32::NEG_INFINITY),
            Reducer::Min => float(f32::INFINITY),
            Reducer::MaxIgnoringNan | Reducer::MinIgnoringNan => float(f32::NAN),
            Reducer::IntSum => 0,
            Reducer::IntMax => i32::MIN,
            Reducer::IntMin => i32::MAX,
        }
    }

    pub fn takes_floats(self) -> bool {
        !matches!(self, Reducer::IntSum | Reducer::IntMax | Reducer::IntMin)
    }

    #[inline(always)]
    pub fn join<V: Arithmetic>(self, a: V, b: V) -> V {
        match self {
            Reducer::Sum => a.add(b),
            Reducer::Product => a.mul(b),
            Reducer::Max => V::select(b.equal(b), b.if_greater(a), b),
            Reducer::Min => V::select(a.equal(a), a.if_less(b), a),
            Reducer::MaxIgnoringNan => V::select(a.equal(a), b.if_greater(a), b),
            Reducer::MinIgnoringNan => V::select(b.equal(b), a.if_less(b), a),
            Reducer::IntSum => a.int_add(b),
            Reducer::IntMax => a.int_max(b),
            Reducer::IntMin => a.int_min(b),
        }
    }

    /// Joins the dense lanes of each row of a tile, and writes the results side by side.
    ///
    /// # Safety
    ///
    /// `from` must be valid for reading `shape`, and `to` for writing a lane for each row.
    pub(super) unsafe fn reduce_rows<V: Vector>(
        self,
        from: LaneRows,
        shape: [usize; 2],
        to: *mut i32,
    ) {
        macro_rules! choose {
            ($($name:ident)+) => {
                match self {$(
                    // SAFETY: the contracts are the same.
                    Reducer::$name => V::enter(#[inline(always)] move || unsafe { Reducer::$name.rows::<V>(from, shape, to) }),
                )+}
            };
        }
        choose!(Sum Product Max Min MaxIgnoringNan MinIgnoringNan IntSum IntMax IntMin);
    }

    /// # Safety
    ///
    /// As for [`Reducer::reduce_rows`].
    #[inline(always)]
    unsafe fn rows<V: Vector>(self, from: LaneRows, [rows, length]: [usize; 2], to: *mut i32) {
        const CHAINS: usize = 4;
        let (identity, tail) = (V::int(self.identity()), length % V::LANES);
        let in_tail = V::from_fn(|lane| lane as i32).int_less(V::int(tail as i32));
        for row in 0..rows {
            // SAFETY: a whole vector is loaded only where it ends within `length`, and the last
            // load takes just the `tail`. One lane is written for each row.
            unsafe {
                let start = from.start.offset(row as isize * from.pitch);
                let (mut totals, mut column) = ([identity; CHAINS], 0);
                while column + CHAINS * V::LANES <= length {
                    for total in &mut totals {
                        *total = self.join(*total, V::load(start.add(column)));
                        column += V::LANES;
                    }
                }
                while column + V::LANES <= length {
                    totals[0] = self.join(totals[0], V::load(start.add(column)));
                    column += V::LANES;
                }
                if tail > 0 {
                    let last = V::select(in_tail, V::load_first(start.add(column), tail), identity);
                    totals[1] = self.join(totals[1], last);
                }
                let mut total =
                    self.join(self.join(totals[0], totals[1]), self.join(totals[2], totals[3]));
                for level in 0..V::LANES.ilog2() {
                    total = self.join(total, total.exchange(1 << level));
                }
                to.add(row).write(total.lanes()[0]);
            }
        }
    }
}
