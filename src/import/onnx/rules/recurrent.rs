//! Recurrent layers. The inputs' part of every step is one product, ahead of the loop.

use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Turn;

use crate::import::node::Node;
use crate::import::rule::{Rule, many};

pub const RULES: &[Rule] = &[
    many("GRU", 3, |n| layer(n, 1, &["Sigmoid", "Tanh"], gru)),
    many("LSTM", 1, |n| layer(n, 2, &["Sigmoid", "Tanh", "Tanh"], lstm)),
    many("RNN", 1, |n| {
        layer(n, 1, &["Tanh"], |_, cell, x, state| vec![cell.gate(0, x + cell.recur(state[0]))])
    }),
];

/// The weights and functions of one direction.
struct Cell<'c, 'b> {
    direction: usize,
    /// `[hidden, gates · hidden]`
    recurrence: Val<'b>,
    recurrent_bias: Val<'b>,
    activations: &'c [Activation],
    clip: f64,
}

/// The new state, from the inputs' part of the gates and the old state.
type Step = for<'b> fn(&Node<'_, 'b>, &Cell<'_, 'b>, Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>;

impl<'b> Cell<'_, 'b> {
    fn recur(&self, hidden: Val<'b>) -> Val<'b> {
        hidden.matmul(self.recurrence) + self.recurrent_bias
    }

    fn gate(&self, activation: usize, x: Val<'b>) -> Val<'b> {
        self.activations[activation].apply(x.clamp(-self.clip, self.clip))
    }
}

fn gru<'b>(n: &Node<'_, 'b>, cell: &Cell<'_, 'b>, x: Val<'b>, state: &[Val<'b>]) -> Vec<Val<'b>> {
    let (hidden, [update, reset, new]) = (state[0], x.chunks(1));
    let (weights, biases) = (cell.recurrence.chunks::<3>(1), cell.recurrent_bias.chunks::<3>(0));
    let recur = |gate: usize, hidden: Val<'b>| hidden.matmul(weights[gate]) + biases[gate];
    let (update, reset) =
        (cell.gate(0, update + recur(0, hidden)), cell.gate(0, reset + recur(1, hidden)));
    let memory = if n.flag("linear_before_reset", false) {
        reset * recur(2, hidden)
    } else {
        recur(2, reset * hidden)
    };
    vec![(1.0 - update) * cell.gate(1, new + memory) + update * hidden]
}

fn lstm<'b>(n: &Node<'_, 'b>, cell: &Cell<'_, 'b>, x: Val<'b>, state: &[Val<'b>]) -> Vec<Val<'b>> {
    let gates = (x + cell.recur(state[0])).chunks::<4>(1);
    let peepholes = n.optional(7).map(|all| all.widened().pick(0, cell.direction).chunks::<3>(0));
    let gate = |index: usize, memory: Val<'b>| {
        cell.gate(0, peepholes.map_or(gates[index], |own| gates[index] + own[index] * memory))
    };
    let input = gate(0, state[1]);
    let forget = if n.flag("input_forget", false) { 1.0 - input } else { gate(2, state[1]) };
    let memory = forget * state[1] + input * cell.gate(1, gates[3]);
    vec![gate(1, memory) * cell.activations[2].apply(memory), memory]
}

fn layer<'b>(
    n: &Node<'_, 'b>,
    states: usize,
    defaults: &[&'static str],
    step: Step,
) -> Result<Vec<Val<'b>>> {
    let (b, [x, weights, recurrence]) =
        (n.builder, n.ignore(&["output_sequence"]).inputs().map(Val::widened));
    let backwards = n.choice::<&[bool]>(
        "direction",
        &[("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    ensure!(
        [x, weights, recurrence].iter().all(|x| x.rank() == 3)
            && weights.dim(0) == backwards.len() as i64,
        "its input and weights do not have the shapes of its direction"
    );
    ensure!(
        n.get::<i64>("hidden_size").is_none_or(|size| recurrence.dim(2) == size),
        "its hidden_size is not that of the weights {}",
        recurrence.ty()
    );
    let batch_first = n.flag("layout", false);
    let swapped = |x: Val<'b>| if batch_first { x.move_axis(1, 0) } else { x };
    let (x, lengths, activations) = (
        swapped(x),
        n.optional(4).map(|lengths| lengths.cast(DType::I32)),
        activations(n, defaults, backwards.len())?,
    );
    let directions = backwards.iter().zip(activations.chunks(defaults.len())).enumerate().map(
        |(direction, (&backwards, activations))| {
            let ordered = |x: Val<'b>| {
                if backwards {
                    lengths
                        .map_or_else(|| x.reverse(0), |lengths| x.reverse_sequence(0, 1, lengths))
                } else {
                    x
                }
            };
            let zeros = |shape: &[Dim]| b.full(x.dtype(), shape, -0.0);
            let [bias, recurrent_bias] =
                n.optional(3).map_or([zeros(&[weights.dim(1)]); 2], |all| {
                    all.widened().pick(0, direction).chunks(0)
                });
            let cell = Cell {
                direction,
                recurrence: recurrence.pick(0, direction).transposed(),
                recurrent_bias,
                activations,
                clip: n.float("clip", f32::INFINITY),
            };
            let gates = ordered(x).matmul(weights.pick(0, direction).transposed()) + bias;
            let initial = |index: usize| {
                n.optional(5 + index).map_or(zeros(&[x.dim(1), recurrence.dim(2)]), |all| {
                    swapped(all.widened()).pick(0, direction)
                })
            };
            let Turn { state, outputs } =
                b.scan(x.dim(0), &(0..states).map(initial).collect::<Vec<_>>(), |time, old| {
                    let running = lengths.map_or(b.scalar(DType::Bool, true), |lengths| {
                        time.less(lengths).unsqueeze(1)
                    });
                    let new = step(n, &cell, gates.take(0, time), old);
                    Turn {
                        outputs: vec![running.select(new[0], 0)],
                        state: new
                            .iter()
                            .zip(old)
                            .map(|(&new, &old)| running.select(new, old))
                            .collect(),
                    }
                });
            let started = lengths
                .map_or(b.scalar(DType::Bool, true), |lengths| lengths.greater(0).unsqueeze(1));
            let sequence = outputs.first().map_or(b.poison(), |&all| ordered(all));
            [sequence]
                .into_iter()
                .chain(state.iter().map(|&last| started.select(last, 0)))
                .collect::<Vec<_>>()
        },
    );
    let directions: Vec<_> = directions.collect();
    let joined = |index: usize, axis| {
        b.stack(&directions.iter().map(|results| results[index]).collect::<Vec<_>>(), axis)
            .cast(n.x().dtype())
    };
    let sequence = if batch_first { joined(0, 1).move_axis(2, 0) } else { joined(0, 1) };
    Ok([sequence].into_iter().chain((1..=states).map(|index| swapped(joined(index, 0)))).collect())
}

struct Activation {
    function: for<'b> fn(Val<'b>, f64, f64) -> Val<'b>,
    alpha: f64,
    beta: f64,
}

impl Activation {
    fn apply<'b>(&self, x: Val<'b>) -> Val<'b> {
        (self.function)(x, self.alpha, self.beta)
    }
}

