//! Sparse tensors. Some axes are cut into blocks, all are put in some order, and each is then stored
//! either whole or as compressed rows.

use tosalize_dialects::nn::is_permutation;
use tosalize_dialects::{Result, Tensor, Type, check_memory, ensure, problem};

use crate::io::flatbuffer_tables::Table;

/// One axis, in the order of storage.
struct Level {
    size: usize,
    /// The distance in the dense tensor from one index to the next.
    stride: usize,
    compressed: Option<Compressed>,
}

/// Row `r` has the entries `indices[starts[r]..starts[r + 1]]`.
struct Compressed {
    starts: Vec<usize>,
    indices: Vec<usize>,
}

pub fn dense(sparsity: Table, values: &Tensor, shape: &[usize]) -> Result<Tensor> {
    check_memory(&Type::fixed(values.dtype(), shape))?;
    let damaged = || problem!(Invalid, "its sparse form does not suit its shape and its data");
    let positions = levels(sparsity, shape)?.and_then(|levels| positions(&levels, values.len()));
    let positions = positions.ok_or_else(damaged)?;
    let size = values.dtype().size();
    Ok(Tensor::filled(values.dtype(), shape, |out| {
        for (position, value) in positions.into_iter().zip(values.bytes().chunks(size)) {
            out[position * size..][..size].copy_from_slice(value);
        }
    }))
}

fn levels(sparsity: Table, shape: &[usize]) -> Result<Option<Vec<Level>>> {
    const MOST_LEVELS: usize = 16;
    let unsigned = |all: Vec<i32>| all.into_iter().map(|each| each as usize).collect::<Vec<_>>();
    let (order, blocked_axes) = (unsigned(sparsity.ints(0)?), unsigned(sparsity.ints(1)?));
    let stored = sparsity.tables(2, |level| Ok((level.u32(1)? as usize, compressed(level)?)))?;
    let count = shape.len() + blocked_axes.len();
    if count > MOST_LEVELS || stored.len() != count || !is_permutation(&order, count) {
        return Ok(None);
    }
    // Each axis with its stride, and then the axes within a block.
    let mut axes: Vec<_> =
        (0..shape.len()).map(|axis| (shape[axis], shape[axis + 1..].iter().product())).collect();
    for (index, &axis) in blocked_axes.iter().enumerate() {
        let level = order.iter().position(|&each| each == shape.len() + index);
        let block = level.map_or(0, |level| stored[level].0);
        match axes.get(axis) {
            Some(&(size, stride)) if block > 0 && size >= block && size % block == 0 => {
                axes[axis] = (size / block, stride * block);
                axes.push((block, stride));
            }
            _ => return Ok(None),
        }
    }
    let level = |(&axis, (_, compressed)): (&usize, (usize, _))| {
        let (size, stride) = axes[axis];
        Level { size, stride, compressed }
    };
    Ok(Some(order.iter().zip(stored).map(level).collect()))
}

fn compressed(level: Table) -> Result<Option<Compressed>> {
    let numbers = |kind: u16| -> Result<Vec<usize>> {
        let Some(vector) = level.table(kind + 1)? else { return Ok(vec![]) };
        Ok(match level.byte(kind)? {
            1 => vector.scalars(0)?.map(|bytes| u32::from_le_bytes(bytes) as usize).collect(),
            2 => vector.scalars(0)?.map(|bytes| u16::from_le_bytes(bytes).into()).collect(),
            _ => vector.scalars(0)?.map(|[byte]| byte.into()).collect(),
        })
    };
    let format = level.byte(0)?;
    ensure!(format <= 1, "its sparse format {format} is not known");
    Ok(if format == 0 {
        None
    } else {
        Some(Compressed { starts: numbers(2)?, indices: numbers(4)? })
    })
}

/// Where each stored value lies in the dense tensor, unless there are more than `count`.
fn positions(levels: &[Level], count: usize) -> Option<Vec<usize>> {
    levels.iter().enumerate().try_fold(
        vec![0],
        |rows, (index, Level { size, stride, compressed })| {
            // The next compressed level has a start for each row, or else there is a value for each.
            let next = levels[index + 1..].iter().find_map(|level| level.compressed.as_ref());
            let most = next.map_or(count, |next| next.starts.len());
            let mut inner = vec![];
            for (row, &start) in rows.iter().enumerate() {
                let Some(Compressed { starts, indices }) = compressed else {
                    (inner.len() + size <= most).then_some(())?;
                    inner.extend((0..*size).map(|index| start + index * stride));
                    continue;
                };
                let entries = indices.get(*starts.get(row)?..*starts.get(row + 1)?)?;
                (entries.len() <= *size && entries.iter().all(|index| index < size))
                    .then_some(())?;
                (inner.len() + entries.len() <= most).then_some(())?;
                inner.extend(entries.iter().map(|index| start + index * stride));
            }
            Some(inner)
        },
    )
}
