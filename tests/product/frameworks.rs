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
        for mut options in record(name, &block_text(name), &model) {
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
    assert_says(broken("oneflow", "x", "x"), &["variables.npz", "Options::weights"]);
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
fn tfjs_constants_of_functions_are_in_the_shards_with_javascripts_types() {
    let folder = tempfile::tempdir().unwrap();
    let stored = json!({"dtype": {"type": "DT_INT64"}, "value": {"tensor": {"dtype": "DT_INT64"}}});
    let body = [
        node("f/k", "Const", &[], stored),
        node("sum", "AddV2", &["a", "f/k:output:0"], json!({})),
    ];
    let signature = json!({"name": "f", "inputArg": [{"name": "a"}], "outputArg": [{"name": "r"}]});
    let function = json!({"signature": signature, "nodeDef": body, "ret": {"r": "sum:z:0"}});
    let nodes = [
        x(2),
        node("wide", "Cast", &["x"], json!({"DstT": {"type": "DT_INT64"}})),
        node("y", "PartitionedCall", &["wide"], json!({"f": {"func": {"name": "f"}}})),
    ];
    let legalize = |name: &str| {
        let group =
            json!({"paths": ["1.bin"], "weights": [{"name": name, "shape": [], "dtype": "int32"}]});
        let graph = json!({"node": nodes, "library": {"function": [function]}});
        let path = folder.path().join("model.json");
        fs::write(&path, json!({"modelTopology": graph, "weightsManifest": [group]}).to_string())
            .unwrap();
        tosalize::legalize(path, &Options::default())
    };
    fs::write(folder.path().join("1.bin"), (-7i32).to_le_bytes()).unwrap();
    assert_eq!(run(&legalize("f/k").unwrap(), &[2], vec![3.0, 10.0]), [-4.0, 3.0]);
    assert_says(legalize("other").unwrap_err(), &["f/k", "missing from the weights manifest"]);
}

#[test]
fn the_text_that_an_assertion_leaves_is_no_output() {
    let text = node("why", "Const", &[], json!({"value": {"tensor": {"dtype": "DT_STRING"}}}));
    let nodes = [x(2), text, node("y", "Neg", &["x"], json!({}))];
    let graph = read(json!({"node": nodes}).to_string()).unwrap();
    assert_eq!(run(&graph, &[2], vec![3.0, -1.0]), [-3.0, 1.0]);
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
    let bytes = [field(1, &placeholder.concat()), field(1, &leaky.concat())].concat();
    fs::write(&file, &bytes).unwrap();
    let nodes = [x(2), node("y", "LeakyRelu", &["x"], json!({"alpha": {"f": 0.3}}))];
    let text = read(format!("\n{}", json!({"node": nodes}))).unwrap();
    for model in [Model::from(file.path()), Model::from_bytes(bytes)] {
        let binary = tosalize::legalize(model, &Options::default()).unwrap();
        assert_eq!(written(&binary, Format::Flatbuffer), written(&text, Format::Flatbuffer));
    }
}

fn image(shape: &[usize]) -> Value {
    node("x", "Placeholder", &[], json!({"dtype": "DT_FLOAT", "shape": shape}))
}

fn floats(name: &str, shape: &[usize], values: &[f32]) -> Value {
    let dim: Vec<_> = shape.iter().map(|size| json!({"size": size})).collect();
    let tensor = json!({"dtype": "DT_FLOAT", "tensorShape": {"dim": dim}, "floatVal": values});
    node(name, "Const", &[], json!({"value": {"tensor": tensor}}))
}

fn counting(shape: &[usize]) -> Vec<f32> {
    (0..shape.iter().product::<usize>()).map(|index| index as f32).collect()
}

/// One operator on 0, 1, 2 and so on, with integer constants as its other inputs.
fn applied(op: &str, shape: &[usize], constants: &[Value], attr: Value) -> Vec<f64> {
    let names = &["x", "a", "b", "c"][..=constants.len()];
    let mut nodes = vec![image(shape), node("y", op, names, attr)];
    nodes.extend(names[1..].iter().zip(constants).map(|(name, value)| int(name, value.clone())));
    run(&read(json!({"node": nodes}).to_string()).unwrap(), shape, counting(shape))
}

#[test]
fn a_convolution_between_space_to_batch_and_back_is_one_dilated_convolution() {
    let nodes = [
        image(&[1, 3, 5, 1]),
        int("block", json!([2, 3])),
        int("pads", json!([0, 1, 1, 0])),
        int("crops", json!([0, 1, 0, 0])),
        floats("filter", &[2, 2, 1, 1], &[1.0, 10.0, 100.0, 1000.0]),
        node("blocks", "SpaceToBatchND", &["x", "block", "pads"], json!({})),
        node("conv", "DepthwiseConv2dNative", &["blocks", "filter"], json!({"padding": "VALID"})),
        node("y", "BatchToSpaceND", &["conv", "block", "crops"], json!({})),
    ];
    let graph = read(json!({"node": nodes}).to_string()).unwrap();
    assert!(!operators(&graph).contains(&"transpose".into()));
    assert_eq!(run(&graph, &[1, 3, 5, 1], counting(&[15])), [12020.0, 14030.0, 15141.0]);
}

#[test]
fn options_take_tensorflows_own_name_for_a_first_result() {
    let open = node("x", "Placeholder", &[], json!({"dtype": "DT_FLOAT", "shape": [-1]}));
    let nodes = [open, node("y", "Neg", &["x"], json!({})), node("z", "Abs", &["y"], json!({}))];
    let mut options = Options::default();
    options.outputs.push("y:0".into());
    options.shapes.insert("x:0".into(), vec![2]);
    let model = Model::from_bytes(json!({"node": nodes}).to_string().into_bytes());
    assert_eq!(
        run(&tosalize::legalize(model, &options).unwrap(), &[2], vec![1.0, 2.0]),
        [-1.0, -2.0]
    );
}

#[test]
fn windows_take_their_sizes_from_inputs_and_give_their_patches() {
    let sizes = [json!([1, 2, 2, 1]), json!([1, 1, 2, 1])];
    assert_eq!(
        applied("MaxPoolV2", &[1, 2, 3, 1], &sizes, json!({"padding": "SAME"})),
        [4.0, 5.0, 4.0, 5.0]
    );
    let window = json!({"ksizes": [1, 2, 2, 1], "rates": [1, 1, 2, 1], "padding": "VALID"});
    assert_eq!(
        applied("ExtractImagePatches", &[1, 2, 4, 1], &[], window),
        [0.0, 2.0, 4.0, 6.0, 1.0, 3.0, 5.0, 7.0]
    );
}

#[test]
fn rolls_buckets_and_diagonals_follow_their_definitions() {
    let shifts = [json!([1, -4]), json!([0, -1])];
    assert_eq!(applied("Roll", &[2, 3], &shifts, json!({})), [4.0, 5.0, 3.0, 1.0, 2.0, 0.0]);
    assert_eq!(
        applied("Bucketize", &[4], &[], json!({"boundaries": [1.0, 2.5]})),
        [0.0, 1.0, 1.0, 2.0]
    );
    assert_eq!(applied("MatrixDiagPartV3", &[3, 2], &[json!(0), json!(0)], json!({})), [0.0, 3.0]);
}

#[test]
fn bicubic_resizing_repeats_the_edge_or_leaves_the_outside_out() {
    let resized = |attr| applied("ResizeBicubic", &[1, 1, 2, 1], &[json!([1, 4])], attr);
    assert_eq!(resized(json!({})), [0.0, 0.5, 1.0, 1.09375]);
    // The cubic weighs the distances 1/4, 3/4 and 5/4 as 111, 29 and −9.
    let expected = [-9.0 / 102.0, 29.0 / 140.0, 111.0 / 140.0, 111.0 / 102.0];
    let found = resized(json!({"half_pixel_centers": true}));
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?}");
}

