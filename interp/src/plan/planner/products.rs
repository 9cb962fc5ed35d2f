//! Convolutions and matrix products.
//!
//! Floats are multiplied as f32. Integers that are no [byte products](super::byte_products) lose their zero points and become pairs of `i16`, whose
//! products are exact, and in which padding is zero.

use tosalize_dialects::tosa::TosaOp;
use tosalize_dialects::{DType, Dim, Node, Tensor};

use super::elementwise::SymbolicProgram;
use super::operator::{drop_idle_taps, is_lane, slides, zero_points};
use super::state::{OperandForm, Planner};
use crate::kernels::fused::{Id, InstructionKind, Operation};
use crate::kernels::simd::MOST_LANES;
use crate::plan::schedule::{Head, Loop, StepKind, Storage, SymbolicSlide, Work};
use crate::plan::symbolic_place::{SymbolicPlace, count};

/// With fewer channels than this, a line of the window is read as one long pixel.
const FEW_CHANNELS: i64 = 16;
/// Four times the largest sum over this many pairs of channels still fits an i32.
const MOST_WINOGRAD_PAIRS: i64 = i32::MAX as i64 / (4 * 9 * 2 * 255 * 255);
/// The most convolutions that one transposed convolution becomes.
const MOST_PHASES: usize = 1024;

impl OperandForm {
    fn for_product(operand: &SymbolicPlace, zero_point: i32) -> OperandForm {
        let channels = operand.shape[operand.rank() - 1];
        match operand.dtype.is_float() {
            true => OperandForm { dtype: DType::F32, zero_point, pads: vec![[Dim::ZERO; 2]] },
            false => {
                OperandForm { dtype: DType::I16, zero_point, pads: vec![[Dim::ZERO, channels % 2]] }
            }
        }
    }
}

/// Whether Winograd's algorithm applies, and has enough work to make up for its transforms.
fn suits_winograd(
    input: &SymbolicPlace,
    window: &[SymbolicSlide; 3],
    filters: &SymbolicPlace,
) -> bool {
    let is_plain =
        |slide: &SymbolicSlide| slide.taps == 3 && (slide.stride, slide.dilation) == (1, 1);
    let (lanes, columns) = (input.shape[4], filters.shape[1]);
    let is_small = (input.shape[0] * window[1].outputs * window[2].outputs).below(49)
        || window[1..].iter().any(|slide| slide.outputs.below(4))
        || lanes.min(columns).below(32);
    let fits = input.dtype.is_float() || lanes.at_most(MOST_WINOGRAD_PAIRS);
    filters.rank() == 5 && window[1..].iter().all(is_plain) && !is_small && fits
}

/// Adds axes after the first until there are `rank`.
pub(super) fn with_rank(place: &SymbolicPlace, rank: usize) -> SymbolicPlace {
    (place.rank()..rank).fold(place.clone(), |place, _| place.repeated(1, Dim::ONE))
}

