//! The left side of a product of bytes, for a processor that multiplies four pairs of them at once.
//!
//! A task copies the windows of its rows into the scratch, one after the other. That fills in the
//! padding, aligns each row to a lane, and moves the bytes into the range that the instruction takes.
//! With `s` for a byte of that copy and `z` for its zero point there,
//! `Σ(s − z)(w − zw) = Σs·w − zw·Σs − z·Σ(w − zw)`. The last term is one number for each column.

use std::ops::Range;

use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::{Vector, always_inlined};
use crate::kernels::slide::Slide;

pub struct ByteTerms<Columns> {
    /// Of the input and of the weights.
    pub zero_points: [i8; 2],
    /// `−z·Σ(w − zw)` as dense lanes, `[matrices, room]`, where the room holds the columns as whole vectors.
    pub column_terms: Columns,
}

/// The windows of an input, `[batch, depth, height, width, channels]` bytes with dense rows.
pub(super) struct Windows<'w> {
    pub input: &'w Place,
    pub slides: &'w [Slide; 3],
    pub zero_point: i8,
    /// The bytes from one copied row to the next, which are no fewer than a window has.
    pub pitch: usize,
}

impl Windows<'_> {
    /// What follows a window in its row is left as it is.
    ///
    /// # Safety
    ///
    /// The memory must admit the input, the slides must suit it, and `to` must have room for the rows.
    pub unsafe fn copy<V: Vector>(&self, memory: &Memory, rows: Range<usize>, to: *mut u8) {
        let (&[deep, down, across], strides) = (self.slides, self.input.strides());
        let (channels, pitch) = (self.input.shape()[4], self.pitch);
        let (flip, line_bytes) = (V::BYTE_OFFSET, across.taps * channels);
        let (padding, pixel_step) =
            (self.zero_point as u8 ^ flip, across.stride as isize * strides[3]);
        let taps_adjoin =
            across.taps == 1 || across.dilation as isize * strides[3] == channels as isize;
        let inner = across.outputs_inside(0).start..across.outputs_inside(across.taps - 1).end;
        let inner = if taps_adjoin { inner } else { 0..0 };
        let first = memory.start::<u8>(self.input).cast_const();
        V::enter(
            #[inline(always)]
            // SAFETY: only taps inside the image are read. Each line of taps is written to its own
            // `line_bytes` of its row's window.
            move || unsafe {
                let mut row = rows.start;
                while row < rows.end {
                    let (line, x) = (row / across.outputs, row % across.outputs);
                    let (plane, y) = (line / down.outputs, line % down.outputs);
                    let (image, z) = (plane / deep.outputs, plane % deep.outputs);
                    let end = across.outputs.min(x + rows.end - row);
                    let (planes, lines) = (deep.taps_inside(z), down.taps_inside(y));
                    let whole = inner.start.clamp(x, end)..inner.end.max(inner.start).clamp(x, end);
                    for (i, j) in (0..deep.taps).flat_map(|i| (0..down.taps).map(move |j| (i, j))) {
                        let start = (row - rows.start) * pitch + (i * down.taps + j) * line_bytes;
                        let target = |pixel: usize| to.wrapping_add(start + (pixel - x) * pitch);
                        if !planes.contains(&i) || !lines.contains(&j) {
                            (x..end)
                                .for_each(|pixel| target(pixel).write_bytes(padding, line_bytes));
                            continue;
                        }
                        let skipped = image as isize * strides[0]
                            + deep.position(z, i) * strides[1]
                            + down.position(y, j) * strides[2];
                        let source = |pixel, tap| {
                            first
                                .wrapping_offset(skipped + across.position(pixel, tap) * strides[3])
                        };
                        let runs = Runs {
                            from: source(whole.start, 0),
                            to: target(whole.start),
                            count: whole.len(),
                            length: line_bytes,
                            steps: [pixel_step, pitch as isize],
                        };
                        runs.copy(flip);
                        for pixel in (x..whole.start).chain(whole.end..end) {
                            let taps = across.taps_inside(pixel);
                            if taps.len() < across.taps {
                                target(pixel).write_bytes(padding, line_bytes);
                            }
                            let steps = [across.dilation as isize * strides[3], channels as isize];
                            let to = target(pixel).wrapping_add(taps.start * channels);
                            Runs {
                                from: source(pixel, taps.start),
                                to,
                                count: taps.len(),
                                length: channels,
                                steps,
                            }
                            .copy(flip);
                        }
                    }
                    row += end - x;
                }
            },
        );
    }
}

/// Evenly spaced runs of bytes.
#[derive(Clone, Copy)]
struct Runs {
    from: *const u8,
    to: *mut u8,
    count: usize,
    length: usize,
    /// From one run to the next, on each side.
    steps: [isize; 2],
}

impl Runs {
    /// # Safety
    ///
    /// Each run must be readable on one side and writable on the other, and the sides must be apart.
    #[inline(always)]
    unsafe fn copy(mut self, flip: u8) {
        if self.count > 1 && self.steps == [self.length as isize; 2] {
            (self.length, self.count) = (self.length * self.count, 1);
        }
        // SAFETY: no chunk is longer than a run.
        unsafe {
            match self.length {
                64.. => self.in_chunks::<64>(flip),
                32.. => self.in_chunks::<32>(flip),
                16.. => self.in_chunks::<16>(flip),
                8.. => self.in_chunks::<8>(flip),
                4.. => self.in_chunks::<4>(flip),
                _ => self.in_chunks::<1>(flip),
            }
        }
    }

    /// The last chunk of a run may overlap the one before.
    ///
    /// # Safety
    ///
    /// As for [`Runs::copy`], with runs of at least `N` bytes.
    #[inline(always)]
    unsafe fn in_chunks<const N: usize>(self, flip: u8) {
        let last = self.length - N;
        let copy = always_inlined(
            #[inline(always)]
            |run: isize, at: usize| {
                // SAFETY: it is called only with a run, and a chunk that ends within that.
                unsafe {
                    let mut chunk =
                        self.from.offset(run * self.steps[0]).add(at).cast::<[u8; N]>().read();
                    chunk.iter_mut().for_each(|byte| *byte ^= flip);
                    self.to.offset(run * self.steps[1]).add(at).cast::<[u8; N]>().write(chunk);
                }
            },
        );
        for run in 0..self.count as isize {
            copy(run, 0);
            let mut at = N;
            while at < last {
                copy(run, at);
                at += N;
            }
            if last > 0 {
                copy(run, last);
            }
        }
    }
}

/// `Σs` of a copied window.
#[inline(always)]
pub(super) fn window_sum<V: Vector>(window: &[u8]) -> i32 {
    let value =
        |&byte: &u8| if V::BYTE_OFFSET == 0 { i32::from(byte as i8) } else { i32::from(byte) };
    window.iter().map(value).fold(0, i32::wrapping_add)
}
