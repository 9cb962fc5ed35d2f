//! Tells the operators that work on stored integers as they do on real numbers.

use tosalize_dialects::nn::Nn;

use crate::Val;

/// Whether the result's elements are some of those of the first operand, which is `x`.
pub fn only_picks(op: &Nn, x: Val) -> bool {
    op.only_moves() || matches!(op, Nn::Resize { .. }) && x.count(1..3) == 1
}
