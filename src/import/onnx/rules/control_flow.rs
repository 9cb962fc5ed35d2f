//! Conditionals and loops. What is known when compiling folds away.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Dim, Remedy, Result, Type, ensure, problem, remedy};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{MOST_UNROLLED, Shapes, Turn};

use crate::import::model::Body;
use crate::import::node::{Item, Node, axis_in};
use crate::import::rule::{Rule, cannot, items, many};

/// A greater trip count stands for none, as in PyTorch's `while`, so it is no bound on the outputs.
const MOST_KEPT_TURNS: i64 = 1 << 24;

pub const RULES: &[Rule] = &[
    items("If", 1, conditional)
        .note("With a run-time condition, both branches must give the same shapes."),
    items("Loop", 1, general_loop)
        .note("Scan outputs need a greatest trip count, and growing shapes an exact one."),
    many("Scan", 8, batched_scan).note("In opset 8, without `sequence_lens`."),
    many("Scan", 9, scan),
];

fn conditional<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (condition, then, otherwise) =
        (n.x().reshape(&[]), n.need("then_branch")?, n.need("else_branch")?);
    if let Some(known) =
        condition.truth().or_else(|| assumed_outcome(n, condition, [then, otherwise]))
    {
        return Ok(n.scope.enter(if known { then } else { otherwise }, vec![]));
    }
    // A list leaves a branch as its tensors. `None` stands for a result that is no list.
    let mut lengths = [vec![], vec![]];
    let branch = |body: &Body, lengths: &mut Vec<Option<usize>>| {
        let unpacked = |item: Item<'b>| {
            let list = if let Item::List(values) = &item { Some(values.clone()) } else { None };
            lengths.push(list.as_ref().map(|list| list.len()));
            list.map_or_else(|| n.tensors(&[item]), Vec::from_iter)
        };
        n.scope.enter(body, vec![]).into_iter().flat_map(unpacked).collect()
    };
    let [first, second] = &mut lengths;
    let results = n.branching(condition, || {
        n.builder.cond_if(condition, || branch(then, first), || branch(otherwise, second))
    });
    if first != second {
        return Err(cannot("the length of its result depends on the data"));
    }
    let mut results = results.into_iter();
    let packed = |length: &Option<usize>| match *length {
        Some(length) => Item::List(results.by_ref().take(length).collect()),
        None => results.next().unwrap_or(n.builder.poison()).into(),
    };
    Ok(first.iter().map(packed).collect())
}

/// PyTorch squeezes an axis of open size with `If(size == 1)`, whose branches differ in rank. An
/// open size is not taken to be 1 anywhere else, so a guard says that it is not here either.
fn assumed_outcome(n: &Node, condition: Val, branches: [&Body; 2]) -> Option<bool> {
    let size = compared_with_one(condition)?;
    let ranks = |body: &Body| {
        let types = n.builder.probe(&[], |_| n.tensors(&n.scope.enter(body, vec![])))?;
        Some(types.iter().map(Type::rank).collect::<Vec<_>>())
    };
    if ranks(branches[0])? == ranks(branches[1])? || !n.builder.presumes(2, size) {
        return None;
    }
    n.builder.note(format!("the branch for {size} = 1 gives another rank, and is left out"));
    Some(false)
}

fn compared_with_one(condition: Val) -> Option<Dim> {
    let is_relevant = |op: &Nn| matches!(op, Nn::Reshape { .. } | Nn::Map(Func::Equal));
    match &condition.produced_by(is_relevant)?.1[..] {
        &[reshaped] => compared_with_one(reshaped),
        [a, b] => match (&a.known_dims()?[..], &b.known_dims()?[..]) {
            (&[size], &[Dim::ONE]) | (&[Dim::ONE], &[size]) => Some(size),
            _ => None,
        },
        _ => None,
    }
}

struct Loop<'l, 'n, 'b> {
    n: &'l Node<'n, 'b>,
    body: &'n Body,
    /// How many values are carried from turn to turn.
    carried: usize,
}

