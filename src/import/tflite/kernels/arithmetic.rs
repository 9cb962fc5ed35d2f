//! Operators on two tensors, which broadcast.

use tosalize_dialects::DType;
use tosalize_dialects::nn::Func;
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Quantized, Reader};

use super::fixed_point::{LONG, reciprocal};
use super::multiplier::scaled_at_run_time;
use super::{Encoded, Encoding, Multiplier, requantized};

/// How two operands are brought to one scale, and their sum or difference to the result's.
#[derive(Clone, Copy)]
struct Alignment {
    /// Each operand is shifted left by this much before its multiplier is applied.
    shift: i32,
    operands: [Multiplier; 2],
    result: Multiplier,
}

impl Alignment {
    /// To `2^−shift` of twice the coarser scale, which is returned too.
    fn of(operands: [Encoded; 2], shift: i32) -> (Alignment, f64) {
        let common = 2.0 * f64::from(operands[0].scale().max(operands[1].scale()));
        let operands = operands.map(|x| Multiplier::of(f64::from(x.scale()) / common));
        (Alignment { shift, operands, result: Multiplier::ONE }, common * 2f64.powi(-shift))
    }

    fn aligned<'b>(self, operands: [Encoded<'b>; 2]) -> [Val<'b>; 2] {
        let widened = |x: Quantized<'b>, multiplier, to| requantized(x, &[multiplier], to, 0);
        let is_short = self.shift < 8 && operands[0].q.builder.target().prefers_i16();
        let (shift, held_in) = (
            Multiplier::ONE.times_power_of_two(self.shift),
            if is_short { DType::I16 } else { DType::I32 },
        );
        [0, 1].map(|side| match (operands[side].into(), self.operands[side]) {
            (x, multiplier) if self.shift > 0 && (multiplier.exponent < 0 || is_short) => {
                widened(widened(x, shift, held_in).into(), multiplier, DType::I32)
            }
            // With no second rounding, the shift can be part of the multiplier.
            (x, multiplier) => widened(x, multiplier.times_power_of_two(self.shift), DType::I32),
        })
    }

    /// Forms with one RESCALE for an operand, which an NPU runs in one pass. They round less often,
    /// so any of them may give another result for some pair.
    fn shorter_forms(self) -> Vec<Alignment> {
        let merged = |shift: i32| Alignment {
            shift: 0,
            operands: self.operands.map(|each| each.times_power_of_two(shift)),
            result: self.result.times_power_of_two(self.shift - shift),
        };
        // An Ethos-U55 takes two small whole numbers, or else the whole shift on one side.
        let form =
            if self.operands[0] == self.operands[1] { merged(1) } else { merged(self.shift) };
        let nudged = |by: i32| {
            let nudge = |each: Multiplier| Multiplier {
                mantissa: each.mantissa.saturating_add(by),
                ..each
            };
            match form.operands {
                [a, b] if a == b => Alignment { result: nudge(form.result), ..form },
                [a, b] if a.exponent < b.exponent => Alignment { operands: [nudge(a), b], ..form },
                [a, b] => Alignment { operands: [a, nudge(b)], ..form },
            }
        };
        [0, 1, -1, 4, -4, 16, -16, 64, -64].map(nudged).into()
    }

    /// What each code of each i8 operand adds to the sum, with the second operand times `sign`.
    fn terms(self, operands: [Encoded; 2], sign: i64) -> [[i64; 256]; 2] {
        [(0, 1), (1, sign)].map(|(side, sign)| {
            let least = -128 - operands[side].encoding.zero_point;
            let aligned = |steps: i32| self.operands[side].times(steps << self.shift);
            std::array::from_fn(|index| sign * aligned(least + index as i32))
        })
    }

    /// Whether both give one result for each pair of i8. Before they round, they are within a small
    /// margin of each other, so only the pairs that are that near to a tie are tried.
    fn agrees_with(
        self,
        other: Alignment,
        operands: [Encoded; 2],
        sign: i64,
        to: Encoding,
    ) -> bool {
        let (own, others) = (self.terms(operands, sign), other.terms(operands, sign));
        let steps = |form: Alignment, term: i64| term as f64 * form.result.real();
        let distance = |side: usize| {
            let pairs = own[side].iter().zip(&others[side]);
            pairs.map(|(&a, &b)| (steps(self, a) - steps(other, b)).abs()).fold(0.0, f64::max)
        };
        let first_rounding = |form: Alignment| 2f64.powi(form.result.exponent - 1);
        let margin =
            distance(0) + distance(1) + first_rounding(self) + first_rounding(other) + 1e-8;
        // In 2^−32 of a step, so that whole steps wrap away.
        let fraction = |steps: f64| ((steps - steps.floor()) * 2f64.powi(32)) as u32;
        let band = (2.0 * margin * 2f64.powi(32)) as u32;
        let columns = own[1].map(|term| fraction(steps(self, term)));
        let code = |form: Alignment, sum: i64| {
            (form.result.times(sum as i32) + i64::from(to.zero_point)).clamp(-128, 127)
        };
        (0..256).all(|row| {
            let start = fraction(steps(self, own[0][row]) + 0.5 + margin);
            (0..256).filter(|&column| start.wrapping_add(columns[column]) <= band).all(|column| {
                code(self, own[0][row] + own[1][column])
                    == code(other, others[0][row] + others[1][column])
            })
        })
    }
}