impl Planner<'_> {
    pub(super) fn matmul(
        &mut self,
        node: &Node,
        left: &SymbolicPlace,
        zero_points: [i32; 2],
    ) -> Head {
        let mut right = self.place(node.operands[1]).transposed(&[0, 2, 1]);
        if right.strides[0] == 0 {
            right.shape[0] = Dim::ONE;
        }
        let window = [Dim::ONE, Dim::ONE, left.shape[1]].map(SymbolicSlide::pointwise);
        self.product(&with_rank(left, 5), window, &right.repeated(2, Dim::ONE), zero_points)
    }

    pub(super) fn convolution(
        &mut self,
        node: &Node,
        op: &TosaOp,
        input: &SymbolicPlace,
        zero_points: [i32; 2],
    ) -> Head {
        let filters = self.place(node.operands[1]);
        let mut window = slides(op, &filters.shape[1..filters.rank() - 1], &node.results[0].shape);
        let image = &input.shape[1..input.rank() - 1];
        let filters = drop_idle_taps(&mut window, image, filters, 1).repeated(0, Dim::ONE);
        let mut head = self.product(&with_rank(input, 5), window, &filters, zero_points);
        if let Head::Product { input, window, winograd, bytes: None, .. } = &mut head
            && !op.flag("local_bound")
            && suits_winograd(input, window, &filters)
        {
            *winograd = Some(self.winograd_weights(&filters, zero_points[1]));
        }
        head
    }

    /// `G·g·Gᵀ` for each 3×3 filter `g`, where `G` is doubled for integers.
    fn winograd_weights(&mut self, filters: &SymbolicPlace, zero_point: i32) -> SymbolicPlace {
        const G: [[f64; 3]; 4] =
            [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
        let filters = self.converted_filters(filters, zero_point);
        let (dtype, scale, multiply, add) = match filters.dtype {
            DType::F32 => (DType::F32, 1.0, Operation::Mul, Operation::Add),
            _ => (DType::I32, 4.0, Operation::IntMul, Operation::IntAdd),
        };
        let (columns, channels) = (filters.shape[1], filters.shape[filters.rank() - 1]);
        let filters =
            self.reshaped(&filters, &[columns, 9.into(), channels]).transposed(&[1, 0, 2]);
        let factors = (0..9 * 16)
            .map(|index| G[index % 16 / 4][index / 48] * G[index % 4][index / 16 % 3] * scale);
        let factors = self.constant(Tensor::collect(dtype, &[9 * 16, 1, 1], factors));
        let (transformed, mut program) = (
            self.fresh(filters.dtype, &[16.into(), columns, channels]),
            SymbolicProgram::default(),
        );
        let mut total = None;
        for tap in (0..9).map(Dim::from) {
            let parts = [
                filters.clone().sliced(0, tap, Dim::ONE, 1),
                factors.clone().sliced(0, tap * 16, 16.into(), 1),
            ];
            let parts = parts.map(|part| program.load(part.broadcast(&transformed.shape)));
            let term = program.apply(multiply, &parts);
            total = Some(total.map_or(term, |total| program.apply(add, &[total, term])));
        }
        self.map(program, &transformed);
        let transformed = self.in_lanes(transformed);
        self.pack(&transformed)
    }

    /// The outputs whose position leaves the same remainder by the stride meet the same taps, and
    /// are a plain convolution with those taps reversed.
    pub(super) fn transposed_convolution(
        &mut self,
        node: &Node,
        op: &TosaOp,
    ) -> Option<SymbolicPlace> {
        let (ty, input) = (&node.results[0], self.graph.ty(node.operands[0]));
        (is_lane(input.dtype) && is_lane(ty.dtype)).then_some(())?;
        let input = self.place(node.operands[0]);
        self.in_phases(node, op, &input, ty.dtype)
    }

    /// A transposed convolution of `input` into `dtype`. A bias of i48 is left out.
    pub(super) fn in_phases(
        &mut self,
        node: &Node,
        op: &TosaOp,
        input: &SymbolicPlace,
        dtype: DType,
    ) -> Option<SymbolicPlace> {
        let (ty, strides, zero_points) =
            (node.results[0].with_dtype(dtype), op.sizes("stride"), zero_points(self.graph, node)?);
        let kernel = self.graph.ty(node.operands[1]).sizes()?;
        if strides[0].checked_mul(strides[1])? > MOST_PHASES {
            return None;
        }
        let (weights, whole) = (self.place(node.operands[1]), self.fresh(dtype, &ty.shape));
        for phase in 0..strides[0] * strides[1] {
            let (mut output, mut filters) = (whole.clone(), weights.clone());
            let mut window = [SymbolicSlide::pointwise(Dim::ONE); 3];
            for (axis, first) in [(1, phase / strides[1]), (2, phase % strides[1])] {
                let (first, stride) = (first as i64, strides[axis - 1] as i64);
                let shifted = first - i64::from(op.ints("out_pad")[2 * axis - 2]);
                let (nearest, tap) = (shifted.div_euclid(stride), shifted.rem_euclid(stride));
                let taps = Dim::from(kernel[axis] as i64 - tap).div_ceil(stride);
                let outputs = (ty.shape[axis] - first).div_ceil(stride);
                output = output.sliced(axis, first.into(), outputs, stride);
                filters = filters.sliced(axis, (taps - 1) * stride + tap, taps, -stride);
                window[axis] = SymbolicSlide {
                    taps,
                    before: taps - 1 - nearest,
                    ..SymbolicSlide::pointwise(outputs)
                };
            }
            if output.shape.contains(&Dim::ZERO) {
                continue;
            }
            let head = (!filters.shape.contains(&Dim::ZERO)).then(|| {
                self.product(
                    &with_rank(input, 5),
                    window,
                    &filters.repeated(0, Dim::ONE),
                    zero_points,
                )
            });
            let mut program = SymbolicProgram::default();
            let sums = program.push(
                if head.is_some() { InstructionKind::Tile } else { InstructionKind::Constant(0) },
                &[],
            );
            let sums = self.add_bias(node, &output.shape, &mut program, sums);
            program.encode(ty.dtype, sums);
            self.fused(StepKind::TransposeConv2d, Loop { head, program, output, by_rows: true });
        }
        Some(whole)
    }

    pub(super) fn add_bias(
        &mut self,
        node: &Node,
        shape: &[Dim],
        program: &mut SymbolicProgram,
        sums: Id,
    ) -> Id {
        let bias = self.place(node.operands[2]);
        if bias.dtype == DType::I48 || self.splat(&bias) == Some(0) {
            return sums;
        }
        let add = if bias.dtype.is_float() { Operation::Add } else { Operation::IntAdd };
        let loaded = self.load(program, bias.broadcast(shape));
        let loaded = program.decode(bias.dtype, loaded);
        program.apply(add, &[sums, loaded])
    }

    /// `input` is `[batch, depth, height, width, channels]`. `filters` is `[batch or 1, columns,
    /// taps..., channels]`.
    pub(super) fn product(
        &mut self,
        input: &SymbolicPlace,
        mut window: [SymbolicSlide; 3],
        filters: &SymbolicPlace,
        zero_points: [i32; 2],
    ) -> Head {
        if let Some(head) = self.byte_product(input, window, filters, zero_points) {
            return head;
        }
        let (form, across) = (OperandForm::for_product(input, zero_points[0]), window[2]);
        let lanes =
            if input.dtype.is_float() { input.shape[4] } else { input.shape[4].div_ceil(2) };
        let joins_taps = lanes.below(FEW_CHANNELS)
            && across.taps != 1
            && across.dilation == 1
            && Dim::ZERO.at_most(across.before);
        let reach = (across.outputs - 1) * across.stride + across.taps - across.before;
        let sides = if joins_taps {
            [across.before, (reach - input.shape[3]).max(0)]
        } else {
            [Dim::ZERO; 2]
        };
        let pads = [&[sides], &form.pads[..]].concat();
        let input = self.in_form(input, OperandForm { pads, ..form });
        let mut input = self.in_lanes(input);
        if joins_taps {
            input = if input.strides[3] == lanes { input } else { self.dense_copy(&input) };
            input = input.sliced(3, Dim::ZERO, across.outputs, across.stride as i64);
            (input.shape[4], input.strides[4]) = (lanes * across.taps, Dim::ONE);
            window[2] = SymbolicSlide::pointwise(across.outputs);
        }

        let filters = self.converted_filters(filters, zero_points[1]);
        let filters = self.in_lanes(filters);
        Head::Product { input, window, weights: self.pack(&filters), winograd: None, bytes: None }
    }

    fn converted_filters(&mut self, filters: &SymbolicPlace, zero_point: i32) -> SymbolicPlace {
        match filters.dtype {
            // Packing can read any view.
            DType::F32 => filters.clone(),
            _ => self.in_form(filters, OperandForm::for_product(filters, zero_point)),
        }
    }

    /// Sees each four bytes along the last axis of some integers as one lane, and leaves floats as they are.
    pub(super) fn in_lanes(&mut self, place: SymbolicPlace) -> SymbolicPlace {
        if place.dtype.is_float() {
            return place;
        }
        // Only a whole buffer of the plan's own is sure to be aligned for lanes.
        let buffer = &self.schedule.buffers[place.buffer];
        let is_whole = buffer.storage == Storage::Temporary
            && place.is_contiguous()
            && count(&place.shape) == buffer.ty.count();
        let mut shape = place.shape.clone();
        shape[place.rank() - 1] = shape[place.rank() - 1] / (4 / place.dtype.size() as i64);
        let buffer = if is_whole { place.buffer } else { self.dense_copy(&place).buffer };
        SymbolicPlace::dense(buffer, DType::I32, &shape)
    }

    /// Of lanes, or of bytes with dense rows, four of which go into a lane.
    pub(super) fn pack(&mut self, filters: &SymbolicPlace) -> SymbolicPlace {
        if !self.packed.contains_key(filters) {
            let (batch, columns, depth) =
                (filters.shape[0], filters.shape[1], count(&filters.shape[2..]));
            let from = self.reshaped(filters, &[batch, columns, depth]).transposed(&[0, 2, 1]);
            let (dtype, depth) = if filters.dtype == DType::I8 {
                (DType::I32, depth / 4)
            } else {
                (filters.dtype, depth)
            };
            let to = self.fresh(dtype, &[batch, depth, columns.div_ceil(MOST_LANES) * MOST_LANES]);
            self.step(StepKind::Pack, Work::Pack { from, to: to.clone() });
            self.packed.insert(filters.clone(), to);
        }
        self.packed[filters].clone()
    }
}
