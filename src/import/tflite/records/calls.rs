//! Each call of a subgraph gets a function of its own, since the handles that it is given decide
//! which variables it touches.

use std::collections::BTreeSet;

use tosalize_dialects::{Result, problem};

use super::super::file::Operator;
use super::super::options::Callees;
use super::variables::VariableId;
use super::{Converter, Frame};
use crate::import::model::{Attribute, Function, Record};

impl Converter<'_> {
    /// Makes a function of each subgraph that the operator names, and passes them the variables.
    pub(super) fn call(
        &mut self,
        frame: &mut Frame,
        operator: &Operator,
        callees: &[Callees],
        record: &mut Record,
    ) -> Result<()> {
        let handles: Vec<_> = operator.inputs.iter().map(|&tensor| frame.handle(tensor)).collect();
        let (mut called, mut touched, mut assigned) = (vec![], BTreeSet::new(), BTreeSet::new());
        for Callees { attribute, subgraphs, .. } in callees {
            for &index in subgraphs {
                // A branch does not get the operator's first input, which chooses it.
                let skipped = handles.len().saturating_sub(self.file.subgraph(index)?.inputs.len());
                let callee = self.subgraph(index, &handles[skipped..], frame.depth + 1)?;
                touched.extend(&callee.accesses.touched);
                assigned.extend(callee.accesses.assigned.keys().copied());
                called.push((*attribute, callee));
            }
        }
        self.charge(touched.len() * called.len(), frame.depth)?;
        let mut names = vec![];
        for (attribute, mut callee) in called {
            if attribute == "cond" && !callee.accesses.assigned.is_empty() {
                record.problem =
                    Some(problem!(Unsupported, "its condition assigns a variable").into());
            }
            let returned = callee.source.outputs.iter().map(|&tensor| callee.handle(tensor));
            if attribute == "body" && returned.zip(&handles).any(|(new, old)| new != *old) {
                let problem = problem!(Unsupported, "its body changes which variables it has");
                record.problem = Some(problem.into());
            }
            names.push(Attribute::Function(self.function(&mut callee, &touched)));
        }
        let mut names = names.into_iter();
        for Callees { attribute, subgraphs, is_list } in callees {
            let mut own = names.by_ref().take(subgraphs.len());
            let value = if *is_list { Some(Attribute::List(own.collect())) } else { own.next() };
            record.attributes.extend(value.map(|value| ((*attribute).into(), value)));
        }
        for &id in &touched {
            record.inputs.push(frame.accesses.read(&self.variables, id));
            let is_assigned = assigned.contains(&id) || record.problem.is_some();
            record.outputs.push(if is_assigned { self.assign(frame, id) } else { String::new() });
        }
        if record.operator == "WHILE" {
            for (&output, handle) in operator.outputs.iter().zip(handles) {
                frame.handles.extend(frame.source.checked(output).ok().zip(handle));
            }
        }
        Ok(())
    }

    /// The name of a new function, which also takes and gives the variables.
    pub(super) fn function(
        &mut self,
        callee: &mut Frame,
        variables: &BTreeSet<VariableId>,
    ) -> String {
        let mut body = std::mem::take(&mut callee.body);
        for &id in variables {
            body.inputs.push(self.variables.all[id].name.clone());
            body.outputs.push(callee.accesses.read(&self.variables, id));
        }
        let name = self.names.fresh(&format!("subgraph {}", callee.index));
        self.functions.insert(name.clone(), Function { body, defaults: vec![] });
        name
    }
}
