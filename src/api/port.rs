//! The inputs and outputs of a graph.

use std::fmt;

use tosalize_dialects::{DType, Dim, Listed};
use tosalize_legalize::passes;

/// An input or an output of a [`Graph`](crate::Graph).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The tensor's name in the source model.
    pub name: String,
    /// The element type in the source model, which runs take and return.
    pub dtype: DType,
    /// The element type in the TOSA graph: signed, and at most 32 bits wide where the source has 64.
    pub tosa_dtype: DType,
    /// The size of each axis.
    pub shape: Vec<Size>,
    /// What the integers stand for, where the model declares that, or where
    /// [`Options::quantized_io`](crate::Options::quantized_io) has put them in place of floats.
    pub quantization: Option<Quantization>,
}

/// An integer `q` of a port's `dtype` stands for `(q − zero_point) · scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quantization {
    /// Positive and finite.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero_point: i32,
}

impl Quantization {
    pub(crate) fn for_passes(self) -> passes::Quantization {
        passes::Quantization { scale: self.scale.into(), zero_point: self.zero_point }
    }
}

/// The scale is never NaN.
impl Eq for Quantization {}

/// The size of an axis: a number, or in a dynamic graph an expression such as `2*batch`.
///
/// Each distinct expression stays in memory for the life of the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Size(pub(crate) Dim);

impl Port {
    /// The shape, if every size is a number.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|size| size.fixed()).collect()
    }
}

impl Size {
    /// The number, unless it depends on the inputs of a run.
    pub fn fixed(self) -> Option<usize> {
        self.0.size()
    }
}

/// As in `"image": f32[batch, 3, 224, 224]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}{}", self.name, self.dtype, Listed(&self.shape))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PartialEq<usize> for Size {
    fn eq(&self, other: &usize) -> bool {
        self.fixed() == Some(*other)
    }
}

impl Port {
    /// The source's type, in the width that the graph has.
    pub(crate) fn held_dtype(&self) -> DType {
        if self.tosa_dtype == DType::I64 { self.dtype } else { self.dtype.narrowed() }
    }
}
