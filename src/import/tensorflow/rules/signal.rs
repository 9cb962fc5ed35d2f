//! Fourier transforms over the last one, two or three axes.

use tosalize_dialects::{Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Complex;

use super::complex::{joined, number};
use crate::import::node::{Item, Node};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{items, one};

pub const RULES: &[Rule] = &[
    items("FFT", |n| transform(n, 1, false)),
    items("FFT2D", |n| transform(n, 2, false)),
    items("FFT3D", |n| transform(n, 3, false)),
    items("IFFT", |n| transform(n, 1, true)),
    items("IFFT2D", |n| transform(n, 2, true)),
    items("IFFT3D", |n| transform(n, 3, true)),
    one("IRFFT", |n| to_real(n, 1)),
    one("IRFFT2D", |n| to_real(n, 2)),
    one("IRFFT3D", |n| to_real(n, 3)),
    items("RFFT", |n| from_real(n, 1)),
    items("RFFT2D", |n| from_real(n, 2)),
    items("RFFT3D", |n| from_real(n, 3)),
];

fn first_axis(x: Val, count: usize) -> Result<usize> {
    ensure!(x.rank() >= count, "its input is {}, and must have at least {count} axes", x.ty());
    Ok(x.rank() - count)
}

fn lengths(n: &Node, count: usize) -> Result<Vec<usize>> {
    let lengths = n.numbers(1)?;
    ensure!(
        lengths.len() == count && lengths.iter().all(|&length| length > 0),
        "its fft_length is {lengths:?}, and must be positive for each of {count} axes"
    );
    Ok(lengths.into_iter().map(|length| length as usize).collect())
}

/// An inverse transform is divided by its number of points.
fn scaled(x: Val, first_axis: usize) -> Val {
    x / x.like_dim(x.count(first_axis..x.rank()))
}

fn transform<'b>(n: &Node<'_, 'b>, count: usize, inverse: bool) -> Result<Vec<Item<'b>>> {
    let signal = number(n, 0)?;
    let first = first_axis(signal.real, count)?;
    let bins = signal.fourier_over(first..first + count, inverse)?;
    joined(bins.parts().map(|part| if inverse { scaled(part, first) } else { part }))
}

fn from_real<'b>(n: &Node<'_, 'b>, count: usize) -> Result<Vec<Item<'b>>> {
    joined(Complex::of_real_signal(n.x_of_rank(count)?, &lengths(n, count)?)?.parts())
}

fn to_real<'b>(n: &Node<'_, 'b>, count: usize) -> Result<Val<'b>> {
    let (bins, mut lengths) = (number(n, 0)?, lengths(n, count)?);
    let (first, length) = (first_axis(bins.real, count)?, lengths[count - 1]);
    lengths[count - 1] = length / 2 + 1;
    let rows = bins.with_lengths(&lengths).fourier_over(first..first + count - 1, true)?;
    Ok(scaled(rows.inverse_real_fourier(length)?, first))
}
