//! Unsigned arithmetic at the edges of each type, against plain integers.

use tosalize_dialects::tosa::Target;
use tosalize_dialects::{DType, Graph, Scalar, Tensor, Type};
use tosalize_interp::{Context, reference};
use tosalize_legalize::{Builder, Building, Settings, Val, legalize, passes};

const OPTIMIZED: Settings = Settings::plain(Target::DEFAULT);

type Formula = for<'b> fn(Val<'b>, Val<'b>) -> Val<'b>;
/// On plain integers, before wrapping.
type Meaning = fn(i128, i128) -> i128;

fn graph_of(dtype: DType, count: usize, formula: Formula) -> Graph {
    let builder = Builder::new(Building::Optimizing, Target::DEFAULT);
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
