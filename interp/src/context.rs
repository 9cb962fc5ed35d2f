//! What outlives a single operator.

use std::collections::HashMap;
use std::sync::Arc;

use tosalize_dialects::tosa::{Opcode, TosaOp};
use tosalize_dialects::{Listed, Node, Op, Result, Tensor, Type, bail, problem};

/// Computes a CUSTOM operator from its inputs and its `implementation_attrs`.
pub type CustomKernel = Arc<dyn Fn(&[Tensor], &[u8]) -> Result<Vec<Tensor>> + Send + Sync>;

/// The variables of a graph, which keep their values between runs, and the user's kernels.
#[derive(Default)]
pub struct Context {
    /// By domain and operator name.
    pub custom_kernels: HashMap<(String, String), CustomKernel>,
    variables: HashMap<String, Tensor>,
}

impl Context {
    pub(crate) fn variable(&mut self, op: &TosaOp, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let name = op.text("name");
        match (op.code, operands.first()) {
            (Opcode::VariableRead, _) => match self.variables.get(name) {
                Some(value) => return Ok(vec![value.clone()]),
                None => bail!(Undefined, "the variable {name:?} is read before it has a value"),
            },
            (Opcode::Variable, _) if self.variables.contains_key(name) => {}
            (_, Some(value)) => _ = self.variables.insert(name.into(), value.clone()),
            (_, None) => {}
        }
        Ok(vec![])
    }

    /// Whether the node declares a variable that has a value already, and so does nothing.
    pub(crate) fn has_declared(&self, node: &Node) -> bool {
        matches!(&node.op, Op::Tosa(op) if op.code == Opcode::Variable && self.variables.contains_key(op.text("name")))
    }

    pub(crate) fn custom(
        &self,
        op: &TosaOp,
        operands: &[Tensor],
        results: &[Type],
    ) -> Result<Vec<Tensor>> {
        let (domain, name) = (op.text("domain_name"), op.text("operator_name"));
        let kernel = self.custom_kernels.get(&(domain.into(), name.into())).ok_or_else(|| {
            problem!(Unsupported, "no function is registered for {name:?} of the domain {domain:?}")
                .remedy("run the graph from the library, and give it one with `RunOptions::custom_kernel`")
        })?;
        let outputs = kernel(operands, op.bytes("implementation_attrs"))?;
        let types: Vec<_> = outputs.iter().map(Tensor::ty).collect();
        if types != results {
            bail!(
                Argument,
                "the function for {name:?} returned {}, not {}",
                Listed(&types),
                Listed(results)
            );
        }
        Ok(outputs)
    }
}
