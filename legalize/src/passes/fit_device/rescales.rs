//! Puts each RESCALE where the device fuses it. One that stands alone is slow.

use tosalize_dialects::nn::{Func, Nn, RescaleRounding};
use tosalize_dialects::{DType, Dim};

use crate::Val;

/// How many movements an operator is put in front of.
const MOST_DEPTH: usize = 6;

/// A device fuses a RESCALE into the convolution right before it, and an activation into that. So
/// they go in front of any movement, which then also has fewer bytes to move.
pub fn beside_its_producer<'b>(op: &Nn, operands: &[Val<'b>], depth: usize) -> Option<Val<'b>> {
    let (x, b) = (operands[0], operands[0].builder);
    let (producer, parts) = x.produced_by(|_| depth < MOST_DEPTH)?;
    let is_rescale = matches!(op, Nn::Rescale { .. });
    match producer {
        Nn::Conv { .. } if is_rescale && depth > 0 => return Some(b.apply(op.clone(), operands)),
        Nn::Rescale { to: DType::I8 | DType::I16, .. } | Nn::Map(Func::Clamp { .. })
            if !is_rescale && depth > 0 && (x.dtype() == DType::I8 || *op != Nn::Table) =>
        {
            return Some(b.apply(op.clone(), operands));
        }
        Nn::Reshape { .. } | Nn::Transpose { .. } | Nn::Concat { .. } => {}
        // What a slice cuts off may be needed as it is.
        Nn::Slice { .. } if is_rescale => {}
        _ => return None,
    }
    let (last, is_per_channel) = (x.rank().checked_sub(1)?, is_rescale && operands[1].len() != 1);
    let mut start = Dim::ZERO;
    let mut moved = vec![];
    for &part in &parts {
        let channels = part.dim(part.rank().saturating_sub(1));
        let factors = |all: Val<'b>| match &producer {
            _ if !is_per_channel => Some(all),
            &Nn::Concat { axis } if axis == last => Some(all.section(0, start, channels)),
            Nn::Transpose { perm } if perm[last] != last => None,
            Nn::Reshape { .. } if channels / all.len() * all.len() == channels => {
                Some(all.tile(&[channels / all.len()]))
            }
            _ => (channels == all.len()).then_some(all),
        };
        let rest = operands[1..].iter().map(|&all| factors(all));
        let inner = [Some(part)].into_iter().chain(rest).collect::<Option<Vec<_>>>()?;
        moved.push(beside_its_producer(op, &inner, depth + 1)?);
        start = start + channels;
    }
    Some(b.apply(producer, &moved))
}

/// A RESCALE of i32 that its producer cannot apply, as a MUL. What is left only saturates.
pub fn as_a_product<'b>(op: &Nn, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let (&Nn::Rescale { zero_points: [0, zero_point], to, rounding }, &[x, multipliers, shifts]) =
        (op, operands)
    else {
        return None;
    };
    let is_per_channel = multipliers.len() != 1;
    let is_fused = before_reshapes(x).produced_by(|_| true).is_some_and(|(producer, operands)| {
        let is_narrow = || operands.iter().all(|&operand| widening(operand).is_some());
        match producer {
            Nn::Conv { .. } | Nn::ConvTranspose { .. } | Nn::MatMul { .. } => true,
            _ if is_per_channel => false,
            Nn::Reduce { .. } | Nn::Resize { .. } | Nn::Table => true,
            Nn::Map(Func::Add | Func::Sub | Func::Mul | Func::Max | Func::Min) => is_narrow(),
            _ => false,
        }
    });
    let is_product = x.dtype() == DType::I32 && multipliers.dtype() == DType::I32;
    let shift =
        shifts.uniform().filter(|_| is_product && !is_fused && multipliers.is_constant())?.int()
            as i32;
    let is_one = multipliers.uniform().is_some_and(|multiplier| multiplier.int() == 1 << shift);
    let multipliers =
        (!is_one).then(|| multipliers.placed(x.rank().saturating_sub(1), x.rank()))?;
    let product = match rounding {
        RescaleRounding::Double if shift > 31 => {
            x.mul_shift(multipliers, 31).shift_away(shift - 31)
        }
        _ => x.mul_shift(multipliers, shift),
    };
    Some(if to == DType::I32 { product } else { product.saturated(to, zero_point) })
}

fn before_reshapes(mut x: Val) -> Val {
    while let Some((_, inner)) = x.produced_by(|op| matches!(op, Nn::Reshape { .. })) {
        x = inner[0];
    }
    x
}

/// With an operator that changes nothing between a concatenation and its RESCALE by channel, which
/// Vela crashes on.
pub fn apart_from_a_concatenation<'b>(op: &Nn, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let &[x, multipliers, shifts] = operands else { return None };
    let is_taken = x.builder.target().device.rescales_concatenations || shifts.uniform().is_some();
    before_reshapes(x).produced_by(|op| !is_taken && matches!(op, Nn::Concat { .. }))?;
    let wide = x.cast(DType::I32);
    let same = wide.mul_shift(2, 1).cast(x.dtype());
    Some(x.builder.apply(op.clone(), &[same, multipliers, shifts]))
}

/// The RESCALE and its operands, if one takes this tensor from 8 or 16 bits to i32.
fn widening(x: Val) -> Option<(Nn, Vec<Val>)> {
    let (op, operands) = x.produced_by(|op| {
        matches!(op, Nn::Rescale { to: DType::I32, rounding: RescaleRounding::Single, .. })
    })?;
    (operands[0].dtype().bits() <= 16 && operands[1].len() == 1).then_some((op, operands))
}

/// An operator takes the RESCALEs of its operands only if both come from one type. Any other is
/// faster as elementwise operators.
pub fn with_fused_operands<'b>(op: &Nn, operands: &[Val<'b>]) -> Option<Val<'b>> {
    let &[a, b] = operands else { return None };
    let source_type = |x: Val| widening(x).map(|(_, operands)| operands[0].dtype());
    let unfused = |x: Val<'b>| {
        let Some((Nn::Rescale { zero_points, .. }, operands)) = widening(x) else { return Some(x) };
        let (multiplier, shift) =
            (operands[1].uniform()?.int(), operands[2].uniform()?.int() as i32);
        let centred = operands[0].cast(DType::I32) - zero_points[0];
        Some(if multiplier == 1 << shift { centred } else { centred.mul_shift(multiplier, shift) })
    };
    (source_type(a) != source_type(b))
        .then(|| Some(a.builder.apply(op.clone(), &[unfused(a)?, unfused(b)?])))?
}

/// A reduction takes the RESCALE of its operand only if no reshape lies between them.
pub fn after_the_reshape<'b>(op: &Nn, x: Val<'b>) -> Option<Val<'b>> {
    let (_, reshaped) = x.produced_by(|op| matches!(op, Nn::Reshape { .. }))?;
    let (rescale, mut operands) = widening(reshaped[0])?;
    operands[0] = operands[0].reshape(&x.shape());
    Some(x.builder.apply(rescale, &operands).then(op.clone()))
}
