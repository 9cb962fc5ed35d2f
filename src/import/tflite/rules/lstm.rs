//! The LSTM layers. Their operands come in fours, for the input, forget, cell and output gates.

use tosalize_dialects::{DType, Diagnostic, Dim, Result, bail, ensure, problem};
use tosalize_legalize::Val;

use super::super::kernels::lstm::{self as kernel, Curve};
use super::super::kernels::products::Filters;
use super::super::kernels::{Encoded, Encoding, Multiplier};
use super::operands::{
    Activation, encoding_of, filters, float, in_file_type, integer_bias, need_quantized, no_kernel,
    optional_weights, quantized,
};
use super::recurrent::{Direction, both_ways, over_time, weighted};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::many;

const INTEGERS: &str = "Quantized, it must have gates of 16 bits.";

pub const RULES: &[Rule] = &[
    many("BIDIRECTIONAL_SEQUENCE_LSTM", |n| {
        both_ways(n, [39, 41], |x, auxiliary, direction| {
            let side = direction as usize;
            let places = Places {
                weights: 1 + 17 * side,
                states: 35 + 2 * side,
                norms: None,
                auxiliary: Some(40 + 4 * side),
            };
            let sequences: Vec<_> = [x].into_iter().chain(auxiliary).collect();
            sequence(n, &FloatCell::of(n, places)?, &sequences, direction)
        })
    }),
    many("LSTM", |n| match n.choice("kernel_type", &[("FULL", false), ("BASIC", true)])? {
        true => basic(n.ignore(&["intermediates"])),
        false => {
            let cell = cell_of(n)?;
            let states = cell.step(&cell.of_inputs(&[n.x()]), &cell.states());
            Ok([&states[..1], &states].concat())
        }
    })
    .note(INTEGERS),
    many("UNIDIRECTIONAL_SEQUENCE_LSTM", |n| {
        sequence(n, &*cell_of(n)?, &[n.x()], Direction::Forward)
    })
    .note(INTEGERS),
];

const INPUT: usize = 0;
const FORGET: usize = 1;
const CELL: usize = 2;
const OUTPUT: usize = 3;

/// The first of each run of operands.
#[derive(Clone, Copy)]
struct Places {
    weights: usize,
    states: usize,
    norms: Option<usize>,
    auxiliary: Option<usize>,
}

impl Places {
    const ONE_WAY: Places = Places { weights: 1, states: 18, norms: Some(20), auxiliary: None };

    fn of_input(self, gate: usize) -> usize {
        self.weights + gate
    }

    fn recurrent(self, gate: usize) -> usize {
        self.weights + 4 + gate
    }

    /// The cell gate has none.
    fn peephole(self, gate: usize) -> Option<usize> {
        (gate != CELL).then_some(self.weights + 8 + gate.min(CELL))
    }

    fn bias(self, gate: usize) -> usize {
        self.weights + 11 + gate
    }

    /// The bias follows it.
    fn projection(self) -> usize {
        self.weights + 15
    }

    /// Without an input gate, one minus the forget gate stands for it.
    fn gates(self, n: &Node) -> std::ops::Range<usize> {
        usize::from(n.optional(self.of_input(INPUT)).is_none())..4
    }
}

trait Cell<'b> {
    /// The output of the step before, and the cell's own state.
    fn states(&self) -> [Val<'b>; 2];
    /// What the input, and any auxiliary one, add to each gate that there is. They may be sequences.
    fn of_inputs(&self, inputs: &[Val<'b>]) -> Vec<Val<'b>>;
    /// The new states.
    fn step(&self, of_input: &[Val<'b>], states: &[Val<'b>]) -> Vec<Val<'b>>;
}

fn cell_of<'b>(n: &Node<'_, 'b>) -> Result<Box<dyn Cell<'b> + 'b>> {
    Ok(match quantized(n, 0)? {
        Some(x) => Box::new(IntegerCell::of(n, x)?),
        None => Box::new(FloatCell::of(n, Places::ONE_WAY)?),
    })
}

fn sequence<'b>(
    n: &Node<'_, 'b>,
    cell: &dyn Cell<'b>,
    inputs: &[Val<'b>],
    direction: Direction,
) -> Result<Vec<Val<'b>>> {
    ensure!(inputs.iter().all(|x| x.rank() == 3), "its input must have 3 axes");
    let step = |x: &[Val<'b>], states: &[Val<'b>]| cell.step(x, states);
    Ok(over_time(n, (inputs, direction), &cell.states(), |x| cell.of_inputs(x), step))
}

