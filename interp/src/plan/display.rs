//! Prints a plan.
//!
//! `b3+8[2:10, 4]` is a view that starts at element 8 of buffer 3, and has 2 rows of 4 that are 10
//! apart. The strides of a row-major tensor are left out.

use std::fmt;

use tosalize_dialects::{Dim, Listed, Op};

use super::Plan;
use super::lifetimes::events;
use super::schedule::{Call, Callee, Head, Loop, Step, StepKind, Storage, SymbolicSlide, Work};
use super::symbolic_place::{SymbolicPlace, count, row_major};
use crate::kernels::fused::{Instruction, InstructionKind, Operation};
use crate::kernels::window::Combine;

impl StepKind {
    pub fn name(self) -> &'static str {
        match self {
            StepKind::ArgMax => "argmax",
            StepKind::Attention => "attention",
            StepKind::ControlFlow => "control flow",
            StepKind::Conv2d => "conv2d",
            StepKind::Conv3d => "conv3d",
            StepKind::Copy => "copy",
            StepKind::Depthwise => "depthwise",
            StepKind::Expansion => "expansion",
            StepKind::Gather => "gather",
            StepKind::Loop => "loop",
            StepKind::MatMul => "matmul",
            StepKind::Pack => "pack",
            StepKind::Pool => "pool",
            StepKind::Reduce => "reduce",
            StepKind::Reference => "reference",
            StepKind::Scatter => "scatter",
            StepKind::TransposeConv2d => "transpose_conv2d",
        }
    }
}

impl fmt::Display for SymbolicPlace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dense = row_major(&self.shape, Dim::ONE);
        let axis = |(axis, &size): (usize, &Dim)| match self.strides[axis] {
            stride if size == 1 || stride == dense[axis] => size.to_string(),
            stride => format!("{size}:{stride}"),
        };
        let axes: Vec<_> = self.shape.iter().enumerate().map(axis).collect();
        match self.offset {
            Dim::ZERO => write!(f, "b{}{}", self.buffer, Listed(&axes)),
            offset => write!(f, "b{}+{}{}", self.buffer, factor(offset), Listed(&axes)),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let schedule = &self.schedule;
        let inputs = schedule.inputs().enumerate().map(|(buffer, ty)| format!("b{buffer}: {ty}"));
        let mut lines: Vec<_> =
            schedule.guards.iter().map(|guard| format!("assume {guard}")).collect();
        if !schedule.setup.is_empty() {
            lines.push("once {".into());
            lines.extend(indented(
                self.lines(&schedule.setup, |storage| *storage == Storage::Prepared),
            ));
            lines.push("}".into());
        }
        lines.extend(self.lines(&schedule.steps, |storage| *storage == Storage::Result));
        lines.push(format!("return {}", joined(&schedule.outputs, ", ")));
        writeln!(f, "plan({}) {{\n{}\n}}", joined(inputs, ", "), joined(indented(lines), "\n"))
    }
}

impl Plan {
    /// `is_kept` tells which buffers these steps make and leave behind.
    fn lines(&self, steps: &[Step], is_kept: impl Fn(&Storage) -> bool) -> Vec<String> {
        let (buffers, mut lines) = (&self.schedule.buffers, vec![]);
        for (step, events) in steps.iter().zip(events(steps, buffers.len())) {
            for index in events.first {
                let how = match &buffers[index].storage {
                    Storage::Constant(_) => "constant",
                    storage if *storage == Storage::Temporary || is_kept(storage) => "allocate",
                    _ => continue,
                };
                lines.push(format!("b{index} = {how} {}", buffers[index].ty));
            }
            lines.push(format!("{} {}", step.kind.name(), heading(&step.work)));
            lines.extend(indented(self.body(&step.work)));
            let freed =
                events.last.iter().filter(|&&index| buffers[index].storage == Storage::Temporary);
            lines.extend(freed.map(|index| format!("free b{index}")));
        }
        lines
    }

    fn body(&self, work: &Work) -> Vec<String> {
        match work {
            Work::Loop(fused) => loop_body(fused),
            Work::Attention(loops) => {
                parts(&loops[..], &[StepKind::MatMul, StepKind::Loop, StepKind::MatMul])
            }
            Work::Expansion(loops) => parts(&loops[..], &[StepKind::Conv2d, StepKind::Depthwise]),
            Work::Call(call) => match call.callee {
                Callee::Conditional(first) | Callee::Loop(first, _) => {
                    joined(&self.regions[first..first + 2], "").lines().map(String::from).collect()
                }
                _ => vec![],
            },
            _ => vec![],
        }
    }
}

/// The loops that one step is made of.
fn parts(loops: &[Loop], kinds: &[StepKind]) -> Vec<String> {
    let lines = |(fused, kind): (&Loop, &StepKind)| {
        std::iter::once(format!("{} {}", kind.name(), loop_heading(fused)))
            .chain(indented(loop_body(fused)))
    };
    loops.iter().zip(kinds).flat_map(lines).collect()
}

/// A step on one line: its sizes, and what is fused into it.
pub fn summary(work: &Work) -> String {
    let Work::Loop(fused) = work else { return heading(work) };
    let names = fused.program.instructions.iter().filter_map(|each| operation(&each.kind));
    let names =
        names.map(|name| format!(", {}", name.split(['(', '{']).next().unwrap_or("").trim()));
    heading(work) + &joined(names, "")
}

