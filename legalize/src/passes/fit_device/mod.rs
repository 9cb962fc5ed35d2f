//! Puts integer operators into forms that the target's device has, and that it runs fast.
//!
//! It needs windows and shapes in TOSA's forms, and keeps them so. Results do not change.

mod convolution;
mod emulation;
mod movement;
mod pooling;
mod rescales;

use tosalize_dialects::Graph;
use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::tosa::Device;

use super::rebuild::{Site, rebuild};
use crate::{Outcome, Settings, Val};

pub fn fit_device(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    if *settings.target.device == Device::GENERIC {
        Ok(graph)
    } else {
        rebuild(&graph, settings, &fit)
    }
}

fn fit<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let (op, operands, &x) = (site.op()?, site.operands, site.operands.first()?);
    if x.dtype().is_float() || site.node.results.first()?.sizes().is_none() {
        return None;
    }
    match op {
        Nn::Conv { .. } | Nn::ConvTranspose { .. } => convolution::faster(op, operands),
        Nn::Pool { .. } => pooling::without_padding(op, x),
        &Nn::Reverse { axis } => movement::reverse(x, axis),
        Nn::Transpose { perm } => movement::transpose(x, perm, site.is_only_reader(0)),
        Nn::Slice { start, size, .. } => movement::slice(x, start, size),
        &Nn::Concat { axis } => movement::concat(operands, axis),
        Nn::ArgMax { .. } | Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. } => {
            Some(movement::across_rows(op, x))
        }
        _ => emulation::emulated(op, operands).or_else(|| fused(site, op)),
    }
}

fn fused<'b>(site: &Site<'_, 'b>, op: &Nn) -> Option<Val<'b>> {
    let operands = site.builder.target().device.fuses_rescales.then_some(site.operands)?;
    let hoisted =
        || site.is_only_reader(0).then(|| rescales::beside_its_producer(op, operands, 0))?;
    match op {
        Nn::Rescale { .. } => hoisted()
            .or_else(|| rescales::as_a_product(op, operands))
            .or_else(|| rescales::apart_from_a_concatenation(op, operands)),
        Nn::Table | Nn::Map(Func::Clamp { .. }) => hoisted(),
        Nn::Map(_) => rescales::with_fused_operands(op, operands),
        Nn::Reduce { .. } => rescales::after_the_reshape(op, operands[0]),
        _ => None,
    }
}
