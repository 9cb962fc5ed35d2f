//! Expands the float functions that TOSA lacks: Div, Sqrt, Rem, Round, Quantize, Pow off its
//! domain, and Tanh near zero.
//!
//! `a · (1/b)` can be one unit in the last place off, which is harmless until something rounds, compares
//! or ranks it: `floor(41 · (1/41))` is 0. So a quotient or a root that reaches such a step gets
//! one exact Newton correction. Rem and Round are exact. A subnormal divisor that is no constant
//! counts as zero, as TOSA allows.

use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction, Ties};
use tosalize_dialects::{DType, Graph, Node, NodeId, Op, Scalar, Value};

use super::rebuild::{Rewrite, Site, has_op, rebuild_with};
use crate::{Outcome, Settings, Val};

/// How many elementwise operators a quotient is followed through on its way to a rounding.
const REACH: u8 = 4;
/// What becomes of a value across the boundary of a region is not looked at, so it may be rounded.
const REACH_OF_REGIONS: u8 = 2;
/// Powers up to this one become products.
const MOST_FACTORS: f64 = 16.0;
/// Any exponent of this many bits does so too, if the power reaches a rounding.
const EXACT_BITS: i32 = 5;

pub fn expand_float_math(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    if has_op(&graph, is_expanded) { expand(&graph, settings, 0) } else { Ok(graph) }
}

fn is_expanded(op: &Nn) -> bool {
    use Func::*;
    matches!(op, Nn::Map(Div | Sqrt | Rem | Round | Quantize { .. } | Pow | Tanh))
}

/// `at_outputs` is the reach that the graph's outputs have.
fn expand(graph: &Graph, settings: &Settings, at_outputs: u8) -> Outcome<Graph> {
    let reach = reach_of_roundings(graph, at_outputs);
    let rule: Rewrite = &|site| function(site, reach[site.id.index()] > 0);
    let region = |region: &Graph| expand(region, settings, REACH_OF_REGIONS);
    rebuild_with(graph, settings, &|dtype| dtype, rule, &region)
}

/// For each node, a number that is positive if a rounding, a comparison or a ranking is within reach
/// of it.
fn reach_of_roundings(graph: &Graph, at_outputs: u8) -> Vec<u8> {
    let mut reach = vec![0u8; graph.node_count()];
    graph.outputs.iter().for_each(|port| reach[port.value.node.index()] = at_outputs);
    for (id, node) in graph.nodes().rev() {
        let of_result = reach[id.index()];
        let passed_on = match &node.op {
            _ if is_discontinuous(graph, node) => REACH,
            // Far enough for `pixels / 127.5 − 1`, and short of the quotient in a layer norm.
            Op::Nn(Nn::Map(Func::Quantize { .. })) => REACH / 2,
            // The sign of a difference is a comparison of its operands.
            Op::Nn(Nn::Map(Func::Add | Func::Sub)) if has_its_sign_read(graph, id) => {
                of_result.saturating_sub(1).max(1)
            }
            Op::Nn(Nn::Map(_)) => of_result.saturating_sub(1),
            Op::Nn(Nn::Reduce { kind: Reduction::Max | Reduction::Min, .. })
            | Op::Nn(Nn::Pool { kind: Pooling::Max, .. }) => of_result,
            Op::Nn(Nn::If | Nn::While) => REACH_OF_REGIONS,
            Op::Nn(op) if op.moves_data() => of_result,
            _ => 0,
        };
        for operand in node.operands.iter().map(|operand| operand.node.index()) {
            reach[operand] = reach[operand].max(passed_on);
        }
    }
    reach
}

fn is_discontinuous(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Nn(Nn::Map(
            Func::Floor | Func::Ceil | Func::Round | Func::Saturate { .. } | Func::Rem,
        ))
        | Op::Nn(Nn::ArgMax { .. }) => true,
        Op::Nn(Nn::Map(Func::Cast { to })) => to.is_integer(),
        // A last-place error in a value never changes its own sign.
        Op::Nn(Nn::Map(Func::Equal | Func::Greater | Func::GreaterEqual)) => {
            !reads_only_the_sign(graph, node)
        }
        _ => false,
    }
}

fn reads_only_the_sign(graph: &Graph, node: &Node) -> bool {
    let is_zero =
        |&value| graph.constant(value).is_some_and(|c| c.len() == 1 && c.all(|v| v.float() == 0.0));
    match node.op {
        Op::Nn(Nn::Map(Func::Equal | Func::Greater | Func::GreaterEqual)) => {
            node.operands.iter().any(is_zero)
        }
        _ => node.op == Op::Nn(Nn::Map(Func::Cast { to: DType::Bool })),
    }
}

fn has_its_sign_read(graph: &Graph, id: NodeId) -> bool {
    graph.consumers(id).any(|reader| reads_only_the_sign(graph, graph.node(reader)))
}

