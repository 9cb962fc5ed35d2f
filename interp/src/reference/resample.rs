//! Pooling, RESIZE and the Fourier transforms.

use std::f64::consts::TAU;

use tosalize_dialects::nn::Func;
use tosalize_dialects::tosa::{Opcode, TosaOp, choice};
use tosalize_dialects::{DType, Result, Scalar, Tensor};

use super::Rules;
use super::elementwise::ignoring_nan;
use super::products::taps;
use super::scalar::{apply, saturate};
use super::scale::{Scale, reciprocal_scale};

pub fn pool(op: &TosaOp, operands: &[Tensor], shape: &[usize], rules: Rules) -> Result<Tensor> {
    let (input, window, channels) = (&operands[0], op.window(&[])?, shape[3]);
    let (dtype, ignores_nan) = (input.dtype(), op.ignores_nan());
    let greater = |a, b| {
        if ignores_nan {
            ignoring_nan(Func::Max, dtype, a, b)
        } else {
            apply(Func::Max, dtype, &[a, b])
        }
    };
    let mut results = vec![];
    for pixel in 0..shape[..3].iter().product() {
        let taps = taps(&window, input.shape(), shape, pixel, false);
        for channel in 0..channels {
            let mut values = taps.iter().map(|(_, source)| input.get(source * channels + channel));
            results.push(if op.code == Opcode::MaxPool2d {
                values
                    .next()
                    .map_or(Ok(Scalar::lowest(dtype)), |first| values.try_fold(first, greater))?
            } else if dtype.is_float() {
                Scalar::Float(values.map(Scalar::float).sum::<f64>() / taps.len() as f64)
            } else {
                let [input_zp, output_zp] = [1, 2].map(|index| operands[index].get(0).int());
                let sum: i128 = values.map(|value| value.int() - input_zp).sum();
                rules.require(DType::I32.holds(sum), || "the accumulator overflows i32".into())?;
                let scale: Scale = reciprocal_scale(taps.len());
                saturate(scale.apply(sum, false) + output_zp, dtype).into()
            });
        }
    }
    Ok(Tensor::collect(dtype, shape, results))
}

/// Where one output row or column of RESIZE samples: between `low` and `high`, `remainder / unit`
/// of the way.
#[derive(Clone, Copy)]
pub struct Sample {
    pub low: usize,
    pub high: usize,
    pub remainder: i64,
    pub unit: i64,
}

impl Sample {
    /// The samples of the rows and of the columns, given RESIZE's `scale` and `offset`.
    pub fn grid(
        scale: &[i64],
        offset: &[i64],
        input: &[usize],
        output: &[usize],
    ) -> [Vec<Sample>; 2] {
        [0, 1].map(|axis| {
            let (unit, last) = (scale[2 * axis], input[axis + 1] as i64 - 1);
            let sample = |index: usize| {
                let position = index as i64 * scale[2 * axis + 1] + offset[axis];
                let [low, high] =
                    [0, 1].map(|next| (position.div_euclid(unit) + next).clamp(0, last) as usize);
                Sample { low, high, remainder: position.rem_euclid(unit), unit }
            };
            (0..output[axis + 1]).map(sample).collect()
        })
    }

    pub fn nearest(self) -> usize {
        if 2 * self.remainder >= self.unit { self.high } else { self.low }
    }

    fn weighted(self) -> [(usize, f64); 2] {
        [(self.low, (self.unit - self.remainder) as f64), (self.high, self.remainder as f64)]
    }
}

pub fn resize(op: &TosaOp, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Tensor {
    let grid = Sample::grid(&operands[1].ints(), &operands[2].ints(), operands[0].shape(), shape);
    sample(&operands[0], &grid, op.choice("mode") == choice::RESIZE_BILINEAR, dtype, shape)
}

pub fn sample(
    input: &Tensor,
    [rows, columns]: &[Vec<Sample>; 2],
    bilinear: bool,
    dtype: DType,
    shape: &[usize],
) -> Tensor {
    let (height, width, channels) = (input.shape()[1], input.shape()[2], shape[3]);
    let element = |index: usize| {
        let (pixel, channel) = (index / channels, index % channels);
        let (image, y, x) = (
            pixel / shape[2] / shape[1],
            rows[pixel / shape[2] % shape[1]],
            columns[pixel % shape[2]],
        );
        let at =
            |y: usize, x: usize| input.get(((image * height + y) * width + x) * channels + channel);
        if !bilinear {
            return at(y.nearest(), x.nearest());
        }
        let corners = y.weighted().into_iter().flat_map(|y| x.weighted().map(|x| (y, x)));
        let sum: f64 = corners.map(|(y, x)| at(y.0, x.0).float() * y.1 * x.1).sum();
        if dtype.is_float() {
            Scalar::Float(sum / (y.unit * x.unit) as f64)
        } else {
            Scalar::Int(sum as i128)
        }
    };
    Tensor::collect(dtype, shape, (0..shape.iter().product()).map(element))
}

/// FFT2D and RFFT2D, as a transform of the rows and then one of the columns.
pub fn fourier(op: &TosaOp, operands: &[Tensor]) -> Vec<Tensor> {
    let (dtype, mut shape) = (operands[0].dtype(), operands[0].shape().to_vec());
    let (height, width, is_real) = (shape[1], shape[2], op.code == Opcode::RFFT2d);
    let sign = if !is_real && op.flag("inverse") { 1.0 } else { -1.0 };
    let imaginary = |index| operands.get(1).map_or(0.0, |part| part.get(index).float());
    let values: Vec<_> =
        operands[0].floats().into_iter().enumerate().map(|(i, re)| [re, imaginary(i)]).collect();
    let values = transform(&transform(&values, width, 1, sign), height, width, sign);
    shape[2] = if is_real { width / 2 + 1 } else { width };
    let kept = || values.chunks(width).flat_map(|row| &row[..shape[2]]);
    [0, 1].map(|part| Tensor::collect(dtype, &shape, kept().map(|value| value[part]))).into()
}

fn transform(values: &[[f64; 2]], length: usize, stride: usize, sign: f64) -> Vec<[f64; 2]> {
    // The roots on the axes are exact, so that what is real by symmetry stays real.
    let exact = |value: f64| if value.abs() < 1e-15 { 0.0 } else { value };
    let root = |step: usize| libm::sincos(sign * TAU * step as f64 / length as f64);
    let roots: Vec<_> = (0..length).map(root).map(|(sin, cos)| (exact(sin), exact(cos))).collect();
    let element = |index: usize| {
        let frequency = index / stride % length;
        (0..length).fold([0.0; 2], |[real, imaginary], step| {
            let [re, im] = values[index - frequency * stride + step * stride];
            let (sin, cos) = roots[frequency * step % length];
            [real + re * cos - im * sin, imaginary + re * sin + im * cos]
        })
    };
    (0..values.len()).map(element).collect()
}
