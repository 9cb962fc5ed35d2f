//! Gives integer products, averages and rescalings the types and the zero points that TOSA takes.
//!
//! It needs NHWC windows. Afterwards their operands are signed, and only i8 has a zero point. Results
//! do not change.

use tosalize_dialects::nn::{Accumulation, Accumulator, Nn, Pooling, RescaleRounding};
use tosalize_dialects::{DType, Dim, Graph, problem};

use super::rebuild::{Site, has_op, rebuild};
use crate::formulas::integer::{Quantized, to_unsigned};
use crate::{Outcome, Settings, Val};

pub fn fit_integers(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    if has_op(&graph, may_not_fit) { rebuild(&graph, settings, &fit) } else { Ok(graph) }
}

fn may_not_fit(op: &Nn) -> bool {
    op.accumulation().is_some_and(|sums| sums.accumulator != Accumulator::Usual)
        || matches!(op, Nn::Rescale { .. } | Nn::Pool { kind: Pooling::RoundedAverage, .. })
}

fn fit<'b>(site: &Site<'_, 'b>) -> Option<Val<'b>> {
    let op = site.op().filter(|op| may_not_fit(op))?;
    match *op {
        Nn::Rescale { zero_points, to, rounding } => {
            rescale(site.operands, zero_points, to, rounding)
        }
        Nn::Pool { kind, layout, ref window, zero_points } => {
            let (x, dtype) = (site.operands[0], site.operands[0].dtype());
            let zero_points =
                zero_points.map(|zero_point| Quantized { q: x, zero_point }.signed().zero_point);
            if dtype.bits() > 8 && zero_points != [0; 2] {
                return Some(no_zero_point(x, "an average"));
            }
            let x = Quantized { q: x, zero_point: 0 }.signed().q;
            let average = x.then(Nn::Pool { kind, layout, window: window.clone(), zero_points });
            Some(if dtype.is_unsigned() { to_unsigned(average, dtype) } else { average })
        }
        _ => Some(product(op, op.accumulation()?, site.operands)),
    }
}

fn no_zero_point<'b>(x: Val<'b>, what: &str) -> Val<'b> {
    let problem =
        problem!(Unsupported, "TOSA has no form for {what} of 16-bit integers with a zero point");
    x.builder.fail(problem.remedy("quantize 16-bit tensors symmetrically"))
}

/// `None` if it is TOSA's as it is.
fn rescale<'b>(
    operands: &[Val<'b>],
    [from_zero, to_zero]: [i32; 2],
    to: DType,
    rounding: RescaleRounding,
) -> Option<Val<'b>> {
    let fits =
        |dtype: DType, zero_point| dtype == DType::I8 || dtype.is_signed() && zero_point == 0;
    if fits(operands[0].dtype(), from_zero) && fits(to, to_zero) {
        return None;
    }
    let mut input = Quantized { q: operands[0], zero_point: from_zero }.signed();
    if !fits(input.q.dtype(), input.zero_point) {
        input = input.without_zero_point(DType::I32);
    }
    let rescaled = |to, zero_point| {
        let op = Nn::Rescale { zero_points: [input.zero_point, zero_point], to, rounding };
        input.q.builder.apply(op, &[input.q, operands[1], operands[2]])
    };
    let signed = to.signed();
    let zero_point = to_zero - if to.is_unsigned() { 1 << (to.bits() - 1) } else { 0 };
    let result = match fits(signed, zero_point) {
        true => rescaled(signed, zero_point),
        false => (rescaled(DType::I32, 0) + zero_point)
            .clamp(signed.range().0, signed.range().1)
            .cast(signed),
    };
    Some(if to.is_unsigned() { to_unsigned(result, to) } else { result })
}

fn product<'b>(op: &Nn, accumulation: Accumulation, operands: &[Val<'b>]) -> Val<'b> {
    let Accumulation { zero_points, accumulator } = accumulation;
    let [mut x, mut weights] =
        [0, 1].map(|side| Quantized { q: operands[side], zero_point: zero_points[side] }.signed());
    let (mut op, mut bias) = (op.clone(), operands.get(2).copied());
    if accumulator == Accumulator::I48 {
        // MATMUL takes two operands of 16 bits, and a convolution weights of 8.
        let is_matmul = matches!(op, Nn::MatMul { .. });
        if x.q.dtype() == DType::I8 {
            x = x.without_zero_point(DType::I16);
        }
        if weights.q.dtype() == DType::I8 && is_matmul {
            weights = weights.without_zero_point(DType::I16);
        }
        if let (Nn::Conv { window, .. }, Some(bias)) = (&mut op, &mut bias)
            && x.zero_point != 0
            && weights.q.is_constant()
            && bias.is_constant()
        {
            // The zero point times each filter's sum is a constant, once the padding has it too.
            let sides = window
                .iter_mut()
                .map(|span| [&mut span.before, &mut span.after].map(std::mem::take));
            let pads: Vec<_> =
                [[Dim::ZERO; 2]].into_iter().chain(sides).chain([[Dim::ZERO; 2]]).collect();
            let sums = weights.without_zero_point(DType::I48).q.sum(1..x.q.rank()).flatten();
            *bias = *bias - sums * x.zero_point;
            x = Quantized { q: x.q.pad(&pads, x.zero_point), zero_point: 0 };
        }
        if [x, weights].iter().any(|side| side.q.dtype() == DType::I16 && side.zero_point != 0) {
            return no_zero_point(x.q, "this product");
        }
    }
    let accumulation =
        Accumulation { zero_points: [x.zero_point, weights.zero_point], accumulator };
    let operands: Vec<_> = [x.q, weights.q].into_iter().chain(bias).collect();
    x.q.builder.apply(op.with_accumulation(accumulation), &operands)
}
