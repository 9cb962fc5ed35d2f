//! Makes a graph static whose open sizes each have a bound, and a value that is known at run time.
//!
//! Each axis that depends on such a size is padded to the greatest length that it can have. What the
//! padding holds is left open, so an operator that would read it gets a mask, and one that would
//! move elements by such a length computes their positions. Where the source would fail because
//! shapes do not fit, a run stops. Results do not change, but that sums have more terms, which are
//! zero, and that a factor may move to the other side of a product.

mod masks;
mod movement;
mod sizes;

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::tosa::Target;
use tosalize_dialects::{Diagnostic, Dim, Few, Graph, Guard, Guards, Node, Op, Port, Type};

pub use self::sizes::PastLength;
use self::sizes::Sizes;
use super::rebuild::{copy, walk};
use crate::{Builder, Building, Outcome, Val};

/// A value of the new graph, with the shape that it had in the old.
#[derive(Clone)]
struct Padded<'b> {
    value: Val<'b>,
    shape: Few<Dim>,
    /// Whether its padding comes from a cache, whose numbers the caller keeps finite.
    has_finite_padding: bool,
}

impl<'b> Padded<'b> {
    fn new(value: Val<'b>, old: &Type) -> Padded<'b> {
        Padded { value, shape: old.shape.iter().copied().collect(), has_finite_padding: false }
    }

    fn is_padded(&self) -> bool {
        self.shape.iter().any(|size| size.int().is_none())
    }
}

/// The inputs must have fixed shapes, and an output keeps its padding. Each open size must be a
/// bounded one, or else `past`, which must meet the graph's guards at each of its values. In a graph that
/// `is_for_integers`, the greatest or the least of no elements is any number.
pub fn pad_to_bound(
    graph: &Graph,
    past: Option<&PastLength>,
    target: Target,
    is_for_integers: bool,
) -> Outcome<Graph> {
    let b = Builder::new(Building::Optimizing, target);
    let sizes = Sizes::new(&b, past, is_for_integers);
    let input = |port: &Port| {
        let (name, ty) = (&port.name, graph.ty(port.value));
        let has_finite_padding = past.is_some_and(|past| past.caches.contains(name));
        Padded { has_finite_padding, ..Padded::new(b.input(name, ty.clone()), ty) }
    };
    let inputs: Vec<_> = graph.inputs.iter().map(input).collect();
    if let Some(past) = past {
        let index = graph.inputs.iter().position(|port| port.name == past.input);
        let lost = || vec![Diagnostic::internal("the length of the past has no input")];
        sizes.define(past.as_bounded(), inputs[index.ok_or_else(lost)?].value);
    }
    let outputs = padded_graph(&sizes, graph, inputs);
    graph.outputs.iter().zip(outputs).for_each(|(port, output)| b.output(&port.name, output));
    drop(sizes);
    let mut padded = b.finish()?;
    padded.notes.extend(graph.notes.iter().cloned());
    Ok(padded)
}

fn padded_graph<'b>(sizes: &Sizes<'_, 'b>, graph: &Graph, inputs: Vec<Padded<'b>>) -> Vec<Val<'b>> {
    let b = sizes.builder();
    let outputs = walk(b, graph, &graph.uses(), inputs, |_, node, operands| {
        let values: Few<_> = operands.iter().map(|operand| operand.value).collect();
        let mut results = match &node.op {
            _ if values.iter().any(|value| value.is_poison()) => Few::new(),
            _ if node.open_sizes().is_empty() && !operands.iter().any(Padded::is_padded) => {
                copy(b, node, &values, &|region| Ok(region.clone()))?
            }
            Op::Nn(Nn::If | Nn::While) => with_padded_regions(sizes, node, &values).into(),
            &Op::Nn(Nn::DefineSize { size }) => {
                sizes.define(size, values[0]);
                values
            }
            _ => Few::from_elem(checked(sizes, graph, node, operands), 1),
        };
        results.resize_with(node.results.len(), || b.give_up());
        let has_finite_padding = keeps_padding_finite(node, operands);
        let padded = |(value, ty)| Padded { has_finite_padding, ..Padded::new(value, ty) };
        Ok(results.into_iter().zip(&node.results).map(padded).collect())
    });
    outputs
        .expect("regions are copied as they are")
        .into_iter()
        .map(|output| output.value)
        .collect()
}

