//! The habits of the program: streams, exit status, and files that appear whole or not at all.

use std::fs;
use std::process::{Command, Output, Stdio};

use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tosalize::{Format, Options, Tensor, load_npz, save_npz};

use crate::{GRAPHS, assert_says, graph_file, in_repository, named};

const PROGRAM: &str = env!("CARGO_BIN_EXE_tosalize");

/// A folder that holds a copy of each test graph.
pub struct Folder(pub TempDir);

pub struct Finished {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        for name in GRAPHS {
            fs::copy(graph_file(name), folder.0.path().join(format!("{name}.txt"))).unwrap();
        }
        folder
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        self.command(line).output().unwrap().into()
    }

    pub fn json(&self, line: &str) -> Json {
        serde_json::from_str(&self.run(line).out).unwrap()
    }

    fn new_files(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count() - GRAPHS.len()
    }

    /// A short file whose TOSA JSON is long.
    fn add_large_graph(&self) {
        let text = "graph() { %0 = const [1] : i8[1000, 1000, 1000] return %0 y }";
        fs::write(self.0.path().join("large.txt"), text).unwrap();
    }
}

impl From<Output> for Finished {
    fn from(Output { status, stdout, stderr }: Output) -> Finished {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Finished { status: status.code().unwrap(), out, err }
    }
}

#[test]
fn results_go_to_standard_output_and_the_rest_to_standard_error() {
    let folder = Folder::new();
    assert_eq!(folder.json("legalize integer.txt")["regions"][0]["name"], "main");
    let written = folder.run("legalize integer.txt -o g.tosa");
    assert_eq!((written.status, &*written.out), (0, ""));
    assert_eq!(written.err, "wrote g.tosa: TOSA 1.0, 5 operators\n");
    assert_eq!(folder.run("legalize integer.txt -o g.tosa --quiet").err, "");
}

#[test]
fn the_format_follows_the_extension_unless_it_is_given() {
    let folder = Folder::new();
    let cases = [
        ("g.json", "{"),
        ("g.MLIR", "module"),
        ("g.txt", "graph("),
        ("g.dot", "digraph"),
        ("g.out --format mlir", "module"),
    ];
    for (output, start) in cases {
        assert_eq!(folder.run(&format!("legalize integer.txt -o {output}")).status, 0);
        let path = folder.0.path().join(output.split(' ').next().unwrap());
        assert!(fs::read_to_string(path).unwrap().starts_with(start), "{output}");
    }
}

#[test]
fn wrong_usage_has_status_2_and_a_refusal_status_1() {
    let cases = [
        ("legalize integer.txt -o g.png", 2, "--format"),
        ("legalize integer.txt --dim n", 2, "NAME=N"),
        ("legalize integer.txt --dim n=1 --dim n=2", 2, "two values"),
        ("legalize integer.txt --profile gpu", 2, "pro-int, pro-fp"),
        ("run integer.txt --threads 0", 2, "--threads"),
        ("run integer.txt -o y.npy", 2, ".npz"),
        ("run integer.txt -o ./integer.txt", 2, "would be lost"),
        ("legalize integer.txt --format dot -o integer.txt", 2, "would be lost"),
        ("legalize absent.onnx", 1, "absent.onnx"),
        ("legalize . -o g.tosa", 1, "is a folder"),
        ("legalize integer.txt -o absent/g.tosa", 1, "absent/g.tosa"),
        ("legalize integer.txt --dim n=1", 1, "--dim"),
        ("run integer.txt", 1, "--inputs"),
    ];
    let folder = Folder::new();
    for (line, status, hint) in cases {
        let finished = folder.run(line);
        assert_eq!((finished.status, &*finished.out), (status, ""), "{line}");
        assert_says(finished.err, &["error:", hint]);
    }
    assert_eq!(folder.new_files(), 0);
}

#[test]
fn verify_gives_the_needs_and_the_verdict() {
    let folder = Folder::new();
    let legal = folder.run("verify control_flow.txt");
    assert_eq!(legal.out, "profiles: pro-int, pro-fp\nextensions: controlflow\nlevel: 8k\n");
    assert_eq!(legal.status, 0);
    let line = "verify control_flow.txt --profile pro-int,PRO_FP --json";
    assert_eq!(folder.run(line).status, 1);
    assert_eq!(folder.json(line)["violations"][1]["node"], "branch");
}

#[test]
fn run_prints_a_summary_or_writes_an_archive() {
    let folder = Folder::new();
    let inputs = named([("x", Tensor::new(&[2], [1f64, 2.0]))]);
    save_npz(folder.0.path().join("x.npz"), &inputs).unwrap();
    let printed = folder.run("run variables.txt --inputs x.npz");
    assert_eq!(printed.out, "\"y\": f32[2] [11.0, 22.0]\n  min 11, mean 16.5, max 22\n");
    assert_says(printed.err, &["note:", "rounded to f32"]);
    folder.run("run variables.txt --inputs x.npz -o y.npz");
    let outputs = load_npz(folder.0.path().join("y.npz")).unwrap();
    assert_eq!(outputs["y"].to_vec(), Some(vec![11f32, 22.0]));
}

#[test]
fn bench_makes_up_inputs_and_reports_the_median() {
    let result = Folder::new().json("bench integer.txt --json --breakdown --threads 1");
    assert!(result["median_ms"].as_f64().unwrap() >= result["min_ms"].as_f64().unwrap());
    assert_ne!(result["steps"], json!([]));
}

