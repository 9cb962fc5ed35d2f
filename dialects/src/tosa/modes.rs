//! The combinations of element types that TOSA supports, with the version and the features that each needs.
//!
//! A mode gives a type to each [`Slot`](super::Slot) of an operator, in the order input, output,
//! weight, accumulator. The extension of a type such as bf16 is implied.

use super::{Feature, Features, Version};
use crate::DType::{self, *};

#[derive(Clone, Copy)]
pub struct Mode {
    pub types: &'static [DType],
    /// Besides those that the types imply.
    features: Features,
    /// Arm's test generator makes a few modes of the draft for 1.0, where strict tosa-opt refuses
    /// them. So they are read in any file, and count as the draft's.
    pub since: Version,
}

/// A list of lists, so that operators can share rows.
pub type Modes = &'static [&'static [Mode]];

const fn either(types: &'static [DType]) -> Mode {
    Mode { types, features: Features::NONE, since: Version::V1_0 }
}

const fn int(types: &'static [DType]) -> Mode {
    either(types).and(Feature::ProInt)
}

const fn fp(types: &'static [DType]) -> Mode {
    either(types).and(Feature::ProFp)
}

const fn int16(types: &'static [DType]) -> Mode {
    int(types).and(Feature::Int16)
}

impl Mode {
    pub fn needs(&self) -> Features {
        self.features
            .union(self.types.iter().filter_map(|&dtype| Feature::of_dtype(dtype)).collect())
    }

    /// i64 is the draft's too, but its extension alone decides whether a model is lowered to it.
    pub fn version(&self) -> Version {
        if self.types.contains(&I64) { Version::V1_1Draft } else { self.since }
    }

    const fn and(self, feature: Feature) -> Mode {
        Mode { features: self.features.with(feature), ..self }
    }

    const fn in_draft(self) -> Mode {
        Mode { since: Version::V1_1Draft, ..self }
    }
}

const FLOATS: &[Mode] = &[fp(&[F16]), fp(&[F32]), fp(&[BF16])];
const FP8: &[Mode] = &[fp(&[F8E4M3]), fp(&[F8E5M2])];
const INTS: &[Mode] = &[int(&[I8]), int(&[I16]), int(&[I32])];
const SMALL_INTS: &[Mode] = &[int(&[I8]), int16(&[I16])];
const INT64: &[Mode] = &[either(&[I64])];
const BOOL: &[Mode] = &[either(&[Bool])];
const EITHER_INTS: &[Mode] = &[either(&[I8]), either(&[I16]), either(&[I32])];

pub const UNTYPED: Modes = &[&[either(&[])]];
pub const CONTROL_FLOW: Modes = &[&[either(&[]).and(Feature::ControlFlow)]];
pub const SHAPE_ARITHMETIC: Modes = &[&[either(&[]).and(Feature::Shape)]];
pub const LOGICAL: Modes = &[BOOL];
pub const FLOAT: Modes = &[FLOATS];
pub const BITWISE: Modes = &[INTS, INT64];
pub const LOGICAL_SHIFT: Modes = &[EITHER_INTS, INT64];
pub const INT_DIV: Modes = &[&[either(&[I32])], INT64];
pub const CLZ: Modes = &[&[int(&[I32])], INT64];
pub const ADD: Modes = &[&[either(&[I32])], FLOATS, INT64];
pub const I32_OR_FLOAT: Modes = &[&[int(&[I32])], FLOATS, INT64];
pub const NUMBER: Modes = &[INTS, FLOATS, INT64];
pub const CLAMP: Modes = &[SMALL_INTS, FLOATS];
pub const MAX_POOL: Modes = &[SMALL_INTS, FLOATS, FP8];
pub const SELECT: Modes = &[BOOL, INTS, FLOATS, INT64];
pub const MOVE: Modes = &[BOOL, INTS, FLOATS, FP8, INT64];
pub const CONCAT: Modes =
    &[BOOL, &[int(&[I8]), int16(&[I16]).in_draft(), int(&[I32])], FLOATS, FP8, INT64];
pub const DATA: Modes = &[BOOL, EITHER_INTS, &[int(&[I4]), int(&[I48])], FLOATS, FP8, INT64];
pub const FFT: Modes = &[&[fp(&[F32]).and(Feature::Fft)]];
pub const TABLE: Modes = &[&[int(&[I8, I8]), int16(&[I16, I32])]];

