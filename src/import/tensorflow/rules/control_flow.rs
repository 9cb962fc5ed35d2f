//! Calls, conditionals and loops.

use tosalize_dialects::{DType, Result, Type, problem, remedy};
use tosalize_legalize::Val;

use crate::import::calls::{call, case, conditional, while_loop};
use crate::import::node::{Item, Node, way_to_fix};
use crate::import::rule::unversioned::items;
use crate::import::rule::{Rule, merging, random, refused};
use crate::import::shared::SHAPE;

const KEEP_CONTROL_FLOW: &str = "keep If and While: freeze the graph with lower_control_flow=False, or give tensorflowjs_converter --control_flow_v2=True";
const CYCLE: &str = "it is part of a loop made of Switch and Merge; freeze the graph with lower_control_flow=False, or give tensorflowjs_converter --control_flow_v2=True, to keep that as While";
const VARIABLE: &str = "it is a variable; freeze the graph with convert_variables_to_constants_v2";

pub const RULES: &[Rule] = &[
    items("Case", case),
    items("If", |n| conditional(n, as_condition)),
    merging("Merge", merge),
    items("PartitionedCall", |n| Ok(call(n, n.need("f")?, n.items_from(0)))),
    items("StatefulPartitionedCall", |n| Ok(call(n, n.need("f")?, n.items_from(0)))),
    items("StatelessCase", case),
    items("StatelessIf", |n| conditional(n, as_condition)),
    items("StatelessWhile", |n| while_loop(n, as_condition)),
    items("Switch", switch).note("With a predicate that is known when compiling."),
    items("While", |n| while_loop(n, as_condition)),
    refused("Enter", CYCLE),
    refused("Exit", CYCLE),
    refused("LoopCond", CYCLE),
    refused("NextIteration", CYCLE),
    random("RandomStandardNormal", random_floats),
    random("RandomUniform", random_floats),
    refused("ReadVariableOp", VARIABLE),
    refused("Unique", SHAPE),
    refused("VarHandleOp", VARIABLE),
    refused("VariableV2", VARIABLE),
];

/// The data goes to the second result if the predicate holds, and else to the first.
fn switch<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (data, predicate) = (n.item(0).clone(), n.input(1));
    match predicate.truth() {
        Some(true) => Ok(vec![Item::NotTaken, data]),
        Some(false) => Ok(vec![data, Item::NotTaken]),
        None => {
            let problem =
                problem!(Unsupported, "it branches on run-time data, with Switch and Merge");
            Err(problem.remedy(match way_to_fix(predicate) {
                Some(way) => remedy![KEEP_CONTROL_FLOW, "; or choose one branch with ", way],
                None => KEEP_CONTROL_FLOW.into(),
            }))
        }
    }
}

/// The one input on a branch that is taken, and its position.
fn merge<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let mut taken = (0..).zip(n.items_from(0)).filter(|(_, item)| !matches!(item, Item::NotTaken));
    match (taken.next(), taken.next()) {
        (None, _) => Ok(vec![Item::NotTaken; 2]),
        (Some((position, item)), None) => {
            Ok(vec![item, n.builder.scalar(DType::I32, position).into()])
        }
        _ => {
            Err(problem!(Unsupported, "no Switch decides among its inputs")
                .remedy(KEEP_CONTROL_FLOW))
        }
    }
}

/// A scalar is true unless it is zero, and any other tensor unless it is empty.
fn as_condition(x: Val) -> Val {
    if x.rank() == 0 {
        x.cast(DType::Bool)
    } else {
        x.builder.dims(DType::I32, &[], &[x.len()]).greater(0)
    }
}

fn random_floats(n: &Node) -> Result<Type> {
    Ok(Type::new(super::dtype_or(n, "dtype", DType::F32)?, n.dims(0)?))
}
