//! Turns subgraphs into bodies of records.

mod calls;
mod complex;
mod names;
mod state;
mod variables;

use std::collections::{BTreeSet, HashMap};

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::Layout;
use tosalize_dialects::{Origin, Result, bail};

use self::names::Names;
use self::variables::{Accesses, VariableId, Variables};
use super::file::{File, Operator, SignatureDef, Subgraph, Tensor};
use super::options::Options;
use super::rules;
use super::tensors::Weights;
use crate::import::model::{
    Attribute, Body, Declared, Function, MOST_DEPTH, MOST_NODES, Record, SourceModel,
};

/// A name counts as one more unit of work for each time that it has this many bytes.
const BYTES_TO_A_UNIT: usize = 64;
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
        initializers: vec![],
        called_once: FxHashSet::default(),
        converted: FxHashSet::default(),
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
        notes: vec![],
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
    /// Each subgraph that CALL_ONCE names, with the variables that were used before that.
    initializers: Vec<(usize, BTreeSet<VariableId>)>,
    called_once: FxHashSet<usize>,
    /// The subgraphs that this signature reaches.
    converted: FxHashSet<usize>,
    /// How many tensors, operands and operators have been converted.
    work: usize,
}

/// A subgraph that is being converted.
struct Frame<'f> {
    index: usize,
    source: &'f Subgraph<'f>,
    depth: usize,
    body: Body,
    inputs: FxHashSet<i32>,
    outputs: FxHashSet<i32>,
    /// By position, the last value of each tensor that has been changed in place and is no variable.
    changed: FxHashMap<usize, String>,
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
        self.converted.insert(index);
        let (body, changed, parts, accesses) = Default::default();
        let [inputs, outputs] =
            [&source.inputs, &source.outputs].map(|side| side.iter().copied().collect());
        let mut frame = Frame {
            index,
            source,
            depth,
            body,
            inputs,
            outputs,
            changed,
            handles: FxHashMap::default(),
            parts,
            accesses,
        };
        for (&input, handle) in source.inputs.iter().zip(handles) {
            frame.handles.extend(Some(source.checked(input)?).zip(*handle));
        }
        self.charge(
            source.tensors.iter().map(|tensor| tensor.name.len() / BYTES_TO_A_UNIT).sum(),
            depth,
        )?;
        self.declare_tensors(&mut frame);
        frame.body.inputs = self.values(&mut frame, &source.inputs)?;
        for operator in &source.operators {
            let name = self.file.operator_name(operator);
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
            if !is_given || tensor.is_complex() && !frame.inputs.contains(&(position as i32)) {
                frame.body.constants.push((name.clone(), self.weights.constant(tensor)));
            }
            self.declared.entry(name).or_insert_with(|| self.weights.declared(source, tensor));
        }
    }

    /// The names of operands, without the handles.
    fn values(&mut self, frame: &mut Frame, tensors: &[i32]) -> Result<Vec<String>> {
        self.named(frame, tensors, Self::current)
    }

    fn results(&mut self, frame: &mut Frame, tensors: &[i32]) -> Result<Vec<String>> {
        self.named(frame, tensors, |converter, frame, position| {
            match converter.variable_tensor(frame, position) {
                Some(id) => converter.assign(frame, id),
                None => converter.name(frame, position),
            }
        })
    }

    fn named(
        &mut self,
        frame: &mut Frame,
        tensors: &[i32],
        name: fn(&mut Self, &mut Frame, usize) -> String,
    ) -> Result<Vec<String>> {
        let mut names = vec![];
        for &tensor in tensors {
            if tensor == -1 {
                names.push(String::new());
                continue;
            }
            let position = frame.source.checked(tensor)?;
            if !frame.source.tensors[position].is_handle() {
                let name = name(self, frame, position);
                self.charge(name.len() / BYTES_TO_A_UNIT, frame.depth)?;
                names.push(name);
            }
        }
        Ok(names)
    }

    fn operator(&mut self, frame: &mut Frame, name: &str, operator: &Operator) -> Result<()> {
        if name.is_empty() {
            bail!(Invalid, "the file has no operator code {}", operator.code);
        }
        let options = Options::of(name, operator)?;
        match name {
            "VAR_HANDLE" => return self.open_handle(frame, operator, &options),
            "CALL_ONCE" => return self.call_once(frame, &options),
            _ => {}
        }
        let mut record = Record {
            operator: name.into(),
            inputs: self.values(frame, &operator.inputs)?,
            outputs: self.results(frame, &operator.outputs)?,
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
        if name.ends_with("LSTM") {
            let names = self.values(frame, &operator.intermediates)?.into_iter();
            record.attributes.push((
                "intermediates".into(),
                Attribute::List(names.map(Attribute::Text).collect()),
            ));
        }
        let is_complex = |&tensor: &i32| frame.tensor(tensor).is_some_and(Tensor::is_complex);
        if operator.inputs.iter().chain(&operator.outputs).any(is_complex) {
            return self.on_complex_parts(frame, operator, record);
        }
        frame.body.nodes.push(record);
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
        let own = self.current(frame, tensor);
        if own != name {
            self.declared.insert(name.into(), self.declared[&own].clone());
            self.alias(frame, own, name.into());
        }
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
