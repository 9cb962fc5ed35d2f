//! Folds small integer tensors whose elements are symbolic sizes, so that the chain of Shape,
//! Gather and Concat in front of a Reshape leaves nothing behind.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Dim, Tensor, Type};
use tosalize_interp::fold::evaluate;

use super::{Builder, Val};

const MOST_ELEMENTS: usize = 1024;

pub fn fold<'b>(b: &'b Builder, op: &Nn, operands: &[Val<'b>], ty: &Type) -> Option<Val<'b>> {
    if let Nn::Map(Func::Cast { to: DType::I32 | DType::I64 }) = op
        && let Some((dims, denominator)) = scaled_sizes(operands[0])
    {
        // Up to here f32 is exact, and truncating is rounding down.
        let is_exact = dims.iter().all(|&dim| b.presumes(0, dim) && b.presumes(dim, 1 << 24));
        let whole: Vec<_> = dims.iter().map(|&dim| dim / denominator).collect();
        return Some(b.dims(ty.dtype, &ty.sizes().filter(|_| is_exact)?, &whole));
    }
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
                shapes.iter().map(|operand| View::dense(operand).broadcast(&shape)).collect();
            let arguments = |index| {
                values
                    .iter()
                    .zip(&views)
                    .map(|(x, view)| x[view.position(index)])
                    .collect::<Vec<_>>()
            };
            (0..shape.iter().product())
                .map(|index| apply(b, func, &arguments(index)))
                .collect::<Option<_>>()?
        }
        Nn::Reduce { kind, .. } if ty.count() == 1 && *kind != Reduction::Mean => {
            vec![
                values[0][1..]
                    .iter()
                    .try_fold(values[0][0], |total, &next| apply(b, kind.func(), &[total, next]))?,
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
    // A bounded size is computed in i32.
    let fits = |dim: &Dim| !dim.is_bounded() || dim.fits_i32();
    dims.iter().all(fits).then(|| b.dims(ty.dtype, &shape, &dims))
}

/// Sizes that have gone through floats to be scaled, as in PyTorch's `interpolate`:
/// `floor(float(sizes) · factors)`. The answer has their numerators, over a power of two.
fn scaled_sizes(x: Val) -> Option<(Vec<Dim>, i64)> {
    fn operands_of(x: Val, test: fn(Func) -> bool) -> Option<Vec<Val>> {
        Some(x.produced_by(|op| matches!(op, &Nn::Map(func) if test(func)))?.1)
    }
    let product = operands_of(x, |func| func == Func::Floor).map_or(x, |inner| inner[0]);
    let (floats, factors) = operands_of(product, |func| func == Func::Mul)
        .map_or((product, None), |inner| (inner[0], Some(inner[1])));
    let sizes =
        operands_of(floats, |func| matches!(func, Func::Cast { to: DType::F32 | DType::F64 }))?[0];
    let dims =
        (sizes.is_symbolic() && sizes.shape() == x.shape()).then(|| sizes.known_dims())??;
    let factors = factors.map_or(Some(vec![1.0; dims.len()]), |factors| {
        Some(factors.broadcast_to(&x.shape()).constant()?.tensor().floats())
    })?;
    let denominator = (0..=8)
        .map(|bits| 1 << bits)
        .find(|&by| factors.iter().all(|factor| (factor * by as f64).fract() == 0.0))?;
    Some((
        dims.iter()
            .zip(factors)
            .map(|(&dim, factor)| dim * (factor * denominator as f64) as i64)
            .collect(),
        denominator,
    ))
}

/// `None` where the answer is not known for all sizes.
fn apply(builder: &Builder, func: Func, x: &[Dim]) -> Option<Dim> {
    let (a, b) = (x[0], x[x.len() - 1]);
    let decide = |yes: bool, no: bool| (yes != no).then_some(Dim::from(i64::from(yes)));
    // A size that can be negative on paper, as after a convolution, seldom is in a run.
    let is_natural =
        |dim: Dim| Dim::ZERO.at_most(dim) || !dim.at_most(0) && builder.presumes(0, dim);
    let natural = || b != 0 && is_natural(a) && is_natural(b);
    match func {
        Func::Add => Some(a + b),
        Func::Sub => Some(a - b),
        Func::Mul => Some(a * b),
        Func::Div if a % b == 0 || natural() => Some(a / b),
        Func::Rem if natural() => Some(a % b),
        Func::Neg => Some(-a),
        Func::Abs => Some(a.max(-a)),
        Func::Max => Some(a.max(b)),
        Func::Min => Some(a.min(b)),
        Func::Cast { to: DType::I32 | DType::I64 } => Some(a),
        Func::Equal if b == -1 && is_natural(a) => Some(Dim::ZERO),
        Func::Equal => decide(a == b, a.differs(b)),
        Func::Greater => decide(b.below(a), a.at_most(b)),
        Func::GreaterEqual => decide(b.at_most(a), a.below(b)),
        Func::Select => Some(if a.int()? != 0 { x[1] } else { b }),
        _ => None,
    }
}
