//! A depthwise convolution of bytes, for a processor that multiplies four pairs of them at once.
//!
//! For each output line, four input lines at a time are interleaved into the scratch, with their
//! padding. A lane then has one channel of four lines, so a 3×3 window takes three dot products.

use std::ops::Range;

use super::{Progress, Window};
use crate::kernels::fused::{ByteSink, Sink};
use crate::kernels::memory::{Memory, Place, Scratch};
use crate::kernels::simd::{MOST_LANES, Vector};

/// The pixels that are summed together.
const BLOCK_PIXELS: usize = 4;

/// The interleaved lines of some output pixels.
///
/// They are *valid* if each tap of each pixel has the channels as whole vectors, and the weights
/// have the channels for each tap.
struct Quads<'q> {
    /// For each output pixel, what its first tap meets.
    pixels: &'q [*const i32],
    weights: *const i32,
    /// The groups of four lines, and the taps across.
    taps: [usize; 2],
    channels: usize,
    /// The lanes from one group to the next.
    pitch: usize,
    /// What each byte of the padding is.
    zero_point: u8,
}

impl Window {
    /// It fills the epilogue's byte sink, if that has one, and otherwise `sink`.
    ///
    /// # Safety
    ///
    /// The memory must admit these output lines, and the sink must be valid for them. The weights
    /// must be this window's quads, and the instruction set must have dot products.
    pub(super) unsafe fn weigh_quads<V: Vector>(
        &self,
        memory: &Memory,
        weights: &Place,
        lines: Range<usize>,
        sink: &Sink,
        scratch: &mut Scratch,
    ) -> Progress {
        let ([down, across], channels) = (self.slides, self.input.shape()[3]);
        let (groups, width) =
            (down.taps.div_ceil(4), (across.outputs - 1) * across.stride + across.taps);
        let (pitch, zero_point) = (width * channels, self.zero_point as u8 ^ V::BYTE_OFFSET);
        let start = scratch.windows.reserve(lines.len() * groups * pitch + MOST_LANES);
        let first_row = lines.start * across.outputs;
        scratch.addresses.clear();
        for (index, line) in lines.enumerate() {
            let first = start.wrapping_add(index * groups * pitch);
            for group in 0..groups {
                // SAFETY: the scratch has `pitch` lanes for each group, and the memory admits the line.
                unsafe {
                    let to = std::slice::from_raw_parts_mut(first.add(group * pitch).cast(), pitch);
                    self.interleave_lines::<V>(memory, line, 4 * group, to);
                }
            }
            let pixels = (0..across.outputs)
                .map(|x| first.wrapping_add(x * across.stride * channels).cast_const());
            scratch.addresses.extend(pixels);
        }
        let (pixels, weights) = (&scratch.addresses[..], memory.start::<i32>(weights).cast_const());
        let quads =
            Quads { pixels, weights, taps: [groups, across.taps], channels, pitch, zero_point };
        let vectors = channels.div_ceil(V::LANES);
        let step = vectors.div_ceil(vectors.div_ceil(V::PANEL)) * V::LANES;
        let mut progress = Progress::InSink;
        for first in (0..channels).step_by(step) {
            let (part, sink) = (first..channels.min(first + step), &sink.starting_at(first));
            // SAFETY: each group is as wide as its taps reach, and a vector's room follows the last.
            // Each arm takes the vectors that the part has.
            unsafe {
                let bytes = self.epilogue.byte_sink::<V>(memory, first_row, part.clone());
                if bytes.is_some() {
                    progress = Progress::InOutput;
                }
                match part.len().div_ceil(V::LANES) {
                    1 => quads.multiply::<V, 1>(part, sink, bytes.as_ref()),
                    3 if const { V::PANEL >= 3 } => {
                        quads.multiply::<V, 3>(part, sink, bytes.as_ref())
                    }
                    4 if const { V::PANEL >= 4 } => {
                        quads.multiply::<V, 4>(part, sink, bytes.as_ref())
                    }
                    _ => quads.multiply::<V, 2>(part, sink, bytes.as_ref()),
                }
            }
        }
        progress
    }

