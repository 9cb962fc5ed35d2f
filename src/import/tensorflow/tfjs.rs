//! TF.js graph models: a GraphDef whose constants are in shards beside it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bytes::Bytes;
use serde::Deserialize;
use tosalize_dialects::{Constant, DType, Result, Scalar, Tensor, bail, element_count, problem};

use super::{proto, tensors};
use crate::io::data_files;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    pub model_topology: proto::Graph,
    #[serde(default)]
    pub format: String,
    #[serde(default)]
    pub signature: Option<Signature>,
    #[serde(default)]
    pub weights_manifest: Vec<Group>,
}

#[derive(Deserialize)]
pub struct Signature {
    #[serde(default)]
    pub outputs: BTreeMap<String, proto::Named>,
}

#[derive(Deserialize)]
pub struct Group {
    paths: Vec<String>,
    weights: Vec<Weight>,
}

#[derive(Deserialize)]
struct Weight {
    name: String,
    shape: Vec<usize>,
    dtype: String,
    quantization: Option<Quantization>,
}

#[derive(Deserialize)]
struct Quantization {
    dtype: String,
    min: Option<f64>,
    scale: Option<f64>,
}

/// The constants in the shards, by the names of their nodes, in the graph or in a function.
pub struct Weights(HashMap<String, Result<Constant>>);

impl Weights {
    pub fn read(groups: &[Group], model: &Path) -> Result<Weights> {
        let mut constants = HashMap::new();
        for group in groups {
            let shards = group.paths.iter().map(|path| data_files::map(model, path));
            let shards = shards.collect::<Result<Vec<_>>>()?;
            let mut rest =
                if let [only] = &shards[..] { only.clone() } else { shards.concat().into() };
            for weight in &group.weights {
                let constant = weight.take_from(&mut rest).map_err(|problem| {
                    problem.about(format_args!("the weight {:?}", weight.name))
                })?;
                constants.insert(weight.name.clone(), constant);
            }
        }
        Ok(Weights(constants))
    }

    /// The value of a Const that the manifest lists, or that has none in the graph.
    pub fn value_of(&self, node: &proto::Node) -> Option<Result<Constant>> {
        let tensor = node.attr.get("value").and_then(|value| value.tensor.as_deref());
        let Some(stored) = self.0.get(&node.name).filter(|_| node.op == "Const") else {
            // In a GraphDef that would mean zeros, but here the converter has taken the values out.
            let problem = problem!(Invalid, "its values are missing from the weights manifest");
            let is_missing = node.op == "Const" && tensor.is_none_or(tensors::lacks_values);
            return is_missing.then(|| Err(problem.remedy("convert the model again")));
        };
        let declared = node.attr.get("dtype").and_then(|dtype| dtype.r#type);
        Some(stored.clone().and_then(
            |stored| match declared.or(tensor.map(|tensor| tensor.dtype)) {
                Some(code) => Ok(as_declared(stored, tensors::dtype(code.into())?)),
                None => Ok(stored),
            },
        ))
    }
}

/// The shards hold only JavaScript's types: int32 for every integer, and float32 for every float.
fn as_declared(stored: Constant, dtype: DType) -> Constant {
    if stored.dtype() == dtype {
        return stored;
    }
    Constant::computed(dtype, stored.shape(), vec![stored.clone()], move |x| x[0].cast(dtype))
}

fn dtype(name: &str) -> Result<DType> {
    Ok(match name {
        "float32" => DType::F32,
        "float16" => DType::F16,
        "int32" => DType::I32,
        "uint8" => DType::U8,
        "uint16" => DType::U16,
        "bool" => DType::Bool,
        _ => bail!(Unsupported, "TOSA has no type {name:?}"),
    })
}

fn take(rest: &mut Bytes, length: usize) -> Result<Bytes> {
    match length <= rest.len() {
        true => Ok(rest.split_to(length)),
        false => Err(problem!(Invalid, "its shards are truncated")
            .remedy("download or convert the model again")),
    }
}

impl Weight {
    /// The inner error matters only if the weight is needed.
    fn take_from(&self, rest: &mut Bytes) -> Result<Result<Constant>> {
        let count = element_count(&self.shape)?;
        if self.dtype == "string" {
            // Each string has its length in front.
            for _ in 0..count {
                let length = bytes::Buf::get_u32_le(&mut take(rest, 4)?);
                take(rest, length as usize)?;
            }
            return Ok(Err(problem!(Unsupported, "TOSA has no string type")));
        }
        let (wanted, stored) = (
            dtype(&self.dtype)?,
            dtype(self.quantization.as_ref().map_or(&self.dtype, |stored| &stored.dtype))?,
        );
        let constant = Constant::from_bytes(
            stored,
            &self.shape,
            take(rest, count.saturating_mul(stored.size()))?,
        )?;
        let (scale, least) = match self.quantization {
            None => return Ok(Ok(constant)),
            Some(Quantization { scale: Some(scale), min: Some(least), .. }) => (scale, least),
            Some(_) if stored.is_float() => (1.0, -0.0),
            Some(_) => bail!(Invalid, "its quantization has no min or no scale"),
        };
        let real = move |value: Scalar| {
            let value = value.float() * scale + least;
            if wanted.is_float() { value } else { (value + 0.5).floor() }
        };
        Ok(Ok(Constant::computed(wanted, &self.shape, vec![constant], move |x| {
            Tensor::collect(wanted, x[0].shape(), x[0].scalars().map(real))
        })))
    }
}
