//! Gives each tensor that lasts from one run to the next an input and an output.

use rustc_hash::FxHashSet;
use tosalize_dialects::{Origin, Result, problem};
use tosalize_legalize::passes;

use super::model::{SourceModel, State};
use super::order::{self, Order};
use super::scope::Scope;

const SHARED: &str = "another signature uses these variables too, and its graph has its own copy; \
    for a target without the extension variable they are ports, which the caller can pass on";

/// The nodes that the outputs need, in this run or in a later one, and the states among what those
/// read. The tensors in `given` need not be computed.
pub fn needed<'m>(
    model: &'m SourceModel,
    outputs: &'m [String],
    given: &FxHashSet<&str>,
) -> Result<(Order<'m>, Vec<&'m State>)> {
    /// A state may feed another. After this many rounds all are kept, so that the time stays linear.
    const MOST_ROUNDS: usize = 8;
    let mut states: Vec<&State> = vec![];
    for round in 1.. {
        let wanted = outputs.iter().chain(states.iter().map(|state| &state.last));
        let order = order::needed(&model.main, wanted, given)?;
        let is_read = |state: &&State| {
            state.is_shared || round >= MOST_ROUNDS || order.sources.contains(&*state.name)
        };
        let read: Vec<_> = model.states.iter().filter(is_read).collect();
        if read.len() == states.len() {
            return Ok((order, states));
        }
        states = read;
    }
    unreachable!("the states no longer change after the last round")
}

/// Each input has the type of its state's initial value, which must be a constant.
pub fn declare<'s>(states: &[&'s State], scope: &mut Scope<'s, '_>) -> Vec<passes::State> {
    if states.is_empty() {
        return vec![];
    }
    let (b, main) = (scope.importer.builder, &scope.importer.model.main);
    let initial = states.iter().map(|state| &state.initial);
    match order::needed(main, initial, &FxHashSet::default()) {
        Ok(order) => scope.run(main, &[], order),
        Err(problem) => drop(b.fail(problem)),
    }
    let mut declared = vec![];
    for State { name, initial, next_name, initial_name, is_shared, .. } in states {
        b.set_origin(&Origin::new(name, "variable"));
        if *is_shared {
            b.note(SHARED);
        }
        let initial = b.or_poison(scope.get(initial).tensor());
        // An old converter quantizes the initial value, and keeps the variable in float.
        let initial = initial.dequantized_constant().map_or(initial, |[q, scale, zero_point]| {
            (q.cast(scale.dtype()) - zero_point.cast(scale.dtype())) * scale
        });
        let Some(initial) = initial.constant() else {
            let problem = problem!(Unsupported, "its initial value is not a constant");
            scope.set(name, if initial.is_poison() { b.give_up() } else { b.fail(problem) }.into());
            continue;
        };
        scope.set(name, b.input(name, initial.ty()).into());
        let (input, output, initial_output) =
            (name.clone(), next_name.clone(), initial_name.clone());
        declared.push(passes::State { input, output, initial, initial_output });
    }
    declared
}

pub fn finish(states: &[&State], scope: &Scope) {
    let b = scope.importer.builder;
    for State { name, last, next_name, .. } in states {
        b.set_origin(&Origin::new(name, "variable"));
        let [first, last] = [name, last].map(|name| b.or_poison(scope.get(name).tensor()));
        let stays = first.dtype() == last.dtype()
            && b.assuming(|guards| guards.same_shape(&first.shape(), &last.shape()));
        if !stays && !first.is_poison() && !last.is_poison() {
            let (first, last) = (first.ty(), last.ty());
            let problem = problem!(Unsupported, "it starts as {first}, and a run leaves it {last}");
            b.fail(problem.remedy("keep the sizes that the model was converted with"));
        }
        b.output(next_name, if stays { last.reshape(&first.shape()) } else { b.give_up() });
    }
}
