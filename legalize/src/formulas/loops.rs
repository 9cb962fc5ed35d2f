//! Loops that run a known number of times, or at most that.

use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Diagnostic, Dim, Guard, Guards, Remedy, Result, Type, problem};

use crate::{Builder, Val};

/// A loop with more turns than this becomes a WHILE_LOOP, if its shapes and the target allow.
const FEW_TURNS: usize = 16;
/// So does a shorter one, if the loops around it would repeat its body more often than this.
const MOST_REPETITIONS: usize = 1 << 10;
/// That limit, for a target that has no loops and so refuses what is past it.
const MOST_FORCED_REPETITIONS: usize = 1 << 16;
/// The most turns of a loop that can only be written out.
pub const MOST_UNROLLED: usize = 4096;

/// What one turn of a loop gives.
pub struct Turn<'b> {
    pub state: Vec<Val<'b>>,
    /// These are stacked along a new first axis.
    pub outputs: Vec<Val<'b>>,
}

/// What a turn does to the shapes of the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shapes {
    Same,
    /// They are spelled with other symbols, and a guard can say that the sizes are equal.
    SameIfAssumed,
    Different,
}

impl Shapes {
    /// `results` starts with the types of the new state.
    pub fn over_a_turn(state: &[Val], results: &[Type]) -> Shapes {
        let mut guards = Guards::default();
        let stays = |(old, new): (&Val, &Type)| {
            old.dtype() == new.dtype && guards.same_shape(&old.shape(), &new.shape)
        };
        let may_stay = results.len() >= state.len() && state.iter().zip(results).all(stays);
        if !may_stay || guards.0.iter().any(shows_a_change) {
            Shapes::Different
        } else if guards.0.is_empty() {
            Shapes::Same
        } else {
            Shapes::SameIfAssumed
        }
    }
}

/// Whether the size before a turn, on the left, is not just another spelling of the one after it:
/// the turn stretches a 1, or computes the new size from the old one.
fn shows_a_change(guard: &Guard) -> bool {
    let old_symbols = guard.left.symbols();
    guard.left == Dim::ONE
        || guard.is_on_bounded_size()
        || guard.right.symbols().iter().any(|symbol| old_symbols.contains(symbol))
}

fn cannot_roll(count: Dim) -> Diagnostic {
    let cause = "its shapes change from turn to turn, so it has to be written out";
    match count.size() {
        Some(count) => problem!(
            Limit,
            "{cause}, which takes from 1 to {MOST_UNROLLED} turns, and it has {count}"
        )
        .remedy("export the model with a state that has its final shape from the start"),
        None if count.is_bounded() => count.is_no_number().about(cause),
        None => problem!(NotStatic, "{cause}, which needs a number for its {count} turns")
            .remedy(Remedy::fix_sizes()),
    }
}

impl Builder {
    /// Whether the target has a WHILE_LOOP, and the integers to count its turns in.
    pub fn can_loop(&self) -> bool {
        self.target().has(Feature::ControlFlow) && self.target().has(Feature::ProInt)
    }

    /// The most turns for which a loop is written out though it could be a WHILE_LOOP.
    pub fn turns_to_unroll(&self) -> usize {
        let (turns, repetitions) = match self.can_loop() {
            true => (FEW_TURNS, MOST_REPETITIONS),
            false => (MOST_UNROLLED, MOST_FORCED_REPETITIONS),
        };
        turns.min((repetitions / self.repetitions.get()).saturating_sub(1))
    }

    /// Runs `work`, which builds a loop's body for each of `turns` and perhaps probes it once.
    pub fn unrolling<T>(&self, turns: usize, work: impl FnOnce() -> T) -> T {
        let outer = self.repetitions.get();
        self.repetitions.set(outer.saturating_mul(turns.saturating_add(1)));
        let result = work();
        self.repetitions.set(outer);
        result
    }

    /// Applies `body` to the number of the turn, in i32, and to the state, `count` times.
    pub fn repeat<'b>(
        &'b self,
        count: Val<'b>,
        state: &[Val<'b>],
        body: impl Fn(Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let known = count.uniform().map(|count| count.int().max(0) as usize);
        if let Some(count) = known.filter(|&count| count <= self.turns_to_unroll()) {
            let turn =
                |index, state: &[Val<'b>]| Turn { state: body(index, state), outputs: vec![] };
            return self.unrolled(count, state, &turn).state;
        }
        let more = |all: &[Val<'b>]| all[0].less(count);
        self.while_loop(&[&[self.scalar(DType::I32, 0)], state].concat(), more, |all| {
            [vec![all[0] + 1], body(all[0], &all[1..])].concat()
        })
        .split_off(1)
    }

    /// As [`Builder::repeat`], for a body that has outputs too. It is written out if the shapes of
    /// the state change, or if the body needs the number of its turn when compiling.
    pub fn scan<'b>(
        &'b self,
        count: Dim,
        state: &[Val<'b>],
        body: impl Fn(Val<'b>, &[Val<'b>]) -> Turn<'b>,
    ) -> Turn<'b> {
        match count.size().filter(|count| (1..=self.turns_to_unroll()).contains(count)) {
            Some(count) => self.unrolled(count, state, &body),
            None => self.scan_probed(count, state, self.probe_turn(state, &body), body),
        }
    }

    /// The types of the new state, and then of the outputs, of a turn whose number is not known.
    pub fn probe_turn<'b>(
        &'b self,
        state: &[Val<'b>],
        body: impl FnOnce(Val<'b>, &[Val<'b>]) -> Turn<'b>,
    ) -> Option<Vec<Type>> {
        let types = [Type::new(DType::I32, [])].into_iter().chain(state.iter().map(|x| x.ty()));
        self.probe(&types.collect::<Vec<_>>(), |all| {
            let Turn { state, outputs } = body(all[0], &all[1..]);
            [state, outputs].concat()
        })
    }

