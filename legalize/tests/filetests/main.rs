//! Tests of the passes, from text to text. Each folder is named after a pass, and each `.txt` in it
//! is one [`Case`]. What the pass makes of it is kept as a snapshot beside it.
//!
//! A snapshot only shows change. So each graph is also run before the pass, after it, and as the
//! TOSA graph that all the passes make of it, and the three results must agree.

mod case;
mod meaning;
mod values;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use case::Case;
use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::verify::verify_nn;
use tosalize_dialects::{Diagnostic, Graph};
use tosalize_legalize::{Outcome, PIPELINE, legalize, passes};

/// The builder's own rewrites, which every graph goes through first.
const BUILDER: &str = "builder";

macro_rules! folders {
    ($($pass:ident),* $(,)?) => {
        const FOLDERS: &[&str] = &[$(stringify!($pass)),*];
        $(#[test]
        fn $pass() {
            check_folder(stringify!($pass));
        })*
    };
}

folders![
    builder,
    fit_regions,
    batch_norm,
    fold_into_convolutions,
    nchw_to_nhwc,
    quantization,
    fit_integers,
    decompose,
    float_math,
    wide_integers,
    narrow,
    sizes,
    signedness,
    fit_shapes,
    fit_device,
    widen,
    lower,
];

#[test]
fn every_pass_has_a_folder() {
    let passes = PIPELINE.iter().map(|(name, _)| *name);
    assert_eq!(FOLDERS, [BUILDER].into_iter().chain(passes).collect::<Vec<_>>());
}

fn check_folder(pass: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/filetests").join(pass);
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> = files.filter(|path| path.extension().unwrap() == "txt").collect();
    files.sort();
    assert!(!files.is_empty(), "{pass} has no cases");
    for path in files {
        println!("{}", path.display());
        let source = fs::read_to_string(&path).unwrap();
        let result = check(&Case::parse(&source, pass));
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path(&folder);
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        let name = path.file_stem().unwrap().to_str().unwrap();
        settings.bind(|| insta::assert_snapshot!(name, format!("{source}\n{result}")));
    }
}

/// Runs the case, and gives the text of its snapshot.
fn check(case: &Case) -> String {
    assert_eq!(verify_nn(&case.graph), Ok(()));
    let built = passes::normalize(&case.graph, &case.settings).unwrap();
    if case.is_refused {
        let problems = legalize(built, &case.settings).expect_err("it is to be refused");
        return problems.iter().map(|problem| format!("refused: {problem}\n")).collect();
    }
    let result = apply_passes(case, built.clone()).unwrap_or_else(fail);
    let legal = legalize(built, &case.settings).unwrap_or_else(fail);

    let inputs = case.inputs();
    let before = meaning::run(&case.with_sizes(&case.graph), &inputs).unwrap();
    case.assert_expected(&before);
    case.assert_computes(&result, &inputs, &before, "after the pass");
    case.assert_computes(&legal, &inputs, &before, "as TOSA");

    let text = Text(&result, Constants::Digests).to_string();
    let body = if case.shows_counts { operator_counts(&text) } else { text };
    format!("; after {}\n{body}", case.passes.join(", "))
}

fn apply_passes(case: &Case, mut graph: Graph) -> Outcome<Graph> {
    for name in case.passes.iter().filter(|name| **name != BUILDER) {
        let (_, pass) = PIPELINE.iter().find(|(known, _)| known == name).expect("a pass");
        graph = pass(graph, &case.settings)?;
        assert_eq!(verify_nn(&graph), Ok(()), "after {name}");
    }
    Ok(graph.pruned())
}

fn fail(problems: Vec<Diagnostic>) -> Graph {
    panic!("{}", problems.iter().map(|problem| format!("{problem}\n")).collect::<String>())
}

fn operator_counts(text: &str) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for line in text.lines() {
        let operator = line.split_once(" = ").and_then(|(_, rest)| rest.split_once('('));
        operator.into_iter().for_each(|(name, _)| *counts.entry(name).or_default() += 1);
    }
    counts.iter().map(|(name, count)| format!("{count} {name}\n")).collect()
}
