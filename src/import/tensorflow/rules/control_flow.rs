//! Calls, conditionals, loops and tensor lists. A list is a tensor with one more axis in front.

use std::iter::successors;

use tosalize_dialects::{DType, Dim, Result, Type, ensure, problem, remedy};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::MOST_UNROLLED;

use super::super::tensors;
use crate::import::attributes::Callee;
use crate::import::model::Function;
use crate::import::node::{Item, Node, way_to_fix};
use crate::import::rule::unversioned::{items, one};
use crate::import::rule::{Rule, merging, refused};
use crate::import::shared::{RANDOM, SHAPE};

const KEEP_CONTROL_FLOW: &str = "keep If and While: freeze the graph with lower_control_flow=False, or give tensorflowjs_converter --control_flow_v2=True";
const CYCLE: &str = "it is part of a loop made of Switch and Merge; freeze the graph with lower_control_flow=False, or give tensorflowjs_converter --control_flow_v2=True, to keep that as While";
const VARIABLE: &str = "it is a variable; freeze the graph with convert_variables_to_constants_v2";

pub const RULES: &[Rule] = &[
    items("Case", case),
    items("If", conditional),
    merging("Merge", merge),
    items("PartitionedCall", |n| Ok(call(n, n.need("f")?, n.items_from(0)))),
    items("StatefulPartitionedCall", |n| Ok(call(n, n.need("f")?, n.items_from(0)))),
    items("StatelessCase", case),
    items("StatelessIf", conditional),
    items("StatelessWhile", while_loop),
    items("Switch", switch).note("With a predicate that is known when compiling."),
    one("TensorListFromTensor", |n| list(n, || element_type(n, 1))),
    one("TensorListGather", items_at),
    one("TensorListGetItem", items_at),
    one("TensorListLength", |n| {
        Ok(n.builder.dims(
            DType::I32,
            &[],
            &[if let Item::Blank(length) = n.item(0) { *length } else { n.x().dim(0) }],
        ))
    }),
    items("TensorListReserve", reserve),
    one("TensorListSetItem", set_item),
    one("TensorListStack", |n| list(n.ignore(&["num_elements"]), || element_type(n, 1))),
    items("While", while_loop),
    refused("Enter", CYCLE),
    refused("Exit", CYCLE),
    refused("LoopCond", CYCLE),
    refused("NextIteration", CYCLE),
    refused("NonMaxSuppressionV3", SHAPE),
    refused("NonMaxSuppressionV5", SHAPE),
    refused("RandomStandardNormal", RANDOM),
    refused("RandomUniform", RANDOM),
    refused("ReadVariableOp", VARIABLE),
    refused("Unique", SHAPE),
    refused("VarHandleOp", VARIABLE),
    refused("VariableV2", VARIABLE),
];

fn call<'b>(n: &Node<'_, 'b>, Callee(name): Callee, inputs: Vec<Item<'b>>) -> Vec<Item<'b>> {
    match n.scope.importer.model.functions.get(name) {
        Some(function) => n.scope.call(function, n.name, vec![], inputs),
        None => vec![
            n.builder
                .fail(problem!(Invalid, "the function {name:?} is not in the graph's library"))
                .into();
            n.output_count().max(1)
        ],
    }
}

fn choose<'b>(
    n: &Node<'_, 'b>,
    condition: Val<'b>,
    then: &dyn Fn() -> Vec<Item<'b>>,
    otherwise: &dyn Fn() -> Vec<Item<'b>>,
) -> Vec<Item<'b>> {
    match condition.truth() {
        Some(true) => then(),
        Some(false) => otherwise(),
        None => Item::all(n.branching(condition, || {
            n.builder.cond_if(condition, || n.tensors(&then()), || n.tensors(&otherwise()))
        })),
    }
}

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

fn conditional<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (then, otherwise, inputs) =
        (n.need("then_branch")?, n.need("else_branch")?, n.items_from(1));
    Ok(choose(n, as_condition(n.x()), &|| call(n, then, inputs.clone()), &|| {
        call(n, otherwise, inputs.clone())
    }))
}

/// An index out of range takes the last branch.
fn case<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    fn among<'b>(
        n: &Node<'_, 'b>,
        index: Val<'b>,
        first: usize,
        branches: &[Callee],
    ) -> Vec<Item<'b>> {
        match branches.split_at(branches.len() / 2) {
            ([], &[only]) => call(n, only, n.items_from(1)),
            (low, high) => {
                choose(n, index.less(first + low.len()), &|| among(n, index, first, low), &|| {
                    among(n, index, first + low.len(), high)
                })
            }
        }
    }
    let branches: Vec<Callee> = n.need("branches")?;
    ensure!(!branches.is_empty(), "it has no branches");
    Ok(among(n, n.x().except(n.x().less(0), branches.len()), 0, &branches))
}

