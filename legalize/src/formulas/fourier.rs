//! The discrete Fourier transform at any length, as matrix products. TOSA's FFT needs an extension
//! and a power of two.

use std::f64::consts::TAU;
use std::ops::Range;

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

    /// The real and the imaginary part.
    pub fn parts(self) -> [Val<'b>; 2] {
        let zeros = || self.real.like(0).broadcast_to(&self.real.shape());
        [self.real, self.imaginary.unwrap_or_else(zeros)]
    }

    /// Without the squares of the parts, which could overflow.
    pub fn magnitude(self) -> Val<'b> {
        let [real, imaginary] = self.parts().map(Val::abs);
        let (larger, smaller) = (real.max(imaginary), real.min(imaginary));
        let ratio = (smaller / larger).except(smaller.equal(larger), 1.0);
        larger * (ratio * ratio + 1.0).sqrt()
    }

    /// Cuts or pads the last axes to these lengths.
    pub fn with_lengths(self, lengths: &[usize]) -> Complex<'b> {
        let axes = (0..self.real.rank()).rev().zip(lengths.iter().rev());
        axes.fold(self, |z, (axis, &length)| z.map(|x| x.with_length(axis, length)))
    }

    /// The whole transform along each of the axes. An inverse one is not scaled.
    pub fn fourier_over(self, mut axes: Range<usize>, inverse: bool) -> Result<Complex<'b>> {
        let last = self.real.rank().max(1) - 1;
        axes.try_fold(self, |z, axis| match z.real.fixed_dim(axis)? {
            ..=1 => Ok(z),
            length => {
                let bins = z.map(|x| x.move_axis(axis, last)).fourier(length, inverse)?;
                Ok(bins.map(|x| x.move_axis(last, axis)))
            }
        })
    }

    /// The transform of a real signal over its last axes, cut or padded to these lengths. The last
    /// axis has only the frequencies that do not mirror others.
    pub fn of_real_signal(real: Val<'b>, lengths: &[usize]) -> Result<Complex<'b>> {
        let (rank, bins) = (real.rank(), lengths.last().map_or(1, |length| length / 2 + 1));
        let signal = Complex { real, imaginary: None }.with_lengths(lengths);
        let others = rank.saturating_sub(lengths.len())..rank.saturating_sub(1);
        signal.fourier(bins, false)?.fourier_over(others, false)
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

    /// With another number, by a `product` that is linear in each of its factors.
    pub fn times(
        self,
        [other_real, other_imaginary]: [Val<'b>; 2],
        product: fn(Val<'b>, Val<'b>) -> Val<'b>,
    ) -> Complex<'b> {
        let (real, imaginary) =
            (product(self.real, other_real), product(self.real, other_imaginary));
        match self.imaginary {
            None => Complex { real, imaginary: Some(imaginary) },
            Some(y) => Complex {
                real: real - product(y, other_imaginary),
                imaginary: Some(imaginary + product(y, other_real)),
            },
        }
    }
}
