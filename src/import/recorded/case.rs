//! One recorded case: a line of JSON, as `tests/recorded/case.py` writes it.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tosalize_dialects::Listed;

use super::Tables;
use crate::driver::Imported;
use crate::driver::detect::{self, Contents};
use crate::import::FrontEnd;
use crate::{
    DType, Error, Graph, Model, Npu, Options, RunOptions, Tensor, Tensors, import, save_npz,
};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recorded");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    /// With its file in front, once it has been read.
    pub name: String,
    #[serde(deserialize_with = "model")]
    model: Vec<u8>,
    #[serde(deserialize_with = "tensors")]
    inputs: Tensors,
    #[serde(deserialize_with = "tensors")]
    outputs: Tensors,
    /// The program that computed the outputs.
    source: String,
    #[serde(deserialize_with = "tensors")]
    variables: Tensors,
    refusal: Option<Refusal>,
    tolerance: Option<f64>,
    later_runs: Vec<Run>,
    suits_npu: bool,
}

/// Its inputs and its outputs.
#[derive(Deserialize)]
struct Run(
    #[serde(deserialize_with = "tensors")] Tensors,
    #[serde(deserialize_with = "tensors")] Tensors,
);

#[derive(Deserialize)]
struct Refusal {
    output: String,
    operator: String,
    words: String,
}

impl Case {
    pub fn all_in(folder: &str) -> Vec<Case> {
        let mut cases = vec![];
        for entry in fs::read_dir(Path::new(ROOT).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "jsonl") {
                let family = path.file_stem().unwrap().display();
                for line in fs::read_to_string(&path).unwrap().lines() {
                    let case: Case = serde_json::from_str(line).expect("a recorded case");
                    cases.push(Case { name: format!("{folder}/{family}: {}", case.name), ..case });
                }
            }
        }
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        cases
    }

    /// Whether the word occurs in the case's name, or anywhere in the model's file.
    pub fn mentions(&self, word: &str) -> bool {
        self.name.contains(word) || String::from_utf8_lossy(&self.model).contains(word)
    }

    /// Legalizes the model with these rules, and says how the outcome differs from the record.
    pub fn replay(&self, rules: Tables) -> Result<(), String> {
        if self.suits_npu {
            self.replay_for(rules, Some(Npu::EthosU55))
                .map_err(|failure| format!("for an NPU, {failure}"))?;
        }
        self.replay_for(rules, None)
    }

    fn replay_for(&self, rules: Tables, npu: Option<Npu>) -> Result<(), String> {
        match (self.legalized(rules, npu), &self.refusal) {
            (Ok(graph), None) => [("the plan", false), ("the reference kernels", true)]
                .into_iter()
                .try_for_each(|(engine, reference)| {
                    self.run(&graph, reference).map_err(|failure| format!("by {engine}, {failure}"))
                }),
            (Err(error), Some(refusal)) if refusal.is_in(&error) => Ok(()),
            (Err(error), _) => Err(error.to_string()),
            (Ok(_), Some(refusal)) => Err(format!("{} is not refused", refusal.operator)),
        }
    }

    fn legalized(&self, rules: Tables, npu: Option<Npu>) -> Result<Graph, Error> {
        let (model, folder) = (Model::from_bytes(self.model.clone()), tempfile::tempdir().unwrap());
        let refused = self.refusal.iter().map(|refusal| &refusal.output);
        let (counts, own): (Vec<_>, Vec<_>) =
            self.outputs.keys().partition(|name| name.ends_with("_count"));
        let outputs = own.into_iter().chain(refused).cloned().collect();
        let mut options =
            Options { outputs, pad_outputs: !counts.is_empty(), ..Options::default() };
        options.target.npu = npu;
        if !self.variables.is_empty() {
            save_npz(options.weights.insert(folder.path().join("variables.npz")), &self.variables)?;
        }
        let Ok(Contents::Framework(framework)) = detect::open(&model) else { panic!("no model") };
        let records = framework.read(&model, &options).map_err(Error::one)?;
        let front_end = FrontEnd { rules, ..*framework.front_end };
        let graph = import::import(&front_end, &records, &options.for_import(&front_end));
        let (graph, interface) = graph.map_err(Error::new)?;
        Imported::Nn(graph, interface).legalized(&model, &options).map_err(Error::new)
    }

    fn run(&self, graph: &Graph, reference: bool) -> Result<(), String> {
        let mut options = RunOptions::default();
        (options.reference, options.threads) = (reference, Some(NonZeroUsize::MIN));
        let mut runner = graph.prepare(&options).map_err(|error| error.to_string())?;
        assert!(!self.outputs.is_empty(), "{} has nothing to compare", self.name);
        let later = self.later_runs.iter().map(|Run(inputs, outputs)| (inputs, outputs));
        for ((inputs, outputs), run) in
            [(&self.inputs, &self.outputs)].into_iter().chain(later).zip(1..)
        {
            let found = runner.run(inputs).map_err(|error| error.to_string())?;
            for (name, expected) in outputs {
                let compared = self.compare(&found[name], expected);
                compared.map_err(|failure| format!("in run {run}, {name:?} {failure}"))?;
            }
        }
        Ok(())
    }

    fn compare(&self, found: &Tensor, expected: &Tensor) -> Result<(), String> {
        let source = &self.source;
        let [found_type, expected_type] =
            [found, expected].map(|tensor| format!("{}{}", tensor.dtype(), Listed(tensor.shape())));
        if found_type != expected_type {
            return Err(format!("is {found_type}, and {source} gave {expected_type}"));
        }
        let tolerance = self.tolerance.unwrap_or(usual_tolerance(expected.dtype()));
        let agree = |&(_, (found, expected)): &(usize, (f64, f64))| match expected.is_finite() {
            true => (found - expected).abs() <= tolerance * (1.0 + expected.abs()),
            false => found == expected || found.is_nan() && expected.is_nan(),
        };
        let mut pairs = found.to_f64().into_iter().zip(expected.to_f64()).enumerate();
        pairs.find(|pair| !agree(pair)).map_or(Ok(()), |(index, (found, expected))| {
            Err(format!("has {found} at {index}, and {source} gave {expected}"))
        })
    }
}

/// As a share of 1 + |value|. Inputs are of the order of 1, and so are the terms that cancel.
fn usual_tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1e-3,
        DType::F32 | DType::F64 => 2e-6,
        _ => 0.0,
    }
}

impl Refusal {
    fn is_in(&self, error: &Error) -> bool {
        error.problems().iter().any(|problem| {
            problem.operator() == Some(&self.operator) && problem.message().contains(&self.words)
        })
    }
}

fn model<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) => BASE64_STANDARD.decode(text).map_err(D::Error::custom),
        json => Ok(json.to_string().into()),
    }
}

fn tensors<'de, D: Deserializer<'de>>(input: D) -> Result<Tensors, D::Error> {
    let tensor = |(name, (dtype, shape, elements)): (String, (String, Vec<usize>, String))| {
        let dtype = DType::from_name(&dtype).ok_or_else(|| D::Error::custom(&dtype))?;
        let bytes = BASE64_STANDARD.decode(elements).map_err(D::Error::custom)?;
        Ok((name, Tensor::from_bytes(dtype, &shape, bytes).map_err(D::Error::custom)?))
    };
    BTreeMap::deserialize(input)?.into_iter().map(tensor).collect()
}