    /// As [`Builder::scan`], given what [`Builder::probe_turn`] has found.
    pub fn scan_probed<'b>(
        &'b self,
        count: Dim,
        state: &[Val<'b>],
        results: Option<Vec<Type>>,
        body: impl Fn(Val<'b>, &[Val<'b>]) -> Turn<'b>,
    ) -> Turn<'b> {
        let shapes = results.as_deref().map(|results| Shapes::over_a_turn(state, results));
        let most_unrolled =
            if shapes == Some(Shapes::Same) { self.turns_to_unroll() } else { MOST_UNROLLED };
        if let Some(count) = count.size().filter(|count| (1..=most_unrolled).contains(count)) {
            return self.unrolled(count, state, &body);
        }
        if let (Some(results), Some(Shapes::Same | Shapes::SameIfAssumed)) = (&results, shapes) {
            return self.rolled(count, state, &results[state.len()..], &body);
        }
        if results.is_none() {
            // This fails as the probe did, and reports why.
            self.rolled(count, state, &[], &body);
        }
        let poison = self.fail(cannot_roll(count));
        Turn { state: vec![poison; state.len()], outputs: vec![] }
    }

    fn unrolled<'b>(
        &'b self,
        count: usize,
        state: &[Val<'b>],
        body: &dyn Fn(Val<'b>, &[Val<'b>]) -> Turn<'b>,
    ) -> Turn<'b> {
        let (mut state, mut columns) = (state.to_vec(), Vec::<Vec<Val>>::new());
        for index in (0..count).take_while(|_| !self.has_failed()) {
            let turn = self.unrolling(count, || body(self.scalar(DType::I32, index), &state));
            columns.resize(turn.outputs.len(), vec![]);
            columns.iter_mut().zip(turn.outputs).for_each(|(column, output)| column.push(output));
            state = turn.state;
        }
        Turn { state, outputs: columns.iter().map(|column| self.stack(column, 0)).collect() }
    }

    fn rolled<'b>(
        &'b self,
        count: Dim,
        state: &[Val<'b>],
        outputs: &[Type],
        body: &dyn Fn(Val<'b>, &[Val<'b>]) -> Turn<'b>,
    ) -> Turn<'b> {
        if Dim::from(i32::MAX).below(count) {
            self.fail(problem!(Limit, "a loop of {count} turns exceeds the limit of 2^31"));
        }
        let start = [state, &self.buffers(count, outputs)].concat();
        let mut results =
            self.repeat(self.dims(DType::I32, &[], &[count]), &start, |index, all| {
                let (state, buffers) = all.split_at(state.len());
                body(index, state).stored(index, buffers)
            });
        results.resize(start.len(), self.poison());
        let outputs = stacked(&results.split_off(state.len()), outputs);
        Turn { state: results, outputs }
    }

    /// As [`Builder::scan`], for at most `most` turns, and for as long as `go` holds, which each
    /// turn gives anew. The outputs have these types, and the number of turns is a bounded size.
    pub fn scan_while<'b>(
        &'b self,
        most: Dim,
        go: Val<'b>,
        state: &[Val<'b>],
        outputs: &[Type],
        body: impl Fn(Val<'b>, &[Val<'b>]) -> (Val<'b>, Turn<'b>),
    ) -> Result<Turn<'b>> {
        let capacity = most.greatest()?;
        let start =
            [&[self.scalar(DType::I32, 0), go], state, &self.buffers(capacity.into(), outputs)]
                .concat();
        let more = |all: &[Val<'b>]| all[1] & all[0].less(all[0].like_dim(most));
        let results = self.while_loop(&start, more, |all| {
            let (state, buffers) = all[2..].split_at(state.len());
            let (go, turn) = body(all[0], state);
            [vec![all[0] + 1, go], turn.stored(all[0], buffers)].concat()
        });
        let (turns, (state, buffers)) =
            (results[0].as_size(0..=capacity), results[2..].split_at(state.len()));
        let outputs = stacked(buffers, outputs).into_iter().map(|all| all.section(0, 0, turns));
        Ok(Turn { state: state.to_vec(), outputs: outputs.collect() })
    }

    /// For each output, a row for each turn.
    fn buffers(&self, turns: Dim, outputs: &[Type]) -> Vec<Val<'_>> {
        // TOSA scatters no bools, and a cast inside the loop would copy the whole buffer each turn.
        let held_in = |dtype| if dtype == DType::Bool { DType::I8 } else { dtype };
        outputs
            .iter()
            .map(|ty| self.full(held_in(ty.dtype), &[Dim::ONE, turns, ty.count()], 0))
            .collect()
    }
}

impl<'b> Turn<'b> {
    /// The state, and then the buffers with the outputs in the row of this turn.
    fn stored(self, index: Val<'b>, buffers: &[Val<'b>]) -> Vec<Val<'b>> {
        let store = |(buffer, output): (&Val<'b>, Val<'b>)| {
            let row = output.cast(buffer.dtype()).flatten().with_rank(3);
            buffer.scatter_rows(index.with_rank(2), row, None)
        };
        self.state.into_iter().chain(buffers.iter().zip(self.outputs).map(store)).collect()
    }
}

fn stacked<'b>(buffers: &[Val<'b>], outputs: &[Type]) -> Vec<Val<'b>> {
    let stack = |(buffer, ty): (&Val<'b>, &Type)| {
        buffer.reshape(&[&[buffer.dim(1)], &ty.shape[..]].concat()).cast(ty.dtype)
    };
    buffers.iter().zip(outputs).map(stack).collect()
}
