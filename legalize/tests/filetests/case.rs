//! A file of a pass's folder: lines that start with `;`, and then a graph in the text form.
//!
//! Such a line is a comment, unless it is one of these.
//!
//! | Line | Meaning |
//! |---|---|
//! | `; passes: a, b` | The passes to run. The default is the folder's. |
//! | `; settings: ...` | Any of `literal`, `nhwc_io`, `channels_last`, `level_none`, `ethos_u55`, `ethos_u85`, and `no_` before a feature. |
//! | `; size NAME: 3` | What an open size is in the runs. No other word may contain its name. |
//! | `; input NAME: 1, 2` | Its elements, repeated as needed. `-5..5` draws them from a range. |
//! | `; expect NAME: 1, 2` | The elements of an output. |
//! | `; tolerance: 1e-6` | Of an element, relative to it if it is a float above 1. The default is 0. |
//! | `; show: counts` | Counts the operators of a result that is too long to read. |
//! | `; show: refusal` | The graph has no TOSA form, and the snapshot is the reason. |

use std::collections::BTreeMap;

use tosalize_dialects::nn::{ChannelsLast, inverse};
use tosalize_dialects::strided::View;
use tosalize_dialects::text::{Constants, Text, parse};
use tosalize_dialects::tosa::{Device, Feature, Level, Target, sizes};
use tosalize_dialects::{Graph, Op, Tensor};
use tosalize_interp::{Context, reference};
use tosalize_legalize::Settings;

use crate::{meaning, values};

pub struct Case<'s> {
    pub graph: Graph,
    pub passes: Vec<&'s str>,
    pub settings: Settings,
    pub shows_counts: bool,
    pub is_refused: bool,
    sizes: Vec<(&'s str, &'s str)>,
    inputs: BTreeMap<&'s str, &'s str>,
    expected: BTreeMap<&'s str, &'s str>,
    tolerance: f64,
}

impl<'s> Case<'s> {
    pub fn parse(source: &'s str, pass: &'s str) -> Case<'s> {
        let (header, graph) = source.split_at(source.find("\ngraph(").expect("a graph"));
        let mut case = Case {
            graph: parse(graph).unwrap_or_else(|problem| panic!("{problem}")),
            passes: vec![pass],
            settings: Settings {
                quantized_io: false,
                has_exact_integers: false,
                is_calibrated: false,
                optimize: true,
                channels_last: ChannelsLast::None,
                target: Target::DEFAULT,
            },
            shows_counts: false,
            is_refused: false,
            sizes: vec![],
            inputs: BTreeMap::new(),
            expected: BTreeMap::new(),
            tolerance: 0.0,
        };
        for (key, value) in header.lines().filter_map(|line| line.split_once(": ")) {
            match (&key.split(' ').collect::<Vec<_>>()[1..], value) {
                (["passes"], _) => case.passes = value.split(", ").collect(),
                (["settings"], _) => value.split(", ").for_each(|setting| case.set(setting)),
                (["size", name], _) => case.sizes.push((name, value)),
                (["input", name], _) => drop(case.inputs.insert(name, value)),
                (["expect", name], _) => drop(case.expected.insert(name, value)),
                (["tolerance"], _) => case.tolerance = value.parse().unwrap(),
                (["show"], "counts") => case.shows_counts = true,
                (["show"], "refusal") => case.is_refused = true,
                _ => panic!("{key:?} is no directive, and a comment has no colon"),
            }
        }
        case
    }

    fn set(&mut self, setting: &str) {
        let Settings { optimize, channels_last, target, .. } = &mut self.settings;
        match setting {
            "literal" => *optimize = false,
            "nhwc_io" => *channels_last = ChannelsLast::Images,
            "channels_last" => *channels_last = ChannelsLast::All,
            "ethos_u55" => target.device = &Device::ETHOS_U55,
            "ethos_u85" => target.device = &Device::ETHOS_U85,
            "level_none" => target.level = Level::None,
            _ => {
                let feature = setting.strip_prefix("no_").and_then(Feature::from_name);
                *target = target.without(feature.expect("a setting"));
            }
        }
    }

    /// An `nn` graph with a number in place of each open size.
    pub fn with_sizes(&self, graph: &Graph) -> Graph {
        let text = Text(graph, Constants::Whole).to_string();
        let bound = self.sizes.iter().fold(text, |text, (name, size)| text.replace(name, size));
        parse(&bound).unwrap()
    }

    pub fn inputs(&self) -> Vec<Tensor> {
        let graph = self.with_sizes(&self.graph);
        let is_input = |name: &&str| graph.inputs.iter().any(|port| port.name == *name);
        assert!(self.inputs.keys().all(is_input), "a directive names no input");
        let mut random = fastrand::Rng::with_seed(1);
        let mut input =
            |name: &str, ty| values::make(ty, self.inputs.get(name).copied(), &mut random);
        graph.inputs.iter().map(|port| input(&port.name, graph.ty(port.value))).collect()
    }

    pub fn assert_expected(&self, outputs: &[Tensor]) {
        for (name, listed) in &self.expected {
            let index = self.graph.outputs.iter().position(|port| port.name == *name).unwrap();
            let found = &outputs[index];
            let expected = Tensor::collect(found.dtype(), found.shape(), values::listed(listed));
            values::assert_close(found, &expected, self.tolerance, name);
        }
    }

    /// `graph` is the case's after some passes, which may have changed the types of its ports.
    pub fn assert_computes(&self, graph: &Graph, inputs: &[Tensor], wanted: &[Tensor], when: &str) {
        let order = |x: &Tensor| self.settings.channels_last.order(x.shape().len());
        let as_port =
            |x: &Tensor, order: &[usize]| x.viewed(&View::dense(x.shape()).transposed(order));
        let retyped = inputs.iter().zip(graph.types(&graph.inputs));
        let inputs: Vec<_> = retyped.map(|(x, ty)| as_port(&x.cast(ty.dtype), &order(x))).collect();
        let outputs = match graph.any_node(&|node| matches!(node.op, Op::Tosa(_))) {
            true => {
                let shapes: Vec<_> = inputs.iter().map(|x| x.shape().to_vec()).collect();
                sizes::with_input_shapes(graph, &shapes)
                    .and_then(|bound| reference::run(&bound, &inputs, &mut Context::default()))
            }
            false => meaning::run(&self.with_sizes(graph), &inputs),
        };
        let outputs = outputs.unwrap_or_else(|problem| panic!("{when}: {problem}"));
        assert_eq!(outputs.len(), wanted.len());
        for ((found, wanted), port) in outputs.iter().zip(wanted).zip(&graph.outputs) {
            let (found, what) =
                (as_port(found, &inverse(&order(found))), format!("{} {when}", port.name));
            values::assert_close(&found, wanted, self.tolerance, &what);
        }
    }
}
