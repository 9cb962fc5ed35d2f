//! Conditionals and loops. The code that builds a region uses outer values freely, and the builder
//! turns each into an explicit capture.

use std::mem;

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, Graph, Guards, Node, Op, Port, Type, Value, problem};

use super::{Builder, Frame, Located, Val};

/// A region that is built, but for its captures. It is `None` if a result is poison.
type Open = Option<Frame>;

/// A size in which two branches differ, and which is a bounded one in at least one of them, or
/// else that of two tables.
struct UnevenAxis {
    sizes: [Dim; 2],
    most: i64,
    /// Each result that has it, with the axis.
    places: Vec<(usize, usize)>,
}

fn uneven_axes(branches: [&Frame; 2]) -> Vec<UnevenAxis> {
    let [first, second] = branches.map(|branch| branch.graph.types(&branch.graph.outputs));
    let are_tables = |result: usize| {
        branches
            .iter()
            .all(|Frame { graph, .. }| graph.constant(graph.outputs[result].value).is_some())
    };
    let mut uneven: Vec<UnevenAxis> = vec![];
    for (result, (a, b)) in
        first.iter().zip(&second).enumerate().filter(|(_, (a, b))| a.rank() == b.rank())
    {
        for (axis, (&a, &b)) in a.shape.iter().zip(&b.shape).enumerate() {
            if let Some(known) = uneven.iter_mut().find(|known| known.sizes == [a, b]) {
                known.places.push((result, axis));
            } else if a != b
                && (a.is_bounded() || b.is_bounded() || are_tables(result))
                && let Ok(most) = a.max(b).greatest()
            {
                uneven.push(UnevenAxis { sizes: [a, b], most, places: vec![(result, axis)] });
            }
        }
    }
    uneven
}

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
        self.region_from(Frame::default(), || {
            body(&arguments.iter().map(|ty| self.input("", ty.clone())).collect::<Vec<_>>())
        })
    }

    fn region_from<'b>(&'b self, frame: Frame, body: impl FnOnce() -> Vec<Val<'b>>) -> Open {
        self.state.borrow_mut().frames.push(frame);
        let results: Option<Vec<_>> = body().into_iter().map(|result| self.local(result)).collect();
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
        let (count, uneven) = (then.graph.outputs.len(), uneven_axes([&then, &otherwise]));
        let (Some(then), Some(otherwise)) =
            (self.evened(then, &uneven, 0), self.evened(otherwise, &uneven, 1))
        else {
            self.give_up();
            return vec![];
        };
        let (regions, captured) = self.close([then, otherwise]);
        let operands = [&[condition.reshape(&[])], &captured[..]].concat();
        let mut results = self.apply_with_regions(Nn::If, &operands, regions);
        let lengths = results.split_off(count.min(results.len()));
        for (UnevenAxis { places, most, .. }, length) in uneven.into_iter().zip(lengths) {
            for (result, axis) in places {
                results[result] = results[result].section(axis, 0, length.as_size(0..=most));
            }
        }
        results
    }

    /// A branch with its uneven axes padded, and their lengths as further results.
    fn evened(&self, mut branch: Frame, uneven: &[UnevenAxis], side: usize) -> Open {
        let ports = mem::take(&mut branch.graph.outputs);
        self.region_from(branch, || {
            let mut results: Vec<_> = ports.iter().map(|port| self.val(port.value)).collect();
            for UnevenAxis { sizes, most, places } in uneven {
                places.iter().for_each(|&(result, axis)| {
                    results[result] = results[result].with_length(axis, *most)
                });
                results.push(self.dims(DType::I32, &[], &[sizes[side]]));
            }
            results
        })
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
        let infer = |guards: &mut Guards| {
            let results = op.infer(&types.iter().collect::<Vec<_>>(), &regions, guards)?;
            match guards.0.iter().any(|guard| guard.is_on_bounded_size()) {
                true => Err(problem!(Unsupported, "a size that depends on the data changes in it")),
                false => Ok(results),
            }
        };
        match self.assuming(infer) {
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
