//! Makes a graph static whose open size has a bound, and a value that is known at run time.
//!
//! Each axis that depends on the size is padded to the greatest length that it can have. What the
//! padding holds is left open, so an operator that would read it gets a mask, and one that would
//! move elements by such a length computes their positions. Results do not change, but that sums
//! have more terms, which are zero, and that a factor may move to the other side of a product.

mod movement;
mod sizes;

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::tosa::Target;
use tosalize_dialects::{DType, Dim, Few, Graph, Node, Op, Port, Remedy, Scalar, problem};

pub use self::sizes::BoundedSize;
use self::sizes::Sizes;
use super::rebuild::{copy, walk};
use crate::{Builder, Building, Outcome, Val};

/// A value of the new graph, with the shape that it had in the old.
#[derive(Clone)]
struct Padded<'b> {
    value: Val<'b>,
    shape: Few<Dim>,
    /// Whether its padding comes from an input, whose numbers the caller keeps finite.
    has_finite_padding: bool,
}

impl Padded<'_> {
    fn is_padded(&self) -> bool {
        self.shape.iter().any(|size| size.int().is_none())
    }
}

/// The inputs must have fixed shapes. An output keeps its padding. `size` must be the only open one,
/// and meet the graph's guards at each of its values.
pub fn pad_to_bound(graph: &Graph, size: &BoundedSize, target: Target) -> Outcome<Graph> {
    let (b, uses) = (Builder::new(Building::Optimizing, target), graph.uses());
    let input = |port: &Port| {
        let value = b.input(&port.name, graph.ty(port.value).clone());
        Padded { value, shape: value.shape().iter().copied().collect(), has_finite_padding: true }
    };
    let inputs: Vec<_> = graph.inputs.iter().map(input).collect();
    let count = graph.inputs.iter().position(|port| port.name == size.input);
    let sizes = Sizes::new(size, count.map_or_else(|| b.poison(), |index| inputs[index].value));
    let outputs = walk(&b, graph, &uses, inputs, |_, node, operands| {
        let values = match node.open_sizes().is_empty() && !operands.iter().any(Padded::is_padded) {
            true => {
                let operands: Few<_> = operands.iter().map(|operand| operand.value).collect();
                copy(&b, node, &operands, &|region| Ok(region.clone()))?
            }
            false => Few::from_elem(padded(&sizes, node, operands), node.results.len()),
        };
        let has_finite_padding = keeps_padding_finite(graph, node, operands);
        let results = values.into_iter().zip(&node.results);
        Ok(results
            .map(|(value, ty)| Padded {
                value,
                shape: ty.shape.iter().copied().collect(),
                has_finite_padding,
            })
            .collect())
    })?;
    graph.outputs.iter().zip(outputs).for_each(|(port, output)| b.output(&port.name, output.value));
    let mut padded = b.finish()?;
    padded.notes.extend(graph.notes.iter().cloned());
    Ok(padded)
}

fn keeps_padding_finite(graph: &Graph, node: &Node, operands: &[Padded]) -> bool {
    let mut padded = operands.iter().filter(|operand| operand.is_padded()).peekable();
    match &node.op {
        Op::Nn(Nn::Slice { .. }) if graph.producer(node.operands[0]).op == Op::Input => true,
        Op::Nn(op) if op.moves_data() || matches!(op, Nn::Map(Func::Cast { .. } | Func::Mul)) => {
            !matches!(op, Nn::Pad { .. } | Nn::Map(Func::Select))
                && padded.peek().is_some()
                && padded.all(|operand| operand.has_finite_padding)
        }
        _ => false,
    }
}

/// The first result of a node that has to do with the size.
fn padded<'b>(sizes: &Sizes<'_, 'b>, node: &Node, operands: &[Padded<'b>]) -> Val<'b> {
    let b = sizes.builder();
    let op = match &node.op {
        _ if operands.iter().any(|operand| operand.value.is_poison()) => return b.give_up(),
        Op::Dims(dims) => {
            let (ty, values): (_, Vec<_>) =
                (&node.results[0], dims.iter().map(|&dim| sizes.value(dim)).collect());
            return b.stack(&values, 0).cast(ty.dtype).reshape(&ty.shape);
        }
        &Op::Nn(Nn::Iota { length }) => return b.iota(sizes.bound(length)),
        Op::Nn(op) if node.regions.is_empty() => op,
        _ => return unsupported(b),
    };
    let (x, shape) = (&operands[0], &node.results[0].shape);
    let mut values: Few<_> = operands.iter().map(|operand| operand.value).collect();
    let all_axes = |operand: &Padded| 0..operand.shape.len();
    match op {
        Nn::Reshape { .. } => return sizes.reshape(x, shape),
        Nn::Slice { start, step, .. } => return sizes.slice(x, start, shape, step),
        &Nn::Pad { ref pads, value } => return sizes.pad(x, pads, value),
        Nn::Tile { multiples } => return sizes.tile(x, multiples),
        &Nn::Concat { axis } => return sizes.concat(operands, axis, shape[axis]),
        &Nn::Reverse { axis } => return sizes.reverse(x, axis),
        Nn::Reduce { kind: Reduction::Mean, axes } => {
            let count = sizes.value(axes.iter().map(|&axis| x.shape[axis]).product());
            let terms = sizes.filled(x, axes.iter().copied(), Scalar::Int(0));
            return terms
                .in_f32(|terms| terms.sum(axes.iter().copied()) / count.cast(terms.dtype()));
        }
        Nn::MatMul { accumulation } => {
            let (right, last) = (&operands[1], shape.len() - 1);
            let [left_zero, right_zero] = accumulation.zero_points.map(Scalar::from);
            values[0] = sizes.filled(x, [last], left_zero);
            // Zero times a finite number is zero, so a cache is read as it is.
            if !right.has_finite_padding {
                values[1] = sizes.filled(right, [last - 1], right_zero);
            }
            if x.value.dtype().is_float() {
                return values[0].matmul_in_place(values[1]);
            }
        }
        Nn::Reduce { kind, axes } => {
            values[0] = sizes.filled(x, axes.iter().copied(), identity(*kind, x.value.dtype()))
        }
        &Nn::ArgMax { axis } | &Nn::Softmax { axis } => {
            values[0] = sizes.filled(x, [axis], identity(Reduction::Max, x.value.dtype()));
        }
        // The padding must not stop a run.
        Nn::Gather { .. } => {
            values[1] = sizes.filled(&operands[1], all_axes(&operands[1]), Scalar::Int(0))
        }
        Nn::Map(Func::Div | Func::Rem) if x.value.dtype().is_integer() => {
            values[1] = sizes.filled(&operands[1], all_axes(&operands[1]), Scalar::Int(1));
        }
        Nn::Scatter if operands[1].is_padded() => return sizes.scatter(x, &operands[1], values[2]),
        Nn::Map(_)
        | Nn::Scatter
        | Nn::Transpose { .. }
        | Nn::BatchNorm { .. }
        | Nn::Rescale { .. }
        | Nn::Table
        | Nn::Unpack { .. } => {}
        _ => return unsupported(b),
    }
    b.apply(op.clone(), &values)
}

/// 64-bit integers are going to have 32 bits.
fn identity(kind: Reduction, dtype: DType) -> Scalar {
    kind.identity(dtype.narrowed())
}

fn unsupported(b: &Builder) -> Val<'_> {
    let problem =
        problem!(Unsupported, "it cannot work on a tensor whose length is known only at run time");
    b.fail(problem.remedy(Remedy::cut_graph()))
}
