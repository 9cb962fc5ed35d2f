//! The operators that sum products of i8 in i32, exactly.

use tosalize_dialects::nn::{Layout, Nn, Span};
use tosalize_dialects::{DType, Dim, Tensor};

use super::fixed::{Channel, MOST_STEPS, reals};
use super::{Fixed, Followed};
use crate::Val;

/// A convolution or a matrix product. The second operand may have a scale for each output channel.
pub fn product<'b>(op: &Nn, operands: &[Followed<'b>]) -> Option<Fixed<'b>> {
    let (x, weights) = (operands[0].fixed()?, operands[1].fixed().filter(Fixed::is_exact_i8)?);
    let bias = operands.get(2).map_or(Some(None), |bias| reals(bias.value).map(Some))?;
    let last = weights.q.rank() - 1;
    let is_dense = matches!(op, Nn::MatMul { .. })
        && weights.q.constant().is_some()
        && weights.q.count(0..last - 1) == 1;
    if !is_dense || weights.channels.len() > 1 && weights.axis != last {
        return sums_of_products(op, &x, &weights, bias);
    }
    // NPUs compress and stream the weights of a convolution, but not the operand of a MATMUL.
    let (depth, columns) = (weights.q.dim(last - 1), weights.q.dim(last));
    let pixels = x.with(x.q.reshape(&[Dim::ONE, x.q.count(0..last), Dim::ONE, depth]));
    let filters = Fixed {
        axis: 0,
        ..weights.with(weights.q.transposed().reshape(&[columns, Dim::ONE, Dim::ONE, depth]))
    };
    let op = Nn::Conv {
        layout: Layout::Nhwc,
        window: vec![Span::default(); 2],
        groups: 1,
        zero_points: [0; 2],
    };
    let sums = sums_of_products(&op, &pixels, &filters, None)?;
    Some(Fixed { q: sums.q.regroup(0..3, &x.q.shape()[..last]), axis: last, ..sums })
}

fn sums_of_products<'b>(
    op: &Nn,
    x: &Fixed<'b>,
    weights: &Fixed<'b>,
    bias: Option<Tensor>,
) -> Option<Fixed<'b>> {
    let (input, b, last) = (x.plain()?, x.q.builder, x.q.rank() - 1);
    let outputs = if matches!(op, Nn::MatMul { .. }) { last } else { 0 };
    if weights.channels.len() > 1 && weights.axis != outputs {
        return None;
    }
    let multiply = |weights: Val<'b>, zero: i8, bias: Option<Val<'b>>| {
        let mut op = op.clone();
        if let Nn::Conv { zero_points, .. }
        | Nn::ConvTranspose { zero_points, .. }
        | Nn::MatMul { zero_points } = &mut op
        {
            *zero_points = [input.zero, zero];
        }
        let bias = (outputs == 0).then(|| bias.unwrap_or(b.full(DType::I32, &[weights.dim(0)], 0)));
        b.apply(op, &[x.q, weights].into_iter().chain(bias).collect::<Vec<_>>())
    };
    let terms =
        weights.q.count(if outputs == 0 { 1..last + 1 } else { last - 1..last }).int()? as f64;
    let channel = |own: &Channel, steps: f64| Channel {
        scale: input.scale * own.scale,
        zero: 0,
        most: input.most * own.scale * steps,
    };
    if 255.0 * 255.0 * terms > MOST_STEPS {
        return None;
    }
    let mut channels: Vec<_> =
        weights.channels.iter().map(|own| channel(own, own.steps() * terms)).collect();
    // Reading the weights for a closer bound takes time, and only a vast bias needs it.
    let is_tight = |bias: &Tensor| {
        bias.scalars()
            .zip(channels.iter().cycle())
            .any(|(real, own)| real.float().abs() / own.scale > own.room())
    };
    if let Some(sizes) =
        bias.as_ref().is_some_and(is_tight).then(|| filter_sizes(weights, outputs)).flatten()
    {
        channels = sizes
            .iter()
            .zip(weights.channels.iter().cycle())
            .map(|(&size, own)| channel(own, size))
            .collect();
    }
    let (channels, bias, error) = biased(channels, bias.as_ref(), b)?;
    let zeros: Vec<_> = weights.channels.iter().map(|channel| channel.zero).collect();
    if zeros.iter().all(|&zero| zero == zeros[0]) {
        let bias = bias.map(|bias| bias.broadcast_to(&[weights.q.dim(0)]));
        return Some(Fixed::new(multiply(weights.q, zeros[0], bias), channels, last, error));
    }
    // TOSA has one zero point, so different ones multiply the sum of each window.
    let ones = weights.q.like(1).broadcast_to(&weights.q.shape());
    let is_grouped =
        matches!(op, Nn::Conv { groups: 2.., .. } | Nn::ConvTranspose { groups: 2.., .. });
    let windows = multiply(if is_grouped { ones } else { ones.narrow(outputs, 0, 1) }, 0, None);
    let sums = multiply(weights.q, 0, None)
        - windows * b.vector(DType::I32, zeros.into_iter().map(i32::from));
    Some(Fixed::new(bias.map_or(sums, |bias| sums + bias), channels, last, error))
}

