//! The TensorFlow and OneFlow front ends.

use std::fs;

use serde_json::{Value, json};
use tosalize::{Format, Graph, IoLayout, Model, Options, RunOptions, Tensor};

use crate::onnx::{F32, Onnx, values};
use crate::snapshots::record;
use crate::{assert_agrees_with_tract, assert_says, in_repository, named, read, written};

fn block_in_onnx() -> Model {
    let filter = [1.0, 2.0, -3.0, 4.0, -5.0, 6.0, 7.0, 8.0, 9.0, -10.0, 11.0, 12.0];
    let statistics = [
        ("gamma", [0.5, 2.0]),
        ("beta", [1.0, -1.0]),
        ("mean", [0.25, 3.0]),
        ("variance", [4.0, 9.0]),
    ];
    let model = Onnx::default().input("x", F32, "1 2 6 6").floats("filter", &[2, 2, 3, 1], &filter);
    (statistics.iter().fold(model, |model, (name, values)| model.floats(name, &[2], values)))
        .node("conv = Conv x filter", json!({"pads": [1, 0, 1, 0]}))
        .node("norm = BatchNormalization conv gamma beta mean variance", json!({"epsilon": 0.001}))
        .node("y = MaxPool norm", json!({"kernel_shape": [2, 2], "strides": [2, 2]}))
        .returning("y")
}

fn operators(graph: &Graph) -> Vec<String> {
    let text = String::from_utf8(written(graph, Format::Outline)).unwrap();
    text.lines()
        .filter_map(|line| Some(line.split_once("= tosa.")?.1.split_once('(')?.0.to_owned()))
        .collect()
}

fn run(graph: &Graph, shape: &[usize], x: Vec<f32>) -> Vec<f64> {
    let outputs =
        graph.run(&named([("x", Tensor::new(shape, x))]), &RunOptions::default()).unwrap();
    outputs.values().flat_map(Tensor::to_f64).collect()
}

#[test]
fn one_block_is_the_same_in_all_three_front_ends() {
    for name in ["tensorflow", "oneflow"] {
        let model = Model::from(in_repository(&format!("examples/block/{name}.json")));
        for mut options in record(name, &model) {
            assert_agrees_with_tract(&block_in_onnx(), &options);
            options.io_layout = IoLayout::Nhwc;
            let graphs = [model.clone(), block_in_onnx()]
                .map(|model| tosalize::legalize(model, &options).unwrap());
            let [found, expected] =
                graphs.each_ref().map(|graph| run(graph, &[1, 6, 6, 2], values(72, true)));
            assert_eq!(found, expected);
            assert!(
                !options.optimize
                    || graphs.iter().all(|graph| operators(graph) == ["conv2d", "max_pool2d"])
            );
        }
    }
}

fn block_text(name: &str) -> String {
    fs::read_to_string(in_repository(&format!("examples/block/{name}.json"))).unwrap()
}

