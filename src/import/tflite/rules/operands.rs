//! A node's operands and its result as quantized tensors, and its fused activation.

use tosalize_dialects::{DType, Diagnostic, Result, bail, ensure, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Quantized, to_unsigned};

use super::super::kernels::products::Filters;
use super::super::kernels::{Encoded, Encoding};
use crate::import::model::Scales;
use crate::import::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    Clamp(f32, f32),
    Tanh,
    SignBit,
}

impl Activation {
    pub const NONE: Activation = Activation::Clamp(f32::NEG_INFINITY, f32::INFINITY);

    pub fn of(n: &Node) -> Result<Activation> {
        let choices = [
            ("NONE", Activation::NONE),
            ("RELU", Activation::Clamp(0.0, f32::INFINITY)),
            ("RELU_N1_TO_1", Activation::Clamp(-1.0, 1.0)),
            ("RELU6", Activation::Clamp(0.0, 6.0)),
            ("TANH", Activation::Tanh),
            ("SIGN_BIT", Activation::SignBit),
        ];
        n.choice("activation", &choices)
    }

    /// On numbers that are not quantized.
    pub fn apply(self, x: Val) -> Val {
        match self {
            Activation::NONE => x,
            Activation::Clamp(0.0, f32::INFINITY) => x.relu(),
            Activation::Clamp(least, greatest) => x.clamp(f64::from(least), f64::from(greatest)),
            Activation::Tanh => x.tanh(),
            Activation::SignBit => x.has_sign().cast(x.dtype()),
        }
    }
}

/// Only the recurrent layers can have another activation. Elsewhere LiteRT ignores it in silence.
fn fused_bounds(n: &Node) -> Result<[f32; 2]> {
    match Activation::of(n)? {
        Activation::Clamp(least, greatest) => Ok([least, greatest]),
        _ => Err(problem!(Unsupported, "its fused activation is one that LiteRT does not apply")
            .remedy("convert the model with the activation as an operator of its own")),
    }
}

/// With the fused activation, for a result that is not quantized.
pub fn activated<'b>(n: &Node<'_, 'b>, y: Val<'b>) -> Result<Val<'b>> {
    fused_bounds(n).map(|[least, greatest]| Activation::Clamp(least, greatest).apply(y))
}

/// A kernel's result with the fused activation, in the file's type.
pub fn stored<'b>(n: &Node<'_, 'b>, to: Encoding, y: Val<'b>) -> Result<Val<'b>> {
    let [least, greatest] = fused_bounds(n)?.map(|bound| to.code(bound));
    Ok(in_file_type(to, if [least, greatest] == to.range() { y } else { y.clamp(least, greatest) }))
}

pub fn in_file_type(to: Encoding, y: Val) -> Val {
    match y.dtype() {
        DType::I8 if to.is_unsigned => to_unsigned(y, DType::U8),
        DType::I16 if to.is_unsigned => to_unsigned(y, DType::U16),
        _ => y,
    }
}

pub fn scales_of<'n>(n: &Node<'n, '_>, tensor: Option<&String>) -> Result<Option<&'n Scales>> {
    let Some((name, declared)) = tensor.and_then(|name| Some((name, n.declared(name)?))) else {
        return Ok(None);
    };
    let about = |problem: &Diagnostic| {
        Diagnostic::new(problem.kind, format!("{name:?}: {}", problem.message))
    };
    declared.scales.as_ref().map(Option::as_ref).map_err(about)
}

/// `None` if the tensor is not quantized.
pub fn encoding_of(n: &Node, tensor: Option<&String>) -> Result<Option<Encoding>> {
    let (Some(scales), Some(name)) = (scales_of(n, tensor)?, tensor) else { return Ok(None) };
    let Some(((scale, zero_point), dtype)) =
        scales.single().zip(n.declared(name).and_then(|x| x.dtype))
    else {
        bail!(Unsupported, "{name:?} has several scales, which only weights can have");
    };
    ensure!(dtype.bits() <= 16 || dtype == DType::I32, "{name:?} is quantized to {dtype}");
    ensure!(scale > 0.0, "{name:?} has the scale {scale}");
    Ok(Some(Encoding::new(dtype, scale, zero_point)))
}

/// Of a kernel's result, which has 8 or 16 bits.
pub fn result_encoding(n: &Node) -> Result<Encoding> {
    let encoding = encoding_of(n, n.record.outputs.first())?.filter(|to| to.dtype != DType::I32);
    encoding.ok_or_else(|| problem!(Invalid, "its result is not quantized to 8 or 16 bits"))
}