/// For each output channel, the sum of the sizes of its weights, in steps.
fn filter_sizes(weights: &Fixed, outputs: usize) -> Option<Vec<f64>> {
    let rows = weights.q.move_axis(outputs, 0).constant()?.tensor();
    let size = |(row, channel): (&[i8], &Channel)| {
        row.iter().map(|&q| f64::from(q.abs_diff(channel.zero))).sum()
    };
    Some(
        rows.elements::<i8>()
            .chunks(rows.len() / rows.shape()[0])
            .zip(weights.channels.iter().cycle())
            .map(size)
            .collect(),
    )
}

/// The channels once a vector is added, that vector in their steps, and the error of rounding it.
/// Quantizers give a dead channel a bias at the very end of i32, which is cut back to leave room.
fn biased<'b>(
    channels: Vec<Channel>,
    bias: Option<&Tensor>,
    b: &'b crate::Builder,
) -> Option<(Vec<Channel>, Option<Val<'b>>, f64)> {
    let reals = bias.map_or(vec![0.0], Tensor::floats);
    let pairs =
        || channels.iter().cycle().zip(reals.iter().cycle()).take(channels.len().max(reals.len()));
    let steps: Vec<_> = pairs()
        .map(|(channel, real)| {
            (real / channel.scale).round().clamp(-channel.room(), channel.room())
        })
        .collect();
    let error = pairs()
        .zip(&steps)
        .map(|((channel, real), steps)| (real - steps * channel.scale).abs())
        .fold(0.0, f64::max);
    let mut grown: Vec<_> = pairs()
        .zip(&steps)
        .map(|((channel, _), steps)| Channel {
            most: channel.most + steps.abs() * channel.scale,
            ..*channel
        })
        .collect();
    if channels.len() == 1 {
        grown = grown.into_iter().max_by(|a, b| a.most.total_cmp(&b.most)).into_iter().collect();
    }
    reals
        .iter()
        .all(|real| real.is_finite())
        .then(|| (grown, bias.map(|_| b.vector(DType::I32, steps)), error))
}

/// Makes a constant along the last axis the bias of the convolution that gives these sums.
pub fn with_bias<'b>(x: Fixed<'b>, bias: &Tensor) -> Option<Fixed<'b>> {
    let sums =
        x.q.produced_by(|op| matches!(op, Nn::Reshape { .. })).map_or(x.q, |(_, inner)| inner[0]);
    let (op, operands) = sums.produced_by(|op| matches!(op, Nn::Conv { .. }))?;
    let is_last = |x: Val| x.rank() > 0 && x.dim(x.rank() - 1) == bias.len() as i64;
    let is_vector = bias.shape().last() == Some(&bias.len()) && is_last(x.q) && is_last(sums);
    if !is_vector || x.is_clamped() || x.channels.len() > 1 && x.axis + 1 != x.q.rank() {
        return None;
    }
    let (channels, steps, error) = biased(x.channels, Some(bias), sums.builder)?;
    let q = sums
        .builder
        .apply(op, &[operands[0], operands[1], operands[2] + steps?])
        .reshape(&x.q.shape());
    Some(Fixed::new(q, channels, x.axis, x.error + error))
}

/// A depthwise convolution with ones gives the exact sum, where AVG_POOL2D would round it at the
/// input's scale. Windows that reach into the padding are then weighted up.
pub fn average<'b>(x: &Fixed<'b>, window: &[Span]) -> Option<Fixed<'b>> {
    let (input, b, last) = (x.plain()?, x.q.builder, x.q.rank() - 1);
    let (channels, kernel) = (x.q.dim(last), window.iter().map(|span| Dim::from(span.size)));
    let ones = b.full(
        DType::I8,
        &[channels].into_iter().chain(kernel).chain([Dim::ONE]).collect::<Vec<_>>(),
        1,
    );
    let count = ones.count(1..last).int()? as f64;
    let op = Nn::Conv {
        layout: Layout::Nhwc,
        window: window.to_vec(),
        groups: channels.size()?,
        zero_points: [input.zero, 0],
    };
    let sums = Fixed::wide(
        b.apply(op, &[x.q, ones, b.full(DType::I32, &[channels], 0)]),
        input.scale,
        input.most * count,
        0.0,
    );
    let cells = window.iter().zip(1..).fold(b.scalar(DType::F64, 1), |cells, (span, axis)| {
        cells
            * b.full(DType::F64, &[x.q.dim(axis)], 1)
                .frames(0, span, 0)
                .sum([1])
                .placed(axis, last + 2)
                .squeeze(&[last + 1])
    });
    match cells.uniform() {
        _ if 255.0 * count > MOST_STEPS => None,
        Some(cells) => (cells.float() > 0.0).then(|| sums.scaled(1.0 / cells.float())),
        None => sums.times(&Fixed::of_constant(cells.reciprocal())?),
    }
}

/// On i8, RESIZE gives the weighted sum times both numerators.
pub fn interpolation<'b>(x: &Fixed<'b>, op: &Nn) -> Option<Fixed<'b>> {
    let (Nn::Resize { axes, .. }, input) = (op, x.plain()?) else { return None };
    let unit = axes[0].numerator * axes[1].numerator;
    Some(Fixed::wide(
        x.q.then(op.clone()) - i64::from(input.zero) * unit,
        input.scale / unit as f64,
        input.most,
        0.0,
    ))
}
