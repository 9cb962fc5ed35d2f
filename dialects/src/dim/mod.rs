//! Sizes that may depend on symbols.
//!
//! An expression is a canonical polynomial over symbols and over floor-division, min and max
//! atoms, so equal sizes usually compare equal. A symbol stands for a size, from 1 to 2³¹ − 1,
//! unless it is [bounded](Dim::bounded).
//! Expressions are interned for the life of the process, which makes [`Dim`] `Copy`.

mod polynomial;
mod syntax;

use std::iter::{Product, Sum};
use std::ops::{Add, Div, Mul, Neg, RangeInclusive, Rem, Sub};

pub use polynomial::gcd;
use polynomial::{Atom, MOST_COMPLEXITY, Polynomial};

use crate::{Diagnostic, Remedy, Result, problem};

/// How many atoms a comparison looks into. Each can double its work.
const MOST_CASES: u32 = 4;

/// An integer, or an expression over symbols. `/` rounds down, and `%` matches it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim(Repr);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Int(i64),
    Expression(&'static Polynomial),
    /// It spreads like a NaN.
    Undefined(Cause),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Cause {
    /// Or a division by zero.
    Overflow,
    TooLong,
}

/// The outermost operation of a [`Dim`], for code that has to compute one step by step.
#[derive(Clone, Copy, Debug)]
pub enum DimForm {
    Int(i64),
    Symbol(&'static str),
    Add(Dim, Dim),
    Sub(Dim, Dim),
    Mul(Dim, Dim),
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    Undefined,
}

impl Dim {
    pub const ZERO: Dim = Dim(Repr::Int(0));
    pub const ONE: Dim = Dim(Repr::Int(1));
    const OVERFLOW: Dim = Dim(Repr::Undefined(Cause::Overflow));
    const TOO_LONG: Dim = Dim(Repr::Undefined(Cause::TooLong));

    pub fn symbol(name: &str) -> Dim {
        Atom::symbol(name, None).into()
    }

    /// A symbol for a number in this range, which the graph computes when it runs.
    pub fn bounded(name: &str, range: RangeInclusive<i64>) -> Dim {
        Atom::symbol(name, Some(range.into_inner())).into()
    }

    /// Whether it depends on a [bounded](Dim::bounded) symbol.
    #[inline]
    pub fn is_bounded(self) -> bool {
        self.has_symbol(true)
    }

    #[inline]
    fn has_symbol(self, is_bounded: bool) -> bool {
        matches!(self.0, Repr::Expression(polynomial) if polynomial.has_symbol(is_bounded))
    }

    /// A number that it does not exceed, unless it depends on an open size.
    pub fn greatest(self) -> Result<i64> {
        self.check_defined()?;
        match i64::try_from(self.bounds().1) {
            Ok(most) if !self.has_symbol(false) => Ok(most),
            _ => Err(self.is_no_number()),
        }
    }

    /// The refusal of a formula that cannot do with a symbolic size.
    pub fn is_no_number(self) -> Diagnostic {
        match self.has_symbol(false) {
            true => problem!(NotStatic, "it needs a number for the size {self}")
                .remedy(Remedy::fix_sizes()),
            false => problem!(NotStatic, "it needs a number for a size that depends on the data")
                .remedy(Remedy::cut_graph()),
        }
    }

    #[inline]
    pub fn int(self) -> Option<i64> {
        match self.0 {
            Repr::Int(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is a number and not negative.
    #[inline]
    pub fn size(self) -> Option<usize> {
        self.int()?.try_into().ok()
    }

    #[inline]
    pub fn is_defined(self) -> bool {
        !matches!(self.0, Repr::Undefined(_))
    }

    #[inline]
    pub fn check_defined(self) -> Result<()> {
        match self.0 {
            Repr::Undefined(Cause::Overflow) => Err(problem!(Limit, "a computed size overflows")),
            Repr::Undefined(Cause::TooLong) => Err(problem!(
                Limit,
                "the expression for an open size exceeds the limit of {MOST_COMPLEXITY} terms"
            )
            .remedy(Remedy::fix_sizes())),
            _ => Ok(()),
        }
    }

    pub fn form(self) -> DimForm {
        match self.0 {
            Repr::Int(value) => DimForm::Int(value),
            Repr::Expression(polynomial) => polynomial.form(),
            Repr::Undefined(_) => DimForm::Undefined,
        }
    }

    /// The symbols that the value depends on, with repeats.
    pub fn symbols(self) -> Vec<&'static str> {
        use DimForm::*;
        match self.form() {
            Int(_) | Undefined => vec![],
            Symbol(name) => vec![name],
            Add(a, b) | Sub(a, b) | Mul(a, b) | Div(a, b) | Min(a, b) | Max(a, b) => {
                [a.symbols(), b.symbols()].concat()
            }
        }
    }

    /// Replaces the symbols for which `value` has an answer.
    #[must_use]
    pub fn substitute(self, value: &dyn Fn(&str) -> Option<Dim>) -> Dim {
        let at = |dim: Dim| dim.substitute(value);
        match self.form() {
            DimForm::Int(_) | DimForm::Undefined => self,
            DimForm::Symbol(name) => value(name).unwrap_or(self),
            DimForm::Add(a, b) => at(a) + at(b),
            DimForm::Sub(a, b) => at(a) - at(b),
            DimForm::Mul(a, b) => at(a) * at(b),
            DimForm::Div(a, b) => at(a) / at(b),
            DimForm::Min(a, b) => at(a).min(at(b)),
            DimForm::Max(a, b) => at(a).max(at(b)),
        }
    }

    /// An interval that holds the value.
    #[inline]
    pub fn bounds(self) -> (i128, i128) {
        match self.0 {
            Repr::Int(value) => (value.into(), value.into()),
            Repr::Expression(polynomial) => polynomial.bounds(),
            Repr::Undefined(_) => (i128::MIN, i128::MAX),
        }
    }

    /// Whether that interval lies within i32.
    pub fn fits_i32(self) -> bool {
        let (least, greatest) = self.bounds();
        i32::try_from(least).and(i32::try_from(greatest)).is_ok()
    }

    /// Whether it is proved not to be negative, by looking into `depth` of its atoms.
    fn is_natural(self, depth: u32) -> bool {
        match (self.bounds(), self.0) {
            ((0.., _), _) => true,
            ((_, 0..), Repr::Expression(polynomial)) if depth > 0 => {
                polynomial.is_natural_by_cases(depth - 1)
            }
            _ => false,
        }
    }

    /// Whether `self <= other` for all values of the symbols. False may mean "not proved".
    #[inline]
    pub fn at_most(self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        match (self.0, other.0) {
            (Repr::Int(a), Repr::Int(b)) => a <= b,
            _ => self.bounds().1 <= other.bounds().0 || (other - self).is_natural(MOST_CASES),
        }
    }

    /// Whether `self < other` for all values of the symbols. False may mean "not proved".
    #[inline]
    pub fn below(self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        match (self.0, other.0) {
            (Repr::Int(a), Repr::Int(b)) => a < b,
            _ => self.bounds().1 < other.bounds().0 || (other - self - 1).is_natural(MOST_CASES),
        }
    }

    /// Whether the two differ for all values of the symbols. False may mean "not proved".
    pub fn differs(self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        self.below(other) || other.below(self)
    }

    #[must_use]
    pub fn min(self, other: impl Into<Dim>) -> Dim {
        match (self, other.into()) {
            (a, _) | (_, a) if !a.is_defined() => a,
            (a, b) if a.at_most(b) => a,
            (a, b) if b.at_most(a) => b,
            (a, b) => Atom::Min(a.0.min(b.0), a.0.max(b.0)).into(),
        }
    }

    #[must_use]
    pub fn max(self, other: impl Into<Dim>) -> Dim {
        match (self, other.into()) {
            (a, _) | (_, a) if !a.is_defined() => a,
            (a, b) if a.at_most(b) => b,
            (a, b) if b.at_most(a) => a,
            (a, b) => Atom::Max(a.0.min(b.0), a.0.max(b.0)).into(),
        }
    }

    /// Division that rounds up, for a positive divisor.
    #[must_use]
    pub fn div_ceil(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match (self.0, divisor.0) {
            (Repr::Int(_), Repr::Int(_)) => -(-self / divisor),
            _ => (self + (divisor - 1)) / divisor,
        }
    }

    /// How long the expression is: 0 for a number.
    pub fn complexity(self) -> usize {
        match self.0 {
            Repr::Expression(polynomial) => polynomial.complexity(),
            _ => 0,
        }
    }

    #[inline]
    fn combine(
        self,
        other: Dim,
        numbers: fn(i64, i64) -> Option<i64>,
        expressions: fn(&Polynomial, &Polynomial) -> Option<Dim>,
    ) -> Dim {
        let result = match (self.0, other.0) {
            (Repr::Int(a), Repr::Int(b)) => numbers(a, b).map(Dim::from),
            _ => self.combine_expressions(other, expressions),
        };
        result.unwrap_or(Dim::OVERFLOW)
    }

    #[cold]
    fn combine_expressions(
        self,
        other: Dim,
        combine: fn(&Polynomial, &Polynomial) -> Option<Dim>,
    ) -> Option<Dim> {
        let undefined = [self, other].into_iter().find(|side| !side.is_defined());
        undefined.or_else(|| combine(&*Polynomial::of(self)?, &*Polynomial::of(other)?))
    }
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    let quotient = a.checked_div(b)?;
    Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

impl<T: Into<Dim>> Add<T> for Dim {
    type Output = Dim;
    #[inline]
    fn add(self, other: T) -> Dim {
        self.combine(other.into(), i64::checked_add, |a, b| Some(a.plus(b, 1)?.into()))
    }
}

impl<T: Into<Dim>> Sub<T> for Dim {
    type Output = Dim;
    #[inline]
    fn sub(self, other: T) -> Dim {
        self.combine(other.into(), i64::checked_sub, |a, b| Some(a.plus(b, -1)?.into()))
    }
}

impl<T: Into<Dim>> Mul<T> for Dim {
    type Output = Dim;
    #[inline]
    fn mul(self, other: T) -> Dim {
        self.combine(other.into(), i64::checked_mul, |a, b| Some(a.times(b)?.into()))
    }
}

impl<T: Into<Dim>> Div<T> for Dim {
    type Output = Dim;
    fn div(self, other: T) -> Dim {
        self.combine(other.into(), floor_div, Polynomial::floor_div)
    }
}

impl<T: Into<Dim>> Rem<T> for Dim {
    type Output = Dim;
    fn rem(self, other: T) -> Dim {
        let other = other.into();
        self - self / other * other
    }
}

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        Dim::ZERO - self
    }
}

impl Sum for Dim {
    fn sum<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(Dim::ZERO, Add::add)
    }
}

impl Product for Dim {
    fn product<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}

impl From<i64> for Dim {
    #[inline]
    fn from(value: i64) -> Dim {
        Dim(Repr::Int(value))
    }
}

impl From<i32> for Dim {
    #[inline]
    fn from(value: i32) -> Dim {
        Dim(Repr::Int(value.into()))
    }
}

impl From<usize> for Dim {
    #[inline]
    fn from(value: usize) -> Dim {
        i64::try_from(value).map_or(Dim::OVERFLOW, Dim::from)
    }
}

impl PartialEq<i64> for Dim {
    #[inline]
    fn eq(&self, other: &i64) -> bool {
        self.0 == Repr::Int(*other)
    }
}

impl Default for Dim {
    fn default() -> Dim {
        Dim::ZERO
    }
}

#[cfg(test)]
mod tests;
