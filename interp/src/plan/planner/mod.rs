//! Turns a graph into steps, in one walk that gives each value a place.
//!
//! The files build on one another in this order, and none calls a later one:
//!
//! 1. `operator`, `elementwise`, `fusion`, `consumers`, `packed_weights`, `widening` and
//!    `run_to_run` only look at the graph.
//! 2. `state` holds the [`Planner`]. `destinations`, `copies`, `loops` and `conversions` give it
//!    ways to add steps.
//! 3. `movement`, `scatters`, `byte_products`, `products`, `matrix_products`, `division`, `windows`, `wide_products`, `argmax`
//!    and `resize` plan one family of operators each.
//! 4. `heads` and `groups` plan fused operators, and this file walks the graph.

mod argmax;
mod byte_products;
mod consumers;

mod conversions;
mod copies;
mod destinations;
mod division;
mod elementwise;
mod fusion;
mod groups;
mod heads;
mod loops;
mod matrix_products;
mod movement;
mod operator;
mod packed_weights;
mod products;
mod resize;
mod run_to_run;
mod scatters;
mod state;
mod wide_products;
mod widening;
mod windows;

use std::borrow::Cow;

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Graph, Node, NodeId, Op, Value};

use super::schedule::{Call, Callee, Role, Schedule, StepKind, Storage, Work};
use super::symbolic_place::count;
use super::{Options, loop_state};
use state::Planner;

/// The steps of a graph, and the regions that they call.
pub fn schedule(
    graph: &Graph,
    Options { fuse, isa }: Options,
    role: Role,
) -> (Schedule, Vec<(Cow<'_, Graph>, Role)>) {
    let uses = graph.uses();
    let mut planner = Planner::new(graph, &uses, isa, role);
    if fuse {
        planner.packed_weights = packed_weights::packed_weights(graph);
        planner.widened = widening::widened_for_sums(graph);
    }
    let mut is_needed = packed_weights::needed_nodes(graph, &planner.packed_weights);
    planner.widened.keys().for_each(|value| is_needed[value.node.index()] = false);
    let stored = planner.packed_weights.values().flat_map(|weights| weights.parts());
    let stored = stored.chain(planner.widened.values().map(|widened| widened.bytes));
    let mut groups = fusion::groups(graph, |id| is_needed[id.index()], stored, fuse);
    let mut is_grouped = vec![false; graph.node_count()];
    groups
        .iter()
        .flat_map(|group| &group.members)
        .for_each(|member| is_grouped[member.node.index()] = true);
    for (id, node) in graph.nodes().filter(|(id, _)| is_needed[id.index()]) {
        planner.origin = node.origin.clone();
        match groups.pop_if(|group| group.members[0].node == id) {
            Some(group) if group.only_reshapes() => {
                let members = group.members.iter().rev();
                members.for_each(|member| planner.node(member.node, graph.node(member.node)));
            }
            Some(group) => planner.group(&group),
            None if is_grouped[id.index()] => {}
            None => planner.node(id, node),
        }
    }
    graph.outputs.iter().for_each(|port| planner.output(port.value));
    (planner.schedule, planner.regions)
}

impl<'g> Planner<'g> {
    fn node(&mut self, id: NodeId, node: &'g Node) {
        let place = match &node.op {
            // These get a buffer when something reads them as data.
            Op::Input | Op::Const(_) | Op::Dims(_) => return,
            Op::Tosa(op) if op.code == Opcode::CondIf => {
                let callee = Callee::Conditional(self.regions.len());
                self.regions
                    .extend(node.regions.iter().map(|region| (Cow::Borrowed(region), Role::Whole)));
                return self.call(id, StepKind::ControlFlow, callee);
            }
            Op::Tosa(op) if op.code == Opcode::WhileLoop => return self.while_loop(id, node),
            Op::Tosa(op) if op.code == Opcode::Scatter && !node.results[0].is_empty() => {
                return self.scatter(id);
            }
            Op::Tosa(op) if op.code == Opcode::VariableRead => {
                let callee = Callee::Reference(node.clone().into());
                return self.call_without_copying(id, StepKind::Reference, callee);
            }
            Op::Tosa(op) if op.code == Opcode::IntDiv => self.division(node),
            Op::Tosa(op)
                if op.code == Opcode::TransposeConv2d && node.results[0].dtype != DType::I48 =>
            {
                self.transposed_convolution(node, op)
            }
            Op::Tosa(op) if op.code == Opcode::Resize => self.resize(node, op),
            Op::Tosa(op) if op.code == Opcode::ArgMax && node.results[0].dtype == DType::I32 => {
                self.argmax(node, op)
            }
            Op::Tosa(op) if op.code == Opcode::Rescale && self.rescales_wide_sums(node) => {
                return self.call(id, StepKind::Loop, Callee::RescaleWide(node.results[0].dtype));
            }
            Op::Tosa(op) => match node.results.first() {
                Some(ty) if ty.dtype == DType::I48 => self.wide_product(node, op),
                _ => None,
            }
            .or_else(|| self.movement(id, node, op)),
            _ => None,
        };
        match place {
            Some(place) => _ = self.places.insert(Value::new(id, 0), place),
            None => self.call(id, StepKind::Reference, Callee::Reference(node.clone().into())),
        }
    }

    fn while_loop(&mut self, id: NodeId, node: &'g Node) {
        let (turn, changes) = loop_state::turn(&node.regions[0], &node.regions[1]);
        let operands: Vec<_> = node.operands.iter().map(|&operand| self.place(operand)).collect();
        let mut state = operands.clone();
        for position in changes.positions() {
            state[position] =
                self.fresh(node.results[position].dtype, &node.results[position].shape);
        }
        let results = changes.positions().map(|position| state[position].clone()).collect();
        self.places.extend(
            state.into_iter().enumerate().map(|(index, place)| (Value::new(id, index), place)),
        );
        let (first, role) = (self.regions.len(), Role::Turn { replaced: changes.replaced.len() });
        self.regions
            .extend([(Cow::Borrowed(&node.regions[0]), Role::Whole), (Cow::Owned(turn), role)]);
        let call = Call { callee: Callee::Loop(first, changes), operands, results };
        self.step(StepKind::ControlFlow, Work::Call(Box::new(call)));
    }

    fn output(&mut self, value: Value) {
        let mut place = self.place(value);
        let whole = self.schedule.buffers[place.buffer].ty.count();
        let needs_own =
            matches!(self.role, Role::Turn { replaced } if self.schedule.outputs.len() < replaced);
        let is_shared = self.schedule.buffers[place.buffer].storage != Storage::Temporary;
        if !place.is_contiguous() || count(&place.shape) != whole || needs_own && is_shared {
            place = self.dense_copy(&place);
        }
        let storage = &mut self.schedule.buffers[place.buffer].storage;
        if *storage == Storage::Temporary {
            *storage = Storage::Result;
        }
        self.schedule.outputs.push(place);
    }
}
