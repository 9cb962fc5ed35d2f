//! Names the things that a failed download leaves in a file's place.

use bytes::Buf;
use prost::encoding::{WireType, decode_key, decode_varint};
use tosalize_dialects::{Diagnostic, ErrorKind, Result, problem};

pub const AGAIN: &str = "download or export it again";

/// For a file whose format has a header.
pub fn refuse_impostors(bytes: &[u8]) -> Result<()> {
    match bytes {
        [] => Err(problem!(Invalid, "the file is empty").remedy(AGAIN)),
        [0x1f, 0x8b, ..] => {
            Err(problem!(Invalid, "this is a gzip archive").remedy("unpack it first"))
        }
        _ => refuse_stand_ins(bytes),
    }
}

/// For raw weights too, which may be any bytes, but not by chance these.
pub fn refuse_stand_ins(bytes: &[u8]) -> Result<()> {
    let start = crate::io::files::without_byte_order_mark(&bytes[..bytes.len().min(512)]);
    let start = start.trim_ascii_start().to_ascii_lowercase();
    let tags = ["<!doctype", "<html", "<head", "<?xml"];
    if start.starts_with(b"version https://git-lfs") {
        let problem =
            problem!(Invalid, "this is a Git LFS pointer, not the file that it stands for");
        return Err(problem.remedy("run `git lfs pull`"));
    }
    if tags.iter().any(|tag| start.starts_with(tag.as_bytes())) {
        let problem = problem!(Invalid, "this is a saved web page (HTML)");
        return Err(problem.remedy("download the raw file that the page links to"));
    }
    Ok(())
}

pub const ONNX_GRAPH_FIELD: u32 = 7;

/// A field of a protobuf message.
pub struct Field {
    pub number: u32,
    pub wire_type: WireType,
    /// How much of it lies past the end of the file.
    missing_bytes: u64,
}

/// The outermost fields, for as long as they are numbers, strings and messages.
pub fn protobuf_fields(mut rest: &[u8]) -> impl Iterator<Item = Field> {
    std::iter::from_fn(move || {
        let ((number, wire_type), value) =
            (decode_key(&mut rest).ok()?, decode_varint(&mut rest).ok()?);
        let length = match wire_type {
            WireType::Varint => 0,
            WireType::LengthDelimited => value,
            _ => return None,
        };
        let missing_bytes = length.saturating_sub(rest.len() as u64);
        rest.advance((length - missing_bytes) as usize);
        Some(Field { number, wire_type, missing_bytes })
    })
}

/// A model's graph is nearly all of the file, and its length is stored in front of it.
pub fn refuse_cut_off_onnx(bytes: &[u8]) -> Result<()> {
    match protobuf_fields(bytes).last() {
        Some(Field { number: ONNX_GRAPH_FIELD, missing_bytes: missing @ 1.., .. }) => {
            Err(problem!(
                Invalid,
                "the ONNX file is truncated, as by a cut-off download: {missing} bytes are missing"
            )
            .remedy(AGAIN))
        }
        _ => Ok(()),
    }
}

/// Gives a file that cannot be parsed the likeliest remedy, unless a better one is known.
pub fn suspect(problem: Diagnostic) -> Diagnostic {
    match (problem.kind, &problem.remedy) {
        (ErrorKind::Invalid, None) => problem.remedy(AGAIN),
        _ => problem,
    }
}
