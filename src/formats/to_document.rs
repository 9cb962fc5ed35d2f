//! Names every value of a graph, which turns it into a document.
//!
//! Names depend only on the order of the operators, so a file that is read and written again has
//! the same bytes.

use std::collections::{HashMap, HashSet};

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::tosa::{Attr, Opcode, TosaOp};
use tosalize_dialects::{
    Constant, DType, Graph, Node, NodeId, Op, Origin, Port, Result, Type, Value,
};
use tosalize_dialects::{bail, problem};

use super::document::{self, Block, Document, FileVersion, MAIN, Name, Names, Operator, Tensor};

pub fn to_document(graph: &Graph, version: FileVersion) -> Result<Document> {
    let ports = graph.inputs.iter().chain(&graph.outputs);
    let mut file = DocumentWriter {
        blocks: vec![],
        port_names: ports.map(|port| port.name.as_str()).collect(),
        names_made: 0,
    };
    file.block(graph, MAIN.into())?;
    Ok(Document { version, blocks: file.blocks })
}

struct DocumentWriter<'g> {
    blocks: Vec<Block>,
    port_names: FxHashSet<&'g str>,
    names_made: usize,
}

/// A block that is being filled.
struct BlockWriter<'g> {
    graph: &'g Graph,
    block: Block,
    /// By node, the position in the block of the tensor that is its first result. The others follow.
    places: Vec<usize>,
    port_names: FxHashMap<Value, &'g str>,
    /// The tensor that stands for each variable here.
    variables: HashMap<&'g str, Name>,
}

impl<'g> DocumentWriter<'g> {
    fn block(&mut self, graph: &'g Graph, name: String) -> Result<()> {
        let place = self.blocks.len();
        self.blocks.push(Block::default());
        let (operators, tensors) =
            (Vec::with_capacity(graph.node_count()), Vec::with_capacity(graph.node_count()));
        let block = Block { name, operators, tensors, ..Block::default() };
        let (places, port_names) = (vec![0; graph.node_count()], FxHashMap::default());
        let mut scope = BlockWriter { graph, block, places, port_names, variables: HashMap::new() };
        if place == 0 {
            scope.take_port_names()?;
        }
        for port in &graph.inputs {
            let name = self.declare(&mut scope, port.value, None)?;
            scope.block.inputs.push(name);
        }
        for (_, node) in graph.nodes() {
            if let Some(op) = declaration(node) {
                self.variable(&mut scope, op, node).map_err(|problem| problem.at(&node.origin))?;
            }
        }
        let outputs: FxHashSet<_> = graph.outputs.iter().map(|port| port.value.node).collect();
        for (id, node) in graph.nodes().filter(|(_, node)| declaration(node).is_none()) {
            let only_initializes = matches!(node.op, Op::Const(_))
                && !outputs.contains(&id)
                && graph.consumers(id).all(|reader| declaration(graph.node(reader)).is_some());
            if !only_initializes {
                self.node(&mut scope, id, node).map_err(|problem| problem.at(&node.origin))?;
            }
        }
        let mut copies = HashSet::new();
        for port in &graph.outputs {
            let mut name = scope.name(port.value);
            if place == 0 && !port.name.is_empty() && port.name != name {
                if copies.insert(&port.name) {
                    scope.copy(port.value, &port.name)?;
                }
                name = port.name.as_str().into();
            }
            scope.block.outputs.push(name);
        }
        self.blocks[place] = scope.block;
        Ok(())
    }

    fn node(&mut self, scope: &mut BlockWriter<'g>, id: NodeId, node: &'g Node) -> Result<()> {
        let (code, data) = match &node.op {
            Op::Input => return Ok(()),
            Op::Const(constant) => (Opcode::Const, Some(constant.clone())),
            Op::Dims(dims) => {
                let entries: Option<Vec<_>> = dims.iter().map(|dim| dim.int()).collect();
                let entries = entries.ok_or_else(|| problem!(NotStatic, "a shape is symbolic"))?;
                let tensor =
                    tosalize_dialects::Tensor::from_vec(DType::Shape, &[dims.len()], entries);
                (Opcode::ConstShape, Some(tensor.into()))
            }
            Op::Tosa(op) => (op.code, None),
            Op::Nn(_) | Op::OverflowCheck { .. } => bail!(Invalid, "it is not a TOSA operator"),
        };
        let mut inputs: Names = node.operands.iter().map(|&value| scope.name(value)).collect();
        let mut outputs = Names::new();
        for index in 0..node.results.len() {
            outputs.push(self.declare(scope, Value::new(id, index), data.clone())?);
        }
        let (mut fields, mut location) = (vec![], Origin::default());
        if let Op::Tosa(op) = &node.op {
            match code {
                Opcode::VariableRead => inputs.push(self.variable(scope, op, node)?),
                Opcode::VariableWrite => outputs.push(self.variable(scope, op, node)?),
                _ => fields = self.fields(op, node)?,
            }
            location = match node.origin.name().unwrap_or_default() {
                name if document::is_unknown(name) => document::location(name, &outputs),
                _ => node.origin.clone(),
            };
        }
        scope.block.operators.push(Operator { code, fields, inputs, outputs, location });
        Ok(())
    }

