//! The operators that every front end imports to: TOSA's, relaxed to any rank, any element type
//! and NumPy broadcasting, and the few composites that a pass has to recognize.

mod infer;

use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Nn {
    /// Reduced axes stay, with size one. They are listed in rising order.
    Reduce {
        kind: Reduction,
        axes: Vec<usize>,
    },
    /// The i32 index of the first maximum, or of the first NaN. The axis stays, with size one.
    ArgMax {
        axis: usize,
    },
    Softmax {
        axis: usize,
    },
    /// `(x, gamma, beta, mean, variance)`, with one statistic for each index of `axis`.
    BatchNorm {
        axis: usize,
        epsilon: Scalar,
    },
    /// Operands of equal rank, whose leading axes broadcast. i8 operands give i32.
    #[serde(rename = "matmul")]
    MatMul {
        #[serde(default, skip_serializing_if = "is_default")]
        zero_points: [i8; 2],
    },
    /// `(x, weights, bias?)`. The weights are laid out like `x`, with the output channels in place
    /// of the batch and one group's input channels as channels. i8 operands give i32.
    Conv {
        layout: Layout,
        window: Vec<Span>,
        groups: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        zero_points: [i8; 2],
    },
    /// The gradient of [`Nn::Conv`], with operands laid out as there. Padding is cut off the
    /// result, and negative padding extends it.
    ConvTranspose {
        layout: Layout,
        window: Vec<Span>,
        groups: usize,
        #[serde(default, skip_serializing_if = "is_default")]
        zero_points: [i8; 2],
    },
    /// Padding never takes part: it wins no maximum and counts in no average.
    Pool {
        kind: Pooling,
        layout: Layout,
        window: Vec<Span>,
    },
    /// Resamples the two spatial axes of an image, as TOSA's RESIZE does: bilinear i8 gives i32.
    Resize {
        layout: Layout,
        bilinear: bool,
        axes: [Sampling; 2],
    },
    Reshape {
        shape: Vec<Dim>,
    },
    /// Axis `i` of the result is axis `perm[i]` of the operand.
    Transpose {
        perm: Vec<usize>,
    },
    /// Steps are positive.
    Slice {
        start: Vec<Dim>,
        size: Vec<Dim>,
        step: Vec<usize>,
    },
    Pad {
        pads: Vec<[Dim; 2]>,
        value: Scalar,
    },
    Concat {
        axis: usize,
    },
    Reverse {
        axis: usize,
    },
    Tile {
        multiples: Vec<Dim>,
    },
    /// `(data, indices)`. The first `batch` axes of both match, and the other axes of the indices
    /// take the place of `axis`. Indices are i32 and not negative.
    Gather {
        axis: usize,
        batch: usize,
    },
    /// `(data [N,K,C], indices [N,W], updates [N,W,C])`, where no row of indices has a repeat.
    Scatter,
    /// TOSA's RESCALE on `(x, multipliers, shifts)`, with one factor or one for each last index.
    Rescale {
        zero_points: [i8; 2],
        to: DType,
    },
    /// `(x, table)` in i8, with an entry for each value from −128 on.
    Table,
    /// `0, 1, 2, ...` in i32.
    Iota {
        length: Dim,
    },
    /// `(condition, arguments...)`, with a region for each answer.
    If,
    /// `(state...)`, with a region for the condition and one for the body.
    While,
    #[serde(untagged)]
    Map(Func),
}

/// A function that is applied to each element, with its operands broadcast together.
///
/// Integers wrap, but what overflowing i32 addition gives is left open, as it is in TOSA and in
/// the frameworks. NaN propagates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Func {
    Abs,
    Neg,
    /// Logical on bool, and bitwise on integers, like `And`, `Or` and `Xor`.
    Not,
    Clz,
    Ceil,
    Floor,
    /// Ties go to even.
    Round,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    Reciprocal,
    Rsqrt,
    Sqrt,
    Clamp {
        min: Scalar,
        max: Scalar,
    },
    /// As [`Scalar::cast`].
    Cast {
        to: DType,
    },
    /// From a float to an integer as TOSA's CAST does: to nearest even, saturating.
    Saturate {
        to: DType,
    },
    Add,
    Sub,
    Mul,
    /// Truncates on integers.
    Div,
    /// Has the sign of the dividend.
    Rem,
    Pow,
    Max,
    Min,
    And,
    Or,
    Xor,
    /// Shifting by the width or more, or by a negative amount, shifts everything out.
    ShiftLeft,
    /// Brings in the sign of a signed type.
    ShiftRight,
    /// Brings in zeros.
    ShiftRightLogical,
    Equal,
    Greater,
    GreaterEqual,
    Select,
    /// `(x, scale, zero_point)`: `round(x / scale) + zero_point`, saturated. The zero point has
    /// the type `to`. Ties go to even, unless they go up.
    Quantize {
        to: DType,
        #[serde(default, skip_serializing_if = "is_default")]
        ties_up: bool,
    },
    /// `(x, scale, zero_point)`: `(x − zero_point) · scale`, in the scale's type.
    Dequantize,
}

