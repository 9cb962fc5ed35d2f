//! Profiles and extensions: what an implementation has, and what a graph needs.

use std::fmt;

use super::{Device, Level, Opcode};
use crate::DType;

/// A profile or an extension of TOSA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Feature {
    /// The integer profile, PRO-INT.
    ProInt,
    /// The floating-point profile, PRO-FP.
    ProFp,
    /// 16-bit integer operations.
    Int16,
    /// 4-bit weights.
    Int4,
    /// The bf16 type.
    Bf16,
    /// The fp8 type with four exponent bits.
    Fp8E4M3,
    /// The fp8 type with five exponent bits.
    Fp8E5M2,
    /// FFT2D and RFFT2D.
    Fft,
    /// Variables that keep their value between runs.
    Variable,
    /// COND_IF and WHILE_LOOP.
    ControlFlow,
    /// Operands that are otherwise constants, computed at run time.
    Dynamic,
    /// RESCALE with DOUBLE_ROUND.
    DoubleRound,
    /// RESCALE with INEXACT_ROUND.
    InexactRound,
    /// The shape operators of the 1.1 draft.
    Shape,
    /// The type i64 of the 1.1 draft. No target has it unless it is named.
    Int64,
}

use Feature::*;

impl Feature {
    /// Every feature. Later releases may have more.
    pub const ALL: &[Feature] = &[
        ProInt,
        ProFp,
        Int16,
        Int4,
        Bf16,
        Fp8E4M3,
        Fp8E5M2,
        Fft,
        Variable,
        ControlFlow,
        Dynamic,
        DoubleRound,
        InexactRound,
        Shape,
        Int64,
    ];

    /// The feature that displays as `name`, or that the specification or MLIR spells so, such as
    /// `EXT-INT16` or `pro_int`.
    pub fn from_name(name: &str) -> Option<Feature> {
        let name = name.to_lowercase().replace('_', "-");
        let name = name.trim_start_matches("tosa-").trim_start_matches("ext-");
        Feature::ALL.iter().copied().find(|feature| feature.to_string() == name)
    }

    /// Whether this is a profile, and not an extension.
    pub fn is_profile(self) -> bool {
        matches!(self, ProInt | ProFp)
    }

    /// The extension that any use of the type needs.
    pub(super) fn of_dtype(dtype: DType) -> Option<Feature> {
        match dtype {
            DType::I4 => Some(Int4),
            DType::I48 => Some(Int16),
            DType::I64 => Some(Int64),
            DType::BF16 => Some(Bf16),
            DType::F8E4M3 => Some(Fp8E4M3),
            DType::F8E5M2 => Some(Fp8E5M2),
            _ => None,
        }
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ProInt => f.write_str("pro-int"),
            ProFp => f.write_str("pro-fp"),
            extension => f.write_str(&format!("{extension:?}").to_lowercase()),
        }
    }
}

/// A set of features. With no profile in it, either profile will do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(u32);

const _: () = assert!(Feature::ALL.len() <= u32::BITS as usize, "each feature needs a bit");

impl Features {
    pub const NONE: Features = Features(0);
    pub const ALL: Features = Features(u32::MAX);

    #[must_use]
    pub const fn with(self, feature: Feature) -> Features {
        Features(self.0 | 1 << feature as u32)
    }

    #[must_use]
    pub fn union(self, other: Features) -> Features {
        Features(self.0 | other.0)
    }

    #[must_use]
    pub const fn without(self, other: Features) -> Features {
        Features(self.0 & !other.0)
    }

    pub fn contains(self, feature: Feature) -> bool {
        self.with(feature) == self
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::ALL.iter().copied().filter(move |&feature| self.contains(feature))
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Features {
        features.into_iter().fold(Features::NONE, Features::with)
    }
}

/// A version of the specification. Each has all that those before it have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    #[default]
    V1_0,
    V1_1Draft,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Version::V1_0 => "TOSA 1.0",
            Version::V1_1Draft => "TOSA 1.1 draft",
        })
    }
}

/// What an implementation of TOSA supports. The passes ask it, and the verifier holds them to it.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub version: Version,
    pub features: Features,
    pub level: Level,
    pub device: &'static Device,
}

impl Target {
    /// Takes every legal graph.
    pub const ANY: Target = Target {
        version: Version::V1_1Draft,
        features: Features::ALL,
        level: Level::None,
        device: &Device::GENERIC,
    };

    /// What a model is lowered for unless the user says otherwise.
    pub const DEFAULT: Target =
        Target { version: Version::V1_0, level: Level::EightK, ..Target::ANY }.without(Int64);

    pub fn has(self, feature: Feature) -> bool {
        self.features.contains(feature)
    }

    #[must_use]
    pub fn with(self, feature: Feature) -> Target {
        Target { features: self.features.with(feature), ..self }
    }

    #[must_use]
    pub const fn without(self, feature: Feature) -> Target {
        Target { features: self.features.without(Features::NONE.with(feature)), ..self }
    }

    /// With every feature but int64, which changes what a model's types become.
    #[must_use]
    pub fn with_all_of_1_0(self) -> Target {
        Target { features: self.features.union(Target::DEFAULT.features), ..self }
    }

    /// Whether the operator has a mode here that starts with these types, which are in the order
    /// input, output, weight, accumulator.
    pub fn supports(self, code: Opcode, types: &[DType]) -> bool {
        code.modes().any(|mode| {
            mode.types.starts_with(types)
                && mode.since.max(code.spec().since) <= self.version
                && mode.needs().without(self.features) == Features::NONE
        })
    }

    /// Whether i16 is worth the extension where i32 would do.
    pub fn prefers_i16(self) -> bool {
        self.has(Int16) && self.device.fuses_rescales
    }

    /// The type that a tensor of `dtype` is computed in, but for its signedness.
    pub fn held_in(self, dtype: DType) -> DType {
        let exists = self.with_all_of_1_0().supports(Opcode::Const, &[dtype.signed()]);
        // Four bits serve only as weights.
        if exists && dtype.bits() != 4 { dtype } else { dtype.held_in() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_needs_its_version_and_its_features() {
        let target = Target::DEFAULT;
        assert!(!target.supports(Opcode::Gather, &[DType::Bool]));
        assert!(Target::ANY.supports(Opcode::Gather, &[DType::Bool]));
        assert!(!target.supports(Opcode::Dim, &[]));
        assert!(target.supports(Opcode::Table, &[DType::I16, DType::I32]));
        assert!(!target.without(Int16).supports(Opcode::Table, &[DType::I16]));
        assert!(!target.without(Bf16).supports(Opcode::Add, &[DType::BF16]));
        assert_eq!(
            [DType::U64, DType::U8].map(|dtype| target.held_in(dtype)),
            [DType::U32, DType::U8]
        );
    }
}
