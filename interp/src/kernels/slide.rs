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
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.before
    }

    /// The taps that fall inside the input.
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        self.inside(self.position(output, 0), self.dilation, self.taps)
    }

    /// The outputs for which a tap falls inside the input.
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

    /// Whether every position, and its distance from the input, fits an `isize`.
    fn has_small_positions(&self) -> bool {
        let last_start = self.outputs.saturating_mul(self.stride);
        let extent = self.taps.saturating_mul(self.dilation);
        [last_start, extent, self.before.unsigned_abs()].iter().all(|&size| size <= MOST_POSITION)
    }

    fn inside(&self, first: isize, step: usize, count: usize) -> Range<usize> {
        let reaching =
            |position: isize| ((position - first).max(0) as usize).div_ceil(step).min(count);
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