fn while_loop<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (b, test, body, initial) = (n.builder, n.need("cond")?, n.need("body")?, n.items_from(0));
    let more = |state: Vec<Item<'b>>| {
        as_condition(n.tensors(&call(n, test, state)).first().copied().unwrap_or(b.poison()))
    };
    let turn = |state: Vec<Item<'b>>| call(n, body, state);
    // The state after the last turn, if each is known when compiling and there are not too many.
    let unrolled = |most: usize| {
        let mut state = initial.clone();
        for done in 0..=most {
            match more(state.clone()).truth() {
                Some(true) if done == most && !b.has_failed() => break,
                Some(true) if !b.has_failed() => {
                    // Few loops come near the limit, so only the turns so far are charged.
                    let turns = if most == MOST_UNROLLED { done + 1 } else { most };
                    state = b.unrolling(turns, || turn(state));
                }
                known => return (known.is_some() || b.has_failed()).then_some(state),
            }
        }
        None
    };
    if let Some(state) = unrolled(b.turns_to_unroll()) {
        return Ok(state);
    }
    let Some(Carried { state, changing }) = Carried::find(n, body, initial.clone(), &turn) else {
        let problem = problem!(
            Unsupported,
            "its shapes change from turn to turn, and it is not known to end within {MOST_UNROLLED} turns"
        );
        return unrolled(MOST_UNROLLED).ok_or_else(|| {
            // A body that fails has a cause of its own, which this reports instead.
            turn(initial.clone());
            problem
        });
    };
    let whole = |values: &[Val<'b>]| Carried::with(&state, &changing, values);
    let part = |state: &[Item<'b>]| {
        n.tensors(
            &changing.iter().filter_map(|&index| state.get(index).cloned()).collect::<Vec<_>>(),
        )
    };
    Ok(whole(&b.while_loop(
        &part(&state),
        |values| more(whole(values)),
        |values| part(&turn(whole(values))),
    )))
}

/// The state of a loop. TensorFlow passes weights and sizes through it too, and they have to stay
/// constants, so only what changes is carried.
struct Carried<'b> {
    state: Vec<Item<'b>>,
    changing: Vec<usize>,
}

impl<'b> Carried<'b> {
    fn with(state: &[Item<'b>], changing: &[usize], values: &[Val<'b>]) -> Vec<Item<'b>> {
        let mut state = state.to_vec();
        changing.iter().zip(values).for_each(|(&index, &value)| state[index] = value.into());
        state
    }

    /// Tries the body until it changes nothing more. A blank list gets the type that it is given.
    fn find(
        n: &Node<'_, 'b>,
        body: Callee,
        mut state: Vec<Item<'b>>,
        turn: &dyn Fn(Vec<Item<'b>>) -> Vec<Item<'b>>,
    ) -> Option<Carried<'b>> {
        let mut changing = vec![];
        loop {
            let types: Vec<_> = changing
                .iter()
                .map(|&index: &usize| Some(state[index].tensor().ok()?.ty()))
                .collect::<Option<_>>()?;
            let mut changed: Vec<(usize, Type)> = vec![];
            n.builder.probe(&types, |values| {
                let before = Carried::with(&state, &changing, values);
                let differs = |(index, after): (usize, Item<'b>)| match (before.get(index)?, after)
                {
                    (Item::Tensor(before), Item::Tensor(after)) if before.is_same(after) => None,
                    (_, after) => Some((index, after.tensor().ok()?.ty())),
                };
                changed =
                    turn(before.clone()).into_iter().enumerate().filter_map(differs).collect();
                vec![]
            })?;
            let known = changing.len();
            for (index, ty) in changed {
                match state[index] {
                    Item::Tensor(value) if value.ty() != ty => return None,
                    Item::Tensor(_) => {}
                    _ => state[index] = n.builder.full(ty.dtype, &ty.shape, 0).into(),
                }
                changing.extend((!changing.contains(&index)).then_some(index));
            }
            if changing.len() == known {
                return Some(Carried { state, changing });
            }
            if n.builder.is_probing() {
                // More tries here would multiply with those of each loop around this one.
                let may_change = |&index: &usize| {
                    state[index].tensor().is_ok() && !passes_through(n, body, index)
                };
                let changing = (0..state.len()).filter(may_change).collect();
                return Some(Carried { state, changing });
            }
        }
    }
}

/// Whether a result of a loop's body is plainly its argument at the same position.
fn passes_through(n: &Node, Callee(name): Callee, position: usize) -> bool {
    let Some(Function { body, .. }) = n.scope.importer.model.functions.get(name) else {
        return false;
    };
    let copied_from = |tensor: &&String| {
        let producer = body.nodes.iter().find(|node| node.name == **tensor)?;
        producer.inputs.first().filter(|_| producer.operator == "Identity")
    };
    let mut copies = successors(body.outputs.get(position), copied_from).take(body.nodes.len() + 1);
    copies.any(|tensor| Some(tensor) == body.inputs.get(position))
}

/// The shape of the elements may be partly unknown, so it is taken from the first that is set.
fn reserve<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    n.ignore(&["element_dtype"]).item(0);
    Ok(vec![Item::Blank(n.dim(1)?)])
}

fn element_type(n: &Node, shape: usize) -> Result<Type> {
    let shape = n.dims(shape)?;
    ensure!(
        !shape.iter().any(|size| size.below(0)),
        "it reads a list that has no elements yet, and no full shape for them"
    );
    Ok(Type::new(tensors::dtype(n.need("element_dtype")?)?, shape))
}

/// The list that is the first input. Elements that have not been set are zeros.
fn list<'b>(n: &Node<'_, 'b>, element: impl FnOnce() -> Result<Type>) -> Result<Val<'b>> {
    n.ignore(&["element_dtype"]).items_from(1);
    match n.item(0) {
        &Item::Blank(length) => {
            element().map(|ty| n.builder.full(ty.dtype, &[&[length], &ty.shape[..]].concat(), 0))
        }
        other => other.tensor(),
    }
}

fn items_at<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(list(n, || element_type(n, 2))?.gather(0, n.input(1)))
}

fn set_item<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (index, item) = (n.input(1).reshape(&[Dim::ONE]), n.input(2));
    let list = list(n, || Ok(item.ty()))?;
    ensure!(
        list.rank() > 0
            && n.builder.assuming(|guards| guards.same_shape(&list.shape()[1..], &item.shape())),
        "the elements of a list must have one shape"
    );
    let length = match n.flag("resize_if_index_out_of_bounds", false) {
        true => list.dim(0).max(n.dim(1)? + 1),
        false => list.dim(0),
    };
    Ok(list.with_length(0, length).scatter_nd(index, item, None))
}
