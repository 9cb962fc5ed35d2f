//! 3×3 convolutions by Winograd's F(2×2, 3×3), which needs 16 multiplications where 36 are direct.
//!
//! A tile is 2×2 outputs. Its 4×4 inputs `d` become `Bᵀ·d·B`, each of those 16 positions is a
//! matrix product with its own weights, and the sums `m` become `Aᵀ·m·A`.
//!
//! An output depends on its own window alone, so its rounding error is in proportion to the largest
//! input there, as TOSA allows unless `local_bound` is set. Integers are exact: their weights are
//! scaled by 4 to be whole. Only an infinity would come out wrong, as a NaN, so the kernel starts
//! again with direct sums if any float is not finite.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use tosalize_dialects::{DType, Result};

use super::direct::Product;
use super::microkernel::Strip;
use super::panels::PackedMatrices;
use super::transforms;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::fused::Sink;
use crate::kernels::memory::{Memory, Place, Scratch};
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::slide::Slide;
use crate::kernels::team::Team;

const POSITIONS: usize = 16;
/// Weights of up to this many lanes stay in the cache from one task to the next.
const RESIDENT_WEIGHTS: usize = 96 << 10;
/// The most tiles in a task, when the weights stay in the cache and when they do not.
const TASK_TILES: [usize; 2] = [30, 54];
/// The most sums that a task keeps.
const TASK_SUMS: usize = 64 << 10;

pub struct Winograd {
    /// The same convolution, which also has the input and the epilogue.
    direct: Product,
    /// A matrix for each position, with a row for each channel.
    weights: PackedMatrices,
}

impl Winograd {
    pub fn new(direct: Product, weights: PackedMatrices) -> Result<Winograd> {
        let ([deep, image @ ..], [matrices, _, columns]) =
            (direct.slides(), direct.weights().shape());
        let is_plain = |slide: &Slide| (slide.taps, slide.stride, slide.dilation) == (3, 1, 1);
        let is_flat = deep.is_pointwise() && deep.outputs == 1;
        require(is_flat && image.iter().all(is_plain) && matrices == 1, "a plain 3×3 convolution")?;
        require(weights.isa() == direct.isa(), "panels that were made for its instruction set")?;
        require(
            direct.input().dtype() == weights.place().dtype(),
            "an input with the type of its weights",
        )?;
        require_sizes(weights.shape() == [POSITIONS, direct.tap_lanes(), columns])?;
        Ok(Winograd { direct, weights })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.direct.reads().chain([self.weights.place()])
    }

    pub fn output(&self) -> &Place {
        self.direct.output()
    }

    pub fn isa(&self) -> Isa {
        self.weights.isa()
    }

