//! The bytes of constants in TOSA files: as in memory, except that i4 and i48 are packed.

use std::sync::mpsc;
use std::{io, thread};

use bytes::Bytes;
use tosalize_dialects::{Constant, DType, Listed, Result, Tensor, element_count, ensure};

const I48_BYTES: usize = 6;

fn length(dtype: DType, count: usize) -> usize {
    match dtype {
        DType::I4 => count.div_ceil(2),
        DType::I48 => count * I48_BYTES,
        _ => count * dtype.size(),
    }
}

pub fn encoded_length(constant: &Constant) -> usize {
    length(constant.dtype(), constant.len())
}

pub fn encode(constant: &Constant) -> impl Iterator<Item = Bytes> {
    let nibbles = |pair: &[u8]| pair[0] & 0xf | pair.get(1).map_or(0, |high| high << 4);
    constant.chunks().map(move |chunk| match constant.dtype() {
        DType::I4 => chunk.chunks(2).map(nibbles).collect(),
        DType::I48 => chunk.chunks(8).flat_map(|value| &value[..I48_BYTES]).copied().collect(),
        _ => chunk,
    })
}

/// Gives `consume` the chunks of all the constants in order. Another thread permutes and scales the
/// large ones meanwhile. A small or a stored one takes less time to encode than to hand over.
pub fn encode_ahead<'c>(
    constants: impl Iterator<Item = &'c Constant> + Clone + Send,
    consume: impl FnOnce(&mut dyn Iterator<Item = Bytes>) -> io::Result<()>,
) -> io::Result<()> {
    const CHUNKS_AHEAD: usize = 8;
    const SMALL_ELEMENTS: usize = 256;
    let is_slow = |constant: &Constant| !constant.is_stored() && constant.len() > SMALL_ELEMENTS;
    let (sender, receiver) = mpsc::sync_channel(CHUNKS_AHEAD);
    thread::scope(|scope| {
        let slow = constants.clone().filter(move |constant| is_slow(constant));
        // Each constant ends in a `None`.
        let produce = move || {
            slow.flat_map(|constant| encode(constant).map(Some).chain([None]))
                .try_for_each(|chunk| sender.send(chunk))
        };
        thread::Builder::new().spawn_scoped(scope, produce)?;
        let receiver = receiver;
        let chunks = |constant: &'c Constant| {
            let encoded_here = (!is_slow(constant)).then(|| encode(constant));
            let handed_over = is_slow(constant).then(|| receiver.iter().map_while(|chunk| chunk));
            encoded_here.into_iter().flatten().chain(handed_over.into_iter().flatten())
        };
        consume(&mut constants.flat_map(chunks))
    })
}

pub fn decode(dtype: DType, shape: &[usize], bytes: Bytes) -> Result<Constant> {
    let count = element_count(shape)?;
    let (needed, found) = (length(dtype, count), bytes.len());
    ensure!(needed <= found, "{dtype}{} needs {needed} bytes, and has {found}", Listed(shape));
    let bytes = bytes.slice(..needed);
    // Collecting wraps each value to its type, which extends the sign.
    let unpacked = match dtype {
        DType::I4 => {
            let nibbles = bytes.iter().flat_map(|&byte| [byte, byte >> 4]).take(count);
            Tensor::collect(dtype, shape, nibbles.map(i32::from))
        }
        DType::I48 => {
            let value = |bytes: &[u8]| bytes.iter().rfold(0, |high, &b| high << 8 | i64::from(b));
            Tensor::collect(dtype, shape, bytes.chunks(I48_BYTES).map(value))
        }
        DType::Bool if bytes.iter().any(|&byte| byte > 1) => {
            Tensor::collect(dtype, shape, bytes.iter().map(|&byte| byte != 0))
        }
        _ => return Constant::from_bytes(dtype, shape, bytes),
    };
    Ok(unpacked.into())
}
