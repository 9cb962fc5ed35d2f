//! Damaged files are refused, or read as some other valid graph. They never cause a panic.

use std::fs;

use tosalize::{Format, Options, Tensor};

use crate::{GRAPHS, assert_says, graph, in_repository, read, written};

#[test]
fn a_failed_download_is_called_what_it_is() {
    let whole = |format| written(&graph("convolution"), format);
    let half = |bytes: Vec<u8>| bytes[..bytes.len() / 2].to_vec();
    let cases = [
        (vec![], "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n".to_vec(), "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>".to_vec(), "web page"),
        (half(whole(Format::Flatbuffer)), "cut off"),
        (half(whole(Format::Json)), "cut off"),
        (half(fs::read(in_repository("examples/tiny_cnn.onnx")).unwrap()), "cut-off download"),
    ];
    for (bytes, cause) in cases {
        assert_says(read(bytes).unwrap_err(), &[cause]);
    }
}

#[test]
fn whatever_survives_a_changed_byte_can_be_written_and_read_again() {
    let (mut random, mut survivors) = (fastrand::Rng::with_seed(1), 0);
    for name in GRAPHS {
        for format in [Format::Flatbuffer, Format::Json, Format::Text] {
            let original = written(&graph(name), format);
            for _ in 0..150 {
                let mut bytes = original.clone();
                let [to, from] = [(); 2].map(|()| random.usize(..bytes.len()));
                bytes[to] = if random.bool() { random.u8(..) } else { bytes[from] };
                let (Ok(graph), mut again) = (read(bytes), vec![]) else { continue };
                if graph.write(&mut again, Format::Flatbuffer).is_ok() {
                    read(again).unwrap();
                    survivors += 1;
                }
            }
        }
    }
    assert!(survivors > 100, "{survivors}");
}

#[test]
fn what_the_fuzzers_found_is_refused() {
    let found = fs::read_dir(in_repository("tests/found_by_fuzzing")).unwrap();
    for path in found.map(|entry| entry.unwrap().path()) {
        let error = match path.extension().unwrap().to_str().unwrap() {
            "npy" | "pb" => Tensor::load(&path).err(),
            "npz" => tosalize::load_npz(&path).err(),
            _ => tosalize::legalize(&path, &Options::default()).err(),
        };
        assert_eq!(error.as_ref().and_then(|error| error.path()), Some(&*path));
    }
}

#[test]
fn a_slip_in_the_text_form_is_named() {
    for (body, cause) in [
        ("tosa.abs(%x) : f32[3] return %x o, %y o", "two different tensors are named \"o\""),
        ("tosa.abs(%x) : f32[3] return %x \"\", %y \"\"", "a name of its own"),
        ("tosa.abs(%x) axis=0 : f32[3] return %y y", "not \"axis\""),
        ("tosa.sqrt(%x) : f32[3] return %y y", "not \"sqrt\""),
        ("tosa.clamp(%x) min_val=0 max_val=6 : f32[3] return %y y", "min_val"),
    ] {
        assert_says(read(format!("graph(%x x: f32[3]) {{ %y = {body} }}")).unwrap_err(), &[cause]);
    }
}
