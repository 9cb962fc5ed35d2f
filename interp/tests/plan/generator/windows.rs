//! Reductions, pools, RESIZE and the Fourier transforms.

use tosalize_dialects::DType::{F32, I32};
use tosalize_dialects::Value;
use tosalize_dialects::tosa::Opcode::*;
use tosalize_dialects::tosa::{Attr, choice};

use super::builder::Builder;
use super::operands::{axis, ints};

pub fn reduction(builder: &mut Builder, x: Value) -> Option<Value> {
    let codes =
        [ReduceSum, ReduceSum, ReduceMax, ReduceMin, ReduceProduct, ReduceAll, ReduceAny, ArgMax];
    let code = builder.choices.pick(&codes);
    let dtype = builder.any_mode(code, x)[0];
    let x = builder.converted(x, dtype)?;
    let rank = builder.shape(x).len().max(1);
    let x = builder.with_rank(x, rank)?;
    let x = match code {
        ReduceSum => builder.summable(x)?,
        ReduceProduct => builder.whole(x, 1.0)?,
        _ => x,
    };
    let attrs = [axis(builder.any_axis(rank)), builder.any_nan_mode()];
    let total = builder.typed(if code == ArgMax { I32 } else { dtype }, code, &attrs, &[x])?;
    if code != ArgMax && builder.choices.one_in(2) {
        // As in a softmax or a norm, whose loop goes back from the rows to the elements.
        return builder.op(Sub, &[], &[x, total]).or(Some(total));
    }
    Some(total)
}

pub fn resampling(builder: &mut Builder, x: Value) -> Option<Value> {
    match builder.choices.below(8) {
        0..=4 => pool(builder, x),
        5..=6 => resize(builder, x),
        _ => fourier(builder, x),
    }
}

fn pool(builder: &mut Builder, x: Value) -> Option<Value> {
    let code = builder.choices.pick(&[MaxPool2d, AvgPool2d]);
    let mode = builder.any_mode(code, x);
    let x = builder.converted(x, mode[0])?;
    let x = builder.with_rank(x, 4)?;
    let (mut kernel, mut strides, mut pad) = (vec![], vec![], vec![]);
    for image_axis in [1, 2] {
        let size = builder.tensor(x).shape()[image_axis];
        let taps = 1 + builder.choices.below(5);
        let (stride, before) = (1 + builder.choices.below(taps), builder.choices.below(taps));
        let travel = (before + size).saturating_sub(taps).next_multiple_of(stride);
        kernel.push(taps);
        strides.push(stride);
        pad.extend([before, travel + taps - size - before]);
    }
    builder.spend(builder.tensor(x).len() * kernel[0] * kernel[1])?;
    let attrs = [
        ("kernel", ints(&kernel)),
        ("stride", ints(&strides)),
        ("pad", ints(&pad)),
        ("acc_type", Attr::DType(mode[mode.len() - 1])),
        builder.any_nan_mode(),
    ];
    if code == MaxPool2d {
        return builder.op(code, &attrs, &[x]);
    }
    let operands = [builder.summable(x)?, builder.zero_point(mode[0]), builder.zero_point(mode[0])];
    builder.op(code, &attrs, &operands)
}

fn resize(builder: &mut Builder, x: Value) -> Option<Value> {
    let mode = builder.any_mode(Resize, x);
    let x = builder.converted(x, mode[0])?;
    let mut x = builder.with_rank(x, 4)?;
    let blends_floats = mode[0].is_float() && builder.choices.one_in(2);
    if blends_floats {
        x = builder.whole(x, 4.0)?;
    }
    let (mut scale, mut offsets, mut borders) = (vec![], vec![], vec![]);
    for image_axis in [1, 2] {
        // Only a power of two gives floats exact weights.
        let numerator: i64 =
            builder.choices.pick(if blends_floats { &[1, 2, 4] } else { &[1, 2, 3, 4, 7] });
        let denominator: i64 = builder.choices.pick(&[1, 2, 3, 5]);
        let offset = builder.choices.pick(&[0, -1, 1, -numerator]);
        let last = builder.tensor(x).shape()[image_axis] as i64 - 1;
        let most_border = builder.choices.pick(&[0, numerator - 1]);
        let excess = (last * numerator - offset + most_border).rem_euclid(denominator);
        scale.extend([numerator, denominator]);
        offsets.push(offset);
        borders.push(most_border - excess);
    }
    let is_bilinear = blends_floats || mode[0] != mode[1];
    let kind = if is_bilinear { choice::RESIZE_BILINEAR } else { choice::RESIZE_NEAREST };
    let operands = [x, builder.dims(&scale), builder.dims(&offsets), builder.dims(&borders)];
    builder.typed(mode[1], Resize, &[("mode", Attr::Choice(kind))], &operands)
}

/// Both engines use the reference kernel, but it is one that has two results.
fn fourier(builder: &mut Builder, x: Value) -> Option<Value> {
    let x = builder.converted(x, F32)?;
    let x = builder.with_rank(x, 3)?;
    let mut shape = builder.shape(x);
    for size in &mut shape[1..] {
        *size = (1usize << builder.size_of(*size).min(16).ilog2()).into();
    }
    let operands = [x, builder.dims(&[0; 3]), builder.dims(&shape)];
    let x = builder.op(Slice, &[], &operands)?;
    match builder.choices.one_in(2) {
        true => builder.op(RFFT2d, &[], &[x]),
        false => builder.op(FFT2d, &[], &[x, x]),
    }
}
