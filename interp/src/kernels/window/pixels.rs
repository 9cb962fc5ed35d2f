//! The innermost loops of a window: a few pixels by a few vectors of channels, joined in registers.

use std::ops::Range;

use crate::kernels::fused::Sink;
use crate::kernels::simd::{Element, Vector, always_inlined};

pub enum Taps {
    /// Any but the next two.
    Plain,
    /// Weighted bytes, which count from a zero point.
    Bytes,
    /// The same, on an instruction set with dot products, which the rule may use.
    BytesWithDots,
}

/// Neighbouring pixels of one line that have the same taps inside the image.
///
/// They are *valid* if each tap of each pixel meets `channels` readable elements, and, unless
/// `weights` is not used, as many lanes of those.
pub struct Pixels<E> {
    /// What the first of the taps meets, for the first pixel and channel.
    pub input: *const E,
    pub weights: *const i32,
    pub taps: [usize; 2],
    /// From one tap to the next, down and across.
    pub input_steps: [isize; 2],
    pub weight_steps: [usize; 2],
    pub pixel_step: isize,
    /// The pixels' rows in the sink.
    pub rows: Range<usize>,
    pub channels: usize,
}

/// How the taps of a window become one value.
#[derive(Clone, Copy)]
pub struct TapRule<Join, Finish> {
    pub identity: i32,
    /// Of [`Taps::Bytes`].
    pub zero_point: i32,
    /// Takes the total so far, an input and its weight.
    pub join: Join,
    /// Takes the total and the number of taps in it.
    pub finish: Finish,
}

impl<E: Element> Pixels<E> {
    /// # Safety
    ///
    /// The pixels must be valid, with weights if `weighted`. The sink must be valid for their rows
    /// and channels, and `TAPS` must suit the instruction set.
    pub unsafe fn compute<V: Vector, const TAPS: u8>(
        &self,
        rule: &TapRule<impl Fn(V, V, V) -> V + Copy, impl Fn(V, usize) -> V + Copy>,
        weighted: bool,
        sink: &Sink,
    ) {
        let Range { start, end } = self.rows;
        let grouped = end - (end - start) % 4;
        // SAFETY: each call takes rows of these pixels, in a multiple of its `P`.
        unsafe {
            if grouped > start {
                let channel = self.blocks::<V, TAPS, 4, 2>(rule, weighted, sink, start..grouped, 0);
                self.blocks::<V, TAPS, 4, 1>(rule, weighted, sink, start..grouped, channel);
            }
            if grouped < end {
                let channel = self.blocks::<V, TAPS, 1, 4>(rule, weighted, sink, grouped..end, 0);
                self.blocks::<V, TAPS, 1, 1>(rule, weighted, sink, grouped..end, channel);
            }
        }
    }

    /// Computes blocks of `P` pixels and `C` vectors from `first` on, and returns the channel at
    /// which no more fit.
    ///
    /// # Safety
    ///
    /// As for [`Pixels::compute`]. `rows` must be a multiple of `P` of the pixels' rows, and
    /// `first` at most the number of channels.
    unsafe fn blocks<V: Vector, const TAPS: u8, const P: usize, const C: usize>(
        &self,
        rule: &TapRule<impl Fn(V, V, V) -> V + Copy, impl Fn(V, usize) -> V + Copy>,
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
        let (&Pixels { taps, input_steps, weight_steps, pixel_step, .. }, rule) = (self, *rule);
        let work = always_inlined(
            #[inline(always)]
            // SAFETY: only a block's last vector can pass `end`, and `last` cuts it off there. The
            // pixels and the taps are those for which the input, the weights and the sink are
            // valid.
            move || unsafe {
                for row in rows.step_by(P) {
                    let input =
                        self.input.wrapping_offset((row - self.rows.start) as isize * pixel_step);
                    for channel in (first..end).step_by(C * V::LANES) {
                        let last = (end - channel - (C - 1) * V::LANES).min(V::LANES);
                        let mut totals = [[V::int(rule.identity); C]; P];
                        // Several pixels take off together what their zero points add.
                        let (zero, mut of_zeros) = (V::int(rule.zero_point), [V::int(0); C]);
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
                                        true => V::load_first(weights.add(lane), count),
                                        false => V::int(0),
                                    };
                                    if TAPS != Taps::Plain as u8 && P > 1 {
                                        of_zeros[c] = (rule.join)(of_zeros[c], zero, weight);
                                    }
                                    for (p, totals) in totals.iter_mut().enumerate() {
                                        let from = input.offset(p as isize * pixel_step).add(lane);
                                        let x: V = E::load(from, count);
                                        let x = if TAPS != Taps::Plain as u8 && P == 1 {
                                            x.int_sub(zero)
                                        } else {
                                            x
                                        };
                                        totals[c] = (rule.join)(totals[c], x, weight);
                                    }
                                }
                                input = input.wrapping_offset(input_steps[1]);
                                weights = weights.wrapping_add(weight_steps[1]);
                            }
                        }
                        for (index, total) in totals.as_flattened_mut().iter_mut().enumerate() {
                            *total = (rule.finish)(
                                total.int_sub(of_zeros[index % C]),
                                taps[0] * taps[1],
                            );
                        }
                        sink.put(totals, row, channel, last);
                    }
                }
            },
        );
        match const { TAPS == Taps::BytesWithDots as u8 } {
            // SAFETY: the instruction set has the dot products.
            true => unsafe { V::enter_with_dots(work) },
            false => V::enter(work),
        }
        end
    }
}
