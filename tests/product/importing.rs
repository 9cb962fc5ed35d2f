//! What the options and the refusals of every front end promise, shown on ONNX.

use serde_json::json;
use tosalize::{ErrorKind, Model, Options, RunOptions, Tensor};

use crate::onnx::{F32, I64, Onnx};
use crate::{assert_says, named};

fn refusal(model: Model) -> tosalize::Error {
    tosalize::legalize(model, &Options::default()).unwrap_err()
}

#[test]
fn one_refusal_names_every_node_and_a_way_forward() {
    let model = Onnx::default()
        .input("x", F32, "batch 4")
        .input("shape", I64, "2")
        .input("mask", F32, "? 4");
    let model = model
        .op("a = Add x mask")
        .op("b = com.example:Fancy a")
        .op("c = Unique b")
        .op("d = Reshape x shape");
    let error = refusal(model.node("e = Relu x", json!({"leak": 1})).returning("c d e"));
    let nodes: Vec<_> = error.problems().iter().map(|problem| problem.node()).collect();
    assert_eq!(nodes, [None, Some("b"), Some("c"), Some("d"), Some("e")]);
    assert_says(
        error,
        &[
            r#"("batch", N) in Options::dims, ("mask", [N, 4]) in Options::shapes"#,
            "com.example.Fancy",
            "Options::outputs",
            r#"("shape", TENSOR) in Options::bind"#,
            "\"leak\"",
        ],
    );
}

#[test]
fn binding_an_input_and_cutting_the_graph_get_past_a_refusal() {
    let model = Onnx::default().input("x", F32, "2 2").input("shape", I64, "1");
    let mut options = Options::default();
    options.bind = named([("shape", Tensor::new(&[1], vec![4i32]))]);
    options.outputs = vec!["flat".into()];
    let graph = tosalize::legalize(
        model.op("flat = Reshape x shape").op("y = NonZero flat").returning("y"),
        &options,
    )
    .unwrap();
    assert_eq!(graph.inputs().len(), 1);
    assert_eq!(graph.outputs()[0].fixed_shape(), Some(vec![4]));
}

#[test]
fn an_option_that_names_nothing_in_the_model_is_refused() {
    let mut options = Options::default();
    options.dims.insert("bach".into(), 1);
    let error = tosalize::legalize(
        Onnx::default().input("x", F32, "batch").op("y = Relu x").returning("y"),
        &options,
    )
    .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Argument);
    assert_says(error, &["\"bach\"", "\"batch\""]);
}

#[test]
fn an_assumption_about_sizes_is_checked_in_the_models_names() {
    let model = Onnx::default()
        .input("x", F32, "length")
        .ints("pairs", &[-1, 2])
        .op("y = Reshape x pairs")
        .returning("y");
    let mut options = Options::default();
    options.dynamic = true;
    let graph = tosalize::legalize(model, &options).unwrap();
    let run = |length: usize| {
        graph.run(
            &named([("x", Tensor::new(&[length], vec![0f32; length]))]),
            &RunOptions::default(),
        )
    };
    assert_eq!(run(6).unwrap()["y"].shape(), [3, 2]);
    assert_says(run(5).unwrap_err(), &["\"y\"", "length = 5"]);
}

#[test]
fn a_custom_rule_gets_shape_inference_and_lowering() {
    let model = |attributes| {
        Onnx::default()
            .input("x", F32, "n 4")
            .node("y = com.example:Halves x", attributes)
            .returning("y")
    };
    let mut options = Options::default();
    options.dynamic = true;
    options.custom_rule("com.example", "Halves", |node| {
        let (x, gain) = (node.input(0), node.float("gain").ok_or("it needs a gain")?);
        Ok(vec![x.reshape(&[x.shape()[0] * 2, x.shape()[1] / 2]).reduce_sum(&[1]) * gain])
    });
    let graph = tosalize::legalize(model(json!({"gain": 10.0})), &options).unwrap();
    assert_eq!(graph.outputs()[0].to_string(), "\"y\": f32[2*n, 1]");
    let inputs = named([("x", Tensor::new(&[1, 4], vec![1f32, 2.0, 3.0, 4.0]))]);
    assert_eq!(graph.run(&inputs, &RunOptions::default()).unwrap()["y"].to_f64(), [30.0, 70.0]);
    assert_says(
        tosalize::legalize(model(json!({})), &options).unwrap_err(),
        &["\"y\"", "it needs a gain"],
    );
}

#[test]
fn a_long_chain_and_a_much_read_constant_need_no_deep_stack() {
    let model = (0..20_000).fold(
        Onnx::default().input("t0", F32, "2").weight("one", &[2]),
        |model, index| {
            model.op(&format!("t{} = {} t{index} one", index + 1, ["Add", "Sub"][index % 2]))
        },
    );
    let graph = tosalize::legalize(model.returning("t20000"), &Options::default()).unwrap();
    assert_eq!(graph.operator_count(), 20_000);
}

#[test]
fn a_graph_written_by_hand_is_simplified_as_an_imported_one_is() {
    let text =
        "graph(%0 a: f32[n, 3], %1 b: f32[m]) { %2 = nn.add(%0, %1) : f32[n, 3] return %2 y }";
    let graph = crate::read(text).unwrap();
    assert_eq!(graph.assumptions(), ["3 == m"]);
    let inputs =
        named([("a", Tensor::new(&[1, 3], [1f32; 3])), ("b", Tensor::new(&[3], [1f32, 2.0, 3.0]))]);
    assert_eq!(graph.run(&inputs, &RunOptions::default()).unwrap()["y"].to_f64(), [2.0, 3.0, 4.0]);
}
