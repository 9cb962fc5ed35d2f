//! Gives a decoder a key-value cache of a fixed capacity, so that one static graph serves every step.
//!
//! The model is imported with a past of open length, just as a runtime would run it, and with the
//! mask and the positions that go with that. That length then becomes a bounded size. So nothing
//! here depends on how an exporter writes attention, windows or positions.

use std::collections::{BTreeMap, HashMap};

use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{
    Constant, DType, Diagnostic, Dim, Graph, Origin, Port, Result, Scalar, Setting, Type, problem,
    remedy,
};
use tosalize_legalize::passes::{PastLength, State, pad_to_bound};
use tosalize_legalize::{Builder, Outcome, Val};

use super::model::{DeclaredSize, Input, SourceModel};
use super::options::ImportOptions;

const MOST_CAPACITY: usize = 1 << 20;
/// The input that is added, with the number of tokens in the cache.
const POSITION: &str = "position";
const TOKENS: [&str; 2] = ["input_ids", "inputs_embeds"];
const MASKS: [&str; 2] = ["attention_mask", "decoder_attention_mask"];
const POSITIONS: [&str; 2] = ["position_ids", "cache_position"];

/// The ports of a model that take part in its cache.
pub struct Decoder<'m> {
    capacity: usize,
    in_variables: bool,
    pub tokens: &'m String,
    /// By input.
    caches: BTreeMap<&'m str, CachePorts<'m>>,
}

struct CachePorts<'m> {
    output: &'m String,
    /// The axis that counts the tokens.
    axis: usize,
}

/// How many sequences a step has, and how many new tokens for each.
#[derive(Clone, Copy)]
pub struct StepShape {
    pub batch: Dim,
    pub tokens: usize,
}

fn misuse(message: String) -> Diagnostic {
    problem!(Argument, "{message}").in_setting(Setting::KvCache)
}

impl<'m> Decoder<'m> {
    /// If the options ask for a cache.
    pub fn of(model: &'m SourceModel, options: &ImportOptions) -> Result<Option<Decoder<'m>>> {
        let Some(capacity) = checked_capacity(options)? else { return Ok(None) };
        let (inputs, outputs) = (&model.main.inputs, &model.main.outputs);
        let mut caches = BTreeMap::new();
        // The keys and values of an encoder do not grow.
        let pasts = inputs
            .iter()
            .zip(&model.inputs)
            .filter(|(name, _)| name.starts_with("past") && !name.contains(".encoder."));
        for (name, input) in pasts {
            let candidates =
                ["past_key_values", "past"].map(|past| name.replacen(past, "present", 1));
            if let Some(output) =
                outputs.iter().find(|&output| output != name && candidates.contains(output))
            {
                caches
                    .insert(name.as_str(), CachePorts { output, axis: length_axis(name, input)? });
            }
        }
        let tokens = inputs.iter().find(|name| TOKENS.contains(&name.as_str()));
        let Some(tokens) = tokens.filter(|_| !caches.is_empty()) else {
            let message = "the model is no decoder with a cache: it needs the input \"input_ids\", and inputs \"past_key_values.*\" with outputs \"present.*\"";
            return Err(misuse(message.into()).remedy(
                "export it with its past, as optimum's task text-generation-with-past does",
            ));
        };
        let decoder =
            Decoder { capacity, in_variables: options.kv_cache_variables, tokens, caches };
        if inputs.iter().any(|name| name == POSITION) {
            return Err(misuse(format!("the model has an input {POSITION:?} of its own"))
                .remedy("rename that input"));
        }
        decoder.refuse_overridden(model, options).map(|()| Some(decoder))
    }

    /// An option must not be ignored because the cache decides the same thing.
    fn refuse_overridden(&self, model: &SourceModel, options: &ImportOptions) -> Result<()> {
        let bound = options
            .bind
            .keys()
            .filter(|name| self.supplies(name))
            .map(|name| (name, Setting::Bind));
        let shaped = options
            .shapes
            .keys()
            .filter(|name| self.makes(name))
            .map(|name| (name, Setting::Shapes));
        let lengths = model.main.inputs.iter().zip(&model.inputs).filter_map(|(name, input)| {
            match &input.shape.as_ref()?[self.caches.get(name.as_str())?.axis] {
                DeclaredSize::Named(size) if options.dims.contains_key(size) => {
                    Some((size, Setting::Dims))
                }
                _ => None,
            }
        });
        bound.chain(shaped).chain(lengths).next().map_or(Ok(()), |(name, setting)| {
            Err(misuse(format!("it supplies {name:?}"))
                .remedy(remedy!["leave that out of ", setting]))
        })
    }

    /// The outputs that must be computed for the cache to last, whichever others are asked for.
    pub fn kept_outputs(&self) -> impl Iterator<Item = &'m String> {
        self.caches.values().map(|cache| cache.output).filter(|_| self.in_variables)
    }

