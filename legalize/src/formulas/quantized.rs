//! Quantization, and products of 8-bit integers around zero points.

use tosalize_dialects::nn::{Accumulation, Func, Layout, Nn, Span, Ties};
use tosalize_dialects::{DType, Dim, Tensor, problem};

use crate::Val;

impl<'b> Val<'b> {
    /// To the type of the zero point. The operands broadcast.
    pub fn quantize(self, scale: Val<'b>, zero_point: Val<'b>) -> Val<'b> {
        self.builder.apply(
            Nn::Map(Func::Quantize { to: zero_point.dtype(), ties: Ties::Even }),
            &[self, scale, zero_point],
        )
    }

    /// To the type of the scale. The operands broadcast.
    pub fn dequantize(self, scale: Val<'b>, zero_point: Val<'b>) -> Val<'b> {
        self.builder.apply(Nn::Map(Func::Dequantize), &[self, scale, zero_point])
    }

    /// As i8, with 128 taken off if it is unsigned, which keeps every difference.
    pub fn centred(self) -> Val<'b> {
        match self.dtype() {
            DType::I8 => self,
            DType::U8 => (self ^ 0x80).cast(DType::I8),
            other => self.builder.fail(problem!(Invalid, "it takes 8-bit integers, not {other}")),
        }
    }

    /// `(a − za) · (b − zb)` in i32. The zero points broadcast against the result.
    pub fn integer_matmul(self, other: Val<'b>, zero_points: [Val<'b>; 2]) -> Val<'b> {
        let (a, b) = (self.centred(), other.centred());
        let ([known_a, known_b], [za, zb]) = split_zero_points(zero_points);
        let inner = [a.rank().max(1) - 1, b.rank().max(2) - 2];
        let sums = |x: Val<'b>, known: i8, axis: usize| {
            (x.cast(DType::I32) - i32::from(known)).sum([axis])
        };
        let columns = column_sums(b, known_b).unwrap_or_else(|| sums(b, known_b, inner[1]));
        let rows =
            if zb.is_known(|zero| zero.int() == 0) { zb } else { sums(a, known_a, inner[0]) };
        let product = a.matmul_around([known_a, known_b], b);
        let correction =
            term(za, columns) + term(zb, rows) - term(za, term(zb, za.like_dim(a.dim(inner[0]))));
        let vectors = [a.rank() == 1, b.rank() == 1];
        product
            - if correction.len() == 1 {
                correction.reshape(&[])
            } else if vectors.contains(&true) {
                correction.reshape(&product.shape())
            } else {
                correction
            }
    }

    /// An NCHW convolution of `x − zx` with `w − zw`, in i32. `zw` may have one value per filter.
    pub fn integer_convolution(
        self,
        weights: Val<'b>,
        zero_points: [Val<'b>; 2],
        window: &[Span],
        groups: usize,
    ) -> Val<'b> {
        let (mut x, weights, mut window) = (self.centred(), weights.centred(), window.to_vec());
        let (rank, ([known_x, known_w], [zx, zw])) = (x.rank(), split_zero_points(zero_points));
        if zx.constant().is_none() {
            let spatial = window
                .iter_mut()
                .map(|span| [std::mem::take(&mut span.before), std::mem::take(&mut span.after)]);
            x = x.pad_with(
                &[[Dim::ZERO; 2]; 2].into_iter().chain(spatial).collect::<Vec<_>>(),
                zero_points[0].centred(),
            );
        }
        let convolve = |weights: Val<'b>, known_w: i8| {
            let op = Nn::Conv {
                layout: Layout::Nchw,
                window: window.clone(),
                groups,
                accumulation: Accumulation::around([known_x, known_w]),
            };
            x.builder.apply(op, &[x, weights])
        };
        let ones = x.builder.full(DType::I8, &weights.shape(), 1).section(0, 0, groups);
        let windows = convolve(ones, 0).repeat(1, weights.dim(0) / groups);
        let filters =
            (weights.cast(DType::I32) - i32::from(known_w)).sum(1..rank).flatten().placed(1, rank);
        let (zx, zw) = (zx.reshape(&[]), zw.flatten().placed(1, rank));
        convolve(weights, known_w) - term(zx, filters) - term(zw, windows)
            + term(zx, term(zw, zx.like_dim(weights.count(1..rank))))
    }
}

/// Of a constant i8 matrix around its zero point. Folding the formula would widen every weight first.
fn column_sums(matrix: Val, zero_point: i8) -> Option<Val> {
    let weights = matrix
        .constant()
        .filter(|weights| weights.shape().len() == 2 && !weights.is_empty())?
        .tensor();
    let mut sums = vec![0i32; weights.shape()[1]];
    // Up to 128 rows add up in 16 bits, which vectorizes twice as wide.
    for band in weights.elements::<i8>().chunks(128 * sums.len()) {
        let mut partial = vec![0i16; sums.len()];
        for row in band.chunks(sums.len()) {
            for (sum, &q) in partial.iter_mut().zip(row) {
                *sum += i16::from(q) - i16::from(zero_point);
            }
        }
        sums.iter_mut().zip(partial).for_each(|(sum, part)| *sum = sum.wrapping_add(part.into()));
    }
    Some(matrix.builder.constant(Tensor::from_vec(DType::I32, &[1, sums.len()], sums)))
}

/// Each zero point as a number that TOSA's operators take, plus an i32 rest.
fn split_zero_points(zero_points: [Val; 2]) -> ([i8; 2], [Val; 2]) {
    let parts = zero_points.map(|zero| match zero.centred().uniform() {
        Some(known) => (known.int() as i8, zero.builder.scalar(DType::I32, 0)),
        None => (0, zero.centred().cast(DType::I32)),
    });
    (parts.map(|part| part.0), parts.map(|part| part.1))
}

/// A product that leaves no trace in the graph if a factor is zero.
fn term<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    if [a, b].iter().any(|factor| factor.is_known(|value| value.int() == 0)) {
        a.like(0)
    } else {
        a * b
    }
}
