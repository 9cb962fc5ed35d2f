//! Fuses quantized graphs into integer-only ones.
//!
//! Every float value that comes from a Dequantize also has an integer form: a [`Curve`]
//! while it is a function of one 8-bit tensor, and [`Fixed`] point after that. A Quantize takes the
//! integer form, and the float operators die. Where no form reaches it, or its error bound exceeds
//! half a step, they stay.
//!
//! It needs NHWC windows. A table gives the very values of the float graph. RESCALE rounds ties up
//! and fixed point has its error, so other results may differ by one step.

mod arithmetic;
mod curve;
mod fixed;
mod interface;
mod leftovers;
mod operators;
mod products;

use curve::Curve;
use fixed::Fixed;
pub use interface::quantize_interface;
pub use leftovers::QuantizedCore;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Few, Graph, Node, Op, Port};

use super::rebuild::{builder_for, copy, has_op, walk};
use crate::{Outcome, Settings, Val};

/// What the integers of a quantized tensor stand for: `(q − zero_point) · scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    pub scale: f64,
    pub zero_point: i32,
}

impl Quantization {
    /// If there is one known, positive scale and one known zero point.
    fn of(scale: Val, zero_point: Val) -> Option<Quantization> {
        let scale = scale.uniform()?.float();
        (scale > 0.0 && scale.is_finite()).then_some(Quantization {
            scale,
            zero_point: zero_point.uniform()?.int().try_into().ok()?,
        })
    }
}

/// A value of the new graph, and how to get it from integers.
#[derive(Clone)]
struct Operand<'b> {
    value: Val<'b>,
    form: Option<Form<'b>>,
}

#[derive(Clone)]
enum Form<'b> {
    Curve(Curve<'b>),
    Fixed(Fixed<'b>),
    /// A concatenation whose parts have not been brought to one scale yet.
    Parts(Vec<Operand<'b>>, usize),
}

pub fn fuse_quantization(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let dequantizes = has_op(&graph, |op| *op == Nn::Map(Func::Dequantize));
    if settings.optimize && dequantizes && has_known_target(&graph) {
        fuse(&graph, settings)
    } else {
        Ok(graph)
    }
}

/// Whether some Quantize has a constant scale, which none has after dynamic quantization.
fn has_known_target(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| match node.op {
        Op::Nn(Nn::Map(Func::Quantize { .. })) => graph.constant(node.operands[1]).is_some(),
        _ => node.regions.iter().any(has_known_target),
    })
}

fn fuse(graph: &Graph, settings: &Settings) -> Outcome<Graph> {
    let (builder, depths) = (builder_for(graph, settings), depths(graph));
    let input = |port: &Port| builder.input(&port.name, graph.ty(port.value).clone()).into();
    let inputs = graph.inputs.iter().map(input);
    let outputs = walk(&builder, graph, &graph.uses(), inputs, |_, node, operands: &[Operand]| {
        let mut operands = operands.to_vec();
        if is_longer_branch_first(node, &depths)
            && operands.iter().all(|operand| operand.form.is_some())
        {
            operands.reverse();
        }
        let plain: Few<_> = operands.iter().map(|operand| operand.value).collect();
        let results = copy(&builder, node, &plain, &|region| fuse(region, settings))?;
        Ok(match (&node.op, &results[..]) {
            (Op::Nn(op), &[value]) if node.regions.is_empty() && !value.is_poison() => {
                Few::from_iter([with_integer_form(op, &operands, value)])
            }
            _ => results.into_iter().map(Operand::from).collect(),
        })
    })?;
    for (port, output) in graph.outputs.iter().zip(outputs) {
        builder.output(&port.name, output.value);
    }
    builder.finish()
}

/// For each node, the length of the longest path to it.
fn depths(graph: &Graph) -> Vec<u32> {
    let mut depths = vec![0; graph.node_count()];
    for (id, node) in graph.nodes() {
        depths[id.index()] =
            node.operands.iter().map(|operand| depths[operand.node.index()] + 1).max().unwrap_or(0);
    }
    depths
}

/// Vela computes the second operand of a sum first, and the longer branch of a residual block is
/// the one that needs the fast memory to itself. The other way round, ResNet-18 does not fit.
fn is_longer_branch_first(node: &Node, depths: &[u32]) -> bool {
    let depth = |operand: usize| depths[node.operands[operand].node.index()];
    node.op == Op::Nn(Nn::Map(Func::Add)) && depth(0) > depth(1)
}

fn with_integer_form<'b>(op: &Nn, operands: &[Operand<'b>], value: Val<'b>) -> Operand<'b> {
    let &Nn::Map(Func::Quantize { to: to @ (DType::I8 | DType::U8), ties_up }) = op else {
        return Operand { value, form: operators::form_of(op, operands, value) };
    };
    let Some(declared) = Quantization::of(operands[1].value, operands[2].value)
        .filter(|_| value.constant().is_none())
    else {
        return value.into();
    };
    // Everything is computed in i8, and an unsigned tensor is that plus 128.
    let target = Quantization {
        zero_point: declared.zero_point - if to == DType::U8 { 128 } else { 0 },
        ..declared
    };
    let (b, x) = (value.builder, &operands[0]);
    let in_float = |x: Val<'b>| {
        b.apply(
            Nn::Map(Func::Quantize { to: DType::I8, ties_up }),
            &[x, x.like(target.scale), b.scalar(DType::I8, target.zero_point)],
        )
    };
    let q = x
        .quantized(target, &in_float)
        .unwrap_or_else(|| in_float(x.value))
        .broadcast_to(&value.shape());
    let curve = Curve::of_integers(q, to);
    Operand {
        value: if to == DType::U8 { q.cast(to) ^ 0x80 } else { q },
        form: Some(Form::Curve(curve)),
    }
}

