//! Chooses a site's scales by the squared error that they leave, from rounding and from clipping.
//!
//! A layer's operand may have a step for each channel, which its weights undo. A finer step makes
//! that channel's weights smaller beside the others of their filter, so their error counts too.

use ndarray::Array2;

use super::{Choice, Encoding};
use crate::Width;
use crate::calibration::{Channel, Statistics, Tail};
use crate::filters::Filters;
use crate::sites::{Role, Site, Sites};

/// Scales by channel may cost an operation, and clip sooner on inputs that are unlike the samples.
/// So they must leave less than this share of the noise.
const WORTHWHILE: f64 = 0.5;
/// The share of the weights' error that is left once rounding has compensated for it.
const UNCOMPENSATED: f64 = 0.5;
/// The room that 16 bits leave past the expected range. A table would pay for it in precision.
const HEADROOM: f64 = 1.5;
/// The range of 16 bits is chosen as for this many steps. More would only follow a tail far past
/// what is known of it.
const MOST_STEPS_FOR_RANGE: f64 = 2048.0;

pub struct Candidates([AtWidth; 2]);

pub struct AtWidth {
    pub uniform: Choice,
    by_channel: Option<Choice>,
}

impl AtWidth {
    pub fn best(&self) -> &Choice {
        self.by_channel.as_ref().unwrap_or(&self.uniform)
    }
}

impl Candidates {
    pub fn of(sites: &Sites, site: &Site, statistics: &Statistics) -> Candidates {
        let model = ErrorModel::new(sites, site, statistics);
        Candidates([Width::Narrow, Width::Wide].map(|width| {
            let uniform = model.judged(model.uniform(width));
            let by_channel =
                model.by_channel(&uniform.encoding).map(|encoding| model.judged(encoding));
            let best = by_channel.min_by(|a, b| a.total_noise().total_cmp(&b.total_noise()));
            let by_channel =
                best.filter(|best| best.total_noise() < WORTHWHILE * uniform.total_noise());
            AtWidth { uniform, by_channel }
        }))
    }

    pub fn at(&self, width: Width) -> &AtWidth {
        &self.0[width as usize]
    }
}

struct ErrorModel<'s> {
    site: &'s Site,
    channels: Vec<Channel>,
    /// Whether it has ones, and otherwise only zeros.
    is_binary: bool,
    /// How much a unit of squared error in each channel adds to the noise.
    importance: Vec<f64>,
    readers: Vec<Reader<'s>>,
}

struct Reader<'s> {
    filters: &'s Filters,
    /// For each filter and each channel of its group, the largest weight.
    largest: Array2<f32>,
    /// The power of its result.
    signal: f64,
}

