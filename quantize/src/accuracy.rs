//! Measures the integer graph, as it is legalized, against the float one.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use rayon::prelude::*;
use tosalize_dialects::{DType, Graph, NodeId, Note, Op, Origin, Result, Tensor, Value};
use tosalize_legalize::Outcome;

use crate::emit::Choices;
use crate::encoding::Encoding;
use crate::engine::{Engine, Run};
use crate::sites::{Edge, Masking, Role, Source};
use crate::{Request, Width};

/// Ratios of signal to noise are in decibels, and over all samples together.
#[derive(Clone, Debug)]
pub struct Accuracy {
    pub samples: usize,
    /// Those that are floats in the source.
    pub outputs: Vec<OutputAccuracy>,
    /// In the order in which they are computed.
    pub tensors: Vec<TensorAccuracy>,
    pub layers: Vec<LayerAccuracy>,
}

#[derive(Clone, Debug)]
pub struct OutputAccuracy {
    pub name: String,
    pub signal_to_noise: f64,
    pub max_error: f64,
}

#[derive(Clone, Debug)]
pub struct TensorAccuracy {
    pub origin: Origin,
    pub width: Width,
    /// With the errors of all that comes before it.
    pub signal_to_noise: f64,
}

#[derive(Clone, Debug)]
pub struct LayerAccuracy {
    pub origin: Origin,
    /// Of its widest operand.
    pub width: Width,
    /// What its first operand can hold.
    pub range: [f32; 2],
    pub has_channel_scales: bool,
    pub weights: usize,
    pub multiplies: f64,
    /// As estimated for the rounding of its own operands alone, and of its own weights alone.
    pub operands_signal_to_noise: f64,
    pub weights_signal_to_noise: Option<f64>,
}

#[derive(Default)]
struct Powers {
    signal: f64,
    noise: f64,
    max_error: f64,
    /// A mask's vast numbers are left out, as they are no signal.
    masking: Option<Masking>,
}

impl Powers {
    fn at(choices: &Choices, site: Option<usize>) -> Powers {
        Powers {
            masking: site.and_then(|site| choices.sites.all[site].masking.clone()),
            ..Powers::default()
        }
    }

    /// Each pair has an element of the run `float`, and what the integers give for it.
    fn add(&mut self, float: &Run, pairs: impl Iterator<Item = (f64, f64)>) {
        let threshold = self.masking.as_ref().map(|masking| masking.threshold(&float.observed));
        for (wanted, found) in pairs {
            if threshold.is_some_and(|threshold| wanted < threshold.into()) {
                continue;
            }
            self.signal += wanted * wanted;
            self.noise += (found - wanted) * (found - wanted);
            self.max_error = self.max_error.max((found - wanted).abs());
        }
    }

    fn signal_to_noise(&self) -> f64 {
        if self.noise == 0.0 { f64::INFINITY } else { decibels(self.noise / self.signal) }
    }
}

fn decibels(noise: f64) -> f64 {
    -10.0 * noise.log10()
}

struct Probe {
    origin: Origin,
    value: Value,
    encoding: Encoding,
    powers: Powers,
}

pub struct Meter {
    float: Engine,
    integer: Engine,
    /// By the position of a float output.
    outputs: BTreeMap<usize, (String, Powers)>,
    /// By the position of another output: its node, and how many of its elements differ, of how many.
    decisions: BTreeMap<usize, (Origin, [usize; 2])>,
    probes: Vec<Probe>,
    layers: Vec<LayerAccuracy>,
    samples: usize,
}

impl Meter {
    /// `float` shows the values of all sites.
    pub(crate) fn new(choices: &Choices, mut float: Engine, request: &Request) -> Outcome<Meter> {
        let (mut graph, shown) = choices.graph_with_codes(request)?;
        let codes = graph.outputs.split_off(graph.outputs.len() - shown.len());
        let keys = (0..).map(probe_key);
        let observed: Vec<_> = keys.zip(codes.iter().map(|port| port.value)).collect();
        let integer = Engine::new(
            graph,
            &observed,
            &request.states,
            &request.settings,
            request.has_integer_ports,
        )?;
        let graph = choices.graph;
        let probe = |(site, value): (usize, Value)| Probe {
            origin: origin(graph, value),
            value,
            encoding: choices.encoding(site).clone(),
            powers: Powers::at(choices, Some(site)),
        };
        let outputs =
            graph.outputs[..graph.outputs.len() - request.states.len()].iter().enumerate();
        let (floats, others): (Vec<_>, Vec<_>) =
            outputs.partition(|(_, port)| graph.ty(port.value).dtype.is_float());
        float.restart();
        Ok(Meter {
            float,
            integer,
            decisions: others
                .into_iter()
                .map(|(index, port)| (index, (origin(graph, port.value), [0; 2])))
                .collect(),
            outputs: floats
                .into_iter()
                .map(|(index, port)| {
                    (index, (port.name.clone(), Powers::at(choices, choices.sites.outputs[index])))
                })
                .collect(),
            probes: shown.into_iter().map(probe).collect(),
            layers: layers(choices),
            samples: 0,
        })
    }

    /// Later samples run on these threads, and the integers on the reference kernels if it says so.
    pub fn run_with(&mut self, threads: Option<NonZeroUsize>, uses_reference: bool) -> Result<()> {
        self.float.run_with(threads, false)?;
        self.integer.run_with(threads, uses_reference)
    }

    /// Forgets the samples so far.
    pub fn restart(&mut self) {
        self.float.restart();
        self.integer.restart();
        let probes = self.probes.iter_mut().map(|probe| &mut probe.powers);
        probes.chain(self.outputs.values_mut().map(|(_, powers)| powers)).for_each(|powers| {
            *powers = Powers { masking: powers.masking.take(), ..Powers::default() }
        });
        self.decisions.values_mut().for_each(|(_, counts)| *counts = [0; 2]);
        self.samples = 0;
    }

