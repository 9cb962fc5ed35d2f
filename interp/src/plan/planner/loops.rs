//! Builds the loop for a group of fused operators.

use std::collections::HashMap;

use tosalize_dialects::{Dim, Op, Value};

use super::elementwise::{Program, lane_of};
use super::fusion::{Group, Member, Role, Scope};
use super::{Planner, windows};
use crate::kernels::program::{Id, Source};
use crate::plan::layout::{Layout, common_refinement};
use crate::plan::schedule::{Head, Loop, Storage, Work};

/// A head, and the value in which the program has its operator's result.
pub struct Start {
    pub kind: &'static str,
    pub head: Head,
    pub columns: Dim,
    pub result: Id,
}

impl Planner<'_> {
    pub(super) fn group(&mut self, group: &Group) {
        let (graph, root) = (self.graph, &group.members[0]);
        if group.members.iter().all(|member| member.role == Role::Reshape) {
            return group
                .members
                .iter()
                .rev()
                .for_each(|member| self.node(member.node, graph.node(member.node)));
        }
        let (mut program, mut start) = (Program::default(), None);
        let mut ids = HashMap::new();
        for member in group.members.iter().rev() {
            let id = match member.role {
                Role::Head => {
                    self.origin = graph.node(member.node).origin.clone();
                    start.insert(self.head(graph.node(member.node), &mut program)).result
                }
                _ => self.member(member, &mut program, &ids),
            };
            ids.insert(Value::new(member.node, 0), id);
        }

        let (result, columns) =
            (Value::new(root.node, 0), start.as_ref().map(|start| start.columns).or(group.columns));
        let in_loops = |layout: &Layout| match (root.scope, columns) {
            (Scope::Row(length), _) => {
                Some(layout.collapsed()).map(|rows| rows.clone().repeated(rows.rank(), length))
            }
            (_, Some(columns)) => layout.in_rows(columns),
            (_, None) => Some(layout.collapsed()),
        };
        let preferred =
            self.destination(root.node).and_then(|layout| Some((in_loops(&layout)?, layout)));
        let (output, layout) = preferred.unwrap_or_else(|| {
            let layout = self.fresh(graph.ty(result).dtype, &graph.ty(result).shape);
            (in_loops(&layout).expect("a dense tensor has any rows"), layout)
        });
        self.layouts.insert(result, layout);
        let (kind, head) = start.map_or(("loop", None), |start| (start.kind, Some(start.head)));
        self.fused(
            kind,
            Loop {
                head,
                program: program.ending_in(ids[&result]),
                output,
                by_rows: columns.is_some(),
            },
        );
    }

    fn member(&mut self, member: &Member, program: &mut Program, ids: &HashMap<Value, Id>) -> Id {
        let (graph, node) = (self.graph, self.graph.node(member.node));
        let mut operand = |value: Value, shape: &[Dim], scope: Scope| {
            ids.get(&value).copied().unwrap_or_else(|| {
                let layout = self.layout(value).broadcast(shape);
                match scope {
                    Scope::Element => self.load(program, layout),
                    Scope::Row(length) => self.load(program, layout.repeated(shape.len(), length)),
                }
            })
        };
        let (first, result) = (node.operands[0], &node.results[0]);
        match (member.role, &node.op) {
            (Role::Map(count), _) => {
                let operands = node.operands[..count]
                    .iter()
                    .map(|&value| operand(value, &result.shape, member.scope));
                let operands: Vec<_> = operands.collect();
                program
                    .operator(graph, node, &operands)
                    .expect("its role says that it has instructions")
            }
            (Role::Reduce(_), Op::Tosa(op)) => {
                let reducer =
                    windows::reducer(op, result.dtype).expect("its role says that it reduces");
                let row = operand(first, &graph.ty(first).shape, Scope::Element);
                let row = program.decode(result.dtype, row);
                let total = program.push(Source::Reduce(reducer), &[row]);
                program.encode(result.dtype, total)
            }
            _ => operand(first, &graph.ty(first).shape, member.scope),
        }
    }

    /// A constant with one value is not loaded, and nothing is loaded twice.
    pub(super) fn load(&self, program: &mut Program, layout: Layout) -> Id {
        if let Some(lane) = self.splat(&layout) {
            return program.constant(lane);
        }
        let is_same = |source: &Source| matches!(*source, Source::Load(input) if program.inputs[input] == layout);
        let earlier = program.instructions.iter().position(|each| is_same(&each.source));
        earlier.unwrap_or_else(|| program.load(layout))
    }

    pub(super) fn splat(&self, layout: &Layout) -> Option<i32> {
        let Storage::Constant(constant) = &self.schedule.buffers[layout.buffer].storage else {
            return None;
        };
        let index = layout.offset.size().filter(|_| layout.is_splat())?;
        Some(lane_of(constant.read(index..index + 1).get(0), layout.dtype))
    }

    /// Adds a loop whose inputs each have as many elements as its output, under any shape.
    pub(super) fn fused(&mut self, kind: &'static str, mut fused: Loop) {
        for input in &fused.program.inputs {
            let (output, own) = (&fused.output, input.collapsed());
            if own.reshaped(&output.shape).is_some() {
                continue;
            }
            let Some(mut finer) = common_refinement(&output.shape, &own.shape) else { continue };
            finer.extend(output.shape.last().filter(|&&columns| columns == 1));
            if !fused.by_rows || finer.last() == output.shape.last() {
                fused.output = output.reshaped(&finer).unwrap_or_else(|| output.clone());
            }
        }
        for input in &mut fused.program.inputs {
            *input = self.reshaped(input, &fused.output.shape);
        }
        self.step(kind, Work::Loop(Box::new(fused)));
    }

    /// Adds a loop without a head that stores the program's last value.
    pub(super) fn map(&mut self, program: Program, output: &Layout) {
        self.fused(
            "loop",
            Loop { head: None, program, output: output.collapsed(), by_rows: false },
        );
    }
}
