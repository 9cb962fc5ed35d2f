//! The left side of a product of bytes, for a processor that multiplies four pairs of them at once.
//!
//! A task copies the lines that its windows meet into the scratch. That fills in the padding, and
//! moves the bytes into the range that the instruction takes. The microkernel then reads each window
//! as *segments*: lines of taps where those adjoin, and otherwise single taps. The weights of a
//! segment are filled up to whole lanes with zeros, so the bytes that follow it do not count.
//!
//! With `s` for a byte of that copy and `z` for its zero point there,
//! `Σ(s − z)(w − zw) = Σs·w − zw·Σs − z·Σ(w − zw)`. The last term is one number for each column.

use std::ops::Range;

use crate::kernels::fused::Sink;
use crate::kernels::memory::{LaneRows, Memory, Place, Scratch};
use crate::kernels::simd::{Vector, always_inlined};
use crate::kernels::slide::{PixelRun, Slide, pixel_runs};

pub struct ByteTerms<Columns> {
    /// Of the input and of the weights.
    pub zero_points: [i8; 2],
    /// `−z·Σ(w − zw)` as dense lanes, `[matrices, room]`, where the room holds the columns as whole vectors.
    pub column_terms: Columns,
    /// Whether a segment is a line of taps.
    pub joins_taps: bool,
}

impl ByteTerms<Place> {
    /// What the zero points add to some rows of one matrix.
    ///
    /// # Safety
    ///
    /// The memory must admit the terms, which must have this matrix and these columns. `tile` must have
    /// a row for each of `row_terms`, with room for the columns as whole vectors.
    pub(super) unsafe fn first_sums<V: Vector>(
        &self,
        memory: &Memory,
        matrix: usize,
        row_terms: &[i32],
        columns: &Range<usize>,
        tile: Sink,
    ) -> LaneRows {
        let skipped = matrix * self.column_terms.shape()[1] + columns.start;
        let start = memory.start::<i32>(&self.column_terms).wrapping_add(skipped).cast_const();
        if row_terms.is_empty() {
            return LaneRows { start, pitch: 0 };
        }
        V::enter(
            #[inline(always)]
            || {
                for (row, &term) in row_terms.iter().enumerate() {
                    for column in (0..columns.len()).step_by(V::LANES) {
                        // SAFETY: the terms too have room for the columns as whole vectors.
                        unsafe {
                            tile.put(
                                [[V::load(start.add(column)).int_add(V::int(term))]],
                                row,
                                column,
                                V::LANES,
                            )
                        };
                    }
                }
            },
        );
        tile.rows()
    }
}

/// The windows of an input, `[batch, depth, height, width, channels]` bytes with dense rows.
pub(super) struct Windows<'w> {
    pub input: &'w Place,
    pub slides: &'w [Slide; 3],
    /// Of the input and of the weights.
    pub zero_points: [i8; 2],
    /// The taps of a segment: 1, or all those of a last slide that has no gaps.
    pub segment_taps: usize,
}

/// Evenly spaced pixels of one input line, between some pixels of padding.
struct Line {
    from: *const u8,
    step: isize,
    count: usize,
    padding: [usize; 2],
}

