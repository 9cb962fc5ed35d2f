//! Runs a graph on a sequence of samples, and shows chosen tensors within it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use rustc_hash::FxHashMap;
use tosalize_dialects::nn::ChannelsLast;
use tosalize_dialects::tosa::{Target, Version};
use tosalize_dialects::{DType, Graph, Port, Result, Tensor, Value};
use tosalize_interp::plan::{Plan, Threads};
use tosalize_interp::{Context, reference};
use tosalize_legalize::passes::{Quantization, State, quantize_interface};
use tosalize_legalize::{Outcome, Settings, legalize};

pub struct Engine {
    lowered: Graph,
    plan: Plan,
    threads: Threads,
    uses_reference: bool,
    inputs: Vec<Conversion>,
    /// Those of the graph, without the observed tensors that follow them.
    outputs: Vec<Conversion>,
    observed: Vec<Value>,
    /// They are the last of the inputs and of the outputs.
    initial_states: Vec<Tensor>,
    states: Vec<Tensor>,
}

/// How a port holds the source's numbers.
struct Conversion {
    dtype: DType,
    /// `None` if the legalized graph does not have the port.
    tosa_dtype: Option<DType>,
    quantization: Option<Quantization>,
}

pub struct Run {
    /// As real numbers, where the source has those.
    pub outputs: Vec<Tensor>,
    pub observed: FxHashMap<Value, Tensor>,
}

impl Engine {
    pub fn in_float(graph: &Graph, observed: &[Value], states: &[State]) -> Outcome<Engine> {
        let settings = Settings::plain(Target { version: Version::V1_0, ..Target::ANY });
        let observed: Vec<_> = observed.iter().map(|&value| (value, value)).collect();
        Engine::new(graph.clone(), &observed, states, &settings, false)
    }

    /// Each of `observed` is the key under which a run has it, and the value in `graph`.
    pub fn new(
        mut graph: Graph,
        observed: &[(Value, Value)],
        states: &[State],
        settings: &Settings,
        has_integer_ports: bool,
    ) -> Outcome<Engine> {
        let settings = &Settings { channels_last: ChannelsLast::None, ..*settings };
        let output_count = graph.outputs.len();
        let observed: BTreeMap<_, _> =
            observed.iter().map(|&(key, value)| ((key.node, key.index), (key, value))).collect();
        observed.values().for_each(|&(_, value)| graph.add_output("", value));
        // The model's own names could clash with those that are added.
        for (index, port) in graph.inputs.iter_mut().chain(&mut graph.outputs).enumerate() {
            port.name = index.to_string();
        }
        let is_float = |port: &Port| graph.ty(port.value).dtype.is_float();
        let floats: Vec<_> = graph.inputs.iter().chain(&graph.outputs).map(is_float).collect();
        let (graph, scales) = match has_integer_ports {
            true => quantize_interface(&graph, &mut [], settings)?,
            false => (graph, BTreeMap::new()),
        };
        let dtypes: Vec<_> = graph
            .inputs
            .iter()
            .chain(&graph.outputs)
            .map(|port| graph.ty(port.value).dtype)
            .collect();
        let input_count = graph.inputs.len();
        let lowered = legalize(graph, settings)?;
        let kept: FxHashMap<_, _> = lowered
            .inputs
            .iter()
            .chain(&lowered.outputs)
            .map(|port| (&port.name, lowered.ty(port.value).dtype))
            .collect();
        let conversion = |index: usize| {
            let name = index.to_string();
            let quantization = scales.get(&name).copied().filter(|_| floats[index]);
            Conversion { dtype: dtypes[index], tosa_dtype: kept.get(&name).copied(), quantization }
        };
        let initial_states: Vec<_> = states.iter().map(|state| state.initial.tensor()).collect();
        Ok(Engine {
            plan: Plan::new(&lowered).map_err(|problem| vec![problem])?,
            inputs: (0..input_count).map(conversion).collect(),
            outputs: (input_count..input_count + output_count).map(conversion).collect(),
            observed: observed.into_values().map(|(key, _)| key).collect(),
            states: initial_states.clone(),
            initial_states,
            threads: Threads::borrowed(),
            uses_reference: false,
            lowered,
        })
    }

    pub fn run_with(&mut self, threads: Option<NonZeroUsize>, uses_reference: bool) -> Result<()> {
        if threads.is_some() {
            self.threads = Threads::new(threads)?;
        }
        self.uses_reference = uses_reference;
        Ok(())
    }

    /// The next run starts from the initial states.
    pub fn restart(&mut self) {
        self.states.clone_from(&self.initial_states);
    }

    pub fn run(&mut self, sample: &[Tensor]) -> Result<Run> {
        let given = self.inputs.iter().zip(sample.iter().chain(&self.states));
        let inputs: Vec<_> = given.filter_map(|(port, tensor)| port.stored(tensor)).collect();
        let context = &mut Context::default();
        let results = match self.uses_reference {
            true => reference::run(&self.lowered, &inputs, context),
            false => self.plan.run_on(&mut self.threads, &inputs, context),
        };
        let mut results = results?.into_iter();
        let outputs =
            self.outputs.iter().zip(&mut results).map(|(port, tensor)| port.real(&tensor));
        let mut outputs: Vec<_> = outputs.collect();
        self.states = outputs.split_off(outputs.len() - self.states.len());
        Ok(Run { outputs, observed: self.observed.iter().copied().zip(results).collect() })
    }
}

impl Conversion {
    /// `None` for an input that nothing reads.
    fn stored(&self, real: &Tensor) -> Option<Tensor> {
        let stored = self.quantization.map(|quantization| quantization.quantized(real, self.dtype));
        Some(stored.as_ref().unwrap_or(real).cast(self.tosa_dtype?))
    }

    fn real(&self, stored: &Tensor) -> Tensor {
        let stored = stored.cast(self.dtype);
        self.quantization
            .map_or(stored.clone(), |quantization| quantization.dequantized(&stored, DType::F32))
    }
}
