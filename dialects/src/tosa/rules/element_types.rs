//! The rules on the number, rank and element types of arguments, and on values that depend on
//! those types.

use super::Operand;
use crate::tosa::table::Argument;
use crate::tosa::{Arity, Attr, Feature, Features, Opcode, Slot, TosaOp, choice};
use crate::{DType, Listed, Result, Scalar, Type, ensure, problem};

/// Pairs each of `count` operands or results with its row in the table.
fn arguments<'t>(rows: &'t [Argument], count: usize, side: &str) -> Result<Vec<&'t Argument>> {
    let (singles, list) = match rows.split_last() {
        Some((last, singles)) if last.arity == Arity::List => (singles, Some(last)),
        _ => (rows, None),
    };
    let fits = count == singles.len() || count > singles.len() && list.is_some();
    ensure!(fits, "there are {count} {side}, and there must be {}", singles.len());
    Ok(singles.iter().chain(list.into_iter().cycle()).take(count).collect())
}

impl TosaOp {
    /// Checks everything but shapes, and returns the features that the operator needs.
    pub fn check_types(&self, operands: &[Operand], results: &[Type]) -> Result<Features> {
        let spec = self.code.spec();
        let operand_rows = arguments(spec.operands, operands.len(), "inputs")?;
        let result_rows = arguments(spec.results, results.len(), "outputs")?;
        let types = operands.iter().map(|operand| operand.ty).chain(results);
        let mut mode: [Option<DType>; 4] = [None; 4];
        for (row, ty) in operand_rows.iter().chain(&result_rows).zip(types) {
            let (name, least) = (row.name, row.ranks.start());
            let or_more = if row.ranks.end() > least { " or more" } else { "" };
            ensure!(
                row.ranks.contains(&ty.rank()),
                "{name} is {ty}, and must have rank {least}{or_more}"
            );
            let expected = match row.slot {
                Slot::Mode(index) => *mode[index].get_or_insert(ty.dtype),
                Slot::Fixed(dtype) => dtype,
                Slot::Free => ty.dtype,
            };
            ensure!(ty.dtype == expected, "{name} is {ty}, and must have the type {expected}");
            let single = name.ends_with("_zp")
                || name == "pad_const"
                || (self.code, name) == (Opcode::Mul, "shift");
            ensure!(!single || ty.shape[0] == 1, "{name} is {ty}, and must have one element");
        }
        let mut mode: Vec<DType> = mode.into_iter().flatten().collect();
        match (self.attr("acc_type"), self.attr("type")) {
            (Some(&Attr::DType(dtype)), _) => mode.push(dtype),
            (_, Some(&Attr::DType(dtype))) => mode = vec![dtype],
            _ => {}
        }
        let supported = self.code.modes().find(|(types, _)| *types == mode);
        let (_, mut needs) = supported.ok_or_else(|| {
            problem!(Invalid, "TOSA 1.0 does not support it on the types {}", Listed(&mode))
        })?;
        let computed = |(row, operand): (&&Argument, &Operand)| {
            row.constant && operand.constant.is_none() && operand.dims.is_none()
        };
        if operand_rows.iter().zip(operands).any(computed) {
            needs = needs.with(Feature::Dynamic);
        }
        check_zero_points(
            self,
            &operands.iter().map(Operand::first_element).collect::<Vec<_>>(),
            &mode,
        )?;
        Ok(needs.union(self.check_values(operands, &mode)?))
    }

    fn check_values(&self, operands: &[Operand], mode: &[DType]) -> Result<Features> {
        match self.code {
            Opcode::Clamp => {
                let (min, max) = (self.element("min_val"), self.element("max_val"));
                ensure!(min.float() <= max.float(), "min_val {min} is not at most max_val {max}");
            }
            Opcode::Table => {
                let (found, size) =
                    (operands[1].ty.shape[0], if mode[0] == DType::I8 { 256 } else { 513 });
                ensure!(found == size, "the table has {found} entries, and must have {size}");
            }
            Opcode::Mul if mode[0] != DType::I32 => {
                let shift = operands[2].first_element().map_or(0, Scalar::int);
                ensure!(shift == 0, "shift is {shift}, and must be 0 unless the inputs are i32");
            }
            Opcode::Resize if mode[0].is_integer() => {
                let widens = self.choice("mode") == choice::RESIZE_BILINEAR;
                ensure!(
                    widens == (mode[0] != mode[1]),
                    "the mode does not turn {} into {}",
                    mode[0],
                    mode[1]
                );
            }
            Opcode::Rescale => return self.check_rescale(mode[0], mode[1]),
            _ => {}
        }
        Ok(Features::NONE)
    }

    fn check_rescale(&self, input: DType, output: DType) -> Result<Features> {
        let (scale32, rounding) = (self.flag("scale32"), self.choice("rounding_mode"));
        let unsigned = [self.flag("input_unsigned"), self.flag("output_unsigned")];
        ensure!(!scale32 || input != DType::I48, "scale32 is not allowed on an i48 input");
        ensure!(scale32 || rounding != choice::DOUBLE_ROUND, "DOUBLE_ROUND needs scale32");
        ensure!(unsigned != [true; 2], "input_unsigned and output_unsigned are both set");
        let narrow = input.bits() <= 16 && output.bits() <= 16;
        ensure!(
            narrow || unsigned == [false; 2],
            "an unsigned flag is not allowed from {input} to {output}"
        );
        Ok(match rounding {
            choice::DOUBLE_ROUND => Features::NONE.with(Feature::DoubleRound),
            choice::INEXACT_ROUND => Features::NONE.with(Feature::InexactRound),
            _ => Features::NONE,
        })
    }
}

/// Checks the zero points among the operands whose first element is known. `mode` holds the input
/// type, and then the output and weight types where the operator has them.
pub fn check_zero_points(op: &TosaOp, operands: &[Option<Scalar>], mode: &[DType]) -> Result<()> {
    for (row, value) in op.code.spec().operands.iter().zip(operands) {
        let (Slot::Mode(slot), Some(value), Some(side)) =
            (row.slot, value, row.name.strip_suffix("_zp"))
        else {
            continue;
        };
        let (name, dtype) = (row.name, mode[slot]);
        if dtype == DType::I16 && op.attr(&format!("{side}_unsigned")) == Some(&Attr::Bool(true)) {
            ensure!(
                matches!(value.int(), 0 | -32768),
                "{name} of unsigned 16-bit data must be 0 or 32768"
            );
        } else {
            ensure!(
                dtype == DType::I8 || value.float() == 0.0,
                "{name} is {value}, and must be 0 for {dtype}"
            );
        }
    }
    Ok(())
}