/// For an operator that passes on the integers of these inputs as they are.
pub fn check_same_encoding(n: &Node, inputs: impl IntoIterator<Item = usize>) -> Result<()> {
    let single = |name| Ok::<_, Diagnostic>(scales_of(n, name)?.and_then(Scales::single));
    for index in inputs {
        if let (Some(from), Some(to)) =
            (single(n.record.inputs.get(index))?, single(n.record.outputs.first())?)
        {
            ensure!(
                from == to,
                "input {} and the result differ in scale or zero point, which LiteRT refuses",
                index + 1
            );
        }
    }
    Ok(())
}

pub fn check_no_activation(n: &Node) -> Result<()> {
    ensure!(
        Activation::of(n)? == Activation::NONE,
        "it has a fused activation, which LiteRT refuses"
    );
    Ok(())
}

pub fn result_dtype(n: &Node, index: usize) -> Result<DType> {
    let declared = n.record.outputs.get(index).and_then(|name| n.declared(name)?.dtype);
    declared.ok_or_else(|| problem!(Unsupported, "TOSA has no type for its result"))
}

/// The integer that stands for 0 in the result.
pub fn result_zero(n: &Node) -> Result<i32> {
    let encoding = encoding_of(n, n.record.outputs.first())?;
    Ok(encoding.map_or(0, |to| to.zero_point - to.unsigned_zero()))
}

/// `None` unless the input is quantized to 8 or 16 bits. Wider integers count as they are stored.
pub fn quantized<'b>(n: &Node<'_, 'b>, index: usize) -> Result<Option<Encoded<'b>>> {
    let x = n.input(index);
    if !matches!(x.dtype(), DType::I8 | DType::U8 | DType::I16 | DType::U16) {
        return Ok(None);
    }
    let Some(encoding) = encoding_of(n, n.record.inputs.get(index))? else { return Ok(None) };
    let q = Quantized::from(x).signed().q;
    ensure!(q.dtype() == encoding.dtype, "input {} is not of the type that it declares", index + 1);
    Ok(Some(encoding.of(q)))
}

pub fn need_quantized<'b>(n: &Node<'_, 'b>, index: usize) -> Result<Encoded<'b>> {
    quantized(n, index)?.ok_or_else(|| problem!(Invalid, "input {} is not quantized", index + 1))
}

/// The first input and the result's encoding, if the input is quantized. They have one type.
pub fn quantized_alike<'b>(n: &Node<'_, 'b>) -> Result<Option<(Encoded<'b>, Encoding)>> {
    let Some(x) = quantized(n, 0)? else { return Ok(None) };
    ensure!(result_dtype(n, 0)? == n.x().dtype(), "its input and its result differ in type");
    Ok(Some((x, result_encoding(n)?)))
}

pub fn no_kernel(x: Val) -> Diagnostic {
    problem!(Unsupported, "LiteRT defines no such operator on {}", x.dtype())
        .remedy("convert the model so that this operator stays in float")
}

/// An input of an operator that has no quantized form.
pub fn plain<'b>(n: &Node<'_, 'b>, index: usize) -> Result<Val<'b>> {
    quantized(n, index)?.map_or(Ok(n.input(index)), |_| Err(no_kernel(n.input(index))))
}

/// An input of an operator that has no integer form.
pub fn float<'b>(n: &Node<'_, 'b>, index: usize) -> Result<Val<'b>> {
    Some(n.input(index)).filter(|x| x.dtype().is_float()).ok_or_else(|| no_kernel(n.input(index)))
}

/// `change` of `x` and of its scales and zero points, which broadcast against it.
pub fn with_scales<'b>(
    x: Val<'b>,
    Scales { scales, zero_points }: &Scales,
    change: impl FnOnce(Val<'b>, [Val<'b>; 2]) -> Val<'b>,
) -> Val<'b> {
    let b = x.builder;
    let parameters = match scales.uniform().zip(zero_points.uniform()) {
        Some((scale, zero)) => [b.scalar(DType::F32, scale), b.scalar(DType::I32, zero)],
        None => [b.constant(scales.clone()).cast(DType::F32), b.constant(zero_points.clone())],
    };
    let blocks = parameters[0].shape();
    if blocks.iter().enumerate().all(|(axis, &count)| count == 1 || count == x.dim(axis)) {
        return change(x, parameters);
    }
    let split = |(axis, &count): (usize, &_)| [count, x.dim(axis) / count];
    let shape: Vec<_> = blocks.iter().enumerate().flat_map(split).collect();
    let spread: Vec<_> = blocks.iter().flat_map(|&count| [count, 1.into()]).collect();
    change(x.reshape(&shape), parameters.map(|each| each.reshape(&spread))).reshape(&x.shape())
}

