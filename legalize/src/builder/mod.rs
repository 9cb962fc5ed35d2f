//! The one way to add to a graph. Each insertion infers the type, simplifies, folds constants and
//! merges equal nodes.
//!
//! A failed insertion records a problem and yields poison, which every later insertion passes on
//! in silence. So formulas nest without `?`, and one run reports every failing source node.

mod arithmetic;
mod bounded;
mod dependencies;
mod difference;
mod fold;
mod interval;
mod merge;
mod movement;
mod regions;
mod simplify;
mod symbolic;
mod val;

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

pub use arithmetic::IntoVal;
pub use bounded::Windows;
pub use dependencies::Dependencies;
use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::Nn;
use tosalize_dialects::tosa::Target;
use tosalize_dialects::{
    Constant, DType, Diagnostic, Dim, Few, Graph, Guard, Guards, Node, NodeId,
};
use tosalize_dialects::{Note, Op, Origin, Result, Scalar, Tensor, Type, Value, bail};
pub use val::Val;

use crate::Outcome;

/// Far above the 2 GiB of level 8K, and low enough that no size in bytes overflows.
const MOST_ELEMENTS: i128 = 1 << 36;
const MOST_RANK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Building {
    Optimizing,
    /// Keeps float arithmetic on constants, and transposes that cancel.
    Literal,
}

pub struct Builder {
    mode: Building,
    target: Target,
    /// How often the loops that are being written out repeat what is built now.
    pub(crate) repetitions: Cell<usize>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The graph, and then each region that is being built inside it.
    frames: Vec<Frame>,
    origin: Origin,
    /// Whether the current source node has failed. What follows from that is not reported.
    failed: bool,
    problems: Vec<Diagnostic>,
    /// The outputs of the graph that were poison.
    lost_outputs: Vec<String>,
    /// Whether what is built now only serves to find types, and will be thrown away.
    is_probing: bool,
    notes: Vec<Note>,
    guards: Vec<Guard>,
    assumed: FxHashSet<(Dim, Dim, bool)>,
    /// How many have been made.
    bounded_sizes: usize,
    windows: Windows,
    has_windows: bool,
}

#[derive(Default)]
struct Frame {
    graph: Graph,
    known: merge::KnownNodes,
    /// What [`Val::with_rank`] has made of each value.
    ranked: FxHashMap<(Value, usize), Value>,
    singles: FxHashMap<(DType, usize, u64), Value>,
    iotas: FxHashMap<Dim, Value>,
    /// What [`Val::as_size`] has made of each value.
    sizes: FxHashMap<(Value, RangeInclusive<i64>), Dim>,
    with_distinct_rows: FxHashSet<Value>,
    /// The input that stands for each value of the frame around this one.
    captures: FxHashMap<Value, Value>,
}

/// A value, and the frame that it is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Located {
    depth: usize,
    value: Value,
}

impl Builder {
    pub fn new(mode: Building, target: Target) -> Builder {
        Builder {
            mode,
            target,
            repetitions: Cell::new(1),
            state: RefCell::new(State { frames: vec![Frame::default()], ..State::default() }),
        }
    }

    /// Makes room for about this many more nodes.
    pub fn reserve(&self, nodes: usize) {
        // Room that is not used costs nothing, where growing would copy every node.
        self.in_frame(|frame| frame.graph.reserve(2 * nodes));
    }

    pub fn optimizes(&self) -> bool {
        self.mode == Building::Optimizing
    }

    pub fn target(&self) -> Target {
        self.target
    }

    /// Starts on a source node, and returns the one before.
    pub fn set_origin(&self, origin: &Origin) -> Origin {
        let mut state = self.state.borrow_mut();
        state.failed = false;
        std::mem::replace(&mut state.origin, origin.clone())
    }

