//! Plain recurrent layers and SVDF, and the loop that all recurrent layers share. A rule gives the
//! new states after its results.

use tosalize_dialects::nn::Func;
use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Turn;
use tosalize_legalize::formulas::integer::Quantized;

use super::super::kernels::Multiplier;
use super::super::kernels::lstm::projected;
use super::operands::{
    Activation, filters, float, integer_bias, need_quantized, optional_weights, quantized_alike,
    real_weights,
};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::many;

pub const RULES: &[Rule] = &[
    many("BIDIRECTIONAL_SEQUENCE_RNN", |n| {
        both_ways(n, [9, 10], |x, auxiliary, direction| {
            let layer =
                Rnn::of(n, 1 + 4 * direction as usize, auxiliary.map(|_| 10 + direction as usize))?;
            Ok(layer.over(n, x, auxiliary, direction))
        })
    }),
    many("RNN", |n| {
        let layer = Rnn::of(n, 1, None)?;
        Ok(vec![layer.step(layer.of_input(float(n, 0)?, None), layer.state); 2])
    }),
    many("SVDF", svdf),
    many("UNIDIRECTIONAL_SEQUENCE_RNN", |n| {
        Ok(Rnn::of(n, 1, None)?.over(n, float(n, 0)?, None, Direction::Forward))
    }),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// The first state after each step of some sequences, and then the states after the last.
///
/// `of_inputs` does the work that needs no state, for many steps at once. `step` takes one step's
/// part of its results, and the states.
pub fn over_time<'b>(
    n: &Node<'_, 'b>,
    (sequences, direction): (&[Val<'b>], Direction),
    states: &[Val<'b>],
    of_inputs: impl Fn(&[Val<'b>]) -> Vec<Val<'b>>,
    step: impl Fn(&[Val<'b>], &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    /// An NPU has little memory, and the gates of a step take 8 times what its output does.
    const PARTS_ON_A_DEVICE: usize = 16;
    let (b, time) = (n.builder, usize::from(!n.flag("time_major", false)));
    let in_order = |x: Val<'b>| if direction == Direction::Backward { x.reverse(0) } else { x };
    let sequences: Vec<_> = sequences.iter().map(|x| in_order(x.move_axis(time, 0))).collect();
    let (length, whole) = (sequences[0].dim(0), of_inputs(&sequences));
    let part = length
        .size()
        .filter(|_| b.target().device.fuses_rescales)
        .map(|length| length.div_ceil(PARTS_ON_A_DEVICE));
    let Turn { state, outputs } = b.scan(length, states, |turn, states| {
        let (inputs, place) = match part.zip(turn.uniform()) {
            Some((part, known)) => {
                let first = known.int() as usize / part * part;
                let cut = |x: &Val<'b>| x.section(0, first, (length - first).min(part));
                (of_inputs(&sequences.iter().map(cut).collect::<Vec<_>>()), turn - first)
            }
            None => (whole.clone(), turn),
        };
        let state = step(&inputs.iter().map(|x| x.take(0, place)).collect::<Vec<_>>(), states);
        Turn { outputs: vec![state[0]], state }
    });
    let outputs = outputs.first().map_or(n.builder.poison(), |&y| in_order(y).move_axis(0, time));
    [vec![outputs], state].concat()
}

/// `layer` gives the outputs and the states of one direction, from its input and its auxiliary one.
/// Without auxiliary weights, the auxiliary input is the only one that goes backward.
pub fn both_ways<'b>(
    n: &Node<'_, 'b>,
    [auxiliary, auxiliary_weights]: [usize; 2],
    layer: impl Fn(Val<'b>, Option<Val<'b>>, Direction) -> Result<Vec<Val<'b>>>,
) -> Result<Vec<Val<'b>>> {
    let (x, auxiliary) = (float(n, 0)?, n.optional(auxiliary));
    let added = auxiliary.filter(|_| n.optional(auxiliary_weights).is_some());
    let behind = auxiliary.filter(|_| added.is_none()).unwrap_or(x);
    let (forward, backward) =
        (layer(x, added, Direction::Forward)?, layer(behind, added, Direction::Backward)?);
    let outputs = match n.flag("merge_outputs", false) {
        true => vec![n.builder.concat(&[forward[0], backward[0]], 2)],
        false => vec![forward[0], backward[0]],
    };
    Ok([&outputs, &forward[1..], &backward[1..]].concat())
}

/// The product of a matrix of weights with each row. A vector stands for a diagonal matrix.
pub fn weighted<'b>(x: Val<'b>, weights: Val<'b>) -> Val<'b> {
    if weights.rank() == 1 { x * weights } else { x.matmul(weights.transposed()) }
}

struct Rnn<'b> {
    weights: Val<'b>,
    recurrent_weights: Val<'b>,
    auxiliary_weights: Option<Val<'b>>,
    bias: Val<'b>,
    state: Val<'b>,
    activation: Activation,
}

impl<'b> Rnn<'b> {
    fn of(n: &Node<'_, 'b>, first: usize, auxiliary: Option<usize>) -> Result<Rnn<'b>> {
        let real = |index| real_weights(n, index, n.x().dtype());
        Ok(Rnn {
            weights: real(first)?,
            recurrent_weights: real(first + 1)?,
            auxiliary_weights: auxiliary.map(real).transpose()?,
            bias: real(first + 2)?,
            state: n.input(first + 3),
            activation: Activation::of(n)?,
        })
    }

    fn of_input(&self, x: Val<'b>, auxiliary: Option<Val<'b>>) -> Val<'b> {
        let own = weighted(x, self.weights) + self.bias;
        auxiliary.zip(self.auxiliary_weights).map_or(own, |(x, weights)| own + weighted(x, weights))
    }

    fn step(&self, of_input: Val<'b>, state: Val<'b>) -> Val<'b> {
        self.activation.apply(of_input + weighted(state, self.recurrent_weights))
    }

    fn over(
        &self,
        n: &Node<'_, 'b>,
        x: Val<'b>,
        auxiliary: Option<Val<'b>>,
        direction: Direction,
    ) -> Vec<Val<'b>> {
        let step = |x: &[Val<'b>], state: &[Val<'b>]| vec![self.step(x[0], state[0])];
        let sequences: Vec<_> = [x].into_iter().chain(auxiliary).collect();
        over_time(
            n,
            (&sequences, direction),
            &[self.state],
            |x| vec![self.of_input(x[0], x.get(1).copied())],
            step,
        )
    }
}

