//! Operators that make tensors, or that move their elements. Quantized ones move as they are stored.

use tosalize_dialects::{DType, Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas;

use super::super::kernels::arithmetic::as_part;
use super::operands::{
    check_no_activation, check_same_encoding, in_file_type, need_quantized, result_dtype,
    result_encoding, result_zero, scales_of,
};
use super::{as_tensorflow, result_of};
use crate::import::model::Scales;
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{many, one};
use crate::import::shared::{BOUNDED, block_margins, gather, pairs, strided_slice};

pub const RULES: &[Rule] = &[
    as_tensorflow("BATCH_TO_SPACE_ND", "BatchToSpaceND"),
    as_tensorflow("BROADCAST_ARGS", "BroadcastArgs"),
    as_tensorflow("BROADCAST_TO", "BroadcastTo"),
    one("CONCATENATION", concatenation),
    as_tensorflow("DEPTH_TO_SPACE", "DepthToSpace"),
    as_tensorflow("DYNAMIC_UPDATE_SLICE", "XlaDynamicUpdateSlice"),
    one("EMBEDDING_LOOKUP", embedding),
    as_tensorflow("EXPAND_DIMS", "ExpandDims"),
    as_tensorflow("FILL", "Fill"),
    one("GATHER", |n| gather(n, n.axis("axis", 0, n.x().rank())?)),
    as_tensorflow("GATHER_ND", "GatherNd"),
    many("HASHTABLE_LOOKUP", look_up_keys),
    one("MATRIX_DIAG", |n| {
        let (x, last) = (n.x_of_rank(1)?, n.x().rank().saturating_sub(1));
        let rows = x.unsqueeze(last + 1).stretch(last + 1, x.dim(last));
        Ok(rows.diagonal_offsets().equal(0).select(rows, 0))
    }),
    one("MATRIX_SET_DIAG", |n| Ok(n.x_of_rank(2)?.with_diagonal(n.input(1)))),
    as_tensorflow("MIRROR_PAD", "MirrorPad"),
    as_tensorflow("ONE_HOT", "OneHot"),
    as_tensorflow("PACK", "Pack"),
    one("PAD", pad),
    one("PADV2", pad),
    as_tensorflow("RANGE", "Range"),
    as_tensorflow("RANK", "Rank"),
    one("RESHAPE", reshape),
    as_tensorflow("REVERSE_SEQUENCE", "ReverseSequence"),
    as_tensorflow("REVERSE_V2", "ReverseV2"),
    as_tensorflow("SCATTER_ND", "ScatterNd"),
    one("SHAPE", |n| Ok(n.builder.dims(result_dtype(n, 0)?, &[n.x().rank()], &n.x().shape()))),
    as_tensorflow("SLICE", "Slice"),
    one("SPACE_TO_BATCH_ND", |n| {
        let block = n.dims(1)?;
        let padded = n.x().pad(&block_margins(n, &block, 2)?, result_zero(n)?);
        Ok(formulas::space_to_batch(padded, &block, &vec![[Dim::ZERO; 2]; n.x().rank()]))
    }),
    as_tensorflow("SPACE_TO_DEPTH", "SpaceToDepth"),
    one("SPARSE_TO_DENSE", sparse_to_dense),
    as_tensorflow("SPLIT", "Split"),
    as_tensorflow("SPLIT_V", "SplitV"),
    as_tensorflow("SQUEEZE", "Squeeze"),
    one("STRIDED_SLICE", |n| {
        let ends = if n.flag("offset", false) { n.input(1) + n.input(2) } else { n.input(2) };
        strided_slice(n, ends, true)
    })
    .note("Only single indices may be computed at run time."),
    as_tensorflow("TILE", "Tile"),
    as_tensorflow("TRANSPOSE", "Transpose"),
    as_tensorflow("UNPACK", "Unpack"),
    one("WHERE", |n| result_of(n, const { as_tensorflow("", "Where") })).note(BOUNDED),
    one("ZEROS_LIKE", |n| Ok(n.x().like(result_zero(n)?).broadcast_to(&n.x().shape()))),
];

/// Only for u8 does LiteRT bring the parts to the result's scale.
fn concatenation<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    check_no_activation(n)?;
    let (parts, axis) = (n.inputs_from(0), n.axis("axis", 0, n.x().rank().max(1))?);
    if n.x().dtype() != DType::U8 || scales_of(n, n.record.outputs.first())?.is_none() {
        check_same_encoding(n, (0..parts.len()).filter(|_| n.x().dtype() == DType::I8))?;
        let parts: Vec<_> = parts.into_iter().map(|part| part.with_rank(1)).collect();
        return Ok(n.builder.concat(&parts, axis));
    }
    let to = result_encoding(n)?;
    let parts = (0..parts.len()).map(|index| Ok(as_part(need_quantized(n, index)?, to)));
    Ok(in_file_type(to, n.builder.concat(&parts.collect::<Result<Vec<_>>>()?, axis)))
}

