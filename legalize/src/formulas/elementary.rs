//! Elementary functions that TOSA lacks, accurate to a few units of f32 over their whole domain.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, SQRT_2};

use tosalize_dialects::DType;
use tosalize_dialects::nn::Func;

use crate::Val;

/// From here on, `x² ± 1` is `x²` in f32.
const LARGE: f64 = 4096.0;

impl<'b> Val<'b> {
    pub fn is_nan(self) -> Val<'b> {
        !self.equal(self)
    }

    pub fn is_finite(self) -> Val<'b> {
        self.widened().abs().less(f64::INFINITY)
    }

    pub fn is_infinite(self) -> Val<'b> {
        self.widened().abs().equal(f64::INFINITY)
    }

    /// Whether a float is negative, or is −0.
    pub fn has_sign(self) -> Val<'b> {
        self.less(0.0) | self.reciprocal().less(0.0)
    }

    pub fn sign(self) -> Val<'b> {
        let positive = self.except(self.greater(0), 1);
        if self.dtype().is_unsigned() { positive } else { positive.except(self.less(0), -1) }
    }

    pub fn truncate(self) -> Val<'b> {
        self.less(0.0).select(self.ceil(), self.floor())
    }

    /// The remainder that has the sign of the divisor.
    pub fn modulo(self, divisor: Val<'b>) -> Val<'b> {
        let rest = self % divisor;
        if self.dtype().is_unsigned() {
            rest
        } else {
            rest + rest.opposes(divisor).select(divisor, 0)
        }
    }

    /// The quotient, rounded down.
    pub fn floor_div(self, divisor: Val<'b>) -> Val<'b> {
        match self.dtype() {
            dtype if dtype.is_float() => (self / divisor).floor(),
            dtype if dtype.is_unsigned() => self / divisor,
            dtype => self / divisor - (self % divisor).opposes(divisor).cast(dtype),
        }
    }

    /// Whether the two have opposite signs.
    pub fn opposes(self, other: Val<'b>) -> Val<'b> {
        self.less(0) & other.greater(0) | self.greater(0) & other.less(0)
    }

    /// The coefficients start with the constant one.
    pub fn polynomial(self, coefficients: &[f64]) -> Val<'b> {
        let terms = coefficients.iter().rev().map(|&coefficient| self.like(coefficient));
        terms.reduce(|sum, coefficient| sum * self + coefficient).unwrap_or(self.like(0))
    }

    /// An odd function, from its values at positive arguments.
    fn odd(self, function: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
        self.in_f32(|x| {
            let size = function(x.abs());
            size.except(x.less(0.0), -size)
        })
    }

    /// Whole powers of the base are looked up, since their logarithms often go on to be rounded.
    pub fn log_to_base(self, base: f64) -> Val<'b> {
        let most = f64::from(f32::MAX).log(base) as i32 - 1;
        self.in_f32(|x| {
            let powers = x.builder.vector(x.dtype(), (-most..=most).map(|whole| base.powi(whole)));
            let estimate = x.log() * base.ln().recip();
            let whole = estimate
                .except(estimate.is_nan(), 0.0)
                .map(Func::Saturate { to: DType::I32 })
                .clamp(-most, most);
            estimate.except(powers.take(0, whole + most).equal(x), whole.cast(x.dtype()))
        })
    }

    /// Near zero, `log(1 + x) = 2·atanh(x / (2 + x))`, whose series converges fast.
    pub fn log1p(self) -> Val<'b> {
        self.in_f32(|x| {
            let s = x / (x * 0.5 + 1.0);
            let series = s * (s * s).polynomial(&[1.0, 1.0 / 12.0, 1.0 / 80.0, 1.0 / 448.0]);
            (x + 1.0).log().except(x.abs().less(0.25), series)
        })
    }

    pub fn expm1(self) -> Val<'b> {
        self.in_f32(|x| {
            let series = x * x.polynomial(&[1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0]);
            (x.exp() - 1.0).except(x.abs().less(0.125), series)
        })
    }

    /// `exp(x) / 2`, which is finite a little further than `exp(x)` is.
    fn half_exp(self) -> Val<'b> {
        let root = (self * 0.5).exp();
        root * 0.5 * root
    }

    pub fn sinh(self) -> Val<'b> {
        self.in_f32(|x| {
            let series = x * (x * x).polynomial(&[1.0, 1.0 / 6.0, 1.0 / 120.0]);
            (x.half_exp() - (-x).half_exp()).except(x.abs().less(0.25), series)
        })
    }

    pub fn cosh(self) -> Val<'b> {
        self.in_f32(|x| x.half_exp() + (-x).half_exp())
    }

    /// Where `1 − erf(x)` cancels, Laplace's continued fraction takes over.
    pub fn erfc(self) -> Val<'b> {
        self.in_f32(|x| {
            let fraction = (1..=8).rev().fold(x, |rest, term| x + f64::from(term) * 0.5 / rest);
            (1.0 - x.erf())
                .except(x.greater(2.0), (-x * x).exp() * (FRAC_2_SQRT_PI * 0.5) / fraction)
        })
    }

    pub fn tan(self) -> Val<'b> {
        self.in_f32(|x| x.sin() / x.cos())
    }

    /// Turns the argument by π/4 or π/2 to below tan(π/8), where eight terms of the series do.
    pub fn atan(self) -> Val<'b> {
        self.odd(|x| {
            let (middle, steep) = (x.greater(SQRT_2 - 1.0), x.greater(SQRT_2 + 1.0));
            let z = x.except(middle, (x - 1.0) / (x + 1.0)).except(steep, -x.reciprocal());
            let turn = middle.select(x.like(FRAC_PI_4), 0.0).except(steep, FRAC_PI_2);
            let series: Vec<_> =
                (0..8).map(|k| f64::from(1 - k % 2 * 2) / f64::from(2 * k + 1)).collect();
            turn + z * (z * z).polynomial(&series)
        })
    }

    /// The angle of the point `(x, self)`.
    pub fn atan2(self, x: Val<'b>) -> Val<'b> {
        self.in_f32(|y| {
            let x = x.widened();
            let slope = (y / x).abs().except(y.is_infinite() & x.is_infinite(), 1.0);
            let acute = slope.except(y.equal(0.0) & x.equal(0.0), 0.0).atan();
            let angle = acute.except(x.has_sign(), 2.0 * FRAC_PI_2 - acute);
            angle.except(y.has_sign(), -angle)
        })
    }

    pub fn asin(self) -> Val<'b> {
        self.in_f32(|x| (x * ((1.0 - x) * (1.0 + x)).rsqrt()).atan())
    }

    pub fn acos(self) -> Val<'b> {
        self.in_f32(|x| ((1.0 - x).sqrt() * (1.0 + x).rsqrt()).atan() * 2.0)
    }

    pub fn asinh(self) -> Val<'b> {
        self.odd(|x| {
            (x + x * x / ((x * x + 1.0).sqrt() + 1.0))
                .log1p()
                .except(x.greater(LARGE), x.log() + LN_2)
        })
    }

    pub fn acosh(self) -> Val<'b> {
        self.in_f32(|x| {
            (x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt())
                .log1p()
                .except(x.greater(LARGE), x.log() + LN_2)
        })
    }

    pub fn atanh(self) -> Val<'b> {
        self.odd(|x| (x * 2.0 / (1.0 - x)).log1p() * 0.5)
    }
}
