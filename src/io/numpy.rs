//! NumPy's `.npy` and `.npz`, with the types that NumPy lacks stored as Arm's tools store them.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Seek, Write};

use bytes::Bytes;
use npyz::{Endianness, NpyHeader, Order};
use tosalize_dialects::strided::View;
use tosalize_dialects::{
    Assignment, DType, Diagnostic, ErrorKind, Result, Setting, Tensor, bail, element_count, ensure,
    problem, remedy,
};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::io::downloads;

const MAGIC: &[u8] = b"\x93NUMPY";
const ZIP_MAGIC: &[u8] = b"PK";
const MOST_HEADER_BYTES: usize = 4096;

/// NumPy's type codes. A code is read as the first type that has it.
const CODES: [(&str, DType); 19] = [
    ("|b1", DType::Bool),
    ("|i1", DType::I8),
    ("<i2", DType::I16),
    ("<i4", DType::I32),
    ("<i8", DType::I64),
    ("|u1", DType::U8),
    ("<u2", DType::U16),
    ("<u4", DType::U32),
    ("<u8", DType::U64),
    ("<f2", DType::F16),
    ("<f4", DType::F32),
    ("<f8", DType::F64),
    ("<V2", DType::BF16),
    ("<V1", DType::F8E4M3),
    ("|u1", DType::F8E5M2),
    ("|i1", DType::I4),
    ("|u1", DType::U4),
    ("<i8", DType::I48),
    ("<i8", DType::Shape),
];

fn code(dtype: DType) -> &'static str {
    CODES.iter().find(|row| row.1 == dtype).map_or("", |row| row.0)
}

/// The type of a code, whatever its byte order.
fn dtype(code: &str) -> Option<DType> {
    CODES.iter().find(|row| row.0.get(1..) == code.get(1..)).map(|row| row.1)
}

/// The type that a tensor has after it is written and read again.
pub fn stored_as(element: DType) -> DType {
    dtype(code(element)).unwrap_or(element)
}

pub fn read_npy(file: impl Read) -> Result<Tensor> {
    Array::open(file)?.whole()
}

/// An array whose header has been read, and whose elements follow.
pub struct Array<R> {
    file: R,
    pub dtype: DType,
    pub shape: Vec<usize>,
    is_big_endian: bool,
    pub is_row_major: bool,
    bytes_read: usize,
}

impl<R: Read> Array<R> {
    pub fn open(mut file: R) -> Result<Array<R>> {
        let header = header(&mut file)?;
        let (dtype, order) = match header.dtype() {
            npyz::DType::Plain(code) => (dtype(&code.to_string()), code.endianness()),
            _ => (None, Endianness::Irrelevant),
        };
        let dtype = dtype.ok_or_else(|| {
            problem!(Unsupported, "the array's type {} is no tensor type", header.dtype().descr())
        })?;
        let shape = header.shape().iter().map(|&size| size as usize).collect();
        let (is_big_endian, is_row_major) = (order == Endianness::Big, header.order() == Order::C);
        Ok(Array { file, dtype, shape, is_big_endian, is_row_major, bytes_read: 0 })
    }

    /// As many of the next elements as fill a shape.
    pub fn next(&mut self, shape: &[usize]) -> Result<Tensor> {
        let size = self.dtype.size();
        let (needed, all) = (element_count(shape)? * size, element_count(&self.shape)? * size);
        let mut bytes = vec![];
        self.bytes_read += self.file.by_ref().take(needed as u64).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() == needed,
            "the array is cut off: it has {} of {all} bytes",
            self.bytes_read
        );
        // Reading to the end also makes an archive compare its checksum.
        let is_longer = self.bytes_read == all && self.file.read(&mut [0])? > 0;
        ensure!(!is_longer, "the array has more data than its shape holds");
        if self.is_big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        Tensor::from_bytes(self.dtype, shape, bytes.into())
    }

    pub fn whole(mut self) -> Result<Tensor> {
        let mut shape = self.shape.clone();
        if self.is_row_major {
            return self.next(&shape);
        }
        shape.reverse();
        let axes: Vec<_> = (0..shape.len()).rev().collect();
        Ok(self.next(&shape)?.viewed(&View::dense(&shape).transposed(&axes)))
    }
}

