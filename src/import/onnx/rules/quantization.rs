//! Quantization. A QLinear operator is its float form between a dequantize and a quantize, which
//! is the one pattern that the legalizer then has to fuse.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;

use super::convolution::{convolution, groups, kernel_of, window};
use super::dtype_or;
use super::elementwise::cast_saturating;
use crate::import::node::Node;
use crate::import::rule::{Rule, many, one};

pub const RULES: &[Rule] = &[
    one("ConvInteger", 10, conv_integer),
    one("DequantizeLinear", 10, dequantize_linear),
    many("DynamicQuantizeLinear", 11, |n| Ok(Quantized::dynamically(n.x()).parts().into())),
    one("MatMulInteger", 10, matmul_integer),
    one("QLinearConv", 10, qlinear_conv),
    one("QLinearMatMul", 10, qlinear_matmul),
    one("QuantizeLinear", 10, quantize_linear).quantizing(),
];

fn zero_point<'b>(n: &Node<'_, 'b>, index: usize, dtype: DType) -> Val<'b> {
    n.optional(index).unwrap_or(n.builder.scalar(dtype, 0))
}

/// A scale or a zero point, ready to broadcast: it is one for all, along an axis, or by blocks.
fn spread<'b>(n: &Node<'_, 'b>, parameter: Val<'b>) -> Result<Val<'b>> {
    let (x, block) = (n.ignore(&["axis"]).x(), n.get::<usize>("block_size").unwrap_or(0));
    if parameter.len() == 1 {
        return Ok(parameter.reshape(&[]));
    }
    let axis = n.axis("axis", 1, x.rank())?;
    let fits = if block == 0 {
        parameter.rank() == 1 && !parameter.len().differs(x.dim(axis))
    } else {
        parameter.rank() == x.rank()
    };
    ensure!(
        fits,
        "the scale or zero point {} does not suit axis {axis} of {}",
        parameter.ty(),
        x.ty()
    );
    Ok(if block == 0 {
        parameter.placed(axis, x.rank())
    } else {
        parameter.repeat(axis, block).section(axis, 0, x.dim(axis))
    })
}

fn quantize<'b>(x: Val<'b>, scale: Val<'b>, zero: Val<'b>, saturate: bool) -> Val<'b> {
    match zero.dtype() {
        to if to.is_float() => {
            cast_saturating((x / scale).widened() + zero.widened(), to, saturate)
        }
        _ => x.quantize(scale, zero),
    }
}

fn dequantize<'b>(x: Val<'b>, scale: Val<'b>, zero: Val<'b>) -> Val<'b> {
    if x.dtype().is_float() {
        scale.in_f32(|scale| (x.widened() - zero.widened()) * scale)
    } else {
        x.dequantize(scale, zero)
    }
}

pub fn quantize_linear<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (scale, zero) = (
        spread(n, n.input(1))?,
        spread(n, zero_point(n, 2, dtype_or(n, "output_dtype", DType::U8)?))?,
    );
    let precision = dtype_or(
        n,
        "precision",
        if scale.dtype().is_float() { scale.dtype() } else { DType::F32 },
    )?;
    Ok(quantize(n.x().cast(precision), scale.cast(precision), zero, n.flag("saturate", true)))
}

pub fn dequantize_linear<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, dtype) = (n.x(), dtype_or(n, "output_dtype", n.input(1).dtype())?);
    if let Some(weights) = weights_in_blocks(n, dtype)? {
        return Ok(weights.cast(dtype));
    }
    let (scale, zero) = (spread(n, n.input(1))?, spread(n, zero_point(n, 2, x.dtype()))?);
    Ok(dequantize(x, scale.widened(), zero).cast(dtype))
}

/// Narrow constants in several blocks, which no integer product can take, stay packed.
fn weights_in_blocks<'b>(n: &Node<'_, 'b>, dtype: DType) -> Result<Option<Val<'b>>> {
    let ([x, scale], block) = (n.inputs(), n.get::<usize>("block_size").unwrap_or(0));
    if block < 2 || !x.is_constant() || scale.rank() != x.rank() || scale.len() == 1 {
        return Ok(None);
    }
    let (axis, last) = (n.axis("axis", 1, x.rank())?, x.rank() - 1);
    let (length, blocks) = (x.dim(axis), scale.dim(axis));
    if blocks == 1 || blocks != length.div_ceil(block) {
        return Ok(None);
    }
    let integers = x.move_axis(axis, last).with_length(last, blocks * block);
    let scale = if scale.dtype() == dtype { scale } else { scale.widened() };
    let [scale, zero] = [scale, zero_point(n, 2, x.dtype()).with_rank(x.rank())]
        .map(|each| each.move_axis(axis, last).unsqueeze(last + 1));
    let real =
        integers.regroup(last..last + 1, &[blocks, block.into()]).dequantize_packed(scale, zero);
    Ok(real.map(|real| real.merge(last..last + 2).section(last, 0, length).move_axis(last, axis)))
}

