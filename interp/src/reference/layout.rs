//! Kernels that move elements without looking at them.

use std::collections::HashSet;

use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Result, Scalar, Tensor, problem};

use super::Rules;

fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// A view of `input` that repeats each axis until it has the size in `shape`. It has two axes for
/// each of those.
pub fn tiling(input: &View, shape: &[usize]) -> View {
    let axes = || input.shape.iter().zip(shape);
    View {
        offset: input.offset,
        shape: axes().flat_map(|(&size, &tiled)| [tiled / size.max(1), size]).collect(),
        strides: input.strides.iter().flat_map(|&stride| [0, stride]).collect(),
    }
}

pub fn tile(input: &Tensor, shape: &[usize]) -> Tensor {
    input.viewed(&tiling(&View::dense(input.shape()), shape)).reshaped(shape)
}

pub fn concat(parts: &[Tensor], axis: usize, shape: &[usize]) -> Tensor {
    let rows = product(&shape[..axis]);
    Tensor::filled(parts[0].dtype(), shape, |mut out| {
        for (row, part) in (0..rows).flat_map(|row| parts.iter().map(move |part| (row, part))) {
            let length = part.bytes().len() / rows;
            let (head, rest) = out.split_at_mut(length);
            head.copy_from_slice(&part.bytes()[row * length..][..length]);
            out = rest;
        }
    })
}

pub fn pad(input: &Tensor, before: &[usize], value: Scalar, shape: &[usize]) -> Tensor {
    let (size, value) = (input.dtype().size(), Tensor::scalar(input.dtype(), value));
    let inside = (0..shape.len()).fold(View::dense(shape), |view, axis| {
        view.sliced(axis, before[axis], input.shape()[axis], 1)
    });
    let width = input.shape().last().map_or(1, |&width| width.max(1));
    Tensor::filled(input.dtype(), shape, |out| {
        View::dense(&[]).read(value.bytes(), size, 0, out);
        for (row, line) in input.bytes().chunks(width * size).enumerate() {
            out[inside.position(row * width) * size..][..line.len()].copy_from_slice(line);
        }
    })
}

#[inline]
pub fn checked_index(index: i32, count: usize) -> Result<usize> {
    let inside = usize::try_from(index).ok().filter(|&index| index < count);
    inside.ok_or_else(|| {
        problem!(Undefined, "the index {index} is out of range for an axis of size {count}")
    })
}

/// No axis is so long that an index into it needs 64 bits.
fn in_i32(indices: &Tensor) -> Result<Tensor> {
    let mut wide = (indices.dtype() != DType::I32).then(|| indices.scalars()).into_iter().flatten();
    match wide.find(|index| !DType::I32.holds(index.int())) {
        Some(index) => Err(problem!(Undefined, "the index {index} is out of range")),
        None if indices.dtype() == DType::I32 => Ok(indices.clone()),
        None => Ok(indices.cast(DType::I32)),
    }
}

pub fn gather(
    data: &Tensor,
    indices: &Tensor,
    axis: usize,
    batch: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let (count, block) =
        (data.shape()[axis], product(&data.shape()[axis + 1..]) * data.dtype().size());
    let (outer, width) = (product(&data.shape()[batch..axis]), product(&indices.shape()[batch..]));
    let indices = in_i32(indices)?;
    let indices = indices.elements::<i32>().iter().map(|&index| checked_index(index, count));
    let indices = indices.collect::<Result<Vec<_>>>()?;
    Ok(Tensor::filled(data.dtype(), shape, |out| {
        for (position, part) in out.chunks_mut(block.max(1)).enumerate() {
            let (row, column) = (position / width, position % width);
            let index = indices[row / outer * width + column];
            part.copy_from_slice(&data.bytes()[(row * count + index) * block..][..block]);
        }
    }))
}

pub fn scatter(operands: &[Tensor], rules: Rules) -> Result<Tensor> {
    let (data, indices, updates) = (&operands[0], &operands[1], &operands[2]);
    if rules == Rules::Checked {
        for row in in_i32(indices)?.elements::<i32>().chunks(indices.shape()[1].max(1)) {
            let mut seen = HashSet::new();
            if let Some(index) = row.iter().find(|&index| !seen.insert(index)) {
                rules.require(false, || format!("the index {index} is repeated"))?;
            }
        }
    }
    let mut outcome = Ok(());
    let result = Tensor::filled(data.dtype(), data.shape(), |out| {
        out.copy_from_slice(data.bytes());
        outcome = scatter_into(out, indices, updates);
    });
    outcome.map(|()| result)
}

/// Writes the updates `[N,W,C]` to the rows of `data`, which holds `[N,K,C]`.
pub fn scatter_into(data: &mut [u8], indices: &Tensor, updates: &Tensor) -> Result<()> {
    if updates.is_empty() {
        return Ok(());
    }
    let &[batches, width, channels] = updates.shape() else {
        unreachable!("the verifier has checked the rank")
    };
    let indices = in_i32(indices)?;
    let row_bytes = channels * updates.dtype().size();
    let count = data.len() / batches / row_bytes;
    let rows =
        indices.elements::<i32>().chunks(width).zip(updates.bytes().chunks(width * row_bytes));
    for (data, (indices, updates)) in data.chunks_mut(count * row_bytes).zip(rows) {
        for (&index, update) in indices.iter().zip(updates.chunks(row_bytes)) {
            data[checked_index(index, count)? * row_bytes..][..row_bytes].copy_from_slice(update);
        }
    }
    Ok(())
}
