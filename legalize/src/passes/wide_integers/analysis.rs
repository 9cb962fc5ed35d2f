//! Finds the 64-bit integers that 32 bits may not hold, and whether that would matter. Intervals
//! flow forward and usage flows backward, both through branches and loops.

use rustc_hash::FxHashMap;
use tosalize_dialects::nn::Nn;
use tosalize_dialects::{Few, Graph, Node, NodeId, Op, Port, Value};

use super::facts::{Facts, Usage, is_64_bit_integer};

/// How often the body of a loop is tried before nothing more is assumed of its state.
const MOST_TRIALS: usize = 10;

/// The facts of each value of a graph, and of its regions.
pub struct Analysis {
    facts: Vec<Facts>,
    /// By node, where its results start in `facts`.
    starts: Vec<usize>,
    regions: FxHashMap<NodeId, Vec<Analysis>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Precision {
    Full,
    /// For a trial of a loop's body. To try the loops within it too would take exponential time.
    Trial,
}

impl Analysis {
    pub fn of(graph: &Graph) -> Analysis {
        let mut analysis = Analysis::forward(graph, &[], Precision::Full);
        graph.outputs.iter().for_each(|port| analysis.raise(port.value, Usage::Output));
        while analysis.backward(graph) {}
        analysis
    }

    pub fn facts(&self, value: Value) -> Facts {
        self.facts[self.position(value)]
    }

    /// Whether any value does, here or in a region.
    pub fn needs_64_bits(&self) -> bool {
        self.facts.iter().any(|facts| facts.needs_64_bits())
            || self.regions.values().flatten().any(Analysis::needs_64_bits)
    }

    pub fn regions(&self, node: NodeId) -> &[Analysis] {
        &self.regions[&node]
    }

    fn position(&self, value: Value) -> usize {
        self.starts[value.node.index()] + value.index as usize
    }

    fn of_ports(&self, ports: &[Port]) -> Vec<Facts> {
        ports.iter().map(|port| self.facts(port.value)).collect()
    }

    /// Inputs past the end of `inputs` are unknown.
    fn forward(graph: &Graph, inputs: &[Facts], precision: Precision) -> Analysis {
        let given: FxHashMap<_, _> =
            graph.inputs.iter().map(|port| port.value.node).zip(inputs).collect();
        let mut all = Analysis {
            facts: Vec::with_capacity(graph.node_count()),
            starts: Vec::with_capacity(graph.node_count()),
            regions: FxHashMap::default(),
        };
        for (id, node) in graph.nodes() {
            let operands: Few<_> = node.operands.iter().map(|&value| all.facts(value)).collect();
            all.starts.push(all.facts.len());
            if !node.regions.is_empty() {
                let (results, regions) = through_regions(node, &operands, precision);
                all.facts.extend(results);
                all.regions.insert(id, regions);
            } else if let (Op::Input, Some(&&facts)) = (&node.op, given.get(&id)) {
                all.facts.push(facts);
            } else {
                let results = node.results.iter();
                all.facts
                    .extend(results.map(|ty| Facts::of_result(graph, node, ty.dtype, &operands)));
            }
        }
        all
    }

    fn raise(&mut self, value: Value, usage: Usage) {
        let position = self.position(value);
        self.facts[position].usage = self.facts[position].usage.max(usage);
    }

    /// Passes usage from results to operands. It has to run again if it returns true, which says
    /// that a loop's body needs more of its state than the turn before was asked for.
    fn backward(&mut self, graph: &Graph) -> bool {
        let (uses, mut again) = (graph.uses(), false);
        for (id, node) in graph.nodes().rev().filter(|&(id, _)| uses.is_live(id)) {
            match &node.op {
                _ if !node.regions.is_empty() => again |= self.backward_through_regions(id, node),
                Op::Nn(op) => {
                    let result = self.facts(Value::new(id, 0));
                    for (index, &operand) in node.operands.iter().enumerate() {
                        let dtype = graph.ty(operand).dtype;
                        self.raise(operand, result.usage_of_operand(op, index, dtype));
                    }
                }
                _ => node.operands.iter().for_each(|&operand| self.raise(operand, Usage::Output)),
            }
        }
        again
    }

