//! Element types.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// False or true, as one byte holding 0 or 1.
    Bool,
    /// A signed 4-bit integer, held in an `i8`.
    I4,
    /// A signed 8-bit integer.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 48-bit integer, held in an `i64`.
    I48,
    /// A signed 64-bit integer.
    I64,
    /// An unsigned 4-bit integer, held in a `u8`.
    U4,
    /// An unsigned 8-bit integer.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// An 8-bit float with four exponent bits and no infinities.
    F8E4M3,
    /// An 8-bit float with five exponent bits.
    F8E5M2,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// One entry of a TOSA shape value, held in an `i64`.
    Shape,
}

use DType::*;

impl DType {
    /// Every type. Later releases may have more.
    pub const ALL: &[DType] = &[
        Bool, I4, I8, I16, I32, I48, I64, U4, U8, U16, U32, U64, F8E4M3, F8E5M2, F16, BF16, F32,
        F64, Shape,
    ];

    /// The type that displays as `name`, such as `f32`.
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.to_string() == name)
    }

    /// The bits that carry an element's value.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Bool => 1,
            I4 | U4 => 4,
            I8 | U8 | F8E4M3 | F8E5M2 => 8,
            I16 | U16 | F16 | BF16 => 16,
            I32 | U32 | F32 => 32,
            I48 => 48,
            I64 | U64 | F64 | Shape => 64,
        }
    }

    /// The bytes that one element takes in memory.
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8).next_power_of_two() as usize
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, F8E4M3 | F8E5M2 | F16 | BF16 | F32 | F64)
    }

    /// Whether this is an integer type, which bool is not.
    pub const fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }
}

/// For tosalize's own crates.
#[doc(hidden)]
impl DType {
    pub const fn is_signed(self) -> bool {
        matches!(self, I4 | I8 | I16 | I32 | I48 | I64 | Shape)
    }

    pub const fn is_unsigned(self) -> bool {
        matches!(self, U4 | U8 | U16 | U32 | U64)
    }

    /// The least and the greatest value of an integer type or of bool.
    pub const fn range(self) -> (i128, i128) {
        match self.is_signed() {
            true => (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1),
            false => (0, (1 << self.bits()) - 1),
        }
    }

    pub const fn holds(self, value: i128) -> bool {
        self.range().0 <= value && value <= self.range().1
    }

    /// The signed type with the same bits.
    pub const fn signed(self) -> DType {
        match self {
            U4 => I4,
            U8 => I8,
            U16 => I16,
            U32 => I32,
            U64 => I64,
            other => other,
        }
    }

    /// The type that TOSA 1.0 computes with in place of this one.
    pub const fn held_in(self) -> DType {
        match self {
            I4 => I8,
            U4 => U8,
            other => other.narrowed(),
        }
    }

    /// The 32-bit type that stands in for a 64-bit one.
    pub const fn narrowed(self) -> DType {
        match self {
            I64 => I32,
            U64 => U32,
            F64 => F32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[doc(hidden)]
impl Serialize for DType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[doc(hidden)]
impl<'de> Deserialize<'de> for DType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
        let dtype = DType::from_name(&String::deserialize(deserializer)?);
        dtype.ok_or_else(|| serde::de::Error::custom("expected an element type"))
    }
}
