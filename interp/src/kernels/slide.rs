//! How a window slides along one axis of an image.
#![deny(unsafe_code)]

use std::ops::Range;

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

    fn inside(&self, first: isize, step: usize, count: usize) -> Range<usize> {
        let reaching =
            |position: isize| ((position - first).max(0) as usize).div_ceil(step).min(count);
        reaching(0)..reaching(self.inputs as isize)
    }
}

/// The taps of a whole window, and the outputs of a whole image.
pub fn totals(slides: &[Slide]) -> [usize; 2] {
    slides
        .iter()
        .fold([1, 1], |[taps, outputs], slide| [taps * slide.taps, outputs * slide.outputs])
}
