//! The OneFlow front end: a Job as JSON, and its variables from an `.npz` archive.
//!
//! An op's main result has the op's name, and any other keeps its own, `op/blob`.

mod job;
mod rules;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde_json::Value;
use tosalize_dialects::nn::Layout;
use tosalize_dialects::{
    Constant, DType, Listed, Result, Setting, Tensor, bail, ensure, problem, remedy,
};

use super::front_end::{FrontEnd, Mark, ModelFile, Reader};
use super::model::{Attribute, Body, DeclaredSize, Input, Record, SourceModel};
use crate::io::files;
use crate::io::numpy;
use crate::io::protobuf_json;

pub const FRONT_END: FrontEnd = FrontEnd {
    name: "OneFlow",
    readers: &[Reader { mark: Mark::Json { key: "net", format: "OneFlow" }, read }],
    rules: rules::RULES,
    takes_weights: true,
    has_signatures: false,
    tensor_name: |name| name,
};

/// Rules take their first inputs by position, and those are the arguments with these names.
const FIRST_INPUTS: &[&str] =
    &["condition", "in", "x", "input", "input_tensor", "a", "b", "y", "weight", "indices"];
const MAIN_RESULTS: &[&str] = &["y", "z", "out", "output", "output_tensor", "prob"];
/// The kinds of attribute that rules read, alone or in lists.
const READ_KINDS: &[&str] =
    &["atbool", "atdatatype", "atdouble", "atfloat", "atint32", "atint64", "atshape", "atstring"];

