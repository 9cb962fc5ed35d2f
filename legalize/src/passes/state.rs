//! What a model carries from one run to the next.
//!
//! A front end gives each such tensor an input and an output. They stay so for a target that has no
//! variables, and the caller then feeds the output back.

use tosalize_dialects::tosa::{Attr, Feature, Opcode, TosaOp};
use tosalize_dialects::{Constant, DType, Graph, Node, Op, Origin, Port, Type};

use super::rebuild::{builder_for, copy, walk};
use crate::{Builder, Outcome, Settings, Val};

#[derive(Clone)]
pub struct State {
    pub input: String,
    pub output: String,
    pub initial: Constant,
    /// The name for an output that tells the initial values, if one number does not.
    pub initial_output: String,
}

/// Gives the states the form that the target has for them. Results do not change.
pub fn keep_states(graph: Graph, states: &[State], settings: &Settings) -> Outcome<Graph> {
    match states {
        [] => Ok(graph),
        _ if settings.target.has(Feature::Variable) => in_variables(&graph, states, settings),
        _ => Ok(in_ports(graph, states)),
    }
}

fn in_ports(mut graph: Graph, states: &[State]) -> Graph {
    for State { input, output, initial, initial_output } in states {
        let first = initial.uniform().map(|value| format!("all {value}")).unwrap_or_else(|| {
            let node = graph.push(Node::new(Op::Const(initial.clone()), &[], [initial.ty()]));
            graph.add_output(initial_output, tosalize_dialects::Value::new(node, 0));
            format!("what the output {initial_output:?} always holds")
        });
        let message = format!(
            "the target has no variables: give {first} in the first run, and then the last \
             run's {output:?}, to the input"
        );
        graph.notes.push(tosalize_dialects::Note { origin: Origin::new(input, ""), message });
    }
    graph
}

fn in_variables(graph: &Graph, states: &[State], settings: &Settings) -> Outcome<Graph> {
    let b = builder_for(graph, settings);
    let by_name = |name: fn(&State) -> &String| -> rustc_hash::FxHashMap<_, _> {
        states.iter().map(|state| (name(state), state)).collect()
    };
    let (by_input, by_output) = (by_name(|state| &state.input), by_name(|state| &state.output));
    let input = |port: &Port| match by_input.get(&port.name) {
        Some(state) => read(&b, state),
        None => b.input(&port.name, graph.ty(port.value).clone()),
    };
    let outputs = walk(&b, graph, &graph.uses(), graph.inputs.iter().map(input), |_, node, x| {
        copy(&b, node, x, &|region| Ok(region.clone()))
    })?;
    for (port, value) in graph.outputs.iter().zip(outputs) {
        match by_output.get(&port.name) {
            Some(state) => write(state, value),
            None => b.output(&port.name, value),
        }
    }
    let mut kept = b.finish()?;
    kept.notes.extend(graph.notes.iter().cloned());
    Ok(kept)
}

/// The tensors that variables hold for a value. TOSA has variables only of i8, f16 and f32, so a
/// wider integer has one for each byte.
fn parts<'b>(value: Val<'b>, state: &State) -> Vec<Val<'b>> {
    match value.dtype() {
        DType::F16 | DType::F32 => vec![value],
        dtype if dtype.is_float() => vec![value.cast(DType::F32)],
        DType::Bool => vec![value.cast(DType::I8)],
        dtype => {
            let narrowed = value.cast(value.builder.target().held_in(dtype));
            moved(narrowed, state, |x, initial| x - initial).words(DType::I8)
        }
    }
}

/// Where a variable starts at zero whatever the graph says, it holds the distance from its initial
/// value. That wraps.
fn moved<'b>(x: Val<'b>, state: &State, by: fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    if !x.builder.target().device.clears_variables || state.initial.all(|value| value.int() == 0) {
        return x;
    }
    let initial = x.builder.constant(state.initial.unbroadcast());
    let [wide, initial] = [x, initial.cast(x.dtype())].map(|each| each.cast(DType::U32));
    match x.dtype().bits() {
        32 => by(wide, initial).cast(x.dtype()),
        _ => by(x.cast(DType::I32), initial.cast(DType::I32)).cast(x.dtype()),
    }
}

fn variable_name(state: &State, part: usize, count: usize) -> Attr {
    Attr::Text(if count == 1 {
        state.input.clone()
    } else {
        format!("{}/byte {part}", state.input)
    })
}

fn access(code: Opcode, name: Attr, results: Option<Type>) -> Node {
    Node::new(Op::Tosa(TosaOp::new(code, &[("name", name)])), &[], results)
}

fn read<'b>(b: &'b Builder, state: &State) -> Val<'b> {
    b.set_origin(&Origin::new(&state.input, "variable"));
    let initial = parts(b.constant(state.initial.clone()), state);
    let read_part = |(index, part): (usize, &Val<'b>)| {
        let (name, shape) = (variable_name(state, index, initial.len()), state.initial.shape());
        let attrs = [
            ("name", name.clone()),
            ("var_shape", Attr::Ints(shape.iter().map(|&size| size as i32).collect())),
            ("type", Attr::DType(part.dtype())),
        ];
        let declaration = Op::Tosa(TosaOp::new(Opcode::Variable, &attrs));
        b.push(Node::new(declaration, &[], None::<Type>), &[*part]);
        b.push(access(Opcode::VariableRead, name, Some(part.ty())), &[])[0]
    };
    let parts: Vec<_> = initial.iter().enumerate().map(read_part).collect();
    match state.initial.dtype() {
        dtype if dtype.is_integer() => {
            let stored = Val::from_words(&parts, b.target().held_in(dtype));
            moved(stored, state, |x, initial| x + initial).cast(dtype)
        }
        dtype => parts[0].cast(dtype),
    }
}

fn write(state: &State, value: Val) {
    value.builder.set_origin(&Origin::new(&state.input, "variable"));
    let parts = parts(value, state);
    for (index, part) in parts.iter().enumerate() {
        let name = variable_name(state, index, parts.len());
        value.builder.push(access(Opcode::VariableWrite, name, None), &[*part]);
    }
}
