//! Chooses the kernel for a MATMUL: one for packed weights, one for a few rows, or the usual one.

use tosalize_dialects::{DType, Dim, NodeId, Value};

use super::packed_weights::PackedWeights;
use super::state::{OperandForm, Planner};
use crate::kernels::product::Levels;
use crate::plan::schedule::Head;
use crate::plan::symbolic_place::{SymbolicPlace, count};

/// Up to this many rows, a right side that changes from run to run is not worth packing.
const FEW_ROWS: i64 = 8;

fn floats(padding: Dim) -> OperandForm {
    OperandForm { dtype: DType::F32, zero_point: 0, pads: vec![[Dim::ZERO, padding]] }
}

impl Planner<'_> {
    pub(super) fn matrix_product(
        &mut self,
        id: NodeId,
        left: &SymbolicPlace,
        zero_points: [i32; 2],
    ) -> Head {
        if let Some(weights) = self.packed_weights.get(&id).cloned() {
            return self.block_product(left, &weights, self.graph.node(id).results[0].shape[2]);
        }
        let node = self.graph.node(id);
        let right = self.place(node.operands[1]);
        let lies_well = right.dtype == DType::F32 && right.strides[1..].contains(&Dim::ONE);
        if lies_well
            && left.shape[1].at_most(FEW_ROWS)
            && self.varies[node.operands[1].node.index()]
        {
            return Head::InPlaceProduct { left: self.in_form(left, floats(Dim::ZERO)), right };
        }
        self.matmul(node, left, zero_points)
    }

    fn block_product(
        &mut self,
        left: &SymbolicPlace,
        weights: &PackedWeights,
        columns: Dim,
    ) -> Head {
        let input = self.in_form(left, floats(weights.depth - left.shape[2]));
        let input = self.reshaped(&input, &[left.shape[1], weights.depth]);
        let mut by_block = |value: Value| {
            let all = self.place(value).broadcast(&weights.block_shape);
            let matrix = self.reshaped(&all, &[Dim::ONE, columns, count(&all.shape) / columns]);
            let matrix = self.in_form(&matrix, floats(Dim::ZERO));
            self.pack(&matrix)
        };
        let scales = by_block(weights.scales);
        let levels = match weights.levels {
            Levels::Shifted(zero_point) => Levels::Shifted(zero_point),
            Levels::ShiftedByBlock(zero_points) => Levels::ShiftedByBlock(by_block(zero_points)),
            Levels::Table(table) => Levels::Table(table),
        };
        let bytes = self.place(weights.bytes);
        let bytes = self.reshaped(&bytes, &[Dim::ONE, columns, count(&bytes.shape) / columns]);
        let bytes = if bytes.has_dense_rows() { bytes } else { self.dense_copy(&bytes) };
        Head::BlockProduct { input, bits: weights.bits, codes: self.pack(&bytes), scales, levels }
    }
}
