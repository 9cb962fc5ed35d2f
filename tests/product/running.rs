//! Running graphs from the library.

use tosalize::{ErrorKind, Format, RunOptions, Tensor, Tensors};

use crate::{assert_says, graph, named, read, written};

fn both_engines() -> [RunOptions; 2] {
    [false, true].map(|reference| {
        let mut options = RunOptions::default();
        options.reference = reference;
        options
    })
}

fn floats(outputs: &Tensors, name: &str) -> Vec<f32> {
    outputs[name].to_vec().unwrap()
}

fn counting(rows: usize) -> Tensors {
    let tensor = || Tensor::new(&[rows, 6], (0..6 * rows).map(|value| value as f32));
    named([("x", tensor()), ("y", tensor())])
}

#[test]
fn loops_and_branches_run() {
    for (options, flag) in both_engines().iter().flat_map(|each| [(each, true), (each, false)]) {
        let x = Tensor::new(&[3], [1f32, -2.0, 0.5]);
        let inputs = named([("x", x), ("flag", Tensor::new(&[], [flag]))]);
        let outputs = graph("control_flow").run(&inputs, options).unwrap();
        assert_eq!(floats(&outputs, "y"), [8.0, if flag { 16.0 } else { -16.0 }, 4.0]);
        assert_eq!(outputs["steps"].to_vec(), Some(vec![3]));
    }
}

#[test]
fn variables_keep_their_values_between_runs() {
    let file = read(written(&graph("variables"), Format::Flatbuffer)).unwrap();
    let inputs = named([("x", Tensor::new(&[2], [1f32, 2.0]))]);
    for options in both_engines() {
        let mut runner = file.prepare(&options).unwrap();
        assert_eq!(floats(&runner.run(&inputs).unwrap(), "y"), [11.0, 22.0]);
        assert_eq!(floats(&runner.run(&inputs).unwrap(), "y"), [12.0, 24.0]);
    }
}

#[test]
fn a_custom_operator_runs_through_the_registered_function() {
    let inputs = named([("x", Tensor::new(&[2], [1, 2]))]);
    for mut options in both_engines() {
        let unknown = graph("custom").run(&inputs, &options).unwrap_err();
        assert_says(unknown, &["\"offset\"", "com.example", "RunOptions::custom_kernel"]);

        options.custom_kernel("com.example", "Offset", |inputs, offsets| {
            let values = inputs[0].to_vec::<i32>().ok_or("not i32")?.into_iter().zip(offsets);
            Ok(vec![Tensor::new(&[2], values.map(|(x, &offset)| x + i32::from(offset)))?])
        });
        assert_eq!(
            graph("custom").run(&inputs, &options).unwrap()["y"].to_vec(),
            Some(vec![6, 36])
        );

        options.custom_kernel("com.example", "Offset", |_, _| Ok(vec![Tensor::new(&[1], [0])?]));
        assert_says(graph("custom").run(&inputs, &options).unwrap_err(), &["i32[1]", "i32[2]"]);
    }
}

#[test]
fn a_dynamic_graph_and_its_file_run_at_any_size() {
    let symbolic = graph("dynamic");
    assert_eq!(symbolic.outputs()[0].to_string(), "\"pairs\": f32[n/2, 3, 4]");
    let file = read(written(&symbolic, Format::Flatbuffer)).unwrap();
    for (graph, options) in [symbolic, file].iter().zip(both_engines()) {
        let mut runner = graph.prepare(&options).unwrap();
        for rows in [2, 4, 6, 8, 10, 2, 10] {
            let outputs = runner.run(&counting(rows)).unwrap();
            let doubled: Vec<_> = (0..6 * rows).map(|value| 2.0 * value as f32).collect();
            assert_eq!(outputs["pairs"].shape(), [rows / 2, 3, 4]);
            assert_eq!(floats(&outputs, "pairs"), doubled);
            assert_eq!(floats(&outputs, "rest"), doubled[6..]);
        }
        for rows in [0, 3] {
            assert_eq!(runner.run(&counting(rows)).unwrap_err().kind(), ErrorKind::Argument);
        }
    }
}

#[test]
fn a_broken_require_rule_stops_the_reference_kernels() {
    let cases = [
        ("add", i32::MAX, 1, "overflows i32"),
        ("intdiv", 1, 0, "divided by zero"),
        ("logical_left_shift", 1, 32, "outside the width"),
    ];
    for (operator, a, b, rule) in cases {
        let text = format!(
            "graph(%0 a: i32[], %1 b: i32[]) {{ %2 = tosa.{operator}(%0, %1) : i32[] @ here return %2 y }}"
        );
        let inputs = named([("a", Tensor::new(&[], [a])), ("b", Tensor::new(&[], [b]))]);
        let error = read(text).unwrap().run(&inputs, &both_engines()[1]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Undefined);
        assert_says(error, &["\"here\"", &operator.to_uppercase(), rule]);
    }
}

#[test]
fn every_unsuitable_input_is_named() {
    let run = |inputs| graph("integer").run(&inputs, &RunOptions::default()).unwrap_err();
    let flat = run(named([("x", Tensor::new(&[12], [0i8; 12]))]));
    assert_says(flat, &["\"x\"", "has the shape [12]", "\"wide\"", "missing"]);
    assert_says(run(named([("x", Tensor::new(&[1, 2, 2, 3], [0f32; 12]))])), &["convert it to i8"]);
}

#[test]
fn the_public_types_cross_threads() {
    fn is_shared<T: Send + Sync>(_: T) {}
    let graph = crate::graph("integer");
    let mut runner = graph.prepare(&RunOptions::default()).unwrap();
    let error = std::thread::spawn(move || runner.run(&named([]))).join().unwrap().unwrap_err();
    assert_eq!(error.kind(), tosalize::ErrorKind::Argument);
    is_shared((graph, error, tosalize::Options::default(), tosalize::CheckOptions::default()));
}
