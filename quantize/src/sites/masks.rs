//! Tells a mask's vast numbers from real ones, so that they set no range.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{Graph, NodeId, Op, Tensor, Value};

use super::stored::{Facts, Readers, Stored};

/// An element below this is a mask's, even if that was scaled down, unless real ones come as low.
const MASKED_BELOW: f32 = -1_000.0;

/// Of tensors in which some elements may be a mask's.
#[derive(Clone)]
pub struct Masking {
    /// What such an element counts as in a range. It saturates there, or further below.
    pub stand_in: f32,
    /// The tensors to which the masks were applied, where very low real numbers would matter.
    pub unmasked: Vec<Value>,
}

impl Masking {
    /// `None` if no mask can reach the values.
    pub(super) fn of(
        graph: &Graph,
        stored: &Stored,
        values: &[Value],
        readers: Readers,
    ) -> Option<Masking> {
        let facts = || values.iter().map(|&value| stored.facts(value));
        let has_mask = |facts: Facts| facts.is_masked || facts.may_be_vast && !facts.has_reals;
        if !readers.has_softmax && !facts().any(has_mask) {
            return None;
        }
        // Before an exponential it must be far enough below the rest to have no share.
        let stand_in = match readers {
            // A table's entries are spread over all of its range.
            Readers { has_table: true, .. } => -32.0,
            Readers { has_softmax: true, .. } => -256.0,
            _ if values.iter().all(|&value| only_loses_a_maximum(graph, stored, value)) => 0.0,
            _ => -256.0,
        };
        // There a real number that low has no share either, so it need not be told from a mask's.
        let is_exponent =
            reaches_an_exponential(graph, stored, values.iter().map(|x| x.node).collect());
        let unmasked =
            facts().filter_map(|facts| facts.unmasked).filter(|_| !is_exponent).collect();
        Some(Masking { stand_in, unmasked })
    }

    /// In a run that has `observed`, an element below this is a mask's.
    pub fn threshold(&self, observed: &FxHashMap<Value, Tensor>) -> f32 {
        // A mask that came in as floats shows only by the gap between it and the rest.
        let has_own_mask = |elements: &[f32]| {
            let is_small = |x: &f32| x.abs() < -MASKED_BELOW / 4.0;
            elements.iter().any(is_small)
                && elements.iter().all(|x| is_small(x) || *x < MASKED_BELOW)
        };
        let tensors = self.unmasked.iter().map(|value| observed[value].elements::<f32>());
        let reals = tensors.filter(|elements| !has_own_mask(elements)).flatten();
        // The margin is for what is added between the mask and the site.
        reals.map(|real| 2.0 * real).filter(|real| real.is_finite()).fold(MASKED_BELOW, f32::min)
    }
}

/// Whether the masked elements only have to be no greater than the others, as in masked pooling.
fn only_loses_a_maximum(graph: &Graph, stored: &Stored, value: Value) -> bool {
    let (mut open, mut maxima) = (vec![value.node], vec![]);
    while let Some(id) = open.pop() {
        if graph.outputs.iter().any(|port| port.value.node == id) {
            return false;
        }
        for reader in graph.consumers(id) {
            match &graph.node(reader).op {
                Op::Nn(Nn::Reduce { kind: Reduction::Max, .. }) => maxima.push(reader),
                Op::Nn(op) if op.only_moves() => open.push(reader),
                _ => return false,
            }
        }
    }
    // The maximum of a row that is wholly masked is still a mask's number.
    !reaches_an_exponential(graph, stored, maxima)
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