fn function<'b>(site: &Site<'_, 'b>, exactly: bool) -> Option<Val<'b>> {
    let (&Nn::Map(func), &[first, ..]) = (site.op()?, site.operands) else { return None };
    if !first.dtype().is_float() || !is_expanded(site.op()?) {
        return None;
    }
    if let Func::Quantize { ties, .. } = func {
        return Some(quantize(first, site.operands[1], site.operands[2], ties));
    }
    let (x, y) = (first.widened(), site.operands[site.operands.len() - 1].widened());
    let result = match func {
        Func::Div => divide(x, y, exactly),
        Func::Sqrt => square_root(x, exactly),
        Func::Rem => remainder(x, y),
        Func::Round => round(x),
        Func::Tanh if first.dtype() == DType::F16 || is_only_added_to_a_constant(site) => {
            return None;
        }
        Func::Tanh => tanh(x),
        _ => power(x, y, exactly),
    };
    Some(result.cast(first.dtype()))
}

/// As in GELU, where the sum hides the last digits of a small value.
fn is_only_added_to_a_constant(site: &Site) -> bool {
    let is_large =
        |value| site.graph.constant(value).is_some_and(|c| c.all(|v| v.float().abs() >= 0.5));
    let hides = |reader: &Node| {
        reader.op == Op::Nn(Nn::Map(Func::Add)) && reader.operands.iter().copied().any(is_large)
    };
    let mut readers = site.graph.consumers(site.id).filter(|&reader| site.uses.is_live(reader));
    site.uses.is_single(Value::new(site.id, 0))
        && readers.any(|reader| hides(site.graph.node(reader)))
}

/// TOSA bounds only the absolute error of TANH near zero, so 1e-8 may give 0. Below this bound, `x`
/// itself is within 1e-5 of the result.
fn tanh(x: Val) -> Val {
    x.tanh().except(x.abs().less(0.005), x)
}

/// Veltkamp's split of an f32 into two parts of 12 bits, whose products with other such parts are exact.
fn split(x: Val) -> [Val; 2] {
    // An f64 constant is folded before it is narrowed, so it has to be rounded here.
    let single = x.cast(DType::F32);
    let scaled = single * 4097.0;
    let high = scaled - (scaled - single);
    [high, single - high].map(|part| part.cast(x.dtype()))
}

/// `target − a·b`, free of rounding where the two nearly cancel.
fn residual<'b>(target: Val<'b>, a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let ([a_high, a_low], [b_high, b_low]) = (split(a), split(b));
    match b_low.is_known(|low| low.float() == 0.0) {
        true => target - a_high * b_high - a_low * b_high,
        false => target - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low,
    }
}

/// The correction is NaN at infinities, and where a split overflows.
fn corrected<'b>(estimate: Val<'b>, correction: Val<'b>) -> Val<'b> {
    correction.abs().greater(0.0).select(estimate + correction, estimate)
}

fn is_power_of_two(value: Scalar) -> bool {
    value.float().to_bits() << 12 == 0
}

fn divide<'b>(a: Val<'b>, b: Val<'b>, exactly: bool) -> Val<'b> {
    // The reciprocal of a subnormal constant would overflow.
    let is_subnormal = |value: Scalar| (value.float() as f32).is_subnormal();
    let (a, b) = match b.is_constant() && !b.is_known(|value| !is_subnormal(value)) {
        true => {
            let scale = b.abs().less(f32::MIN_POSITIVE).select(b.like(1 << 24), 1.0);
            (a * scale, b * scale)
        }
        false => (a, b),
    };
    let inverse = b.reciprocal();
    let quotient = a * inverse;
    if exactly && !b.is_known(is_power_of_two) {
        corrected(quotient, residual(a, quotient, b) * inverse)
    } else {
        quotient
    }
}

fn quantize<'b>(x: Val<'b>, scale: Val<'b>, zero_point: Val<'b>, ties: Ties) -> Val<'b> {
    let to = zero_point.dtype();
    let quotient = match x.dtype() == DType::F32 && to.bits() <= 8 {
        true => small_quotient(x, scale),
        false => x.in_f32(|x| divide(x, scale.widened(), true)),
    };
    let quotient = match ties {
        Ties::Even => quotient,
        Ties::Up => (quotient + 0.5).floor(),
        // Adding a half would round up the greatest number that is less than a half.
        Ties::Away => {
            let bounded = quotient.widened().clamp(-1e10, 1e10);
            (bounded * 2.0).truncate() - bounded.truncate()
        }
    };
    if zero_point.is_known(|zero| zero.int() == 0) && to.is_signed() && to.bits() >= 8 {
        return quotient.map(Func::Saturate { to });
    }
    // Saturating at a width between the two leaves room to add the zero point.
    let rounded = match to.bits() {
        ..=8 => quotient.map(Func::Saturate { to: DType::I16 }).cast(DType::I32),
        _ => quotient.widened().clamp(-1e9, 1e9).map(Func::Saturate { to: DType::I32 }),
    };
    (rounded + zero_point.cast(DType::I32))
        .clamp(to.range().0, to.range().1.min(i32::MAX.into()))
        .cast(to)
}