    /// Fills `to` with what four vertical taps from `first_tap` on meet for an output line.
    ///
    /// # Safety
    ///
    /// The memory must admit the input lines under that line.
    unsafe fn interleave_lines<V: Vector>(
        &self,
        memory: &Memory,
        line: usize,
        first_tap: usize,
        to: &mut [[u8; 4]],
    ) {
        let ([down, across], strides, channels) =
            (self.slides, self.input.strides(), self.input.shape()[3]);
        let (image, y, first) = (line / down.outputs, line % down.outputs, across.position(0, 0));
        let (vertical, inside) =
            (down.taps_inside(y), across.inside(first, 1, to.len() / channels));
        let taps: [usize; 4] = std::array::from_fn(|index| first_tap + index);
        let any_tap = taps.into_iter().find(|tap| vertical.contains(tap));
        let inside = any_tap.map_or(0..0, |_| inside);
        // A line of padding is read as some other line, which a mask then clears.
        let starts = taps.map(|tap| {
            let tap = if vertical.contains(&tap) { tap } else { any_tap.unwrap_or(0) };
            let skipped = image as isize * strides[0]
                + down.position(y, tap) * strides[1]
                + (first + inside.start as isize) * strides[2];
            memory.start::<u8>(&self.input).wrapping_offset(skipped).cast_const()
        });
        let masks = taps.map(|tap| if vertical.contains(&tap) { u8::MAX } else { 0 });
        let flips = masks.map(|mask| self.zero_point as u8 & !mask ^ V::BYTE_OFFSET);
        let padding = [self.zero_point as u8 ^ V::BYTE_OFFSET; 4];
        let run_pixels = if strides[2] == channels as isize { inside.len().max(1) } else { 1 };
        V::enter(
            #[inline(always)]
            move || {
                let (before, rest) = to.split_at_mut(inside.start * channels);
                let (middle, after) = rest.split_at_mut(inside.len() * channels);
                before.fill(padding);
                after.fill(padding);
                let [mask, flip] = [masks, flips].map(|bytes| V::int(i32::from_le_bytes(bytes)));
                for (run, to) in middle.chunks_mut(run_pixels * channels).enumerate() {
                    let from = starts.map(|start| start.wrapping_offset(run as isize * strides[2]));
                    // SAFETY: these pixels are inside their lines, and lie side by side.
                    unsafe { interleave(from, to, mask, flip) };
                }
            },
        );
    }
}

/// Makes each lane `bytes & mask ^ flip`, of one byte from each line.
///
/// # Safety
///
/// Each line must have a readable byte for each lane.
#[inline(always)]
unsafe fn interleave<V: Vector>(lines: [*const u8; 4], to: &mut [[u8; 4]], mask: V, flip: V) {
    let chunk = 4 * V::LANES;
    let Some(last) = to.len().checked_sub(chunk) else {
        let [mask, flip] = [mask, flip].map(|vector| vector.lanes()[0].to_le_bytes());
        for (at, lane) in to.iter_mut().enumerate() {
            // SAFETY: each line has this byte.
            *lane = std::array::from_fn(
                |line| unsafe { lines[line].add(at).read() } & mask[line] ^ flip[line],
            );
        }
        return;
    };
    for at in (0..to.len()).step_by(chunk) {
        let at = at.min(last);
        // SAFETY: the chunk ends within the lines and the lanes, which the scratch aligns.
        unsafe {
            for (index, lanes) in
                V::load_interleaved(lines.map(|line| line.add(at))).into_iter().enumerate()
            {
                lanes.and(mask).xor(flip).store(to.as_mut_ptr().add(at + index * V::LANES).cast());
            }
        }
    }
}

impl Quads<'_> {
    /// # Safety
    ///
    /// The quads must be valid, and `part` must be `C` vectors of their channels. The sinks must be
    /// valid for the pixels and the part. The instruction set must have dot products.
    unsafe fn multiply<V: Vector, const C: usize>(
        &self,
        part: Range<usize>,
        sink: &Sink,
        bytes: Option<&ByteSink<V>>,
    ) {
        // SAFETY: the contracts are the same, and there are enough pixels for a block.
        unsafe {
            match self.pixels.len() {
                BLOCK_PIXELS.. => self.blocks::<V, BLOCK_PIXELS, C>(part, sink, bytes),
                _ => self.blocks::<V, 1, C>(part, sink, bytes),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Quads::multiply`], with `P` pixels or more.
    unsafe fn blocks<V: Vector, const P: usize, const C: usize>(
        &self,
        part: Range<usize>,
        sink: &Sink,
        bytes: Option<&ByteSink<V>>,
    ) {
        let (&Quads { pixels, weights, taps: [groups, across], channels, pitch, zero_point }, sink) =
            (self, *sink);
        let (weights, last) = (weights.wrapping_add(part.start), part.len() - (C - 1) * V::LANES);
        let count = move |vector: usize| if vector + 1 == C { last } else { V::LANES };
        // SAFETY: each block is `P` of the pixels. Only the part's channels of the weights are read.
        unsafe {
            V::enter_with_dots(
                #[inline(always)]
                move || {
                    let (zeros, mut initial) =
                        (V::int(i32::from_le_bytes([zero_point; 4])), [V::int(0); C]);
                    for (c, initial) in initial.iter_mut().enumerate() {
                        for tap in 0..groups * across {
                            let weight =
                                V::load_first(weights.add(tap * channels + c * V::LANES), count(c));
                            *initial = initial.int_sub(zeros.dot_quads(weight, V::int(0)));
                        }
                    }
                    for row in (0..pixels.len()).step_by(P) {
                        // The last block may overlap the one before.
                        let row = row.min(pixels.len() - P);
                        let starts = pixels.as_ptr().add(row).cast::<[*const i32; P]>().read();
                        let (mut sums, mut weights) = ([initial; P], weights);
                        for group in 0..groups {
                            let mut at = group * pitch + part.start;
                            for _ in 0..across {
                                for c in 0..C {
                                    let weight = V::load_first(weights.add(c * V::LANES), count(c));
                                    for (sums, start) in sums.iter_mut().zip(starts) {
                                        sums[c] = V::load(start.add(at + c * V::LANES))
                                            .dot_quads(weight, sums[c]);
                                    }
                                }
                                (at, weights) = (at + channels, weights.wrapping_add(channels));
                            }
                        }
                        sink.put_integers(bytes, sums, row, last);
                    }
                },
            );
        }
    }
}