/// The states as matrices with a row for each sequence. LiteRT asks only that they have the length.
fn states_of<'b>(n: &Node<'_, 'b>, places: Places) -> Result<[Val<'b>; 2]> {
    let states = [0, 1].map(|index| n.input(places.states + index));
    ensure!(states.iter().all(|state| state.rank() == 2), "its states must be matrices");
    Ok(states)
}

struct FloatGate<'b> {
    of_input: Val<'b>,
    recurrent: Val<'b>,
    auxiliary: Option<Val<'b>>,
    peephole: Option<Val<'b>>,
    norm: Option<Val<'b>>,
    bias: Val<'b>,
}

struct FloatCell<'b> {
    gates: Vec<FloatGate<'b>>,
    /// The weights and the bias.
    projection: [Option<Val<'b>>; 2],
    clips: [f64; 2],
    activation: Activation,
    states: [Val<'b>; 2],
}

impl<'b> FloatCell<'b> {
    fn of(n: &Node<'_, 'b>, places: Places) -> Result<FloatCell<'b>> {
        float(n.ignore(&["intermediates"]), 0)?;
        let optional =
            |index: Option<usize>| index.map_or(Ok(None), |index| optional_weights(n, index));
        let needed = |index| {
            optional(Some(index))?
                .ok_or_else(|| problem!(Invalid, "input {} is missing", index + 1))
        };
        let gate = |gate: usize| {
            Ok(FloatGate {
                of_input: needed(places.of_input(gate))?,
                recurrent: needed(places.recurrent(gate))?,
                auxiliary: optional(places.auxiliary.map(|first| first + gate))?,
                peephole: optional(places.peephole(gate))?,
                norm: optional(places.norms.map(|first| first + gate))?,
                bias: needed(places.bias(gate))?,
            })
        };
        Ok(FloatCell {
            gates: places.gates(n).map(gate).collect::<Result<_>>()?,
            projection: [
                optional(Some(places.projection()))?,
                optional(Some(places.projection() + 1))?,
            ],
            clips: ["cell_clip", "proj_clip"].map(|name| n.float(name, 0.0)),
            activation: Activation::of(n)?,
            states: states_of(n, places)?,
        })
    }
}

fn clipped(x: Val, most: f64) -> Val {
    if most > 0.0 { x.clamp(-most, most) } else { x }
}

/// The place of a gate in a list that may lack the input gate.
fn place<T>(gates: &[T], gate: usize) -> usize {
    gate + gates.len() - 4
}

impl<'b> Cell<'b> for FloatCell<'b> {
    fn states(&self) -> [Val<'b>; 2] {
        self.states
    }

    fn of_inputs(&self, inputs: &[Val<'b>]) -> Vec<Val<'b>> {
        let share = |gate: &FloatGate<'b>| {
            let own = weighted(inputs[0], gate.of_input);
            let own = if gate.norm.is_some() { own } else { own + gate.bias };
            inputs
                .get(1)
                .copied()
                .zip(gate.auxiliary)
                .map_or(own, |(x, weights)| own + weighted(x, weights))
        };
        self.gates.iter().map(share).collect()
    }

    fn step(&self, of_input: &[Val<'b>], states: &[Val<'b>]) -> Vec<Val<'b>> {
        const EPSILON: f64 = 1e-8;
        let argument = |gate: usize, cell: Val<'b>| {
            let (own, gate) =
                (of_input[place(&self.gates, gate)], &self.gates[place(&self.gates, gate)]);
            let sum = own + weighted(states[0], gate.recurrent);
            let sum = gate.peephole.map_or(sum, |weights| sum + cell * weights);
            gate.norm.map_or(sum, |weights| sum.standardized(1..2, EPSILON) * weights + gate.bias)
        };
        let gate = |gate: usize, cell: Val<'b>| argument(gate, cell).sigmoid();
        let forget = gate(FORGET, states[1]);
        let input = if self.gates.len() == 4 { gate(INPUT, states[1]) } else { 1.0 - forget };
        let candidate = self.activation.apply(argument(CELL, states[1]));
        let cell = clipped(forget * states[1] + input * candidate, self.clips[0]);
        let hidden = gate(OUTPUT, cell) * self.activation.apply(cell);
        let [Some(weights), bias] = self.projection else { return vec![hidden, cell] };
        let output = weighted(hidden, weights);
        vec![clipped(bias.map_or(output, |bias| output + bias), self.clips[1]), cell]
    }
}

struct IntegerGate<'b> {
    of_input: Filters<'b>,
    recurrent: Filters<'b>,
    peephole: Option<Encoded<'b>>,
    norm: Option<Encoded<'b>>,
    bias: Option<Val<'b>>,
    /// That of its argument before any norm.
    encoding: Encoding,
}

