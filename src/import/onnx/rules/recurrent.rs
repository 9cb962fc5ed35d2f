//! Recurrent layers. The inputs' part of every step is one product, ahead of the loop.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Turn;

use super::named_activations::Activation;
use super::quantization::Quantized;
use crate::import::node::Node;
use crate::import::rule::{Rule, many};

pub const RULES: &[Rule] = &[
    many("GRU", 3, |n| layer(n, floats(n), 1, &["Sigmoid", "Tanh"], gru)),
    many("LSTM", 1, |n| layer(n, floats(n), 2, LSTM_ACTIVATIONS, lstm)),
    many("RNN", 1, |n| {
        layer(n, floats(n), 1, &["Tanh"], |_, cell, x, state| {
            vec![cell.gate(0, x + cell.recur(state[0]))]
        })
    }),
    many("com.microsoft.DynamicQuantizeLSTM", 1, |n| {
        layer(n, integers(n), 2, LSTM_ACTIVATIONS, lstm)
    }),
];

const LSTM_ACTIVATIONS: &[&str] = &["Sigmoid", "Tanh", "Tanh"];

/// `[directions, depth, gates · hidden]`, or one direction of that.
#[derive(Clone, Copy)]
struct Weights<'b> {
    matrix: Val<'b>,
    /// The scales and zero points of integers, by direction and perhaps by column.
    quantization: Option<[Val<'b>; 2]>,
}

/// Those for the input, and those for the hidden state.
fn floats<'b>(n: &Node<'_, 'b>) -> [Weights<'b>; 2] {
    [1, 2]
        .map(|index| Weights { matrix: n.input(index).widened().transposed(), quantization: None })
}

fn integers<'b>(n: &Node<'_, 'b>) -> [Weights<'b>; 2] {
    [(1, 8), (2, 10)].map(|(matrix, scale)| Weights {
        matrix: n.input(matrix),
        quantization: Some([n.input(scale), n.input(scale + 1)]),
    })
}

impl<'b> Weights<'b> {
    fn of_direction(self, direction: usize) -> Weights<'b> {
        let pick = |all: Val<'b>| all.pick(0, direction);
        Weights {
            matrix: pick(self.matrix),
            quantization: self.quantization.map(|both| both.map(pick)),
        }
    }

    /// Beside integers, `x` is quantized too.
    fn project(self, x: Val<'b>) -> Val<'b> {
        match self.quantization {
            Some([scale, zero_point]) => Quantized::dynamically(x).matmul(Quantized {
                integers: self.matrix,
                scale,
                zero_point,
            }),
            None => x.matmul(self.matrix),
        }
    }
}

/// The weights and functions of one direction.
struct Cell<'c, 'b> {
    direction: usize,
    recurrence: Weights<'b>,
    recurrent_bias: Val<'b>,
    activations: &'c [Activation],
    clip: f64,
}

/// The new state, from the inputs' part of the gates and the old state.
type Step = for<'b> fn(&Node<'_, 'b>, &Cell<'_, 'b>, Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>;

impl<'b> Cell<'_, 'b> {
    fn recur(&self, hidden: Val<'b>) -> Val<'b> {
        self.recurrence.project(hidden) + self.recurrent_bias
    }

    fn gate(&self, activation: usize, x: Val<'b>) -> Val<'b> {
        self.activations[activation].apply(x.clamp(-self.clip, self.clip))
    }
}

fn gru<'b>(n: &Node<'_, 'b>, cell: &Cell<'_, 'b>, x: Val<'b>, state: &[Val<'b>]) -> Vec<Val<'b>> {
    let (hidden, [update, reset, new]) = (state[0], x.chunks(1));
    let (weights, biases) =
        (cell.recurrence.matrix.chunks::<3>(1), cell.recurrent_bias.chunks::<3>(0));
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
        cell.gate(
            0,
            peepholes.map_or(gates[index], |weights| gates[index] + weights[index] * memory),
        )
    };
    let input = gate(0, state[1]);
    let forget = if n.flag("input_forget", false) { 1.0 - input } else { gate(2, state[1]) };
    let memory = forget * state[1] + input * cell.gate(1, gates[3]);
    vec![gate(1, memory) * cell.activations[2].apply(memory), memory]
}

/// The operands of a layer, with time as the first axis of `x`.
struct Layer<'l, 'n, 'b> {
    n: &'l Node<'n, 'b>,
    x: Val<'b>,
    weights: Weights<'b>,
    recurrence: Weights<'b>,
    /// How many steps each sequence of the batch has, if they differ.
    lengths: Option<Val<'b>>,
    batch_first: bool,
    state_count: usize,
    step: Step,
}

/// What one direction gives.
struct Results<'b> {
    sequence: Val<'b>,
    last_state: Vec<Val<'b>>,
}

