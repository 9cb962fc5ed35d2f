//! Checks a graph against the type rules, and a TOSA graph against a target too.

use std::collections::HashMap;

use crate::nn::{Nn, Reduction};
use crate::tosa::{
    Feature, Features, Level, Needs, Opcode, Operand, Target, TosaOp, Version, check_exists,
};
use crate::{DType, Diagnostic, Dim, Few, Graph, Guards, Listed, Node, NodeId, Op, Result, Type};
use crate::{bail, ensure, problem};

/// What verifying a TOSA graph found.
#[derive(Debug, Default)]
pub struct Report {
    /// Every broken rule, in graph order.
    pub violations: Vec<Diagnostic>,
    pub needs: Features,
    /// The earliest version that has all of its operators, on their types.
    pub version: Version,
    /// The lowest level that the graph fits.
    pub level: Level,
}

/// Checks the ERROR_IF rules, the profiles and extensions, and the level.
pub fn verify_tosa(graph: &Graph, target: Target) -> Report {
    let mut verifier = Verifier { target, report: Report::default(), variables: HashMap::new() };
    verifier.graph(graph, 0);
    verifier.report
}

/// Checks that each `nn` node has the types that its rule gives.
pub fn verify_nn(graph: &Graph) -> Result<()> {
    for (_, node) in graph.nodes() {
        node.regions.iter().try_for_each(verify_nn)?;
        if let Op::OverflowCheck { op, wide } = &node.op {
            overflow_check(graph, node, op, wide).map_err(|problem| problem.at(&node.origin))?;
        }
        if let Op::Nn(op) = &node.op {
            let operands: Vec<_> = node.operands.iter().map(|&value| graph.ty(value)).collect();
            let mut guards = Guards::default();
            let inferred = op.infer(&operands, &node.regions, &mut guards);
            inferred
                .and_then(|inferred| {
                    same_types("the results", &node.results, &inferred, &mut guards)
                })
                .map_err(|problem| problem.at(&node.origin))?;
        }
    }
    Ok(())
}

/// A check repeats an elementwise operator or a sum, on the types that its operands had.
fn overflow_check(graph: &Graph, node: &Node, op: &Nn, wide: &[DType]) -> Result<()> {
    let is_plain = node.results.is_empty() && node.regions.is_empty();
    let is_arithmetic = matches!(op, Nn::Map(_) | Nn::Reduce { kind: Reduction::Sum, .. });
    ensure!(is_plain && is_arithmetic, "a check has no result, and repeats only arithmetic");
    ensure!(wide.len() == node.operands.len(), "a check needs one wide type for each operand");
    let mut types = vec![];
    for (&operand, &dtype) in node.operands.iter().zip(wide) {
        let ty = graph.ty(operand);
        let is_held_so = ty.dtype.signed() == dtype.held_in().signed();
        ensure!(is_held_so, "a check cannot widen {ty} to {dtype}");
        types.push(ty.with_dtype(dtype));
    }
    let result = op.infer_single(&types.iter().collect::<Few<_>>(), &mut Guards::default())?;
    ensure!(result.dtype.is_integer(), "a check needs an integer result, not {result}");
    Level::None.check_tensor(&result.with_dtype(result.dtype.narrowed()))
}

struct Verifier {
    target: Target,
    report: Report,
    variables: HashMap<String, Type>,
}

impl Verifier {
    fn graph(&mut self, graph: &Graph, depth: usize) {
        // The results of shape operators, which later rules need as if they were constants.
        let mut shapes: HashMap<NodeId, Vec<Dim>> = HashMap::new();
        for port in graph.inputs.iter().filter(|_| depth == 0) {
            if let Err(problem) = self.tensor(graph.ty(port.value)) {
                self.report.violations.push(problem.about(format_args!("input {:?}", port.name)));
            }
        }
        for (id, node) in graph.nodes() {
            let leaf;
            let op = match &node.op {
                Op::Input => continue,
                Op::OverflowCheck { op, wide } => {
                    let problem = overflow_check(graph, node, op, wide).err();
                    self.report.violations.extend(problem.map(|p| p.at(&node.origin)));
                    continue;
                }
                Op::Tosa(op) => op,
                Op::Const(_) | Op::Dims(_) => {
                    leaf = TosaOp::from(if let Op::Const(_) = node.op {
                        Opcode::Const
                    } else {
                        Opcode::ConstShape
                    });
                    &leaf
                }
                Op::Nn(op) => {
                    let problem = problem!(Unsupported, "{op:?} is not a TOSA operator");
                    self.report.violations.push(problem.at(&node.origin));
                    continue;
                }
            };
            let operand = |&value| {
                let operand = Operand::of(graph, value);
                Operand {
                    dims: operand.dims.or(shapes.get(&value.node).map(Vec::as_slice)),
                    ..operand
                }
            };
            let operands: Few<_> = node.operands.iter().map(operand).collect();
            let needs = self.rules(op, &operands, node);
            let sound = needs.is_ok() && op.code.computes_shapes();
            let verdicts = match needs {
                Ok(needs) => [self.features(needs), self.level(op, &operands, node, depth)],
                Err(problem) => [Err(problem), Ok(())],
            };
            let problems = verdicts.into_iter().filter_map(Result::err);
            self.report.violations.extend(problems.map(|p| p.about(op.code).at(&node.origin)));
            let value = sound.then(|| op.shape_value(&operands, &mut Guards::default()));
            drop(operands);
            if let Some(Ok(Some(dims))) = value {
                shapes.insert(id, dims);
            }
            node.regions.iter().for_each(|region| self.graph(region, depth + 1));
        }
    }

