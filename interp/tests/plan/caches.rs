//! A SCATTER whose result is fed back is not copied, which nothing else may notice.

use std::collections::HashSet;

use tosalize_dialects::DType::F32;
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Graph, Tensor, text};
use tosalize_interp::plan::Plan;
use tosalize_interp::{Context, reference};

use crate::case::{Case, axis};

fn through_ports() -> Graph {
    let source = r#"graph(%rows "rows": i32[2, 1], %new "new": f32[2, 1, 3], %past "past": f32[2, 5, 3]) {
      %present = tosa.scatter(%past, %rows, %new) : f32[2, 5, 3]
      return %present "present"
    }"#;
    text::parse(source).unwrap()
}

fn step(case: &mut Case) -> [Tensor; 2] {
    [
        Tensor::collect(DType::I32, &[2, 1], [case.below(5), case.below(5)]),
        case.fractions(F32, &[2, 1, 3]),
    ]
}

#[test]
fn whatever_is_fed_back_or_kept_stays_as_it_was() {
    let (graph, context) = (through_ports(), &mut Context::default());
    let (mut plan, mut case) = (Plan::new(&graph).unwrap(), Case::new(0));
    assert!(plan.to_string().contains("update cache"), "{plan}");
    // Each result of the plan, with the reference's.
    let mut kept = vec![[0; 2].map(|_| Tensor::collect(F32, &[2, 5, 3], 0..30))];
    for _ in 0..400 {
        let from = if case.below(4) == 0 { case.below(kept.len()) } else { kept.len() - 1 };
        let ([rows, new], [found, expected]) = (step(&mut case), kept[from].clone());
        if case.below(9) == 0 {
            let outside = Tensor::collect(DType::I32, &[2, 1], [0, 5]);
            assert!(plan.run(&[outside, new.clone(), found.clone()], context).is_err());
        }
        let found = plan.run(&[rows.clone(), new.clone(), found], context).unwrap().remove(0);
        let expected = reference::run(&graph, &[rows, new, expected], context).unwrap().remove(0);
        kept.retain(|_| case.below(3) == 0);
        kept.push([found, expected]);
        assert!(kept.iter().all(|[found, expected]| found == expected));
    }
}

#[test]
fn a_cache_that_is_fed_back_takes_turns_in_two_places() {
    let (mut plan, mut case) = (Plan::new(&through_ports()).unwrap(), Case::new(0));
    let (mut cache, mut places, mut others) =
        (Tensor::collect(F32, &[2, 5, 3], 0..30), HashSet::new(), vec![]);
    for _ in 0..20 {
        let [rows, new] = step(&mut case);
        cache = plan.run(&[rows, new, cache], &mut Context::default()).unwrap().remove(0);
        places.insert(cache.bytes().as_ptr());
        // These take any memory that was let go of, so that a new allocation would lie elsewhere.
        others.extend((120..200).map(|length| vec![1u8; length]));
    }
    assert_eq!(places.len(), 2);
}

#[test]
fn a_scatter_within_a_run_leaves_its_operand_alone() {
    for dtype in [F32, DType::I8] {
        let mut case = Case::new(1);
        let (data, updates) = (case.operand(dtype, &[2, 5, 3]), case.operand(dtype, &[2, 2, 3]));
        let reversed = case.op(Opcode::Reverse, &[axis(1)], &[data]);
        let rows = case.given(Tensor::collect(DType::I32, &[2, 2], [4, 0, 1, 3]));
        let scattered = case.op(Opcode::Scatter, &[], &[reversed, rows, updates]);
        case.expect_in_plan("write rows");
        case.check(&[scattered, reversed]);
    }
}