struct IntegerCell<'b> {
    gates: Vec<IntegerGate<'b>>,
    projection: Option<(Filters<'b>, Option<Val<'b>>)>,
    /// In steps.
    clips: [f64; 2],
    input: Encoding,
    hidden: Encoding,
    states: [Encoded<'b>; 2],
    /// Of the cell's state.
    integer_bits: i32,
    logistic: Curve,
    /// For a gate's argument, and for the cell's state.
    tanh: [Curve; 2],
}

impl<'b> IntegerCell<'b> {
    fn of(n: &Node<'_, 'b>, x: Encoded<'b>) -> Result<IntegerCell<'b>> {
        let (places, intermediates) = (Places::ONE_WAY, n.need::<Vec<&str>>("intermediates")?);
        if n.x().dtype() != DType::I8 {
            return Err(no_kernel(n.x()));
        } else if intermediates.len() != 5 {
            let problem = problem!(
                Unsupported,
                "it has {} intermediate tensors, and not the 5 of an LSTM with gates of 16 bits",
                intermediates.len()
            );
            return Err(problem.remedy("quantize the model with TensorFlow's converter"));
        }
        ensure!(
            Activation::of(n)? == Activation::Tanh,
            "LiteRT gives a quantized LSTM tanh, whatever its activation is"
        );
        let intermediate = |index: usize| {
            let encoding = encoding_of(n, Some(&intermediates[index].into()))?;
            encoding
                .ok_or_else(|| problem!(Invalid, "intermediate tensor {} has no scale", index + 1))
        };
        let matrix = |index| {
            let weights = filters(n, index, &[0, 1])?;
            ensure!(
                weights.scales.len() == 1 && weights.q.rank() == 2,
                "input {} must be a matrix with one scale",
                index + 1
            );
            Ok(Filters { zero_point: 0, ..weights })
        };
        let vector = |index: Option<usize>| {
            index
                .filter(|&index| n.optional(index).is_some())
                .map(|index| need_quantized(n, index))
                .transpose()
        };
        let gate = |gate: usize| {
            let norm = vector(places.norms.map(|first| first + gate))?;
            let scale = if norm.is_some() { intermediate(gate)?.scale } else { 1.0 / 4096.0 };
            Ok(IntegerGate {
                of_input: matrix(places.of_input(gate))?,
                recurrent: matrix(places.recurrent(gate))?,
                peephole: vector(places.peephole(gate))?.map(|weights| as_applied(n, weights)),
                norm,
                bias: integer_bias(n, places.bias(gate), x)?,
                encoding: Encoding::new(DType::I16, scale, 0),
            })
        };
        states_of(n, places)?;
        let states = [need_quantized(n, places.states)?, need_quantized(n, places.states + 1)?];
        let integer_bits = 15 + states[1].scale().log2().round() as i32;
        if !(0..=6).contains(&integer_bits) || states[1].q.dtype() != DType::I16 {
            bail!(Invalid, "its cell must be i16, with a scale from 2^-15 to 2^-9");
        }
        let projection = n.optional(places.projection()).map(|_| {
            Ok::<_, Diagnostic>((
                matrix(places.projection())?,
                integer_bias(n, places.projection() + 1, x)?,
            ))
        });
        let clip = |name, state: Encoded| {
            f64::from(n.float(name, 0.0) as f32 / state.scale())
                .trunc()
                .min(state.encoding.range()[1].into())
        };
        Ok(IntegerCell {
            gates: places.gates(n).map(gate).collect::<Result<_>>()?,
            projection: projection.transpose()?,
            clips: [clip("cell_clip", states[1]), clip("proj_clip", states[0])],
            input: x.encoding,
            hidden: Encoding { dtype: DType::I8, ..intermediate(4)? },
            states,
            integer_bits,
            logistic: Curve::logistic(x.q),
            tanh: [3, integer_bits].map(|bits| Curve::tanh(x.q, bits)),
        })
    }

    fn argument(
        &self,
        gate: &IntegerGate<'b>,
        own: Val<'b>,
        [output, cell]: [Val<'b>; 2],
    ) -> Val<'b> {
        let mut sum = kernel::projected_onto(
            own,
            (self.states[0].with(output), &gate.recurrent),
            gate.encoding,
        );
        if let Some(weights) = gate.peephole {
            let ratio = 2f64.powi(self.integer_bits - 15) * f64::from(weights.scale())
                / f64::from(gate.encoding.scale);
            sum = kernel::added_to(
                sum,
                kernel::product(cell, weights.q),
                Multiplier::of(ratio as f32),
            );
        }
        let normalized =
            |weights| kernel::normalized(sum, weights, gate.bias.unwrap_or(sum.like(0)));
        gate.norm.map_or(sum, |weights| sum.builder.or_poison(normalized(weights)))
    }
}

/// LiteRT walks over the cells in rows as wide as the output. So with a projection, the first of a
/// peephole's weights repeat over the first cells of the rows that it computes together.
fn as_applied<'b>(n: &Node<'_, 'b>, weights: Encoded<'b>) -> Encoded<'b> {
    let [output, cells] = [0, 1].map(|index| n.input(Places::ONE_WAY.states + index));
    if output.dim(1) == cells.dim(1) {
        return weights;
    }
    n.builder.note("beside a projection, LiteRT applies only a part of the peephole weights, and so does this graph");
    let rows =
        if n.x().rank() == 2 || n.flag("time_major", false) { cells.dim(0) } else { Dim::ONE };
    let repeated = weights.q.section(0, 0, output.dim(1)).tile(&[rows]);
    weights.with(repeated.with_length(0, rows * cells.dim(1)).reshape(&[rows, cells.dim(1)]))
}

