//! TensorFlow's tensors.

use tosalize_dialects::{
    Constant, DType, Listed, Remedy, Result, Scalar, Tensor, bail, element_count, ensure, problem,
};

use super::proto;

/// The values that a short list leaves out are written out, which must not make a small file vast.
const MOST_FILLED: usize = 1 << 28;

pub fn dtype(code: i64) -> Result<DType> {
    // The types of references to tensors are numbered from 100.
    let name = usize::try_from(code % 100).ok().and_then(|code| proto::TYPE_NAMES.get(code));
    Ok(match name.map_or("", |name| &name[3..]) {
        "FLOAT" => DType::F32,
        "DOUBLE" => DType::F64,
        "HALF" => DType::F16,
        "BFLOAT16" => DType::BF16,
        "FLOAT8_E5M2" => DType::F8E5M2,
        "FLOAT8_E4M3FN" => DType::F8E4M3,
        "INT8" | "QINT8" => DType::I8,
        "INT16" | "QINT16" => DType::I16,
        "INT32" | "QINT32" => DType::I32,
        "INT64" => DType::I64,
        "UINT8" | "QUINT8" => DType::U8,
        "UINT16" | "QUINT16" => DType::U16,
        "UINT32" => DType::U32,
        "UINT64" => DType::U64,
        "BOOL" => DType::Bool,
        "" | "INVALID" => bail!(Invalid, "its type is missing or unknown"),
        "RESOURCE" => {
            return Err(problem!(Unsupported, "it is a variable")
                .remedy("freeze the graph with convert_variables_to_constants_v2"));
        }
        other => {
            return Err(problem!(Unsupported, "TOSA has no {} type", other.to_lowercase())
                .remedy(Remedy::cut_graph()));
        }
    })
}

/// The type of the parts of a complex type.
pub fn part_type(code: i64) -> Option<i32> {
    let name = match *proto::TYPE_NAMES.get(usize::try_from(code % 100).ok()?)? {
        "DT_COMPLEX64" => "DT_FLOAT",
        "DT_COMPLEX128" => "DT_DOUBLE",
        _ => return None,
    };
    (0..).zip(proto::TYPE_NAMES).find_map(|(code, other)| (*other == name).then_some(code))
}

/// The real parts and the imaginary ones, if the tensor is complex.
pub fn parts(tensor: &proto::Tensor) -> Option<[Result<Constant>; 2]> {
    let code = part_type(tensor.dtype.into())?;
    let width = dtype(code.into()).ok()?.bits() as usize / 8;
    Some([0, 1].map(|part| {
        let bytes = tensor.tensor_content.chunks(width).skip(part).step_by(2).flatten();
        read(proto::Tensor {
            dtype: code,
            tensor_shape: tensor.tensor_shape.clone(),
            tensor_content: bytes.copied().collect(),
            float_val: tensor.scomplex_val.iter().copied().skip(part).step_by(2).collect(),
            double_val: tensor.dcomplex_val.iter().copied().skip(part).step_by(2).collect(),
            ..proto::Tensor::default()
        })
    }))
}

pub fn read(tensor: proto::Tensor) -> Result<Constant> {
    let dtype = dtype(tensor.dtype.into())?;
    let size = |size: &proto::Size| {
        usize::try_from(size.size)
            .map_err(|_| problem!(Invalid, "a constant has the size {}", size.size))
    };
    let shape = tensor.tensor_shape.dim.iter().map(size).collect::<Result<Vec<_>>>()?;
    let count = element_count(&shape)?;
    if !tensor.tensor_content.is_empty() {
        let constant = Constant::from_bytes(dtype, &shape, tensor.tensor_content)?;
        return Ok(if dtype == DType::Bool {
            Tensor::collect(dtype, &shape, constant.tensor().scalars()).into()
        } else {
            constant
        });
    }
    let values = listed(&tensor, dtype);
    ensure!(values.len() <= count, "{dtype}{} has {} values", Listed(&shape), values.len());
    let fits = |value: &Scalar| value.float().fract() == 0.0 && dtype.holds(value.int());
    if let Some(value) = values.iter().find(|value| dtype.is_integer() && !fits(value)) {
        bail!(Invalid, "the value {value} does not suit its type {dtype}");
    }
    match values[..] {
        _ if count == 0 => Ok(Tensor::collect(dtype, &shape, values).into()),
        [] => Ok(Constant::splat(dtype, &shape, Scalar::Int(0))),
        [value] => Ok(Constant::splat(dtype, &shape, value)),
        _ if count - values.len() > MOST_FILLED => bail!(
            Limit,
            "{dtype}{} exceeds the limit of {MOST_FILLED} repeated values",
            Listed(&shape)
        ),
        [.., last] => Ok(Tensor::collect(
            dtype,
            &shape,
            values.into_iter().chain(std::iter::repeat(last)).take(count),
        )
        .into()),
    }
}

/// Whether the tensor has elements, and gives a value for none.
pub fn lacks_values(tensor: &proto::Tensor) -> bool {
    tensor.tensor_shape.dim.iter().all(|size| size.size != 0)
        && tensor.tensor_content.is_empty()
        && tensor.scomplex_val.is_empty()
        && tensor.dcomplex_val.is_empty()
        && listed(tensor, DType::F16).is_empty()
}

/// A graph that is written by hand may have its numbers in any of the fields.
fn listed(tensor: &proto::Tensor, dtype: DType) -> Vec<Scalar> {
    let floats = tensor
        .float_val
        .iter()
        .map(|&value| f64::from(value))
        .chain(tensor.double_val.iter().copied());
    let narrow = tensor
        .int_val
        .iter()
        .map(|&value| i128::from(value))
        .chain(tensor.uint32_val.iter().map(|&value| value.into()));
    let wide = tensor
        .int64_val
        .iter()
        .map(|&value| i128::from(value))
        .chain(tensor.uint64_val.iter().map(|&value| value.into()));
    let bits = tensor
        .half_val
        .iter()
        .map(|&bits| bits as u64)
        .chain(tensor.float8_val.iter().map(|&bits| bits.into()));
    let ints = narrow.chain(wide).chain(tensor.bool_val.iter().map(|&value| value.into()));
    floats
        .map(Scalar::Float)
        .chain(ints.map(Scalar::Int))
        .chain(bits.map(|bits| Scalar::from_bits(dtype, bits)))
        .collect()
}
