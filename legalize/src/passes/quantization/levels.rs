//! Tensors that have only a few values, as an attention mask and its parts do.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Scalar, Tensor, Value};

use super::Storage;
use super::fixed::reals;
use super::picking::only_picks;
use crate::Val;
use crate::formulas::integer::{look_up, look_up_wide};

const MOST_LEVELS: usize = 8;
/// How many operators such a tensor may be made of.
const MOST_OPERATORS: usize = 64;
const ONLY_ZEROS_AND_ONES: &str = "an attention mask is taken to hold only 0 and 1";

/// The graph's inputs that may be taken to hold only 0 and 1, and whether each is named as a mask.
#[derive(Default)]
pub struct MaskInputs(RefCell<FxHashMap<Value, bool>>);

impl MaskInputs {
    /// Narrower integers stand for quantized numbers.
    pub fn add(&self, name: &str, input: Val) {
        let id = input.id().filter(|_| input.dtype().is_integer() && input.dtype().bits() > 16);
        self.0.borrow_mut().extend(id.map(|id| (id, name.to_lowercase().contains("mask"))));
    }

    /// Lengths and token ids make masks too, but only through a comparison.
    fn allows(&self, value: Val, is_compared: bool) -> bool {
        let is_named = value.id().and_then(|id| self.0.borrow().get(&id).copied());
        is_named.is_some_and(|is_named| is_named || !is_compared)
    }
}

/// A walk back from a value to the constants and inputs that it is made of.
struct Search<'i> {
    inputs: &'i MaskInputs,
    operators_left: usize,
}

impl Search<'_> {
    fn levels<'b>(&mut self, value: Val<'b>, is_compared: bool) -> Option<Levels<'b>> {
        let b = value.builder;
        self.operators_left = self.operators_left.checked_sub(1)?;
        if value.is_weight() {
            let values = reals(value)?.cast(value.dtype());
            let index =
                |positions| b.constant(Tensor::collect(DType::I8, values.shape(), positions));
            return Levels::distinct(&values, |positions| {
                index(positions).broadcast_to(&value.shape())
            });
        }
        let zero_or_one =
            |index: Val<'b>| Levels { index, values: b.vector(value.dtype(), [0, 1]) };
        match value.produced_by(|_| true) {
            // A condition has two values whatever it is. One on floats is better done without them.
            producer if value.dtype() == DType::Bool => producer
                .filter(|(op, operands)| matches!(op, Nn::Map(_)) && operands[0].dtype().is_float())
                .and_then(|(op, operands)| self.of_operator(&op, &operands, true))
                .or_else(|| Some(zero_or_one(value.cast(DType::I8)))),
            Some((op, operands)) => self.of_operator(&op, &operands, is_compared),
            None if self.inputs.allows(value, is_compared) => {
                b.note(ONLY_ZEROS_AND_ONES);
                Some(zero_or_one(value.cast(DType::I32).clamp(0, 1).cast(DType::I8)))
            }
            None => None,
        }
    }

    fn of_operator<'b>(
        &mut self,
        op: &Nn,
        operands: &[Val<'b>],
        is_compared: bool,
    ) -> Option<Levels<'b>> {
        if let &Nn::Map(func) = op {
            // These tell values apart as a comparison does.
            let is_compared =
                is_compared || matches!(func, Func::Clamp { .. } | Func::Max | Func::Min);
            let operands = operands.iter().map(|&operand| self.levels(operand, is_compared));
            return Levels::mapped(func, &operands.collect::<Option<Vec<_>>>()?);
        }
        let &first = operands.first().filter(|&&first| only_picks(op, first))?;
        let Levels { index, values } = self.levels(first, is_compared)?;
        let index =
            index.builder.apply(op.without_blending(), &[&[index], &operands[1..]].concat());
        Some(Levels { index, values })
    }
}

/// A tensor that has a few known values.
#[derive(Clone, Copy)]
pub struct Levels<'b> {
    /// In i8, each element's position in `values`.
    pub index: Val<'b>,
    /// A constant vector.
    pub values: Val<'b>,
}

