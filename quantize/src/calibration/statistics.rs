//! The moments and the extremes of each channel of a tensor.

use tosalize_dialects::Graph;

use crate::sites::{Role, Site};

/// How many of the samples' extremes describe a tail.
const EXTREMES: usize = 8;
/// A stored tensor with a longer last axis counts as one channel.
const MOST_CHANNELS: usize = 1 << 14;

pub struct Statistics {
    /// Whether an element has been a mask's.
    pub was_masked: bool,
    /// Whether every element has been 0 or 1.
    pub is_binary: bool,
    totals: Vec<Totals>,
    samples: usize,
    rows: usize,
}

#[derive(Clone, Copy)]
struct Totals {
    sum: f64,
    squares: f64,
    sizes: f64,
    nonzero: f64,
    /// The greatest of the samples' negated minima, and of their maxima, in falling order.
    extremes: [[f32; EXTREMES]; 2],
}

pub struct Channel {
    pub mean: f64,
    pub variance: f64,
    /// As `variance`, but that a few vast elements add little.
    pub typical_variance: f64,
    pub mean_square: f64,
    /// The share of elements that are not zero. Zero is never rounded.
    pub density: f64,
    /// Of the negated elements, and of the elements.
    pub tails: [Tail; 2],
}

/// How the largest elements thin out, as an exponential distribution. It predicts what clipping
/// costs on inputs that were not among the samples, of which some go further than any sample did.
#[derive(Clone, Copy)]
pub struct Tail {
    pub start: f64,
    /// The largest element that was seen.
    pub end: f64,
    /// The mean distance past the start.
    pub length: f64,
    /// The share of elements past the start.
    pub share: f64,
}

impl Tail {
    /// The mean squared error of clipping at `limit`, which is not before the start.
    pub fn error(&self, limit: f64) -> f64 {
        match self.length > 0.0 {
            true => {
                2.0 * self.share
                    * self.length.powi(2)
                    * (-(limit - self.start).max(0.0) / self.length).exp()
            }
            false => 0.0,
        }
    }

    /// The limit from which on a unit more of range saves less than `cost`.
    pub fn limit(&self, cost: f64) -> f64 {
        let ratio = 2.0 * self.share * self.length / cost.max(f64::MIN_POSITIVE);
        self.start + self.length * ratio.ln().clamp(0.0, 16.0)
    }
}

impl Statistics {
    pub fn new(graph: &Graph, site: &Site) -> Statistics {
        let last =
            |index: usize| graph.ty(site.values[index]).shape.last().and_then(|size| size.size());
        let has_layers = matches!(&site.role, Role::Operand { layers, .. } if !layers.is_empty());
        let channels = last(0).filter(|&size| {
            has_layers
                || size <= MOST_CHANNELS
                    && (0..site.values.len()).all(|index| last(index) == Some(size))
        });
        let extremes = [[f32::NEG_INFINITY; EXTREMES]; 2];
        let totals = Totals { sum: 0.0, squares: 0.0, sizes: 0.0, nonzero: 0.0, extremes };
        Statistics {
            was_masked: false,
            is_binary: true,
            totals: vec![totals; channels.unwrap_or(1).max(1)],
            samples: 0,
            rows: 0,
        }
    }

    /// Takes what one sample gives, and tells whether all of its squares are finite. `masked` has
    /// a threshold, and what stands for the elements below it.
    pub fn add<'t>(
        &mut self,
        tensors: impl Iterator<Item = &'t [f32]>,
        masked: Option<(f32, f32)>,
    ) -> bool {
        /// So many can be added up in f32.
        const ROWS_AT_ONCE: usize = 1024;
        let count = self.totals.len();
        let [mut least, mut greatest] =
            [f32::INFINITY, f32::NEG_INFINITY].map(|end| vec![end; count]);
        let (threshold, stand_in) = masked.unwrap_or((f32::NEG_INFINITY, 0.0));
        for rows in tensors.flat_map(|tensor| tensor.chunks(ROWS_AT_ONCE * count)) {
            self.was_masked |= masked.is_some() && rows.iter().any(|&x| x < threshold);
            self.is_binary = self.is_binary && rows.iter().all(|&x| x == 0.0 || x == 1.0);
            let mut partial = vec![0f32; 4 * count];
            let (sums, rest) = partial.split_at_mut(count);
            let (squares, rest) = rest.split_at_mut(count);
            let (sizes, nonzero) = rest.split_at_mut(count);
            let (least, greatest, nonzero) =
                (&mut least[..count], &mut greatest[..count], &mut nonzero[..count]);
            for row in rows.chunks_exact(count) {
                for channel in 0..count {
                    let x = if row[channel] < threshold { stand_in } else { row[channel] };
                    least[channel] = if x < least[channel] { x } else { least[channel] };
                    greatest[channel] = if x > greatest[channel] { x } else { greatest[channel] };
                    sums[channel] += x;
                    squares[channel] += x * x;
                    sizes[channel] += x.abs();
                    nonzero[channel] += f32::from(x != 0.0);
                }
            }
            for (channel, totals) in self.totals.iter_mut().enumerate() {
                totals.sum += f64::from(sums[channel]);
                totals.squares += f64::from(squares[channel]);
                totals.sizes += f64::from(sizes[channel]);
                totals.nonzero += f64::from(nonzero[channel]);
            }
            self.rows += rows.len() / count;
        }
        for (totals, (least, greatest)) in self.totals.iter_mut().zip(least.iter().zip(greatest)) {
            for (extremes, new) in totals.extremes.iter_mut().zip([-least, greatest]) {
                if let Some(place) = extremes.iter().position(|&old| new > old) {
                    extremes[place..].rotate_right(1);
                    extremes[place] = new;
                }
            }
        }
        self.samples += 1;
        self.totals.iter().all(|totals| totals.squares.is_finite())
    }

    pub fn channels(&self) -> Vec<Channel> {
        let rows = self.rows.max(1) as f64;
        let count = (self.samples / 2).clamp(1, EXTREMES);
        // An extreme comes with some neighbours that are nearly as large.
        let neighbours = (rows / self.samples as f64).max(1.0).powf(0.25);
        let tail = |extremes: [f32; EXTREMES]| {
            let extremes = extremes.map(|x| if x.is_finite() { f64::from(x) } else { 0.0 });
            let (start, end) = (extremes[count - 1], extremes[0]);
            let length = match count {
                1 => end.abs() / 8.0,
                _ => extremes[..count].iter().map(|x| x - start).sum::<f64>() / (count - 1) as f64,
            };
            Tail { start, end, length, share: neighbours * count as f64 / rows }
        };
        let channel = |totals: &Totals| {
            let [mean, mean_square, size, density] =
                [totals.sum, totals.squares, totals.sizes, totals.nonzero]
                    .map(|total| total / rows);
            let variance = (mean_square - mean * mean).max(0.0);
            let typical_variance = variance.min(2.0 * size * size / density.max(f64::MIN_POSITIVE));
            Channel {
                mean,
                variance,
                typical_variance,
                mean_square,
                density,
                tails: totals.extremes.map(tail),
            }
        };
        self.totals.iter().map(channel).collect()
    }
}