impl<'s> ErrorModel<'s> {
    fn new(sites: &'s Sites, site: &'s Site, statistics: &Statistics) -> ErrorModel<'s> {
        let channels = statistics.channels();
        // A tensor that hardly varies is judged by its size.
        let power =
            |channel: &Channel| channel.typical_variance + 1e-4 * channel.mean_square + 1e-30;
        let (mut importance, mut readers) = (vec![0.0; channels.len()], vec![]);
        match &site.role {
            Role::Operand { layers, .. } if !layers.is_empty() => {
                for filters in layers.iter().map(|&layer| &sites.layers[layer].filters) {
                    let gains = gains(filters);
                    let signal = gains
                        .iter()
                        .zip(&channels)
                        .map(|(gain, channel)| gain * power(channel))
                        .sum::<f64>()
                        .max(1e-60);
                    importance
                        .iter_mut()
                        .zip(gains)
                        .for_each(|(total, gain)| *total += gain / signal);
                    let largest = filters.over_taps(|largest, weight| largest.max(weight.abs()));
                    readers.push(Reader { filters, largest, signal });
                }
            }
            // An error in a score is a relative one in its share.
            Role::Stored(read_by) if read_by.has_softmax => {
                importance.fill(1.0 / channels.len() as f64)
            }
            _ => importance.fill(1.0 / channels.iter().map(power).sum::<f64>()),
        }
        let is_binary = statistics.is_binary && channels.iter().any(|channel| channel.mean > 0.0);
        ErrorModel { site, channels, is_binary, importance, readers }
    }

    /// What the negated elements and the elements cannot exceed.
    fn bound(&self, side: usize) -> f64 {
        f64::from([-self.site.bounds[0], self.site.bounds[1]][side])
    }

    fn clipping(&self, tail: &Tail, side: usize, limit: f64) -> f64 {
        if limit >= self.bound(side) * 0.9999 { 0.0 } else { tail.error(limit) }
    }

    fn with_headroom(&self, limit: f64, side: usize, width: Width) -> f64 {
        let has_table = matches!(self.site.role, Role::Stored(readers) if readers.has_table);
        let factor = if width == Width::Wide && !has_table && limit > 0.0 { HEADROOM } else { 1.0 };
        (limit * factor).min(self.bound(side))
    }

    fn judged(&self, encoding: Encoding) -> Choice {
        let (least, greatest) = encoding.width.dtype().range();
        let steps: Vec<_> = (0..self.channels.len())
            .map(|index| encoding.scale / encoding.multiplier(index))
            .collect();
        let error = |(index, channel): (usize, &Channel)| {
            let rounding = f64::from(steps[index]).powi(2) / 12.0;
            let rounding = if encoding.offsets.is_empty() {
                (rounding * channel.density).min(channel.mean_square)
            } else {
                rounding
            };
            let limits =
                [-encoding.real(least as i32, index), encoding.real(greatest as i32, index)];
            let clipping =
                [0, 1].map(|side| self.clipping(&channel.tails[side], side, limits[side].into()));
            self.importance[index] * (rounding + clipping[0] + clipping[1])
        };
        let noise = self.channels.iter().enumerate().map(error).sum();
        let weight_noise =
            self.readers.iter().map(|reader| self.weight_noise(reader, &steps)).sum();
        Choice { encoding, noise, weight_noise }
    }

    fn weight_noise(&self, Reader { filters, largest, signal }: &Reader, steps: &[f32]) -> f64 {
        let count = filters.group_channels();
        let in_steps =
            |(channel, &step): (&Channel, &f32)| channel.variance / f64::from(step).powi(2);
        let groups = self.channels.chunks(count).zip(steps.chunks(count));
        let powers: Vec<f64> = groups
            .map(|(channels, steps)| channels.iter().zip(steps).map(in_steps).sum())
            .collect();
        let of_filter = |(row, largest): (usize, ndarray::ArrayView1<f32>)| {
            let group = filters.group_of_row(row);
            let scaled =
                largest.iter().zip(&steps[group * count..]).map(|(weight, step)| weight * step);
            let top = scaled.fold(0.0, |top, weight| if weight > top { weight } else { top });
            (f64::from(top) / 127.0).powi(2) / 12.0 * powers[group] * filters.taps as f64
        };
        UNCOMPENSATED * largest.rows().into_iter().enumerate().map(of_filter).sum::<f64>() / signal
    }

    fn uniform(&self, width: Width) -> Encoding {
        const TRIES: usize = 24;
        if self.is_binary
            && matches!(self.site.role, Role::Stored(_))
            && self.site.masking.is_none()
        {
            // A mask of 0 and 1 may be multiplied by a vast number, so both must be exact.
            let (step, below) = match width {
                Width::Narrow => (1.0 / 128.0, 0),
                Width::Wide => (1.0 / 16384.0, 32768),
            };
            return encoding(width, &[step], below, vec![]);
        }
        let tails = |side: usize| self.channels.iter().map(move |channel| &channel.tails[side]);
        let furthest = |side: usize, place: fn(&Tail) -> f64| {
            tails(side).map(place).fold(0.0, f64::max).min(self.bound(side).max(0.0))
        };
        let weighted = || self.channels.iter().zip(&self.importance);
        let rounding =
            weighted().map(|(channel, importance)| importance * channel.density).sum::<f64>()
                / 12.0;
        let best_limit = |side: usize| {
            let (first, last) =
                (furthest(side, |tail| tail.start), furthest(side, |tail| tail.limit(0.0)));
            let other = furthest(1 - side, |tail| tail.end);
            let error = |limit: f64| {
                let clipping = weighted().map(|(channel, importance)| {
                    importance * self.clipping(&channel.tails[side], side, limit)
                });
                clipping.sum::<f64>()
                    + rounding * ((limit + other) / steps_for_range(width)).powi(2)
            };
            let limits = (0..=TRIES)
                .map(|index| first + (last - first) * (index as f64 / TRIES as f64).powi(2));
            let best = limits.map(|limit| (error(limit), limit)).min_by(|a, b| a.0.total_cmp(&b.0));
            self.with_headroom(best.map_or(last, |(_, limit)| limit), side, width).max(0.0)
        };
        let limits = match ([0, 1].map(best_limit), &self.site.masking) {
            // A mask may have masked nothing in the samples.
            ([0.0, 0.0], Some(masking)) if masking.stand_in < 0.0 => {
                [(-masking.stand_in).into(), 0.0]
            }
            ([below, above], _) if below + above < 1e-25 => [1.0, 1.0],
            (limits, _) => limits,
        };
        let below = match width {
            Width::Narrow => steps_below_zero(limits),
            Width::Wide => 32768,
        };
        encoding(width, &[step(limits, below, width)], below, vec![])
    }

    /// How far each channel's range reaches below zero and above it. A channel that finds little in
    /// the samples may find its feature in other inputs, so it gets half of the way to the `uniform`
    /// range in proportion, and more if it is seldom active.
    fn limits(&self, uniform: &Encoding) -> Vec<[f64; 2]> {
        let (steps, [least, greatest]) =
            (steps_for_range(uniform.width), uniform.range().map(f64::from));
        let limits = |channel: &Channel| {
            let range = channel.tails[0].end.abs().max(channel.tails[1].end.abs());
            let cost = channel.density * range / (6.0 * steps * steps);
            [(0, -channel.mean, -least), (1, channel.mean, greatest)].map(|(side, mean, common)| {
                let own = self.with_headroom(channel.tails[side].limit(cost), side, uniform.width);
                let [own, common] = [own, common].map(|limit| (limit - mean).max(0.0));
                let between = (2.0 - channel.density) * (own * common).sqrt();
                (mean + between.min(common).max(own)).min(self.bound(side))
            })
        };
        self.channels.iter().map(limits).collect()
    }

    fn by_channel(&self, uniform: &Encoding) -> impl Iterator<Item = Encoding> + use<'_, 's> {
        let (width, has_channels) =
            (uniform.width, !self.readers.is_empty() && self.channels.len() > 1);
        let limits = if has_channels { self.limits(uniform) } else { vec![] };
        let steps_with = |below: i32| {
            limits.iter().map(|&limits| step(limits, below, width)).collect::<Vec<_>>()
        };
        let noise = |below: &i32| {
            steps_with(*below)
                .iter()
                .zip(&self.importance)
                .map(|(step, importance)| importance * step * step)
                .sum::<f64>()
        };
        let middle = 1 << (width.dtype().bits() - 1);
        let below = match width {
            Width::Wide => middle,
            Width::Narrow if limits.iter().all(|limits| limits[0] <= 1e-6 * limits[1].abs()) => 0,
            Width::Narrow => {
                (4..255).step_by(4).min_by(|a, b| noise(a).total_cmp(&noise(b))).unwrap_or(middle)
            }
        };
        let mut forms = vec![(steps_with(below), below, vec![])];
        // Padding stands for zero, and a Relu has its zero at the end of the range already.
        if self.readers.iter().all(|reader| reader.filters.is_unpadded()) && self.bound(0) > 0.0 {
            let steps =
                limits.iter().map(|[below, above]| (above + below) / 2.0 / f64::from(middle - 1));
            let offsets = limits.iter().map(|[below, above]| ((above - below) / 2.0) as f32);
            forms.push((steps.collect(), middle, offsets.collect()));
        }
        forms.retain(|(steps, ..)| steps.iter().any(|&step| step > 1e-30));
        forms.into_iter().flat_map(move |(steps, below, offsets)| {
            // If saturation keeps the bound, a clamp costs nothing.
            let coarsest = if self.bound(0) == 0.0 {
                step([0.0, self.bound(1)], below, width)
            } else {
                f64::INFINITY
            };
            let balanced = self.balanced(self.guarded(steps));
            balanced.map(move |steps| {
                let steps: Vec<_> = steps.iter().map(|step| step.min(coarsest)).collect();
                encoding(width, &steps, below, offsets.clone())
            })
        })
    }

    /// A channel that the samples hardly stir may do more on other inputs, so its step is kept near
    /// those of the others, unless that would make its weights the largest.
    fn guarded(&self, steps: Vec<f64>) -> Vec<f64> {
        let count = steps.len() as f64;
        let mean = steps.iter().sum::<f64>() / count;
        let usual = self.importance.iter().map(|importance| importance.sqrt()).sum::<f64>() / count;
        let guarded = |(index, step): (usize, f64)| {
            let is_rare = self.channels[index].tails.iter().all(|tail| tail.start <= 0.0);
            let least = if is_rare { 1.0 / 4.0 } else { 1.0 / 64.0 };
            step.max(
                mean * (least * (usual / self.importance[index].sqrt()).min(1.0)).max(1.0 / 1024.0),
            )
        };
        steps.into_iter().enumerate().map(guarded).collect()
    }

    /// The steps, and then ever coarser ones for the channels whose weights are small. The errors
    /// of the two are least together where a step is the root of its deviation over its weights.
    fn balanced(&self, steps: Vec<f64>) -> impl Iterator<Item = Vec<f64>> + use<> {
        let ideal = |(channel, &importance): (&Channel, &f64)| {
            if importance > 0.0 { (channel.variance / importance).powf(0.25) } else { 0.0 }
        };
        let ideal: Vec<_> = self.channels.iter().zip(&self.importance).map(ideal).collect();
        let mut ratios: Vec<_> = steps
            .iter()
            .zip(&ideal)
            .map(|(step, ideal)| step / ideal)
            .filter(|ratio| ratio.is_finite())
            .collect();
        ratios.sort_by(f64::total_cmp);
        let quantile = |share: f64| ratios.get((share * ratios.len() as f64) as usize).copied();
        let factors: Vec<_> =
            [0.25, 0.5, 0.75, 0.9, 0.999].into_iter().filter_map(quantile).chain([0.0]).collect();
        let most = 16.0 * steps.iter().copied().fold(0.0, f64::max);
        factors.into_iter().map(move |factor| {
            steps
                .iter()
                .zip(&ideal)
                .map(|(step, ideal)| step.max((factor * ideal).min(most)))
                .collect()
        })
    }
}