pub const VARIABLE: Modes = &[&[
    int(&[I8]).and(Feature::Variable),
    fp(&[F16]).and(Feature::Variable),
    fp(&[F32]).and(Feature::Variable),
]];

const SAME_FLOATS: &[Mode] = &[fp(&[F16, F16]), fp(&[F32, F32]), fp(&[BF16, BF16])];

pub const MUL: Modes =
    &[&[int(&[I8, I32]), int(&[I16, I32]), either(&[I32, I32]), either(&[I64, I64])], SAME_FLOATS];

pub const RESIZE: Modes =
    &[&[int(&[I8, I8]), int(&[I8, I32]), int16(&[I16, I16]), int16(&[I16, I48])], SAME_FLOATS];

pub const MATMUL: Modes = &[&[
    int(&[I8, I32]),
    int(&[I16, I48]),
    fp(&[F16, F16]),
    fp(&[F16, F32]),
    fp(&[F32, F32]),
    fp(&[BF16, F32]),
    fp(&[F8E4M3, F16]),
    fp(&[F8E5M2, F16]),
]];

pub const CONV: Modes = &[&[
    int(&[I8, I32, I8, I32]),
    int(&[I8, I32, I4, I32]),
    int(&[I16, I48, I8, I48]),
    fp(&[F16, F16, F16, F16]),
    fp(&[F16, F16, F16, F32]),
    fp(&[F32, F32, F32, F32]),
    fp(&[BF16, BF16, BF16, F32]),
    fp(&[F8E4M3, F16, F8E4M3, F16]),
    fp(&[F8E5M2, F16, F8E5M2, F16]),
]];

/// The second type is the accumulator's.
pub const AVG_POOL: Modes = &[&[
    int(&[I8, I32]),
    int16(&[I16, I32]),
    fp(&[F16, F16]),
    fp(&[F16, F32]),
    fp(&[F32, F32]),
    fp(&[BF16, F32]),
    fp(&[F8E4M3, F16]),
    fp(&[F8E5M2, F16]),
]];

/// Every pair of a source and one of its results.
macro_rules! conversions {
    ($($profile:ident: $from:ident -> $($to:ident)+;)+) => {
        &[$(&[$($profile(&[$from, $to])),+]),+]
    };
}

pub const RESCALE: Modes = conversions! {
    int: I8 -> I8 I16 I32;
    int: I16 -> I8 I16 I32;
    int: I32 -> I8 I16 I32;
    int: I48 -> I8 I16 I32;
};

pub const CAST: Modes = conversions! {
    int: Bool -> I8 I16 I32;
    int: I8 -> Bool I16 I32;
    int: I16 -> Bool I8 I32;
    int: I32 -> Bool I8 I16;
    either: Bool -> I64;
    either: I32 -> I64;
    either: I64 -> Bool I32;
    fp: I8 -> F16 BF16 F32;
    fp: I16 -> F16 BF16 F32;
    fp: I32 -> F16 BF16 F32;
    fp: F16 -> I8 I16 I32 F8E4M3 F8E5M2 F32;
    fp: BF16 -> I8 I16 I32 F8E4M3 F8E5M2 F32;
    fp: F32 -> I8 I16 I32 F8E4M3 F8E5M2 F16 BF16;
    fp: F8E4M3 -> F16 BF16 F32;
    fp: F8E5M2 -> F16 BF16 F32;
};

/// The second type is that of the positions.
pub const ARGMAX: Modes = conversions! {
    int: I8 -> I32;
    int16: I16 -> I32;
    either: I8 -> I64;
    either: I16 -> I64;
    either: I32 -> I64;
    either: I64 -> I64;
    fp: F16 -> I32 I64;
    fp: F32 -> I32 I64;
    fp: BF16 -> I32 I64;
    fp: F8E4M3 -> I32 I64;
    fp: F8E5M2 -> I32 I64;
};

const fn draft(types: &'static [DType]) -> Mode {
    either(types).in_draft()
}

/// The second type is that of the indices.
pub const GATHER: Modes = conversions! {
    draft: Bool -> I32 I64;
    int: I8 -> I32 I64;
    int: I16 -> I32 I64;
    int: I32 -> I32 I64;
    either: I64 -> I64;
    fp: F16 -> I32 I64;
    fp: F32 -> I32 I64;
    fp: BF16 -> I32 I64;
    fp: F8E4M3 -> I32 I64;
    fp: F8E5M2 -> I32 I64;
};
