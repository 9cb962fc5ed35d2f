//! Checks that the passes have kept the names, the order and the shapes of a graph's ports.

use tosalize_dialects::nn::permuted;
use tosalize_dialects::{Diagnostic, Graph, Guards, Port, Result, Type};

use crate::Settings;

/// The ports that the legalized graph must have, with the source's element types.
pub struct Interface {
    inputs: Vec<(String, Type)>,
    outputs: Vec<(String, Type)>,
}

impl Interface {
    pub fn of(source: &Graph, settings: &Settings) -> Interface {
        let expected = |port: &Port| {
            let ty = source.ty(port.value);
            let ty =
                Type::new(ty.dtype, permuted(&ty.shape, &settings.channels_last.order(ty.rank())));
            (port.name.clone(), ty)
        };
        Interface {
            inputs: source.inputs.iter().map(expected).collect(),
            outputs: source.outputs.iter().map(expected).collect(),
        }
    }

    /// An input may be gone, since one that nothing reads is dropped.
    pub fn check_kept(&self, graph: &Graph) -> Result<()> {
        let is_same = |port: &Port, (name, ty): &(String, Type)| {
            let found = graph.ty(port.value);
            port.name == *name
                && found.dtype.is_float() == ty.dtype.is_float()
                // A pass may spell a symbolic size in another way.
                && Guards::default().same_shape(&found.shape, &ty.shape)
        };
        let mut inputs = self.inputs.iter();
        if let Some(port) = graph.inputs.iter().find(|port| !inputs.any(|x| is_same(port, x))) {
            return Err(Diagnostic::internal(format!("the input {:?} has changed", port.name)));
        }
        let mut outputs = graph.outputs.iter();
        for output @ (name, _) in &self.outputs {
            if !outputs.next().is_some_and(|port| is_same(port, output)) {
                return Err(Diagnostic::internal(format!("the output {name:?} has changed")));
            }
        }
        match outputs.next() {
            Some(port) => Err(Diagnostic::internal(format!("the output {:?} is new", port.name))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tosalize_dialects::text::parse;
    use tosalize_dialects::tosa::Target;

    use super::*;

    #[test]
    fn only_an_input_may_be_dropped() {
        let settings = Settings::plain(Target::DEFAULT);
        let graph = |inputs: &str, outputs: &str| {
            parse(&format!("graph({inputs}) {{ return {outputs} }}")).unwrap()
        };
        let both = "%0 a: f32[2], %1 b: f32[3]";
        let interface = Interface::of(&graph(both, "%0 y, %0 z"), &settings);
        let is_kept = |inputs, outputs| interface.check_kept(&graph(inputs, outputs)).is_ok();
        assert!(is_kept("%0 a: f32[2]", "%0 y, %0 z"));
        assert!(!is_kept("%1 b: f32[3], %0 a: f32[2]", "%0 y, %0 z"));
        for outputs in ["%0 y", "%0 z, %0 y", "%0 y, %1 z", "%0 y, %0 z, %0 w"] {
            assert!(!is_kept(both, outputs), "{outputs}");
        }
    }
}
