//! Resolves the names in a document, which turns it into a graph. The graph's types are the
//! declared ones, so verify it afterwards.

use std::collections::{HashMap, HashSet};

use tosalize_dialects::tosa::{Attr, AttrKind, Opcode, TosaOp, Version};
use tosalize_dialects::{DType, Dim, Graph, Node, Op, Origin, Result, Type, Value};
use tosalize_dialects::{bail, ensure, problem};

use super::data;
use super::document::{Block, Document, MAIN, Name, Operator, Tensor, is_about_variable};

const MOST_NESTING: usize = 64;
/// A region may serve several operators, and is copied for each. This bounds the copying.
const MOST_GROWTH: usize = 16;
const SPARE_WORK: usize = 1 << 20;

pub fn to_graph(document: &Document) -> Result<Graph> {
    let mut blocks = HashMap::new();
    for block in &document.blocks {
        let name = block.name.as_str();
        ensure!(blocks.insert(name, block).is_none(), "two regions are named {name:?}");
    }
    let main = blocks.get(MAIN).copied().or(document.blocks.first());
    let main = main.ok_or_else(|| problem!(Invalid, "the file has no region with a block"))?;
    let work = document.blocks.iter().map(weight).sum::<usize>() * MOST_GROWTH + SPARE_WORK;
    File { document, blocks, work, symbols: 0 }.graph(main, 0)
}

/// Roughly the bytes that a copy of the block takes.
fn weight(block: &Block) -> usize {
    let names = |names: &[Name]| names.iter().map(|name| 8 + name.len()).sum::<usize>();
    let field = |field: &Attr| match field {
        Attr::Ints(values) => 4 * values.len(),
        Attr::Text(text) => text.len(),
        Attr::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    let operator = |op: &Operator| {
        32 + names(&op.inputs) + names(&op.outputs) + op.fields.iter().map(field).sum::<usize>()
    };
    let tensor = |tensor: &Tensor| {
        let entries = tensor.data.iter().filter(|_| tensor.dtype == DType::Shape);
        32 + tensor.name.len() + tensor.shape.len() + entries.map(|data| data.len()).sum::<usize>()
    };
    let contents = block.operators.iter().map(operator).chain(block.tensors.iter().map(tensor));
    32 + names(&block.inputs) + names(&block.outputs) + contents.sum::<usize>()
}

struct File<'d> {
    document: &'d Document,
    blocks: HashMap<&'d str, &'d Block>,
    work: usize,
    symbols: usize,
}

/// A block that is being read.
#[derive(Default)]
struct Scope<'d> {
    graph: Graph,
    tensors: HashMap<&'d str, (&'d Tensor, Type)>,
    values: HashMap<&'d str, Value>,
}

impl<'d> File<'d> {
    fn graph(&mut self, block: &'d Block, depth: usize) -> Result<Graph> {
        if depth > MOST_NESTING {
            bail!(Limit, "regions contain themselves, or nest more than {MOST_NESTING} deep");
        }
        let work = self.work.checked_sub(weight(block));
        self.work = work.ok_or_else(|| problem!(Limit, "regions are shared too many times"))?;
        let mut scope = Scope::default();
        for tensor in &block.tensors {
            let earlier = scope.tensors.insert(&tensor.name, (tensor, self.ty(tensor, depth)?));
            ensure!(earlier.is_none(), "the tensor {:?} is declared twice", tensor.name);
        }
        let port_name = |name: &'d str| if depth == 0 { name } else { "" };
        let mut inputs = vec![];
        for name in &block.inputs {
            let ty = scope.tensor(name)?.1.clone();
            inputs.push(scope.graph.add_input(port_name(name), ty));
        }
        if depth == 0 {
            self.declare_variables(&mut scope.graph)?;
        }
        for (name, value) in block.inputs.iter().zip(inputs) {
            scope.define(name, value, &Origin::new(name.as_str(), ""))?;
        }
        for operator in in_dependency_order(block, &scope)? {
            let added = self.operator(&mut scope, operator, depth);
            added.map_err(|problem| match problem.origin.name() {
                Some(_) => problem,
                None => problem.about(operator.code).at(&operator.location),
            })?;
        }
        for name in &block.outputs {
            let value = scope.value(name, &Origin::new(name.as_str(), ""))?;
            scope.graph.add_output(port_name(name), value);
        }
        Ok(scope.graph)
    }

