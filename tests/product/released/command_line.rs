//! Every released command, flag and value is still accepted, and every key is still printed.

use std::fs;

use tosalize::{Tensor, save_npz};

use crate::cli::Folder;
use crate::{in_repository, named};

const TARGET_FLAGS: &[&str] = &[
    "--profile pro-int,pro-fp --profile PRO_FP",
    "--extension int16,int4,bf16,fp8e4m3,fp8e5m2,fft,variable,controlflow,dynamic",
    "--extension doubleround,inexactround,shape --extension EXT-INT16,tosa-ext-fft",
    "--level 8k",
    "--level 8K",
    "--level none",
];

const MODEL_FLAGS: &[&str] = &[
    "--dim n=1 --dim m=2",
    "--shape x=1x2 --shape scalar=",
    "--bind x=x.npy --bind y=x.npy",
    "--output-node a --output-node b",
    "--weights x.npz",
    "--dynamic",
    "--no-optimize",
    "--io-layout source",
    "--io-layout nhwc",
    "--quantized-io",
    "--dump-passes passes",
];

const EXECUTION_FLAGS: &[&str] = &[
    "--inputs x.npz",
    "--input x=x.npy --input y=x.npy",
    "--reference",
    "--threads 1",
    "--threads 1024",
];

const LEGALIZE_FLAGS: &[&str] = &[
    "-o g.tosa",
    "-o g.json",
    "-o g.mlir",
    "-o g.txt",
    "--output g.dot",
    "--format json",
    "--format flatbuffer",
    "--format mlir",
    "--format text",
    "--format outline",
    "--format dot",
];
const RUN_FLAGS: &[&str] = &["-o y.npz", "--output y.npz"];
const BENCH_FLAGS: &[&str] = &["--json --breakdown"];
const CHECK_FLAGS: &[&str] = &["--expected x.npz --seed 18446744073709551615 --rtol 0 --atol 1e-3"];
const INSPECT_FLAGS: &[&str] = &["--shapes --json", "--plan"];

const COMMANDS: [(&str, &[&[&str]]); 6] = [
    ("legalize", &[LEGALIZE_FLAGS, MODEL_FLAGS, TARGET_FLAGS]),
    ("run", &[RUN_FLAGS, EXECUTION_FLAGS, MODEL_FLAGS, TARGET_FLAGS]),
    ("bench", &[BENCH_FLAGS, EXECUTION_FLAGS, MODEL_FLAGS, TARGET_FLAGS]),
    ("check", &[CHECK_FLAGS, EXECUTION_FLAGS, MODEL_FLAGS, TARGET_FLAGS]),
    ("inspect", &[INSPECT_FLAGS, MODEL_FLAGS, TARGET_FLAGS]),
    ("verify", &[&["--json"], TARGET_FLAGS]),
];

/// A command that gets as far as missing its model has taken all of its flags.
#[test]
fn every_flag_and_value_is_accepted() {
    let folder = Folder::new();
    let path = |name| folder.0.path().join(name);
    save_npz(path("x.npz"), &named([("x", Tensor::new(&[1], [1f32]))])).unwrap();
    fs::copy(in_repository("tests/released/image.npy"), path("x.npy")).unwrap();
    for (command, groups) in COMMANDS {
        for flags in groups.concat().iter().chain(&["-q", "--quiet"]) {
            let line = format!("{command} absent.onnx {flags}");
            let finished = folder.run(&line);
            let misses_model = finished.status == 1 && finished.err.contains("absent.onnx");
            assert!(misses_model, "{line}: {}", finished.err);
        }
    }
}

