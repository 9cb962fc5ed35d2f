//! Matrix products and convolutions.

use tosalize_dialects::DType::{self, *};
use tosalize_dialects::tosa::Attr;
use tosalize_dialects::tosa::Opcode::{self, *};
use tosalize_dialects::{Dim, Value};

use super::builder::Builder;
use super::elementwise::rescale;
use super::operands::{axis, ints};

pub fn matmul(builder: &mut Builder, x: Value) -> Option<Value> {
    let mode = builder.any_mode(MatMul, x);
    let left = builder.converted(x, mode[0])?;
    let left = builder.with_rank(left, 3)?;
    let (shape, columns) = (builder.shape(left), builder.any_size());
    let wanted = [shape[0], shape[2], columns];
    let right =
        builder.partner(mode[0], &wanted, |other| other.len() == 3 && other[..2] == wanted[..2])?;
    builder.spend(builder.tensor(left).len() * builder.tensor(right).shape()[2])?;
    let operands = [
        builder.summable(left)?,
        builder.summable(right)?,
        builder.zero_point(mode[0]),
        builder.zero_point(mode[0]),
    ];
    builder.typed(mode[1], MatMul, &[], &operands)
}

/// A convolution's sizes and attributes, with an entry for each axis of the image.
#[derive(Default)]
struct Geometry {
    kernel: Vec<usize>,
    stride: Vec<usize>,
    dilation: Vec<usize>,
    /// Two entries for each axis.
    pad: Vec<usize>,
}

pub fn convolution(builder: &mut Builder, x: Value) -> Option<Value> {
    let code = builder.choices.pick(&[
        Conv2d,
        Conv2d,
        DepthwiseConv2d,
        DepthwiseConv2d,
        TransposeConv2d,
        Conv3d,
    ]);
    let mode = builder.any_mode(code, x);
    let x = builder.converted(x, mode[0])?;
    let x = builder.with_rank(x, if code == Conv3d { 5 } else { 4 })?;
    let (shape, mut geometry) = (builder.tensor(x).shape().to_vec(), Geometry::default());
    for &size in &shape[1..shape.len() - 1] {
        let taps = builder.choices.pick(&[1, 3, 2, 3, 5]);
        let [stride, dilation] = [(); 2].map(|()| builder.choices.pick(&[1, 1, 1, 2, 3]));
        let [before, least_after] = [(); 2].map(|()| builder.choices.pick(&[0, 1, 0, 2, 4]));
        let extent = (taps - 1) * dilation + 1;
        let travel = (before + size + least_after).saturating_sub(extent).next_multiple_of(stride);
        geometry.kernel.push(taps);
        geometry.stride.push(stride);
        geometry.dilation.push(dilation);
        geometry.pad.extend([before, travel + extent - size - before]);
    }
    let filters = match code {
        DepthwiseConv2d => builder.choices.pick(&[1, 1, 2, 3]).into(),
        _ => builder.any_size(),
    };
    convolve(builder, code, mode, x, filters, &geometry)
}

/// `filters` is a depthwise convolution's multiplier.
fn convolve(
    builder: &mut Builder,
    code: Opcode,
    mode: &[DType],
    x: Value,
    filters: Dim,
    geometry: &Geometry,
) -> Option<Value> {
    let &[input_type, result_type, weight_type, accumulator] = mode else { return None };
    let channels = Dim::from(*builder.tensor(x).shape().last()?);
    let kernel: Vec<Dim> = geometry.kernel.iter().map(|&taps| taps.into()).collect();
    let (weight_shape, outputs) = match code {
        DepthwiseConv2d => ([&kernel[..], &[channels, filters]].concat(), channels * filters),
        _ => ([&[filters], &kernel[..], &[channels]].concat(), filters),
    };
    let taps: usize = geometry.kernel.iter().product();
    builder.spend(builder.tensor(x).len() * taps * builder.size_of(filters))?;
    let biases = builder.choices.pick(&[outputs, outputs, Dim::ONE]);
    let operands = [
        builder.summable(x)?,
        builder.summable_operand(weight_type, &weight_shape)?,
        builder.summable_operand(result_type, &[biases])?,
        builder.zero_point(input_type),
        builder.zero_point(weight_type),
    ];
    let out_pad = geometry.pad.iter().map(|&pad| pad as i32 % 3 - 1).collect();
    let attrs = [
        ("pad", ints(&geometry.pad)),
        ("out_pad", Attr::Ints(out_pad)),
        ("stride", ints(&geometry.stride)),
        ("dilation", ints(&geometry.dilation)),
        ("local_bound", Attr::Bool(builder.choices.one_in(8))),
        ("acc_type", Attr::DType(accumulator)),
    ];
    let sums = builder.typed(result_type, code, &attrs, &operands)?;
    if result_type == I32 && builder.choices.one_in(2) {
        rescale(builder, sums, I8)
    } else {
        Some(sums)
    }
}

/// What has a path of its own, and would seldom come about by chance.
pub fn special(builder: &mut Builder, x: Value) -> Option<Value> {
    if builder.choices.one_in(3) { winograd(builder, x) } else { attention(builder, x) }
}

fn winograd(builder: &mut Builder, x: Value) -> Option<Value> {
    let mode = builder.any_mode(Conv2d, x);
    let [height, width] = [(); 2].map(|()| 7 + builder.choices.below(6));
    let channels = builder.choices.pick(&[32, 33, 47]) * if mode[0].is_float() { 1 } else { 2 };
    let shape = [1 + builder.choices.below(2), height, width, channels].map(Dim::from);
    let x = builder.partner(mode[0], &shape, |other| other.len() == 4 && !other[3].below(32))?;
    let pad = (0..4).map(|_| builder.choices.pick(&[1, 1, 0, 2])).collect();
    let geometry = Geometry { kernel: vec![3; 2], stride: vec![1; 2], dilation: vec![1; 2], pad };
    let filters = builder.choices.pick(&[32, 33, 50]);
    convolve(builder, Conv2d, mode, x, filters.into(), &geometry)
}

fn attention(builder: &mut Builder, x: Value) -> Option<Value> {
    let queries = builder.converted(x, F32)?;
    let scores = matmul(builder, queries)?;
    let greatest = builder.op(ReduceMax, &[axis(2)], &[scores])?;
    let shares = builder.op(Sub, &[], &[scores, greatest])?;
    matmul(builder, shares)
}
