//! Pooling.

use tosalize_dialects::nn::{Layout, Pooling, Reduction, Span};
use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::with_ceil_mode;

use super::convolution::{spans, window};
use crate::import::node::Node;
use crate::import::rule::{Rule, many, one};

pub const RULES: &[Rule] = &[
    one("AveragePool", 1, |n| average_pool(n, n.x())),
    one("GlobalAveragePool", 1, |n| Ok(n.x_of_rank(2)?.mean(2..n.x().rank()))),
    one("GlobalLpPool", 2, |n| norm(n, |powers| Ok(powers.sum(2..powers.rank())))),
    one("GlobalMaxPool", 1, |n| Ok(n.x_of_rank(2)?.reduce(Reduction::Max, 2..n.x().rank()))),
    one("LpPool", 2, lp_pool),
    many("MaxPool", 1, max_pool),
    one("MaxUnpool", 9, max_unpool),
];

fn kernel(n: &Node) -> Result<Vec<usize>> {
    n.sizes("kernel_shape", n.need::<Vec<i64>>("kernel_shape")?.len())
}

/// The window with its own padding, and with what `ceil_mode` adds to that.
fn windows(n: &Node, x: Val) -> Result<[Vec<Span>; 2]> {
    let declared = window(n, x, &kernel(n)?)?;
    let ceil_mode = n.flag("ceil_mode", false);
    let whole =
        if ceil_mode { with_ceil_mode(&declared, x, Layout::Nchw) } else { declared.clone() };
    Ok([declared, whole])
}

pub fn average_pool<'b>(n: &Node<'_, 'b>, x: Val<'b>) -> Result<Val<'b>> {
    let [declared, whole] = windows(n, x)?;
    Ok(match n.flag("count_include_pad", false) {
        true => x.average_with_padding(Layout::Nchw, &whole, &declared),
        false => x.pool(Pooling::Average, Layout::Nchw, &whole),
    })
}

fn norm<'b>(n: &Node<'_, 'b>, sums: impl FnOnce(Val<'b>) -> Result<Val<'b>>) -> Result<Val<'b>> {
    let (x, p) = (n.x_of_rank(2)?, n.size("p", Some(2))?);
    Ok(sums(x.widened().abs().pow(p))?.pow(1.0 / p as f64).cast(x.dtype()))
}

fn lp_pool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [_, whole] = windows(n, n.x())?;
    let count: f64 = whole.iter().map(|span| span.size as f64).product();
    norm(n, |powers| Ok(powers.average_with_padding(Layout::Nchw, &whole, &whole) * count))
}

fn max_pool<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (x, [_, window], column_major) =
        (n.x(), windows(n, n.x())?, n.flag("storage_order", false));
    let maxima = x.pool(Pooling::Max, Layout::Nchw, &window);
    if !n.has_output(1) || maxima.is_poison() {
        return Ok(vec![maxima]);
    }
    let (mut found, rank) = (x.positions_of_maxima(maxima, Layout::Nchw, &window), x.rank());
    let number = |size: Dim| n.builder.dims(DType::I32, &[], &[size]);
    if column_major {
        let moved = |axis: usize| {
            found / number(x.count(axis + 1..rank)) % number(x.dim(axis)) * number(x.count(2..axis))
        };
        found = (3..rank).fold(moved(2), |sum, axis| sum + moved(axis));
    }
    let image = x.positions(0) * number(x.dim(1)) + x.positions(1);
    Ok(vec![maxima, (image * number(x.count(2..rank)) + found).cast(DType::I64)])
}

fn max_unpool<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([x, indices], window) = (n.inputs(), spans(n, &kernel(n)?)?);
    ensure!(x.rank() == window.len() + 2, "its kernel_shape does not suit {}", x.ty());
    let image = window.iter().zip(2..).map(|(span, axis)| span.transposed_output(x.dim(axis)));
    let inferred = [x.dim(0), x.dim(1)].into_iter().chain(image).collect();
    let shape = n.optional(2).map_or(Ok(inferred), |_| n.dims(2))?;
    ensure!(shape.len() == x.rank(), "its output_shape does not have the rank of {}", x.ty());
    let zeros = n.builder.full(x.dtype(), &shape, 0).flatten();
    Ok(zeros.scatter_along(0, indices.flatten(), x.flatten(), None).reshape(&shape))
}
