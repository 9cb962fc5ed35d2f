//! Computes one node on values that may be held in two words.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Node, Op, Origin, Remedy, Scalar, Type, problem};

use super::facts::{Facts, Usage, is_64_bit_integer};
use crate::formulas::DoubleWord;
use crate::passes::narrow::too_wide;
use crate::{Builder, Val};

pub const MAY_OVERFLOW: &str = "TOSA 1.0 has no 64-bit types, and a written graph goes wrong if the result of one of these nodes does not fit 32 bits, unless the extension int64 is allowed";

/// What a value of the old graph has become.
#[derive(Clone, Copy)]
pub enum Held<'b> {
    Whole(Val<'b>),
    Split(DoubleWord<'b>),
}

/// A node of the old graph whose result, or one of whose operands, is split.
pub struct WideNode<'n, 'b> {
    pub builder: &'b Builder,
    pub result: &'n Type,
    pub facts: Facts,
    pub operands: &'n [Held<'b>],
    pub operand_facts: &'n [Facts],
}

impl<'b> Held<'b> {
    pub fn is_split(&self) -> bool {
        matches!(self, Held::Split(_))
    }

    pub fn words(self) -> DoubleWord<'b> {
        match self {
            Held::Whole(value) => DoubleWord::from_integer(value),
            Held::Split(words) => words,
        }
    }

    /// The value in one word, for a reader that cannot take two.
    pub fn joined(self, facts: &Facts, producer: &Origin) -> Val<'b> {
        let words = match self {
            Held::Whole(value) => return value,
            Held::Split(words) => words,
        };
        let (b, dtype) = (words.low.builder, facts.dtype);
        let reader = b.set_origin(producer);
        let value = if let Some(constant) = facts.wide_constant {
            b.fail(too_wide(Some(Scalar::Int(constant)), dtype))
        } else if facts.interval.never_fits(dtype.narrowed()) {
            let problem = problem!(
                Unsupported,
                "its result never fits 32 bits, and TOSA 1.0 has no 64-bit types"
            );
            b.fail(problem.remedy(Remedy::cut_graph()))
        } else {
            if !facts.is_ordinary() {
                b.note(MAY_OVERFLOW);
            }
            check_fits(words, dtype);
            words.truncated().cast(dtype)
        };
        b.set_origin(&reader);
        value
    }
}

/// Stops a run, by the overflow of `1 << 32`, where the high word is needed.
fn check_fits(words: DoubleWord, dtype: DType) {
    let overflows = (!words.fits_32_bits()).cast(DType::I32);
    let check = Op::OverflowCheck { op: Box::new(Nn::Map(Func::ShiftLeft)), wide: vec![dtype; 2] };
    let operands = [overflows, overflows.like(32)];
    overflows.builder.push(Node::new(check, &[], None::<Type>), &operands);
}