/// For each input channel, the sum of the squares of its weights.
fn gains(filters: &Filters) -> Vec<f64> {
    let count = filters.group_channels();
    let mut gains = vec![0.0; count * filters.groups];
    for (row, squares) in
        filters.over_taps(|sum, weight| sum + weight * weight).rows().into_iter().enumerate()
    {
        let of_group = &mut gains[filters.group_of_row(row) * count..];
        of_group.iter_mut().zip(squares).for_each(|(gain, &square)| *gain += f64::from(square));
    }
    gains
}

fn step_count(width: Width) -> i32 {
    (1 << width.dtype().bits()) - 1
}

fn steps_for_range(width: Width) -> f64 {
    f64::from(step_count(width)).min(MOST_STEPS_FOR_RANGE)
}

/// Of the 255 steps of 8 bits.
fn steps_below_zero([below, above]: [f64; 2]) -> i32 {
    let share = (255.0 * below / (below + above)).round() as i32;
    share.clamp(i32::from(below > 0.0), 255 - i32::from(above > 0.0))
}

/// The least that reaches both limits, with this many steps `below` zero.
fn step(limits: [f64; 2], below: i32, width: Width) -> f64 {
    let needed =
        |limit: f64, steps: i32| if steps > 0 { limit.max(0.0) / f64::from(steps) } else { 0.0 };
    needed(limits[0], below).max(needed(limits[1], step_count(width) - below))
}

/// From one step, or one for each channel.
fn encoding(width: Width, steps: &[f64], below: i32, offsets: Vec<f32>) -> Encoding {
    let scale = steps.iter().copied().fold(0.0, f64::max);
    let multipliers =
        steps.iter().filter(|_| steps.len() > 1).map(|step| (scale / step) as f32).collect();
    Encoding {
        width,
        scale: scale as f32,
        zero_point: width.dtype().range().0 as i32 + below,
        multipliers,
        offsets,
    }
}
