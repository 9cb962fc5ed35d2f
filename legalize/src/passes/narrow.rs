//! Replaces the types that the target cannot compute in: 64-bit ones by 32-bit ones, and 4-bit
//! integers by 8-bit ones. With the extension int64, 64-bit integers stay.
//!
//! It needs the integers that may not fit to have been split. Index arithmetic, which is only
//! assumed to fit, gets a check that stops a run in our interpreter. f64 is rounded to f32, and a
//! constant beyond its range is an error, unless only its order against the data matters.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{
    DType, Diagnostic, Graph, Node, Op, Remedy, Scalar, Type, problem, remedy,
};

use super::rebuild::{Retype, Site, has_dtype, rebuild_retyped};
use crate::{Outcome, Settings, Val};

pub fn narrow_64_bit_types(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    if !has_dtype(&graph, |dtype| settings.target.held_in(dtype) != dtype) {
        return Ok(graph);
    }
    let held = |dtype| settings.target.held_in(dtype);
    let graph = rebuild_retyped(&graph, settings, &held, &in_held_types)?;
    let problems = too_wide_outputs(&graph, &held);
    if problems.is_empty() { Ok(graph) } else { Err(problems) }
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

pub(super) fn too_wide(value: Option<Scalar>, dtype: DType) -> Diagnostic {
    let value = value.map_or_else(String::new, |value| format!(" {value}"));
    problem!(
        Unsupported,
        "the {dtype} constant{value} does not fit {}, and TOSA 1.0 has no 64-bit types",
        dtype.held_in()
    )
    .remedy(remedy![
        if dtype.is_integer() { "allow the extension int64, " } else { "" },
        "export the model with values that fit 32 bits, or ",
        Remedy::cut_graph()
    ])
}

fn first_misfit(constant: &tosalize_dialects::Constant) -> Option<Scalar> {
    let values = constant.unbroadcast().tensor();
    values
        .scalars()
        .find(|&value| !fits(value, constant.dtype().held_in()))
        .or_else(|| constant.uniform())
}

fn too_wide_outputs(graph: &Graph, held: Retype) -> Vec<Diagnostic> {
    let outermost = graph.outputs.iter().filter_map(|port| {
        let constant = graph
            .constant(port.value)
            .filter(|constant| held(constant.dtype()) != constant.dtype())?;
        let problem = too_wide(first_misfit(constant), constant.dtype())
            .at(&graph.producer(port.value).origin);
        Some(problem.about(format_args!("output {:?}", port.name)))
    });
    outermost
        .chain(
            graph
                .nodes()
                .flat_map(|(_, node)| &node.regions)
                .flat_map(|region| too_wide_outputs(region, held)),
        )
        .collect()
}

fn in_held_types<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let b = site.builder;
    let held = |dtype| b.target().held_in(dtype);
    let op = match &site.node.op {
        // One that does not fit stays wide, for its readers to deal with.
        Op::Const(constant) => {
            let to = held(constant.dtype());
            let changes = to != constant.dtype()
                && constant.all(|value| fits(value, to))
                && !constant.uniform().is_some_and(vanishes);
            return changes.then(|| b.constant(constant.clone()).cast(to));
        }
        Op::Dims(dims) => {
            return Some(b.dims(
                held(site.node.results[0].dtype),
                &site.node.results[0].sizes()?,
                dims,
            ));
        }
        Op::Nn(op) => op,
        _ => return None,
    };
    if let Some(side) =
        site.operands.iter().position(|operand| held(operand.dtype()) != operand.dtype())
    {
        let wide = site.operands[side];
        let refuse =
            || b.fail(too_wide(wide.constant().as_ref().and_then(first_misfit), wide.dtype()));
        return Some(against_wide_constant(op, site.operands, side).unwrap_or_else(refuse));
    }
    let old = site.node.results.first()?.dtype;
    let new = held(old);
    if old.is_integer() && old.bits() > new.bits() && may_overflow(op, site) {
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
        Nn::Map(Func::Cast { .. }) => {
            if x.dtype().bits() == 64 {
                b.note("TOSA has no f64, so 64-bit integers that are cast to it keep only 24 bits");
            }
            x.cast(new)
        }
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
            let from = site.old_dtype(0).held_in();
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

/// Compares or bounds f32 data by an f64 constant that f32 cannot hold.
fn against_wide_constant<'b>(op: &Nn, operands: &[Val<'b>], side: usize) -> Option<Val<'b>> {
    let (&Nn::Map(func), &[_, _]) = (op, operands) else { return None };
    let (wide, data) = (operands[side], operands[1 - side]);
    if data.dtype() != DType::F32 {
        return None;
    }
    // One beyond the range rounds to an infinity, and one that vanishes is kept off zero.
    let is_tiny = wide.uniform().is_some_and(vanishes);
    let nearest = match is_tiny {
        true => wide.sign().cast(DType::F32) * f32::MIN_POSITIVE,
        false => wide.cast(DType::F32),
    };
    let keeps_result = match func {
        Func::Min => !is_tiny && wide.is_known(|value| value.float() >= f32::MIN.into()),
        Func::Max => !is_tiny && wide.is_known(|value| value.float() <= f32::MAX.into()),
        _ => matches!(func, Func::Equal | Func::Greater | Func::GreaterEqual),
    };
    keeps_result.then(|| if side == 0 { nearest.zip(func, data) } else { data.zip(func, nearest) })
}
