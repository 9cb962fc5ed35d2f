//! Runs an `nn` graph of fixed sizes as it stands, without any pass.

use std::collections::HashMap;

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{Graph, Node, Op, Result, Tensor, Value};
use tosalize_interp::fold;

pub fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let ports = graph.inputs.iter().map(|port| port.value);
    let mut values: HashMap<Value, Tensor> = ports.zip(inputs.iter().cloned()).collect();
    for (id, node) in graph.nodes().filter(|(_, node)| node.op != Op::Input) {
        let operands = node.operands.iter().map(|operand| values[operand].clone()).collect();
        let results = evaluate(node, operands)?.into_iter().enumerate();
        values.extend(results.map(|(index, result)| (Value::new(id, index), result)));
    }
    Ok(graph.outputs.iter().map(|port| values[&port.value].clone()).collect())
}

fn evaluate(node: &Node, mut operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let holds = |condition: &Tensor| condition.get(0).int() != 0;
    Ok(vec![match &node.op {
        Op::Const(constant) => constant.tensor(),
        Op::Dims(dims) => {
            let (ty, values) = (&node.results[0], dims.iter().map(|dim| dim.int().unwrap()));
            Tensor::collect(ty.dtype, &ty.sizes().unwrap(), values)
        }
        // The run as TOSA makes the checks.
        Op::OverflowCheck { .. } => return Ok(vec![]),
        Op::Nn(Nn::If) => {
            return run(&node.regions[usize::from(!holds(&operands[0]))], &operands[1..]);
        }
        Op::Nn(Nn::While) => {
            while holds(&run(&node.regions[0], &operands)?[0]) {
                operands = run(&node.regions[1], &operands)?;
            }
            return Ok(operands);
        }
        &Op::Nn(Nn::Softmax { axis }) => softmax(&operands[0], axis),
        &Op::Nn(Nn::BatchNorm { axis, epsilon }) => batch_norm(&operands, axis, epsilon.float()),
        Op::Nn(op) => fold::evaluate(op, &operands, &node.results[0]).expect("a fold")?,
        Op::Input | Op::Tosa(_) => panic!("{:?} is no `nn` operator", node.op),
    }])
}

/// Maps each element's index, its position along `axis`, and the distance to the next position.
fn map_along(x: &Tensor, axis: usize, value: impl Fn(usize, usize, usize) -> f64) -> Tensor {
    let stride: usize = x.shape()[axis + 1..].iter().product();
    let values = (0..x.len()).map(|index| value(index, index / stride % x.shape()[axis], stride));
    Tensor::collect(x.dtype(), x.shape(), values)
}

fn softmax(x: &Tensor, axis: usize) -> Tensor {
    map_along(x, axis, |index, position, stride| {
        let row =
            (0..x.shape()[axis]).map(|other| x.get(index - position * stride + other * stride));
        1.0 / row.map(|other| (other.float() - x.get(index).float()).exp()).sum::<f64>()
    })
}

fn batch_norm(operands: &[Tensor], axis: usize, epsilon: f64) -> Tensor {
    map_along(&operands[0], axis, |index, channel, _| {
        let [gamma, beta, mean, variance] = [1, 2, 3, 4].map(|i| operands[i].get(channel).float());
        (operands[0].get(index).float() - mean) / (variance + epsilon).sqrt() * gamma + beta
    })
}
