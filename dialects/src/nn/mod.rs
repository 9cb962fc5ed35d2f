//! The operators that every front end imports to: TOSA's, relaxed to any rank, any element type
//! and NumPy broadcasting, and the few composites that a pass has to recognize.

mod infer;
mod integer_rules;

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
    /// Operands of equal rank, whose leading axes broadcast.
    #[serde(rename = "matmul")]
    MatMul {
        #[serde(flatten)]
        accumulation: Accumulation,
    },
    /// `(x, weights, bias?)`. The weights are laid out like `x`, with the output channels in place
    /// of the batch and one group's input channels as channels.
    Conv {
        layout: Layout,
        window: Vec<Span>,
        groups: usize,
        #[serde(flatten)]
        accumulation: Accumulation,
    },
    /// The gradient of [`Nn::Conv`], with operands laid out as there. Padding is cut off the
    /// result, and negative padding extends it.
    ConvTranspose {
        layout: Layout,
        window: Vec<Span>,
        groups: usize,
        #[serde(flatten)]
        accumulation: Accumulation,
    },
    /// Padding never takes part: it wins no maximum and counts in no average.
    Pool {
        kind: Pooling,
        layout: Layout,
        window: Vec<Span>,
        /// Of the input and the result of a [`Pooling::RoundedAverage`].
        #[serde(default, skip_serializing_if = "is_default")]
        zero_points: [i32; 2],
    },
    /// Resamples the two spatial axes of an image, as TOSA's RESIZE does: bilinear i8 gives i32,
    /// and bilinear i16 gives i48.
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
    /// `(x, multipliers, shifts)`: `(x − zero_points[0]) · multiplier / 2^shift`, rounded, plus
    /// `zero_points[1]`, saturated. There is one factor, or one for each last index. The multipliers
    /// are i32 or i16. As in TOSA, with i32 ones `x` must fit the bits of the shift.
    Rescale {
        zero_points: [i32; 2],
        to: DType,
        #[serde(default, skip_serializing_if = "is_default")]
        rounding: RescaleRounding,
    },
    /// `(x, table)`. In i8 the table has an entry for each value from −128 on. In i16 it has 513,
    /// for every 128th value, and the result is interpolated in i32 with 7 more bits.
    Table,
    /// Cuts each i8 into unsigned codes of 2, 4 or 8 bits, the lowest first, along the last axis.
    /// They are i8, or i32 at 8 bits. It is never folded, so narrow weights stay narrow.
    Unpack {
        bits: u32,
    },
    /// `0, 1, 2, ...` in i32.
    Iota {
        length: Dim,
    },
    /// Gives a [bounded](Dim::bounded) symbol the value of its operand, a scalar of i32. It exists
    /// only while a model is imported.
    #[serde(skip)]
    DefineSize {
        size: Dim,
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
    /// `(x + 2^(amount − 1)) >> amount` on a signed type, without overflow: ties go up.
    ShiftRightRounded,
    /// The whole product of two i32, shifted right with ties going up. The result must fit i32.
    MulShift {
        shift: u8,
    },
    Equal,
    Greater,
    GreaterEqual,
    Select,
    /// `(x, scale, zero_point)`: `round(x / scale) + zero_point`, saturated. The zero point has
    /// the type `to`.
    Quantize {
        to: DType,
        #[serde(default, alias = "ties_up", skip_serializing_if = "is_default")]
        ties: Ties,
    },
    /// `(x, scale, zero_point)`: `(x − zero_point) · scale`, in the scale's type.
    Dequantize,
}

/// Where a number that lies halfway between two integers is rounded to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", from = "WrittenTies")]
pub enum Ties {
    #[default]
    Even,
    Up,
    /// From zero.
    Away,
}

/// The text that release 0.1.0 wrote has `ties_up=true`.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum WrittenTies {
    Even,
    Up,
    Away,
    #[serde(untagged)]
    IsUp(bool),
}

impl From<WrittenTies> for Ties {
    fn from(written: WrittenTies) -> Ties {
        match written {
            WrittenTies::Even | WrittenTies::IsUp(false) => Ties::Even,
            WrittenTies::Up | WrittenTies::IsUp(true) => Ties::Up,
            WrittenTies::Away => Ties::Away,
        }
    }
}