#[test]
fn the_version_and_the_completions_are_printed() {
    let folder = Folder::new();
    assert_eq!(folder.run("--version").out, format!("tosalize {}\n", env!("CARGO_PKG_VERSION")));
    assert_says(folder.run("completions bash").out, &["--output-node"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::new();
    folder.add_large_graph();
    let mut command = folder.command("legalize large.txt");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let finished = Finished::from(child.wait_with_output().unwrap());
    assert_eq!((finished.status, &*finished.err), (0, ""));
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_leaves_the_existing_file_as_it_was() {
    let folder = Folder::new();
    folder.add_large_graph();
    fs::write(folder.0.path().join("g.json"), "earlier").unwrap();
    let script = "ulimit -f 100; exec \"$0\" legalize large.txt -o g.json";
    let output = Command::new("sh").args(["-c", script, PROGRAM]).current_dir(&folder.0).output();
    let finished = Finished::from(output.unwrap());
    assert_eq!(finished.status, 1);
    assert_says(finished.err, &["g.json"]);
    assert_eq!(fs::read_to_string(folder.0.path().join("g.json")).unwrap(), "earlier");
    assert_eq!(folder.new_files(), 2);
}

#[cfg(unix)]
#[test]
fn ctrl_c_or_a_hangup_leaves_no_file() {
    use std::os::unix::process::ExitStatusExt;

    for (name, number) in [("INT", 2), ("HUP", 1), ("TERM", 15)] {
        let folder = Folder::new();
        assert_eq!(signalled_while_writing(&folder, libc::SIG_DFL, name).signal(), Some(number));
        assert_eq!(folder.new_files(), 1);
    }
}

#[cfg(unix)]
#[test]
fn a_hangup_under_nohup_is_ignored() {
    let folder = Folder::new();
    assert!(signalled_while_writing(&folder, libc::SIG_IGN, "HUP").success());
    assert!(folder.0.path().join("g.json").exists());
}

#[cfg(unix)]
fn signalled_while_writing(
    folder: &Folder,
    on_hangup: libc::sighandler_t,
    signal: &str,
) -> std::process::ExitStatus {
    use std::os::unix::process::CommandExt;

    folder.add_large_graph();
    let mut command = folder.command("legalize large.txt -o g.json");
    // SAFETY: `signal` may be called between fork and exec.
    unsafe {
        command.pre_exec(move || {
            libc::signal(libc::SIGHUP, on_hangup);
            Ok(())
        })
    };
    let mut child = command.spawn().unwrap();
    while folder.new_files() == 1 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    let script = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    child.wait().unwrap()
}

#[cfg(target_os = "linux")]
#[test]
fn the_log_behind_standard_output_is_not_replaced() {
    let folder = Folder::new();
    let script =
        "echo first > log; exec \"$0\" legalize integer.txt --format dot -o /dev/stdout >> log";
    Command::new("sh").args(["-c", script, PROGRAM]).current_dir(&folder.0).output().unwrap();
    assert!(fs::read_to_string(folder.0.path().join("log")).unwrap().starts_with("first\ndigraph"));
}

#[test]
fn a_dash_is_standard_output() {
    let folder = Folder::new();
    assert_eq!(folder.json("legalize integer.txt -o -")["regions"][0]["name"], "main");
    fs::write(folder.0.path().join("k.txt"), "graph() { %0 = const [7] : i8[] return %0 y }")
        .unwrap();
    let archive = folder.command("run k.txt -o -").output().unwrap().stdout;
    assert_eq!(folder.new_files(), 1);
    fs::write(folder.0.path().join("y.npz"), archive).unwrap();
    assert_eq!(load_npz(folder.0.path().join("y.npz")).unwrap()["y"].to_f64(), [7.0]);
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = Folder::new();
    let path = folder.0.path().join("dynamic.txt");
    let mut permissions = fs::metadata(&path).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions).unwrap();
    assert_says(folder.run("legalize integer.txt -o dynamic.txt").err, &["read-only"]);
    assert_eq!(fs::read(path).unwrap(), fs::read(graph_file("dynamic")).unwrap());
}

#[test]
fn the_variables_beside_a_job_are_not_replaced() {
    let folder = Folder::new();
    let path = |name: &str| folder.0.path().join(name);
    for name in ["oneflow.json", "variables.npz"] {
        fs::copy(in_repository("examples/block").join(name), path(name)).unwrap();
    }
    let before = fs::read(path("variables.npz")).unwrap();
    for command in ["legalize --format json", "run"] {
        let finished = folder.run(&format!("{command} oneflow.json -o variables.npz"));
        assert_says(finished.err, &["is an input, and would be lost"]);
    }
    let graph = tosalize::legalize(path("oneflow.json"), &Options::default()).unwrap();
    assert_says(graph.save_as(path("variables.npz"), Format::Json).unwrap_err(), &["weights"]);
    assert_eq!(fs::read(path("variables.npz")).unwrap(), before);
}

#[test]
fn a_tensor_that_no_memory_holds_is_refused() {
    let folder = Folder::new();
    let vast = "f32[100000, 100000, 100000]";
    let constant = format!("graph() {{ %0 = const [1] : {vast} return %0 y }}");
    fs::write(folder.0.path().join("constant.txt"), constant).unwrap();
    fs::write(folder.0.path().join("input.txt"), format!("graph(%0 x: {vast}) {{ return %0 x }}"))
        .unwrap();
    for line in ["run constant.txt --reference", "run constant.txt", "bench input.txt"] {
        let finished = folder.run(&format!("{line} --level none"));
        assert_eq!(finished.status, 1);
        assert_says(finished.err, &["not enough memory"]);
    }
}

#[test]
fn a_check_of_no_outputs_fails() {
    let folder = Folder::new();
    fs::write(folder.0.path().join("none.txt"), "graph() { return }").unwrap();
    save_npz(folder.0.path().join("none.npz"), &named([])).unwrap();
    let finished = folder.run("check none.txt --expected none.npz");
    assert_eq!(finished.status, 1);
    assert_says(finished.err, &["nothing was checked"]);
}
