//! Operators that only move elements.

use tosalize_dialects::DType::I32;
use tosalize_dialects::tosa::Opcode::*;
use tosalize_dialects::{Dim, Tensor, Value};

use super::builder::Builder;
use super::operands::{axis, ints};

/// What the plan expresses with strides.
pub fn view(builder: &mut Builder, x: Value) -> Option<Value> {
    let shape = builder.shape(x);
    let rank = shape.len();
    let code = if rank == 0 {
        Reshape
    } else {
        builder.choices.pick(&[Reshape, Transpose, Slice, Reshape, Transpose, Slice, Reverse])
    };
    match code {
        Reshape if builder.tensor(x).len() == 1 && builder.choices.one_in(4) => {
            builder.reshaped(x, &[])
        }
        Reshape => {
            let [joined, split] = [(); 2].map(|()| 1 + builder.choices.below(5));
            let shape = builder.regrouped(shape, joined);
            let shape = builder.regrouped(shape, split);
            builder.reshaped(x, &shape)
        }
        Transpose => {
            let mut perm: Vec<_> = (0..rank).collect();
            (1..rank).for_each(|index| perm.swap(index, builder.choices.below(index + 1)));
            builder.op(Transpose, &[("perms", ints(&perm))], &[x])
        }
        Slice => {
            let (mut starts, mut sizes) = (vec![], vec![]);
            for dim in shape {
                let most_cut = builder.size_of(dim).div_ceil(2);
                let [before, after] = [(); 2].map(|()| match builder.choices.one_in(3) {
                    true => builder.choices.below(most_cut),
                    false => 0,
                });
                starts.push(before);
                sizes.push(dim - before - after);
            }
            let operands = [x, builder.dims(&starts), builder.dims(&sizes)];
            builder.op(Slice, &[], &operands)
        }
        _ => {
            let along = builder.choices.below(rank);
            builder.op(Reverse, &[axis(along)], &[x])
        }
    }
}

/// What the producers of its operands write into.
pub fn enlargement(builder: &mut Builder, x: Value) -> Option<Value> {
    let x = builder.with_rank(x, builder.shape(x).len().max(1))?;
    let (dtype, shape) = (builder.dtype(x), builder.shape(x));
    match builder.choices.pick(&[Concat, Concat, Pad, Tile]) {
        Concat => {
            let (along, mut parts) = (builder.any_axis(shape.len()), vec![x]);
            for _ in 0..builder.choices.pick(&[1, 1, 2, 0]) {
                let mut new_shape = shape.clone();
                new_shape[along] = (1 + builder.choices.below(9)).into();
                let part = builder.partner(dtype, &new_shape, |other| {
                    other.len() == shape.len()
                        && (0..shape.len()).all(|each| each == along || other[each] == shape[each])
                })?;
                parts.insert(builder.choices.below(parts.len() + 1), part);
            }
            builder.op(Concat, &[axis(along)], &parts)
        }
        Pad => {
            let pads: Vec<_> =
                (0..2 * shape.len()).map(|_| builder.choices.pick(&[0, 0, 0, 1, 2])).collect();
            let operands = [x, builder.dims(&pads), builder.single(dtype, 1)];
            builder.op(Pad, &[], &operands)
        }
        _ => {
            let multiples: Vec<_> =
                shape.iter().map(|_| builder.choices.pick(&[1, 1, 1, 2, 3])).collect();
            let multiples = builder.dims(&multiples);
            builder.op(Tile, &[], &[x, multiples])
        }
    }
}

pub fn indexing(builder: &mut Builder, x: Value) -> Option<Value> {
    if builder.choices.one_in(3) {
        return scatter(builder, x);
    }
    let x = builder.with_rank(x, 3)?;
    let (shape, count) = (builder.shape(x), builder.any_size());
    let last_row = builder.size_of(shape[1]) as i128 - 1;
    let indices = builder.operand_with(&[shape[0], count], |builder, sizes| {
        builder.tensor_between(I32, sizes, 0, last_row)
    })?;
    builder.op(Gather, &[], &[x, indices])
}

pub fn scatter(builder: &mut Builder, x: Value) -> Option<Value> {
    let x = builder.with_rank(x, 3)?;
    let shape = builder.shape(x);
    let rows = builder.size_of(shape[1]);
    let (first, count) = (builder.choices.below(rows), 1 + builder.choices.below(rows));
    let indices = builder.operand_with(&[shape[0], count.into()], |_, sizes| {
        // Within a batch, no index is repeated.
        Tensor::collect(I32, sizes, (0..sizes[0] * count).map(|index| (first + index) % rows))
    })?;
    let wanted = [shape[0], Dim::from(count), shape[2]];
    let updates = builder.partner(builder.dtype(x), &wanted, |other| other == wanted)?;
    builder.op(Scatter, &[], &[x, indices, updates])
}
