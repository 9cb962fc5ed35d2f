//! Depthwise convolutions, pools, and reductions along an outer axis: everything that slides a
//! window over an image and keeps the channels apart. Vectors run along the channels.

mod pixels;
mod quads;
mod sliding;

use std::ops::Range;

use tosalize_dialects::{DType, Result};

use super::check::{require, require_sizes};
use super::fused::{Epilogue, Reducer, Sink};
use super::memory::{Memory, Place, Scratch};
use super::simd::{Element, Isa, Vector, always_inlined};
use super::slide::{Slide, checked_totals};
use super::team::Team;
use crate::reference::scale::reciprocal_scale;
use pixels::{Pixels, TapRule, Taps};

/// The outputs of one task, if a line is no longer.
const TILE_LANES: usize = 4096;
const LEAST_CHANNELS: usize = 64;

pub enum Combine<Weights> {
    /// Dense `[height, width, channels]` lanes: floats, or for int8 an `i16` under a zero.
    Weighted(Weights),
    /// For int8 on an instruction set with dot products. Dense `[height / 4, width, channels]` lanes,
    /// each with the bytes of four lines. Zeros fill up the last four.
    WeightedQuads(Weights),
    Reduce(Reducer),
    Average,
}

/// How far the sums of some lines and channels have got.
#[derive(PartialEq)]
enum Progress {
    InSink,
    InOutput,
}

type ComputeTile<'a> =
    dyn Fn(Range<usize>, Range<usize>, &Sink, &mut Scratch) -> Progress + Sync + 'a;

/// What one call computes.
pub enum Share<'s> {
    All(&'s Team<'s>),
    /// These lines of the output, counted through the whole batch, on this thread.
    Lines(Range<usize>, &'s mut Scratch),
}

pub struct Window {
    /// `[batch, height, width, channels]` with dense rows, of f32, i32, or single bytes.
    input: Place,
    zero_point: i32,
    slides: [Slide; 2],
    combine: Combine<Place>,
    /// It has a row for each output pixel, and a column for each channel.
    epilogue: Epilogue,
    /// The ranges of outputs along a line that have the same taps inside the input, with those taps.
    stretches: Vec<(Range<usize>, Range<usize>)>,
}

