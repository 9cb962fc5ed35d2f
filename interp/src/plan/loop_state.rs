//! The form in which a WHILE_LOOP is planned, so that a turn costs little more than its kernels.
//!
//! One plan computes the next state and then the condition on that, in memory that lasts for the
//! whole loop. A SCATTER into the state is how every loop collects its outputs, and copying the state
//! for it would make the loop quadratic. So the plan gives the indices and the updates, and they are
//! written between turns. Outside loops, `cache` does the like between runs.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Graph, Node, Op, Origin, Value};

/// What a turn does to each position of the state. Those that are not listed stay as they are.
#[derive(Clone, Default)]
pub struct Changes {
    pub replaced: Vec<usize>,
    /// With the origin of each SCATTER.
    pub scattered: Vec<(usize, Origin)>,
}

impl Changes {
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.replaced.iter().copied().chain(self.scattered.iter().map(|(position, _)| *position))
    }
}

/// The graph of one turn. It takes the state, and gives each tensor that is replaced, the indices and
/// the updates of each that is scattered into, and whether to go on.
pub fn turn(condition: &Graph, body: &Graph) -> (Graph, Changes) {
    let (uses, condition_uses) = (body.uses(), condition.uses());
    let (mut changes, mut replacements, mut rows) = (Changes::default(), vec![], vec![]);
    for (position, (input, output)) in body.inputs.iter().zip(&body.outputs).enumerate() {
        let result = before_reshapes(body, output.value, |value| uses.is_single(value));
        let node = body.producer(result);
        if is(node, Opcode::Scatter)
            && uses.is_single(result)
            && before_reshapes(body, node.operands[0], |_| true) == input.value
            && !condition_uses.is_live(condition.inputs[position].value.node)
        {
            rows.extend_from_slice(&node.operands[1..]);
            changes.scattered.push((position, node.origin.clone()));
        } else if output.value != input.value {
            replacements.push(output.value);
            changes.replaced.push(position);
        }
    }
    let mut graph = body.clone();
    graph.outputs.clear();
    let goes_on = append(&mut graph, condition, body.outputs.iter().map(|port| port.value));
    replacements
        .into_iter()
        .chain(rows)
        .chain([goes_on])
        .for_each(|value| graph.add_output("", value));
    (graph, changes)
}

/// Adds the nodes of `other` on these arguments, and gives its first result.
fn append(graph: &mut Graph, other: &Graph, arguments: impl Iterator<Item = Value>) -> Value {
    let mut firsts = vec![None; other.node_count()];
    other
        .inputs
        .iter()
        .zip(arguments)
        .for_each(|(port, argument)| firsts[port.value.node.index()] = Some(argument));
    let moved = |firsts: &[Option<Value>], value: Value| {
        let first = firsts[value.node.index()].expect("a node comes after its operands");
        Value { index: first.index + value.index, ..first }
    };
    for (id, node) in other.nodes().filter(|(_, node)| node.op != Op::Input) {
        let operands = node.operands.iter().map(|&operand| moved(&firsts, operand)).collect();
        firsts[id.index()] = Some(Value::new(graph.push(Node { operands, ..node.clone() }), 0));
    }
    moved(&firsts, other.outputs[0].value)
}

fn is(node: &Node, code: Opcode) -> bool {
    matches!(&node.op, Op::Tosa(op) if op.code == code)
}

pub(super) fn before_reshapes(
    graph: &Graph,
    mut value: Value,
    may_skip: impl Fn(Value) -> bool,
) -> Value {
    while is(graph.producer(value), Opcode::Reshape) && may_skip(value) {
        value = graph.producer(value).operands[0];
    }
    value
}
