//! Copies an operand into the form that a kernel needs.

use tosalize_dialects::{Dim, Tensor, Value};

use super::elementwise::SymbolicProgram;
use super::state::{OperandForm, Planner};
use super::widening::Widened;
use crate::plan::symbolic_place::SymbolicPlace;

impl Planner<'_> {
    /// The operand itself if it is in that form already, and otherwise a dense copy that is.
    pub(super) fn in_form(&mut self, operand: &SymbolicPlace, form: OperandForm) -> SymbolicPlace {
        let is_padded = form.pads.as_flattened().iter().any(|&pad| pad != 0);
        if operand.dtype == form.dtype && operand.has_dense_rows() && !is_padded {
            return operand.clone();
        }
        let key = (operand.clone(), form);
        if let Some(converted) = self.converted.get(&key) {
            return converted.clone();
        }
        let OperandForm { dtype, zero_point, pads } = &key.1;
        let pads = [&vec![[Dim::ZERO; 2]; operand.rank() - pads.len()], &pads[..]].concat();
        let shape: Vec<_> =
            operand.shape.iter().zip(&pads).map(|(&size, pad)| pad[0] + size + pad[1]).collect();
        let whole = self.fresh(*dtype, &shape);
        let mut inside = whole.clone();
        if is_padded {
            let zero = self.constant(Tensor::scalar(*dtype, 0));
            inside = self.fill_border(&whole, &pads, &operand.shape, &zero);
        }
        match operand.dtype == *dtype {
            true => self.copy(operand, inside),
            false => self.map(self.centred(operand, *zero_point), &inside),
        }
        self.converted.insert(key, whole.clone());
        whole
    }

    /// The place of a value, and 0. For a widened one, that of its bytes, and their zero point.
    pub(super) fn place_with_zero_point(&mut self, value: Value) -> (SymbolicPlace, i32) {
        let Some(&Widened { bytes, zero_point }) = self.widened.get(&value) else {
            return (self.place(value), 0);
        };
        let bytes = self.place(bytes);
        (self.reshaped(&bytes, &self.graph.ty(value).shape), zero_point)
    }

    /// A program that gives the elements less the zero point, as f32 or i32.
    pub(super) fn centred(&self, operand: &SymbolicPlace, zero_point: i32) -> SymbolicProgram {
        let mut program = SymbolicProgram::default();
        let x = self.load(&mut program, operand.clone());
        let x = program.decode(operand.dtype, x);
        program.plus(x, -zero_point);
        program
    }
}
