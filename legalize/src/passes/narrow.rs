//! Replaces the types that TOSA 1.0 cannot compute in: 64-bit ones by 32-bit ones, and 4-bit
//! integers by 8-bit ones.
//!
//! A constant that does not fit is an error, unless only its order against the data matters. An
//! operator that could overflow 32 bits gets a check, which stops a run in our interpreter.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Diagnostic, Graph, Node, Op, Scalar, Type, problem};

use super::rebuild::{Site, has_dtype, rebuild_retyped};
use crate::{Outcome, Settings, Val};

pub fn narrow_64_bit_types(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    if !has_dtype(&graph, |dtype| held_in(dtype) != dtype) {
        return Ok(graph);
    }
    let graph = rebuild_retyped(&graph, settings, held_in, &narrow)?;
    let problems = too_wide_outputs(&graph);
    if problems.is_empty() { Ok(graph) } else { Err(problems) }
}

fn held_in(dtype: DType) -> DType {
    match dtype {
        DType::I4 => DType::I8,
        DType::U4 => DType::U8,
        _ => dtype.narrowed(),
    }
}

fn fits(value: Scalar, dtype: DType) -> bool {
    match value {
        Scalar::Int(value) => dtype.holds(value),
        Scalar::Float(value) => !value.is_finite() || (value as f32).is_finite(),
    }
}

/// A lone number that rounds to zero, such as an epsilon. Among many weights, one does no harm.
fn vanishes(value: Scalar) -> bool {
    value.float() != 0.0 && value.float() as f32 == 0.0
}

fn too_wide(value: Option<Scalar>, dtype: DType) -> Diagnostic {
    let value = value.map_or_else(String::new, |value| format!(" {value}"));
    problem!(Unsupported, "the {dtype} constant{value} does not fit {}, and TOSA 1.0 has no 64-bit types", held_in(dtype))
        .remedy("export the model with values that fit 32 bits, or cut the graph before this node with --output-node")
}

fn first_misfit(constant: &tosalize_dialects::Constant) -> Option<Scalar> {
    let values = constant.unbroadcast().tensor();
    values
        .scalars()
        .find(|&value| !fits(value, held_in(constant.dtype())))
        .or_else(|| constant.uniform())
}

fn too_wide_outputs(graph: &Graph) -> Vec<Diagnostic> {
    let own = graph.outputs.iter().filter_map(|port| {
        let constant = graph
            .constant(port.value)
            .filter(|constant| held_in(constant.dtype()) != constant.dtype())?;
        let problem = too_wide(first_misfit(constant), constant.dtype())
            .at(&graph.producer(port.value).origin);
        Some(problem.about(format_args!("output {:?}", port.name)))
    });
    own.chain(graph.nodes().flat_map(|(_, node)| &node.regions).flat_map(too_wide_outputs))
        .collect()
}

fn narrow<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let b = site.builder;
    let op = match &site.node.op {
        // One that does not fit stays wide, for its readers to deal with.
        Op::Const(constant) => {
            let to = held_in(constant.dtype());
            let changes = to != constant.dtype()
                && constant.all(|value| fits(value, to))
                && !constant.uniform().is_some_and(vanishes);
            return changes.then(|| b.constant(constant.clone()).cast(to));
        }
        Op::Dims(dims) => {
            return Some(b.dims(
                held_in(site.node.results[0].dtype),
                &site.node.results[0].sizes()?,
                dims,
            ));
        }
        Op::Nn(op) => op,
        _ => return None,
    };
    if let Some(side) =
        site.operands.iter().position(|operand| held_in(operand.dtype()) != operand.dtype())
    {
        let wide = site.operands[side];
        let refuse =
            || b.fail(too_wide(wide.constant().as_ref().and_then(first_misfit), wide.dtype()));
        return Some(against_wide_constant(op, site.operands, side).unwrap_or_else(refuse));
    }
    let old = site.node.results.first()?.dtype;
    let new = held_in(old);
    if old.is_integer() && old.bits() == 64 && may_overflow(op, site) {
        let wide = (0..site.operands.len()).map(|operand| site.old_dtype(operand)).collect();
        b.push(
            Node::new(Op::OverflowCheck { op: Box::new(op.clone()), wide }, &[], None::<Type>),
            site.operands,
        );
    }
    let x = *site.operands.first()?;
    Some(match *op {
        _ if new == old => return None,
        Nn::Map(Func::Cast { .. }) if old.bits() == 4 => (x.cast(new) << 4) >> 4,
        Nn::Map(Func::Cast { .. }) => x.cast(new),
        Nn::Map(Func::Saturate { .. }) => x.map(Func::Saturate { to: new }),
        Nn::Map(Func::Clamp { min, .. }) if min.float() > 0.0 && vanishes(min) => {
            b.fail(too_wide(Some(min), old))
        }
        Nn::Map(Func::Clamp { min, max }) => match (bound(min, new, -1.0), bound(max, new, 1.0)) {
            (Some(min), Some(max)) => x.clamp(min, max),
            (None, _) => b.fail(too_wide(Some(min), old)),
            (_, None) => b.fail(too_wide(Some(max), old)),
        },
        Nn::Pad { value, .. } if !fits(value, new) => b.fail(too_wide(Some(value), old)),
        Nn::Pad { ref pads, value } => x.pad(pads, value),
        _ => return None,
    })
}

