//! TOSA graphs whose sizes are known only at run time.
//!
//! Such a graph comes in two forms. The lowering gives types and shape operands in terms of the
//! inputs' symbols, with guards. A file of the 1.1 draft has no symbols: each open size stands
//! alone, and shape operators compute the shape operands. [`with_shape_operators`] turns the first
//! form into the second, and [`with_input_shapes`] turns either into plain TOSA 1.0.

mod bind;
mod compute;

pub use bind::with_input_shapes;
pub use compute::with_shape_operators;

use crate::{Graph, Node, Op};

/// Whether the graph needs the 1.1 draft.
pub fn is_dynamic(graph: &Graph) -> bool {
    graph.any_node(&|node: &Node| {
        let computes_shape = match &node.op {
            Op::Tosa(op) => op.code.computes_shapes(),
            Op::Dims(dims) => dims.iter().any(|dim| dim.int().is_none()),
            _ => false,
        };
        computes_shape || node.results.iter().flat_map(|ty| &ty.shape).any(|d| d.int().is_none())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::{Constants, Text, parse};
    use crate::tosa::Target;
    use crate::verify::verify_tosa;

    const HALVES: &str = r#"graph(%0 "x": f32[n, 6], %1 "y": f32[n, 6]) {
      assume 2*(n/2) == n
      assume 4 <= n
      %2 = tosa.add(%0, %1) : f32[n, 6] @ "sum"
      %3 = dims [n/2, 3, 4] : shape[3]
      %4 = tosa.reshape(%2, %3) : f32[n/2, 3, 4] @ "halves"
      return %4 "z"
    }"#;

    fn bound(graph: &Graph, x: usize, y: usize) -> Result<String, String> {
        let graph =
            with_input_shapes(graph, &[vec![x, 6], vec![y, 6]]).map_err(|p| p.to_string())?;
        assert!(!is_dynamic(&graph));
        Ok(Text(&graph, Constants::Whole).to_string())
    }

    #[test]
    fn both_forms_bind_to_the_same_graph() {
        let symbolic = parse(HALVES).unwrap();
        let computed = with_shape_operators(&symbolic).unwrap();
        assert_eq!(verify_tosa(&computed, Target::ANY).violations, []);
        assert!(bound(&symbolic, 8, 8).unwrap().contains("dims [4, 3, 4]"));
        assert_eq!(bound(&computed, 8, 8), bound(&symbolic, 8, 8));
    }

    #[test]
    fn guards_are_reported_in_the_names_of_the_symbols() {
        let graph = parse(HALVES).unwrap();
        let failure = |x, y| bound(&graph, x, y).unwrap_err();
        assert_eq!(failure(5, 5), "the sizes must satisfy 2*(n/2) == n, but n = 5");
        assert_eq!(failure(2, 2), "the sizes must satisfy 4 <= n, but n = 2");
        assert_eq!(failure(4, 1), "input \"y\" is f32[n, 6] with n = 4, and cannot take [1, 6]");
    }

    #[test]
    fn guards_survive_as_shape_operators() {
        let computed = with_shape_operators(&parse(HALVES).unwrap()).unwrap();
        // As in a file, nothing but an assertion ties the second input to the first.
        let text = Text(&computed, Constants::Whole).to_string();
        let graph = parse(&text.replace(r#""y": f32[n"#, r#""y": f32[m"#)).unwrap();
        for (x, y) in [(5, 5), (2, 2), (4, 1)] {
            assert!(bound(&graph, x, y).unwrap_err().contains("ASSERT_EQUAL_SHAPE"));
        }
    }
}
