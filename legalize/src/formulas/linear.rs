//! Linear algebra.

use tosalize_dialects::nn::{Accumulation, Nn};
use tosalize_dialects::{Dim, problem};

use crate::Val;

/// Each row of a determinant adds a step to the graph.
const MOST_ROWS: usize = 1024;

impl<'b> Val<'b> {
    /// As in NumPy: leading axes broadcast, and a vector stands for a row or a column.
    pub fn matmul(self, other: Val<'b>) -> Val<'b> {
        self.matmul_around([0; 2], other).cast(self.dtype())
    }

    /// As [`Val::matmul`]. i8 operands have zero points, and give i32.
    pub fn matmul_around(self, zero_points: [i8; 2], other: Val<'b>) -> Val<'b> {
        if self.rank() == 0 || other.rank() == 0 {
            return self.builder.fail(problem!(Invalid, "a matrix product cannot take a scalar"));
        }
        let rank = self.rank().max(other.rank()).max(2);
        let right = if other.rank() == 1 { other.unsqueeze(1) } else { other };
        let product = self.builder.apply(
            Nn::MatMul { accumulation: Accumulation::around(zero_points) },
            &[self.with_rank(rank), right.with_rank(rank)],
        );
        let added = [(self, rank - 2), (other, rank - 1)]
            .into_iter()
            .filter(|(operand, _)| operand.rank() == 1);
        product.squeeze(&added.map(|(_, axis)| axis).collect::<Vec<_>>())
    }

    /// Of the matrices in the last two axes, by elimination with the largest pivot.
    pub fn determinant(self) -> Val<'b> {
        let (b, batch) = (self.builder, self.rank().saturating_sub(2));
        let size = match self.fixed_dim(batch) {
            _ if self.rank() < 2
                || !b.assuming(|guards| guards.equal(self.dim(batch), self.dim(batch + 1))) =>
            {
                return b.fail(problem!(Invalid, "{} does not hold square matrices", self.ty()));
            }
            Ok(size) if size > MOST_ROWS => {
                return b.fail(problem!(
                    Limit,
                    "{size} rows exceed the limit of {MOST_ROWS} for a determinant"
                ));
            }
            Ok(size) => size,
            Err(problem) => return b.fail(problem),
        };
        let mut matrix = self.widened().merge(0..batch);
        let mut product = b.full(matrix.dtype(), &[matrix.dim(0), Dim::ONE, Dim::ONE], 1);
        for rest in (0..size).rev() {
            let best = matrix.section(2, 0, 1).abs().arg_max(1);
            let row = matrix.take_batched(1, 1, best.squeeze(&[2]));
            let others = matrix
                .except(matrix.positions(1).equal(best), matrix.section(1, 0, 1))
                .section(1, 1, rest);
            let pivot = row.section(2, 0, 1);
            product = product * best.equal(0).select(pivot, -pivot);
            let factors = others.section(2, 0, 1) / pivot.except(pivot.equal(0.0), 1.0);
            matrix = others.section(2, 1, rest) - factors * row.section(2, 1, rest);
        }
        product.reshape(&self.shape()[..batch]).cast(self.dtype())
    }
}
