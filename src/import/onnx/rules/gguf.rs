//! DequantizePacked, whose formats are the blocks of GGUF files. The codes stay packed in the graph.

use std::ops::Range;

use tosalize_dialects::{DType, Dim, Result, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Packed;

use super::dtype_or;
use crate::import::node::Node;
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[one("DequantizePacked", 29, dequantize)
    .note("Not the formats with a grid of codes: `iq1_*`, `iq2_*` and `iq3_*`.")];

/// The bytes of all blocks, one to a row. Every field that is read from them is f32, with a row
/// for each block.
#[derive(Clone, Copy)]
struct Blocks<'b>(Val<'b>);

struct Format {
    name: &'static str,
    elements: usize,
    bytes: usize,
    decode: for<'b> fn(Blocks<'b>) -> Val<'b>,
}

const fn format(
    name: &'static str,
    elements: usize,
    bytes: usize,
    decode: for<'b> fn(Blocks<'b>) -> Val<'b>,
) -> Format {
    Format { name, elements, bytes, decode }
}

const NON_LINEAR: [i32; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of a 4-bit float.
const DOUBLED_FP4: [i32; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

const FORMATS: &[Format] = &[
    format("q1_0", 128, 18, |x| (x.codes(2..18, 1, 1) * 2 - 1) * x.half(0)),
    format("q2_0", 64, 18, |x| (x.codes(2..18, 2, 1) - 1) * x.half(0)),
    format("q4_0", 32, 18, |x| (x.codes(2..18, 4, 16) - 8) * x.half(0)),
    format("q4_1", 32, 20, |x| x.codes(4..20, 4, 16) * x.half(0) + x.half(2)),
    format("q5_0", 32, 22, |x| (x.codes(6..22, 4, 16) + x.codes(2..6, 1, 1) * 16 - 16) * x.half(0)),
    format("q5_1", 32, 24, |x| {
        (x.codes(8..24, 4, 16) + x.codes(4..8, 1, 1) * 16) * x.half(0) + x.half(2)
    }),
    format("q8_0", 32, 34, |x| x.signed(2..34) * x.half(0)),
    format("q8_1", 32, 36, |x| x.signed(4..36) * x.half(0)),
    format("q2_k", 256, 84, |x| {
        let [scales, offsets] = x.codes(0..16, 4, 16).chunks(1);
        in_parts(x.codes(16..80, 2, 32), scales * x.half(80), Some(offsets * x.half(82)))
    }),
    format("q3_k", 256, 110, |x| {
        let scales = x.codes(96..104, 4, 8) + x.codes(104..108, 2, 4) * 16 - 32;
        in_parts(x.codes(32..96, 2, 32) + x.codes(0..32, 1, 32) * 4 - 4, scales * x.half(108), None)
    }),
    format("q4_k", 256, 144, |x| x.with_six_bit_scales(x.codes(16..144, 4, 32))),
    format("q5_k", 256, 176, |x| {
        x.with_six_bit_scales(x.codes(48..176, 4, 32) + x.codes(16..48, 1, 32) * 16)
    }),
    format("q6_k", 256, 210, |x| {
        let codes = x.codes(0..128, 4, 64) + x.codes(128..192, 2, 32) * 16 - 32;
        in_parts(codes, x.signed(192..208) * x.half(208), None)
    }),
    format("q8_k", 256, 292, |x| {
        x.signed(4..260) * x.bytes(0..4).bit_cast_regrouping(DType::F32).unsqueeze(1)
    }),
    format("iq4_nl", 32, 18, |x| looked_up(x.codes(2..18, 4, 16), NON_LINEAR) * x.half(0)),
    format("iq4_xs", 256, 136, |x| {
        let scales = x.codes(4..8, 4, 1) + x.codes(2..4, 2, 1) * 16 - 32;
        in_parts(looked_up(x.codes(8..136, 4, 16), NON_LINEAR), scales * x.half(0), None)
    }),
    format("tq1_0", 256, 54, |x| {
        let trits = [x.trits(0..32, 5), x.trits(32..48, 5), x.trits(48..52, 4)];
        (x.0.builder.concat(&trits, 1) - 1) * x.half(52)
    }),
    format("tq2_0", 256, 66, |x| (x.codes(0..64, 2, 32) - 1) * x.half(64)),
    format("mxfp4", 32, 17, |x| {
        let scales = x.byte_table(0..1, |exponent| 2f64.powi(exponent - 128));
        looked_up(x.codes(1..17, 4, 16), DOUBLED_FP4) * scales
    }),
    format("nvfp4", 64, 36, |x| {
        in_parts(
            looked_up(x.codes(4..36, 4, 8), DOUBLED_FP4),
            x.byte_table(0..4, half_of_e4m3),
            None,
        )
    }),
];

fn dequantize<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let name: &str = n.need("format")?;
    let format = FORMATS
        .iter()
        .find(|format| name.strip_prefix("gguf:") == Some(format.name))
        .ok_or_else(|| {
            problem!(Unsupported, "the format {name:?} is not supported")
                .remedy("quantize the weights to another, such as q4_k or q8_0")
        })?;
    let shape: Vec<_> = n.need::<Vec<usize>>("shape")?.into_iter().map(Dim::from).collect();
    let (x, blocks) = (n.x(), shape.iter().copied().product::<Dim>() / format.elements);
    ensure!(
        x.dtype() == DType::U8 && shape.last().is_some_and(|&row| row % format.elements == 0),
        "it needs bytes, and rows that are whole blocks of {}",
        format.elements
    );
    let decoded = (format.decode)(Blocks(x.reshape(&[blocks, format.bytes.into()])));
    Ok(decoded.reshape(&shape).cast(dtype_or(n, "output_dtype", DType::F32)?))
}

impl<'b> Blocks<'b> {
    fn bytes(self, range: Range<usize>) -> Val<'b> {
        self.0.section(1, range.start, range.len())
    }

    fn half(self, at: usize) -> Val<'b> {
        self.bytes(at..at + 2).bit_cast_regrouping(DType::F16).cast(DType::F32).unsqueeze(1)
    }

    fn unsigned(self, range: Range<usize>) -> Val<'b> {
        Packed::whole(self.bytes(range), 8).codes()
    }

    fn signed(self, range: Range<usize>) -> Val<'b> {
        Packed::whole(self.bytes(range) ^ 128, 8).codes().cast(DType::F32) - 128
    }

    /// Each run of bytes gives the lowest code of each byte, then the next of each, and so on.
    fn codes(self, range: Range<usize>, bits: u32, run: usize) -> Val<'b> {
        let (b, runs) = (self.0.builder, range.len() / run);
        let mut codes = Packed::whole(self.bytes(range), bits.max(2)).codes();
        if bits == 1 {
            codes = b.stack(&[codes & 1, codes >> 1], 2).merge(1..3);
        }
        let by_byte = codes.regroup(1..2, &[runs, run, 8 / bits as usize].map(Dim::from));
        by_byte.transposed().merge(1..4).cast(DType::F32)
    }

    /// A byte is a fraction whose leading digits in base 3 are the codes.
    fn trits(self, range: Range<usize>, count: u32) -> Val<'b> {
        let powers = self.0.builder.vector(DType::I32, (0..count).map(|digit| 3i32.pow(digit)));
        let shifted = (self.unsigned(range).unsqueeze(1) * powers.unsqueeze(1)) & 255;
        ((shifted * 3) >> 8).merge(1..3).cast(DType::F32)
    }

    fn byte_table(self, range: Range<usize>, value: impl Fn(i32) -> f64) -> Val<'b> {
        self.0
            .builder
            .vector(DType::F32, (0..256).map(value))
            .take(0, self.bytes(range).cast(DType::I32))
    }

    /// Twelve bytes hold eight scales and eight offsets. The last four of each have their low bits
    /// in the last bytes, and their high bits above the first four.
    fn with_six_bit_scales(self, codes: Val<'b>) -> Val<'b> {
        let [scales, offsets, low] = self.bytes(4..16).cast(DType::I32).chunks(1);
        let all = |first: Val<'b>, low: Val<'b>| {
            first.builder.concat(&[first & 63, low | ((first >> 6) << 4)], 1).cast(DType::F32)
        };
        in_parts(
            codes,
            all(scales, low & 15) * self.half(0),
            Some(all(offsets, low >> 4) * self.half(2)),
        )
    }
}

/// For a block whose equal parts each have a scale, and perhaps an offset to take off.
fn in_parts<'b>(codes: Val<'b>, scales: Val<'b>, offsets: Option<Val<'b>>) -> Val<'b> {
    let scaled =
        codes.regroup(1..2, &[scales.dim(1), codes.dim(1) / scales.dim(1)]) * scales.unsqueeze(2);
    offsets.map_or(scaled, |offsets| scaled - offsets.unsqueeze(2))
}

fn looked_up(codes: Val, table: [i32; 16]) -> Val {
    codes.builder.vector(DType::F32, table).take(0, codes.cast(DType::I32))
}

/// The sign is ignored, and the positive NaN is 0.
fn half_of_e4m3(bits: i32) -> f64 {
    let (exponent, fraction) = (bits >> 3 & 15, f64::from(bits & 7) / 8.0);
    match exponent {
        _ if bits == 127 => 0.0,
        0 => fraction * 2f64.powi(-7),
        _ => (1.0 + fraction) * 2f64.powi(exponent - 8),
    }
}
