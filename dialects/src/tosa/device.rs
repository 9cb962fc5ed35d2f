//! What a device's compiler cannot take of legal TOSA, and what it is slow at.
//!
//! The figures for the Ethos-U are those of Vela 5.2, which has no fallback for a TOSA graph.

use super::Opcode::{self, *};
use super::{Operand, TosaOp, choice};
use crate::DType::{self, *};
use crate::{Dim, Result, Type, bail};

#[derive(Debug, PartialEq, Eq)]
pub struct Device {
    pub name: &'static str,
    /// Each operator with the types that it cannot read. With no type, it is missing altogether.
    pub lacks: &'static [(Opcode, &'static [DType])],
    pub has_bool: bool,
    /// Whether RESIZE does more than [`Device::resizes_by_repeating`] allows.
    pub has_any_resize: bool,
    /// Where ARGMAX takes only i8 along the last of three axes, the most that this axis may hold.
    pub most_argmax_length: Option<usize>,
    /// The longest stride of a window that has several positions, or that has padding.
    pub most_stride: usize,
    /// The longest side of the kernel of an average that has padding.
    pub most_padded_average: usize,
    pub reverses_last_axis: bool,
    /// The longest axis that is summed, transposed or convolved.
    pub most_length: usize,
    /// Whether a RESCALE with a shift for each channel may read a CONCAT.
    pub rescales_concatenations: bool,
    /// Whether a RESCALE costs nothing beside the operator before or after it, while a tensor of
    /// i32 costs several times what one of i8 does.
    pub fuses_rescales: bool,
    /// Whether the weights of a convolution can only be constants.
    pub needs_constant_weights: bool,
    /// Whether its runtime starts each variable at zero, and not at its initial value.
    pub clears_variables: bool,
    pub has_fast_transposed_convolution: bool,
    /// Whether GATHER can stand in for a TABLE, which it does for single elements.
    pub has_fast_gather: bool,
    /// A window past these is computed in many small pieces.
    pub most_fast_stride: usize,
    pub most_fast_dilation: usize,
    /// Data of a higher rank is moved by one copy for each index of the leading axes.
    pub most_fast_rank: usize,
}

impl Device {
    /// One that runs all of its target's features equally well.
    pub const GENERIC: Device = Device {
        name: "the target",
        lacks: &[],
        has_bool: true,
        has_any_resize: true,
        most_argmax_length: None,
        most_stride: usize::MAX,
        most_padded_average: usize::MAX,
        reverses_last_axis: true,
        most_length: usize::MAX,
        rescales_concatenations: true,
        fuses_rescales: false,
        needs_constant_weights: false,
        clears_variables: false,
        has_fast_transposed_convolution: true,
        has_fast_gather: true,
        most_fast_stride: usize::MAX,
        most_fast_dilation: usize::MAX,
        most_fast_rank: usize::MAX,
    };

    pub const ETHOS_U85: Device = Device {
        name: "the Ethos-U85",
        lacks: &[(Custom, &[])],
        fuses_rescales: true,
        clears_variables: true,
        has_fast_transposed_convolution: false,
        has_fast_gather: false,
        most_fast_stride: 3,
        most_fast_dilation: 2,
        most_fast_rank: 3,
        ..Device::GENERIC
    };

    pub const ETHOS_U55: Device = Device {
        name: "the Ethos-U55",
        lacks: &[
            (BitwiseAnd, &[]),
            (BitwiseNot, &[]),
            (BitwiseOr, &[]),
            (BitwiseXor, &[]),
            (Conv3d, &[]),
            (Custom, &[]),
            (Equal, &[]),
            (Gather, &[]),
            (Greater, &[]),
            (GreaterEqual, &[]),
            (IntDiv, &[]),
            (LogicalRightShift, &[]),
            (Scatter, &[]),
            (Select, &[]),
            (ArithmeticRightShift, &[I8, I16]),
            (LogicalLeftShift, &[I8, I16]),
            (MatMul, &[I16]),
            (ReduceMax, &[I32]),
            (ReduceMin, &[I32]),
        ],
        has_bool: false,
        has_any_resize: false,
        most_argmax_length: Some(127),
        most_stride: 3,
        most_padded_average: 8,
        reverses_last_axis: false,
        most_length: 1 << 16,
        rescales_concatenations: false,
        needs_constant_weights: true,
        ..Device::ETHOS_U85
    };

