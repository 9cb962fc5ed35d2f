//! Convolutions and pools over any number of axes, straight from their definitions.

use tosalize_dialects::nn::{Accumulation, Func, Layout, Pooling, Span, inverse, permuted};
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Result, Scalar, Tensor};

use crate::reference::products::taps;
use crate::reference::scalar::{apply, saturate};
use crate::reference::scale::reciprocal_scale;

/// Runs `kernel`, which wants its channels last, on operands and a result shape in `layout`.
pub fn with_channels_last(
    layout: Layout,
    operands: &[Tensor],
    shape: &[usize],
    kernel: impl FnOnce(&[Tensor], &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let rank = shape.len();
    let order: Vec<_> = [0]
        .into_iter()
        .chain(layout.spatial_axes(rank))
        .chain([layout.channel_axis(rank)])
        .collect();
    let transposed = |x: &Tensor, perm: &[usize]| match x.shape().len() == rank {
        true => x.viewed(&View::dense(x.shape()).transposed(perm)),
        false => x.clone(),
    };
    let operands: Vec<_> = operands.iter().map(|x| transposed(x, &order)).collect();
    Ok(transposed(&kernel(&operands, &permuted(shape, &order))?, &inverse(&order)))
}

pub struct Convolution<'c> {
    pub window: &'c [Span],
    pub groups: usize,
    pub accumulation: Accumulation,
    pub is_transposed: bool,
}

impl Convolution<'_> {
    /// An f64 holds each sum of integers exactly.
    pub fn apply(&self, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Tensor {
        let [input, weights] = [0, 1].map(|side| {
            let zero_point = f64::from(self.accumulation.zero_points[side]);
            operands[side].scalars().map(|value| value.float() - zero_point).collect::<Vec<_>>()
        });
        let last = shape.len() - 1;
        let (filters, channels) = (shape[last], operands[0].shape()[last]);
        let (group_channels, filter_length) = (channels / self.groups, weights.len() / filters);
        let mut sums = vec![];
        for pixel in 0..shape[..last].iter().product() {
            let taps = taps(self.window, operands[0].shape(), shape, pixel, self.is_transposed);
            for filter in 0..filters {
                let first_channel = filter / (filters / self.groups) * group_channels;
                let mut sum = operands.get(2).map_or(0.0, |bias| bias.get(filter).float());
                for &(tap, source) in &taps {
                    let values = &input[source * channels + first_channel..][..group_channels];
                    let factors = &weights[filter * filter_length + tap * group_channels..];
                    sum += values.iter().zip(factors).map(|(x, w)| x * w).sum::<f64>();
                }
                sums.push(if dtype.is_float() {
                    Scalar::Float(sum)
                } else {
                    Scalar::Int(sum as i128)
                });
            }
        }
        Tensor::collect(dtype, shape, sums)
    }
}

pub fn pool(
    kind: Pooling,
    window: &[Span],
    zero_points: [i32; 2],
    input: &Tensor,
    shape: &[usize],
) -> Result<Tensor> {
    let (dtype, last) = (input.dtype(), shape.len() - 1);
    let [input_zero, output_zero] = zero_points.map(i128::from);
    let mut results = vec![];
    for pixel in 0..shape[..last].iter().product() {
        let taps = taps(window, input.shape(), shape, pixel, false);
        for channel in 0..shape[last] {
            let mut values =
                taps.iter().map(|(_, source)| input.get(source * shape[last] + channel));
            results.push(match kind {
                Pooling::Max => values
                    .try_fold(Scalar::lowest(dtype), |a, b| apply(Func::Max, dtype, &[a, b]))?,
                Pooling::Average => {
                    (values.map(Scalar::float).sum::<f64>() / taps.len() as f64).into()
                }
                Pooling::RoundedAverage => {
                    let sum = values.map(|value| value.int() - input_zero).sum();
                    let average = reciprocal_scale(taps.len().max(1)).apply(sum, false);
                    saturate(average + output_zero, dtype).into()
                }
            });
        }
    }
    Ok(Tensor::collect(dtype, shape, results))
}
