//! TOSA's elementwise operators: the shared scalar functions, with TOSA's own rules around them.

use tosalize_dialects::nn::Func;
use tosalize_dialects::strided::View;
use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{DType, Result, Scalar, Tensor, problem};

use super::Rules;
use super::scalar::{apply, saturate, shifted_right_rounded};

/// Broadcasts up to three operands to `shape`, and converts what `each` makes of them to `dtype`.
pub fn map(
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
    each: impl Fn(&[Scalar]) -> Result<Scalar>,
) -> Result<Tensor> {
    let stretch = |x: &Tensor| match x.shape() == shape {
        true => x.clone(),
        false => x.viewed(&View::dense(x.shape()).broadcast(shape)),
    };
    let operands: Vec<_> = operands.iter().map(stretch).collect();
    let (mut arguments, mut failure) = ([Scalar::Int(0); 3], None);
    let results = (0..shape.iter().product()).map(|index| {
        arguments.iter_mut().zip(&operands).for_each(|(x, operand)| *x = operand.get(index));
        each(&arguments[..operands.len()]).unwrap_or_else(|problem| {
            failure.get_or_insert(problem);
            Scalar::Int(0)
        })
    });
    let results = Tensor::collect(dtype, shape, results);
    failure.map_or(Ok(results), Err)
}

/// The function that an operator applies, from elements of type `from` to ones of type `to`, and
/// how many of its operands it applies it to.
pub fn func_of(op: &TosaOp, from: DType, to: DType) -> Option<(Func, usize)> {
    use Opcode::*;
    let unary = |func| Some((func, 1));
    let binary = |func| Some((func, 2));
    match op.code {
        Abs => unary(Func::Abs),
        BitwiseNot | LogicalNot => unary(Func::Not),
        Cast if from.is_float() && to.is_integer() => unary(Func::Saturate { to }),
        Cast => unary(Func::Cast { to }),
        Ceil => unary(Func::Ceil),
        Clamp => unary(Func::Clamp { min: op.element("min_val"), max: op.element("max_val") }),
        Clz => unary(Func::Clz),
        Cos => unary(Func::Cos),
        Erf => unary(Func::Erf),
        Exp => unary(Func::Exp),
        Floor => unary(Func::Floor),
        Log => unary(Func::Log),
        Negate => unary(Func::Neg),
        Reciprocal => unary(Func::Reciprocal),
        Rsqrt => unary(Func::Rsqrt),
        Sigmoid => unary(Func::Sigmoid),
        Sin => unary(Func::Sin),
        Tanh => unary(Func::Tanh),
        Add => binary(Func::Add),
        ArithmeticRightShift => binary(Func::ShiftRight),
        BitwiseAnd | LogicalAnd => binary(Func::And),
        BitwiseOr | LogicalOr => binary(Func::Or),
        BitwiseXor | LogicalXor => binary(Func::Xor),
        Equal => binary(Func::Equal),
        Greater => binary(Func::Greater),
        GreaterEqual => binary(Func::GreaterEqual),
        IntDiv => binary(Func::Div),
        LogicalLeftShift => binary(Func::ShiftLeft),
        LogicalRightShift => binary(Func::ShiftRightLogical),
        Maximum => binary(Func::Max),
        Minimum => binary(Func::Min),
        Mul => binary(Func::Mul),
        Pow => binary(Func::Pow),
        Sub => binary(Func::Sub),
        Select => Some((Func::Select, 3)),
        _ => None,
    }
}

/// The greater or lesser of two values, as `nan_mode` IGNORE has it.
pub fn ignoring_nan(func: Func, dtype: DType, a: Scalar, b: Scalar) -> Result<Scalar> {
    match (a.float().is_nan(), b.float().is_nan()) {
        (true, _) => Ok(b),
        (_, true) => Ok(a),
        _ => apply(func, dtype, &[a, b]),
    }
}

pub fn elementwise(
    op: &TosaOp,
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
    rules: Rules,
) -> Result<Tensor> {
    let from = operands[0].dtype();
    let (func, count) =
        func_of(op, from, dtype).ok_or_else(|| problem!(Invalid, "it has no kernel"))?;
    let (operands, settings) = operands.split_at(count);
    let settings: Vec<i128> = settings.iter().map(|setting| setting.get(0).int()).collect();
    let ignores_nan = op.ignores_nan();
    let rounds = op.code == Opcode::ArithmeticRightShift && op.flag("round");
    let fitting = |value: i128, dtype: DType| {
        rules.require(dtype.holds(value), || format!("{value} overflows {dtype}")).map(|()| value)
    };
    map(operands, dtype, shape, |x| {
        require_domain(func, from, x, rules)?;
        Ok(match func {
            Func::Max | Func::Min if ignores_nan => ignoring_nan(func, from, x[0], x[1])?,
            Func::Clamp { min, .. } if ignores_nan && x[0].float().is_nan() => min,
            Func::Neg if from.is_integer() => saturate(
                fitting(
                    settings[0] - x[0].int(),
                    if from == DType::I64 { from } else { DType::I32 },
                )? + settings[1],
                dtype,
            )
            .into(),
            Func::Mul if settings[0] != 0 => {
                let shift = settings[0];
                Rules::Checked.require((0..=63).contains(&shift), || {
                    format!("shift {shift} is outside 0 to 63")
                })?;
                fitting(shifted_right_rounded(x[0].int() * x[1].int(), shift as u32), dtype)?.into()
            }
            Func::ShiftRight if rounds && (1..64).contains(&x[1].int()) => {
                shifted_right_rounded(x[0].int(), x[1].int() as u32).into()
            }
            Func::Add | Func::Sub | Func::Abs | Func::Div if from.is_integer() => {
                fitting(apply(func, from, x)?.int(), dtype)?.into()
            }
            _ => apply(func, from, x)?,
        })
    })
}

#[inline]
fn require_domain(func: Func, dtype: DType, x: &[Scalar], rules: Rules) -> Result<()> {
    match func {
        Func::ShiftLeft | Func::ShiftRight | Func::ShiftRightLogical => {
            let inside = (0..dtype.bits().into()).contains(&x[1].int());
            rules.require(inside, || {
                format!("the shift by {} is outside the width of {dtype}", x[1])
            })
        }
        Func::Pow => {
            let (base, exponent) = (x[0].float(), x[1].float());
            let inside = base.is_finite()
                && exponent.is_finite()
                && (base > 0.0 || base == 0.0 && exponent > 0.0);
            rules.require(inside, || {
                format!("{base} to the power of {exponent} is outside the domain")
            })
        }
        Func::Saturate { .. } => {
            rules.require(!x[0].float().is_nan(), || "NaN is cast to an integer".into())
        }
        _ => Ok(()),
    }
}
