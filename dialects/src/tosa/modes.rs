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
const BOOL: &[Mode] = &[either(&[Bool])];
const EITHER_INTS: &[Mode] = &[either(&[I8]), either(&[I16]), either(&[I32])];

pub const UNTYPED: Modes = &[&[either(&[])]];
pub const CONTROL_FLOW: Modes = &[&[either(&[]).and(Feature::ControlFlow)]];
pub const SHAPE_ARITHMETIC: Modes = &[&[either(&[]).and(Feature::Shape)]];
pub const LOGICAL: Modes = &[BOOL];
pub const FLOAT: Modes = &[FLOATS];
pub const BITWISE: Modes = &[INTS];
pub const LOGICAL_SHIFT: Modes = &[EITHER_INTS];
pub const INT_DIV: Modes = &[&[either(&[I32])]];
pub const CLZ: Modes = &[&[int(&[I32])]];
pub const ADD: Modes = &[&[either(&[I32])], FLOATS];
pub const I32_OR_FLOAT: Modes = &[&[int(&[I32])], FLOATS];
pub const NUMBER: Modes = &[INTS, FLOATS];
pub const CLAMP: Modes = &[SMALL_INTS, FLOATS];
pub const MAX_POOL: Modes = &[SMALL_INTS, FLOATS, FP8];
pub const SELECT: Modes = &[BOOL, INTS, FLOATS];
pub const GATHER: Modes = &[&[either(&[Bool]).in_draft()], INTS, FLOATS, FP8];
pub const MOVE: Modes = &[BOOL, INTS, FLOATS, FP8];
pub const CONCAT: Modes =
    &[BOOL, &[int(&[I8]), int16(&[I16]).in_draft(), int(&[I32])], FLOATS, FP8];
pub const DATA: Modes = &[BOOL, EITHER_INTS, &[int(&[I4]), int(&[I48])], FLOATS, FP8];
pub const FFT: Modes = &[&[fp(&[F32]).and(Feature::Fft)]];
pub const TABLE: Modes = &[&[int(&[I8, I8]), int16(&[I16, I32])]];

pub const VARIABLE: Modes = &[&[
    int(&[I8]).and(Feature::Variable),
    fp(&[F16]).and(Feature::Variable),
    fp(&[F32]).and(Feature::Variable),
]];

const SAME_FLOATS: &[Mode] = &[fp(&[F16, F16]), fp(&[F32, F32]), fp(&[BF16, BF16])];

pub const MUL: Modes = &[&[int(&[I8, I32]), int(&[I16, I32]), either(&[I32, I32])], SAME_FLOATS];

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
    fp: I8 -> F16 BF16 F32;
    fp: I16 -> F16 BF16 F32;
    fp: I32 -> F16 BF16 F32;
    fp: F16 -> I8 I16 I32 F8E4M3 F8E5M2 F32;
    fp: BF16 -> I8 I16 I32 F8E4M3 F8E5M2 F32;
    fp: F32 -> I8 I16 I32 F8E4M3 F8E5M2 F16 BF16;
    fp: F8E4M3 -> F16 BF16 F32;
    fp: F8E5M2 -> F16 BF16 F32;
};
