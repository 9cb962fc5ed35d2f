//! The two forms of a size that depends on a bounded one: its bound, and its value in a run.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tosalize_dialects::{DType, Dim, DimForm, Guard, Scalar};

use super::Padded;
use crate::{Builder, Val};

/// An open size that is one more than a count, since no open size is ever zero.
pub struct BoundedSize {
    pub symbol: &'static str,
    /// The input that holds the count, as one i32.
    pub input: String,
    pub greatest_count: usize,
}

impl BoundedSize {
    /// The count, in terms of the symbol.
    pub fn count(&self) -> Dim {
        Dim::symbol(self.symbol) - 1
    }

    fn at(&self, size: Dim, count: usize) -> Dim {
        size.substitute(&|symbol| (symbol == self.symbol).then(|| Dim::from(count + 1)))
    }

    /// The first count at which a guard does not hold.
    pub fn breaking(&self, guard: &Guard) -> Option<usize> {
        (0..=self.greatest_count).find(|&count| {
            let [left, right] = [guard.left, guard.right].map(|side| self.at(side, count));
            !(left == right || guard.or_less && left.at_most(right))
        })
    }
}

pub(super) struct Sizes<'s, 'b> {
    size: &'s BoundedSize,
    count: Val<'b>,
    bounds: RefCell<FxHashMap<Dim, Dim>>,
}

impl<'s, 'b> Sizes<'s, 'b> {
    pub fn new(size: &'s BoundedSize, count: Val<'b>) -> Sizes<'s, 'b> {
        Sizes { size, count: count.reshape(&[]), bounds: RefCell::default() }
    }

    pub fn builder(&self) -> &'b Builder {
        self.count.builder
    }

    /// The greatest value that a size has at any count.
    pub fn bound(&self, size: Dim) -> Dim {
        let values = (0..=self.size.greatest_count).map(|count| self.size.at(size, count));
        match size.int() {
            Some(_) => size,
            None => *self
                .bounds
                .borrow_mut()
                .entry(size)
                .or_insert_with(|| values.fold(Dim::ZERO, Dim::max)),
        }
    }

    /// As a scalar of i32.
    pub fn value(&self, size: Dim) -> Val<'b> {
        if let Some(offset) = (size - self.size.count()).int() {
            return self.count + offset;
        }
        match size.form() {
            // The end of a slice may be far past that of any tensor.
            DimForm::Int(value) => {
                self.builder().scalar(DType::I32, value.clamp(i32::MIN.into(), i32::MAX.into()))
            }
            DimForm::Add(a, b) => self.value(a) + self.value(b),
            DimForm::Sub(a, b) => self.value(a) - self.value(b),
            DimForm::Mul(a, b) => self.value(a) * self.value(b),
            DimForm::Div(a, b) => self.value(a).floor_div(self.value(b)),
            DimForm::Min(a, b) => self.value(a).min(self.value(b)),
            DimForm::Max(a, b) => self.value(a).max(self.value(b)),
            DimForm::Symbol(_) | DimForm::Undefined => super::unsupported(self.builder()),
        }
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
