//! Snapshots of `nn` graphs with quantization, control flow and open sizes, and of the standard
//! formats. Each graph is also run, on inputs whose results can be worked out on paper.

use tosalize::{Format, Graph, Model, Options, RunOptions, Tensor, Tensors};

use crate::snapshots::{assert_snapshot, record};
use crate::{named, read, written};

/// Every value is a multiple of its scale, so no form has anything to round.
const QUANTIZED: &str = r#"
graph(%x x: f32[1, 1, 2, 2]) {
  %scale = const [0.5] : f32[]
  %zero = const [-3] : i8[]
  %q = nn.quantize(%x, %scale, %zero) to="i8" : i8[1, 1, 2, 2] @ "in"
  %image = nn.dequantize(%q, %scale, %zero) : f32[1, 1, 2, 2] @ "image"
  %stored = const [4, -8, 12, 2] : i8[2, 1, 1, 2]
  %quarter = const [0.25] : f32[]
  %none = const [0] : i8[]
  %w = nn.dequantize(%stored, %quarter, %none) : f32[2, 1, 1, 2] @ "weights"
  %c = nn.conv(%image, %w) layout="nhwc" groups=1 window=[{}, {}] : f32[1, 1, 2, 2] @ "conv"
  %r = nn.clamp(%c) min="0" max="inf" : f32[1, 1, 2, 2] @ "relu"
  %s = nn.quantize(%r, %quarter, %zero) to="i8" : i8[1, 1, 2, 2] @ "out"
  %y = nn.dequantize(%s, %quarter, %zero) : f32[1, 1, 2, 2] @ "y"
  return %y y
}"#;

const CONTROL_FLOW: &str = r#"
graph(%x x: f32[2], %turns turns: i32[], %flag flag: bool[]) {
  %left, %doubled = nn.while(%turns, %x) : i32[], f32[2] @ "loop"
    graph(%n "": i32[], %v "": f32[2]) {
      %zero = const [0] : i32[]
      %more = nn.greater(%n, %zero) : bool[] @ "more"
      return %more ""
    }
    graph(%n "": i32[], %v "": f32[2]) {
      %one = const [1] : i32[]
      %fewer = nn.sub(%n, %one) : i32[] @ "count"
      %twice = nn.add(%v, %v) : f32[2] @ "double"
      return %fewer "", %twice ""
    }
  %y = nn.if(%flag, %doubled) : f32[2] @ "branch"
    graph(%v "": f32[2]) {
      %negated = nn.neg(%v) : f32[2] @ "negate"
      return %negated ""
    }
    graph(%v "": f32[2]) {
      return %v ""
    }
  return %y y
}"#;

const OPEN_SIZES: &str = r#"
graph(%x x: f32[n, 2]) {
  assume 2*(n/2) == n
  %pairs = nn.reshape(%x) shape=["n/2", 4] : f32[n/2, 4] @ "pairs"
  %y = nn.reduce(%pairs) kind="sum" axes=[1] : f32[n/2, 1] @ "total"
  return %y y
}"#;

/// It has a constant, a shape and attributes, and is still short as JSON.
const PLAIN: &str = r#"
graph(%x x: f32[2, 2]) {
  %flat = nn.reshape(%x) shape=[4] : f32[4] @ "flatten"
  %k = const [1.0, -2.0, 0.5, 3.0] : f32[4]
  %sum = nn.add(%flat, %k) : f32[4] @ "shift"
  %y = nn.clamp(%sum) min="0" max="6" : f32[4] @ "relu6"
  return %y y
}"#;

fn both_forms(name: &str, text: &str) -> [Graph; 2] {
    let model = Model::from_bytes(text);
    record(name, text, &model).map(|options| tosalize::legalize(model.clone(), &options).unwrap())
}

fn legalized(text: &str, choose: fn(&mut Options)) -> Graph {
    let mut options = Options::default();
    choose(&mut options);
    tosalize::legalize(Model::from_bytes(text), &options).unwrap()
}

fn y(graph: &Graph, inputs: &Tensors) -> Vec<f64> {
    graph.run(inputs, &RunOptions::default()).unwrap()["y"].to_f64()
}

#[test]
fn a_quantized_convolution() {
    let inputs = named([("x", Tensor::new(&[1, 1, 2, 2], [1f32, 2.0, 1.5, -1.0]))]);
    for graph in both_forms("quantized", QUANTIZED) {
        assert_eq!(y(&graph, &inputs), [0.0, 4.0, 3.5, 4.0]);
    }
}

#[test]
fn a_quantized_interface() {
    let graph = legalized(QUANTIZED, |options| options.quantized_io = true);
    assert_snapshot("quantized.integer_io", QUANTIZED, &graph, Format::Outline);
    let inputs = named([("x", Tensor::new(&[1, 1, 2, 2], [-1i8, 1, 0, -5]))]);
    assert_eq!(y(&graph, &inputs), [-3.0, 13.0, 11.0, 13.0]);
}

#[test]
fn a_loop_and_a_branch() {
    let graphs = both_forms("control_flow", CONTROL_FLOW);
    assert_snapshot("control_flow.mlir", CONTROL_FLOW, &graphs[1], Format::Mlir);
    for (turns, flag, expected) in [(3, true, [-8.0, 20.0]), (0, false, [1.0, -2.5])] {
        let inputs = named([
            ("x", Tensor::new(&[2], [1f32, -2.5])),
            ("turns", Tensor::new(&[], [turns])),
            ("flag", Tensor::new(&[], [flag])),
        ]);
        graphs.iter().for_each(|graph| assert_eq!(y(graph, &inputs), expected));
    }
}

#[test]
fn open_sizes() {
    let graph = legalized(OPEN_SIZES, |options| options.dynamic = true);
    assert_snapshot("open_sizes.optimized", OPEN_SIZES, &graph, Format::Outline);
    // A standard format has no symbols, and computes the sizes with operators.
    assert_snapshot("open_sizes.mlir", OPEN_SIZES, &graph, Format::Mlir);
    for (rows, expected) in [(2, &[6.0][..]), (4, &[6.0, 22.0])] {
        let x = Tensor::new(&[rows, 2], (0..2 * rows).map(|value| value as f32));
        assert_eq!(y(&graph, &named([("x", x)])), expected);
    }
}

#[test]
fn json_and_mlir() {
    let graph = read(PLAIN).unwrap();
    assert_snapshot("plain.json", PLAIN, &graph, Format::Json);
    assert_snapshot("plain.mlir", PLAIN, &graph, Format::Mlir);
    let inputs = named([("x", Tensor::new(&[2, 2], [1f32, 1.0, 2.0, 4.0]))]);
    assert_eq!(y(&read(written(&graph, Format::Json)).unwrap(), &inputs), [2.0, 0.0, 2.5, 6.0]);
}
