//! A convolution and the depthwise one after it, as in a MobileNet block, a few lines at a time.
//!
//! The tensor between the two is the largest of the block. Here each thread holds only the lines
//! that its window is passing over, and those stay in the cache.

use std::ops::Range;

use tosalize_dialects::Result;

use super::direct::Product;
use crate::kernels::check::{require, require_sizes};
use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::{Isa, Vector};
use crate::kernels::team::Team;
use crate::kernels::window::{Share, Window};

/// The lines that are computed together take about this many bytes.
const STEP_BYTES: usize = 192 << 10;
/// Each task computes again the lines that it shares with the one before.
const TASKS_PER_THREAD: usize = 2;
const LINES_PER_SHARED_LINE: usize = 2;

/// The buffer between the two has no memory. Both see it as the same dense image, and the window
/// reads only the lines that its taps meet.
pub struct Expansion {
    product: Product,
    window: Window,
}

impl Expansion {
    pub fn new(product: Product, window: Window) -> Result<Expansion> {
        let (written, read) = (product.output(), window.input());
        let is_all = |place: &Place| {
            place.buffer() == read.buffer()
                && place.dtype() == read.dtype()
                && place.view().is_contiguous()
                && place.view().offset == 0
        };
        require(is_all(written) && is_all(read), "a dense image in one buffer")?;
        let channels = read.shape()[3];
        require_sizes(product.epilogue().matrix_shape() == [read.len() / channels, channels])?;
        require(product.weights().shape()[0] == 1, "one matrix of weights")?;
        let others = product.reads().chain(window.reads()).chain([window.output()]);
        let is_private = others.filter(|place| place.buffer() == read.buffer()).count() == 1;
        require(is_private, "a buffer that holds only the image")?;
        Ok(Expansion { product, window })
    }

    /// All but the image between the two.
    pub fn reads(&self) -> impl Iterator<Item = &Place> {
        let all = self.product.reads().chain(self.window.reads());
        all.filter(|place| place.buffer() != self.window.input().buffer())
    }

    pub fn output(&self) -> &Place {
        self.window.output()
    }

    pub fn isa(&self) -> Isa {
        self.product.isa()
    }

    /// The input lines that some output lines of one image meet.
    fn lines_under(&self, outputs: &Range<usize>) -> Range<usize> {
        let down = self.window.slides()[0];
        let inside = |position: isize| position.clamp(0, down.inputs as isize) as usize;
        inside(down.position(outputs.start, 0))
            ..inside(down.position(outputs.end - 1, down.taps - 1) + 1)
    }

    /// # Safety
    ///
    /// The memory must admit this kernel, and `V` must be the vector of its instruction set.
    pub unsafe fn run<V: Vector>(&self, memory: &Memory, team: &Team) {
        let (image, down) = (self.window.input(), self.window.slides()[0]);
        let (batch, width) = (image.shape()[0], image.shape()[2]);
        let line_bytes = width * image.shape()[3] * image.dtype().size();
        let step = (STEP_BYTES / line_bytes / down.stride).max(1);
        let room = (step * down.stride + down.taps * down.dilation).min(down.inputs) * line_bytes;
        let shared_lines = ((down.taps - 1) * down.dilation + 1).saturating_sub(down.stride);
        let most_parts =
            (down.inputs / (LINES_PER_SHARED_LINE * shared_lines).max(1)).clamp(1, down.outputs);
        let parts = if team.size() == 1 {
            1
        } else {
            (team.size() * TASKS_PER_THREAD).div_ceil(batch).min(most_parts)
        };
        let (tiling, panels) =
            (self.product.tiling::<V>(1), self.product.weights().panels().count());
        team.for_each(batch * parts, &|task, scratch| {
            let (index, part) = (task / parts, task % parts);
            let end = down.outputs * (part + 1) / parts;
            let (band, mut held) = (scratch.band.reserve(room.div_ceil(4)).cast::<u8>(), 0..0);
            for first in (down.outputs * part / parts..end).step_by(step) {
                let outputs = first..end.min(first + step);
                let needed = self.lines_under(&outputs);
                let kept = needed.start..held.end.clamp(needed.start, needed.end);
                let skipped = (index * down.inputs + needed.start) * line_bytes;
                let memory = &memory.with_start(image.buffer(), band.wrapping_sub(skipped));
                let [new, last] =
                    [kept.end, needed.end].map(|line| (index * down.inputs + line) * width);
                let lines =
                    index * down.outputs + outputs.start..index * down.outputs + outputs.end;
                // SAFETY: the band has room for the lines that a step needs, and `memory` puts them
                // there. The product writes those that were not kept, and the window reads no others.
                // No other task has these lines of the output.
                unsafe {
                    if !kept.is_empty() {
                        band.add((kept.start - held.start) * line_bytes)
                            .copy_to(band, kept.len() * line_bytes);
                    }
                    for row in (new..last).step_by(tiling.band_rows) {
                        let rows = row..last.min(row + tiling.band_rows);
                        self.product.task::<V>(memory, &tiling, rows, 0..panels, scratch);
                    }
                    self.window.run::<V>(memory, self.isa(), Share::Lines(lines, scratch));
                }
                held = needed;
            }
        });
    }
}
