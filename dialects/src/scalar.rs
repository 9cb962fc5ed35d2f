//! Single values, and their encoding in each element type.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::DType;

/// A value of any element type, held exactly. Two scalars are equal when their bits are.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Int(i128),
    Float(f64),
}

impl Scalar {
    #[inline]
    pub fn float(self) -> f64 {
        match self {
            Scalar::Int(value) => value as f64,
            Scalar::Float(value) => value,
        }
    }

    /// Floats are truncated.
    pub fn int(self) -> i128 {
        match self {
            Scalar::Int(value) => value,
            Scalar::Float(value) => value as i128,
        }
    }

    /// The value that nothing of the type is below.
    pub fn lowest(dtype: DType) -> Scalar {
        match dtype {
            DType::F8E4M3 => Scalar::Float(-448.0),
            _ if dtype.is_float() => Scalar::Float(f64::NEG_INFINITY),
            _ => Scalar::Int(dtype.range().0),
        }
    }

    /// The value that nothing of the type is above.
    pub fn highest(dtype: DType) -> Scalar {
        match Scalar::lowest(dtype) {
            Scalar::Float(lowest) => Scalar::Float(-lowest),
            Scalar::Int(_) => Scalar::Int(dtype.range().1),
        }
    }

    /// Converts as C does: floats round to nearest even, integers wrap, and anything but zero is
    /// true. A float is truncated to an integer, saturating at 32 bits or more and then wrapping.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Scalar {
        Scalar::from_bits(dtype, self.to_bits(dtype))
    }

    /// The bits of [`Scalar::cast`] as they lie in memory.
    #[inline]
    pub fn to_bits(self, dtype: DType) -> u64 {
        match (dtype, self) {
            (DType::Bool, _) => u64::from(self.float() != 0.0),
            (DType::F64, _) => self.float().to_bits(),
            (DType::F32, Scalar::Int(value)) => u64::from((value as f32).to_bits()),
            (DType::F32, Scalar::Float(value)) => u64::from((value as f32).to_bits()),
            _ if dtype.is_float() => Minifloat::of(dtype).encode(self.float()),
            (_, Scalar::Float(value)) => {
                let (low, high) = if dtype.bits() < 32 { DType::I32 } else { dtype }.range();
                let wraps = dtype.is_unsigned() && dtype.bits() >= 32;
                let low = if wraps { dtype.signed().range().0 } else { low };
                Scalar::Int((value as i128).clamp(low, high)).to_bits(dtype)
            }
            (_, Scalar::Int(value)) => wrap(dtype, value as u64) as u64,
        }
    }

    #[inline]
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        match dtype {
            DType::Bool => Scalar::Int(i128::from(bits as u8 != 0)),
            DType::F64 => Scalar::Float(f64::from_bits(bits)),
            DType::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
            DType::BF16 => Scalar::Float(f32::from_bits((bits as u32) << 16).into()),
            DType::F16 => Scalar::Float(half::f16::from_bits(bits as u16).to_f32_const().into()),
            DType::F8E5M2 => Scalar::from_bits(DType::F16, bits << 8),
            DType::F8E4M3 if bits & 0x7f == 0x7f => Scalar::Float(f64::NAN),
            // The same fields as an f16's, whose exponent bias is greater by 8.
            DType::F8E4M3 => {
                let as_half = (bits & 0x80) << 8 | (bits & 0x7f) << 7;
                Scalar::Float(Scalar::from_bits(DType::F16, as_half).float() * 256.0)
            }
            _ => Scalar::Int(wrap(dtype, bits)),
        }
    }

    /// The shortest text that gives this value back when it is read as `dtype`.
    pub fn show(self, dtype: DType) -> String {
        match self {
            Scalar::Float(value) if dtype != DType::F64 => format!("{:?}", value as f32),
            _ => self.to_string(),
        }
    }
}

#[inline]
fn wrap(dtype: DType, bits: u64) -> i128 {
    let spare = 64 - dtype.bits();
    match dtype.is_signed() {
        true => ((bits << spare) as i64 >> spare).into(),
        false => (bits << spare >> spare).into(),
    }
}