fn heading(work: &Work) -> String {
    match work {
        Work::Copy { from, to } | Work::Pack { from, to } => format!("{to} <- {from}"),
        Work::Gather { values, indices, output } => format!("{output} <- {values} at {indices}"),
        Work::Call(call) => self::call(call),
        Work::Loop(fused) => loop_heading(fused),
        Work::Expansion(loops) => {
            format!("{}, then {}", loop_heading(&loops[0]), loop_heading(&loops[1]))
        }
        Work::Attention(loops) => {
            format!("{} in bands of b{}", extent(&loops[1].output.shape), loops[1].output.buffer)
        }
    }
}

fn loop_heading(fused: &Loop) -> String {
    match (&fused.head, &fused.output.shape[..]) {
        (Some(Head::Product { input, window, weights, winograd, .. }), [rows @ .., columns]) => {
            let (sizes, flat) =
                ([count(rows), weights.shape[1], *columns], SymbolicSlide::pointwise(Dim::ONE));
            let window = slides(&window[usize::from(window[0] == flat)..]);
            let other =
                winograd.iter().map(|weights| format!(" or winograd by b{}", weights.buffer));
            let other: String = other.collect();
            format!("{} of {input}{window} by b{}{other}", extent(&sizes), weights.buffer)
        }
        (Some(Head::BlockProduct { input, bits, codes, .. }), [.., columns]) => {
            let sizes = extent(&[input.shape[0], input.shape[1], *columns]);
            format!("{sizes} of {input} by the {bits}-bit codes of b{}", codes.buffer)
        }
        (Some(Head::InPlaceProduct { left, right }), _) => {
            let sizes = extent(&[count(&left.shape[..2]), right.shape[1], right.shape[2]]);
            format!("{sizes} of {left} by {right}")
        }
        (Some(Head::Window { input, window, combine, .. }), _) => match combine {
            Combine::Weighted(weights) => {
                format!("{input}{} by {weights}", slides(window))
            }
            Combine::WeightedQuads(weights) => {
                format!("{input}{} by the quads of {weights}", slides(window))
            }
            Combine::Reduce(reducer) => {
                format!("{input}{} {}", slides(window), lower_case(reducer))
            }
            Combine::Average => format!("{input}{} average", slides(window)),
        },
        (_, []) => "1".into(),
        (_, shape) => extent(shape),
    }
}

fn loop_body(fused: &Loop) -> Vec<String> {
    let instructions = fused.program.instructions.iter().enumerate();
    let lines = instructions.map(|(id, each)| format!("%{id} = {}", instruction(each, fused)));
    lines.chain([format!("store {}", fused.output)]).collect()
}

fn call(call: &Call) -> String {
    let name = match &call.callee {
        Callee::JoinDigits(bits) => format!("join digits of {bits} bits"),
        Callee::RescaleWide(_) => "RESCALE".into(),
        Callee::CheckDivisor => "check divisor".into(),
        Callee::WriteRows => "write rows".into(),
        Callee::UpdateCache => "update cache".into(),
        Callee::Conditional(_) => "COND_IF".into(),
        Callee::Loop(_, changes) if changes.scattered.is_empty() => "WHILE_LOOP".into(),
        Callee::Loop(_, changes) => {
            format!("WHILE_LOOP, {} scattered in place", changes.scattered.len())
        }
        Callee::Reference(node) => match &node.op {
            Op::Tosa(op) => op.code.to_string(),
            Op::Dims(dims) => Listed(dims).to_string(),
            _ => "check".into(),
        },
    };
    let arrow = if call.results.is_empty() { "" } else { " <- " };
    format!("{}{arrow}{name}({})", joined(&call.results, ", "), joined(&call.operands, ", "))
}

/// ` window 3x3 stride 2x2`, without what has no effect.
fn slides(window: &[SymbolicSlide]) -> String {
    let part = |name: &str, plain: i64, field: fn(&SymbolicSlide) -> Dim| {
        let values: Vec<_> = window.iter().map(field).collect();
        (!values.iter().all(|&value| value == plain))
            .then(|| format!(" {name} {}", extent(&values)))
    };
    let parts = [
        part("window", 1, |slide| slide.taps),
        part("stride", 1, |slide| slide.stride.into()),
        part("dilation", 1, |slide| slide.dilation.into()),
        part("pad", 0, |slide| slide.before),
    ];
    parts.into_iter().flatten().collect()
}

fn instruction(instruction: &Instruction, fused: &Loop) -> String {
    match &instruction.kind {
        InstructionKind::Tile => "tile".into(),
        &InstructionKind::Load(input) => format!("load {}", fused.program.inputs[input]),
        // A constant has no type, but no small integer has the bits of a normal float.
        &InstructionKind::Constant(lane) => match f32::from_bits(lane as u32) {
            float if float.is_normal() || float.is_infinite() => format!("{float:?}"),
            _ => lane.to_string(),
        },
        kind => {
            let operands = joined(instruction.operands.iter().map(|id| format!("%{id}")), ", ");
            format!("{} {operands}", operation(kind).unwrap_or_default())
        }
    }
}

fn operation(kind: &InstructionKind) -> Option<String> {
    Some(match kind {
        InstructionKind::Tile | InstructionKind::Load(_) | InstructionKind::Constant(_) => {
            return None;
        }
        InstructionKind::Apply(Operation::Join(reducer)) => lower_case(reducer),
        InstructionKind::Apply(operation) => lower_case(operation),
        InstructionKind::Reduce(reducer) => format!("row {}", lower_case(reducer)),
        InstructionKind::Lookup(_) => "lookup".into(),
    })
}

fn lower_case(name: &impl fmt::Debug) -> String {
    format!("{name:?}").to_lowercase()
}

fn factor(dim: Dim) -> String {
    if dim.complexity() == 0 { dim.to_string() } else { format!("({dim})") }
}

fn extent(sizes: &[Dim]) -> String {
    joined(sizes.iter().map(|&size| factor(size)), "x")
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}
