//! What operators do to variables and to the tensors that they change in place, and how those start.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tosalize_dialects::{Result, bail, problem};

use super::super::file::Operator;
use super::super::options::Options;
use super::super::rules::changed_inputs;
use super::variables::{Key, VariableId};
use super::{Converter, Frame};
use crate::import::model::{Attribute, Record, State};

fn resource(options: &Options) -> Key {
    Key::Resource(options.text("container").into(), options.text("shared_name").into())
}

impl Converter<'_> {
    /// The name of the value that a tensor has now.
    pub(super) fn current(&mut self, frame: &mut Frame, position: usize) -> String {
        match (self.variable_tensor(frame, position), frame.changed.get(&position)) {
            (Some(id), _) => frame.accesses.read(&self.variables, id),
            (None, Some(name)) => name.clone(),
            (None, None) => self.name(frame, position),
        }
    }

    /// The name for the value that an operator gives to a tensor which already has one.
    pub(super) fn overwritten(&mut self, frame: &mut Frame, position: usize) -> String {
        if let Some(id) = self.variable_tensor(frame, position) {
            return self.assign(frame, id);
        }
        let name = self.renamed(frame, position, "changed");
        frame.changed.insert(position, name.clone());
        name
    }

    /// A new name, which is declared as the tensor is.
    fn renamed(&mut self, frame: &Frame, position: usize, suffix: &str) -> String {
        let own = self.name(frame, position);
        let name = self.names.fresh(&format!("{own}/{suffix}"));
        self.declared.insert(name.clone(), self.declared[&own].clone());
        name
    }

    pub(super) fn variable_tensor(&mut self, frame: &Frame, position: usize) -> Option<VariableId> {
        let (key, tensor) = (Key::Tensor(frame.index, position), position as i32);
        (frame.source.tensors[position].is_variable && !frame.inputs.contains(&tensor))
            .then_some(())?;
        self.variables.find(&key).or_else(|| {
            // An output has the tensor's name for its last value.
            let name = match frame.outputs.contains(&tensor) {
                true => self.renamed(frame, position, "state"),
                false => self.name(frame, position),
            };
            let id = self.variables.id(key, || name);
            self.variables.all[id].example = Some((frame.index, position));
            Some(id)
        })
    }

    /// The name of the variable's next value, which is declared as its first is.
    pub(super) fn assign(&mut self, frame: &mut Frame, id: VariableId) -> String {
        let name = frame.accesses.assign(&self.variables, id, &mut self.names);
        if let Some(declared) = self.declared.get(&self.variables.all[id].name).cloned() {
            self.declared.insert(name.clone(), declared);
        }
        name
    }

    /// Gives the record a result for each input that it changes. One that no rule knows may change
    /// any variable that it is given, and is then refused wherever that is needed.
    pub(super) fn change_in_place(
        &mut self,
        frame: &mut Frame,
        operator: &Operator,
        record: &mut Record,
    ) -> Result<()> {
        let changed = changed_inputs(&record.operator, operator.inputs.len());
        for &tensor in changed.iter().filter_map(|&input| operator.inputs.get(input)) {
            record.outputs.push(self.overwritten(frame, frame.source.checked(tensor)?));
        }
        for &tensor in &operator.inputs {
            let own = frame
                .source
                .checked(tensor)
                .ok()
                .filter(|_| record.operator.starts_with("CUSTOM."));
            let id = frame.handle(tensor).or_else(|| self.variable_tensor(frame, own?));
            record.outputs.extend(id.map(|id| self.assign(frame, id)));
        }
        Ok(())
    }

    /// It takes effect before the first run, in the order of the calls.
    pub(super) fn call_once(&mut self, frame: &Frame, options: &Options) -> Result<()> {
        if frame.depth > 0 {
            bail!(Unsupported, "it is supported only in the main graph");
        }
        for &index in options.callees.iter().flat_map(|each| &each.subgraphs) {
            self.charge(frame.accesses.touched.len(), 0)?;
            if self.called_once.insert(index) {
                self.initializers.push((index, frame.accesses.touched.clone()));
            }
        }
        Ok(())
    }

    pub(super) fn open_handle(
        &mut self,
        frame: &mut Frame,
        operator: &Operator,
        options: &Options,
    ) -> Result<()> {
        let (key, name) = (resource(options), options.text("shared_name"));
        let name = if name.is_empty() { "variable" } else { name };
        let id = self.variables.id(key, || self.names.fresh(name));
        for &output in &operator.outputs {
            frame.handles.insert(frame.source.checked(output)?, id);
        }
        Ok(())
    }

    /// The variable that an operator reads or assigns `value` to.
    pub(super) fn accessed(
        &mut self,
        frame: &Frame,
        operator: &Operator,
        value: Option<&i32>,
    ) -> Result<VariableId> {
        let id = operator.inputs.first().and_then(|&tensor| frame.handle(tensor));
        let id = id.ok_or_else(|| problem!(Unsupported, "its variable is chosen at run time"))?;
        let value = frame.source.checked(value.copied().unwrap_or(-1))?;
        let variable = &mut self.variables.all[id];
        if variable.example.is_none() {
            variable.example = Some((frame.index, value));
            let declared = self.weights.declared(frame.source, &frame.source.tensors[value]);
            self.declared.insert(variable.name.clone(), declared);
        }
        Ok(id)
    }

    /// Gives the variables their first values. One that a run never assigns is then a constant.
    pub(super) fn states(&mut self, main: &mut Frame) -> Result<Vec<State>> {
        let mut initial = FxHashMap::default();
        for (index, accessed) in std::mem::take(&mut self.initializers) {
            let mut callee = self.subgraph(index, &[], 1)?;
            let touched = callee.accesses.touched.clone();
            if !touched.is_disjoint(&accessed) {
                bail!(Unsupported, "a variable is used before CALL_ONCE gives it its first value");
            }
            (callee.body.inputs, callee.body.outputs) = (vec![], vec![]);
            let function = Attribute::Function(self.function(&mut callee, &touched));
            let mut record = Record {
                operator: "CALL_ONCE".into(),
                attributes: vec![("f".into(), function)],
                ..Record::default()
            };
            for id in touched {
                record.inputs.push(initial.remove(&id).unwrap_or_else(|| self.zeros(main, id)));
                let name = self.names.fresh(&format!("{}/initial", self.variables.all[id].name));
                record.outputs.push(name.clone());
                initial.insert(id, name);
            }
            main.body.nodes.push(record);
        }
        let (mut states, shared) = (vec![], self.shared_variables(main)?);
        for id in main.accesses.touched.clone() {
            let (name, is_shared) = (self.variables.all[id].name.clone(), shared.contains(&id));
            let initial = initial.remove(&id).unwrap_or_else(|| self.zeros(main, id));
            if !is_shared && !main.accesses.assigned.contains_key(&id) {
                self.alias(main, initial, name);
                continue;
            }
            let last = main.accesses.read(&self.variables, id);
            let next_name = self.names.fresh(&format!("{name}_next"));
            let initial_name = self.names.fresh(&format!("{name}_initial"));
            states.push(State { name, initial, last, next_name, initial_name, is_shared });
        }
        Ok(states)
    }

    /// Those that another signature has a handle of, if either may assign them.
    fn shared_variables(&self, main: &Frame) -> Result<BTreeSet<VariableId>> {
        let others = self
            .file
            .subgraphs
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.converted.contains(index));
        let (mut opened, mut others_assign) = (BTreeSet::new(), false);
        for operator in others.flat_map(|(_, subgraph)| &subgraph.operators) {
            match self.file.operator_name(operator) {
                name @ "VAR_HANDLE" => {
                    opened.extend(self.variables.find(&resource(&Options::of(name, operator)?)))
                }
                name => others_assign |= name == "ASSIGN_VARIABLE",
            }
        }
        opened.retain(|id| others_assign || main.accesses.assigned.contains_key(id));
        Ok(opened)
    }

    fn zeros(&mut self, main: &mut Frame, id: VariableId) -> String {
        let variable = &self.variables.all[id];
        let zeros = match variable.example {
            Some((subgraph, tensor)) => self.file.subgraphs[subgraph].tensors[tensor].zeros(),
            None => Err(problem!(Invalid, "the variable has no type")),
        };
        let name = self.names.fresh(&format!("{}/zeros", variable.name));
        main.body.constants.push((name.clone(), zeros));
        name
    }
}
