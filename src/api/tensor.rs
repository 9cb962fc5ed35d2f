//! The tensors that graphs take and return.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use bytes::Bytes;
use tosalize_dialects::{DType, Diagnostic, Listed, Result, Scalar, element_count, problem};

use crate::Error;
use crate::import::onnx;
use crate::io::numpy;
use crate::io::{downloads, files};

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// Immutable elements in row-major order. Clones share the data, and `==` compares bits.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor(pub(crate) tosalize_dialects::Tensor);

/// A Rust type that a [`Tensor`] can be made from. Other element types go through bytes.
pub trait Element: Copy + sealed::Bits {
    /// The type of a tensor with such elements.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bits {
        fn bytes(self) -> impl IntoIterator<Item = u8>;
        fn from_bytes(bytes: &[u8]) -> Self;
    }
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident),+) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bits for $rust {
            fn bytes(self) -> impl IntoIterator<Item = u8> {
                self.to_le_bytes()
            }

            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(std::array::from_fn(|index| bytes[index]))
            }
        }
    )+};
}

elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Bits for bool {
    fn bytes(self) -> impl IntoIterator<Item = u8> {
        [u8::from(self)]
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}

impl Tensor {
    /// A tensor of these elements.
    ///
    /// # Errors
    ///
    /// If their number is not that of the shape.
    pub fn new<T: Element>(
        shape: &[usize],
        elements: impl IntoIterator<Item = T>,
    ) -> Result<Tensor, Error> {
        Tensor::from_bytes(T::DTYPE, shape, elements.into_iter().flat_map(T::bytes).collect())
    }

    /// A tensor of any type, from little-endian elements that are held as [`DType`] says.
    ///
    /// # Errors
    ///
    /// If the length is not that of the shape, or an element is outside its type's range.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Tensor, Error> {
        Tensor::sharing(dtype, shape, bytes.into())
    }

    pub(crate) fn sharing(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Tensor, Error> {
        let invalid = |message: String| Error::one(problem!(Argument, "{message}"));
        let tensor = tosalize_dialects::Tensor::from_bytes(dtype, shape, bytes);
        let tensor = tensor.map_err(|problem| invalid(problem.message))?;
        let has_spare_bits = (dtype.bits() as usize) < 8 * dtype.size();
        if has_spare_bits
            && tensor != tosalize_dialects::Tensor::collect(dtype, shape, tensor.scalars())
        {
            return Err(invalid(format!("an element is outside the range of {dtype}")));
        }
        Ok(Tensor(tensor))
    }

    /// A tensor of any type. Each value is rounded to a float type, or truncated and wrapped to an
    /// integer type.
    ///
    /// # Errors
    ///
    /// If the number of values is not that of the shape.
    pub fn from_f64(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Tensor, Error> {
        if element_count(shape).map_err(Error::one)? != values.len() {
            let (count, shape) = (values.len(), Listed(shape));
            return Err(Error::one(problem!(
                Argument,
                "{count} values do not fill the shape {shape}"
            )));
        }
        Ok(Tensor(tosalize_dialects::Tensor::collect(dtype, shape, values.iter().copied())))
    }

    /// Reads a NumPy `.npy` file, in either byte order and either axis order, or an ONNX tensor
    /// as `.pb`.
    ///
    /// # Errors
    ///
    /// If the file is unreadable or damaged, or its elements are not numbers.
    pub fn load(path: impl AsRef<Path>) -> Result<Tensor, Error> {
        let path = path.as_ref();
        load(path, |bytes| match files::extension(path).as_str() {
            "pb" => onnx::read_tensor(bytes, path).map(|constant| Tensor(constant.tensor())),
            _ => numpy::read_npy(&bytes[..]).map(Tensor),
        })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements as [`Tensor::from_bytes`] takes them.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// The elements, if their type is `T`.
    pub fn to_vec<T: Element>(&self) -> Option<Vec<T>> {
        let elements = self.bytes().chunks_exact(size_of::<T>()).map(T::from_bytes);
        (self.dtype() == T::DTYPE).then(|| elements.collect())
    }

    /// The elements of any type as f64, which is exact except for integers beyond 2⁵³.
    pub fn to_f64(&self) -> Vec<f64> {
        self.0.scalars().map(Scalar::float).collect()
    }
}

/// The type, the shape and the first elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Reads a NumPy `.npz` archive, compressed or not. Arrays that hold no numbers, such as labels or
/// file names, are left out.
///
/// # Errors
///
/// If the file is unreadable or damaged.
pub fn load_npz(path: impl AsRef<Path>) -> Result<Tensors, Error> {
    load_npz_in_part(path.as_ref()).map(|(tensors, _)| tensors)
}

/// The tensors, and why each other array is none.
pub(crate) fn load_npz_in_part(path: &Path) -> Result<(Tensors, Vec<Diagnostic>), Error> {
    let numpy::Archive { tensors, left_out } = load(path, numpy::read_npz)?;
    Ok((tensors.into_iter().map(|(name, tensor)| (name, Tensor(tensor))).collect(), left_out))
}

/// Writes a NumPy `.npz` archive, whole or not at all.
///
/// Types that NumPy lacks are stored as Arm's tools store them: i4 as int8, i48 and shapes as
/// int64, bf16 and f8e4m3 as raw bytes, and f8e5m2 as uint8.
///
/// # Errors
///
/// If the file cannot be written. An existing file is then left as it was.
pub fn save_npz<'t>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
) -> Result<(), Error> {
    let named = Vec::from_iter(tensors);
    let tensors = named.iter().map(|(name, tensor)| (name.as_ref(), &tensor.0));
    files::write_whole(path.as_ref(), |out| numpy::write_npz(tensors, out))
        .map_err(|problem| Error::one(problem).in_file(path.as_ref()))
}

fn load<T>(path: &Path, read: impl FnOnce(Bytes) -> Result<T>) -> Result<T, Error> {
    let loaded = files::map(path).and_then(|bytes| {
        downloads::refuse_impostors(&bytes)?;
        read(bytes).map_err(downloads::suspect)
    });
    loaded.map_err(|problem| Error::one(problem).in_file(path))
}
