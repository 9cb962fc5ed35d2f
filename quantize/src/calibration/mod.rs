//! What is gathered from the samples.

mod moments;
mod statistics;

use rayon::prelude::*;
use tosalize_dialects::{Graph, Result, problem};

pub use moments::Moments;
pub use statistics::{Channel, Statistics, Tail};

use crate::engine::Run;
use crate::sites::Sites;

pub struct Calibration {
    /// By site.
    pub statistics: Vec<Statistics>,
    /// By layer.
    pub moments: Vec<Moments>,
    samples: u64,
}

impl Calibration {
    pub fn new(graph: &Graph, sites: &Sites) -> Calibration {
        Calibration {
            statistics: sites.all.iter().map(|site| Statistics::new(graph, site)).collect(),
            moments: sites.layers.iter().map(|layer| Moments::new(&layer.filters)).collect(),
            samples: 0,
        }
    }

    pub fn add_statistics(&mut self, graph: &Graph, sites: &Sites, run: &Run) -> Result<()> {
        let each_site = self.statistics.par_iter_mut().zip(&sites.all);
        let not_finite = each_site.filter_map(|(statistics, site)| {
            let tensors = site.values.iter().map(|value| run.observed[value].elements());
            let masked = site
                .masking
                .as_ref()
                .map(|masking| (masking.threshold(&run.observed), masking.stand_in));
            (!statistics.add(tensors, masked)).then(|| site.values[0].node)
        });
        if let Some(node) = not_finite.min() {
            let problem =
                problem!(Argument, "its result is not finite, or too vast to have a range");
            return Err(problem.at(&graph.node(node).origin).remedy(
                "give samples on which the float model works, prepared as they are in use",
            ));
        }
        Ok(())
    }

    pub fn add_moments(&mut self, graph: &Graph, sites: &Sites, run: &Run) {
        self.samples += 1;
        self.moments.par_iter_mut().zip(&sites.layers).for_each(|(moments, layer)| {
            let inputs = layer.nodes.iter().map(|&id| &run.observed[&graph.node(id).operands[0]]);
            moments.add(&layer.filters, &inputs.collect::<Vec<_>>(), self.samples);
        });
    }
}
