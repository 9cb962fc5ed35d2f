//! Turns subgraphs into bodies of records. Each call of a subgraph gets a function of its own, since
//! the handles that it is given decide which variables it touches.

use std::collections::{BTreeSet, HashMap};

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Diagnostic, Origin, Result, bail, problem};

use super::file::{File, Operator, SignatureDef, Subgraph, Tensor};
use super::names::Names;
use super::options::{Callees, Options};
use super::rules::{self, COMPLEX_MOVERS, COMPLEX_READERS};
use super::tensors::Weights;
use super::variables::{Accesses, Key, VariableId, Variables, changed_inputs};
use crate::import::model::{
    Attribute, Body, Declared, Function, MOST_DEPTH, MOST_NODES, Record, SourceModel, State,
};

/// The function that gives a tensor a second name.
const IDENTITY: &str = "IDENTITY";

pub fn of(file: &File, signature: Option<&SignatureDef>) -> Result<SourceModel> {
    let index = signature.map_or(0, |signature| signature.subgraph);
    let mut converter = Converter {
        file,
        names: Names::default(),
        weights: Weights::new(file),
        variables: Variables::default(),
        declared: HashMap::new(),
        functions: HashMap::new(),
        initializers: BTreeSet::new(),
        work: 0,
    };
    let [inputs, outputs] = converter.names.of_ports(file, index, signature)?;
    let mut main = converter.subgraph(index, &[], 0)?;
    for (name, tensor) in &outputs {
        converter.give_name(&mut main, *tensor, name);
    }
    main.body.inputs = inputs.iter().map(|(name, _)| name.clone()).collect();
    main.body.outputs = outputs.into_iter().map(|(name, _)| name).collect();
    let states = converter.states(&mut main)?;
    Ok(SourceModel {
        inputs: inputs.iter().map(|&(_, tensor)| main.source.tensors[tensor].as_input()).collect(),
        main: main.body,
        functions: converter.functions,
        declared: converter.declared,
        states,
        has_exact_integers: true,
        layout: Layout::Nhwc,
    })
}

struct Converter<'f> {
    file: &'f File<'f>,
    names: Names,
    weights: Weights<'f>,
    variables: Variables,
    declared: HashMap<String, Declared>,
    functions: HashMap<String, Function>,
    /// The subgraphs that CALL_ONCE names.
    initializers: BTreeSet<usize>,
    /// How many tensors, operands and operators have been converted.
    work: usize,
}

/// A subgraph that is being converted.
struct Frame<'f> {
    index: usize,
    source: &'f Subgraph<'f>,
    depth: usize,
    body: Body,
    /// By the position of the tensor.
    handles: FxHashMap<usize, VariableId>,
    /// The real and the imaginary part of each complex tensor that has been computed.
    parts: FxHashMap<usize, [String; 2]>,
    accesses: Accesses,
}

impl<'f> Converter<'f> {
    fn charge(&mut self, work: usize, depth: usize) -> Result<()> {
        self.work += work;
        if depth > MOST_DEPTH {
            bail!(Limit, "subgraphs are recursive, or nest deeper than the limit of {MOST_DEPTH}");
        } else if self.work > 8 * MOST_NODES {
            bail!(
                Limit,
                "with its calls inlined, the model exceeds the limit of {MOST_NODES} nodes"
            );
        }
        Ok(())
    }

    fn name(&mut self, frame: &Frame, tensor: usize) -> String {
        self.names.of_tensor(self.file, frame.index, tensor)
    }