    /// `expected` has a tensor for each of [`Accuracy::outputs`], in place of the float graph's.
    pub fn add(&mut self, sample: &[Tensor], expected: Option<&[Tensor]>) -> Result<()> {
        let (float, found) = (self.float.run(sample)?, self.integer.run(sample)?);
        for (position, (&index, (_, powers))) in self.outputs.iter_mut().enumerate() {
            let wanted = expected.map_or(&float.outputs[index], |expected| &expected[position]);
            let pairs = wanted.scalars().zip(found.outputs[index].scalars());
            powers.add(&float, pairs.map(|(wanted, found)| (wanted.float(), found.float())));
        }
        for (&index, (_, [differing, all])) in &mut self.decisions {
            let pairs = float.outputs[index].scalars().zip(found.outputs[index].scalars());
            *differing += pairs.filter(|(wanted, found)| wanted.int() != found.int()).count();
            *all += float.outputs[index].len();
        }
        self.probes.par_iter_mut().enumerate().for_each(|(index, probe)| {
            probe.add(&float, &found.observed[&probe_key(index)]);
        });
        self.samples += 1;
        Ok(())
    }

    /// Of indices and truth values, which have no ratio of signal to noise to show a fault.
    pub(crate) fn notes(&self) -> impl Iterator<Item = Note> {
        let wrong = self.decisions.values().filter(|(_, [differing, all])| 4 * differing > *all);
        wrong.map(|(origin, [differing, all])| {
            let share = 100 * differing / all;
            let message = format!("on the samples, {share}% of the elements differ from the float model's in the output of");
            Note { origin: origin.clone(), message }
        })
    }

    pub fn accuracy(&self) -> Accuracy {
        let output = |(name, powers): &(String, Powers)| OutputAccuracy {
            name: name.clone(),
            signal_to_noise: powers.signal_to_noise(),
            max_error: powers.max_error,
        };
        let tensor = |probe: &Probe| TensorAccuracy {
            origin: probe.origin.clone(),
            width: probe.encoding.width,
            signal_to_noise: probe.powers.signal_to_noise(),
        };
        Accuracy {
            samples: self.samples,
            outputs: self.outputs.values().map(output).collect(),
            tensors: self.probes.iter().map(tensor).collect(),
            layers: self.layers.clone(),
        }
    }
}

fn probe_key(index: usize) -> Value {
    Value::new(NodeId::new(index), 0)
}

impl Probe {
    fn add(&mut self, float: &Run, codes: &Tensor) {
        /// About so many elements of a tensor are compared, in runs of whole rows.
        const MOST_ELEMENTS: usize = 1 << 16;
        let wanted: &[f32] = float.observed[&self.value].elements();
        let channels = self.encoding.multipliers.len().max(1);
        let code = |index: usize| match codes.dtype() {
            DType::I8 => i32::from(codes.elements::<i8>()[index]),
            _ => i32::from(codes.elements::<i16>()[index]),
        };
        // An odd step does not keep to one column of an image.
        let starts = (0..wanted.len()).step_by(channels * ((wanted.len() / MOST_ELEMENTS) | 1));
        let pair = |index: usize| {
            (wanted[index].into(), self.encoding.real(code(index), index % channels).into())
        };
        self.powers.add(float, starts.flat_map(|start| start..start + channels).map(pair));
    }
}

pub fn origin(graph: &Graph, value: Value) -> Origin {
    let input = || graph.inputs.iter().find(|port| port.value == value);
    match graph.producer(value) {
        node if node.op == Op::Input => Origin::new(input().map_or("", |port| &port.name), "input"),
        node => node.origin.clone(),
    }
}

/// One for each set of filters, and for each other product whose operands were floats.
fn layers(choices: &Choices) -> Vec<LayerAccuracy> {
    let (sites, mut all) = (choices.sites, BTreeMap::<NodeId, LayerAccuracy>::new());
    let of_nodes = sites
        .layers
        .iter()
        .enumerate()
        .flat_map(|(index, layer)| layer.nodes.iter().map(move |&id| (id, index)));
    let layer_of: BTreeMap<_, _> = of_nodes.collect();
    for product in &sites.products {
        let layer = layer_of.get(&product.node).copied();
        let rounded_at = |&edge: &Edge| match choices.source(edge, sites.operands[&edge]) {
            Source::Site(site) => choices.encoding(site),
            Source::Given(_) => choices.encoding(sites.operands[&edge]),
        };
        let noise = |edge| {
            let site = sites.operands[edge];
            let readers = match &sites.all[site].role {
                Role::Operand { layers, .. } => layers.len().max(1),
                _ => 1,
            };
            choices.encodings[site].noise / readers as f64
        };
        let Some(first) = product.edges.first().map(rounded_at) else { continue };
        let key = layer.map_or(product.node, |layer| sites.layers[layer].nodes[0]);
        let row = all.entry(key).or_insert_with(|| LayerAccuracy {
            origin: choices.graph.node(key).origin.clone(),
            width: product
                .edges
                .iter()
                .map(|edge| rounded_at(edge).width)
                .fold(first.width, Width::max),
            range: first.range(),
            has_channel_scales: first.is_by_channel(),
            weights: layer.map_or(0, |layer| choices.weights[layer].codes.len()),
            multiplies: 0.0,
            operands_signal_to_noise: decibels(product.edges.iter().map(noise).sum()),
            weights_signal_to_noise: layer.map(|layer| decibels(choices.weights[layer].noise)),
        });
        row.multiplies += product.multiplies;
    }
    all.into_values().collect()
}
