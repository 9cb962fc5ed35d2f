//! The TensorFlow front end: a frozen GraphDef as JSON or binary, or a TF.js graph model.
//!
//! A node's first result has the node's name, and later ones `name:1` and so on.

mod proto;
mod rules;
mod tables;
mod tensors;
mod tfjs;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use prost::Message;
use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Result, bail, problem};

use super::front_end::{FrontEnd, Mark, ModelFile, Reader};
use super::model::{Attribute, Body, DeclaredSize, Function, Input, Record, SourceModel};
use crate::io::protobuf_json;

const MOST_RESULTS: usize = 1 << 16;
/// The operators of loops that are cycles in the graph. They are refused, by their own rule.
const CYCLIC: &[&str] = &["Enter", "Exit", "LoopCond", "NextIteration"];
/// Attributes that only repeat the types or the number of the inputs, or that steer the runtime.
const HINTS: &[&str] = &[
    "Index",
    "N",
    "SrcT",
    "U",
    "config",
    "config_proto",
    "executor_type",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "num_args",
    "num_host_args",
    "output_shapes",
    "parallel_iterations",
    "shape_type",
    "use_cudnn_on_gpu",
];

pub const FRONT_END: FrontEnd = FrontEnd {
    name: "TensorFlow",
    readers: &[
        Reader {
            mark: Mark::Binary { extension: "pb", looks_like: is_graph_def },
            read: read_binary,
        },
        Reader { mark: Mark::Json { key: "modelTopology", format: "TF.js" }, read: read_tfjs },
        Reader { mark: Mark::Json { key: "node", format: "TensorFlow" }, read: read_json },
    ],
    rules: rules::RULES,
    takes_weights: false,
    has_signatures: false,
    // TensorFlow's own name for the tensor `x` is `x:0`.
    tensor_name: |name| name.strip_suffix(":0").unwrap_or(name),
};

/// A GraphDef opens with a node, where ONNX has its version. That tag is also a newline, but no text
/// holds the tag of the node's operator.
fn is_graph_def(bytes: &[u8]) -> bool {
    const NODE_TAG: u8 = 0x0a;
    const OPERATOR_TAG: u8 = 0x12;
    bytes.first() == Some(&NODE_TAG) && bytes.contains(&OPERATOR_TAG)
}

fn read_binary(file: &ModelFile) -> Result<SourceModel> {
    let remedy = "give a frozen GraphDef, or give a SavedModel's folder to the Python package";
    let graph = proto::Graph::decode(file.bytes.clone()).map_err(|error| {
        problem!(Invalid, "this is not a GraphDef, or it is truncated or damaged ({error})")
            .remedy(remedy)
    })?;
    model(graph, None, vec![])
}

fn read_json(file: &ModelFile) -> Result<SourceModel> {
    model(protobuf_json::parse(&file.bytes, "a TensorFlow GraphDef")?, None, vec![])
}

fn read_tfjs(&ModelFile { ref bytes, path, .. }: &ModelFile) -> Result<SourceModel> {
    let file: tfjs::Model = protobuf_json::parse(bytes, "a TF.js graph model")?;
    if file.format == "layers-model" || file.model_topology.node.is_empty() {
        return Err(problem!(Unsupported, "this is a TF.js layers model, which has no graph")
            .remedy("convert it with --output_format=tfjs_graph_model"));
    }
    let outputs = file
        .signature
        .iter()
        .flat_map(|signature| signature.outputs.values())
        .map(|output| output.name.clone())
        .collect();
    model(file.model_topology, Some(&tfjs::Weights::read(&file.weights_manifest, path)?), outputs)
}

