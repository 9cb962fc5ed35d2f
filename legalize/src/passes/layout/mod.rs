//! Convolution and pooling from NCHW to NHWC, with as few transposes as will do.
//!
//! Each value maps to a tensor and a [`Pending`] permutation. Most operators work on the tensor as
//! it lies, constants absorb permutations, and windows demand NHWC, so a transpose appears only
//! where nothing else will do. Without optimization nothing stays pending, which leaves a
//! transpose on each side of every window.
//!
//! Afterwards every window is NHWC, and every convolution has a bias. Sums may change their order.

mod operators;
mod pending;

use pending::Pending;
use tosalize_dialects::nn::{Layout, Nn, permuted};
use tosalize_dialects::{Few, Graph, Op, Origin, Type};

use super::rebuild::{builder_for, copy, has_op, walk};
use crate::{Outcome, Settings, Val};

/// The axes of an NCHW image, in the order of NHWC.
pub const NHWC: [usize; 4] = [0, 2, 3, 1];

pub fn nchw_to_nhwc(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    match settings.nhwc_io
        || has_op(&graph, |op| matches!(op, Nn::Transpose { .. }) || layout_of(op).is_some())
    {
        true => lay_out(&graph, settings),
        false => Ok(graph),
    }
}

fn lay_out(graph: &Graph, settings: &Settings) -> Outcome<Graph> {
    let (builder, uses) = (builder_for(graph, settings), graph.uses());
    let port_order = |ty: &Type| match settings.nhwc_io && ty.rank() == 4 {
        true => NHWC.to_vec(),
        false => (0..ty.rank()).collect(),
    };
    let inputs = graph.inputs.iter().map(|port| {
        let ty = graph.ty(port.value);
        let order = port_order(ty);
        let input = builder.input(&port.name, Type::new(ty.dtype, permuted(&ty.shape, &order)));
        Pending::new(input, &order)
    });
    let region = |region: &Graph| lay_out(region, &Settings { nhwc_io: false, ..*settings });
    let outputs = walk(&builder, graph, &uses, inputs, |_, node, operands| {
        let result = match &node.op {
            Op::Nn(op) if layout_of(op).is_some() => Some(window_to_nhwc(op, operands)),
            Op::Nn(op) if settings.optimize => operators::in_place(op, operands),
            _ => None,
        };
        Ok(match result {
            Some(result) if settings.optimize => Few::from_iter([result]),
            Some(result) => Few::from_iter([result.logical().into()]),
            None => {
                let operands: Few<_> = operands.iter().map(Pending::logical).collect();
                copy(&builder, node, &operands, &region)?.into_iter().map(Pending::from).collect()
            }
        })
    })?;
    for (port, output) in graph.outputs.iter().zip(outputs) {
        let origin = &graph.producer(port.value).origin;
        builder.set_origin(&if origin.name().is_some() {
            origin.clone()
        } else {
            Origin::new(&port.name, "")
        });
        builder.output(&port.name, output.in_order(&port_order(graph.ty(port.value))));
    }
    builder.finish()
}

fn layout_of(op: &Nn) -> Option<Layout> {
    match *op {
        Nn::Conv { layout, .. } | Nn::ConvTranspose { layout, .. } => Some(layout),
        Nn::Pool { layout, .. } | Nn::Resize { layout, .. } => Some(layout),
        _ => None,
    }
}

/// Weights are laid out like the image, so one permutation takes NCHW to NHWC and OIHW to OHWI.
fn window_to_nhwc<'b>(op: &Nn, operands: &[Pending<'b>]) -> Pending<'b> {
    let (rank, from) = (operands[0].rank(), layout_of(op).unwrap_or(Layout::Nhwc));
    let order: Vec<_> =
        [0].into_iter().chain(from.spatial_axes(rank)).chain([from.channel_axis(rank)]).collect();
    let mut physical: Vec<Val> =
        operands.iter().take(2).map(|operand| operand.in_order(&order)).collect();
    let builder = physical[0].builder;
    if let (Some(accumulation), &[x, weights]) = (op.accumulation(), &physical[..]) {
        let dtype = accumulation.result_dtype(x.dtype(), weights.dtype()).unwrap_or(x.dtype());
        physical.push(
            operands
                .get(2)
                .map_or_else(|| builder.full(dtype, &[weights.dim(0)], 0), Pending::logical),
        );
    }
    let mut op = op.clone();
    if let Nn::Conv { layout, .. }
    | Nn::ConvTranspose { layout, .. }
    | Nn::Pool { layout, .. }
    | Nn::Resize { layout, .. } = &mut op
    {
        *layout = Layout::Nhwc;
    }
    Pending::new(builder.apply(op, &physical), &order)
}
