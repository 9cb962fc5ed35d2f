//! Constants that are computed only when they are read.
//!
//! Weights stay in the mapped model file. Permuting, slicing or scaling one records a recipe, and
//! any range of its elements can be produced on its own, so a writer never holds a whole tensor.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::strided::View;
use crate::tensor::check_length;
use crate::{DType, Result, Scalar, Tensor, Type};

/// Constants up to this many elements are computed at once, and compared by value.
const SMALL: usize = 64;
/// A recipe with more steps is computed, which bounds the recursion and the repeated work.
const MOST_STEPS: usize = 24;
const CHUNK_ELEMENTS: usize = 1 << 15;
/// A chunk holds this many rows if it can, since a transposed matrix is read in bands of rows.
const CHUNK_ROWS: usize = 64;
const MOST_CHUNK_ELEMENTS: usize = 1 << 21;

/// Computes flat elements from equally long, flat runs of the operands.
type Formula = dyn Fn(&[Tensor]) -> Tensor + Send + Sync;

/// An immutable tensor. Clones share the data.
#[derive(Clone)]
pub struct Constant {
    dtype: DType,
    shape: SmallVec<[usize; 4]>,
    /// Yields the elements in row-major order, under whatever shape.
    source: Arc<Storage>,
}

enum Storage {
    /// Often unaligned, when it is part of a file.
    Stored(Bytes),
    Viewed(Bytes, View),
    Computed(Vec<Constant>, Arc<Formula>),
}

impl Constant {
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Constant> {
        check_length(dtype, shape, bytes.len())?;
        Ok(Constant::new(dtype, shape, Storage::Stored(bytes)))
    }

    pub fn splat(dtype: DType, shape: &[usize], value: Scalar) -> Constant {
        Constant::from(Tensor::scalar(dtype, value)).viewed(&|view| view.broadcast(shape))
    }

    /// An elementwise function of constants that all have `shape`.
    pub fn computed(
        dtype: DType,
        shape: &[usize],
        operands: Vec<Constant>,
        formula: impl Fn(&[Tensor]) -> Tensor + Send + Sync + 'static,
    ) -> Constant {
        let constant = Constant::new(dtype, shape, Storage::Computed(operands, Arc::new(formula)));
        let now = constant.len() <= SMALL || constant.steps() > MOST_STEPS;
        if now { constant.tensor().into() } else { constant }
    }

    fn new(dtype: DType, shape: &[usize], source: Storage) -> Constant {
        Constant { dtype, shape: SmallVec::from_slice(shape), source: Arc::new(source) }
    }