fn pad<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    check_same_encoding(n, [2])?;
    Ok(match n.optional(2) {
        Some(value) => n.x().pad_with(&pairs(n, 1)?, value.reshape(&[])),
        None => n.x().pad(&pairs(n, 1)?, result_zero(n)?),
    })
}

/// The shape is in the options unless an input is a vector of i32. There, [0] is that of a scalar.
fn reshape<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let option = n.get::<Vec<i64>>("new_shape").filter(|shape| shape != &[0]).unwrap_or_default();
    match n.optional(1).filter(|shape| shape.rank() == 1 && shape.dtype() == DType::I32) {
        Some(_) => n.x().reshape_inferring(&n.dims(1)?),
        None => n.x().reshape_inferring(&option.into_iter().map(Dim::from).collect::<Vec<_>>()),
    }
}

/// The rows of a quantized table are picked first, and only they become floats.
fn embedding<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([rows, table], to) = (n.inputs(), result_dtype(n, 0)?);
    let scales = scales_of(n, n.record.inputs.get(1))?.filter(|_| to.is_float());
    let Some(Scales { scales, zero_points }) = scales else {
        return Ok(table.gather(0, rows).cast(to));
    };
    // LiteRT reads u8 as i8, and knows no zero point here.
    let is_centred = table.dtype() == DType::U8 || zero_points.all(|zero| zero.int() == 0);
    ensure!(is_centred, "its table has a zero point, which LiteRT ignores");
    let picked = table.cast(table.dtype().signed()).gather(0, rows);
    if let Some(scale) = scales.uniform() {
        return Ok(picked.dequantize(n.builder.scalar(DType::F32, scale), picked.like(0)).cast(to));
    }
    let scales = n.builder.constant(scales.clone()).cast(DType::F32).stretch(0, table.dim(0));
    let blocks = scales.count(1..scales.rank());
    ensure!(table.rank() == 2 || blocks == 1, "its table has scales within a row of several axes");
    let by_block = picked.reshape(&[rows.len(), blocks, table.count(1..table.rank()) / blocks]);
    let real =
        by_block.cast(DType::F32) * scales.gather(0, rows).reshape(&[rows.len(), blocks, Dim::ONE]);
    Ok(real.reshape(&picked.shape()).cast(to))
}

/// The values for the keys that are found, with zeros for the others, and which are found.
fn look_up_keys<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [wanted, keys, values] = n.inputs();
    let matches = wanted.unsqueeze(1).equal(keys).cast(DType::I8);
    let rows = matches.arg_max(1);
    let found = matches.take_along(1, rows).flatten();
    let picked = found.equal(1).placed(0, values.rank()).select(values.take(0, rows.flatten()), 0);
    Ok(vec![picked, found.cast(DType::U8)])
}

fn sparse_to_dense<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [indices, _, values, default] = n.inputs();
    let indices = if indices.rank() == 2 { indices } else { indices.flatten().unsqueeze(1) };
    let empty = default.reshape(&[]).broadcast_to(&n.dims(1)?);
    Ok(empty.scatter_nd(indices, values.broadcast_to(&[indices.dim(0)]), None))
}
