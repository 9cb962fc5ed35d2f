//! What the planner keeps during its walk: the steps so far, and the place of each value.

use std::borrow::Cow;
use std::collections::HashMap;

use tosalize_dialects::{
    Constant, DType, Dim, Graph, NodeId, Op, Origin, Tensor, Type, Uses, Value,
};

use super::consumers::{Consumer, consumers};
use super::packed_weights::PackedWeights;
use super::run_to_run::{lasting_results, varying_results};
use super::widening::Widened;
use crate::kernels::simd::Isa;
use crate::plan::schedule::{Buffer, Call, Callee, Role, Schedule, Step, StepKind, Storage, Work};
use crate::plan::symbolic_place::SymbolicPlace;

pub struct Planner<'g> {
    pub graph: &'g Graph,
    pub isa: Isa,
    pub schedule: Schedule,
    pub role: Role,
    pub regions: Vec<(Cow<'g, Graph>, Role)>,
    /// The source of the steps being added.
    pub origin: Origin,
    pub places: HashMap<Value, SymbolicPlace>,
    /// By node.
    pub consumers: Vec<Option<Consumer>>,
    /// Where the concatenations and pads will be, which their operands may be written into.
    pub reserved: HashMap<NodeId, SymbolicPlace>,
    /// The converted and the packed copy of each operand, which is made once.
    pub converted: HashMap<(SymbolicPlace, OperandForm), SymbolicPlace>,
    pub packed: HashMap<SymbolicPlace, SymbolicPlace>,
    /// By the node of the product that reads them.
    pub packed_weights: HashMap<NodeId, PackedWeights>,
    /// The values that are read from their bytes.
    pub widened: HashMap<Value, Widened>,
    /// By node: whether its results may differ from run to run, and whether they outlast a run.
    pub varies: Vec<bool>,
    pub lasts: Vec<bool>,
}

/// The form in which a kernel needs an operand. Rows are always dense.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct OperandForm {
    pub dtype: DType,
    pub zero_point: i32,
    /// The zeros around each of the last axes.
    pub pads: Vec<[Dim; 2]>,
}

impl<'g> Planner<'g> {
    /// With a buffer for each input, and no steps.
    pub fn new(graph: &'g Graph, uses: &Uses, isa: Isa, role: Role) -> Planner<'g> {
        let mut planner = Planner {
            graph,
            isa,
            role,
            schedule: Schedule { guards: graph.guards.clone(), ..Schedule::default() },
            regions: vec![],
            origin: Origin::default(),
            places: HashMap::new(),
            consumers: consumers(graph, uses),
            reserved: HashMap::new(),
            converted: HashMap::new(),
            packed: HashMap::new(),
            packed_weights: HashMap::new(),
            widened: HashMap::new(),
            varies: varying_results(graph),
            lasts: lasting_results(graph),
        };
        for port in &graph.inputs {
            let place = planner.buffer(graph.ty(port.value).clone(), Storage::Input);
            planner.places.insert(port.value, place);
        }
        planner
    }

    pub fn place(&mut self, value: Value) -> SymbolicPlace {
        if !self.places.contains_key(&value) {
            let (node, ty) = (self.graph.producer(value), self.graph.ty(value));
            let numbers = self
                .graph
                .dims(value)
                .and_then(|dims| dims.iter().map(|dim| dim.int()).collect::<Option<Vec<_>>>());
            let place = match (&node.op, numbers.zip(ty.sizes())) {
                (Op::Const(constant), _) => {
                    self.constant(constant.unbroadcast()).broadcast(&ty.shape)
                }
                (_, Some((numbers, shape))) => {
                    self.constant(Tensor::collect(ty.dtype, &shape, numbers))
                }
                _ => {
                    self.call(
                        value.node,
                        StepKind::Reference,
                        Callee::Reference(node.clone().into()),
                    );
                    self.places[&value].clone()
                }
            };
            self.places.insert(value, place);
        }
        self.places[&value].clone()
    }

    pub fn call(&mut self, id: NodeId, kind: StepKind, callee: Callee) {
        let node = self.graph.node(id);
        let operands = node.operands.iter().map(|&operand| self.place(operand)).collect();
        let results: Vec<_> =
            node.results.iter().map(|ty| self.fresh(ty.dtype, &ty.shape)).collect();
        self.places.extend(
            results.iter().cloned().enumerate().map(|(index, each)| (Value::new(id, index), each)),
        );
        self.step(kind, Work::Call(Box::new(Call { callee, operands, results })));
    }

    pub fn buffer(&mut self, ty: Type, storage: Storage) -> SymbolicPlace {
        let place = SymbolicPlace::dense(self.schedule.buffers.len(), ty.dtype, &ty.shape);
        self.schedule.buffers.push(Buffer { ty, storage });
        place
    }

    pub fn constant(&mut self, constant: impl Into<Constant>) -> SymbolicPlace {
        let constant = constant.into();
        self.buffer(constant.ty(), Storage::Constant(constant))
    }

    pub fn fresh(&mut self, dtype: DType, shape: &[Dim]) -> SymbolicPlace {
        self.buffer(Type::new(dtype, shape.iter().copied()), Storage::Temporary)
    }

    pub fn step(&mut self, kind: StepKind, work: Work) {
        self.schedule.steps.push(Step { work, kind, origin: self.origin.clone() });
    }
}
