//! The verdicts of `verify`, and the targets that `legalize` holds a graph to.

use tosalize::Feature::*;
use tosalize::{ErrorKind, Level, Model, Options, Target, VerifyReport};

use crate::{assert_says, graph, graph_file};

fn verified(text: &str, target: &Target) -> VerifyReport {
    tosalize::verify(Model::from_bytes(text), target).unwrap()
}

#[test]
fn a_graph_knows_what_it_needs() {
    let needs = |name| Vec::from_iter(graph(name).verify(&Target::default()).needs.features);
    assert_eq!(needs("convolution"), [ProFp]);
    assert_eq!(needs("integer"), [ProInt, Int16, Int4, DoubleRound]);
    assert_eq!(needs("small_floats"), [ProFp, Bf16, Fp8E4M3, Fp8E5M2]);
    assert_eq!(needs("control_flow"), [ProInt, ProFp, ControlFlow]);
    assert_eq!(needs("variables"), [ProFp, Variable]);
    assert_eq!(needs("dynamic"), [ProFp, Shape]);
}

#[test]
fn every_violation_is_listed_with_its_node_operator_and_rule() {
    let text = r#"graph(%0 "x": f32[2, 3], %1 "n": i8[2]) {
      %2 = tosa.reduce_sum(%0) axis=2 : f32[2, 1] @ "a"
      %3 = tosa.add(%1, %1) : i8[2] @ "b"
      %4 = tosa.transpose(%0) perms=[1,0] : f32[2, 3] @ "c"
      %5 = tosa.variable_read() name="v" : f32[2] @ "d"
      return %2 "y"
    }"#;
    let found = verified(text, &Target::default()).violations;
    let expected = [
        "node \"a\": REDUCE_SUM: axis 2 is not an axis of f32[2, 3]",
        "node \"b\": ADD: TOSA 1.0 does not support it on the types [i8]",
        "node \"c\": TRANSPOSE: the output is f32[2, 3], and must have the shape [3, 2]",
        "node \"d\": VARIABLE_READ: \"v\" is not declared",
    ];
    assert_eq!(found.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
}

#[test]
fn the_level_limits_the_rank() {
    let (text, mut target) = ("graph(%0 x: f32[1,1,1,1,1,1,2]) { return %0 y }", Target::default());
    assert_says(&verified(text, &target).violations[0], &["rank is 7", "level 8k"]);
    target.level = Level::None;
    let report = verified(text, &target);
    assert_eq!((report.violations.len(), report.needs.level), (0, Level::None));
}

#[test]
fn a_refusal_names_the_nodes_that_need_more_than_the_target_has() {
    let mut options = Options::default();
    options.target = Target::with_only([ProInt, Int16, Int4]);
    let error = tosalize::legalize(graph_file("integer"), &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(error.problems().iter().map(|p| p.node()).collect::<Vec<_>>(), [Some("rescale")]);
    assert_says(error, &["integer.txt", "RESCALE", "doubleround"]);
}

#[test]
fn a_check_or_an_attribute_that_means_nothing_is_refused() {
    for (line, cause) in [
        (r#"check nn.add(%x, %x) wide=["u64","u64"]"#, "cannot widen i8[2] to u64"),
        (r#"check nn.add(%x, %x) wide=["i8"]"#, "one wide type for each operand"),
        ("check nn.iota() length=100000000000 wide=[]", "repeats only arithmetic"),
        (r#"%y = nn.abs(%x) mode="fast" : i8[2]"#, "an attribute of nn.abs, not \"mode\""),
        ("%y = nn.reverse(%x) axis=0 twice=true : i8[2]", "not \"twice\""),
    ] {
        let text = format!("graph(%x x: i8[2]) {{ {line} return %x x }}");
        crate::assert_says(crate::read(text).unwrap_err(), &[cause]);
    }
}
