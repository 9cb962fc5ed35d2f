//! What the shape operators of the 1.1 draft compute.

use super::Operand;
use crate::tosa::{Opcode, TosaOp};
use crate::{Diagnostic, Dim, Guards, Listed, Result, ensure, problem};

impl TosaOp {
    /// The result of a shape operator, or `None` for the one that only asserts.
    pub fn shape_value(
        &self,
        operands: &[Operand],
        guards: &mut Guards,
    ) -> Result<Option<Vec<Dim>>> {
        let entries = |index: usize| {
            let operand = &operands[index];
            operand.entries("an input", operand.ty.shape[0].size().unwrap_or(0))
        };
        let pairwise = |op: fn(Dim, Dim) -> Dim| -> Result<Vec<Dim>> {
            let a = entries(0)?;
            Ok(a.iter()
                .zip(operands[1].entries("input2", a.len())?)
                .map(|(&a, &b)| op(a, b))
                .collect())
        };
        let each = |op: fn(i64) -> Option<i64>| -> Result<Vec<Dim>> {
            let apply = |dim: &Dim| match dim.int() {
                Some(value) => op(value)
                    .map(Dim::from)
                    .ok_or_else(|| problem!(Invalid, "{value} is out of range")),
                None => Err(problem!(NotStatic, "it needs a number, and gets {dim}")),
            };
            entries(0)?.iter().map(apply).collect()
        };
        let dims = match self.code {
            Opcode::Dim => {
                let (ty, axis) = (operands[0].ty, self.int("axis"));
                vec![
                    *ty.shape
                        .get(self.axis())
                        .ok_or_else(|| problem!(Invalid, "{ty} has no axis {axis}"))?,
                ]
            }
            Opcode::ConcatShape => {
                (0..operands.len()).map(entries).collect::<Result<Vec<_>>>()?.concat()
            }
            Opcode::SliceShape => {
                let [start, size] =
                    [1, 2].map(|index| operands[index].first_element().map(|v| v.int() as usize));
                let range = start.zip(size).map(|(start, size)| start..start.saturating_add(size));
                let part = range.and_then(|range| entries(0).ok()?.get(range));
                part.ok_or_else(|| {
                    problem!(Invalid, "start and size are no constant range of the input")
                })?
                .to_vec()
            }
            Opcode::AddShape => pairwise(|a, b| a + b)?,
            Opcode::SubShape => pairwise(|a, b| a - b)?,
            Opcode::MulShape => pairwise(|a, b| a * b)?,
            Opcode::MaxShape => pairwise(|a, b| a.max(b))?,
            Opcode::MinShape => pairwise(|a, b| a.min(b))?,
            Opcode::ModShape => pairwise(|a, b| a % b)?,
            Opcode::DivCeilShape => pairwise(|a, b| a.div_ceil(b))?,
            Opcode::DivFloorShape => pairwise(|a, b| a / b)?,
            Opcode::Exp2Shape => each(|value| 2i64.checked_pow(value.try_into().ok()?))?,
            Opcode::Log2FloorShape => each(|value| value.checked_ilog2().map(i64::from))?,
            Opcode::Log2CeilShape => {
                each(|value| value.checked_mul(2)?.checked_sub(1)?.checked_ilog2().map(i64::from))?
            }
            Opcode::AssertEqualShape => {
                let a = entries(0)?;
                let b = operands[1].entries("input2", a.len())?;
                let holds = match self.flag("allow_broadcast") {
                    true => a.iter().zip(b).all(|(&a, &b)| guards.broadcast(a, b).is_some()),
                    false => guards.same_shape(a, b),
                };
                ensure!(holds, "the shapes {} and {} differ", Listed(a), Listed(b));
                return Ok(None);
            }
            other => {
                return Err(Diagnostic::internal(format!("{other} has no rule for its shape")));
            }
        };
        ensure!(dims.iter().all(|dim| dim.is_defined()), "the result overflows or divides by zero");
        Ok(Some(dims))
    }
}