fn read(file: &ModelFile) -> Result<SourceModel> {
    let ops = protobuf_json::parse::<job::Job>(&file.bytes, "a OneFlow job")?.net.op;
    let usual_weights = file.path.with_file_name("variables.npz");
    let weights = file.weights.unwrap_or(&usual_weights);
    let names = tensor_names(&ops);
    let read: HashSet<_> = ops
        .iter()
        .flat_map(|op| {
            op.user_conf
                .iter()
                .flat_map(|user| user.input.values())
                .flat_map(|tensors| &tensors.s)
                .chain(op.output_conf.iter().map(|port| &port.r#in))
        })
        .collect();
    let variables = if ops.iter().any(|op| op.variable_conf.is_some()) {
        read_variables(weights)?
    } else {
        BTreeMap::new()
    };
    let rename = |tensor: &String| {
        names
            .get(tensor.as_str())
            .copied()
            .or_else(|| names.get(tensor.rsplit_once('/')?.0).copied())
            .unwrap_or(tensor)
            .to_owned()
    };
    let (mut main, mut inputs) = (Body::default(), vec![]);
    for op in &ops {
        let mut record =
            Record { name: op.name.clone(), outputs: vec![op.name.clone()], ..Record::default() };
        if let Some(job::Port { blob_conf: blob, .. }) = &op.input_conf {
            let shape = blob
                .shape
                .dim
                .iter()
                .map(|&size| usize::try_from(size).map_or(DeclaredSize::Open, DeclaredSize::Fixed))
                .collect();
            main.inputs.push(op.name.clone());
            inputs.push(Input {
                dtype: dtype(blob.data_type.unwrap_or(0).into()),
                shape: Some(shape),
            });
        } else if let Some(blob) = &op.variable_conf {
            main.constants
                .push((op.name.clone(), variable(variables.get(&op.name), blob, weights)));
        } else if let Some(port) = &op.output_conf {
            main.outputs.push(op.name.clone());
            main.nodes.push(Record {
                operator: "identity".into(),
                inputs: vec![rename(&port.r#in)],
                ..record
            });
        } else if let Some(user) = &op.user_conf {
            (record.arguments, record.inputs) = ordered(&user.input, FIRST_INPUTS)
                .map(|(argument, tensor)| (argument.clone(), rename(tensor)))
                .unzip();
            let extra = ordered(&user.output, MAIN_RESULTS).skip(1).map(|(_, tensor)| {
                if read.contains(tensor) { tensor.clone() } else { String::new() }
            });
            record.outputs.extend(extra);
            let convert = |(name, value): (&String, &Value)| {
                Ok((
                    name.clone(),
                    attribute(value)
                        .map_err(|error| problem!(Invalid, "the attribute {name:?}: {error}"))?,
                ))
            };
            let attributes = user
                .attr
                .iter()
                .map(convert)
                .collect::<Result<_>>()
                .map_err(|problem| problem.at(&record.origin()))?;
            main.nodes.push(Record { operator: user.op_type_name.clone(), attributes, ..record });
        }
    }
    let is_channels_last = |(_, value): &(String, Attribute)| matches!(value, Attribute::Text(format) if format == "channels_last");
    let layout = if main.nodes.iter().flat_map(|node| &node.attributes).any(is_channels_last) {
        Layout::Nhwc
    } else {
        Layout::Nchw
    };
    Ok(SourceModel::plain(main, inputs, layout))
}

/// The tensors of each argument, with the arguments that `first` names in front.
fn ordered<'j>(
    arguments: &'j BTreeMap<String, job::Tensors>,
    first: &[&str],
) -> impl Iterator<Item = (&'j String, &'j String)> + use<'j> {
    let mut sorted: Vec<_> = arguments.iter().collect();
    sorted.sort_by_key(|(argument, _)| {
        first.iter().position(|name| name == argument).unwrap_or(first.len())
    });
    sorted
        .into_iter()
        .flat_map(|(argument, tensors)| tensors.s.iter().map(move |tensor| (argument, tensor)))
}

/// The name of each user op's main result, and of the ops that have one result whatever it is called.
fn tensor_names(ops: &[job::Op]) -> HashMap<&str, &str> {
    ops.iter()
        .map(|op| {
            let main =
                op.user_conf.as_ref().and_then(|user| ordered(&user.output, MAIN_RESULTS).next());
            (main.map_or(op.name.as_str(), |(_, tensor)| tensor), op.name.as_str())
        })
        .collect()
}

fn dtype(code: i64) -> Result<DType> {
    Ok(
        match usize::try_from(code)
            .ok()
            .and_then(|code| job::TYPE_NAMES.get(code))
            .map_or("", |name| &name[1..])
        {
            "Float" => DType::F32,
            "Double" => DType::F64,
            "Float16" => DType::F16,
            "BFloat16" => DType::BF16,
            "Char" | "Int8" => DType::I8,
            "Int16" => DType::I16,
            "Int32" => DType::I32,
            "Int64" => DType::I64,
            "UInt8" => DType::U8,
            "UInt16" => DType::U16,
            "UInt32" => DType::U32,
            "UInt64" => DType::U64,
            "Bool" => DType::Bool,
            "" | "InvalidDataType" => bail!(Invalid, "its type is missing or unknown"),
            other => bail!(Unsupported, "TOSA has no type {other}"),
        },
    )
}

fn read_variables(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let variables = files::map(path).and_then(numpy::read_npz).map(|archive| archive.tensors);
    variables.map_err(|problem| {
        problem.about(format_args!("the variables in {}", path.display())).remedy(remedy![
            "save the variables with numpy.savez, and give the file with ",
            Setting::Weights
        ])
    })
}

fn variable(tensor: Option<&Tensor>, blob: &job::Blob, path: &Path) -> Result<Constant> {
    let missing = || {
        problem!(Invalid, "the variable is missing from {}", path.display())
            .remedy("save each variable under its op's name, with the module's named_buffers() and the tensors in the graph's own state_dict()")
    };
    let tensor = tensor.ok_or_else(missing)?;
    let declared = blob.data_type.map_or(Ok(tensor.dtype()), |code| dtype(code.into()))?;
    let fits = tensor.shape().iter().map(|&size| size as i64).eq(blob.shape.dim.iter().copied())
        && declared.is_float() == tensor.dtype().is_float();
    ensure!(
        fits,
        "the job has it as {declared}{}, and {} as {}",
        Listed(&blob.shape.dim),
        path.display(),
        tensor.ty()
    );
    Ok(tensor.cast(declared).into())
}

/// From `{"atInt32": 1}` and its like, or from a bare value in a job that is written by hand.
fn attribute(value: &Value) -> Result<Attribute, String> {
    let tagged = value.as_object().and_then(|object| object.iter().next());
    match tagged {
        Some((kind, value)) => of_kind(&kind.replace('_', "").to_lowercase(), value),
        None => of_kind("", value),
    }
}

fn of_kind(kind: &str, value: &Value) -> Result<Attribute, String> {
    let each = |items: &[Value]| {
        items.iter().map(|item| of_kind(kind, item)).collect::<Result<_, _>>().map(Attribute::List)
    };
    // Such as a complex number or a memory format. They matter only in a node that is needed.
    let has_no_form =
        !kind.is_empty() && !READ_KINDS.iter().any(|read| kind.replace("list", "") == *read);
    match value {
        _ if has_no_form => Ok(Attribute::Other),
        Value::Array(items) => each(items),
        Value::Object(fields) => {
            each(fields.values().find_map(Value::as_array).map_or(&[], Vec::as_slice))
        }
        Value::Bool(flag) => Ok(Attribute::Int((*flag).into())),
        Value::String(name)
            if kind.ends_with("datatype")
                || kind.is_empty() && job::TYPE_NAMES.contains(&name.as_str()) =>
        {
            protobuf_json::as_enum(value, job::TYPE_NAMES).map(|code| Attribute::Int(code.into()))
        }
        Value::String(text) if kind.is_empty() || kind.ends_with("string") => {
            Ok(Attribute::Text(text.clone()))
        }
        _ if kind.ends_with("float") => {
            protobuf_json::as_number::<f32>(value).map(|value| Attribute::Float(value.into()))
        }
        _ if kind.ends_with("double") || kind.is_empty() && value.is_f64() => {
            protobuf_json::as_number(value).map(Attribute::Float)
        }
        _ => protobuf_json::as_number(value).map(Attribute::Int),
    }
}
