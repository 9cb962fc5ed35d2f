//! The literal and the optimized form of small models, in `snapshots/`. A snapshot only shows
//! change, so each graph is also run and compared with tract-onnx on the source model.

use serde_json::json;
use tosalize::{Format, Graph, Model, Options};

use crate::onnx::{F32, I64, Onnx, U8};
use crate::{assert_agrees_with_tract, written};

/// The input stands above the output, so that a reader can judge a change from the file alone.
pub fn assert_snapshot(name: &str, input: &str, graph: &Graph, format: Format) {
    let output = String::from_utf8(written(graph, format)).unwrap();
    let text = format!("{}\n\n=== becomes ===\n\n{output}", input.trim());
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

/// Returns the options of each form, after recording it.
pub fn record(name: &str, input: &str, model: &Model) -> [Options; 2] {
    [("literal", false), ("optimized", true)].map(|(form, optimize)| {
        let mut options = Options::default();
        options.optimize = optimize;
        let graph = tosalize::legalize(model.clone(), &options).unwrap();
        assert_snapshot(&format!("{name}.{form}"), input, &graph, Format::Outline);
        options
    })
}

fn snapshot(name: &str, model: Onnx, outputs: &str) {
    let input = format!("{}return {outputs}", model.listing);
    let model = model.returning(outputs);
    for options in record(name, &input, &model) {
        assert_agrees_with_tract(&model, &options);
    }
}

fn image() -> Onnx {
    Onnx::default().input("x", F32, "1 4 9 8")
}

#[test]
fn convolution_without_bias() {
    let attributes = json!({"pads": [1, 0, 2, 1], "strides": [2, 3]});
    snapshot(
        "convolution",
        image().weight("w", &[6, 4, 3, 3]).node("y = Conv x w", attributes),
        "y",
    );
}

#[test]
fn depthwise_and_grouped_convolutions() {
    let model = image().weight("w", &[8, 1, 3, 3]).weight("v", &[4, 4, 1, 1]).weight("b", &[4]);
    let model = model.node("d = Conv x w", json!({"group": 4, "dilations": [2, 1]}));
    snapshot("groups", model.node("y = Conv d v b", json!({"group": 2})), "y");
}

#[test]
fn batch_norm_alone_and_after_a_convolution() {
    let model =
        image().weight("w", &[4, 4, 1, 1]).weight("s", &[4]).op("n = BatchNormalization x s s s s");
    snapshot("batch_norm", model.op("c = Conv n w").op("y = BatchNormalization c s s s s"), "y");
}

#[test]
fn pools() {
    let model = image()
        .node("m = MaxPool x", json!({"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}));
    let average = json!({"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1});
    snapshot("pools", model.node("y = AveragePool m", average), "y");
}

#[test]
fn squeeze_and_excite_with_a_classifier() {
    let model = image()
        .weight("w", &[4, 4, 1, 1])
        .weight("dense", &[3, 288])
        .op("c = Conv x w")
        .op("h = HardSwish c");
    let model = model
        .op("g = GlobalAveragePool h")
        .op("e = Conv g w")
        .op("s = Sigmoid e")
        .op("m = Mul h s")
        .op("f = Flatten m");
    snapshot("classifier", model.node("y = Gemm f dense", json!({"transB": 1})), "y");
}

#[test]
fn unsigned_order_and_division() {
    let model = Onnx::default().input("a", U8, "16").input("b", U8, "16");
    snapshot(
        "unsigned",
        model.op("less = Less a b").op("sum = Add a b").op("most = Max a b"),
        "less sum most",
    );
}

#[test]
fn attention_over_token_ids() {
    let model =
        Onnx::default().input("ids", I64, "1 5").weight("table", &[20, 8]).weight("s", &[8]);
    let model = model
        .op("e = Gather table ids")
        .op("n = LayerNormalization e s s")
        .node("t = Transpose n", json!({"perm": [0, 2, 1]}));
    snapshot(
        "attention",
        model.op("scores = MatMul n t").op("p = Softmax scores").op("y = MatMul p e"),
        "y",
    );
}