impl<'b> WideNode<'_, 'b> {
    fn whole(&self, operand: usize) -> Option<Val<'b>> {
        if let Held::Whole(value) = self.operands[operand] { Some(value) } else { None }
    }

    fn words(&self, operand: usize) -> DoubleWord<'b> {
        self.operands[operand].words()
    }

    fn constant(&self, value: Scalar) -> DoubleWord<'b> {
        DoubleWord::from_integer(self.builder.scalar(self.result.dtype, value))
    }

    /// The node's result, in one word if that is proved to hold it.
    pub fn held(&self, words: DoubleWord<'b>) -> Held<'b> {
        let words = DoubleWord { is_signed: self.result.dtype.is_signed(), ..words }
            .map(|word| word.broadcast_to(&self.result.shape));
        match self.facts.may_be_wide() {
            true => Held::Split(words),
            false => Held::Whole(words.truncated().cast(self.result.dtype)),
        }
    }

    /// The result where the intervals alone give it, as for a minimum with the greatest i64.
    pub fn decided(&self, op: &Nn) -> Option<Held<'b>> {
        let Type { dtype, shape } = self.result;
        if let Some(value) = self.facts.interval.single().filter(|_| !self.facts.may_be_wide()) {
            return Some(Held::Whole(self.builder.full(*dtype, shape, value)));
        }
        let (&Nn::Map(func), [a, b]) = (op, self.operand_facts) else { return None };
        let (a, b) = (a.interval, b.interval);
        let operand = match func {
            Func::Min | Func::Max if a.greatest <= b.least => usize::from(func == Func::Max),
            Func::Min | Func::Max if b.greatest <= a.least => usize::from(func == Func::Min),
            Func::Rem if a.magnitude().greatest < b.magnitude().least => 0,
            _ => return None,
        };
        Some(match self.whole(operand) {
            Some(value) => Held::Whole(value.broadcast_to(shape)),
            None => self.held(self.words(operand)),
        })
    }

    pub fn in_words(&self, op: &Nn) -> Option<Held<'b>> {
        let words = match op {
            &Nn::Map(Func::Cast { to }) => return Some(self.cast(to)),
            &Nn::Map(func @ (Func::Equal | Func::Greater | Func::GreaterEqual)) => {
                let (a, b) = (self.words(0), self.words(1));
                let truth = match func {
                    Func::Equal => a.equal(b),
                    Func::Greater => a.greater(b),
                    _ => !b.greater(a),
                };
                return Some(Held::Whole(truth.broadcast_to(&self.result.shape)));
            }
            &Nn::Map(func) => self.function(func)?,
            Nn::Reduce { kind: Reduction::Sum, axes } => self.stretched(0).sum(axes),
            Nn::Reduce { kind: kind @ (Reduction::Max | Reduction::Min), axes } => {
                self.stretched(0).extreme(*kind, axes)
            }
            Nn::Pad { pads, value } => {
                let (x, fill) = (self.stretched(0), self.constant(*value));
                let (low, high) =
                    (x.low.pad_with(pads, fill.low), x.high.pad_with(pads, fill.high));
                DoubleWord { low, high, ..x }
            }
            _ if op.moves_data() => self.moved(op),
            _ => return None,
        };
        Some(self.held(words))
    }

    /// An operand with both words at its whole shape.
    fn stretched(&self, operand: usize) -> DoubleWord<'b> {
        let words = self.words(operand);
        words.map(|word| word.broadcast_to(&words.low.shape()))
    }

    fn moved(&self, op: &Nn) -> DoubleWord<'b> {
        let on_word = |word: fn(DoubleWord<'b>) -> Val<'b>| {
            let operand = |index: usize| match self.whole(index) {
                Some(indices) if !is_64_bit_integer(indices.dtype()) => indices,
                _ => word(self.stretched(index)),
            };
            let operands: Vec<_> = (0..self.operands.len()).map(operand).collect();
            self.builder.apply(op.clone(), &operands)
        };
        DoubleWord { low: on_word(|x| x.low), high: on_word(|x| x.high), ..self.words(0) }
    }

    fn cast(&self, to: DType) -> Held<'b> {
        let x = match self.whole(0) {
            Some(float) if float.dtype().is_float() => {
                DoubleWord::from_float(float, to.is_signed())
            }
            _ => self.words(0),
        };
        match to {
            DType::I64 | DType::U64 => self.held(x),
            DType::Bool => Held::Whole((x.low | x.high).cast(to)),
            _ if to.is_float() => Held::Whole(x.to_float().cast(to)),
            _ => {
                if self.facts.usage == Usage::Index {
                    // An index that is far out of range must not wrap into it.
                    check_fits(x, if x.is_signed { DType::I64 } else { DType::U64 });
                }
                Held::Whole(x.low.cast(to))
            }
        }
    }

    fn function(&self, func: Func) -> Option<DoubleWord<'b>> {
        if func == Func::Select {
            return Some(self.words(2).except(self.whole(0)?, self.words(1)));
        }
        let (a, b) = (self.words(0), self.words(self.operands.len() - 1));
        let divided =
            || a.divided(b, [0, 1].map(|side| self.operand_facts[side].interval.magnitude()));
        // Any amount outside 0 to 63 shifts everything out.
        let amount = || b.high.equal(0).select(b.low.min(64), 64).cast(DType::I32);
        Some(match func {
            Func::Add => a + b,
            Func::Sub => a - b,
            Func::Mul => a * b,
            Func::Div => divided()[0],
            Func::Rem => divided()[1],
            Func::Neg => -a,
            Func::Abs => a.abs(),
            Func::Max => a.max(b),
            Func::Min => a.min(b),
            Func::Clamp { min, max } => a.max(self.constant(min)).min(self.constant(max)),
            Func::Not => a.map(|word| !word),
            Func::And | Func::Or | Func::Xor => a.bitwise(func, b),
            Func::ShiftLeft => a.shifted_left(amount()),
            Func::ShiftRight => a.shifted_right(amount()),
            Func::ShiftRightLogical => a.shifted_right_logical(amount()),
            _ => return None,
        })
    }
}