    /// # Safety
    ///
    /// The memory must admit this kernel, and `V` must be the vector of its instruction set.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        // SAFETY: the direct product's places and instruction set are this kernel's too.
        unsafe {
            let is_finite = match self.direct.input().dtype() {
                DType::F32 => self.run_tiles::<V, true>(memory, team),
                _ => self.run_tiles::<V, false>(memory, team),
            };
            if !is_finite {
                self.direct.run::<V>(memory, team);
            }
        }
    }

    /// Tells if all sums are finite.
    ///
    /// # Safety
    ///
    /// As for [`Winograd::run`].
    unsafe fn run_tiles<V: Vector, const FLOAT: bool>(&self, memory: &Memory, team: &Team) -> bool {
        let (panels, [down, across]) = (self.weights.panels(), self.grid());
        let tiles = self.direct.input().shape()[0] * down * across;
        let bands = tiles.div_ceil(TASK_TILES[usize::from(self.streams_weights())]);
        let band_tiles = tiles.div_ceil(bands);
        let bands = tiles.div_ceil(band_tiles);
        let task_panels = (TASK_SUMS / (8 * band_tiles * panels.width())).max(1);
        let for_threads = team.size().div_ceil(bands);
        let shares = panels.count().div_ceil(task_panels).max(for_threads).min(panels.count());
        let (zeros, is_finite) = (vec![0; panels.depth()], AtomicBool::new(true));
        team.for_each(bands * shares, &|task, scratch| {
            let (band, share) = (task / shares, task % shares);
            let tiles = band * band_tiles..tiles.min((band + 1) * band_tiles);
            let share = panels.count() * share / shares..panels.count() * (share + 1) / shares;
            // SAFETY: each task has other tiles or other panels, and there is a zero for each
            // channel.
            if !unsafe { self.task::<V, FLOAT>(memory, tiles, share, &zeros, scratch) } {
                is_finite.store(false, Ordering::Relaxed);
            }
        });
        is_finite.into_inner()
    }

    /// The tiles down and across one image.
    fn grid(&self) -> [usize; 2] {
        [1, 2].map(|axis| self.direct.slides()[axis].outputs.div_ceil(2))
    }

    fn streams_weights(&self) -> bool {
        self.weights.panels().lanes() * POSITIONS > RESIDENT_WEIGHTS
    }

    /// Goes through the positions a row at a time, which keeps a quarter of them in the cache.
    /// Tells if all sums are finite.
    ///
    /// The scratch holds, in this order: four matrices of inputs and four planes of sums, for one
    /// row of positions; then, for each panel, two planes for each row of positions.
    ///
    /// # Safety
    ///
    /// As for [`Winograd::run`]. These must be some of the tiles and some of the panels, and no
    /// other task may have both. `zeros` must have a lane for each channel.
    unsafe fn task<V: Vector, const FLOAT: bool>(
        &self,
        memory: &Memory,
        tiles: Range<usize>,
        share: Range<usize>,
        zeros: &[i32],
        scratch: &mut Scratch,
    ) -> bool {
        let (count, channels, panels) = (tiles.len(), zeros.len(), self.weights.panels());
        // The odd vector keeps rows out of each other's cache sets.
        let (pitch, plane) = ((channels.div_ceil(V::LANES) | 1) * V::LANES, count * panels.width());
        let inputs = scratch.tile.reserve(4 * count * pitch + (4 + 8 * share.len()) * plane);
        let sums = inputs.wrapping_add(4 * count * pitch);
        scratch.addresses.clear();
        scratch
            .addresses
            .extend((0..4 * count).map(|row| inputs.wrapping_add(row * pitch).cast_const()));
        self.find_pixels(memory, tiles.clone(), zeros.as_ptr(), &mut scratch.addresses);
        let (rows, pixels) = scratch.addresses.split_at(4 * count);

        let strips = || {
            (0..4).flat_map(|i| {
                share.clone().flat_map(move |panel| (0..4).map(move |j| (i, panel, j)))
            })
        };
        let first_weight = self.weights.start(memory, 0).cast_const();
        let weights = |(i, panel, j): (usize, usize, usize)| {
            let start =
                first_weight.wrapping_add((4 * i + j) * panels.lanes() + panels.position(panel, 0));
            start..start.wrapping_add(channels * panels.pitch(panel))
        };
        let mut is_finite = true;
        for ((i, panel, j), next) in strips().zip(strips().cycle().skip(1)) {
            let (width, upcoming) = (panels.pitch(panel), weights(next));
            let upcoming_end = if self.streams_weights() { upcoming.end } else { upcoming.start };
            let halves = sums.wrapping_add((4 + 8 * (panel - share.start)) * plane);
            let strip = Strip::<V> {
                addresses: &rows[j * count..][..count],
                rows: count,
                depth: 0..channels,
                weights: weights((i, panel, j)).start,
                columns: width,
                earlier: None,
                sink: &Sink::plain(sums.wrapping_add(j * plane), width),
                bytes: None,
                upcoming: upcoming.start.cast()..upcoming_end.cast(),
            };
            // SAFETY: each pixel has all the channels, in the input or in `zeros`. The weights have
            // every position, in panels that were made for `V`. The scratch is laid out as above,
            // and a plane has a row for each tile that is as wide as any panel.
            unsafe {
                if (panel, j) == (share.start, 0) {
                    transforms::inputs::<V, FLOAT>(pixels, i, channels, inputs, pitch);
                }
                strip.multiply(self.direct.dot());
                if j == 3 {
                    let to = halves.add(2 * i * plane);
                    transforms::across::<V, FLOAT>(sums, plane, [count, width], to);
                }
                if (i, j) == (3, 3) {
                    let (columns, room) = (panels.columns_of(panel), Sink::plain(sums, width));
                    is_finite &= self.finish::<V, FLOAT>(
                        memory,
                        tiles.clone(),
                        columns,
                        halves,
                        2 * plane,
                        room,
                    );
                }
            }
        }
        is_finite
    }

    /// Adds the addresses of each tile's 16 pixels.
    fn find_pixels(
        &self,
        memory: &Memory,
        tiles: Range<usize>,
        zeros: *const i32,
        addresses: &mut Vec<*const i32>,
    ) {
        let (input, slides, [down, across]) =
            (self.direct.input(), self.direct.slides(), self.grid());
        for tile in tiles {
            let (line, x) = (tile / across, tile % across);
            let image = memory
                .start::<i32>(input)
                .wrapping_offset((line / down) as isize * input.strides()[0]);
            let [ys, xs] = [(1, line % down), (2, x)].map(|(axis, at)| {
                [0, 1, 2, 3].map(|tap| {
                    let position = slides[axis].position(2 * at, tap);
                    (0..slides[axis].inputs as isize)
                        .contains(&position)
                        .then(|| position * input.strides()[axis + 1])
                })
            });
            for y in ys {
                addresses.extend(
                    xs.map(|x| y.zip(x).map_or(zeros, |(y, x)| image.wrapping_offset(y + x))),
                );
            }
        }
    }

    /// Transforms downwards and runs the epilogue, for each line of pixels. Tells if all is finite.
    ///
    /// # Safety
    ///
    /// As for [`Winograd::task`], with the columns of one panel. `halves` must be four matrices,
    /// `plane` lanes apart. They and `room` must have two rows for each tile, which hold the
    /// columns as whole vectors.
    unsafe fn finish<V: Vector, const FLOAT: bool>(
        &self,
        memory: &Memory,
        tiles: Range<usize>,
        columns: Range<usize>,
        halves: *const i32,
        plane: usize,
        room: Sink,
    ) -> bool {
        let (slides, epilogue, [down, across]) =
            (self.direct.slides(), self.direct.epilogue(), self.grid());
        let (width, mut tile, mut is_finite) =
            (columns.len().next_multiple_of(V::LANES), tiles.start, true);
        while tile < tiles.end {
            let (line, x) = (tile / across, tile % across);
            let (count, y) = ((across - x).min(tiles.end - tile), 2 * (line % down));
            let pixels = (2 * count).min(slides[2].outputs - 2 * x);
            for half in 0..(slides[1].outputs - y).min(2) {
                let row = (line / down * slides[1].outputs + y + half) * slides[2].outputs + 2 * x;
                let sink = epilogue.sink(memory, row, columns.start, room);
                let (from, length) =
                    (halves.wrapping_add(2 * (tile - tiles.start) * width), columns.len());
                is_finite &= V::enter(
                    #[inline(always)]
                    // SAFETY: the pixels are at most two for each of these tiles, and end with the
                    // line of the output. The sink gets only the panel's columns.
                    move || unsafe {
                        let mut poison = V::int(0);
                        for pixel in 0..pixels {
                            for column in (0..length).step_by(V::LANES) {
                                let sum = transforms::output::<V, FLOAT>(
                                    from.add(pixel * width + column),
                                    plane,
                                    half,
                                );
                                poison = if FLOAT { poison.or(sum.sub(sum)) } else { poison };
                                let sum = if FLOAT { sum } else { sum.shift_right(V::int(2)) };
                                sink.put([[sum]], pixel, column, V::LANES.min(length - column));
                            }
                        }
                        poison.lanes() == [0; _]
                    },
                );
                // SAFETY: these pixels belong to the task's tiles, and the sink was made for them.
                unsafe { epilogue.finish::<V>(memory, row..row + pixels, columns.clone(), &sink) };
            }
            tile += count;
        }
        is_finite
    }
}
