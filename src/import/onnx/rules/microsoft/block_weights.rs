//! Products and embeddings whose weights have a few bits each, and a scale for each block.

use tosalize_dialects::{DType, Dim, Listed, Result, bail, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Packed;

use super::plus_optional;
use crate::import::node::Node;
use crate::import::onnx::rules::float_input;
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[
    one("com.microsoft.GatherBlockQuantized", 1, gather_blocks),
    one("com.microsoft.MatMulBnb4", 1, matmul_bnb4),
    one("com.microsoft.MatMulNBits", 1, matmul_nbits)
        .note("Activations stay in float at every `accuracy_level`. Not `weight_prepacked`."),
];

/// What the codes of bitsandbytes stand for. The top bit of an FP4 code is its sign.
const FP4_MAGNITUDES: [f32; 8] =
    [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn bits(n: &Node) -> Result<u32> {
    match n.int("bits", 4) {
        bits @ (2 | 4 | 8) => Ok(bits as u32),
        bits => Err(problem!(Unsupported, "its weights have {bits} bits")
            .remedy("quantize them to 2, 4 or 8 bits")),
    }
}

/// An input that has the elements of this shape, under any shape.
fn shaped<'b>(n: &Node<'_, 'b>, index: usize, shape: &[Dim]) -> Result<Val<'b>> {
    let (x, count) = (n.input(index), shape.iter().copied().product::<Dim>());
    let fits = n.builder.assuming(|guards| guards.equal(x.len(), count));
    ensure!(
        fits,
        "input {} is {}, and its attributes ask for {}",
        index + 1,
        x.ty(),
        Listed(shape)
    );
    Ok(x.reshape(shape))
}

fn as_bytes(x: Val) -> Result<Val> {
    ensure!(x.dtype() == DType::U8, "packed weights must be u8, not {}", x.dtype());
    Ok(x)
}

/// The depth and the columns of the product.
fn matrix_shape(n: &Node) -> Result<[Dim; 2]> {
    Ok([n.need::<usize>("K")?, n.need("N")?].map(Dim::from))
}

fn matmul_nbits<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, [depth, columns]) = (float_input(n.ignore(&["accuracy_level"]))?, matrix_shape(n)?);
    let (bits, block) = (bits(n)?, Dim::from(n.size("block_size", None)?));
    if n.int("weight_prepacked", 0) != 0 {
        let problem = problem!(Unsupported, "its weights are laid out for one kind of GPU");
        return Err(problem.remedy("export the model without weight_prepacked"));
    }
    // Empty weights stand for a projection that is left out.
    if n.input(1).is_empty() {
        _ = n.items_from(2);
        let shape = [&x.shape()[..x.rank().max(1) - 1], &[columns]].concat();
        return Ok(plus_optional(n, n.builder.full(x.dtype(), &shape, 0), 5));
    }
    let (blocks, per_byte) = (depth.div_ceil(block), i64::from(8 / bits));
    ensure!(block % per_byte == 0, "a block of {block} weights does not fill whole bytes");
    let codes =
        Packed::whole(as_bytes(shaped(n, 1, &[columns, blocks, block / per_byte])?)?, bits).codes();
    let scales = shaped(n, 2, &[columns, blocks])?.cast(x.dtype());
    let zero_points = match n.optional(3) {
        None => x.like(1 << (bits - 1)).with_rank(2),
        Some(given) if given.dtype().is_float() => shaped(n, 3, &[columns, blocks])?,
        Some(_) => {
            let bytes = as_bytes(shaped(n, 3, &[columns, blocks.div_ceil(per_byte)])?)?;
            Packed { length: blocks, ..Packed::whole(bytes, bits) }.codes()
        }
    };
    let rows = |weights: Val<'b>| weights.merge(1..3).section(1, 0, depth);
    let weights = match n.optional(4) {
        None => rows(codes.scaled_in_blocks(scales.unsqueeze(2), zero_points.unsqueeze(2))),
        // Each weight of a row names its block.
        Some(groups) => {
            let groups = groups.flatten().section(0, 0, depth).cast(DType::I32);
            let [scales, zero_points] =
                [scales, zero_points].map(|each| each.stretch(1, blocks).take(1, groups));
            rows(codes).scaled_in_blocks(scales, zero_points)
        }
    };
    Ok(plus_optional(n, x.matmul(weights.transposed()), 5))
}