impl Window {
    pub fn new(
        input: Place,
        zero_point: i32,
        slides: [Slide; 2],
        combine: Combine<Place>,
        epilogue: Epilogue,
    ) -> Result<Window> {
        let [batch, height, width, channels] = input.sizes()?;
        require(input.has_dense_rows(), "an input with dense rows")?;
        let takes_bytes = !matches!(combine, Combine::Reduce(reducer) if reducer.takes_floats());
        let size = input.dtype().size();
        require(size == 4 || size == 1 && takes_bytes, "an input of lanes, or bytes for integers")?;
        let [taps, pixels] = checked_totals(&slides, &[height, width])?;
        let [rows, columns] = epilogue.matrix_shape();
        require_sizes(batch.checked_mul(pixels) == Some(rows) && channels == columns)?;
        if let Combine::Weighted(weights) = &combine {
            require(weights.is_dense_lanes(), "weights that are dense lanes")?;
            require_sizes(taps.checked_mul(channels) == Some(weights.len()))?;
        }
        if let Combine::WeightedQuads(weights) = &combine {
            require(weights.is_dense_lanes(), "weights that are dense lanes")?;
            require(
                input.dtype() == DType::I8 && slides[1].has_no_gaps(),
                "bytes, and taps that adjoin",
            )?;
            require_sizes(
                weights.sizes()? == [slides[0].taps.div_ceil(4), slides[1].taps, channels],
            )?;
        }
        Ok(Window {
            input,
            zero_point,
            slides,
            combine,
            epilogue,
            stretches: outputs_with_same_taps(&slides[1]),
        })
    }

    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        self.epilogue.reads().chain([&self.input]).chain(self.weights())
    }

    pub fn output(&self) -> &Place {
        self.epilogue.output()
    }

    pub(super) fn input(&self) -> &Place {
        &self.input
    }

    pub(super) fn slides(&self) -> &[Slide; 2] {
        &self.slides
    }

    fn weights(&self) -> Option<&Place> {
        if let Combine::Weighted(weights) | Combine::WeightedQuads(weights) = &self.combine {
            Some(weights)
        } else {
            None
        }
    }

    /// # Safety
    ///
    /// The memory must admit the share of this kernel, which must be this call's alone. `V` must be
    /// the vector of `isa`.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, isa: Isa, share: Share) {
        let zero = self.zero_point;
        macro_rules! slide {
            ($element:ty $(as $taps:ident)?, $identity:expr, |$total:ident, $x:ident, $weight:pat_param| $join:expr
                $(, |$sum:ident, $count:ident| $finish:expr)?) => {{
                let rule = TapRule {
                    identity: $identity,
                    zero_point: zero,
                    join: always_inlined(#[inline(always)] move |$total: V, $x: V, $weight: V| $join),
                    finish: always_inlined(#[inline(always)] move |total: V, _count: usize| {
                        $(let ($sum, $count) = (total, _count); let total = $finish;)?
                        total
                    }),
                };
                // SAFETY: each arm names the element of the size that it matches. Those that match
                // any size reduce floats, which `new` allows only for lanes, or are left with
                // bytes.
                unsafe { self.slide::<V, $element, { Taps::Plain as u8 $(+ Taps::$taps as u8)? }>(memory, share, &rule) }
            }};
        }
        match (&self.combine, self.input.dtype().size()) {
            (Combine::WeightedQuads(weights), _) => {
                assert!(isa.byte_offset().is_some(), "only dot products take quads");
                // SAFETY: `new` has checked the input and the weights. The sink is valid for the lines.
                unsafe {
                    self.by_tiles::<V>(memory, share, usize::MAX, &|lines, _, sink, scratch| {
                        self.weigh_quads::<V>(memory, weights, lines, sink, scratch)
                    });
                }
            }
            (Combine::Weighted(weights), 4) => match self.sliding::<V>() {
                // SAFETY: the loops are for this window, and the sink is valid for what they get.
                Some(sliding) => unsafe {
                    self.by_tiles::<V>(
                        memory,
                        share,
                        LEAST_CHANNELS,
                        &|lines, channels, sink, _| {
                            sliding(self, memory, weights, lines, channels, sink);
                            Progress::InSink
                        },
                    );
                },
                None => slide!(i32, 0, |total, x, weight| x.mul_add(weight, total)),
            },
            (Combine::Weighted(_), _) if isa.byte_offset().is_some() => {
                // SAFETY: the instruction set has the dot products, and the pixels enable them.
                slide!(i8 as BytesWithDots, 0, |total, x, weight| unsafe {
                    x.fused_dot_pairs(weight, total)
                });
            }
            (Combine::Weighted(_), _) => {
                slide!(i8 as Bytes, 0, |total, x, weight| x.dot_pairs(weight, total))
            }
            (Combine::Average, 4) if self.input.dtype().is_float() => {
                slide!(i32, i32::MIN, |total, x, _| total.add(x), |sum, count| sum
                    .div(V::float(count as f32)));
            }
            (Combine::Average, 4) => {
                slide!(i32, 0, |total, x, _| total.int_add(x), |sum, count| rounded_average(
                    sum, count, zero
                ))
            }
            (Combine::Average, _) => {
                slide!(i8, 0, |total, x, _| total.int_add(x), |sum, count| rounded_average(
                    sum, count, zero
                ))
            }
            (Combine::Reduce(Reducer::Sum), _) => slide!(i32, i32::MIN, |total, x, _| total.add(x)),
            (Combine::Reduce(Reducer::Max), _) => {
                slide!(i32, Reducer::Max.identity(), |total, x, _| Reducer::Max.join(total, x));
            }
            (&Combine::Reduce(reducer), 4) => {
                slide!(i32, reducer.identity(), |total, x, _| reducer.join(total, x))
            }
            (Combine::Reduce(Reducer::IntMax), _) => {
                slide!(i8, i32::MIN, |total, x, _| total.int_max(x))
            }
            (Combine::Reduce(Reducer::IntSum), _) => slide!(i8, 0, |total, x, _| total.int_add(x)),
            (&Combine::Reduce(reducer), _) => {
                slide!(i8, reducer.identity(), |total, x, _| reducer.join(total, x))
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Window::run`]. `E` must have the size of the input's elements, and `TAPS` must suit
    /// the instruction set.
    unsafe fn slide<V: Vector, E: Element, const TAPS: u8>(
        &self,
        memory: &Memory,
        share: Share,
        rule: &TapRule<impl Fn(V, V, V) -> V + Sync + Copy, impl Fn(V, usize) -> V + Sync + Copy>,
    ) {
        let ([down, across], strides) = (self.slides, self.input.strides());
        let channels = self.input.shape()[3];
        let compute = |lines: Range<usize>, columns: Range<usize>, sink: &Sink, _: &mut Scratch| {
            let channel = columns.start;
            let weights = self
                .weights()
                .map_or(std::ptr::null(), |place| memory.start::<i32>(place).cast_const());
            for line in lines.clone() {
                let (image, y) = (line / down.outputs, line % down.outputs);
                let (vertical, row) = (down.taps_inside(y), (line - lines.start) * across.outputs);
                let start =
                    image as isize * strides[0] + down.position(y, vertical.start) * strides[1];
                for (pixels, horizontal) in &self.stretches {
                    let start =
                        start + across.position(pixels.start, horizontal.start) * strides[2];
                    let tap = vertical.start * across.taps + horizontal.start;
                    let neighbours = Pixels {
                        input: memory
                            .start::<E>(&self.input)
                            .wrapping_offset(start + channel as isize),
                        weights: weights.wrapping_add(tap * channels + channel),
                        taps: [vertical.len(), horizontal.len()],
                        input_steps: [
                            down.dilation as isize * strides[1],
                            across.dilation as isize * strides[2],
                        ],
                        weight_steps: [across.taps * channels, channels],
                        pixel_step: across.stride as isize * strides[2],
                        rows: row + pixels.start..row + pixels.end,
                        channels: columns.len(),
                    };
                    // SAFETY: these taps fall inside the image for all these pixels, and the
                    // weights have every tap. The tile has the task's rows and columns, as the
                    // output does.
                    unsafe { neighbours.compute::<V, TAPS>(rule, !weights.is_null(), sink) };
                }
            }
            Progress::InSink
        };
        // SAFETY: the contracts are the same.
        unsafe { self.by_tiles::<V>(memory, share, LEAST_CHANNELS, &compute) };
    }

    /// Has `compute` fill a sink for some lines and channels at a time, and runs the epilogue on each.
    /// The channels are cut only at multiples of `least_channels`.
    ///
    /// # Safety
    ///
    /// As for [`Window::run`].
    unsafe fn by_tiles<V: Vector>(
        &self,
        memory: &Memory,
        share: Share,
        least_channels: usize,
        compute: &ComputeTile,
    ) {
        let [down, across] = self.slides;
        let (all_lines, threads) = match &share {
            Share::All(team) => (0..self.input.shape()[0] * down.outputs, team.size()),
            Share::Lines(lines, _) => (lines.clone(), 1),
        };
        let (lines, channels) = (all_lines.len(), self.input.shape()[3]);
        let wanted = if threads == 1 {
            1
        } else {
            (self.input.len() / (4 * TILE_LANES)).clamp(1, 4 * threads)
        };
        let width = channels
            .div_ceil(wanted.div_ceil(lines))
            .next_multiple_of(least_channels)
            .min(channels);
        let height = (TILE_LANES / (across.outputs * width)).clamp(1, lines.div_ceil(wanted));
        let (parts, pitch) = (channels.div_ceil(width), width.next_multiple_of(V::LANES));
        let task = move |task: usize, scratch: &mut Scratch| {
            let (first, channel) = (all_lines.start + task / parts * height, task % parts * width);
            let (lines, columns) =
                (first..all_lines.end.min(first + height), channel..channels.min(channel + width));
            let rows = lines.start * across.outputs..lines.end * across.outputs;
            let tile = Sink::plain(scratch.tile.reserve(rows.len() * pitch), pitch);
            let sink = self.epilogue.sink(memory, rows.start, channel, tile);
            if compute(lines, columns.clone(), &sink, scratch) == Progress::InOutput {
                return;
            }
            // SAFETY: no other task has these rows and columns, and the tile's pitch is whole
            // vectors.
            unsafe { self.epilogue.finish::<V>(memory, rows, columns, &sink) };
        };
        let tasks = lines.div_ceil(height) * parts;
        match share {
            Share::All(team) => team.for_each(tasks, &task),
            Share::Lines(_, scratch) => (0..tasks).for_each(|index| task(index, scratch)),
        }
    }
}

#[inline(always)]
fn rounded_average<V: Vector>(sum: V, count: usize, zero_point: i32) -> V {
    let scale = reciprocal_scale(count);
    let centred = sum.int_sub(V::int(zero_point.wrapping_mul(count as i32)));
    centred.fixed_point(V::int(scale.multiplier as i32), V::int(scale.shift as i32), false)
}

fn outputs_with_same_taps(slide: &Slide) -> Vec<(Range<usize>, Range<usize>)> {
    let mut ranges: Vec<(Range<usize>, Range<usize>)> = vec![];
    for output in 0..slide.outputs {
        match (ranges.last_mut(), slide.taps_inside(output)) {
            (Some((outputs, taps)), inside) if *taps == inside => outputs.end += 1,
            (_, inside) => ranges.push((output..output + 1, inside)),
        }
    }
    ranges
}
