//! 3×3 convolutions by Winograd's F(2×2, 3×3), which needs 16 multiplications where 36 are direct.
//!
//! A tile is 2×2 outputs. Its 4×4 inputs `d` become `Bᵀ·d·B`, each of those 16 positions is a
//! matrix product with its own weights, and the sums `m` become `Aᵀ·m·A`:
//!
//! ```text
//! Bᵀ·x = [x₀ - x₂, x₁ + x₂, x₂ - x₁, x₁ - x₃]      Aᵀ·x = [x₀ + x₁ + x₂, x₁ - x₂ - x₃]
//! ```
//!
//! An output depends on its own window alone, so its rounding error is in proportion to the largest
//! input there, as TOSA allows unless `local_bound` is set. Integers are exact: their weights are
//! scaled by 4 to be whole. Only an infinity would come out wrong, as a NaN, so the caller starts
//! again with direct sums if any float is not finite.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::epilogue::Sink;
use super::memory::{Memory, Place, Scratch};
use super::microkernel::Strip;
use super::nest::Workspace;
use super::pack::Panels;
use super::product::Product;
use super::simd::Vector;
use super::team::Team;

/// Weights of up to this many lanes stay in the cache from one task to the next.
const RESIDENT_WEIGHTS: usize = 96 << 10;
/// The most tiles in a task, when the weights stay in the cache and when they do not.
const TASK_TILES: [usize; 2] = [30, 54];
/// The most sums that a task keeps.
const TASK_SUMS: usize = 64 << 10;

pub struct Winograd<'a, const FLOAT: bool> {
    pub product: &'a Product,
    /// Packed, for each of the 16 positions.
    pub weights: &'a Place,
    pub memory: &'a Memory<'a>,
}

