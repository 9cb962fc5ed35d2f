//! Moving blocks of an image into the batch and back, which is how TensorFlow dilates a convolution.

use tosalize_dialects::nn::{Nn, Span};
use tosalize_dialects::{Dim, Result, ensure};
use tosalize_legalize::Val;

use super::arrays::pairs;
use crate::import::node::Node;
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[
    one("BatchToSpace", 1, |n| batch_to_space(n, &[n.size("block_size", None)?.into(); 2], 1)),
    one("BatchToSpaceND", 1, |n| batch_to_space(n, &n.dims(1)?, 2)),
    one("SpaceToBatch", 1, |n| space_to_batch(n, &[n.size("block_size", None)?.into(); 2], 1)),
    one("SpaceToBatchND", 1, |n| space_to_batch(n, &n.dims(1)?, 2)),
];

/// The pads or crops of every axis, from an input that has those of the block's.
fn margins(n: &Node, block: &[Dim], input: usize) -> Result<Vec<[Dim; 2]>> {
    let mut margins = pairs(n, input)?;
    ensure!(
        margins.len() == block.len()
            && block.len() < n.x().rank()
            && block.iter().all(|size| Dim::ZERO.below(*size)),
        "its block does not suit {}",
        n.x().ty()
    );
    margins.insert(0, [Dim::ZERO; 2]);
    margins.resize(n.x().rank(), [Dim::ZERO; 2]);
    Ok(margins)
}

fn space_to_batch<'b>(n: &Node<'_, 'b>, block: &[Dim], pads: usize) -> Result<Val<'b>> {
    Ok(to_batch(n.x().pad(&margins(n, block, pads)?, 0), block))
}

fn batch_to_space<'b>(n: &Node<'_, 'b>, block: &[Dim], crops: usize) -> Result<Val<'b>> {
    let cuts: Vec<_> =
        margins(n, block, crops)?.iter().map(|pair| pair.map(|crop| -crop)).collect();
    Ok(dilated(n.x(), block, &cuts).unwrap_or_else(|| to_space(n.x(), block).pad(&cuts, 0)))
}

fn to_batch<'b>(x: Val<'b>, block: &[Dim]) -> Val<'b> {
    let to_front = |x: Val<'b>, index: usize| {
        let axis = 2 * index + 1;
        x.regroup(axis..axis + 1, &[x.dim(axis) / block[index], block[index]])
            .move_axis(axis + 1, index)
    };
    (0..block.len()).fold(x, to_front).merge(0..block.len() + 1)
}

fn to_space<'b>(x: Val<'b>, block: &[Dim]) -> Val<'b> {
    let batch = x.dim(0) / block.iter().copied().product::<Dim>();
    let from_front =
        |x: Val<'b>, _| x.move_axis(0, block.len() + 1).merge(block.len()..block.len() + 2);
    (0..block.len()).fold(x.regroup(0..1, &[block, &[batch]].concat()), from_front)
}

/// The image that [`to_batch`] made this of, if it did.
fn image_behind<'b>(x: Val<'b>, block: &[Dim]) -> Option<Val<'b>> {
    let moves = |op: &Nn| matches!(op, Nn::Reshape { .. } | Nn::Transpose { .. });
    let shape = to_space(x, block).shape();
    std::iter::successors(Some(x), |x| Some(x.produced_by(moves)?.1[0]))
        .take(2 * block.len() + 2)
        .map(|earlier| earlier.reshape(&shape))
        .find(|&image| to_batch(image, block).is_same(x))
}

/// A convolution without strides or padding over the blocks of an image is one over the image,
/// dilated by the block. Cutting its result is cutting the image.
fn dilated<'b>(y: Val<'b>, block: &[Dim], cuts: &[[Dim; 2]]) -> Option<Val<'b>> {
    // A sequence is convolved as an image of one row.
    let rows = usize::from(y.rank() == 3);
    let lift = |x: Val<'b>| if rows == 1 { x.unsqueeze(1) } else { x };
    let lower = |x: Val<'b>| x.squeeze(&[1][..rows]);
    let (Nn::Conv { layout, window, groups, accumulation }, mut operands) =
        lift(y).produced_by(|op| matches!(op, Nn::Conv { .. }))?
    else {
        return None;
    };
    let rank = window.len() + 2;
    let step = |axis: usize| {
        axis.checked_sub(1 + rows).and_then(|axis| block.get(axis).copied()).unwrap_or(Dim::ONE)
    };
    let channels = layout.channel_axis(rank);
    let keeps_channels =
        channels > rows && step(channels) == 1 && cuts[channels - rows] == [Dim::ZERO; 2];
    if !keeps_channels || rows == 1 && operands[0].dim(1) != 1 {
        return None;
    }
    let dilate = |(span, axis): (&Span, usize)| {
        let is_plain =
            span.stride == 1 && span.dilation == 1 && span.before == 0 && span.after == 0;
        Some(Span { dilation: step(axis).size().filter(|_| is_plain)?, ..*span })
    };
    let window = window.iter().zip(layout.spatial_axes(rank)).map(dilate).collect::<Option<_>>()?;
    let image = image_behind(lower(operands[0]), block)?;
    let (image, pads) = match image
        .produced_by(|op| matches!(op, Nn::Pad { value, .. } if value.float() == 0.0))
    {
        Some((Nn::Pad { pads, .. }, inner)) => (
            inner[0],
            pads.iter().zip(cuts).map(|(pad, cut)| [pad[0] + cut[0], pad[1] + cut[1]]).collect(),
        ),
        _ => (image, cuts.to_vec()),
    };
    operands[0] = lift(image.pad(&pads, 0));
    Some(lower(y.builder.apply(Nn::Conv { layout, window, groups, accumulation }, &operands)))
}
