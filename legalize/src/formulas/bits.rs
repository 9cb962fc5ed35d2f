//! Reading the bits of one type as another. TOSA has no such operator, so floats are taken apart
//! and put together by exact arithmetic. The payload of a NaN is lost.

use tosalize_dialects::nn::Func;
use tosalize_dialects::{Constant, DType, Scalar, Tensor, problem};

use crate::Val;

#[derive(Clone, Copy)]
struct FloatFormat {
    width: i32,
    fraction_bits: i32,
    bias: i32,
}

impl FloatFormat {
    fn of(dtype: DType) -> Option<FloatFormat> {
        let (fraction_bits, bias) = match dtype {
            DType::F32 => (23, 127),
            DType::BF16 => (7, 127),
            DType::F16 => (10, 15),
            DType::F8E5M2 => (2, 15),
            _ => return None,
        };
        Some(FloatFormat { width: dtype.bits() as i32, fraction_bits, bias })
    }

    fn infinity(self) -> i32 {
        (2 * self.bias + 1) << self.fraction_bits
    }
}

impl<'b> Val<'b> {
    pub fn bit_cast(self, to: DType) -> Val<'b> {
        let (b, from) = (self.builder, self.dtype());
        if from.size() != to.size() || from.bits() == 4 || to.bits() == 4 {
            return b.fail(problem!(
                Invalid,
                "{from} and {to} do not have the same whole number of bytes"
            ));
        }
        if let Some(constant) = self.constant().filter(|_| to != DType::Bool) {
            let formula = move |x: &[Tensor]| x[0].reinterpreted(to);
            return b.constant(Constant::computed(
                to,
                constant.shape(),
                vec![constant.clone()],
                formula,
            ));
        }
        let has_bits = |dtype: DType| !dtype.is_float() || FloatFormat::of(dtype).is_some();
        if from != to && !(has_bits(from) && has_bits(to)) {
            let problem = problem!(Unsupported, "TOSA 1.0 cannot read the bits of {from} as {to}");
            return b.fail(problem.remedy("export the model with types of 16 or 32 bits"));
        }
        match (FloatFormat::of(from), FloatFormat::of(to)) {
            _ if from == to => self,
            (Some(from), Some(format)) => decode(encode(self.widened(), from), format).cast(to),
            (Some(from), None) => encode(self.widened(), from).cast(to),
            (None, Some(format)) => decode(self.cast(DType::I32), format).cast(to),
            (None, None) => self.cast(to),
        }
    }
}

impl<'b> Val<'b> {
    /// The bits of an integer as narrower ones, the lowest first.
    pub fn words(self, word: DType) -> Vec<Val<'b>> {
        let (bits, whole) = (word.bits() as i32, self.dtype().bits() as i32);
        let wide = if bits < whole && whole < 32 { self.cast(DType::I32) } else { self };
        let shifted = |shift: i32| if shift == 0 { self } else { wide >> shift };
        (0..whole).step_by(bits as usize).map(|shift| shifted(shift).cast(word)).collect()
    }

    /// Undoes [`Val::words`], for at least one word.
    pub fn from_words(words: &[Val<'b>], to: DType) -> Val<'b> {
        let (top, bits) = (words[words.len() - 1], words[0].dtype().bits());
        if words.len() == 1 {
            return top.cast(to);
        }
        let wide = if to.bits() > 32 { DType::I64 } else { DType::I32 };
        let append = |high: Val<'b>, low: &Val<'b>| {
            high * (1i64 << bits) + (low.cast(wide) & ((1i64 << bits) - 1))
        };
        words.iter().rev().skip(1).fold(top.cast(top.dtype().signed()).cast(wide), append).cast(to)
    }

    /// As [`Val::bit_cast`]. A narrower type adds a last axis, and a wider one takes it away.
    pub fn bit_cast_regrouping(self, to: DType) -> Val<'b> {
        let (b, from, rank) = (self.builder, self.dtype(), self.rank());
        let integer = |dtype: DType| match dtype.size() {
            1 => DType::I8,
            2 => DType::I16,
            4 => DType::I32,
            _ => DType::I64,
        };
        let (bits, count) = (|| self.bit_cast(integer(from)), to.size() / from.size());
        match count {
            0 => b.stack(&bits().words(integer(to)), rank).bit_cast(to),
            1 => self.bit_cast(to),
            _ if rank > 0 && self.dim(rank - 1) == count as i64 => {
                let words: Vec<_> = (0..count).map(|word| bits().pick(rank - 1, word)).collect();
                Val::from_words(&words, integer(to)).bit_cast(to)
            }
            _ => b.fail(problem!(Invalid, "the last axis of {} does not fill one {to}", self.ty())),
        }
    }
}

/// Finds the exponent by halving the range that it can be in.
fn encode(x: Val, format: FloatFormat) -> Val {
    let mut fraction = x.is_finite().select(x.abs(), 0.0);
    let mut exponent = x.builder.scalar(DType::I32, format.bias - 1);
    for step in (0..7).rev().map(|bit| 1 << bit) {
        let large = fraction.at_least(2f64.powi(step));
        let small = fraction.less(2f64.powi(1 - step)) & exponent.at_least(step);
        fraction =
            fraction * large.select(x.like(2f64.powi(-step)), 1.0).except(small, 2f64.powi(step));
        exponent = exponent + large.select(exponent.like(step), 0).except(small, -step);
    }
    // The leading one of a normal fraction carries into the exponent.
    let digits =
        (fraction * 2f64.powi(format.fraction_bits)).map(Func::Saturate { to: DType::I32 });
    let size =
        ((exponent << format.fraction_bits) + digits).except(x.is_infinite(), format.infinity());
    let size = size.except(x.is_nan(), format.infinity() | 1 << (format.fraction_bits - 1));
    size.except(x.has_sign(), size | Scalar::Int(-1 << (format.width - 1)))
}

fn decode(bits: Val, format: FloatFormat) -> Val {
    let size = bits & (i32::MAX >> (32 - format.width));
    let exponent = (size >> format.fraction_bits).max(1);
    let digits = size - ((exponent - 1) << format.fraction_bits);
    let (power, one) = (exponent - format.bias, bits.builder.scalar(DType::F32, 1));
    let factor = |bit: i32| {
        let step = power.less(0).select(one.like(2f64.powi(-(1 << bit))), 2f64.powi(1 << bit));
        (power.abs() & (1 << bit)).equal(0).select(one, step)
    };
    let value = (0..7)
        .fold(digits.cast(DType::F32) * 2f64.powi(-format.fraction_bits), |value, bit| {
            value * factor(bit)
        });
    let value = value
        .except(size.equal(format.infinity()), f64::INFINITY)
        .except(size.greater(format.infinity()), f64::NAN);
    value.except((bits << (32 - format.width)).less(0), -value)
}
