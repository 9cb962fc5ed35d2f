//! Finds how far apart two integers are that are known only at run time, as `at` and `at + 4` are.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Dim};

use super::Val;

/// Each level can double the work.
const MOST_DEPTH: usize = 12;

/// An element of a tensor, by its position in the order of storage.
#[derive(Clone, Copy)]
struct Element<'b> {
    tensor: Val<'b>,
    index: usize,
}

/// A sum of a known part and of multiples of unknown elements.
#[derive(Default)]
struct Sum<'b> {
    known: Dim,
    unknown: Vec<(Element<'b>, Dim)>,
}

impl<'b> Val<'b> {
    /// `self − other`, for single integers, if what is unknown in them cancels.
    pub fn known_difference(self, other: Val<'b>) -> Option<Dim> {
        let mut sum = Sum::default();
        sum.add(Element { tensor: self, index: 0 }, Dim::ONE, MOST_DEPTH);
        sum.add(Element { tensor: other, index: 0 }, -Dim::ONE, MOST_DEPTH);
        sum.unknown.iter().all(|(_, times)| *times == 0).then_some(sum.known)
    }
}

impl<'b> Sum<'b> {
    fn add(&mut self, element: Element<'b>, times: Dim, depth: usize) {
        if let Some(known) = element.known() {
            self.known = self.known + known * times;
        } else if let Some(terms) = element.terms().filter(|_| depth > 0) {
            terms.into_iter().for_each(|(term, factor)| self.add(term, times * factor, depth - 1));
        } else if let Some((_, total)) =
            self.unknown.iter_mut().find(|(other, _)| element.is(*other))
        {
            *total = *total + times;
        } else {
            self.unknown.push((element, times));
        }
    }
}

impl<'b> Element<'b> {
    fn is(self, other: Element) -> bool {
        self.tensor.is_same(other.tensor) && self.index == other.index
    }

    fn known(self) -> Option<Dim> {
        self.tensor.known_dims()?.get(self.index).copied()
    }

    /// The elements that this is a sum of, each with its factor.
    fn terms(self) -> Option<Vec<(Element<'b>, Dim)>> {
        let (op, operands) = self.tensor.produced_by(|_| true)?;
        // Narrower types wrap.
        if !operands.iter().all(|x| matches!(x.dtype(), DType::I32 | DType::I64)) {
            return None;
        }
        let at = |tensor, index| Some(vec![(Element { tensor, index }, Dim::ONE)]);
        let operand = |which: usize| {
            let tensor = operands[which];
            let index = (tensor.len() == 1).then_some(0);
            let index = index.or((tensor.len() == self.tensor.len()).then_some(self.index))?;
            Some(Element { tensor, index })
        };
        match op {
            Nn::Map(Func::Add) => Some(vec![(operand(0)?, Dim::ONE), (operand(1)?, Dim::ONE)]),
            Nn::Map(Func::Sub) => Some(vec![(operand(0)?, Dim::ONE), (operand(1)?, -Dim::ONE)]),
            Nn::Map(Func::Neg) => Some(vec![(operand(0)?, -Dim::ONE)]),
            Nn::Map(Func::Mul) => {
                (0..2).find_map(|side| Some(vec![(operand(side)?, operand(1 - side)?.known()?)]))
            }
            Nn::Map(Func::Cast { to: DType::I32 | DType::I64 }) | Nn::Reshape { .. } => {
                at(operands[0], self.index)
            }
            Nn::Slice { start, step, .. } if step.len() == 1 => {
                at(operands[0], start[0].size()? + self.index * step[0])
            }
            Nn::Concat { axis: 0 } => {
                let mut index = self.index;
                for part in operands {
                    match index.checked_sub(part.len().size()?) {
                        Some(rest) => index = rest,
                        None => return at(part, index),
                    }
                }
                None
            }
            _ => None,
        }
    }
}
