//! Runs a WHILE_LOOP so that a SCATTER into its state does not copy that state at each turn.
//!
//! That is how every loop collects its outputs, so copying would make it quadratic. The body gives
//! the indices and the updates in place of the SCATTER's result, and they are written between
//! turns.

use std::borrow::Cow;
use std::sync::Arc;

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Graph, Node, Op, Result, Tensor, Value};

use super::schedule::Scattered;
use crate::kernels::memory::Allocation;
use crate::reference::layout::scatter_into;

/// The body with those tensors passed through unchanged, and with the indices and the updates of
/// each as further outputs.
pub fn without_scatters(body: &Graph) -> (Cow<'_, Graph>, Vec<Scattered>) {
    let uses = body.uses();
    let (mut changed, mut scattered) = (Cow::Borrowed(body), vec![]);
    for (position, (input, output)) in body.inputs.iter().zip(&body.outputs).enumerate() {
        let result = before_reshapes(body, output.value, |value| uses.is_single(value));
        let node = body.producer(result);
        if is(node, Opcode::Scatter)
            && uses.is_single(result)
            && before_reshapes(body, node.operands[0], |_| true) == input.value
        {
            let changed = changed.to_mut();
            changed.outputs[position].value = input.value;
            node.operands[1..].iter().for_each(|&operand| changed.add_output("", operand));
            scattered.push(Scattered { position, origin: node.origin.clone() });
        }
    }
    (changed, scattered)
}

fn is(node: &Node, code: Opcode) -> bool {
    matches!(&node.op, Op::Tosa(op) if op.code == code)
}

fn before_reshapes(graph: &Graph, mut value: Value, may_skip: impl Fn(Value) -> bool) -> Value {
    while is(graph.producer(value), Opcode::Reshape) && may_skip(value) {
        value = graph.producer(value).operands[0];
    }
    value
}

/// The state after the last turn. `region` runs the condition (0), or the changed body (1).
pub fn run(
    mut state: Vec<Tensor>,
    scattered: &[Scattered],
    mut region: impl FnMut(usize, &[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let mut allocations: Vec<Option<Arc<Allocation>>> = vec![None; scattered.len()];
    while region(0, &state)?[0].get(0).int() != 0 {
        let count = state.len();
        state = region(1, &state)?;
        let changes = state.split_off(count);
        for ((each, slot), change) in scattered.iter().zip(&mut allocations).zip(changes.chunks(2))
        {
            let old = state.remove(each.position);
            let (dtype, shape) = (old.dtype(), old.shape().to_vec());
            let mut allocation = exclusive(slot.take(), old)?;
            scatter_into(allocation.as_mut(), &change[0], &change[1])
                .map_err(|problem| problem.about(Opcode::Scatter).at(&each.origin))?;
            let bytes = Allocation::shared_bytes(slot.insert(Arc::new(allocation)));
            state.insert(each.position, Tensor::from_bytes(dtype, &shape, bytes)?);
        }
    }
    Ok(state)
}

/// Memory with the contents of `tensor` that nothing else sees. After the first turn that is
/// `allocation`, which holds them, unless the body has also passed them on elsewhere.
fn exclusive(allocation: Option<Arc<Allocation>>, tensor: Tensor) -> Result<Allocation> {
    let copy = |bytes: &[u8]| {
        let mut allocation = Allocation::new(bytes.len())?;
        allocation.as_mut().copy_from_slice(bytes);
        Ok(allocation)
    };
    let Some(allocation) = allocation else { return copy(tensor.bytes()) };
    drop(tensor);
    Arc::try_unwrap(allocation).or_else(|shared| copy((*shared).as_ref()))
}
