//! A SCATTER into the state of a WHILE_LOOP is done in place, which nothing else may notice.

use tosalize_dialects::DType::I32;
use tosalize_dialects::tosa::Target;
use tosalize_dialects::verify::verify_tosa;
use tosalize_dialects::{Graph, Tensor, text};
use tosalize_interp::plan::Plan;
use tosalize_interp::{Context, reference};

/// A loop of `%turns` turns whose state is a counter and two tensors, which start as the values in
/// `initial`. The body makes `%next_a` and `%next_b` of `%a` and `%b`, unless it returns others.
/// `%index` is the turn's number, and `%update` a row that differs from turn to turn.
fn looping(initial: &str, body: &str, returned: &str) -> Graph {
    let source = format!(
        r#"graph(%turns "turns": i32[1, 1], %x "x": STATE, %y "y": STATE) {{
          %start = const [0] : i32[1, 1]
          %count, %same, %last_a, %last_b = tosa.while_loop(%start, %turns, {initial})
              : i32[1, 1], i32[1, 1], STATE, STATE
            graph(%index "": i32[1, 1], %end "": i32[1, 1], %a "": STATE, %b "": STATE) {{
              %more = tosa.greater(%end, %index) : bool[1, 1]
              return %more ""
            }}
            graph(%index "": i32[1, 1], %end "": i32[1, 1], %a "": STATE, %b "": STATE) {{
              %one = const [1] : i32[1, 1]
              %next = tosa.add(%index, %one) : i32[1, 1]
              %cube = dims [1, 1, 1] : shape[3]
              %number = tosa.reshape(%index, %cube) : i32[1, 1, 1]
              %base = const [100, 200] : i32[1, 1, 2]
              %update = tosa.add(%number, %base) : i32[1, 1, 2]
              {body}
              return %next "", %end "", {returned}
            }}
          return %last_a "last_a", %last_b "last_b", %x "x"
        }}"#
    );
    let graph = text::parse(&source.replace("STATE", "i32[1, 4, 2]")).unwrap();
    assert_eq!(verify_tosa(&graph, Target::ANY).violations, []);
    graph
}

fn inputs(turns: i32) -> [Tensor; 3] {
    let [x, y] = [0..8, 10..18].map(|values| Tensor::collect(I32, &[1, 4, 2], values));
    [Tensor::collect(I32, &[1, 1], [turns]), x, y]
}

/// All runs are made before any is compared, so that one which spoils an earlier result shows.
fn check(graph: &Graph, scattered_in_place: usize) {
    let mut plan = Plan::new(graph).unwrap();
    let heading = match scattered_in_place {
        0 => "WHILE_LOOP(".into(),
        count => format!("WHILE_LOOP, {count} scattered in place("),
    };
    assert!(plan.to_string().contains(&heading), "{plan}");
    let turns = [4, 0, 1, 3];
    let results = turns.map(|turns| plan.run(&inputs(turns), &mut Context::default()).unwrap());
    for (turns, found) in turns.into_iter().zip(results) {
        let expected = reference::run(graph, &inputs(turns), &mut Context::default()).unwrap();
        assert_eq!(found, expected, "after {turns} turns");
    }
}

const SCATTER_A: &str = "%next_a = tosa.scatter(%a, %index, %update) : STATE";

#[test]
fn state_is_scattered_in_place_and_the_input_stays() {
    check(&looping("%x, %y", SCATTER_A, r#"%next_a "", %b """#), 1);
}

#[test]
fn reshapes_around_the_scatter_do_not_hide_it() {
    let body = "%flat = dims [1, 8, 1] : shape[3]
        %back = dims [1, 4, 2] : shape[3]
        %rows = tosa.reshape(%a, %flat) : i32[1, 8, 1]
        %changed = tosa.scatter(%rows, %next, %number) : i32[1, 8, 1]
        %next_a = tosa.reshape(%changed, %back) : STATE";
    check(&looping("%x, %y", body, r#"%next_a "", %b """#), 1);
}

#[test]
fn two_states_that_start_as_one_tensor_stay_apart() {
    let body = format!(
        "{SCATTER_A}
        %other = tosa.add(%update, %update) : i32[1, 1, 2]
        %next_b = tosa.scatter(%b, %index, %other) : STATE"
    );
    check(&looping("%x, %x", &body, r#"%next_a "", %next_b """#), 2);
}

#[test]
fn old_state_that_is_passed_on_keeps_its_values() {
    check(&looping("%x, %y", SCATTER_A, r#"%next_a "", %a """#), 1);
}

#[test]
fn old_state_is_read_before_it_changes() {
    let body = format!("{SCATTER_A} %next_b = tosa.add(%a, %b) : STATE");
    check(&looping("%x, %y", &body, r#"%next_a "", %next_b """#), 1);
}

#[test]
fn the_updates_may_be_the_state_itself_or_the_other_state() {
    let rotate = |a: &str, b: &str| {
        format!(
            "%order = const [1, 2, 3, 0] : i32[1, 4]
            %next_a = tosa.scatter(%a, %order, {a}) : STATE
            %next_b = tosa.scatter(%b, %order, {b}) : STATE"
        )
    };
    for body in [rotate("%a", "%b"), rotate("%b", "%a")] {
        check(&looping("%x, %y", &body, r#"%next_a "", %next_b """#), 2);
    }
}

#[test]
fn a_scatter_whose_result_is_also_needed_elsewhere_copies() {
    let body = format!("{SCATTER_A} %next_b = tosa.add(%next_a, %b) : STATE");
    check(&looping("%x, %y", &body, r#"%next_a "", %next_b """#), 0);
    check(&looping("%x, %y", SCATTER_A, r#"%next_a "", %next_a """#), 0);
}

#[test]
fn a_scatter_that_moves_to_another_position_of_the_state_copies() {
    check(&looping("%x, %y", SCATTER_A, r#"%b "", %next_a """#), 0);
}

#[test]
fn an_index_out_of_range_stops_the_loop() {
    let mut plan = Plan::new(&looping("%x, %y", SCATTER_A, r#"%next_a "", %b """#)).unwrap();
    let problem = plan.run(&inputs(5), &mut Context::default()).unwrap_err();
    assert_eq!(problem.message, "SCATTER: the index 4 is out of range for an axis of size 4");
}
