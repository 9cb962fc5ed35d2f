//! The two operations on sums of 48 bits, which no lane holds.
#![deny(unsafe_code)]

use tosalize_dialects::{DType, Tensor};

/// Adds up i32 sums of which each counts `2^bits` times the one before, and an i48 bias by channel.
pub fn join_digits(operands: &[Tensor], bits: u32) -> Tensor {
    let (digits, bias) = operands.split_at(operands.partition_point(|x| x.dtype() == DType::I32));
    let bias = bias.first().map_or(vec![0], Tensor::ints);
    let mut sums = bias.repeat(digits[0].len() / bias.len());
    for (digit, shift) in digits.iter().zip((0..).step_by(bits as usize)) {
        for (sum, &part) in sums.iter_mut().zip(digit.elements::<i32>()) {
            *sum = (*sum + (i64::from(part) << shift)) << 16 >> 16;
        }
    }
    Tensor::from_vec(DType::I48, digits[0].shape(), sums)
}

/// From the operands of a RESCALE, whose multipliers have 16 bits and whose input has no zero point.
pub fn rescale(operands: &[Tensor], to: DType) -> Tensor {
    let (sums, shape) = (operands[0].elements::<i64>(), operands[0].shape());
    let (multipliers, shifts) = (operands[1].ints(), operands[2].ints());
    let (zero_point, (least, greatest)) = (operands[4].get(0).int() as i64, to.range());
    let scaled = sums.iter().zip(multipliers.iter().zip(&shifts).cycle()).map(
        |(sum, (multiplier, shift))| {
            let rounded = (((sum * multiplier) >> (shift - 1)) + 1) >> 1;
            (rounded + zero_point).clamp(least as i64, greatest as i64)
        },
    );
    match to {
        DType::I8 => Tensor::from_vec(to, shape, scaled.map(|x| x as i8).collect()),
        DType::I16 => Tensor::from_vec(to, shape, scaled.map(|x| x as i16).collect()),
        _ => Tensor::from_vec(to, shape, scaled.map(|x| x as i32).collect()),
    }
}
