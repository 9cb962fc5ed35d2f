//! Pools without padding, since a device takes a long stride or a large kernel only in those.

use tosalize_dialects::nn::{Nn, Pooling, Span};
use tosalize_dialects::{Dim, Scalar};

use crate::Val;
use crate::passes::fit_shapes::concat;

/// The most pools that take the place of one.
const MOST_PARTS: usize = 1024;

pub fn without_padding<'b>(op: &Nn, x: Val<'b>) -> Option<Val<'b>> {
    let &Nn::Pool { kind, layout, ref window, zero_points } = op else { return None };
    window.iter().any(|span| span.before != 0 || span.after != 0).then_some(())?;
    let device = x.builder.target().device;
    let has_long_stride = window.iter().any(|span| span.stride > device.most_stride);
    let has_large_kernel = window.iter().any(|span| span.size > device.most_padded_average);
    let pool = |x: Val<'b>, window| x.then(Nn::Pool { kind, layout, window, zero_points });
    match kind {
        Pooling::Max if has_long_stride => {
            let lowest = Scalar::lowest(x.dtype());
            let pad = |x: Val<'b>, (span, axis): (&Span, usize)| {
                x.pad_axis(axis, span.before, span.after, lowest)
            };
            Some(pool(window.iter().zip(1..).fold(x, pad), window.iter().map(unpadded).collect()))
        }
        Pooling::RoundedAverage if has_long_stride || has_large_kernel => {
            let [rows, columns] = [parts(&window[0], x.dim(1))?, parts(&window[1], x.dim(2))?];
            let row = |row: &Part| {
                let pooled = |column: &Part| {
                    let read =
                        x.section(1, row.start, row.length).section(2, column.start, column.length);
                    pool(read, vec![row.span, column.span])
                };
                concat(&columns.iter().map(pooled).collect::<Vec<_>>(), 2)
            };
            (rows.len() * columns.len() <= MOST_PARTS)
                .then(|| concat(&rows.iter().map(row).collect::<Vec<_>>(), 1))
        }
        _ => None,
    }
}

fn unpadded(span: &Span) -> Span {
    Span { before: Dim::ZERO, after: Dim::ZERO, ..*span }
}

/// A section of an axis, and the windows over it.
struct Part {
    start: i64,
    length: i64,
    span: Span,
}

/// An average does not count its padding. So each window that reaches into it is a part with a
/// smaller kernel, and all the others are one part.
fn parts(span: &Span, length: Dim) -> Option<Vec<Part>> {
    let (count, length, before) = (span.output(length).int()?, length.int()?, span.before.int()?);
    let mut parts: Vec<Part> = Vec::new();
    for index in 0..count {
        let first = index * span.stride as i64 - before;
        let (start, end) = (first.max(0), (first + span.size as i64).min(length));
        let size = (end - start) as usize;
        let is_whole = size == span.size;
        match parts.last_mut().filter(|last| is_whole && last.span.size == size) {
            Some(last) => (last.length, last.span) = (end - last.start, unpadded(span)),
            None => parts.push(Part {
                start,
                length: end - start,
                span: Span { size, ..Span::default() },
            }),
        }
    }
    Some(parts)
}
