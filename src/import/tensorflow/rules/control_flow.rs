//! Calls, conditionals, loops and tensor lists. A list is a tensor with one more axis in front.

use tosalize_dialects::{DType, Dim, Result, Type, ensure, problem, remedy};
use tosalize_legalize::Val;

use super::super::tensors;
use crate::import::calls::{call, case, conditional, while_loop};
use crate::import::node::{Item, Node, way_to_fix};
use crate::import::rule::unversioned::{items, one};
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

fn random_floats(n: &Node) -> Result<Type> {
    Ok(Type::new(super::dtype_or(n, "dtype", DType::F32)?, n.dims(0)?))
}