fn header(file: &mut impl Read) -> Result<NpyHeader> {
    let mut bytes = vec![];
    let mut read = |count: usize, bytes: &mut Vec<u8>| file.take(count as u64).read_to_end(bytes);
    read(MAGIC.len() + 2, &mut bytes)?;
    if bytes.starts_with(ZIP_MAGIC) {
        return Err(problem!(Invalid, "this is an .npz archive, not a single array")
            .remedy(remedy!["give it with ", Setting::Inputs]));
    }
    ensure!(bytes.starts_with(MAGIC), "this is no NumPy .npy array");
    let start = bytes.len();
    read(if bytes.get(MAGIC.len()) == Some(&1) { 2 } else { 4 }, &mut bytes)?;
    let length = bytes[start..].iter().rfold(0, |high, &byte| high << 8 | usize::from(byte));
    ensure!(length <= MOST_HEADER_BYTES, "the array's header is too long, at {length} bytes");
    let start = bytes.len();
    ensure!(read(length, &mut bytes)? == length, "the array's header is cut off");
    // npyz recurses on brackets and multiplies sizes unchecked, so it sees only a plain header.
    let text = String::from_utf8_lossy(&bytes[start..]);
    if text.matches(['(', '[', '{']).count() > 2 {
        bail!(Unsupported, "the array holds records, not numbers");
    }
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    element_count(&numbers.map(|digits| digits.parse().unwrap_or(usize::MAX)).collect::<Vec<_>>())
        .map_err(|_| problem!(Limit, "the array's shape is too large"))?;
    NpyHeader::from_reader(&bytes[..]).map_err(|error| {
        problem!(Invalid, "the array's header is damaged: {}", error.to_string().escape_debug())
    })
}

#[derive(Default)]
pub struct Archive {
    pub tensors: BTreeMap<String, Tensor>,
    /// For each array of strings, objects or records, why it is no tensor.
    pub left_out: Vec<Diagnostic>,
}

/// `file` reads the same as `bytes`.
pub fn open_npz<R: Read + Seek>(bytes: &Bytes, file: R) -> Result<ZipArchive<R>> {
    downloads::refuse_impostors(bytes)?;
    if !bytes.starts_with(ZIP_MAGIC) {
        let single = if bytes.starts_with(MAGIC) { "a single .npy array, " } else { "" };
        let problem = problem!(Invalid, "this is {single}not an .npz archive");
        return Err(problem
            .remedy(remedy!["give a .npy or .pb tensor a name, as with ", Assignment::Input]));
    }
    ZipArchive::new(file).map_err(unreadable)
}

pub fn unreadable(error: ZipError) -> Diagnostic {
    problem!(Invalid, "the .npz archive is cut off or damaged: {error}")
}

pub fn read_npz(bytes: Bytes) -> Result<Archive> {
    let mut archive = open_npz(&bytes, Cursor::new(bytes.clone()))?;
    let mut contents = Archive::default();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(unreadable)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        if let Some(name) = name.strip_suffix(".npy") {
            let about = |problem: Diagnostic| problem.about(format!("array {name:?}"));
            match read_npy(entry).map_err(about) {
                Ok(tensor) => _ = contents.tensors.insert(name.into(), tensor),
                Err(problem) if problem.kind == ErrorKind::Unsupported => {
                    contents.left_out.push(problem)
                }
                Err(problem) => return Err(problem),
            }
        }
    }
    Ok(contents)
}

/// The header is spelled exactly as NumPy spells it, since Arm's model and IREE read no other way.
pub fn write_npy(tensor: &Tensor, out: &mut dyn Write) -> io::Result<()> {
    const VERSION: [u8; 2] = [1, 0];
    const ALIGNMENT: usize = 64;
    let sizes: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
    let (code, comma) = (code(tensor.dtype()), if sizes.len() == 1 { "," } else { "" });
    let shape = sizes.join(", ");
    let fields =
        format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({shape}{comma}), }}");
    let start = MAGIC.len() + VERSION.len() + size_of::<u16>();
    let length = (start + fields.len() + 1).next_multiple_of(ALIGNMENT) - start;
    out.write_all(
        &[MAGIC, &VERSION, &u16::try_from(length).map_err(io::Error::other)?.to_le_bytes()]
            .concat(),
    )?;
    writeln!(out, "{fields:width$}", width = length - 1)?;
    out.write_all(tensor.bytes())
}

pub fn write_npz<'t>(
    tensors: impl Iterator<Item = (&'t str, &'t Tensor)>,
    out: &mut dyn Write,
) -> Result<()> {
    const SUFFIX: &str = ".npy";
    let mut archive = ZipWriter::new_stream(out);
    for (name, tensor) in tensors {
        if name.len() + SUFFIX.len() > u16::MAX.into() || name.contains('\0') {
            bail!(Unsupported, "an .npz archive cannot hold the name {name:?}");
        }
        let options = SimpleFileOptions::DEFAULT
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.bytes().len() > i32::MAX as usize);
        archive.start_file(format!("{name}{SUFFIX}"), options).map_err(io::Error::from)?;
        write_npy(tensor, &mut archive)?;
    }
    archive.finish().map_err(io::Error::from)?;
    Ok(())
}
