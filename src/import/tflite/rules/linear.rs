//! Matrix products.

use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;

use super::super::kernels::products::{self, Filters};
use super::operands::{
    activated, filters, float, integer_bias, need_quantized, optional_weights, quantized,
    real_weights, result_dtype, result_encoding, stored,
};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;

pub const RULES: &[Rule] =
    &[one("BATCH_MATMUL", batch_matmul), one("FULLY_CONNECTED", fully_connected)];

fn batch_matmul<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    ensure!(n.x().rank().min(n.input(1).rank()) >= 2, "its operands must be matrices");
    let rank = n.x().rank().max(n.input(1).rank());
    let turned = |x: Val<'b>, flag| if n.flag(flag, false) { x.transposed() } else { x };
    if result_dtype(n, 0)? == DType::I32 {
        // LiteRT multiplies the integers as they are stored.
        let [a, b] = [(0, "adj_x"), (1, "adj_y")].map(|(index, flag)| turned(n.input(index), flag));
        return Ok(a.with_rank(rank).matmul_around([0; 2], b));
    }
    let Some(a) = quantized(n, 0)? else {
        let b = real_weights(n, 1, float(n, 0)?.dtype())?;
        return Ok(turned(n.x(), "adj_x").matmul(turned(b, "adj_y")));
    };
    let [a, b] = [(a, "adj_x"), (need_quantized(n, 1)?, "adj_y")]
        .map(|(x, flag)| x.with(turned(x.q, flag).with_rank(rank)));
    let to = result_encoding(n)?;
    stored(n, to, products::matrix_product(a, b, to))
}

fn fully_connected<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, weights] = n.inputs();
    ensure!(
        weights.rank() == 2 && weights.dim(1) != 0,
        "its weights are {}, and must be a matrix",
        weights.ty()
    );
    let rows = |x: Val<'b>| match n.flag("keep_num_dims", false) {
        true => Ok(x),
        false => x.reshape_inferring(&[Dim::from(-1), weights.dim(1)]),
    };
    let is_shuffled =
        n.choice("weights_format", &[("DEFAULT", false), ("SHUFFLED4x16INT8", true)])?;
    let Some(input) = quantized(n, 0)? else {
        ensure!(!is_shuffled, "only weights of u8 can be shuffled");
        let product = rows(float(n, 0)?)?.matmul(real_weights(n, 1, x.dtype())?.transposed());
        return activated(
            n,
            optional_weights(n, 2)?.map_or(product, |bias| product + bias.flatten()),
        );
    };
    let (weights, to) = (filters(n, 1, &[0, 1])?, result_encoding(n)?);
    let (input, bias) = (input.with(rows(input.q)?), integer_bias(n, 2, input)?);
    let y = match is_shuffled {
        true => {
            products::fully_connected_shuffled((input, &unshuffled(weights, n.input(1)), bias), to)
        }
        false => products::fully_connected((input, &weights, bias), to),
    };
    stored(n, to, y)
}

/// The file has blocks of 4 rows and 16 columns, whose bytes have their top bit flipped.
fn unshuffled<'b>(filters: Filters<'b>, stored: Val<'b>) -> Filters<'b> {
    let blocks = [stored.dim(0) / 4, stored.dim(1) / 16, 4.into(), 16.into()];
    let q = stored.cast(DType::I8).reshape(&blocks).move_axis(2, 1).reshape(&stored.shape());
    Filters { q, ..filters }
}