fn general_loop<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (b, initial) = (n.builder, n.items_from(2));
    let the_loop = Loop { n, body: n.need("body")?, carried: initial.len() };
    ensure!(the_loop.body.outputs.len() > the_loop.carried, "its body gives too few results");
    let (trips, go) = (
        n.optional(0).map(|trips| trips.reshape(&[])),
        n.optional(1).map_or(b.scalar(DType::Bool, true), |go| go.reshape(&[])),
    );
    let never_starts = go.truth() == Some(false);
    let count = trips.and_then(Val::bounded_dims).map(|count| count[0].max(0));
    let count = if never_starts { Some(Dim::ZERO) } else { count };
    let Ok(state) = initial.iter().map(Item::tensor).collect::<Result<Vec<_>>>() else {
        return the_loop.unrolled(count, go, initial);
    };
    let few_turns = count.and_then(Dim::size).filter(|&count| count <= b.turns_to_unroll());
    let mut never_breaks = false;
    let probed = b.unrolling(few_turns.unwrap_or(0), || {
        b.probe_turn(&state, |index, state| {
            let (next, turn) = the_loop.turn(index, state);
            never_breaks = next.truth() == Some(true);
            turn
        })
    });
    let is_regular = match probed.as_deref().map(|results| Shapes::over_a_turn(&state, results)) {
        Some(Shapes::Same) => true,
        // Writing the loop out needs no assumption, but it needs a number of turns.
        Some(Shapes::SameIfAssumed) => {
            !(count.and_then(Dim::int).is_some() && never_breaks && go.truth().is_some())
        }
        Some(Shapes::Different) | None => false,
    };
    let is_counted = count == Some(Dim::ZERO) || never_breaks && go.truth() == Some(true);
    match count.filter(|&count| is_regular && is_counted && !Dim::from(i32::MAX).below(count)) {
        Some(count) => {
            let Turn { state, outputs } =
                b.scan_probed(count, &state, probed, |index, state| the_loop.turn(index, state).1);
            Ok(Item::all([state, outputs].concat()))
        }
        None if is_regular
            && !(the_loop.carried..n.output_count()).any(|index| n.has_output(index)) =>
        {
            Ok(Item::all(the_loop.while_loop(trips, go, &state)))
        }
        None => {
            let unrolled = || the_loop.unrolled(count, go, initial.clone());
            let ends_by_data = || {
                b.probe(&[], |_| {
                    n.tensors(&unrolled().unwrap_or_else(|problem| vec![b.fail(problem).into()]))
                })
                .is_none()
            };
            let most =
                count.filter(|count| count.greatest().is_ok_and(|most| most <= MOST_KEPT_TURNS));
            match most.zip(probed).filter(|_| is_regular && ends_by_data()) {
                Some((most, types)) => {
                    let turn = |index, state: &[Val<'b>]| the_loop.turn(index, state);
                    let Turn { state, outputs } =
                        b.scan_while(most, go, &state, &types[state.len()..], turn)?;
                    Ok(Item::all([state, outputs].concat()))
                }
                None => unrolled(),
            }
        }
    }
}

impl<'b> Loop<'_, '_, 'b> {
    /// Whether to go on, and the other results.
    fn enter(&self, index: Val<'b>, state: Vec<Item<'b>>) -> (Val<'b>, Vec<Item<'b>>) {
        let (n, b) = (self.n, self.n.builder);
        // As in ONNX Runtime, each of these is a vector if the body declares it so.
        let declared = |input: usize| self.body.input_ranks.get(input).copied().flatten();
        let index = index.cast(DType::I64).with_rank(declared(0).unwrap_or(0).min(1));
        let go_rank = declared(1).or(n.optional(1).map(Val::rank)).unwrap_or(0);
        let go = b.scalar(DType::Bool, true).with_rank(go_rank.min(1));
        let mut results = n.scope.enter(self.body, [Item::all(vec![index, go]), state].concat());
        (b.or_poison(results.remove(0).tensor()).reshape(&[]), results)
    }

    fn turn(&self, index: Val<'b>, state: &[Val<'b>]) -> (Val<'b>, Turn<'b>) {
        let (next, results) = self.enter(index, Item::all(state.to_vec()));
        let mut state = self.n.tensors(&results);
        (next, Turn { outputs: state.split_off(self.carried), state })
    }

    fn while_loop(&self, trips: Option<Val<'b>>, go: Val<'b>, state: &[Val<'b>]) -> Vec<Val<'b>> {
        let b = self.n.builder;
        let more = |all: &[Val<'b>]| {
            trips.map_or(all[1], |trips| all[1] & all[0].cast(trips.dtype()).less(trips))
        };
        let body = |all: &[Val<'b>]| {
            let (next, turn) = self.turn(all[0], &all[2..]);
            [vec![all[0] + 1, next], turn.state].concat()
        };
        b.while_loop(&[&[b.scalar(DType::I32, 0), go], state].concat(), more, body).split_off(2)
    }

    /// For a loop whose results change shape, which needs each turn to be known when compiling.
    fn unrolled(
        &self,
        count: Option<Dim>,
        mut go: Val<'b>,
        mut state: Vec<Item<'b>>,
    ) -> Result<Vec<Item<'b>>> {
        let (n, b) = (self.n, self.n.builder);
        let trips = n
            .optional(0)
            .map_or(Ok(i64::MAX), |_| count.and_then(Dim::int).map_or_else(|| n.number(0), Ok))?;
        let mut columns = vec![vec![]; self.body.outputs.len() - 1 - self.carried];
        for index in (0..trips).take_while(|_| !b.has_failed()) {
            let unknown = || {
                match index {
                0 => n.not_static(1),
                _ => cannot(
                    "the shape of its result depends on how often it runs, which depends on the data",
                )
                .remedy(remedy!["give it a trip count, and a state that keeps its shape; or ", Remedy::cut_graph()]),
            }
            };
            if !go.truth().ok_or_else(unknown)? {
                break;
            }
            if index == MOST_UNROLLED as i64 {
                return Err(problem!(
                    Limit,
                    "its shapes change from turn to turn, and it runs more often than the limit of {MOST_UNROLLED} for such a loop"
                ));
            }
            // The loop may end long before its trip count, so only the turns so far are charged.
            let turns = index as usize + 1;
            (go, state) = b.unrolling(turns, || self.enter(b.scalar(DType::I32, index), state));
            columns
                .iter_mut()
                .zip(n.tensors(&state.split_off(self.carried)))
                .for_each(|(column, output)| column.push(output));
        }
        ensure!(
            columns.iter().all(|column| !column.is_empty()),
            "it never runs, so its scan outputs have no shape"
        );
        Ok(state
            .into_iter()
            .chain(columns.iter().map(|column| b.stack(column, 0).into()))
            .collect())
    }
}

