//! A matrix product whose weights are codes of a few bits, with a scale for each block of a column.
//!
//! The codes lie in panels as any weights do, a lane of them after another. One or two rows are
//! multiplied straight from those. More rows share a part of a panel that is unpacked for them.

use std::ops::Range;

use tosalize_dialects::{DType, Result};

use super::microkernel::{Dot, Strip};
use super::panels::PackedMatrices;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::fused::{Epilogue, Sink};
use crate::kernels::memory::{Memory, Place, Scratch};
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::team::Team;

const MOST_DIRECT_ROWS: usize = 2;
const BAND_ROWS: usize = 192;
/// About how deep a part is. Unpacked, it stays in the cache.
const PART_DEPTH: usize = 256;
const TASKS_PER_THREAD: usize = 4;
/// The most sums that a task holds.
const TASK_SUMS: usize = 1 << 12;
/// How many lanes ahead of the codes in use others are fetched.
const FETCH_DISTANCE: usize = 1 << 10;

/// What a code stands for, before it is scaled.
#[derive(Clone)]
pub enum Levels<Matrix> {
    /// Itself, less one zero point.
    Shifted(f32),
    /// Itself, less the zero point of its block.
    ShiftedByBlock(Matrix),
    Table([f32; 16]),
}

pub struct BlockProduct {
    /// `[rows, depth]` of f32, with dense rows.
    input: Place,
    bits: usize,
    /// One matrix, in which each lane holds the next `32 / bits` codes of a column.
    codes: PackedMatrices,
    /// These have a row of f32 for each block.
    scales: PackedMatrices,
    levels: Levels<PackedMatrices>,
    epilogue: Epilogue,
}

/// One panel of the weights. Each address is followed by rows of `C` vectors.
#[derive(Clone, Copy)]
struct Panel<'a> {
    codes: *const i32,
    scales: *const i32,
    zero_points: Option<*const i32>,
    /// What counts where those are absent, and where a table does the shifting.
    zero_point: f32,
    table: &'a [f32; 16],
    lanes_per_block: usize,
}

/// What to do with a panel.
enum Use<'a> {
    /// Multiplies one row of the input, and gives the sink that row's sums from `column` on.
    Multiply { x: *const f32, sink: &'a Sink, row: usize, column: usize, columns: usize },
    /// Writes the weights as rows of f32.
    Unpack(*mut i32),
}

impl BlockProduct {
    pub fn new(
        input: Place,
        bits: u32,
        [codes, scales]: [PackedMatrices; 2],
        levels: Levels<PackedMatrices>,
        epilogue: Epilogue,
    ) -> Result<BlockProduct> {
        let ([rows, depth], bits) = (input.sizes()?, bits as usize);
        require(input.dtype() == DType::F32 && input.has_dense_rows(), "dense rows of f32")?;
        let is_table = matches!(levels, Levels::Table(_));
        require(bits == 4 || [2, 8].contains(&bits) && !is_table, "codes of 2, 4 or 8 bits")?;
        let ([matrices, lanes, columns], [_, blocks, _]) = (codes.shape(), scales.shape());
        require_sizes(matrices == 1 && lanes * (32 / bits) == depth && lanes % blocks == 0)?;
        require_sizes(epilogue.matrix_shape() == [rows, columns])?;
        let product = BlockProduct { input, bits, codes, scales, levels, epilogue };
        for by_block in product.by_block() {
            require_sizes(by_block.shape() == [1, blocks, columns])?;
            require(
                by_block.isa() == product.isa(),
                "panels that were made for its instruction set",
            )?;
        }
        Ok(product)
    }

    fn by_block(&self) -> impl Iterator<Item = &PackedMatrices> {
        let zero_points =
            if let Levels::ShiftedByBlock(all) = &self.levels { Some(all) } else { None };
        zero_points.into_iter().chain([&self.scales])
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        let weights = self.by_block().chain([&self.codes]).map(PackedMatrices::place);
        self.epilogue.reads().chain([&self.input]).chain(weights)
    }

