//! Chooses which sites have 16 bits.

use super::scales::Candidates;
use crate::sites::{Role, Sites, Source};
use crate::{Request, Width};

/// The share of all multiply-accumulates that may have a 16-bit operand. It stays under a tenth
/// however the device's forms change the count.
const WIDE_SHARE: f64 = 0.095;
/// An operand whose noise is a smaller share of all than this is not worth widening.
const NEGLIGIBLE_SHARE: f64 = 0.002;
/// How much noise the stored tensors of 8 bits may add to that of the products.
const STORED_SHARE: f64 = 0.1;

/// By site.
pub fn choose(sites: &Sites, candidates: &[Candidates], request: &Request) -> Vec<Width> {
    let mut widths: Vec<_> =
        sites.all.iter().map(|site| site.width.unwrap_or(request.width)).collect();
    let is_free = |index: usize| {
        let is_narrow = |source: &Source| match *source {
            Source::Site(source) => sites.all[source].width == Some(Width::Narrow),
            Source::Given(width) => width == Width::Narrow,
        };
        let site = &sites.all[index];
        site.width.is_none()
            && (site.sources.len() < site.values.len() || !site.sources.iter().all(is_narrow))
    };
    let operands = || {
        (0..sites.all.len()).filter(|&index| matches!(sites.all[index].role, Role::Operand { .. }))
    };
    operands().filter(|&index| !is_free(index)).for_each(|index| widths[index] = Width::Narrow);
    if request.width == request.widest() {
        return widths;
    }

    let noise = |index: usize, width: Width| candidates[index].at(width).best().total_noise();
    let multiplies = |index: usize| match sites.all[index].role {
        Role::Operand { multiplies, .. } => multiplies,
        _ => 0.0,
    };
    let gain = |index: usize| noise(index, Width::Narrow) - noise(index, Width::Wide);
    let least_gain =
        NEGLIGIBLE_SHARE * operands().map(|index| noise(index, Width::Narrow)).sum::<f64>();
    let worthwhile = operands().filter(|&index| is_free(index) && gain(index) > least_gain);
    let budget = WIDE_SHARE * sites.products.iter().map(|product| product.multiplies).sum::<f64>();
    for index in best_within(worthwhile, gain, multiplies, budget) {
        widths[index] = Width::Wide;
    }

    // A stored tensor of 8 bits is all that the sites after it can have, in its own steps.
    let mut costs: Vec<_> =
        candidates.iter().map(|each| each.at(Width::Narrow).uniform.noise).collect();
    for (index, site) in sites.all.iter().enumerate() {
        let at_width = candidates[index].at(widths[index]);
        let needs_more = matches!(site.role, Role::Output) || widths[index] == Width::Wide;
        let lost = at_width.uniform.total_noise() - at_width.best().total_noise();
        for source in &site.sources {
            if let Source::Site(source) = *source {
                costs[source] += if needs_more { f64::INFINITY } else { lost };
            }
        }
        if needs_more || lost > 0.0 {
            site.arguments.iter().for_each(|&argument| costs[argument] = f64::INFINITY);
        }
    }
    let stored = || {
        (0..sites.all.len()).filter(|&index| {
            matches!(sites.all[index].role, Role::Stored(_)) && sites.all[index].width.is_none()
        })
    };
    let budget = STORED_SHARE * operands().map(|index| noise(index, widths[index])).sum::<f64>();
    stored().for_each(|index| widths[index] = Width::Wide);
    for index in
        best_within(stored(), |index| sites.all[index].elements, |index| costs[index], budget)
    {
        widths[index] = Width::Narrow;
    }
    // A table of 8 bits gives no more than 8.
    for index in stored().rev() {
        if widths[index] == Width::Wide {
            let arguments = sites.all[index].arguments.iter();
            arguments
                .filter(|&&site| sites.all[site].width.is_none())
                .for_each(|&site| widths[site] = Width::Wide);
        }
    }
    widths
}

/// Takes those with the most gain for their cost, as long as the costs stay within the budget.
fn best_within(
    all: impl Iterator<Item = usize>,
    gain: impl Fn(usize) -> f64,
    cost: impl Fn(usize) -> f64,
    mut budget: f64,
) -> Vec<usize> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|&a, &b| (gain(b) / cost(b)).total_cmp(&(gain(a) / cost(a))));
    all.retain(|&index| {
        let fits = cost(index) <= budget;
        budget -= if fits { cost(index) } else { 0.0 };
        fits
    });
    all
}