fn layer<'b>(
    n: &Node<'_, 'b>,
    [weights, recurrence]: [Weights<'b>; 2],
    state_count: usize,
    default_activations: &[&'static str],
    step: Step,
) -> Result<Vec<Val<'b>>> {
    let x = n.ignore(&["output_sequence"]).x().widened();
    let is_backward = n.choice::<&[bool]>(
        "direction",
        &[("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    ensure!(
        [x, weights.matrix, recurrence.matrix].iter().all(|x| x.rank() == 3)
            && weights.matrix.dim(0) == is_backward.len() as i64,
        "its input and weights do not have the shapes of its direction"
    );
    ensure!(
        n.get::<i64>("hidden_size").is_none_or(|size| recurrence.matrix.dim(1) == size),
        "its hidden_size is not that of the weights {}",
        n.input(2).ty()
    );
    let batch_first = n.flag("layout", false);
    let lengths = n.optional(4).map(|lengths| lengths.cast(DType::I32));
    let mut x = swapped_if(batch_first, x);
    if let Some(lengths) = lengths.filter(|_| weights.quantization.is_some()) {
        // The steps past the longest sequence have no part in the range that `x` is quantized to.
        x = x.positions(0).less(lengths.reduce(Reduction::Max, [0])).select(x, 0);
    }
    let layer = Layer { n, x, weights, recurrence, lengths, batch_first, state_count, step };

    let activations = activations(n, default_activations, is_backward.len())?;
    let mut directions = vec![];
    for (direction, activations) in
        activations.chunks(default_activations.len()).take(is_backward.len()).enumerate()
    {
        directions.push(layer.run(direction, is_backward[direction], activations)?);
    }
    Ok(layer.outputs(&directions))
}

/// Exchanges the first two axes.
fn swapped_if(batch_first: bool, x: Val) -> Val {
    if batch_first { x.move_axis(1, 0) } else { x }
}

impl<'b> Layer<'_, '_, 'b> {
    /// Negative zeros, which change nothing that they are added to.
    fn zeros(&self, shape: &[Dim]) -> Val<'b> {
        self.n.builder.full(self.x.dtype(), shape, -0.0)
    }

    fn reversed_in_time(&self, x: Val<'b>) -> Val<'b> {
        match self.lengths {
            Some(lengths) => x.reverse_sequence(0, 1, lengths),
            None => x.reverse(0),
        }
    }

    /// By sequence, whether it has a step at this time.
    fn is_running(&self, time: Val<'b>) -> Val<'b> {
        match self.lengths {
            Some(lengths) => time.less(lengths).unsqueeze(1),
            None => self.n.builder.scalar(DType::Bool, true),
        }
    }

    fn initial_state(&self, direction: usize, index: usize) -> Result<Val<'b>> {
        let shape = [self.x.dim(1), self.recurrence.matrix.dim(1)];
        let Some(given) = self.n.optional(5 + index) else { return Ok(self.zeros(&shape)) };
        let state = swapped_if(self.batch_first, given.widened()).pick(0, direction);
        // An export at a batch of one may have frozen that size in the state alone.
        let state = if state.dim(0) == 1 { state.stretch(0, shape[0]) } else { state };
        ensure!(
            self.n.builder.assuming(|guards| guards.same_shape(&state.shape(), &shape)),
            "its initial state {} does not fit its input {}",
            given.ty(),
            self.n.x().ty()
        );
        // The state may spell its batch in another way, but every step has to give the same type.
        Ok(state.reshape(&shape))
    }

    fn run(
        &self,
        direction: usize,
        is_backward: bool,
        activations: &[Activation],
    ) -> Result<Results<'b>> {
        let (n, b) = (self.n, self.n.builder);
        let in_order = |x| if is_backward { self.reversed_in_time(x) } else { x };
        let [bias, recurrent_bias] = match n.optional(3) {
            Some(biases) => biases.widened().pick(0, direction).chunks(0),
            None => [self.zeros(&[self.weights.matrix.dim(2)]); 2],
        };
        let cell = Cell {
            direction,
            recurrence: self.recurrence.of_direction(direction),
            recurrent_bias,
            activations,
            clip: n.float("clip", f32::INFINITY),
        };
        let gates = self.weights.of_direction(direction).project(in_order(self.x)) + bias;
        let initial = (0..self.state_count).map(|index| self.initial_state(direction, index));
        let initial = initial.collect::<Result<Vec<_>>>()?;

        // Past its end, a sequence keeps its state and gives zeros.
        let Turn { state, outputs } = b.scan(self.x.dim(0), &initial, |time, old| {
            let is_running = self.is_running(time);
            let new = (self.step)(n, &cell, gates.take(0, time), old);
            let outputs = vec![is_running.select(new[0], 0)];
            let state = new.iter().zip(old).map(|(&new, &old)| is_running.select(new, old));
            Turn { state: state.collect(), outputs }
        });
        let has_started = self.is_running(b.scalar(DType::I32, 0));
        Ok(Results {
            sequence: outputs.first().map_or(b.poison(), |&sequence| in_order(sequence)),
            last_state: state.iter().map(|&last| has_started.select(last, 0)).collect(),
        })
    }

    /// The node's outputs, which have an axis for the direction.
    fn outputs(&self, directions: &[Results<'b>]) -> Vec<Val<'b>> {
        let stacked =
            |parts: Vec<Val<'b>>, axis| self.n.builder.stack(&parts, axis).cast(self.n.x().dtype());
        let sequence = stacked(directions.iter().map(|results| results.sequence).collect(), 1);
        let mut outputs = vec![if self.batch_first { sequence.move_axis(2, 0) } else { sequence }];
        for index in 0..self.state_count {
            let parts = directions.iter().map(|results| results.last_state[index]).collect();
            outputs.push(swapped_if(self.batch_first, stacked(parts, 0)));
        }
        outputs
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
        let given = [&mut alphas, &mut betas];
        Activation::named(name, |parameter| given[parameter].next())
    };
    names.iter().map(activation).collect()
}