    fn rules(&mut self, op: &TosaOp, operands: &[Operand], node: &Node) -> Result<Needs> {
        let guards = &mut Guards::default();
        let needs = op.check_types(operands, &node.results)?;
        let types = operands.iter().map(|operand| operand.ty).chain(&node.results);
        types.clone().try_for_each(check_sizes)?;
        match op.result_shapes(operands, &node.regions, guards)? {
            Some(_) if !node.regions.is_empty() => {
                let yields = node.regions.last().map(|region| region.types(&region.outputs));
                same_types("the outputs", &node.results, &yields.unwrap_or_default(), guards)?;
            }
            Some(shapes) => {
                for (declared, shape) in node.results.iter().zip(shapes) {
                    let fits = guards.same_shape(&declared.shape, &shape);
                    ensure!(
                        fits,
                        "the output is {declared}, and must have the shape {}",
                        Listed(&shape)
                    );
                }
            }
            None => {}
        }
        if matches!(op.code, Opcode::Variable | Opcode::VariableRead | Opcode::VariableWrite) {
            self.variable(op, types.collect())?;
        }
        Ok(needs)
    }

    fn variable(&mut self, op: &TosaOp, types: Vec<&Type>) -> Result<()> {
        let name = op.text("name");
        if op.code == Opcode::Variable {
            let ty =
                Type::new(op.dtype("type"), op.ints("var_shape").iter().map(|&size| size.into()));
            check_sizes(&ty)?;
            ensure!(self.variables.insert(name.into(), ty).is_none(), "{name:?} is declared twice");
        }
        let declared = self
            .variables
            .get(name)
            .ok_or_else(|| problem!(Invalid, "{name:?} is not declared"))?;
        for ty in types {
            ensure!(ty == declared, "{name:?} is declared as {declared}, and used as {ty}");
        }
        Ok(())
    }

    fn features(&mut self, Needs { version, features: needs }: Needs) -> Result<()> {
        self.report.needs = self.report.needs.union(needs);
        self.report.version = self.report.version.max(version);
        if version > self.target.version {
            bail!(Unsupported, "needs the {version}, and the target is {}", self.target.version);
        }
        let describe = |feature: Feature| match feature.is_profile() {
            true => format!("the profile {feature}"),
            false => format!("the extension {feature}"),
        };
        let missing: Vec<_> = needs.without(self.target.features).iter().map(describe).collect();
        if !missing.is_empty() {
            bail!(Unsupported, "needs {}, which the target lacks", missing.join(" and "));
        }
        Ok(())
    }

    fn tensor(&mut self, ty: &Type) -> Result<()> {
        check_exists(ty.dtype)?;
        check_sizes(ty)?;
        self.at_lowest_level(|level| level.check_tensor(ty))
    }

    fn level(
        &mut self,
        op: &TosaOp,
        operands: &[Operand],
        node: &Node,
        depth: usize,
    ) -> Result<()> {
        self.at_lowest_level(|level| {
            node.results.iter().try_for_each(|ty| level.check_tensor(ty))?;
            if !node.regions.is_empty() {
                // As in tosa-opt, the graph itself counts as a level.
                level.check("the nesting depth", depth + 2, level.max_nesting())?;
            }
            level.check_operator(op, operands, node.results.len())
        })
    }

    fn at_lowest_level(&mut self, check: impl Fn(Level) -> Result<()>) -> Result<()> {
        check(Level::EightK).or_else(|_| {
            self.report.level = Level::None;
            check(self.target.level)
        })
    }
}

fn check_sizes(ty: &Type) -> Result<()> {
    let filled = ty.dtype == DType::Shape || !ty.shape.iter().any(|size| size.below(1));
    ensure!(filled, "{ty} has a size below 1, and TOSA has no empty tensors");
    Ok(())
}

fn same_types(what: &str, found: &[Type], expected: &[Type], guards: &mut Guards) -> Result<()> {
    let same = |(a, b): (&Type, &Type)| a.dtype == b.dtype && guards.same_shape(&a.shape, &b.shape);
    let fits = found.len() == expected.len() && found.iter().zip(expected).all(same);
    ensure!(fits, "{what} are {}, and must be {}", Listed(found), Listed(expected));
    Ok(())
}

/// The type rule of a conditional or a loop, which is the same in both operator sets.
pub(crate) fn control_flow_results(
    is_loop: bool,
    operands: &[&Type],
    regions: &[Graph],
    guards: &mut Guards,
) -> Result<Vec<Type>> {
    let [first, second] = regions else { bail!(Invalid, "there must be two regions") };
    let operands: Vec<Type> = operands.iter().copied().cloned().collect();
    let yields = first.types(&first.outputs);
    let (condition, arguments, results) = match is_loop {
        true => (&yields[..], &operands[..], &operands),
        false => {
            (&operands[..operands.len().min(1)], operands.get(1..).unwrap_or_default(), &yields)
        }
    };
    let single = matches!(condition, [ty] if ty.dtype == DType::Bool && ty.count() == 1);
    ensure!(single, "the condition is {}, and must be one bool", Listed(condition));
    for region in regions {
        same_types("a region's inputs", &region.types(&region.inputs), arguments, guards)?;
    }
    let what =
        if is_loop { "the results of the loop's body" } else { "the results of the second branch" };
    same_types(what, &second.types(&second.outputs), results, guards)?;
    Ok(results.clone())
}
