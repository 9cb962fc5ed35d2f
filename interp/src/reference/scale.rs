//! Fixed-point scaling: RESCALE and TABLE.

use tosalize_dialects::tosa::{TosaOp, choice};
use tosalize_dialects::{DType, Result, Scalar, Tensor};

use super::Rules;
use super::elementwise::map;
use super::scalar::saturate;

/// The factor `multiplier / 2^shift`.
#[derive(Clone, Copy)]
pub struct Scale {
    pub multiplier: i128,
    pub shift: u32,
}

impl Scale {
    /// Ties round up.
    pub fn apply(self, value: i128, double_round: bool) -> i128 {
        let second = if double_round && self.shift > 31 { 1 << 30 } else { 0 };
        let rounding = (1 << (self.shift - 1)) + if value >= 0 { second } else { -second };
        (value * self.multiplier + rounding) >> self.shift
    }
}

/// The scale with which AVG_POOL2D divides by `count`.
pub fn reciprocal_scale(count: usize) -> Scale {
    let bits = count.next_power_of_two().ilog2();
    Scale { multiplier: (((1 << 30) + 1) << bits) / count as i128, shift: 30 + bits }
}

/// The type that RESCALE reads or writes a tensor as.
pub fn with_flag(dtype: DType, unsigned: bool) -> DType {
    match (dtype, unsigned) {
        (DType::I8, true) => DType::U8,
        (DType::I16, true) => DType::U16,
        _ => dtype,
    }
}

pub fn rescale(op: &TosaOp, operands: &[Tensor], dtype: DType, rules: Rules) -> Result<Tensor> {
    let from = with_flag(operands[0].dtype(), op.flag("input_unsigned"));
    let to = with_flag(dtype, op.flag("output_unsigned"));
    let (input_zp, output_zp) =
        (operands[3].get(0).cast(from).int(), operands[4].get(0).cast(to).int());
    let double_round = op.choice("rounding_mode") == choice::DOUBLE_ROUND;
    let operands = [&operands[0].reinterpreted(from), &operands[1], &operands[2]];
    let result = rescale_between(operands, [input_zp, output_zp], to, double_round, rules)?;
    Ok(result.reinterpreted(dtype))
}

/// On the input, the multipliers and the shifts, where the types tell what is unsigned.
pub fn rescale_between(
    [input, multipliers, shifts]: [&Tensor; 3],
    [input_zp, output_zp]: [i128; 2],
    to: DType,
    double_round: bool,
    rules: Rules,
) -> Result<Tensor> {
    let (shape, scale32) = (input.shape(), multipliers.dtype() == DType::I32);
    let along_last = |values: &Tensor| values.reshaped(&[values.len()][..shape.len().min(1)]);
    let arguments = [input.clone(), along_last(multipliers), along_last(shifts)];
    map(&arguments, to, shape, |x| {
        let (value, multiplier, shift) = (x[0].int() - input_zp, x[1].int(), x[2].int());
        Rules::Checked.require((2..=62).contains(&shift), || {
            format!("the shift {shift} is outside 2 to 62")
        })?;
        rules.require(multiplier >= 0, || format!("the multiplier {multiplier} is negative"))?;
        let fits = !scale32 || (-1 << (shift - 1)..1 << (shift - 1)).contains(&value);
        rules.require(fits, || format!("{value} does not fit the {shift} bits of the shift"))?;
        let scaled = Scale { multiplier, shift: shift as u32 }.apply(value, double_round);
        let fits = DType::I32.holds(scaled) && DType::I32.holds(scaled + output_zp);
        rules.require(fits, || format!("the scaled value {scaled} overflows i32"))?;
        Ok(saturate(scaled + output_zp, to).into())
    })
}

pub fn table(input: &Tensor, table: &Tensor, dtype: DType, rules: Rules) -> Result<Tensor> {
    let entry = |index: i128| table.get(index as usize).int();
    map(std::slice::from_ref(input), dtype, input.shape(), |x| {
        let value = x[0].int();
        if input.dtype() == DType::I8 {
            return Ok(Scalar::Int(entry(value + 128)));
        }
        let index = (value + 32768) >> 7;
        let slope = entry(index + 1) - entry(index);
        rules.require(DType::I16.holds(slope), || {
            format!("the table's slope {slope} overflows i16")
        })?;
        Ok(Scalar::Int((entry(index) << 7) + slope * (value & 127)))
    })
}
