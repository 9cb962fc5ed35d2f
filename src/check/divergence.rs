//! Gets another engine's opinion, and finds the node at which the legalized graph leaves it.
//!
//! Cutting the model at a tensor and legalizing the part before it shows whether that tensor is
//! right. The node to blame has a wrong result and right operands.

use std::collections::HashMap;

use tosalize_dialects::nn::inverse;
use tosalize_dialects::strided::View;
use tosalize_dialects::{Diagnostic, Result, bail, problem};
use tosalize_legalize::passes::Quantization;

use super::engine::{self, Asking, Opinion};
use super::padding::padded_like;
use super::{Legalized, Subject};
use crate::report::outline::Outline;
use crate::{Feature, IoLayout, Options, Port, Tensor, Tensors};

impl Subject<'_> {
    /// The outputs, in the form that the graph's have.
    pub(super) fn second_opinion(
        &self,
        legalized: &Legalized,
        inputs: &Tensors,
    ) -> Result<Opinion> {
        let Legalized { graph, padded, .. } = legalized;
        if self.options.kv_cache.is_some() {
            return Err(problem!(
                Unsupported,
                "a graph with a cache has other inputs than the model"
            ));
        }
        let own = || {
            graph
                .outputs()
                .iter()
                .filter(|port| padded.iter().all(|output| output.count != port.name))
        };
        let names: Vec<_> = own().map(|port| port.name.clone()).collect();
        let inputs = self.source_inputs(legalized, inputs);
        let Opinion { engine, tensors, failures } =
            engine::second_opinion(self.model, self.options, &inputs, &names, Asking::Any)?;
        let converted = own().map(|port| {
            let tensor = legalized.permuted(&tensors[&port.name], <[usize]>::to_vec);
            let stored = legalized
                .added_quantization(port)
                .map(|stored| stored.quantized(&tensor.0, port.dtype));
            (port.name.clone(), stored.map_or(tensor, Tensor))
        });
        Ok(Opinion { engine, tensors: converted.collect(), failures })
    }

    /// The mismatch at the first node that leads to `output` and diverges.
    pub(super) fn first_divergence(
        &self,
        legalized: &Legalized,
        inputs: &Tensors,
        output: &str,
    ) -> Result<Diagnostic> {
        let Some(outline) = Outline::read(self.model, self.options)? else {
            bail!(Unsupported, "it is no framework's model");
        };
        let inputs = self.source_inputs(legalized, inputs);
        let mut names = outline.tensors_before(output);
        names.push(output.into());
        let Opinion { engine, tensors: expected, .. } =
            engine::second_opinion(self.model, self.options, &inputs, &names, Asking::AboutNodes)?;
        let mut verdicts = HashMap::new();
        let mut mismatch = |name: &String| {
            let verdict = || self.mismatch_at(name, &inputs, &expected[name]);
            verdicts.entry(name.clone()).or_insert_with(verdict).clone()
        };
        let mut blamed = output.to_owned();
        let Some(mut problem) = mismatch(&blamed) else {
            let subject = if self.model.is_exported {
                "on the exported model"
            } else {
                "when it computes this output alone"
            };
            bail!(Mismatch, "{engine} agrees with tosalize {subject}");
        };
        loop {
            // Bisection skips most of a deep model, and the operands settle the matter.
            let earlier = outline.tensors_before(&blamed);
            let first = earlier.get(earlier.partition_point(|name| mismatch(name).is_none()));
            let operands = outline.producer(&blamed).into_iter().flat_map(|node| &node.inputs);
            let mut suspects =
                first.into_iter().chain(operands.filter(|name| earlier.contains(name)));
            match suspects.find_map(|name| Some((name.clone(), mismatch(name)?))) {
                Some(found) => (blamed, problem) = found,
                None => break,
            }
        }
        let node =
            outline.producer(&blamed).ok_or_else(|| problem!(Mismatch, "no node computes it"))?;
        let subject = format!("this is the first node to diverge from {engine}, in {blamed:?}");
        Ok(problem.about(subject).at(&node.origin))
    }

    /// A tensor that cannot be an output of a TOSA graph counts as right.
    fn mismatch_at(&self, name: &str, inputs: &Tensors, expected: &Tensor) -> Option<Diagnostic> {
        let mut options = Options {
            sample_shapes: Default::default(),
            outputs: vec![name.into()],
            ..self.options.clone()
        };
        (options.io_layout, options.dump_passes) = (IoLayout::Source, None);
        // A tensor within the model is a float one.
        (options.quantized_io, options.target.npu) = (false, None);
        options.pad_outputs = true;
        options.target.features.insert(Feature::ProFp);
        options.sample(inputs);
        let legalized = self.legalized(&options).ok()?;
        let found = legalized.graph.run(inputs, &self.check.run).ok()?;
        let expected = padded_like([(name.into(), expected.clone())].into(), &found, &legalized);
        legalized.tolerance.compare(name, &found.get(name)?.0, &expected[name].0).err()
    }

    /// The inputs as the source model takes them, the frozen ones included.
    fn source_inputs(&self, legalized: &Legalized, inputs: &Tensors) -> Tensors {
        let given = inputs.iter().map(|(name, x)| (name.clone(), legalized.permuted(x, inverse)));
        let mut converted: Tensors = given.chain(self.options.bind.clone()).collect();
        for port in legalized.graph.inputs() {
            let Some(Tensor(x)) = converted.get_mut(&port.name) else { continue };
            let dtype = legalized.source_types.get(&port.name).unwrap_or(port.dtype);
            *x = match legalized.added_quantization(port) {
                Some(stored) => stored.dequantized(x, dtype),
                None => x.cast(port.dtype),
            };
        }
        converted
    }
}