fn with_padded_regions<'b>(
    sizes: &Sizes<'_, 'b>,
    node: &Node,
    operands: &[Val<'b>],
) -> Vec<Val<'b>> {
    let region = |index: usize, arguments: &[Val<'b>]| {
        let graph = &node.regions[index];
        let inputs = arguments.iter().zip(&graph.inputs);
        let inputs = inputs.map(|(&value, port)| Padded::new(value, graph.ty(port.value)));
        sizes.in_region(|| padded_graph(sizes, graph, inputs.collect()))
    };
    match (&node.op, operands) {
        (Op::Nn(Nn::If), [condition, arguments @ ..]) => {
            sizes.builder().cond_if(*condition, || region(0, arguments), || region(1, arguments))
        }
        _ => sizes.builder().while_loop(
            operands,
            |state| region(0, state)[0],
            |state| region(1, state),
        ),
    }
}

fn keeps_padding_finite(node: &Node, operands: &[Padded]) -> bool {
    let Op::Nn(op) = &node.op else { return false };
    let is_finite = |operand: &Padded| operand.has_finite_padding;
    let only_shrinks = |factor: &Padded| factor.value.is_known(|value| value.float().abs() <= 1.0);
    match (op, operands) {
        (&Nn::Map(Func::Cast { to }), [x]) => is_finite(x) && to.bits() > x.value.dtype().bits(),
        (Nn::Map(Func::Mul), [a, b]) => {
            is_finite(a) && only_shrinks(b) || only_shrinks(a) && is_finite(b)
        }
        (Nn::Pad { .. } | Nn::Map(_), _) => false,
        // The tokens of this step take the place of some of the padding.
        (_, [x, others @ ..]) if op.moves_data() => {
            is_finite(x) && others.iter().all(|other| is_finite(other) || !other.is_padded())
        }
        _ => false,
    }
}

/// The result of a node that has to do with a size. It stops a run if its operands do not fit.
fn checked<'b>(
    sizes: &Sizes<'_, 'b>,
    graph: &Graph,
    node: &Node,
    operands: &[Padded<'b>],
) -> Val<'b> {
    let (mut needs, ty) = (Guards::default(), &node.results[0]);
    if let Op::Nn(op) = &node.op {
        let types: Vec<_> = node.operands.iter().map(|&operand| graph.ty(operand)).collect();
        _ = op.infer_single(&types, &mut needs);
    }
    needs.0.retain(Guard::is_on_bounded_size);
    let operands: Vec<_> =
        operands.iter().map(|x| with_equal_lengths(sizes, x, &needs.0)).collect();
    let result = masks::padded(sizes, node, &operands);
    let result =
        (0..ty.rank()).fold(result, |x, axis| x.with_length(axis, sizes.bound(ty.shape[axis])));
    // A slice of nothing may start anywhere.
    let holds = |guard: &Guard| match guard.or_less {
        true => sizes.holds(guard) | sizes.value(ty.count()).equal(0),
        false => sizes.holds(guard),
    };
    needs
        .0
        .iter()
        .map(holds)
        .reduce(|a, b| a & b)
        .map_or(result, |fits| result.stopping_unless(fits))
}

/// Two sizes that must be equal may have different bounds. Both get the number that one of them is,
/// or else the lesser bound.
fn with_equal_lengths<'b>(sizes: &Sizes<'_, 'b>, x: &Padded<'b>, needs: &[Guard]) -> Padded<'b> {
    let mut x = x.clone();
    for sides in needs.iter().filter(|guard| !guard.or_less).map(|guard| [guard.left, guard.right])
    {
        let number = sides.into_iter().find(|side| side.int().is_some());
        let length = number.unwrap_or_else(|| sizes.bound(sides[0]).min(sizes.bound(sides[1])));
        for axis in (0..x.shape.len())
            .filter(|&axis| x.shape[axis].is_bounded() && sides.contains(&x.shape[axis]))
        {
            x.value = x.value.with_length(axis, length);
        }
    }
    x
}