/// The real numbers that integers stand for, in f32.
pub fn dequantized<'b>(q: Val<'b>, scales: &Scales) -> Val<'b> {
    with_scales(q, scales, |blocks, [scale, zero_point]| {
        let zero_point = zero_point.cast(q.dtype());
        // No integer product has a scale for each block, so such weights stay packed.
        let packed =
            (blocks.rank() > q.rank()).then(|| blocks.dequantize_packed(scale, zero_point));
        packed.flatten().unwrap_or_else(|| blocks.dequantize(scale, zero_point))
    })
}

/// Weights as floats of `dtype`, for an operator whose activations are floats.
pub fn real_weights<'b>(n: &Node<'_, 'b>, index: usize, dtype: DType) -> Result<Val<'b>> {
    let weights = n.input(index);
    let Some(scales) = scales_of(n, n.record.inputs.get(index))? else {
        ensure!(weights.dtype().is_float(), "input {} has integers and no scale", index + 1);
        return Ok(weights.cast(dtype));
    };
    // Old converters called these weights u8, and LiteRT reads their bits as i8 about zero.
    if weights.dtype() == DType::U8
        && !n.declared(&n.record.inputs[index]).is_some_and(|x| x.is_packed)
    {
        ensure!(
            scales.zero_points.all(|zero| zero.int() == 0),
            "its weights of u8 have a zero point, which LiteRT ignores beside floats"
        );
        let about_zero = |q: Val<'b>, [scale, _]: [Val<'b>; 2]| q.dequantize(scale, q.like(0));
        return Ok(with_scales(weights.cast(DType::I8), scales, about_zero).cast(dtype));
    }
    Ok(dequantized(weights, scales).cast(dtype))
}

/// As [`real_weights`], for an input that may be left out.
pub fn optional_weights<'b>(n: &Node<'_, 'b>, index: usize) -> Result<Option<Val<'b>>> {
    n.optional(index).map(|_| real_weights(n, index, n.x().dtype())).transpose()
}

/// Quantized weights with their axes in the order of `perm`, whose first is the output channels.
pub fn filters<'b>(n: &Node<'_, 'b>, index: usize, perm: &[usize]) -> Result<Filters<'b>> {
    let (weights, name, axis) = (n.input(index), n.record.inputs.get(index), perm[0]);
    let Some((Scales { scales, zero_points }, name)) = scales_of(n, name)?.zip(name) else {
        bail!(Invalid, "its input is quantized, and its weights are not");
    };
    let is_by_channel = scales.len() == 1
        || scales.shape().get(axis) == Some(&scales.len())
            && weights.dim(axis) == scales.len() as i64;
    let Some(zero_point) =
        zero_points.uniform().filter(|_| is_by_channel && weights.dtype().bits() == 8)
    else {
        let problem = problem!(
            Unsupported,
            "beside quantized activations, weights must have at most 8 bits, one zero point, and one \
             scale or one for each output channel"
        );
        return Err(problem.remedy("quantize the model to int8 or 16x8"));
    };
    ensure!(scales.all(|scale| scale.float() >= 0.0), "{name:?} has a negative scale");
    let Quantized { q, zero_point } =
        Quantized { q: weights, zero_point: zero_point.int() as i32 }.signed();
    Ok(Filters {
        q: q.transpose(perm),
        zero_point,
        scales: scales.tensor().floats().into_iter().map(|scale| scale as f32).collect(),
        is_packed: n.declared(name).is_some_and(|declared| declared.is_packed),
    })
}

/// The bias of a quantized product, which is in the steps of its sums.
pub fn integer_bias<'b>(n: &Node<'_, 'b>, index: usize, x: Encoded) -> Result<Option<Val<'b>>> {
    let Some(bias) = n.optional(index) else { return Ok(None) };
    let is_long = bias.dtype() == DType::I64 && x.q.dtype() == DType::I16;
    ensure!(is_long || bias.dtype() == DType::I32, "a bias of {} does not suit it", bias.dtype());
    if is_long && bias.is_constant() && !bias.is_known(|value| value.int().abs() < 1 << 47) {
        bail!(Unsupported, "its bias does not fit the 48 bits of TOSA's sums");
    }
    Ok(Some(bias))
}
