//! Brings the source's outputs into the form that padded ones have.

use tosalize_dialects::nn::inverse;
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Scalar, Tensor as Dense};

use super::Legalized;
use crate::import::PaddedOutput;
use crate::{Tensor, Tensors};

/// Each of `padded` gets zeros up to the shape that it has in `found`, and its count. One that has
/// a count already is left as it is.
pub fn padded_like(
    mut expected: Tensors,
    found: &Tensors,
    Legalized { padded, channels_last, .. }: &Legalized,
) -> Tensors {
    for PaddedOutput { name, count, axes } in padded {
        let (Some(Tensor(data)), None) = (expected.get(name).cloned(), expected.get(count)) else {
            continue;
        };
        let (mut shape, full) = (data.shape().to_vec(), found[name].shape());
        if shape.len() != full.len() {
            continue;
        }
        let moved = inverse(&channels_last.order(shape.len()));
        let lengths =
            Dense::collect(DType::I32, &[axes.len()], axes.iter().map(|&axis| shape[moved[axis]]));
        axes.iter()
            .map(|&axis| moved[axis])
            .for_each(|axis| shape[axis] = shape[axis].max(full[axis]));
        let corner = View { shape: data.shape().into(), ..View::dense(&shape) };
        let mut values = vec![Scalar::Int(0); shape.iter().product()];
        data.scalars()
            .enumerate()
            .for_each(|(index, value)| values[corner.position(index)] = value);
        expected.insert(name.clone(), Tensor(Dense::collect(data.dtype(), &shape, values)));
        expected.insert(count.clone(), Tensor(lengths));
    }
    expected
}
