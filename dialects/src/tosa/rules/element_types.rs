//! The rules on the number, rank and element types of arguments, and on values that depend on
//! those types.

use super::Operand;
use crate::tosa::table::Argument;
use crate::tosa::{
    Arity, Attr, Feature, Features, Opcode, Role, Slot, Target, TosaOp, Version, choice,
};
use crate::{DType, Few, Listed, Result, Scalar, Type, ensure, problem};

/// The least that a target must have for an operator.
#[derive(Clone, Copy)]
pub struct Needs {
    pub version: Version,
    pub features: Features,
}

/// Pairs each of `count` operands or results with its row in the table.
fn arguments<'t>(
    rows: &'t [Argument],
    count: usize,
    side: &str,
) -> Result<impl Iterator<Item = &'t Argument> + Clone + use<'t>> {
    let has_list = rows.last().is_some_and(|last| last.arity == Arity::List);
    let singles = rows.len() - usize::from(has_list);
    let fits = count == singles || count > singles && has_list;
    ensure!(fits, "there are {count} {side}, and there must be {singles}");
    Ok((0..count).map(move |index| &rows[index.min(singles)]))
}

impl TosaOp {
    /// Checks everything but shapes, and returns what the operator needs.
    pub fn check_types(&self, operands: &[Operand], results: &[Type]) -> Result<Needs> {
        let spec = self.code.spec();
        let operand_rows = arguments(spec.operands, operands.len(), "inputs")?;
        let result_rows = arguments(spec.results, results.len(), "outputs")?;
        let types = operands.iter().map(|operand| operand.ty).chain(results);
        let mut mode: [Option<DType>; 4] = [None; 4];
        for (row, ty) in operand_rows.clone().chain(result_rows).zip(types) {
            let (name, least) = (row.name, row.ranks.start());
            let or_more = if row.ranks.end() > least { " or more" } else { "" };
            ensure!(
                row.ranks.contains(&ty.rank()),
                "{name} is {ty}, and must have rank {least}{or_more}"
            );
            let expected = match row.slot {
                Slot::Mode(index) => *mode[index].get_or_insert(ty.dtype),
                Slot::Fixed(dtype) => dtype,
                Slot::Free => check_exists(ty.dtype).map(|()| ty.dtype)?,
            };
            ensure!(ty.dtype == expected, "{name} is {ty}, and must have the type {expected}");
            let single = row.role != Role::Other;
            ensure!(!single || ty.shape[0] == 1, "{name} is {ty}, and must have one element");
        }
        let mut mode: Few<DType> = mode.into_iter().flatten().collect();
        match (self.attr("acc_type"), self.attr("type")) {
            (Some(&Attr::DType(dtype)), _) => mode.push(dtype),
            (_, Some(&Attr::DType(dtype))) => mode = Few::from_slice(&[dtype]),
            _ => {}
        }
        let row = self.code.modes().find(|row| *row.types == *mode).ok_or_else(|| {
            problem!(Invalid, "TOSA 1.0 does not support it on the types {}", Listed(&mode))
        })?;
        let (version, mut needs) = (row.version().max(spec.since), row.needs());
        // A branch or a loop may only pass such a tensor on.
        let mut types = operands.iter().map(|operand| operand.ty).chain(results);
        if types.any(|ty| ty.dtype == DType::I64) {
            needs = needs.with(Feature::Int64);
        }
        let computed = |(row, operand): (&Argument, &Operand)| {
            row.constant && operand.constant.is_none() && operand.dims.is_none()
        };
        if operand_rows.zip(operands).any(computed) {
            needs = needs.with(Feature::Dynamic);
        }
        check_zero_points(self, |index| operands[index].first_element(), &mode)?;
        Ok(Needs { version, features: needs.union(self.check_values(operands, &mode)?) })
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

/// Checks that TOSA has the element type at all.
pub fn check_exists(dtype: DType) -> Result<()> {
    ensure!(
        dtype == DType::Shape || Target::ANY.supports(Opcode::Const, &[dtype]),
        "TOSA 1.0 has no type {dtype}"
    );
    Ok(())
}

/// Checks the zero points among the operands whose first element is known. `mode` holds the input
/// type, and then the output and weight types where the operator has them.
pub fn check_zero_points(
    op: &TosaOp,
    first_element: impl Fn(usize) -> Option<Scalar>,
    mode: &[DType],
) -> Result<()> {
    for (index, row) in op.code.spec().operands.iter().enumerate() {
        let (Slot::Mode(slot), Role::ZeroPoint { unsigned_if }) = (row.slot, row.role) else {
            continue;
        };
        let Some(value) = first_element(index) else { continue };
        let (name, dtype) = (row.name, mode[slot]);
        if dtype == DType::I16 && op.attr(unsigned_if) == Some(&Attr::Bool(true)) {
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
