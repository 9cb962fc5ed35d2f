//! Writing graphs and reading them back.

use serde_json::{Value as Json, json};
use tosalize::{Format, Model, Options};

use crate::{GRAPHS, assert_says, graph, read, written};

fn as_json(name: &str) -> Json {
    serde_json::from_slice(&written(&graph(name), Format::Json)).unwrap()
}

fn main_block(document: &mut Json) -> &mut Json {
    &mut document["regions"][0]["blocks"][0]
}

#[test]
fn files_round_trip_byte_for_byte_through_every_readable_format() {
    for name in GRAPHS {
        let original = written(&graph(name), Format::Flatbuffer);
        for format in [Format::Flatbuffer, Format::Json, Format::Text] {
            let converted = written(&read(original.clone()).unwrap(), format);
            let again = read(converted.clone()).unwrap();
            assert!(written(&again, format) == converted, "{name} as {format:?}");
            assert!(written(&again, Format::Flatbuffer) == original, "{name} through {format:?}");
        }
    }
}

#[test]
fn only_a_dynamic_graph_declares_the_draft() {
    let version =
        |minor, draft| json!({"_major": 1, "_minor": minor, "_patch": 0, "_draft": draft});
    assert_eq!(as_json("convolution")["version"], version(0, false));
    assert_eq!(as_json("dynamic")["version"], version(1, true));
}

#[test]
fn the_habits_of_other_writers_make_no_difference() {
    let mut document = as_json("integer");
    document["version"] = json!({"_major": 1, "_minor": 1, "_patch": 0});
    for tensor in main_block(&mut document)["tensors"].as_array_mut().unwrap() {
        if let Some(data) = tensor.get_mut("data").and_then(Json::as_array_mut) {
            data.resize(data.len().next_multiple_of(8), json!(0));
        }
    }
    let from_windows = format!("\u{feff}{document:#}").replace('\n', "\r\n");
    let expected = written(&graph("integer"), Format::Flatbuffer);
    assert!(written(&read(from_windows).unwrap(), Format::Flatbuffer) == expected);
}

#[test]
fn operators_may_come_in_any_order() {
    let mut document = as_json("integer");
    main_block(&mut document)["operators"].as_array_mut().unwrap().reverse();
    assert_eq!(read(document.to_string()).unwrap().operator_count(), 5);
}

#[test]
fn a_broken_document_is_refused_with_its_cause() {
    type Damage = fn(&mut Json);
    let cases: [(Damage, &str); 7] = [
        (|all| all["version"]["_major"] = json!(0), "declares TOSA 0.0.0"),
        (|all| all["colour"] = json!(1), "unknown field `colour`"),
        (|all| main_block(all)["outputs"][0] = json!("ghost"), "\"ghost\" is not declared"),
        (|all| main_block(all)["tensors"][0]["type"] = json!("FP4E2M1"), "FP4E2M1"),
        (|all| main_block(all)["tensors"][0]["shape"][0] = json!(-1), "a size of -1"),
        (|all| main_block(all)["tensors"][2]["data"] = json!([1]), "needs 4 bytes, and has 1"),
        (|all| main_block(all)["operators"][1]["attribute"]["body_graph"] = json!("main"), "nest"),
    ];
    for (damage, cause) in cases {
        let mut document = as_json("control_flow");
        damage(&mut document);
        assert_says(read(document.to_string()).unwrap_err(), &[cause]);
    }
}

#[test]
fn names_stay_text() {
    let text = |format| String::from_utf8(written(&graph("convolution"), format)).unwrap();
    assert_says(text(Format::Mlir), &[r#"loc("conv \221\22 <b>&\5C")"#, r#"\C3\BC\22\5C\0A""#]);
    assert_says(text(Format::Dot), &[r#"conv \"1\" <b>&amp;\\""#, r#""image \"ü\"\\\\n""#]);
    assert_eq!(read(text(Format::Json)).unwrap().inputs()[0].name, "image \"ü\"\\\n");
}

#[test]
fn shapes_turn_a_dynamic_file_into_tosa_1_0() {
    let file = Model::from_bytes(written(&graph("dynamic"), Format::Flatbuffer));
    let mut options = Options::default();
    options.shapes.insert("x".into(), vec![4, 6]);
    assert_says(
        tosalize::legalize(file.clone(), &options).unwrap_err(),
        &["(\"y\", [", "Options::shapes"],
    );

    options.shapes.insert("y".into(), vec![4, 6]);
    let fixed = tosalize::legalize(file, &options).unwrap();
    assert!(!fixed.is_dynamic());
    assert_eq!(fixed.outputs()[0].shape, [2, 3, 4]);
}

#[test]
fn a_gather_of_bools_keeps_the_version_that_its_file_declares() {
    let text = "graph(%0 x: bool[1, 2, 1], %1 i: i32[1, 1]) {
        %2 = tosa.gather(%0, %1) : bool[1, 1, 1] return %2 y }";
    let rewritten = |file: Vec<u8>| -> Json {
        serde_json::from_slice(&written(&read(file).unwrap(), Format::Json)).unwrap()
    };
    let mut document = rewritten(text.into());
    assert_eq!(rewritten(document.to_string().into())["version"]["_minor"], 1);
    document["version"] = json!({"_major": 1, "_minor": 0, "_patch": 0, "_draft": false});
    assert_eq!(rewritten(document.to_string().into())["version"]["_minor"], 0);
}

#[test]
fn an_operator_of_the_draft_is_named() {
    let mut document = as_json("integer");
    main_block(&mut document)["operators"][0]["op"] = json!(101);
    assert_says(read(document.to_string()).unwrap_err(), &["ARGMIN", "1.1 draft"]);
}
