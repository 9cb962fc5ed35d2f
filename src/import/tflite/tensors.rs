//! The types, the quantization and the data of tensors.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use tosalize_dialects::{
    Constant, DType, Listed, Result, Scalar, Tensor as Dense, bail, element_count, ensure, problem,
};

use super::file::{File, Subgraph, Tensor};
use super::sparse;
use crate::import::model::{Declared, DeclaredSize, Input, Scales};
use crate::io::flatbuffer_tables::Table;

const COMPLEX: u8 = 8;
const RESOURCE: u8 = 13;
/// The most elements that the sparse tensors of a model may stand for together.
const MOST_SPARSE_ELEMENTS: usize = 1 << 30;

/// The type that holds an element, and the bits that the file has for it if those are fewer.
fn element(code: u8) -> Result<(DType, Option<usize>)> {
    use DType::*;
    let missing = |what| problem!(Unsupported, "it holds {what}, which TOSA has no type for");
    let dtype = match code {
        0 => F32,
        1 => F16,
        2 => I32,
        3 => U8,
        4 => I64,
        6 => Bool,
        7 => I16,
        9 => I8,
        10 => F64,
        12 => U64,
        15 => U32,
        16 => U16,
        17 => return Ok((I8, Some(4))),
        18 => BF16,
        19 => return Ok((I8, Some(2))),
        20 => return Ok((U8, Some(4))),
        21 => F8E4M3,
        22 => F8E5M2,
        5 => return Err(missing("strings")),
        COMPLEX | 11 => return Err(missing("complex numbers")),
        RESOURCE | 14 => return Err(missing("a resource or a list")),
        _ => bail!(Unsupported, "its type has the code {code}, which is not known"),
    };
    Ok((dtype, None))
}

impl Tensor<'_> {
    pub fn is_complex(&self) -> bool {
        self.type_code == COMPLEX
    }

    /// Whether it is the handle of a variable or of a table.
    pub fn is_handle(&self) -> bool {
        self.type_code == RESOURCE
    }

    /// Of one that is computed or given at run time.
    pub fn dtype(&self) -> Result<DType> {
        match element(self.type_code)? {
            (_, Some(bits)) => {
                bail!(Unsupported, "TOSA has integers of {bits} bits only as weights")
            }
            (dtype, None) => Ok(dtype),
        }
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        let sizes: Option<Vec<_>> = self.shape.iter().map(|&size| size.try_into().ok()).collect();
        let negative =
            || problem!(Invalid, "its shape {} has a negative size", Listed(&self.shape));
        let sizes = sizes.ok_or_else(negative)?;
        element_count(&sizes).map(|_| sizes)
    }

    pub fn as_input(&self) -> Input {
        let size = |(axis, &size): (usize, &i32)| match usize::try_from(size) {
            Err(_) => DeclaredSize::Open,
            Ok(size) if self.shape_signature.get(axis) == Some(&-1) => DeclaredSize::Default(size),
            Ok(size) => DeclaredSize::Fixed(size),
        };
        Input {
            dtype: self.dtype(),
            shape: Some(self.shape.iter().enumerate().map(size).collect()),
        }
    }

    /// What a variable holds until it is assigned: the number zero.
    pub fn zeros(&self) -> Result<Constant> {
        let (dtype, quantization) = (self.dtype()?, self.quantization);
        let zero_point = match quantization.filter(|_| dtype == DType::I8) {
            Some(table) => table.scalars(3)?.next().map_or(0, i64::from_le_bytes),
            None => 0,
        };
        Ok(Constant::splat(dtype, &self.sizes()?, Scalar::from(zero_point).cast(dtype)))
    }
}

/// Reads the data of tensors. Those that share a buffer share the constant, which is written once.
pub struct Weights<'f> {
    file: &'f File<'f>,
    known: FxHashMap<(u32, u8, usize), Constant>,
    sparse_elements: usize,
}