    fn ty(&mut self, tensor: &Tensor, depth: usize) -> Result<Type> {
        /// Past every level, and it keeps the copies of a type small.
        const MOST_RANK: usize = 64;
        let (name, rank) = (&tensor.name, tensor.shape.len());
        if rank > MOST_RANK {
            bail!(Limit, "the tensor {name:?} has rank {rank}");
        }
        let dim = |(axis, &size): (usize, &i32)| match size {
            -1 if self.document.version.minor == 0 => {
                bail!(
                    Invalid,
                    "the tensor {name:?} has a size of -1, which TOSA 1.0 does not allow"
                )
            }
            -1 if depth == 0 => Ok(Dim::symbol(&format!("{name}.{axis}"))),
            -1 => {
                self.symbols += 1;
                Ok(Dim::symbol(&format!("size{}", self.symbols)))
            }
            _ => Ok(Dim::from(size)),
        };
        Ok(Type::new(
            tensor.dtype,
            tensor.shape.iter().enumerate().map(dim).collect::<Result<Vec<_>>>()?,
        ))
    }

    /// Each block that uses a variable has a tensor for it. The one with data declares it.
    fn declare_variables(&mut self, graph: &mut Graph) -> Result<()> {
        let tensors = self.document.blocks.iter().flat_map(|block| &block.tensors);
        let variables: Vec<_> = tensors.filter_map(|t| Some((t.variable.as_ref()?, t))).collect();
        let mut initials = HashMap::new();
        for (name, data) in variables.iter().filter_map(|(name, t)| Some((name, t.data.as_ref()?)))
        {
            let first = *initials.entry(name).or_insert(data);
            let same = first == data || first.tensor() == data.tensor();
            ensure!(same, "the variable {name:?} has two initial values");
        }
        let mut declared = HashSet::new();
        for (name, tensor) in variables.iter().filter(|(name, _)| declared.insert(name)) {
            let initial = initials.get(name).map(|&data| {
                Value::new(graph.push(Node::new(Op::Const(data.clone()), &[], [data.ty()])), 0)
            });
            let attrs = [
                ("name", Attr::Text((*name).clone())),
                ("var_shape", Attr::Ints(tensor.shape.to_vec())),
                ("type", Attr::DType(tensor.dtype)),
            ];
            let op = Op::Tosa(TosaOp::new(Opcode::Variable, &attrs));
            let origin = Origin::new(*name, "");
            graph.push(Node { origin, ..Node::new(op, initial.as_slice(), []) });
        }
        Ok(())
    }

    fn operator(
        &mut self,
        scope: &mut Scope<'d>,
        operator: &'d Operator,
        depth: usize,
    ) -> Result<()> {
        let Operator { code, inputs, outputs, location: origin, .. } = operator;
        if *code == Opcode::Variable {
            return inputs.iter().chain(outputs).try_for_each(|name| {
                ensure!(scope.is_variable(name), "the tensor {name:?} is not a variable");
                Ok(())
            });
        }
        let is_draft = self.document.version.minor > 0;
        ensure!(
            is_draft || code.spec().since == Version::V1_0,
            "the file declares TOSA 1.0, which lacks it"
        );
        let operands: Vec<_> =
            inputs.iter().map(|name| scope.value(name, origin)).collect::<Result<_>>()?;
        let results: Vec<_> =
            outputs.iter().map(|name| Ok(scope.tensor(name)?.1.clone())).collect::<Result<_>>()?;
        if let ([input], [output], true) =
            (&inputs[..], &outputs[..], *code == Opcode::Identity || is_about_variable(*code))
            && (scope.is_variable(input) || scope.is_variable(output))
        {
            // Naming a variable has read or will write it, so the operator adds nothing.
            let found = scope.graph.ty(operands[0]);
            ensure!(*found == results[0], "the input is {found}, and the output {}", results[0]);
            return scope.define(output, operands[0], origin);
        }
        ensure!(!is_about_variable(*code), "it must move one tensor to or from a variable");
        let (op, regions) = match code {
            Opcode::Const | Opcode::ConstShape => (scope.constant(operator)?, vec![]),
            _ => {
                let element = operands.first().map(|&value| scope.graph.ty(value).dtype);
                (Op::Tosa(attributes(operator, element)?), self.regions(operator, depth)?)
            }
        };
        let node = Node { regions, origin: origin.clone(), ..Node::new(op, &operands, results) };
        let id = scope.graph.push(node);
        let mut named = outputs.iter().enumerate();
        named.try_for_each(|(index, name)| scope.define(name, Value::new(id, index), origin))
    }

    fn regions(&mut self, operator: &Operator, depth: usize) -> Result<Vec<Graph>> {
        let mut regions = vec![];
        for field in &operator.fields[operator.code.spec().attrs.len()..] {
            if let Attr::Text(name) = field {
                let block = self.blocks.get(name.as_str());
                let block =
                    block.ok_or_else(|| problem!(Invalid, "there is no region {name:?}"))?;
                regions.push(self.graph(block, depth + 1)?);
            }
        }
        Ok(regions)
    }
}