    /// `handles` has the variable, if there is one, that each input is the handle of.
    fn subgraph(
        &mut self,
        index: usize,
        handles: &[Option<VariableId>],
        depth: usize,
    ) -> Result<Frame<'f>> {
        let source = self.file.subgraph(index)?;
        let operands = |operator: &Operator| 1 + operator.inputs.len() + operator.outputs.len();
        let lists = source.tensors.len() + source.inputs.len() + source.outputs.len();
        self.charge(1 + lists + source.operators.iter().map(operands).sum::<usize>(), depth)?;
        let (body, handles_by_tensor, parts, accesses) = Default::default();
        let mut frame =
            Frame { index, source, depth, body, handles: handles_by_tensor, parts, accesses };
        for (&input, handle) in source.inputs.iter().zip(handles) {
            frame.handles.extend(Some(source.checked(input)?).zip(*handle));
        }
        self.declare_tensors(&mut frame);
        frame.body.inputs = self.values(&mut frame, &source.inputs)?;
        for operator in &source.operators {
            let name = self.file.operator_names.get(operator.code as usize);
            let name = name.map_or("", String::as_str);
            self.operator(&mut frame, name, operator).map_err(|problem| {
                let result = operator.outputs.first().and_then(|&each| source.checked(each).ok());
                let node = result.map(|tensor| self.name(&frame, tensor)).unwrap_or_default();
                problem.at(&Origin::new(node, name))
            })?;
        }
        frame.body.outputs = self.values(&mut frame, &source.outputs)?;
        Ok(frame)
    }

    /// A tensor that is not given, computed or variable is a constant. So is a complex one as a
    /// whole, which cannot be read: only its parts are ever computed.
    fn declare_tensors(&mut self, frame: &mut Frame) {
        let source = frame.source;
        let results = source.operators.iter().flat_map(|operator| &operator.outputs);
        let computed: FxHashSet<_> = results.chain(&source.inputs).collect();
        for (position, tensor) in source.tensors.iter().enumerate() {
            let name = self.name(frame, position);
            let is_given = computed.contains(&(position as i32)) || tensor.is_variable;
            if !is_given || tensor.is_complex() && !source.inputs.contains(&(position as i32)) {
                frame.body.constants.push((name.clone(), self.weights.constant(tensor)));
            }
            self.declared.entry(name).or_insert_with(|| self.weights.declared(source, tensor));
        }
    }

    /// The names of operands, without the handles.
    fn values(&mut self, frame: &mut Frame, tensors: &[i32]) -> Result<Vec<String>> {
        let mut names = vec![];
        for &tensor in tensors {
            if tensor == -1 {
                names.push(String::new());
                continue;
            }
            let position = frame.source.checked(tensor)?;
            match self.variable_tensor(frame, position) {
                Some(id) => names.push(frame.accesses.read(&self.variables, id)),
                None if frame.source.tensors[position].is_handle() => {}
                None => names.push(self.name(frame, position)),
            }
        }
        Ok(names)
    }

    fn variable_tensor(&mut self, frame: &Frame, position: usize) -> Option<VariableId> {
        let is_given = || frame.source.inputs.contains(&(position as i32));
        (frame.source.tensors[position].is_variable && !is_given()).then_some(())?;
        let name = self.name(frame, position);
        let id = self.variables.id(Key::Tensor(frame.index, position), || name);
        self.variables.all[id].example = Some((frame.index, position));
        Some(id)
    }

    /// The name of the variable's next value, which is declared as its first is.
    fn assign(&mut self, frame: &mut Frame, id: VariableId) -> String {
        let name = frame.accesses.assign(&self.variables, id, &mut self.names);
        if let Some(declared) = self.declared.get(&self.variables.all[id].name).cloned() {
            self.declared.insert(name.clone(), declared);
        }
        name
    }

    fn operator(&mut self, frame: &mut Frame, name: &str, operator: &Operator) -> Result<()> {
        if name.is_empty() {
            bail!(Invalid, "the file has no operator code {}", operator.code);
        }
        let options = Options::of(name, operator)?;
        match name {
            "VAR_HANDLE" => return self.open_handle(frame, operator, &options),
            "CALL_ONCE" => {
                self.initializers.extend(options.callees.iter().flat_map(|each| &each.subgraphs));
                return Ok(());
            }
            _ => {}
        }
        let mut record = Record {
            operator: name.into(),
            inputs: self.values(frame, &operator.inputs)?,
            outputs: self.values(frame, &operator.outputs)?,
            attributes: options.attributes,
            problem: rules::foreign(name).map(Box::new),
            ..Record::default()
        };
        match name {
            "READ_VARIABLE" => {
                let id = self.accessed(frame, operator, operator.outputs.first())?;
                record.inputs = vec![frame.accesses.read(&self.variables, id)];
            }
            "ASSIGN_VARIABLE" => {
                let id = self.accessed(frame, operator, operator.inputs.get(1))?;
                record.outputs = vec![self.assign(frame, id)];
            }
            // With shuffled weights, a second result is room for LiteRT to work in.
            "FULLY_CONNECTED" => record.outputs.truncate(1),
            _ if !options.callees.is_empty() => {
                self.call(frame, operator, &options.callees, &mut record)?
            }
            _ => self.change_in_place(frame, operator, &mut record)?,
        }
        let is_complex = |&tensor: &i32| frame.tensor(tensor).is_some_and(Tensor::is_complex);
        if operator.inputs.iter().chain(&operator.outputs).any(is_complex) {
            return self.on_complex_parts(frame, operator, record);
        }
        frame.body.nodes.push(record);
        Ok(())
    }

    fn open_handle(
        &mut self,
        frame: &mut Frame,
        operator: &Operator,
        options: &Options,
    ) -> Result<()> {
        let (container, name) = (options.text("container"), options.text("shared_name"));
        let key = Key::Resource(container.into(), name.into());
        let name = if name.is_empty() { "variable" } else { name };
        let id = self.variables.id(key, || self.names.fresh(name));
        for &output in &operator.outputs {
            frame.handles.insert(frame.source.checked(output)?, id);
        }
        Ok(())
    }

    /// The variable that an operator reads or assigns `value` to.
    fn accessed(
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

    fn change_in_place(
        &mut self,
        frame: &mut Frame,
        operator: &Operator,
        record: &mut Record,
    ) -> Result<()> {
        let changed = changed_inputs(&record.operator, operator.inputs.len());
        for tensor in changed.iter().filter_map(|&input| operator.inputs.get(input)) {
            let id = self.variable_tensor(frame, frame.source.checked(*tensor)?);
            record.outputs.push(id.map(|id| self.assign(frame, id)).unwrap_or_default());
        }
        if record.operator.ends_with("LSTM") {
            let names = self.values(frame, &operator.intermediates)?.into_iter();
            let names = Attribute::List(names.map(Attribute::Text).collect());
            record.attributes.push(("intermediates".into(), names));
        }
        Ok(())
    }

    /// Makes a function of each subgraph that the operator names, and passes them the variables.
    fn call(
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
            let is_assigned = assigned.contains(&id);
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
    fn function(&mut self, callee: &mut Frame, variables: &BTreeSet<VariableId>) -> String {
        let mut body = std::mem::take(&mut callee.body);
        for &id in variables {
            body.inputs.push(self.variables.all[id].name.clone());
            body.outputs.push(callee.accesses.read(&self.variables, id));
        }
        let name = self.names.fresh(&format!("subgraph {}", callee.index));
        self.functions.insert(name.clone(), Function { body, defaults: vec![] });
        name
    }

    /// An operator reads a complex tensor as two inputs, or is applied to each part on its own.
    fn on_complex_parts(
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

    fn alias(&mut self, frame: &mut Frame, known: String, new: String) {
        let names = vec!["x".to_owned()];
        let body = Body { inputs: names.clone(), outputs: names, ..Body::default() };
        self.functions.entry(IDENTITY.into()).or_insert(Function { body, defaults: vec![] });
        let (operator, inputs, outputs) = (IDENTITY.into(), vec![known], vec![new]);
        frame.body.nodes.push(Record { operator, inputs, outputs, ..Record::default() });
    }

    /// Makes a port's name stand for its tensor, which may have another.
    fn give_name(&mut self, frame: &mut Frame, tensor: usize, name: &str) {
        let own = self.name(frame, tensor);
        if own != name {
            self.declared.insert(name.into(), self.declared[&own].clone());
            self.alias(frame, own, name.into());
        }
    }

    /// Gives the variables their first values. One that a run never assigns is then a constant.
    fn states(&mut self, main: &mut Frame) -> Result<Vec<State>> {
        let mut initial = FxHashMap::default();
        for index in self.initializers.clone() {
            let mut callee = self.subgraph(index, &[], 1)?;
            let touched = callee.accesses.touched.clone();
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
        let mut states = vec![];
        for id in main.accesses.touched.clone() {
            let name = self.variables.all[id].name.clone();
            let initial = initial.remove(&id).unwrap_or_else(|| self.zeros(main, id));
            match main.accesses.assigned.get(&id).cloned() {
                None => self.alias(main, initial, name),
                Some(last) => {
                    let next_name = self.names.fresh(&format!("{name}_next"));
                    let initial_name = self.names.fresh(&format!("{name}_initial"));
                    states.push(State { name, initial, last, next_name, initial_name });
                }
            }
        }
        Ok(states)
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

impl Frame<'_> {
    fn tensor(&self, index: i32) -> Option<&Tensor<'_>> {
        self.source.tensors.get(usize::try_from(index).ok()?)
    }

    fn handle(&self, tensor: i32) -> Option<VariableId> {
        self.handles.get(&usize::try_from(tensor).ok()?).copied()
    }
}

fn no_complex_arithmetic() -> Diagnostic {
    problem!(Unsupported, "it computes with complex numbers, which TOSA has no type for")
        .remedy("take their real and imaginary parts first")
}