impl<'b> Levels<'b> {
    /// From the position of each element in a constant that may repeat its values.
    fn distinct(values: &Tensor, index: impl FnOnce(Vec<usize>) -> Val<'b>) -> Option<Levels<'b>> {
        let (mut kept, mut positions) = (Vec::<Scalar>::new(), Vec::with_capacity(values.len()));
        for value in values.scalars() {
            let is_same = |other: &Scalar| other.float() == value.float();
            let position = kept.iter().position(is_same).unwrap_or(kept.len());
            kept.extend((position == kept.len()).then_some(value));
            positions.push(position);
            (kept.len() <= MOST_LEVELS).then_some(())?;
        }
        let index = index(positions);
        Some(Levels { index, values: index.builder.vector(values.dtype(), kept) })
    }

    pub fn of(value: Val<'b>, inputs: &MaskInputs) -> Option<Levels<'b>> {
        Search { inputs, operators_left: MOST_OPERATORS }.levels(value, false)
    }

    /// As [`Levels::of`], for a value that nothing but its inputs' names marks as part of a mask.
    pub fn of_named_mask(value: Val<'b>, inputs: &MaskInputs) -> Option<Levels<'b>> {
        Search { inputs, operators_left: MOST_OPERATORS }.levels(value, true)
    }

    pub fn quantized(&self, target: Storage) -> Option<Val<'b>> {
        let stored = target.in_float(self.values).constant()?.tensor().ints();
        let steps = (-128..128)
            .map(|index: i32| stored[(index.max(0) as usize).min(stored.len() - 1)] as i32);
        Some(match target.dtype {
            DType::I8 => look_up(self.index, self.index.builder.vector(DType::I8, steps)),
            dtype => look_up_wide(self.index, steps, 3).cast(dtype),
        })
    }

    pub fn numbers(&self) -> Vec<f64> {
        self.values.constant().map(|values| values.tensor().floats()).unwrap_or_default()
    }

    /// In i32, a small number that depends on each element's value.
    pub fn by_value(&self, entry: impl Fn(f64) -> usize) -> Val<'b> {
        let entries: Vec<_> = self.numbers().into_iter().map(entry).collect();
        picked(self.index, &entries).cast(DType::I32)
    }

    /// Applies `func` to every combination of the operands' values.
    pub fn mapped(func: Func, operands: &[Levels<'b>]) -> Option<Levels<'b>> {
        let b = operands[0].index.builder;
        let is_division =
            matches!(func, Func::Div | Func::Rem) && !operands[0].values.dtype().is_float();
        // Operands with one index vary together, so they share an axis.
        let axis_of = |operand: &Levels<'b>| {
            operands.iter().position(|other| {
                other.index.is_same(operand.index) && other.values.len() == operand.values.len()
            })
        };
        let grid = |x: &Levels<'b>| Some(x.values.placed(axis_of(x)?, operands.len()));
        let grids = operands.iter().map(grid).collect::<Option<Vec<_>>>()?;
        let results = (!is_division).then(|| b.apply(Nn::Map(func), &grids))?.constant()?.tensor();
        (results.len() <= 128).then_some(())?;
        let has_own_axis =
            |&(axis, x): &(usize, &Levels<'b>)| x.values.len() != 1 && axis_of(x) == Some(axis);
        let varying: Vec<_> =
            operands.iter().enumerate().filter(has_own_axis).map(|(_, x)| x).collect();
        let combination = match varying[..] {
            [only] => only.index,
            _ => {
                let digit = |number: Val<'b>, operand: &&Levels<'b>| {
                    number * number.like_dim(operand.values.len()) + operand.index.cast(DType::I32)
                };
                varying.iter().fold(b.scalar(DType::I32, 0), digit).cast(DType::I8)
            }
        };
        let shaped =
            operands.iter().fold(combination, |x, operand| x.broadcast_to(&operand.index.shape()));
        Levels::distinct(&results, |positions| picked(shaped, &positions))
    }
}

/// `entries[index]`, in i8.
fn picked<'b>(index: Val<'b>, entries: &[usize]) -> Val<'b> {
    if entries.iter().enumerate().all(|(position, &entry)| position == entry) {
        return index;
    }
    let entry = |index: i32| entries[(index.max(0) as usize).min(entries.len() - 1)];
    look_up(index, index.builder.vector(DType::I8, (-128..128).map(entry)))
}