impl<'f> Weights<'f> {
    pub fn new(file: &'f File<'f>) -> Weights<'f> {
        Weights { file, known: FxHashMap::default(), sparse_elements: 0 }
    }

    /// For a tensor that nothing computes.
    pub fn constant(&mut self, tensor: &Tensor) -> Result<Constant> {
        let ((dtype, bits), shape) = (element(tensor.type_code)?, tensor.sizes()?);
        if tensor.has_external_buffer {
            let problem = problem!(Unsupported, "its data is in another file");
            return Err(problem.remedy("convert the model with its weights inside"));
        }
        let (index, count) = (tensor.buffer, shape.iter().product::<usize>());
        let missing = || problem!(Invalid, "the file has no buffer {index}");
        let bytes = self.file.buffers.get(index as usize).ok_or_else(missing)?;
        if let Some(sparsity) = tensor.sparsity {
            self.sparse_elements = self.sparse_elements.saturating_add(count);
            if self.sparse_elements > MOST_SPARSE_ELEMENTS {
                bail!(Limit, "the sparse tensors exceed the limit of 2^30 elements");
            }
            let values = match bits {
                Some(bits) => unpacked(bytes, dtype, bits, bytes.len() * 8 / bits)?,
                None => Dense::from_bytes(dtype, &[bytes.len() / dtype.size()], bytes.clone())?,
            };
            return sparse::dense(sparsity, &values, &shape).map(Constant::from);
        }
        ensure!(count == 0 || !bytes.is_empty(), "it has no data, and no operator computes it");
        let key = (index, tensor.type_code, count);
        if let Entry::Vacant(entry) = self.known.entry(key) {
            let flat = match bits {
                Some(bits) => unpacked(bytes, dtype, bits, count)?.into(),
                // LiteRT lets a buffer be longer than its tensor.
                None => {
                    let length = bytes.len().min(count * dtype.size());
                    Constant::from_bytes(dtype, &shape, bytes.slice(..length))?
                }
            };
            entry.insert(flat);
        }
        Ok(self.known[&key].reshaped(&shape))
    }

    pub fn declared(&mut self, subgraph: &Subgraph, tensor: &Tensor) -> Declared {
        let element = element(tensor.type_code).ok();
        let dtype = element.map(|(dtype, _)| dtype);
        let scales = match (tensor.quantization, dtype) {
            (Some(table), Some(dtype)) if dtype.is_integer() => {
                self.scales(subgraph, tensor, table, dtype)
            }
            _ => Ok(None),
        };
        Declared { dtype, is_packed: element.is_some_and(|(_, bits)| bits.is_some()), scales }
    }

    fn scales(
        &mut self,
        subgraph: &Subgraph,
        tensor: &Tensor,
        table: Table,
        dtype: DType,
    ) -> Result<Option<Scales>> {
        const BLOCKWISE: u8 = 2;
        let scales = match (table.byte(4)?, table.table(5)?) {
            (0, _) | (_, None) => along_an_axis(tensor, table)?,
            (BLOCKWISE, Some(details)) => Some(self.by_blocks(subgraph, tensor, details)?),
            (kind, _) => bail!(Unsupported, "its quantization is of the unknown kind {kind}"),
        };
        ensure!(
            scales.as_ref().is_none_or(|Scales { zero_points, .. }| {
                zero_points.dtype().is_integer() && zero_points.all(|zero| dtype.holds(zero.int()))
            }),
            "its zero point does not fit {dtype}"
        );
        Ok(scales)
    }

    fn by_blocks(
        &mut self,
        subgraph: &Subgraph,
        tensor: &Tensor,
        details: Table,
    ) -> Result<Scales> {
        let (sizes, mut block) = (tensor.sizes()?, details.ints(3)?);
        if block.is_empty() {
            block.resize(sizes.len().saturating_sub(1), 1);
            block.push(details.u32(2)? as i32);
        }
        let count = |(&size, &block): (&usize, &i32)| {
            usize::try_from(block).ok().filter(|&block| block > 0).map(|block| size / block)
        };
        let shape: Option<Vec<_>> = sizes.iter().zip(&block).map(count).collect();
        let divides = |shape: &Vec<usize>| {
            let whole = shape.iter().zip(&block).map(|(count, &block)| count * block as usize);
            whole.eq(sizes.iter().copied())
        };
        let shape = shape.filter(divides).ok_or_else(|| {
            problem!(Invalid, "blocks of {} do not divide {}", Listed(&block), Listed(&sizes))
        })?;
        let mut read = |index: i32| {
            let values = self.constant(&subgraph.tensors[subgraph.checked(index)?])?;
            let count = shape.iter().product::<usize>();
            ensure!(values.len() == count, "its {count} blocks have {} scales", values.len());
            Ok(values.reshaped(&shape))
        };
        let scales = read(details.u32(0)? as i32)?;
        let zero_points = match details.u32(1)? as i32 {
            ..0 => Constant::splat(DType::I32, &shape, Scalar::Int(0)),
            index => read(index)?,
        };
        ensure!(scales.dtype().is_float(), "its scales are {}", scales.dtype());
        ensure!(scales.all(|scale| scale.float().is_finite()), "its scale is not finite");
        Ok(Scales { scales, zero_points })
    }
}

fn along_an_axis(tensor: &Tensor, table: Table) -> Result<Option<Scales>> {
    let scales: Vec<_> = table.scalars(2)?.map(f32::from_le_bytes).collect();
    let mut zero_points: Vec<_> = table.scalars(3)?.map(i64::from_le_bytes).collect();
    let mut shape = vec![];
    match scales[..] {
        [] | [0.0] => return Ok(None),
        [_] => {}
        _ => {
            // Old converters gave a depthwise bias the axis of its weights.
            let axis = if tensor.shape.len() == 1 { 0 } else { table.u32(6)? as usize };
            ensure!(
                tensor.shape.get(axis).is_some_and(|&size| size as usize == scales.len()),
                "its {} scales do not suit axis {axis} of {}",
                scales.len(),
                Listed(&tensor.shape)
            );
            shape = vec![1; tensor.shape.len()];
            shape[axis] = scales.len();
        }
    }
    if zero_points.len() <= 1 {
        zero_points.resize(scales.len(), zero_points.first().copied().unwrap_or(0));
    }
    ensure!(zero_points.len() == scales.len(), "its scales and zero points differ in number");
    ensure!(scales.iter().all(|scale| scale.is_finite()), "its scale is not finite");
    // Most are all alike, and are then checked and compared as one.
    let zero_points = match zero_points.iter().all(|&zero| zero == zero_points[0]) {
        true => Constant::splat(DType::I64, &shape, zero_points[0].into()),
        false => Dense::from_vec(DType::I64, &shape, zero_points).into(),
    };
    Ok(Some(Scales { scales: Dense::from_vec(DType::F32, &shape, scales).into(), zero_points }))
}

/// The lowest bits of a byte come first.
fn unpacked(bytes: &[u8], dtype: DType, bits: usize, count: usize) -> Result<Dense> {
    let needed = count.div_ceil(8 / bits);
    ensure!(bytes.len() >= needed, "its {count} elements need {needed} bytes, not {}", bytes.len());
    let element = |index: usize| {
        let at_the_top = bytes[index * bits / 8] << (8 - bits - index * bits % 8);
        match dtype.is_signed() {
            true => (at_the_top as i8 >> (8 - bits)) as u8,
            false => at_the_top >> (8 - bits),
        }
    };
    Ok(Dense::from_vec(dtype, &[count], (0..count).map(element).collect()))
}
