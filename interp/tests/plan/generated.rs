//! The fuzzer's graphs, from fixed seeds.

use std::collections::BTreeSet;

use tosalize_dialects::Op;
use tosalize_dialects::tosa::{Opcode, Version};

use crate::case::Case;
use crate::comparison::compare;
use crate::generator::{Generated, generate};
use crate::products::{ATTENTION, WINOGRAD};

/// Something that the printed plans must show for each kind of step and each special path.
const PATHS: &[&str] = &[
    "  argmax ",
    "  conv2d ",
    "  conv3d ",
    "  copy ",
    "  depthwise ",
    "  gather ",
    "  matmul ",
    "  pool ",
    "  reduce ",
    "  reference ",
    "  transpose_conv2d ",
    "= row ",
    "assume ",
    "scattered in place",
    ATTENTION,
    WINOGRAD,
];

/// A generator whose operators were all refused would still agree with the reference.
#[test]
fn generated_graphs_agree_and_reach_every_operator_and_kernel() {
    let is_generated = |code: &Opcode| {
        use Opcode::{Const, ConstShape, Custom, Variable, VariableRead, VariableWrite};
        let others = [Const, ConstShape, Custom, Variable, VariableRead, VariableWrite];
        code.spec().since == Version::V1_0 && !others.contains(code)
    };
    let mut missing_operators: BTreeSet<_> =
        Opcode::ALL.iter().copied().filter(is_generated).collect();
    let mut missing_paths = PATHS.to_vec();
    for seed in 0..200 {
        let mut case = Case::new(seed);
        let bytes: Vec<_> = (0..200).map(|_| case.below(256) as u8).collect();
        let Generated { graph, inputs, expected } = generate(&bytes);
        let [plan, _] = compare(&graph, &inputs, &expected);
        missing_paths.retain(|path| !plan.contains(path));
        for (_, node) in graph.pruned().nodes() {
            if let Op::Tosa(op) = &node.op {
                missing_operators.remove(&op.code);
            }
        }
    }
    assert_eq!((missing_operators, missing_paths), (BTreeSet::new(), vec![]));
}
