//! A depthwise convolution of floats in which neighbouring outputs share each load of an input.
//!
//! It sums the taps in the same order as the general loops, and so gives the same bits.

use std::ops::Range;

use super::Window;
use crate::kernels::fused::Sink;
use crate::kernels::memory::{Memory, Place};
use crate::kernels::simd::{Vector, always_inlined};

/// The outputs that are summed together. With the widest line of weights they fill 16 registers.
const PIXELS: usize = 7;

/// Fills the sink for some lines and channels, as [`Window::weigh_sliding`] does.
pub(super) type Sliding = unsafe fn(&Window, &Memory, &Place, Range<usize>, Range<usize>, &Sink);

impl Window {
    /// The loops for this window, if it has one of the usual forms.
    pub(super) fn sliding<V: Vector>(&self) -> Option<Sliding> {
        let across = self.slides[1];
        if across.dilation != 1 || across.outputs < PIXELS {
            return None;
        }
        Some(match (across.taps, across.stride) {
            (3, 1) => Window::weigh_sliding::<V, 3, 1>,
            (3, 2) => Window::weigh_sliding::<V, 3, 2>,
            (5, 1) => Window::weigh_sliding::<V, 5, 1>,
            (5, 2) => Window::weigh_sliding::<V, 5, 2>,
            (7, 1) => Window::weigh_sliding::<V, 7, 1>,
            _ => return None,
        })
    }

    /// # Safety
    ///
    /// The memory must admit the kernel, whose input and `weights` must be of floats. The window must
    /// have this form across, and the sink must be valid for the lines and the channels.
    unsafe fn weigh_sliding<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        memory: &Memory,
        weights: &Place,
        lines: Range<usize>,
        channels: Range<usize>,
        sink: &Sink,
    ) {
        let ([down, across], strides) = (self.slides, self.input.strides());
        let input = memory.start::<i32>(&self.input).cast_const().wrapping_add(channels.start);
        let weights = memory.start::<i32>(weights).cast_const().wrapping_add(channels.start);
        let (tap_step, pixel_step) = (self.input.shape()[3], strides[2]);
        let (line_step, image_step) = (strides[1], strides[0]);
        V::enter(
            #[inline(always)]
            move || {
                for line in lines.clone() {
                    let (image, y) = (line / down.outputs, line % down.outputs);
                    let (vertical, row) =
                        (down.taps_inside(y), (line - lines.start) * across.outputs);
                    // The last block may overlap the one before. It writes the same values again,
                    // since no addend is the output.
                    for x in
                        (0..across.outputs).step_by(PIXELS).map(|x| x.min(across.outputs - PIXELS))
                    {
                        let first = across.position(x, 0);
                        let block = Block::<TAPS, STRIDE> {
                            input: input.wrapping_offset(
                                image as isize * image_step
                                    + down.position(y, vertical.start) * line_step
                                    + first * pixel_step,
                            ),
                            weights: weights.wrapping_add(vertical.start * TAPS * tap_step),
                            lines: vertical.len(),
                            inside: across.inside(first, 1, (PIXELS - 1) * STRIDE + TAPS),
                            line_step: down.dilation as isize * line_step,
                            pixel_step,
                            tap_step,
                        };
                        let put = always_inlined(
                            #[inline(always)]
                            // SAFETY: the block has just the taps that are inside the image, and it and the
                            // sink have these channels.
                            |channel: usize, count: usize| unsafe {
                                sink.put(block.sums::<V>(channel, count), row + x, channel, count)
                            },
                        );
                        let rest = channels.len() % V::LANES;
                        for channel in (0..channels.len() - rest).step_by(V::LANES) {
                            put(channel, V::LANES);
                        }
                        if rest > 0 {
                            put(channels.len() - rest, rest);
                        }
                    }
                }
            },
        );
    }
}

/// [`PIXELS`] neighbouring outputs of one line.
struct Block<const TAPS: usize, const STRIDE: usize> {
    /// What the first tap meets in the first line that is inside the image. It may be padding.
    input: *const i32,
    weights: *const i32,
    lines: usize,
    /// The pixels from `input` on that are no padding.
    inside: Range<usize>,
    line_step: isize,
    pixel_step: isize,
    /// From one tap's weights to the next's.
    tap_step: usize,
}

impl<const TAPS: usize, const STRIDE: usize> Block<TAPS, STRIDE> {
    /// # Safety
    ///
    /// The pixels that are inside, and the weights, must have `count` channels from `channel` on, in
    /// each of the lines. `count` must be at most `V::LANES`.
    #[inline(always)]
    unsafe fn sums<V: Vector>(&self, channel: usize, count: usize) -> [[V; 1]; PIXELS] {
        let mut sums = [[V::int(0)]; PIXELS];
        for line in 0..self.lines {
            let mut weights = [V::int(0); TAPS];
            for (tap, weight) in weights.iter_mut().enumerate() {
                let skipped = (line * TAPS + tap) * self.tap_step + channel;
                // SAFETY: this is one of the taps.
                *weight = unsafe { V::load_first(self.weights.add(skipped), count) };
            }
            let input =
                self.input.wrapping_offset(line as isize * self.line_step + channel as isize);
            // Written out for each pixel, since a loop would keep the sums in memory.
            macro_rules! each_pixel {
                ($($pixel:literal)+) => {$(
                    if $pixel < (PIXELS - 1) * STRIDE + TAPS && self.inside.contains(&$pixel) {
                        // SAFETY: the pixel is inside.
                        let x = unsafe { V::load_first(input.wrapping_offset($pixel * self.pixel_step), count) };
                        for (output, [sum]) in sums.iter_mut().enumerate() {
                            if let Some(&weight) = weights.get(usize::wrapping_sub($pixel, output * STRIDE)) {
                                *sum = x.mul_add(weight, *sum);
                            }
                        }
                    }
                )+};
            }
            const { assert!((PIXELS - 1) * STRIDE + TAPS <= 17) };
            each_pixel!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
        }
        sums
    }
}