/// An operand of a product in integers. Its scale and zero point broadcast against the result.
#[derive(Clone, Copy)]
pub struct Quantized<'b> {
    pub integers: Val<'b>,
    pub scale: Val<'b>,
    pub zero_point: Val<'b>,
}

impl<'b> Quantized<'b> {
    /// As u8, with the range that it has in this run.
    pub fn dynamically(x: Val<'b>) -> Quantized<'b> {
        let extreme =
            |kind: Reduction| x.flatten().reduce(kind, [0]).reshape(&[]).zip(kind.func(), 0.0);
        let (least, most) = (extreme(Reduction::Min), extreme(Reduction::Max));
        let scale = ((most - least) / 255.0).except(most.equal(least), 1.0);
        let zero_point = (-least).quantize(scale, x.builder.scalar(DType::U8, 0));
        Quantized { integers: x.quantize(scale, zero_point), scale, zero_point }
    }

    /// The inputs with these numbers. Vectors run along the axis that is `from_end` before the last.
    pub fn of(n: &Node<'_, 'b>, [integers, scale, zero]: [usize; 3], from_end: usize) -> Self {
        let integers = n.input(integers);
        let [scale, zero_point] = [n.input(scale).widened(), zero_point(n, zero, integers.dtype())]
            .map(|parameter| along(parameter, from_end));
        Quantized { integers, scale, zero_point }
    }

    fn parts(self) -> [Val<'b>; 3] {
        [self.integers, self.scale, self.zero_point]
    }

    /// The real product, whose terms are summed as integers.
    pub fn matmul(self, other: Quantized<'b>) -> Val<'b> {
        let sums =
            self.integers.integer_matmul(other.integers, [self.zero_point, other.zero_point]);
        sums.cast(self.scale.dtype()) * (self.scale * other.scale)
    }
}

/// The real values of the input at `first`, whose scale and zero point follow it. Where they are
/// vectors, they run along the axis that is `from_end` before the last.
pub fn real<'b>(n: &Node<'_, 'b>, first: usize, from_end: usize) -> Val<'b> {
    let [x, scale, zero] = Quantized::of(n, [first, first + 1, first + 2], from_end).parts();
    dequantize(x, scale, zero)
}

fn along(parameter: Val, from_end: usize) -> Val {
    match parameter.rank() {
        _ if parameter.len() == 1 => parameter.reshape(&[]),
        1 => parameter.placed(0, from_end + 1),
        _ => parameter,
    }
}

/// Quantizes a result with the scale at `first`, and the zero point after it.
pub fn requantized<'b>(n: &Node<'_, 'b>, y: Val<'b>, first: usize, dtype: DType) -> Val<'b> {
    quantize(y, along(n.input(first).widened(), 1), along(zero_point(n, first + 1, dtype), 1), true)
}

/// An i32 bias, whose scale is the product of those at inputs 1 and 4.
pub fn real_bias<'b>(n: &Node<'_, 'b>, bias: Val<'b>) -> Val<'b> {
    bias.dequantize(along(n.input(1), 0) * along(n.input(4), 0), bias.like(0))
}

fn qlinear_conv<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let weights = real(n, 3, n.input(3).rank().saturating_sub(1));
    Ok(requantized(
        n,
        convolution(n, real(n, 0, 0), weights, n.optional(8).map(|bias| real_bias(n, bias)))?,
        6,
        n.x().dtype(),
    ))
}

fn qlinear_matmul<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    Ok(requantized(n, real(n, 0, 1).matmul(real(n, 3, 0)), 6, n.x().dtype()))
}

fn matmul_integer<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [a, b] = n.inputs();
    Ok(a.integer_matmul(
        b,
        [along(zero_point(n, 2, a.dtype()), 1), along(zero_point(n, 3, b.dtype()), 0)],
    ))
}

fn conv_integer<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, weights] = n.inputs();
    let zero_points = [zero_point(n, 2, x.dtype()), zero_point(n, 3, weights.dtype())];
    Ok(x.integer_convolution(
        weights,
        zero_points,
        &window(n, x, &kernel_of(n, weights)?)?,
        groups(n)?,
    ))
}
