//! The two forms of a size that depends on bounded ones: its bound, and its value in a run.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tosalize_dialects::{DType, Dim, DimForm, Guard, Scalar, problem};

use super::Padded;
use crate::{Builder, Val};

/// A size in which a symbol repeats is tried at each of its values, up to this many.
const MOST_TRIALS: i128 = 1 << 20;

/// The length of a decoder's past. The model is imported with an ordinary open size, which is one
/// more than that since none is ever zero, so that its guards tell which capacity it can have.
pub struct PastLength {
    pub symbol: &'static str,
    /// The input that holds the length, as one i32.
    pub input: String,
    pub greatest_count: usize,
    /// The inputs that it is the length of. The caller keeps all of their numbers finite.
    pub caches: Vec<String>,
}

impl PastLength {
    /// The length, in terms of the symbol. Its bound lets sizes simplify that depend on it.
    pub fn count(&self) -> Dim {
        (Dim::symbol(self.symbol) - 1).min(self.greatest_count)
    }

    /// A size with the length given.
    fn at(&self, size: Dim, count: Dim) -> Dim {
        size.substitute(&|symbol| (symbol == self.symbol).then(|| count + 1))
    }

    pub(super) fn as_bounded(&self) -> Dim {
        Dim::bounded("past", 0..=self.greatest_count as i64)
    }

    /// The first length at which a guard does not hold.
    pub fn breaking(&self, guard: &Guard) -> Option<usize> {
        (0..=self.greatest_count).filter(|_| !guard.is_on_bounded_size()).find(|&count| {
            let [left, right] = [guard.left, guard.right].map(|side| self.at(side, count.into()));
            !(left == right || guard.or_less && left.at_most(right))
        })
    }
}

pub(super) struct Sizes<'s, 'b> {
    builder: &'b Builder,
    past: Option<&'s PastLength>,
    /// Whether the graph is to be quantized, so that an infinity would only spoil a range.
    pub is_for_integers: bool,
    /// The symbols that are in scope, with their values.
    defined: RefCell<Vec<(Dim, Val<'b>)>>,
    bounds: RefCell<FxHashMap<Dim, Dim>>,
}

impl<'s, 'b> Sizes<'s, 'b> {
    pub fn new(
        builder: &'b Builder,
        past: Option<&'s PastLength>,
        is_for_integers: bool,
    ) -> Sizes<'s, 'b> {
        Sizes {
            builder,
            past,
            is_for_integers,
            defined: RefCell::default(),
            bounds: RefCell::default(),
        }
    }

    pub fn builder(&self) -> &'b Builder {
        self.builder
    }

    pub fn define(&self, symbol: Dim, value: Val<'b>) {
        self.defined.borrow_mut().push((symbol, value.reshape(&[])));
    }

    /// Runs `work`, which builds a region, and forgets the symbols that it defines.
    pub fn in_region<T>(&self, work: impl FnOnce() -> T) -> T {
        let known = self.defined.borrow().len();
        let result = work();
        self.defined.borrow_mut().truncate(known);
        result
    }

    fn in_bounded_symbols(&self, size: Dim) -> Dim {
        self.past.map_or(size, |past| past.at(size, past.as_bounded()))
    }

    /// The greatest value that a size can have, or one above that.
    pub fn bound(&self, size: Dim) -> Dim {
        if size.int().is_some() {
            return size;
        }
        *self.bounds.borrow_mut().entry(size).or_insert_with(|| {
            let size = self.in_bounded_symbols(size);
            match (size.greatest(), self.repeated_symbol(size)) {
                (Ok(_), Some(symbol)) => {
                    let at = |value| size.substitute(&|_| Some(Dim::from(value as i64)));
                    (symbol.bounds().0..=symbol.bounds().1).map(at).fold(Dim::ZERO, Dim::max)
                }
                (Ok(most), None) => most.max(0).into(),
                (Err(problem), _) => self.builder.fail(problem).len(),
            }
        })
    }

    /// The only symbol of a size, if it occurs so often that intervals may give a loose bound.
    fn repeated_symbol(&self, size: Dim) -> Option<Dim> {
        let names = size.symbols();
        (names.len() > 1 && names.iter().all(|name| *name == names[0])).then_some(())?;
        let mut symbols = self.defined.borrow().clone().into_iter().map(|(symbol, _)| symbol);
        symbols.find(|symbol| symbol.symbols() == names[..1] && symbol.bounds().1 <= MOST_TRIALS)
    }

    /// As a scalar of i32.
    pub fn value(&self, size: Dim) -> Val<'b> {
        let size = self.in_bounded_symbols(size);
        match size.form() {
            // The end of a slice may be far past that of any tensor.
            DimForm::Int(value) => {
                self.builder.scalar(DType::I32, value.clamp(i32::MIN.into(), i32::MAX.into()))
            }
            _ if !size.fits_i32() && size.greatest().is_ok() => self
                .builder
                .fail(problem!(Limit, "it computes with a size that may not fit 32 bits")),
            DimForm::Add(a, b) => self.value(a) + self.value(b),
            DimForm::Sub(a, b) => self.value(a) - self.value(b),
            DimForm::Mul(a, b) => self.value(a) * self.value(b),
            // A tensor of no elements may be divided into no parts.
            DimForm::Div(a, b) if Dim::ZERO.at_most(b) => {
                self.value(a).floor_div(self.value(b.max(1)))
            }
            DimForm::Div(a, b) => self.value(a).floor_div(self.value(b)),
            DimForm::Min(a, b) => self.value(a).min(self.value(b)),
            DimForm::Max(a, b) => self.value(a).max(self.value(b)),
            DimForm::Symbol(_) | DimForm::Undefined => {
                let defined =
                    self.defined.borrow().iter().rfind(|(symbol, _)| *symbol == size).copied();
                defined.map_or_else(|| self.builder.fail(size.is_no_number()), |(_, value)| value)
            }
        }
    }

    /// Whether a guard holds in a run.
    pub fn holds(&self, guard: &Guard) -> Val<'b> {
        let (left, right) = (self.value(guard.left), self.value(guard.right));
        if guard.or_less { left.at_most(right) } else { left.equal(right) }
    }

    /// With the first entry of each of these axes in its padding, which changes no extreme.
    pub fn repeating_first(&self, x: &Padded<'b>, axes: &[usize]) -> Val<'b> {
        axes.iter().filter(|&&axis| x.shape[axis].int().is_none()).fold(x.value, |all, &axis| {
            all.positions(axis).less(self.value(x.shape[axis])).select(all, all.section(axis, 0, 1))
        })
    }

    /// With `value` in the padding of these axes.
    pub fn filled(
        &self,
        x: &Padded<'b>,
        axes: impl IntoIterator<Item = usize>,
        value: Scalar,
    ) -> Val<'b> {
        let padded = axes.into_iter().filter(|&axis| x.shape[axis].int().is_none());
        padded.fold(x.value, |all, axis| {
            all.positions(axis).less(self.value(x.shape[axis])).select(all, value)
        })
    }
}
