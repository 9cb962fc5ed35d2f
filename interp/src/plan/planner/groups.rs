//! Builds the loop for a group of fused operators.

use std::collections::HashMap;

use tosalize_dialects::{Dim, Op, Value};

use super::elementwise::SymbolicProgram;
use super::fusion::{FusionRole, Granularity, Group, Member};
use super::operator::reducer;
use super::state::Planner;
use crate::kernels::fused::{Id, InstructionKind};
use crate::plan::schedule::{Loop, StepKind};
use crate::plan::symbolic_place::SymbolicPlace;

impl Planner<'_> {
    pub(super) fn group(&mut self, group: &Group) {
        let (graph, root) = (self.graph, &group.members[0]);
        let (mut program, mut head) = (SymbolicProgram::default(), None);
        let mut ids = HashMap::new();
        for member in group.members.iter().rev() {
            let id = match member.role {
                FusionRole::Head => {
                    self.origin = graph.node(member.node).origin.clone();
                    head.insert(self.head(member.node, &mut program)).result
                }
                _ => self.member(member, &mut program, &ids),
            };
            ids.insert(Value::new(member.node, 0), id);
        }

        let (result, columns) =
            (Value::new(root.node, 0), head.as_ref().map(|head| head.columns).or(group.columns));
        let in_loops = |place: &SymbolicPlace| match (root.granularity, columns) {
            (Granularity::Row(length), _) => {
                Some(place.collapsed()).map(|rows| rows.clone().repeated(rows.rank(), length))
            }
            (_, Some(columns)) => place.in_rows(columns),
            (_, None) => Some(place.collapsed()),
        };
        let preferred =
            self.destination(root.node).and_then(|place| Some((in_loops(&place)?, place)));
        let (output, place) = preferred.unwrap_or_else(|| {
            let place = self.fresh(graph.ty(result).dtype, &graph.ty(result).shape);
            (in_loops(&place).expect("a dense tensor has any rows"), place)
        });
        self.places.insert(result, place);
        let (kind, head) = head.map_or((StepKind::Loop, None), |head| (head.kind, Some(head.head)));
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

    fn member(
        &mut self,
        member: &Member,
        program: &mut SymbolicProgram,
        ids: &HashMap<Value, Id>,
    ) -> Id {
        let (graph, node) = (self.graph, self.graph.node(member.node));
        let mut operand = |value: Value, shape: &[Dim], granularity: Granularity| {
            ids.get(&value).copied().unwrap_or_else(|| {
                let (place, zero_point) = self.place_with_zero_point(value);
                let place = match granularity {
                    Granularity::Element => place.broadcast(shape),
                    Granularity::Row(length) => {
                        place.broadcast(shape).repeated(shape.len(), length)
                    }
                };
                let loaded = self.load(program, place);
                program.plus(loaded, zero_point.wrapping_neg())
            })
        };
        let (first, result) = (node.operands[0], &node.results[0]);
        match (member.role, &node.op) {
            (FusionRole::Map(count), _) => {
                let operands = node.operands[..count]
                    .iter()
                    .map(|&value| operand(value, &result.shape, member.granularity));
                let operands: Vec<_> = operands.collect();
                program
                    .operator(graph, node, &operands)
                    .expect("its role says that it has instructions")
            }
            (FusionRole::Reduce(_), Op::Tosa(op)) => {
                let reducer = reducer(op, result.dtype).expect("its role says that it reduces");
                let row = operand(first, &graph.ty(first).shape, Granularity::Element);
                let row = program.decode(result.dtype, row);
                let total = program.push(InstructionKind::Reduce(reducer), &[row]);
                program.encode(result.dtype, total)
            }
            _ => operand(first, &graph.ty(first).shape, member.granularity),
        }
    }
}
