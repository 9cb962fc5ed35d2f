//! The discrete Fourier transform at any length, as matrix products. TOSA's FFT needs an extension
//! and a power of two.

use std::f64::consts::TAU;

use tosalize_dialects::{Dim, Result, Tensor, bail};

use crate::Val;

/// Longer transforms are split into two shorter ones.
const MOST_DIRECT: usize = 512;
const MOST_PRIME: usize = 4096;
const MOST_LENGTH: usize = 1 << 24;

#[derive(Clone, Copy)]
pub struct Complex<'b> {
    pub real: Val<'b>,
    /// `None` for a real signal.
    pub imaginary: Option<Val<'b>>,
}

impl<'b> Complex<'b> {
    pub fn map(self, change: impl Fn(Val<'b>) -> Val<'b>) -> Complex<'b> {
        Complex { real: change(self.real), imaginary: self.imaginary.map(change) }
    }

    /// The first `bins` frequencies along the last axis. An inverse transform is not scaled.
    pub fn fourier(self, bins: usize, inverse: bool) -> Result<Complex<'b>> {
        let last = self.real.rank().max(1) - 1;
        let length = self.real.fixed_dim(last)?;
        if length > MOST_LENGTH {
            bail!(
                Limit,
                "a Fourier transform of length {length} exceeds the limit of {MOST_LENGTH}"
            );
        }
        let Some(rows) =
            (2..=length.isqrt()).rfind(|rows| length % rows == 0 && length > MOST_DIRECT)
        else {
            if length > MOST_PRIME {
                bail!(
                    Limit,
                    "the Fourier transform's length has the prime factor {length}, over the limit of {MOST_PRIME}"
                );
            }
            return Ok(self.times(self.roots([length, bins], length, inverse), Val::matmul));
        };
        // Cooley and Tukey: transform the columns, turn by the twiddle factors, transform the rows.
        let columns = length / rows;
        let by_column = self
            .map(|x| x.regroup(last..last + 1, &[rows.into(), columns.into()]).transposed())
            .fourier(rows, inverse)?;
        let turned = by_column.times(self.roots([columns, rows], length, inverse), |a, b| a * b);
        let by_row = turned.map(Val::transposed).fourier(columns, inverse)?;
        Ok(by_row.map(|x| x.transposed().merge(last..last + 2).section(last, 0, bins)))
    }

    /// The real signal of `length` whose first frequencies these are, times that length.
    pub fn inverse_real_fourier(self, length: usize) -> Result<Val<'b>> {
        let last = self.real.rank().max(1) - 1;
        // The real part of the sum is the same if each bin stands in for its mirror image too.
        let has_mirror = |bin: usize| bin != 0 && 2 * bin != length;
        let bins = (length / 2 + 1).min(MOST_LENGTH);
        let weights = self
            .real
            .builder
            .vector(self.real.dtype(), (0..bins).map(|bin| 1 + i32::from(has_mirror(bin))));
        Ok(self
            .map(|x| (x.with_length(last, bins) * weights).with_length(last, Dim::from(length)))
            .fourier(length, true)?
            .real)
    }

    /// The matrix of `exp(∓2πi · row · column / length)`.
    fn roots(self, shape: [usize; 2], length: usize, inverse: bool) -> [Val<'b>; 2] {
        let angle = |index: usize| {
            TAU * (index / shape[1] * (index % shape[1]) % length) as f64 / length as f64
        };
        let sign = if inverse { 1.0 } else { -1.0 };
        let table = |part: fn(f64) -> f64| {
            // The sine of a rounded π is not zero, which would show beside a large signal.
            let values = (0..shape[0] * shape[1])
                .map(|index| part(sign * angle(index)))
                .map(|v| if v.abs() < 1e-12 { 0.0 } else { v });
            self.real.builder.constant(Tensor::collect(self.real.dtype(), &shape, values))
        };
        [table(libm::cos), table(libm::sin)]
    }

    fn times(
        self,
        [cos, sin]: [Val<'b>; 2],
        product: fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Complex<'b> {
        let (real, imaginary) = (product(self.real, cos), product(self.real, sin));
        match self.imaginary {
            None => Complex { real, imaginary: Some(imaginary) },
            Some(y) => Complex {
                real: real - product(y, sin),
                imaginary: Some(imaginary + product(y, cos)),
            },
        }
    }
}
