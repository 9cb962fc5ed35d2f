//! Loops that run a known number of times.

use tosalize_dialects::{DType, Dim, Type, problem};

use crate::{Builder, Val};

/// A loop with more turns than this becomes a WHILE_LOOP, if its shapes allow.
pub const FEW_TURNS: usize = 16;
/// The most turns of a loop that can only be written out.
pub const MOST_UNROLLED: usize = 4096;

/// What one turn of a loop gives.
pub struct Turn<'b> {
    pub state: Vec<Val<'b>>,
    /// These are stacked along a new first axis.
    pub outputs: Vec<Val<'b>>,
}

impl Builder {
    /// Applies `body` to the number of the turn, in i32, and to the state, `count` times.
    pub fn repeat<'b>(
        &'b self,
        count: Val<'b>,
        state: &[Val<'b>],
        body: impl Fn(Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let turn = |index: i128| self.scalar(DType::I32, index);
        if let Some(count) = count.uniform().filter(|count| count.int() <= FEW_TURNS as i128) {
            return (0..count.int()).fold(state.to_vec(), |state, index| body(turn(index), &state));
        }
        let more = |all: &[Val<'b>]| all[0].less(count);
        self.while_loop(&[&[turn(0)], state].concat(), more, |all| {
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
        let types: Vec<_> = state.iter().map(|value| value.ty()).collect();
        let flat = |all: &[Val<'b>]| {
            let Turn { state, outputs } = body(all[0], &all[1..]);
            [state, outputs].concat()
        };
        let is_few = count.size().is_some_and(|count| (1..=FEW_TURNS).contains(&count));
        let probed = if is_few {
            None
        } else {
            self.probe(&[&[Type::new(DType::I32, [])], &types[..]].concat(), flat)
        };
        match (probed.filter(|results| results.starts_with(&types)), count.size()) {
            (Some(results), _) => self.rolled(count, state, &results[types.len()..], &body),
            (None, Some(count @ 1..=MOST_UNROLLED)) => self.unrolled(count, state, &body),
            // This fails as the probe did, and reports why.
            (None, _) => self.rolled(count, state, &[], &body),
        }
    }

    fn unrolled<'b>(
        &'b self,
        count: usize,
        state: &[Val<'b>],
        body: &dyn Fn(Val<'b>, &[Val<'b>]) -> Turn<'b>,
    ) -> Turn<'b> {
        let (mut state, mut columns) = (state.to_vec(), Vec::<Vec<Val>>::new());
        for index in (0..count).take_while(|_| !self.has_failed()) {
            let turn = body(self.scalar(DType::I32, index), &state);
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
        let buffers =
            outputs.iter().map(|ty| self.full(ty.dtype, &[Dim::ONE, count, ty.count()], 0));
        let start: Vec<_> = state.iter().copied().chain(buffers).collect();
        let mut results =
            self.repeat(self.dims(DType::I32, &[], &[count]), &start, |index, all| {
                let Turn { state, outputs } = body(index, &all[..state.len()]);
                let store = |(buffer, output): (&Val<'b>, Val<'b>)| {
                    buffer.scatter_rows(index.with_rank(2), output.flatten().with_rank(3), None)
                };
                state
                    .iter()
                    .copied()
                    .chain(all.iter().skip(state.len()).zip(outputs).map(store))
                    .collect()
            });
        results.resize(start.len(), self.poison());
        let stacked =
            |(buffer, ty): (Val<'b>, &Type)| buffer.reshape(&[&[count], &ty.shape[..]].concat());
        let outputs =
            results.split_off(state.len()).into_iter().zip(outputs).map(stacked).collect();
        Turn { state: results, outputs }
    }
}
