//! Runs a source model in tract-onnx.

use std::path::Path;
use std::thread;

use tosalize_dialects::{DType, Tensor as Dense};
use tract_onnx::prelude::{self as tract, DatumType, Framework, TractResult};
use tract_onnx::prelude::{InferenceFact, InferenceModelExt, IntoRunnable, IntoTValue};
use tract_onnx::tract_hir::internal::TractErrorContext;

use super::TRACT_THREAD;
use super::engine::{Engine, Request};
use crate::import::onnx;
use crate::{Tensor, Tensors};

const STACK_BYTES: usize = 256 << 20;

const DTYPES: [(DType, DatumType); 12] = [
    (DType::Bool, DatumType::Bool),
    (DType::I8, DatumType::I8),
    (DType::I16, DatumType::I16),
    (DType::I32, DatumType::I32),
    (DType::I64, DatumType::I64),
    (DType::U8, DatumType::U8),
    (DType::U16, DatumType::U16),
    (DType::U32, DatumType::U32),
    (DType::U64, DatumType::U64),
    (DType::F16, DatumType::F16),
    (DType::F32, DatumType::F32),
    (DType::F64, DatumType::F64),
];

pub struct Tract;

impl Engine for Tract {
    fn name(&self) -> &str {
        "tract-onnx"
    }

    fn run(&self, request: &Request) -> Option<Result<Tensors, String>> {
        (request.format == onnx::FRONT_END.name).then(|| on_its_own_thread(request))
    }
}

fn on_its_own_thread(
    &Request { bytes, path, inputs, names, .. }: &Request,
) -> Result<Tensors, String> {
    let outcome = thread::scope(|scope| {
        let thread = thread::Builder::new().name(TRACT_THREAD.into()).stack_size(STACK_BYTES);
        let work = || compute(bytes, path, inputs, names);
        thread.spawn_scoped(scope, work).map(thread::ScopedJoinHandle::join)
    });
    let outcome = outcome.map_err(|error| format!("cannot start: {error}"))?;
    outcome.map_err(|_| "crashes on it")?.map_err(|error| {
        let (place, cause) =
            (shortened(&error.to_string()), shortened(&error.root_cause().to_string()));
        format!("says {place:?}, because {cause:?}")
    })
}

/// tract puts whole nodes into its messages.
fn shortened(message: &str) -> String {
    message.chars().take(160).collect()
}

fn compute(
    mut bytes: &[u8],
    path: &Path,
    inputs: &Tensors,
    names: &[String],
) -> TractResult<Tensors> {
    let onnx = tract::onnx().with_ignore_output_shapes(true).with_ignore_output_types(true);
    let onnx = onnx.with_ignore_value_info(true);
    let proto = onnx.proto_model_for_read(&mut bytes)?;
    let parsed = onnx.parse(&proto, path.parent().and_then(Path::to_str))?;
    let (mut model, outlets) = (parsed.model, parsed.outlets_by_name);
    let (mut sources, mut values) = (vec![], tract::TVec::new());
    for (name, tensor) in inputs {
        let Some(&outlet) = outlets.get(name) else { continue };
        let value = to_tract(&tensor.0)?;
        model
            .set_outlet_fact(outlet, InferenceFact::dt_shape(value.datum_type(), value.shape()))?;
        sources.push(outlet);
        values.push(value.into_tvalue());
    }
    let results = names.iter().map(|name| outlets.get(name).copied().context("no such tensor"));
    model.set_input_outlets(&sources)?;
    model.select_output_outlets(&results.collect::<TractResult<Vec<_>>>()?)?;
    // Optimizing moves a Softmax into integers of tract's own, with a scale that the model lacks.
    let has = |operator: &str| {
        proto.graph.iter().flat_map(|graph| &graph.node).any(|node| node.op_type == operator)
    };
    let model = match has("DequantizeLinear") && (has("Softmax") || has("LogSoftmax")) {
        true => model.into_typed()?,
        false => model.into_optimized()?,
    };
    let results = model.into_runnable()?.run(values)?;
    let named = names.iter().zip(results);
    named.map(|(name, value)| Ok((name.clone(), Tensor(from_tract(&value)?)))).collect()
}

fn to_tract(tensor: &Dense) -> TractResult<tract::Tensor> {
    let row = DTYPES.iter().find(|row| row.0 == tensor.dtype());
    let dtype = row.with_context(|| format!("it has no type {}", tensor.dtype()))?.1;
    let mut value = tract::Tensor::zero_dt(dtype, tensor.shape())?;
    value.as_bytes_mut().copy_from_slice(tensor.bytes());
    Ok(value)
}

fn from_tract(value: &tract::Tensor) -> TractResult<Dense> {
    if value.datum_type() == DatumType::TDim {
        return from_tract(&*value.cast_to::<i64>()?);
    }
    let row = DTYPES.iter().find(|row| row.1 == value.datum_type().unquantized());
    let dtype = row.context("a result is not made of numbers")?.0;
    Ok(Dense::from_bytes(dtype, value.shape(), value.as_bytes().to_vec().into())?)
}
