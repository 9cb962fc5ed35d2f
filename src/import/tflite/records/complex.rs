//! A complex tensor is two real ones.

use tosalize_dialects::{Diagnostic, Result, problem};

use super::super::file::{Operator, Tensor};
use super::super::options::Options;
use super::super::rules::{COMPLEX_MOVERS, COMPLEX_READERS};
use super::{Converter, Frame};
use crate::import::model::Record;

impl Converter<'_> {
    /// An operator reads a complex tensor as two inputs, or is applied to each part on its own.
    pub(super) fn on_complex_parts(
        &mut self,
        frame: &mut Frame,
        operator: &Operator,
        mut record: Record,
    ) -> Result<()> {
        let part_of = |frame: &Frame, tensor: &i32, part: usize| {
            frame.parts.get(&(*tensor as usize)).map(|parts| parts[part].clone())
        };
        let inputs = [0, 1].map(|part| {
            let pairs = operator.inputs.iter().zip(&record.inputs);
            pairs
                .map(|(tensor, whole)| part_of(frame, tensor, part).unwrap_or(whole.clone()))
                .collect()
        });
        let [real, imaginary]: [Vec<String>; 2] = inputs;
        if COMPLEX_READERS.contains(&record.operator.as_str()) {
            record.inputs = [real, imaginary].concat();
            frame.body.nodes.push(record);
            return Ok(());
        }
        record.name = record.outputs.first().cloned().unwrap_or_default();
        let mut results = [vec![], vec![]];
        for (&tensor, name) in operator.outputs.iter().zip(&record.outputs) {
            if !frame.tensor(tensor).is_some_and(Tensor::is_complex) {
                results[0].push(name.clone());
                continue;
            }
            let parts =
                ["real", "imaginary"].map(|part| self.names.fresh(&format!("{name}/{part}")));
            (0..2).for_each(|part| results[part].push(parts[part].clone()));
            frame.parts.insert(tensor as usize, parts);
        }
        if COMPLEX_MOVERS.contains(&record.operator.as_str()) {
            for (inputs, outputs) in [real, imaginary].into_iter().zip(results) {
                let attributes = Options::of(&record.operator, operator)?.attributes;
                let (name, operator) = (record.name.clone(), record.operator.clone());
                let part =
                    Record { name, operator, inputs, outputs, attributes, ..Record::default() };
                frame.body.nodes.push(part);
            }
            return Ok(());
        }
        if record.operator != "RFFT2D" {
            record.problem = Some(no_complex_arithmetic().into());
        }
        frame.body.nodes.push(Record { inputs: real, outputs: results.concat(), ..record });
        Ok(())
    }
}

fn no_complex_arithmetic() -> Diagnostic {
    problem!(Unsupported, "it computes with complex numbers, which TOSA has no type for")
        .remedy("take their real and imaginary parts first")
}
