//! The ONNX front end.

mod proto;
mod rules;
mod tensors;

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashSet;
use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Constant, Diagnostic, Result, problem};

use self::tensors::TensorReader;
use super::front_end::{FrontEnd, Mark, ModelFile, Reader};
use super::model::{Attribute, Body, DeclaredSize, Function, Input, Record, SourceModel};
use crate::io::downloads;

/// The newest version of the default domain whose changes the rules know.
const NEWEST_OPSET: i64 = 29;

pub const FRONT_END: FrontEnd = FrontEnd {
    name: "ONNX",
    readers: &[Reader {
        mark: Mark::Binary { extension: "onnx", looks_like: starts_with_a_version },
        read,
    }],
    rules: rules::RULES,
    takes_weights: false,
    has_signatures: false,
    tensor_name: |name| name,
};

fn starts_with_a_version(bytes: &[u8]) -> bool {
    const VERSION_TAG: u8 = 0x08;
    bytes.first() == Some(&VERSION_TAG)
}

fn read(&ModelFile { ref bytes, path, .. }: &ModelFile) -> Result<SourceModel> {
    downloads::refuse_cut_off_onnx(bytes)?;
    let model = proto::Model::decode(bytes.clone()).map_err(undecodable)?;
    let graph = model
        .graph
        .ok_or_else(|| problem!(Invalid, "the file has no graph: it is not an ONNX model"))?;
    if model.opsets.is_empty() {
        let problem = problem!(Invalid, "the model names no opset: it is incomplete or truncated");
        return Err(problem.remedy(downloads::AGAIN));
    }
    let mut translator = Translator {
        tensors: TensorReader::beside(path),
        versions: HashMap::new(),
        newest_opset: 0,
    };
    translator.use_opsets(&model.opsets);
    let inputs = graph.inputs.iter().map(input).collect();
    let main = translator.graph(graph);
    let mut functions = HashMap::new();
    for function in model.functions {
        translator.use_opsets(&model.opsets);
        translator.use_opsets(&function.opsets);
        let nodes = function.nodes.into_iter().map(|node| translator.record(node)).collect();
        let body =
            Body { inputs: function.inputs, outputs: function.outputs, nodes, ..Body::default() };
        let defaults =
            function.defaults.into_iter().map(|default| translator.attribute(default)).collect();
        functions.insert(
            qualified(&function.domain, function.name, &function.overload),
            Function { body, defaults },
        );
    }
    Ok(SourceModel {
        functions,
        notes: translator.notes(),
        ..SourceModel::plain(main, inputs, Layout::Nchw)
    })
}

/// A file that holds one TensorProto.
pub fn read_tensor(bytes: Bytes, path: &Path) -> Result<Constant> {
    let tensor = proto::Tensor::decode(bytes);
    let tensor =
        tensor.map_err(|_| problem!(Invalid, "this is no ONNX tensor, or it is damaged"))?;
    TensorReader::beside(path).read(tensor)
}

fn undecodable(error: prost::DecodeError) -> Diagnostic {
    // prost puts the whole path of fields in front of the cause.
    match error.to_string().rsplit(": ").next().unwrap_or_default() {
        "recursion limit reached" => problem!(Limit, "subgraphs nest deeper than the limit of 30"),
        cause => {
            // Two of its messages end in the number of a wire type.
            let cause = if cause.parse::<u64>().is_ok() { "it is not protobuf" } else { cause };
            problem!(Invalid, "this is not an ONNX model, or it is damaged ({cause})")
                .remedy(downloads::AGAIN)
        }
    }
}

fn own_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

pub fn qualified(domain: &str, name: String, overload: &str) -> String {
    let name = if own_domain(domain).is_empty() { name } else { format!("{domain}.{name}") };
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

fn input(info: &proto::ValueInfo) -> Input {
    let Some(ty) = info.ty.as_ref().and_then(|ty| ty.tensor.as_ref()) else {
        let problem = problem!(
            Unsupported,
            "it is not declared as a tensor, and TOSA has no sequences, maps or optional values"
        );
        return Input {
            dtype: Err(problem.remedy("export the model with tensors as its inputs")),
            shape: None,
        };
    };
    let size = |dim: &proto::Dimension| match dim.value.and_then(|size| usize::try_from(size).ok())
    {
        Some(size) => DeclaredSize::Fixed(size),
        None if ["", "?", "None"].contains(&dim.name.as_str()) => DeclaredSize::Open,
        None => DeclaredSize::Named(dim.name.clone()),
    };
    Input {
        dtype: tensors::dtype(ty.data_type.into()),
        shape: ty.shape.as_ref().map(|shape| shape.dims.iter().map(size).collect()),
    }
}

struct Translator<'p> {
    tensors: TensorReader<'p>,
    versions: HashMap<String, i64>,
    /// Of the default domain, in the model and its functions.
    newest_opset: i64,
}

