//! Weights of 2, 4 or 8 bits that stay packed in bytes, with a scale for each block of them.
//!
//! The execution plan knows what [`Val::scaled_in_blocks`] becomes in TOSA, and multiplies from the
//! bytes: a change to that formula needs one in its `packed_weights`.

use tosalize_dialects::nn::{Nn, inverse};
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{Constant, DType, Dim, Tensor};
use tosalize_interp::fold::evaluate;

use crate::Val;

/// Unsigned codes, several to a byte along the last axis, the lowest bits first.
#[derive(Clone, Copy)]
pub struct Packed<'b> {
    pub bytes: Val<'b>,
    pub bits: u32,
    /// How many codes of a row count. The rest only fill its last byte.
    pub length: Dim,
    /// What was added to signed integers to make them codes.
    pub offset: i32,
}

impl<'b> Packed<'b> {
    /// With every bit of the bytes in use.
    pub fn whole(bytes: Val<'b>, bits: u32) -> Packed<'b> {
        let length = bytes.dim(bytes.rank().saturating_sub(1)) * i64::from(8 / bits);
        Packed { bytes, bits, length, offset: 0 }
    }

    /// Packs a constant of 4 or 8-bit integers, in as few bits as its values take.
    pub fn of(integers: Val<'b>) -> Option<Packed<'b>> {
        let is_narrow = |all: &Constant| all.dtype().is_integer() && all.dtype().size() == 1;
        let tensor = integers.constant().filter(is_narrow)?.tensor();
        let (&length, outer) = tensor.shape().split_last().filter(|_| !tensor.is_empty())?;
        let offset = |bits: u32| if tensor.dtype().is_unsigned() { 0 } else { 1u8 << (bits - 1) };
        let fits = |&bits: &u32| {
            tensor.bytes().iter().all(|byte| byte.wrapping_add(offset(bits)) >> bits == 0)
        };
        let bits = [2, 4].into_iter().find(fits).unwrap_or(8);
        let (per_byte, offset) = (8 / bits as usize, offset(bits));
        let byte = |values: &[u8]| {
            let codes = values.iter().zip((0..8).step_by(bits as usize));
            codes.fold(0, |byte, (value, at)| byte | value.wrapping_add(offset) << at)
        };
        let bytes = tensor.bytes().chunks(length).flat_map(|row| row.chunks(per_byte).map(byte));
        let shape = [outer, &[length.div_ceil(per_byte)]].concat();
        let bytes = integers.builder.constant(Tensor::from_vec(DType::U8, &shape, bytes.collect()));
        Some(Packed { bytes, bits, length: length.into(), offset: offset.into() })
    }

    /// In i8, or in i32 at 8 bits. Only a target with integers can unpack them in a run.
    pub fn codes(self) -> Val<'b> {
        let mut codes = self.bytes.cast(DType::I8).then(Nn::Unpack { bits: self.bits });
        if !codes.builder.target().has(Feature::ProInt) {
            codes = codes.unpacked_now();
            codes.builder.note("its narrow weights are written as floats, since only the profile pro-int can unpack them");
        }
        codes.section(codes.rank().saturating_sub(1), 0, self.length)
    }

    /// The codes at these i32 indices of an axis. Only those are unpacked, if they are whole bytes.
    pub fn take(self, axis: usize, indices: Val<'b>) -> Val<'b> {
        match axis + 1 == self.bytes.rank() {
            true => self.codes().take(axis, indices),
            false => {
                Packed { bytes: self.bytes.cast(DType::I8).take(axis, indices), ..self }.codes()
            }
        }
    }
}

impl<'b> Val<'b> {
    /// As a constant, if these are the codes of constant bytes.
    pub fn unpacked_now(self) -> Val<'b> {
        let codes =
            self.produced_by(|op| matches!(op, Nn::Unpack { .. })).and_then(|(op, bytes)| {
                evaluate(&op, &[bytes[0].constant()?.tensor()], &self.ty())?.ok()
            });
        codes.map_or(self, |codes| self.builder.constant(codes))
    }

    /// `(self − zero) · scale` in the type of the scales. The last axis is one block, along which
    /// the scales and the zero points have size one.
    pub fn scaled_in_blocks(self, scales: Val<'b>, zero_points: Val<'b>) -> Val<'b> {
        (self.cast(scales.dtype()) - zero_points.cast(scales.dtype())) * scales
    }

    /// As [`Val::dequantize`], but the integers stay packed. They must be a constant of 4 or 8 bits.
    pub fn dequantize_packed(self, scale: Val<'b>, zero_point: Val<'b>) -> Option<Val<'b>> {
        let parameters = [scale, zero_point].map(|each| each.with_rank(self.rank()));
        let varies = |axis: &usize| parameters.iter().any(|each| each.dim(*axis) != 1);
        let (outer, inner): (Vec<_>, Vec<_>) = (0..self.rank()).partition(varies);
        let perm = [&outer[..], &inner].concat();
        let in_blocks = |x: Val<'b>| x.transpose(&perm).merge(outer.len()..perm.len());
        let packed = Packed::of(in_blocks(self))?;
        let [scale, zero_point] = parameters.map(in_blocks);
        let real =
            packed.codes().scaled_in_blocks(scale, zero_point.cast(DType::I32) + packed.offset);
        Some(real.reshape(&self.transpose(&perm).shape()).transpose(&inverse(&perm)))
    }
}