/// On bool, `Min` is "all" and `Max` is "any". `Mean` truncates on integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    Max,
    Average,
}

/// Where the channels are, at any number of spatial axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    Nchw,
    Nhwc,
}

/// How a window moves along one spatial axis. A remainder that no step reaches is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Span {
    pub size: usize,
    #[serde(skip_serializing_if = "is_one")]
    pub stride: usize,
    #[serde(skip_serializing_if = "is_one")]
    pub dilation: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub before: Dim,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Dim,
}

/// Output element `o` of `length` is taken at input position `(o·denominator + offset) / numerator`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sampling {
    pub numerator: i64,
    pub denominator: i64,
    pub offset: i64,
    pub length: Dim,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn is_one(value: &usize) -> bool {
    *value == 1
}

impl Default for Span {
    fn default() -> Span {
        Span { size: 1, stride: 1, dilation: 1, before: Dim::ZERO, after: Dim::ZERO }
    }
}

impl Span {
    /// The distance that the dilated window covers.
    pub fn extent(&self) -> Dim {
        (Dim::from(self.size) - 1) * self.dilation + 1
    }

    /// The number of window positions over an axis.
    pub fn output(&self, input: Dim) -> Dim {
        (input + self.before + self.after - self.extent()) / self.stride + 1
    }

    /// The length of the axis after a transposed convolution.
    pub fn transposed_output(&self, input: Dim) -> Dim {
        (input - 1) * self.stride + self.extent() - self.before - self.after
    }
}

impl Sampling {
    /// How far past the last input element the last sample lies, in units of `1 / numerator`.
    pub fn border(&self, input: Dim) -> Dim {
        (self.length - 1) * self.denominator + self.offset - (input - 1) * self.numerator
    }
}

impl Layout {
    pub fn channel_axis(self, rank: usize) -> usize {
        match self {
            Layout::Nchw => 1,
            Layout::Nhwc => rank.saturating_sub(1),
        }
    }

    pub fn spatial_axes(self, rank: usize) -> std::ops::Range<usize> {
        match self {
            Layout::Nchw => 2..rank,
            Layout::Nhwc => 1..rank.saturating_sub(1),
        }
    }
}

impl Reduction {
    /// The result over no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Reduction::Sum => Scalar::Int(0).cast(dtype),
            Reduction::Product => Scalar::Int(1).cast(dtype),
            Reduction::Max => Scalar::lowest(dtype),
            Reduction::Min => Scalar::highest(dtype),
            Reduction::Mean => Scalar::Float(f64::NAN).cast(dtype),
        }
    }

    /// The function that joins two partial results.
    pub fn func(self) -> Func {
        match self {
            Reduction::Sum | Reduction::Mean => Func::Add,
            Reduction::Product => Func::Mul,
            Reduction::Max => Func::Max,
            Reduction::Min => Func::Min,
        }
    }
}

impl Nn {
    /// Whether the operator only moves elements, so that any type of the same size would do.
    pub fn moves_data(&self) -> bool {
        use Nn::*;
        matches!(self, Reshape { .. } | Transpose { .. } | Slice { .. } | Pad { .. })
            || matches!(self, Concat { .. } | Reverse { .. } | Tile { .. } | Gather { .. })
            || matches!(self, Scatter | Map(Func::Select))
    }
}

/// The permutation that undoes `perm`.
pub fn inverse(perm: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; perm.len()];
    perm.iter().enumerate().for_each(|(index, &axis)| inverse[axis] = index);
    inverse
}

/// `items` in the order that `perm` picks them.
pub fn permuted<T: Clone>(items: &[T], perm: &[usize]) -> Vec<T> {
    perm.iter().map(|&axis| items[axis].clone()).collect()
}

pub fn is_permutation(perm: &[usize], rank: usize) -> bool {
    perm.len() == rank && (0..rank).all(|axis| perm.contains(&axis))
}