    /// Each output that is fed back, with its input.
    pub fn feedback(&self) -> impl Iterator<Item = (String, String)> {
        self.caches.iter().map(|(&input, cache)| (cache.output.clone(), input.into()))
    }

    pub fn supplies(&self, input: &str) -> bool {
        self.caches.contains_key(input) || self.makes(input)
    }

    /// Whether an input is made inside the graph, and so is none any more.
    pub fn makes(&self, input: &str) -> bool {
        MASKS.contains(&input) || POSITIONS.contains(&input)
    }

    pub fn step_shape(&self, tokens: &[Dim]) -> Result<StepShape> {
        match (tokens, tokens.get(1).and_then(|count| count.size())) {
            (&[batch, ..], Some(tokens)) if (1..=self.capacity).contains(&tokens) => {
                Ok(StepShape { batch, tokens })
            }
            _ => Err(misuse(format!(
                "{:?} must hold from 1 to {} tokens along its second axis",
                self.tokens, self.capacity
            ))),
        }
    }

    fn past_length(&self, step: StepShape) -> PastLength {
        PastLength {
            symbol: "position_from_1",
            input: POSITION.into(),
            greatest_count: self.capacity - step.tokens,
            caches: self.caches.keys().map(|&name| name.into()).collect(),
        }
    }

    pub fn declare_position(&self, b: &Builder) {
        b.set_origin(&Origin::new(POSITION, "input"));
        b.input(POSITION, Type::fixed(DType::I32, &[1]));
    }

