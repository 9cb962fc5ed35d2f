//! Strided views whose sizes may be symbolic.
//!
//! A question about sizes that cannot be proved is answered with no, which costs a copy at worst.

use tosalize_dialects::nn::permuted;
use tosalize_dialects::{DType, Dim};

/// A [`Place`](crate::kernels::memory::Place) before the symbols have values.
///
/// Element `index` of a tensor is element `offset + Σ index·strides` of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SymbolicPlace {
    pub buffer: usize,
    pub dtype: DType,
    pub offset: Dim,
    pub shape: Vec<Dim>,
    pub strides: Vec<Dim>,
}

pub fn count(shape: &[Dim]) -> Dim {
    shape.iter().copied().product()
}

fn exact_quotient(dividend: Dim, divisor: Dim) -> Option<Dim> {
    (dividend % divisor == 0).then(|| dividend / divisor)
}

pub fn row_major(shape: &[Dim], innermost: Dim) -> Vec<Dim> {
    let mut strides = vec![innermost; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The part of `whole` that is `shape` large and lies between the pads.
pub fn interior(whole: SymbolicPlace, pads: &[[Dim; 2]], shape: &[Dim]) -> SymbolicPlace {
    (0..shape.len()).fold(whole, |part, axis| part.sliced(axis, pads[axis][0], shape[axis], 1))
}

impl SymbolicPlace {
    pub fn dense(buffer: usize, dtype: DType, shape: &[Dim]) -> SymbolicPlace {
        let strides = row_major(shape, Dim::ONE);
        SymbolicPlace { buffer, dtype, offset: Dim::ZERO, shape: shape.to_vec(), strides }
    }

    fn with_axes(&self, shape: Vec<Dim>, strides: Vec<Dim>) -> SymbolicPlace {
        SymbolicPlace { shape, strides, ..*self }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn is_contiguous(&self) -> bool {
        matches!(self.collapsed().strides[..], [] | [Dim::ONE])
    }

    /// Whether neighbours along the last axis are neighbours in memory.
    pub fn has_dense_rows(&self) -> bool {
        self.strides.last() == Some(&Dim::ONE) || self.shape.last() == Some(&Dim::ONE)
    }

    /// Whether every index names the same element.
    pub fn is_splat(&self) -> bool {
        matches!(self.collapsed().strides[..], [] | [Dim::ZERO])
    }

    #[must_use]
    pub fn transposed(&self, perm: &[usize]) -> SymbolicPlace {
        self.with_axes(permuted(&self.shape, perm), permuted(&self.strides, perm))
    }

    /// `count` elements along an axis, from `start`, `step` apart.
    #[must_use]
    pub fn sliced(mut self, axis: usize, start: Dim, count: Dim, step: i64) -> SymbolicPlace {
        self.offset = self.offset + start * self.strides[axis];
        (self.shape[axis], self.strides[axis]) = (count, self.strides[axis] * step);
        self
    }

    /// Stretches axes of size one, and adds leading axes.
    #[must_use]
    pub fn broadcast(&self, shape: &[Dim]) -> SymbolicPlace {
        let axes = self.shape.iter().zip(&self.strides).rev();
        let stretched = axes.map(|(&size, &stride)| if size == 1 { Dim::ZERO } else { stride });
        let mut strides: Vec<_> = stretched.collect();
        strides.resize(shape.len(), Dim::ZERO);
        strides.reverse();
        self.with_axes(shape.to_vec(), strides)
    }

    /// With a new axis along which the elements repeat.
    #[must_use]
    pub fn repeated(mut self, axis: usize, size: Dim) -> SymbolicPlace {
        self.shape.insert(axis, size);
        self.strides.insert(axis, Dim::ZERO);
        self
    }

    /// Drops axes of size one, and joins neighbours that run together.
    #[must_use]
    pub fn collapsed(&self) -> SymbolicPlace {
        let (mut shape, mut strides) = (vec![], Vec::<Dim>::new());
        for (&size, &stride) in self.shape.iter().zip(&self.strides).filter(|axis| *axis.0 != 1) {
            let joins = strides.pop_if(|outer| outer.is_defined() && *outer == stride * size);
            let outer = joins.and_then(|_| shape.pop()).unwrap_or(Dim::ONE);
            shape.push(outer * size);
            strides.push(stride);
        }
        self.with_axes(shape, strides)
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[Dim]) -> Option<SymbolicPlace> {
        if self.shape == shape {
            return Some(self.clone());
        }
        let SymbolicPlace { shape: mut runs, strides: mut steps, .. } = self.collapsed();
        if steps.len() <= 1 {
            return Some(self.dense_as(shape, steps.pop().unwrap_or(Dim::ONE)));
        }
        let (mut left, mut step) = (Dim::ONE, Dim::ZERO);
        let mut strides = vec![Dim::ZERO; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            if left == 1 {
                (left, step) = (runs.pop()?, steps.pop()?);
            }
            strides[axis] = step;
            (left, step) = (exact_quotient(left, size)?, step * size);
        }
        Some(self.with_axes(shape.to_vec(), strides))
    }

    /// Evenly spaced elements under any shape.
    pub fn dense_as(&self, shape: &[Dim], step: Dim) -> SymbolicPlace {
        self.with_axes(shape.to_vec(), row_major(shape, step))
    }

    /// With as few axes as it can have when the last is `columns` long.
    pub fn in_rows(&self, columns: Dim) -> Option<SymbolicPlace> {
        let mut shape = self.collapsed().shape;
        let run = shape.pop().unwrap_or(Dim::ONE);
        shape.push(if shape.is_empty() { run / columns } else { exact_quotient(run, columns)? });
        shape.retain(|&size| size != 1);
        shape.push(columns);
        self.reshaped(&shape)
    }
}

/// The shape with the fewest axes that only splits the axes of each of two equally large ones.
pub fn common_refinement(first: &[Dim], second: &[Dim]) -> Option<Vec<Dim>> {
    let without_ones = |shape: &[Dim]| shape.iter().copied().filter(|&size| size != 1).collect();
    let mut rests: [Vec<Dim>; 2] = [without_ones(first), without_ones(second)];
    let mut common = vec![];
    while let [Some(a), Some(b)] = rests.each_mut().map(Vec::pop) {
        let (inner, larger, outer) = match exact_quotient(a, b) {
            Some(outer) => (b, 0, outer),
            None => (a, 1, exact_quotient(b, a)?),
        };
        common.push(inner);
        rests[larger].extend(Some(outer).filter(|&outer| outer != 1));
    }
    common.reverse();
    (count(&common) == count(first)).then_some(common)
}
