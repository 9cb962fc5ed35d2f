//! ONNX's tensors. Raw and external data stay in the mapped file.

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use tosalize_dialects::{
    Constant, DType, Listed, Remedy, Result, Tensor, bail, element_count, ensure, problem, remedy,
};

use super::proto;
use crate::io::data_files;

/// A sparse tensor is written out, which a small file must not make vast.
const MOST_DENSE_ELEMENTS: usize = 1 << 28;

pub fn dtype(code: i64) -> Result<DType> {
    let name = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        17 => return Ok(DType::F8E4M3),
        19 => return Ok(DType::F8E5M2),
        21 => return Ok(DType::U4),
        22 => return Ok(DType::I4),
        8 => "string",
        14 | 15 => "complex",
        18 | 20 | 24 => "FNUZ or E8M0 float",
        23 => "4-bit float",
        25 | 26 => "2-bit integer",
        27 | 28 => "6-bit float",
        _ => bail!(Invalid, "{code} is not the number of an element type"),
    };
    Err(problem!(Unsupported, "TOSA has no {name} type")
        .remedy(remedy!["export the model without it, or ", Remedy::cut_graph()]))
}

/// Reads tensors, with each file of external data mapped once.
pub struct TensorReader<'p> {
    model: &'p Path,
    mapped: HashMap<String, Result<Bytes>>,
}

impl<'p> TensorReader<'p> {
    pub fn beside(model: &'p Path) -> TensorReader<'p> {
        TensorReader { model, mapped: HashMap::new() }
    }

    pub fn read(&mut self, tensor: proto::Tensor) -> Result<Constant> {
        let dtype = dtype(tensor.data_type.into())?;
        self.read_as(tensor, dtype, dtype.bits())
    }

    /// As [`TensorReader::read`], for a tensor that is only dequantized. Since its type's range does
    /// not matter then, 4-bit integers can stand in for 2-bit ones.
    pub fn read_weights(&mut self, tensor: proto::Tensor) -> Result<Constant> {
        match tensor.data_type {
            25 => self.read_as(tensor, DType::U4, 2),
            26 => self.read_as(tensor, DType::I4, 2),
            _ => self.read(tensor),
        }
    }

    /// The file has `bits` for each element.
    fn read_as(&mut self, tensor: proto::Tensor, dtype: DType, bits: u32) -> Result<Constant> {
        let shape = shape(&tensor.dims)?;
        let count = element_count(&shape)?;
        let length = match dtype.bits() {
            4 => count.div_ceil(8 / bits as usize),
            _ => count.saturating_mul(dtype.size()),
        };
        let bytes = match tensor {
            _ if tensor.is_external => self.external(&tensor.external_data, length)?,
            _ if !tensor.raw_data.is_empty() => tensor.raw_data,
            _ => typed_data(tensor, dtype),
        };
        ensure!(
            bytes.len() == length,
            "{dtype}{} needs {length} bytes of data, and has {}",
            Listed(&shape),
            bytes.len()
        );
        Ok(match dtype {
            DType::Bool => {
                Tensor::collect(dtype, &shape, bytes.iter().map(|&byte| byte != 0)).into()
            }
            DType::I4 | DType::U4 => {
                let element = |lifted: u8| match dtype {
                    DType::I4 => (lifted.cast_signed() >> (8 - bits)).cast_unsigned(),
                    _ => lifted >> (8 - bits),
                };
                let elements = |&byte: &u8| {
                    (1..=8 / bits).map(move |index| element(byte << (8 - index * bits)))
                };
                Tensor::from_vec(
                    dtype,
                    &shape,
                    bytes.iter().flat_map(elements).take(count).collect(),
                )
                .into()
            }
            _ => Constant::from_bytes(dtype, &shape, bytes)?,
        })
    }

    pub fn read_sparse(&mut self, sparse: proto::SparseTensor) -> Result<Constant> {
        let (values, indices, shape) = (
            self.read(sparse.values)?.tensor(),
            self.read(sparse.indices)?.tensor(),
            shape(&sparse.dims)?,
        );
        if element_count(&shape)? > MOST_DENSE_ELEMENTS {
            bail!(
                Limit,
                "a sparse tensor of shape {} exceeds the limit of {MOST_DENSE_ELEMENTS} elements",
                Listed(&shape)
            );
        }
        let sizes =
            if indices.shape().len() == 2 { shape.clone() } else { vec![shape.iter().product()] };
        ensure!(
            !sizes.is_empty() && indices.len() == values.len() * sizes.len(),
            "a sparse tensor has not one index for each value"
        );
        let flat = |coordinates: &[i64]| {
            coordinates.iter().zip(&sizes).try_fold(0, |flat, (&at, &size)| {
                (0..size as i64).contains(&at).then(|| flat * size + at as usize)
            })
        };
        let positions: Option<Vec<_>> = indices.ints().chunks(sizes.len()).map(flat).collect();
        let (positions, width) = (
            positions
                .ok_or_else(|| problem!(Invalid, "an index of a sparse tensor is out of range"))?,
            values.dtype().size(),
        );
        let fill = |out: &mut [u8]| {
            positions
                .iter()
                .zip(values.bytes().chunks(width))
                .for_each(|(at, value)| out[at * width..][..width].copy_from_slice(value))
        };
        Ok(Tensor::filled(values.dtype(), &shape, fill).into())
    }

    fn external(&mut self, entries: &[proto::Entry], needed: usize) -> Result<Bytes> {
        let entry = |key: &str| {
            entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse()
                    .map_err(|_| problem!(Invalid, "the {key} of its external data is {text:?}"))
            })
        };
        let location = entry("location")
            .ok_or_else(|| problem!(Invalid, "its external data has no location"))?;
        // Some writers give a length of 0 where they mean none.
        let length = Some(number("length", 0)?).filter(|&length| length > 0).unwrap_or(needed);
        let (offset, model) = (number("offset", 0)?, self.model);
        let open = || data_files::map(model, location);
        let file = self.mapped.entry(location.into()).or_insert_with(open).clone()?;
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => Err(problem!(
                Invalid,
                "the data file {location:?} is truncated: it has {} bytes",
                file.len()
            )
            .remedy(crate::io::downloads::AGAIN)),
        }
    }
}

fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    dims.iter()
        .map(|&size| {
            usize::try_from(size).map_err(|_| problem!(Invalid, "a tensor has the size {size}"))
        })
        .collect()
}

/// The low bytes of each entry. Every type under 32 bits, floats too, has its bits in `int32_data`.
fn typed_data(tensor: proto::Tensor, dtype: DType) -> Bytes {
    let low = |bits: u64| bits.to_le_bytes().into_iter().take(dtype.size());
    match dtype {
        DType::F32 => {
            Tensor::from_vec(dtype, &[tensor.float_data.len()], tensor.float_data).bytes().clone()
        }
        DType::F64 => {
            Tensor::from_vec(dtype, &[tensor.double_data.len()], tensor.double_data).bytes().clone()
        }
        DType::I64 => {
            Tensor::from_vec(dtype, &[tensor.int64_data.len()], tensor.int64_data).bytes().clone()
        }
        DType::U32 | DType::U64 => tensor.uint64_data.into_iter().flat_map(low).collect(),
        _ => tensor.int32_data.into_iter().flat_map(|bits| low(bits as u64)).collect(),
    }
}
