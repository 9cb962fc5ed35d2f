//! Folds small integer tensors whose elements are symbolic sizes, so that the chain of Shape,
//! Gather and Concat in front of a Reshape leaves nothing behind.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Dim, Tensor, Type};
use tosalize_interp::fold::evaluate;

use super::{Builder, Val};

const MOST_ELEMENTS: usize = 1024;

pub fn fold<'b>(b: &'b Builder, op: &Nn, operands: &[Val<'b>], ty: &Type) -> Option<Val<'b>> {
    if !operands.iter().any(|operand| operand.is_symbolic()) || !ty.count().at_most(MOST_ELEMENTS) {
        return None;
    }
    let shape = ty.sizes()?;
    let shapes: Vec<_> =
        operands.iter().map(|operand| operand.ty().sizes()).collect::<Option<_>>()?;
    let values: Vec<_> =
        operands.iter().map(|operand| operand.known_dims()).collect::<Option<_>>()?;
    let dims: Vec<Dim> = match op {
        &Nn::Map(func) => {
            let views: Vec<_> =
                shapes.iter().map(|own| View::dense(own).broadcast(&shape)).collect();
            let arguments = |index| {
                values
                    .iter()
                    .zip(&views)
                    .map(|(x, view)| x[view.position(index)])
                    .collect::<Vec<_>>()
            };
            (0..shape.iter().product())
                .map(|index| apply(func, &arguments(index)))
                .collect::<Option<_>>()?
        }
        Nn::Reduce { kind, .. } if ty.count() == 1 && *kind != Reduction::Mean => {
            vec![
                values[0][1..]
                    .iter()
                    .try_fold(values[0][0], |total, &next| apply(kind.func(), &[total, next]))?,
            ]
        }
        Nn::Pad { .. } => return None,
        // The kernel moves each element's position in one list of all of them.
        _ if op.moves_data() => {
            let mut pool = vec![];
            let mut stand_in = |index: usize| match (op, index) {
                (Nn::Gather { .. } | Nn::Scatter, 1) => Some(operands[1].constant()?.tensor()),
                _ => {
                    pool.extend(&values[index]);
                    Some(Tensor::collect(
                        DType::I64,
                        &shapes[index],
                        pool.len() - values[index].len()..pool.len(),
                    ))
                }
            };
            let positions: Vec<_> =
                (0..operands.len()).map(&mut stand_in).collect::<Option<_>>()?;
            let moved = evaluate(op, &positions, &ty.with_dtype(DType::I64))?.ok()?;
            moved.ints().into_iter().map(|position| pool[position as usize]).collect()
        }
        _ => return None,
    };
    Some(b.dims(ty.dtype, &shape, &dims))
}

/// `None` where the answer is not proved for all sizes.
fn apply(func: Func, x: &[Dim]) -> Option<Dim> {
    let (a, b) = (x[0], x[x.len() - 1]);
    let decide = |yes: bool, no: bool| (yes != no).then_some(Dim::from(i64::from(yes)));
    let natural = Dim::ZERO.at_most(a) && Dim::ZERO.at_most(b) && b != 0;
    match func {
        Func::Add => Some(a + b),
        Func::Sub => Some(a - b),
        Func::Mul => Some(a * b),
        Func::Div if natural || a % b == 0 => Some(a / b),
        Func::Rem if natural => Some(a % b),
        Func::Neg => Some(-a),
        Func::Abs => Some(a.max(-a)),
        Func::Max => Some(a.max(b)),
        Func::Min => Some(a.min(b)),
        Func::Cast { to: DType::I32 | DType::I64 } => Some(a),
        Func::Equal => decide(a == b, a.differs(b)),
        Func::Greater => decide(b.below(a), a.at_most(b)),
        Func::GreaterEqual => decide(b.at_most(a), a.below(b)),
        Func::Select => Some(if a.int()? != 0 { x[1] } else { b }),
        _ => None,
    }
}
