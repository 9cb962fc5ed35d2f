//! The LEVEL_CHECK rules of the specification.

use std::fmt;

use super::{Arity, Opcode, Operand, TosaOp};
use crate::{DType, Dim, Result, Type, bail};

/// A set of limits on sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// Level 8K, which real implementations support.
    #[default]
    EightK,
    /// The specification's "no level".
    None,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Level::EightK { "8k" } else { "none" })
    }
}

impl Level {
    /// The level that displays as `name`, in either case.
    pub fn from_name(name: &str) -> Option<Level> {
        [Level::EightK, Level::None]
            .into_iter()
            .find(|level| level.to_string().eq_ignore_ascii_case(name))
    }
}

/// For tosalize's own crates.
#[doc(hidden)]
impl Level {
    const fn limit(self, eight_k: usize, none: usize) -> usize {
        match self {
            Level::EightK => eight_k,
            Level::None => none,
        }
    }

    pub const fn max_rank(self) -> usize {
        self.limit(6, 32)
    }

    /// The limit on a dilated kernel, a pad and a stride.
    pub const fn max_kernel(self) -> usize {
        self.limit(8192, i32::MAX as usize)
    }

    pub const fn max_scale(self) -> usize {
        self.limit(256, 2048)
    }

    pub const fn max_nesting(self) -> usize {
        self.limit(6, 256)
    }

    pub const fn max_list(self) -> usize {
        self.limit(64, 256)
    }

    pub(crate) fn check(self, what: &str, value: impl Into<Dim>, limit: usize) -> Result<()> {
        let value = value.into();
        if Dim::from(limit).below(value) || !value.is_defined() {
            bail!(Limit, "{what} is {value}, which exceeds the {limit} of level {self}");
        }
        Ok(())
    }

    pub(crate) fn check_tensor(self, ty: &Type) -> Result<()> {
        if ty.dtype == DType::Shape {
            return Ok(());
        }
        let bytes = ty.count() * i64::from(ty.dtype.bits().div_ceil(8));
        self.check("the rank", ty.rank(), self.max_rank())
            .and(self.check(
                "the size in bytes",
                bytes,
                self.limit(i32::MAX as usize, isize::MAX as usize),
            ))
            .map_err(|problem| problem.about(ty))
    }

    /// For an operator that has passed its ERROR_IF rules.
    pub(crate) fn check_operator(
        self,
        op: &TosaOp,
        operands: &[Operand],
        results: usize,
    ) -> Result<()> {
        use Opcode::{AvgPool2d, Conv2d, Conv3d, DepthwiseConv2d, MaxPool2d, TransposeConv2d};
        let (spec, kernel) = (op.code.spec(), self.max_kernel());
        if spec.operands.last().is_some_and(|last| last.arity == Arity::List) {
            let inputs = operands.len() + 1 - spec.operands.len();
            self.check("the length of a tensor list", inputs.max(results), self.max_list())?;
        }
        match op.code {
            Conv2d | Conv3d | DepthwiseConv2d | TransposeConv2d | AvgPool2d | MaxPool2d => {
                let weights = operands.get(1).and_then(|weights| weights.ty.sizes());
                for span in op.window(&weights.unwrap_or_default())? {
                    let sign = if op.code == TransposeConv2d { -1 } else { 1 };
                    self.check(
                        "the kernel times the dilation",
                        Dim::from(span.size) * span.dilation,
                        kernel,
                    )?;
                    self.check("a pad", (span.before * sign).max(span.after * sign), kernel)?;
                    self.check("a stride", span.stride, kernel)?;
                }
            }
            Opcode::FFT2d | Opcode::RFFT2d => {
                let shape = &operands[0].ty.shape;
                self.check("a transform's size", shape[1].max(shape[2]), kernel)?;
            }
            Opcode::Resize => {
                for &[n, d] in operands[1].dims.unwrap_or_default().as_chunks().0 {
                    self.check("the scale", n / d, self.max_scale())?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
