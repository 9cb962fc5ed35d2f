//! The files in `tests/released` open whole, and give the values that the release gave.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};
use tosalize::{ErrorKind, Format, Graph, Options, RunOptions, Tensor, Tensors};
use tosalize::{load_npz, save_npz};

use crate::{in_repository, named, written};

const WRITTEN: [&str; 3] = ["written.tosa", "written.json", "written.txt"];

fn folder(name: &str) -> PathBuf {
    in_repository("tests/released/graphs").join(name)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

fn graph_files(name: &str) -> Vec<PathBuf> {
    let mut files = entries(&folder(name));
    files.retain(|path| path.extension().is_some_and(|extension| extension != "npz"));
    assert!(!files.is_empty(), "{name} has no graph");
    files
}

fn open(path: &Path) -> Graph {
    let mut options = Options::default();
    options.dynamic = path.parent().unwrap().ends_with("nn_open_sizes");
    tosalize::legalize(path, &options).unwrap_or_else(|error| panic!("{error}"))
}

fn both_engines() -> [RunOptions; 2] {
    [false, true].map(|reference| {
        let mut options = RunOptions::default();
        options.reference = reference;
        options.custom_kernel("com.example", "Offset", |inputs, offsets| {
            let values = inputs[0].to_vec::<i32>().ok_or("not i32")?.into_iter().zip(offsets);
            Ok(vec![Tensor::new(&[2], values.map(|(x, &offset)| x + i32::from(offset)))?])
        });
        options
    })
}

/// The recorded outputs have been through an archive, which has no type for i4, i48 and fp8.
fn as_archived(tensors: &Tensors) -> Tensors {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("outputs.npz");
    save_npz(&path, tensors).unwrap();
    load_npz(path).unwrap()
}

/// The order of a float sum is not promised, and depends on the machine. Integers are exact.
fn agrees(found: &Tensor, expected: &Tensor) -> bool {
    let is_close = |(a, b): (f64, f64)| match b.is_finite() {
        true => (a - b).abs() <= 1e-5 * b.abs() + 1e-6,
        false => a == b || a.is_nan() && b.is_nan(),
    };
    let are_close = || found.to_f64().into_iter().zip(expected.to_f64()).all(is_close);
    (found.dtype(), found.shape()) == (expected.dtype(), expected.shape())
        && (found.bytes() == expected.bytes() || found.dtype().is_float() && are_close())
}

fn assert_computes(name: &str, inputs: &Tensors, expected: &Tensors) {
    for path in graph_files(name) {
        let graph = open(&path);
        for options in both_engines() {
            let run = format!("{}, reference: {}", path.display(), options.reference);
            let found =
                graph.run(inputs, &options).unwrap_or_else(|error| panic!("{run}: {error}"));
            assert!(found.keys().eq(expected.keys()), "{run} gives {:?}", found.keys());
            for (output, found) in as_archived(&found) {
                let expected = &expected[&output];
                assert!(agrees(&found, expected), "{run}: {output} is {found:?}, not {expected:?}");
            }
        }
    }
}

/// What values do not show: the version, the order of the ports, attributes and source nodes. The
/// names of inner tensors and regions, and the order of operators, are the writer's to choose.
fn contents(document: &[u8], file: &str) -> Vec<String> {
    // The text form declares no version, and gives no source node for a list of sizes.
    let is_text = file.ends_with(".txt");
    let document: Json = serde_json::from_slice(document).unwrap();
    let main = &document["regions"][0]["blocks"][0];
    let version = (!is_text).then_some(&document["version"]);
    let mut contents = vec![json!([version, main["inputs"], main["outputs"]])];
    for region in document["regions"].as_array().unwrap() {
        for operator in region["blocks"][0]["operators"].as_array().unwrap() {
            let mut attributes = operator["attribute"].as_object().unwrap().clone();
            attributes.retain(|name, _| !name.ends_with("_graph"));
            let is_size =
                operator["op"].as_str().unwrap().ends_with("_SHAPE") || operator["op"] == "DIM";
            let location = (!(is_text && is_size)).then_some(&operator["location"]["text"]);
            let node = location.filter(|&text| *text != operator["outputs"][0]);
            contents.push(json!([operator["op"], operator["attribute_type"], attributes, node]));
        }
    }
    let mut lines: Vec<_> = contents.iter().map(Json::to_string).collect();
    lines.sort();
    lines
}

fn assert_nothing_is_lost(name: &str) {
    let released = fs::read(folder(name).join("written.json")).unwrap();
    for file in WRITTEN {
        let rewritten = written(&open(&folder(name).join(file)), Format::Json);
        assert_eq!(contents(&rewritten, file), contents(&released, file), "{name}/{file}");
    }
}

fn assert_opens_whole(name: &str) {
    let archive = |file| load_npz(folder(name).join(file)).unwrap();
    assert_computes(name, &archive("inputs.npz"), &archive("outputs.npz"));
    if folder(name).join("written.json").exists() {
        assert_nothing_is_lost(name);
    }
}

macro_rules! graphs {
    ($($name:ident)+) => {
        const GRAPHS: &[&str] = &["tosa_custom", $(stringify!($name)),+];
        $(#[test]
        fn $name() {
            assert_opens_whole(stringify!($name));
        })+
    };
}

graphs! {
    lowered_checks nn_checks nn_floats nn_integers nn_movement nn_open_sizes nn_products
    nn_quantized nn_reductions nn_regions nn_rescale_operands nn_table nn_types nn_unusual_checks
    nn_wide_types nn_windows spelling tiny_cnn tosa_checks tosa_control_flow tosa_floats
    tosa_integers tosa_movement tosa_open_sizes tosa_shapes tosa_small_floats tosa_variables
    tosa_wide_and_narrow tosa_windows
}

/// The program cannot run it, so it has no archives.
#[test]
fn tosa_custom() {
    let [x, y] = [[1, 2], [6, 36]].map(|values| Tensor::new(&[2], values));
    assert_computes("tosa_custom", &named([("x", x)]), &named([("y", y)]));
    assert_nothing_is_lost("tosa_custom");
}

/// A check or an assumption that was dropped would change no value.
#[test]
fn checks_and_assumptions_still_stop_a_run() {
    let ones = |shape: &[usize]| Tensor::new(shape, vec![1f32; shape.iter().product()]);
    let cases = [
        ("nn_checks", named([("x", Tensor::new(&[2], [100_000, 1]))]), ErrorKind::Undefined),
        ("nn_checks", named([("y", Tensor::new(&[2], [i32::MAX, 1]))]), ErrorKind::Undefined),
        ("nn_checks", named([("u", Tensor::new(&[2], [u32::MAX, 1]))]), ErrorKind::Undefined),
        ("nn_open_sizes", named([("x", ones(&[5, 2]))]), ErrorKind::Argument),
        ("nn_open_sizes", named([("x", ones(&[8, 2]))]), ErrorKind::Argument),
        (
            "tosa_open_sizes",
            named([("x", ones(&[5, 6])), ("y", ones(&[5, 6]))]),
            ErrorKind::Argument,
        ),
        ("tosa_shapes", named([("y", ones(&[4]))]), ErrorKind::Argument),
    ];
    for (name, changed, kind) in cases {
        let mut inputs = load_npz(folder(name).join("inputs.npz")).unwrap();
        inputs.extend(changed);
        for path in graph_files(name) {
            let outcome = open(&path).run(&inputs, &RunOptions::default());
            assert_eq!(outcome.err().map(|error| error.kind()), Some(kind), "{}", path.display());
        }
    }
}

#[test]
fn no_file_is_changed_dropped_or_untested() {
    // FNV-1a, which unlike the standard library's hashers is the same in every release of Rust.
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let mut folders: Vec<_> = GRAPHS.iter().map(|name| folder(name)).collect();
    folders.sort();
    assert_eq!(entries(&folder("")), folders);
    let files = folders.iter().flat_map(|folder| entries(folder));
    let digest = files.flat_map(|path| fs::read(path).unwrap()).fold(0xcbf2_9ce4_8422_2325, step);
    assert_eq!(digest, 0x0bd1_abad_823f_6645, "restore tests/released/graphs from version control");
}
