//! The central passes, each on its own, from text to text.

use tosalize_dialects::text::{Constants, Text, parse};
use tosalize_dialects::tosa::Target;
use tosalize_dialects::{DType, Graph, Scalar, Tensor, Type};
use tosalize_interp::{Context, reference};
use tosalize_legalize::passes::{self, Pass};
use tosalize_legalize::{Builder, Mode, Settings, Val, legalize};

const OPTIMIZED: Settings = Settings { optimize: true, nhwc_io: false, target: Target::DEFAULT };
const LITERAL: Settings = Settings { optimize: false, ..OPTIMIZED };

/// The operators that are left, in order.
fn operators(pass: Pass, text: &str, settings: Settings) -> String {
    let graph = pass(parse(text).unwrap(), &settings).unwrap().pruned();
    let text = Text(&graph, Constants::Digests).to_string();
    text.lines()
        .filter_map(|line| line.split_once("= nn.")?.1.split_once('('))
        .map(|(name, _)| name)
        .collect::<Vec<_>>()
        .join(" ")
}

const GATED_CONVOLUTIONS: &str = r#"graph(%0 "x": f32[1, 2, 4, 4]) {
  %1 = const [1.0, 2.0, 3.0, 4.0] : f32[2, 2, 1, 1]
  %2 = nn.conv(%0, %1) layout="nchw" window=[{},{}] groups=1 : f32[1, 2, 4, 4]
  %3 = nn.reduce(%2) kind="mean" axes=[2,3] : f32[1, 2, 1, 1]
  %4 = nn.mul(%2, %3) : f32[1, 2, 4, 4]
  %5 = nn.pool(%4) kind="max" layout="nchw" window=[{"size":2},{"size":2}] : f32[1, 2, 3, 3]
  return %5 "y"
}"#;

#[test]
fn windows_become_nhwc_with_as_few_transposes_as_asked() {
    let lay_out = |settings| operators(passes::nchw_to_nhwc, GATED_CONVOLUTIONS, settings);
    assert_eq!(lay_out(LITERAL), "transpose conv transpose reduce mul transpose pool transpose");
    assert_eq!(lay_out(OPTIMIZED), "transpose conv reduce mul pool transpose");
    assert_eq!(lay_out(Settings { nhwc_io: true, ..OPTIMIZED }), "conv reduce mul pool");
}

fn normalized(producer: &str) -> String {
    format!(
        r#"graph(%0 "x": f32[1, 2, 4]) {{
          %1 = const [1.0, 2.0, 3.0, 4.0] : f32[2, 2, 1]
          %2 = {producer} : f32[1, 2, 4]
          %3 = const [0.5, 3.0] : f32[2]
          %4 = nn.batch_norm(%2, %3, %3, %3, %3) axis=1 epsilon="0.001" : f32[1, 2, 4]
          return %4 "y"
        }}"#
    )
}

#[test]
fn batch_norm_is_its_formula_or_folds() {
    let convolution = normalized(r#"nn.conv(%0, %1) layout="nchw" window=[{}] groups=1"#);
    let decompose = |text, settings| operators(passes::decompose_batch_norm, text, settings);
    assert_eq!(decompose(&convolution, LITERAL), "conv add rsqrt sub mul mul add");
    assert_eq!(decompose(&convolution, OPTIMIZED), "conv");
    assert_eq!(decompose(&normalized("nn.exp(%0)"), OPTIMIZED), "exp mul add");
}

type Formula = for<'b> fn(Val<'b>, Val<'b>) -> Val<'b>;
/// On plain integers, before wrapping.
type Meaning = fn(i128, i128) -> i128;

fn graph_of(dtype: DType, count: usize, formula: Formula) -> Graph {
    let builder = Builder::new(Mode::Optimizing, Target::DEFAULT);
    let [a, b] = ["a", "b"].map(|name| builder.input(name, Type::fixed(dtype, &[count])));
    builder.output("y", formula(a, b).cast(dtype));
    builder.finish().unwrap()
}

/// The reference kernels stop at any signed overflow, which TOSA leaves undefined.
#[test]
fn unsigned_operators_keep_their_results_in_signed_types() {
    let cases: [(Formula, Meaning); 11] = [
        (|a, b| a + b, |a, b| a + b),
        (|a, b| a - b, |a, b| a - b),
        (|a, b| a * b, |a, b| a * b),
        (|a, b| a / b.max(1), |a, b| a / b.max(1)),
        (|a, b| a % b.max(1), |a, b| a % b.max(1)),
        (|a, b| a.greater(b), |a, b| (a > b).into()),
        (|a, b| a.at_least(b), |a, b| (a >= b).into()),
        (|a, b| a.min(b), i128::min),
        (|a, b| a >> b, |a, b| a >> b.min(64)),
        (|a, b| a << b, |a, b| a << b.min(64)),
        (
            |a, b| a.cast(DType::F32).greater(b.cast(DType::F32) * 2.0),
            |a, b| (a as f32 > b as f32 * 2.0).into(),
        ),
    ];
    for dtype in [DType::U8, DType::U16, DType::U32] {
        let (most, half) = (dtype.range().1, dtype.range().1 / 2);
        let edges = [0, 1, 3, 7, half - 1, half, half + 1, half + 2, most - 1, most];
        let pairs: Vec<_> = edges.iter().flat_map(|&a| edges.map(|b| [a, b])).collect();
        let signed = |values: Vec<i128>| {
            Tensor::collect(dtype.signed(), &[values.len()], values.into_iter().map(Scalar::Int))
        };
        let inputs = [0, 1].map(|side| signed(pairs.iter().map(|pair| pair[side]).collect()));
        for (index, (formula, meaning)) in cases.iter().enumerate() {
            let graph = graph_of(dtype, pairs.len(), *formula);
            let normalized =
                passes::normalize_signedness(graph.clone(), &OPTIMIZED).unwrap().pruned();
            assert!(
                !normalized.any_node(&|node| node.results.iter().any(|ty| ty.dtype.is_unsigned()))
            );
            let found = reference::run(
                &legalize(graph, &OPTIMIZED).unwrap(),
                &inputs,
                &mut Context::default(),
            )
            .unwrap();
            assert_eq!(
                found[0],
                signed(pairs.iter().map(|&[a, b]| meaning(a, b)).collect()),
                "case {index} in {dtype}"
            );
        }
    }
}
