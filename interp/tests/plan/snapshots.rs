//! What the planner makes of small graphs.

use tosalize_dialects::text;
use tosalize_dialects::tosa::Target;
use tosalize_dialects::verify::verify_tosa;
use tosalize_interp::plan::{Isa, Options, Plan, Threads};

const CHAIN: &str = r#"graph(%x "x": f32[n, 10]) {
  %e = tosa.exp(%x) : f32[n, 10]
  %y = tosa.abs(%e) : f32[n, 10]
  return %y "y"
}"#;

fn snapshot_with(name: &str, source: &str, fuse: bool) {
    let graph = text::parse(source).unwrap();
    let violations = verify_tosa(&graph, Target::ANY).violations;
    assert!(violations.is_empty(), "{violations:?}");
    // Every machine has the last instruction set, so the plans are the same on all.
    let isa = Isa::available().pop().unwrap();
    let plan = Plan::with_options(&graph, Options { fuse, isa }, &mut Threads::borrowed()).unwrap();
    insta::with_settings!({snapshot_path => "../../../snapshots/plan", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, format!("{source}\n\n{plan}"));
    });
}

fn snapshot(name: &str, source: &str) {
    snapshot_with(name, source, true);
}

#[test]
fn an_unfused_chain_allocates_and_frees_its_intermediate() {
    snapshot_with("chain_unfused", CHAIN, false);
}

#[test]
fn a_fused_chain_is_one_loop() {
    snapshot("chain_fused", CHAIN);
}

#[test]
fn reshape_and_expand_dims_are_views() {
    snapshot(
        "view_reshape",
        r#"graph(%x "x": f32[n, 10]) {
  %split = dims [n, 2, 5] : shape[3]
  %reshaped = tosa.reshape(%x, %split) : f32[n, 2, 5]
  %expand = dims [n, 2, 1, 5] : shape[4]
  %expanded = tosa.reshape(%reshaped, %expand) : f32[n, 2, 1, 5]
  %y = tosa.exp(%expanded) : f32[n, 2, 1, 5]
  return %y "y", %reshaped "reshaped"
}"#,
    );
}

#[test]
fn transpose_and_reverse_are_views() {
    snapshot(
        "view_transpose",
        r#"graph(%x "x": f32[n, 10]) {
  %transposed = tosa.transpose(%x) perms=[1, 0] : f32[10, n]
  %reversed = tosa.reverse(%transposed) axis=0 : f32[10, n]
  %y = tosa.exp(%reversed) : f32[10, n]
  return %y "y"
}"#,
    );
}

#[test]
fn the_slices_of_a_split_are_views() {
    snapshot(
        "view_split",
        r#"graph(%x "x": f32[n, 10]) {
  %half = dims [n, 5] : shape[2]
  %first = dims [0, 0] : shape[2]
  %second = dims [0, 5] : shape[2]
  %a = tosa.slice(%x, %first, %half) : f32[n, 5]
  %b = tosa.slice(%x, %second, %half) : f32[n, 5]
  %y = tosa.add(%a, %b) : f32[n, 5]
  return %y "y"
}"#,
    );
}

#[test]
fn broadcasts_and_splats_are_zero_strides() {
    snapshot(
        "view_broadcast",
        r#"graph(%x "x": f32[4, 10], %row "row": f32[1, 10], %column "column": f32[4, 1]) {
  %times = dims [1, 10] : shape[2]
  %tiled = tosa.tile(%column, %times) : f32[4, 10]
  %splat = const [2.0] : f32[4, 10]
  %a = tosa.add(%x, %row) : f32[4, 10]
  %b = tosa.sub(%a, %tiled) : f32[4, 10]
  %y = tosa.maximum(%b, %splat) : f32[4, 10]
  return %y "y"
}"#,
    );
}

#[test]
fn producers_write_into_their_part_of_a_concat() {
    snapshot(
        "view_concat",
        r#"graph(%x "x": f32[n, 10]) {
  %a = tosa.exp(%x) : f32[n, 10]
  %b = tosa.tanh(%x) : f32[n, 10]
  %y = tosa.concat(%a, %b) axis=1 : f32[n, 20]
  return %y "y"
}"#,
    );
}

#[test]
fn bias_residual_and_activation_join_the_convolution() {
    snapshot(
        "convolution",
        r#"graph(%x "x": f32[n, 8, 8, 16]) {
  %weights = const [0.5] : f32[16, 3, 3, 16]
  %bias = const [1.0] : f32[16]
  %zero = const [0.0] : f32[1]
  %sums = tosa.conv2d(%x, %weights, %bias, %zero, %zero) pad=[1, 1, 1, 1] stride=[1, 1] dilation=[1, 1] acc_type="f32" : f32[n, 8, 8, 16]
  %joined = tosa.add(%sums, %x) : f32[n, 8, 8, 16]
  %y = tosa.clamp(%joined) min_val="0.0" max_val="6.0" : f32[n, 8, 8, 16]
  return %y "y"
}"#,
    );
}

#[test]
fn rescale_joins_the_product() {
    snapshot(
        "quantized_product",
        r#"graph(%x "x": i8[1, n, 2]) {
  %weights = const [1, 2, 3, 4] : i8[1, 2, 2]
  %zero = const [0] : i8[1]
  %zp = const [-128] : i8[1]
  %sums = tosa.matmul(%x, %weights, %zp, %zero) : i32[1, n, 2]
  %multiplier = const [1073741824, 1500000000] : i32[2]
  %shift = const [31, 33] : i8[2]
  %none = const [0] : i32[1]
  %y = tosa.rescale(%sums, %multiplier, %shift, %none, %zp) scale32=true per_channel=true : i8[1, n, 2]
  return %y "y"
}"#,
    );
}

#[test]
fn softmax_is_one_loop_over_rows() {
    snapshot(
        "softmax",
        r#"graph(%x "x": f32[n, 10]) {
  %greatest = tosa.reduce_max(%x) axis=1 : f32[n, 1]
  %shifted = tosa.sub(%x, %greatest) : f32[n, 10]
  %powers = tosa.exp(%shifted) : f32[n, 10]
  %total = tosa.reduce_sum(%powers) axis=1 : f32[n, 1]
  %inverse = tosa.reciprocal(%total) : f32[n, 1]
  %shift = const [0] : i8[1]
  %y = tosa.mul(%powers, %inverse, %shift) : f32[n, 10]
  return %y "y"
}"#,
    );
}

#[test]
fn attention_allocates_no_scores() {
    snapshot(
        "attention",
        r#"graph(%q "q": f32[4, n, 16], %k "k": f32[4, 16, 32], %v "v": f32[4, 32, 16]) {
  %zero = const [0.0] : f32[1]
  %scores = tosa.matmul(%q, %k, %zero, %zero) : f32[4, n, 32]
  %powers = tosa.exp(%scores) : f32[4, n, 32]
  %total = tosa.reduce_sum(%powers) axis=2 : f32[4, n, 1]
  %inverse = tosa.reciprocal(%total) : f32[4, n, 1]
  %shift = const [0] : i8[1]
  %shares = tosa.mul(%powers, %inverse, %shift) : f32[4, n, 32]
  %y = tosa.matmul(%shares, %v, %zero, %zero) : f32[4, n, 16]
  return %y "y"
}"#,
    );
}