impl Ties {
    pub fn round(self, x: f64) -> f64 {
        match self {
            Ties::Even => x.round_ties_even(),
            Ties::Up => (x + 0.5).floor(),
            Ties::Away => x.round(),
        }
    }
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
    /// Of 8 or 16-bit integers, as in TOSA's AVG_POOL2D: ties go away from the zero point.
    RoundedAverage,
}

/// How a convolution or a matrix product sums its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Accumulation {
    /// These are taken off the two operands, each of whose types must hold its own.
    #[serde(skip_serializing_if = "is_default")]
    pub zero_points: [i32; 2],
    #[serde(skip_serializing_if = "is_default")]
    pub accumulator: Accumulator,
    /// Asks for constant weights of a convolution to be stored as i4. They lie from −7 to 7.
    #[serde(skip_serializing_if = "is_default")]
    pub has_i4_weights: bool,
}

/// The type of a product's sums, of its bias and of its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Accumulator {
    /// The one type that both operands have, or i32 if that is i8.
    #[default]
    Usual,
    /// For integers of up to 8 bits.
    I32,
    /// For 16-bit integers times ones of up to 16 bits. Only a [`Nn::Rescale`] can read it.
    I48,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RescaleRounding {
    /// Ties go up.
    #[default]
    Single,
    /// A shift of more than 31 rounds twice, as TFLite's kernels do.
    Double,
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

impl Accumulation {
    /// Of i8 operands, in i32.
    pub fn around(zero_points: [i8; 2]) -> Accumulation {
        Accumulation { zero_points: zero_points.map(i32::from), ..Accumulation::default() }
    }
}

impl Nn {
    /// Of a convolution or a matrix product.
    pub fn accumulation(&self) -> Option<Accumulation> {
        match *self {
            Nn::MatMul { accumulation }
            | Nn::Conv { accumulation, .. }
            | Nn::ConvTranspose { accumulation, .. } => Some(accumulation),
            _ => None,
        }
    }

    /// The same convolution or matrix product, with its terms summed in another way.
    #[must_use]
    pub fn with_accumulation(&self, new: Accumulation) -> Nn {
        let mut op = self.clone();
        if let Nn::MatMul { accumulation }
        | Nn::Conv { accumulation, .. }
        | Nn::ConvTranspose { accumulation, .. } = &mut op
        {
            *accumulation = new;
        }
        op
    }

    /// Whether each element of the result is one of the first operand's, whatever their values are.
    pub fn only_moves(&self) -> bool {
        use Nn::{Gather, Reshape, Resize, Reverse, Slice, Tile, Transpose};
        matches!(
            self,
            Reshape { .. }
                | Transpose { .. }
                | Slice { .. }
                | Reverse { .. }
                | Tile { .. }
                | Gather { .. }
                | Resize { bilinear: false, .. }
        )
    }

    /// Whether each element of the result is the greatest or the least of some of the operand's.
    pub fn picks_by_order(&self) -> bool {
        matches!(
            self,
            Nn::Pool { kind: Pooling::Max, .. }
                | Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. }
        )
    }

    /// The same operator, but that a resize takes the nearest element.
    #[must_use]
    pub fn without_blending(&self) -> Nn {
        match *self {
            Nn::Resize { layout, axes, .. } => Nn::Resize { layout, bilinear: false, axes },
            _ => self.clone(),
        }
    }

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

/// Which inputs and outputs of a graph have their channels moved from the second axis to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelsLast {
    None,
    /// Those of rank 4.
    Images,
    /// Those of ranks 3 to 5, which are what convolutions take.
    All,
}

impl ChannelsLast {
    /// The axes of the source's port, in the order that the graph has them.
    pub fn order(self, rank: usize) -> Vec<usize> {
        match (self, rank) {
            (ChannelsLast::Images, 4) | (ChannelsLast::All, 3..=5) => {
                [0].into_iter().chain(2..rank).chain([1]).collect()
            }
            _ => (0..rank).collect(),
        }
    }
}