impl<const FLOAT: bool> Winograd<'_, FLOAT> {
    /// Whether the results are right.
    pub unsafe fn run<V: Vector>(&self, team: &Team) -> bool {
        let (panels, [down, across]) = (self.product.panels, self.grid());
        let tiles = self.product.input.shape()[0] * down * across;
        let bands = tiles.div_ceil(TASK_TILES[usize::from(self.streams_weights())]);
        let band_tiles = tiles.div_ceil(bands);
        let (bands, fitting) =
            (tiles.div_ceil(band_tiles), (TASK_SUMS / (8 * band_tiles * panels.width)).max(1));
        let parts =
            panels.count().div_ceil(fitting).max(team.size().div_ceil(bands)).min(panels.count());
        let (zeros, is_right) = (vec![0; panels.depth / 9], AtomicBool::new(true));
        team.for_each(bands * parts, &|task, scratch| {
            let (band, part) = (task / parts, task % parts);
            let tiles = band * band_tiles..tiles.min((band + 1) * band_tiles);
            let panels = panels.count() * part / parts..panels.count() * (part + 1) / parts;
            if !unsafe { self.task::<V>(tiles, panels, &zeros, scratch) } {
                is_right.store(false, Ordering::Relaxed);
            }
        });
        is_right.into_inner()
    }

    /// The tiles down and across one image.
    fn grid(&self) -> [usize; 2] {
        [1, 2].map(|axis| self.product.slides[axis].outputs.div_ceil(2))
    }

    fn streams_weights(&self) -> bool {
        self.product.panels.lanes() / 9 * 16 > RESIDENT_WEIGHTS
    }

    /// Goes through the positions a row at a time, which keeps a quarter of them in the cache.
    unsafe fn task<V: Vector>(
        &self,
        tiles: Range<usize>,
        range: Range<usize>,
        zeros: &[i32],
        scratch: &mut Scratch,
    ) -> bool {
        let (count, channels) = (tiles.len(), zeros.len());
        let panels = Panels { depth: channels, ..self.product.panels };
        // The odd vector keeps rows out of each other's cache sets.
        let (pitch, plane) = ((channels.div_ceil(V::LANES) | 1) * V::LANES, count * panels.width);
        let inputs = scratch.tile.reserve(4 * count * pitch + (4 + 8 * range.len()) * plane);
        let sums = inputs.wrapping_add(4 * count * pitch);
        scratch.addresses.clear();
        scratch
            .addresses
            .extend((0..4 * count).map(|row| inputs.wrapping_add(row * pitch).cast_const()));
        self.find_pixels(tiles.clone(), zeros.as_ptr(), &mut scratch.addresses);
        let (rows, pixels) = scratch.addresses.split_at(4 * count);

        let strips = || {
            (0..4).flat_map(|i| {
                range.clone().flat_map(move |panel| (0..4).map(move |j| (i, panel, j)))
            })
        };
        let weights = |(i, panel, j): (usize, usize, usize)| {
            let start = self.memory.start::<i32>(self.weights).cast_const();
            let start =
                start.wrapping_add((4 * i + j) * panels.lanes() + panels.position(panel, 0));
            start..start.wrapping_add(channels * panels.pitch(panel))
        };
        let mut is_finite = true;
        for ((i, panel, j), next) in strips().zip(strips().cycle().skip(1)) {
            let (width, upcoming) = (panels.pitch(panel), weights(next));
            let halves = sums.wrapping_add((4 + 8 * (panel - range.start)) * plane);
            let strip = Strip {
                addresses: &rows[j * count..][..count],
                rows: count,
                depth: 0..channels,
                weights: weights((i, panel, j)).start,
                columns: width,
                earlier: None,
                sink: &Sink::plain(sums.wrapping_add(j * plane), width),
                upcoming: upcoming.start.cast()..if self.streams_weights() {
                    upcoming.end
                } else {
                    upcoming.start
                }
                .cast(),
            };
            unsafe {
                if (panel, j) == (range.start, 0) {
                    Self::transform_inputs::<V>(pixels, i, channels, inputs, pitch);
                }
                strip.multiply::<V, FLOAT>();
                if j == 3 {
                    Self::transform_across::<V>(
                        sums,
                        plane,
                        [count, width],
                        halves.add(2 * i * plane),
                    );
                }
                if (i, j) == (3, 3) {
                    let room = Sink::plain(sums, width);
                    is_finite &= self.finish::<V>(
                        tiles.clone(),
                        panels.columns_of(panel),
                        halves,
                        2 * plane,
                        room,
                        &mut scratch.workspace,
                    );
                }
            }
        }
        is_finite
    }

    /// Adds the addresses of each tile's 16 pixels.
    fn find_pixels(&self, tiles: Range<usize>, zeros: *const i32, addresses: &mut Vec<*const i32>) {
        let (Product { input, slides, .. }, [down, across]) = (self.product, self.grid());
        for tile in tiles {
            let (line, x) = (tile / across, tile % across);
            let image = self
                .memory
                .start::<i32>(input)
                .wrapping_offset((line / down) as isize * input.view.strides[0]);
            let [ys, xs] = [(1, line % down), (2, x)].map(|(axis, at)| {
                [0, 1, 2, 3].map(|tap| {
                    let position = slides[axis].position(2 * at, tap);
                    (0..slides[axis].inputs as isize)
                        .contains(&position)
                        .then(|| position * input.view.strides[axis + 1])
                })
            });
            for y in ys {
                addresses.extend(
                    xs.map(|x| y.zip(x).map_or(zeros, |(y, x)| image.wrapping_offset(y + x))),
                );
            }
        }
    }

    /// Writes row `i` of `Bᵀ·d·B` as four matrices with a row for each tile.
    unsafe fn transform_inputs<V: Vector>(
        pixels: &[*const i32],
        i: usize,
        channels: usize,
        to: *mut i32,
        pitch: usize,
    ) {
        let ([first, second], plane) =
            ([[0, 2], [1, 2], [2, 1], [1, 3]][i], pixels.len() / 16 * pitch);
        V::enter(
            #[inline(always)]
            move || unsafe {
                for (tile, pixels) in
                    pixels.as_chunks::<4>().0.as_chunks::<4>().0.iter().enumerate()
                {
                    let (first, second) = (pixels[first], pixels[second]);
                    for channel in (0..channels).step_by(V::LANES) {
                        let (lanes, mut x) = (V::LANES.min(channels - channel), [V::int(0); 4]);
                        for (column, x) in x.iter_mut().enumerate() {
                            let a = V::load_first(first[column].add(channel), lanes);
                            let b = V::load_first(second[column].add(channel), lanes);
                            *x = if i == 1 {
                                Self::input_sum(a, b)
                            } else {
                                Self::input_difference(a, b)
                            };
                        }
                        let to = to.add(tile * pitch + channel);
                        Self::input_difference(x[0], x[2]).store(to);
                        Self::input_sum(x[1], x[2]).store(to.add(plane));
                        Self::input_difference(x[2], x[1]).store(to.add(2 * plane));
                        Self::input_difference(x[1], x[3]).store(to.add(3 * plane));
                    }
                }
            },
        );
    }

    /// Turns four matrices of sums into one that has two rows for each tile.
    unsafe fn transform_across<V: Vector>(
        sums: *const i32,
        plane: usize,
        [tiles, width]: [usize; 2],
        to: *mut i32,
    ) {
        V::enter(
            #[inline(always)]
            move || unsafe {
                for tile in 0..tiles {
                    for vector in 0..width / V::LANES {
                        let (from, to) = (
                            sums.add(tile * width + vector * V::LANES),
                            to.add(2 * tile * width + vector * V::LANES),
                        );
                        Self::output::<V>(from, plane, 0).store(to);
                        Self::output::<V>(from, plane, 1).store(to.add(width));
                    }
                }
            },
        );
    }

    /// Transforms downwards and runs the epilogue, for each line of pixels. Tells if all is finite.
    unsafe fn finish<V: Vector>(
        &self,
        tiles: Range<usize>,
        columns: Range<usize>,
        halves: *const i32,
        plane: usize,
        room: Sink,
        workspace: &mut Workspace,
    ) -> bool {
        let (Product { slides, epilogue, .. }, [down, across]) = (self.product, self.grid());
        let (width, mut tile, mut is_finite) =
            (columns.len().next_multiple_of(V::LANES), tiles.start, true);
        while tile < tiles.end {
            let (line, x) = (tile / across, tile % across);
            let (count, y) = ((across - x).min(tiles.end - tile), 2 * (line % down));
            let pixels = (2 * count).min(slides[2].outputs - 2 * x);
            for half in 0..(slides[1].outputs - y).min(2) {
                let row = (line / down * slides[1].outputs + y + half) * slides[2].outputs + 2 * x;
                let sink = epilogue.sink(self.memory, row, columns.start, room);
                let (from, length) =
                    (halves.wrapping_add(2 * (tile - tiles.start) * width), columns.len());
                is_finite &= V::enter(
                    #[inline(always)]
                    move || unsafe {
                        let mut poison = V::int(0);
                        for pixel in 0..pixels {
                            for column in (0..length).step_by(V::LANES) {
                                let sum = Self::output::<V>(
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
                unsafe {
                    epilogue.finish::<V>(
                        self.memory,
                        row..row + pixels,
                        columns.clone(),
                        &sink,
                        workspace,
                    )
                };
            }
            tile += count;
        }
        is_finite
    }

    /// One of the two entries of `Aᵀ·x`, where the four of `x` are `plane` lanes apart.
    #[inline(always)]
    unsafe fn output<V: Vector>(from: *const i32, plane: usize, half: usize) -> V {
        let from = from.wrapping_add(half * plane);
        let [a, b, c] =
            unsafe { [V::load(from), V::load(from.add(plane)), V::load(from.add(2 * plane))] };
        match (FLOAT, half) {
            (true, 0) => a.add(b).add(c),
            (true, _) => a.sub(b).sub(c),
            (false, 0) => a.int_add(b).int_add(c),
            (false, _) => a.int_sub(b).int_sub(c),
        }
    }

    #[inline(always)]
    fn input_sum<V: Vector>(a: V, b: V) -> V {
        if FLOAT { a.add(b) } else { a.add_pairs(b) }
    }

    #[inline(always)]
    fn input_difference<V: Vector>(a: V, b: V) -> V {
        if FLOAT { a.sub(b) } else { a.sub_pairs(b) }
    }
}
