//! Depthwise convolutions, pools, and reductions along an outer axis: everything that slides a
//! window over an image and keeps the channels apart. Vectors run along the channels.

use std::ops::Range;

use super::epilogue::{Epilogue, Sink};
use super::memory::{Memory, Place};
use super::reduce::Reducer;
use super::simd::{Element, Vector};
use super::slide::{Slide, totals};
use super::team::Team;
use crate::reference::scale::reciprocal_scale;

/// The outputs of one task, if a line is no longer.
const TILE_LANES: usize = 4096;
const LEAST_CHANNELS: usize = 64;

pub enum Combine<Weights> {
    /// Dense `[height, width, channels]` lanes: floats, or for int8 an `i16` under a zero.
    Weighted(Weights),
    Reduce(Reducer),
    Average,
}

pub struct Window {
    /// `[batch, height, width, channels]` with dense rows, of f32, i32, or single bytes.
    pub input: Place,
    pub zero_point: i32,
    pub slides: [Slide; 2],
    pub combine: Combine<Place>,
    pub epilogue: Epilogue,
}

/// Neighbouring pixels of one line that have the same taps inside the image.
struct Run<E> {
    /// What the first of the taps meets, for the first pixel and channel.
    input: *const E,
    weights: *const i32,
    taps: [usize; 2],
    /// From one tap to the next, down and across.
    input_steps: [isize; 2],
    weight_steps: [usize; 2],
    pixel_step: isize,
    /// The pixels' rows in the sink.
    rows: Range<usize>,
    channels: usize,
}

impl Window {
    pub(super) fn weights(&self) -> Option<&Place> {
        if let Combine::Weighted(weights) = &self.combine { Some(weights) } else { None }
    }

    /// Whether the sizes of the operands fit one another.
    pub(super) fn is_consistent(&self) -> bool {
        let (batch, channels) = (self.input.shape()[0], self.input.shape()[3]);
        let [taps, pixels] = totals(&self.slides);
        channels == self.epilogue.nest.columns()
            && batch * pixels * channels == self.epilogue.nest.output.view.len()
            && self.weights().is_none_or(|weights| weights.view.len() == taps * channels)
    }

    pub(super) unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let zero = self.zero_point;
        macro_rules! slide {
            ($element:ty, $identity:expr, |$total:ident, $x:ident, $weight:pat_param| $join:expr
                $(, |$sum:ident, $count:ident| $finish:expr)?) => {{
                let rule = Rule {
                    identity: $identity,
                    join: always_inlined(#[inline(always)] move |$total: V, $x: V, $weight: V| $join),
                    finish: always_inlined(#[inline(always)] move |total: V, _count: usize| {
                        $(let ($sum, $count) = (total, _count); let total = $finish;)?
                        total
                    }),
                };
                unsafe { self.slide::<V, $element>(memory, team, &rule) }
            }};
        }
        match (&self.combine, self.input.dtype.size()) {
            (Combine::Weighted(_), 4) => {
                slide!(i32, 0, |total, x, weight| x.mul_add(weight, total))
            }
            (Combine::Weighted(_), _) => {
                slide!(i8, 0, |total, x, weight| x.int_sub(V::int(zero)).dot_pairs(weight, total));
            }
            (Combine::Average, 4) => {
                slide!(i32, i32::MIN, |total, x, _| total.add(x), |sum, count| sum
                    .div(V::float(count as f32)));
            }
            (Combine::Average, _) => slide!(i8, 0, |total, x, _| total.int_add(x), |sum, count| {
                let scale = reciprocal_scale(count);
                let centred = sum.int_sub(V::int(zero.wrapping_mul(count as i32)));
                centred.fixed_point(
                    V::int(scale.multiplier as i32),
                    V::int(scale.shift as i32),
                    false,
                )
            }),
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
            (&Combine::Reduce(reducer), _) => {
                slide!(i8, reducer.identity(), |total, x, _| reducer.join(total, x))
            }
        }
    }

    unsafe fn slide<V: Vector, E: Element>(
        &self,
        memory: &Memory,
        team: &Team,
        rule: &Rule<impl Fn(V, V, V) -> V + Sync + Copy, impl Fn(V, usize) -> V + Sync + Copy>,
    ) {
        let ([down, across], strides) = (self.slides, &self.input.view.strides);
        let (lines, channels) = (self.input.shape()[0] * down.outputs, self.input.shape()[3]);
        let wanted = (self.input.view.len() / (4 * TILE_LANES)).clamp(1, 4 * team.size());
        let width = channels
            .div_ceil(wanted.div_ceil(lines))
            .next_multiple_of(LEAST_CHANNELS)
            .min(channels);
        let height = (TILE_LANES / (across.outputs * width)).clamp(1, lines.div_ceil(wanted));
        let (parts, pitch) = (channels.div_ceil(width), width.next_multiple_of(V::LANES));
        let spans = spans(&across);
        team.for_each(lines.div_ceil(height) * parts, &|task, scratch| {
            let (first, channel) = (task / parts * height, task % parts * width);
            let (lines, columns) =
                (first..lines.min(first + height), channel..channels.min(channel + width));
            let rows = lines.start * across.outputs..lines.end * across.outputs;
            let tile = Sink::plain(scratch.tile.reserve(rows.len() * pitch), pitch);
            let sink = self.epilogue.sink(memory, rows.start, channel, tile);
            let weights = self
                .weights()
                .map_or(std::ptr::null(), |place| memory.start::<i32>(place).cast_const());
            for line in lines {
                let (image, y) = (line / down.outputs, line % down.outputs);
                let (vertical, row) = (down.taps_inside(y), (line - first) * across.outputs);
                let start =
                    image as isize * strides[0] + down.position(y, vertical.start) * strides[1];
                for (pixels, horizontal) in &spans {
                    let start =
                        start + across.position(pixels.start, horizontal.start) * strides[2];
                    let tap = vertical.start * across.taps + horizontal.start;
                    let run = Run {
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
                    unsafe { run.compute(rule, !weights.is_null(), &sink) };
                }
            }
            unsafe {
                self.epilogue.finish::<V>(memory, rows, columns, &sink, &mut scratch.workspace)
            };
        });
    }
}

