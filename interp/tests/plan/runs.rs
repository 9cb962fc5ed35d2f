//! What is not a kernel: state, control flow, symbolic sizes, failures and large graphs.

use tosalize_dialects::DType::*;
use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{Tensor, text};
use tosalize_interp::plan::Plan;
use tosalize_interp::{Context, reference};

use crate::case::Case;

fn plan(graph: &str) -> Plan {
    Plan::new(&text::parse(graph).unwrap()).unwrap()
}

fn run(plan: &mut Plan, inputs: &[Tensor]) -> Result<Tensor, String> {
    plan.run(inputs, &mut Context::default())
        .map(|mut outputs| outputs.remove(0))
        .map_err(|problem| problem.message)
}

#[test]
fn loops_and_branches_run_their_own_plans() {
    let mut plan = plan(
        r#"graph(%n "n": i32[], %x "x": f32[3]) {
          %last, %y = tosa.while_loop(%n, %x) : i32[], f32[3]
            graph(%i "": i32[], %v "": f32[3]) {
              %zero = const [0] : i32[]
              %more = tosa.greater(%i, %zero) : bool[]
              return %more ""
            }
            graph(%i "": i32[], %v "": f32[3]) {
              %one = const [1] : i32[]
              %next = tosa.sub(%i, %one) : i32[]
              %early = tosa.greater(%i, %one) : bool[]
              %w = tosa.cond_if(%early, %v) : f32[3]
                graph(%a "": f32[3]) { %b = tosa.add(%a, %a) : f32[3] return %b "" }
                graph(%a "": f32[3]) { %b = tosa.reverse(%a) axis=0 : f32[3] return %b "" }
              return %next "", %w ""
            }
          return %y "y"
        }"#,
    );
    let mut after = |turns| {
        run(&mut plan, &[Tensor::scalar(I32, turns), Tensor::collect(F32, &[3], [1, 2, 3])])
    };
    assert_eq!(after(4).unwrap().floats(), [24.0, 16.0, 8.0]);
    assert_eq!(after(0).unwrap().floats(), [1.0, 2.0, 3.0]);
}

#[test]
fn variables_and_earlier_results_outlast_a_run() {
    let mut plan = plan(
        r#"graph(%x "x": f32[2]) {
          %start = const [1.0, 2.0] : f32[2]
          tosa.variable(%start) name="total" var_shape=[2] type="f32"
          %old = tosa.variable_read() name="total" : f32[2]
          %new = tosa.add(%old, %x) : f32[2]
          tosa.variable_write(%new) name="total"
          return %new "y"
        }"#,
    );
    let (mut context, x) = (Context::default(), [Tensor::collect(F32, &[2], [10, 20])]);
    let results = [(); 2].map(|()| plan.run(&x, &mut context).unwrap().remove(0));
    assert_eq!(results.map(|result| result.floats()), [[11.0, 22.0], [21.0, 42.0]]);
}

#[test]
fn one_plan_serves_every_value_of_a_symbol() {
    let graph = r#"graph(%x "x": f32[1, SIZE, 6], %past "past": f32[1, 3, 20]) {
      %w = const [2.0] : f32[1, 6, 20]
      %zero = const [0.0] : f32[1]
      %y = tosa.matmul(%x, %w, %zero, %zero) : f32[1, SIZE, 20]
      %all = tosa.concat(%past, %y) axis=1 : f32[1, SIZE + 3, 20]
      %keys = tosa.transpose(%all) perms=[0, 2, 1] : f32[1, 20, SIZE + 3]
      %scores = tosa.matmul(%y, %keys, %zero, %zero) : f32[1, SIZE, SIZE + 3]
      %best = tosa.reduce_max(%scores) axis=2 : f32[1, SIZE, 1]
      %z = tosa.sub(%scores, %best) : f32[1, SIZE, SIZE + 3]
      return %z "z"
    }"#;
    let (mut symbolic, mut case) = (plan(graph), Case::new(0));
    for size in [5, 1, 40, 5] {
        let inputs = [case.random(F32, &[1, size, 6]), case.random(F32, &[1, 3, 20])];
        let fixed = text::parse(&graph.replace("SIZE", &size.to_string())).unwrap();
        let expected = reference::run(&fixed, &inputs, &mut Context::default()).unwrap();
        assert_eq!(run(&mut symbolic, &inputs).unwrap(), expected[0]);
    }
}

