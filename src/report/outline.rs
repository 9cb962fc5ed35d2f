//! A source model's nodes and tensors by name, which can be read even where importing fails.

use std::collections::{BTreeMap, HashMap, HashSet};

use tosalize_dialects::{Dim, Origin, Result, Type};

use crate::driver;
use crate::import::{self, Attribute, Body, DeclaredSize, Input, Record};
use crate::{Model, Options};

/// A tensor's name, and its type where that is known.
pub type Named = (String, Option<Type>);

pub struct Outline {
    /// With the types that the file declares.
    pub inputs: Vec<Named>,
    pub outputs: Vec<String>,
    pub weight_bytes: u64,
    nodes: Vec<SourceNode>,
    producers: HashMap<String, usize>,
}

pub struct SourceNode {
    pub origin: Origin,
    /// The tensors that its subgraphs capture are among them.
    pub inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Outline {
    /// A TOSA graph has none.
    pub fn read(model: &Model, options: &Options) -> Result<Option<Outline>> {
        Ok(driver::records(model, options)?.as_ref().map(Outline::of))
    }

    fn of(import::SourceModel { main, inputs, .. }: &import::SourceModel) -> Outline {
        let node = |record: &Record| SourceNode {
            origin: record.origin(),
            inputs: record.reads().cloned().collect(),
            outputs: record.outputs.iter().filter(|name| !name.is_empty()).cloned().collect(),
        };
        let constants: HashSet<_> = main.constants.iter().map(|(name, _)| name).collect();
        let inputs = main.inputs.iter().zip(inputs).filter(|(name, _)| !constants.contains(name));
        let nodes: Vec<_> = main.nodes.iter().map(node).collect();
        Outline {
            inputs: inputs.map(|(name, input)| (name.clone(), declared(name, input))).collect(),
            outputs: main.outputs.clone(),
            weight_bytes: weight_bytes(main),
            producers: (nodes.iter().enumerate())
                .flat_map(|(index, node)| {
                    node.outputs.iter().map(move |name| (name.clone(), index))
                })
                .collect(),
            nodes,
        }
    }

    pub fn operator_counts(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for node in &self.nodes {
            *counts.entry(node.origin.operator().unwrap_or_default().into()).or_default() += 1;
        }
        counts
    }

    pub fn producer(&self, tensor: &str) -> Option<&SourceNode> {
        self.producers.get(tensor).map(|&index| &self.nodes[index])
    }

    /// The computed tensors that this one depends on, in the file's order.
    pub fn tensors_before(&self, tensor: &str) -> Vec<String> {
        let (mut found, mut stack) = (HashSet::new(), vec![tensor]);
        while let Some(name) = stack.pop() {
            let inputs = self.producer(name).into_iter().flat_map(|node| &node.inputs);
            stack.extend(inputs.map(String::as_str).filter(|&input| found.insert(input)));
        }
        self.tensors().filter(|name| found.contains(name.as_str())).cloned().collect()
    }

    /// The computed tensors that depend on none of the nodes or tensors with these names.
    pub fn tensors_without(&self, names: &HashSet<String>) -> Vec<String> {
        let mut readers: HashMap<&str, Vec<&SourceNode>> = HashMap::new();
        for node in &self.nodes {
            node.inputs.iter().for_each(|input| readers.entry(input).or_default().push(node));
        }
        let is_named = |node: &&SourceNode| {
            let tensors = node.inputs.iter().chain(&node.outputs).map(String::as_str);
            tensors.chain(node.origin.name()).any(|name| names.contains(name))
        };
        let (mut lost, mut stack) =
            (HashSet::new(), Vec::from_iter(self.nodes.iter().filter(is_named)));
        while let Some(node) = stack.pop() {
            for output in node.outputs.iter().filter(|&output| lost.insert(output)) {
                stack.extend(readers.remove(output.as_str()).unwrap_or_default());
            }
        }
        self.tensors().filter(|name| !lost.contains(name)).cloned().collect()
    }

    fn tensors(&self) -> impl Iterator<Item = &String> {
        self.nodes.iter().flat_map(|node| &node.outputs)
    }
}

fn declared(name: &str, input: &Input) -> Option<Type> {
    let dim = |(axis, size): (usize, &DeclaredSize)| match size {
        DeclaredSize::Fixed(size) | DeclaredSize::Default(size) => Dim::from(*size),
        DeclaredSize::Named(symbol) => Dim::symbol(symbol),
        DeclaredSize::Open => Dim::symbol(&format!("{name}[{axis}]")),
    };
    Some(Type::new(input.dtype.clone().ok()?, input.shape.as_ref()?.iter().enumerate().map(dim)))
}

fn weight_bytes(body: &Body) -> u64 {
    let attributes = body.nodes.iter().flat_map(|node| &node.attributes);
    let in_nodes = attributes.filter_map(|(_, attribute)| match attribute {
        Attribute::Tensor(tensor) => Some(&**tensor),
        _ => None,
    });
    let tensors = body.constants.iter().map(|(_, tensor)| tensor).chain(in_nodes).flatten();
    let subgraphs = body.nodes.iter().flat_map(Record::subgraphs);
    let of_tensors = tensors.map(|tensor| (tensor.len() * tensor.dtype().size()) as u64);
    of_tensors.chain(subgraphs.map(|graph| weight_bytes(&graph.body))).fold(0, u64::saturating_add)
}