impl<'b> Cell<'b> for IntegerCell<'b> {
    fn states(&self) -> [Val<'b>; 2] {
        self.states.map(|state| state.q)
    }

    fn of_inputs(&self, inputs: &[Val<'b>]) -> Vec<Val<'b>> {
        let share = |gate: &IntegerGate<'b>| {
            let bias = gate.bias.filter(|_| gate.norm.is_none());
            kernel::projected((self.input.of(inputs[0]), &gate.of_input, bias), gate.encoding)
        };
        self.gates.iter().map(share).collect()
    }

    fn step(&self, of_input: &[Val<'b>], states: &[Val<'b>]) -> Vec<Val<'b>> {
        let argument = |gate: usize, cell: Val<'b>| {
            let place = place(&self.gates, gate);
            self.argument(&self.gates[place], of_input[place], [states[0], cell])
        };
        let gate = |gate: usize, cell: Val<'b>| self.logistic.at(argument(gate, cell));
        let forget = gate(FORGET, states[1]);
        let input = if self.gates.len() == 4 {
            gate(INPUT, states[1])
        } else {
            forget.like(i16::MAX as i32) - forget
        };
        let added = kernel::shifted_product(
            input,
            self.tanh[0].at(argument(CELL, states[1])),
            15 + self.integer_bits,
        );
        let cell = clipped(
            kernel::sum(kernel::shifted_product(forget, states[1], 15), added),
            self.clips[0],
        );
        let hidden = kernel::product(gate(OUTPUT, cell), self.tanh[1].at(cell));
        let ratio = (2f64.powi(-30) / f64::from(self.hidden.scale)) as f32;
        let hidden = self.hidden.of(self.hidden.requantize(hidden, Multiplier::of(ratio)));
        let Some((weights, bias)) = &self.projection else { return vec![hidden.q, cell] };
        vec![
            clipped(
                kernel::projected((hidden, weights, *bias), self.states[0].encoding),
                self.clips[1],
            ),
            cell,
        ]
    }
}

/// One matrix takes the input and the last output together, to the gates input, cell, forget and
/// output. The two results after the states are those operands and the gates' arguments.
fn basic<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    ensure!(
        Activation::of(n)? == Activation::Tanh
            && n.float("cell_clip", 0.0) == 0.0
            && n.float("proj_clip", 0.0) == 0.0,
        "the basic kernel has tanh, and no clipping"
    );
    let [x, output, weights, bias, cell] = n.inputs();
    let Some(input) = quantized(n, 0)? else {
        let joined = n.builder.concat(&[float(n, 0)?, output], 1);
        let arguments = weighted(joined, weights) + bias;
        let [input, candidate, forget, output] = arguments.chunks(1);
        let cell = input.sigmoid() * candidate.tanh() + forget.sigmoid() * cell;
        let output = output.sigmoid() * cell.tanh();
        return Ok(vec![output, cell, joined, arguments, output, cell]);
    };
    ensure!(
        x.dtype() == DType::U8 && cell.dtype() == DType::I16,
        "the basic kernel takes floats, or u8 and a cell of i16"
    );
    // LiteRT takes the operands to be about 128, and finds the scale of the sums in the bias.
    let joined = n.builder.concat(&[input.q, need_quantized(n, 1)?.q], 1);
    let scale = encoding_of(n, n.record.inputs.get(3))?.map_or(0.0, |bias| bias.scale);
    let operands = (joined, &filters(n, 2, &[0, 1])?, integer_bias(n, 3, input)?);
    let arguments = kernel::basic_arguments(operands, scale);
    let [output, cell] = kernel::basic_cell(arguments, cell);
    let [output, joined] = [output, joined].map(|x| in_file_type(input.encoding, x));
    Ok(vec![output, cell, joined, arguments, output, cell])
}
