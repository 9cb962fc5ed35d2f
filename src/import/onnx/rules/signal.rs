//! Fourier transforms, and the windows and filter banks that go with them.

use std::f64::consts::TAU;

use tosalize_dialects::nn::Span;
use tosalize_dialects::{DType, Dim, Result, Tensor, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Complex;

use super::dtype_or;
use crate::import::attributes::checked_size;
use crate::import::node::{Node, axis_in};
use crate::import::rule::{Rule, one};

const MOST_ELEMENTS: usize = 1 << 24;

pub const RULES: &[Rule] = &[
    one("BlackmanWindow", 17, |n| cosine_window(n, [0.42, 0.5, 0.08])),
    one("DFT", 17, dft),
    one("HammingWindow", 17, |n| cosine_window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0])),
    one("HammingWindow", 29, |n| {
        cosine_window(n, [n.float("alpha", 0.54), n.float("beta", 0.46), 0.0])
    }),
    one("HannWindow", 17, |n| cosine_window(n, [0.5, 0.5, 0.0])),
    one("MelWeightMatrix", 17, mel_weights),
    one("STFT", 17, stft),
];

fn table<'b>(n: &Node<'_, 'b>, shape: &[usize], value: impl Fn(usize) -> f64) -> Result<Val<'b>> {
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    if count > MOST_ELEMENTS {
        bail!(Limit, "its result exceeds the limit of {MOST_ELEMENTS} elements");
    }
    Ok(n.builder.constant(Tensor::collect(
        dtype_or(n, "output_datatype", DType::F32)?,
        shape,
        (0..count).map(value),
    )))
}

fn cosine_window<'b>(n: &Node<'_, 'b>, [a, b, c]: [f64; 3]) -> Result<Val<'b>> {
    let size = n.count(0)?;
    let step = TAU / (size as f64 - if n.flag("periodic", true) { 0.0 } else { 1.0 });
    table(n, &[size], |index| {
        a - b * libm::cos(step * index as f64) + c * libm::cos(2.0 * step * index as f64)
    })
}

fn mel_weights<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (bands, length, rate) = (n.count(0)?, n.count(1)?, n.real(2)?);
    let [low, high] =
        [n.real(3)?, n.real(4)?].map(|hertz| 2595.0 * libm::log10(1.0 + hertz / 700.0));
    let edge = |index: usize| {
        let mel = low + index as f64 * (high - low) / (bands + 2) as f64;
        ((length + 1) as f64 * 700.0 * (libm::pow(10.0, mel / 2595.0) - 1.0) / rate).floor()
    };
    table(n, &[length / 2 + 1, bands], |index| {
        let (bin, [left, centre, right]) =
            ((index / bands) as f64, [0, 1, 2].map(|step| edge(index % bands + step)));
        match bin {
            _ if bin == centre => 1.0,
            _ if bin < centre => ((bin - left) / (centre - left)).max(0.0),
            _ => ((right - bin) / (right - centre)).max(0.0),
        }
    })
}

/// From a tensor whose last axis has a real part, and perhaps an imaginary one.
fn complex(x: Val) -> Result<Complex> {
    let (x, last) = (x.widened(), x.rank() - 1);
    ensure!(
        x.dtype().is_float() && (x.dim(last) == 1 || x.dim(last) == 2),
        "{} holds neither real nor complex numbers",
        x.ty()
    );
    Ok(Complex { real: x.pick(last, 0), imaginary: (x.dim(last) == 2).then(|| x.pick(last, 1)) })
}

fn interleaved(z: Complex, dtype: DType) -> Val {
    z.real
        .builder
        .stack(&[z.real].into_iter().chain(z.imaginary).collect::<Vec<_>>(), z.real.rank())
        .cast(dtype)
}

fn dft<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, inverse, onesided) =
        (n.x_of_rank(2)?, n.flag("inverse", false), n.flag("onesided", false));
    let axis = n
        .optional(2)
        .map_or(Ok(n.int("axis", if n.version() < 20 { 1 } else { -2 })), |_| n.number(2))?;
    let (axis, last) = (axis_in(axis, x.rank())?, x.rank() - 2);
    let of_input = x
        .fixed_dim(axis)
        .map(|size| if inverse && onesided { 2 * size.saturating_sub(1) } else { size });
    let length = n.optional(1).map_or(of_input, |_| n.count(1))?;
    ensure!(
        axis <= last && length > 0,
        "it needs a positive length, along an axis other than the last"
    );
    let signal = complex(x)?.map(|part| part.move_axis(axis, last));
    let result = match (inverse, onesided) {
        (true, true) => Complex { real: signal.inverse_real_fourier(length)?, imaginary: None },
        _ => signal
            .map(|part| part.with_length(last, length))
            .fourier(if onesided { length / 2 + 1 } else { length }, inverse)?,
    };
    Ok(interleaved(
        result.map(|part| if inverse { part / length } else { part }.move_axis(last, axis)),
        x.dtype(),
    ))
}

fn stft<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, window) = (n.x_of_rank(2)?, n.optional(2));
    let size = match (n.optional(3), window) {
        (Some(_), _) => n.count(3)?,
        (None, Some(window)) => window.fixed_dim(0)?,
        (None, None) => x.fixed_dim(1)?,
    };
    let span = Span {
        size: checked_size("frame_length", size as i64)?,
        stride: checked_size("frame_step", n.number(1)?)?,
        ..Span::default()
    };
    ensure!(
        n.builder.assuming(|guards| guards.at_most(Dim::from(size), x.dim(1))),
        "the signal is shorter than a frame of {size}"
    );
    let frames = complex(x.placed(0, 3))?
        .map(|part| part.frames(1, &span, 0) * window.map_or(part.like(1), Val::widened));
    Ok(interleaved(
        frames.fourier(if n.flag("onesided", true) { size / 2 + 1 } else { size }, false)?,
        x.dtype(),
    ))
}
