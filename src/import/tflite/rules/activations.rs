//! Functions of one tensor that have a quantized form.

use tosalize_dialects::Result;
use tosalize_legalize::Val;

use super::super::kernels::{Encoded, Encoding, functions, softmax};
use super::operands::{
    Activation, float, in_file_type, need_quantized, no_kernel, plain, quantized, quantized_alike,
    result_encoding,
};
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;

pub const RULES: &[Rule] = &[
    one("ABS", |n| either(n, functions::abs, || Ok(n.x().abs()))),
    one("ELU", |n| function(n, functions::elu, |x| x.elu(1.0))),
    one("EXP", |n| function(n, functions::exp, Val::exp)),
    one("GELU", |n| match n.flag("approximate", false) {
        true => function(n, functions::gelu_by_tanh, Val::gelu_by_tanh),
        false => function(n, functions::gelu, Val::gelu),
    }),
    one("HARD_SWISH", |n| {
        check_not_16_bits(n)?;
        function(n, functions::hard_swish, Val::hard_swish)
    }),
    one("LEAKY_RELU", |n| {
        let slope = n.float("alpha", 0.0);
        function(n, |x, to| functions::leaky_relu(x, to, slope as f32), |x| x.leaky_relu(slope))
    }),
    one("LOG", |n| function(n, functions::log, Val::log)),
    one("LOGISTIC", |n| function(n, functions::logistic, Val::sigmoid)),
    one("LOG_SOFTMAX", |n| {
        let last = n.x_of_rank(1)?.rank() - 1;
        check_not_16_bits(n)?;
        function(n, |x, _| softmax::log_softmax(x), |x| x.log_softmax(last))
    }),
    one("PRELU", |n| match quantized_alike(n)? {
        Some((x, to)) => Ok(in_file_type(to, functions::prelu(x, need_quantized(n, 1)?, to))),
        None => Ok(float(n, 0)?.leaky_relu(n.input(1))),
    }),
    one("RELU", |n| clamp(n, [0.0, f32::INFINITY])),
    one("RELU6", |n| clamp(n, [0.0, 6.0])),
    one("RELU_0_TO_1", |n| clamp(n, [0.0, 1.0])),
    one("RELU_N1_TO_1", |n| clamp(n, [-1.0, 1.0])),
    one("RSQRT", |n| function(n, functions::rsqrt, Val::rsqrt)),
    one("SOFTMAX", shares),
    one("SQRT", |n| function(n, functions::sqrt, Val::sqrt)),
    one("TANH", |n| function(n, functions::tanh, Val::tanh)),
];

fn either<'b>(
    n: &Node<'_, 'b>,
    kernel: impl FnOnce(Encoded<'b>, Encoding) -> Val<'b>,
    otherwise: impl FnOnce() -> Result<Val<'b>>,
) -> Result<Val<'b>> {
    match quantized_alike(n)? {
        Some((x, to)) => Ok(in_file_type(to, kernel(x, to))),
        None => otherwise(),
    }
}

fn function<'b>(
    n: &Node<'_, 'b>,
    kernel: impl FnOnce(Encoded<'b>, Encoding) -> Val<'b>,
    formula: impl FnOnce(Val<'b>) -> Val<'b>,
) -> Result<Val<'b>> {
    either(n, kernel, || float(n, 0).map(formula))
}

/// For an operator whose only quantized form has 8 bits.
pub fn check_not_16_bits(n: &Node) -> Result<()> {
    let dtype = n.x().dtype();
    if dtype.is_integer() && dtype.bits() == 16 { Err(no_kernel(n.x())) } else { Ok(()) }
}

fn clamp<'b>(n: &Node<'_, 'b>, bounds: [f32; 2]) -> Result<Val<'b>> {
    let formula = Activation::Clamp(bounds[0], bounds[1]);
    either(n, |x, to| functions::clamp(x, to, bounds), || Ok(formula.apply(plain(n, 0)?)))
}

fn shares<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (beta, last) = (n.float("beta", 0.0), n.x_of_rank(1)?.rank() - 1);
    let Some(x) = quantized(n, 0)? else {
        return Ok(float(n, 0).map(|x| if beta == 1.0 { x } else { x * beta })?.softmax(last));
    };
    let to = result_encoding(n)?;
    if beta < 0.0 {
        return Err(no_kernel(n.x()));
    }
    Ok(in_file_type(to, softmax::softmax(x, to, beta as f32)))
}
