//! Calls, branches and loops. A variable's values are tensors by now, which these pass on.

use tosalize_dialects::{DType, Result};
use tosalize_legalize::Val;

use crate::import::calls::{call, case, conditional, while_loop};
use crate::import::node::{Item, Node};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{items, unary};

pub const RULES: &[Rule] = &[
    unary("ASSIGN_VARIABLE", |x| x),
    items("CALL_ONCE", inlined).note("It must give the variables constants."),
    items("IF", |n| conditional(n, as_condition)),
    unary("READ_VARIABLE", |x| x),
    items("STABLEHLO_CASE", case),
    items("STABLEHLO_COMPOSITE", inlined).note("Its decomposition is used."),
    items("WHILE", |n| while_loop(n, as_condition)),
];

fn inlined<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    Ok(call(n, n.need("f")?, n.items_from(0)))
}

fn as_condition(x: Val) -> Val {
    x.reshape(&[]).cast(DType::Bool)
}