impl<'d> Scope<'d> {
    fn tensor(&self, name: &str) -> Result<&(&'d Tensor, Type)> {
        let found = self.tensors.get(name);
        found.ok_or_else(|| problem!(Invalid, "the tensor {name:?} is not declared in its block"))
    }

    fn is_variable(&self, name: &str) -> bool {
        self.tensors.get(name).is_some_and(|(tensor, _)| tensor.variable.is_some())
    }

    fn value(&mut self, name: &str, origin: &Origin) -> Result<Value> {
        let (tensor, ty) = self.tensor(name)?;
        let Some(variable) = &tensor.variable else {
            let value = self.values.get(name).copied();
            return value.ok_or_else(|| problem!(Invalid, "nothing produces the tensor {name:?}"));
        };
        let read = Node::new(access(Opcode::VariableRead, variable), &[], [ty.clone()]);
        Ok(Value::new(self.graph.push(Node { origin: origin.clone(), ..read }), 0))
    }

    fn define(&mut self, name: &'d str, value: Value, origin: &Origin) -> Result<()> {
        if let Some(variable) = &self.tensor(name)?.0.variable {
            let write = Node::new(access(Opcode::VariableWrite, variable), &[value], []);
            self.graph.push(Node { origin: origin.clone(), ..write });
        } else {
            let is_new = self.values.insert(name, value).is_none();
            ensure!(is_new, "the tensor {name:?} is produced twice");
        }
        Ok(())
    }

    fn constant(&self, operator: &Operator) -> Result<Op> {
        let ([], [name]) = (&operator.inputs[..], &operator.outputs[..]) else {
            bail!(Invalid, "it must have no input and one output");
        };
        let data = self.tensor(name)?.0.data.as_ref();
        let data = data.ok_or_else(|| problem!(Invalid, "the tensor {name:?} has no data"))?;
        Ok(match operator.code {
            Opcode::Const => Op::Const(data.clone()),
            _ => {
                ensure!(data.dtype() == DType::Shape, "the output is {}, not a shape", data.ty());
                Op::Dims(data.tensor().ints().into_iter().map(Dim::from).collect())
            }
        })
    }
}

fn access(code: Opcode, variable: &str) -> Op {
    Op::Tosa(TosaOp::new(code, &[("name", Attr::Text(variable.into()))]))
}

/// `element` is the type of the first operand.
fn attributes(operator: &Operator, element: Option<DType>) -> Result<TosaOp> {
    let attribute = |(&(name, kind), field): (&(&str, AttrKind), &Attr)| match (kind, field) {
        (AttrKind::Element, Attr::Bytes(bytes)) => {
            let dtype = element.ok_or_else(|| problem!(Invalid, "it has no input"))?;
            let value = data::decode(dtype, &[], bytes.clone().into());
            Ok(Attr::Element(value.map_err(|problem| problem.about(name))?.tensor().get(0)))
        }
        _ => Ok(field.clone()),
    };
    let attrs = operator.code.spec().attrs.iter().zip(&operator.fields).map(attribute);
    Ok(TosaOp { code: operator.code, attrs: attrs.collect::<Result<_>>()? })
}

/// The file's order, except that an operator is moved in front of the first that reads it.
fn in_dependency_order<'d>(block: &'d Block, scope: &Scope) -> Result<Vec<&'d Operator>> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Unseen,
        Waiting,
        Placed,
    }
    let operators = &block.operators;
    let mut producers = HashMap::new();
    for (index, operator) in operators.iter().enumerate() {
        let outputs = operator.outputs.iter().filter(|name| !scope.is_variable(name));
        producers.extend(outputs.map(|name| (name, index)));
    }
    let (mut order, mut states) = (vec![], vec![State::Unseen; operators.len()]);
    let mut stack: Vec<_> = (0..operators.len()).rev().map(|index| (index, 0)).collect();
    while let Some((index, next_input)) = stack.pop() {
        if states[index] == State::Placed {
            continue;
        }
        let Some(name) = operators[index].inputs.get(next_input) else {
            states[index] = State::Placed;
            order.push(&operators[index]);
            continue;
        };
        states[index] = State::Waiting;
        stack.push((index, next_input + 1));
        if let Some(&producer) = producers.get(name) {
            let is_cycle = states[producer] == State::Waiting;
            ensure!(!is_cycle, "the tensor {name:?} depends on itself, in a cycle");
            stack.push((producer, 0));
        }
    }
    Ok(order)
}