    fn backward_through_regions(&mut self, id: NodeId, node: &Node) -> bool {
        let (is_if, is_loop) = (node.op == Op::Nn(Nn::If), node.op == Op::Nn(Nn::While));
        let mut regions = self.regions.remove(&id).unwrap_or_default();
        let mut again = false;
        for (side, (graph, inner)) in node.regions.iter().zip(&mut regions).enumerate() {
            let gives_results = is_if || is_loop && side == 1;
            for (index, port) in graph.outputs.iter().enumerate() {
                let result = gives_results.then(|| self.facts(Value::new(id, index)));
                inner.raise(port.value, result.map_or(Usage::Output, |facts| facts.usage));
            }
            again |= inner.backward(graph);
        }
        let usage_inside = |input: usize| {
            let sides = node.regions.iter().zip(&regions);
            let usages = sides.map(|(graph, inner)| inner.facts(graph.inputs[input].value).usage);
            usages.fold(Usage::Index, Usage::max)
        };
        for (index, &operand) in node.operands.iter().enumerate() {
            if is_loop {
                let state = Value::new(id, index);
                again |= usage_inside(index) > self.facts(state).usage;
                self.raise(state, usage_inside(index));
                self.raise(operand, self.facts(state).usage);
            } else if is_if && index > 0 {
                self.raise(operand, usage_inside(index - 1));
            } else {
                self.raise(operand, Usage::Output);
            }
        }
        self.regions.insert(id, regions);
        again
    }
}

/// The facts of a node's results, and the analysis of each of its regions.
fn through_regions(
    node: &Node,
    operands: &[Facts],
    precision: Precision,
) -> (Vec<Facts>, Vec<Analysis>) {
    let analyze = |inputs: &[Facts]| -> Vec<Analysis> {
        node.regions.iter().map(|region| Analysis::forward(region, inputs, precision)).collect()
    };
    let outputs = |all: &[Analysis], side: usize| all[side].of_ports(&node.regions[side].outputs);
    let joined = |a: Vec<Facts>, b| a.into_iter().zip(b).map(|(a, b)| a.join(b)).collect();
    match node.op {
        Op::Nn(Nn::If) => {
            let branches = analyze(&operands[1..]);
            (joined(outputs(&branches, 0), outputs(&branches, 1)), branches)
        }
        Op::Nn(Nn::While) => {
            let state = loop_state(&node.regions[1], operands, precision);
            let regions = analyze(&state);
            (joined(state, outputs(&regions, 1)), regions)
        }
        _ => (node.results.iter().map(|ty| Facts::unknown(ty.dtype)).collect(), analyze(&[])),
    }
}

/// What holds for the state of a loop before each of its turns.
fn loop_state(body: &Graph, start: &[Facts], precision: Precision) -> Vec<Facts> {
    let mut state = start.to_vec();
    let mut changing = vec![];
    for (index, facts) in state.iter_mut().enumerate() {
        if body.outputs[index].value != body.inputs[index].value {
            *facts = facts.join(Facts::unknown(facts.dtype));
            changing.extend(is_64_bit_integer(facts.dtype).then_some(index));
        }
    }
    let trials = if precision == Precision::Full && !changing.is_empty() { MOST_TRIALS } else { 0 };
    for trial in 0..trials {
        let next = Analysis::forward(body, &state, Precision::Trial).of_ports(&body.outputs);
        if changing.iter().all(|&index| state[index].covers(&next[index])) {
            return state;
        }
        for &index in &changing {
            // What soon stops growing, as a value that replaces the state does, still has a bound.
            state[index] = match trial {
                0..4 => state[index].join(next[index]),
                _ => state[index].widened_past(next[index]),
            };
        }
    }
    for index in changing {
        state[index] = match precision {
            Precision::Full => state[index].without_any_bound(),
            Precision::Trial => state[index].unbounded(),
        };
    }
    state
}