/// The graph's results for `x` = 1, 2, 3.
fn results(nodes: &[Value]) -> Vec<f64> {
    let graph = read(json!({"node": ([&[x(3)], nodes].concat())}).to_string()).unwrap();
    run(&graph, &[3], vec![1.0, 2.0, 3.0])
}

#[test]
fn a_constant_mask_selects_and_one_of_run_time_is_refused() {
    let found = |mask| node("found", "Where", &[mask], json!({}));
    let picked = node("y", "GatherNd", &["x", "found"], json!({}));
    assert_eq!(results(&[int("mask", json!([1, 0, 1])), found("mask"), picked]), [1.0, 3.0]);
    let refusal = read(json!({"node": [x(3), found("x")]}).to_string()).unwrap_err();
    assert_says(refusal, &["depends on the data"]);
}

#[test]
fn sums_by_index_drop_what_tensorflow_drops() {
    let sums = |op, inputs: &[&str], ids| {
        results(&[int("ids", ids), int("size", json!(2)), node("y", op, inputs, json!({}))])
    };
    assert_eq!(sums("UnsortedSegmentSum", &["x", "ids", "size"], json!([1, -1, 1])), [0.0, 4.0]);
    assert_eq!(sums("DenseBincount", &["ids", "size", "x"], json!([0, 0, 2])), [3.0, 0.0]);
}