/// `func` is Add or Sub.
pub fn sum<'b>(func: Func, operands: [Encoded<'b>; 2], to: Encoding) -> Val<'b> {
    let (literal, scale) = Alignment::of(operands, if to.dtype == DType::I8 { 20 } else { 15 });
    let literal = Alignment { result: Multiplier::of(scale / f64::from(to.scale)), ..literal };
    let sign = if func == Func::Add { 1 } else { -1 };
    let is_exact =
        |form: &Alignment| to.dtype == DType::I8 && form.agrees_with(literal, operands, sign, to);
    let form = literal.shorter_forms().into_iter().find(is_exact).unwrap_or(literal);
    let [a, b] = form.aligned(operands);
    to.requantize(a.zip(func, b), form.result)
}

/// As [`sum`], for i16 whose scales are powers of two. `None` if they are not.
pub fn sum_by_shifts<'b>(func: Func, operands: [Encoded<'b>; 2], to: Encoding) -> Option<Val<'b>> {
    let exponent = |scale: f32| {
        let exponent = scale.log2();
        ((exponent - exponent.round()).abs() < 1e-3).then_some(exponent.round() as i32)
    };
    let shifted = |x: Encoded<'b>| {
        let shift = exponent(to.scale)? - exponent(x.scale())?;
        (0..32).contains(&shift).then(|| x.steps().shift_away(shift))
    };
    (to.dtype == DType::I16).then_some(())?;
    Some(shifted(operands[0])?.zip(func, shifted(operands[1])?).saturated(to.dtype, to.zero_point))
}

pub fn squared_difference<'b>(operands: [Encoded<'b>; 2], to: Encoding) -> Val<'b> {
    let (alignment, scale) = Alignment::of(operands, if to.dtype == DType::I8 { 7 } else { 0 });
    let [a, b] = alignment.aligned(operands);
    // It fits 16 bits, whose product an NPU rescales as it computes it.
    let is_faster = a.builder.target().prefers_i16() && to.dtype == DType::I8;
    let difference =
        Quantized::from(if is_faster { (a - b).saturated(DType::I16, 0) } else { a - b });
    let square =
        difference.widened(Reader::FirstOperand) * difference.widened(Reader::SecondOperand);
    to.requantize(square, Multiplier::of(scale * scale / f64::from(to.scale)))
}

/// What LiteRT compares in place of the operands: their real numbers, with 8 bits of fraction.
pub fn comparable<'b>(operands: [Encoded<'b>; 2]) -> [Val<'b>; 2] {
    operands.map(|x| Multiplier::of(x.scale()).scale(x.steps() * 256))
}

pub fn product<'b>([a, b]: [Encoded<'b>; 2], to: Encoding) -> Val<'b> {
    let product = Quantized::from(a).zip(Func::Mul, b);
    to.requantize(product, a.product_ratio(b.scale(), to))
}

/// LiteRT stops at a divisor of zero, which gives zero here.
pub fn quotient<'b>([a, b]: [Encoded<'b>; 2], to: Encoding) -> Val<'b> {
    let Multiplier { mantissa, exponent } =
        Multiplier::of(f64::from(a.scale()) / (f64::from(b.scale()) * f64::from(to.scale)));
    let dividend = a.steps() * b.steps().clamp(-1, 1);
    let [inverse, zeros] = reciprocal(b.steps().abs().max(1));
    let spare = (dividend.max(dividend.like(-1) - dividend).map(Func::Clz) - 1).max(0);
    let unscaled = LONG.product(dividend << spare, inverse);
    let power = zeros - spare + (exponent - 31);
    // Beyond the bits of a word, the result is zero or saturates.
    let kept = unscaled * (power + 32).clamp(0, 1);
    scaled_at_run_time(kept, kept.like(mantissa), power.min(0)).saturated(to.dtype, to.zero_point)
}

/// A part of a concatenation of u8, in the result's encoding.
pub fn as_part<'b>(x: Encoded<'b>, to: Encoding) -> Val<'b> {
    let (ratio, unsigned) = (x.scale() * (1.0 / to.scale), |code: i32| (code + 128) as f32);
    let offset = -unsigned(x.encoding.zero_point) * ratio;
    let entry = |code| to.code_of_steps((unsigned(code) * ratio + offset).round());
    match x.encoding == to {
        true => x.q,
        false => super::tables::tabulated(x.q, &(-128..128).map(entry).collect::<Vec<_>>()),
    }
}
