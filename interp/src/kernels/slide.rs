//! How a window slides along one axis of an image.
#![deny(unsafe_code)]

use std::ops::Range;

use tosalize_dialects::Result;

use super::check::{require, require_sizes, sizes_do_not_fit};

/// A few of these, and the size of an input, can be added without overflow.
const MOST_POSITION: usize = isize::MAX as usize / 8;

/// The methods need a slide that has passed [`checked_totals`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slide {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input. It is negative if the first inputs are skipped.
    pub before: isize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Slide {
    /// The input that a tap meets, which may be in the padding.
    #[inline]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.before
    }

    /// The taps that fall inside the input.
    #[inline]
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        self.inside(self.position(output, 0), self.dilation, self.taps)
    }

    /// The outputs for which a tap falls inside the input.
    #[inline]
    pub fn outputs_inside(&self, tap: usize) -> Range<usize> {
        self.inside(self.position(0, tap), self.stride, self.outputs)
    }

    pub fn is_padded(&self) -> bool {
        self.before > 0 || self.position(self.outputs - 1, self.taps - 1) >= self.inputs as isize
    }

    /// Whether each output meets just the input at its own position.
    pub fn is_pointwise(&self) -> bool {
        (self.taps, self.stride, self.before, self.outputs) == (1, 1, 0, self.inputs)
    }

    /// Whether the taps are neighbours, and no input between two windows is skipped.
    pub fn has_no_gaps(&self) -> bool {
        self.dilation == 1 && self.stride <= self.taps
    }

    /// Whether every position, and its distance from the input, fits an `isize`.
    fn has_small_positions(&self) -> bool {
        let last_start = self.outputs.saturating_mul(self.stride);
        let extent = self.taps.saturating_mul(self.dilation);
        [last_start, extent, self.before.unsigned_abs()].iter().all(|&size| size <= MOST_POSITION)
    }

    /// Which of `count` evenly spaced positions fall inside the input.
    #[inline]
    pub fn inside(&self, first: isize, step: usize, count: usize) -> Range<usize> {
        let reaching = |position: isize| {
            let distance = (position - first).max(0) as usize;
            // A division takes longer than copying a short line does.
            if step == 1 { distance } else { distance.div_ceil(step) }.min(count)
        };
        reaching(0)..reaching(self.inputs as isize)
    }
}

/// The taps of a whole window and the outputs of a whole image, if the slides suit that image.
pub fn checked_totals(slides: &[Slide], image: &[usize]) -> Result<[usize; 2]> {
    let (mut taps, mut outputs) = (1usize, 1usize);
    for (slide, &inputs) in slides.iter().zip(image) {
        require(slide.stride > 0 && slide.dilation > 0, "a window that moves")?;
        require(slide.inputs == inputs, "a window that was made for its input")?;
        require_sizes(slide.taps > 0 && slide.outputs > 0 && slide.has_small_positions())?;
        taps = taps.checked_mul(slide.taps).ok_or_else(sizes_do_not_fit)?;
        outputs = outputs.checked_mul(slide.outputs).ok_or_else(sizes_do_not_fit)?;
    }
    Ok([taps, outputs])
}

/// Neighbouring output pixels of one line.
#[derive(Clone)]
pub struct PixelRun {
    /// How many of the wanted pixels come before these.
    pub skipped: usize,
    pub image: usize,
    pub z: usize,
    pub y: usize,
    pub x: Range<usize>,
}

/// Cuts some output pixels, which are counted through the whole batch, at the ends of the lines.
pub fn pixel_runs(slides: &[Slide; 3], pixels: Range<usize>) -> impl Iterator<Item = PixelRun> {
    let [depth, height, width] = slides.map(|slide| slide.outputs);
    let (line, x) = (pixels.start / width, pixels.start % width);
    let (plane, y) = (line / height, line % height);
    let x = x..width.min(x + pixels.len());
    let first = PixelRun { skipped: 0, image: plane / depth, z: plane % depth, y, x };
    std::iter::successors(Some(first), move |last| {
        let skipped = last.skipped + last.x.len();
        let (image, z, y) = match (last.z + 1 < depth, last.y + 1 < height) {
            (_, true) => (last.image, last.z, last.y + 1),
            (true, false) => (last.image, last.z + 1, 0),
            (false, false) => (last.image + 1, 0, 0),
        };
        let x = 0..width.min(pixels.len() - skipped);
        (!x.is_empty()).then_some(PixelRun { skipped, image, z, y, x })
    })
}