#[test]
fn a_count_whose_least_and_greatest_length_agree_has_that_length() {
    let nodes = [
        int("four", json!(4)),
        int("axis", json!(0)),
        floats("weights", &[0], &[]),
        node("ids", "Cast", &["x"], json!({"DstT": "DT_INT32"})),
        node("top", "Max", &["ids", "axis"], json!({})),
        node("least", "Maximum", &["four", "top"], json!({})),
        node("size", "Minimum", &["four", "least"], json!({})),
        node("y", "DenseBincount", &["ids", "size", "weights"], json!({})),
    ];
    assert_eq!(results(&nodes), [0.0, 1.0, 1.0, 1.0]);
}

#[test]
fn a_constant_written_by_hand_may_nest_and_must_suit_its_type() {
    assert_eq!(applied("GatherNd", &[2, 2], &[json!([[1, 0], [0, 1.0]])], json!({})), [2.0, 1.0]);
    let refusal = |value| read(json!({"node": [int("c", value)]}).to_string()).unwrap_err();
    assert_says(refusal(json!([1.5, 2])), &["\"c\"", "1.5", "i32"]);
    assert_says(refusal(json!(1u64 << 32)), &["4294967296"]);
    assert_says(refusal(json!([[1, 2], [3]])), &["differ in length", "line 1"]);
}

#[test]
fn an_update_is_moved_to_lie_inside_its_tensor() {
    let update = node("y", "XlaDynamicUpdateSlice", &["x", "new", "start"], json!({}));
    assert_eq!(
        results(&[floats("new", &[2], &[8.0, 9.0]), int("start", json!([2])), update]),
        [1.0, 8.0, 9.0]
    );
}

#[test]
fn a_list_grows_to_an_index_that_is_known() {
    let nodes = [
        int("none", json!(0)),
        int("one", json!(1)),
        int("unknown", json!(-1)),
        int("order", json!([1, 0])),
        node("list", "TensorListReserve", &["unknown", "none"], json!({})),
        node(
            "set",
            "TensorListSetItem",
            &["list", "one", "x"],
            json!({"resize_if_index_out_of_bounds": true}),
        ),
        node("y", "TensorListGather", &["set", "order", "unknown"], json!({})),
    ];
    assert_eq!(results(&nodes), [1.0, 2.0, 3.0, 0.0, 0.0, 0.0]);
}

/// One OneFlow operator on 0, 1, 2 and so on.
fn applied_in_oneflow(op: &str, shape: &[usize], attr: Value) -> Vec<f64> {
    let ops = json!([
        {"name": "x", "inputConf": {"blobConf": {"shape": {"dim": shape}, "dataType": "kFloat"}}},
        {"name": "op", "userConf": {"opTypeName": op, "input": {"x": {"s": ["x/out"]}}, "output": {"y": {"s": ["op/y"]}}, "attr": attr}},
        {"name": "y", "outputConf": {"in": "op/y"}},
    ]);
    run(&read(json!({"net": {"op": ops}}).to_string()).unwrap(), shape, counting(shape))
}

#[test]
fn oneflows_nearest_pixel_is_exact_where_f32_falls_short() {
    for (from, to) in [(26, 22), (14, 46), (3, 7)] {
        let found = applied_in_oneflow(
            "upsample_nearest_2d",
            &[1, 1, 1, from],
            json!({"output_size": [1, to]}),
        );
        assert_eq!(found, (0..to).map(|index| (index * from / to) as f64).collect::<Vec<_>>());
    }
}

#[test]
fn oneflow_clips_flips_and_expands() {
    let bounds =
        json!({"floating_min": 0.5, "floating_max": 1.5, "integral_min": 0, "integral_max": 0});
    assert_eq!(applied_in_oneflow("clip_by_scalar", &[3], bounds), [0.5, 1.0, 1.5]);
    assert_eq!(
        applied_in_oneflow("expand", &[2, 1], json!({"expand_shape": [-1, 2]})),
        [0.0, 0.0, 1.0, 1.0]
    );
    assert_eq!(applied_in_oneflow("flip", &[2, 2], json!({"dims": [1]})), [1.0, 0.0, 3.0, 2.0]);
    let found = applied_in_oneflow("softplus", &[2], json!({"beta": 2.0, "threshold": 1.0}));
    assert!((found[0] - 2f64.ln() / 2.0).abs() < 1e-6 && found[1] == 1.0, "{found:?}");
}