/// The ranges of outputs that have the same taps inside the input, with those taps.
fn spans(slide: &Slide) -> Vec<(Range<usize>, Range<usize>)> {
    let mut spans: Vec<(Range<usize>, Range<usize>)> = vec![];
    for output in 0..slide.outputs {
        match (spans.last_mut(), slide.taps_inside(output)) {
            (Some((outputs, taps)), own) if *taps == own => outputs.end += 1,
            (_, own) => spans.push((output..output + 1, own)),
        }
    }
    spans
}

/// A closure can have an attribute only where it is an argument.
fn always_inlined<F>(closure: F) -> F {
    closure
}

#[derive(Clone, Copy)]
struct Rule<Join, Finish> {
    identity: i32,
    /// Takes the total so far, an input and its weight.
    join: Join,
    /// Takes the total and the number of taps in it.
    finish: Finish,
}

impl<E: Element> Run<E> {
    unsafe fn compute<V: Vector>(
        &self,
        rule: &Rule<impl Fn(V, V, V) -> V + Copy, impl Fn(V, usize) -> V + Copy>,
        weighted: bool,
        sink: &Sink,
    ) {
        let Range { start, end } = self.rows;
        let grouped = end - (end - start) % 4;
        unsafe {
            if grouped > start {
                let channel = self.blocks::<V, 4, 2>(rule, weighted, sink, start..grouped, 0);
                self.blocks::<V, 4, 1>(rule, weighted, sink, start..grouped, channel);
            }
            if grouped < end {
                let channel = self.blocks::<V, 1, 4>(rule, weighted, sink, grouped..end, 0);
                self.blocks::<V, 1, 1>(rule, weighted, sink, grouped..end, channel);
            }
        }
    }

    /// Computes blocks of `P` pixels and `C` vectors from `first` on, and returns the channel at
    /// which no more fit.
    unsafe fn blocks<V: Vector, const P: usize, const C: usize>(
        &self,
        rule: &Rule<impl Fn(V, V, V) -> V + Copy, impl Fn(V, usize) -> V + Copy>,
        weighted: bool,
        sink: &Sink,
        rows: Range<usize>,
        first: usize,
    ) -> usize {
        let end = first + (self.channels - first).div_ceil(V::LANES) / C * C * V::LANES;
        let end = end.min(self.channels);
        if end == first {
            return end;
        }
        let (&Run { taps, input_steps, weight_steps, pixel_step, .. }, rule) = (self, *rule);
        V::enter(
            #[inline(always)]
            move || {
                for row in rows.step_by(P) {
                    let input =
                        self.input.wrapping_offset((row - self.rows.start) as isize * pixel_step);
                    for channel in (first..end).step_by(C * V::LANES) {
                        let last = (end - channel - (C - 1) * V::LANES).min(V::LANES);
                        let mut totals = [[V::int(rule.identity); C]; P];
                        for y in 0..taps[0] {
                            let mut input = input
                                .wrapping_offset(y as isize * input_steps[0] + channel as isize);
                            let mut weights =
                                self.weights.wrapping_add(y * weight_steps[0] + channel);
                            for _ in 0..taps[1] {
                                for c in 0..C {
                                    let (lane, count) =
                                        (c * V::LANES, if c + 1 == C { last } else { V::LANES });
                                    let weight = match weighted {
                                        true => unsafe { V::load_first(weights.add(lane), count) },
                                        false => V::int(0),
                                    };
                                    for (p, totals) in totals.iter_mut().enumerate() {
                                        let x = unsafe {
                                            E::load(
                                                input.offset(p as isize * pixel_step).add(lane),
                                                count,
                                            )
                                        };
                                        totals[c] = (rule.join)(totals[c], x, weight);
                                    }
                                }
                                input = input.wrapping_offset(input_steps[1]);
                                weights = weights.wrapping_add(weight_steps[1]);
                            }
                        }
                        for total in totals.as_flattened_mut() {
                            *total = (rule.finish)(*total, taps[0] * taps[1]);
                        }
                        unsafe { sink.put(totals, row, channel, last) };
                    }
                }
            },
        );
        end
    }
}