#[test]
fn inputs_that_do_not_fit_are_refused() {
    let mut plan = plan(
        r#"graph(%a "a": f32[n], %b "b": f32[n]) {
          assume 2 <= n
          %c = tosa.add(%a, %b) : f32[n]
          return %c "c"
        }"#,
    );
    let mut refusal = |sizes: &[usize]| {
        let inputs: Vec<_> =
            sizes.iter().map(|&size| Tensor::collect(F32, &[size], 0..size)).collect();
        run(&mut plan, &inputs).unwrap_err()
    };
    assert_eq!(refusal(&[3]), "the graph takes 2 inputs, not 1");
    assert_eq!(refusal(&[3, 4]), "an input is f32[4], and must be f32[3]");
    assert_eq!(refusal(&[1, 1]), "the sizes must satisfy 2 <= n");
}

#[test]
fn sizes_that_break_an_operators_rule_are_refused() {
    let mut plan = plan(
        r#"graph(%a "a": f32[1, 2, n], %b "b": f32[1, m, 2]) {
          %zero = const [0.0] : f32[1]
          %c = tosa.matmul(%a, %b, %zero, %zero) : f32[1, 2, 2]
          return %c "c"
        }"#,
    );
    let inputs = [[1, 2, 40], [1, 3, 2]].map(|shape| Case::new(0).random(F32, &shape));
    assert_eq!(
        run(&mut plan, &inputs).unwrap_err(),
        "the sizes of the operands do not fit one another"
    );
}

#[test]
fn an_index_out_of_range_and_an_overflow_stop_the_run() {
    let mut plan = plan(
        r#"graph(%i "i": i32[1, 1]) {
          %table = const [5, 2000000000] : i32[1, 2, 1]
          %x = tosa.gather(%table, %i) : i32[1, 1, 1]
          check nn.add(%x, %x) wide=["i64", "i64"]
          %y = tosa.add(%x, %x) : i32[1, 1, 1]
          return %y "y"
        }"#,
    );
    let mut at = |index| run(&mut plan, &[Tensor::collect(I32, &[1, 1], [index])]);
    assert!(at(-1).unwrap_err().contains("out of range"));
    assert!(at(1).unwrap_err().contains("overflows"));
    assert_eq!(at(0).unwrap().ints(), [10]);
}

#[test]
fn operators_without_a_tuned_kernel_use_the_reference() {
    let mut plan = plan(
        r#"graph(%x "x": i32[2, 3]) {
          %t = tosa.transpose(%x) perms=[1, 0] : i32[3, 2]
          %wide = tosa.cast(%t) : i64[3, 2]
          %twice = tosa.add(%wide, %wide) : i64[3, 2]
          %narrow = tosa.cast(%twice) : i32[3, 2]
          %y = tosa.add(%narrow, %t) : i32[3, 2]
          return %y "y"
        }"#,
    );
    assert!(plan.to_string().contains("  reference "), "{plan}");
    assert_eq!(
        run(&mut plan, &[Tensor::collect(I32, &[2, 3], 0..6)]).unwrap().ints(),
        [0, 9, 3, 12, 6, 15]
    );
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let mut case = Case::new(0);
    let (mut x, one) = (case.given(Tensor::collect(F32, &[2], [0, 5])), case.single(F32, 1));
    for link in 0..100_000 {
        x = if link < 50_000 {
            case.op(Opcode::Add, &[], &[x, one])
        } else {
            case.op(Opcode::Identity, &[], &[x])
        };
    }
    case.graph.add_output("y", x);
    let result = run(&mut Plan::new(&case.graph).unwrap(), &[Tensor::collect(F32, &[2], [0, 5])]);
    assert_eq!(result.unwrap().floats(), [50_000.0, 50_005.0]);
}

#[test]
fn dividing_an_integer_by_zero_is_an_error() {
    let mut case = Case::new(0);
    let inputs = [[6, 6], [3, 0]].map(|values| Tensor::collect(I32, &[2], values));
    let operands = inputs.clone().map(|x| case.given(x));
    let quotient = case.op(Opcode::IntDiv, &[], &operands);
    case.graph.add_output("y", quotient);
    let problem = run(&mut Plan::new(&case.graph).unwrap(), &inputs).unwrap_err();
    assert!(problem.to_string().contains("divided by zero"), "{problem}");
}