impl Windows<'_> {
    /// Makes the scratch's addresses those of copies of the rows' segments. The answer has each row's
    /// term of the sums, unless the weights' zero point is 0.
    ///
    /// # Safety
    ///
    /// The memory must admit the input, the slides must suit it, and these must be some of its rows.
    pub unsafe fn stage<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        scratch: &mut Scratch,
    ) -> Vec<i32> {
        let segments =
            self.slides.iter().map(|slide| slide.taps).product::<usize>() / self.segment_taps;
        let (length, count) = (self.segment_taps * self.input.shape()[4], rows.len());
        // The room is in whole lanes, so the last segment can be read as those too.
        let start = scratch.windows.reserve(count * segments * length.div_ceil(4));
        scratch.addresses.resize(count * segments, std::ptr::null());
        // SAFETY: there is room for each segment of each row, and an address.
        unsafe { self.copy::<V>(memory, rows, start.cast(), &mut scratch.addresses) };
        let weights_zero = i32::from(self.zero_points[1]);
        if weights_zero == 0 {
            return vec![];
        }
        let mut terms = vec![0i32; count];
        V::enter(
            #[inline(always)]
            || {
                for segments in scratch.addresses.chunks(count) {
                    for (term, segment) in terms.iter_mut().zip(segments) {
                        // SAFETY: the segment has just been written.
                        let segment = unsafe { std::slice::from_raw_parts(segment.cast(), length) };
                        *term =
                            term.wrapping_sub(segment_sum::<V>(segment).wrapping_mul(weights_zero));
                    }
                }
            },
        );
        terms
    }

    /// Lists, for each segment in turn, its address in the copy for each of the rows.
    ///
    /// # Safety
    ///
    /// The memory must admit the input, and the slides must suit it. `to` must have room for all the
    /// segments of the rows, and `addresses` an entry for each.
    unsafe fn copy<V: Vector>(
        &self,
        memory: &Memory,
        rows: Range<usize>,
        mut to: *mut u8,
        addresses: &mut [*const i32],
    ) {
        let (&[deep, down, across], strides) = (self.slides, self.input.strides());
        let (channels, per_line) = (self.input.shape()[4], across.taps / self.segment_taps);
        let pitch = channels * if self.segment_taps > 1 { across.stride } else { 1 };
        let (first, padding) = (
            memory.start::<u8>(self.input).cast_const(),
            self.zero_points[0] as u8 ^ V::BYTE_OFFSET,
        );
        // From one output line to the next, the taps move this many lines of the window down.
        let moved = down.stride.is_multiple_of(down.dilation).then(|| down.stride / down.dilation);
        V::enter(
            #[inline(always)]
            move || {
                let mut last_x = 0..0;
                for PixelRun { skipped, image, z, y, x } in pixel_runs(self.slides, rows.clone()) {
                    let moved = moved.filter(|_| y > 0 && x == last_x).unwrap_or(down.taps);
                    let (planes, lines) = (deep.taps_inside(z), down.taps_inside(y));
                    let mut entry = skipped;
                    for i in 0..deep.taps {
                        for j in 0..down.taps {
                            let start = image as isize * strides[0]
                                + deep.position(z, i) * strides[1]
                                + down.position(y, j) * strides[2];
                            let start = (planes.contains(&i) && lines.contains(&j))
                                .then(|| first.wrapping_offset(start));
                            for k in 0..per_line {
                                let copy = if j + moved < down.taps {
                                    addresses[entry + moved * per_line * rows.len() - x.len()]
                                } else {
                                    let copy = to.cast_const().cast();
                                    // SAFETY: only pixels inside the image are read, and the line is no longer
                                    // than the segments of its rows together.
                                    to = unsafe {
                                        self.line(start, &x, k).copy::<V>(to, channels, padding)
                                    };
                                    copy
                                };
                                for (pixel, address) in
                                    addresses[entry..entry + x.len()].iter_mut().enumerate()
                                {
                                    *address = copy.wrapping_byte_add(pixel * pitch);
                                }
                                entry += rows.len();
                            }
                        }
                    }
                    last_x = x;
                }
            },
        );
    }

    /// What the segments from `tap` on meet for the outputs `x`. A line of padding has no start.
    #[inline(always)]
    fn line(&self, start: Option<*const u8>, x: &Range<usize>, tap: usize) -> Line {
        let (across, stride) = (self.slides[2], self.input.strides()[3]);
        let (pixels, spacing) = match self.segment_taps {
            1 => (x.len(), across.stride),
            taps => ((x.len() - 1) * across.stride + taps, 1),
        };
        let first = across.position(x.start, tap);
        let inside = start.map_or(0..0, |_| across.inside(first, spacing, pixels));
        let skipped = (first + (inside.start * spacing) as isize).wrapping_mul(stride);
        Line {
            from: start.unwrap_or(std::ptr::null()).wrapping_offset(skipped),
            step: (spacing as isize).wrapping_mul(stride),
            count: inside.len(),
            padding: [inside.start, pixels - inside.end],
        }
    }
}

impl Line {
    /// Gives the end of the copy.
    ///
    /// # Safety
    ///
    /// The pixels must be readable, and `to` must have room for them and the padding.
    #[inline(always)]
    unsafe fn copy<V: Vector>(&self, mut to: *mut u8, channels: usize, padding: u8) -> *mut u8 {
        let [before, after] = self.padding.map(|pixels| pixels * channels);
        // SAFETY: the three parts follow one another in that room.
        unsafe {
            if before > 0 {
                to.write_bytes(padding, before);
                to = to.add(before);
            }
            let steps = [self.step, channels as isize];
            Runs { from: self.from, to, count: self.count, length: channels, steps }
                .copy(V::BYTE_OFFSET);
            to = to.add(self.count * channels);
            if after > 0 {
                to.write_bytes(padding, after);
            }
            to.add(after)
        }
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

/// `Σs` of a copied segment.
#[inline(always)]
fn segment_sum<V: Vector>(segment: &[u8]) -> i32 {
    let value =
        |&byte: &u8| if V::BYTE_OFFSET == 0 { i32::from(byte as i8) } else { i32::from(byte) };
    segment.iter().map(value).fold(0, i32::wrapping_add)
}
