//! The arithmetic of LiteRT's reference kernels on quantized tensors, bit for bit.
//!
//! Everything here is signed: an unsigned tensor has had half its range taken off, and so has its
//! zero point. Where a target cannot take the exact form, a note on the node gives the bound.

pub mod arithmetic;
mod fixed_point;
pub mod functions;
pub mod lstm;
mod multiplier;
pub mod products;
pub mod reductions;
pub mod resize;
pub mod softmax;
mod tables;

pub use multiplier::{Multiplier, requantized};
use tosalize_dialects::DType;
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::Quantized;

/// What the integers of a tensor stand for: `(q − zero_point) · scale`.
#[derive(Clone, Copy, PartialEq)]
pub struct Encoding {
    pub dtype: DType,
    pub scale: f32,
    pub zero_point: i32,
    /// Whether the file has the unsigned type.
    pub is_unsigned: bool,
}

#[derive(Clone, Copy)]
pub struct Encoded<'b> {
    pub q: Val<'b>,
    pub encoding: Encoding,
}

impl Encoding {
    /// From the type and the zero point that the file has.
    pub fn new(dtype: DType, scale: f32, zero_point: i32) -> Encoding {
        let is_unsigned = dtype.is_unsigned();
        let encoding = Encoding { dtype: dtype.signed(), scale, zero_point, is_unsigned };
        Encoding { zero_point: zero_point + encoding.unsigned_zero(), ..encoding }
    }

    /// The signed integer for a 0 in the file.
    pub fn unsigned_zero(self) -> i32 {
        if self.is_unsigned { self.range()[0] } else { 0 }
    }

    pub fn range(self) -> [i32; 2] {
        let (least, greatest) = self.dtype.range();
        [least as i32, greatest as i32]
    }

    /// The integer for a number, saturated.
    pub fn code(self, real: f32) -> i32 {
        self.code_of_steps((real / self.scale).round())
    }

    fn code_of_steps(self, steps: f32) -> i32 {
        let [least, greatest] = self.range();
        ((steps + self.zero_point as f32) as i32).clamp(least, greatest)
    }

    pub fn real(self, code: i32) -> f32 {
        self.scale * (code - self.zero_point) as f32
    }

    pub fn of(self, q: Val) -> Encoded {
        Encoded { q, encoding: self }
    }

    /// `x` times the multiplier, in this encoding.
    pub fn requantize<'b>(self, x: impl Into<Quantized<'b>>, multiplier: Multiplier) -> Val<'b> {
        requantized(x.into(), &[multiplier], self.dtype, self.zero_point)
    }
}

impl<'b> From<Encoded<'b>> for Quantized<'b> {
    fn from(x: Encoded<'b>) -> Quantized<'b> {
        Quantized { q: x.q, zero_point: x.encoding.zero_point }
    }
}

impl<'b> Encoded<'b> {
    pub fn scale(self) -> f32 {
        self.encoding.scale
    }

    /// Other integers with the same meaning.
    pub fn with(self, q: Val<'b>) -> Encoded<'b> {
        Encoded { q, ..self }
    }

    /// An NPU takes off the zero point as it reads an operand, but only after any change of shape.
    pub fn with_equal_ranks(operands: [Encoded<'b>; 2]) -> [Encoded<'b>; 2] {
        let rank = operands[0].q.rank().max(operands[1].q.rank());
        operands.map(|x| x.with(x.q.with_rank(rank)))
    }

    /// `q − zero_point`, in i32.
    fn steps(self) -> Val<'b> {
        Quantized::from(self).without_zero_point(DType::I32).q
    }

    /// From these steps to those of `to`.
    fn ratio(self, to: Encoding) -> Multiplier {
        self.product_ratio(1.0, to)
    }

    /// From the product of these steps with those of another scale, to the steps of `to`.
    fn product_ratio(self, other: f32, to: Encoding) -> Multiplier {
        Multiplier::of(f64::from(self.scale()) * f64::from(other) / f64::from(to.scale))
    }

    /// The same numbers in another encoding.
    pub fn converted(self, to: Encoding) -> Val<'b> {
        to.requantize(self, self.ratio(to))
    }
}

/// That in which a kernel prepares its constants.
#[derive(Clone, Copy, PartialEq)]
enum Precision {
    Single,
    Double,
}

impl Precision {
    fn rounded(self, x: f64) -> f64 {
        if self == Precision::Single { f64::from(x as f32) } else { x }
    }
}

fn steps(count: i32) -> String {
    if count == 1 { "one step".into() } else { format!("{count} steps") }
}

/// Tells the user that the node may round the other way.
fn note_one_step(x: Val, cause: &str) {
    x.builder.note(format!("the result may be one step from LiteRT's, as {cause}"));
}