/// Each function takes the next alpha and beta only if it has such a parameter.
fn activations(n: &Node, defaults: &[&'static str], directions: usize) -> Result<Vec<Activation>> {
    let names: Vec<&str> = n.get("activations").unwrap_or(defaults.repeat(directions));
    ensure!(
        names.len() >= defaults.len() * directions,
        "it needs {} activations for each direction",
        defaults.len()
    );
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|name| n.get::<Vec<f64>>(name).unwrap_or_default().into_iter());
    let activation = |name: &&str| {
        let (function, alpha, beta): (for<'b> fn(Val<'b>, f64, f64) -> Val<'b>, _, _) = match name
            .to_ascii_lowercase()
            .as_str()
        {
            "relu" => (|x, _, _| x.relu(), None, None),
            "tanh" => (|x, _, _| x.tanh(), None, None),
            "sigmoid" => (|x, _, _| x.sigmoid(), None, None),
            "softsign" => (|x, _, _| x.softsign(), None, None),
            "softplus" => (|x, _, _| x.softplus(), None, None),
            "leakyrelu" => (|x, alpha, _| x.leaky_relu(alpha), Some(0.01), None),
            "thresholdedrelu" => (|x, alpha, _| x.greater(alpha).select(x, 0), Some(1.0), None),
            "elu" => (|x, alpha, _| x.elu(alpha), Some(1.0), None),
            "affine" => (|x, alpha, beta| x * alpha + beta, Some(1.0), Some(0.0)),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, Some(1.0), Some(1.0)),
            "hardsigmoid" => (|x, alpha, beta| x.hard_sigmoid(alpha, beta), Some(0.2), Some(0.5)),
            _ => bail!(Invalid, "{name:?} is not an activation that ONNX defines"),
        };
        let [alpha, beta] = [(alpha, &mut alphas), (beta, &mut betas)]
            .map(|(default, given)| default.map_or(0.0, |default| given.next().unwrap_or(default)));
        Ok(Activation { function, alpha, beta })
    };
    names.iter().map(activation).collect()
}
