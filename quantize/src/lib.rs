//! Quantizes a float `nn` graph after training, from one pass over samples of its inputs.
//!
//! The result is an `nn` graph with Quantize and Dequantize operators, which the passes fuse as they
//! do those of any other quantizer. The steps are:
//!
//! 1. `prepare` puts the graph into one form, and `sites` finds the tensors to store as integers.
//! 2. `calibration` gathers their statistics.
//! 3. `encoding` chooses each one's width and scales, and `rounding` the integers of the weights.
//! 4. `emit` builds the graph, and `accuracy` measures it.
#![deny(unsafe_code)]

mod accuracy;
mod calibration;
mod emit;
mod encoding;
mod engine;
mod filters;
mod notes;
mod prepare;
mod rounding;
mod sites;

use rayon::prelude::*;
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Graph, Result, Setting, Tensor, problem};
use tosalize_legalize::passes::State;
use tosalize_legalize::{Outcome, Settings};

pub use accuracy::{Accuracy, LayerAccuracy, Meter, OutputAccuracy, TensorAccuracy};
use calibration::Calibration;
use emit::Choices;
use engine::Engine;
use sites::Sites;

/// The integers of an activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    Narrow,
    Wide,
}

impl Width {
    pub fn dtype(self) -> DType {
        match self {
            Width::Narrow => DType::I8,
            Width::Wide => DType::I16,
        }
    }
}

#[derive(Clone)]
pub struct Request {
    /// Of the ports, and of nearly all operands of products.
    pub width: Width,
    pub has_integer_ports: bool,
    /// Each output that is fed back, with the input whose scale it shares.
    pub feedback: Vec<(String, String)>,
    pub states: Vec<State>,
    /// Those with which the result will be legalized.
    pub settings: Settings,
}

impl Request {
    fn widest(&self) -> Width {
        if self.settings.target.has(Feature::Int16) { Width::Wide } else { Width::Narrow }
    }
}

/// Takes samples one at a time. Its memory does not grow with their number.
pub struct Quantizer {
    request: Request,
    source: Graph,
    prepared: Graph,
    sites: Sites,
    engine: Engine,
    calibration: Calibration,
    /// The first samples, on which the result is measured.
    kept: Vec<Vec<Tensor>>,
    samples: usize,
}

pub struct Quantized {
    pub graph: Graph,
    /// With initial values that their integers can hold.
    pub states: Vec<State>,
    /// It has seen the first samples.
    pub meter: Meter,
}

impl Quantizer {
    /// How many samples the result is measured on.
    const MEASURED_SAMPLES: usize = 8;
    /// With so many, the weights are not fitted to those that are measured, which would flatter them.
    pub const ENOUGH_SAMPLES: usize = 32;

    /// The sizes of `source` must be fixed.
    pub fn new(source: Graph, request: Request) -> Outcome<Quantizer> {
        if request.width > request.widest() {
            let problem = problem!(Argument, "16-bit activations need the extension int16");
            return Err(vec![problem.in_setting(Setting::Quantize)]);
        }
        let prepared = prepare::prepare(&source, &request.settings)?;
        let sites = Sites::of(&prepared, &request).map_err(|problem| vec![problem])?;
        let engine = Engine::in_float(&prepared, &sites.observed(&prepared), &request.states)?;
        let calibration = Calibration::new(&prepared, &sites);
        Ok(Quantizer {
            request,
            source,
            prepared,
            sites,
            engine,
            calibration,
            kept: vec![],
            samples: 0,
        })
    }

    /// It has a tensor for each input but the states, which come from the run before.
    pub fn observe(&mut self, sample: Vec<Tensor>) -> Result<()> {
        let run = self.engine.run(&sample)?;
        self.calibration.add_statistics(&self.prepared, &self.sites, &run)?;
        self.samples += 1;
        match self.kept.len() < Quantizer::MEASURED_SAMPLES {
            true => self.kept.push(sample),
            false => self.calibration.add_moments(&self.prepared, &self.sites, &run),
        }
        Ok(())
    }

    /// It needs at least one sample.
    pub fn finish(self) -> Outcome<Quantized> {
        let Quantizer {
            request,
            source,
            prepared,
            mut sites,
            mut engine,
            mut calibration,
            kept,
            samples,
        } = self;
        engine.restart();
        for sample in kept.iter().filter(|_| samples < Quantizer::ENOUGH_SAMPLES) {
            calibration.add_moments(
                &prepared,
                &sites,
                &engine.run(sample).map_err(|problem| vec![problem])?,
            );
        }
        for (site, statistics) in sites.all.iter_mut().zip(&calibration.statistics) {
            // A mask that only the samples have shown takes its part of the range too.
            if statistics.was_masked && matches!(site.role, sites::Role::Stored(_)) {
                site.width.get_or_insert(request.widest());
            }
        }
        let encodings = encoding::choose(&sites, &calibration.statistics, &request);
        let round = |(layer, moments): (&sites::Layer, _)| {
            rounding::round(&layer.filters, moments, &encodings[layer.site].encoding)
        };
        let weights = sites.layers.par_iter().zip(calibration.moments).map(round).collect();
        let choices = Choices { graph: &prepared, sites: &sites, encodings, weights };
        let states: Vec<_> = request.states.iter().map(|state| choices.state(state)).collect();
        let mut graph = choices.graph_like(&source, &request)?;
        graph.notes.extend(notes::of(&choices, &calibration.statistics, &request));
        let mut meter =
            Meter::new(&choices, engine, &Request { states: states.clone(), ..request })?;
        for sample in &kept {
            meter.add(sample, None).map_err(|problem| vec![problem])?;
        }
        graph.notes.extend(meter.notes());
        Ok(Quantized { graph, states, meter })
    }
}