/// A float format narrower than f32. Rounding through f32 would round twice.
struct Minifloat {
    exponent_bits: i32,
    fraction_bits: i32,
    /// What a value past the greatest finite one becomes: infinity, or NaN where there is none.
    overflow: u64,
    nan: u64,
}

impl Minifloat {
    fn of(dtype: DType) -> Minifloat {
        let (exponent_bits, fraction_bits, overflow, nan) = match dtype {
            DType::F8E4M3 => (4, 3, 0x7f, 0x7f),
            DType::F8E5M2 => (5, 2, 0x7c, 0x7e),
            DType::F16 => (5, 10, 0x7c00, 0x7e00),
            _ => (8, 7, 0x7f80, 0x7fc0),
        };
        Minifloat { exponent_bits, fraction_bits, overflow, nan }
    }

    fn encode(&self, value: f64) -> u64 {
        if value.is_nan() {
            return self.nan;
        }
        let sign = value.to_bits() >> 63 << (self.exponent_bits + self.fraction_bits);
        let magnitude = value.abs().min(1e39);
        let least_exponent = 2 - (1 << (self.exponent_bits - 1));
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(least_exponent);
        let units_per_one = f64::from_bits(((1023 + self.fraction_bits - exponent) as u64) << 52);
        // The implicit bit carries into the exponent field, for subnormals and on rounding up too.
        let units = (magnitude * units_per_one).round_ties_even() as u64;
        let bits = (((exponent - least_exponent) as u64) << self.fraction_bits) + units;
        sign | bits.min(self.overflow)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Scalar) -> bool {
        match (self, other) {
            (Scalar::Int(a), Scalar::Int(b)) => a == b,
            (Scalar::Float(a), Scalar::Float(b)) => a.to_bits() == b.to_bits(),
            _ => false,
        }
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.float().to_bits().hash(state);
    }
}

macro_rules! scalar_from {
    ($variant:ident($wide:ty): $($source:ty),+) => {$(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Scalar {
                Scalar::$variant(value as $wide)
            }
        }
    )+};
}
scalar_from!(Int(i128): bool, i32, i64, i128, usize);
scalar_from!(Float(f64): f32, f64);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Scalar::Int(value) => write!(f, "{value}"),
            Scalar::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl FromStr for Scalar {
    type Err = std::num::ParseFloatError;

    fn from_str(text: &str) -> Result<Scalar, Self::Err> {
        text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float))
    }
}

/// As text, since JSON has no infinity.
impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Scalar, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_small_float_survives_a_round_trip() {
        for dtype in [DType::F8E4M3, DType::F8E5M2, DType::F16, DType::BF16] {
            for bits in 0..1 << dtype.bits() {
                let value = Scalar::from_bits(dtype, bits);
                assert!(value.float().is_nan() || value.to_bits(dtype) == bits, "{dtype} {bits:x}");
            }
        }
    }

    #[test]
    fn half_precision_rounds_as_the_half_crate_does() {
        for bits in (0..u32::MAX).step_by(0x1000).chain((1..u32::MAX).step_by(0x1_0fff)) {
            let value = f32::from_bits(bits);
            if !value.is_nan() {
                let encode = |dtype| Scalar::from(value).to_bits(dtype) as u16;
                assert_eq!(encode(DType::F16), half::f16::from_f32(value).to_bits());
                assert_eq!(encode(DType::BF16), half::bf16::from_f32(value).to_bits());
            }
        }
    }

    #[test]
    fn e4m3_ends_at_448_and_overflows_to_nan() {
        assert_eq!(Scalar::Float(464.0).cast(DType::F8E4M3).float(), 448.0);
        assert!(Scalar::Float(465.0).cast(DType::F8E4M3).float().is_nan());
        assert_eq!(Scalar::from_bits(DType::F8E4M3, 1).float(), 1.0 / 512.0);
    }

    #[test]
    fn integers_wrap_and_floats_truncate() {
        assert_eq!(Scalar::Int(200).cast(DType::I8), Scalar::Int(-56));
        assert_eq!(Scalar::Int(-1).cast(DType::U64), Scalar::Int(u64::MAX.into()));
        assert_eq!(Scalar::Float(-2.9).cast(DType::I32), Scalar::Int(-2));
        assert_eq!(Scalar::Float(3e9).cast(DType::U32), Scalar::Int(3_000_000_000));
    }
}