/// `a / b` in f32, correctly rounded near the ties below 512, which is all that 8 bits can show.
/// Correcting from the nearest tie takes half the operators, since that needs no splitting.
fn small_quotient<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    // Moving the divisor toward one keeps its parts and its reciprocal from overflowing.
    let (a, b) = match b.is_known(|value| (1e-20..1e20).contains(&value.float())) {
        true => (a, b),
        false => {
            let shift = b.abs().greater(1.0).select(b.like(2f64.powi(-16)), 2f64.powi(32));
            (a * shift, (b * shift).clamp(-2f64.powi(115), 2f64.powi(115)))
        }
    };
    let (inverse, [high, low]) = (b.reciprocal(), split(b));
    if b.is_known(is_power_of_two) {
        return a * inverse;
    }
    let tie = (a * inverse).clamp(-512.0, 512.0).floor() + 0.5;
    tie + (a - tie * high - tie * low) * inverse
}

/// `x · rsqrt(x)` would be NaN at zero and at infinity.
fn square_root(x: Val, exactly: bool) -> Val {
    let root = x.rsqrt().reciprocal();
    if exactly { corrected(root, residual(x, root, root) * (x.rsqrt() * 0.5)) } else { root }
}

fn round(x: Val) -> Val {
    let (below, half) = (x.floor(), x.floor() * 0.5);
    let up = (x - below).greater(0.5) | (x - below).equal(0.5) & half.greater(half.floor());
    up.select(x.ceil(), below)
}

/// Long division with 12 bits of the quotient in each step, so that every product is exact.
fn remainder<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    const STEPS: usize = 21;
    let (vast, large) = (2f64.powi(126), 2f64.powi(114));
    let (size, divisor) = (a.abs(), b.abs());
    let mut multiples = vec![divisor];
    while let Some(&last) = multiples
        .last()
        .filter(|last| multiples.len() < STEPS && !last.is_known(|v| v.float() >= large))
    {
        multiples.push(last.less(large).select(last * 4096.0, last));
    }
    let reduce = |rest: Val<'b>, &multiple: &Val<'b>| {
        // Splitting overflows near the top of the range, so it is done further down.
        let shrink = multiple.greater(1.0).select(a.like(2f64.powi(-16)), 1.0);
        let [high, low] = split(multiple * shrink).map(|part| part * shrink.reciprocal());
        // Erring upward leaves a small negative rest, which is exact where a large one might not be.
        let digit = (rest * multiple.reciprocal() + 1.0 / 64.0).floor();
        digit.equal(0.0).select(rest, rest - digit * high - digit * low)
    };
    // That error could overflow too, so the top binades are halved first.
    let halves = size.greater(vast * 2.0);
    let rest = multiples.iter().rev().fold(size.except(halves, size * 0.5), reduce);
    let rest = rest.except(rest.less(0.0), rest + divisor);
    let rest = rest.except(halves, rest + rest);
    let rest = rest.except(rest.at_least(divisor), rest - divisor);
    rest.except(a.less(0.0), -rest).except(size.less(divisor), a)
}

fn power<'b>(base: Val<'b>, exponent: Val<'b>, exactly: bool) -> Val<'b> {
    match exponent.uniform().map(|value| value.float()) {
        Some(0.5) => square_root(base, exactly),
        Some(-0.5) => base.rsqrt(),
        Some(whole) if whole.fract() == 0.0 && whole.abs() <= MOST_FACTORS => {
            let factor = if whole < 0.0 { base.reciprocal() } else { base };
            product_of(factor, whole.abs() as u32).broadcast_to(&base.shape())
        }
        _ if exactly => {
            let is_small = exponent.floor().equal(exponent)
                & exponent.at_least(0.0)
                & exponent.less(2f64.powi(EXACT_BITS));
            is_small.select(by_squaring(base, exponent), general_power(base, exponent))
        }
        _ => general_power(base, exponent),
    }
    .broadcast_to(&exponent.shape())
}

fn product_of(factor: Val, count: u32) -> Val {
    match count {
        0 => factor.like(1),
        _ if count % 2 == 1 => product_of(factor, count - 1) * factor,
        _ => product_of(factor, count / 2) * product_of(factor, count / 2),
    }
}

/// For a small, whole exponent. POW may be some units off: 10^7 can come out as 9999997.
fn by_squaring<'b>(base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let (mut power, mut square, mut rest) = (base.like(1), base, exponent);
    for _ in 0..EXACT_BITS {
        let half = (rest * 0.5).floor();
        power = power * (rest * 0.5).greater(half).select(square, 1.0);
        (square, rest) = (square * square, half);
    }
    power
}

/// C's `pow`. TOSA's needs a positive, finite base and a finite exponent.
fn general_power<'b>(base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let size = base.abs();
    let regular = size.greater(0.0) & size.is_finite() & exponent.is_finite();
    let limit = (exponent * size.log()).exp().except(
        exponent.equal(0.0) | base.equal(1.0) | size.equal(1.0) & exponent.is_infinite(),
        1.0,
    );
    let magnitude =
        regular.select(regular.select(size, 1.0).pow(regular.select(exponent, 1.0)), limit);
    let (whole, half) = (exponent.floor().equal(exponent), exponent * 0.5);
    let odd = whole & half.greater(half.floor());
    magnitude
        .except(odd & base.has_sign(), -magnitude)
        .except(regular & base.less(0.0) & !whole, f64::NAN)
}
