//! Kernels that follow the specification, written to be read rather than to be fast.
//!
//! Integers are exact. Floats are computed in f64 and rounded once, which is within every error
//! bound. The graph must have been verified, and its sizes must be numbers.

pub(crate) mod elementwise;
pub(crate) mod layout;
pub(crate) mod movement;
mod overflow;
pub(crate) mod products;
pub(crate) mod reduce;
pub(crate) mod resample;
pub(crate) mod scalar;
pub(crate) mod scale;

use tosalize_dialects::tosa::{Opcode, TosaOp, check_zero_points};
use tosalize_dialects::{
    DType, Graph, Node, Op, Result, Tensor, Type, Value, check_memory, problem,
};

use crate::Context;

/// Whether the specification's REQUIRE rules are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    Checked,
    /// Overflow wraps. A rule whose breach leaves no sensible result, such as an index out of
    /// range, is checked all the same.
    Lenient,
}

impl Rules {
    #[inline]
    fn require(self, holds: bool, rule: impl FnOnce() -> String) -> Result<()> {
        match holds || self == Rules::Lenient {
            true => Ok(()),
            false => Err(problem!(Undefined, "{}, so the result is undefined", rule())),
        }
    }
}

/// Runs a graph, checking every REQUIRE rule.
pub fn run(graph: &Graph, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
    let mut values: Vec<Vec<Tensor>> = vec![vec![]; graph.node_count()];
    let mut readers: Vec<usize> =
        graph.nodes().map(|(id, _)| graph.consumers(id).count()).collect();
    graph.outputs.iter().for_each(|port| readers[port.value.node.index()] += 1);
    for (port, input) in graph.inputs.iter().zip(inputs) {
        values[port.value.node.index()] = vec![input.clone()];
    }
    let get = |values: &[Vec<Tensor>], v: Value| values[v.node.index()][v.index as usize].clone();
    for (id, node) in graph.nodes().filter(|(_, node)| node.op != Op::Input) {
        let operands: Vec<_> = node.operands.iter().map(|&value| get(&values, value)).collect();
        values[id.index()] = match &node.op {
            Op::Tosa(op) if !node.regions.is_empty() => {
                control_flow(op.code, operands, |region, x| run(&node.regions[region], x, context))?
            }
            _ => evaluate(node, &operands, context, Rules::Checked)?,
        };
        for operand in node.operands.iter().map(|value| value.node.index()) {
            readers[operand] -= 1;
            if readers[operand] == 0 {
                values[operand].clear();
            }
        }
    }
    Ok(graph.outputs.iter().map(|port| get(&values, port.value)).collect())
}

/// COND_IF and WHILE_LOOP, given a way to run a region.
fn control_flow(
    code: Opcode,
    mut operands: Vec<Tensor>,
    mut region: impl FnMut(usize, &[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let holds = |condition: &Tensor| condition.get(0).int() != 0;
    if code == Opcode::CondIf {
        return region(if holds(&operands[0]) { 0 } else { 1 }, &operands[1..]);
    }
    while holds(&region(0, &operands)?[0]) {
        operands = region(1, &operands)?;
    }
    Ok(operands)
}

/// Computes a node that has no regions.
pub(crate) fn evaluate(
    node: &Node,
    operands: &[Tensor],
    context: &mut Context,
    rules: Rules,
) -> Result<Vec<Tensor>> {
    node.results.iter().try_for_each(check_memory).map_err(|problem| problem.at(&node.origin))?;
    let results = match &node.op {
        Op::Const(constant) => Ok(vec![constant.tensor()]),
        Op::Dims(dims) => {
            let values = dims
                .iter()
                .map(|dim| dim.int().ok_or_else(|| problem!(NotStatic, "{dim} is unbound")));
            Ok(vec![Tensor::collect(
                DType::Shape,
                &[dims.len()],
                values.collect::<Result<Vec<_>>>()?,
            )])
        }
        Op::OverflowCheck { op, wide } => overflow::check(op, wide, operands).map(|()| vec![]),
        Op::Tosa(op) => operator(op, operands, &node.results, context, rules)
            .map_err(|problem| problem.about(op.code)),
        Op::Input | Op::Nn(_) => Err(problem!(Invalid, "only TOSA operators can be run")),
    };
    results.map_err(|problem| problem.at(&node.origin))
}

fn operator(
    op: &TosaOp,
    operands: &[Tensor],
    results: &[Type],
    context: &mut Context,
    rules: Rules,
) -> Result<Vec<Tensor>> {
    match op.code {
        Opcode::Custom => context.custom(op, operands, results),
        Opcode::Variable | Opcode::VariableRead | Opcode::VariableWrite => {
            context.variable(op, operands)
        }
        Opcode::FFT2d | Opcode::RFFT2d => Ok(resample::fourier(op, operands)),
        _ => Ok(vec![kernel(op, operands, &results[0], rules)?]),
    }
}

/// Computes an operator that has one result and no state.
pub fn kernel(op: &TosaOp, operands: &[Tensor], ty: &Type, rules: Rules) -> Result<Tensor> {
    use Opcode::*;
    let shape = &ty.sizes().ok_or_else(|| problem!(NotStatic, "{ty} has an unbound size"))?;
    let input = &operands[0];
    check_zero_points(
        op,
        |index| operands[index].scalars().next(),
        &[input.dtype(), ty.dtype, operands.get(1).unwrap_or(input).dtype()],
    )?;
    let like = match op.code {
        Conv2d | Conv3d | DepthwiseConv2d | TransposeConv2d => {
            return products::convolution(op, operands, ty.dtype, shape, rules);
        }
        MatMul => return products::matmul(operands, ty.dtype, shape, rules),
        AvgPool2d | MaxPool2d => return resample::pool(op, operands, shape, rules),
        Resize => return Ok(resample::resize(op, operands, ty.dtype, shape)),
        Rescale => return scale::rescale(op, operands, ty.dtype, rules),
        Table => return scale::table(input, &operands[1], ty.dtype, rules),
        ArgMax => {
            return Ok(reduce::argmax(input, op.axis(), op.ignores_nan())
                .reshaped(shape)
                .cast(ty.dtype));
        }
        ReduceAll | ReduceAny | ReduceMax | ReduceMin | ReduceProduct | ReduceSum => {
            return reduce::reduce(op, input, rules);
        }
        Scatter => return layout::scatter(operands, rules),
        Identity | Reshape => return Ok(input.reshaped(shape)),
        _ => match movement::as_movement(op, operands) {
            Some(like) => like,
            None => return elementwise::elementwise(op, operands, ty.dtype, shape, rules),
        },
    };
    movement::evaluate(&like, operands, shape)
        .unwrap_or_else(|| Err(problem!(Invalid, "a size is negative")))
}