impl Translator<'_> {
    fn use_opsets(&mut self, opsets: &[proto::Opset]) {
        self.versions
            .extend(opsets.iter().map(|opset| (own_domain(&opset.domain).into(), opset.version)));
        self.newest_opset = self
            .versions
            .get("")
            .map_or(self.newest_opset, |&version| version.max(self.newest_opset));
    }

    fn notes(&self) -> Vec<String> {
        let note = format!(
            "opset {} is newer than {NEWEST_OPSET}, the newest that is known, so each operator is taken to mean what it does there; check the result against the framework's",
            self.newest_opset
        );
        (self.newest_opset > NEWEST_OPSET).then_some(note).into_iter().collect()
    }

    fn graph(&mut self, graph: proto::Graph) -> Body {
        let names =
            |infos: Vec<proto::ValueInfo>| infos.into_iter().map(|info| info.name).collect();
        let nodes: Vec<_> = graph.nodes.into_iter().map(|node| self.record(node)).collect();
        let others = nodes.iter().filter(|node| node.operator != "DequantizeLinear");
        let ports = graph.outputs.iter().map(|info| &info.name);
        let has_other_uses: FxHashSet<_> = others.flat_map(Record::reads).chain(ports).collect();
        let constant = |tensor: proto::Tensor| match has_other_uses.contains(&tensor.name) {
            true => (tensor.name.clone(), self.tensors.read(tensor)),
            false => (tensor.name.clone(), self.tensors.read_weights(tensor)),
        };
        let mut constants: Vec<_> = graph.initializers.into_iter().map(constant).collect();
        constants.extend(
            graph
                .sparse_initializers
                .into_iter()
                .map(|sparse| (sparse.values.name.clone(), self.tensors.read_sparse(sparse))),
        );
        let input_ranks = graph.inputs.iter().map(|info| Some(input(info).shape?.len())).collect();
        Body {
            inputs: names(graph.inputs),
            input_ranks,
            outputs: names(graph.outputs),
            constants,
            nodes,
        }
    }

    fn record(&mut self, node: proto::Node) -> Record {
        // ONNX Runtime leaves its own notes in attributes that start so.
        let attributes =
            node.attributes.into_iter().filter(|attribute| !attribute.name.starts_with("__"));
        Record {
            problem: None,
            name: node.name,
            version: self.versions.get(own_domain(&node.domain)).copied().unwrap_or(1),
            operator: qualified(&node.domain, node.operator, &node.overload),
            inputs: node.inputs,
            arguments: vec![],
            guarded_by: vec![],
            outputs: node.outputs,
            attributes: attributes.map(|attribute| self.attribute(attribute)).collect(),
        }
    }

    /// The oldest files give no kind, and some writers leave out a value that is zero or empty.
    fn attribute(&mut self, attribute: proto::Attribute) -> (String, Attribute) {
        use proto::Attribute as Stored;
        let (float, text) = (
            |value: f32| Attribute::Float(value.into()),
            |bytes: Bytes| Attribute::Text(String::from_utf8_lossy(&bytes).into()),
        );
        let value = match attribute {
            _ if !attribute.reference.is_empty() => Attribute::Reference(attribute.reference),
            Stored { tensor: Some(tensor), kind: 0 | 4, .. } => {
                Attribute::Tensor(self.tensors.read(*tensor).into())
            }
            Stored { sparse_tensor: Some(sparse), .. } => {
                Attribute::Tensor(self.tensors.read_sparse(*sparse).into())
            }
            Stored { graph: Some(graph), kind: 0 | 5, .. } => {
                Attribute::Graph(Box::new(self.graph(*graph).into()))
            }
            Stored { kind: 1, .. } | Stored { kind: 0, float: Some(_), .. } => {
                float(attribute.float.unwrap_or_default())
            }
            Stored { kind: 2, .. } | Stored { kind: 0, int: Some(_), .. } => {
                Attribute::Int(attribute.int.unwrap_or_default())
            }
            Stored { kind: 3, .. } | Stored { kind: 0, text: Some(_), .. } => {
                text(attribute.text.unwrap_or_default())
            }
            Stored { kind: 0 | 6..=8, floats, ints, texts, .. } => {
                let numbers =
                    floats.into_iter().map(float).chain(ints.into_iter().map(Attribute::Int));
                Attribute::List(numbers.chain(texts.into_iter().map(text)).collect())
            }
            _ => Attribute::Other,
        };
        (attribute.name, value)
    }
}
