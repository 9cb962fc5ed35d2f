//! Computes in two 32-bit words each 64-bit integer that may need more than one, so that a value
//! which is out of range only on the way, as in `samples · 16000 / 44100`, gives the right result.
//!
//! It needs no composite operators. Afterwards a 64-bit integer is proved to fit 32 bits, or is
//! ordinary index arithmetic that leads only to indices and outputs. Two words enter and leave a
//! branch or a loop as two tensors. Where they have to leave the graph as one, a run checks them,
//! and a note names the node. Only a cast to a float can round differently, by one unit in the last
//! place.

mod analysis;
mod facts;
mod interval;
mod words;

use analysis::Analysis;
use facts::{Facts, is_64_bit_integer};
use tosalize_dialects::nn::Nn;
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Few, Graph, Node, NodeId, Op, Origin, Type, Value};
use words::{Held, MAY_OVERFLOW, WideNode};

use super::fit_regions;
use super::rebuild::{builder_for, has_dtype, walk};
use crate::formulas::DoubleWord;
use crate::{Builder, Outcome, Settings, Val};

pub fn split_wide_integers(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let is_lacking = |dtype| is_64_bit_integer(dtype) && settings.target.held_in(dtype) != dtype;
    if !has_dtype(&graph, is_lacking) {
        return Ok(graph);
    }
    let analysis = &Analysis::of(&graph);
    if !analysis.needs_64_bits() {
        return Ok(graph);
    }
    let mut split = Splitter { graph: &graph, analysis, settings, origin: &Origin::default() }
        .rebuild(&[], &[])?;
    // A value that crosses into a region as two words takes two places in its list.
    let notes = split.take_notes();
    let mut fitted = fit_regions(split, settings)?;
    fitted.notes.extend(notes);
    Ok(fitted)
}

/// Rebuilds one graph, or one region.
struct Splitter<'s> {
    graph: &'s Graph,
    analysis: &'s Analysis,
    settings: &'s Settings,
    /// Of the node whose region this is. It answers for the region's inputs.
    origin: &'s Origin,
}

/// Whether the port at a position of a list is two words. Those past its end are not.
fn is_split(ports: &[bool], position: usize) -> bool {
    ports.get(position) == Some(&true)
}

