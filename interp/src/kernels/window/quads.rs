//! A depthwise convolution of bytes, for a processor that multiplies four pairs of them at once.
//!
//! For each output line, four input lines at a time are interleaved into the scratch, with their
//! padding. A lane then has one channel of four lines, so a 3×3 window takes three dot products.

use std::ops::Range;

use super::Window;
use crate::kernels::fused::Sink;
use crate::kernels::memory::{Memory, Place, Scratch};
use crate::kernels::simd::{MOST_LANES, Vector};

/// The pixels that are summed together.
const BLOCK_PIXELS: usize = 6;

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
    ) {
        let ([down, across], channels) = (self.slides, self.input.shape()[3]);
        let (groups, width) =
            (down.taps.div_ceil(4), (across.outputs - 1) * across.stride + across.taps);
        let (pitch, zero_point) = (width * channels, self.zero_point as u8 ^ V::BYTE_OFFSET);
        let start = scratch.windows.reserve(lines.len() * groups * pitch + MOST_LANES);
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
        // SAFETY: each group is as wide as its taps reach, and a vector's room follows the last.
        unsafe {
            match pixels.len() {
                BLOCK_PIXELS.. => quads.multiply::<V, BLOCK_PIXELS>(sink),
                _ => quads.multiply::<V, 1>(sink),
            }
        }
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
    /// The quads must be valid, and have `P` pixels or more. The sink must be valid for those and the
    /// channels. The instruction set must have dot products.
    unsafe fn multiply<V: Vector, const P: usize>(&self, sink: &Sink) {
        let (&Quads { pixels, weights, taps: [groups, across], channels, pitch, zero_point }, sink) =
            (self, *sink);
        // SAFETY: each block is `P` of the pixels, and only `count` channels are written.
        unsafe {
            V::enter_with_dots(
                #[inline(always)]
                move || {
                    let zeros = V::int(i32::from_le_bytes([zero_point; 4]));
                    for channel in (0..channels).step_by(V::LANES) {
                        let (count, weights) =
                            (V::LANES.min(channels - channel), weights.add(channel));
                        let mut of_zeros = V::int(0);
                        for tap in 0..groups * across {
                            of_zeros = zeros.dot_quads(
                                V::load_first(weights.add(tap * channels), count),
                                of_zeros,
                            );
                        }
                        for row in (0..pixels.len()).step_by(P) {
                            // The last block may overlap the one before.
                            let row = row.min(pixels.len() - P);
                            let starts = pixels.as_ptr().add(row).cast::<[*const i32; P]>().read();
                            let (mut sums, mut weights) =
                                ([[V::int(0).int_sub(of_zeros)]; P], weights);
                            for group in 0..groups {
                                let mut at = group * pitch + channel;
                                for _ in 0..across {
                                    let weight = V::load_first(weights, count);
                                    for pixel in 0..P {
                                        sums[pixel][0] = V::load(starts[pixel].add(at))
                                            .dot_quads(weight, sums[pixel][0]);
                                    }
                                    (at, weights) = (at + channels, weights.wrapping_add(channels));
                                }
                            }
                            sink.put(sums, row, channel, count);
                        }
                    }
                },
            );
        }
    }
}
