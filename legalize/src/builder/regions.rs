//! Conditionals and loops. The code that builds a region uses outer values freely, and the builder
//! turns each into an explicit capture.

use std::mem;

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{Graph, Node, Op, Port, Type, Value};

use super::{Builder, Frame, Located, Val};

/// A region that is built, but for its captures. It is `None` if a result is poison.
type Open = Option<Frame>;

impl Builder {
    /// The value as the innermost frame sees it.
    pub(super) fn local(&self, val: Val) -> Option<Value> {
        let Located { depth, mut value } = val.slot?;
        let frames = &mut self.state.borrow_mut().frames;
        for depth in depth + 1..frames.len() {
            let outer = frames[depth - 1].graph.producer(value);
            let copy = matches!(outer.op, Op::Const(_) | Op::Dims(_)).then(|| outer.clone());
            let (ty, frame) = (frames[depth - 1].graph.ty(value).clone(), &mut frames[depth]);
            value = match copy {
                Some(node) => Value::new(frame.insert(node), 0),
                None => frame.capture(value, ty),
            };
        }
        Some(value)
    }

    fn region<'b>(
        &'b self,
        arguments: &[Type],
        body: impl FnOnce(&[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Open {
        self.state.borrow_mut().frames.push(Frame::default());
        let arguments: Vec<_> = arguments.iter().map(|ty| self.input("", ty.clone())).collect();
        let results: Option<Vec<_>> =
            body(&arguments).into_iter().map(|result| self.local(result)).collect();
        let mut frame = self.state.borrow_mut().frames.pop()?;
        results?.into_iter().for_each(|result| frame.graph.add_output("", result));
        Some(frame)
    }

    /// The types that `body` would give on arguments known only at run time, or `None` if it would
    /// fail. Nothing is built or reported. The bodies of loops within it are not entered, so a
    /// fault in one shows only when it is built.
    pub fn probe<'b>(
        &'b self,
        arguments: &[Type],
        body: impl FnOnce(&[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Option<Vec<Type>> {
        let mut state = self.state.borrow_mut();
        let (failed, problems, guards) = (state.failed, state.problems.len(), state.guards.len());
        let (was_probing, origin) =
            (mem::replace(&mut state.is_probing, true), state.origin.clone());
        drop(state);
        let frame = self.region(arguments, body);
        let state = &mut *self.state.borrow_mut();
        let succeeded = state.problems.len() == problems && !state.failed;
        (state.failed, state.is_probing, state.origin) = (failed, was_probing, origin);
        state.problems.truncate(problems);
        for guard in state.guards.drain(guards..) {
            state.assumed.remove(&(guard.left, guard.right, guard.or_less));
        }
        frame.filter(|_| succeeded).map(|frame| frame.graph.types(&frame.graph.outputs))
    }

    pub fn is_probing(&self) -> bool {
        self.state.borrow().is_probing
    }

    /// A value of which only the type is known, for use within a probe.
    fn unknown(&self, ty: Type) -> Val<'_> {
        let node = self.in_frame(|frame| frame.graph.push(Node::new(Op::Input, &[], [ty])));
        self.val(Value::new(node, 0))
    }

    /// Gives both regions the same inputs: their arguments, and then what either captured.
    fn close<'b>(&'b self, mut frames: [Frame; 2]) -> (Vec<Graph>, Vec<Val<'b>>) {
        let mut captured: Vec<Value> =
            frames.iter().flat_map(|frame| frame.captures.keys().copied()).collect();
        captured.sort_by_key(|value| (value.node, value.index));
        captured.dedup();
        for frame in &mut frames {
            for &outer in &captured {
                let value = frame.capture(outer, self.val(outer).ty());
                frame.graph.inputs.push(Port { name: String::new(), value });
            }
        }
        (
            frames.map(|frame| frame.graph).into(),
            captured.into_iter().map(|value| self.val(value)).collect(),
        )
    }

    /// The results of one branch or the other. There are none after a failure.
    pub fn cond_if<'b>(
        &'b self,
        condition: Val<'b>,
        then: impl FnOnce() -> Vec<Val<'b>>,
        otherwise: impl FnOnce() -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        if let Some(known) = condition.truth().filter(|_| condition.len() == 1) {
            return if known { then() } else { otherwise() };
        }
        let (Some(then), Some(otherwise)) =
            (self.region(&[], |_| then()), self.region(&[], |_| otherwise()))
        else {
            self.give_up();
            return vec![];
        };
        let (regions, captured) = self.close([then, otherwise]);
        self.apply_with_regions(
            Nn::If,
            &[&[condition.reshape(&[])], &captured[..]].concat(),
            regions,
        )
    }

    /// The state after `body` has been applied for as long as `condition` holds.
    pub fn while_loop<'b>(
        &'b self,
        state: &[Val<'b>],
        condition: impl FnOnce(&[Val<'b>]) -> Val<'b>,
        body: impl FnOnce(&[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let types: Vec<_> = state.iter().map(|value| value.ty()).collect();
        if self.is_probing() {
            // Each loop around this one probes its body and then builds it. To build here too
            // would double the work at every level.
            return types.into_iter().map(|ty| self.unknown(ty)).collect();
        }
        let condition = self.region(&types, |state| vec![condition(state).reshape(&[])]);
        let mut results = match (condition, self.region(&types, body)) {
            (Some(condition), Some(body)) => {
                let (mut regions, captured) = self.close([condition, body]);
                let unchanged =
                    regions[1].inputs[regions[1].inputs.len() - captured.len()..].to_vec();
                regions[1].outputs.extend(unchanged);
                self.apply_with_regions(Nn::While, &[state, &captured].concat(), regions)
            }
            _ => vec![],
        };
        results.resize_with(state.len(), || self.give_up());
        results
    }

    pub(crate) fn apply_with_regions<'b>(
        &'b self,
        op: Nn,
        operands: &[Val<'b>],
        regions: Vec<Graph>,
    ) -> Vec<Val<'b>> {
        if operands.iter().any(|operand| operand.is_poison()) {
            self.give_up();
            return vec![];
        }
        let types: Vec<_> = operands.iter().map(|operand| operand.ty()).collect();
        match self.assuming(|guards| op.infer(&types.iter().collect::<Vec<_>>(), &regions, guards))
        {
            Ok(results) => self
                .push(Node { regions, ..Node::new(Op::Nn(op), &[], results) }, operands)
                .into_vec(),
            Err(problem) => {
                self.fail(problem.remedy(
                    "TOSA needs both branches, and each turn of a loop, to give the same shapes",
                ));
                vec![]
            }
        }
    }
}

impl Frame {
    fn capture(&mut self, outer: Value, ty: Type) -> Value {
        let Frame { graph, captures, .. } = self;
        *captures
            .entry(outer)
            .or_insert_with(|| Value::new(graph.push(Node::new(Op::Input, &[], [ty])), 0))
    }
}
