//! Converts between tensors and ports and the plain values that cross into Python.

use std::collections::BTreeMap;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tosalize::{DType, Tensor, Tensors, bindings};

use crate::errors::{raised, unknown};

/// The element type, the shape and the bytes, by name.
pub type Arrays = BTreeMap<String, (String, Vec<usize>, PyBuffer<u8>)>;
pub type Results = Vec<(String, String, Vec<usize>, Py<PyByteArray>)>;
/// The name, the element type in the source and in TOSA, and the shape.
pub type Port = (String, String, String, Vec<Size>, Option<(f32, i32)>);

#[derive(IntoPyObject)]
pub enum Size {
    Fixed(usize),
    Symbolic(String),
}

/// An array's bytes, which are contiguous.
struct Lent(PyBuffer<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        let bytes = self.0.as_slice_ptr().expect("the bytes are contiguous");
        // SAFETY: the buffer keeps its memory in place while it lives. As with NumPy's own functions,
        // the caller must not write to an array from another thread during the call that reads it.
        unsafe { bytes.as_ref() }
    }
}

/// Copies, which the arrays' owner cannot change.
pub fn tensors(arrays: Arrays) -> PyResult<Tensors> {
    converted(arrays, |dtype, shape, bytes| {
        Tensor::from_bytes(dtype, shape, bytes.as_ref().to_vec())
    })
}

/// Tensors that share the arrays' memory, and so must not be used after the call that got them.
pub fn lent_tensors(arrays: Arrays) -> PyResult<Tensors> {
    converted(arrays, bindings::shared_tensor)
}

fn converted(
    arrays: Arrays,
    tensor: fn(DType, &[usize], Lent) -> Result<Tensor, tosalize::Error>,
) -> PyResult<Tensors> {
    let mut tensors = Tensors::new();
    for (name, (dtype, shape, bytes)) in arrays {
        let dtype = DType::from_name(&dtype).ok_or_else(|| unknown("element type", &dtype))?;
        bytes
            .as_slice_ptr()
            .ok_or_else(|| PyValueError::new_err("the bytes are not contiguous"))?;
        tensors.insert(name, tensor(dtype, &shape, Lent(bytes)).map_err(raised)?);
    }
    Ok(tensors)
}

/// Each is a copy, since its owner may write to it, and a tensor may be a weight or a variable.
pub fn results<'t>(
    py: Python,
    tensors: impl IntoIterator<Item = (&'t String, &'t Tensor)>,
) -> Results {
    let result = |(name, tensor): (&String, &Tensor)| {
        let bytes = PyByteArray::new(py, tensor.bytes()).unbind();
        (name.clone(), tensor.dtype().to_string(), tensor.shape().into(), bytes)
    };
    tensors.into_iter().map(result).collect()
}

pub fn port(port: &tosalize::Port) -> Port {
    let size =
        |size: &tosalize::Size| size.fixed().map_or(Size::Symbolic(size.to_string()), Size::Fixed);
    let shape = port.shape.iter().map(size).collect();
    let quantization = port.quantization.map(|stored| (stored.scale, stored.zero_point));
    (port.name.clone(), port.dtype.to_string(), port.tosa_dtype.to_string(), shape, quantization)
}