/// A bound of a clamp. One that is out of range on its own side never takes effect.
fn bound(value: Scalar, dtype: DType, side: f64) -> Option<Scalar> {
    let open = if side < 0.0 { Scalar::lowest(dtype) } else { Scalar::highest(dtype) };
    if fits(value, dtype) { Some(value) } else { (value.float() * side > 0.0).then_some(open) }
}

fn may_overflow(op: &Nn, site: &Site) -> bool {
    use Func::*;
    match *op {
        Nn::Map(Cast { to } | Saturate { to }) => {
            let from = held_in(site.old_dtype(0));
            from.is_float()
                || !(to.narrowed().holds(from.range().0) && to.narrowed().holds(from.range().1))
        }
        Nn::Map(Not) => site.old_dtype(0).is_unsigned(),
        Nn::Map(func) => {
            matches!(func, Add | Sub | Mul | Div | Neg | Abs | ShiftLeft | ShiftRightLogical)
        }
        Nn::Reduce { kind, .. } => kind == Reduction::Sum,
        _ => false,
    }
}

/// Compares, bounds or divides data that fits 32 bits by a constant that does not.
fn against_wide_constant<'b>(op: &Nn, operands: &[Val<'b>], side: usize) -> Option<Val<'b>> {
    let (&Nn::Map(func), &[_, _]) = (op, operands) else { return None };
    let (wide, data) = (operands[side], operands[1 - side]);
    let dtype = data.dtype();
    let (least, most) = match dtype.is_float() {
        true => (Scalar::from(f32::MIN), Scalar::from(f32::MAX)),
        false => (Scalar::lowest(dtype), Scalar::highest(dtype)),
    };
    // A float beyond the range rounds to an infinity, and one that vanishes is kept off zero.
    let is_tiny = wide.uniform().is_some_and(vanishes);
    let nearest = match dtype.is_float() {
        true if is_tiny => wide.sign().cast(dtype) * f32::MIN_POSITIVE,
        true => wide.cast(dtype),
        false => wide.clamp(least, most).cast(dtype),
    };
    if matches!(func, Func::Div | Func::Rem) {
        let is_vast = |value: Scalar| value.int().abs() > -least.int().min(-most.int());
        let result = if func == Func::Div { data.like(0) } else { data };
        return (dtype.is_integer() && side == 1 && wide.is_known(is_vast))
            .then(|| result.broadcast_to(&data.shape()).broadcast_to(&wide.shape()));
    }
    let plain = if side == 0 { nearest.zip(func, data) } else { data.zip(func, nearest) };
    let (above, below) = (wide.greater(most), wide.less(least));
    let (wins, loses) = if side == 0 { (above, below) } else { (below, above) };
    let never = |side: Val| side.is_known(|value| value.int() == 0);
    match func {
        Func::Min | Func::Max if is_tiny => None,
        Func::Min if never(below) => Some(plain),
        Func::Max if never(above) => Some(plain),
        Func::Equal | Func::Greater | Func::GreaterEqual if dtype.is_float() => Some(plain),
        Func::Equal => Some(plain & !(above | below)),
        Func::Greater | Func::GreaterEqual => Some((plain | wins) & !loses),
        _ => None,
    }
}
