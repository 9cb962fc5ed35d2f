//! Elementwise operators on [`Val`], so that code reads like the formula it builds.

use std::ops;

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Dim, Scalar};

use super::Val;

/// A tensor, or a number that becomes a scalar of its partner's type.
pub trait IntoVal<'b> {
    fn beside(self, partner: Val<'b>) -> Val<'b>;
}

impl<'b> IntoVal<'b> for Val<'b> {
    fn beside(self, _: Val<'b>) -> Val<'b> {
        self
    }
}

impl<'b, S: Into<Scalar>> IntoVal<'b> for S {
    fn beside(self, partner: Val<'b>) -> Val<'b> {
        partner.builder.scalar(partner.dtype(), self)
    }
}

macro_rules! unary {
    ($($name:ident: $func:ident),+) => {$(
        pub fn $name(self) -> Val<'b> {
            self.map(Func::$func)
        }
    )+};
}

macro_rules! binary {
    ($($name:ident: $func:ident),+) => {$(
        pub fn $name(self, other: impl IntoVal<'b>) -> Val<'b> {
            self.zip(Func::$func, other)
        }
    )+};
}

impl<'b> Val<'b> {
    pub fn map(self, func: Func) -> Val<'b> {
        self.then(Nn::Map(func))
    }

    pub fn zip(self, func: Func, other: impl IntoVal<'b>) -> Val<'b> {
        self.builder.apply(Nn::Map(func), &[self, other.beside(self)])
    }

    unary! {
        abs: Abs, ceil: Ceil, floor: Floor, round: Round, exp: Exp, log: Log, sin: Sin, cos: Cos,
        tanh: Tanh, sigmoid: Sigmoid, erf: Erf, reciprocal: Reciprocal, rsqrt: Rsqrt, sqrt: Sqrt
    }

    binary! { pow: Pow, max: Max, min: Min, equal: Equal, greater: Greater, at_least: GreaterEqual }

    pub fn less(self, other: impl IntoVal<'b>) -> Val<'b> {
        other.beside(self).greater(self)
    }

    pub fn at_most(self, other: impl IntoVal<'b>) -> Val<'b> {
        other.beside(self).at_least(self)
    }

    /// A scalar of this tensor's type.
    pub fn like(self, value: impl Into<Scalar>) -> Val<'b> {
        value.into().beside(self)
    }

    /// A size, as a scalar of this tensor's type.
    pub fn like_dim(self, size: Dim) -> Val<'b> {
        let held_in = if self.dtype().is_float() { DType::I64 } else { self.dtype() };
        self.builder.dims(held_in, &[], &[size]).cast(self.dtype())
    }

    /// `then` where this is true, and `otherwise` elsewhere.
    pub fn select(self, then: Val<'b>, otherwise: impl IntoVal<'b>) -> Val<'b> {
        self.builder.apply(Nn::Map(Func::Select), &[self, then, otherwise.beside(then)])
    }

    /// `replacement` where `condition` is true, and this elsewhere.
    pub fn except(self, condition: Val<'b>, replacement: impl IntoVal<'b>) -> Val<'b> {
        condition.select(replacement.beside(self), self)
    }

    pub fn clamp(self, min: impl Into<Scalar>, max: impl Into<Scalar>) -> Val<'b> {
        let dtype = self.dtype();
        self.map(Func::Clamp { min: min.into().cast(dtype), max: max.into().cast(dtype) })
    }

    pub fn cast(self, to: DType) -> Val<'b> {
        if self.dtype() == to { self } else { self.map(Func::Cast { to }) }
    }

    /// In f32, if this is a narrower float.
    pub fn widened(self) -> Val<'b> {
        if self.dtype().is_float() && self.dtype().bits() < 32 {
            self.cast(DType::F32)
        } else {
            self
        }
    }

    /// Computes a formula in f32 if this is a narrower float, and rounds once at the end.
    pub fn in_f32(self, formula: impl FnOnce(Val<'b>) -> Val<'b>) -> Val<'b> {
        formula(self.widened()).cast(self.dtype())
    }

    /// The reduced axes stay, with size one.
    pub fn reduce(self, kind: Reduction, axes: impl IntoIterator<Item = usize>) -> Val<'b> {
        let mut axes: Vec<_> = axes.into_iter().collect();
        axes.sort_unstable();
        axes.dedup();
        self.then(Nn::Reduce { kind, axes })
    }

    pub fn sum(self, axes: impl IntoIterator<Item = usize>) -> Val<'b> {
        self.reduce(Reduction::Sum, axes)
    }

    pub fn mean(self, axes: impl IntoIterator<Item = usize>) -> Val<'b> {
        self.reduce(Reduction::Mean, axes)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $func:ident),+) => {$(
        impl<'b, T: IntoVal<'b>> ops::$trait<T> for Val<'b> {
            type Output = Val<'b>;
            fn $method(self, other: T) -> Val<'b> {
                self.zip(Func::$func, other)
            }
        }

        impl<'b> ops::$trait<Val<'b>> for f64 {
            type Output = Val<'b>;
            fn $method(self, other: Val<'b>) -> Val<'b> {
                other.like(self).zip(Func::$func, other)
            }
        }
    )+};
}

operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And,
    BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight
}

impl<'b> ops::Neg for Val<'b> {
    type Output = Val<'b>;
    fn neg(self) -> Val<'b> {
        self.map(Func::Neg)
    }
}

impl<'b> ops::Not for Val<'b> {
    type Output = Val<'b>;
    fn not(self) -> Val<'b> {
        self.map(Func::Not)
    }
}