    pub const ETHOS_U65: Device = Device { name: "the Ethos-U65", ..Device::ETHOS_U55 };

    pub fn has(&self, code: Opcode, input: DType) -> bool {
        let is_listed = |(lacking, dtypes): &(Opcode, &[DType])| {
            *lacking == code && (dtypes.is_empty() || dtypes.contains(&input))
        };
        (self.has_bool || input != Bool) && !self.lacks.iter().any(is_listed)
    }

    pub fn has_argmax(&self, input: &Type, axis: usize) -> bool {
        self.most_argmax_length.is_none_or(|most| {
            let is_last_of_three = axis + 1 == input.rank() && input.rank() <= 3;
            input.dtype == I8 && is_last_of_three && input.shape[axis].at_most(most)
        })
    }

    /// Whether a nearest RESIZE of an NHWC image repeats one pixel, or each pixel 2, 4 or 8 times
    /// both ways. An axis is given as its numerator, its denominator and its offset.
    pub fn resizes_by_repeating(input: &[Dim], output: &[Dim], axes: [[i64; 3]; 2]) -> bool {
        let repeats = |factor: i64| {
            axes == [[2 * factor, 2, 1 - factor]; 2]
                && [1, 2].iter().all(|&axis| output[axis] == input[axis] * factor)
        };
        input[0] == 1 && (input[1] * input[2] == 1 || [2, 4, 8].into_iter().any(repeats))
    }

    /// For an operator that keeps the rules of TOSA.
    pub fn check(&self, op: &TosaOp, operands: &[Operand], results: &[Type]) -> Result<()> {
        let (name, Some(input)) = (self.name, operands.first().map(|operand| operand.ty)) else {
            return Ok(());
        };
        if !self.has(op.code, input.dtype) {
            bail!(Unsupported, "{name} does not have it for {}", input.dtype);
        }
        let is_too_long = |size: &Dim| size.size().is_some_and(|size| size > self.most_length);
        let exceeds = |name, most| op.ints(name).iter().any(|&value| value as usize > most);
        match op.code {
            _ if !self.has_bool && results.iter().any(|ty| ty.dtype == Bool) => {
                bail!(Unsupported, "{name} has no bool")
            }
            ArgMax if !self.has_argmax(input, op.axis()) => {
                bail!(Unsupported, "{name} does not have it along axis {} of {input}", op.axis())
            }
            Resize if !self.has_any_resize && !is_repetition(op, operands, &results[0]) => {
                bail!(Unsupported, "{name} only repeats pixels, 2, 4 or 8 times")
            }
            Conv2d | Conv3d | DepthwiseConv2d | TransposeConv2d
                if self.needs_constant_weights
                    && operands[1..].iter().any(|operand| operand.constant.is_none()) =>
            {
                bail!(Unsupported, "{name} needs constant weights")
            }
            Conv2d | DepthwiseConv2d | TransposeConv2d
                if exceeds("stride", self.most_stride)
                    && results[0].shape[1] * results[0].shape[2] != 1 =>
            {
                bail!(Unsupported, "{name} has no stride over {}", self.most_stride)
            }
            AvgPool2d
                if op.ints("pad").iter().any(|&pad| pad != 0)
                    && (exceeds("kernel", self.most_padded_average)
                        || exceeds("stride", self.most_stride)) =>
            {
                bail!(
                    Unsupported,
                    "{name} has no padding for a kernel over {} or a stride over {}",
                    self.most_padded_average,
                    self.most_stride
                )
            }
            Conv2d | DepthwiseConv2d | Transpose if input.shape.iter().any(is_too_long) => {
                bail!(Unsupported, "{name} does not have it for an axis over {}", self.most_length)
            }
            ReduceSum if is_too_long(&input.shape[op.axis()]) => {
                bail!(Unsupported, "{name} does not have it for an axis over {}", self.most_length)
            }
            _ => Ok(()),
        }
    }
}

fn is_repetition(op: &TosaOp, operands: &[Operand], result: &Type) -> bool {
    let number = |operand: usize, index: usize| operands[operand].dims?.get(index)?.int();
    let axis = |axis| Some([number(1, 2 * axis)?, number(1, 2 * axis + 1)?, number(2, axis)?]);
    op.choice("mode") == choice::RESIZE_NEAREST
        && axis(0).zip(axis(1)).is_some_and(|axes| {
            Device::resizes_by_repeating(&operands[0].ty.shape, &result.shape, axes.into())
        })
}