/// Each filter remembers its last features, and weighs them over time. `rank` filters make a unit.
fn svdf<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (over_time, rank, activation) = (n.input(2), n.size("rank", None)?, Activation::of(n)?);
    let (batch, filter_count, memory) = (n.x().dim(0), over_time.dim(0), over_time.dim(1));
    ensure!(n.x().rank() == 2 && over_time.rank() == 2, "its input and weights must be matrices");
    let remembered = |state: Val<'b>, features: Val<'b>| {
        let older = state.reshape(&[batch, filter_count, memory]).section(2, 1, memory - 1);
        n.builder.concat(&[older, features.unsqueeze(2)], 2)
    };
    let by_unit = |terms: Val<'b>| {
        terms.reshape(&[batch, filter_count / rank, memory * rank]).sum([2]).squeeze(&[2])
    };
    let Some((x, to)) = quantized_alike(n)? else {
        let features = weighted(float(n, 0)?, real_weights(n, 1, n.x().dtype())?);
        let state = remembered(n.input(4), features);
        let sums = by_unit(state * real_weights(n, 2, n.x().dtype())?);
        let sums = optional_weights(n, 3)?.map_or(sums, |bias| sums + bias);
        return Ok(vec![activation.apply(sums), state.reshape(&n.input(4).shape())]);
    };
    // LiteRT asks for a ReLU here, and then does not apply it.
    let (over_time, old) = (need_quantized(n, 2)?, need_quantized(n, 4)?);
    ensure!(x.q.dtype() == DType::I8 && !to.is_unsigned, "it takes floats or i8");
    let state =
        old.with(remembered(old.q, projected((x, &filters(n, 1, &[0, 1])?, None), old.encoding)));
    let terms = Quantized::from(state).zip(Func::Mul, over_time.q);
    let sums = integer_bias(n, 3, x)?.map_or(by_unit(terms), |bias| by_unit(terms) + bias);
    let y = to.requantize(sums, Multiplier::of(state.scale() * over_time.scale() / to.scale));
    Ok(vec![y, state.q.reshape(&old.q.shape())])
}
