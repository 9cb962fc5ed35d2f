//! Turns a graph into steps, in one walk that gives each value a [`Layout`].

mod argmax;
mod elementwise;
mod fusion;
mod loops;
mod movement;
mod products;
mod resize;
mod windows;

use std::borrow::Cow;
use std::collections::HashMap;

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{
    Constant, DType, Dim, Graph, Node, NodeId, Op, Origin, Tensor, Type, Value,
};

use super::layout::{Layout, count};
use super::loop_state;
use super::schedule::{Buffer, Call, Callee, Schedule, Step, Storage, Work};
use movement::Heir;
use products::Staging;

struct Planner<'g> {
    graph: &'g Graph,
    schedule: Schedule,
    regions: Vec<Cow<'g, Graph>>,
    /// The source of the steps being added.
    origin: Origin,
    layouts: HashMap<Value, Layout>,
    /// By node.
    heirs: Vec<Option<Heir>>,
    /// Where the concatenations and pads will be, which their operands may be written into.
    homes: HashMap<NodeId, Layout>,
    staged: HashMap<(Layout, Staging), Layout>,
    packed: HashMap<Layout, Layout>,
}

/// The steps of a graph, and the regions that they call.
pub fn schedule(graph: &Graph, fuse: bool) -> (Schedule, Vec<Cow<'_, Graph>>) {
    let uses = graph.uses();
    let mut planner = Planner {
        graph,
        schedule: Schedule { guards: graph.guards.clone(), ..Schedule::default() },
        regions: vec![],
        origin: Origin::default(),
        layouts: HashMap::new(),
        heirs: movement::heirs(graph, &uses),
        homes: HashMap::new(),
        staged: HashMap::new(),
        packed: HashMap::new(),
    };
    for port in &graph.inputs {
        let layout = planner.buffer(graph.ty(port.value).clone(), Storage::Input);
        planner.layouts.insert(port.value, layout);
    }
    let mut groups = fusion::groups(graph, |id| uses.is_live(id), fuse);
    let mut is_grouped = vec![false; graph.node_count()];
    groups
        .iter()
        .flat_map(|group| &group.members)
        .for_each(|member| is_grouped[member.node.index()] = true);
    for (id, node) in graph.nodes().filter(|&(id, _)| uses.is_live(id)) {
        planner.origin = node.origin.clone();
        match groups.pop_if(|group| group.members[0].node == id) {
            Some(group) => planner.group(&group),
            None if is_grouped[id.index()] => {}
            None => planner.node(id, node),
        }
    }
    graph.outputs.iter().for_each(|port| planner.output(port.value));
    (planner.schedule, planner.regions)
}

impl<'g> Planner<'g> {
    fn node(&mut self, id: NodeId, node: &'g Node) {
        let layout = match &node.op {
            // These get a buffer when something reads them as data.
            Op::Input | Op::Const(_) | Op::Dims(_) => return,
            Op::Tosa(op) if op.code == Opcode::CondIf => {
                let callee = Callee::Conditional(self.regions.len());
                self.regions.extend(node.regions.iter().map(Cow::Borrowed));
                return self.call(id, "control flow", callee);
            }
            Op::Tosa(op) if op.code == Opcode::WhileLoop => {
                let (body, scattered) = loop_state::without_scatters(&node.regions[1]);
                let callee = Callee::Loop(self.regions.len(), scattered);
                self.regions.extend([Cow::Borrowed(&node.regions[0]), body]);
                return self.call(id, "control flow", callee);
            }
            Op::Tosa(op) if op.code == Opcode::TransposeConv2d => {
                self.transposed_convolution(node, op)
            }
            Op::Tosa(op) if op.code == Opcode::Resize => self.resize(node, op),
            Op::Tosa(op) if op.code == Opcode::ArgMax => self.argmax(node, op),
            Op::Tosa(op) => self.movement(id, node, op),
            _ => None,
        };
        match layout {
            Some(layout) => _ = self.layouts.insert(Value::new(id, 0), layout),
            None => self.call(id, "reference", Callee::Reference(node.clone().into())),
        }
    }

    fn call(&mut self, id: NodeId, kind: &'static str, callee: Callee) {
        let node = self.graph.node(id);
        let operands = node.operands.iter().map(|&operand| self.layout(operand)).collect();
        let results: Vec<_> =
            node.results.iter().map(|ty| self.fresh(ty.dtype, &ty.shape)).collect();
        self.layouts.extend(
            results.iter().cloned().enumerate().map(|(index, each)| (Value::new(id, index), each)),
        );
        self.step(kind, Work::Call(Box::new(Call { callee, operands, results })));
    }

    fn output(&mut self, value: Value) {
        let mut layout = self.layout(value);
        let whole = self.schedule.buffers[layout.buffer].ty.count();
        if !layout.is_contiguous() || count(&layout.shape) != whole {
            layout = self.dense_copy(&layout);
        }
        let storage = &mut self.schedule.buffers[layout.buffer].storage;
        if *storage == Storage::Temporary {
            *storage = Storage::Result;
        }
        self.schedule.outputs.push(layout);
    }

    fn layout(&mut self, value: Value) -> Layout {
        if !self.layouts.contains_key(&value) {
            let (node, ty) = (self.graph.producer(value), self.graph.ty(value));
            let numbers = self
                .graph
                .dims(value)
                .and_then(|dims| dims.iter().map(|dim| dim.int()).collect::<Option<Vec<_>>>());
            let layout = match (&node.op, numbers.zip(ty.sizes())) {
                (Op::Const(constant), _) => {
                    self.constant(constant.unbroadcast()).broadcast(&ty.shape)
                }
                (_, Some((numbers, shape))) => {
                    self.constant(Tensor::collect(ty.dtype, &shape, numbers))
                }
                _ => {
                    self.call(value.node, "reference", Callee::Reference(node.clone().into()));
                    self.layouts[&value].clone()
                }
            };
            self.layouts.insert(value, layout);
        }
        self.layouts[&value].clone()
    }

    fn buffer(&mut self, ty: Type, storage: Storage) -> Layout {
        let layout = Layout::dense(self.schedule.buffers.len(), ty.dtype, &ty.shape);
        self.schedule.buffers.push(Buffer { ty, storage });
        layout
    }

    fn constant(&mut self, constant: impl Into<Constant>) -> Layout {
        let constant = constant.into();
        self.buffer(constant.ty(), Storage::Constant(constant))
    }

    fn fresh(&mut self, dtype: DType, shape: &[Dim]) -> Layout {
        self.buffer(Type::new(dtype, shape.iter().copied()), Storage::Temporary)
    }

    fn step(&mut self, kind: &'static str, work: Work) {
        self.schedule.steps.push(Step { work, kind, origin: self.origin.clone() });
    }
}