impl<'b> From<Val<'b>> for Operand<'b> {
    fn from(value: Val<'b>) -> Operand<'b> {
        Operand { value, form: None }
    }
}

impl<'b> Operand<'b> {
    /// In i8, without floats. `in_float` is the same quantization, to be applied to constants.
    fn quantized(
        &self,
        target: Quantization,
        in_float: &dyn Fn(Val<'b>) -> Val<'b>,
    ) -> Option<Val<'b>> {
        match &self.form {
            _ if self.value.is_constant() => Some(in_float(self.value)),
            Some(Form::Curve(curve)) => Some(curve.with_values(in_float(curve.values))?.look_up()),
            Some(Form::Parts(parts, axis)) => {
                let parts = parts
                    .iter()
                    .map(|part| part.quantized(target, in_float))
                    .collect::<Option<Vec<_>>>()?;
                Some(self.value.builder.concat(&parts, *axis))
            }
            _ => self.fixed()?.quantized(target),
        }
    }

    /// The value, as a plain constant if it is a single quantized one.
    fn folded(&self) -> Val<'b> {
        let is_single = self
            .value
            .dequantized_constant()
            .is_some_and(|parts| parts.iter().all(|part| part.uniform().is_some()));
        is_single
            .then(|| fixed::reals(self.value))
            .flatten()
            .map_or(self.value, |real| self.value.like(real.get(0)))
    }

    fn curve(&self) -> Option<Curve<'b>> {
        match (&self.form, self.value.dtype()) {
            (Some(Form::Curve(curve)), _) => Some(*curve),
            (_, dtype @ (DType::I8 | DType::U8)) if self.value.constant().is_none() => {
                Some(Curve::of_integers(self.value.centred(), dtype))
            }
            _ => None,
        }
    }

    fn fixed(&self) -> Option<Fixed<'b>> {
        match &self.form {
            _ if !self.value.dtype().is_float() => None,
            Some(Form::Curve(curve)) => curve.fixed(),
            Some(Form::Fixed(fixed)) => Some(fixed.clone()),
            Some(Form::Parts(parts, axis)) => {
                let parts = parts.iter().map(Operand::fixed).collect::<Option<Vec<_>>>()?;
                Fixed::joined(&parts, f64::max, |parts| self.value.builder.concat(parts, *axis))
            }
            None => Fixed::of_constant(self.value),
        }
    }
}