/// Its blocks run on from one row of the weights into the next.
fn matmul_bnb4<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, [depth, columns]) = (float_input(n.ignore(&["training_mode"]))?, matrix_shape(n)?);
    let levels = match n.need::<i64>("quant_type")? {
        0 => [FP4_MAGNITUDES, FP4_MAGNITUDES.map(|level| -level)].concat(),
        1 => NF4.into(),
        other => bail!(Invalid, "the attribute \"quant_type\" is {other}, and must be 0 or 1"),
    };
    let (count, block) = (depth * columns, Dim::from(n.size("block_size", None)?));
    let blocks = count.div_ceil(block);
    let bytes = as_bytes(shaped(n, 1, &[count.div_ceil(2)])?)?;
    let codes = Packed::whole((bytes << 4) | (bytes >> 4), 4).codes();
    let codes = codes.with_length(0, blocks * block).reshape(&[blocks, block]).cast(DType::I32);
    let levels = n.builder.vector(x.dtype(), levels.into_iter().map(f64::from)).take(0, codes);
    let weights = levels * shaped(n, 2, &[blocks, Dim::ONE])?.cast(x.dtype());
    let weights = weights.flatten().section(0, 0, count).reshape(&[columns, depth]);
    Ok(x.matmul(if n.flag("transB", true) { weights.transposed() } else { weights }))
}

/// An index that is out of range gives zeros.
fn gather_blocks<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let ([data, indices, scales], bits) = (n.inputs(), bits(n)?);
    let (rank, has_bytes) = (data.rank(), data.dtype() == DType::U8);
    ensure!(scales.rank() == rank, "its scales {} do not suit {}", scales.ty(), data.ty());
    let (axis, blocked) = (n.axis("gather_axis", 0, rank)?, n.axis("quantize_axis", 1, rank)?);
    let mut shape = data.shape();
    let packed = match data.dtype() {
        DType::U8 => Some(Packed::whole(data, bits)),
        DType::I4 | DType::U4 => Packed::of(data),
        dtype if dtype.is_float() => None,
        dtype => bail!(Invalid, "it cannot take a table of {dtype}"),
    };
    shape[rank - 1] = packed.map_or(shape[rank - 1], |packed| packed.length);
    let block = match n.get::<usize>("block_size").unwrap_or(128) {
        0 => shape[blocked],
        block => block.into(),
    };

    let size = indices.like_dim(shape[axis]);
    let is_inside = (indices.at_least(-size) & indices.less(size)).flatten();
    let rows = is_inside.select(indices.flatten(), 0).as_index(shape[axis]);
    let block_rows = if axis == blocked { rows / rows.like_dim(block) } else { rows };
    let at_rows = |table: Val<'b>| match table.dim(axis) {
        Dim::ONE => table,
        _ => table.take(axis, block_rows),
    };
    let for_each_weight = |by_block: Val<'b>| match by_block.dim(blocked) == 1 || axis == blocked {
        true => by_block,
        false => by_block.repeat(blocked, block).section(blocked, 0, shape[blocked]),
    };
    let zero_points = match n.optional(3) {
        Some(bytes) if has_bytes => {
            let packed =
                Packed { length: scales.dim(rank - 1), ..Packed::whole(as_bytes(bytes)?, bits) };
            for_each_weight(packed.take(axis, block_rows))
        }
        Some(given) => for_each_weight(at_rows(given.cast(DType::I8))),
        None => n.builder.scalar(DType::I32, if has_bytes { 1 << (bits - 1) } else { 0 }),
    };
    let (codes, offset) = match packed {
        Some(packed) => (packed.take(axis, rows), packed.offset),
        None => (data.take(axis, rows), 0),
    };
    let zero_points = zero_points.cast(DType::I32) + offset;
    let real = codes.scaled_in_blocks(for_each_weight(at_rows(scales)), zero_points);
    Ok(is_inside.placed(axis, rank).select(real, 0).regroup(axis..axis + 1, &indices.shape()))
}
