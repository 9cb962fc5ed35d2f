//! Dense tensors in memory.

use std::fmt;

use bytemuck::Pod;
use bytes::Bytes;
use smallvec::SmallVec;

use crate::strided::View;
use crate::{DType, Listed, Result, Scalar, Type, bail, ensure, problem};

const _: () = assert!(cfg!(target_endian = "little"), "file data is used as it lies in memory");

/// The number of elements in a shape, or an error if their bytes could not be addressed.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let mut sizes = shape.iter().filter(|&&size| size != 0);
    let count = sizes.try_fold(1usize, |count, &size| count.checked_mul(size));
    let count = count.filter(|&count| count <= isize::MAX as usize / 8);
    let count = count.ok_or_else(|| problem!(Limit, "the shape {} is too large", Listed(shape)))?;
    Ok(if shape.contains(&0) { 0 } else { count })
}

/// Refuses a tensor whose memory cannot be had, where to allocate it would abort the process.
pub fn check_memory(ty: &Type) -> Result<()> {
    const ALWAYS_AVAILABLE: usize = 1 << 24;
    let bytes = element_count(&ty.sizes().unwrap_or_default())? * ty.dtype.size();
    if bytes > ALWAYS_AVAILABLE && Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
        bail!(Limit, "there is not enough memory for {ty}, which takes {bytes} bytes");
    }
    Ok(())
}

/// Immutable row-major elements, aligned for their type. Clones share the data.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: SmallVec<[usize; 4]>,
    bytes: Bytes,
}

struct Owner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// Copies the bytes only if they are not aligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor> {
        check_length(dtype, shape, bytes.len())?;
        Ok(match bytes.as_ptr().addr() % dtype.size() {
            0 => Tensor { dtype, shape: SmallVec::from_slice(shape), bytes },
            _ => Tensor::filled(dtype, shape, |out| out.copy_from_slice(&bytes)),
        })
    }

    /// `T` must be what `dtype` is held in.
    pub fn from_vec<T: Pod + Send>(dtype: DType, shape: &[usize], elements: Vec<T>) -> Tensor {
        assert_eq!((size_of::<T>(), elements.len()), (dtype.size(), shape.iter().product()));
        Tensor {
            dtype,
            shape: SmallVec::from_slice(shape),
            bytes: Bytes::from_owner(Owner(elements)),
        }
    }

    /// A tensor whose bytes, zero at first, are written by `fill`.
    pub fn filled(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8])) -> Tensor {
        let length = shape.iter().product::<usize>() * dtype.size();
        let mut words = vec![0u64; length.div_ceil(8)];
        fill(&mut bytemuck::cast_slice_mut(&mut words)[..length]);
        let bytes = Bytes::from_owner(Owner(words)).slice(..length);
        Tensor { dtype, shape: SmallVec::from_slice(shape), bytes }
    }

    /// Converts each value as [`Scalar::cast`] does.
    pub fn collect<S: Into<Scalar>>(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = S>,
    ) -> Tensor {
        let bits = values.into_iter().map(|value| value.into().to_bits(dtype));
        match dtype.size() {
            1 => Tensor::from_vec(dtype, shape, bits.map(|bits| bits as u8).collect()),
            2 => Tensor::from_vec(dtype, shape, bits.map(|bits| bits as u16).collect()),
            4 => Tensor::from_vec(dtype, shape, bits.map(|bits| bits as u32).collect()),
            _ => Tensor::from_vec(dtype, shape, bits.collect()),
        }
    }

    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Tensor {
        Tensor::collect(dtype, &[], [value])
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

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// `T` must be what the element type is held in.
    pub fn elements<T: Pod>(&self) -> &[T] {
        assert_eq!(size_of::<T>(), self.dtype.size());
        if self.is_empty() { &[] } else { bytemuck::cast_slice(&self.bytes) }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Scalar {
        let bits = match self.dtype.size() {
            1 => self.bytes[index].into(),
            2 => self.elements::<u16>()[index].into(),
            4 => self.elements::<u32>()[index].into(),
            _ => self.elements::<u64>()[index],
        };
        Scalar::from_bits(self.dtype, bits)
    }

    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn floats(&self) -> Vec<f64> {
        self.scalars().map(Scalar::float).collect()
    }

    /// A u64 above the range of i64 wraps.
    pub fn ints(&self) -> Vec<i64> {
        self.scalars().map(|value| value.int() as i64).collect()
    }

    #[must_use]
    pub fn cast(&self, dtype: DType) -> Tensor {
        match dtype == self.dtype {
            true => self.clone(),
            false => Tensor::collect(dtype, &self.shape, self.scalars()),
        }
    }

    /// The same bits as another type of the same size.
    #[must_use]
    pub fn reinterpreted(&self, dtype: DType) -> Tensor {
        assert_eq!(dtype.size(), self.dtype.size());
        Tensor { dtype, ..self.clone() }
    }

    #[must_use]
    pub fn reshaped(&self, shape: &[usize]) -> Tensor {
        assert_eq!(shape.iter().product::<usize>(), self.len());
        Tensor { shape: SmallVec::from_slice(shape), ..self.clone() }
    }

    /// A copy of the elements that the view selects.
    #[must_use]
    pub fn viewed(&self, view: &View) -> Tensor {
        let size = self.dtype.size();
        Tensor::filled(self.dtype, &view.shape, |out| view.read(&self.bytes, size, 0, out))
    }
}

pub(crate) fn check_length(dtype: DType, shape: &[usize], length: usize) -> Result<()> {
    let needed = element_count(shape)? * dtype.size();
    ensure!(length == needed, "{dtype}{} needs {needed} bytes, not {length}", Listed(shape));
    Ok(())
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 16;
        let values: Vec<_> = self.scalars().take(SHOWN).map(|v| v.show(self.dtype)).collect();
        let more = if self.len() > SHOWN { ", ..." } else { "" };
        write!(f, "{} [{}{more}]", self.ty(), values.join(", "))
    }
}
