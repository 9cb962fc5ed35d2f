//! The integer form of each value of the new graph. Patterns look back through this table.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Value};

use super::fixed::reals;
use super::levels::MaskInputs;
use super::{Curve, Fixed, Means};
use crate::Val;

/// The walk asks for each value in order, so only the few that the builder adds are ever missing.
const MOST_DEPTH: usize = 12;
/// The most operators in a function of one tensor.
const MOST_OPERATORS: usize = 256;

/// A value, and how to get it from integers.
#[derive(Clone)]
pub struct Operand<'b> {
    pub value: Val<'b>,
    pub form: Option<Form<'b>>,
    /// The one tensor of which the value is an elementwise function, and the length of the longest
    /// path from that. It is the value itself if there is no other.
    pub argument: (Val<'b>, usize),
    /// For a constant or a concatenation this takes long to make, and may have many readers.
    fixed: Rc<OnceCell<Option<Fixed<'b>>>>,
}

#[derive(Clone)]
pub enum Form<'b> {
    Curve(Curve<'b>),
    Fixed(Fixed<'b>),
    /// A concatenation whose parts have not been brought to one scale yet.
    Parts(Rc<[Operand<'b>]>, usize),
}

/// Gives the form of an operator's result from its operands, that result, and whether it is a function
/// of one tensor.
type FormRule<'b> = fn(&Forms<'b>, &Nn, &[Operand<'b>], Val<'b>, bool) -> Option<Form<'b>>;

pub struct Forms<'b> {
    known: RefCell<FxHashMap<Value, Operand<'b>>>,
    /// For a tensor of 16 bits, what was rounded to give it.
    unrounded: RefCell<FxHashMap<Value, Fixed<'b>>>,
    /// By value, whether just one node reads it.
    is_read_once: RefCell<FxHashMap<Value, bool>>,
    /// Integers that nothing is known about, since this pass has computed them.
    opaque: RefCell<FxHashSet<Value>>,
    depth: Cell<usize>,
    form_of: FormRule<'b>,
    pub means: Means,
    pub inputs: MaskInputs,
}

impl<'b> Forms<'b> {
    pub fn new(means: Means, form_of: FormRule<'b>) -> Forms<'b> {
        Forms {
            known: RefCell::default(),
            unrounded: RefCell::default(),
            is_read_once: RefCell::default(),
            opaque: RefCell::default(),
            depth: Cell::new(0),
            form_of,
            means,
            inputs: MaskInputs::default(),
        }
    }

    pub fn operand(&self, value: Val<'b>) -> Operand<'b> {
        let Some(id) = value.id() else { return value.into() };
        if let Some(known) = self.known.borrow().get(&id) {
            return known.clone();
        }
        if value.constant().is_some() && value.produced_by(|_| true).is_none() {
            return self.known.borrow_mut().entry(id).or_insert(value.into()).clone();
        }
        let is_traced = self.depth.get() < MOST_DEPTH && !self.opaque.borrow().contains(&id);
        let is_plain = |op: &Nn| is_traced && !matches!(op, Nn::If | Nn::While);
        let Some((op, operands)) = value.produced_by(is_plain) else { return value.into() };
        self.depth.set(self.depth.get() + 1);
        let operands: Vec<_> = operands.into_iter().map(|operand| self.operand(operand)).collect();
        let argument = common_argument(&op, &operands).unwrap_or((value, 0));
        let form = (self.form_of)(self, &op, &operands, value, argument.1 > 0);
        self.depth.set(self.depth.get() - 1);
        let operand = Operand { form, argument, ..value.into() };
        self.known.borrow_mut().insert(id, operand.clone());
        operand
    }

    pub fn has_form(&self, value: Val) -> bool {
        let known = self.known.borrow();
        value.id().and_then(|id| known.get(&id)).is_some_and(|operand| operand.form.is_some())
    }

    pub fn fixed(&self, value: Val<'b>) -> Option<Fixed<'b>> {
        self.operand(value).fixed()
    }

    /// For integers that this pass has computed.
    pub fn set(&self, value: Val<'b>, form: Option<Form<'b>>) {
        self.opaque.borrow_mut().extend(value.id());
        if let Some((id, form)) = value.id().zip(form) {
            self.known.borrow_mut().insert(id, Operand { form: Some(form), ..value.into() });
        }
    }

    pub fn set_unrounded(&self, integers: Val<'b>, unrounded: Fixed<'b>) {
        self.unrounded.borrow_mut().extend(integers.id().map(|id| (id, unrounded)));
    }

    pub fn unrounded(&self, integers: Val<'b>) -> Option<Fixed<'b>> {
        self.unrounded.borrow().get(&integers.id()?).cloned()
    }

    /// Several old values may have become this one, and each may have had a reader.
    pub fn count_reader(&self, value: Val, is_only_reader: bool) {
        if let Some(id) = value.id() {
            let mut all = self.is_read_once.borrow_mut();
            all.entry(id).and_modify(|once| *once = false).or_insert(is_only_reader);
        }
    }

    pub fn is_read_once(&self, value: Val) -> bool {
        value.id().is_some_and(|id| self.is_read_once.borrow().get(&id) == Some(&true))
    }
}

fn common_argument<'b>(op: &Nn, operands: &[Operand<'b>]) -> Option<(Val<'b>, usize)> {
    let Nn::Map(func) = op else { return None };
    let mut varying = operands.iter().filter(|operand| operand.folded().uniform().is_none());
    let (argument, length) = varying.next()?.argument;
    let length = varying.try_fold(length, |length, other| {
        other.argument.0.is_same(argument).then(|| length.max(other.argument.1))
    })?;
    let is_of_floats = argument.dtype().is_float() && !matches!(func, Func::Quantize { .. });
    (is_of_floats && length < MOST_OPERATORS).then_some((argument, length + 1))
}

/// The operands of the node that gives a value, if that node applies `func`.
pub fn operands_of(value: Val, func: Func) -> Option<Vec<Val>> {
    value.produced_by(|op| *op == Nn::Map(func)).map(|(_, operands)| operands)
}

impl<'b> From<Val<'b>> for Operand<'b> {
    fn from(value: Val<'b>) -> Operand<'b> {
        Operand { value, form: None, argument: (value, 0), fixed: Rc::default() }
    }
}

impl<'b> Operand<'b> {
    /// The value, as a plain constant if it is a single quantized one.
    pub fn folded(&self) -> Val<'b> {
        let is_single = self
            .value
            .dequantized_constant()
            .is_some_and(|parts| parts.iter().all(|part| part.uniform().is_some()));
        is_single
            .then(|| reals(self.value))
            .flatten()
            .map_or(self.value, |real| self.value.like(real.get(0)))
    }

    /// The number that every element is, if there is one.
    pub fn number(&self) -> Option<f64> {
        self.folded().uniform().map(|value| value.float())
    }

    pub fn curve(&self) -> Option<Curve<'b>> {
        match (&self.form, self.value.dtype()) {
            (Some(Form::Curve(curve)), _) => Some(*curve),
            (_, dtype @ (DType::I8 | DType::U8)) if self.value.constant().is_none() => {
                Some(Curve::of_integers(self.value.centred(), dtype))
            }
            _ => None,
        }
    }

    /// The same, with the parts of a concatenation at one scale.
    pub fn joined(&self) -> Operand<'b> {
        match self.form {
            Some(Form::Parts(..)) => {
                Operand { form: self.fixed().map(Form::Fixed), ..self.clone() }
            }
            _ => self.clone(),
        }
    }

    pub fn fixed(&self) -> Option<Fixed<'b>> {
        self.fixed.get_or_init(|| self.make_fixed()).clone()
    }

    fn make_fixed(&self) -> Option<Fixed<'b>> {
        match &self.form {
            _ if !self.value.dtype().is_float() => None,
            Some(Form::Curve(curve)) => curve.fixed(),
            Some(Form::Fixed(fixed)) => Some(fixed.clone()),
            Some(Form::Parts(parts, axis)) => {
                let parts = parts.iter().map(Operand::fixed).collect::<Option<Vec<_>>>()?;
                Fixed::one_of(&parts, |parts| self.value.builder.concat(parts, *axis))
            }
            None => Fixed::of_constant(self.value),
        }
    }
}
