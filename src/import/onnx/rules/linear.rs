//! Matrix operators.

use tosalize_dialects::{Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::einsum;

use super::{as_float, shaped_like};
use crate::import::node::Node;
use crate::import::rule::{Rule, binary, one, unary};

pub const RULES: &[Rule] = &[
    unary("Det", 11, |x| x.determinant()),
    one("Einsum", 12, |n| einsum(n.need("equation")?, &n.inputs_from(0))),
    one("Gemm", 6, gemm),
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
    ensure!(a.rank() == 2 && b.rank() == 2, "{} and {} are not both matrices", a.ty(), b.ty());
    let oriented = |x: Val<'b>, flag| if n.flag(flag, false) { x.transposed() } else { x };
    Ok(scaled(oriented(a, "transA").matmul(oriented(b, "transB")), n.float("alpha", 1.0)))
}

fn scaled(x: Val, factor: f64) -> Val {
    if x.dtype().is_float() || factor.fract() == 0.0 {
        x * factor
    } else {
        as_float(x, |x| x * factor)
    }
}
