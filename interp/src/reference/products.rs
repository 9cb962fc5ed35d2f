//! Convolutions and the matrix product. An f64 holds every sum of integers that TOSA allows exactly.

use tosalize_dialects::nn::Span;
use tosalize_dialects::strided::View;
use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Result, Scalar, Tensor};

use super::Rules;

fn centred(values: &Tensor, zero_point: &Tensor) -> Vec<f64> {
    let zero = zero_point.get(0).float();
    values.scalars().map(|value| value.float() - zero).collect()
}

/// A running sum that remembers how far it has strayed.
#[derive(Default)]
struct RunningSum {
    sum: f64,
    least: f64,
    greatest: f64,
}

impl RunningSum {
    #[inline]
    fn add(&mut self, term: f64) {
        self.sum += term;
        if self.sum < self.least {
            self.least = self.sum;
        } else if self.sum > self.greatest {
            self.greatest = self.sum;
        }
    }

    fn add_products(&mut self, a: &[f64], b: &[f64]) {
        a.iter().zip(b).for_each(|(a, b)| self.add(a * b));
    }

    fn finish(self, dtype: DType, rules: Rules) -> Result<Scalar> {
        if dtype.is_float() {
            return Ok(Scalar::Float(self.sum));
        }
        let fits = dtype.holds(self.least as i128) && dtype.holds(self.greatest as i128);
        rules.require(fits, || format!("the accumulator overflows {dtype}"))?;
        Ok(Scalar::Int(self.sum as i128))
    }
}

pub fn matmul(operands: &[Tensor], dtype: DType, shape: &[usize], rules: Rules) -> Result<Tensor> {
    let (depth, rows, columns) = (operands[0].shape()[2], shape[1], shape[2]);
    let transposed = operands[1].viewed(&View::dense(operands[1].shape()).transposed(&[0, 2, 1]));
    let (a, b) = (centred(&operands[0], &operands[2]), centred(&transposed, &operands[3]));
    let mut results = vec![];
    for (index, row) in a.chunks(depth).enumerate() {
        for column in b[index / rows * columns * depth..].chunks(depth).take(columns) {
            let mut total = RunningSum::default();
            total.add_products(row, column);
            results.push(total.finish(dtype, rules)?);
        }
    }
    Ok(Tensor::collect(dtype, shape, results))
}

/// For one output pixel, each position in the kernel that falls inside the input, with the input
/// pixel that it meets. All three count in row-major order, and the pixels over the whole batch.
pub fn taps(
    window: &[Span],
    input: &[usize],
    output: &[usize],
    pixel: usize,
    transposed: bool,
) -> Vec<(usize, usize)> {
    let mut rest = output[1..=window.len()].iter().product::<usize>();
    let mut taps = vec![(0, pixel / rest)];
    for (axis, span) in window.iter().enumerate() {
        rest /= output[axis + 1];
        let (at, length) = ((pixel / rest % output[axis + 1]) as i64, input[axis + 1]);
        let (stride, before) = (span.stride as i64, span.before.int().unwrap_or(0));
        let source = |tap: usize| {
            let reach = (tap * span.dilation) as i64;
            let position = match transposed {
                false => at * stride - before + reach,
                true => Some(at + before - reach).filter(|shifted| shifted % stride == 0)? / stride,
            };
            Some((tap, usize::try_from(position).ok().filter(|&position| position < length)?))
        };
        let along: Vec<_> = (0..span.size).filter_map(source).collect();
        let extend = |&(tap, pixel): &(usize, usize)| {
            along
                .iter()
                .map(move |&(step, position)| (tap * span.size + step, pixel * length + position))
        };
        taps = taps.iter().flat_map(extend).collect();
    }
    taps
}

pub fn convolution(
    op: &TosaOp,
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
    rules: Rules,
) -> Result<Tensor> {
    let (input_shape, window) = (operands[0].shape(), op.window(operands[1].shape())?);
    let (input, weights) =
        (centred(&operands[0], &operands[3]), centred(&operands[1], &operands[4]));
    let (channels, filters, bias) =
        (input_shape[shape.len() - 1], shape[shape.len() - 1], operands[2].floats());
    let kernel: usize = window.iter().map(|span| span.size).product();
    let mut results = vec![];
    for pixel in 0..shape[..shape.len() - 1].iter().product() {
        let taps = taps(&window, input_shape, shape, pixel, op.code == Opcode::TransposeConv2d);
        for filter in 0..filters {
            let mut total = RunningSum::default();
            for &(tap, source) in &taps {
                let values = &input[source * channels..][..channels];
                match op.code {
                    Opcode::DepthwiseConv2d => {
                        total.add(
                            values[filter / (filters / channels)] * weights[tap * filters + filter],
                        );
                    }
                    _ => total.add_products(values, &weights[(filter * kernel + tap) * channels..]),
                }
            }
            total.add(bias[filter % bias.len()]);
            results.push(total.finish(dtype, rules)?);
        }
    }
    Ok(Tensor::collect(dtype, shape, results))
}
