//! The meaning of each elementwise function, on one element.

use tosalize_dialects::nn::Func;
use tosalize_dialects::{DType, Result, Scalar, bail};

/// Applies `func` to operands, of which the first has the type `dtype`. The result is not yet
/// wrapped or rounded to its type.
#[inline]
pub fn apply(func: Func, dtype: DType, x: &[Scalar]) -> Result<Scalar> {
    Ok(match func {
        Func::Select => x[if x[0].int() != 0 { 1 } else { 2 }],
        Func::Cast { .. } => x[0],
        Func::Saturate { to } => saturate(x[0].float().round_ties_even() as i128, to).into(),
        Func::Clamp { min, max } => {
            apply(Func::Min, dtype, &[apply(Func::Max, dtype, &[x[0], min])?, max])?
        }
        Func::Dequantize => ((x[0].int() - x[2].int()) as f64 * x[1].float()).into(),
        Func::Quantize { to, ties } => {
            let quotient = Scalar::Float(x[0].float() / x[1].float()).cast(dtype).float();
            let rounded = ties.round(quotient);
            saturate((rounded as i128).saturating_add(x[2].int()), to).into()
        }
        _ if dtype.is_float() => float(func, x[0].float(), x[x.len() - 1].float()),
        _ => integer(func, dtype, x[0].int(), x[x.len() - 1].int())?.into(),
    })
}

/// Ties go up.
pub fn shifted_right_rounded(value: i128, amount: u32) -> i128 {
    (value + ((1 << amount) >> 1)) >> amount
}

pub fn saturate(value: i128, dtype: DType) -> i128 {
    value.clamp(dtype.range().0, dtype.range().1)
}

#[inline]
fn float(func: Func, a: f64, b: f64) -> Scalar {
    Scalar::Float(match func {
        Func::Equal => return (a == b).into(),
        Func::Greater => return (a > b).into(),
        Func::GreaterEqual => return (a >= b).into(),
        Func::Abs => a.abs(),
        Func::Neg => -a,
        Func::Ceil => a.ceil(),
        Func::Floor => a.floor(),
        Func::Round => a.round_ties_even(),
        // libm gives the same bits on every platform, and so do the constants folded with it.
        Func::Exp => libm::exp(a),
        Func::Log => libm::log(a),
        Func::Sin => libm::sin(a),
        Func::Cos => libm::cos(a),
        Func::Tanh => libm::tanh(a),
        Func::Erf => libm::erf(a),
        Func::Sigmoid => 1.0 / (1.0 + libm::exp(-a)),
        Func::Pow => libm::pow(a, b),
        Func::Reciprocal => 1.0 / a,
        Func::Rsqrt => 1.0 / a.sqrt(),
        Func::Sqrt => a.sqrt(),
        Func::Add => a + b,
        Func::Sub => a - b,
        Func::Mul => a * b,
        Func::Div => a / b,
        Func::Rem => a % b,
        Func::Max | Func::Min if a.is_nan() || b.is_nan() => f64::NAN,
        Func::Max if a >= b => a,
        Func::Min if a < b => a,
        Func::Max | Func::Min => b,
        _ => unreachable!("the type rules keep floats from {func:?}"),
    })
}

#[inline]
fn integer(func: Func, dtype: DType, a: i128, b: i128) -> Result<i128> {
    let width = dtype.bits();
    let amount = u32::try_from(b).map_or(width, |amount| amount.min(width));
    let bits = a & ((1 << width) - 1);
    Ok(match func {
        Func::Abs => a.abs(),
        Func::Neg => -a,
        Func::Not if dtype == DType::Bool => a ^ 1,
        Func::Not => !a,
        Func::Clz => (bits.leading_zeros() + width - 128).into(),
        Func::Add => a.wrapping_add(b),
        Func::Sub => a.wrapping_sub(b),
        Func::Mul => a.wrapping_mul(b),
        Func::Div | Func::Rem if b == 0 => bail!(Undefined, "an integer is divided by zero"),
        Func::Div => a / b,
        Func::Rem => a % b,
        Func::Pow if b < 0 && a.abs() != 1 => 0,
        Func::Pow => (0..64).rev().fold(1i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
        }),
        Func::Max => a.max(b),
        Func::Min => a.min(b),
        Func::And => a & b,
        Func::Or => a | b,
        Func::Xor => a ^ b,
        Func::ShiftLeft => a << amount,
        Func::ShiftRight => a >> amount,
        Func::ShiftRightLogical => bits >> amount,
        Func::ShiftRightRounded => shifted_right_rounded(a, amount),
        Func::MulShift { shift } => shifted_right_rounded(a * b, shift.into()),
        Func::Equal => (a == b).into(),
        Func::Greater => (a > b).into(),
        Func::GreaterEqual => (a >= b).into(),
        _ => unreachable!("the type rules keep integers from {func:?}"),
    })
}
