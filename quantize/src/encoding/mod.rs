//! Chooses how each site's numbers are held.

mod scales;
mod widths;

use rayon::prelude::*;

use crate::calibration::Statistics;
use crate::sites::{Sites, Source};
use crate::{Request, Width};
use scales::Candidates;

/// The integer for `x` is `(x − offset) · multiplier / scale + zero_point`.
#[derive(Clone)]
pub struct Encoding {
    pub width: Width,
    pub scale: f32,
    pub zero_point: i32,
    /// One for each channel, or none.
    pub multipliers: Vec<f32>,
    pub offsets: Vec<f32>,
}

impl Encoding {
    pub fn is_by_channel(&self) -> bool {
        !self.multipliers.is_empty()
    }

    pub fn multiplier(&self, channel: usize) -> f32 {
        self.multipliers.get(channel).copied().unwrap_or(1.0)
    }

    pub fn offset(&self, channel: usize) -> f32 {
        self.offsets.get(channel).copied().unwrap_or(0.0)
    }

    pub fn real(&self, code: i32, channel: usize) -> f32 {
        (code - self.zero_point) as f32 * self.scale / self.multiplier(channel)
            + self.offset(channel)
    }

    /// The least and the greatest number that any channel holds.
    pub fn range(&self) -> [f32; 2] {
        let (least, greatest) = self.width.dtype().range();
        let ends = |code: i128| {
            (0..self.multipliers.len().max(1)).map(move |channel| self.real(code as i32, channel))
        };
        [
            ends(least).fold(f32::INFINITY, f32::min),
            ends(greatest).fold(f32::NEG_INFINITY, f32::max),
        ]
    }
}

#[derive(Clone)]
pub struct Choice {
    pub encoding: Encoding,
    /// The power of the error that rounding and clipping add, over that of the signal. For the
    /// operand of a layer, both are taken at its result.
    pub noise: f64,
    /// The same for the layer's weights, which scales by channel also change.
    pub weight_noise: f64,
}

impl Choice {
    fn total_noise(&self) -> f64 {
        self.noise + self.weight_noise
    }
}

/// By site.
pub fn choose(sites: &Sites, statistics: &[Statistics], request: &Request) -> Vec<Choice> {
    let each_site = sites.all.par_iter().zip(statistics);
    let candidates: Vec<_> =
        each_site.map(|(site, statistics)| Candidates::of(sites, site, statistics)).collect();
    let widths = widths::choose(sites, &candidates, request);
    let choice = |index: usize| {
        // Integers that are there already gain nothing from finer steps.
        let is_coarse = |source: &Source| match *source {
            Source::Site(source) => widths[source] == Width::Narrow,
            Source::Given(_) => true,
        };
        let at_width = candidates[index].at(widths[index]);
        if sites.all[index].sources.iter().any(is_coarse) {
            at_width.uniform.clone()
        } else {
            at_width.best().clone()
        }
    };
    (0..sites.all.len()).map(choice).collect()
}