impl Legalized {
    /// `direction` takes the order of the graph's axes, and gives it or its inverse.
    fn permuted(&self, tensor: &Tensor, direction: fn(&[usize]) -> Vec<usize>) -> Tensor {
        let order = direction(&self.channels_last.order(tensor.shape().len()));
        Tensor(tensor.0.viewed(&View::dense(tensor.shape()).transposed(&order)))
    }

    /// That of a port which is a float in the source model.
    fn added_quantization(&self, port: &Port) -> Option<Quantization> {
        self.source_types.get(&port.name).filter(|dtype| dtype.is_float())?;
        Some(port.quantization?.for_passes())
    }
}

#[cfg(all(test, feature = "tract"))]
mod tests {
    use tosalize_dialects::Op;
    use tosalize_dialects::tosa::Opcode;

    use super::*;
    use crate::driver::Imported;
    use crate::{CheckOptions, ErrorKind, Model};

    fn blamed_when_broken(broken: Opcode, replacement: impl Fn(&Op) -> Op) -> String {
        let model = Model::from(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tiny_cnn.onnx"));
        let options = Options { dims: [("batch".into(), 2)].into(), ..Options::default() };
        let lower = |imported: Imported, options: &Options| {
            let mut graph = imported.legalized(&model, options)?;
            let is_broken = |op: &Op| matches!(op, Op::Tosa(op) if op.code == broken);
            graph.ir.replace_ops(|op| is_broken(op).then(|| replacement(op)));
            Ok(graph)
        };
        let check = &CheckOptions::default();
        let error = Subject { model: &model, options: &options, check, lower: &lower }.compare();
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Mismatch);
        error.problems().iter().find_map(|problem| problem.node()).unwrap().into()
    }

    #[test]
    fn a_broken_lowering_is_traced_to_its_node() {
        assert_eq!(blamed_when_broken(Opcode::Clamp, |_| Op::Tosa(Opcode::Abs.into())), "relu");
        assert_eq!(blamed_when_broken(Opcode::Add, |_| Op::Tosa(Opcode::Sub.into())), "classify");
    }
}