    fn fields(&mut self, op: &TosaOp, node: &'g Node) -> Result<Vec<Attr>> {
        let stored = |attr: &Attr| match attr {
            Attr::Element(value) => {
                // The types that CLAMP takes are stored as they lie in memory.
                let dtype = node.results[0].dtype;
                Attr::Bytes(value.to_bits(dtype).to_le_bytes()[..dtype.size()].into())
            }
            other => other.clone(),
        };
        let mut fields: Vec<_> = op.attrs.iter().map(stored).collect();
        for (region, role) in node.regions.iter().zip(op.code.spec().regions) {
            let name = format!("{role}_{}", self.blocks.len());
            self.block(region, name.clone())?;
            fields.push(Attr::Text(name));
        }
        Ok(fields)
    }

    /// The name of the tensor that stands for the variable, which is added on first use.
    fn variable(
        &mut self,
        scope: &mut BlockWriter<'g>,
        op: &'g TosaOp,
        node: &Node,
    ) -> Result<Name> {
        let (graph, variable) = (scope.graph, op.text("name"));
        if let Some(name) = scope.variables.get(variable) {
            return Ok(name.clone());
        }
        let (ty, data) = match (op.code, node.operands.first()) {
            (Opcode::Variable, None) => {
                (Type::fixed(op.dtype("type"), &op.sizes("var_shape")), None)
            }
            (Opcode::Variable, Some(&initial)) => match graph.constant(initial) {
                Some(constant) => (constant.ty(), Some(constant.clone())),
                None => bail!(Unsupported, "a file cannot hold an initial value that is computed"),
            },
            (_, Some(&written)) => (graph.ty(written).clone(), None),
            (_, None) => (node.results[0].clone(), None),
        };
        let name = self.fresh_name();
        let tensor = Tensor { variable: Some(variable.into()), ..tensor(name.clone(), &ty, data)? };
        scope.block.tensors.push(tensor);
        scope.variables.insert(variable, name.clone());
        Ok(name)
    }

    fn declare(
        &mut self,
        scope: &mut BlockWriter,
        value: Value,
        data: Option<Constant>,
    ) -> Result<Name> {
        let name = scope.port_names.get(&value).map_or_else(|| self.fresh_name(), Name::new);
        if value.index == 0 {
            scope.places[value.node.index()] = scope.block.tensors.len();
        }
        scope.block.tensors.push(tensor(name.clone(), scope.graph.ty(value), data)?);
        Ok(name)
    }

    fn fresh_name(&mut self) -> Name {
        loop {
            let name = Name::from_iter(["t", itoa::Buffer::new().format(self.names_made)]);
            self.names_made += 1;
            if !self.port_names.contains(name.as_str()) {
                return name;
            }
        }
    }
}

impl BlockWriter<'_> {
    /// Of a value that has been declared.
    fn name(&self, value: Value) -> Name {
        self.block.tensors[self.places[value.node.index()] + value.index as usize].name.clone()
    }

    /// Gives each value at the interface the name of its first port.
    fn take_port_names(&mut self) -> Result<()> {
        let ports = self.graph.inputs.iter().chain(&self.graph.outputs);
        let named = ports.filter(|port| !port.name.is_empty());
        Port::check_names(named.clone())?;
        for port in named {
            self.port_names.entry(port.value).or_insert(&port.name);
        }
        Ok(())
    }

    /// Gives a value a second name.
    fn copy(&mut self, value: Value, name: &str) -> Result<()> {
        let ty = self.graph.ty(value);
        if ty.dtype == DType::Shape {
            bail!(Unsupported, "a file cannot give a shape the second name {name:?}");
        }
        self.block.tensors.push(tensor(name.into(), ty, None)?);
        self.block.operators.push(Operator {
            code: Opcode::Identity,
            fields: vec![],
            inputs: Names::from_iter([self.name(value)]),
            outputs: Names::from_iter([name.into()]),
            location: Origin::new(name, ""),
        });
        Ok(())
    }
}

fn declaration(node: &Node) -> Option<&TosaOp> {
    match &node.op {
        Op::Tosa(op) if op.code == Opcode::Variable => Some(op),
        _ => None,
    }
}

fn tensor(name: Name, ty: &Type, data: Option<Constant>) -> Result<Tensor> {
    let shape: Option<_> =
        ty.shape.iter().map(|dim| dim.int().unwrap_or(-1).try_into().ok()).collect();
    let shape = shape.ok_or_else(|| problem!(Limit, "the sizes of {ty} do not fit 32 bits"))?;
    Ok(Tensor { name, dtype: ty.dtype, shape, data, variable: None })
}
