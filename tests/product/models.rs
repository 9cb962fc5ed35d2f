//! The commands that start from a source model, on the example.

use std::fs;

use serde_json::json;
use tosalize::{RunOptions, Tensor, save_npz};

use crate::cli::Folder;
use crate::{assert_says, in_repository, named};

fn folder() -> Folder {
    let folder = Folder::new();
    fs::copy(in_repository("examples/tiny_cnn.onnx"), folder.0.path().join("m.onnx")).unwrap();
    folder
}

#[test]
fn inspect_gives_symbolic_shapes_and_costs() {
    let summary = folder().json("inspect m.onnx --json --shapes");
    let scores = json!({"name": "scores", "dtype": "f32", "shape": ["batch", 10]});
    assert_eq!(summary["outputs"], json!([scores]));
    assert_eq!(summary["tensors"][3]["shape"], json!(["batch", 4, 4, 4]));
    assert_eq!(summary["operators"]["BatchNormalization"], 1);
    assert_eq!(summary["weight_bytes"], 4 * (4 * 27 + 4 * 4 + 640 + 10));
    let products = 16 * 16 * 4 * 27 + 640;
    assert_eq!(summary["multiply_accumulates"], format!("{products}*batch"));
    assert_eq!(summary["profiles"], json!(["pro-fp"]));

    let folder = folder();
    folder.run("legalize m.onnx --dim batch=2 -o m.tosa");
    assert_eq!(folder.json("inspect m.tosa --json")["multiply_accumulates"], 2 * products);
    assert_says(folder.run("inspect m.tosa").out, &["\"scores\": f32[2, 10]", "1 CONV2D"]);
}

#[test]
fn inspect_works_on_a_model_that_cannot_be_legalized() {
    let folder = folder();
    let path = folder.0.path().join("m.onnx");
    let mut bytes = fs::read(&path).unwrap();
    let operator = bytes.windows(7).position(|word| word == b"MaxPool").unwrap();
    bytes[operator..][..3].copy_from_slice(b"Odd");
    fs::write(path, bytes).unwrap();

    let printed = folder.run("inspect m.onnx --shapes");
    assert_eq!(printed.status, 0);
    let lines = ["\"active\": f32[batch, 4, 16, 16]", "\"pooled\": unknown", "1 OddPool"];
    assert_says(printed.out, &lines);
    assert_eq!(folder.json("inspect m.onnx --json")["problems"][0]["node"], "pool");
}

#[test]
fn inspect_prints_the_plan() {
    assert_says(folder().run("inspect m.onnx --plan").out, &["conv", "batch"]);
    assert_says(folder().run("inspect dynamic.txt --plan").err, &["--shape"]);
}

#[test]
fn each_pass_can_be_dumped() {
    let folder = folder();
    assert_eq!(folder.run("legalize m.onnx --dim batch=1 --dump-passes a/b").status, 0);
    let files = fs::read_dir(folder.0.path().join("a/b")).unwrap();
    let mut paths: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert_says(fs::read_to_string(&paths[0]).unwrap(), &["nn.batch_norm"]);
    assert_says(fs::read_to_string(paths.last().unwrap()).unwrap(), &["tosa.conv2d"]);
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        for (value, _) in text.lines().filter_map(|line| line.trim().split_once(" = const")) {
            let mentions = text.split(['(', ')', ',', ' ']).filter(|word| *word == value);
            assert!(mentions.count() > 1, "{value} is dead in {}", path.display());
        }
    }
}

#[test]
fn check_finds_one_wrong_element_in_the_expected_values() {
    let folder = folder();
    let path = |name: &str| folder.0.path().join(name);
    let inputs = named([("image", Tensor::new(&[1, 3, 16, 16], [0.25f32; 768]))]);
    save_npz(path("x.npz"), &inputs).unwrap();
    folder.run("legalize m.onnx --dim batch=1 -o m.tosa");
    let outputs = crate::read(fs::read(path("m.tosa")).unwrap())
        .unwrap()
        .run(&inputs, &RunOptions::default());
    let mut scores: Vec<f32> = outputs.unwrap()["scores"].to_vec().unwrap();
    for (change, status) in [(0.0, 0), (0.01, 1)] {
        scores[7] += change;
        save_npz(path("y.npz"), &named([("scores", Tensor::new(&[1, 10], scores.clone()))]))
            .unwrap();
        let finished = folder.run("check m.onnx --inputs x.npz --expected y.npz");
        assert_eq!(finished.status, status);
        assert_says(finished.err, &[["no mismatch", "[0, 7] is"][status as usize]]);
    }
}

#[cfg(feature = "tract")]
#[test]
fn check_needs_only_the_sizes() {
    for flags in ["--seed 3", "--io-layout nhwc", "--no-optimize", "--output-node pooled"] {
        let finished = folder().run(&format!("check m.onnx --dim batch=2 {flags}"));
        assert_eq!(finished.status, 0, "{}", finished.err);
        assert_says(finished.out, &["largest error"]);
    }
}

#[test]
fn check_does_not_pass_what_no_other_engine_can_run() {
    let finished = folder().run("check integer.txt");
    assert_eq!(finished.status, 1);
    assert_says(finished.err, &["nothing was checked", "--expected"]);
}
