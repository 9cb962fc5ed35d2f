//! The shape rules of operators that slide over an image.

use super::Operand;
use crate::nn::Span;
use crate::tosa::{Opcode, TosaOp};
use crate::{Dim, Guards, Listed, Result, Shape, Type, ensure, problem};

/// An attribute with `count` entries, none of them below `least`.
fn attribute(op: &TosaOp, name: &str, count: usize, least: i32) -> Result<Vec<usize>> {
    let values = op.ints(name);
    ensure!(values.len() == count, "{name} has {} entries, and must have {count}", values.len());
    ensure!(
        values.iter().all(|&v| v >= least),
        "{name} {} has an entry below {least}",
        Listed(values)
    );
    Ok(op.sizes(name))
}

impl TosaOp {
    /// The window of a convolution or a pool, given the shape of the weights if there are any.
    pub fn window(&self, weights: &[usize]) -> Result<Vec<Span>> {
        let kernel = match self.code {
            Opcode::AvgPool2d | Opcode::MaxPool2d => attribute(self, "kernel", 2, 1)?,
            Opcode::DepthwiseConv2d => weights[..2].to_vec(),
            _ => weights[1..weights.len() - 1].to_vec(),
        };
        let axes = kernel.len();
        let strides = attribute(self, "stride", axes, 1)?;
        let dilations = match self.attr("dilation") {
            Some(_) => attribute(self, "dilation", axes, 1)?,
            None => vec![1; axes],
        };
        let pads: Vec<Dim> = match self.code {
            Opcode::TransposeConv2d => {
                attribute(self, "out_pad", 2 * axes, i32::MIN)?;
                self.ints("out_pad").iter().map(|&pad| -Dim::from(pad)).collect()
            }
            _ => attribute(self, "pad", 2 * axes, 0)?.into_iter().map(Dim::from).collect(),
        };
        let span = |axis: usize| Span {
            size: kernel[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            before: pads[2 * axis],
            after: pads[2 * axis + 1],
        };
        Ok((0..axes).map(span).collect())
    }
}

fn slide(input: &Type, window: &[Span], channels: Dim, guards: &mut Guards) -> Result<Shape> {
    let mut shape = Shape::from_slice(&input.shape[..1]);
    for (span, &size) in window.iter().zip(&input.shape[1..]) {
        let (travel, stride) = (size + span.before + span.after - span.extent(), span.stride);
        ensure!(guards.at_most(0, travel), "the kernel is larger than the padded input");
        let exact = guards.equal(travel % stride, 0);
        ensure!(
            exact,
            "the padded input less the kernel is {travel}, no multiple of the stride {stride}"
        );
        shape.push(span.output(size));
    }
    shape.push(channels);
    Ok(shape)
}

/// The window and the number of output channels.
fn filters(op: &TosaOp, operands: &[&Type], guards: &mut Guards) -> Result<(Vec<Span>, Dim)> {
    let (input, weight, bias) = (operands[0], operands[1], operands[2].shape[0]);
    let sizes = weight
        .sizes()
        .ok_or_else(|| problem!(NotStatic, "the weight {weight} has no fixed shape"))?;
    let (expected, outputs) = match op.code {
        Opcode::DepthwiseConv2d => (weight.shape[2], weight.shape[2] * weight.shape[3]),
        _ => (weight.shape[weight.rank() - 1], weight.shape[0]),
    };
    let found = input.shape[input.rank() - 1];
    ensure!(
        guards.equal(found, expected),
        "the input has {found} channels, and the weight {expected}"
    );
    ensure!(
        bias == 1 || guards.equal(bias, outputs),
        "the bias has {bias} entries, not 1 or {outputs}"
    );
    Ok((op.window(&sizes)?, outputs))
}

pub fn convolution(op: &TosaOp, operands: &[&Type], guards: &mut Guards) -> Result<Shape> {
    let (window, channels) = filters(op, operands, guards)?;
    slide(operands[0], &window, channels, guards)
}

pub fn transposed_convolution(
    op: &TosaOp,
    operands: &[&Type],
    guards: &mut Guards,
) -> Result<Shape> {
    let (window, channels) = filters(op, operands, guards)?;
    ensure!(
        pads_are_inside(&window),
        "out_pad {} cuts off a whole kernel",
        Listed(op.ints("out_pad"))
    );
    let input = &operands[0].shape;
    let [height, width] = [0, 1].map(|axis| window[axis].transposed_output(input[axis + 1]));
    Ok(Shape::from_slice(&[input[0], height, width, channels]))
}

pub fn pooling(op: &TosaOp, input: &Type, guards: &mut Guards) -> Result<Shape> {
    let window = op.window(&[])?;
    ensure!(
        pads_are_inside(&window),
        "pad {} is not smaller than the kernel",
        Listed(op.ints("pad"))
    );
    slide(input, &window, input.shape[3], guards)
}

fn pads_are_inside(window: &[Span]) -> bool {
    window.iter().all(|span| span.before.below(span.size) && span.after.below(span.size))
}

pub fn resize(operands: &[Operand], guards: &mut Guards) -> Result<Shape> {
    let mut shape = operands[0].ty.shape.clone();
    let scale = operands[1].entries("scale", 4)?;
    let (offsets, borders) = (operands[2].entries("offset", 2)?, operands[3].entries("border", 2)?);
    for axis in 0..2 {
        let (n, d, offset, border) =
            (scale[2 * axis], scale[2 * axis + 1], offsets[axis], borders[axis]);
        let mut within =
            |value, low: Dim, high: Dim| guards.at_most(low, value) && guards.at_most(value, high);
        ensure!(within(n, Dim::ONE, 2048.into()), "the scale numerator {n} is outside 1 to 2048");
        ensure!(within(d, Dim::ONE, n * 16 - 1), "the scale {n}/{d} is not above 1/16");
        ensure!(
            within(offset, -n, n * 16 - 1),
            "the offset {offset} is outside -{n} to 16·{n} - 1"
        );
        ensure!(
            within(border, n * -16, n - 1),
            "the border {border} is outside -16·{n} to {n} - 1"
        );
        let input = shape[axis + 1];
        let travel = (input - 1) * n - offset + border;
        shape[axis + 1] = travel / d + 1;
        let small = within(input.max(shape[axis + 1]), Dim::ONE, 16383.into());
        ensure!(small, "an image side of 16384 or more is too large");
        ensure!(
            guards.equal(travel % d, 0),
            "the output size is not whole: {d} does not divide {travel}"
        );
    }
    Ok(shape)
}
