//! Attention and rotary position embeddings.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;

use crate::import::node::Node;
use crate::import::rule::{Rule, many, one};

pub const RULES: &[Rule] =
    &[many("Attention", 23, attention), one("RotaryEmbedding", 23, rotary_embedding)];

/// As `[batch, heads, sequence, size]`, from that or from `[batch, sequence, heads · size]`.
fn by_head<'b>(n: &Node<'_, 'b>, x: Val<'b>, attribute: &str) -> Result<Val<'b>> {
    match x.rank() {
        3 => n
            .size(attribute, None)
            .map(|heads| x.regroup(2..3, &[heads.into(), x.dim(2) / heads]).move_axis(2, 1)),
        4 => Ok(n.ignore(&[attribute])).map(|_| x),
        _ => bail!(Invalid, "{} must have 3 or 4 axes", x.ty()),
    }
}

/// Undoes [`by_head`] for the first input.
fn like_input<'b>(n: &Node<'_, 'b>, y: Val<'b>) -> Val<'b> {
    if n.x().rank() == 3 { y.move_axis(1, 2).merge(2..4) } else { y }.cast(n.x().dtype())
}

fn attention<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let with_past = |index: usize| {
        let new = by_head(n, n.input(index), "kv_num_heads")?;
        Ok::<_, tosalize_dialects::Diagnostic>(
            n.optional(index + 3).map_or(new, |past| n.builder.concat(&[past, new], 2)),
        )
    };
    let (query, keys, values) =
        (by_head(n, n.x(), "q_num_heads")?.widened(), with_past(1)?, with_past(2)?);
    // The query heads that share a key head count as more rows of one product.
    let product = |a: Val<'b>, b: Val<'b>| {
        let rows = a.regroup(1..3, &[b.dim(1), a.dim(1) / b.dim(1) * a.dim(2)]);
        rows.matmul(b.cast(a.dtype())).regroup(1..3, &[a.dim(1), a.dim(2)])
    };
    let scale = n
        .get::<f64>("scale")
        .map_or(query.like_dim(query.dim(3)).rsqrt(), |scale| query.like(scale));
    let scores = product(query * scale, keys.transposed());
    let (bias, cap) = (attention_bias(n, scores), n.float("softcap", 0.0));
    let capped = if cap > 0.0 { (scores / cap).tanh() * cap } else { scores };
    let masked = capped + bias;
    let sees_nothing = is_hidden(bias).with_rank(4).reduce(Reduction::Min, [3]);
    let weights = match sees_nothing.is_known(|blind| blind.int() == 0) {
        false if n.optional(3).or(n.optional(6)).is_some() => {
            masked.softmax(3).except(sees_nothing, 0.0)
        }
        _ => masked.softmax(3),
    };
    let stage = n.ignore(&["softmax_precision"]).axis("qk_matmul_output_mode", 0, 4)?;
    Ok(vec![
        like_input(n, product(weights, values)),
        keys,
        values,
        [scores, capped, masked, weights][stage].cast(n.x().dtype()),
    ])
}

/// Where a bias is −∞. What was made of conditions gives those back, which need no floats.
fn is_hidden(bias: Val) -> Val {
    let is_made_of_parts = |op: &Nn| matches!(op, Nn::Map(Func::Select) | Nn::Reshape { .. });
    let is_choice = |x: Val| x.produced_by(is_made_of_parts).is_some();
    match bias.produced_by(|_| true) {
        Some((Nn::Map(Func::Select), parts))
            if parts[1].is_constant() && parts[2].is_constant() =>
        {
            parts[0].select(is_hidden(parts[1]), is_hidden(parts[2]))
        }
        Some((Nn::Reshape { shape }, parts)) => is_hidden(parts[0]).reshape(&shape),
        Some((Nn::Map(Func::Add), parts))
            if is_choice(parts[0]) && (is_choice(parts[1]) || parts[1].is_constant()) =>
        {
            is_hidden(parts[0]) | is_hidden(parts[1])
        }
        _ => bias.equal(f64::NEG_INFINITY),
    }
}

fn attention_bias<'b>(n: &Node<'_, 'b>, scores: Val<'b>) -> Val<'b> {
    let unless = |allowed: Val<'b>| allowed.select(scores.like(-0.0), f64::NEG_INFINITY);
    let mut bias = n.optional(3).map_or(scores.like(-0.0), |mask| {
        let mask =
            if mask.dtype() == DType::Bool { unless(mask) } else { mask.cast(scores.dtype()) }
                .with_rank(4);
        // From opset 24 on, a short mask hides the keys past its end.
        let missing = if n.version() < 24 && mask.dim(3) == 1 {
            Dim::ZERO
        } else {
            scores.dim(3) - mask.dim(3)
        };
        mask.pad_axis(3, 0, missing.max(0), f64::NEG_INFINITY)
    });
    let lengths = n.optional(6).map(|lengths| lengths.cast(DType::I32).placed(0, 4));
    if n.flag("is_causal", false) {
        // The queries follow the past, or are the last tokens of a cache that is kept outside.
        let offsets = scores.diagonal_offsets();
        let past = offsets.like_dim(n.optional(4).map_or(Dim::ZERO, |past| past.dim(2)));
        let first = lengths.map_or(past, |lengths| lengths - lengths.like_dim(scores.dim(2)));
        bias = bias + unless(offsets.at_most(first));
    }
    lengths.map_or(bias, |lengths| bias + unless(scores.positions(3).less(lengths)))
}

fn rotary_embedding<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let x = by_head(n, n.x(), "num_heads")?.widened();
    let width = n
        .get::<usize>("rotary_embedding_dim")
        .filter(|&width| width > 0)
        .map_or(x.dim(3), Dim::from);
    let [cos, sin] = [1, 2].map(|index| {
        n.optional(3)
            .map_or(n.input(index), |positions| n.input(index).gather(0, positions))
            .widened()
            .unsqueeze(1)
    });
    ensure!(
        cos.rank() == 4 && !cos.dim(3).differs(width / 2),
        "its caches do not have {} angles for each position",
        width / 2
    );
    let (pairs, side) = if n.flag("interleaved", false) {
        ([width / 2, 2.into()], 4)
    } else {
        ([2.into(), width / 2], 3)
    };
    let [a, b] = [0, 1].map(|index| x.section(3, 0, width).regroup(3..4, &pairs).pick(side, index));
    let turned = n.builder.stack(&[a * cos - b * sin, a * sin + b * cos], side).merge(3..5);
    Ok(like_input(n, n.builder.concat(&[turned, x.section(3, width, x.dim(3) - width)], 3)))
}
