//! The canonical form behind a symbolic [`Dim`].

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::sync::{LazyLock, Mutex, PoisonError};

use super::{Dim, DimForm, Repr, floor_div};

/// Longer expressions are undefined, so that repeated squaring cannot exhaust time or memory.
pub(super) const MOST_COMPLEXITY: usize = 2000;

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Symbol {
    name: String,
    /// The least and the greatest value of a bounded size.
    range: Option<(i64, i64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Atom {
    Symbol(&'static Symbol),
    Div(Repr, Repr),
    Min(Repr, Repr),
    Max(Repr, Repr),
}

/// Sorted, with a repeat for each power.
type Monomial = Vec<Atom>;

/// Terms with coefficients other than zero, by falling degree. Multiplying by a monomial keeps
/// their order, which long division relies on.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Polynomial(Vec<(Monomial, i64)>);

type Interner<T> = LazyLock<Mutex<HashSet<&'static T>>>;

fn intern<T: Eq + Hash>(interner: &Interner<T>, value: T) -> &'static T {
    let mut known = interner.lock().unwrap_or_else(PoisonError::into_inner);
    known.get(&value).copied().unwrap_or_else(|| {
        let leaked: &'static T = Box::leak(Box::new(value));
        known.insert(leaked);
        leaked
    })
}

impl Atom {
    pub(super) fn symbol(name: &str, range: Option<(i64, i64)>) -> Atom {
        static SYMBOLS: Interner<Symbol> = LazyLock::new(Mutex::default);
        Atom::Symbol(intern(&SYMBOLS, Symbol { name: name.to_owned(), range }))
    }

    fn bounds(self) -> (i128, i128) {
        let both = |a, b| (Dim(a).bounds(), Dim(b).bounds());
        match self {
            Atom::Symbol(symbol) => {
                let (least, greatest) = symbol.range.unwrap_or((1, i32::MAX.into()));
                (least.into(), greatest.into())
            }
            Atom::Min(a, b) => {
                let (a, b) = both(a, b);
                (a.0.min(b.0), a.1.min(b.1))
            }
            Atom::Max(a, b) => {
                let (a, b) = both(a, b);
                (a.0.max(b.0), a.1.max(b.1))
            }
            Atom::Div(a, b) => match both(a, b) {
                (a, b) if b.0 > 0 => hull(a, b, i128::div_euclid),
                (a, b) if b.0 == 0 => hull(a, (1, b.1.max(1)), i128::div_euclid),
                _ => (i64::MIN.into(), i64::MAX.into()),
            },
        }
    }
}

/// The interval of `op` over two intervals, for an `op` that is extreme at the corners.
fn hull(a: (i128, i128), b: (i128, i128), op: fn(i128, i128) -> i128) -> (i128, i128) {
    let corners = [op(a.0, b.0), op(a.0, b.1), op(a.1, b.0), op(a.1, b.1)];
    corners.iter().fold((i128::MAX, i128::MIN), |(low, high), &c| (low.min(c), high.max(c)))
}

impl Polynomial {
    pub(super) fn of(dim: Dim) -> Option<Cow<'static, Polynomial>> {
        match dim.0 {
            Repr::Int(value) => Polynomial::new([(vec![], value)]).map(Cow::Owned),
            Repr::Expression(polynomial) => Some(Cow::Borrowed(polynomial)),
            Repr::Undefined(_) => None,
        }
    }

    fn new(terms: impl IntoIterator<Item = (Monomial, i64)>) -> Option<Polynomial> {
        let mut sums = BTreeMap::new();
        for (mut monomial, coefficient) in terms {
            monomial.sort();
            let sum: &mut i64 = sums.entry((Reverse(monomial.len()), monomial)).or_default();
            *sum = sum.checked_add(coefficient)?;
        }
        let terms = sums.into_iter().filter(|(_, sum)| *sum != 0);
        Some(Polynomial(terms.map(|((_, monomial), sum)| (monomial, sum)).collect()))
    }

    /// `self + factor · other`
    pub(super) fn plus(&self, other: &Polynomial, factor: i64) -> Option<Polynomial> {
        let scaled = other.0.iter().map(|(atoms, c)| Some((atoms.clone(), c.checked_mul(factor)?)));
        Polynomial::new(self.0.iter().cloned().chain(scaled.collect::<Option<Vec<_>>>()?))
    }

    pub(super) fn times(&self, other: &Polynomial) -> Option<Polynomial> {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        let terms = pairs.map(|(a, b)| Some(([&a.0[..], &b.0].concat(), a.1.checked_mul(b.1)?)));
        Polynomial::new(terms.collect::<Option<Vec<_>>>()?)
    }

    pub(super) fn floor_div(&self, divisor: &Polynomial) -> Option<Dim> {
        match divisor.0[..] {
            [] => None,
            [(ref atoms, by)] if atoms.is_empty() && by > 0 => self.div_by_number(by),
            _ => Some(match self.div_exactly(divisor) {
                Some(quotient) => quotient.into(),
                None => {
                    let [a, b] = [self, divisor].map(|side| Dim::from(side.clone()).0);
                    Atom::Div(a, b).into()
                }
            }),
        }
    }

    /// Moves whole multiples out of the division, and merges it with one nested in it.
    fn div_by_number(&self, divisor: i64) -> Option<Dim> {
        let constant = self.0.last().filter(|term| term.0.is_empty()).map_or(0, |term| term.1);
        let variable = self.0.iter().filter(|term| !term.0.is_empty()).cloned();
        let (whole, rest): (Vec<_>, Vec<_>) = variable.partition(|term| term.1 % divisor == 0);
        let whole = Polynomial::new(whole.into_iter().map(|(atoms, c)| (atoms, c / divisor)))?;
        let whole = Dim::from(whole) + floor_div(constant, divisor)?;
        if rest.is_empty() {
            return Some(whole);
        }
        let common = rest.iter().fold(divisor, |common, term| gcd(common, term.1 % divisor));
        let (constant, divisor) = (constant.rem_euclid(divisor) / common, divisor / common);
        let rest = Polynomial::new(rest.into_iter().map(|(atoms, c)| (atoms, c / common)))?;
        Some(match rest.form() {
            DimForm::Div(inner, by) if Dim::ZERO.below(by) && by.int().is_some() => {
                whole + (inner + by * constant) / (by * divisor)
            }
            _ => whole + Dim::from(Atom::Div((Dim::from(rest) + constant).0, Repr::Int(divisor))),
        })
    }

    fn div_exactly(&self, divisor: &Polynomial) -> Option<Polynomial> {
        let (lead_atoms, lead) = divisor.0.first()?;
        let (mut rest, mut quotient) = (self.clone(), Polynomial(vec![]));
        while let Some((atoms, coefficient)) = rest.0.first() {
            let mut atoms = atoms.clone();
            for atom in lead_atoms {
                atoms.remove(atoms.iter().position(|other| other == atom)?);
            }
            if coefficient.checked_rem(*lead)? != 0 || quotient.complexity() > MOST_COMPLEXITY {
                return None;
            }
            let term = Polynomial(vec![(atoms, coefficient / lead)]);
            rest = rest.plus(&divisor.times(&term)?, -1)?;
            quotient = quotient.plus(&term, 1)?;
        }
        Some(quotient)
    }

    pub(super) fn bounds(&self) -> (i128, i128) {
        // Past this an end counts as infinite, so that huge terms cannot cancel each other.
        const VAST: i128 = 1 << 100;
        let (mut low, mut high) = (Some(0), Some(0));
        for (atoms, coefficient) in &self.0 {
            let start = (i128::from(*coefficient), i128::from(*coefficient));
            let term = atoms.iter().fold(start, |t, a| hull(t, a.bounds(), i128::saturating_mul));
            low = low.filter(|_| term.0 > -VAST).map(|low| low + term.0.min(VAST));
            high = high.filter(|_| term.1 < VAST).map(|high| high + term.1.max(-VAST));
        }
        (low.unwrap_or(i128::MIN), high.unwrap_or(i128::MAX))
    }

    /// Whether it is never negative, as shown by putting in place of one division, minimum or
    /// maximum what that lies between.
    pub(super) fn is_natural_by_cases(&self, depth: u32) -> bool {
        let lone = self.0.iter().filter_map(|(atoms, c)| {
            <[Atom; 1]>::try_from(&atoms[..]).ok().map(|[atom]| (atom, *c))
        });
        let Some((atom, c)) = lone.max_by_key(|&(atom, _)| Dim::from(atom).complexity()) else {
            return false;
        };
        let rest = Dim::from(self.clone()) - Dim::from(atom) * c;
        let with = |value: Repr| (rest + Dim(value) * c).is_natural(depth);
        match atom {
            Atom::Div(a, Repr::Int(k @ 1..)) => {
                let multiple = if c > 0 { Dim(a) - (k - 1) } else { Dim(a) };
                (rest * k + multiple * c + (k - 1)).is_natural(depth)
            }
            Atom::Max(a, b) | Atom::Min(a, b) if matches!(atom, Atom::Max(..)) == (c > 0) => {
                with(a) || with(b)
            }
            Atom::Max(a, b) | Atom::Min(a, b) => with(a) && with(b),
            _ => false,
        }
    }

    /// Whether it has a symbol that is bounded, or else one that is not.
    pub(super) fn has_symbol(&self, is_bounded: bool) -> bool {
        self.0.iter().flat_map(|(atoms, _)| atoms).any(|atom| match *atom {
            Atom::Symbol(symbol) => symbol.range.is_some() == is_bounded,
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                Dim(a).has_symbol(is_bounded) || Dim(b).has_symbol(is_bounded)
            }
        })
    }

    pub(super) fn complexity(&self) -> usize {
        let of_atom = |atom: &Atom| match *atom {
            Atom::Symbol(_) => 1,
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                1 + Dim(a).complexity() + Dim(b).complexity()
            }
        };
        self.0.iter().map(|(atoms, _)| 1 + atoms.iter().map(of_atom).sum::<usize>()).sum()
    }

    pub(super) fn form(&self) -> DimForm {
        let term = |atoms: &[Atom], c| Dim::from(Polynomial(vec![(atoms.to_vec(), c)]));
        match &self.0[..] {
            [] => DimForm::Int(0),
            [(atoms, coefficient)] => match (&atoms[..], *coefficient) {
                ([], value) => DimForm::Int(value),
                ([Atom::Symbol(symbol)], 1) => DimForm::Symbol(&symbol.name),
                (&[Atom::Div(a, b)], 1) => DimForm::Div(Dim(a), Dim(b)),
                (&[Atom::Min(a, b)], 1) => DimForm::Min(Dim(a), Dim(b)),
                (&[Atom::Max(a, b)], 1) => DimForm::Max(Dim(a), Dim(b)),
                ([rest @ .., last], 1) => DimForm::Mul(term(rest, 1), (*last).into()),
                (_, factor) => DimForm::Mul(factor.into(), term(atoms, 1)),
            },
            terms => {
                // Subtracting last keeps every partial result of a size at least as large as it.
                let negative = terms.iter().rposition(|(_, c)| (-i64::MAX..0).contains(c));
                let mut rest = terms.to_vec();
                let (atoms, coefficient) = rest.remove(negative.unwrap_or(terms.len() - 1));
                match negative {
                    Some(_) => DimForm::Sub(Polynomial(rest).into(), term(&atoms, -coefficient)),
                    None => DimForm::Add(Polynomial(rest).into(), term(&atoms, coefficient)),
                }
            }
        }
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl From<Polynomial> for Dim {
    fn from(polynomial: Polynomial) -> Dim {
        static EXPRESSIONS: Interner<Polynomial> = LazyLock::new(Mutex::default);
        match &polynomial.0[..] {
            [] => Dim::ZERO,
            [(atoms, value)] if atoms.is_empty() => Dim::from(*value),
            _ if polynomial.complexity() > MOST_COMPLEXITY => Dim::TOO_LONG,
            _ => Dim(Repr::Expression(intern(&EXPRESSIONS, polynomial))),
        }
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        match atom {
            Atom::Div(side @ Repr::Undefined(_), _) | Atom::Div(_, side @ Repr::Undefined(_)) => {
                Dim(side)
            }
            _ => Polynomial(vec![(vec![atom], 1)]).into(),
        }
    }
}
