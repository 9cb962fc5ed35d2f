//! Tells a mask's vast numbers from real ones, so that they set no range.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction};
use tosalize_dialects::{Graph, NodeId, Op, Tensor, Value};

use super::stored::{Facts, Readers, Stored};

/// An element below this is a mask's, even if that was scaled down, unless real ones come as low.
const MASKED_BELOW: f32 = -1_000.0;
/// The most nodes between a tensor and the maxima or softmaxes that its mask is for.
const MOST_ON_THE_WAY: usize = 32;

/// Of tensors in which some elements may be a mask's.
#[derive(Clone)]
pub struct Masking {
    /// What such an element counts as in a range. It saturates there, or further below.
    pub stand_in: f32,
    /// The tensors to which the masks were applied, where very low real numbers would matter.
    pub unmasked: Vec<Value>,
    /// The tensors themselves, if the graph shows no mask, but one could come in as floats.
    suspects: Vec<Value>,
}

/// What a masked element has to do, if it only has to lose.
#[derive(Clone, Copy, PartialEq)]
enum Loss {
    /// It must be below the rest, as in masked pooling.
    Barely,
    /// It must be far below, since something is added to it, or an exponential follows.
    ByFar,
}

impl Masking {
    /// `None` if no mask can reach the values. Only stored ones have `readers`.
    pub(super) fn of(
        graph: &Graph,
        stored: &Stored,
        values: &[Value],
        readers: Option<Readers>,
    ) -> Option<Masking> {
        let facts = || values.iter().map(|&value| stored.facts(value));
        let has_mask = |facts: Facts| facts.is_masked || facts.may_be_vast && !facts.has_reals;
        let nodes = || values.iter().map(|value| value.node).collect();
        let loss = readers.and_then(|_| loss_of(graph, stored, nodes()));
        let readers = readers.unwrap_or_default();
        let is_shown = readers.has_softmax || facts().any(has_mask);
        if !is_shown && loss.is_none() {
            return None;
        }
        let stand_in = match readers {
            // A table's entries are spread over all of its range.
            Readers { has_table: true, .. } => -32.0,
            Readers { has_softmax: false, .. } if loss == Some(Loss::Barely) => 0.0,
            _ => -256.0,
        };
        // There a real number that low has no share either, so it need not be told from a mask's.
        let is_exponent = reaches_an_exponential(graph, stored, nodes());
        Some(Masking {
            stand_in,
            unmasked: facts().filter_map(|facts| facts.unmasked).filter(|_| !is_exponent).collect(),
            suspects: if is_shown { vec![] } else { values.to_vec() },
        })
    }

    /// In a run that has `observed`, an element below this is a mask's.
    pub fn threshold(&self, observed: &FxHashMap<Value, Tensor>) -> f32 {
        let elements = |value| observed[value].elements::<f32>();
        if !self.suspects.iter().map(elements).all(has_gap) {
            return f32::NEG_INFINITY;
        }
        let reals = self.unmasked.iter().map(elements).filter(|tensor| !has_gap(tensor)).flatten();
        // The margin is for what is added between the mask and the site.
        reals.map(|real| 2.0 * real).filter(|real| real.is_finite()).fold(MASKED_BELOW, f32::min)
    }
}

/// A mask that came in as floats shows only by the gap between it and the rest.
fn has_gap(elements: &[f32]) -> bool {
    let is_small = |x: &f32| x.abs() < -MASKED_BELOW / 4.0;
    elements.iter().any(is_small) && elements.iter().all(|x| is_small(x) || *x < MASKED_BELOW)
}

/// `None` unless the nodes' results lead only to maxima and softmaxes, through what keeps their order.
fn loss_of(graph: &Graph, stored: &Stored, mut open: Vec<NodeId>) -> Option<Loss> {
    let (mut is_far, mut maxima, mut seen) = (false, vec![], FxHashSet::default());
    while let Some(id) = open.pop() {
        if seen.len() > MOST_ON_THE_WAY || graph.outputs.iter().any(|port| port.value.node == id) {
            return None;
        }
        for reader in graph.consumers(id).filter(|&reader| seen.insert(reader)) {
            let Op::Nn(op) = &graph.node(reader).op else { return None };
            match op {
                Nn::Reduce { kind: Reduction::Max, .. } | Nn::Pool { kind: Pooling::Max, .. } => {
                    maxima.push(reader)
                }
                Nn::ArgMax { .. } => {}
                Nn::Softmax { .. } => is_far = true,
                Nn::Map(Func::Add) => {
                    is_far = true;
                    open.push(reader);
                }
                _ if op.only_moves() || super::unscaled(graph, Value::new(reader, 0)).is_some() => {
                    open.push(reader)
                }
                _ => return None,
            }
        }
    }
    // The maximum of a row that is wholly masked is still a mask's number.
    Some(if is_far || reaches_an_exponential(graph, stored, maxima) {
        Loss::ByFar
    } else {
        Loss::Barely
    })
}

fn reaches_an_exponential(graph: &Graph, stored: &Stored, mut open: Vec<NodeId>) -> bool {
    let mut seen = FxHashSet::default();
    while let Some(id) = open.pop() {
        for reader in graph.consumers(id) {
            if let Op::Nn(Nn::Softmax { .. } | Nn::Map(Func::Exp | Func::Sigmoid)) =
                graph.node(reader).op
            {
                return true;
            }
            if stored.facts(Value::new(reader, 0)).is_masked && seen.insert(reader) {
                open.push(reader);
            }
        }
    }
    false
}
