//! The RESCALE that follows nearly every integer product. It has a loop of its own, since a product
//! of few channels takes less time than interpreting its epilogue would.

use std::ops::Range;

use super::byte_sink::{ByteSink, MOST_BYTE_VECTORS};
use super::operation::{Operation, Scaling};
use super::program::{FusedProgram, Id, InstructionKind};
use crate::kernels::memory::{LaneRows, Memory, Place};
use crate::kernels::simd::{Element, Vector};

pub struct Requantize {
    multipliers: ByColumn,
    shifts: ByColumn,
    scaling: Scaling,
    /// An activation that follows.
    pub table: Option<Box<[i8; 256]>>,
}

enum ByColumn {
    Same(i32),
    /// Dense rows, which are all the same one.
    Each(Place),
}

impl Requantize {
    /// If this instruction rescales the tile by long shifts, with factors that no row changes.
    pub fn of(program: &FusedProgram<Place>, id: Id) -> Option<Requantize> {
        let instruction = &program.instructions[id];
        let (&InstructionKind::Apply(Operation::Rescale(scaling)), &[x, multipliers, shifts]) =
            (&instruction.kind, &instruction.operands[..])
        else {
            return None;
        };
        let by_column = |id: Id| match program.instructions[id].kind {
            InstructionKind::Constant(lane) => Some(ByColumn::Same(lane)),
            InstructionKind::Load(input) => {
                let place = &program.inputs[input];
                let mut outer = place.shape().iter().zip(place.strides()).rev().skip(1);
                let is_one_row = outer.all(|(&size, &stride)| size == 1 || stride == 0);
                (is_one_row && place.has_dense_rows()).then(|| ByColumn::Each(place.clone()))
            }
            _ => None,
        };
        (scaling.has_long_shifts && Some(x) == program.tile()).then_some(())?;
        Some(Requantize {
            multipliers: by_column(multipliers)?,
            shifts: by_column(shifts)?,
            scaling,
            table: None,
        })
    }

    pub fn gives_bytes(&self) -> bool {
        self.scaling.byte_limits().is_some()
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        [&self.multipliers, &self.shifts].into_iter().filter_map(|factors| match factors {
            ByColumn::Same(_) => None,
            ByColumn::Each(place) => Some(place),
        })
    }

    /// For a few vectors of columns, if the results are bytes. `to` is as for [`Requantize::run`].
    ///
    /// # Safety
    ///
    /// The memory must admit these columns of the factors.
    pub unsafe fn sink<V: Vector>(
        &self,
        memory: &Memory,
        columns: Range<usize>,
        (start, pitch): (*mut i8, isize),
    ) -> Option<ByteSink<'_, V>> {
        assert!(columns.len() <= MOST_BYTE_VECTORS * V::LANES);
        let (scaling, table) = (self.scaling, self.table.as_deref());
        let limits = scaling.byte_limits()?;
        V::enter(
            #[inline(always)]
            move || {
                let mut factors = [(V::int(0), V::int(0), [V::int(0); 5]); MOST_BYTE_VECTORS];
                for (factors, column) in factors.iter_mut().zip(columns.clone().step_by(V::LANES)) {
                    let count = V::LANES.min(columns.end - column);
                    // SAFETY: these are some of the columns.
                    let (multipliers, shifts) = unsafe {
                        (
                            self.multipliers.load(memory, column, count),
                            self.shifts.load(memory, column, count),
                        )
                    };
                    *factors = (
                        multipliers,
                        shifts,
                        V::prepared_factors(multipliers, shifts, scaling.double_round),
                    );
                }
                Some(ByteSink { factors, scaling, limits, table, start, pitch })
            },
        )
    }

    /// `to` is the first result and the distance to that of the next row. It may be the sums themselves.
    ///
    /// # Safety
    ///
    /// The memory must admit these columns of the factors. `sums` must have the rows, each with room
    /// up to a whole vector, and `to` must be valid for writing the rows and the columns.
    pub unsafe fn run<V: Vector, E: Element>(
        &self,
        memory: &Memory,
        sums: LaneRows,
        rows: usize,
        columns: Range<usize>,
        (to, pitch): (*mut E, isize),
    ) {
        // A copy, so that no store can be taken to change it.
        let (scaling, table) = (self.scaling, self.table.as_deref().copied());
        let limits = scaling.byte_limits().filter(|_| size_of::<E>() == 1);
        V::enter(
            #[inline(always)]
            // SAFETY: each vector starts at one of the columns, and only those are written.
            move || unsafe {
                for column in (0..columns.len()).step_by(V::LANES) {
                    let count = V::LANES.min(columns.len() - column);
                    let multipliers: V =
                        self.multipliers.load(memory, columns.start + column, count);
                    let shifts: V = self.shifts.load(memory, columns.start + column, count);
                    let factors = V::prepared_factors(multipliers, shifts, scaling.double_round);
                    macro_rules! each_row {
                        (|$x:ident| $scaled:expr) => {{
                            let (mut from, mut to, mut rest) =
                                (sums.start.add(column), to.add(column), rows);
                            // Four rows share the work of becoming bytes.
                            while let Some(limits) =
                                limits.filter(|_| rest >= 4 && count == V::LANES)
                            {
                                let mut scaled = [V::int(0); 4];
                                for (row, scaled) in scaled.iter_mut().enumerate() {
                                    let $x = V::load(from.offset(row as isize * sums.pitch));
                                    *scaled = $scaled;
                                }
                                let bytes = V::packed_bytes(scaled, limits);
                                let bytes = if let Some(table) = &table {
                                    bytes.lookup_packed_bytes(table)
                                } else {
                                    bytes
                                };
                                bytes.store_quarters(
                                    [0, 1, 2, 3].map(|row| to.offset(row * pitch).cast()),
                                );
                                (from, to) = (
                                    from.wrapping_offset(4 * sums.pitch),
                                    to.wrapping_offset(4 * pitch),
                                );
                                rest -= 4;
                            }
                            for row in 0..rest as isize {
                                let $x = V::load(from.offset(row * sums.pitch));
                                let y = scaling.bounded($scaled);
                                let y =
                                    if let Some(table) = &table { y.lookup_byte(table) } else { y };
                                E::store(y, to.offset(row * pitch), count);
                            }
                        }};
                    }
                    match scaling.allows_short_cut() {
                        true => {
                            each_row!(|x| x.short_cut_fixed_point(&factors, scaling.double_round))
                        }
                        false => each_row!(|x| x.long_fixed_point(multipliers, shifts, true)),
                    }
                }
            },
        );
    }
}

impl ByColumn {
    /// # Safety
    ///
    /// The memory must admit `count` columns from `column` on, which must be at most a vector's lanes.
    #[inline(always)]
    unsafe fn load<V: Vector>(&self, memory: &Memory, column: usize, count: usize) -> V {
        // SAFETY: each arm takes elements of the place's size.
        unsafe {
            match self {
                &ByColumn::Same(lane) => V::int(lane),
                ByColumn::Each(place) => match place.dtype().size() {
                    1 => i8::load(memory.start::<i8>(place).add(column), count),
                    2 => i16::load(memory.start::<i16>(place).add(column), count),
                    _ => i32::load(memory.start::<i32>(place).add(column), count),
                },
            }
        }
    }
}
