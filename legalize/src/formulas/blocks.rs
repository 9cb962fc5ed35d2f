//! Moving blocks of an image into the batch and back, which is how TensorFlow dilates a convolution.
//! Also the sum of overlapping blocks.

use tosalize_dialects::Dim;
use tosalize_dialects::nn::{Nn, Span};

use crate::Val;

/// `block` is for the axes from 1 on, and `pads` for all.
pub fn space_to_batch<'b>(x: Val<'b>, block: &[Dim], pads: &[[Dim; 2]]) -> Val<'b> {
    to_batch(x.pad(pads, 0), block)
}

/// The inverse of [`space_to_batch`]. A convolution between the two becomes a dilated one.
pub fn batch_to_space<'b>(x: Val<'b>, block: &[Dim], crops: &[[Dim; 2]]) -> Val<'b> {
    let cuts: Vec<_> = crops.iter().map(|pair| pair.map(|crop| -crop)).collect();
    dilated(x, block, &cuts).unwrap_or_else(|| to_space(x, block).pad(&cuts, 0))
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

/// Adds up windows, `[N, C · kernel, positions]`, into `[N, C, image...]`.
pub fn columns_to_image<'b>(x: Val<'b>, window: &[Span], image: &[Dim]) -> Val<'b> {
    let sizes: Vec<_> = window.iter().map(|span| Dim::from(span.size)).collect();
    let counts: Vec<_> = window.iter().zip(image).map(|(span, &size)| span.output(size)).collect();
    let channels = x.dim(1) / sizes.iter().copied().product::<Dim>();
    let blocks = x.regroup(2..3, &counts).regroup(1..2, &[&[channels], &sizes[..]].concat());
    let add_up = |x: Val<'b>, index: usize| {
        x.move_axis(2 + window.len(), index + 3).overlap_add(
            index + 2,
            &window[index],
            image[index],
        )
    };
    (0..window.len()).fold(blocks, add_up)
}