    /// The value of an input that it [supplies](Decoder::supplies), and the type of its port if it has one.
    pub fn supply<'b>(
        &self,
        b: &'b Builder,
        name: &str,
        mut ty: Type,
        step: StepShape,
    ) -> Result<(Val<'b>, Option<Type>)> {
        let past = self.past_length(step).count();
        if let Some(&CachePorts { axis, .. }) = self.caches.get(name) {
            // Keys and values may be stacked in front of the batch.
            let batch_axis = usize::from(ty.rank() == 5);
            if ty.rank() >= 4 && ty.shape[batch_axis].int().is_none() {
                ty.shape[batch_axis] = step.batch;
            }
            ty.shape[axis] = self.capacity.into();
            return Ok((b.input(name, ty.clone()).section(axis, 0, past), Some(ty)));
        }
        let positions = b.iota(step.tokens).cast(ty.dtype) + b.scalar(ty.dtype, 0).like_dim(past);
        let value = match (MASKS.contains(&name), ty.rank()) {
            (true, 2) => b.full(ty.dtype, &[step.batch, past + step.tokens], 1),
            (false, 1) => positions,
            (false, 2) => positions.broadcast_to(&[step.batch, step.tokens.into()]),
            _ => return Err(misuse(format!("it cannot make this input, which is {ty}"))),
        };
        Ok((value, None))
    }

    /// The static graph, and the states that are to be variables, whose ports come last.
    pub fn finish(
        &self,
        mut graph: Graph,
        step: StepShape,
        options: &ImportOptions,
    ) -> Outcome<(Graph, Vec<State>)> {
        let length = self.past_length(step);
        self.check_guards(&graph, &length)
            .and_then(|()| self.check_outputs(&graph, &length, step))
            .map_err(|problem| vec![problem])?;
        graph = pad_to_bound(&graph, Some(&length), options.target, options.is_quantized)?;
        if !self.in_variables {
            return Ok((graph, vec![]));
        }
        // One constant for all the caches is written once.
        let mut zeros = HashMap::new();
        let state = |port: &Port| {
            let (cache, ty) = (self.caches.get(port.name.as_str())?, graph.ty(port.value));
            let shape = ty.sizes()?;
            let splat = || Constant::splat(ty.dtype, &shape, Scalar::Int(0));
            let initial = zeros.entry((ty.dtype, shape.clone())).or_insert_with(splat).clone();
            Some(State {
                input: port.name.clone(),
                output: cache.output.clone(),
                initial,
                initial_output: String::new(),
            })
        };
        let states: Vec<_> = graph.inputs.iter().filter_map(state).collect();
        graph.inputs.sort_by_key(|port| states.iter().position(|state| state.input == port.name));
        graph.outputs.sort_by_key(|port| states.iter().position(|state| state.output == port.name));
        Ok((graph, states))
    }

    fn check_guards(&self, graph: &Graph, length: &PastLength) -> Result<()> {
        let broken = graph.guards.iter().filter_map(|guard| Some((length.breaking(guard)?, guard)));
        let Some((count, guard)) = broken.min_by_key(|&(count, _)| count) else { return Ok(()) };
        let problem = problem!(
            Unsupported,
            "the shapes of its inputs do not fit when the cache holds {count} tokens"
        );
        Err(problem.at(&guard.origin).remedy(match count {
            0 => remedy![
                "give the model's sizes with ",
                Setting::Dims,
                " in place of ",
                Setting::KvCache
            ],
            _ => remedy![
                format!("give at most {} to ", self.capacity + count - length.greatest_count - 1),
                Setting::KvCache
            ],
        }))
    }

    /// A cache must have grown by the new tokens, and no other output may grow.
    fn check_outputs(&self, graph: &Graph, length: &PastLength, step: StepShape) -> Result<()> {
        let inputs: BTreeMap<_, _> = graph
            .inputs
            .iter()
            .filter_map(|port| {
                let cache = self.caches.get(port.name.as_str())?;
                Some((cache.output, (graph.ty(port.value), cache.axis)))
            })
            .collect();
        for port in &graph.outputs {
            let (ty, origin) = (graph.ty(port.value), Origin::new(&port.name, "output"));
            let problem = match inputs.get(&port.name) {
                Some(&(past, axis)) => {
                    let mut grown = past.clone();
                    grown.shape[axis] = length.count() + step.tokens;
                    (*ty != grown).then(|| {
                        problem!(Unsupported, "it is not its past with the new tokens added")
                            .remedy(remedy![
                                "give the model's sizes with ",
                                Setting::Dims,
                                " in place of ",
                                Setting::KvCache
                            ])
                    })
                }
                None => ty.sizes().is_none().then(|| {
                    problem!(Unsupported, "its shape changes from step to step")
                        .remedy(remedy!["choose the other outputs with ", Setting::Outputs])
                }),
            };
            problem.map_or(Ok(()), |problem| Err(problem.at(&origin)))?;
        }
        Ok(())
    }
}

fn checked_capacity(options: &ImportOptions) -> Result<Option<usize>> {
    let in_variables =
        |message: &str| problem!(Argument, "{message}").in_setting(Setting::KvCacheVariables);
    match options.kv_cache {
        None if options.kv_cache_variables => {
            Err(in_variables("there is no cache").remedy(remedy!["add ", Setting::KvCache]))
        }
        None => Ok(None),
        Some(capacity) if !(1..=MOST_CAPACITY).contains(&capacity) => {
            Err(misuse(format!("a cache holds from 1 to {MOST_CAPACITY} tokens")))
        }
        Some(_) if options.asks_for_dynamic => {
            Err(misuse("its graph is static".into())
                .remedy(remedy!["leave out ", Setting::Dynamic]))
        }
        Some(_) if options.kv_cache_variables && !options.target.has(Feature::Variable) => {
            Err(in_variables("the target has no variables")
                .remedy("allow the extension variable, or feed the caches back as ports"))
        }
        capacity => Ok(capacity),
    }
}

/// The open axis whose name tells of a length, or else the last but one.
fn length_axis(name: &str, input: &Input) -> Result<usize> {
    let shape = input.shape.as_deref().unwrap_or_default();
    let tells_length = |size: &DeclaredSize| matches!(size, DeclaredSize::Named(size) if ["past", "seq", "len"].iter().any(|word| size.contains(word)));
    let axis = shape.iter().rposition(tells_length).or(shape.len().checked_sub(2));
    axis.filter(|&axis| !matches!(shape[axis], DeclaredSize::Fixed(_))).ok_or_else(|| {
        misuse(format!("the input {name:?} has no open length"))
            .remedy("export the model with a past of any length, or leave the option out")
    })
}