    pub fn output(&self) -> &Place {
        self.epilogue.output()
    }

    pub fn isa(&self) -> Isa {
        self.codes.isa()
    }

    /// # Safety
    ///
    /// The memory must admit this kernel, and `V` must be the vector of its instruction set.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (all_rows, panels) = (self.input.shape()[0], self.codes.panels());
        let bands = all_rows.div_ceil(BAND_ROWS);
        let height = all_rows.div_ceil(bands);
        let most_panels = (TASK_SUMS / (height * panels.width())).max(1);
        let task_panels = (panels.count() / (team.size() * TASKS_PER_THREAD)).clamp(1, most_panels);
        let shares = panels.count().div_ceil(task_panels);
        team.for_each(all_rows.div_ceil(height) * shares, &|task, scratch| {
            let (row, panel) = (task / shares * height, task % shares * task_panels);
            let (rows, share) =
                (row..all_rows.min(row + height), panel..panels.count().min(panel + task_panels));
            // SAFETY: each task has other rows, or other panels.
            unsafe {
                match all_rows <= MOST_DIRECT_ROWS {
                    true => self.multiply_directly::<V>(memory, rows, share, scratch),
                    false => share.for_each(|panel| {
                        self.multiply_unpacked::<V>(memory, rows.clone(), panel, scratch)
                    }),
                }
            }
        });
    }

    fn row(&self, memory: &Memory, row: usize) -> *const i32 {
        memory.start::<i32>(&self.input).wrapping_offset(self.input.distance(1, row))
    }

    /// # Safety
    ///
    /// As for [`BlockProduct::run`]. No other task may have both these rows and these panels.
    unsafe fn multiply_directly<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        share: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let (panels, [_, blocks, _]) = (self.codes.panels(), self.scales.shape());
        let columns = panels.columns_of(share.start).start..panels.columns_of(share.end - 1).end;
        let pitch = share.len() * panels.width();
        let tile = Sink::plain(scratch.tile.reserve(rows.len() * pitch), pitch);
        let sink = &self.epilogue.sink(memory, rows.start, columns.start, tile);
        // SAFETY: each row of the input has the depth of the panels. The tile and the epilogue have
        // these rows, and the columns of all the share.
        unsafe {
            for (panel, row) in share.flat_map(|panel| rows.clone().map(move |row| (panel, row))) {
                let (own, x) = (panels.columns_of(panel), self.row(memory, row).cast());
                let (row, column) = (row - rows.start, own.start - columns.start);
                let how = Use::Multiply { x, sink, row, column, columns: own.len() };
                self.use_panel::<V>(memory, panel, 0..blocks, how);
            }
            self.epilogue.finish::<V>(memory, rows, columns, sink);
        }
    }

    /// # Safety
    ///
    /// As for [`BlockProduct::multiply_directly`].
    unsafe fn multiply_unpacked<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        panel: usize,
        scratch: &mut Scratch,
    ) {
        let (panels, [_, blocks, _]) = (self.codes.panels(), self.scales.shape());
        let (block, columns, pitch) =
            (self.input.shape()[1] / blocks, panels.columns_of(panel), panels.pitch(panel));
        let part_blocks = PART_DEPTH.div_ceil(block);
        scratch.addresses.clear();
        scratch.addresses.extend(rows.clone().map(|row| self.row(memory, row)));
        let weights = scratch.band.reserve(part_blocks * block * pitch);
        let tile = Sink::plain(scratch.tile.reserve(rows.len() * pitch), pitch);
        let last_sink = self.epilogue.sink(memory, rows.start, columns.start, tile);
        for first in (0..blocks).step_by(part_blocks) {
            let part = first..blocks.min(first + part_blocks);
            let next_codes = self
                .codes
                .start(memory, 0)
                .wrapping_add(panels.position(panel, part.end * block * self.bits / 32));
            let next_codes = next_codes.cast_const().cast::<u8>();
            let strip = Strip::<V> {
                addresses: &scratch.addresses,
                rows: rows.len(),
                depth: part.start * block..part.end * block,
                weights,
                columns: columns.len(),
                earlier: (first > 0).then(|| tile.rows()),
                sink: if part.end == blocks { &last_sink } else { &tile },
                bytes: None,
                upcoming: next_codes
                    ..next_codes.wrapping_add(part_blocks * block * self.bits / 8 * pitch),
            };
            // SAFETY: the scratch has room for a part's weights, in rows of the panel's pitch, as the
            // tile has for the sums. Each address has the depth of the panel.
            unsafe {
                self.use_panel::<V>(memory, panel, part, Use::Unpack(weights));
                strip.multiply(Dot::Floats);
            }
        }
        // SAFETY: the last sink has received these rows and columns.
        unsafe { self.epilogue.finish::<V>(memory, rows, columns, &last_sink) };
    }

    /// # Safety
    ///
    /// The memory must admit the weights, which must have these blocks. `how` must suit them, as
    /// [`Panel::apply`] says.
    unsafe fn use_panel<V: Vector>(
        &self,
        memory: &Memory,
        index: usize,
        blocks: Range<usize>,
        how: Use,
    ) {
        let lanes_per_block = self.codes.shape()[1] / self.scales.shape()[1];
        let at = |matrix: &PackedMatrices, row: usize| {
            matrix.start(memory, 0).wrapping_add(matrix.panels().position(index, row)).cast_const()
        };
        let (zero_point, zero_points, table) = match &self.levels {
            &Levels::Shifted(zero) if V::HAS_FAST_LOOKUP && self.bits == 4 => {
                (zero, None, Some(std::array::from_fn(|code| code as f32 - zero)))
            }
            &Levels::Shifted(zero) => (zero, None, None),
            Levels::ShiftedByBlock(all) => (0.0, Some(at(all, blocks.start)), None),
            &Levels::Table(table) => (0.0, None, Some(table)),
        };
        let panel = Panel {
            codes: at(&self.codes, blocks.start * lanes_per_block),
            scales: at(&self.scales, blocks.start),
            zero_points,
            zero_point,
            table: &table.unwrap_or_default(),
            lanes_per_block,
        };
        macro_rules! choose {
            ($($vectors:literal)+) => {
                match (self.codes.panels().pitch(index) / V::LANES, self.bits, table.is_some()) {
                    // SAFETY: the panel has rows of these vectors, and codes of these bits.
                    $(($vectors, bits, has_table) if const { $vectors <= V::PANEL } => unsafe {
                        match (bits, has_table) {
                            (_, true) => panel.apply::<V, $vectors, 4, true>(blocks.len(), how),
                            (2, _) => panel.apply::<V, $vectors, 2, false>(blocks.len(), how),
                            (4, _) => panel.apply::<V, $vectors, 4, false>(blocks.len(), how),
                            _ => panel.apply::<V, $vectors, 8, false>(blocks.len(), how),
                        }
                    },)+
                    (vectors, ..) => unreachable!("no panel has {vectors} vectors"),
                }
            };
        }
        choose!(1 2 3 4);
    }
}

