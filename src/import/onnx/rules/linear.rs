//! Matrix operators.

use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::einsum;

use super::{as_float, shaped_like};
use crate::import::node::Node;
use crate::import::rule::{Rule, binary, one, unary};

pub const RULES: &[Rule] = &[
    unary("Det", 11, |x| x.determinant()),
    one("Einsum", 12, |n| einsum(n.need("equation")?, &n.inputs_from(0))),
    one("Gemm", 6, gemm),
    one("GroupedMatMul", 29, grouped_product),
    binary("MatMul", 1, |a, b| a.matmul(b)),
];

pub fn gemm<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (alpha, beta) = (n.float("alpha", 1.0), n.ignore(&["broadcast"]).float("beta", 1.0));
    // A narrow float may be unable to hold a term until it is scaled.
    let held = |x: Val<'b>| if [alpha, beta] == [1.0; 2] { x } else { x.widened() };
    let product = general_product(n, held(n.x()), held(n.input(1)))?;
    let Some(c) = n.optional(2).filter(|_| beta != 0.0) else {
        return Ok(product.cast(n.x().dtype()));
    };
    shaped_like(product, (product + scaled(held(c), beta)).cast(n.x().dtype()))
}

/// `alpha · a · b`, with each operand transposed if the node says so.
pub fn general_product<'b>(n: &Node<'_, 'b>, a: Val<'b>, b: Val<'b>) -> Result<Val<'b>> {
    let has_any_rank = n.record.operator == "Gemm" && n.version() >= 29;
    ensure!(
        (a.rank() == 2 || has_any_rank) && b.rank() == 2,
        "{} and {} are not both matrices",
        a.ty(),
        b.ty()
    );
    let oriented =
        |x: Val<'b>, flag| if n.flag(flag, false) && x.rank() > 1 { x.transposed() } else { x };
    Ok(scaled(oriented(a, "transA").matmul(oriented(b, "transB")), n.float("alpha", 1.0)))
}

/// Each row times each of the matrices that it chooses.
fn grouped_product<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, weights, choices] = n.inputs();
    ensure!(
        [x, weights, choices].map(Val::rank) == [2, 3, 2] && choices.dtype().is_integer(),
        "it takes a matrix, a stack of matrices and a matrix of indices"
    );
    let choices = choices.cast(DType::I32);
    let oriented =
        |weights: Val<'b>| if n.flag("transB", false) { weights.transposed() } else { weights };
    // Copying out the chosen matrices pays only while they are fewer than all.
    let chosen = match choices.len().below(weights.dim(0)) {
        true => {
            x.regroup(1..1, &[Dim::ONE; 2]).matmul(oriented(weights.take(0, choices))).squeeze(&[2])
        }
        false => x.matmul(oriented(weights)).move_axis(0, 1).take_batched(1, 1, choices),
    };
    Ok(n.optional(3).map_or(chosen, |bias| chosen + bias.take(0, choices)))
}

fn scaled(x: Val, factor: f64) -> Val {
    if x.dtype().is_float() || factor.fract() == 0.0 {
        x * factor
    } else {
        as_float(x, |x| x * factor)
    }
}