#[test]
fn base64_a_byte_order_mark_and_crlf_change_nothing() {
    let text = block_text("tensorflow");
    let saved = format!(
        "\u{feff}{}",
        text.replace('\n', "\r\n")
            .replace("\"SAME\"", r#"{"s": "U0FNRQ=="}"#)
            .replace("floatVal", "float_val")
    );
    let [plain, saved] =
        [text, saved].map(|text| written(&read(text).unwrap(), Format::Flatbuffer));
    assert_eq!(plain, saved);
}

#[test]
fn an_error_gives_the_place_in_the_text_or_the_node_and_attribute() {
    let broken = |name, from, to| read(block_text(name).replacen(from, to, 1)).unwrap_err();
    assert_says(
        broken("tensorflow", "\"op\": \"Const\",", "\"op\" \"Const\","),
        &["line 4 column"],
    );
    assert_says(broken("tensorflow", "floatVal", "floats"), &["\"value\"", "`floats`", "line 8"]);
    assert_says(broken("tensorflow", "\"SAME\"", "\"FULL\""), &["\"conv\"", "\"padding\"", "FULL"]);
    assert_says(broken("oneflow", "kFloat", "kReal"), &["kReal", "line 3"]);
    assert_says(broken("oneflow", "x", "x"), &["variables.npz", "--weights"]);
}

fn node(name: &str, op: &str, input: &[&str], attr: Value) -> Value {
    json!({"name": name, "op": op, "input": input, "attr": attr})
}

fn int(name: &str, value: Value) -> Value {
    node(name, "Const", &[], json!({"dtype": "DT_INT32", "value": value}))
}

fn x(length: usize) -> Value {
    node("x", "Placeholder", &[], json!({"dtype": "DT_FLOAT", "shape": [length]}))
}

/// The running sums of `x`, collected in a tensor list whose element shape is not given.
fn running_sums(length: usize) -> Graph {
    let function = |name: &str, nodes: Value, results: &[&str]| {
        let arguments = ["i", "sum", "list", "values", "count"].map(|name| json!({"name": name}));
        let outputs: Vec<_> =
            (0..results.len()).map(|index| json!({"name": format!("r{index}")})).collect();
        let ret: Value = results
            .iter()
            .enumerate()
            .map(|(index, result)| (format!("r{index}"), *result))
            .collect();
        json!({"signature": {"name": name, "inputArg": arguments, "outputArg": outputs}, "nodeDef": nodes, "ret": ret})
    };
    let body = json!([
        int("one", json!(1)),
        node("value", "TensorListGetItem", &["values", "i", "one:output:0"], json!({})),
        node("total", "AddV2", &["sum", "value:item:0"], json!({})),
        node("set", "TensorListSetItem", &["list", "i", "total:z:0"], json!({})),
        node("next", "AddV2", &["i", "one:output:0"], json!({})),
    ]);
    let library = [
        function("more", json!([node("less", "Less", &["i", "count"], json!({}))]), &["less:z:0"]),
        function("add", body, &["next:z:0", "total:z:0", "set:output_handle:0", "values", "count"]),
    ];
    let nodes = [
        x(length),
        int("zero", json!(0)),
        int("unknown", json!(-1)),
        int("count", json!(length)),
        node("start", "Const", &[], json!({"value": 0})),
        node("list", "TensorListReserve", &["unknown", "count"], json!({})),
        node("values", "TensorListFromTensor", &["x", "unknown"], json!({})),
        node(
            "loop",
            "While",
            &["zero", "start", "list", "values", "count"],
            json!({"cond": {"func": {"name": "more"}}, "body": {"func": {"name": "add"}}}),
        ),
        node("y", "TensorListStack", &["loop:2", "unknown"], json!({})),
    ];
    read(json!({"node": nodes, "library": {"function": library}}).to_string()).unwrap()
}

#[test]
fn a_short_loop_is_written_out_and_a_long_one_stays_a_loop() {
    for length in [3, 40] {
        let graph = running_sums(length);
        assert_eq!(operators(&graph).contains(&"while_loop".into()), length == 40);
        let sums: Vec<_> = (1..=length).map(|count| count as f64 * 0.5).collect();
        assert_eq!(run(&graph, &[length], vec![0.5; length]), sums);
    }
}

#[test]
fn a_loop_of_switch_and_merge_is_refused_with_the_flag_that_avoids_it() {
    let nodes = [
        x(1),
        node("merge", "Merge", &["x", "next"], json!({})),
        node("next", "NextIteration", &["merge"], json!({})),
        node("y", "Exit", &["merge"], json!({})),
    ];
    assert_says(
        read(json!({"node": nodes}).to_string()).unwrap_err(),
        &["lower_control_flow=False"],
    );
}

#[test]
fn tfjs_weights_may_be_quantized_or_half_and_span_shards() {
    let folder = tempfile::tempdir().unwrap();
    let nodes = [
        x(2),
        node("a", "Const", &[], json!({})),
        node("b", "Const", &[], json!({})),
        node("m", "Mul", &["x", "a"], json!({})),
        node("y", "AddV2", &["m", "b"], json!({})),
    ];
    let weight = |name, quantization| json!({"name": name, "shape": [2], "dtype": "float32", "quantization": quantization});
    let weights = [
        weight("a", json!({"dtype": "uint8", "min": -1.0, "scale": 0.5})),
        weight("b", json!({"dtype": "float16"})),
    ];
    let model = json!({"modelTopology": {"node": nodes}, "weightsManifest": [{"paths": ["1.bin", "2.bin"], "weights": weights}]});
    // The halves are 1 and −2.
    for (name, bytes) in [
        ("model.json", model.to_string().as_bytes()),
        ("1.bin", &[0, 200, 0x00]),
        ("2.bin", &[0x3c, 0x00, 0xc0]),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let legalize = || tosalize::legalize(folder.path().join("model.json"), &Options::default());
    assert_eq!(run(&legalize().unwrap(), &[2], vec![3.0, 1.0]), [-2.0, 97.0]);
    fs::write(folder.path().join("2.bin"), [0x3c]).unwrap();
    assert_says(legalize().unwrap_err(), &["\"b\"", "truncated"]);
}

#[test]
fn a_binary_graph_gives_the_same_bytes_as_its_json() {
    let field = |tag: u8, value: &[u8]| [&[tag << 3 | 2, value.len() as u8], value].concat();
    let attribute =
        |name: &[u8], value: &[u8]| field(5, &[field(1, name), field(2, value)].concat());
    let placeholder = [
        field(1, b"x"),
        field(2, b"Placeholder"),
        attribute(b"dtype", &[6 << 3, 1]),
        attribute(b"shape", &field(7, &field(2, &[1 << 3, 2]))),
    ];
    let leaky = [
        field(1, b"y"),
        field(2, b"LeakyRelu"),
        field(3, b"x"),
        attribute(b"alpha", &[&[4 << 3 | 5], &0.3f32.to_le_bytes()[..]].concat()),
    ];
    let file = tempfile::Builder::new().suffix(".pb").tempfile().unwrap();
    fs::write(&file, [field(1, &placeholder.concat()), field(1, &leaky.concat())].concat())
        .unwrap();
    let binary = tosalize::legalize(file.path(), &Options::default()).unwrap();
    let text = read(
        json!({"node": [x(2), node("y", "LeakyRelu", &["x"], json!({"alpha": {"f": 0.3}}))]})
            .to_string(),
    )
    .unwrap();
    assert_eq!(written(&binary, Format::Flatbuffer), written(&text, Format::Flatbuffer));
}