#[test]
fn flags_keep_their_effects() {
    let text = "legalize m.onnx --format text";
    let cases = [
        (text, "--dim batch=2", 0, r#""image": f32[2, 3, 16, 16]"#),
        (text, "--shape image=3x3x16x16", 0, r#""image": f32[3, 3, 16, 16]"#),
        (text, "--dynamic", 0, r#""image": f32[batch, 3, 16, 16]"#),
        (text, "--dim batch=1 --io-layout nhwc", 0, r#""image": f32[1, 16, 16, 3]"#),
        (text, "--dim batch=1 --output-node pooled", 0, r#""pooled""#),
        (text, "--dim batch=1 --no-optimize", 0, r#"@ "norm""#),
        (text, "--bind image=x.npy", 0, "graph() {"),
        (text, "--dim batch=1 --profile pro-fp", 0, "tosa.conv2d"),
        (text, "--dim batch=1 --profile pro-int", 1, ""),
        (text, "--dim batch=1000000 --level none", 0, "f32[1000000, 10]"),
        (text, "--dim batch=1000000", 1, ""),
        (text, "--dim batch", 2, ""),
        (text, "", 1, ""),
        ("legalize integer.txt", "", 0, r#""regions""#),
        ("legalize integer.txt", "--format mlir", 0, r#""tosa.conv2d""#),
        ("legalize integer.txt", "--format dot", 0, "digraph"),
        ("run m.onnx", "--input image=x.npy -o y.npz", 0, ""),
        ("check m.onnx", "--input image=x.npy --expected y.npz", 0, "scores"),
        ("verify control_flow.txt", "--extension controlflow", 0, ""),
        ("verify control_flow.txt", "--extension fft", 1, ""),
    ];
    let folder = Folder::new();
    for (from, to) in [("examples/tiny_cnn.onnx", "m.onnx"), ("tests/released/image.npy", "x.npy")]
    {
        fs::copy(in_repository(from), folder.0.path().join(to)).unwrap();
    }
    for (command, flags, status, printed) in cases {
        let line = format!("{command} {flags}");
        let finished = folder.run(line.trim_end());
        assert_eq!(finished.status, status, "{line}: {}", finished.err);
        assert!(finished.out.contains(printed), "{line} lacks {printed}: {}", finished.out);
    }
}

#[test]
fn help_the_version_and_completions_are_printed() {
    let commands = COMMANDS.iter().map(|(command, _)| command).chain(&["completions"]);
    let help = commands
        .flat_map(|name| [format!("help {name}"), format!("{name} -h"), format!("{name} --help")]);
    let shells = ["bash", "elvish", "fish", "powershell", "zsh", "zsh -q", "zsh --quiet"];
    let completions = shells.map(|shell| format!("completions {shell}"));
    let others = ["help", "-h", "--help", "-V", "--version", "-q help", "--quiet help"];
    let folder = Folder::new();
    for line in help.chain(completions).chain(others.map(String::from)) {
        let finished = folder.run(&line);
        assert!(finished.status == 0 && !finished.out.is_empty(), "{line}: {}", finished.err);
    }
}

#[test]
fn json_output_keeps_its_keys() {
    let summary = "inputs/0/name inputs/0/dtype inputs/0/shape outputs/0/name operators \
                   weight_bytes multiply_accumulates open_sizes assumptions legalizable problems";
    let cases = [
        ("inspect integer.txt", summary),
        ("inspect integer.txt", "tosa_operators profiles extensions level quantization notes"),
        ("inspect integer.txt --shapes", "tensors/0/name tensors/0/dtype tensors/0/shape"),
        (
            "inspect integer.txt --profile pro-fp",
            "problems/0/node problems/0/operator problems/0/message problems/0/remedy",
        ),
        ("verify integer.txt", "legal violations profiles extensions level"),
        (
            "verify integer.txt --profile pro-fp",
            "violations/0/node violations/0/operator violations/0/message violations/0/remedy",
        ),
        (
            "bench integer.txt --breakdown --threads 1",
            "median_ms min_ms max_ms runs steps/0/kernel steps/0/detail steps/0/node steps/0/ms",
        ),
    ];
    let folder = Folder::new();
    for (line, keys) in cases {
        let printed = folder.json(&format!("{line} --json"));
        for key in keys.split(' ') {
            assert!(printed.pointer(&format!("/{key}")).is_some(), "{line} lacks {key}: {printed}");
        }
    }
}