impl Splitter<'_> {
    /// The words need bitwise operators.
    fn can_split(&self) -> bool {
        self.settings.target.has(Feature::ProInt)
    }

    fn rebuild(&self, split_inputs: &[bool], split_outputs: &[bool]) -> Outcome<Graph> {
        let (graph, b) = (self.graph, builder_for(self.graph, self.settings));
        let inputs = graph.inputs.iter().enumerate().map(|(position, port)| {
            let ty = graph.ty(port.value);
            let input = |dtype| b.input(&port.name, ty.with_dtype(dtype));
            received(ty, is_split(split_inputs, position), input)
        });
        let outputs = walk(&b, graph, &graph.uses(), inputs, |id, node, operands| {
            match node.regions.is_empty() {
                true => Ok(self.plain_node(&b, id, node, operands)),
                false => self.node_with_regions(&b, id, node, operands),
            }
        })?;
        for (position, (port, held)) in graph.outputs.iter().zip(outputs).enumerate() {
            let sent = self.sent(port.value, held, is_split(split_outputs, position));
            sent.into_iter().for_each(|value| b.output(&port.name, value));
        }
        b.finish()
    }

    /// The one or two tensors that carry a value across the boundary of a region.
    fn sent<'b>(&self, value: Value, held: Held<'b>, as_words: bool) -> Few<Val<'b>> {
        if !as_words {
            return Few::from_elem(self.whole(value, held), 1);
        }
        let words = held.words().map(|word| word.broadcast_to(&self.graph.ty(value).shape));
        Few::from_slice(&[words.low, words.high])
    }

    fn whole<'b>(&self, value: Value, held: Held<'b>) -> Val<'b> {
        let producer = &self.graph.producer(value).origin;
        let origin = if producer.name().is_some() { producer } else { self.origin };
        held.joined(&self.analysis.facts(value), origin)
    }

    fn plain_node<'b>(
        &self,
        b: &'b Builder,
        id: NodeId,
        node: &Node,
        operands: &[Held<'b>],
    ) -> Few<Held<'b>> {
        if let Some(held) = self.in_words(b, id, node, operands) {
            return Few::from_elem(held, 1);
        }
        let operands = node.operands.iter().zip(operands);
        let operands: Few<_> = operands.map(|(&value, &held)| self.whole(value, held)).collect();
        match &node.op {
            Op::Nn(op) => Few::from_elem(Held::Whole(b.apply(op.clone(), &operands)), 1),
            op => {
                let copy = Node::new(op.clone(), &[], node.results.clone());
                b.push(copy, &operands).into_iter().map(Held::Whole).collect()
            }
        }
    }

    /// The result of a node that needs two words or reads them, if it can be computed so.
    fn in_words<'b>(
        &self,
        b: &'b Builder,
        id: NodeId,
        node: &Node,
        operands: &[Held<'b>],
    ) -> Option<Held<'b>> {
        let [result] = &node.results[..] else { return None };
        let facts = self.analysis.facts(Value::new(id, 0));
        // To write one row into a buffer that is one word, the row is joined. To split and join
        // the buffer in each turn of a loop would take quadratic time.
        let reads_words = operands.iter().any(Held::is_split) && node.op != Op::Nn(Nn::Scatter);
        if !facts.needs_64_bits() && !reads_words {
            return None;
        }
        let operand_facts: Few<Facts> =
            node.operands.iter().map(|&value| self.analysis.facts(value)).collect();
        let wide = WideNode { builder: b, result, facts, operands, operand_facts: &operand_facts };
        let held = match &node.op {
            Op::Const(constant) => {
                Some(wide.held(DoubleWord::from_integer(b.constant(constant.clone()))))
            }
            Op::Nn(op) => {
                wide.decided(op).or_else(|| self.can_split().then(|| wide.in_words(op))?)
            }
            _ => None,
        };
        if held.is_none() && facts.may_be_wide() {
            b.note(MAY_OVERFLOW);
        }
        held
    }

    fn node_with_regions<'b>(
        &self,
        b: &'b Builder,
        id: NodeId,
        node: &Node,
        operands: &[Held<'b>],
    ) -> Outcome<Few<Held<'b>>> {
        let needs_words = |index| self.analysis.facts(Value::new(id, index)).needs_64_bits();
        let split_results: Vec<bool> =
            (0..node.results.len()).map(|index| self.can_split() && needs_words(index)).collect();
        let split_operands: Vec<bool> = match node.op {
            Op::Nn(Nn::If) => operands.iter().map(|x| self.can_split() && x.is_split()).collect(),
            Op::Nn(Nn::While) => split_results.clone(),
            _ => vec![],
        };
        let region = |(side, (graph, analysis))| {
            let (inputs, outputs): (&[bool], &[bool]) = match (&node.op, side) {
                (Op::Nn(Nn::If), _) => (&split_operands[1..], &split_results),
                // The condition of a loop gives a bool.
                (_, 0) => (&split_operands, &[]),
                _ => (&split_operands, &split_results),
            };
            Splitter { graph, analysis, settings: self.settings, origin: &node.origin }
                .rebuild(inputs, outputs)
        };
        let regions = node.regions.iter().zip(self.analysis.regions(id)).enumerate().map(region);
        let regions = regions.collect::<Outcome<Vec<_>>>()?;
        let sent = node.operands.iter().zip(operands).enumerate().flat_map(
            |(position, (&value, &held))| {
                self.sent(value, held, is_split(&split_operands, position))
            },
        );
        let sent: Vec<_> = sent.collect();
        let mut results = match &node.op {
            Op::Nn(op) => b.apply_with_regions(op.clone(), &sent, regions),
            op => b
                .push(Node { regions, ..Node::new(op.clone(), &[], node.results.clone()) }, &sent)
                .into_vec(),
        }
        .into_iter();
        let result =
            |(ty, &as_words)| received(ty, as_words, |_| results.next().unwrap_or(b.poison()));
        Ok(node.results.iter().zip(&split_results).map(result).collect())
    }
}

/// A value that has crossed the boundary of a region, in tensors that `next` gives one by one.
fn received<'b>(ty: &Type, as_words: bool, mut next: impl FnMut(DType) -> Val<'b>) -> Held<'b> {
    if !as_words {
        return Held::Whole(next(ty.dtype));
    }
    let (low, high) = (next(DType::U32), next(DType::U32));
    Held::Split(DoubleWord { low, high, is_signed: ty.dtype.is_signed() })
}