impl Panel<'_> {
    /// # Safety
    ///
    /// The panel must have `blocks` blocks, in rows of `C` vectors. To multiply, `x` must have their
    /// depth, and the sink must be valid for the row and the columns, which take `C` vectors. To
    /// unpack, there must be room for a row of `C` vectors for each code of a column.
    unsafe fn apply<V: Vector, const C: usize, const BITS: usize, const TABLE: bool>(
        self,
        blocks: usize,
        how: Use,
    ) {
        V::enter(
            #[inline(always)]
            // SAFETY: the contracts are the same.
            move || unsafe {
                match how {
                    Use::Multiply { x, sink, row, column, columns } => {
                        let sums = self.multiply::<V, C, BITS, TABLE>(blocks, x);
                        sink.put([sums], row, column, columns - (C - 1) * V::LANES);
                    }
                    Use::Unpack(to) => self.unpack::<V, C, BITS, TABLE>(blocks, to),
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`Panel::apply`].
    #[inline(always)]
    unsafe fn multiply<V: Vector, const C: usize, const BITS: usize, const TABLE: bool>(
        self,
        blocks: usize,
        mut x: *const f32,
    ) -> [V; C] {
        let (mut totals, table) = ([V::int(0); C], &{ *self.table });
        for block in 0..blocks {
            // Two sums for each vector keep a multiplication from waiting for the last.
            let mut sums = [[V::int(0); C]; 2];
            // SAFETY: the block and its lanes are the panel's, and `x` moves on by one for each code.
            unsafe {
                let zeros = self.zeros::<V, C>(block);
                for lane in block * self.lanes_per_block..(block + 1) * self.lanes_per_block {
                    let codes = load_row::<V, C>(self.codes, lane);
                    for c in 0..C {
                        V::prefetch(
                            self.codes
                                .wrapping_add((lane * C + c) * V::LANES + FETCH_DISTANCE)
                                .cast(),
                        );
                    }
                    for index in 0..32 / BITS {
                        let factor = V::float(x.add(index).read());
                        for c in 0..C {
                            let level = level::<V, BITS, TABLE>(codes[c], index, table, zeros[c]);
                            sums[index % 2][c] = factor.mul_add(level, sums[index % 2][c]);
                        }
                    }
                    x = x.add(32 / BITS);
                }
                let scales = load_row::<V, C>(self.scales, block);
                for c in 0..C {
                    V::prefetch(
                        self.scales
                            .wrapping_add((block * C + c) * V::LANES + FETCH_DISTANCE / 4)
                            .cast(),
                    );
                    totals[c] = sums[0][c].add(sums[1][c]).mul_add(scales[c], totals[c]);
                }
            }
        }
        totals
    }

    /// # Safety
    ///
    /// As for [`Panel::apply`].
    #[inline(always)]
    unsafe fn unpack<V: Vector, const C: usize, const BITS: usize, const TABLE: bool>(
        self,
        blocks: usize,
        mut to: *mut i32,
    ) {
        let table = &{ *self.table };
        for block in 0..blocks {
            // SAFETY: the block and its lanes are the panel's, and `to` moves on by a row for each code.
            unsafe {
                let (zeros, scales) =
                    (self.zeros::<V, C>(block), load_row::<V, C>(self.scales, block));
                for lane in block * self.lanes_per_block..(block + 1) * self.lanes_per_block {
                    let codes = load_row::<V, C>(self.codes, lane);
                    for index in 0..32 / BITS {
                        for c in 0..C {
                            let level = level::<V, BITS, TABLE>(codes[c], index, table, zeros[c]);
                            level.mul(scales[c]).store(to.add(c * V::LANES));
                        }
                        to = to.add(C * V::LANES);
                    }
                }
            }
        }
    }

    /// # Safety
    ///
    /// The panel must have this block, in rows of `C` vectors.
    #[inline(always)]
    unsafe fn zeros<V: Vector, const C: usize>(self, block: usize) -> [V; C] {
        match self.zero_points {
            // SAFETY: the zero points have a row for each block.
            Some(all) => unsafe { load_row(all, block) },
            None => [V::float(self.zero_point); C],
        }
    }
}

/// # Safety
///
/// This row of `C` vectors must be valid for reading.
#[inline(always)]
unsafe fn load_row<V: Vector, const C: usize>(start: *const i32, row: usize) -> [V; C] {
    let mut vectors = [V::int(0); C];
    for (c, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the vector is one of the row's.
        *vector = unsafe { V::load(start.add((row * C + c) * V::LANES)) };
    }
    vectors
}

/// What code number `index` of each lane stands for.
#[inline(always)]
fn level<V: Vector, const BITS: usize, const TABLE: bool>(
    codes: V,
    index: usize,
    table: &[f32; 16],
    zero: V,
) -> V {
    let shifted = codes.shift_right(V::int((index * BITS) as i32));
    match TABLE {
        true => shifted.lookup(table),
        false => shifted.and(V::int((1 << BITS) - 1)).int_to_float().sub(zero),
    }
}