    /// Records a problem with the current source node, unless it has one already.
    pub fn fail(&self, problem: Diagnostic) -> Val<'_> {
        let state = &mut *self.state.borrow_mut();
        if !std::mem::replace(&mut state.failed, true) {
            state.problems.push(problem.at(&state.origin));
        }
        self.poison()
    }

    /// Gives up on the current source node, for a cause that has been reported elsewhere.
    pub fn give_up(&self) -> Val<'_> {
        self.state.borrow_mut().failed = true;
        self.poison()
    }

    pub fn has_failed(&self) -> bool {
        self.state.borrow().failed
    }

    /// Whether any source node has failed.
    pub fn has_problems(&self) -> bool {
        !self.state.borrow().problems.is_empty()
    }

    /// Runs `work`, and lets `amend` change each problem that it records.
    pub fn amending<T>(&self, work: impl FnOnce() -> T, amend: impl Fn(&mut Diagnostic)) -> T {
        let known = self.state.borrow().problems.len();
        let result = work();
        // They are taken out, so that `amend` may look at values.
        let mut recorded = self.state.borrow_mut().problems.split_off(known);
        recorded.iter_mut().for_each(amend);
        self.state.borrow_mut().problems.extend(recorded);
        result
    }

    /// Tells the user something about the current source node.
    pub fn note(&self, message: impl Into<String>) {
        let state = &mut *self.state.borrow_mut();
        if !state.is_probing {
            state.notes.push(Note { origin: state.origin.clone(), message: message.into() });
        }
    }

    pub fn poison(&self) -> Val<'_> {
        Val { builder: self, slot: None }
    }

    pub fn or_poison<'b>(&'b self, result: Result<Val<'b>>) -> Val<'b> {
        result.unwrap_or_else(|problem| self.fail(problem))
    }

    /// Asks about sizes, and keeps what had to be assumed.
    pub fn assuming<T>(&self, question: impl FnOnce(&mut Guards) -> T) -> T {
        let mut guards = Guards::default();
        let answer = question(&mut guards);
        if guards.0.is_empty() {
            return answer;
        }
        let mut sides = guards.0.iter().flat_map(|guard| [guard.left, guard.right]);
        if let Err(problem) = sides.try_for_each(Dim::check_defined) {
            self.fail(problem);
        }
        let state = &mut *self.state.borrow_mut();
        for mut guard in guards.0 {
            if state.assumed.insert((guard.left, guard.right, guard.or_less)) {
                if guard.origin.name().is_none() {
                    guard.origin = state.origin.clone();
                }
                state.guards.push(guard);
            }
        }
        answer
    }

    /// How many nodes the graph and the open regions have.
    pub fn node_count(&self) -> usize {
        self.state.borrow().frames.iter().map(|frame| frame.graph.node_count()).sum()
    }

    pub fn input(&self, name: &str, ty: Type) -> Val<'_> {
        if let Err(problem) = check_size(&ty) {
            return self.fail(problem);
        }
        let value = self.in_frame(|frame| frame.graph.add_input(name, ty));
        self.val(value)
    }

    pub fn output(&self, name: &str, value: Val) {
        match self.local(value) {
            Some(value) => self.in_frame(|frame| frame.graph.add_output(name, value)),
            None => self.state.borrow_mut().lost_outputs.push(name.into()),
        }
    }

    /// The graph with all of its outputs, or else at least one problem.
    pub fn finish(self) -> Outcome<Graph> {
        let State { mut frames, problems, lost_outputs, guards, notes, .. } =
            self.state.into_inner();
        if !problems.is_empty() {
            return Err(problems);
        }
        if let Some(name) = lost_outputs.first() {
            return Err(vec![Diagnostic::internal(format!("the output {name:?} was lost"))]);
        }
        let mut graph = frames.swap_remove(0).graph;
        (graph.guards, graph.notes) = (guards, notes);
        Ok(graph)
    }

    pub fn constant(&self, constant: impl Into<Constant>) -> Val<'_> {
        let constant = constant.into();
        let ty = constant.ty();
        self.push_single(Op::Const(constant), &[], ty)
    }

    pub fn scalar(&self, dtype: DType, value: impl Into<Scalar>) -> Val<'_> {
        self.single(dtype, 0, value.into())
    }

    /// One value at any rank. Formulas make the same few again and again, so they are remembered.
    pub(crate) fn single(&self, dtype: DType, rank: usize, value: Scalar) -> Val<'_> {
        let key = (dtype, rank, value.to_bits(dtype));
        if let Some(known) = self.in_frame(|frame| frame.singles.get(&key).copied()) {
            return self.val(known);
        }
        let made = self.constant(Tensor::scalar(dtype, value).reshaped(&vec![1; rank]));
        self.in_frame(|frame| frame.singles.extend(made.slot.map(|slot| (key, slot.value))));
        made
    }

    pub fn vector<S: Into<Scalar>>(
        &self,
        dtype: DType,
        values: impl IntoIterator<Item = S>,
    ) -> Val<'_> {
        let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
        self.constant(Tensor::collect(dtype, &[values.len()], values))
    }

    pub fn full(&self, dtype: DType, shape: &[Dim], value: impl Into<Scalar>) -> Val<'_> {
        self.scalar(dtype, value).broadcast_to(shape)
    }

    /// A tensor of sizes. Only an integer type or [`DType::Shape`] can hold a symbolic one.
    pub fn dims(&self, dtype: DType, shape: &[usize], dims: &[Dim]) -> Val<'_> {
        if let Err(problem) = dims.iter().copied().try_for_each(Dim::check_defined) {
            return self.fail(problem);
        }
        match dims.iter().map(|dim| dim.int()).collect::<Option<Vec<_>>>() {
            Some(values) if dtype != DType::Shape => {
                self.constant(Tensor::collect(dtype, shape, values))
            }
            _ => self.push_single(Op::Dims(dims.to_vec()), &[], Type::fixed(dtype, shape)),
        }
    }

    /// `0, 1, 2, ...` in i32.
    pub fn iota(&self, length: impl Into<Dim>) -> Val<'_> {
        // Long constants are never compared, and what is computed from two would not merge either.
        let length = length.into();
        if let Some(known) = self.in_frame(|frame| frame.iotas.get(&length).copied()) {
            return self.val(known);
        }
        let made = self.apply(Nn::Iota { length }, &[]);
        self.in_frame(|frame| frame.iotas.extend(made.slot.map(|slot| (length, slot.value))));
        made
    }

    /// Inserts an operator that has one result.
    pub fn apply<'b>(&'b self, op: Nn, operands: &[Val<'b>]) -> Val<'b> {
        if operands.iter().any(|operand| operand.is_poison()) {
            return self.give_up();
        }
        if matches!(op, Nn::Map(_))
            && let Some(stretched) = self.stretch_bounded(operands)
        {
            return self.apply(op, &stretched);
        }
        let inferred = self.assuming(|guards| {
            let state = self.state.borrow();
            let types = operands.iter().flat_map(|operand| operand.slot).map(|slot| state.ty(slot));
            op.infer_single(&types.collect::<Few<_>>(), guards)
        });
        match inferred.and_then(|ty| check_size(&ty).map(|()| ty)) {
            Err(problem) => self.fail(problem),
            Ok(ty) => simplify::simplify(self, &op, operands, &ty)
                .or_else(|| fold::fold(self, &op, operands, &ty))
                .or_else(|| symbolic::fold(self, &op, operands, &ty))
                .unwrap_or_else(|| self.push_single(Op::Nn(op), operands, ty)),
        }
    }

    pub(crate) fn push_single(&self, op: Op, operands: &[Val], ty: Type) -> Val<'_> {
        match self.push_node(Node::new(op, &[], [ty]), operands) {
            Some(id) => self.val(Value::new(id, 0)),
            None => self.give_up(),
        }
    }

    /// Inserts a node as it is, with these operands.
    pub(crate) fn push(&self, node: Node, operands: &[Val]) -> Few<Val<'_>> {
        let count = node.results.len();
        let id = self.push_node(node, operands);
        (0..count)
            .map(|index| id.map_or_else(|| self.give_up(), |id| self.val(Value::new(id, index))))
            .collect()
    }

    #[inline(always)]
    fn push_node(&self, mut node: Node, operands: &[Val]) -> Option<NodeId> {
        for &operand in operands {
            node.operands.push(self.local(operand)?);
        }
        let state = &mut *self.state.borrow_mut();
        node.origin = state.origin.clone();
        Some(state.frames.last_mut()?.insert(node))
    }

    fn in_frame<T>(&self, change: impl FnOnce(&mut Frame) -> T) -> T {
        change(
            self.state.borrow_mut().frames.last_mut().expect("the graph's frame is never closed"),
        )
    }

    fn in_this_frame(&self, val: Val) -> Option<Value> {
        val.slot
            .filter(|slot| slot.depth + 1 == self.state.borrow().frames.len())
            .map(|slot| slot.value)
    }

    fn val(&self, value: Value) -> Val<'_> {
        Val {
            builder: self,
            slot: Some(Located { depth: self.state.borrow().frames.len() - 1, value }),
        }
    }
}

impl State {
    fn ty(&self, slot: Located) -> &Type {
        self.frames[slot.depth].graph.ty(slot.value)
    }
}

impl Frame {
    #[inline]
    fn insert(&mut self, node: Node) -> NodeId {
        self.known.insert(&mut self.graph, node)
    }
}

fn check_size(ty: &Type) -> Result<()> {
    if ty.rank() > MOST_RANK {
        bail!(Limit, "a tensor of rank {} exceeds the limit of {MOST_RANK}", ty.rank());
    }
    ty.shape.iter().copied().try_for_each(Dim::check_defined)?;
    let least = |size: &Dim| size.bounds().0.max(1);
    if ty.shape.iter().map(least).fold(1, i128::saturating_mul) > MOST_ELEMENTS {
        bail!(Limit, "{ty} is too large: the limit is 2^36 elements");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_that_is_lost_without_a_problem_is_an_error() {
        let b = Builder::new(Building::Optimizing, Target::DEFAULT);
        b.output("kept", b.scalar(DType::F32, 1));
        b.output("y", b.give_up());
        assert!(b.finish().unwrap_err()[0].message.contains("\"y\" was lost"));
    }
}
