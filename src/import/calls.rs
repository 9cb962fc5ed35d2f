//! Calls, conditionals and loops whose bodies are functions, as in TensorFlow and TFLite. Each of
//! those has its own way to read a tensor as a condition.

use std::iter::successors;

use tosalize_dialects::{Result, Type, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::MOST_UNROLLED;

use super::attributes::Callee;
use super::model::Function;
use super::node::{Item, Node};
use super::rule::Unary;

pub fn call<'b>(n: &Node<'_, 'b>, Callee(name): Callee, inputs: Vec<Item<'b>>) -> Vec<Item<'b>> {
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

pub fn conditional<'b>(n: &Node<'_, 'b>, as_condition: Unary) -> Result<Vec<Item<'b>>> {
    let (then, otherwise, inputs) =
        (n.need("then_branch")?, n.need("else_branch")?, n.items_from(1));
    Ok(choose(n, as_condition(n.x()), &|| call(n, then, inputs.clone()), &|| {
        call(n, otherwise, inputs.clone())
    }))
}

/// An index out of range takes the last branch.
pub fn case<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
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

pub fn while_loop<'b>(n: &Node<'_, 'b>, as_condition: Unary) -> Result<Vec<Item<'b>>> {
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
        let has_parts = initial.iter().any(|item| matches!(item, Item::List(_)));
        let what = if has_parts { "shapes or complex numbers" } else { "shapes" };
        let problem = problem!(
            Unsupported,
            "its {what} change from turn to turn, and it is not known to end within {MOST_UNROLLED} turns"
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
            let mut keeps_parts = true;
            n.builder.probe(&types, |values| {
                let before = Carried::with(&state, &changing, values);
                let differs = |(index, after): (usize, Item<'b>)| match (before.get(index)?, after)
                {
                    (Item::Tensor(before), Item::Tensor(after)) if before.is_same(after) => None,
                    (_, after) => Some((index, after.tensor().ok()?.ty())),
                };
                let after = turn(before.clone());
                keeps_parts = before.iter().zip(&after).all(has_same_parts);
                changed = after.into_iter().enumerate().filter_map(differs).collect();
                vec![]
            })?;
            if !keeps_parts {
                return None;
            }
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

/// A value that consists of several tensors cannot be carried, and so has to stay as it is.
fn has_same_parts(before_and_after: (&Item, &Item)) -> bool {
    match before_and_after {
        (Item::List(before), Item::List(after)) => {
            before.iter().zip(after).all(|(before, &after)| before.is_same(after))
        }
        (Item::List(_), _) | (_, Item::List(_)) => false,
        _ => true,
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
