//! Activation functions and normalizations, in forms that do not overflow on large arguments.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use std::ops::Range;

use tosalize_dialects::Scalar;
use tosalize_dialects::nn::{Nn, Reduction};

use crate::{IntoVal, Val};

impl<'b> Val<'b> {
    pub fn relu(self) -> Val<'b> {
        self.clamp(0, Scalar::highest(self.dtype()))
    }

    /// A clamp whose bounds may be known only at run time. The upper bound wins over the lower.
    pub fn clip(self, low: Val<'b>, high: Val<'b>) -> Val<'b> {
        let known = |bound: Val| {
            bound.uniform().filter(|_| bound.len() == 1 && bound.dtype() == self.dtype())
        };
        match (known(low), known(high)) {
            (Some(low), Some(high)) => self.clamp(low, high),
            _ => self.max(low).min(high),
        }
    }

    pub fn leaky_relu(self, slope: impl IntoVal<'b>) -> Val<'b> {
        self.except(self.less(0), self * slope)
    }

    pub fn elu(self, alpha: f64) -> Val<'b> {
        self.in_f32(|x| x.except(x.less(0.0), x.expm1() * alpha))
    }

    pub fn celu(self, alpha: f64) -> Val<'b> {
        self.in_f32(|x| x.except(x.less(0.0), (x / alpha).expm1() * alpha))
    }

    pub fn selu(self, alpha: f64, gamma: f64) -> Val<'b> {
        self.in_f32(|x| x.elu(alpha) * gamma)
    }

    pub fn softplus(self) -> Val<'b> {
        self.in_f32(|x| x.relu() + (-x.abs()).exp().log1p())
    }

    /// The reciprocal of a vast number is flushed to zero, so the argument is bounded first.
    pub fn softsign(self) -> Val<'b> {
        self.in_f32(|x| x.clamp(-1e30, 1e30) / (x.clamp(-1e30, 1e30).abs() + 1.0))
    }

    pub fn hard_sigmoid(self, alpha: f64, beta: f64) -> Val<'b> {
        (self * alpha + beta).clamp(0, 1)
    }

    pub fn hard_swish(self) -> Val<'b> {
        self * self.hard_sigmoid(1.0 / 6.0, 0.5)
    }

    pub fn mish(self) -> Val<'b> {
        self.in_f32(|x| x * x.softplus().tanh())
    }

    pub fn gelu(self) -> Val<'b> {
        self.in_f32(|x| x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0))
    }

    pub fn gelu_by_tanh(self) -> Val<'b> {
        self.in_f32(|x| x * 0.5 * (((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0))
    }

    pub fn softmax(self, axis: usize) -> Val<'b> {
        self.then(Nn::Softmax { axis })
    }

    pub fn log_softmax(self, axis: usize) -> Val<'b> {
        self.in_f32(|x| {
            let shifted = x - x.reduce(Reduction::Max, [axis]);
            shifted - shifted.exp().sum([axis]).log()
        })
    }

    pub fn log_sum_exp(self, axes: &[usize]) -> Val<'b> {
        self.in_f32(|x| {
            let most = x.reduce(Reduction::Max, axes.iter().copied());
            let shift = most.is_finite().select(most, 0.0);
            (x - shift).exp().sum(axes.iter().copied()).log() + shift
        })
    }

    /// The mean and the variance. Centring first keeps a large mean from cancelling the variance.
    pub fn moments(self, axes: impl Iterator<Item = usize> + Clone) -> [Val<'b>; 2] {
        let mean = self.mean(axes.clone());
        [mean, ((self - mean) * (self - mean)).mean(axes)]
    }

    /// With a mean of zero and a variance of one over the axes.
    pub fn standardized(self, axes: Range<usize>, epsilon: f64) -> Val<'b> {
        let [mean, variance] = self.moments(axes);
        (self - mean) * (variance + epsilon).rsqrt()
    }

    /// Divides by `(bias + alpha · s)^beta`, where `s` sums the squares from `reach[0]` before
    /// each element to `reach[1]` after it.
    pub fn local_response_norm(
        self,
        axis: usize,
        reach: [usize; 2],
        [bias, alpha, beta]: [f64; 3],
    ) -> Val<'b> {
        self.in_f32(|x| {
            let [before, after] = reach.map(|reach| reach.min(x.dim(axis).size().unwrap_or(reach)));
            let squares = (x * x).pad_axis(axis, before, after, 0);
            let first = squares.section(axis, 0, x.dim(axis));
            let sum = (1..=before + after)
                .fold(first, |sum, tap| sum + squares.section(axis, tap, x.dim(axis)));
            x * ((sum * alpha + bias).log() * -beta).exp()
        })
    }
}