/// Without `outputs`, they are the results of the nodes that nothing consumes.
fn model(
    mut graph: proto::Graph,
    weights: Option<&tfjs::Weights>,
    outputs: Vec<String>,
) -> Result<SourceModel> {
    if graph.node.is_empty() {
        bail!(Invalid, "the graph has no nodes");
    }
    let arities = graph
        .library
        .function
        .iter()
        .map(|function| (function.signature.name.clone(), function.signature.output_arg.len()))
        .collect();
    let sinks = sinks(&graph.node);
    tables::attach_contents(&mut graph.node);
    let table_handles = tables::handles(&graph.node);
    let (placeholders, nodes): (Vec<_>, Vec<_>) = graph
        .node
        .into_iter()
        .partition(|node| node.op == "Placeholder" || node.op == "PlaceholderV2");
    let mut main = body(nodes, outputs, &arities, weights);
    if main.outputs.is_empty() {
        main.outputs = main
            .nodes
            .iter()
            .filter(|node| sinks.contains(&node.name))
            .flat_map(|node| node.outputs.clone())
            .collect();
    }
    main.inputs = placeholders.iter().map(|node| node.name.clone()).collect();
    let functions = graph.library.function.into_iter().map(|function| {
        let proto::Function { signature, node_def, ret } = function;
        let outputs = signature
            .output_arg
            .iter()
            .map(|output| ret.get(&output.name).unwrap_or(&output.name).clone())
            .collect();
        let inputs = signature.input_arg.into_iter().map(|input| input.name).collect();
        (
            signature.name,
            Function {
                body: Body { inputs, ..body(node_def, outputs, &arities, weights) },
                defaults: vec![],
            },
        )
    });
    let is_channels_first = |(name, value): &(String, Attribute)| {
        name == "data_format"
            && matches!(value, Attribute::Text(format) if format.starts_with("NC") || format == "CHANNELS_FIRST")
    };
    let layout = if main.nodes.iter().flat_map(|node| &node.attributes).any(is_channels_first) {
        Layout::Nchw
    } else {
        Layout::Nhwc
    };
    let input = |node: &proto::Node| match table_handles.contains(&node.name) {
        true => Input { dtype: Err(tables::without_contents()), shape: None },
        false => input(node),
    };
    let inputs = placeholders.iter().map(input).collect();
    Ok(SourceModel { functions: functions.collect(), ..SourceModel::plain(main, inputs, layout) })
}

/// The nodes that nothing consumes, but for what assertions and branches leave lying about.
fn sinks(nodes: &[proto::Node]) -> HashSet<String> {
    let inputs = nodes.iter().flat_map(|node| &node.input);
    let consumed: HashSet<_> = inputs.map(|input| producer(input)).collect();
    let switches: HashSet<_> =
        nodes.iter().filter(|node| node.op == "Switch").map(|node| node.name.as_str()).collect();
    let is_leftover = |node: &proto::Node| {
        let tensor = node.attr.get("value").and_then(|value| value.tensor.as_ref());
        let is_text = tensor.is_some_and(|tensor| tensor.dtype == proto::STRING);
        let marks_a_branch = node.op == "Identity"
            && node.input.first().is_some_and(|input| switches.contains(producer(input)));
        is_text || marks_a_branch || node.op == "StringFormat"
    };
    let unread = nodes.iter().filter(|node| !consumed.contains(node.name.as_str()));
    unread.filter(|node| !is_leftover(node)).map(|node| node.name.clone()).collect()
}

/// The nodes that lie within a branch of a Switch.
fn within_branches(nodes: &[proto::Node]) -> HashSet<&str> {
    let mut stack: Vec<_> = nodes.iter().filter(|node| node.op == "Switch").collect();
    let (mut within, mut readers) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
    for node in nodes.iter().filter(|_| !stack.is_empty()) {
        node.input.iter().for_each(|input| readers.entry(producer(input)).or_default().push(node));
    }
    while let Some(node) = stack.pop() {
        if node.op != "Merge" && within.insert(node.name.as_str()) {
            stack.extend(readers.remove(node.name.as_str()).unwrap_or_default());
        }
    }
    within
}

fn producer(reference: &str) -> &str {
    reference.trim_start_matches('^').split(':').next().unwrap_or_default()
}