/// The state and the inputs to scan, and the node's body.
fn scan_parts<'n, 'b>(
    n: &Node<'n, 'b>,
    first: usize,
) -> Result<(Vec<Val<'b>>, Vec<Val<'b>>, &'n Body)> {
    let (mut state, count, body) =
        (n.inputs_from(first), n.size("num_scan_inputs", None)?, n.need::<&Body>("body")?);
    ensure!(
        count <= state.len() && body.outputs.len() >= state.len() - count,
        "it has too few inputs, or its body too few results"
    );
    let scanned = state.split_off(state.len() - count);
    Ok((state, scanned, body))
}

/// Scans the first axis of each input.
fn scan_rows<'b>(
    n: &Node<'_, 'b>,
    body: &Body,
    state: &[Val<'b>],
    scanned: &[Val<'b>],
) -> Result<Turn<'b>> {
    let length = scanned[0].dim(0);
    ensure!(
        scanned.iter().all(|x| n.builder.assuming(|guards| guards.equal(x.dim(0), length))),
        "the inputs that it scans differ in length"
    );
    Ok(n.builder.scan(length, state, |index, state| {
        let inputs =
            state.iter().copied().chain(scanned.iter().map(|x| x.take(0, index))).collect();
        let mut results = n.tensors(&n.scope.enter(body, Item::all(inputs)));
        Turn { outputs: results.split_off(state.len()), state: results }
    }))
}

fn entry(n: &Node, name: &str, index: usize) -> i64 {
    n.get::<Vec<i64>>(name).and_then(|values| values.get(index).copied()).unwrap_or(0)
}

fn directed<'b>(n: &Node<'_, 'b>, name: &str, index: usize, x: Val<'b>) -> Val<'b> {
    if entry(n, name, index) != 0 { x.reverse(0) } else { x }
}

fn scan<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (state, scanned, body) =
        scan_parts(n.ignore(&["scan_output_axes", "scan_output_directions"]), 0)?;
    let input = |(index, x): (usize, Val<'b>)| {
        Ok(directed(
            n,
            "scan_input_directions",
            index,
            x.move_axis(axis_in(entry(n, "scan_input_axes", index), x.rank())?, 0),
        ))
    };
    let Turn { state, outputs } = scan_rows(
        n,
        body,
        &state,
        &scanned.into_iter().enumerate().map(input).collect::<Result<Vec<_>>>()?,
    )?;
    let output = |(index, y): (usize, Val<'b>)| {
        Ok(directed(n, "scan_output_directions", index, y)
            .move_axis(0, axis_in(entry(n, "scan_output_axes", index), y.rank())?))
    };
    state.into_iter().map(Ok).chain(outputs.into_iter().enumerate().map(output)).collect()
}

/// In opset 8, every tensor has a batch axis in front.
fn batched_scan<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (state, scanned, body) = scan_parts(n, 1)?;
    let entry = |index: Val<'b>, _: &[Val<'b>]| {
        let state: Vec<_> = state.iter().map(|x| x.take(0, index)).collect();
        let scanned: Vec<_> = scanned
            .iter()
            .enumerate()
            .map(|(which, x)| directed(n, "directions", which, x.take(0, index)))
            .collect();
        let outputs = scan_rows(n, body, &state, &scanned).map_or_else(
            |problem| vec![n.builder.fail(problem)],
            |turn| [turn.state, turn.outputs].concat(),
        );
        Turn { state: vec![], outputs }
    };
    Ok(n.builder.scan(scanned[0].dim(0), &[], entry).outputs)
}
