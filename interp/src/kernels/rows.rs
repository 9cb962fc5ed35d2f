//! Loops over a tile of rows, which are the innermost loops of a fused program.

use super::simd::{Element, Vector};

/// Lanes to read, in rows.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *const i32,
    /// From one row to the next.
    pub pitch: isize,
    /// One, or zero if a row is one value, held as a whole vector of it.
    pub step: usize,
}

impl Rows {
    pub const NONE: Rows = Rows { start: std::ptr::null(), pitch: 0, step: 0 };

    #[inline(always)]
    pub unsafe fn load<V: Vector>(self, row: usize, column: usize, count: usize) -> V {
        unsafe {
            V::load_first(
                self.start.offset(row as isize * self.pitch).add(column * self.step),
                count,
            )
        }
    }
}

/// Elements to write, in rows.
#[derive(Clone, Copy)]
pub struct Target<E = i32> {
    pub start: *mut E,
    pub pitch: isize,
    pub rows: usize,
    pub columns: usize,
}

impl<E: Element> Target<E> {
    /// Writes what `compute` gives for a row, a column and a number of lanes.
    #[inline(always)]
    pub unsafe fn fill<V: Vector>(self, compute: impl Fn(usize, usize, usize) -> V) {
        let whole = self.columns - self.columns % V::LANES;
        for row in 0..self.rows {
            unsafe {
                let out = self.start.offset(row as isize * self.pitch);
                let mut column = 0;
                while column < whole {
                    E::store(compute(row, column, V::LANES), out.add(column), V::LANES);
                    column += V::LANES;
                }
                if whole < self.columns {
                    let count = self.columns - whole;
                    E::store(compute(row, whole, count), out.add(whole), count);
                }
            }
        }
    }

    /// Writes a function of the first `N` operands.
    #[inline(always)]
    pub unsafe fn map<V: Vector, const N: usize>(
        self,
        operands: &[Rows],
        each: impl Fn([V; N]) -> V,
    ) {
        V::enter(
            #[inline(always)]
            move || {
                let (operands, mut target): ([Rows; N], _) =
                    (std::array::from_fn(|i| operands[i]), self);
                let runs_on = |rows: &Rows| rows.pitch == (rows.step * self.columns) as isize;
                if self.pitch == self.columns as isize && operands.iter().all(runs_on) {
                    (target.rows, target.columns) = (1, self.rows * self.columns);
                }
                unsafe {
                    target.fill(
                        #[inline(always)]
                        |row, column, count| {
                            let mut values = [V::int(0); N];
                            for index in 0..N {
                                values[index] = operands[index].load(row, column, count);
                            }
                            each(values)
                        },
                    );
                }
            },
        );
    }
}

impl Target {
    /// Writes the elements at `from`, whose rows and columns are `strides` apart.
    pub unsafe fn widen<V: Vector, E: Element>(self, from: *const E, [pitch, step]: [isize; 2]) {
        V::enter(
            #[inline(always)]
            move || unsafe {
                let at = |row: usize, column: usize| {
                    from.offset(row as isize * pitch + column as isize * step)
                };
                match step {
                    0 => self.fill(
                        #[inline(always)]
                        |row, _, _| V::int(at(row, 0).read().into()),
                    ),
                    1 => self.fill(
                        #[inline(always)]
                        |row, column, count| E::load::<V>(at(row, column), count),
                    ),
                    _ => {
                        for row in 0..self.rows {
                            let out = self.start.offset(row as isize * self.pitch);
                            (0..self.columns)
                                .for_each(|i| out.add(i).write(at(row, i).read().into()));
                        }
                    }
                }
            },
        );
    }

    /// Joins the `length` lanes of each row, and writes a whole vector of the result.
    #[inline(always)]
    pub unsafe fn reduce<V: Vector>(
        self,
        from: Rows,
        length: usize,
        identity: i32,
        join: impl Fn(V, V) -> V,
    ) {
        const CHAINS: usize = 4;
        V::enter(
            #[inline(always)]
            move || unsafe {
                let (identity, tail) = (V::int(identity), length % V::LANES);
                let in_tail = V::from_fn(|lane| lane as i32).int_less(V::int(tail as i32));
                for row in 0..self.rows {
                    let (mut totals, mut column) = ([identity; CHAINS], 0);
                    while column + CHAINS * V::LANES <= length {
                        for total in &mut totals {
                            *total = join(*total, from.load(row, column, V::LANES));
                            column += V::LANES;
                        }
                    }
                    while column + V::LANES <= length {
                        totals[0] = join(totals[0], from.load(row, column, V::LANES));
                        column += V::LANES;
                    }
                    if tail > 0 {
                        let last = V::select(in_tail, from.load(row, column, tail), identity);
                        totals[1] = join(totals[1], last);
                    }
                    let mut total = join(join(totals[0], totals[1]), join(totals[2], totals[3]));
                    for level in 0..V::LANES.ilog2() {
                        total = join(total, total.exchange(1 << level));
                    }
                    total.store(self.start.offset(row as isize * self.pitch));
                }
            },
        );
    }
}

impl<E: Element> Target<E> {
    /// Writes the lanes of `from` as elements that are `step` apart.
    pub unsafe fn narrow<V: Vector>(self, from: Rows, step: isize) {
        if step == 1 {
            return unsafe {
                self.map(
                    &[from],
                    #[inline(always)]
                    |[x]: [V; 1]| x,
                )
            };
        }
        for (row, column) in
            (0..self.rows as isize).flat_map(|row| (0..self.columns).map(move |i| (row, i)))
        {
            unsafe {
                let lane = from.start.offset(row * from.pitch).add(column * from.step).read();
                self.start
                    .offset(row * self.pitch + column as isize * step)
                    .write(E::from_lane(lane));
            }
        }
    }
}