fn input(node: &proto::Node) -> Input {
    let size = |size: i64| usize::try_from(size).map_or(DeclaredSize::Open, DeclaredSize::Fixed);
    let shape = node.attr.get("shape").and_then(|shape| match (&shape.shape, &shape.list) {
        (Some(shape), _) => {
            (!shape.unknown_rank).then(|| shape.dim.iter().map(|dim| size(dim.size)).collect())
        }
        (None, list) => Some(list.as_ref()?.i.iter().copied().map(size).collect()),
    });
    Input {
        dtype: tensors::dtype(
            node.attr.get("dtype").and_then(|dtype| dtype.r#type).unwrap_or(0).into(),
        ),
        shape,
    }
}

fn body(
    nodes: Vec<proto::Node>,
    outputs: Vec<String>,
    arities: &HashMap<String, usize>,
    weights: Option<&tfjs::Weights>,
) -> Body {
    let mut counts: HashMap<String, usize> =
        nodes.iter().map(|node| (node.name.clone(), result_count(node, arities))).collect();
    let mut resolve = |reference: &String| {
        let (node, index) = (producer(reference), result_index(reference));
        // An operator that is not known may have any number of results.
        counts
            .get_mut(node)
            .into_iter()
            .for_each(|count| *count = (*count).max(index.saturating_add(1)));
        tensor_name(node, index)
    };
    let data = |node: &proto::Node| {
        node.input
            .iter()
            .filter(|input| !input.starts_with('^'))
            .map(&mut resolve)
            .collect::<Vec<_>>()
    };
    let inputs: Vec<_> = nodes.iter().map(data).collect();
    let outputs = outputs.iter().map(resolve).collect();
    // A constant is tied to its branch only by a control edge.
    let within = within_branches(&nodes);
    let guards = |node: &proto::Node| {
        let sources = node.input.iter().filter_map(|input| input.strip_prefix('^'));
        let guards = sources.filter(|&source| within.contains(source) && counts[source] == 1);
        guards.map(str::to_owned).collect::<Vec<_>>()
    };
    let guards: Vec<_> = nodes.iter().map(guards).collect();
    let record = |((node, inputs), guarded_by): ((proto::Node, Vec<String>), Vec<String>)| {
        let stored = weights.and_then(|weights| weights.value_of(&node));
        let operator = match stored.is_none() && is_complex(&node) {
            true => rules::on_complex_numbers(&node.op),
            false => node.op.clone(),
        };
        let kept = node.attr.into_iter().filter(|(name, _)| !is_hint(&node.op, name));
        let mut attributes: Vec<_> = kept.map(|(name, value)| (name, attribute(value))).collect();
        if let Some(constant) = stored {
            attributes = vec![("value".into(), Attribute::Tensor(constant.into()))];
        }
        let outputs = (0..counts[&node.name].min(MOST_RESULTS))
            .map(|index| tensor_name(&node.name, index))
            .collect();
        let inputs = if CYCLIC.contains(&node.op.as_str()) { vec![] } else { inputs };
        Record {
            name: node.name,
            operator,
            inputs,
            outputs,
            attributes,
            guarded_by,
            ..Record::default()
        }
    };
    Body {
        nodes: nodes.into_iter().zip(inputs).zip(guards).map(record).collect(),
        outputs,
        ..Body::default()
    }
}

/// Whether an operator that takes many types is given a complex one.
fn is_complex(node: &proto::Node) -> bool {
    let names = ["DstT", "SrcT", "T", "Tparams", "dtype", "element_dtype", "value"];
    let code = |value: &proto::Attribute| value.r#type.or(value.tensor.as_ref().map(|x| x.dtype));
    let mut codes = names.iter().filter_map(|name| code(node.attr.get(*name)?));
    codes.any(|code| tensors::part_type(code.into()).is_some())
}

fn is_hint(operator: &str, name: &str) -> bool {
    let decides =
        matches!((operator, name), (_, "Targmax" | "Truncate") | ("BatchMatMulV3", "Tout"));
    name.starts_with('_') || name.starts_with('T') && !decides || HINTS.contains(&name)
}

fn tensor_name(node: &str, index: usize) -> String {
    if index == 0 { node.into() } else { format!("{node}:{index}") }
}

/// Of `node`, `node:index`, or in a function `node:result:index`.
fn result_index(reference: &str) -> usize {
    const LATER_RESULTS: &[(&str, usize)] = &[
        ("argmax", 1),
        ("backprop", 1),
        ("indices", 1),
        ("lengths", 1),
        ("output_true", 1),
        ("value_index", 1),
        ("batch_mean", 1),
        ("batch_variance", 2),
        ("reserve_space_1", 3),
        ("reserve_space_2", 4),
        ("reserve_space_3", 5),
    ];
    let offset = |part: &str| {
        part.parse().unwrap_or_else(|_| {
            LATER_RESULTS.iter().find(|(name, _)| *name == part).map_or(0, |result| result.1)
        })
    };
    reference.split(':').skip(1).map(offset).fold(0, usize::saturating_add)
}

fn result_count(node: &proto::Node, arities: &HashMap<String, usize>) -> usize {
    let number = |name: &str| node.attr.get(name).and_then(|count| usize::try_from(count.i?).ok());
    let callee =
        || ["f", "then_branch"].iter().find_map(|name| node.attr.get(*name)?.func.as_ref());
    let count = match node.op.as_str() {
        "Assert" | "NoOp" | "PrintV2" => Some(0),
        operator if tables::INITIALIZERS.contains(&operator) => Some(0),
        "BroadcastGradientArgs" | "Merge" | "Switch" | "TopKV2" => Some(2),
        "NonMaxSuppressionV4" => Some(2),
        "NonMaxSuppressionV5" => Some(3),
        "CombinedNonMaxSuppression" => Some(4),
        "MaxPoolWithArgmax" | "TensorListConcat" | "TensorListConcatV2" => Some(2),
        "SoftmaxCrossEntropyWithLogits" | "SparseSoftmaxCrossEntropyWithLogits" => Some(2),
        "FusedBatchNorm" | "FusedBatchNormV2" => Some(5),
        "FusedBatchNormV3" => Some(6),
        "IdentityN" | "ShapeN" | "StatelessWhile" | "While" => {
            Some(node.input.iter().filter(|input| !input.starts_with('^')).count())
        }
        "Split" | "SplitV" => number("num_split"),
        "Unpack" => number("num"),
        operator => arities.get(callee().map_or(operator, |callee| &callee.name)).copied(),
    };
    count.unwrap_or(1)
}

fn attribute(value: proto::Attribute) -> Attribute {
    use proto::Attribute as Stored;
    let text = |bytes: Bytes| Attribute::Text(String::from_utf8_lossy(&bytes).into());
    match value {
        Stored { s: Some(bytes), .. } => text(bytes),
        Stored { i: Some(value), .. } => Attribute::Int(value),
        Stored { f: Some(value), .. } => Attribute::Float(value.into()),
        Stored { b: Some(value), .. } => Attribute::Int(value.into()),
        Stored { r#type: Some(code), .. } => Attribute::Int(code.into()),
        Stored { tensor: Some(tensor), .. } => match tensors::parts(&tensor) {
            Some(parts) => Attribute::List(parts.map(|part| Attribute::Tensor(part.into())).into()),
            None => Attribute::Tensor(tensors::read(*tensor).into()),
        },
        Stored { func: Some(function), .. } => Attribute::Function(function.name),
        Stored { placeholder: Some(name), .. } => Attribute::Reference(name),
        Stored { list: Some(list), .. } => {
            let numbers = list
                .i
                .into_iter()
                .map(Attribute::Int)
                .chain(list.f.into_iter().map(|value| Attribute::Float(value.into())));
            let functions =
                list.func.into_iter().map(|function| Attribute::Function(function.name));
            Attribute::List(numbers.chain(list.s.into_iter().map(text)).chain(functions).collect())
        }
        _ => Attribute::Other,
    }
}
