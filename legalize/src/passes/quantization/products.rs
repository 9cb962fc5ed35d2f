//! The operators that sum products of i8 in i32, exactly.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Span};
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
        && weights.q.is_constant()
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
        accumulation: Accumulation::default(),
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
    let is_matmul = matches!(op, Nn::MatMul { .. });
    let (outputs, summed) = if is_matmul { (last, last - 1..last) } else { (0, 1..last + 1) };
    if weights.channels.len() > 1 && weights.axis != outputs {
        return None;
    }
    let bias = bias.map_or(vec![0.0], |bias| bias.floats());
    let channels = bounds(input, weights, outputs, weights.q.count(summed).int()? as f64, &bias)?;
    let (channels, steps, error) = biased(&channels, &bias)?;
    let multiply = |weights: Val<'b>, zero: i8| {
        let op = op.with_accumulation(Accumulation::around([input.zero, zero]));
        let no_bias = (!is_matmul).then(|| b.full(DType::I32, &[weights.dim(0)], 0));
        b.apply(op, &[x.q, weights].into_iter().chain(no_bias).collect::<Vec<_>>())
    };
    let zeros: Vec<_> = weights.channels.iter().map(|channel| channel.zero).collect();
    let sums = match zeros.iter().all(|&zero| zero == zeros[0]) {
        true => multiply(weights.q, zeros[0]),
        // TOSA has one zero point, so different ones multiply the sum of each window.
        false => {
            let ones = weights.q.like(1).broadcast_to(&weights.q.shape());
            let is_grouped =
                matches!(op, Nn::Conv { groups: 2.., .. } | Nn::ConvTranspose { groups: 2.., .. });
            let windows = multiply(if is_grouped { ones } else { ones.narrow(outputs, 0, 1) }, 0);
            multiply(weights.q, 0)
                - windows * b.vector(DType::I32, zeros.into_iter().map(i32::from))
        }
    };
    Some(Fixed::new(with_bias(sums, b.vector(DType::I32, steps)), channels, last, error))
}

/// The scale and the size of each output channel's sum of `terms` products, if that fits i32.
fn bounds(
    input: Channel,
    weights: &Fixed,
    outputs: usize,
    terms: f64,
    bias: &[f64],
) -> Option<Vec<Channel>> {
    let channel = |own: &Channel, steps: f64| Channel {
        scale: input.scale * own.scale,
        zero: 0,
        most: input.most * own.scale * steps,
    };
    let loose: Vec<_> =
        weights.channels.iter().map(|own| channel(own, own.steps() * terms)).collect();
    let has_room = |(own, real): (&Channel, &f64)| real.abs() / own.scale < own.room();
    if loose.iter().cycle().zip(bias.iter().cycle()).take(loose.len().max(bias.len())).all(has_room)
    {
        return Some(loose);
    }
    // Reading the weights for a closer bound takes time, so it is done only where it is needed.
    let sizes = filter_sizes(weights, outputs)?;
    let close: Vec<_> = sizes
        .iter()
        .zip(weights.channels.iter().cycle())
        .map(|(&size, own)| channel(own, size))
        .collect();
    // With different zero points, the products and their correction are summed apart.
    let is_split = weights.channels.iter().any(|own| own.zero != weights.channels[0].zero);
    (close.iter().all(|own| own.room() > 0.0)
        && (!is_split || input.steps() * 128.0 * terms < MOST_STEPS))
        .then_some(close)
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
pub fn biased(channels: &[Channel], bias: &[f64]) -> Option<(Vec<Channel>, Vec<f64>, f64)> {
    let pairs =
        || channels.iter().cycle().zip(bias.iter().cycle()).take(channels.len().max(bias.len()));
    let steps: Vec<_> = pairs()
        .map(|(own, real)| (real / own.scale).round().clamp(-own.room(), own.room()))
        .collect();
    let error = pairs()
        .zip(&steps)
        .map(|((own, real), steps)| (real - steps * own.scale).abs())
        .fold(0.0, f64::max);
    let grown = pairs()
        .zip(&steps)
        .map(|((own, _), steps)| Channel { most: own.most + steps.abs() * own.scale, ..*own });
    let grown = if channels.len() == 1 {
        grown.max_by(|a, b| a.most.total_cmp(&b.most)).into_iter().collect()
    } else {
        grown.collect()
    };
    bias.iter().all(|real| real.is_finite()).then_some((grown, steps, error))
}

/// Adds a vector along the last axis, as part of the convolution that gives the sums if one does.
pub fn with_bias<'b>(sums: Val<'b>, steps: Val<'b>) -> Val<'b> {
    let last = |x: Val| x.dim(x.rank().saturating_sub(1));
    let inner =
        sums.produced_by(|op| matches!(op, Nn::Reshape { .. })).map_or(sums, |(_, inner)| inner[0]);
    match inner.produced_by(|op| matches!(op, Nn::Conv { .. } | Nn::ConvTranspose { .. })) {
        _ if steps.is_known(|steps| steps.int() == 0) => sums,
        Some((op, operands)) if last(inner) == last(sums) => sums
            .builder
            .apply(op, &[operands[0], operands[1], operands[2] + steps])
            .reshape(&sums.shape()),
        _ => sums + if sums.rank() == 0 { steps.reshape(&[]) } else { steps },
    }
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
        accumulation: Accumulation::around([input.zero, 0]),
    };
    let sums = Fixed::wide(
        b.apply(op, &[x.q, ones, b.full(DType::I32, &[channels], 0)]),
        input.scale,
        input.most * count,
        0.0,
    );
    // The number of real cells in each window is a product over the axes.
    let along = |(span, axis): (&Span, usize)| match span.before == 0 && span.after == 0 {
        true => b.scalar(DType::F64, span.size),
        false => b
            .full(DType::F64, &[x.q.dim(axis)], 1)
            .frames(0, span, 0)
            .sum([1])
            .flatten()
            .placed(axis, last + 1),
    };
    let cells = window.iter().zip(1..).map(along).reduce(|a, b| a * b)?;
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