    fn steps(&self) -> usize {
        match &*self.source {
            Storage::Computed(operands, _) => 1 + operands.iter().map(Self::steps).sum::<usize>(),
            _ => 1,
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> Type {
        Type::fixed(self.dtype, &self.shape)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements lie ready, so that reading them computes nothing.
    pub fn is_stored(&self) -> bool {
        matches!(*self.source, Storage::Stored(_))
    }

    #[must_use]
    pub fn reshaped(&self, shape: &[usize]) -> Constant {
        assert_eq!(shape.iter().product::<usize>(), self.len());
        Constant { shape: SmallVec::from_slice(shape), ..self.clone() }
    }

    /// The same bits as another type of the same size, unless they have yet to be computed.
    pub fn reinterpreted(&self, dtype: DType) -> Option<Constant> {
        assert_eq!(dtype.size(), self.dtype.size());
        let has_bits = !matches!(*self.source, Storage::Computed(..));
        has_bits.then(|| Constant { dtype, ..self.clone() })
    }

    /// Transposes, slices, reverses or broadcasts, as `change` does to a view of this shape.
    #[must_use]
    pub fn viewed(&self, change: &dyn Fn(View) -> View) -> Constant {
        let (bytes, view) = match &*self.source {
            Storage::Stored(bytes) => (bytes.clone(), View::dense(&self.shape)),
            Storage::Viewed(bytes, view) => match view.reshaped(&self.shape) {
                Some(view) => (bytes.clone(), view),
                None => (self.tensor().bytes().clone(), View::dense(&self.shape)),
            },
            // A broadcast would compute each element once for every place that it is repeated in.
            Storage::Computed(..)
                if self.len() <= MOST_CHUNK_ELEMENTS
                    && change(View::dense(&self.shape)).len() > self.len() =>
            {
                (self.tensor().bytes().clone(), View::dense(&self.shape))
            }
            Storage::Computed(operands, formula) => {
                let operands: Vec<_> =
                    operands.iter().map(|each| each.reshaped(&self.shape).viewed(change)).collect();
                let shape = operands[0].shape.clone();
                return Self::new(self.dtype, &shape, Storage::Computed(operands, formula.clone()));
            }
        };
        let (view, size) = (change(view), self.dtype.size());
        let shape = view.shape.clone();
        let source = match view.len() {
            0 => Storage::Stored(Bytes::new()),
            length if view.is_contiguous() => {
                Storage::Stored(bytes.slice(view.offset * size..(view.offset + length) * size))
            }
            _ => Storage::Viewed(bytes, view),
        };
        Constant::new(self.dtype, &shape, source)
    }

    /// This constant with every axis that is known to be a broadcast cut back to size one.
    #[must_use]
    pub fn unbroadcast(&self) -> Constant {
        if self.is_stored() {
            return self.clone();
        }
        let repeats = self.repeated_axes(&self.shape);
        if !repeats.iter().zip(&self.shape).any(|(&repeats, &size)| repeats && size > 1) {
            return self.clone();
        }
        let axes = || (0..repeats.len()).filter(|&axis| repeats[axis]);
        self.viewed(&|view| axes().fold(view, |view, axis| view.sliced(axis, 0, 1, 1)))
    }

    fn repeated_axes(&self, shape: &[usize]) -> Vec<bool> {
        let none = || shape.iter().map(|&size| size == 1).collect();
        match &*self.source {
            Storage::Viewed(_, view) => view
                .reshaped(shape)
                .map_or_else(none, |view| view.strides.iter().map(|&stride| stride == 0).collect()),
            Storage::Computed(operands, _) if !self.is_empty() => {
                let each: Vec<_> = operands.iter().map(|each| each.repeated_axes(shape)).collect();
                (0..shape.len()).map(|axis| each.iter().all(|repeats| repeats[axis])).collect()
            }
            _ => none(),
        }
    }

    pub fn first(&self) -> Option<Scalar> {
        let mut bits = [0; 8];
        match &*self.source {
            _ if self.is_empty() => return None,
            Storage::Stored(bytes) => {
                bits.iter_mut().zip(&bytes[..self.dtype.size()]).for_each(|(to, &byte)| *to = byte);
            }
            _ => return Some(self.read(0..1).get(0)),
        }
        Some(Scalar::from_bits(self.dtype, u64::from_le_bytes(bits)))
    }

    /// The value of every element, if they are all the same.
    pub fn uniform(&self) -> Option<Scalar> {
        if self.len() == 1 {
            return self.first();
        }
        let (first, distinct) = (self.first()?, self.unbroadcast());
        let same = |part: Tensor| part.scalars().all(|value| value == first);
        let head = distinct.read(0..distinct.len().min(SMALL));
        (same(head) && distinct.ranges(CHUNK_ELEMENTS).all(|range| same(distinct.read(range))))
            .then_some(first)
    }

    /// Whether every element passes the test.
    pub fn all(&self, test: impl Fn(Scalar) -> bool) -> bool {
        if self.len() <= 1 {
            return self.first().is_none_or(test);
        }
        let distinct = self.unbroadcast();
        distinct.ranges(CHUNK_ELEMENTS).all(|range| distinct.read(range).scalars().all(&test))
    }

    /// All the elements.
    pub fn tensor(&self) -> Tensor {
        match &*self.source {
            Storage::Computed(..) if self.len() > CHUNK_ELEMENTS => {
                Tensor::filled(self.dtype, &self.shape, |out| {
                    let size = self.dtype.size();
                    for range in self.ranges(CHUNK_ELEMENTS) {
                        let part = &mut out[range.start * size..range.end * size];
                        part.copy_from_slice(self.read(range).bytes());
                    }
                })
            }
            _ => self.read(0..self.len()).reshaped(&self.shape),
        }
    }

    /// The elements' bytes in order, in pieces that each hold an even count, but for the last.
    pub fn chunks(&self) -> impl Iterator<Item = Bytes> {
        let size = self.dtype.size();
        self.ranges(if self.is_stored() { MOST_CHUNK_ELEMENTS } else { CHUNK_ELEMENTS }).map(
            move |range| match &*self.source {
                Storage::Stored(bytes) => bytes.slice(range.start * size..range.end * size),
                _ => self.read(range).bytes().clone(),
            },
        )
    }

    fn ranges(&self, least: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (length, row) = (self.len(), self.shape.last().map_or(1, |&size| size.max(1)));
        let band = row.saturating_mul(CHUNK_ROWS).min(MOST_CHUNK_ELEMENTS);
        let step = least.next_multiple_of(band);
        (0..length).step_by(step).map(move |start| start..length.min(start + step))
    }

    /// A run of the elements in row-major order, as a vector.
    pub fn read(&self, range: Range<usize>) -> Tensor {
        let (dtype, size, shape) = (self.dtype, self.dtype.size(), [range.len()]);
        match &*self.source {
            Storage::Stored(bytes) => {
                Tensor::from_bytes(dtype, &shape, bytes.slice(range.start * size..range.end * size))
                    .expect("the slice has the length of the shape")
            }
            Storage::Viewed(bytes, view) => {
                Tensor::filled(dtype, &shape, |out| view.read(bytes, size, range.start, out))
            }
            Storage::Computed(operands, formula) => {
                formula(&operands.iter().map(|each| each.read(range.clone())).collect::<Vec<_>>())
            }
        }
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Constant {
        Constant::new(tensor.dtype(), tensor.shape(), Storage::Stored(tensor.bytes().clone()))
    }
}

/// Large constants are equal only if they share their data, so comparing never reads weights.
impl PartialEq for Constant {
    fn eq(&self, other: &Constant) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (Arc::ptr_eq(&self.source, &other.source)
                || self.len() <= SMALL && self.tensor() == other.tensor())
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape).hash(state);
        match &*self.source {
            _ if self.len() > SMALL => Arc::as_ptr(&self.source).hash(state),
            Storage::Stored(bytes) => bytes.hash(state),
            _ => self.tensor().bytes().hash(state),
        }
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Constant({})", self.ty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counting(shape: &[usize]) -> Constant {
        Tensor::collect(DType::I32, shape, 0..shape.iter().product::<usize>()).into()
    }

    #[test]
    fn a_scaled_and_permuted_constant_reads_the_same_in_chunks() {
        let shape = [300, 500];
        let factors = counting(&[300, 1]).viewed(&|view| view.broadcast(&shape));
        let product =
            Constant::computed(DType::I32, &shape, vec![counting(&shape), factors], |x| {
                let products = x[0].scalars().zip(x[1].scalars()).map(|(a, b)| a.int() * b.int());
                Tensor::collect(DType::I32, x[0].shape(), products)
            });
        let permuted = product.viewed(&|view| view.transposed(&[1, 0]));
        let expected = (0..500).flat_map(|j| (0..300).map(move |i| (i * 500 + j) * i));
        let expected = Tensor::collect(DType::I32, &[500, 300], expected);
        assert!(permuted.chunks().count() > 1);
        assert_eq!(permuted.chunks().collect::<Vec<_>>().concat(), expected.bytes()[..]);
        assert_eq!(permuted.tensor(), expected);
    }

    #[test]
    fn a_vast_splat_costs_nothing() {
        let splat = Constant::splat(DType::F32, &[1 << 20, 1 << 20], Scalar::Float(2.0));
        assert_eq!(splat.unbroadcast().shape(), [1, 1]);
        assert_eq!(splat.reshaped(&[1 << 40]).uniform(), Some(Scalar::Float(2.0)));
    }

    #[test]
    fn a_transpose_of_a_flattened_transpose_is_right() {
        let transposed = |c: Constant| c.viewed(&|view| view.transposed(&[1, 0]));
        let twice = transposed(transposed(counting(&[2, 3])).reshaped(&[2, 3]));
        assert_eq!(twice.tensor().ints(), [0, 4, 3, 2, 1, 5]);
    }
}
