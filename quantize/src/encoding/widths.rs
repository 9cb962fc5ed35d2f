//! Chooses which sites have 16 bits.

use super::scales::Candidates;
use crate::sites::{Role, Site, Sites, Source};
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
    let usual = |site: &Site| match site.role {
        Role::Operand { .. } if !can_change(sites, site) => Width::Narrow,
        _ => site.width.unwrap_or(request.width),
    };
    let mut chooser = Chooser { sites, candidates, widths: sites.all.iter().map(usual).collect() };
    if request.width < request.widest() {
        chooser.widen_operands();
        chooser.widen_stored();
        chooser.widen_arguments_of_tables();
    }
    chooser.widths
}

/// Not if its width is fixed, or all of its values are sure to have been rounded to 8 bits before.
fn can_change(sites: &Sites, site: &Site) -> bool {
    let is_narrow = |source: &Source| match *source {
        Source::Site(source) => sites.all[source].width == Some(Width::Narrow),
        Source::Given(width) => width == Width::Narrow,
    };
    site.width.is_none()
        && (site.sources.len() < site.values.len() || !site.sources.iter().all(is_narrow))
}

struct Chooser<'c> {
    sites: &'c Sites,
    candidates: &'c [Candidates],
    widths: Vec<Width>,
}

impl Chooser<'_> {
    fn those(&self, test: impl Fn(&Site) -> bool) -> Vec<usize> {
        (0..self.sites.all.len()).filter(|&index| test(&self.sites.all[index])).collect()
    }

    fn noise(&self, site: usize, width: Width) -> f64 {
        self.candidates[site].at(width).best().total_noise()
    }

    /// At the widths so far.
    fn noise_of_products(&self) -> f64 {
        let operands = self.those(|site| matches!(site.role, Role::Operand { .. }));
        operands.into_iter().map(|site| self.noise(site, self.widths[site])).sum()
    }

    fn widen_operands(&mut self) {
        let multiplies = |site: usize| match self.sites.all[site].role {
            Role::Operand { multiplies, .. } => multiplies,
            _ => 0.0,
        };
        let gain = |site: usize| self.noise(site, Width::Narrow) - self.noise(site, Width::Wide);
        let least_gain = NEGLIGIBLE_SHARE * self.noise_of_products();
        let free = self.those(|site| {
            matches!(site.role, Role::Operand { .. }) && can_change(self.sites, site)
        });
        let worthwhile = free.into_iter().filter(|&site| gain(site) > least_gain);
        let all_multiplies: f64 =
            self.sites.products.iter().map(|product| product.multiplies).sum();
        for site in best_within(worthwhile, gain, multiplies, WIDE_SHARE * all_multiplies) {
            self.widths[site] = Width::Wide;
        }
    }

    fn free_stored(&self) -> Vec<usize> {
        self.those(|site| matches!(site.role, Role::Stored(_)) && site.width.is_none())
    }

    /// All but the largest of those that add little noise.
    fn widen_stored(&mut self) {
        let (stored, costs) = (self.free_stored(), self.costs_of_staying_narrow());
        let (elements, cost) = (
            |site: usize| self.sites.all[site].elements,
            |site: usize| costs[site].unwrap_or_default(),
        );
        let allowed = stored.iter().copied().filter(|&site| costs[site].is_some());
        let narrow = best_within(allowed, elements, cost, STORED_SHARE * self.noise_of_products());
        stored.into_iter().for_each(|site| self.widths[site] = Width::Wide);
        narrow.into_iter().for_each(|site| self.widths[site] = Width::Narrow);
    }

    /// A stored tensor of 8 bits is all that the sites after it can have, in its own steps. `None`
    /// where one of those needs more.
    fn costs_of_staying_narrow(&self) -> Vec<Option<f64>> {
        let mut costs: Vec<_> =
            self.candidates.iter().map(|each| Some(each.at(Width::Narrow).uniform.noise)).collect();
        for (index, site) in self.sites.all.iter().enumerate() {
            let at_width = self.candidates[index].at(self.widths[index]);
            let needs_more = matches!(site.role, Role::Output) || self.widths[index] == Width::Wide;
            let lost = at_width.uniform.total_noise() - at_width.best().total_noise();
            for source in &site.sources {
                if let Source::Site(source) = *source {
                    costs[source] = costs[source].filter(|_| !needs_more).map(|cost| cost + lost);
                }
            }
            if needs_more || lost > 0.0 {
                site.arguments.iter().for_each(|&argument| costs[argument] = None);
            }
        }
        costs
    }

    /// A table of 8 bits gives no more than 8.
    fn widen_arguments_of_tables(&mut self) {
        for site in self.free_stored().into_iter().rev() {
            for &argument in &self.sites.all[site].arguments {
                if self.sites.all[argument].width.is_none() {
                    self.widths[argument] = self.widths[argument].max(self.widths[site]);
                }
            }
        }
    }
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
